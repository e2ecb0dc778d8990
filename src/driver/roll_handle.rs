//! Starting a driver, sending it commands, and stopping it.

use std::sync::Arc;

use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
};

use super::{LoggedRecord, command::Command, setup::Setup, snapshot::Snapshot, state};
use crate::{clock::Clock, cluster, roll::StopReason, session::SessionCommand};

/// A handle to a running session. Dropping it ends the session at once, as a crash would.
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
        let session = state::RollProcess::new(setup, record_sender);
        let snapshots = session.subscribe();
        Self { commands, snapshots, records, clock, task: tokio::spawn(session.run(orders)) }
    }

    pub fn send(&self, command: impl Into<Command>) {
        // Sending fails only if the session has ended, and the last snapshot already shows that.
        let _ = self.commands.send(command.into());
    }

    /// Returns a function that stops the session. Another task can call it, so stopping works even
    /// if the screen or an output pipe is blocked.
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

    /// Stops the session: starts no new work, records the stop and releases the lease. Returns the
    /// last snapshot.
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
