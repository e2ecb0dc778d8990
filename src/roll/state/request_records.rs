//! What a roll keeps about the `drain` and `replace` requests that have joined it.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    fleet::InstanceId,
    roll::{Options, request::RequestId},
};

#[derive(Clone, Debug, Default)]
pub struct Requests {
    /// The machines of each request, or why it was refused.
    pub(super) answers: BTreeMap<RequestId, Result<Vec<InstanceId>, String>>,
    /// The drains that joined the roll. Each has its own options, and is independent of the roll's
    /// holds, because the person who asked for it may not be the one who can answer them.
    pub drains: BTreeMap<InstanceId, AddedDrain>,
}

impl Requests {
    pub fn is_used(&self) -> bool {
        !self.answers.is_empty()
    }
}

#[derive(Clone, Debug)]
pub struct AddedDrain {
    pub options: Arc<Options>,
    /// A pause from before the request does not stop the drain.
    pub(super) was_paused_since: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RequestState {
    Refused(String),
    InProgress,
    /// Each machine that was not finished, with the reason.
    Ended(Vec<String>),
}
