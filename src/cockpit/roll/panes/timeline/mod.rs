//! The timeline pane. It has one row for each machine, below a row of symbols for decisions, errors
//! and outside changes.

mod machine_run;
mod scale;

use jiff::SignedDuration;
use ratatui::{
    Frame,
    layout::{Margin, Rect},
    style::Stylize,
    text::{Line, Span},
    widgets::Padding,
};

use self::scale::{MARGIN, Scale};
use super::row_prefix::short_ids;
use crate::{
    cockpit::{
        roll::app::{App, Focus, Hit, TimelineRow},
        shell::{
            layout::{WIDE, clip},
            names::{fit, fit_apart},
            theme::{self, time_of_day},
        },
    },
    fleet::span,
    roll::{MachineRun, TimelineEvent, TimelineEventKind},
};

const SHORTEST_WINDOW: SignedDuration = SignedDuration::from_mins(4);

/// The height at which the pane shows every row.
pub fn height(app: &App) -> usize {
    let axis = if app.snapshot.roll.is_some() { 2 } else { 0 };
    app.timeline_rows().len().max(1) + axis + 2
}

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    let inner = area.inner(Margin::new(1, 1));
    if inner.is_empty() {
        return;
    }
    let (focused, rows) = (app.focus == Focus::Timeline, app.timeline_rows());
    let has_begun = rows.first().is_some_and(|row| row.machine_run.is_some());
    let height = usize::from(inner.height).saturating_sub(if has_begun { 2 } else { 0 });
    let selected = focused.then(|| app.selected_row(&rows));
    let first = match selected {
        Some(selected) => {
            app.timeline_top.get().min(selected).max((selected + 1).saturating_sub(height))
        }
        None => default_position(&rows, height, inner.width.into()),
    };
    let first = first.min(rows.len());
    app.timeline_top.set(first);
    let shown = &rows[first..rows.len().min(first + height)];
    let labels = labels(shown, area.width >= WIDE);
    let indent = labels.first().map_or(0, Line::width) + 1;
    let columns = usize::from(inner.width).saturating_sub(indent + MARGIN + 1).max(1);
    let scale = scale(app, shown, selected.and_then(|index| rows.get(index)), columns);

    app.hit(area, Hit::Pane(Focus::Timeline));
    let (mut areas, mut caption) = (inner.rows(), None);
    if has_begun && let Some((axis, marks)) = areas.next().zip(areas.next()) {
        frame.render_widget(format!("{:indent$}{}", "", scale.axis(&app.zone)).dim(), axis);
        caption = timeline_events(frame, marks, app, &scale, indent);
    }
    if rows.is_empty() {
        frame.render_widget(" Nothing is queued.".dim(), inner);
    }
    let mut above = None;
    for (((row, label), row_area), index) in shown.iter().zip(labels).zip(areas).zip(first..) {
        let is_repeat =
            above.replace(row.queue_status) == Some(row.queue_status) && selected != Some(index);
        let row = TimelineRow {
            queue_status: if is_repeat { (row.queue_status.0, "") } else { row.queue_status },
            ..*row
        };
        frame.render_widget(
            line(app, &row, label, &scale, row_area, selected == Some(index)),
            row_area,
        );
    }

    let hidden = [(first, "earlier"), (rows.len() - first - shown.len(), "more")];
    let hidden = hidden
        .iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, words)| format!(" {number} {words} "));
    let hidden = Line::from(hidden.collect::<Vec<_>>().join("·")).not_dim();
    let zoom = app
        .timeline_window
        .length
        .map(|length| format!(" · showing {} · esc resets", span(length)));
    let mut block = theme::focusable(format!("Timeline{}", zoom.unwrap_or_default()), focused)
        .padding(Padding::ZERO);
    if let Some(words) = caption {
        block = block.title_bottom(
            clip(words, usize::from(inner.width).saturating_sub(hidden.width() + 1)).not_dim(),
        );
    }
    frame.render_widget(block.title_bottom(hidden.right_aligned()), area);
}

/// Returns the first row to show while the timeline does not have the focus. A narrow window shows
/// fewer finished machine runs, so that each stage is still wide enough to read.
fn default_position(rows: &[TimelineRow], height: usize, width: usize) -> usize {
    let machine_runs = rows.iter().map_while(|row| row.machine_run);
    let (all, open) = (
        machine_runs.clone().count(),
        machine_runs.filter(|machine_run| machine_run.result.is_none()).count(),
    );
    all.saturating_sub(height.min((width / MARGIN).max(open + 1)))
}

fn labels(rows: &[TimelineRow], roomy: bool) -> Vec<Line<'static>> {
    let groups = fit_apart(rows.iter().map(|row| row.group.as_ref()), if roomy { 14 } else { 0 });
    let ids = short_ids(rows.iter().map(|row| row.instance));
    let hosts: Vec<_> = rows
        .iter()
        .zip(&ids)
        .map(|(row, id)| row.node.and_then(|it| it.as_ref().split('.').next()).unwrap_or(id))
        .collect();
    let width =
        hosts.iter().map(|host| host.len()).max().unwrap_or(0).min(if roomy { 30 } else { 16 });
    // The messages of a roll name machines by their IDs.
    let has_ids = roomy
        && rows.iter().any(|row| row.node.is_some_and(|node| node.as_ref() != row.instance.name()));
    let gap = if roomy { " " } else { "" };
    let label = |((group, host), id): ((String, String), &String)| {
        Line::from(vec![
            (group + gap).dim(),
            (host + " ").into(),
            if has_ids { format!("{id} ").dim() } else { Span::default() },
        ])
    };
    groups.into_iter().zip(fit_apart(hosts, width)).zip(&ids).map(label).collect()
}

fn scale(
    app: &App,
    shown: &[TimelineRow],
    selected: Option<&TimelineRow>,
    columns: usize,
) -> Scale {
    let machine_runs = || shown.iter().filter_map(|row| row.machine_run);
    let end_of = |machine_run: &MachineRun| {
        machine_run
            .progress
            .spans
            .last()
            .and_then(|last| last.to)
            .filter(|_| machine_run.result.is_some())
    };
    let latest =
        app.snapshot.roll.as_ref().and_then(|roll| roll.ended).map_or(app.now, |(_, at)| at);
    let end = match (selected, app.timeline_window.length) {
        (Some(row), Some(_)) => row.machine_run.and_then(end_of).unwrap_or(latest),
        (Some(_), None) => machine_runs()
            .map(|machine_run| end_of(machine_run).unwrap_or(latest))
            .max()
            .unwrap_or(latest),
        (None, _) => latest,
    };
    let begins = machine_runs()
        .filter_map(|machine_run| machine_run.progress.spans.first())
        .map(|span| span.from)
        .min();
    let started = app.snapshot.roll.as_ref().map_or(end, |roll| roll.started);
    let begins = begins.unwrap_or(end - SHORTEST_WINDOW);
    // Include the time before the first stage only if the stages still get most of the width.
    let is_near =
        begins.duration_since(started) < end.duration_since(begins).max(SHORTEST_WINDOW) / 2;
    let begins = if is_near && app.timeline_top.get() == 0 { started } else { begins.max(started) };
    let scale = match app.timeline_window.length {
        Some(length) => Scale {
            from: (app.timeline_window.end.unwrap_or(end) - length).max(started),
            length,
            columns,
        },
        None => {
            Scale { from: begins, length: end.duration_since(begins).max(SHORTEST_WINDOW), columns }
        }
    };
    app.timeline_window.shown.set((scale.length, scale.end()));
    scale
}

fn line(
    app: &App,
    row: &TimelineRow,
    label: Line<'static>,
    scale: &Scale,
    row_area: Rect,
    is_selected: bool,
) -> Line<'static> {
    let mut line = Line::from(if is_selected { "▸".bold() } else { " ".into() });
    line.extend(label.spans.into_iter().map(|span| if is_selected { span.bold() } else { span }));
    app.hit(row_area, Hit::Row(Focus::Timeline, row.target(usize::MAX)));
    let Some(machine_run) = row.machine_run else {
        let indent = row.since.map_or(0, |since| {
            scale.column(since.max(scale.from)).min(scale.columns.saturating_sub(8))
        });
        line.push_span(" ".repeat(indent));
        let (state, why) = row.queue_status;
        let words = theme::text(if why.is_empty() {
            state.to_owned()
        } else {
            format!("{state} · {why}")
        });
        line.push_span(if is_selected { words.reversed() } else { words.dim() });
        return clip(line, usize::from(row_area.width).saturating_sub(1));
    };
    let chosen = app.stage.min(machine_run.progress.spans.len().saturating_sub(1));
    for (piece, stage) in machine_run::pieces(app, machine_run, scale) {
        stage.inspect(|stage| {
            app.hit(
                cells(row_area, line.width(), piece.width()),
                Hit::Row(Focus::Timeline, row.target(*stage)),
            )
        });
        line.push_span(if is_selected && stage == Some(chosen) { piece.reversed() } else { piece });
    }
    line
}

fn cells(row_area: Rect, column: usize, width: usize) -> Rect {
    let [column, width] = [column, width].map(|number| u16::try_from(number).unwrap_or(u16::MAX));
    Rect::new(row_area.x.saturating_add(column), row_area.y, width, 1).intersection(row_area)
}

/// Draws a symbol for each event. If several share a column, the most important one is drawn.
/// Returns a caption with the text of the latest event, preferring events other than approvals.
fn timeline_events(
    frame: &mut Frame,
    row_area: Rect,
    app: &App,
    scale: &Scale,
    indent: usize,
) -> Option<Line<'static>> {
    let all = app.snapshot.roll.iter().flat_map(|roll| &roll.timeline_events);
    let mut shown: Vec<&TimelineEvent> =
        all.map(AsRef::as_ref).filter(|each| scale.shows(each.at)).collect();
    let words = |each: &TimelineEvent| {
        format!(
            "{} {} {}",
            theme::timeline_event(each.kind).1,
            time_of_day(each.at, &app.zone),
            each.text
        )
    };
    let latest = shown.iter().copied().max_by_key(|each| each.kind > TimelineEventKind::Approval);
    frame.render_widget(fit(" events", indent).dim(), row_area);
    shown.sort_by_key(|each| (scale.column(each.at), std::cmp::Reverse((each.kind, each.at))));
    shown.dedup_by_key(|each| scale.column(each.at));
    for each in shown {
        let ((tone, shape), cell) =
            (theme::timeline_event(each.kind), cells(row_area, indent + scale.column(each.at), 1));
        frame.render_widget(Span::styled(shape, tone.style()), cell);
        app.hit(cell, Hit::Words(words(each)));
    }
    latest.map(|each| theme::timeline_event(each.kind).0.paint(format!(" {} ", words(each))).into())
}
