//! What the simulation needs to know about one kind of group.

use crate::{
    fleet::{Fault, Group, InstanceId},
    roll::{Change, GroupChange},
    sim::{Scenario, machines::SimGroup, scenario::GroupSpec, state::State},
};

/// Simulates one kind of group. Booting, Nodes and pods work the same for every kind, so they are
/// not part of a model.
pub trait Model: Sync {
    /// Returns one example group for each variant that this model simulates. Only `kind` and
    /// `managed_by` are used. The contract test runs on each example.
    fn examples(&self) -> Vec<GroupSpec>;

    /// Returns an empty group with the backend, kind, capabilities, ID and other fields that are
    /// specific to this kind.
    fn new_group(&self, scenario: &Scenario, spec: &GroupSpec) -> Group;

    /// Returns the cloud's name for a zone. Zones are numbered from 1.
    fn zone_name(&self, region: &str, number: u8) -> String;

    /// Chooses the IDs and the type of a new machine. `name` is set only for
    /// `GroupChange::CreateMachine`. `serial` is unique, and `random` has 48 bits.
    fn new_machine(
        &self,
        group: &SimGroup,
        name: Option<&str>,
        serial: u64,
        random: u64,
    ) -> NewMachine;

    /// Edits `read` so that it matches what the real backend of this kind would report.
    fn report(&self, group: &SimGroup, read: &mut Group);

    /// Carries out a write to the group at this index of `state.groups`.
    fn change(
        &self,
        state: &mut State,
        index: usize,
        change: &GroupChange,
    ) -> Result<Change, Fault>;
}

pub struct NewMachine {
    pub id: InstanceId,
    pub machine_type: &'static str,
    /// `None` for an EC2 instance, whose provider ID is built from its zone and its instance ID.
    pub provider_id: Option<String>,
}
