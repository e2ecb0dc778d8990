//! Simulated scale sets. Their writes are long-running operations, and they can reimage a machine.

use jiff::SignedDuration;

use crate::{
    fleet::{Drift, Fault, FaultKind, Group, InstanceId},
    groups::azure_vmss::{BACKEND, FLEXIBLE, FLEXIBLE_CAPABILITIES, UNIFORM, UNIFORM_CAPABILITIES},
    roll::{Change, GroupChange},
    sim::{
        Scenario,
        scenario::GroupSpec,
        state::{Model, NewMachine, SimGroup, State},
    },
};

const MODEL_TAKES: SignedDuration = SignedDuration::from_secs(3);

pub struct ScaleSets;

impl Model for ScaleSets {
    fn examples(&self) -> Vec<GroupSpec> {
        [UNIFORM, FLEXIBLE].map(|kind| GroupSpec { kind, ..GroupSpec::default() }).into()
    }

    fn new_group(&self, scenario: &Scenario, spec: &GroupSpec) -> Group {
        let capabilities =
            if spec.kind == UNIFORM { UNIFORM_CAPABILITIES } else { FLEXIBLE_CAPABILITIES };
        Group {
            id: format!("{}/{}", scenario.cluster, spec.name).into(),
            short_id: Some(spec.name.clone()),
            machine_name_prefix: Some(format!("{}_", spec.name)),
            ..Group::empty(BACKEND, spec.kind.clone(), capabilities)
        }
    }

    fn zone_name(&self, region: &str, number: u8) -> String {
        format!("{region}-{number}")
    }

    fn new_machine(
        &self,
        group: &SimGroup,
        _: Option<&str>,
        serial: u64,
        random: u64,
    ) -> NewMachine {
        let name = format!("{}_{}", group.spec.name, group.booted.len());
        let id = InstanceId::of_vm(&name, &format!("{serial:08x}-0000-4000-8000-{random:012x}"));
        NewMachine {
            provider_id: Some(format!("azure:///virtualMachines/{}", id.name())),
            id,
            machine_type: "Standard_D4s_v5",
        }
    }

    fn report(&self, group: &SimGroup, read: &mut Group) {
        let version = group.spec.version;
        (read.min, read.max) = (read.target, read.target);
        read.spec.label = format!("ubuntu 24.04.{version}");
        for each in &mut read.instances {
            // Azure reports whether the model is applied, whatever is on the disk.
            let booted = group.booted[&each.id].0;
            each.model_applied = booted == version || group.model_applied.contains(&each.id);
            let reason = format!("image 24.04.{booted} -> 24.04.{version}");
            (each.drift, each.differences) = match each.model_applied {
                true => (Drift::UpToDate, Vec::new()),
                false => (Drift::Outdated(reason.clone()), vec![reason]),
            };
        }
    }

    fn change(
        &self,
        state: &mut State,
        index: usize,
        change: &GroupChange,
    ) -> Result<Change, Fault> {
        let refused = |kind, why: &str| Err(Fault::new(kind, why));
        let (boot, group) = (state.scenario.boot, &mut state.groups[index].group);
        if change.instance().is_some_and(|id| group.living(id).is_none()) {
            return refused(FaultKind::NotFound, "InstanceIdsListInstanceIdNotActiveVM");
        }
        let takes = match change {
            _ if group.busy => {
                return refused(FaultKind::Conflict, "another operation is in progress");
            }
            GroupChange::Resize { from, .. } if *from != group.target => {
                return refused(FaultKind::Conflict, "the set has just been resized");
            }
            GroupChange::Resize { to, .. } => {
                group.target = *to;
                boot / 2
            }
            GroupChange::Terminate { instance, .. } => {
                state.shut_down(instance);
                boot / 4
            }
            GroupChange::ApplyModel { .. } => MODEL_TAKES,
            GroupChange::Reimage { instance } => {
                state.reimage(index, instance);
                boot / 2
            }
            GroupChange::DeleteGroup => {
                state.groups.remove(index);
                return Ok(Change::Made);
            }
            _ => return refused(FaultKind::Rejected, "a scale set has no such call"),
        };
        Ok(state.begin_operation(index, change, takes, |state, index, change| {
            if let GroupChange::ApplyModel { instance } = change {
                state.groups[index].model_applied.insert(instance.clone());
            }
            None
        }))
    }
}
