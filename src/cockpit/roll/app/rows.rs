//! The rows of the lists of groups and machines, and the selected one of each.

use std::sync::Arc;

use super::{
    App, Entry, Overlay,
    row_order::{Filter, RowOrder},
};
use crate::fleet::{GroupStatus, InstanceStatus, Match, Matches};

pub type MachineRow<'a> = (&'a GroupStatus, &'a InstanceStatus);

impl App {
    pub fn filter(&self) -> Filter {
        Filter::of(&self.filter)
    }

    /// What the driver has found for the filter. While the user types, the answer to the previous text is
    /// used, so that the lists do not flicker.
    pub fn matches(&self) -> Option<&Arc<Matches>> {
        let (text, is_typing) =
            (self.filter().text, matches!(self.overlay, Some(Overlay::Typing(Entry::Filter, _))));
        self.snapshot
            .answers
            .matches
            .as_ref()
            .filter(|it| !text.is_empty() && (is_typing || it.text == text))
    }

    /// The pod or label for which the machine passes the filter.
    pub fn match_of(&self, (group, each): MachineRow) -> Option<&Match> {
        let found = self.matches()?.nodes.get(each.node.as_ref()?)?;
        (matches!(found, Match::Pod(_)) || !self.filter().is_in_row(group, each)).then_some(found)
    }

    fn order(&self) -> Arc<RowOrder> {
        let (filter, matches, mut order) =
            (self.filter(), self.matches(), self.row_order.borrow_mut());
        if !order.is_for(&self.snapshot, &filter, matches, self.sort) {
            *order = Arc::new(RowOrder::of(&self.snapshot, filter, matches, self.sort));
        }
        order.clone()
    }

    pub fn groups(&self) -> Vec<&GroupStatus> {
        self.order().groups.iter().map(|group| &self.snapshot.groups[*group]).collect()
    }

    pub fn group(&self) -> Option<&GroupStatus> {
        if self.shows_all_nodes {
            return self.machine().map(|(group, _)| group);
        }
        let groups = self.groups();
        groups
            .iter()
            .find(|group| Some(&group.name) == self.group.as_ref())
            .or(groups.first())
            .copied()
    }

    /// The machines that pass the filter, of one group or of all.
    pub fn machines_of(&self, only: Option<&GroupStatus>) -> Vec<MachineRow<'_>> {
        let (order, groups) = (self.order(), &self.snapshot.groups);
        let rows = order
            .machines
            .iter()
            .map(|(group, index)| (&groups[*group], &groups[*group].instances[*index]));
        rows.filter(|(group, _)| only.is_none_or(|only| std::ptr::eq(*group, only))).collect()
    }

    /// The rows of the table of Nodes.
    pub fn machines(&self) -> Vec<MachineRow<'_>> {
        self.machines_of(if self.shows_all_nodes { None } else { self.group() })
    }

    pub fn machine(&self) -> Option<MachineRow<'_>> {
        let rows = self.machines();
        rows.iter()
            .find(|(_, each)| Some(&each.id) == self.instance.as_ref())
            .or(rows.first())
            .copied()
    }

    pub fn instances(&self) -> Vec<&InstanceStatus> {
        self.machines().into_iter().map(|(_, each)| each).collect()
    }

    pub fn instance(&self) -> Option<&InstanceStatus> {
        self.machine().map(|(_, each)| each)
    }

    /// Moves the cursor to a machine that has the text in its own row, unless it is on one. So a key that
    /// follows `/batch` acts on the group `batch`, and not on a Node that runs a pod of that name.
    pub(super) fn prefer_match_in_row(&mut self) {
        let filter = self.filter();
        let is_in_row = |(group, each): &MachineRow| filter.is_in_row(group, each);
        let rows = self.machine().into_iter().chain(self.machines_of(None));
        let found = rows.filter(|_| !filter.is_inverted && !filter.text.is_empty()).find(is_in_row);
        if let Some((group, id)) = found.map(|(group, each)| (group.name.clone(), each.id.clone()))
        {
            (self.group, self.instance, self.following) = (Some(group), Some(id), false);
        }
    }
}
