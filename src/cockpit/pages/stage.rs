//! One stage of one machine: its times, what it waits for, and what happened in it.

use ratatui::{style::Stylize, text::Span as Text};

use super::{Page, Target, pod};
use crate::{
    cockpit::{
        app::App,
        theme::{self, Tone, time_of_day},
    },
    driver::Insight,
    fleet::{GroupName, InstanceId, span},
    roll::{Lane, Span, Stage},
};

fn timing(app: &App, each: &Span) -> String {
    let (from, took) = (
        time_of_day(each.from, &app.zone),
        span(each.to.unwrap_or(app.now).duration_since(each.from)),
    );
    match each.to {
        Some(to) => format!("{from} to {}, {took}", time_of_day(to, &app.zone)),
        None => format!("since {from}, {took} so far"),
    }
}

pub fn list(page: &mut Page, app: &App, group: &GroupName, lane: &Lane) {
    for (number, each) in (1..).zip(&lane.spans) {
        let shape = match each.to {
            None => "▸",
            Some(_) if number == lane.spans.len() && lane.fate.is_some() && !lane.is_done() => "✗",
            Some(_) => "✓",
        };
        let name = Text::styled(format!("{shape} {:<10}", each.stage), theme::stage(each.stage));
        let target = Target::Stage {
            group: group.clone(),
            instance: lane.id().clone(),
            lane: lane.opened,
            stage: each.stage,
        };
        page.link(vec![name, timing(app, each).into()], target);
    }
}

/// The user's own gates, with their output.
pub fn gates(page: &mut Page, lane: &Lane, only: Option<Stage>) {
    for run in lane.hook_runs.iter().filter(|run| only.is_none() || run.stage == only) {
        page.heading(format!("Gate {}", run.name));
        let verdict = if run.passed {
            Tone::Good.paint("✓ passed  ")
        } else {
            Tone::Bad.paint("✗ failed  ")
        };
        page.push(vec![
            verdict,
            if run.output.is_empty() { "no output".dim() } else { theme::text(&run.output) },
        ]);
    }
}

pub fn fill(
    page: &mut Page,
    app: &App,
    (id, opened, stage): (&InstanceId, u64, Stage),
    insight: Option<&Insight>,
) {
    page.title = format!("{stage} of {id}");
    let mut lanes =
        app.snapshot.roll.iter().flat_map(|roll| roll.all_lanes()).map(|(_, lane)| lane);
    let lane = lanes.find(|lane| lane.opened == opened);
    let Some((lane, index)) =
        lane.and_then(|lane| Some((lane, lane.spans.iter().position(|each| each.stage == stage)?)))
    else {
        return page.aside("The machine is back in the queue.");
    };
    let each = &lane.spans[index];
    page.fact("Time", timing(app, each));
    page.fact("Node", lane.pick.node.as_ref().map_or("", AsRef::as_ref));
    page.fact("Stand-in", lane.replacement.as_ref().map_or("", |new| new.name()));
    if each.to.is_none() {
        let hold = app.snapshot.unfinished().and_then(|roll| roll.hold.as_ref());
        if let Some(hold) = hold.filter(|hold| hold.instance.as_ref() == Some(id)) {
            page.labelled(
                "Hold",
                Tone::Bad.paint(format!("✗ {}. {} {}", hold.headline, hold.detail, hold.remedy)),
            );
            page.fix.clone_from(&hold.fix);
        }
        for wait in app.snapshot.waits.iter().filter(|wait| wait.instance.as_ref() == Some(id)) {
            page.fact("Now", format!("{}. {}", wait.sentence(), wait.particulars(app.now)));
            page.fix.clone_from(&wait.fix);
        }
    }
    if stage == Stage::Drain {
        pod::list(page, app, insight);
    }
    gates(page, lane, Some(stage));
    // Its approval comes before it starts.
    let from = index.checked_sub(1).and_then(|before| lane.spans[before].to);
    let is_during = |at| from.is_none_or(|from| at > from) && each.to.is_none_or(|to| at <= to);
    page.landmarks(app, |landmark| {
        landmark.instance.as_ref() == Some(id) && is_during(landmark.at)
    });
    let told = app
        .snapshot
        .log
        .iter()
        .filter(|(at, _)| *at >= each.from && each.to.is_none_or(|to| *at <= to));
    for (index, (at, told)) in told.enumerate() {
        if index == 0 {
            page.heading("In the journal meanwhile");
        }
        page.push(theme::dated(*at, &app.zone, theme::text(told)));
    }
    page.logs(app, insight, |entry| {
        entry.at >= each.from && each.to.is_none_or(|to| entry.at <= to)
    });
}
