//! What the watches show about a machine that is about to be terminated, reimaged or updated.

use super::{MachineRun, Roll};
use crate::fleet::{ClusterView, NodeMarker, count, list};

/// One fact, and whether it speaks for going ahead.
#[derive(Clone, Debug, PartialEq)]
pub struct Evidence {
    pub is_good: bool,
    pub text: String,
}

pub(super) fn before_replacing(
    roll: &Roll,
    machine_run: &MachineRun,
    cluster: &ClusterView,
) -> Vec<Evidence> {
    let mut all = Vec::new();
    let mut add = |is_good, text| all.push(Evidence { is_good, text });
    if let Some(node) = cluster.node_of(machine_run.id()) {
        let (name, pods) =
            (&node.name, machine_run.drain_list(cluster.pods_on(&node.name), cluster));
        let state = match pods.staying.len() + pods.left.len() {
            0 => "empty".to_owned(),
            number => format!("drained, apart from {} that a drain leaves", count(number, "pod")),
        };
        match (node.has(NodeMarker::Cordon), list(pods.must_be_gone.iter().map(|pod| &pod.name), 4))
        {
            (true, names) if names.is_empty() => {
                add(true, format!("{name} is cordoned and {state}."))
            }
            (false, _) => add(false, format!("{name} is not cordoned.")),
            (true, names) => add(false, format!("{name} still runs {names}.")),
        }
    }
    if let Some(id) = &machine_run.replacement.machine {
        match cluster.node_of(id) {
            Some(new) if new.is_ready() => {
                add(true, format!("Its replacement {} is Ready.", new.name))
            }
            Some(new) => add(false, format!("Its replacement {} is not Ready.", new.name)),
            None => add(false, format!("Its replacement {id} has no Node.")),
        }
    }
    let moved = roll.ready_before(machine_run).filter(|(it, _)| it.is_long_running());
    let short = moved.clone().filter_map(|(workload, before)| {
        let ready = cluster.serving(workload);
        (ready < before).then(|| format!("{} ({ready} of {before})", workload.name))
    });
    match (list(short, 4), moved.count()) {
        (_, 0) => {}
        (short, number) if short.is_empty() => add(
            true,
            format!("As many pods are Ready as before, in {}.", count(number, "moved workload")),
        ),
        (short, _) => add(false, format!("Fewer pods are Ready than before the drain: {short}.")),
    }
    all
}
