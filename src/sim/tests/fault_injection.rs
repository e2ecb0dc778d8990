//! The cloud, cluster and journal store as one process sees them. Each call goes through the
//! process's `Link`, which injects faults, and the invariant checker checks each write.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::sync::mpsc::{Sender, UnboundedSender};

use super::{
    Harness,
    dimension::Dimension,
    invariants::{Inspected, InvariantChecker},
    link::{Link, Request},
    network::Network,
    watches::Watches,
};
use crate::{
    cluster::{
        Cluster, Feed, Lease, Listing, Machine, OptionalWrites, StateConfigMap, StateConfigMaps,
        Store,
    },
    driver::{Handle, Setup},
    fleet::{
        Activity, BackendId, BalancerHealth, ClusterUpdate, DirectRead, Fault, FaultKind, Group,
        GroupRef, Involved, LABEL_GROUPS, LogSource, ObjectName, Operation, OperationEnd, Person,
        PodDescription, Poll, Quotas, RollId, Version,
    },
    groups::GroupBackend,
    journal::{JournalError, JournalStore, Lock},
    permit::Permit,
    roll::{Change, ClusterChange, Effect, GroupChange},
    sim::{
        simulation::{Backend, Port},
        state::State,
    },
};

pub struct FaultyPorts {
    pub link: Link,
    pub watches: Watches,
    port: Port,
    store: Arc<dyn JournalStore>,
}

/// If the write adds or removes a `NodeMarker`, returns the Node's resource version and whether the
/// write would still change the Node.
fn marked_node(state: &State, effect: &Effect) -> Option<(u64, bool)> {
    let (node, marker, wanted) = match effect {
        Effect::Cluster { change: ClusterChange::AddMarker { node, marker }, .. } => {
            (node, marker, true)
        }
        Effect::Cluster { change: ClusterChange::RemoveMarker { node, marker }, .. } => {
            (node, marker, false)
        }
        _ => return None,
    };
    let differs = state.nodes.get(&node.name).is_some_and(|found| found.has(*marker) != wanted);
    Some((state.node_versions.get(&node.name).copied().unwrap_or_default(), differs))
}

impl FaultyPorts {
    pub fn connect(harness: &Harness, setup: Setup) -> (Setup, Arc<Self>) {
        let id = harness.invariants().admit(setup.clock.clone(), setup.cluster.is_none());
        let ports = Arc::new(Self {
            link: Link::new(harness, id),
            watches: Watches::default(),
            port: Port {
                core: harness.sim.core.clone(),
                person: setup.driver_settings.driver.clone(),
            },
            store: setup.store.clone(),
        });
        (
            Setup {
                backends: setup
                    .backends
                    .ids()
                    .into_iter()
                    .map(|id| {
                        let real = Backend { id, core: harness.sim.core.clone() };
                        Arc::new(FaultyBackend {
                            ports: ports.clone(),
                            real,
                            begun: Default::default(),
                        }) as _
                    })
                    .collect(),
                cluster: setup.cluster.as_ref().map(|_| ports.clone() as _),
                store: ports.clone(),
                ..setup
            },
            ports,
        )
    }

    /// Passes each record of this driver on to the invariant checker.
    pub fn check_records_of(self: &Arc<Self>, session: &mut Handle) {
        let mut records =
            std::mem::replace(&mut session.records, tokio::sync::mpsc::unbounded_channel().1);
        let heard = self.clone();
        tokio::spawn(async move {
            let link = &heard.link;
            while let Some((record, line)) = records.recv().await {
                let state = link.core.state();
                match link.is_dead() {
                    false => link.invariants().hear(&state, link.id, &record, line.as_deref()),
                    // A crashed process may have stored these records before it crashed.
                    true => link.invariants().follow_choices(&record.event),
                }
            }
        });
    }

    /// Sends a write. `checked` is the time of the data that the backend read just before it.
    async fn send(
        &self,
        weight: f64,
        effect: Effect,
        checked: Option<Timestamp>,
    ) -> Result<Change, Fault> {
        // A command starts on this computer, so no network can delay it.
        let is_local = effect.runs_command();
        let leave = || {
            Permit::before_sending()
                .inspect_err(|_| self.link.note(Dimension::RequestNotSent, Duration::ZERO))?;
            let state = self.link.core.state();
            let marked = marked_node(&state, &effect);
            let sent = self.link.invariants().depart(&state, self.link.id, effect, checked);
            let land = move |state: &mut State,
                             invariants: &mut InvariantChecker,
                             network: &mut Network| {
                // The real client patches a Node only if it still has the resource version that it
                // read.
                if marked_node(state, &sent.effect) != marked {
                    return Err(Fault::new(FaultKind::Conflict, "the object has been modified"));
                }
                if let Effect::Group { group, .. } = &sent.effect
                    && let Some(group) = state.groups.iter().find(|each| each.group.id == group.id)
                {
                    network.hide(|| group.read(), state.now);
                }
                invariants.apply_and_check(state, &sent)
            };
            Ok(Request {
                may_be_late: !is_local && marked.is_none_or(|(_, differs)| differs),
                land,
            })
        };
        self.link.write(weight, leave).await
    }
}

struct FaultyBackend {
    ports: Arc<FaultyPorts>,
    real: Backend,
    /// The operations that this process has begun.
    begun: std::sync::Mutex<Vec<Operation>>,
}

impl FaultyBackend {
    /// Reads the groups, which may be out of date. Also returns the time of the oldest data.
    async fn read_groups(&self) -> Result<(Vec<Group>, Timestamp), Fault> {
        let outage = self.ports.link.network().outage;
        if outage.is_some_and(|(backend, until)| {
            backend == self.real.id && self.ports.link.now() < until
        }) {
            self.ports.link.note(Dimension::BackendOutage, Duration::ZERO);
            return Err(Fault::new(FaultKind::Unreachable, "injected outage"));
        }
        let (mut groups, now) = (self.real.groups().await?, self.ports.link.now());
        let moments =
            groups.iter_mut().map(|group| self.ports.link.network().make_stale(group, now));
        let as_of = moments.min().unwrap_or(now);
        if as_of < now {
            self.ports.link.note(Dimension::TrailingRead, Duration::ZERO);
        }
        Ok((groups, as_of))
    }
}

#[async_trait]
impl GroupBackend for FaultyBackend {
    fn id(&self) -> BackendId {
        self.real.id
    }

    async fn groups(&self) -> Result<Vec<Group>, Fault> {
        let (groups, as_of) = self.ports.link.read(self.read_groups()).await?;
        self.ports.link.maybe_delay(0.5).await;
        self.ports.link.invariants().process(self.ports.link.id).was_shown_groups(
            self.real.id,
            as_of,
            self.ports.link.now(),
        );
        Ok(groups)
    }

    async fn balancers(&self, group: &GroupRef) -> Result<Vec<BalancerHealth>, Fault> {
        self.ports.link.read(self.real.balancers(group)).await
    }

    async fn change(
        &self,
        permit: &Permit,
        group: &GroupRef,
        change: &GroupChange,
    ) -> Result<Change, Fault> {
        let effect = Effect::Group { group: group.clone(), change: change.clone() };
        let _call = self.ports.link.network().cloud_calls.clone();
        let call = async {
            let (groups, as_of) = self.ports.link.read(self.read_groups()).await?;
            if let Some(found) = groups
                .iter()
                .find(|found| found.id == group.id && !found.capabilities.conditional_resize)
            {
                change.check(found)?;
            }
            self.ports.send(2.0, effect, Some(as_of)).await
        };
        let result = permit.cover(call).await;
        if let Ok(Change::Begun(operation)) = &result {
            self.begun.lock().unwrap().push(operation.clone());
        }
        result
    }

    async fn activity(&self, group: &GroupRef) -> Result<Vec<Activity>, Fault> {
        self.ports.link.read(self.real.activity(group)).await
    }

    async fn quotas(&self, group: &Group) -> Quotas {
        self.real.quotas(group).await
    }

    async fn poll(&self, operation: &Operation) -> Result<Poll, Fault> {
        if self.real.id == LABEL_GROUPS {
            // Only the process that started a command can learn how it ended.
            let is_own = self.begun.lock().unwrap().contains(operation);
            return if is_own {
                self.real.poll(operation).await
            } else {
                Ok(Poll::Ended(OperationEnd::Forgotten))
            };
        }
        let poll = self.ports.link.read(self.real.poll(operation)).await?;
        if self.ports.link.draws_fault(1.0) {
            self.ports.link.note(Dimension::LostReply, Duration::ZERO);
            return Ok(Poll::Ended(OperationEnd::Forgotten));
        }
        Ok(poll)
    }
}

#[async_trait]
impl Cluster for FaultyPorts {
    async fn list(&self, listing: Listing) -> Result<ClusterUpdate, Fault> {
        self.link.read(self.port.list(listing)).await
    }

    async fn watch(&self, feed: UnboundedSender<Feed>) {
        self.watches.run(&self.link, feed).await
    }

    async fn confirm_watches(&self) -> Result<(), Fault> {
        let confirm = async {
            self.watches.catch_up(&self.link);
            self.port.confirm_watches().await
        };
        self.link.read(confirm).await
    }

    async fn inspect(&self, machine: &Machine) -> Result<DirectRead, Fault> {
        let began = self.link.now();
        let read = async {
            let cost = self.link.network().direct_read_cost;
            if !cost.is_zero() {
                let running = self.link.network().direct_reads.clone();
                tokio::time::sleep(cost).await;
                tokio::time::sleep(cost * (Arc::strong_count(&running) as u32 - 2)).await;
            }
            let shown = self.port.inspect(machine).await?;
            Ok((Inspected::of(&self.link.core.state(), &machine.id, &shown, began), shown))
        };
        let (inspected, shown) = self.link.read(read).await?;
        self.link.maybe_delay(1.0).await;
        self.link
            .invariants()
            .process(self.link.id)
            .inspections
            .insert(machine.id.clone(), inspected);
        Ok(shown)
    }

    async fn change(&self, permit: &Permit, change: &ClusterChange) -> Result<Change, Fault> {
        if self.link.invariants().is_personal(change) {
            return self.link.read(self.port.change(permit, change)).await;
        }
        let effect = Effect::Cluster { instance: Default::default(), change: change.clone() };
        permit.cover(self.send(0.7, effect, None)).await
    }

    async fn events(&self, about: &Involved) -> Result<Vec<Activity>, Fault> {
        self.link.read(self.port.events(about)).await
    }

    async fn describe_pod(&self, pod: &ObjectName) -> Result<Option<PodDescription>, Fault> {
        self.link.read(self.port.describe_pod(pod)).await
    }

    async fn read_log(&self, source: &LogSource, lines: Sender<String>) -> Result<(), Fault> {
        self.port.read_log(source, lines).await
    }

    async fn identify(&self) -> Result<Person, Fault> {
        self.link.read(self.port.identify()).await
    }

    async fn version(&self) -> Result<Option<Version>, Fault> {
        self.link.read(self.port.version()).await
    }

    async fn applying_upgrade_plans(&self) -> Result<Vec<String>, Fault> {
        self.port.applying_upgrade_plans().await
    }

    async fn check_access(&self, optional: OptionalWrites) -> Result<(), Fault> {
        self.port.check_access(optional).await
    }

    async fn lease(&self) -> Result<Option<Lease>, Fault> {
        self.link.read(self.port.lease()).await
    }

    async fn config_maps(&self) -> Result<StateConfigMaps, Fault> {
        self.link.read(self.port.config_maps()).await
    }

    async fn config_map(&self, name: &str) -> Result<Option<StateConfigMap>, Fault> {
        self.link.read(self.port.config_map(name)).await
    }

    async fn store(&self, write: Store) -> Result<String, Fault> {
        if self.link.invariants().api_is_away {
            return Err(Fault::new(FaultKind::Unreachable, "connection refused"));
        }
        let id = self.link.id;
        let land = move |state: &mut State, invariants: &mut InvariantChecker, _: &mut Network| {
            let is_lease = matches!(write, Store::Lease(_));
            let version = state.store(write)?;
            if is_lease {
                invariants.lease_was_written(state, id);
            }
            Ok(version)
        };
        self.link.write(0.1, || Ok(Request { may_be_late: true, land })).await
    }
}

impl JournalStore for FaultyPorts {
    fn lock(&self, holder: &str) -> Result<Lock, JournalError> {
        self.store.lock(holder)
    }

    fn state_dir_id(&self) -> Result<String, JournalError> {
        self.store.state_dir_id()
    }

    fn read(&self, age: usize) -> Result<Option<(String, Vec<u8>)>, JournalError> {
        self.store.read(age)
    }

    fn write(&self, roll: &RollId, from: usize, text: &str) -> Result<(), JournalError> {
        if self.link.is_dead() {
            Ok(())
        } else if self.link.invariants().disk_full {
            Err(JournalError::Io {
                path: "journal".to_owned(),
                why: "No space left on device".to_owned(),
            })
        } else if from > 0 && self.link.maybe_crash(0.1) {
            self.link.note(Dimension::TornRecord, Duration::ZERO);
            self.store.write(roll, from, &text[..text.floor_char_boundary(text.len() / 2)])
        } else {
            self.store.write(roll, from, text)
        }
    }

    fn mark_superseded(&self, roll: &RollId) -> Result<(), JournalError> {
        self.store.mark_superseded(roll)
    }

    fn prune(&self) -> Result<(), JournalError> {
        self.store.prune()
    }
}
