//! What the simulation needs to know about one kind of group.

use crate::{
    fleet::{Fault, Group, InstanceId},
    roll::{Change, GroupChange},
    sim::{Scenario, machines::SimGroup, scenario::GroupSpec, state::State},
};

/// Booting, Nodes and pods are the same for every kind, and are not part of a model.
pub trait Model: Sync {
    /// One group for each variety that it simulates. Only `kind` and `managed_by` matter.
    /// The contract test runs on each.
    fn examples(&self) -> Vec<GroupSpec>;

    /// The group with its backend, kind, capabilities, ID and whatever else is particular to its kind.
    fn new_group(&self, scenario: &Scenario, spec: &GroupSpec) -> Group;

    /// Zones are counted from 1.
    fn zone_name(&self, region: &str, number: u8) -> String;

    /// `name` is set for `GroupChange::CreateMachine`. `serial` is unique, and `random` has 48 bits.
    fn new_machine(
        &self,
        group: &SimGroup,
        name: Option<&str>,
        serial: u64,
        random: u64,
    ) -> NewMachine;

    /// Adjusts a read of the group to what this kind's backend would report.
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
    /// `None` for an EC2 instance, whose provider ID follows from its zone and its ID.
    pub provider_id: Option<String>,
}
