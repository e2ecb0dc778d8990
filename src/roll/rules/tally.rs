//! The capacity of a group's machines, by how they count for `maxUnavailable`.

use std::collections::BTreeSet;

use crate::fleet::InstanceId;

#[derive(Default)]
pub(super) struct Tally {
    pub serving: u32,
    pub unproven: u32,
    pub excused: u32,
    /// The largest weight of one machine.
    pub heaviest: u32,
    /// The machines that the roll has taken out of service.
    pub out: BTreeSet<InstanceId>,
}
