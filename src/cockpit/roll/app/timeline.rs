//! The rows of the timeline, and the time range that it shows.

use jiff::{SignedDuration, Timestamp};

use super::{App, Reaction, TimelineWindow};
use crate::{
    cockpit::{roll::selectable::SelectableItem, shell::keys::Action},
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
    pub(super) fn key(&self) -> (InstanceId, Option<u64>) {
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
    /// Returns the timeline's rows in order: ended machine runs, active machine runs, queued
    /// machines, and skipped machines.
    pub fn timeline_rows(&self) -> Vec<TimelineRow<'_>> {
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

    /// Returns the index of the selected row in `rows`.
    pub fn selected_row(&self, rows: &[TimelineRow]) -> usize {
        let Some((id, machine_run)) = &self.timeline_row else { return 0 };
        let exact = rows.iter().position(|each| {
            each.instance == id
                && each.machine_run.map(|machine_run| machine_run.opened) == *machine_run
        });
        exact.or_else(|| rows.iter().rposition(|each| each.instance == id)).unwrap_or(0)
    }

    /// Zooms or scrolls the timeline. The cursor does not move.
    pub(super) fn move_timeline_window(&mut self, action: Action) -> Reaction {
        let (length, end) = self.timeline_window.shown.get();
        let (length, end) = match action {
            Action::ZoomIn => (length / 2, self.timeline_window.end),
            Action::ZoomOut => (length * 2, self.timeline_window.end),
            Action::Past => (length, Some(end - length / 4)),
            Action::Future => (length, Some(end + length / 4)),
            _ => return Reaction::Nothing,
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
}
