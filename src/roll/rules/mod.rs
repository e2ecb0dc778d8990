//! The rules of a roll. `next` decides what to do now, from the roll's state, the observed cloud
//! and cluster, and the time.

mod availability;
mod balancers;
mod canary;
mod capacity;
mod checks;
mod cleanup;
mod command;
mod deferral;
mod delegated;
mod destroy;
mod drain;
mod early_surge;
mod eviction_retries;
mod evictions;
mod extra_pods;
mod fence;
mod flow;
mod group;
mod handover;
mod hooks;
mod in_place;
mod machine_run;
mod node_drains;
mod node_groups;
mod node_markers;
mod node_pools;
mod on_demand;
mod operations;
mod quorum;
mod requests;
mod slots;
mod sources;
mod tally;
mod workloads;
mod writes;

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

pub use destroy::would_end_pods;
use flow::{FLEET_USABLE_FOR, Flow, NextAction, Write, need, record};
pub use flow::{ReadRequest, Wait};
use jiff::{SignedDuration, Timestamp};

use super::{
    Cause, Effect, Ending, Event, Failure, GroupRun, Hold, MachineRun, Options, Roll,
    state::GroupPhase,
};
use crate::fleet::{
    BackendId, CloudGroupId, ClusterView, Fleet, Group, InstanceId, PodUid, Reading, Role, World,
    span,
};

/// The maximum age of a read that a write is based on.
const FRESH: SignedDuration = SignedDuration::from_secs(3);

#[derive(Debug, Default)]
pub struct Decision {
    /// An event that the driver must record before it does anything else. It then runs the rules
    /// again.
    pub event: Option<Event>,
    pub writes: Vec<Write>,
    pub read_requests: Vec<ReadRequest>,
    pub waits: Vec<Wait>,
}

impl Decision {
    /// True if the rules have nothing to do, to read or to wait for.
    pub fn is_idle(&self) -> bool {
        self.event.is_none()
            && self.writes.is_empty()
            && self.read_requests.is_empty()
            && self.waits.is_empty()
    }

    pub fn wake(&self) -> Option<Timestamp> {
        self.waits.iter().flat_map(|wait| [wait.recheck, wait.deadline]).flatten().min()
    }

    fn take(&mut self, flow: Flow, run: Option<&GroupRun>, instance: Option<&InstanceId>) {
        let Err(need) = flow else { return };
        let instance = instance.cloned();
        match *need {
            NextAction::Record(event) => drop(self.event.get_or_insert(event)),
            NextAction::Act(writes) => {
                // Send only one cloud write per group at a time, so that each write is based on a
                // read made after the previous write.
                let group = |effect: &Effect| {
                    let id = &effect.group()?.id;
                    let own = run.map(|run| &run.selection).filter(|it| it.includes(id));
                    Some(own.map_or(id, |it| &it.group.id).clone())
                };
                for write in writes {
                    let effect = &write.effect;
                    let clashes = |Write { effect: other, .. }: &Write| {
                        other == effect || (group(other).is_some() && group(other) == group(effect))
                    };
                    if !self.writes.iter().any(clashes) {
                        self.writes.push(write);
                    }
                }
            }
            NextAction::Read(read_request) => self.read_requests.push(read_request),
            NextAction::Wait { wait, meanwhile } => {
                self.waits.push(Wait { instance: instance.or(wait.instance), ..wait });
                self.read_requests.extend(meanwhile);
            }
            NextAction::Hold {
                cause,
                wait: Wait { headline, detail, fix, reason, .. },
                remedy,
            } => {
                let group = run.map(|run| run.name().clone());
                let hold = Hold {
                    cause,
                    reason,
                    group,
                    instance,
                    headline,
                    detail,
                    remedy,
                    fix,
                    caution: None,
                };
                self.event.get_or_insert(Event::Held { hold });
            }
            NextAction::Idle => {}
        }
    }
}

pub fn next(roll: &Roll, world: &World, now: Timestamp) -> Decision {
    let mut decision = Decision::default();
    if roll.is_over() {
        return decision;
    }
    let eval = Evaluation::new(roll, roll.options(), world, now);
    if let Some(run) = roll.open_drains() {
        eval.advance_drains(run, &mut decision);
    }
    // The drains' writes are recorded first, so that the other rules count the pods that they evict.
    if !roll.is_stopped_for(None) && decision.event.is_none() && decision.writes.is_empty() {
        match eval.current_fleet() {
            Ok(fleet) => eval.advance(fleet, &mut decision),
            Err(need) => decision.take(Err(need), None, None),
        }
    }
    if decision.event.is_some() {
        decision.writes.clear();
    }
    decision
}

/// One evaluation of the rules.
struct Evaluation<'a> {
    roll: &'a Roll,
    /// The roll's options, or those of a drain that has joined it.
    options: &'a Options,
    world: &'a World,
    now: Timestamp,
    failures: OnceCell<Vec<Failure>>,
    tallies: RefCell<BTreeMap<CloudGroupId, Rc<tally::Tally>>>,
    /// The pods that a machine run has decided to evict, delete or orphan during this evaluation.
    chosen: RefCell<BTreeSet<PodUid>>,
}

/// The rules' view of one group.
#[derive(Clone, Copy)]
struct GroupRules<'a> {
    eval: &'a Evaluation<'a>,
    fleet: &'a Fleet,
    /// The last read of the group's backend.
    read: &'a Reading<BackendId>,
    run: &'a GroupRun,
    group: &'a Group,
}

/// The rules' view of one machine run.
#[derive(Clone, Copy)]
struct MachineRules<'a> {
    eval: &'a Evaluation<'a>,
    group_rules: GroupRules<'a>,
    machine_run: &'a MachineRun,
}

impl<'a> Evaluation<'a> {
    fn new(roll: &'a Roll, options: &'a Options, world: &'a World, now: Timestamp) -> Self {
        Self {
            roll,
            options,
            world,
            now,
            failures: OnceCell::new(),
            tallies: RefCell::default(),
            chosen: RefCell::default(),
        }
    }

    fn options(&self) -> &'a Options {
        self.options
    }

    fn cluster(&self) -> &'a ClusterView {
        &self.world.cluster
    }

    /// Gives a wait a deadline of `limit` after `since`, and turns the wait into a hold once that
    /// has passed. A `limit` of zero means no deadline.
    fn limit<T>(
        &self,
        flow: Flow<T>,
        since: Timestamp,
        limit: SignedDuration,
        cause: Cause,
        remedy: &str,
    ) -> Flow<T> {
        let deadline = since.max(self.roll.clock_from) + limit;
        match flow.map_err(|need| *need) {
            Err(NextAction::Wait { wait, meanwhile })
                if wait.deadline.is_none() && !limit.is_zero() =>
            {
                if self.now < deadline {
                    return need(NextAction::Wait {
                        wait: Wait { deadline: Some(deadline), ..wait },
                        meanwhile,
                    });
                }
                // Do not hold because of old data. The awaited change may have happened after the
                // last read, or a stalled watch may have missed it.
                if wait.read_began.is_some_and(|began| began < deadline) {
                    return need(NextAction::Wait { wait, meanwhile });
                }
                if !matches!(cause, Cause::StaleData | Cause::CallFailed) {
                    self.catch_up(deadline)?;
                }
                let headline = match wait.blocked {
                    true => format!("after {}, {}", span(limit), wait.headline),
                    false => {
                        format!("timed out after {} waiting for {}", span(limit), wait.headline)
                    }
                };
                Wait { headline, ..wait }.hold(cause, remedy)
            }
            other => other.map_err(Box::new),
        }
    }

    fn advance(&'a self, fleet: &'a Fleet, decision: &mut Decision) {
        let open = || {
            self.roll
                .groups
                .iter()
                .filter(|run| run.phase != GroupPhase::Done && !run.selection.is_drain())
        };
        if let Err(need) = self.cordon_requested() {
            return decision.take(Err(need), None, None);
        }
        for run in open().filter(|run| run.phase != GroupPhase::Queued && self.may_advance(run)) {
            self.advance_group(fleet, run, decision);
            if decision.event.is_some() {
                return;
            }
        }
        if let Some(run) = open().find(|run| run.phase == GroupPhase::Queued && run.serves_request)
        {
            return decision.take(self.begin_group_for_request(run), None, None);
        } else if self.roll.open_drains().is_some()
            || (open().next().is_some() && !self.may_start_unrequested())
        {
            return;
        }
        let Some(role) = open().map(|run| run.selection.role).min() else {
            return decision.take(
                self.undo_extra_pods()
                    .and_then(|()| self.remove_remaining_taints())
                    .and_then(|()| self.end()),
                None,
                None,
            );
        };
        let active = open().filter(|run| run.phase != GroupPhase::Queued).count();
        let parallel = match role {
            _ if self.roll.driver_settings.one_at_a_time => 1,
            Role::Bastion => usize::MAX,
            Role::Node => self.options().max_parallel_groups() as usize,
            _ => 1,
        };
        let hosts_driver = |run: &&GroupRun| {
            run.queue.due.iter().any(|selected| self.is_own_node(&selected.instance))
        };
        let may_join = |run: &&GroupRun| {
            let mut others = open().filter(|other| other.phase != GroupPhase::Queued);
            active < parallel && others.all(|other| !self.must_not_overlap(run, other))
        };
        let queued = open()
            .filter(|run| run.phase == GroupPhase::Queued && run.selection.role == role)
            .filter(may_join);
        let upcoming = queued.min_by_key(|run| {
            let is_unreadable = self.group_read(fleet, run).is_err();
            (is_unreadable, hosts_driver(run), run.machines.already_failing.is_empty())
        });
        if let Some(run) = upcoming {
            decision.take(self.begin_group(run, active == 0), None, None);
        }
    }

    fn is_own_node(&self, instance: &InstanceId) -> bool {
        let own =
            self.roll.driver_settings.own_node.as_ref().and_then(|name| self.cluster().node(name));
        own.is_some_and(|node| node.instance.as_ref() == Some(instance))
    }

    fn end(&self) -> Flow {
        if !self.roll.writes.intents.is_empty() {
            return need(NextAction::Idle);
        }
        let whole = self.roll.skipped.is_empty()
            && self.roll.leftovers.is_empty()
            && self.roll.cluster_changes.scaled.is_empty()
            && self.roll.cluster_changes.orphans.is_empty()
            && self.roll.cluster_changes.markers.is_empty()
            && self.roll.own_groups().all(|run| !run.dropped);
        let ending = match whole {
            _ if self.roll.aborting => Ending::Aborted,
            true => Ending::Complete,
            false => Ending::Partial,
        };
        record(Event::Ended { ending })
    }
}
