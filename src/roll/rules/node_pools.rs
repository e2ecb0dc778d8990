//! Rolling a NodePool, in which Karpenter launches and removes machines too.

use jiff::{SignedDuration, Timestamp};

use super::{
    Evaluation, GroupRules, MachineRules,
    flow::{Flow, ReadRequest, Wait, record},
};
use crate::{
    fleet::{Drift, Instance, InstanceId, Lifecycle, Method, Pod, Source, list},
    roll::{
        Cause, Event, FindingKind, GroupRun, MachineRun, Reason, Removal, Slot,
        forecast::ReplacementTiming,
        node_pools::{doubt_about_shrinking, exceeded_by, exceeded_limit, is_empty},
    },
};

/// How long to wait before holding when a static pool has another empty Node. Evicted pods may be about to
/// start there.
const SHRINK_GRACE: SignedDuration = SignedDuration::from_secs(10);

impl Evaluation<'_> {
    /// Returns true if one group is a NodePool, and the other's drains may evict Karpenter itself.
    pub(super) fn must_not_overlap(&self, one: &GroupRun, other: &GroupRun) -> bool {
        let cluster = self.cluster();
        let Some(karpenter) = cluster.karpenter().map(|it| &it.workload) else { return false };
        let hosts_karpenter = |run: &GroupRun| {
            let mut hosts = cluster
                .pods_of(karpenter)
                .filter_map(|pod| cluster.node(pod.node.as_ref()?)?.instance.as_ref());
            // An evicted pod has no Node for a while.
            hosts.any(|id| run.machines.selected.contains(id))
                || run.machine_runs.iter().any(|it| it.drain.ready_before.contains_key(karpenter))
        };
        [(one, other), (other, one)]
            .into_iter()
            .any(|(pool, host)| pool.selection.group.is_node_pool() && hosts_karpenter(host))
    }
}

impl<'a> GroupRules<'a> {
    /// Why Karpenter is removing the machine, unless this roll has asked for that.
    pub(super) fn disruption_of(&self, machine: &'a Instance) -> Option<&'a str> {
        machine.claim.as_ref()?;
        // A claim with no Node is a failed launch, which takes nothing out of service.
        let node = self.eval.cluster().node_of(&machine.id)?;
        machine.disruption(Some(node)).filter(|_| !self.run.has_terminated(&machine.id))
    }

    pub(super) fn disrupted(&self) -> impl Iterator<Item = (&'a Instance, &'a str)> {
        self.group.instances.iter().filter_map(|each| Some((each, self.disruption_of(each)?)))
    }

    /// A sentence that starts with a space and names the machines that Karpenter is removing, if any.
    pub(super) fn describe_disruptions(&self) -> String {
        let machines = list(self.disrupted().map(|(each, why)| format!("{} ({why})", each.id)), 3);
        if machines.is_empty() { machines } else { format!(" Karpenter is removing {machines}.") }
    }

    pub(super) fn notice_disruptions(&self) -> Flow {
        // The Node's taint can show before the claim says why, so wait for the claim.
        let is_news = |each: &Instance| {
            each.disruption(None).is_some() && !self.run.machines.disrupted.contains(&each.id)
        };
        let unseen = self.disrupted().find(|(each, _)| is_news(each));
        unseen.map_or(Ok(()), |(each, why)| {
            record(Event::DisruptionSeen {
                group: self.run.name().clone(),
                instance: each.id.clone(),
                why: why.to_owned(),
            })
        })
    }

    /// Waits for a selected machine that Karpenter has begun to replace. It either goes, or is released.
    pub(super) fn await_disruption<T>(&self, machine: &InstanceId, since: Timestamp) -> Flow<T> {
        let wait = Wait::on(format!("Karpenter to finish with {machine}"))
            .detail(self.describe_disruptions().trim());
        let remedy = "Check Karpenter's log. Retry to wait longer, or skip this machine.";
        let limit = self.eval.options().validation_timeout();
        self.eval.limit(
            wait.because(Reason::OtherUpdater).stay(),
            since,
            limit,
            Cause::GroupUnfit,
            remedy,
        )
    }

    /// Returns true if the surge machine can take the place of `old`. The machines of a dynamic pool differ in
    /// zone and size.
    pub(super) fn suits(&self, surge: &Instance, old: &InstanceId) -> bool {
        let is_alike = |old: &Instance| {
            surge.machine_type.is_some()
                && (&old.zone, &old.machine_type) == (&surge.zone, &surge.machine_type)
        };
        !self.group.is_dynamic_pool()
            || self.made_for(&surge.id) == Some(old)
            || self.group.instance(old).is_some_and(is_alike)
    }

    pub(super) fn made_for(&self, surge: &InstanceId) -> Option<&'a InstanceId> {
        self.run.machines.created.get(surge.name()).map(|creation| &creation.like)
    }

    /// If the canary has been lost, a machine that was to go with no surge must wait for another.
    pub(super) fn requeue_without_canary(&self) -> Flow {
        let Self { run, group, .. } = *self;
        let has_no_surge = |it: &&MachineRun| {
            it.slot == Slot::Surplus
                && !it.removes_surge
                && !it.is_taken()
                && it.dropped.is_none()
                && group.living(it.id()).is_some()
        };
        let found = run.machine_runs.iter().filter(|_| group.is_dynamic_pool()).find(has_no_surge);
        found.filter(|_| self.allowance().unavailable == 0).map_or(Ok(()), |it| {
            record(Event::Requeued {
                group: run.name().clone(),
                instance: it.id().clone(),
                why: "the canary is gone".to_owned(),
            })
        })
    }

    /// Keeps a surge machine that has a pod which fits nowhere else. A replacement for it might never join,
    /// and Karpenter removes it by itself once it is not needed.
    pub(super) fn keep_needed_surge(&self, surge: &Instance) -> Flow {
        let Self { eval, run, .. } = *self;
        let blocker = self
            .made_for(&surge.id)
            .filter(|_| self.group.is_dynamic_pool())
            .and_then(|old| Some((old, self.blocker(&surge.id, ReplacementTiming::Present)?)));
        let Some((old, _)) = blocker.filter(|(_, it)| it.kind == FindingKind::Placement) else {
            return Ok(());
        };
        // The watch may still show a cordon that has just been removed.
        eval.fresh(
            eval.world.watches.as_ref(),
            eval.roll.seq,
            Source::Watches,
            ReadRequest::Watches,
        )?;
        record(Event::SurgeFilled {
            group: run.name().clone(),
            instance: old.clone(),
            surge: surge.id.clone(),
        })
    }

    pub(super) fn check_pool_exists(&self) -> Flow {
        if self.group.node_pool.is_none() || self.group.capabilities.supports(Method::Replace) {
            return Ok(());
        }
        Wait::blocked(
            format!("the NodePool {} no longer exists", self.run.name()),
            "Karpenter removes its machines.",
        )
        .hold(Cause::GroupUnfit, "Skip the group, or abort.")
    }

    /// Keeps a surge machine whose old machine has expired or was interrupted, because the pods need it.
    pub(super) fn adopt_orphaned_surge(&self) -> Flow {
        let Self { run, group, .. } = *self;
        let is_lost = |old: &&InstanceId| group.living(old).is_none() && !run.has_terminated(old);
        let usable = self
            .unassigned_surge()
            .filter(|each| group.is_dynamic_pool() && !matches!(each.drift, Drift::Outdated(_)));
        let mut orphans =
            usable.filter_map(|each| Some((each, self.made_for(&each.id).filter(is_lost)?)));
        orphans.next().filter(|_| run.free_surplus() > 0).map_or(Ok(()), |(surge, old)| {
            record(Event::SurgeAdopted {
                group: run.name().clone(),
                instance: surge.id.clone(),
                in_place_of: old.clone(),
            })
        })
    }
}

impl MachineRules<'_> {
    /// The checks before a NodePool's machine is drained.
    pub(super) fn check_pool_is_ready(&self) -> Flow {
        let Self { group_rules, machine_run, .. } = *self;
        self.check_surge_is_within_limits()?;
        self.await_fence()?;
        if self.machine().is_some_and(|it| group_rules.disruption_of(it).is_some())
            && !machine_run.removes_surge
        {
            return group_rules.await_disruption(machine_run.id(), machine_run.progress.since);
        }
        self.await_karpenter()
    }

    /// With no Karpenter, no machine is launched or removed, and a pod that fits nowhere stays Pending.
    pub(super) fn await_karpenter(&self) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        let matters = group_rules.group.node_pool.is_some() && !machine_run.removes_surge;
        let karpenter = matters.then(|| eval.cluster().karpenter()).flatten();
        let Some(karpenter) = karpenter.filter(|it| eval.cluster().serving(&it.workload) == 0)
        else {
            return Ok(());
        };
        let wait = Wait::blocked(
            "Karpenter is not running",
            format!("{} has no Ready pod.", karpenter.workload),
        );
        let (limit, remedy) =
            (eval.options().validation_timeout(), "Get it running and retry, or abort.");
        eval.limit(
            wait.because(Reason::KarpenterDown).stay(),
            machine_run.progress.since,
            limit,
            Cause::GroupUnfit,
            remedy,
        )
    }

    /// Karpenter counts a surge machine as free room, so the pods of an interrupted machine or of a scale-up
    /// can fill it. Call it when the old Node's pods would fit only on a further machine.
    pub(super) fn give_up_filled_surge(&self) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        let is_filled = |id: &&InstanceId| {
            eval.cluster().node_of(id).is_some_and(|node| !is_empty(node, eval.cluster()))
        };
        let surge =
            machine_run.replacement.machine.as_ref().filter(|_| {
                group_rules.group.is_dynamic_pool() && machine_run.replacement.has_surge
            });
        surge.filter(is_filled).map_or(Ok(()), |surge| {
            record(Event::SurgeFilled {
                group: group_rules.run.name().clone(),
                instance: machine_run.id().clone(),
                surge: surge.clone(),
            })
        })
    }

    /// Only its launch shows the size of a surge machine whose type was left open.
    fn check_surge_is_within_limits(&self) -> Flow {
        let Self { group_rules: GroupRules { run, group, .. }, machine_run, .. } = *self;
        let surge = machine_run.replacement.machine.as_ref().and_then(|id| group.living(id));
        let other_type = surge.filter(|it| {
            self.machine().is_some_and(|old| old.machine_type != it.machine_type)
                && group.is_dynamic_pool()
        });
        let Some((surge, why)) = other_type.and_then(|it| Some((it, exceeded_by(group, it)?)))
        else {
            return Ok(());
        };
        Wait::blocked(
            format!("the surge machine {} has taken {} over its limits", surge.id, run.name()),
            format!("In the NodePool, {why}."),
        )
        .because(Reason::PoolLimit)
        .hold(
            Cause::GroupUnfit,
            "Raise the NodePool's spec.limits and retry. An abort removes that machine.",
        )
    }

    /// Continues if the pool's limits allow a surge machine for this one.
    pub(super) fn check_pool_limits(&self) -> Flow {
        let Self { group_rules, machine_run, .. } = *self;
        let GroupRules { run, group, .. } = group_rules;
        // Only a launch shows how big a machine is, and a static pool's claim may not exist yet.
        let is_unlaunched = |each: &Instance| {
            each.provider_id.is_none() && group_rules.made_for(&each.id).is_some()
        };
        if group.node_pool.as_ref().is_some_and(|it| !it.limits.is_empty()) {
            group_rules.idle_unless(
                !group_rules.group.members().any(is_unlaunched) || run.machine_runs.len() == 1,
            )?;
        }
        let own = std::iter::repeat_n(self.machine(), 1 + group.shortfall() as usize).flatten();
        let Some(why) = exceeded_limit(group, own) else { return Ok(()) };
        let wait = Wait::blocked(
            format!("{} has no room for a surge machine", run.name()),
            format!("In the NodePool, {why}."),
        )
        .because(Reason::PoolLimit);
        let frees_room = |other: &MachineRun| {
            other.id() != machine_run.id()
                && (other.replacement.has_surge || other.slot != Slot::Surge)
        };
        match run.machine_runs.iter().any(frees_room) {
            true => wait.stay(),
            false => wait.hold(
                Cause::GroupUnfit,
                "Raise the NodePool's spec.limits and retry, or skip the group.",
            ),
        }
    }

    /// Says why a static pool might remove another machine than this one, if its `replicas` were lowered.
    pub(super) fn doubt_about_shrinking(&self) -> Option<String> {
        let Self { eval, group_rules, machine_run } = *self;
        let machine = self.machine().filter(|_| group_rules.group.is_static_pool())?;
        let is_drained = machine_run.has_begun_to_replace() && self.pods().must_be_gone.is_empty();
        doubt_about_shrinking(group_rules.group, machine, eval.cluster(), is_drained, eval.now)
    }

    /// A static pool removes machines only by count. So it keeps its surge until its last machine, which it
    /// must be certain to choose.
    pub(super) fn removal_from_static_pool(&self) -> Flow<Removal> {
        let Self { eval, group_rules, machine_run } = *self;
        let run = group_rules.run;
        let is_needed_again = run.queue.due.len() > run.free_surplus() as usize;
        if is_needed_again && !machine_run.removes_surge {
            return Ok(Removal::KeepSurge);
        }
        self.confirm_watches(machine_run.progress.stage_began)?;
        let Some(why) = self.doubt_about_shrinking() else { return group_rules.shrink_by(1) };
        let id = machine_run.id();
        let wait = Wait::blocked(
            format!("Karpenter may not choose {id} when {} shrinks", run.name()),
            format!("Lowering replicas removes any Node that has only DaemonSet pods, and {why}."),
        );
        let remedy = format!(
            "Retry when that has changed. Or lower replicas by one yourself, delete the NodeClaim {id} if it is still there, and retry."
        );

        eval.limit(
            wait.because(Reason::ShrinksByCount).stay(),
            machine_run.progress.since,
            SHRINK_GRACE,
            Cause::GroupUnfit,
            &remedy,
        )
    }

    /// Karpenter's finalizer removes the Node and the machine, and the claim goes last.
    pub(super) fn await_claim_deletion(&self) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        let is_ours = |each: &&Instance| {
            each.claim.is_some()
                && each.lifecycle == Lifecycle::Leaving
                && machine_run.terminated_at().is_some()
        };
        let Some(machine) = group_rules.group.instance(machine_run.id()).filter(is_ours) else {
            return Ok(());
        };
        let wait = Wait::on(format!("Karpenter to terminate {}", machine.id))
            .detail(format!("Its NodeClaim has reached {}.", machine.state));
        let remedy = "Check Karpenter's log. Retry to wait longer, or skip this machine to go on without waiting.";
        eval.limit(
            wait.stay(),
            machine_run.progress.since,
            eval.options().validation_timeout(),
            Cause::CallFailed,
            remedy,
        )
    }

    /// The Eviction API ignores `karpenter.sh/do-not-disrupt`, so the drain has to honour it.
    pub(super) fn await_do_not_disrupt(&self, pod: &Pod) -> Option<Wait> {
        let eval = self.eval;
        let until = eval
            .roll
            .grants
            .keeps_pod_until(pod, self.machine()?, eval.options())
            .filter(|until| *until > eval.now)?;
        let wait = Wait::blocked(
            format!("{} is annotated karpenter.sh/do-not-disrupt", pod.name),
            "It is evicted once that no longer holds.",
        );
        let wait = wait.because(Reason::DoNotDisrupt);
        Some(if until == Timestamp::MAX { wait } else { wait.until(until) })
    }
}
