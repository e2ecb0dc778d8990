//! The state of a session at one moment, as the cockpit and the plain output need it.

use std::{collections::VecDeque, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{Details, Refusal, interest::Answers};
use crate::{
    cluster::Holder,
    fleet::{
        BackendId, ClusterLocation, Fault, GroupStatus, Manager, Person, Source, SourceError,
        Status, UsageByNode,
    },
    roll::{
        Approval, ApprovalId, Choice, DriverSettings, Forecast, Mode, Offer, Options, Record,
        RequestId, Roll, Selection, SelectionError, Wait,
    },
    session::{ControlRequest, StepReport},
};

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub location: ClusterLocation,
    /// True once every source has been read at least once.
    pub loaded: bool,
    pub groups: Arc<Vec<GroupStatus>>,
    /// The time of the oldest data: the oldest read of a backend, or the start of a source's
    /// failure if that is earlier.
    pub data_time: Option<Timestamp>,
    /// Each backend, and when its groups were last read.
    pub backends: Vec<(BackendId, Option<Timestamp>)>,
    /// The sources that have not been read yet, or that rollcage has no permission to read.
    pub unknown: Vec<Source>,
    pub source_errors: Vec<(Source, SourceError)>,
    /// The unfinished roll, or a roll that ended while this session was running.
    pub roll: Option<Arc<Roll>>,
    /// What a roll that starts now would do. `None` while a roll is unfinished.
    pub preview: Option<Result<Preview, SelectionError>>,
    /// The settings of the unfinished roll, or else those that a new roll would use.
    pub driver_settings: DriverSettings,
    /// The mode that this process would use if it became the driver.
    pub own_mode: Mode,
    /// The options from this process's own flags and settings.
    pub own_options: Options,
    pub approvals: Vec<Approval>,
    pub waits: Vec<Wait>,
    pub offers: Vec<Offer>,
    /// The most recent forecast.
    pub forecast: Option<Arc<Forecast>>,
    pub request_forecast: Option<RequestForecast>,
    /// The cloud that could not be connected to, with the error.
    pub missing_cloud: Option<(BackendId, Fault)>,
    /// The remedies that flags ask for.
    pub remedy_flags: Vec<Offer>,
    pub log: VecDeque<(Timestamp, Arc<str>)>,
    pub lease_state: LeaseState,
    /// The plan step that holds the lease, or that held it last if its plan is still running or
    /// was watched.
    pub plan_step: Option<Arc<StepReport>>,
    pub watchers: Vec<Person>,
    /// The last driver, if they posted to a webhook and this process has none.
    pub driver_with_webhook: Option<Person>,
    pub control_request: Option<ControlRequest>,
    /// Why the last attempt to drive failed.
    pub refusal: Option<Refusal>,
    pub notice: Option<Notice>,
    pub choice: Choice,
    pub details: Option<Details>,
    pub answers: Answers,
    pub usage: UsageByNode,
    /// A mistake in the settings that allows everything but a roll.
    pub settings_mistake: Option<String>,
    /// True while this user's `drain` or `replace` has not been recorded.
    pub has_open_request: bool,
    /// True if no journal of this cluster was found.
    pub is_first_run: bool,
    pub read_only: bool,
    /// True if this process has been the driver of a roll.
    pub has_driven: bool,
    /// True if this session was asked to stop, and has finished stopping.
    pub stopped: bool,
}

/// The forecast of a `drain` or `replace`, or why it cannot be done.
#[derive(Clone, Debug)]
pub struct RequestForecast {
    pub request: RequestId,
    pub result: Result<Arc<Forecast>, Refusal>,
}

/// A message for the user: the answer to the last command, or an error from a background task.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    /// Increases with each notice, so that the same text is shown again if it is repeated.
    pub number: u32,
    pub text: String,
    pub is_error: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Preview {
    pub id: ApprovalId,
    pub selection: Selection,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum LeaseState {
    #[default]
    Vacant,
    Claiming,
    Ours,
    /// This process is waiting for its last calls to finish, and will then release the lease.
    Leaving,
    Theirs {
        holder: Holder,
        since: Timestamp,
        silent_for: Option<SignedDuration>,
    },
}

impl Snapshot {
    /// True if the cluster has Nodes, but no group that a roll could update. To report success would then claim too much.
    pub fn can_roll_nothing(&self) -> bool {
        // EKS's groups are Unknown to every login that has no rights in EKS, and that must not fail its scripts.
        let is_out_of_reach = |group: &GroupStatus| {
            group.other_owner.is_some()
                || (group.status == Status::Unknown && group.managed_by != Some(Manager::Eks))
        };
        self.groups.iter().all(is_out_of_reach)
            && self
                .preview
                .iter()
                .flatten()
                .any(|it| it.selection.groups.is_empty() && !it.selection.not_included.is_empty())
    }

    /// Returns true if reading the cluster is failing, or if reading every backend is. While only
    /// some backends fail, the groups of the others can still be rolled.
    pub fn is_stale(&self) -> bool {
        let failing = self
            .source_errors
            .iter()
            .map(|(source, _)| source)
            .filter(|source| !source.is_on_demand());
        let (backends, others): (Vec<&Source>, Vec<_>) =
            failing.partition(|source| matches!(source, Source::Groups(_)));
        !others.is_empty() || (!backends.is_empty() && backends.len() >= self.backends.len())
    }

    pub fn has_stale_pods(&self) -> bool {
        self.source_errors.iter().any(|(source, _)| *source == Source::Pods)
    }

    /// The warning for someone who is about to become the driver.
    pub fn webhook_warning(&self) -> Option<String> {
        let driver = self.driver_with_webhook.as_ref()?;
        Some(format!(
            "{driver} posted this roll to a webhook, and you have none, so that channel hears nothing more. Set ROLLCAGE_WEBHOOK to go on posting."
        ))
    }

    /// The mode of the roll's driver. With no driver, it is the mode in which this process would go on.
    pub fn mode(&self) -> Mode {
        if self.lease_state == LeaseState::Vacant {
            self.own_mode
        } else {
            self.driver_settings.mode
        }
    }

    /// True if this process is the driver, or may be about to become it.
    pub fn is_driving(&self) -> bool {
        self.has_open_request
            || matches!(
                self.lease_state,
                LeaseState::Claiming | LeaseState::Ours | LeaseState::Leaving
            )
    }

    pub fn unfinished(&self) -> Option<&Roll> {
        self.roll.as_deref().filter(|roll| !roll.is_over())
    }
}

/// A journal record, and its line in the log if it has one.
pub type LoggedRecord = (Record, Option<Arc<str>>);
