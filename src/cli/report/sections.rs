//! The sections and tables of a roll's report, shared by the Markdown and HTML formats.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::{
    fleet::{list, printable, span},
    roll::{IdleTime, Report, Stage, TimelineEventKind},
};

#[derive(Serialize)]
pub struct Section {
    pub title: &'static str,
    pub header: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
    /// The text to show if there are no rows. If it is `None`, an empty section is left out.
    pub if_empty: Option<&'static str>,
}

#[derive(Serialize)]
pub struct Cell {
    pub text: String,
    /// True if the text may come from the cluster, the cloud or a person, and so must be escaped.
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
    let events_of = |kinds: &'static [TimelineEventKind]| {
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
        vec![
            outside(&dip.workload),
            own(dip.ready_before),
            lowest,
            own(dip.moves),
            own(dip.moved_again),
        ]
    });
    let commands = [("To resume", &report.resume), ("To undo", &report.undo)];
    let commands = commands
        .into_iter()
        .filter_map(|(aim, command)| Some(vec![own(aim), outside(command.as_ref()?)]));
    let sections = [
        summary(report),
        section(
            "Reason",
            &["Given with --reason"],
            report.reasons.iter().map(|each| vec![outside(each)]),
        ),
        changes(report),
        section("How to resume", &["Purpose", "Command"], commands),
        or_none(machines(report)),
        or_none(section("Machines not replaced", &["Group", "Instance", "Why"], left)),
        section(
            "Not included in the roll",
            &["Nodes"],
            report.not_included.iter().map(|each| vec![outside(each)]),
        ),
        or_none(section(
            "Changes still in place",
            &["Change"],
            report.in_place.iter().map(|each| vec![outside(each)]),
        )),
        section(
            "Workloads",
            &["Workload", "Ready before", "Lowest Ready", "Moves", "Moved again"],
            dips,
        ),
        or_none(section("Overrides", &["When", "What"], flags.chain(events_of(&[Override])))),
        section(
            "Drivers, approvals and decisions",
            &["When", "What"],
            events_of(&[Driver, Approval, Decision]),
        ),
        section("Notes", &["When", "What"], events_of(&[Note])),
        section("Holds and errors", &["When", "What"], events_of(&[Hold, Error])),
        section("Outside changes", &["When", "What"], events_of(&[Outside])),
    ];
    sections
        .into_iter()
        .filter(|section| !section.rows.is_empty() || section.if_empty.is_some())
        .collect()
}

fn summary(report: &Report) -> Section {
    let took = report.until.duration_since(report.started).as_secs();
    let apart = Some(list(idle_parts(report.idle), usize::MAX)).filter(|it| !it.is_empty());
    let apart = apart.map(|it| format!(", of which {it}")).unwrap_or_default();
    let row = vec![
        own(report.outcome),
        own(format!("{} of {}", report.done, report.total)),
        time(report.started),
        report.ended.map_or(own("not yet"), time),
        own(format!("{}{apart}", duration(took))),
        outside(list(&report.drivers, usize::MAX)),
    ];
    section("Summary", &["Outcome", "Done", "Started", "Ended", "Took", "Driven by"], [row])
}

/// Such as `8s, and 35s paused`. `suffix` follows the first time.
fn working_time(seconds: i64, idle: IdleTime, suffix: &str) -> String {
    let working = duration(seconds - idle.parts().iter().map(|(seconds, _)| seconds).sum::<i64>());
    let apart: String = idle_parts(idle).map(|part| format!(", and {part}")).collect();
    format!("{working}{suffix}{apart}")
}

/// Such as `35s paused`.
fn idle_parts(idle: IdleTime) -> impl Iterator<Item = String> {
    let parts = idle.parts().into_iter().filter(|(seconds, _)| *seconds > 0);
    parts.map(|(seconds, words)| format!("{} {words}", duration(seconds)))
}

fn duration(seconds: i64) -> String {
    span(SignedDuration::from_secs(seconds))
}

fn changes(report: &Report) -> Section {
    let rows = report.changes.iter().map(|change| {
        let after = match &change.rolled_back_from {
            Some(from) => format!("{}, rolled back from {from}", change.after),
            None => change.after.clone(),
        };
        vec![
            outside(&change.group),
            outside(&change.before),
            outside(after),
            own(format!("{} of {}", change.done, change.total)),
        ]
    });
    section("What changed", &["Group", "Before, and how it differed", "Target", "Done"], rows)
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
                working_time(
                    time.seconds,
                    time.idle,
                    if time.to.is_none() { " so far" } else { "" },
                )
            }))
        }));
        row
    });
    let mut section =
        section("Machines", &["Group", "Instance", "Node", "Result", "Replacement", "Pods"], rows);
    section.header.extend(stages.iter().map(ToString::to_string));
    section
}
