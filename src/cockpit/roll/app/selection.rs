//! The rows of the timeline, and the keys that move the cursor and the timeline.

use jiff::{SignedDuration, Timestamp};

use super::{App, Focus, Reaction, TimelineWindow};
use crate::{
    cockpit::{
        roll::selectable::SelectableItem,
        shell::keys::{Action, distance},
    },
    fleet::{GroupName, InstanceId, NodeName, UpdateStep},
    roll::MachineRun,
};

const CLOSEST_ZOOM: SignedDuration = SignedDuration::from_secs(30);
const WIDEST_ZOOM: SignedDuration = SignedDuration::from_hours(24 * 7);

/// A row of the timeline.
#[derive(Clone, Copy)]
pub struct TimelineRow<'a> {
    pub group: &'a GroupName,
    pub instance: &'a InstanceId,
    pub node: Option<&'a NodeName>,
    pub machine_run: Option<&'a MachineRun>,
    /// For a machine that has no machine run: its state ("queued" or "skipped"), and the reason.
    pub queue_status: (&'static str, &'a str),
    /// When the machine reached that state, if EKS is updating its group.
    pub since: Option<Timestamp>,
}

impl TimelineRow<'_> {
    fn key(&self) -> (InstanceId, Option<u64>) {
        (self.instance.clone(), self.machine_run.map(|machine_run| machine_run.opened))
    }

    /// Returns the stage with this index, or the last stage if there are fewer. Returns the machine
    /// itself if no stage has started.
    pub fn target(&self, stage: usize) -> SelectableItem {
        let (group, instance) = (self.group.clone(), self.instance.clone());
        match self.machine_run.and_then(|machine_run| {
            Some((
                machine_run.opened,
                machine_run.progress.spans.get(stage).or(machine_run.progress.spans.last())?,
            ))
        }) {
            Some((machine_run, span)) => {
                SelectableItem::Stage { group, instance, machine_run, stage: span.stage }
            }
            None => SelectableItem::Machine { group, instance },
        }
    }
}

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
            (self.track, self.stage) = (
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

    /// Returns the timeline's rows in order: ended machine runs, active machine runs, queued
    /// machines, and skipped machines.
    pub fn tracks(&self) -> Vec<TimelineRow<'_>> {
        let next = self.snapshot.preview.iter().flatten().map(|preview| &preview.selection);
        let roll = self.snapshot.roll.as_deref().filter(|_| self.snapshot.choice.marked.is_empty());
        let Some(roll) = roll else {
            let selected = next
                .flat_map(|selection| &selection.groups)
                .flat_map(|part| part.machines.iter().map(move |selected| (part, selected)));
            return selected
                .map(|(part, selected)| TimelineRow {
                    group: &part.group.name,
                    instance: &selected.instance,
                    node: selected.node.as_ref(),
                    machine_run: None,
                    queue_status: ("queued", &selected.reason),
                    since: None,
                })
                .collect();
        };
        let mut machine_runs: Vec<_> = roll
            .all_machine_runs()
            .filter(|(_, machine_run)| {
                machine_run.result.is_none() || !machine_run.progress.spans.is_empty()
            })
            .collect();
        machine_runs
            .sort_by_key(|(_, machine_run)| (machine_run.result.is_none(), machine_run.opened));
        let machine_runs = machine_runs.into_iter().map(|(run, machine_run)| TimelineRow {
            group: run.name(),
            instance: machine_run.id(),
            node: machine_run.selected.node.as_ref(),
            machine_run: Some(machine_run),
            queue_status: ("", ""),
            since: None,
        });
        let queued = roll.groups.iter().flat_map(|run| {
            run.waiting().map(|selected| TimelineRow {
                group: run.name(),
                instance: &selected.instance,
                node: selected.node.as_ref(),
                machine_run: None,
                queue_status: ("queued", &selected.reason),
                since: None,
            })
        });
        let left = roll.skipped.iter().map(|left| TimelineRow {
            group: &left.group,
            instance: &left.instance,
            node: None,
            machine_run: None,
            queue_status: ("skipped", &left.reason),
            since: None,
        });
        let by_eks =
            roll.groups.iter().filter(|run| !run.machine_runs.is_empty()).flat_map(|run| {
                let mut steps: Vec<_> = run.delegated.steps.iter().collect();
                steps.sort_by_key(|(_, (step, at))| {
                    (*step != UpdateStep::Draining, std::cmp::Reverse(*at))
                });
                steps.into_iter().map(|(instance, (step, at))| TimelineRow {
                    group: run.name(),
                    instance,
                    node: None,
                    machine_run: None,
                    queue_status: (step.word(), "EKS"),
                    since: Some(*at),
                })
            });
        machine_runs.chain(by_eks).chain(queued).chain(left).collect()
    }

    /// Returns the index of the selected row in `tracks`.
    pub fn track(&self, tracks: &[TimelineRow]) -> usize {
        let Some((id, machine_run)) = &self.track else { return 0 };
        let exact = tracks.iter().position(|each| {
            each.instance == id
                && each.machine_run.map(|machine_run| machine_run.opened) == *machine_run
        });
        exact.or_else(|| tracks.iter().rposition(|each| each.instance == id)).unwrap_or(0)
    }

    /// What is selected in the pane that has the focus.
    pub fn target(&self) -> Option<SelectableItem> {
        let group = || Some(self.group()?.name.clone());
        match self.focus {
            Focus::Groups => group().map(SelectableItem::Group),
            Focus::Instances => Some(SelectableItem::Machine {
                group: group()?,
                instance: self.instance()?.id.clone(),
            }),
            Focus::Timeline => {
                let tracks = self.tracks();
                tracks.get(self.track(&tracks)).map(|track| track.target(self.stage))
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
            (self.track, self.instance) = (Some((id.clone(), machine_run)), Some(id));
        }
        if let SelectableItem::Stage { stage, .. } = target {
            let tracks = self.tracks();
            let spans = tracks
                .get(self.track(&tracks))
                .and_then(|track| track.machine_run)
                .map(|machine_run| &machine_run.progress.spans);
            self.stage = spans
                .and_then(|spans| spans.iter().position(|span| span.stage == *stage))
                .unwrap_or(0);
        }
    }

    pub(super) fn navigate(&mut self, action: Action) -> Reaction {
        use Focus::{Groups, Instances, Timeline};
        self.following = false;
        match (action, distance(action), self.focus) {
            (Action::Pane, _, Timeline) if self.shows_all_nodes => self.focus = Instances,
            (Action::PaneBefore, _, Instances) if self.shows_all_nodes => self.focus = Timeline,
            (Action::Left, _, Instances) if self.shows_all_nodes => {}
            (Action::Pane | Action::Right, _, Groups) | (Action::PaneBefore, _, Timeline) => {
                self.focus = Instances
            }
            (Action::Pane | Action::Right, _, Instances) | (Action::PaneBefore, _, Groups) => {
                self.focus = Timeline
            }
            (Action::Pane, _, Timeline) | (Action::PaneBefore | Action::Left, _, Instances) => {
                self.focus = Groups
            }
            (Action::Left | Action::Right, _, Timeline) => {
                let tracks = self.tracks();
                let stages = tracks
                    .get(self.track(&tracks))
                    .and_then(|track| track.machine_run)
                    .map_or(0, |machine_run| machine_run.progress.spans.len());
                let (last, by) =
                    (stages.saturating_sub(1), if action == Action::Left { -1 } else { 1 });
                self.stage = self.stage.min(last).saturating_add_signed(by).min(last);
            }
            (_, Some(by), Groups) => {
                self.group = moved(&self.groups(), self.group(), by).map(|each| each.name.clone())
            }
            (_, Some(by), Instances) => {
                self.instance =
                    moved(&self.instances(), self.instance(), by).map(|each| each.id.clone())
            }
            (_, Some(by), Timeline) => {
                let tracks = self.tracks();
                let to =
                    tracks.get(self.track(&tracks).saturating_add_signed(by)).or(tracks.last());
                if let Some((group, key)) = to.map(|track| (track.group.clone(), track.key())) {
                    (self.group, self.instance, self.track) =
                        (Some(group), Some(key.0.clone()), Some(key));
                    self.timeline_window.end = None;
                }
            }
            _ => {}
        }
        Reaction::Nothing
    }

    /// Zooms or scrolls the timeline, or changes the sort order. The cursor does not move.
    pub(super) fn adjust(&mut self, action: Action) -> Reaction {
        let (length, end) = self.timeline_window.shown.get();
        let (length, end) = match action {
            Action::ZoomIn => (length / 2, self.timeline_window.end),
            Action::ZoomOut => (length * 2, self.timeline_window.end),
            Action::Past => (length, Some(end - length / 4)),
            Action::Future => (length, Some(end + length / 4)),
            _ => {
                self.sort = self.sort.next();
                return Reaction::Nothing;
            }
        };
        let length = length.clamp(CLOSEST_ZOOM, WIDEST_ZOOM);
        let earliest =
            self.snapshot.roll.as_ref().map_or(self.now, |roll| roll.started + length / 2);
        let end = end.map(|end| end.max(earliest)).filter(|end| *end < self.now);
        self.timeline_window = TimelineWindow {
            length: Some(length),
            end,
            shown: (length, end.unwrap_or(self.now)).into(),
        };
        Reaction::Nothing
    }

    fn first_pane(&self) -> Focus {
        if self.shows_all_nodes { Focus::Instances } else { Focus::Groups }
    }

    /// The cursor stays on its machine.
    pub(super) fn toggle_all_nodes(&mut self) -> Reaction {
        if let Some((group, id)) =
            self.machine().map(|(group, each)| (group.name.clone(), each.id.clone()))
        {
            (self.group, self.instance) = (Some(group), Some(id));
        }
        (self.shows_all_nodes, self.focus) = (!self.shows_all_nodes, Focus::Instances);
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
