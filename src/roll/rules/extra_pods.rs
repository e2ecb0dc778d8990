//! Starting an extra pod of a Deployment before a drain evicts one, and undoing that.
//!
//! `--keep-serving` takes the old pod out of its ReplicaSet, which then starts another. It never
//! changes `replicas`, so neither an autoscaler nor a GitOps tool has anything to undo. The remedy
//! `--scale-up` does change `replicas`.

use jiff::SignedDuration;

use super::{Evaluation, Flow, MachineRules, Wait};
use crate::{
    fleet::{Controller, InstanceId, Node, Pod, Role},
    roll::{
        ClusterChange, DrainList, Effect, Reason,
        extra_pod::{self, NoExtraPod},
        state::Certainty,
    },
};

/// What has to happen before a pod is evicted, so that its Deployment keeps serving.
pub(super) enum ExtraPod {
    NotNeeded,
    /// The pod may need one, but its Deployment has to settle first.
    Later(Wait),
    Due,
    Starting(Wait),
    Ready,
    /// Downtime is accepted, and the extra pod cannot be created. The old pod has to go back to its
    /// ReplicaSet first, because a PDB that finds no controller allows no eviction.
    GivenUp,
}

/// With `--allow-downtime`, how long an extra pod may look stuck before the old pod is evicted
/// anyway. It may only be waiting for a preempted pod to stop, or for a volume.
const STUCK_FOR: SignedDuration = SignedDuration::from_secs(30);

impl Evaluation<'_> {
    fn is_orphan(&self, pod: &Pod) -> bool {
        pod.orphaned || self.roll.cluster_changes.orphans.contains_key(&pod.reference())
    }

    pub(super) fn may_get_extra_pod(&self, pod: &Pod) -> bool {
        self.is_orphan(pod)
            || (self.roll.grants.keeps_serving(self.options())
                && extra_pod::needed(pod, self.cluster(), self.now)
                && extra_pod::allowed(pod, self.cluster()).is_ok())
    }

    fn is_draining(&self, id: &InstanceId) -> bool {
        self.roll.machine_runs().any(|(_, machine_run)| {
            machine_run.id() == id && machine_run.drain.emptied_at.is_none()
        })
    }

    /// Undoes what started each extra pod, once its machine has been drained or has left the roll.
    pub(super) fn undo_extra_pods(&self) -> Flow {
        self.undo_extra_pods_of(|_| true)
    }

    pub(super) fn undo_extra_pods_of(&self, is_meant: impl Fn(&InstanceId) -> bool) -> Flow {
        let is_released = |id: &InstanceId| is_meant(id) && !self.is_draining(id);
        self.scale_back(is_released)?;
        let mut orphans = self.roll.cluster_changes.orphans.iter();
        let Some((pod, orphan)) = orphans.find(|(_, orphan)| is_released(&orphan.instance)) else {
            return Ok(());
        };
        let effect = |change| Effect::Cluster { instance: orphan.instance.clone(), change };
        let orphaning = effect(ClusterChange::OrphanPod { pod: pod.clone() });
        let is_settled = self.roll.writes.intents.values().all(|intent| intent.effect != orphaning);
        self.change_cluster(
            is_settled.then(|| effect(ClusterChange::AdoptPod { pod: pod.clone() })),
        )
    }

    fn scale_back(&self, is_released: impl Fn(&InstanceId) -> bool) -> Flow {
        let in_flight = |effect: &Effect| {
            matches!(effect, Effect::Cluster { change: ClusterChange::Scale { to: 2, .. }, .. })
        };
        let Some((deployment, scaled)) = self
            .roll
            .cluster_changes
            .scaled
            .iter()
            .find(|(_, scaled)| is_released(&scaled.instance))
        else {
            return Ok(());
        };
        let change = ClusterChange::Scale { deployment: deployment.clone(), from: 2, to: 1 };
        let is_settled = !self.roll.writes.intents.values().any(|intent| in_flight(&intent.effect));
        self.change_cluster(
            is_settled.then(|| Effect::Cluster { instance: scaled.instance.clone(), change }),
        )
    }
}

impl MachineRules<'_> {
    /// Starts the first extra pod of each Deployment that needs one, and waits until they are Ready.
    /// Call it after the cordon, so that they are scheduled on other Nodes.
    pub(super) fn start_extra_pods(&self, node: &Node, pods: &DrainList) -> Flow {
        let Self { eval, machine_run, .. } = *self;
        self.scale_up(pods)?;
        let (mut due, mut starting, mut is_any_ready) = (Vec::new(), Vec::new(), false);
        for pod in pods.must_be_gone.iter().filter(|pod| {
            !eval.roll.grants.pods_to_delete.contains(&pod.uid)
                && self.await_do_not_disrupt(pod).is_none()
        }) {
            match self.extra_pod(pod, node) {
                ExtraPod::Due => {
                    eval.chosen.borrow_mut().insert(pod.uid.clone());
                    let change = ClusterChange::OrphanPod { pod: pod.reference() };
                    due.push(Effect::Cluster { instance: machine_run.id().clone(), change });
                }
                ExtraPod::Starting(wait) => starting.push(wait),
                ExtraPod::Ready => is_any_ready = true,
                ExtraPod::NotNeeded | ExtraPod::Later(_) | ExtraPod::GivenUp => {}
            }
        }
        if !due.is_empty() {
            return eval.change_cluster(due);
        }
        // A blocked extra pod may be waiting for the quota that another eviction would free.
        starting.retain(|wait| !(wait.blocked && is_any_ready));
        starting.into_iter().max_by_key(|wait| wait.blocked).map_or(Ok(()), Wait::stay)
    }

    pub(super) fn extra_pod(&self, pod: &Pod, node: &Node) -> ExtraPod {
        let Self { eval, .. } = *self;
        let (cluster, grants) = (eval.cluster(), &eval.roll.grants);
        let own = eval.roll.cluster_changes.orphans.get(&pod.reference());
        match pod.workload().and_then(|workload| cluster.controller(&workload)) {
            _ if !pod.is_active() => ExtraPod::NotNeeded,
            _ if own.is_some_and(|own| own.certainty != Certainty::Placed) && !pod.orphaned => {
                ExtraPod::Due
            }
            Some(deployment) if eval.is_orphan(pod) => self.await_extra_pod(pod, node, deployment),
            _ if !grants.keeps_serving(eval.options())
                || grants.scales_up(pod)
                || grants.chose_downtime(node) =>
            {
                ExtraPod::NotNeeded
            }
            _ if !pod.ready || pod.is_placeholder() => ExtraPod::NotNeeded,
            _ => match extra_pod::allowed(pod, cluster) {
                Ok(deployment) => self.decide_on_extra_pod(pod, node, deployment),
                // An eviction that arrived just after the PDB had opened would skip the extra pod.
                Err(NoExtraPod::OperatorPdb(_))
                    if cluster.workload_if_only_ready_pod(pod).is_some() =>
                {
                    ExtraPod::Later(self.refusal(pod).1)
                }
                Err(_) => ExtraPod::NotNeeded,
            },
        }
    }

    fn decide_on_extra_pod(&self, pod: &Pod, node: &Node, deployment: &Controller) -> ExtraPod {
        let (eval, cluster) = (self.eval, self.eval.cluster());
        let others: Vec<_> = cluster
            .pods_of(&deployment.workload)
            .filter(|other| other.uid != pod.uid && other.is_active())
            .collect();
        let stays = |other: &&&Pod| !eval.is_leaving(other) && !eval.is_orphan(other);
        let (staying, replicas) =
            (others.iter().filter(stays).count() + 1, deployment.replicas as usize);
        // A ReplicaSet with too many pods is about to delete some, and may choose the Ready ones.
        let is_one_replica_set = others.iter().all(|other| other.owner == pod.owner);
        let excess = if is_one_replica_set { staying.saturating_sub(replicas) } else { 0 };
        let is_last = others.iter().filter(stays).filter(|other| other.ready).count() <= excess;
        if !is_last && !extra_pod::would_open_pdb(pod, cluster, eval.now) {
            return ExtraPod::NotNeeded;
        }
        // One extra pod at a time stays within any maxSurge, and a pod that is starting may make it
        // unnecessary.
        let is_changing =
            |other: &&Pod| !stays(&other) || (other.is_unready() && !other.is_stuck(eval.now));
        if excess > 0
            || (staying < replicas && deployment.failure.is_none())
            || others.iter().any(is_changing)
        {
            let detail = format!("{} is evicted once the Deployment can do without it.", pod.name);
            let wait =
                Wait::on(format!("the other pods of {} to start or stop", deployment.workload));
            return ExtraPod::Later(wait.detail(detail).because(Reason::LastReadyPod));
        }
        let has_no_room = extra_pod::lack_of_quota(pod, cluster).is_some()
            || self.machine_run.drain.adopted.contains(&pod.uid);
        if has_no_room && eval.roll.grants.accepts_downtime(node, eval.options()) {
            ExtraPod::NotNeeded
        } else {
            ExtraPod::Due
        }
    }

    fn await_extra_pod(&self, pod: &Pod, node: &Node, deployment: &Controller) -> ExtraPod {
        let Self { eval, group_rules, .. } = *self;
        let (cluster, grants) = (eval.cluster(), &eval.roll.grants);
        let others = || {
            cluster.pods_of(&deployment.workload).filter(|other| {
                other.is_active() && !eval.is_leaving(other) && !eval.is_orphan(other)
            })
        };
        let mut times: Vec<_> = others()
            .filter(|other| other.ready)
            .map(|other| match other.since {
                Some(since) if !deployment.min_ready.is_zero() => since + deployment.min_ready,
                _ => eval.now,
            })
            .collect();
        times.sort();
        // A PDB counts a pod as soon as it is Ready, but `minReadySeconds` has to pass as well.
        let required = cluster.pdb_of(pod).map_or(1, |budget| budget.required.max(1)) as usize;
        let available_at = times.get(required - 1).or(times.last()).copied();
        let is_available = available_at.is_some_and(|at| at <= eval.now);
        let is_open = cluster.pdb_of(pod).is_none_or(|budget| budget.allowed > 0);
        if (is_available && is_open) || !pod.ready || deployment.replicas == 0 {
            return ExtraPod::Ready;
        }
        let give_up =
            || if others().next().is_none() { ExtraPod::GivenUp } else { ExtraPod::Ready };
        if grants.chose_downtime(node) {
            return give_up();
        }
        let newest = others().filter(|other| !other.ready).max_by_key(|other| other.created);
        let (detail, is_stuck) = match (newest, &deployment.failure) {
            (Some(new), _) => (
                format!("{} is not ready ({}).", new.name, new.why_unready()),
                new.is_stuck(eval.now),
            ),
            (None, Some(failure)) => {
                (format!("Its ReplicaSet cannot create the pod: {failure}"), true)
            }
            (None, None) => (String::new(), false),
        };
        // The control plane cannot surge, so its pods may have no Node until this drain has finished.
        let has_no_node = group_rules.run.selection.role == Role::ControlPlane
            && newest.is_some_and(Pod::is_unschedulable);
        let timeout = Some(group_rules.drain_timeout()).filter(|limit| !limit.is_zero());
        let patience = timeout.into_iter().chain(is_stuck.then_some(STUCK_FOR)).min();
        let orphaned_at = self
            .machine_run
            .drain
            .last_orphaning
            .filter(|_| grants.accepts_downtime(node, eval.options()));
        let patient_until = orphaned_at.zip(patience).map(|(at, patience)| at + patience);
        if has_no_node || patient_until.is_some_and(|until| until <= eval.now) {
            return give_up();
        }
        let wait = match is_stuck {
            true => Wait::blocked(
                format!("the extra pod of {} does not start", deployment.workload),
                detail,
            ),
            false => Wait::on(format!("the extra pod of {} to become Ready", deployment.workload))
                .detail(detail),
        };
        ExtraPod::Starting(Wait {
            recheck: available_at.filter(|at| *at > eval.now).or(patient_until),
            ..wait.because(Reason::SecondReplica)
        })
    }

    /// Scales the Deployments that the user chose from one replica to two.
    pub(super) fn scale_up(&self, pods: &DrainList) -> Flow {
        let Self { eval, machine_run, .. } = *self;
        let node = eval.cluster().node_of(machine_run.id());
        let granted = pods.must_be_gone.iter().filter(|pod| {
            eval.roll.grants.scales_up(pod) && !eval.is_leaving(pod) && !pod.deleting
        });
        for workload in granted.filter_map(|pod| pod.workload()) {
            let (deployment, instance) = (workload.name.clone(), machine_run.id().clone());
            match eval.roll.cluster_changes.scaled.get(&deployment).map(|scaled| scaled.certainty) {
                None if eval
                    .roll
                    .cluster_changes
                    .scaled_before
                    .contains(&(deployment.clone(), instance.clone())) => {}
                Some(Certainty::Placed)
                    if eval.cluster().serving(&workload) >= 2
                        || node.is_some_and(|node| eval.roll.grants.chose_downtime(node)) => {}
                Some(Certainty::Placed) => {
                    let unready = eval.cluster().pods_of(&workload).find(|pod| pod.is_unready());
                    let detail = unready
                        .map(|pod| format!("{} is not ready ({}).", pod.name, pod.why_unready()));
                    return Wait::on(format!("a second Ready pod of {workload}"))
                        .detail(detail.unwrap_or_default())
                        .because(Reason::SecondReplica)
                        .stay();
                }
                _ => {
                    return eval.change_cluster([Effect::Cluster {
                        instance,
                        change: ClusterChange::Scale { deployment, from: 1, to: 2 },
                    }]);
                }
            }
        }
        Ok(())
    }
}
