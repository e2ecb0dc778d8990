//! Rebuilds from a journal the snapshot for any moment of its roll.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{Details, LeaseState, Snapshot, Subject};
use crate::{
    cluster::Holder,
    fleet::{
        ClusterLocation, ClusterView, GroupName, GroupStatus, InstanceId, InstanceStatus, Status,
    },
    journal::{JournalError, Log},
    roll::{GroupRun, MachineResult, Roll, SelectedMachine, approvals, moves_of_pods},
};

pub struct Replay {
    whole: Log,
    /// For each record: its time, the byte offset at which its line ends, and whether it has a line
    /// in the log.
    marks: Vec<(Timestamp, usize, bool)>,
    played: Log,
    /// The machines that were selected when the roll started.
    selected: Vec<(GroupName, SelectedMachine)>,
}

impl Replay {
    pub fn new(whole: Log) -> Result<Self, JournalError> {
        let (mut times, mut latest) = (Vec::new(), Timestamp::MIN);
        whole.replay(|record, told| {
            // A second driver's clock may be behind the first one's.
            latest = latest.max(record.at);
            times.push((latest, told.is_some()));
        })?;
        let ends = whole.text().match_indices('\n').map(|(index, _)| index + 1);
        let marks = times.into_iter().zip(ends).map(|((at, told), end)| (at, end, told)).collect();
        let mut replay = Self { whole, marks, played: Log::default(), selected: Vec::new() };
        replay.play(1)?;
        let groups = replay.played.roll().groups.iter();
        replay.selected = groups
            .flat_map(|run| run.waiting().map(|selected| (run.name().clone(), selected.clone())))
            .collect();
        Ok(replay)
    }

    pub fn span(&self) -> (Timestamp, Timestamp) {
        let time = |mark: Option<&(Timestamp, _, _)>| mark.map(|mark| mark.0).unwrap_or_default();
        (time(self.marks.first()), time(self.marks.last()))
    }

    /// Returns the times of the records that have a line in the log.
    pub fn moments(&self) -> impl DoubleEndedIterator<Item = Timestamp> {
        self.marks.iter().filter(|(.., told)| *told).map(|(at, ..)| *at)
    }

    fn play(&mut self, records: usize) -> Result<(), JournalError> {
        let end = self.marks.get(records.max(1) - 1).map_or(0, |(_, end, _)| *end);
        if end < self.played.text().len() {
            self.played = Log::default();
        }
        self.played.catch_up("the journal", &self.whole.text().as_bytes()[..end], |_, _| ())
    }

    pub fn at(
        &mut self,
        time: Timestamp,
        subject: Option<&Subject>,
    ) -> Result<Snapshot, JournalError> {
        self.play(self.marks.partition_point(|(at, ..)| *at <= time))?;
        let (roll, nothing) = (self.played.roll(), ClusterView::default());
        let holder = Holder { person: roll.driver_settings.driver.clone(), ..Holder::default() };
        let is_driven = roll.stopped.is_none() && !roll.is_over();
        Ok(Snapshot {
            location: ClusterLocation {
                cluster: roll.cluster.clone(),
                cloud: "roll".to_owned(),
                region: roll.id.to_string(),
                ..ClusterLocation::default()
            },
            loaded: true,
            groups: Arc::new(roll.groups.iter().map(|run| self.group(roll, run)).collect()),
            roll: Some(roll.clone()),
            driver_settings: roll.driver_settings.clone(),
            own_mode: roll.driver_settings.mode,
            approvals: approvals(roll, &nothing),
            log: self.played.recent_lines().clone(),
            lease_state: if is_driven {
                LeaseState::Theirs { holder, since: roll.started, silent_for: None }
            } else {
                LeaseState::Vacant
            },
            details: subject.map(|subject| Details {
                subject: subject.clone(),
                pods: moves_of_pods(
                    None,
                    subject
                        .machine_run(roll)
                        .map(|machine_run| (machine_run, &machine_run.drain.pod_moves)),
                    &nothing,
                    time,
                ),
                logs: Some(Arc::default()),
            }),
            read_only: true,
            ..Snapshot::default()
        })
    }

    /// Returns the group's status. It lists only the machines that the roll selected or launched,
    /// because the journal records no others.
    fn group(&self, roll: &Roll, run: &GroupRun) -> GroupStatus {
        let machine_runs: BTreeMap<&InstanceId, _> = run
            .closed()
            .chain(&run.machine_runs)
            .map(|machine_run| (machine_run.id(), machine_run))
            .collect();
        let planned = self
            .selected
            .iter()
            .filter(|(group, _)| group == run.name())
            .map(|(_, selected)| selected);
        let mut instances: Vec<_> = planned
            .map(|selected| InstanceStatus {
                id: selected.instance.clone(),
                node: selected.node.clone(),
                status: Status::NeedsUpdate,
                reason: selected.reason.to_string(),
                ..InstanceStatus::default()
            })
            .collect();
        let current = |id: &InstanceId| InstanceStatus {
            id: id.clone(),
            status: Status::UpToDate,
            reason: run.selection.spec.label.clone(),
            ..InstanceStatus::default()
        };
        let replacements = machine_runs
            .values()
            .filter_map(|machine_run| machine_run.replacement.machine.as_ref());
        let replacements: BTreeSet<_> =
            replacements.chain(&run.machines.unassigned_surge).collect();
        instances.extend(replacements.into_iter().map(current));
        instances.retain_mut(|each| match machine_runs.get(&each.id) {
            Some(machine_run) if machine_run.renewed_at().is_some() => {
                *each = InstanceStatus { node: each.node.take(), ..current(&each.id) };
                true
            }
            Some(machine_run) => {
                machine_run.terminated_at().is_none()
                    && machine_run.result != Some(MachineResult::Vanished)
            }
            None => true,
        });
        let is_stale = instances.iter().any(|each| each.status.is_stale())
            || roll.skipped.iter().any(|left| left.group == *run.name());
        GroupStatus {
            name: run.name().clone(),
            cloud_name: run.selection.group.id.clone(),
            role: run.selection.role,
            status: if is_stale { Status::NeedsUpdate } else { Status::UpToDate },
            target: if run.capacity.target > 0 { run.capacity.target } else { run.selection.size },
            spec: run.selection.spec.label.clone(),
            instances,
            ..GroupStatus::default()
        }
    }
}
