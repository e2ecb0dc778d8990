//! The capacity of a group's machines, by how they count for `maxUnavailable`.

#[derive(Clone, Copy)]
pub(super) struct Tally {
    pub serving: u32,
    pub unproven: u32,
    pub excused: u32,
    /// The largest weight of one machine.
    pub heaviest: u32,
}
