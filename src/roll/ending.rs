//! Why a driver stopped, and how a roll ended.

use serde::{Deserialize, Serialize};

use crate::fleet::Person;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    Quit,
    Signal(String),
    TerminalLost,
    /// The roll reached a hold or an approval, and no person was there to answer it.
    Unattended,
    HandedOver(Person),
    /// The driver took the roll only for a `drain` or `replace`, which has ended.
    RequestsDone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Complete,
    /// The roll finished, but some machines were skipped or some changes were not undone.
    Partial,
    Aborted,
}
