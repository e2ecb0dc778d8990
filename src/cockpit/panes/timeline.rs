//! A lane per machine, with its stages against the clock.

use jiff::{SignedDuration, Timestamp};
use ratatui::{
    Frame,
    layout::Rect,
    style::Stylize,
    text::{Line, Span},
    widgets::Paragraph,
};

use crate::{
    cockpit::{
        app::App,
        theme::{self, Tone, fit},
    },
    fleet::{GroupName, InstanceId},
    roll::{Effect, Fate, Lane, NOT_OURS},
};

/// A short stage still gets its name, which pushes the stages after it into this margin.
const MARGIN: usize = 18;
const SHORTEST_WINDOW: SignedDuration = SignedDuration::from_mins(4);
const TICK_SPACING: usize = 10;
const TICK_MINUTES: [i64; 9] = [1, 2, 5, 10, 15, 30, 60, 240, 1440];

struct Scale {
    from: Timestamp,
    seconds: i64,
    columns: usize,
}

impl Scale {
    fn column(&self, time: Timestamp) -> usize {
        let seconds = time.duration_since(self.from).as_secs().clamp(0, self.seconds);
        (seconds * self.columns as i64 / self.seconds) as usize
    }
}

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    let outside = app.snapshot.log.iter().rev().find(|(_, told)| told.starts_with(NOT_OURS));
    let width = usize::from(area.width.saturating_sub(4));
    let rows = usize::from(area.height.saturating_sub(3 + u16::from(outside.is_some())));
    let roomy = area.width >= super::WIDE;
    let label = |group: &GroupName, id: &InstanceId| {
        let group = if roomy { fit(group.as_ref(), 14) + " " } else { String::new() };
        vec![group.dim(), super::short_id(id, roomy).into(), " ".into()]
    };
    let label_width = Line::from(label(&GroupName::default(), &InstanceId::default())).width();

    let runs = || app.snapshot.roll.iter().flat_map(|roll| &roll.groups);
    let closed = runs().flat_map(|run| run.closed.iter().map(|lane| (run.name(), lane)));
    let mut lanes: Vec<_> = closed
        .chain(runs().flat_map(|run| run.lanes.iter().map(|lane| (run.name(), lane))))
        .collect();
    lanes.sort_by_key(|(_, lane)| {
        (lane.fate.is_none(), lane.spans.first().map_or(lane.since, |span| span.from))
    });
    let planned = app
        .snapshot
        .preview
        .iter()
        .flatten()
        .flat_map(|preview| &preview.plan.groups)
        .filter(|_| lanes.is_empty());
    let planned =
        planned.flat_map(|group| group.picks.iter().map(|pick| (&group.group.name, pick)));
    let queued: Vec<_> = runs()
        .flat_map(|run| run.waiting().map(|pick| (run.name(), pick)))
        .chain(planned)
        .collect();
    // A narrow window shows fewer finished lanes, so that the stages keep their shape.
    let open = lanes.iter().filter(|(_, lane)| lane.fate.is_none()).count();
    let shown = &lanes[lanes.len().saturating_sub(rows.min((width / 18).max(open + 1)))..];

    let end = app
        .snapshot
        .roll
        .as_ref()
        .and_then(|roll| roll.ended)
        .filter(|_| !shown.is_empty())
        .map_or(app.now, |(_, at)| at);
    let from = shown
        .iter()
        .filter_map(|(_, lane)| lane.spans.first())
        .map(|span| span.from)
        .min()
        .unwrap_or(end);
    let seconds = end.duration_since(from).max(SHORTEST_WINDOW).as_secs();
    let scale = Scale { from, seconds, columns: width.saturating_sub(label_width + MARGIN).max(1) };

    let mut lines = vec![Line::from(format!("{:label_width$}{}", "", axis(app, &scale))).dim()];
    lines.extend(shown.iter().map(|(group, lane)| {
        Line::from([label(group, lane.id()), stages(app, lane, &scale)].concat())
    }));
    if let Some((at, told)) = outside {
        let room = width.saturating_sub(label_width + told.chars().count() + 2);
        let (column, time) = (scale.column(*at), at.to_zoned(app.zone.clone()).strftime("%H:%M"));
        // The words go on whichever side of the mark has room for them.
        let line = match column {
            _ if *at < scale.from => format!("◆ {time} {told}"),
            _ if column <= room => format!("{:column$}◆ {told}", ""),
            _ => format!("{:>column$}◆", format!("{told} ")),
        };
        lines.push(Line::from(Tone::Warning.paint(format!("{:label_width$}{line}", "outside"))));
    }
    let waiting = queued.iter().take(rows - shown.len());
    lines.extend(waiting.map(|(group, pick)| {
        Line::from(
            [label(group, &pick.instance), vec![theme::text(format!("queued · {}", pick.reason))]]
                .concat(),
        )
        .dim()
    }));
    let hidden = [
        (lanes.len() - shown.len(), "earlier"),
        (queued.len().saturating_sub(rows - shown.len()), "more queued"),
    ];
    let hidden: Vec<_> = hidden
        .iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, words)| format!(" {number} {words} "))
        .collect();
    let block = theme::pane("Timeline", Tone::Plain)
        .title_bottom(Line::from(hidden.join("·")).right_aligned());
    frame.render_widget(Paragraph::new(lines).block(block), area);
}

fn axis(app: &App, scale: &Scale) -> String {
    let is_legible =
        |minutes: &i64| minutes * 60 * scale.columns as i64 / scale.seconds >= TICK_SPACING as i64;
    let step = TICK_MINUTES.into_iter().find(is_legible).unwrap_or(scale.seconds) * 60;
    let first = (scale.from.as_second() + step - 1) / step * step;
    let ticks = (0..)
        .map(|index| first + index * step)
        .take_while(|second| *second <= scale.from.as_second() + scale.seconds);
    ticks.filter_map(|second| Timestamp::from_second(second).ok()).fold(
        String::new(),
        |axis, time| {
            format!(
                "{axis:width$}╷{}",
                time.to_zoned(app.zone.clone()).strftime("%H:%M"),
                width = scale.column(time)
            )
        },
    )
}

/// Whether the cloud is carrying out an operation for this lane.
fn awaits_azure(app: &App, lane: &Lane) -> bool {
    let Some(roll) = app.snapshot.unfinished() else { return false };
    roll.intents.values().any(|intent| match &intent.effect {
        Effect::Cloud { group, change } if intent.operation.is_some() => {
            roll.group(&group.name).is_some_and(|run| run.lane(lane.id()).is_some())
                && change.instance().map_or(lane.replacement.is_none(), |id| id == lane.id())
        }
        _ => false,
    })
}

fn stages(app: &App, lane: &Lane, scale: &Scale) -> Vec<Span<'static>> {
    let (mut spans, mut column) = (Vec::new(), 0);
    let limit = scale.columns + MARGIN - 2;
    for (index, span) in lane.spans.iter().enumerate() {
        let start = scale.column(span.from).max(column);
        spans.push(if index == 0 { " " } else { "┄" }.repeat(start - column).dim());
        let end = scale.column(span.to.unwrap_or(app.now));
        let name = span.stage.to_string();
        let room = limit.saturating_sub(start + (lane.spans.len() - index - 1) * 2);
        let name = if name.len() < room { &name[..] } else { &name[..1] };
        let drawn =
            format!("{name:━<width$}", width = end.saturating_sub(start).max(name.len() + 1));
        column = start + drawn.chars().count();
        spans.push(Span::styled(drawn, theme::stage(span.stage)));
    }
    let is_this = |id: &Option<InstanceId>| id.as_ref() == Some(lane.id());
    let held = app
        .snapshot
        .unfinished()
        .and_then(|roll| roll.hold.as_ref())
        .is_some_and(|hold| is_this(&hold.instance));
    spans.push(match (&lane.fate, lane.upcoming()) {
        (Some(Fate::Left(_)), _) => Tone::Warning.paint("✗ left"),
        (Some(Fate::Deferred), _) => Tone::Warning.paint("↷ deferred"),
        (Some(Fate::Vanished), _) => Tone::Plain.paint("- gone"),
        (Some(_), _) => Tone::Good.paint("✓"),
        _ if held => Tone::Bad.paint("✗ hold").bold(),
        _ if app.snapshot.waits.iter().any(|wait| wait.blocked && is_this(&wait.instance)) => {
            Tone::Warning.paint("! blocked").bold()
        }
        (None, Some(stage)) => {
            let gap = scale.column(app.now).saturating_sub(column);
            Tone::Prompt
                .paint(format!("{}◇ {stage}", if column == 0 { " " } else { "┄" }.repeat(gap)))
        }
        (None, None) if awaits_azure(app, lane) => "▸ Azure".bold(),
        (None, None) => "▸".bold(),
    });
    spans
}
