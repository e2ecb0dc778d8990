//! Simulated label groups. Their command upgrades the kubelet and reboots the machine.

use jiff::SignedDuration;

use crate::{
    fleet::{
        CommandTerms, Expect, Fault, FaultKind, Group, InstanceId, LabelGroup, LabelSelector,
        NodeGoal, OperationEnd, Role,
    },
    groups::label::{KIND, empty_group},
    roll::{Change, GroupChange},
    sim::{
        scenario::{GroupSpec, Image, Scenario},
        state::{GROUP, Model, NewMachine, SimGroup, State},
    },
};

pub struct LabelGroups;

impl Model for LabelGroups {
    fn examples(&self) -> Vec<GroupSpec> {
        vec![GroupSpec { kind: KIND, ..GroupSpec::default() }]
    }

    fn new_group(&self, scenario: &Scenario, spec: &GroupSpec) -> Group {
        let group = empty_group(LabelGroup {
            name: spec.name.as_str().into(),
            selector: LabelSelector::equal(GROUP, &spec.name),
            goal: NodeGoal { kubelet_version: Some("v1.34.3".to_owned()), ..NodeGoal::default() },
            command: Some(CommandTerms { expect: Expect::Reboot, timeout: scenario.boot * 10 }),
            unusable_command: None,
            probed: Default::default(),
            api_server: None,
            applying_plans: Vec::new(),
        });
        let suffix = if spec.role == Role::ControlPlane { "/control-plane" } else { "" };
        Group { id: format!("{}{suffix}", group.id).into(), ..group }
    }

    fn new_machine(&self, group: &SimGroup, _: Option<&str>, _: u64, random: u64) -> NewMachine {
        let name = format!("{}-{}", group.spec.name, group.booted.len() + 1);
        NewMachine {
            provider_id: Some(format!("k3s://{name}")),
            id: InstanceId::of_node(&name.into(), &format!("{random:012x}").into()),
            machine_type: "",
        }
    }

    fn report(&self, group: &SimGroup, read: &mut Group) {
        (read.spec, read.busy) = (group.group.spec.clone(), false);
    }

    fn change(
        &self,
        state: &mut State,
        index: usize,
        change: &GroupChange,
    ) -> Result<Change, Fault> {
        if !matches!(change, GroupChange::RunCommand(_)) {
            return Err(Fault::new(FaultKind::Rejected, "a label group can only run its command"));
        }
        Ok(state.begin_operation(index, change, state.scenario.boot / 4, end_command))
    }
}

fn end_command(state: &mut State, index: usize, change: &GroupChange) -> Option<SignedDuration> {
    let (id, image) = (change.instance()?, state.groups[index].spec.image);
    let end = match image {
        Image::NeverLaunches | Image::Missing => Fault::new(
            FaultKind::Rejected,
            "E: Unable to locate package kubelet (exit status: 100)",
        ),
        _ => {
            state.reimage(index, id);
            if let Some((version, _)) =
                state.groups[index].booted.get_mut(id).filter(|_| image == Image::Outdated)
            {
                *version -= 1;
            }
            Fault::new(FaultKind::LostReply, "Connection closed by remote host. (exit status: 255)")
        }
    };
    let running =
        state.operations.iter_mut().find(|each| each.end.is_none() && each.change == *change);
    running?.end = Some(OperationEnd::Failed(end));
    None
}
