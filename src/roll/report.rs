//! A roll as a change record.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::Serialize;

use super::{Ending, Event, Fate, GroupRun, Landmark, Lane, Left, Record, Roll, Stage};
use crate::fleet::{ClusterName, GroupName, InstanceId, NodeName, Person, RollId};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub roll: RollId,
    pub cluster: ClusterName,
    pub outcome: &'static str,
    pub started: Timestamp,
    /// When it ended, or else of its last record.
    pub until: Timestamp,
    pub done: usize,
    pub total: usize,
    pub drivers: Vec<Person>,
    pub machines: Vec<Machine>,
    /// Skipped, off limits, or not reached.
    pub left: Vec<Left>,
    /// The safeguards that flags switched off.
    pub relaxed: Vec<String>,
    pub events: Vec<Arc<Landmark>>,
    pub workloads: Vec<Dip>,
    /// Changes of ours that have not been undone.
    pub in_place: Vec<String>,
    pub resume: Option<String>,
    pub undo: Option<String>,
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
    pub seconds: i64,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Dip {
    pub workload: String,
    /// Before its first pod was moved.
    pub ready_before: u32,
    /// `None` if no driver saw a pod of it go.
    pub lowest_ready: Option<u32>,
}

impl Report {
    /// `records` add up to `roll`.
    pub fn of(roll: &Roll, records: &[Record]) -> Self {
        let until = roll
            .ended
            .map(|(_, at)| at)
            .or(records.last().map(|last| last.at))
            .unwrap_or(roll.started);
        let (mut drivers, mut relaxed) = (Vec::new(), Vec::new());
        for record in records {
            if let Event::Started { shift, .. } | Event::DriverChanged { shift } = &record.event {
                add_once(&mut drivers, [shift.driver.clone()]);
                add_once(&mut relaxed, shift.warnings().into_iter().chain(shift.leniencies()));
            }
        }
        let mut lanes: Vec<_> = roll.all_lanes().filter(|(_, lane)| !lane.is_unbegun()).collect();
        lanes.sort_by_key(|(_, lane)| lane.opened);
        let unreached = roll.groups.iter().flat_map(|run| {
            let unbegun = run.lanes.iter().filter(|lane| lane.is_unbegun()).map(|lane| &lane.pick);
            unbegun.chain(run.waiting()).map(|pick| Left {
                group: run.name().clone(),
                instance: pick.instance.clone(),
                reason: "its turn had not come".to_owned(),
            })
        });
        let (progress, flags) =
            (roll.progress(), if roll.shift.cloud_only { " --cloudonly" } else { "" });
        let is_complete = matches!(roll.ended, Some((Ending::Complete, _)));
        Self {
            roll: roll.id.clone(),
            cluster: roll.cluster.clone(),
            outcome: outcome(roll),
            started: roll.started,
            until,
            done: progress.done,
            total: progress.total,
            drivers,
            machines: lanes.iter().map(|(run, lane)| Machine::of(run, lane, until)).collect(),
            left: roll.left.iter().cloned().chain(unreached).collect(),
            relaxed,
            events: roll.landmarks.clone(),
            workloads: dips(lanes.iter().map(|(_, lane)| *lane)),
            in_place: [roll.changes(usize::MAX), roll.leftovers.clone()].concat(),
            resume: (!is_complete).then(|| format!("{}{flags} --yes", roll.scope)),
            undo: (!roll.is_over()).then(|| format!("rollcage abort{flags} --yes")),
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

fn outcome(roll: &Roll) -> &'static str {
    match roll.ended {
        Some((Ending::Complete, _)) => "complete",
        Some((Ending::Partial, _)) => "ended with work left",
        Some((Ending::Aborted, _)) => "aborted",
        None if roll.hold.is_some() => "on hold",
        None if roll.paused_by.is_some() => "paused",
        None => "unfinished",
    }
}

impl Lane {
    /// What became of its machine, in a word or two.
    pub fn result(&self) -> &'static str {
        match &self.fate {
            Some(Fate::Removed) if self.is_give_back => "surge given back",
            Some(Fate::Replaced) => "replaced",
            Some(Fate::Removed) => "removed",
            Some(Fate::Reimaged) => "reimaged",
            Some(Fate::Upgraded) => "upgraded",
            Some(Fate::Vanished) => "removed by others",
            Some(Fate::Prepared) => "given a stand-in",
            Some(Fate::Left(_)) => "left",
            Some(Fate::Deferred) => "deferred",
            None if self.terminated_at.is_some() => "terminated",
            None => "under way",
        }
    }
}

impl Machine {
    fn of(run: &GroupRun, lane: &Lane, until: Timestamp) -> Self {
        let stages = lane.spans.iter().map(|span| StageTime {
            stage: span.stage,
            from: span.from,
            to: span.to,
            seconds: span.to.unwrap_or(until).duration_since(span.from).as_secs(),
        });
        Self {
            group: run.name().clone(),
            instance: lane.id().clone(),
            node: lane.pick.node.clone(),
            reason: lane.pick.reason.to_string(),
            result: lane.result(),
            replacement: lane.replacement.clone().filter(|_| lane.is_done() || lane.fate.is_none()),
            pods_evicted: lane.departures.len(),
            stages: stages.collect(),
        }
    }
}

fn dips<'a>(lanes: impl Iterator<Item = &'a Lane>) -> Vec<Dip> {
    let mut dips = BTreeMap::new();
    for lane in lanes {
        for (workload, ready) in &lane.ready_before {
            let dip =
                Dip { workload: workload.to_string(), ready_before: *ready, lowest_ready: None };
            dips.entry(workload).or_insert(dip);
        }
        for (workload, ready) in &lane.trail.lowest {
            if let Some(Dip { lowest_ready, .. }) = dips.get_mut(workload) {
                *lowest_ready = Some(lowest_ready.map_or(*ready, |lowest| lowest.min(*ready)));
            }
        }
    }
    dips.into_values().collect()
}
