//! The order of the rows in the lists.

use crate::fleet::Status;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sort {
    /// Groups by role, and machines as the cloud lists them.
    #[default]
    Usual,
    Name,
    Status,
    Zone,
}

impl Sort {
    /// Returns the text to add to a pane's title.
    pub fn words(self) -> &'static str {
        match self {
            Self::Usual => "",
            Self::Name => " · by name",
            Self::Status => " · by status",
            Self::Zone => " · by zone",
        }
    }

    pub(super) fn next(self) -> Self {
        match self {
            Self::Usual => Self::Name,
            Self::Name => Self::Status,
            Self::Status => Self::Zone,
            Self::Zone => Self::Usual,
        }
    }
}

pub(super) fn urgency(status: Status) -> (bool, bool) {
    (status != Status::Unknown, !status.is_stale())
}
