//! Why a call to the cloud or the cluster did not succeed.

use std::{error::Error, io, iter::successors};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{}: {message}", kind.label())]
pub struct Fault {
    pub kind: FaultKind,
    /// Names the call, and quotes the error that the server returned.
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
    /// Someone else changed the object first.
    Conflict,
    /// A PDB refused an eviction.
    Budget,
    /// An admission webhook or policy refused an eviction. It may allow it later.
    Admission,
    NotFound,
    Rejected,
    ReadOnly,
}

impl Fault {
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}

/// Returns the error, followed by each error in its chain of sources.
pub fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    successors(Some(error), |cause| (*cause).source())
}

pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().map(ToString::to_string).unwrap_or_default()
}

/// Returns true if the connection was refused, which proves that the request never arrived.
pub fn is_refused_connection(error: &(dyn Error + 'static)) -> bool {
    causes(error)
        .filter_map(<dyn Error>::downcast_ref::<io::Error>)
        .any(|io| io.kind() == io::ErrorKind::ConnectionRefused)
}

impl FaultKind {
    /// Returns true if the same call may succeed later without anyone fixing anything.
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
            Self::Budget => "refused by a PDB",
            Self::Admission => "refused by an admission webhook or policy",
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
            Self::Denied => {
                "Grant this permission. docs/permissions.md lists all the permissions that rollcage needs."
            }
            Self::Unreachable | Self::LostReply | Self::BrokenWatch => {
                "Check the network or VPN, and that --context and --region are the right ones."
            }
            Self::Conflict => "Stop whatever else is changing this object.",
            Self::Budget => "Add a healthy replica.",
            Self::Admission => "Check the operator that runs the webhook.",
            Self::NotFound => "Check that it exists, and that --state-namespace is right.",
            Self::Rejected => "Fix the cause of this error.",
            Self::ReadOnly => "Start again without --read-only.",
        }
    }
}
