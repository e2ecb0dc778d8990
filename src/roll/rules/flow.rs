//! How a rule says that something must happen before it can go on.
//!
//! Rules are chains of preconditions joined by `?`. Each looks at the state and the world as they
//! are now, so the same chain serves a first attempt, a retry and a resume.

use jiff::{SignedDuration, Timestamp};

use crate::{
    fleet::{BackendId, GroupRef, InstanceId, Operation, span},
    roll::{Cause, Effect, Event, Reason},
};

/// Nothing is decided on a read of the fleet that began longer ago.
pub const FLEET_USABLE_FOR: SignedDuration = SignedDuration::from_secs(90);
/// A request that destroys a machine leaves within this long of the start of its direct read.
pub const INSPECTION_USABLE_FOR: SignedDuration = SignedDuration::from_secs(8);

pub type Flow<T = ()> = Result<T, Box<Need>>;

#[derive(Debug)]
pub enum Need {
    Record(Event),
    Act(Vec<Write>),
    Read(ReadRequest),
    /// `meanwhile` is a read to repeat while waiting.
    Wait {
        wait: Wait,
        meanwhile: Option<ReadRequest>,
    },
    Hold {
        cause: Cause,
        wait: Wait,
        remedy: String,
    },
    /// Nothing to do or to say: a person, or another lane, is next.
    Idle,
}

#[derive(Debug)]
pub struct Write {
    pub effect: Effect,
    /// After this, the reads that it was decided on are too old, and its request must not leave.
    pub send_by: Timestamp,
}

/// A read that a rule needs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReadRequest {
    Groups(BackendId),
    Machine(InstanceId),
    /// Proof that the watches have missed nothing.
    Watches,
    Balancers(BackendId, GroupRef),
    /// Of the write that this record announced.
    Operation(BackendId, u64, Operation),
    /// One of the user's gates, by name.
    Hook(InstanceId, String),
}

impl ReadRequest {
    /// A read that takes this long has failed, as its answer is too old when it arrives.
    pub fn usable_for(&self) -> Option<SignedDuration> {
        match self {
            Self::Groups(_) => Some(FLEET_USABLE_FOR),
            Self::Machine(_) => Some(INSPECTION_USABLE_FOR),
            _ => None,
        }
    }
}

/// What the roll is waiting for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wait {
    pub instance: Option<InstanceId>,
    pub headline: String,
    pub detail: String,
    pub reason: Option<Reason>,
    /// A command to copy.
    pub fix: Option<String>,
    /// Something is in the way, as opposed to under way.
    pub blocked: bool,
    /// A call that is about to return, and so not worth a line of output.
    pub fleeting: bool,
    /// When it is expected to end by itself.
    pub until: Option<Timestamp>,
    /// When it turns into a hold.
    pub deadline: Option<Timestamp>,
    /// When the read began that it rests on, if that is made only on demand.
    pub(super) read_began: Option<Timestamp>,
    /// When the rules are to be asked again.
    pub(super) recheck: Option<Timestamp>,
}

impl Wait {
    pub fn sentence(&self) -> String {
        format!("Waiting{} {}", if self.blocked { ":" } else { " for" }, self.headline)
    }

    /// The detail, and how long there is to go.
    pub fn particulars(&self, now: Timestamp) -> String {
        let ends = self
            .until
            .filter(|until| *until > now)
            .map(|until| format!("{} to go.", span(until.duration_since(now))));
        let holds = self
            .deadline
            .map(|deadline| format!("Holds in {}.", span(deadline.duration_since(now))));
        match ends.or(holds) {
            Some(time) if self.detail.is_empty() => time,
            // Outside text may lack its full stop.
            Some(time) => format!("{}. {time}", self.detail.trim_end_matches(['.', ' '])),
            None => self.detail.trim().to_owned(),
        }
    }

    pub(super) fn on(headline: impl Into<String>) -> Self {
        Self { headline: headline.into(), ..Self::default() }
    }

    pub(super) fn on_call(effect: &Effect) -> Self {
        Self { fleeting: true, ..Self::on(format!("the call to {effect}")) }
    }

    pub(super) fn blocked(headline: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { blocked: true, ..Self::on(headline).detail(detail) }
    }

    pub(super) fn detail(self, detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), ..self }
    }

    pub(super) fn because(self, reason: Reason) -> Self {
        Self { reason: Some(reason), ..self }
    }

    pub(super) fn read_began(self, time: Timestamp) -> Self {
        Self { read_began: Some(time), ..self }
    }

    pub(super) fn fix(self, fix: Option<String>) -> Self {
        Self { fix, ..self }
    }

    pub(super) fn while_reading<T>(self, read_request: ReadRequest) -> Flow<T> {
        need(Need::Wait { wait: self, meanwhile: Some(read_request) })
    }

    pub(super) fn until(self, until: Timestamp) -> Self {
        Self { until: Some(until), recheck: Some(until), ..self }
    }

    pub(super) fn recheck(self, at: Timestamp) -> Self {
        Self { recheck: Some(at), ..self }
    }

    pub(super) fn stay<T>(self) -> Flow<T> {
        need(Need::Wait { wait: self, meanwhile: None })
    }

    pub(super) fn hold<T>(self, cause: Cause, remedy: impl Into<String>) -> Flow<T> {
        need(Need::Hold { cause, wait: self, remedy: remedy.into() })
    }
}

pub fn need<T>(need: Need) -> Flow<T> {
    Err(Box::new(need))
}

pub fn record<T>(event: Event) -> Flow<T> {
    need(Need::Record(event))
}
