//! Starts a label group's command, and remembers how it ended. A command is never killed, because a
//! half-finished upgrade is worse than a late one.

use std::{
    collections::BTreeMap,
    fs,
    fs::{File, TryLockError},
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use jiff::SignedDuration;

use super::settings::LabelGroupSettings;
use crate::{
    fleet::{Fault, FaultKind, InstanceId, Operation, OperationEnd, Poll, PollStyle},
    hooks::{HookEnvironment, IfOrphaned, Started, redacted},
    permit::Permit,
};

/// The commands that this process has started. One that is still running has no end.
#[derive(Clone)]
pub struct Commands {
    ends: Arc<Mutex<BTreeMap<String, Option<OperationEnd>>>>,
    /// The directory of the lock files.
    locks: PathBuf,
}

impl Commands {
    pub fn new(locks: PathBuf) -> Self {
        Self { ends: Arc::default(), locks }
    }

    /// Locks an empty file for the machine. The command gets it as its input, so it stays locked
    /// until the command exits, even if rollcage has exited before.
    fn lock(&self, machine: &InstanceId) -> Result<File, Fault> {
        let path = self
            .locks
            .join(format!("command-{:08x}.lock", crc32fast::hash(machine.as_ref().as_bytes())));
        let refuse = |why: String| Fault::new(FaultKind::Rejected, why);
        let file = fs::create_dir_all(&self.locks)
            .and_then(|()| File::options().read(true).append(true).create(true).open(&path));
        match file.map_err(TryLockError::Error).and_then(|file| file.try_lock().map(|()| file)) {
            Ok(file) => Ok(file),
            Err(TryLockError::WouldBlock) => Err(refuse(format!(
                "an earlier command for {machine} is still running on this computer; let it end first"
            ))),
            Err(TryLockError::Error(error)) => {
                Err(refuse(format!("{} cannot be locked: {error}", path.display())))
            }
        }
    }

    fn all(&self) -> MutexGuard<'_, BTreeMap<String, Option<OperationEnd>>> {
        self.ends.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn start(
        &self,
        settings: &LabelGroupSettings,
        machine: &InstanceId,
        variables: HookEnvironment,
    ) -> Result<Operation, Fault> {
        let arguments = settings.run.as_deref().unwrap_or_default();
        let lock = self.lock(machine)?;
        Permit::before_sending()?;
        let started = Started::start(
            arguments,
            &settings.folder,
            variables,
            lock.into(),
            IfOrphaned::Finishes,
        )
        .map_err(|why| Fault::new(FaultKind::Rejected, why))?
        .unkillable();
        let url = format!("command:{:016x}", fastrand::u64(..));
        self.all().insert(url.clone(), None);
        let (commands, key, uncertain) =
            (self.clone(), url.clone(), settings.uncertain_exit_codes.clone());
        tokio::spawn(async move {
            let ended = started.finish(Duration::MAX, &redacted, std::future::pending()).await;
            let failed = |kind| OperationEnd::Failed(Fault::new(kind, ended.describe()));
            let end = match ended.code() {
                Some(0) => OperationEnd::Succeeded,
                Some(code) if uncertain.contains(&code) => failed(FaultKind::LostReply),
                _ => failed(FaultKind::Rejected),
            };
            commands.all().insert(key, Some(end));
        });
        Ok(Operation { url, style: PollStyle::Status, retry_after: SignedDuration::ZERO })
    }

    /// A command that another process started is `Forgotten`.
    pub fn poll(&self, operation: &Operation) -> Poll {
        match self.all().get(&operation.url) {
            Some(None) => Poll::Running(operation.clone()),
            Some(Some(end)) => Poll::Ended(end.clone()),
            None => Poll::Ended(OperationEnd::Forgotten),
        }
    }
}
