//! The order of the rows in the lists.

use std::cmp::Reverse;

use crate::fleet::{InstanceStatus, Status, UsageByNode, Version};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sort {
    /// Groups by role, and machines as the cloud lists them.
    #[default]
    Usual,
    Name,
    Status,
    Zone,
    Age,
    Version,
    Pods,
    Cpu,
    Memory,
}

/// In the order in which the key goes through them, each with the text for a pane's title.
const ALL: [(Sort, &str); 9] = [
    (Sort::Usual, ""),
    (Sort::Name, " · by name"),
    (Sort::Status, " · by status"),
    (Sort::Zone, " · by zone"),
    (Sort::Age, " · by age"),
    (Sort::Version, " · by version"),
    (Sort::Pods, " · by pods"),
    (Sort::Cpu, " · by CPU"),
    (Sort::Memory, " · by memory"),
];

impl Sort {
    pub fn words(self) -> &'static str {
        ALL[self as usize].1
    }

    pub(super) fn next(self) -> Self {
        ALL[(self as usize + 1) % ALL.len()].0
    }

    pub(super) fn depends_on_pods(self) -> bool {
        matches!(self, Self::Pods | Self::Cpu | Self::Memory)
    }

    /// The oldest, the least healthy and the fullest come first.
    pub(super) fn apply<'a, T>(
        self,
        rows: &mut [T],
        machine: impl Fn(&T) -> &'a InstanceStatus,
        usage: &UsageByNode,
    ) {
        let usage =
            |row: &T| machine(row).node.as_ref().map(|node| usage.of(node)).unwrap_or_default();
        let per_mille = |part: i128, whole: i128| Reverse((part * 1000).checked_div(whole));
        match self {
            Self::Usual => {}
            Self::Name => rows.sort_by_key(|row| (&machine(row).node, &machine(row).id)),
            Self::Status => rows.sort_by_key(|row| {
                (
                    machine(row).ready == Some(true),
                    machine(row).health.worst().is_none(),
                    urgency(machine(row).status),
                )
            }),
            Self::Zone => rows.sort_by_key(|row| &machine(row).zone),
            Self::Age => {
                rows.sort_by_key(|row| (machine(row).created.is_none(), machine(row).created))
            }
            Self::Version => rows.sort_by_cached_key(|row| {
                machine(row).kubelet_version.as_ref().and_then(|it| it.parse::<Version>().ok())
            }),
            Self::Pods => rows.sort_by_cached_key(|row| Reverse(usage(row).pods)),
            Self::Cpu => rows.sort_by_cached_key(|row| {
                per_mille(usage(row).requested.cpu, machine(row).allocatable.cpu)
            }),
            Self::Memory => rows.sort_by_cached_key(|row| {
                per_mille(usage(row).requested.memory, machine(row).allocatable.memory)
            }),
        }
    }
}

pub(super) fn urgency(status: Status) -> (bool, bool) {
    (status != Status::Unknown, !status.is_stale())
}
