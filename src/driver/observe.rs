//! Keeps the `World` current from watches, from polls, and from the reads that the rules ask for.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::{
    reads::ReadResult,
    state::{Input, ProcessRole, RollProcess},
};
use crate::{
    cluster::{BOOTS, Feed, Machine, read_boots},
    fleet::{
        ClusterUpdate, Delta, Fault, FaultKind, Group, GroupRef, KARPENTER, Poll, Reading, Role,
        Source, span,
    },
    journal::{Log, is_copy},
    retry::Backoff,
    roll::ReadRequest,
};

/// The poll interval is multiplied by this while the roll is not waiting for anything.
const IDLE_SLOWDOWN: i32 = 6;
/// Azure allows 15 polls of an operation a minute.
const OPERATION_POLLS_APART: SignedDuration = SignedDuration::from_secs(5);
/// A direct read of a machine is too old to act on long before this.
const INSPECTIONS_KEPT_FOR: SignedDuration = SignedDuration::from_secs(30);
/// The longest delay is short, because the roll cannot continue while one of its reads is failing.
const READ_BACKOFF: Backoff = Backoff { longest: SignedDuration::from_secs(10), ..Backoff::CALLS };

fn source_of(read_request: &ReadRequest) -> Source {
    match read_request {
        ReadRequest::Groups(backend) => Source::Groups(*backend),
        ReadRequest::Machine(_) | ReadRequest::Hook(..) => Source::Inspection,
        ReadRequest::Watches => Source::Watches,
        ReadRequest::Balancers(backend, _) => Source::Balancers(*backend),
        ReadRequest::Operation(backend, ..) => Source::Operation(*backend),
    }
}

impl RollProcess {
    /// Stores a watch event. Returns true if the rules should run now.
    pub(super) fn handle_watch_event(&mut self, item: Feed) -> bool {
        match item {
            Feed::Update(update) if matches!(&*update, ClusterUpdate::Nodes(Delta::Put(node)) if self.world.cluster.is_unchanged(node)) =>
            {
                return false;
            }
            Feed::Update(update) => {
                let update = *update;
                let is_urgent = self.is_urgent(&update);
                let source = update.source();
                self.world.mark_read(source);
                self.apply_and_track(update);
                if source == Source::Nodes {
                    self.screen.group_statuses = None;
                    self.world.identify_groups(&self.rolling_groups());
                }

                return is_urgent;
            }
            Feed::ConfigMaps(delta) => {
                let is_own_echo = self.writer().is_some()
                    && matches!(&delta, Delta::Put(config_map) if is_copy(config_map));
                if let Delta::Remove(config_map) = &delta {
                    self.restore(config_map);
                }
                self.world.mark_read(Source::StateConfigMaps);
                delta.apply_to(&mut self.stored.config_maps, |config_map| config_map.name.clone());
                self.stored.config_maps_changed = true;
                let boots = read_boots(self.stored.config_maps.get(BOOTS));
                if boots != self.world.cluster.boots {
                    (self.world.cluster.boots, self.screen.group_statuses) = (boots, None);
                }
                return !is_own_echo;
            }
            Feed::Lease(lease) => {
                self.world.mark_read(Source::Lease);
                self.stored.lease = lease;
            }
            Feed::Alive => self.world.mark_read(Source::ApiServer),
            Feed::Broken(source, fault) => self.world.failed(source, fault, self.setup.clock.now()),
        }
        true
    }

    fn unselect_departed_machines(&mut self) {
        if !self.choice.marked.is_empty() {
            let groups = self.world.fleet.iter().flat_map(|fleet| &fleet.groups);
            let living: BTreeSet<_> =
                groups.flat_map(Group::all_living).map(|each| &each.id).collect();
            self.choice.marked.retain(|id| living.contains(id));
        }
    }

    fn rolling_groups(&self) -> Vec<(GroupRef, Role)> {
        let runs = self.unfinished().into_iter().flat_map(|roll| &roll.groups);
        runs.map(|run| (run.selection.group.clone(), run.selection.role)).collect()
    }

    pub(super) fn poll_backends(&mut self) {
        let moving = self.unfinished().is_some() && !self.screen.waits.is_empty();
        let groups = self.world.fleet.iter().flat_map(|fleet| &fleet.groups);
        let thousands = groups.map(|group| group.instances.len()).sum::<usize>() / 1000;
        let slowdown = match self.unfinished() {
            _ if moving => 1,
            Some(_) => IDLE_SLOWDOWN,
            // Reading a large fleet takes many calls, and the cluster's own controllers share the
            // same rate limits.
            None => IDLE_SLOWDOWN * (1 + thousands.min(9) as i32),
        };
        let interval = self.setup.poll_interval * slowdown;
        for backend in self.setup.backends.ids() {
            // A read of the claims takes from no cloud's rate limit, and a watcher must see each new one.
            let is_cheap =
                backend == KARPENTER && self.writer().is_none() && self.unfinished().is_some();
            let interval = if is_cheap { self.setup.poll_interval } else { interval };
            let is_failing = self.world.source_errors.contains_key(&Source::Groups(backend));
            match self.world.group_reads.get(&backend).map(|read| read.at + interval) {
                Some(due) if !is_failing && self.setup.clock.now() < due => self.wake_by(due),
                _ => self.start_read(ReadRequest::Groups(backend)),
            }
        }
    }

    pub(super) fn start_read(&mut self, read_request: ReadRequest) {
        if let Some(later) = self
            .reads
            .not_before
            .get(&read_request)
            .copied()
            .filter(|later| self.setup.clock.now() < *later)
        {
            return self.wake_by(later);
        }
        // To find one Node's pods, an API server may have to read every pod from etcd. Many such reads at
        // once would overload it, and all would end too late to be used.
        let is_direct = |read: &ReadRequest| matches!(read, ReadRequest::Machine(_));
        if is_direct(&read_request) && self.reads.in_progress.iter().any(is_direct) {
            return;
        }
        if !self.reads.in_progress.insert(read_request.clone()) {
            return;
        }
        let node = if let ReadRequest::Machine(id) = &read_request {
            let former = self.unfinished().and_then(|roll| roll.former_node(id)).cloned();
            self.world.cluster.node_of(id).map(|node| node.name.clone()).or(former)
        } else {
            None
        };
        let (backends, cluster, inputs) =
            (self.setup.backends.clone(), self.setup.cluster.clone(), self.channels.inputs.clone());
        let hooks = self.setup.hooks.clone();
        let facts = match &read_request {
            ReadRequest::Hook(id, name) => self.facts(id, name),
            _ => Vec::new(),
        };
        let (epoch, after) =
            (self.journal.epoch, self.journal.log.as_ref().map_or(0, |log| log.roll().seq));
        let began = self.setup.clock.now();
        self.tasks.work.spawn(async move {
            let read = async {
                let cluster = || {
                    cluster.as_deref().ok_or_else(|| {
                        Fault::new(
                            FaultKind::Rejected,
                            "--cloudonly reads nothing from the cluster",
                        )
                    })
                };
                Ok(match &read_request {
                    ReadRequest::Groups(backend) => {
                        ReadResult::Groups(backends.get(*backend)?.groups().await?)
                    }
                    ReadRequest::Balancers(backend, group) => {
                        ReadResult::Balancers(backends.get(*backend)?.balancers(group).await?)
                    }
                    ReadRequest::Operation(backend, _, operation) => {
                        ReadResult::Operation(backends.get(*backend)?.poll(operation).await?)
                    }
                    ReadRequest::Machine(id) => ReadResult::Machine(Box::new(
                        cluster()?.inspect(&Machine { id: id.clone(), node }).await?,
                    )),
                    ReadRequest::Watches => {
                        cluster()?.confirm_watches().await.map(|()| ReadResult::Watches)?
                    }
                    ReadRequest::Hook(_, name) => ReadResult::Hook(hooks.run(name, facts).await),
                })
            };
            let result = read.await;
            let _ = inputs.send(Input::ReadEnded {
                read_request,
                epoch,
                after,
                began,
                result: Box::new(result),
            });
        });
    }

    pub(super) fn handle_read(
        &mut self,
        read_request: ReadRequest,
        after: u64,
        began: Timestamp,
        result: Result<ReadResult, Fault>,
    ) {
        let (at, source) = (self.setup.clock.now(), source_of(&read_request));
        self.reads.in_progress.remove(&read_request);
        self.reads.not_before.remove(&read_request);
        let took = at.duration_since(began);
        let in_time = |seen| match read_request.usable_for() {
            Some(limit) if took >= limit => {
                let why = format!(
                    "the read took {}, but rollcage does not act on data older than {}",
                    span(took),
                    span(limit)
                );
                Err(Fault::new(FaultKind::Unreachable, why))
            }
            _ => Ok(seen),
        };
        let seen = match result.and_then(in_time) {
            Ok(seen) => {
                self.reads.failures.remove(&read_request);
                seen
            }
            Err(fault) => {
                self.world.failed(source, fault, at);
                let failures = self.reads.failures.entry(read_request.clone()).or_default();
                *failures += 1;
                self.reads.not_before.insert(read_request, at + READ_BACKOFF.delay(*failures));
                return;
            }
        };
        if let (ReadRequest::Hook(id, name), ReadResult::Hook(value)) = (&read_request, &seen) {
            let is_open = |id: &_| {
                self.journal
                    .log
                    .iter()
                    .flat_map(|log| log.roll().machine_runs())
                    .any(|(_, machine_run)| machine_run.id() == id)
            };
            self.world.hook_results.retain(|(id, _), _| is_open(id));
            self.world.hook_results.insert(
                (id.clone(), name.clone()),
                Reading { value: value.clone(), began, at, after },
            );
            return;
        }
        self.world.mark_read(source);
        if !matches!(self.role, ProcessRole::Driving(_)) {
            // A watcher reads less often, because it shares the driver's rate limits.
            self.reads.not_before.insert(read_request.clone(), at + self.setup.poll_interval);
        }
        match (read_request, seen) {
            (ReadRequest::Groups(backend), ReadResult::Groups(groups)) => {
                let read = Reading { value: backend, began, at, after };
                if self.world.update_groups(read, groups, &self.rolling_groups()) {
                    self.screen.group_statuses = None;
                    self.unselect_departed_machines();
                }
            }
            (_, ReadResult::Watches) => {
                self.world.watches = Some(Reading { value: (), began, at, after })
            }
            (ReadRequest::Machine(id), ReadResult::Machine(value)) => {
                self.world
                    .inspections
                    .retain(|_, old| at.duration_since(old.at) < INSPECTIONS_KEPT_FOR);
                self.world.inspections.insert(id, Reading { value: *value, began, at, after });
            }
            (ReadRequest::Balancers(_, group), ReadResult::Balancers(value)) => {
                self.world.balancers.insert(group.id, Reading { value, began, at, after });
            }
            (ReadRequest::Operation(_, intent, _), ReadResult::Operation(mut value)) => {
                if let Poll::Running(next) = &mut value {
                    next.retry_after =
                        next.retry_after.max(self.setup.poll_interval.min(OPERATION_POLLS_APART));
                }
                let open = self.journal.log.as_ref().map(|log| &log.roll().writes.intents);
                self.world
                    .operations
                    .retain(|seq, _| open.is_some_and(|open| open.contains_key(seq)));
                self.world.operations.insert(intent, Reading { value, began, at, after });
            }
            _ => {}
        }
    }

    /// Switches to another journal, and discards the reads that refer to the old journal's record
    /// numbers.
    pub(super) fn adopt(&mut self, log: Option<Log>) {
        self.journal.log = log;
        self.journal.epoch += 1;
        self.journal.has_seen_roll |= self.unfinished().is_some();
        self.screen.group_statuses = None;
        self.world.identify_groups(&self.rolling_groups());
        self.world.watches = None;
        self.world.inspections.clear();
        self.world.balancers.clear();
        self.world.operations.clear();
        self.world.hook_results.clear();
        self.journal.pod_moves.clear();
        // With `--cloudonly`, the boot records cannot be read from the cluster, so take them from
        // the journal.
        if let Some(log) = self.journal.log.as_ref().filter(|_| self.setup.cluster.is_none()) {
            self.world.cluster.boots = log.roll().boots();
        }
        self.world.group_reads.values_mut().for_each(|read| read.after = 0);
    }
}
