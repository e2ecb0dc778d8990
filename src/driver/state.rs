//! The state of a process that drives or watches a roll.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use tokio::{
    sync::{mpsc, watch},
    task::{AbortHandle, JoinSet},
};

use super::{
    LoggedRecord, Notice, Purpose, Refusal, Setup, Snapshot, Subject,
    become_driver::Claimed,
    details::{DetailRequest, Logs},
    driving_state::DrivingState,
    interest::{InterestState, LogTail},
    journal_view::Following,
    open_request::OwnRequest,
    posts::Posts,
    reads::{ReadResult, Reads},
    snapshot::RequestForecast,
};
use crate::{
    cluster::{Lease, StateConfigMaps},
    fleet::{Fault, GroupStatus, NodeUid, Source, World},
    journal::Log,
    roll::{Choice, Forecast, Outcome, PodMoves, ReadRequest, RequestId, Roll, StopReason, Wait},
    session::RequestSender,
};

/// A result that a background task sends to the driver's loop.
pub(super) enum Input {
    /// `epoch` identifies the journal, and `after` its last record, at the time the read began.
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
    RequestForecastMade(RequestId, Arc<Forecast>),
    /// Says what the local user has done, such as "cordoned node-1".
    CordonSet(String),
    CordonedForRequest(Result<Vec<NodeUid>, Fault>),
    DetailsRead(Subject, Box<Logs>),
    LogRead(Arc<LogTail>),
    /// A task that the roll does not depend on has failed, such as a call to the webhook.
    BackgroundError(String),
}

pub(super) enum ProcessRole {
    Watching,
    Claiming { task: AbortHandle, purpose: Purpose },
    Driving(Box<DrivingState>),
}

pub(super) struct RollProcess {
    pub setup: Setup,
    pub world: World,
    pub role: ProcessRole,
    pub stored: StoredInCluster,
    pub journal: OpenJournal,
    pub following: Following,
    pub reads: Reads,
    pub screen: ScreenData,
    pub tasks: Tasks,
    pub channels: Channels,
    /// What a person has selected for the next roll.
    pub choice: Choice,
    pub own_request: Option<OwnRequest>,
    /// The note to record once this process is the driver.
    pub own_note: Option<String>,
    pub posts: Posts,
    /// When the rules must run next, at the latest.
    pub wake: Option<Timestamp>,
    pub has_driven: bool,
    /// Why the last attempt to drive failed.
    pub refusal: Option<Refusal>,
    pub stopping: Option<StopReason>,
}

/// rollcage's own objects in the cluster, as the watch last showed them.
#[derive(Default)]
pub(super) struct StoredInCluster {
    pub config_maps: StateConfigMaps,
    pub config_maps_changed: bool,
    pub lease: Option<Lease>,
    /// The term of a lease that this process has released. The watch may still show it as held.
    pub released_term: Option<i32>,
}

/// The journal of the latest roll.
#[derive(Default)]
pub(super) struct OpenJournal {
    pub log: Option<Log>,
    /// Changes whenever `log` becomes another journal, whose record numbers mean something else.
    pub epoch: u32,
    pub has_seen_roll: bool,
    /// Pod moves that may not be in the journal yet. The key is the number of the record that
    /// started the machine run.
    pub pod_moves: BTreeMap<u64, PodMoves>,
}

/// What is kept only to be shown in snapshots.
#[derive(Default)]
pub(super) struct ScreenData {
    pub waits: Vec<Wait>,
    /// `None` if the fleet or the Nodes have changed since it was computed.
    pub group_statuses: Option<Arc<Vec<GroupStatus>>>,
    pub notice: Option<Notice>,
    pub detail_request: Option<DetailRequest>,
    pub interest: InterestState,
    pub forecast: Option<Arc<Forecast>>,
    pub request_forecast: Option<RequestForecast>,
    pub is_forecasting: bool,
    /// True if the settings have changed since the forecast in progress began.
    pub is_forecast_outdated: bool,
}

#[derive(Default)]
pub(super) struct Tasks {
    /// Watches, reads, writes and the lease. They are aborted when the driver ends.
    pub work: JoinSet<()>,
    /// The driver waits a moment for these when it ends, so that its inbox entry is removed.
    pub requests: JoinSet<()>,
    /// The driver waits for these when it ends, so that the last notification is sent.
    pub webhooks: JoinSet<()>,
}

pub(super) struct Channels {
    /// Background tasks send their results here.
    pub inputs: mpsc::UnboundedSender<Input>,
    pub received: mpsc::UnboundedReceiver<Input>,
    pub records: mpsc::UnboundedSender<LoggedRecord>,
    pub snapshots: watch::Sender<Arc<Snapshot>>,
    /// For a watcher's requests to the driver. It is created on first use.
    pub request_sender: Option<RequestSender>,
}

impl RollProcess {
    pub fn new(setup: Setup, records: mpsc::UnboundedSender<LoggedRecord>) -> Self {
        let (inputs, received) = mpsc::unbounded_channel();
        let unread = Source::in_the_cluster().filter(|_| setup.cluster.is_some()).collect();
        let mut world =
            World::new(setup.backends.ids(), setup.backends.missing_cloud.clone(), unread);
        world.started = setup.clock.now();
        let first = Snapshot {
            location: setup.location.clone(),
            driver_settings: setup.driver_settings.clone(),
            read_only: setup.read_only,
            ..Snapshot::default()
        };
        Self {
            world,
            setup,
            role: ProcessRole::Watching,
            stored: StoredInCluster::default(),
            journal: OpenJournal::default(),
            following: Following::default(),
            reads: Reads::default(),
            screen: ScreenData::default(),
            tasks: Tasks::default(),
            channels: Channels {
                inputs,
                received,
                records,
                snapshots: watch::Sender::new(Arc::new(first)),
                request_sender: None,
            },
            choice: Choice::default(),
            own_request: None,
            own_note: None,
            posts: Posts::default(),
            wake: None,
            has_driven: false,
            refusal: None,
            stopping: None,
        }
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.channels.snapshots.subscribe()
    }

    pub fn unfinished(&self) -> Option<&Roll> {
        self.journal.log.as_ref().map(|log| &**log.roll()).filter(|roll| !roll.is_over())
    }

    pub fn writer(&self) -> Option<&DrivingState> {
        if let ProcessRole::Driving(writer) = &self.role { Some(writer) } else { None }
    }

    pub fn has_ended(&self) -> bool {
        self.stopping.is_some() && matches!(self.role, ProcessRole::Watching)
    }

    pub fn wake_by(&mut self, time: Timestamp) {
        self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
    }

    pub fn show_notice(&mut self, text: impl Into<String>) {
        self.post_notice(text.into(), false);
    }

    pub(super) fn post_notice(&mut self, text: String, is_error: bool) {
        let number = self.screen.notice.as_ref().map_or(1, |last| last.number + 1);
        self.screen.notice = Some(Notice { number, text, is_error });
    }

    pub fn request_sender(&mut self) -> Option<RequestSender> {
        if self.channels.request_sender.is_none() && !self.setup.read_only {
            let inputs = self.channels.inputs.clone();
            let report = move |fault| {
                drop(inputs.send(Input::BackgroundError(format!(
                    "Your request has not reached the driver: {fault}"
                ))))
            };
            let (request_sender, task) =
                RequestSender::new(self.setup.cluster.clone()?, self.setup.clock.clone(), report);
            self.tasks.requests.spawn(task);
            self.channels.request_sender = Some(request_sender);
        }
        self.channels.request_sender.clone()
    }
}
