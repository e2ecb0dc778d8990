//! A `drain` or `replace` that a person asks for, possibly while a roll is unfinished.

use serde::{Deserialize, Serialize};

use super::{options::Options, scope::Scope};
use crate::fleet::NodeUid;

/// Lets the process that asked find the answer in the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RequestId(u32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeRequest {
    pub id: RequestId,
    /// Its goal is `Drain` or `Replace`.
    pub scope: Scope,
    /// The flags and settings of the person who asks.
    pub options: Options,
    /// The Nodes that were not cordoned until the request was made.
    pub cordoned: Vec<NodeUid>,
}

impl NodeRequest {
    pub fn new(scope: Scope, options: Options) -> Self {
        Self { id: RequestId(fastrand::u32(..)), scope, options, cordoned: Vec::new() }
    }
}
