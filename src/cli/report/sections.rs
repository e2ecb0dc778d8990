//! What a change record says, whatever its form.

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    fleet::{list, printable, span},
    roll::{Report, Stage, TimelineEventKind},
};

#[derive(Serialize)]
pub struct Section {
    pub title: &'static str,
    pub header: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
    /// Said in place of a table with no rows. Without it, such a section is left out.
    pub if_empty: Option<&'static str>,
}

#[derive(Serialize)]
pub struct Cell {
    pub text: String,
    /// It may hold words from the cluster, the cloud or a person.
    pub outside: bool,
}

fn own(text: impl ToString) -> Cell {
    Cell { text: text.to_string(), outside: false }
}

fn outside(text: impl ToString) -> Cell {
    Cell { text: printable(&text.to_string()), outside: true }
}

fn time(at: Timestamp) -> Cell {
    own(at.strftime("%F %T UTC"))
}

fn section(
    title: &'static str,
    header: &[&str],
    rows: impl IntoIterator<Item = Vec<Cell>>,
) -> Section {
    let header = header.iter().map(ToString::to_string).collect();
    Section { title, header, rows: rows.into_iter().collect(), if_empty: None }
}

pub fn of(report: &Report) -> Vec<Section> {
    use TimelineEventKind::*;
    let told = |kinds: &'static [TimelineEventKind]| {
        let events = report.events.iter().filter(move |event| kinds.contains(&event.kind));
        events.map(|event| vec![time(event.at), outside(&event.text)])
    };
    let or_none = |section| Section { if_empty: Some("None."), ..section };
    let left = report
        .left
        .iter()
        .map(|left| vec![outside(&left.group), outside(&left.instance), outside(&left.reason)]);
    let flags = report.relaxed.iter().map(|flag| vec![own("by a flag"), outside(flag)]);
    let dips = report.workloads.iter().map(|dip| {
        let lowest = dip.lowest_ready.map_or(own("not recorded"), own);
        vec![outside(&dip.workload), own(dip.ready_before), lowest]
    });
    let ways_on = [("To go on", &report.resume), ("To undo", &report.undo)];
    let ways_on = ways_on
        .into_iter()
        .filter_map(|(aim, command)| Some(vec![own(aim), outside(command.as_ref()?)]));
    let sections = [
        summary(report),
        section("How to resume", &["Aim", "Command"], ways_on),
        or_none(machines(report)),
        or_none(section("Left as they were", &["Group", "Instance", "Why"], left)),
        or_none(section(
            "Changes still in place",
            &["Change"],
            report.in_place.iter().map(|each| vec![outside(each)]),
        )),
        section("Workloads", &["Workload", "Ready before", "Lowest Ready"], dips),
        or_none(section("Overrides", &["When", "What"], flags.chain(told(&[Override])))),
        section(
            "Drivers, approvals and decisions",
            &["When", "What"],
            told(&[Driver, Approval, Decision]),
        ),
        section("Notes", &["When", "What"], told(&[Note])),
        section("Holds and errors", &["When", "What"], told(&[Hold, Error])),
        section("Outside changes", &["When", "What"], told(&[Outside])),
    ];
    sections
        .into_iter()
        .filter(|section| !section.rows.is_empty() || section.if_empty.is_some())
        .collect()
}

fn summary(report: &Report) -> Section {
    let row = vec![
        own(report.outcome),
        own(format!("{} of {}", report.done, report.total)),
        time(report.started),
        own(span(report.until.duration_since(report.started))),
        outside(list(&report.drivers, usize::MAX)),
    ];
    section("Summary", &["Outcome", "Done", "Started", "Took", "Driven by"], [row])
}

fn machines(report: &Report) -> Section {
    let mut stages: Vec<Stage> =
        report.machines.iter().flat_map(|each| &each.stages).map(|time| time.stage).collect();
    stages.sort();
    stages.dedup();
    let rows = report.machines.iter().map(|machine| {
        let mut row = vec![
            outside(&machine.group),
            outside(&machine.instance),
            outside(machine.node.clone().unwrap_or_default()),
            own(machine.result),
            outside(machine.replacement.clone().unwrap_or_default()),
            own(machine.pods_evicted),
        ];
        row.extend(stages.iter().map(|stage| {
            let time = machine.stages.iter().find(|time| time.stage == *stage);
            own(time.map_or(String::new(), |time| {
                span(jiff::SignedDuration::from_secs(time.seconds))
                    + if time.to.is_none() { " so far" } else { "" }
            }))
        }));
        row
    });
    let mut section =
        section("Machines", &["Group", "Instance", "Node", "Result", "Replacement", "Pods"], rows);
    section.header.extend(stages.iter().map(ToString::to_string));
    section
}
