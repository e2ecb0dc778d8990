//! Starts a label group's command, and remembers how it ended. A command is never killed, because a
//! half-finished upgrade is worse than a late one.

use std::{
    collections::BTreeMap,
    process::Stdio,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use jiff::SignedDuration;

use super::settings::LabelGroupSettings;
use crate::{
    fleet::{Fault, FaultKind, Operation, OperationEnd, Poll, PollStyle},
    hooks::{HookEnvironment, IfOrphaned, Started, redacted},
    permit::Permit,
};

/// The commands that this process has started. One that is still running has no end.
#[derive(Clone, Default)]
pub struct Commands(Arc<Mutex<BTreeMap<String, Option<OperationEnd>>>>);

impl Commands {
    fn all(&self) -> MutexGuard<'_, BTreeMap<String, Option<OperationEnd>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn start(
        &self,
        settings: &LabelGroupSettings,
        facts: HookEnvironment,
    ) -> Result<Operation, Fault> {
        let arguments = settings.run.as_deref().unwrap_or_default();
        Permit::before_sending()?;
        let started =
            Started::start(arguments, &settings.folder, facts, Stdio::null(), IfOrphaned::Finishes)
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
