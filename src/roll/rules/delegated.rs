//! `Method::Delegated`: the pool's own controller upgrades the pool, and the roll follows the
//! progress of its Nodes.

use super::{Evaluation, Flow, GroupRules, MachineRules, Wait, record};
use crate::{
    fleet::{Delegation, Group, Node, NodeMarker, Pool, PoolState, PoolUpgrade, count, list},
    roll::{
        Cause, DrainList, Event, EvictionOutlook, GroupChange, GroupRun, MachineResult, PoolStep,
        Slot, Stage, forecast::verdict,
    },
};

/// Also accepts the pool's latest image, because the controller uses whichever image is the latest
/// when it starts.
fn is_upgraded(image: &str, wanted: &str, pool: &Pool) -> bool {
    let mut accepted = [wanted].into_iter().chain(pool.latest_node_image.as_deref());
    accepted.any(|accepted| pool.rules.image_reaches(image, accepted))
}

pub(super) fn has_reached(pool: &Pool, to: &PoolUpgrade) -> bool {
    pool.state == PoolState::Succeeded
        && match to {
            PoolUpgrade::Kubernetes(version) => version.admits(pool.version),
            PoolUpgrade::NodeImage(wanted) => is_upgraded(&pool.node_image, wanted, pool),
            PoolUpgrade::NodeGroup(_) => false,
        }
}

fn runs(node: &Node, pool: &Pool, to: &PoolUpgrade) -> bool {
    let version = match to {
        PoolUpgrade::Kubernetes(version) => *version,
        PoolUpgrade::NodeImage(_) | PoolUpgrade::NodeGroup(_) => pool.version,
    };
    let image_fits = match (to, &node.image) {
        (PoolUpgrade::NodeImage(wanted), Some(image)) => is_upgraded(image, wanted, pool),
        _ => true,
    };
    image_fits && node.version.parse().is_ok_and(|kubelet| version.admits(kubelet))
}

impl Evaluation<'_> {
    /// Returns a wait that describes what the controller is working on, or what blocks it. Returns
    /// `None` unless the group is delegated.
    pub(super) fn follow_pool(&self, run: &GroupRun) -> Flow<Option<Wait>> {
        let group =
            self.world.fleet.as_ref().and_then(|fleet| fleet.group(&run.selection.group.id));
        if let Some(group) = group.filter(|_| run.selection.eks_update().is_some()) {
            return self.follow_update(run, group).map(Some);
        }
        let (Some(to), Some(group @ Group { pool: Some(pool), .. })) =
            (&run.selection.upgrade, group)
        else {
            return Ok(None);
        };
        let Delegation { controller, can_abort, .. } = &run.selection.delegation;
        if run.machine_runs.iter().any(|machine_run| machine_run.dropped.is_some()) {
            if !can_abort {
                return Ok(Some(
                    Wait::on(format!("{controller} to finish upgrading {}", run.name()))
                        .detail("The upgrade cannot be aborted."),
                ));
            }
            if run.delegated.was_aborted || !pool.is_provisioning() {
                return Ok(Some(Wait::on(format!(
                    "{controller} to stop upgrading {}",
                    run.name()
                ))));
            }
            return self.change_unlisted_group(run, GroupChange::AbortPool);
        }
        let cluster = self.cluster();
        let nodes: Vec<_> = group.members().filter_map(|each| cluster.node_of(&each.id)).collect();
        let step = |node: &Node| match node.has(NodeMarker::Cordon) {
            true => Some(PoolStep::Draining),
            false => (node.is_ready() && runs(node, pool, to)).then_some(PoolStep::Upgraded),
        };
        for (node, step) in nodes.iter().filter_map(|node| Some((node, step(node)?))) {
            if run.delegated.nodes.get(&node.name) != Some(&step) {
                return record(Event::PoolNodeSeen {
                    group: run.name().clone(),
                    node: node.name.clone(),
                    step,
                });
            }
        }
        let done = nodes.iter().filter(|node| step(node) == Some(PoolStep::Upgraded)).count();
        let mut wait = Wait::on(format!("{controller} to upgrade {}", run.name()))
            .detail(format!("{done} of {} upgraded.", count(nodes.len(), "node")));
        for node in nodes.iter().filter(|node| node.has(NodeMarker::Cordon)) {
            let pods = DrainList::of(cluster.pods_on(&node.name), cluster).must_be_gone;
            let verdicts = pods.iter().map(|pod| (pod, verdict(pod, cluster, self.now)));
            let worst = verdicts.max_by_key(|(_, verdict)| verdict.prospect);
            if let Some((pod, verdict)) =
                worst.filter(|(_, verdict)| verdict.prospect != EvictionOutlook::Leaving)
            {
                let headline =
                    format!("{controller} cannot evict {} from {} yet", pod.name, node.name);
                wait = Wait::blocked(headline, verdict.why).fix(verdict.fix);
                break;
            }
            wait.detail += &format!(" {} has {} left.", node.name, count(pods.len(), "pod"));
        }
        Ok(Some(Wait {
            instance: run.machine_runs.first().map(|machine_run| machine_run.id().clone()),
            ..wait
        }))
    }
}

impl GroupRules<'_> {
    pub(super) fn open_pool_machine_run(&self) -> Flow {
        let run = self.run;
        let Some(selected) = run.queue.due.front() else {
            return self.idle_unless(run.machine_runs.is_empty());
        };
        self.idle_unless(self.eval.may_start_unrequested())?;
        self.check_may_start(selected, Slot::Pool)?;
        record(Event::MachineStarted {
            group: run.name().clone(),
            selected: selected.clone(),
            slot: Slot::Pool,
            weight: 0,
            stages: vec![Stage::Upgrade, Stage::Validate],
            in_place: false,
            after: None,
        })
    }
}

impl<'a> MachineRules<'a> {
    fn pool(&self) -> Flow<(&'a Pool, &'a PoolUpgrade)> {
        let GroupRules { run, group, .. } = self.group_rules;
        match group.pool.as_ref().zip(run.selection.upgrade.as_ref()) {
            Some(both) => Ok(both),
            None => {
                Wait::blocked(format!("pool {} cannot be read", run.name()), group.unread.join(" "))
                    .hold(Cause::GroupUnfit, "Fix the cause and retry, or skip the pool.")
            }
        }
    }

    /// Returns the result of the pool's run, once it has one. If the upgrade has started, a skip or
    /// an abort ends the run only after the controller has stopped.
    pub(super) fn pool_result(&self) -> Flow<Option<MachineResult>> {
        let Self { eval, group_rules, machine_run } = *self;
        if machine_run.dropped.is_some() {
            self.await_unanswered_update()?;
        }
        let working = group_rules.group.pool.as_ref().is_some_and(Pool::is_provisioning);
        if machine_run.dropped.is_some() && machine_run.renewed_at().is_some() && working {
            return eval.follow_pool(group_rules.run)?.unwrap_or_default().stay();
        }
        Ok(machine_run
            .dropped
            .clone()
            .map(MachineResult::Skipped)
            .or(machine_run.has_run_through().then_some(MachineResult::Upgraded)))
    }

    pub(super) fn upgrade_pool(&self) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        let ((pool, to), name) = (self.pool()?, group_rules.run.name());
        if pool.is_provisioning() {
            return eval.follow_pool(group_rules.run)?.unwrap_or_default().stay();
        }
        if machine_run.renewed_at().is_none() {
            if let PoolUpgrade::Kubernetes(version) = to {
                let nodes = eval.cluster().nodes_of(group_rules.group);
                if let Err(why) = pool.rules.choose_upgrade(pool, &nodes, Some(*version)) {
                    return Wait::blocked(
                        format!("{name} can no longer be upgraded"),
                        format!("{why}."),
                    )
                    .hold(Cause::SpecChanged, "Skip the pool, or abort.");
                }
            }
            return group_rules.change(GroupChange::UpgradePool { to: to.clone() });
        }
        let reported = format!(
            "{} shows it as {}, on {} with {}.",
            group_rules.run.selection.delegation.controller,
            pool.state,
            pool.version,
            pool.node_image
        );
        if matches!(pool.state, PoolState::Broken(_)) {
            return Wait::blocked(format!("the upgrade of {name} did not succeed"), reported).hold(
                Cause::OperationFailed,
                "Check the cluster's activity log. Then retry, skip or abort.",
            );
        }
        let cluster = eval.cluster();
        let nodes = group_rules.group.members().filter_map(|each| cluster.node_of(&each.id));
        let behind: Vec<_> =
            nodes.filter(|node| !runs(node, pool, to)).map(|node| &node.name).collect();
        let wait = match &behind[..] {
            [] if has_reached(pool, to) => return Ok(()),
            [] => Wait::on(format!("{name} to report its new version")).detail(reported),
            _ => Wait::blocked(
                format!("some Nodes of {name} are not upgraded"),
                format!("{reported} Not upgraded: {}.", list(behind, 4)),
            ),
        };
        let remedy = "Retry to request the upgrade again, or skip, or abort.";
        eval.limit(
            wait.stay(),
            machine_run.progress.since,
            eval.options().validation_timeout(),
            Cause::OperationFailed,
            remedy,
        )
    }
}
