//! Draws the overview of clusters.

use ratatui::{
    Frame,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::Stylize,
    text::{Line, Span},
    widgets::{Clear, Paragraph, Wrap},
};
use unicode_width::UnicodeWidthStr;

use crate::{
    cockpit::{
        roll::{
            app::App,
            clusters::{ClusterList, ClusterRow},
        },
        shell::{
            columns::{Column, table},
            layout::List,
            names::fit_apart,
            sheet::{hint, join_hints},
            theme::{self, Tone, text},
        },
    },
    driver::ClusterSummary,
};

pub fn draw(frame: &mut Frame, area: Rect, app: &App, list: &ClusterList) {
    let selected = list.rows.get(list.cursor);
    let details = Paragraph::new(details(list, selected)).wrap(Wrap { trim: true });
    let details_height = u16::try_from(details.line_count(area.width - 4) + 2)
        .unwrap_or(u16::MAX)
        .min(area.height / 2);
    let table_height =
        u16::try_from(list.rows.len() + 3).unwrap_or(u16::MAX).min(area.height - details_height);
    let [table_area, details_area] = Layout::vertical([Length(table_height), Fill(1)]).areas(area);
    frame.render_widget(Clear, area);

    let switch = if app.snapshot.is_driving() {
        hint("", "you drive a roll here, so you cannot switch ")
    } else {
        hint("enter", "switch")
    };
    let block = theme::pane("Clusters", Tone::Prompt)
        .title_bottom(join_hints([switch, hint("esc", "close")]).centered());
    let items: Vec<_> = list.rows.iter().collect();
    let rows = List { items: &items, chosen: selected, focused: true, has_header: true };
    rows.draw(frame, table_area, block, |rows, width| table(columns(list, rows, width), width));
    frame.render_widget(
        details.block(theme::pane(selected.map_or("No contexts", |row| &row.context), Tone::Plain)),
        details_area,
    );
}

fn columns(list: &ClusterList, rows: &[&ClusterRow], width: usize) -> Vec<Column> {
    let cells = |cell: &dyn Fn(&ClusterSummary) -> Span<'static>,
                 otherwise: &dyn Fn(bool) -> Span<'static>| {
        let of = |row: &&ClusterRow| match &row.summary {
            Some(Ok(summary)) => cell(summary),
            other => otherwise(other.is_some()),
        };
        rows.iter().map(of).collect::<Vec<_>>()
    };
    let drift = |it: &ClusterSummary| match (it.has_drift, it.unknown) {
        (true, _) => Tone::Warning.paint(format!("● {}", it.drift_in_brief())),
        (false, 0) => Tone::Good.paint(format!("✓ {}", it.drift_in_brief())),
        (false, _) => Tone::Bad.paint(format!("? {}", it.drift_in_brief())),
    };
    let health = |it: &ClusterSummary| match it.health.troubles().first() {
        None => "ok".into(),
        Some(worst) if it.health.not_ready > 0 => Tone::Bad.paint(format!("✗ {worst}")),
        Some(worst) => Tone::Warning.paint(format!("! {worst}")),
    };
    let roll = |it: &ClusterSummary| {
        if matches!(it.roll, Ok(None)) {
            "none".dim()
        } else {
            Tone::Warning.paint(it.roll_in_brief())
        }
    };
    let unread = |has_failed| {
        if has_failed { Tone::Bad.paint("✗ cannot be read") } else { "reading…".dim() }
    };
    let longest = rows.iter().map(|row| row.context.width()).max().unwrap_or(0);
    let names = fit_apart(rows.iter().map(|row| row.context.as_str()), longest.min(width * 3 / 10));
    let is_current = |row: &ClusterRow| list.current.as_ref() == Some(&row.context);
    let mut columns = vec![
        Column::text(
            "  CONTEXT",
            0,
            names.into_iter().zip(rows).map(|(name, row)| {
                format!("{} {name}", if is_current(row) { "*" } else { " " }).into()
            }),
        ),
        Column::text("DRIFT", 0, cells(&drift, &unread)).at_most(width / 3),
        Column::text("HEALTH", 0, cells(&health, &|_| "-".dim())),
    ];
    let room = width.saturating_sub(columns.iter().map(|it| it.width() + 1).sum());
    columns.push(Column::text("ROLL", 0, cells(&roll, &|_| "-".dim())).at_most(room));
    columns
}

fn details(list: &ClusterList, selected: Option<&ClusterRow>) -> Vec<Line<'static>> {
    let summary = match selected.and_then(|row| row.summary.as_ref()) {
        Some(Ok(summary)) => summary,
        Some(Err(why)) => return vec![Tone::Bad.paint(why).into()],
        None => return vec![text(list.error.as_deref().unwrap_or("Reading…")).into()],
    };
    let roll =
        summary.roll.iter().flatten().map(|roll| format!("Roll {}: {}.", roll.id, roll.in_full()));
    let lines =
        [format!("Drift: {}. Health: {}.", summary.drift_in_brief(), summary.health_in_brief())]
            .into_iter()
            .chain(roll);
    let warnings = summary.warnings.iter().map(|it| Tone::Warning.paint(it).into());
    lines.map(|line| text(line).into()).chain(warnings).collect()
}
