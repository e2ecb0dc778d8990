//! The forecast's checks of a label group.

use jiff::Timestamp;

use super::finding::{Finding, Kind};
use crate::{
    fleet::{CORDONED_BY_A_ROLL, ClusterView, Fleet, Group, Node, Role, list},
    roll::{other_updaters, selection::Selection},
};

pub fn findings(
    group: &Group,
    selection: &Selection,
    fleet: &Fleet,
    cluster: &ClusterView,
    now: Timestamp,
) -> Vec<Finding> {
    let Some(definition) = &group.label_group else { return Vec::new() };
    let (name, is_control_plane) = (&group.name, group.role == Role::ControlPlane);
    // The control plane goes first, so the workers meet the version that its goal names.
    let servers =
        selection.groups.iter().filter(|part| part.role == Role::ControlPlane && !is_control_plane);
    let goals = servers
        .filter_map(|part| fleet.group(&part.group.id)?.label_group.as_ref()?.goal.kubelet_minor());
    let skew = definition.version_skew(
        goals.chain(definition.oldest_api_server(cluster.control_plane_nodes())).max(),
        is_control_plane,
    );
    let stops_api = cluster.nodes_of(group).into_iter().any(|node| cluster.needs_for_api(node));
    let is_left = |node: &&Node| node.cordoned_by.as_deref() == Some(CORDONED_BY_A_ROLL);
    let left_cordoned =
        list(cluster.nodes_of(group).into_iter().filter(is_left).map(|node| &node.name), 3);
    let findings = [
        definition.unusable_command.as_ref().map(|why| Finding::blocker(Kind::Command, format!("The command of {name}: {why}."))),
        skew.map(|why| Finding::blocker(Kind::Command, format!("{name} cannot be rolled. {why}"))),
        stops_api.then(|| {
            let message = format!("{name} has the last API server, or one of at most two etcd members, so the Kubernetes API may be down while its command runs. The roll holds first, unless you pass --allow-downtime.");
            Finding::warning(Kind::Downtime, message)
        }),
        (!left_cordoned.is_empty()).then(|| Finding::warning(Kind::Command, format!("A roll has left {left_cordoned} cordoned. Make sure that its command is not still running."))),
        other_updaters::at_work(definition, cluster, now)
            .map(|who| format!("{who}. The roll waits for that to end."))
            .or(other_updaters::installed(cluster))
            .map(|message| Finding::warning(Kind::OtherUpdater, message)),
    ];
    findings.into_iter().flatten().map(|finding| finding.in_group(name)).collect()
}
