//! The loop: take in what has happened, let the rules decide, publish.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use tokio::{
    sync::{mpsc, watch},
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep_until, timeout},
};

use super::{
    Command, LoggedRecord, Notice, Purpose, Refusal, Setup, Snapshot, Subject,
    claim::Claimed,
    details::{DetailRequest, Logs},
    following::Following,
    observe::ReadResult,
    writer::Writer,
};
use crate::{
    cluster::{Feed, Lease, StateConfigMaps},
    fleet::{Fault, GroupStatus, Source, World},
    journal::Log,
    roll::{Choice, Forecast, Outcome, PodMoves, ReadRequest, Roll, StopReason, Wait, next},
    session::{RequestSender, SessionCommand},
};

/// Snapshots are for eyes, so a burst of changes makes one.
const PUBLISH_EVERY: Duration = Duration::from_millis(50);
const GOODBYE: Duration = Duration::from_secs(1);
/// A turn costs more the larger the fleet, so events that no lane waits for share one.
const NOISE_WAITS: SignedDuration = SignedDuration::from_secs(1);
const LONGEST_SLEEP: SignedDuration = SignedDuration::from_secs(5);

/// What a background task has to say.
pub(super) enum Input {
    /// `epoch` and `after` place the start of the read in the journal.
    ReadEnded {
        read_request: ReadRequest,
        epoch: u32,
        after: u64,
        began: Timestamp,
        result: Box<Result<ReadResult, Fault>>,
    },
    Settled {
        epoch: u32,
        intent: u64,
        outcome: Outcome,
    },
    Claimed(Box<Result<Claimed, Refusal>>),
    ForecastMade(Arc<Forecast>),
    LogsRead(Subject, Logs),
    /// Something beside the roll has failed.
    BackgroundError(String),
}

pub(super) enum ProcessRole {
    Watching,
    Claiming { task: AbortHandle, purpose: Purpose },
    Driving(Box<Writer>),
}

pub(super) struct Driver {
    pub setup: Setup,
    pub world: World,
    pub config_maps: StateConfigMaps,
    pub config_maps_changed: bool,
    pub following: Following,
    pub lease: Option<Lease>,
    /// A lease of ours that the watch may not yet show as released.
    pub released_term: Option<i32>,
    pub log: Option<Log>,
    /// Changes whenever `log` becomes another journal, whose record numbers mean something else.
    pub epoch: u32,
    pub has_seen_roll: bool,
    pub has_driven: bool,
    pub role: ProcessRole,
    pub reads_in_progress: BTreeSet<ReadRequest>,
    pub not_before: BTreeMap<ReadRequest, Timestamp>,
    pub waits: Vec<Wait>,
    pub wake: Option<Timestamp>,
    pub survey: Option<Arc<Vec<GroupStatus>>>,
    pub refusal: Option<Refusal>,
    pub notice: Option<Notice>,
    pub choice: Choice,
    pub detail_request: Option<DetailRequest>,
    /// By the record that opened each lane.
    pub pod_moves: BTreeMap<u64, PodMoves>,
    pub request_sender: Option<RequestSender>,
    pub stopping: Option<StopReason>,
    pub tasks: JoinSet<()>,
    pub request_tasks: JoinSet<()>,
    pub webhook_tasks: JoinSet<()>,
    pub forecast: Option<Arc<Forecast>>,
    pub forecasting: bool,
    pub inputs: mpsc::UnboundedSender<Input>,
    received: mpsc::UnboundedReceiver<Input>,
    pub record_sender: mpsc::UnboundedSender<LoggedRecord>,
    publisher: watch::Sender<Arc<Snapshot>>,
}

impl Driver {
    pub fn new(setup: Setup, record_sender: mpsc::UnboundedSender<LoggedRecord>) -> Self {
        let (inputs, received) = mpsc::unbounded_channel();
        let unread = Source::in_the_cluster().filter(|_| setup.cluster.is_some()).collect();
        let first = Snapshot {
            location: setup.location.clone(),
            driver_settings: setup.driver_settings.clone(),
            read_only: setup.read_only,
            ..Snapshot::default()
        };
        Self {
            world: World::new(setup.backends.ids(), unread),
            setup,
            config_maps: BTreeMap::new(),
            config_maps_changed: false,
            following: Following::default(),
            lease: None,
            released_term: None,
            log: None,
            epoch: 0,
            has_seen_roll: false,
            has_driven: false,
            role: ProcessRole::Watching,
            reads_in_progress: BTreeSet::new(),
            not_before: BTreeMap::new(),
            waits: Vec::new(),
            wake: None,
            survey: None,
            refusal: None,
            notice: None,
            choice: Choice::default(),
            detail_request: None,
            pod_moves: BTreeMap::new(),
            request_sender: None,
            stopping: None,
            tasks: JoinSet::new(),
            request_tasks: JoinSet::new(),
            webhook_tasks: JoinSet::new(),
            forecast: None,
            forecasting: false,
            inputs,
            received,
            record_sender,
            publisher: watch::Sender::new(Arc::new(first)),
        }
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.publisher.subscribe()
    }

    pub fn unfinished(&self) -> Option<&Roll> {
        self.log.as_ref().map(|log| &**log.roll()).filter(|roll| !roll.is_over())
    }

    pub fn writer(&self) -> Option<&Writer> {
        if let ProcessRole::Driving(writer) = &self.role { Some(writer) } else { None }
    }

    pub fn has_ended(&self) -> bool {
        self.stopping.is_some() && matches!(self.role, ProcessRole::Watching)
    }

    pub fn wake_by(&mut self, time: Timestamp) {
        self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
    }

    pub fn tell(&mut self, text: impl Into<String>) {
        self.post_notice(text.into(), false);
    }

    fn post_notice(&mut self, text: String, is_error: bool) {
        let number = self.notice.as_ref().map_or(1, |last| last.number + 1);
        self.notice = Some(Notice { number, text, is_error });
    }

    pub async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>) {
        let (feeder, mut feed) = mpsc::unbounded_channel::<Feed>();
        if let Some(cluster) = self.setup.cluster.clone() {
            self.tasks.spawn(async move { cluster.watch(feeder).await });
        }
        let mut next_publish = Instant::now();
        loop {
            self.evaluate();
            let ended = self.has_ended();
            while ended && self.webhook_tasks.join_next().await.is_some() {
                while let Ok(input @ Input::BackgroundError(_)) = self.received.try_recv() {
                    self.handle_input(input);
                }
            }
            let publish = ended || Instant::now() >= next_publish;
            if publish {
                // The writes that this turn has started are queued behind this task.
                tokio::task::yield_now().await;
                let snapshot = self.snapshot();
                self.publisher.send_replace(Arc::new(snapshot));
                next_publish = Instant::now() + PUBLISH_EVERY;
            }
            if ended {
                self.request_sender = None;
                let _ = timeout(GOODBYE, async {
                    while self.request_tasks.join_next().await.is_some() {}
                })
                .await;
                return;
            }
            let clock = self.setup.clock.clone();
            let mut wake = self.wake.unwrap_or(Timestamp::MAX).min(clock.now() + LONGEST_SLEEP);
            loop {
                tokio::select! {
                    biased;
                    command = commands.recv(), if self.stopping.is_none() => {
                        self.handle_command(command.unwrap_or(Command::Session(SessionCommand::Stop(StopReason::Quit))));
                        next_publish = Instant::now();
                    }
                    Some(input) = self.received.recv() => self.handle_input(input),
                    Some(item) = feed.recv() => {
                        let is_urgent = self.handle_watch_event(item);
                        wake = wake.min(clock.now() + NOISE_WAITS);
                        if !is_urgent && clock.now() < wake {
                            continue;
                        }
                    }
                    () = Self::lease_status_changed(&mut self.role) => {}
                    Some(Err(error)) = self.tasks.join_next() => {
                        // A bug in a task must not leave the roll waiting for its answer.
                        if let Ok(panic) = error.try_into_panic() {
                            std::panic::resume_unwind(panic);
                        }
                    }
                    () = sleep_until(next_publish), if !publish => {}
                    () = clock.sleep_until(wake) => {}
                }
                break;
            }
            while let Ok(input) = self.received.try_recv() {
                self.handle_input(input);
            }
            while let Ok(item) = feed.try_recv() {
                self.handle_watch_event(item);
            }
        }
    }

    async fn lease_status_changed(role: &mut ProcessRole) {
        if let ProcessRole::Driving(writer) = role
            && let Some(shared) = &mut writer.shared
            && shared.lease.changed().await
        {
            return;
        }
        std::future::pending().await
    }

    fn handle_input(&mut self, input: Input) {
        match input {
            // Its record number belongs to another journal.
            Input::ReadEnded {
                read_request: read_request @ ReadRequest::Operation(..),
                epoch,
                ..
            } if epoch != self.epoch => {
                self.reads_in_progress.remove(&read_request);
            }
            Input::ReadEnded { read_request, epoch, after, began, result } => self.handle_read(
                read_request,
                if epoch == self.epoch { after } else { 0 },
                began,
                *result,
            ),
            Input::Settled { epoch, intent, outcome } if epoch == self.epoch => {
                self.settled(intent, outcome)
            }
            Input::Settled { .. } => {}
            Input::Claimed(result) => self.claimed(*result),
            Input::ForecastMade(forecast) => {
                (self.forecast, self.forecasting) = (Some(forecast), false)
            }
            Input::LogsRead(subject, logs) => self.handle_logs(&subject, logs),
            Input::BackgroundError(text) => self.post_notice(text, true),
        }
    }

    fn evaluate(&mut self) {
        self.wake = None;
        self.observe_lease_and_watchers();
        if matches!(self.role, ProcessRole::Driving(_)) {
            self.drive();
        }
        if !matches!(self.role, ProcessRole::Driving(_)) {
            self.follow();
            self.evaluate_as_watcher();
        }
        self.poll_backends();
        self.refresh_details();
    }

    /// A watcher runs the same rules on its own view, to show what the driver is waiting for.
    fn evaluate_as_watcher(&mut self) {
        let is_driven = self.lease.as_ref().is_some_and(|lease| lease.holder.is_some());
        if is_driven
            && self.setup.announce
            && self.stopping.is_none()
            && self.config_maps.contains_key(crate::journal::INBOX)
        {
            self.request_sender();
        }
        let Some(roll) = self.unfinished().filter(|_| is_driven) else { return self.waits.clear() };
        let decision = next(roll, &self.world, self.setup.clock.now());
        if decision.event.is_none()
            && (decision.read_requests.is_empty() || !decision.waits.is_empty())
        {
            self.waits = decision.waits;
        }
        for read_request in decision.read_requests.into_iter().filter(|read_request| {
            !matches!(
                read_request,
                ReadRequest::Machine(_)
                    | ReadRequest::Watches
                    | ReadRequest::Operation(..)
                    | ReadRequest::Hook(..)
            )
        }) {
            self.start_read(read_request);
        }
    }

    pub fn request_sender(&mut self) -> Option<RequestSender> {
        if self.request_sender.is_none() && !self.setup.read_only {
            let inputs = self.inputs.clone();
            let report = move |fault| {
                drop(
                    inputs
                        .send(Input::BackgroundError(format!("The driver was not told: {fault}"))),
                )
            };
            let (request_sender, task) =
                RequestSender::new(self.setup.cluster.clone()?, self.setup.clock.clone(), report);
            self.request_tasks.spawn(task);
            self.request_sender = Some(request_sender);
        }
        self.request_sender.clone()
    }
}
