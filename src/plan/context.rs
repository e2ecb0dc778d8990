//! Where a running plan meets its operator: the journal, the gates, and the snapshots.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use jiff::{SignedDuration, Timestamp};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

use super::{
    AllowedDisruptions, Changes, Environment, Event, Outlook, PlanFile, Progress, RollHandover,
    Step, StepError, StepId, StepType, precheck::Unchecked, runner, secrets::Secrets,
};
use crate::{
    clock::Clock,
    driver::{ControlRequest, TakeOver, occupied_if_locked},
    fleet::{ClusterLocation, Person, RollId, shorten, span},
    hooks::Hooks,
    journal::{JournalStore, Lock, Log},
    roll::{ApprovalId, Mode, Record, StopReason, Windows},
};

#[derive(Clone)]
pub struct Setup {
    pub file: Arc<PlanFile>,
    pub environment: Arc<dyn Environment>,
    pub store: Arc<dyn JournalStore>,
    pub clock: Clock,
    pub person: Person,
    pub host: String,
    pub mode: Mode,
    /// With none, every type.
    pub only: Vec<StepType>,
    /// For the steps that have none of their own.
    pub windows: Windows,
    /// Steps in Error are tried again.
    pub retry: bool,
    /// The plan's name, typed beforehand.
    pub confirm_destroy: Option<String>,
    pub disruptions: AllowedDisruptions,
    /// Scale sets that Azure or AKS upgrades by itself may be written to.
    pub allow_managed: bool,
    /// The gates of its rolls.
    pub hooks: Arc<Hooks>,
    pub take_over: Option<TakeOver>,
    /// A person is at a cockpit, so an error or a closed window is waited out.
    pub attended: bool,
    pub poll_interval: SignedDuration,
    pub cloud_only: bool,
}

impl Setup {
    pub fn selects(&self, step: &Step) -> bool {
        self.only.is_empty() || self.only.contains(&step.id.kind)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Approval {
    pub id: ApprovalId,
    pub step: StepId,
    /// Completes "Press n to …".
    pub action: String,
    /// `None` if passing it changes nothing yet.
    pub changes: Option<Changes>,
    /// The plan's name must be typed.
    pub destroys: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    Confirm { approval: ApprovalId, typed: Option<String> },
    SetMode(Mode),
    Pause,
    Resume,
    Retry,
    AnswerRequestForControl { hand_over: bool },
    Stop(StopReason),
}

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub opened: Timestamp,
    pub progress: Arc<Progress>,
    /// What this run expects to do with each step, or has done.
    pub outlooks: BTreeMap<StepId, Outlook>,
    pub unchecked: Vec<Unchecked>,
    pub current: Option<StepId>,
    pub mode: Mode,
    pub paused_by: Option<Person>,
    /// Counts the waits at a gate, for a window and in a pause. What was read before one is stale.
    pub waits: u64,
    /// A partner's request for the lease, which the operator may still refuse.
    pub control_request: Option<ControlRequest>,
    /// Where each cluster is, by its label, as far as this run has found out.
    pub locations: BTreeMap<Option<String>, ClusterLocation>,
    pub approval: Option<Approval>,
    /// What each step last proposed.
    pub proposals: BTreeMap<StepId, Changes>,
    /// What is under way, each with its latest news.
    pub in_flight: BTreeMap<String, String>,
    /// Waits for a retry.
    pub held: Option<StepError>,
    pub stopping: Option<StopReason>,
    pub log: VecDeque<(Timestamp, Arc<str>)>,
    pub ended: Option<Result<(), StepError>>,
}

impl Snapshot {
    pub fn is_paused(&self) -> bool {
        self.paused_by.is_some()
    }

    pub fn location_of(&self, step: &StepId) -> Option<&ClusterLocation> {
        self.locations.get(&step.cluster).filter(|_| step.kind.takes_lease())
    }
}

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
    record_sender: mpsc::UnboundedSender<LoggedRecord>,
}

/// Dropping it ends the run at once, as a crash would.
pub struct Handle {
    context: Arc<PlanContext>,
    pub snapshots: watch::Receiver<Snapshot>,
    pub records: mpsc::UnboundedReceiver<LoggedRecord>,
    /// Rolls, which the operator drives as any other.
    pub handovers: mpsc::UnboundedReceiver<RollHandover>,
    tasks: JoinSet<()>,
}

impl Handle {
    /// Takes the plan's lock and opens a journal. Nothing runs yet.
    pub(super) fn open(setup: Setup) -> Result<Self, StepError> {
        let _lock = setup.store.lock_as(&setup.person, &setup.host).map_err(occupied_if_locked)?;
        let mut progress = setup
            .store
            .latest_of::<Progress>()?
            .map(|log| Progress::clone(log.state()))
            .unwrap_or_default();
        // Counted, not dated: a clock that is set back must not hide the newest journal.
        progress.run =
            RollId::from(format!("{:08}", progress.run.as_ref().parse().unwrap_or(0u64) + 1));
        let (snapshot, snapshots) = watch::channel(Snapshot {
            mode: setup.mode,
            opened: setup.clock.now(),
            ..Snapshot::default()
        });
        let ((record_sender, records), (sender, handovers)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let opened =
            Event::PlanOpened { plan: setup.file.name.clone(), by: setup.person.clone(), progress };
        let journal =
            Mutex::new(JournalWriter { log: Log::default(), secrets: Secrets::default(), _lock });
        let context =
            Arc::new(PlanContext { setup, snapshot, handovers: sender, journal, record_sender });
        context.record(opened)?;
        context.setup.store.prune()?;
        Ok(Self { context, snapshots, records, handovers, tasks: JoinSet::new() })
    }

    /// Every mistake that can be known beforehand is reported here, before anything runs.
    pub async fn start(setup: Setup) -> Result<Self, StepError> {
        let found = match runner::check(&setup).await {
            Ok(found) => found,
            Err(mistake) => return Err(runner::refuse(setup, mistake).await),
        };
        let mut handle = Self::open(setup)?;
        let context = handle.context.clone();
        context.snapshot.send_modify(|snapshot| (snapshot.outlooks, snapshot.unchecked) = found);
        handle.tasks.spawn(async move {
            let ending = Ending(&context);
            let ended = runner::run(&context)
                .await
                .map_err(|step_error| step_error.map(|text| context.error_text(text)));
            ending
                .0
                .snapshot
                .send_modify(|snapshot| (snapshot.ended, snapshot.current) = (Some(ended), None));
        });
        Ok(handle)
    }

    pub(super) fn context(&self) -> &PlanContext {
        &self.context
    }

    pub fn setup(&self) -> &Setup {
        &self.context.setup
    }

    pub fn snapshot(&self) -> Snapshot {
        self.snapshots.borrow().clone()
    }

    pub fn send(&self, command: Command) {
        self.context.handle_command(command);
    }

    /// Stops the plan from another task, which a blocked screen or pipe cannot hold up.
    pub fn stopper(&self) -> impl Fn(StopReason) + Send + Sync + use<> {
        let context = Arc::downgrade(&self.context);
        move |reason| context.upgrade().into_iter().for_each(|context| context.stop(reason.clone()))
    }

    /// Starts nothing new, and waits for what is in flight.
    pub async fn stop(&mut self, reason: StopReason) -> Snapshot {
        self.send(Command::Stop(reason));
        self.handovers.close();
        while self.handovers.try_recv().is_ok() {}
        while self.tasks.join_next().await.is_some() {}
        self.snapshot()
    }
}

/// Sees to it that a run which panics is not waited for.
struct Ending<'a>(&'a PlanContext);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        let crashed =
            "the plan stopped unexpectedly. The journal is intact: run the same command to resume.";
        self.0.snapshot.send_modify(|snapshot| {
            snapshot.ended.get_or_insert(Err(StepError::Failed(crashed.to_owned())));
        });
    }
}

impl PlanContext {
    fn journal(&self) -> MutexGuard<'_, JournalWriter> {
        self.journal.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn progress(&self) -> Arc<Progress> {
        self.journal().log.state().clone()
    }

    pub fn keep_secret(&self, secrets: &Secrets) {
        self.journal().secrets.absorb(secrets);
    }

    pub fn secrets(&self) -> Secrets {
        self.journal().secrets.clone()
    }

    pub fn hide(&self, text: &str) -> String {
        self.journal().secrets.hide(text)
    }

    /// Secrets are hidden first, as a secret that has been cut would not be found.
    pub fn error_text(&self, text: &str) -> String {
        shorten(&self.hide(text))
    }

    pub fn update_location(&self, step: &StepId, update: impl FnOnce(&mut ClusterLocation)) {
        self.snapshot.send_modify(|snapshot| {
            update(snapshot.locations.entry(step.cluster.clone()).or_default())
        });
    }

    /// It is durable when this returns. Its text must have been through [`Self::hide`].
    pub fn record(&self, event: Event) -> Result<(), StepError> {
        let changes = match &event {
            Event::StepProposed { step, .. } => self.snapshot.borrow().proposals.get(step).cloned(),
            _ => None,
        };
        let mut journal = self.journal();
        let mut log = journal.log.clone();
        let from = log.text().len();
        let (record, told) = log.append(event, self.setup.clock.now());
        self.setup.store.write(&log.state().run, from, &log.text()[from..])?;
        // Before the snapshot, which is what wakes a printer.
        let _ = self.record_sender.send((record, told, changes));
        self.snapshot.send_modify(|snapshot| {
            (snapshot.progress, snapshot.log) = (log.state().clone(), log.told().clone())
        });
        journal.log = log;
        Ok(())
    }

    pub fn tell(&self, step: &StepId, message: impl AsRef<str>) -> Result<(), StepError> {
        self.record(Event::StepProgressed {
            step: step.clone(),
            message: self.hide(message.as_ref()),
        })
    }

    /// News that is shown and not recorded. `None` says that it is over.
    pub fn in_flight(&self, subject: &str, news: Option<&str>) {
        let (subject, news) = (self.hide(subject), news.map(|news| self.hide(news)));
        self.snapshot.send_modify(|snapshot| {
            match news {
                Some(news) => snapshot.in_flight.insert(subject, news),
                None => snapshot.in_flight.remove(&subject),
            };
        });
    }

    fn handle_command(&self, command: Command) {
        let (by, now) = (self.setup.person.clone(), self.snapshot.borrow().clone());
        let is_paused = now.is_paused();
        // A decision that cannot be recorded is not taken.
        let record = |event| self.record(event).is_ok();
        match command {
            Command::Confirm { approval: id, typed } => {
                let is_named = typed.as_deref() == Some(self.setup.file.name.as_ref());
                if let Some(approval) = now
                    .approval
                    .filter(|approval| approval.id == id && (is_named || !approval.destroys))
                    && !is_paused
                    && (approval.changes.is_none()
                        || record(Event::StepApproved { step: approval.step, by }))
                {
                    self.snapshot.send_modify(|snapshot| snapshot.approval = None);
                }
            }
            Command::SetMode(mode) if record(Event::PlanModeSet { by: by.clone(), mode }) => {
                self.snapshot.send_modify(|snapshot| snapshot.mode = mode)
            }
            Command::SetMode(_) => {}
            Command::Pause => self.pause(by),
            Command::Resume => self.resume(by),
            Command::Retry => self.snapshot.send_modify(|snapshot| snapshot.held = None),
            Command::AnswerRequestForControl { hand_over } => {
                self.answer_request_for_control(hand_over)
            }
            Command::Stop(reason) => self.stop(reason),
        }
    }

    /// It takes effect before it is recorded, and also if it cannot be.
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

    /// Fails once the operator has asked to stop.
    pub async fn until(&self, holds: impl Fn(&Snapshot) -> bool) -> Result<(), StepError> {
        let mut snapshot = self.snapshot.subscribe();
        let found = snapshot.wait_for(|now| now.stopping.is_some() || holds(now)).await;
        found
            .map_or(Some(StopReason::Quit), |now| now.stopping.clone())
            .map_or(Ok(()), |reason| Err(StepError::Stopped(reason)))
    }

    /// Before anything new is started.
    pub async fn wait_if_paused(&self) -> Result<(), StepError> {
        self.until(|now| !now.is_paused()).await
    }

    /// Gives up on work that is safe to drop, if the operator stops.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, StepError> {
        tokio::select! {
            biased;
            Err(step_error) = self.until(|_| false) => Err(step_error),
            result = work => Ok(result),
        }
    }

    /// Waits for someone else's work, until a stop or the deadline. The next run waits again.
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

    pub async fn pass(&self, approval: Approval) -> Result<(), StepError> {
        let is_named = self.setup.confirm_destroy.as_deref() == Some(self.setup.file.name.as_ref());
        let is_free = |now: &Snapshot| match now.mode {
            Mode::Auto => is_named || !approval.destroys,
            Mode::Confirm => approval.changes.is_none(),
            Mode::Step => false,
        };
        self.wait_if_paused().await?;
        if is_free(&self.snapshot.borrow()) {
            return Ok(());
        }
        self.snapshot.send_modify(|snapshot| snapshot.approval = Some(approval.clone()));
        let passed =
            self.until(|now| !now.is_paused() && (now.approval.is_none() || is_free(now))).await;
        self.snapshot.send_modify(|snapshot| {
            (snapshot.approval, snapshot.waits) = (None, snapshot.waits + 1)
        });
        passed
    }
}
