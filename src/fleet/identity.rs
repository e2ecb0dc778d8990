//! The identity that distinguishes two clusters with the same name and region.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{AccountId, ClusterUid};

/// Either part may be unknown. With `--cloudonly` the UID is not read, and the user may not have
/// permission to read it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<AccountId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<ClusterUid>,
}

impl Identity {
    pub fn is_unknown(&self) -> bool {
        *self == Self::default()
    }

    /// This identity, with its unknown parts taken from `fallback`.
    pub fn or(&self, fallback: &Self) -> Self {
        Self {
            account: self.account.clone().or(fallback.account.clone()),
            uid: self.uid.clone().or(fallback.uid.clone()),
        }
    }

    /// Whether the two are certain to be different clusters.
    pub fn differs_from(&self, other: &Self) -> bool {
        fn differ<T: PartialEq>(one: &Option<T>, other: &Option<T>) -> bool {
            one.is_some() && other.is_some() && one != other
        }
        differ(&self.account, &other.account) || differ(&self.uid, &other.uid)
    }

    /// Whether the two are certain to be the same cluster. The same account does not prove that,
    /// because a cluster can be deleted and created again under its old name.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.uid.is_some() && self.uid == other.uid && !self.differs_from(other)
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.account, &self.uid) {
            (Some(account), Some(uid)) => write!(f, "account {account}, kube-system UID {uid}"),
            (Some(account), None) => write!(f, "account {account}"),
            (None, Some(uid)) => write!(f, "kube-system UID {uid}"),
            (None, None) => f.write_str("identity unknown"),
        }
    }
}
