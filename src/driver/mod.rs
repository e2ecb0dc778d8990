//! The only writer: observe, decide, record, act. Takes commands and publishes snapshots.

mod claim;
mod commands;
mod details;
mod following;
mod forecast;
mod notifications;
mod observe;
mod pod_moves;
mod replay;
mod snapshot;
mod state;
mod stored_roll;
mod watch_filter;
mod writer;

use std::sync::Arc;

use jiff::SignedDuration;
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
};

pub use claim::Refusal;
pub use details::{Details, Heard, Subject};
pub use replay::Replay;
pub use snapshot::{LeaseState, Notice, Preview, Snapshot};

use crate::{
    clock::Clock,
    cluster::{self, Cluster},
    fleet::{ClusterLocation, GroupName, InstanceId},
    groups::Backends,
    hooks::Hooks,
    journal::JournalStore,
    roll::{
        ApprovalId, DriverSettings, MoveDirection, Record, Remedy, RemedyFlag, Scope, StopReason,
    },
    session::{SessionCommand, TakeOver},
};

#[derive(Clone)]
pub struct Setup {
    pub location: ClusterLocation,
    pub backends: Backends,
    /// `None` with `--cloudonly`.
    pub cluster: Option<Arc<dyn Cluster>>,
    pub store: Arc<dyn JournalStore>,
    pub clock: Clock,
    pub scope: Scope,
    /// Its driver is the local user, until the API server gives a name.
    pub driver_settings: DriverSettings,
    pub hooks: Arc<Hooks>,
    /// Remedies that flags ask for, granted on taking the controls.
    pub remedy_flags: Vec<RemedyFlag>,
    pub host: String,
    /// How often the cloud is read while a roll waits on it.
    pub poll_interval: SignedDuration,
    pub read_only: bool,
    /// Tell the driver that we are watching, without waiting for a key.
    pub announce: bool,
    /// A person is at a cockpit, and can say no to a request for control.
    pub attended: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// Takes the controls, then starts or resumes a roll.
    Drive {
        purpose: Purpose,
        take_over: Option<TakeOver>,
    },
    Session(SessionCommand),
    Skip {
        group: GroupName,
        instance: Option<InstanceId>,
    },
    /// With no instance, every machine of the group that has dropped out.
    BringBack {
        group: GroupName,
        instance: Option<InstanceId>,
    },
    Reorder {
        group: GroupName,
        instance: Option<InstanceId>,
        direction: MoveDirection,
    },
    SetSurge {
        group: GroupName,
        surge: u32,
    },
    /// Marks these for the next roll, or unmarks them if they all are.
    Select(Vec<InstanceId>),
    /// Puts its detail in the snapshots.
    Inspect(Option<Subject>),
    /// One of the snapshot's offers.
    Remedy(Remedy),
    /// Puts a new forecast in the snapshots.
    Forecast,
    Abort,
}

impl From<SessionCommand> for Command {
    fn from(command: SessionCommand) -> Self {
        Self::Session(command)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// Starts the plan that a person was shown, and no other.
    Start(ApprovalId),
    Resume,
    StartOrResume,
    Abort,
}

/// A record, and its line for a person if it has one.
pub type LoggedRecord = (Record, Option<Arc<str>>);

/// Dropping it ends the session at once, as a crash would.
pub struct Handle {
    commands: mpsc::UnboundedSender<Command>,
    pub snapshots: watch::Receiver<Arc<Snapshot>>,
    pub records: mpsc::UnboundedReceiver<LoggedRecord>,
    pub clock: Clock,
    task: JoinHandle<()>,
}

impl Handle {
    pub fn spawn(mut setup: Setup) -> Self {
        if setup.read_only {
            setup.backends = setup.backends.read_only();
            setup.cluster = setup.cluster.map(|inner| Arc::new(cluster::ReadOnly(inner)) as _);
        }
        let (commands, orders) = mpsc::unbounded_channel();
        let (record_sender, records) = mpsc::unbounded_channel();
        let clock = setup.clock.clone();
        let session = state::Driver::new(setup, record_sender);
        let snapshots = session.subscribe();
        Self { commands, snapshots, records, clock, task: tokio::spawn(session.run(orders)) }
    }

    pub fn send(&self, command: impl Into<Command>) {
        // After the session has ended, the last snapshot says so.
        let _ = self.commands.send(command.into());
    }

    /// Stops the session from another task, which a blocked screen or pipe cannot hold up.
    pub fn stopper(&self) -> impl Fn(StopReason) + Send + Sync + use<> {
        let commands = self.commands.clone();
        move |reason| drop(commands.send(Command::Session(SessionCommand::Stop(reason))))
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    /// The next snapshot, or `None` once the session has ended.
    pub async fn changed(&mut self) -> Option<Arc<Snapshot>> {
        self.snapshots.changed().await.ok()?;
        Some(self.snapshots.borrow_and_update().clone())
    }

    /// Starts nothing new, records the stop and lets go. Returns the last snapshot.
    pub async fn stop(&mut self, reason: StopReason) -> Arc<Snapshot> {
        self.send(SessionCommand::Stop(reason));
        while self.changed().await.is_some() {}
        self.snapshot()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.task.abort();
    }
}
