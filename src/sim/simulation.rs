//! A running simulation: its state, its clock, and the ports that reach it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::SignedDuration;
use tokio::{sync::Notify, task::AbortHandle};

use super::{scenario::Scenario, state::State, store::MemoryStore};
use crate::{
    clock::Clock,
    driver::Setup,
    fleet::{BackendId, ClusterLocation, Identity, Person},
    journal::latest_copy,
    roll::{DriverSettings, Scope},
};

/// A running simulation. It keeps running until this value is dropped.
pub struct Sim {
    pub(super) core: Arc<Core>,
    ticker: AbortHandle,
}

pub(super) struct Core {
    state: Mutex<State>,
    pub(super) clock: Clock,
    schedule_changed: Notify,
}

/// The simulated groups of one backend.
pub(super) struct Backend {
    pub(super) id: BackendId,
    pub(super) core: Arc<Core>,
}

/// One person's connection to the simulated cluster.
#[derive(Clone)]
pub(super) struct Port {
    pub(super) core: Arc<Core>,
    pub(super) person: Person,
}

impl Core {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.advance_to(self.clock.now());
        state
    }

    /// Changes the state, then runs the simulated controllers so that they react to the change.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state();
        let result = change(&mut state);
        state.reconcile();
        self.schedule_changed.notify_one();
        result
    }

    async fn tick(self: Arc<Self>) {
        loop {
            let due = self.state().next_due();
            tokio::select! {
                biased;
                () = self.schedule_changed.notified() => {}
                () = self.clock.sleep_until(due.unwrap_or_default()), if due.is_some() => {}
            }
        }
    }
}

impl Sim {
    pub fn new(scenario: Scenario, seed: u64, clock: Clock) -> Self {
        let state = Mutex::new(State::new(scenario, seed, clock.now()));
        let core = Arc::new(Core { state, clock, schedule_changed: Notify::new() });
        Self { ticker: tokio::spawn(core.clone().tick()).abort_handle(), core }
    }

    /// Returns the cluster copy of the latest roll's journal.
    pub fn journal(&self) -> Option<String> {
        latest_copy(&self.core.state().config_maps).map(|(_, text)| text)
    }

    pub fn setup(&self, scope: Scope, mut driver_settings: DriverSettings) -> Setup {
        let port =
            Arc::new(Port { core: self.core.clone(), person: driver_settings.driver.clone() });
        let state = self.core.state();
        let handover = &mut driver_settings.options.handover;
        *handover = handover.take().or(state.scenario.handover.clone());
        if state.scenario.keep_serving {
            driver_settings.options.keep_serving.get_or_insert(true);
        }
        Setup {
            location: ClusterLocation {
                cluster: state.scenario.cluster.as_str().into(),
                cloud: "demo".to_owned(),
                region: state.scenario.region.clone(),
                ..ClusterLocation::default()
            },
            backends: state
                .backends()
                .into_iter()
                .map(|id| Arc::new(Backend { id, core: self.core.clone() }) as _)
                .collect(),
            cluster: (!driver_settings.cloud_only).then_some(port as _),
            store: Arc::new(MemoryStore::new(driver_settings.driver.to_string())),
            clock: self.core.clock.clone(),
            scope,
            driver_settings: DriverSettings {
                identity: Identity { account: Some("demo".into()), uid: None },
                ..driver_settings
            },
            hooks: Arc::default(),
            remedy_flags: Vec::new(),
            reason: None,
            join_command: Some("rollcage watch".to_owned()),
            settings_mistake: None,
            host: "this terminal".to_owned(),
            poll_interval: SignedDuration::from_secs(5),
            read_only: false,
            announce: false,
            attended: true,
        }
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        self.ticker.abort();
    }
}
