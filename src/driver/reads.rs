//! The reads that a driver has started, and their results.

use crate::fleet::{BalancerHealth, Group, HookResult, Inspection, Poll};

pub(super) enum ReadResult {
    Groups(Vec<Group>),
    Machine(Box<Inspection>),
    Watches,
    Balancers(Vec<BalancerHealth>),
    Operation(Poll),
    Hook(HookResult),
}
