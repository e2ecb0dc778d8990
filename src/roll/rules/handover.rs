//! A hand-over. The other rules see its two groups as one, and these say which of them a write is for.

use std::collections::BTreeSet;

use super::{
    GroupRules,
    flow::{Flow, Wait, record},
};
use crate::{
    fleet::{GroupRef, Instance, InstanceId, Process},
    roll::{Cause, Event, GroupChange, GroupSizes, Limit, handover},
};

impl<'a> GroupRules<'a> {
    /// The rules for one of the real groups. Without a hand-over, that is the group itself.
    fn only(&self, which: &GroupRef) -> Self {
        Self {
            group: self
                .fleet
                .group(&which.id)
                .filter(|_| self.run.selection.sibling.is_some())
                .unwrap_or(self.group),
            ..*self
        }
    }

    /// The rules for the group in which new machines are launched.
    pub(super) fn growing(&self) -> Self {
        self.only(self.run.selection.growing())
    }

    pub(super) fn each_group(&self) -> impl Iterator<Item = Self> {
        self.run.selection.references().map(|which| self.only(which))
    }

    pub(super) fn home_of(&self, machine: &InstanceId) -> Self {
        self.each_group().find(|it| it.group.instance(machine).is_some()).unwrap_or(*self)
    }

    /// The group that `change` writes to.
    pub(super) fn reference(&self) -> &'a GroupRef {
        let selection = &self.run.selection;
        selection.sibling.as_ref().filter(|it| it.id == self.group.id).unwrap_or(&selection.group)
    }

    pub(super) fn suspended_by_roll(&self) -> &'a BTreeSet<Process> {
        self.run.suspended_on(&self.reference().name)
    }

    /// True for the group that a hand-over empties.
    pub(super) fn is_handed_over(&self) -> bool {
        self.reference() != self.run.selection.growing()
    }

    /// The sizes that a hand-over sets are meant to stay, so EKS must have them. A lower target only cancels
    /// launches, which the Auto Scaling group can do while they are suspended.
    pub(super) fn addressed(&self, change: GroupChange) -> GroupChange {
        let stays = matches!(change, GroupChange::SetLimit { .. })
            || matches!(change, GroupChange::Resize { from, to } if to > from);
        if stays && self.run.selection.sibling.is_some() {
            GroupChange::ThroughEks { change: Box::new(change) }
        } else {
            change
        }
    }

    /// The sibling's size once the queued machines have moved too, so that its maximum is raised only once.
    pub(super) fn size_after_handover(&self) -> u32 {
        let to_come = self.run.waiting().count() as u32 + 1;
        self.run.selection.sibling.as_ref().map_or(0, |_| self.group.target + to_come)
    }

    /// An autoscaler can add machines to the group that is being emptied. They are handed over too.
    pub(super) fn why_handed_over(&self, newcomer: &Instance) -> Option<String> {
        (self.home_of(&newcomer.id).is_handed_over() && !self.run.is_narrow)
            .then(|| handover::reason(self.growing().group))
    }

    /// The machines that a hand-over should take next: those in the zone of a surge machine that is waiting,
    /// or else in the fullest zone, which keeps the zones even in case of an abort.
    pub(super) fn machines_in_next_zone(&self) -> Option<BTreeSet<&'a InstanceId>> {
        self.run.selection.sibling.as_ref()?;
        let old = self.only(&self.run.selection.group).group;
        let waiting = || old.members().filter(|each| self.run.machine_run(&each.id).is_none());
        let fullest = || {
            old.zones.iter().max_by_key(|zone| waiting().filter(|each| each.zone == **zone).count())
        };
        let zone = self.unassigned_surge().next().map(|surge| &surge.zone).or_else(fullest)?;
        Some(waiting().filter(|each| each.zone == *zone).map(|each| &each.id).collect())
    }

    pub(super) fn check_sibling_exists(&self) -> Flow {
        let sibling = self.run.selection.sibling.as_ref().filter(|_| !self.run.dropped);
        let Some(gone) = sibling.filter(|it| self.fleet.group(&it.id).is_none()) else {
            return Ok(());
        };
        Wait::blocked(format!("group {} is gone", gone.name), format!("It was to take over from {}.", self.run.name()))
            .hold(Cause::GroupUnfit, "Check that you are still logged in to the right account. If you are, skip the group or abort.")
    }

    /// Moves each limit back as far as the new sizes allow, resumes the processes, and ends the group.
    pub(super) fn close_handover(&self) -> Flow {
        let run = self.run;
        for (&limit, &(original, written)) in &run.to_undo.limits {
            let rules =
                if limit == Limit::Max { self.growing() } else { self.only(&run.selection.group) };
            let (present, to) = match limit {
                Limit::Max => {
                    (rules.group.max, original.max(rules.group.target).max(rules.group.min))
                }
                Limit::Min => (rules.group.min, original.min(rules.group.target)),
            };
            if present == written && to != written {
                return rules.change(GroupChange::SetLimit { limit, from: written, to });
            }
        }
        for rules in self.each_group() {
            let is_ours = rules.suspended_by_roll().contains(&Process::ZoneRebalance);
            if let Some(zone) = rules.group.overfull_zone().filter(|_| is_ours) {
                return record(Event::ZonesLeftUneven {
                    group: rules.reference().name.clone(),
                    zone: zone.to_owned(),
                });
            }
            rules.suspended_by_roll().iter().try_for_each(|process| rules.resume(*process))?;
        }
        let group = run.name().clone();
        if run.sizes_left.is_empty() {
            return record(Event::SizesLeft {
                group,
                sizes: self.each_group().map(|it| GroupSizes::of(it.group)).collect(),
            });
        }
        record(Event::GroupEnded { group })
    }
}
