//! Moves the cursor: by keys, by clicks, and to follow the roll.

use super::{App, Focus, Reaction, TimelineWindow};
use crate::cockpit::{
    roll::selectable::SelectableItem,
    shell::keys::{Action, distance},
};

impl App {
    pub(super) fn follow(&mut self) {
        let held =
            self.snapshot.unfinished().and_then(|roll| roll.hold.as_ref()?.instance.as_ref());
        let machine_run = self.snapshot.unfinished().and_then(|roll| {
            roll.machine_runs().min_by_key(|(_, machine_run)| Some(machine_run.id()) != held)
        });
        if let Some((run, machine_run)) = machine_run {
            let shown = if machine_run.terminated_at().is_some() {
                machine_run.replacement.machine.as_ref()
            } else {
                Some(machine_run.id())
            };
            (self.group, self.instance) = (Some(run.name().clone()), shown.cloned());
            (self.timeline_row, self.stage) = (
                Some((machine_run.id().clone(), Some(machine_run.opened))),
                machine_run.progress.spans.len().saturating_sub(1),
            );
        } else if self.group.is_none() {
            self.group = self
                .snapshot
                .groups
                .iter()
                .find(|group| group.status.is_stale())
                .map(|group| group.name.clone());
        }
    }

    /// What is selected in the pane that has the focus.
    pub fn target(&self) -> Option<SelectableItem> {
        let group = || Some(self.group()?.name.clone());
        match self.focus {
            Focus::Groups => group().map(SelectableItem::Group),
            Focus::Machines => Some(SelectableItem::Machine {
                group: group()?,
                instance: self.instance()?.id.clone(),
            }),
            Focus::Timeline => {
                let rows = self.timeline_rows();
                rows.get(self.selected_row(&rows)).map(|row| row.target(self.stage))
            }
        }
    }

    pub(super) fn select(&mut self, focus: Focus, target: &SelectableItem) {
        let subject = target.subject();
        let machine_run = if let SelectableItem::Stage { machine_run, .. } = target {
            Some(*machine_run)
        } else {
            None
        };
        (self.focus, self.following, self.group) = (focus, false, Some(subject.group));
        if let Some(id) = subject.instance {
            (self.timeline_row, self.instance) = (Some((id.clone(), machine_run)), Some(id));
        }
        if let SelectableItem::Stage { stage, .. } = target {
            let rows = self.timeline_rows();
            let spans = rows
                .get(self.selected_row(&rows))
                .and_then(|row| row.machine_run)
                .map(|machine_run| &machine_run.progress.spans);
            self.stage = spans
                .and_then(|spans| spans.iter().position(|span| span.stage == *stage))
                .unwrap_or(0);
        }
    }

    pub(super) fn navigate(&mut self, action: Action) -> Reaction {
        use Focus::{Groups, Machines, Timeline};
        self.following = false;
        match (action, distance(action), self.focus) {
            (Action::Pane, _, Timeline) if self.shows_all_nodes => self.focus = Machines,
            (Action::PaneBefore, _, Machines) if self.shows_all_nodes => self.focus = Timeline,
            (Action::Left, _, Machines) if self.shows_all_nodes => {}
            (Action::Pane | Action::Right, _, Groups) | (Action::PaneBefore, _, Timeline) => {
                self.focus = Machines
            }
            (Action::Pane | Action::Right, _, Machines) | (Action::PaneBefore, _, Groups) => {
                self.focus = Timeline
            }
            (Action::Pane, _, Timeline) | (Action::PaneBefore | Action::Left, _, Machines) => {
                self.focus = Groups
            }
            (Action::Left | Action::Right, _, Timeline) => {
                let rows = self.timeline_rows();
                let stages = rows
                    .get(self.selected_row(&rows))
                    .and_then(|row| row.machine_run)
                    .map_or(0, |machine_run| machine_run.progress.spans.len());
                let (last, by) =
                    (stages.saturating_sub(1), if action == Action::Left { -1 } else { 1 });
                self.stage = self.stage.min(last).saturating_add_signed(by).min(last);
            }
            (_, Some(by), Groups) => {
                self.group = moved(&self.groups(), self.group(), by).map(|each| each.name.clone())
            }
            (_, Some(by), Machines) => {
                self.instance =
                    moved(&self.instances(), self.instance(), by).map(|each| each.id.clone())
            }
            (_, Some(by), Timeline) => {
                let rows = self.timeline_rows();
                let to =
                    rows.get(self.selected_row(&rows).saturating_add_signed(by)).or(rows.last());
                if let Some((group, key)) = to.map(|row| (row.group.clone(), row.key())) {
                    (self.group, self.instance, self.timeline_row) =
                        (Some(group), Some(key.0.clone()), Some(key));
                    self.timeline_window.end = None;
                }
            }
            _ => {}
        }
        Reaction::Nothing
    }

    fn first_pane(&self) -> Focus {
        if self.shows_all_nodes { Focus::Machines } else { Focus::Groups }
    }

    /// The cursor stays on its machine.
    pub(super) fn toggle_all_nodes(&mut self) -> Reaction {
        if let Some((group, id)) =
            self.machine().map(|(group, each)| (group.name.clone(), each.id.clone()))
        {
            (self.group, self.instance) = (Some(group), Some(id));
        }
        (self.shows_all_nodes, self.focus) = (!self.shows_all_nodes, Focus::Machines);
        Reaction::Nothing
    }

    pub(super) fn go_back(&mut self) -> Reaction {
        if !self.errors.dismiss() && !std::mem::take(&mut self.shows_hint) {
            self.filter.clear();
            (self.focus, self.following, self.timeline_window) =
                (self.first_pane(), true, TimelineWindow::default());
            self.follow();
        }
        Reaction::Nothing
    }
}

fn moved<'a, T>(items: &[&'a T], from: Option<&T>, by: isize) -> Option<&'a T> {
    let position =
        items.iter().position(|item| from.is_some_and(|from| std::ptr::eq(*item, from)))?;
    items.get(position.saturating_add_signed(by)).or(items.last()).copied()
}
