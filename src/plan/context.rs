//! What the steps of a running plan share: the journal, the snapshot, and waits that end when the
//! plan is stopped.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::SignedDuration;
use tokio::sync::{mpsc, watch};

use super::{
    Changes, Event, Progress, RollHandover, Setup, Snapshot, State, StepError, StepId,
    secrets::Secrets,
};
use crate::{
    fleet::{ClusterLocation, Person, RollId, list, shorten, span},
    journal::{Lock, Log},
    roll::{Record, StopReason},
    session::{BetweenStepReporters, occupied_if_locked},
};

pub type LoggedRecord = (Record<Event>, Option<Arc<str>>, Option<Changes>);

struct JournalWriter {
    log: Log<Progress>,
    secrets: Secrets,
    _lock: Lock,
}

pub struct PlanContext {
    pub setup: Setup,
    pub(super) snapshot: watch::Sender<Snapshot>,
    pub(super) handovers: mpsc::UnboundedSender<RollHandover>,
    journal: Mutex<JournalWriter>,
    reporters: Mutex<BetweenStepReporters>,
    record_sender: mpsc::UnboundedSender<LoggedRecord>,
}

/// The channels from the plan to the cockpit or the headless printer.
pub(super) struct Outputs {
    pub records: mpsc::UnboundedReceiver<LoggedRecord>,
    pub handovers: mpsc::UnboundedReceiver<RollHandover>,
}

/// The lock on the plan's state directory, and the progress that earlier runs recorded there.
pub(super) struct LockedProgress {
    lock: Lock,
    pub progress: Progress,
}

impl LockedProgress {
    pub fn read(setup: &Setup) -> Result<Self, StepError> {
        let lock = setup.store.lock_as(&setup.person, &setup.host).map_err(occupied_if_locked)?;
        let log = setup.store.latest_of::<Progress>()?.unwrap_or_default();
        Ok(Self { lock, progress: Progress::clone(log.state()) })
    }
}

impl PlanContext {
    /// Starts this run's journal. No step runs yet.
    pub(super) fn open(
        setup: Setup,
        earlier: LockedProgress,
    ) -> Result<(Self, Outputs), StepError> {
        let LockedProgress { lock: _lock, mut progress } = earlier;
        // Runs get a number instead of a date, so that the newest journal still sorts last if the
        // clock is set back.
        progress.run =
            RollId::from(format!("{:08}", progress.run.as_ref().parse().unwrap_or(0u64) + 1));
        let snapshot = watch::Sender::new(Snapshot {
            name: setup.file.name.clone(),
            steps: Arc::new(setup.file.steps.iter().map(|step| step.id.clone()).collect()),
            mode: setup.mode,
            two_person: setup.two_person,
            take_over: setup.take_over,
            opened: setup.clock.now(),
            ..Snapshot::default()
        });
        let ((record_sender, records), (sender, handovers)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let opened =
            Event::PlanOpened { plan: setup.file.name.clone(), by: setup.person.clone(), progress };
        let journal =
            Mutex::new(JournalWriter { log: Log::default(), secrets: Secrets::default(), _lock });
        let context = Self {
            setup,
            snapshot,
            handovers: sender,
            journal,
            reporters: Mutex::default(),
            record_sender,
        };
        context.record(opened)?;
        context.setup.store.prune()?;
        Ok((context, Outputs { records, handovers }))
    }

    fn journal(&self) -> MutexGuard<'_, JournalWriter> {
        self.journal.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn reporters(&self) -> MutexGuard<'_, BetweenStepReporters> {
        self.reporters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Who runs this plan. Partners know that person by their Kubernetes identity.
    pub(super) fn driver(&self) -> Person {
        self.snapshot.borrow().driver.clone().unwrap_or(self.setup.person.clone())
    }

    pub fn progress(&self) -> Arc<Progress> {
        self.journal().log.state().clone()
    }

    pub fn add_secrets(&self, secrets: &Secrets) {
        self.journal().secrets.absorb(secrets);
    }

    pub fn secrets(&self) -> Secrets {
        self.journal().secrets.clone()
    }

    pub fn hide(&self, text: &str) -> String {
        self.journal().secrets.hide(text)
    }

    /// Hides secrets and then shortens the text. The order matters, because a secret that has been
    /// cut is no longer recognised.
    pub fn error_text(&self, text: &str) -> String {
        shorten(&self.hide(text))
    }

    pub fn update_location(&self, step: &StepId, update: impl FnOnce(&mut ClusterLocation)) {
        self.snapshot.send_modify(|snapshot| {
            update(snapshot.locations.entry(step.cluster.clone()).or_default())
        });
    }

    /// Writes the event to the journal, and returns once it is on disk. The caller must have passed
    /// the event's text through [`Self::hide`].
    pub fn record(&self, event: Event) -> Result<(), StepError> {
        let changes = match &event {
            Event::StepProposed { step, .. } => self.snapshot.borrow().proposals.get(step).cloned(),
            _ => None,
        };
        let mut journal = self.journal();
        let mut log = journal.log.clone();
        let from = log.text().len();
        let (record, mut told) = log.append(event, self.setup.clock.now());
        let mut lines = log.recent_lines().clone();
        // The steps that `--steps` left out are named here and not in the event, because older versions refuse a
        // journal that has an unknown field.
        if record.event == Event::PlanFinished
            && let left_out @ [_, ..] = &self.snapshot.borrow().left_out()[..]
            && let Some((_, line)) = lines.back_mut()
        {
            let names = list(left_out, 5);
            *line = format!("the selected steps are complete; not Ready yet: {names}").into();
            told = Some(line.clone());
        }
        self.setup.store.write(&log.state().run, from, &log.text()[from..])?;
        // Send the record before updating the snapshot, because that update wakes the printer.
        let _ = self.record_sender.send((record, told, changes));
        self.snapshot.send_modify(|snapshot| {
            (snapshot.progress, snapshot.log) = (log.state().clone(), lines)
        });
        journal.log = log;
        Ok(())
    }

    pub fn log_progress(&self, step: &StepId, message: impl AsRef<str>) -> Result<(), StepError> {
        self.record(Event::StepProgressed {
            step: step.clone(),
            message: self.hide(message.as_ref()),
        })
    }

    /// Shows the status of work in progress, without recording it in the journal. `None` removes
    /// the status.
    pub fn in_flight(&self, subject: &str, news: Option<&str>) {
        let (subject, news) = (self.hide(subject), news.map(|news| self.hide(news)));
        self.snapshot.send_modify(|snapshot| {
            match news {
                Some(news) => snapshot.in_flight.insert(subject, news),
                None => snapshot.in_flight.remove(&subject),
            };
        });
    }

    /// The pause takes effect before it is recorded, and even if recording it fails.
    pub(super) fn pause(&self, by: Person) {
        let is_new = self.snapshot.send_if_modified(|snapshot| {
            let is_new = !snapshot.is_paused();
            snapshot.paused_by.get_or_insert(by.clone());
            is_new
        });
        if is_new && let Err(step_error) = self.record(Event::PlanPaused { by }) {
            tracing::warn!(%step_error, "the pause was not recorded");
        }
    }

    pub(super) fn resume(&self, by: Person) {
        let is_paused = self.snapshot.borrow().is_paused();
        if is_paused && self.record(Event::PlanResumed { by }).is_ok() {
            self.snapshot.send_modify(|snapshot| {
                (snapshot.paused_by, snapshot.waits) = (None, snapshot.waits + 1)
            });
        }
    }

    pub(super) fn stop(&self, reason: StopReason) {
        self.snapshot.send_modify(|snapshot| {
            snapshot.stopping.get_or_insert(reason);
        });
    }

    /// Waits until the condition is true. Fails if the plan is asked to stop.
    pub async fn until(&self, holds: impl Fn(&Snapshot) -> bool) -> Result<(), StepError> {
        let mut snapshot = self.snapshot.subscribe();
        let found = snapshot.wait_for(|now| now.stopping.is_some() || holds(now)).await;
        found
            .map_or(Some(StopReason::Quit), |now| now.stopping.clone())
            .map_or(Ok(()), |reason| Err(StepError::Stopped(reason)))
    }

    /// Call this before starting any new work.
    pub async fn wait_if_paused(&self) -> Result<(), StepError> {
        self.until(|now| !now.is_paused()).await
    }

    /// Runs `work`, and cancels it if the plan is asked to stop. The work must be safe to cancel.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, StepError> {
        tokio::select! {
            biased;
            Err(step_error) = self.until(|_| false) => Err(step_error),
            result = work => Ok(result),
        }
    }

    /// Waits for work that runs outside rollcage, until the plan is stopped or `limit` has passed.
    /// The step then stays unfinished, and the next run waits again.
    pub async fn within<T>(
        &self,
        limit: SignedDuration,
        what: &str,
        wait: impl Future<Output = Result<T, StepError>>,
    ) -> Result<T, StepError> {
        tokio::select! {
            biased;
            result = self.unless_stopped(wait) => result?,
            () = self.setup.clock.sleep(limit) => {
                Err(StepError::WorkLeft(format!("{what} has not finished after {}", span(limit))))
            }
        }
    }

    pub async fn sleep(&self, time: SignedDuration) -> Result<(), StepError> {
        self.unless_stopped(self.setup.clock.sleep(time)).await
    }

    /// Records why a step that was Running did not become Ready.
    pub(super) fn record_failure(
        &self,
        step: &StepId,
        step_error: &StepError,
    ) -> Result<(), StepError> {
        self.snapshot.send_modify(|snapshot| snapshot.in_flight.clear());
        let (status, step, text) =
            (self.progress().status(step), step.clone(), self.error_text(&step_error.to_string()));
        let error_kind =
            if let StepError::Azure(error_kind, _) = step_error { Some(*error_kind) } else { None };
        match status.state {
            State::Running if step_error.is_error() => {
                self.record(Event::StepFailed { step, error: text, error_kind })
            }
            State::Running if status.message != text => {
                self.record(Event::StepLeft { step, why: text })
            }
            _ => Ok(()),
        }
    }
}
