//! Controllers that reboot or upgrade Nodes by themselves: kured and system-upgrade-controller.

use jiff::Timestamp;

use crate::fleet::{ClusterView, LabelGroup};

const KURED_REBOOTING: &str = "weave.works/kured-reboot-in-progress";

/// Says which controller is updating a Node now, if one is.
pub fn at_work(group: &LabelGroup, cluster: &ClusterView, now: Timestamp) -> Option<String> {
    let annotated = || cluster.nodes().find(|node| node.annotations.contains_key(KURED_REBOOTING));
    let kured = match lock_holder(cluster, now) {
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

fn lock_holder(cluster: &ClusterView, now: Timestamp) -> Option<&str> {
    let mut locks = cluster.daemon_sets().flat_map(|set| &set.reboot_locks);
    locks.find(|lock| lock.expires.is_none_or(|at| now < at)).map(|lock| lock.holder.as_str())
}

/// Returns a warning if kured is installed.
pub fn installed(cluster: &ClusterView) -> Option<String> {
    let kured =
        cluster.daemon_sets().find(|set| set.name.name.split('-').any(|word| word == "kured"))?;
    Some(format!("kured ({}) may reboot a Node at any time, also during this roll.", kured.name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::{ClusterUpdate, DaemonSet, Delta, ObjectName, RebootLock, SchedulingNeeds};

    #[test]
    fn a_lock_ends_at_its_time_with_no_change_to_the_daemon_set() {
        let at = |second: i64| Timestamp::from_second(second).unwrap();
        let locks = [("a", 10), ("b", 20)]
            .map(|(holder, end)| RebootLock { holder: holder.to_owned(), expires: Some(at(end)) });
        let mut cluster = ClusterView::default();
        cluster.apply(ClusterUpdate::DaemonSets(Delta::Put(DaemonSet {
            name: ObjectName::new("kube-system", "kured"),
            reboot_locks: locks.into(),
            needs: SchedulingNeeds::default(),
        })));
        let holders = [9, 10, 20].map(|second| lock_holder(&cluster, at(second)));
        assert_eq!(holders, [Some("a"), Some("b"), None]);
    }
}
