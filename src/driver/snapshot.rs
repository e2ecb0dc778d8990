//! Everything that a screen or a printer needs, at one moment.

use std::{collections::VecDeque, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{
    Details, Refusal,
    state::{Driver, ProcessRole},
};
use crate::{
    cluster::Holder,
    fleet::{
        BackendId, ClusterLocation, GroupStatus, Person, Source, SourceError, UpdateCriteria,
        survey,
    },
    roll::{
        Approval, ApprovalId, Choice, DriverSettings, Forecast, Mode, Offer, Roll, Selection,
        SelectionError, Wait, approvals, offers,
    },
    session::{ControlRequest, StepReport},
};

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub location: ClusterLocation,
    /// Every source has been read once.
    pub loaded: bool,
    pub groups: Arc<Vec<GroupStatus>>,
    /// When the least recent source was last heard from.
    pub data_time: Option<Timestamp>,
    /// Each backend, and when its groups were last read.
    pub backends: Vec<(BackendId, Option<Timestamp>)>,
    /// Sources that have not been read yet, or may not be.
    pub unknown: Vec<Source>,
    pub source_errors: Vec<(Source, SourceError)>,
    /// The roll under way, or one that ended while this session looked on.
    pub roll: Option<Arc<Roll>>,
    /// What starting now would do; `None` while a roll is under way.
    pub preview: Option<Result<Preview, SelectionError>>,
    /// The settings in force, or that a start would use.
    pub driver_settings: DriverSettings,
    /// The mode that this session would drive in.
    pub own_mode: Mode,
    pub approvals: Vec<Approval>,
    pub waits: Vec<Wait>,
    pub offers: Vec<Offer>,
    /// The last one that was asked for.
    pub forecast: Option<Arc<Forecast>>,
    /// The remedies that flags ask for.
    pub remedy_flags: Vec<Offer>,
    pub log: VecDeque<(Timestamp, Arc<str>)>,
    pub lease_state: LeaseState,
    /// The plan step that holds the lease, or that held it last while this process was watching.
    pub plan_step: Option<Arc<StepReport>>,
    pub watchers: Vec<Person>,
    pub control_request: Option<ControlRequest>,
    /// Why the last attempt to drive failed.
    pub refusal: Option<Refusal>,
    pub notice: Option<Notice>,
    pub choice: Choice,
    pub details: Option<Details>,
    /// No roll of this cluster is on record.
    pub is_first_run: bool,
    pub read_only: bool,
    /// This session has driven a roll.
    pub has_driven: bool,
    /// This session has ended in good order.
    pub stopped: bool,
}

/// An answer to the last command, or a failure beside the roll.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    /// So that a repeat shows.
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
    /// We are finishing what is in flight before we let go.
    Leaving,
    Theirs {
        holder: Holder,
        since: Timestamp,
        silent_for: Option<SignedDuration>,
    },
}

impl Snapshot {
    /// True if the cluster's data is failing, or that of every backend. While only some backends
    /// fail, the groups of the others can still be rolled.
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

    pub fn unfinished(&self) -> Option<&Roll> {
        self.roll.as_deref().filter(|roll| !roll.is_over())
    }
}

impl Driver {
    pub(super) fn preview(&self) -> Option<Result<Preview, SelectionError>> {
        let fleet = self.world.fleet.as_ref().filter(|_| self.world.unread.is_empty())?;
        let selection = Selection::make(
            fleet,
            &self.world.cluster,
            &self.setup.scope,
            &self.setup.driver_settings,
            &self.choice,
        );
        Some(selection.map(|mut selection| {
            selection.timings =
                self.log.as_ref().map(|log| log.roll().timings()).unwrap_or_default();
            let specs = selection
                .groups
                .iter()
                .map(|group| (&group.spec.id, group.upgrade.as_ref().map(ToString::to_string)));
            let specs: Vec<_> = specs.collect();
            let mut selected: Vec<_> =
                selection.machines().map(|selected| &selected.instance).collect();
            selected.sort();
            Preview { id: ApprovalId::of((specs, selected, &self.choice)), selection }
        }))
    }

    pub(super) fn offers(&self) -> Vec<Offer> {
        let Some((roll, fleet)) = self.unfinished().zip(self.world.fleet.as_ref()) else {
            return Vec::new();
        };
        offers(roll, fleet, &self.world.cluster, self.setup.clock.now())
    }

    pub(super) fn snapshot(&mut self) -> Snapshot {
        let now = self.setup.clock.now();
        if let Some(fleet) = self.world.fleet.as_ref().filter(|_| self.survey.is_none()) {
            // Once a roll has begun, `--force` must not paint its replacements as outdated.
            let asked = &self.unfinished().map_or(&self.setup.scope, |roll| &roll.scope).criteria;
            let criteria =
                UpdateCriteria { force: asked.force && !self.has_seen_roll, ..asked.clone() };
            self.survey = Some(Arc::new(survey(fleet, &self.world.cluster, &criteria)));
        }
        let unfinished = self.unfinished();
        let shown = self.log.as_ref().filter(|_| self.has_seen_roll);
        let holder = self.lease.as_ref().and_then(|lease| Some((lease, lease.holder.clone()?)));
        let lease_state = match (&self.role, holder) {
            (ProcessRole::Claiming { .. }, _) => LeaseState::Claiming,
            (ProcessRole::Driving(writer), _) if writer.leaving.is_some() => LeaseState::Leaving,
            (ProcessRole::Driving(_), _) => LeaseState::Ours,
            (ProcessRole::Watching, Some((lease, holder)))
                if Some(lease.term) != self.released_term =>
            {
                let timer = &self.following.lease;
                let silent_for = timer.has_run_out(now).then(|| timer.silence(now));
                LeaseState::Theirs { holder, since: timer.held_since().unwrap_or(now), silent_for }
            }
            (ProcessRole::Watching, _) => LeaseState::Vacant,
        };

        let read_at = |backend: &BackendId| {
            (*backend, self.world.group_reads.get(backend).map(|read| read.at))
        };
        Snapshot {
            location: self.setup.location.clone(),
            loaded: self.following.is_open
                && self.world.fleet.is_some()
                && self.world.unread.is_empty(),
            groups: self.survey.clone().unwrap_or_default(),
            data_time: self
                .world
                .group_reads
                .values()
                .map(|read| read.at)
                .chain(self.world.source_errors.values().map(|problem| problem.since))
                .min(),
            backends: self.world.backends().iter().map(read_at).collect(),
            unknown: self.world.unread.union(&self.world.cluster.unreadable).copied().collect(),
            source_errors: self
                .world
                .source_errors
                .iter()
                .map(|(source, problem)| (*source, problem.clone()))
                .collect(),
            roll: shown.map(|log| log.roll().clone()),
            preview: if unfinished.is_some() { None } else { self.preview() },
            driver_settings: unfinished
                .map_or(&self.setup.driver_settings, |roll| &roll.driver_settings)
                .clone(),
            own_mode: self.setup.driver_settings.mode,
            approvals: unfinished
                .map(|roll| approvals(roll, &self.world.cluster))
                .unwrap_or_default(),
            waits: self.waits.clone(),
            offers: self.offers(),
            forecast: self.forecast.clone(),
            remedy_flags: if self.has_driven {
                Vec::new()
            } else {
                self.remedy_flags().unwrap_or_default()
            },
            log: shown.map(|log| log.told().clone()).unwrap_or_default(),
            lease_state,
            plan_step: self.plan_step().cloned(),
            watchers: self.following.watchers.present(now),
            control_request: self.writer().and_then(|writer| writer.control_request.clone()),
            refusal: self.refusal.clone(),
            notice: self.notice.clone(),
            choice: self.choice.clone(),
            details: self.details(),
            is_first_run: self.log.is_none(),
            read_only: self.setup.read_only,
            has_driven: self.has_driven,
            stopped: self.has_ended(),
        }
    }
}
