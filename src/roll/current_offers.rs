//! Which remedies a roll offers now. It offers only those that can help, and the least harmful
//! come first.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::{
    Cause, EvictionOutlook, GroupRun, MachineRun, Reason, Roll, Slot, Wait,
    drain_group::drain_group,
    extra_pod, forecast,
    jobs::{self, JobRisk},
    left_pods::has_fixed_node,
    node_pools::canary_must_surge,
    offer::{Offer, last_node_warnings},
    remedy::Remedy,
    selection::is_serving,
    zones::last_node_warning,
};
use crate::fleet::{
    ClusterView, Doubt, Drift, Fleet, Group, Instance, Node, NodeMatch, Pod, count, list,
};

const MORE_SOAK: SignedDuration = SignedDuration::from_mins(15);

/// Returns the remedies that can help in the roll's current state.
pub fn offers(
    roll: &Roll,
    waits: &[Wait],
    fleet: &Fleet,
    cluster: &ClusterView,
    now: Timestamp,
) -> Vec<Offer> {
    let mut offers = Vec::new();
    for run in roll.groups.iter().filter(|run| !run.selection.is_delegated() && !roll.aborting) {
        let drained = run
            .selection
            .is_drain()
            .then(|| drain_group(run.machine_runs.iter().map(MachineRun::id), cluster));
        let found = run.selection.group_in(fleet);
        let Some(group) = drained.as_ref().or(found.as_deref()) else {
            continue;
        };
        let hold = roll.hold.as_ref().filter(|hold| hold.group.as_ref() == Some(run.name()));
        let cause = hold.map(|hold| hold.cause);
        if cause.is_some_and(Cause::may_be_caused_by_spec)
            && has_tried_spec(roll, run, group, cluster)
        {
            offers.extend(Offer::roll_back(group, cluster, &roll.driver_settings));
        }
        let is_refused = match cause {
            None => roll.hold.is_none() && group.launch_failure.is_some(),
            Some(cause) => matches!(
                cause,
                Cause::LaunchFailed { .. } | Cause::OperationFailed | Cause::CallFailed
            ),
        };
        let lacks_capacity =
            matches!(cause, Some(Cause::LaunchFailed { .. })) && group.is_dynamic_pool();
        if lacks_capacity && !roll.grants.any_type.contains(run.name()) {
            offers.push(Offer::any_type(run.name().clone()));
        }
        if (is_refused || hold.is_some_and(|it| it.reason == Some(Reason::PoolLimit)))
            && !canary_must_surge(group)
        {
            offers.extend(less_surge(run, group));
        }
        for machine_run in
            run.machine_runs.iter().filter(|machine_run| machine_run.dropped.is_none())
        {
            let id = Some(machine_run.id());
            let own_hold = hold.filter(|hold| hold.instance.as_ref() == id);
            // No remedy for one machine can end a hold that is about something else.
            if roll.hold.is_some() && own_hold.is_none() {
                continue;
            }
            let wait = waits.iter().find(|wait| wait.instance.as_ref() == id);
            let state = MachineState {
                roll,
                run,
                machine_run,
                group,
                cluster,
                now,
                cause: own_hold.map(|hold| hold.cause),
                reason: own_hold.map_or(wait.and_then(|wait| wait.reason), |hold| hold.reason),
                has_deadline: wait.is_some_and(|wait| wait.deadline.is_some()),
            };
            offers.extend(
                state.offers().into_iter().map(|offer| Offer { instance: id.cloned(), ..offer }),
            );
        }
    }
    offers
}

/// Returns true if a machine on the group's spec may be what is failing.
fn has_tried_spec(roll: &Roll, run: &GroupRun, group: &Group, cluster: &ClusterView) -> bool {
    let is_suspect = |each: &Instance| {
        run.machines.launched.contains(&each.id)
            || (each.drift == Drift::UpToDate
                && !is_serving(group, each, cluster, &roll.driver_settings))
    };
    group.shortfall() > 0 || group.members().any(is_suspect)
}

fn less_surge(run: &GroupRun, group: &Group) -> Option<Offer> {
    let (granted, wanting): (Vec<_>, Vec<_>) = run
        .slot_holders()
        .filter(|machine_run| machine_run.slot == Slot::Surge)
        .partition(|machine_run| machine_run.replacement.machine.is_some());
    let surge = Some(granted.len() as u32)
        .filter(|_| wanting.iter().any(|machine_run| !machine_run.is_taken()))
        .filter(|surge| *surge > 0 || run.selection.sibling.is_none())?;
    let loss = format!(
        "{} then has one fewer than its {} during each replacement.",
        run.name(),
        count(group.target.saturating_sub(run.capacity.surplus) as usize, "machine")
    );
    let effect = format!(
        "The cloud launched {surge} of {} surge machines. rollcage stops requesting the rest.",
        granted.len() + wanting.len()
    );
    let offer = Offer::new(Remedy::LessSurge { group: run.name().clone(), surge }, effect);
    Some(Offer { warnings: (surge == 0).then_some(loss).into_iter().collect(), ..offer })
}

/// One machine in progress, and what it is held by or waiting for.
#[derive(Clone, Copy)]
struct MachineState<'a> {
    roll: &'a Roll,
    run: &'a GroupRun,
    machine_run: &'a MachineRun,
    group: &'a Group,
    cluster: &'a ClusterView,
    now: Timestamp,
    cause: Option<Cause>,
    reason: Option<Reason>,
    has_deadline: bool,
}

impl MachineState<'_> {
    fn offers(&self) -> Vec<Offer> {
        let Self { roll, machine_run, group, cluster, now, .. } = *self;
        let instance = || machine_run.id().clone();
        if machine_run.soak_until(roll.options()).is_some_and(|until| until > now) {
            return vec![
                Offer::new(
                    Remedy::EndSoak { instance: instance() },
                    "The roll continues and removes the machine.",
                ),
                Offer::new(
                    Remedy::ExtendSoak { instance: instance(), by: MORE_SOAK },
                    "The drained machine is kept for longer before it is removed.",
                ),
            ];
        }
        let machine = group.living(machine_run.id());
        if let Some(command) = machine_run.by_command().and_then(|state| state.command.as_ref()) {
            let may_repeat = self.reason == Some(Reason::Command)
                && self.cause.is_some()
                && command.end.is_some();
            let again = machine.filter(|_| may_repeat).map(|_| Offer::run_again(instance()));
            return self.wait_longer().into_iter().chain(again).collect();
        }
        let is_launching = self.cause.is_some_and(Cause::may_be_caused_by_spec)
            && self.reason != Some(Reason::TargetUnhealthy);
        let Some(machine) = machine.filter(|_| !is_launching && machine_run.gone_at().is_none())
        else {
            return Vec::from_iter(self.wait_longer());
        };
        if self.reason == Some(Reason::NodeUncertain) {
            // If the kubeconfig context is wrong, the machine probably runs pods of another cluster. Do
            // not offer to skip its drain then.
            let may_be_elsewhere =
                matches!(cluster.match_node(machine), NodeMatch::Uncertain(Doubt::OtherCluster));
            let skip = Offer::skip_drain(machine, cluster)
                .ok()
                .filter(|_| self.cause.is_some() && !may_be_elsewhere);
            return skip.into_iter().chain(self.defer()).collect();
        }
        let Some(node) =
            cluster.node_of(machine_run.id()).filter(|_| !roll.grants.skips_drain(machine))
        else {
            return Vec::from_iter(self.wait_longer());
        };
        let mut pods = machine_run.drain_list(cluster.pods_on(&node.name), cluster).must_be_gone;
        pods.retain(|pod| {
            !pod.deleting
                && !roll.grants.pods_to_delete.contains(&pod.uid)
                && !roll.grants.scales_up(pod)
        });
        let is_hopeless = |pod: &&Pod| {
            !pod.orphaned && forecast::verdict(pod, cluster, now).prospect == EvictionOutlook::Never
        };
        let hopeless: Vec<_> = pods.iter().copied().filter(is_hopeless).collect();
        let waiting_helps =
            !machine.powered_off && (hopeless.is_empty() || self.reason != Some(Reason::Eviction));
        let mut offers = Vec::from_iter(Offer::skip_drain(machine, cluster));
        offers.extend(self.extra_pods(&pods));
        offers.extend(self.wait_longer().filter(|_| waiting_helps));
        offers.extend(self.leave_pods(&pods, node));
        offers.extend(
            hopeless
                .iter()
                .filter(|_| self.is_about(&[Reason::Eviction]))
                .map(|pod| Offer::delete(pod, cluster)),
        );
        offers.extend(self.evict_jobs(&pods, node));
        offers.extend(self.evict_do_not_disrupt(&pods, machine));
        offers.extend(self.accept_downtime(node));
        offers.extend(self.defer());
        offers
    }

    /// Returns true if the machine is stopped for one of these reasons, or is not stopped at all.
    fn is_about(&self, reasons: &[Reason]) -> bool {
        self.reason.map_or(self.cause.is_none(), |reason| reasons.contains(&reason))
    }

    fn wait_longer(&self) -> Option<Offer> {
        let has_timeout = match self.cause {
            None => self.has_deadline,
            Some(cause) => matches!(
                cause,
                Cause::Drain
                    | Cause::ReplacementLate
                    | Cause::Validation
                    | Cause::NoRoom
                    | Cause::LaunchFailed { .. }
            ),
        };
        let instance = self.machine_run.id().clone();
        has_timeout.then(|| {
            Offer::new(Remedy::WaitLonger { instance }, "The timeout for this machine restarts.")
        })
    }

    fn defer(&self) -> Option<Offer> {
        let Self { roll, run, machine_run, .. } = *self;
        let has_others = !run.queue.due.is_empty() || run.machine_runs.len() > 1;
        (has_others && machine_run.can_be_put_back() && roll.may_defer(machine_run.id())).then(|| {
            Offer::new(
                Remedy::Defer { instance: machine_run.id().clone() },
                "The machine returns to service, and is tried again after the rest of its group.",
            )
        })
    }

    fn extra_pods(&self, pods: &[&Pod]) -> Vec<Offer> {
        let Self { roll, cluster, now, .. } = *self;
        let is_helped = |pod: &&&Pod| {
            !pod.orphaned
                && extra_pod::lack_of_quota(pod, cluster).is_none()
                && extra_pod::shut_by_operator(pod, cluster).is_none()
                && match self.reason {
                    Some(Reason::Eviction) => extra_pod::would_open_pdb(pod, cluster, now),
                    _ => {
                        self.is_about(&[Reason::OnlyHealthyTarget, Reason::TargetUnhealthy])
                            && extra_pod::needed(pod, cluster, now)
                    }
                }
        };
        let (safe, others): (Vec<&&Pod>, Vec<_>) =
            pods.iter().filter(is_helped).partition(|pod| extra_pod::allowed(pod, cluster).is_ok());
        let keeps_serving = roll.grants.keeps_serving(roll.options());
        let safe = safe.into_iter().filter(|_| !keeps_serving);
        let workloads: BTreeSet<_> = safe.clone().filter_map(|pod| pod.workload()).collect();
        let keep_serving = (!workloads.is_empty()).then(|| {
            Offer::new(
                Remedy::KeepServing,
                format!(
                    "For the rest of the roll, a Deployment that needs it gets an extra pod before its pod is evicted. Now: {}.",
                    list(&workloads, 3)
                ),
            )
        });
        let scalable =
            safe.chain(others).filter(|pod| extra_pod::exclusive_volume(pod, cluster).is_none());
        let scale_ups = scalable.filter_map(|pod| Offer::scale_up(&pod.workload()?, cluster).ok());
        keep_serving.into_iter().chain(scale_ups).collect()
    }

    fn leave_pods(&self, pods: &[&Pod], node: &Node) -> Vec<Offer> {
        let Self { machine_run, cluster, .. } = *self;
        let comes_back = |pod: &&&Pod| match self.cause {
            Some(Cause::PodKeepsReturning) => machine_run.drain.evicted.contains_key(&pod.owner),
            Some(Cause::Blocked) => {
                has_fixed_node(pod, cluster) || pod.needs.tolerates_every_taint()
            }
            _ => false,
        };
        let offer = |pod: &&Pod| {
            let remedy =
                Remedy::LeavePods { instance: machine_run.id().clone(), owner: pod.workload()? };
            let fixed = has_fixed_node(pod, cluster)
                .then(|| "Its template names this Node, so the pod will not come back.".to_owned());
            let warnings = Vec::from_iter(fixed.or_else(|| last_node_warning(pod, node, cluster)));
            Some(Offer {
                warnings,
                ..Offer::new(remedy, "They are not evicted again, and stop with the machine.")
            })
        };
        let mut offers: Vec<_> = pods
            .iter()
            .filter(comes_back)
            .filter(|pod| cluster.pdb_of(pod).is_none())
            .filter_map(offer)
            .collect();
        offers.dedup_by(|a, b| a.remedy == b.remedy);
        offers
    }

    fn evict_jobs(&self, pods: &[&Pod], node: &Node) -> Option<Offer> {
        let Self { roll, machine_run, cluster, .. } = *self;
        let risks = pods.iter().filter_map(|pod| Some((pod, jobs::risk(pod, cluster, |_| false)?)));
        let warnings: Vec<_> = risks
            .filter(|(_, risk)| *risk != JobRisk::Restarts)
            .map(|(pod, risk)| risk.describe(pod, true))
            .collect();
        let helps =
            self.is_about(&[Reason::JobRunning]) && !roll.grants.evicts_jobs(node, roll.options());
        let remedy = Remedy::EvictJobs { instance: machine_run.id().clone() };
        (helps && !warnings.is_empty()).then(|| Offer {
            warnings,
            ..Offer::new(remedy, "The drain stops waiting for Jobs to finish. PDBs still apply.")
        })
    }

    fn evict_do_not_disrupt(&self, pods: &[&Pod], machine: &Instance) -> Option<Offer> {
        let is_kept = |pod: &&&Pod| {
            self.roll
                .grants
                .keeps_pod_until(pod, machine, self.roll.options())
                .is_some_and(|until| until > self.now)
        };
        let kept = list(pods.iter().filter(is_kept).map(|pod| &pod.name), 5);
        let remedy = Remedy::EvictDoNotDisrupt { instance: machine.id.clone() };
        (self.is_about(&[Reason::DoNotDisrupt]) && !kept.is_empty()).then(|| Offer {
            warnings: vec![format!(
                "Their owners have asked that these pods are not disrupted: {kept}."
            )],
            ..Offer::new(remedy, "They are evicted like any other pod. PDBs still apply.")
        })
    }

    fn accept_downtime(&self, node: &Node) -> Option<Offer> {
        use Reason::*;
        let Self { roll, machine_run, cluster, .. } = *self;
        let helps = match self.reason? {
            Placement | OnlyHealthyTarget | TargetUnhealthy | ApiDowntime => {
                !roll.grants.accepts_downtime(node, roll.options())
            }
            LastReadyPod => !roll.grants.chose_downtime(node),
            // Without the extra pod, a PDB that is shut would still refuse the eviction.
            SecondReplica => {
                !roll.grants.chose_downtime(node)
                    && !cluster.pods_on(&node.name).any(|pod| {
                        (pod.orphaned || roll.grants.scales_up(pod))
                            && cluster.pdb_of(pod).is_some_and(|budget| budget.allowed == 0)
                    })
            }
            _ => false,
        };
        let effect = match self.reason {
            Some(ApiDowntime) => {
                "The command runs although the Kubernetes API is down until the Node is back. Pods keep running meanwhile."
            }
            _ => {
                "Its pods are evicted even if they fit on no other Node, or are their workload's last Ready pods. PDBs still apply."
            }
        };
        let remedy = Remedy::AcceptDowntime { instance: machine_run.id().clone() };
        helps.then(|| Offer {
            warnings: last_node_warnings(node, cluster),
            ..Offer::new(remedy, effect)
        })
    }
}
