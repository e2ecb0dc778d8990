//! The report of a roll, for use as a change record.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde::Serialize;

use super::{
    Ending, Event, GroupRun, MachineResult, MachineRun, Record, Roll, SkippedMachine, Stage,
    TimelineEvent,
    idle_time::{IdlePeriods, IdleTime},
};
use crate::{
    fleet::{ClusterName, GroupName, InstanceId, NodeName, Person, RollId},
    program,
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub roll: RollId,
    pub cluster: ClusterName,
    pub outcome: &'static str,
    pub started: Timestamp,
    /// When the roll ended. For an unfinished roll, the time of its last record.
    pub until: Timestamp,
    /// `None` while the roll is unfinished.
    pub ended: Option<Timestamp>,
    #[serde(flatten)]
    pub idle: IdleTime,
    /// What was given with `--reason`.
    pub reasons: Vec<String>,
    pub changes: Vec<SpecChange>,
    pub done: usize,
    pub total: usize,
    pub drivers: Vec<Person>,
    pub machines: Vec<Machine>,
    /// Machines that were skipped, that rollcage may not change, or that the roll did not reach.
    pub left: Vec<SkippedMachine>,
    /// Sentences about the Nodes that the roll left out on purpose.
    pub not_included: Vec<String>,
    /// The safety checks that flags turned off.
    pub relaxed: Vec<String>,
    pub events: Vec<Arc<TimelineEvent>>,
    pub workloads: Vec<WorkloadAvailability>,
    /// Temporary changes that have not been undone.
    pub in_place: Vec<String>,
    pub resume: Option<String>,
    pub undo: Option<String>,
}

/// The machines of one group that were selected for the same reason.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SpecChange {
    pub group: GroupName,
    /// What the machines ran, and how that differed from the group's spec.
    pub before: String,
    /// What the group was being updated to when the roll ended.
    pub after: String,
    /// The spec that a rollback gave up.
    pub rolled_back_from: Option<String>,
    pub done: usize,
    pub total: usize,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    pub group: GroupName,
    pub instance: InstanceId,
    pub node: Option<NodeName>,
    pub reason: String,
    pub result: &'static str,
    pub replacement: Option<InstanceId>,
    pub pods_evicted: usize,
    pub stages: Vec<StageTime>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StageTime {
    pub stage: Stage,
    pub from: Timestamp,
    pub to: Option<Timestamp>,
    /// The whole time, including `idle`.
    pub seconds: i64,
    #[serde(flatten)]
    pub idle: IdleTime,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadAvailability {
    pub workload: String,
    /// How many Ready pods the workload had before its first pod was evicted.
    pub ready_before: u32,
    /// The lowest number of Ready pods seen. `None` if no driver saw one of its pods leave.
    pub lowest_ready: Option<u32>,
    /// How many of its pods were evicted or deleted.
    pub moves: usize,
    /// How many of those pods had themselves been started in place of an evicted pod.
    pub moved_again: usize,
}

impl Report {
    /// `roll` must be the state that results from applying `records`.
    pub fn of(roll: &Roll, records: &[Record]) -> Self {
        let until = roll
            .ended
            .map(|(_, at)| at)
            .or(records.last().map(|last| last.at))
            .unwrap_or(roll.started);
        let (mut drivers, mut relaxed, mut reasons) = (Vec::new(), Vec::new(), Vec::new());
        let idle = IdlePeriods::of(records);
        for record in records {
            if let Event::ReasonGiven { text, .. } = &record.event {
                add_once(&mut reasons, [text.clone()]);
            }
            if let Event::DrainOverridden { flags, .. } = &record.event {
                add_once(&mut relaxed, flags.iter().cloned());
            }
            if let Event::Started { driver_settings, .. }
            | Event::DriverChanged { driver_settings } = &record.event
            {
                add_once(&mut drivers, [driver_settings.driver.clone()]);
                add_once(
                    &mut relaxed,
                    driver_settings.warnings().into_iter().chain(driver_settings.override_flags()),
                );
            }
        }
        let mut machine_runs: Vec<_> =
            roll.all_machine_runs().filter(|(_, machine_run)| !machine_run.is_unbegun()).collect();
        machine_runs.sort_by_key(|(_, machine_run)| machine_run.opened);
        let unreached = roll.groups.iter().flat_map(|run| {
            let unbegun = run
                .machine_runs
                .iter()
                .filter(|machine_run| machine_run.is_unbegun())
                .map(|machine_run| &machine_run.selected);
            unbegun.chain(run.waiting()).map(|selected| SkippedMachine {
                group: run.name().clone(),
                instance: selected.instance.clone(),
                reason: "the roll had not reached it".to_owned(),
            })
        });
        let (progress, flags) =
            (roll.progress(), if roll.driver_settings.cloud_only { " --cloudonly" } else { "" });

        let drained =
            machine_runs.iter().filter(|(_, each)| each.result == Some(MachineResult::Drained));
        let drained =
            drained.map(|(_, each)| format!("{} was drained and left cordoned", each.id()));
        Self {
            roll: roll.id.clone(),
            cluster: roll.cluster.clone(),
            outcome: outcome(roll),
            started: roll.started,
            until,
            ended: roll.ended.map(|(_, at)| at),
            idle: idle.between(roll.started, until),
            reasons,
            changes: spec_changes(roll, records),
            done: progress.done,
            total: progress.total,
            drivers,
            machines: machine_runs
                .iter()
                .map(|(run, machine_run)| Machine::of(run, machine_run, until, &idle))
                .collect(),
            left: roll.skipped.iter().cloned().chain(unreached).collect(),
            not_included: roll.not_included.clone(),
            relaxed,
            events: roll.timeline_events.clone(),
            workloads: workload_availability(
                roll,
                machine_runs.iter().map(|(_, machine_run)| *machine_run),
            ),
            in_place: [
                roll.changes(usize::MAX),
                roll.leftovers.clone(),
                drained.collect(),
                roll.pins().collect(),
            ]
            .concat(),
            resume: roll.resume_command().map(|command| format!("{command}{flags} --yes")),
            undo: (!roll.is_over()).then(|| format!("{} abort{flags} --yes", program::name())),
        }
    }
}

fn add_once<T: PartialEq>(all: &mut Vec<T>, more: impl IntoIterator<Item = T>) {
    for item in more {
        if !all.contains(&item) {
            all.push(item);
        }
    }
}

fn spec_changes(roll: &Roll, records: &[Record]) -> Vec<SpecChange> {
    let mut selected = BTreeMap::new();
    for record in records {
        let parts = match &record.event {
            Event::Started { selection, .. } => &selection.groups[..],
            Event::Requested { groups, .. } => groups,
            Event::Added { group, selected: one } => {
                selected.insert((group, &one.instance), &one.reason);
                continue;
            }
            Event::SelectionReviewed { group, added, .. } => {
                selected.extend(added.iter().map(|one| ((group, &one.instance), &one.reason)));
                continue;
            }
            _ => continue,
        };
        for part in parts.iter().filter(|part| !part.is_drain()) {
            selected.extend(
                part.machines.iter().map(|one| ((&part.group.name, &one.instance), &one.reason)),
            );
        }
    }
    let mut changes = BTreeMap::new();
    for ((group, instance), reason) in selected {
        let Some(run) = roll.group(group) else { continue };
        let change = changes.entry((group, reason)).or_insert_with(|| SpecChange {
            group: group.clone(),
            before: reason.to_string(),
            after: match &run.selection.upgrade {
                _ if roll.scope.goal.removes() => "removed".to_owned(),
                Some(upgrade) => upgrade.to_string(),
                None => run.selection.spec.label.clone(),
            },
            rolled_back_from: run.spec.rolled_back.as_ref().map(|it| it.from.clone()),
            done: 0,
            total: 0,
        });
        change.total += 1;
        change.done += usize::from(run.machine_runs_of(instance).any(MachineRun::is_done));
    }
    changes.into_values().collect()
}

fn outcome(roll: &Roll) -> &'static str {
    match roll.ended {
        Some((Ending::Complete, _)) if roll.is_rolled_back() => "rolled back",
        Some((Ending::Complete, _)) => "complete",
        Some((Ending::Partial, _)) => "ended with work left",
        Some((Ending::Aborted, _)) => "aborted",
        None if roll.hold.is_some() => "on hold",
        None if roll.paused_by.is_some() => "paused",
        None => "unfinished",
    }
}

impl MachineRun {
    /// What happened to the machine, in a few words. These are values in the JSON report, so they
    /// must not change.
    pub fn result(&self) -> &'static str {
        match &self.result {
            Some(MachineResult::Removed) if self.removes_surge => "surge given back",
            Some(MachineResult::Replaced) => "replaced",
            Some(MachineResult::Removed) => "removed",
            Some(MachineResult::Reimaged) => "reimaged",
            Some(MachineResult::Upgraded) => "upgraded",
            Some(MachineResult::Updated) => "updated",
            Some(MachineResult::Drained) => "drained",
            Some(MachineResult::Vanished) => "removed by others",
            Some(MachineResult::Prepared) => "given a stand-in",
            Some(MachineResult::Skipped(_)) => "left",
            Some(MachineResult::Deferred) => "deferred",
            None if self.terminated_at().is_some() => "terminated",
            None => "under way",
        }
    }
}

impl Machine {
    fn of(run: &GroupRun, machine_run: &MachineRun, until: Timestamp, idle: &IdlePeriods) -> Self {
        let stages = machine_run.progress.spans.iter().map(|span| StageTime {
            stage: span.stage,
            from: span.from,
            to: span.to,
            seconds: span.to.unwrap_or(until).duration_since(span.from).as_secs(),
            idle: idle.between(span.from, span.to.unwrap_or(until)),
        });
        Self {
            group: run.name().clone(),
            instance: machine_run.id().clone(),
            node: machine_run.selected.node.clone(),
            reason: machine_run.selected.reason.to_string(),
            result: machine_run.result(),
            replacement: machine_run
                .replacement
                .machine
                .clone()
                .filter(|_| machine_run.is_done() || machine_run.result.is_none()),
            pods_evicted: machine_run.drain.departures.len(),
            stages: stages.collect(),
        }
    }
}

fn workload_availability<'a>(
    roll: &'a Roll,
    machine_runs: impl Iterator<Item = &'a MachineRun>,
) -> Vec<WorkloadAvailability> {
    let (mut workloads, mut arrived) = (BTreeMap::new(), BTreeSet::new());
    for machine_run in machine_runs {
        for (workload, ready) in roll.ready_before(machine_run) {
            let availability = WorkloadAvailability {
                workload: workload.to_string(),
                ready_before: ready,
                lowest_ready: None,
                moves: 0,
                moved_again: 0,
            };
            let availability = workloads.entry(workload).or_insert(availability);
            let departures = machine_run.drain.departures.iter();
            for gone in departures
                .filter(|gone| gone.owner.as_ref().is_some_and(|it| workload.includes(it)))
            {
                availability.moves += 1;
                availability.moved_again += usize::from(arrived.contains(&gone.pod.uid));
            }
        }
        arrived.extend(machine_run.drain.pod_moves.arrivals.iter().map(|each| &each.pod.uid));
        for (workload, ready) in &machine_run.drain.pod_moves.lowest {
            if let Some(WorkloadAvailability { lowest_ready, .. }) = workloads.get_mut(workload) {
                *lowest_ready = Some(lowest_ready.map_or(*ready, |lowest| lowest.min(*ready)));
            }
        }
    }
    workloads.into_values().collect()
}
