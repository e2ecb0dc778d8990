//! A cluster in a few words: its drift, its health and its unfinished roll.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::{
    cluster::Lease,
    fleet::{GroupHealth, GroupStatus, Person, RollId, Status, count},
    roll::Roll,
};

/// One read cannot show whether a lease is still renewed. So it is compared with this computer's clock,
/// with a margin far above any usual difference between clocks.
const LEASE_IS_ABANDONED_AFTER: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RollState {
    Running,
    Paused,
    Hold,
    Aborting,
    Stopped,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RollStatus {
    pub id: RollId,
    pub state: RollState,
    /// The last driver, who may have stopped.
    pub driver: Person,
    pub has_driver: bool,
    pub done: usize,
    pub total: usize,
    /// Who has paused the roll, or the headline of its hold.
    pub detail: Option<String>,
}

impl RollStatus {
    pub fn of(roll: &Roll, lease: Option<&Lease>, now: Timestamp) -> Self {
        let is_held = |lease: &Lease| {
            lease.holder.is_some() && now.duration_since(lease.renewed) < LEASE_IS_ABANDONED_AFTER
        };
        let has_driver = roll.stopped.is_none()
            && (roll.driver_settings.cloud_only || lease.is_some_and(is_held));
        let (state, detail) = match (&roll.hold, &roll.paused_by) {
            (Some(hold), _) => (RollState::Hold, Some(hold.headline.clone())),
            (_, Some(by)) => (RollState::Paused, Some(format!("by {by}"))),
            _ if !has_driver => (RollState::Stopped, None),
            _ if roll.aborting => (RollState::Aborting, None),
            _ => (RollState::Running, None),
        };
        let (progress, driver) = (roll.progress(), roll.driver_settings.driver.clone());
        Self {
            id: roll.id.clone(),
            state,
            driver,
            has_driver,
            done: progress.done,
            total: progress.total,
            detail,
        }
    }

    /// Such as `paused at 2/5, ann drives`.
    pub fn in_brief(&self) -> String {
        self.described("")
    }

    /// Also says who has paused it, or why it holds.
    pub fn in_full(&self) -> String {
        match (self.state, &self.detail) {
            (RollState::Paused, Some(by)) => self.described(&format!(" {by}")),
            (_, Some(headline)) => format!("{}: {headline}", self.in_brief()),
            (_, None) => self.in_brief(),
        }
    }

    fn described(&self, by: &str) -> String {
        let state = match self.state {
            RollState::Running => "running",
            RollState::Paused => "paused",
            RollState::Hold => "on hold",
            RollState::Aborting => "aborting",
            RollState::Stopped => "stopped",
        };
        let driver = if self.has_driver {
            format!("{} drives", self.driver)
        } else {
            "no driver".to_owned()
        };
        format!("{state}{by} at {}/{}, {driver}", self.done, self.total)
    }
}

#[derive(Clone, Debug)]
pub struct ClusterSummary {
    pub machines: usize,
    pub outdated: usize,
    pub unknown: usize,
    /// True also if a group with no machines needs an update.
    pub has_drift: bool,
    pub health: GroupHealth,
    /// `Err` if the journal cannot be read.
    pub roll: Result<Option<RollStatus>, String>,
    /// What could not be read, and what is wrong with the settings.
    pub warnings: Vec<String>,
}

impl ClusterSummary {
    pub fn of(
        groups: &[GroupStatus],
        roll: Result<Option<RollStatus>, String>,
        warnings: Vec<String>,
    ) -> Self {
        let sum = |of: fn(&GroupStatus) -> usize| groups.iter().map(of).sum();
        Self {
            machines: sum(|group| group.instances.len()),
            outdated: sum(|group| group.count(Status::is_stale)),
            unknown: sum(|group| group.count(|status| status == Status::Unknown)),
            has_drift: groups.iter().any(|group| group.status.is_stale()),
            health: GroupHealth {
                not_ready: sum(|group| group.health.not_ready),
                without_node: sum(|group| group.health.without_node),
                under_pressure: sum(|group| group.health.under_pressure),
                cordoned: sum(|group| group.health.cordoned),
            },
            roll,
            warnings,
        }
    }

    pub fn drift_in_brief(&self) -> String {
        let Self { machines, outdated, unknown, .. } = *self;
        match (outdated, unknown) {
            (0, _) if self.has_drift => "an empty group is outdated".to_owned(),
            (0, 0) => format!("{} current", count(machines, "machine")),
            (0, _) => format!("{unknown}/{machines} unknown"),
            (_, 0) => format!("{outdated}/{machines} outdated"),
            _ => format!("{outdated}/{machines} outdated, {unknown} unknown"),
        }
    }

    pub fn health_in_brief(&self) -> String {
        Some(self.health.troubles().join(", "))
            .filter(|it| !it.is_empty())
            .unwrap_or("ok".to_owned())
    }

    pub fn roll_in_brief(&self) -> String {
        match &self.roll {
            Ok(roll) => roll.as_ref().map_or("none".to_owned(), RollStatus::in_brief),
            Err(_) => "unknown".to_owned(),
        }
    }
}
