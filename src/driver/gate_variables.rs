//! The environment variables for the user's gates.

use super::state::RollProcess;
use crate::{fleet::InstanceId, hooks::HookEnvironment};

impl RollProcess {
    pub(super) fn facts(&self, instance: &InstanceId, hook: &str) -> HookEnvironment {
        let machine_run = self.unfinished().and_then(|roll| {
            roll.machine_runs()
                .find(|(_, machine_run)| machine_run.id() == instance)
                .map(|found| (roll, found))
        });
        let Some((roll, (run, machine_run))) = machine_run else { return HookEnvironment::new() };
        let node_of = |id| self.world.cluster.node_of(id).map(|node| node.name.clone());
        let (node, new_node) = (
            node_of(instance).or(machine_run.selected.node.clone()),
            machine_run.replacement.machine.as_ref().and_then(node_of),
        );
        let own = vec![
            ("ROLLCAGE_CLUSTER", roll.cluster.to_string()),
            ("ROLLCAGE_ROLL", roll.id.to_string()),
            ("ROLLCAGE_GATE", hook.to_owned()),
            ("ROLLCAGE_GROUP", run.name().to_string()),
            ("ROLLCAGE_ROLE", run.selection.role.to_string()),
            ("ROLLCAGE_INSTANCE", instance.to_string()),
            ("ROLLCAGE_NODE", node.unwrap_or_default().to_string()),
            (
                "ROLLCAGE_NEW_INSTANCE",
                machine_run.replacement.machine.clone().unwrap_or_default().to_string(),
            ),
            ("ROLLCAGE_NEW_NODE", new_node.unwrap_or_default().to_string()),
        ];
        [own, self.setup.hooks.variables.clone()].concat()
    }
}
