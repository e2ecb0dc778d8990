//! A `drain` or `replace` that is not in the journal yet.

use jiff::Timestamp;

use crate::{
    fleet::{NodeRef, Person},
    roll::NodeRequest,
    session::TakeOver,
};

#[derive(Clone)]
pub(super) struct OwnRequest {
    pub request: NodeRequest,
    pub take_over: Option<TakeOver>,
    /// The Nodes that this process has cordoned and marked, or is about to.
    pub nodes: Vec<NodeRef>,
    pub step: RequestStep,
}

#[derive(Clone, Copy)]
pub(super) enum RequestStep {
    New,
    Cordoning,
    Cordoned,
    /// It is in the inbox, for the driver of this lease term.
    Sent {
        term: i32,
        at: Timestamp,
    },
    /// This process has tried to become the driver.
    Claimed,
}

/// A partner's request, which waits until the watch shows the partner's mark on its Nodes.
pub(super) struct PartnerRequest {
    pub request: NodeRequest,
    pub by: Person,
    pub until: Timestamp,
}
