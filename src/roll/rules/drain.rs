//! Draining a Node.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;

use super::{Flow, MachineRules, Wait, record};
use crate::{
    fleet::{Node, NodeMarker, Pod, Workload, count, list},
    roll::{
        Cause, Check, DrainList, Event, KubectlFlags, LeftPod, Reason, Slot,
        left_pods::LeavingRules,
    },
};

const RECHECK: SignedDuration = SignedDuration::from_secs(3);

impl<'a> MachineRules<'a> {
    /// The pods of the machine's Node, including those that the drain is about to leave there.
    pub(super) fn pods(&self) -> DrainList<'a> {
        let Self { eval, machine_run, .. } = *self;
        let cluster = eval.cluster();
        let Some(node) = cluster.node_of(machine_run.id()) else { return DrainList::default() };
        let came_back = |pod: &Pod| {
            let listed =
                machine_run.drain.listed.as_ref().and_then(|owners| owners.get(&pod.owner));
            let evicted = machine_run.drain.evicted.get(&pod.owner);
            evicted.is_some() && evicted >= listed && !eval.is_leaving(pod)
        };
        let rules = LeavingRules { cluster, options: eval.options(), grants: &eval.roll.grants };
        let flags = self.kubectl_flags();
        let pods = cluster.pods_on(&node.name).filter(|pod| flags.includes(pod, eval.now));
        rules.apply(machine_run.drain_list(pods, cluster), node, came_back)
    }

    pub(super) fn kubectl_flags(&self) -> &'a KubectlFlags {
        self.eval.options().kubectl_flags(self.machine_run.id())
    }

    /// A machine is destroyed with a pod on it only if the journal names that pod.
    fn record_left_pods(&self, pods: &DrainList) -> Flow {
        let new =
            pods.left.iter().filter(|(pod, _)| !self.machine_run.drain.left.contains_key(&pod.uid));
        let pods: Vec<_> =
            new.map(|(pod, because)| LeftPod { pod: pod.reference(), because: *because }).collect();
        if pods.is_empty() {
            return Ok(());
        }
        record(Event::PodsLeft { instance: self.machine_run.id().clone(), pods })
    }

    pub(super) fn drain(&self) -> Flow {
        let Self { eval, machine_run, .. } = *self;
        let node = self.node()?;
        self.check_availability()?;
        let Some(node) = node else { return self.leave_balancers() };
        if self.skips_drain() {
            return self.cordon(node).and_then(|()| self.leave_balancers());
        }
        self.refuse_unmanaged_pods()?;
        self.cordon(node)?;
        let pods = self.pods();
        self.record_left_pods(&pods)?;
        // A load balancer may send traffic only to Nodes that have a pod, so start the extra pods while
        // this machine still gets traffic.
        if machine_run.drain.listed.is_none() {
            self.checked(self.start_extra_pods(node, &pods), Check::Evictions)?;
        }
        // A Node that is only drained keeps running, and still forwards requests.
        let stops = machine_run.slot != Slot::Drain;
        if stops
            && !self.is_last_api_server()
            && let Some(effect) =
                eval.marker_write(machine_run.id(), node, NodeMarker::BalancerExclusion)
        {
            return eval.change_cluster([effect]);
        }
        self.leave_balancers()?;
        if machine_run.drain.listed.is_none() {
            let mut owners = BTreeMap::new();
            for pod in pods.must_be_gone.iter().chain(&pods.finished) {
                *owners.entry(pod.owner.clone()).or_insert(0) += 1;
            }
            let workloads: BTreeSet<_> =
                pods.must_be_gone.iter().filter_map(|pod| pod.workload()).collect();
            return record(Event::PodsListed {
                ready: workloads
                    .into_iter()
                    .map(|each| (each.clone(), self.ready_before(&each, &pods)))
                    .collect(),
                instance: machine_run.id().clone(),
                owners: owners.into_iter().collect(),
            });
        }
        self.checked(
            self.scale_up(&pods).and_then(|()| self.evict(node, &pods)),
            Check::Evictions,
        )?;
        let Some(emptied) = machine_run.drain.emptied_at else {
            return record(Event::NodeEmptied { instance: machine_run.id().clone() });
        };
        let settled = emptied + eval.options().post_drain_delay();
        if stops && eval.now < settled {
            return Wait::on(format!("the post-drain delay on {}", node.name))
                .until(settled)
                .stay();
        }
        self.checked(self.volumes_detached(node, &pods), Check::Volumes)
    }

    /// How many Ready pods the workload has, without an extra pod.
    fn ready_before(&self, workload: &Workload, pods: &DrainList) -> u32 {
        let cluster = self.eval.cluster();
        let has_extra_pod = pods
            .must_be_gone
            .iter()
            .any(|pod| pod.orphaned && pod.workload().as_ref() == Some(workload));
        let replicas = cluster.controller(workload).filter(|_| has_extra_pod).map(|it| it.replicas);
        cluster.serving(workload).min(replicas.unwrap_or(u32::MAX))
    }

    pub(super) fn skips_drain(&self) -> bool {
        self.machine().is_some_and(|machine| self.eval.roll.grants.skips_drain(machine))
    }

    pub(super) fn refuse_unmanaged_pods(&self) -> Flow {
        let mut unmanaged = self.pods().unmanaged;
        unmanaged.retain(|pod| {
            !self.eval.roll.grants.pods_to_delete.contains(&pod.uid) && !self.skips_drain()
        });
        if unmanaged.is_empty() || self.eval.options().evict_unmanaged() {
            return Ok(());
        }
        Wait::blocked(
            format!(
                "{} runs {} with no controller",
                self.machine_run.id(),
                count(unmanaged.len(), "pod")
            ),
            format!(
                "Nothing would recreate {} after an eviction.",
                list(unmanaged.iter().map(|pod| &pod.name), 8)
            ),
        )
        .hold(
            Cause::UnmanagedPods,
            "Move or delete them and retry, or run again with --evict-unmanaged.",
        )
    }

    fn cordon(&self, node: &Node) -> Flow {
        if let Some(effect) =
            self.eval.marker_write(self.machine_run.id(), node, NodeMarker::Cordon)
        {
            return self.eval.change_cluster([effect]);
        }
        if node.has(NodeMarker::Cordon) {
            return Ok(());
        }
        // Either the watch is behind, or someone has undone the cordon.
        match self.inspect()?.value.nodes.iter().find(|fresh| fresh.uid == node.uid) {
            Some(fresh) if !fresh.has(NodeMarker::Cordon) => Wait::blocked(
                format!("someone has uncordoned {}", node.name),
                "New pods can be scheduled on it, so the drain has stopped.",
            )
            .because(Reason::Uncordoned)
            .hold(
                Cause::NodeChanged,
                "Find out why. Retry to cordon it again, or skip this machine.",
            ),
            _ => self.await_watch(),
        }
    }

    /// Waits for the Node's volumes to detach. A volume that is still attached when its machine is
    /// terminated takes minutes to become usable elsewhere.
    fn volumes_detached(&self, node: &Node, pods: &DrainList) -> Flow {
        let cluster = self.eval.cluster();
        let still_used =
            pods.remaining().chain(pods.must_be_gone.iter().copied()).flat_map(|pod| &pod.claims);
        let still_used: Vec<_> = still_used.filter_map(|claim| cluster.volume_of(claim)).collect();
        let attached =
            cluster.attachments_on(&node.name).map(|attachment| attachment.volume.as_str());
        let attached: Vec<_> = attached.filter(|volume| !still_used.contains(volume)).collect();
        if attached.is_empty() {
            return Ok(());
        }
        Wait::on(format!("{} to detach from {}", count(attached.len(), "volume"), node.name))
            .detail(format!("Still attached: {}.", list(attached, 3)))
            .stay()
    }

    pub(super) fn await_watch<T>(&self) -> Flow<T> {
        let wait =
            Wait::on(format!("the watch to catch up with the Node of {}", self.machine_run.id()));
        let flow = wait.recheck(self.eval.now + RECHECK).stay();
        let remedy = "Check the API server's health, then retry.";
        self.eval.limit(
            flow,
            self.machine_run.progress.since,
            self.group_rules.drain_timeout(),
            Cause::StaleData,
            remedy,
        )
    }
}
