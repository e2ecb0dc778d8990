//! The loop: take in what has happened, let the rules decide, publish.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use tokio::{
    sync::{mpsc, watch},
    task::{AbortHandle, JoinSet},
};

use super::{
    LoggedRecord, Notice, Purpose, Refusal, Setup, Snapshot, Subject,
    claim::Claimed,
    details::{DetailRequest, Logs},
    journal_view::Following,
    reads::ReadResult,
    writer::Writer,
};
use crate::{
    cluster::{Lease, StateConfigMaps},
    fleet::{Fault, GroupStatus, Source, World},
    journal::Log,
    roll::{Choice, Forecast, Outcome, PodMoves, ReadRequest, Roll, StopReason, Wait},
    session::RequestSender,
};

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
    pub(super) received: mpsc::UnboundedReceiver<Input>,
    pub record_sender: mpsc::UnboundedSender<LoggedRecord>,
    pub(super) publisher: watch::Sender<Arc<Snapshot>>,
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

    pub(super) fn post_notice(&mut self, text: String, is_error: bool) {
        let number = self.notice.as_ref().map_or(1, |last| last.number + 1);
        self.notice = Some(Notice { number, text, is_error });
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
