//! Simulated groups with no target size.

use crate::{
    fleet::{Fault, FaultKind, Group},
    groups::on_demand::{BACKEND, CAPABILITIES, KIND},
    roll::{Change, GroupChange},
    sim::{
        Scenario,
        scenario::GroupSpec,
        state::{Model, NewMachine, SimGroup, State},
    },
};

pub struct OnDemand;

impl Model for OnDemand {
    fn examples(&self) -> Vec<GroupSpec> {
        vec![GroupSpec { kind: KIND, ..GroupSpec::default() }]
    }

    fn new_group(&self, _: &Scenario, spec: &GroupSpec) -> Group {
        Group {
            id: format!("on-demand/{}", spec.name).into(),
            ..Group::empty(BACKEND, KIND, CAPABILITIES)
        }
    }

    fn new_machine(
        &self,
        group: &SimGroup,
        name: Option<&str>,
        serial: u64,
        random: u64,
    ) -> NewMachine {
        let name = name.map_or_else(|| format!("{}-{serial:05x}", group.spec.name), String::from);
        NewMachine {
            id: format!("{name}@{random:012x}").into(),
            machine_type: "general-4",
            provider_id: Some(format!("on-demand://machines/{random:012x}")),
        }
    }

    fn report(&self, _: &SimGroup, read: &mut Group) {
        (read.min, read.target, read.max) = (read.capacity(), read.capacity(), read.capacity());
    }

    fn change(
        &self,
        state: &mut State,
        index: usize,
        change: &GroupChange,
    ) -> Result<Change, Fault> {
        let group = &mut state.groups[index].group;
        match change {
            GroupChange::CreateMachine { name, .. } => {
                if group.instances.iter().any(|each| each.id.name() == name) {
                    return Ok(Change::NotNeeded);
                }
                group.target += 1;
                state.launch(index, Some(name));
            }
            GroupChange::Terminate { instance, .. } if group.living(instance).is_none() => {
                return Err(Fault::new(FaultKind::NotFound, format!("{instance} was not found")));
            }
            GroupChange::Terminate { instance, .. } => state.shut_down(instance),
            GroupChange::DeleteGroup => {
                change.check(group)?;
                state.groups.remove(index);
            }
            _ => {
                return Err(Fault::new(FaultKind::Rejected, "an on-demand group has no such call"));
            }
        }
        Ok(Change::Made)
    }
}
