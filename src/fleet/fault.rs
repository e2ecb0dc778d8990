//! Why a call to the cloud or the cluster did not succeed.

use std::{error::Error, io, iter::successors};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{}: {message}", kind.label())]
pub struct Fault {
    pub kind: FaultKind,
    /// The call, and the other side's own words.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    Throttled,
    LoginExpired,
    Denied,
    /// The request never arrived.
    Unreachable,
    /// The request may or may not have been carried out.
    LostReply,
    BrokenWatch,
    /// Someone else wrote first.
    Conflict,
    /// A disruption budget refused an eviction.
    Budget,
    NotFound,
    Rejected,
    ReadOnly,
}

impl Fault {
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}

/// An error, and each of its sources in turn.
pub fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    successors(Some(error), |cause| (*cause).source())
}

pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().map(ToString::to_string).unwrap_or_default()
}

/// Such a request is known not to have arrived.
pub fn is_refused_connection(error: &(dyn Error + 'static)) -> bool {
    causes(error)
        .filter_map(<dyn Error>::downcast_ref::<io::Error>)
        .any(|io| io.kind() == io::ErrorKind::ConnectionRefused)
}

impl FaultKind {
    /// Whether the same call may succeed later with nobody's help.
    pub fn is_transient(self) -> bool {
        !matches!(self, Self::LoginExpired | Self::Denied | Self::Rejected | Self::ReadOnly)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Throttled => "throttled",
            Self::LoginExpired => "login missing or expired",
            Self::Denied => "permission denied",
            Self::Unreachable => "unreachable",
            Self::LostReply => "reply lost",
            Self::BrokenWatch => "watch broken",
            Self::Conflict => "conflicting write",
            Self::Budget => "refused by a disruption budget",
            Self::NotFound => "not found",
            Self::Rejected => "rejected",
            Self::ReadOnly => "read-only",
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::Throttled => "Raise --poll-interval, or stop other heavy users of this API.",
            Self::LoginExpired => {
                "Log in (for example with `aws sso login` or `az login`), or choose another --profile or --context."
            }
            Self::Denied => "Grant this permission; docs/permissions.md lists all that are needed.",
            Self::Unreachable | Self::LostReply | Self::BrokenWatch => {
                "Check the network or VPN, and that --context and --region are the right ones."
            }
            Self::Conflict => "Stop whatever else is changing this object.",
            Self::Budget => "Add a healthy replica or relax the budget.",
            Self::NotFound => "Check that it exists, and that --state-namespace is right.",
            Self::Rejected => "Correct what the message names.",
            Self::ReadOnly => "Start again without --read-only.",
        }
    }
}
