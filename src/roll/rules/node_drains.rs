//! `rollcage drain`: cordon the Nodes, drain one after another, wait for the moved workloads, and leave
//! the cordon in place. It reads no cloud.

use jiff::Timestamp;

use super::{
    Decision, Evaluation, GroupRules, MachineRules,
    flow::{Flow, Wait, record},
    writes::BATCH,
};
use crate::{
    fleet::{Fleet, InstanceId, NodeMarker, Reading, list},
    roll::{
        Cause, Check, ClusterChange, Effect, Event, Slot, Stage,
        drain_group::{self, drain_group},
        state::{GroupPhase, GroupRun, MachineRun},
    },
};

impl Evaluation<'_> {
    /// A drain whose Node is gone can always end, so that it does not keep the roll unfinished.
    fn may_drain(&self, id: &InstanceId) -> bool {
        let roll = self.roll;
        !roll.is_stopped_for(Some(id))
            && (!roll.driver_settings.requests_only
                || roll.is_added_drain(id)
                || self.cluster().node_of(id).is_none())
    }

    pub(super) fn advance_drains(&self, run: &GroupRun, decision: &mut Decision) {
        // While the roll is not stopped, its own rules report a source that fails.
        if self.current_cluster().is_err() {
            return;
        }
        if run.phase != GroupPhase::Rolling {
            let machines = run.waiting().map(|each| each.instance.clone()).collect();
            let started = Event::GroupStarted {
                group: run.name().clone(),
                target: 0,
                machines,
                balanced: false,
                template: None,
            };
            return decision.take(record(started), Some(run), None);
        }
        let prepared = self.undo_for_ended_drains(run).and_then(|()| self.cordon_waiting(run));
        let is_prepared = prepared.is_ok();
        decision.take(prepared, Some(run), None);
        for machine_run in
            run.machine_runs.iter().filter(|each| is_prepared && self.may_drain(each.id()))
        {
            if decision.event.is_none() && decision.writes.is_empty() {
                decision.take(
                    self.advance_drain(run, machine_run),
                    Some(run),
                    Some(machine_run.id()),
                );
            }
        }
        if is_prepared {
            decision.take(self.open_drain(run), Some(run), None);
        }
        if let Some(Event::Held { hold }) = &decision.event {
            // A drain that joined another roll ends instead, so that it never stops that roll.
            let added = hold.instance.clone().filter(|id| self.roll.is_added_drain(id));
            let why = format!("{}. {}", hold.headline, hold.detail.trim_end_matches('.'));
            match added {
                Some(instance) => {
                    decision.event = Some(Event::Blocked {
                        group: run.name().clone(),
                        instance,
                        why,
                        reason: hold.reason,
                    })
                }
                None if self.roll.is_stopped_for(None) => decision.event = None,
                None => {}
            }
        }
    }

    fn advance_drain(&self, run: &GroupRun, machine_run: &MachineRun) -> Flow {
        let eval = Evaluation::new(
            self.roll,
            self.roll.options_for(machine_run.id()),
            self.world,
            self.now,
        );
        let group = drain_group([machine_run.id()].into_iter(), self.cluster());
        let read = Reading {
            value: drain_group::BACKEND,
            began: Timestamp::MIN,
            at: Timestamp::MIN,
            after: 0,
        };
        let group_rules =
            GroupRules { eval: &eval, fleet: &Fleet::default(), read: &read, run, group: &group };
        MachineRules { eval: &eval, group_rules, machine_run }.advance()
    }

    fn undo_for_ended_drains(&self, run: &GroupRun) -> Flow {
        let is_ours = |id: &InstanceId| id.is_drain() && self.may_drain(id);
        self.remove_markers(|id, _| is_ours(id) && !run.is_due(id))?;
        self.undo_extra_pods_of(is_ours)
    }

    /// Cordons every Node before the first eviction, so that no pod moves to a Node that is drained next.
    fn cordon_waiting(&self, run: &GroupRun) -> Flow {
        let waiting = run.waiting().map(|each| &each.instance).filter(|id| self.may_drain(id));
        let cordon = |id| self.marker_write(id, self.cluster().node_of(id)?, NodeMarker::Cordon);
        let cordons: Vec<_> = waiting.filter_map(cordon).take(BATCH).collect();
        if cordons.is_empty() { Ok(()) } else { self.change_cluster(cordons) }
    }

    /// Starts the next drain, or ends the group. A drain that joined the roll does not wait for one of
    /// the roll's own, which may be on hold.
    fn open_drain(&self, run: &GroupRun) -> Flow {
        let (group, roll) = (run.name().clone(), self.roll);
        let may_start = |id: &InstanceId| {
            let is_before = |other: &MachineRun| {
                other.id() == id || roll.is_added_drain(other.id()) == roll.is_added_drain(id)
            };
            self.may_drain(id) && !run.machine_runs.iter().any(is_before)
        };
        match run.waiting().find(|each| may_start(&each.instance)).cloned() {
            Some(selected) => record(Event::MachineStarted {
                group,
                selected,
                slot: Slot::Drain,
                weight: 1,
                stages: vec![Stage::Drain, Stage::Validate],
                in_place: false,
                after: None,
            }),
            None if run.machine_runs.is_empty()
                && run.waiting().next().is_none()
                && !self.has_drain_markers() =>
            {
                record(Event::GroupEnded { group })
            }
            None => Ok(()),
        }
    }

    fn has_drain_markers(&self) -> bool {
        self.roll.cluster_changes.markers.values().any(|marker| marker.instance.is_drain())
    }
}

impl MachineRules<'_> {
    /// The checks before the first eviction.
    pub(super) fn check_may_drain(&self) -> Flow {
        self.refuse_unmanaged_pods()?;
        match self.pods().refusal(self.kubectl_flags()) {
            Some(why) => Wait::blocked(format!("{} cannot be drained", self.machine_run.id()), why)
                .hold(Cause::Blocked, "Run again with that flag set to true, or skip this Node."),
            None => Ok(()),
        }
    }

    pub(super) fn finish_drain(&self) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        let Some(node) = eval.cluster().node_of(machine_run.id()) else { return Ok(()) };
        // A person who accepts downtime knows that some pods have nowhere to go.
        let unrecovered = group_rules.unrecovered_workloads(machine_run, self.accepts_downtime());
        if !unrecovered.is_empty() {
            let wait = Wait::on("the moved workloads to become Ready")
                .detail(format!("Still waiting: {}.", list(unrecovered, 3)));
            self.checked(wait.stay(), Check::Validation)?;
        }
        let own = eval.roll.cluster_changes.markers.get(&(node.reference(), NodeMarker::Cordon));
        if own.is_none_or(|own| own.instance != *machine_run.id()) {
            return Ok(());
        }
        let change = ClusterChange::Cordon {
            node: node.reference(),
            by: eval.roll.driver_settings.driver.clone(),
        };
        eval.change_cluster([Effect::Cluster { instance: machine_run.id().clone(), change }])
    }
}
