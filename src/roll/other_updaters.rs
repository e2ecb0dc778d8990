//! Controllers that reboot or upgrade Nodes by themselves: kured and system-upgrade-controller.

use crate::fleet::{ClusterView, LabelGroup};

const KURED_REBOOTING: &str = "weave.works/kured-reboot-in-progress";

/// Says which controller is updating a Node now, if one is.
pub fn at_work(group: &LabelGroup, cluster: &ClusterView) -> Option<String> {
    let holder = cluster.daemon_sets().find_map(|set| set.reboot_lock.as_deref());
    let annotated = || cluster.nodes().find(|node| node.annotations.contains_key(KURED_REBOOTING));
    let kured = match holder {
        // People set this holder to stop kured. It still annotates the Nodes that it would reboot.
        Some("manual") => None,
        Some(node) => Some(format!("kured is rebooting {node}, as its lock shows")),
        None => annotated()
            .map(|node| format!("kured is rebooting {}, which has {KURED_REBOOTING}", node.name)),
    };
    let plan = group
        .applying_plans
        .first()
        .map(|plan| format!("system-upgrade-controller is applying the Plan {plan}"));
    kured.or(plan)
}

/// Returns a warning if kured is installed.
pub fn installed(cluster: &ClusterView) -> Option<String> {
    let kured =
        cluster.daemon_sets().find(|set| set.name.name.split('-').any(|word| word == "kured"))?;
    Some(format!("kured ({}) may reboot a Node at any time, also during this roll.", kured.name))
}
