//! The header: cluster, account, kube context, mode, driver, progress and the age of the data.

use jiff::SignedDuration;
use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::Stylize,
    text::{Line, Span},
};

use crate::{
    cockpit::{
        roll::app::App,
        shell::{
            layout::WIDE,
            location::header_row,
            theme::{Tone, badge, mode_badge, text, time_of_day},
        },
    },
    driver::LeaseState,
    fleet::{Status, list, span},
};

pub fn height(app: &App) -> u16 {
    2 + u16::from(app.snapshot.location.account_and_context().next().is_some())
}

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    let snapshot = &app.snapshot;
    let rows = [1, height(app) - 2, 1].map(Constraint::Length);
    let [top, middle, bottom] = Layout::vertical(rows).areas(area);
    frame.render_widget(header_row(&snapshot.location, area.width).unwrap_or_default(), middle);
    let mut status = vec![mode_badge(snapshot.mode())];
    let roll = snapshot.unfinished();
    let flags = [
        (roll.is_some_and(|roll| roll.hold.is_some()), Tone::Bad, "HOLD"),
        (roll.is_some_and(|roll| roll.paused_by.is_some()), Tone::Warning, "PAUSED"),
        (
            roll.is_some_and(|roll| roll.pause_scheduled_by.is_some() && roll.paused_by.is_none()),
            Tone::Warning,
            "PAUSING",
        ),
        (roll.is_some_and(|roll| roll.aborting), Tone::Warning, "ABORTING"),
        (snapshot.driver_settings.cloud_only, Tone::Bad, "CLOUD ONLY"),
        (snapshot.driver_settings.options.two_person, Tone::Plain, "TWO-PERSON"),
        (snapshot.read_only && app.replay_position().is_none(), Tone::Plain, "READ-ONLY"),
        (app.replay_position().is_some(), Tone::Plain, "REPLAY"),
    ];
    status.extend(
        flags
            .into_iter()
            .filter(|(on, ..)| *on)
            .flat_map(|(_, tone, word)| [" ".into(), badge(tone, word)]),
    );
    status.push(text(format!("  {} ", people(app, area.width))));
    if let Some(window) = snapshot.driver_settings.options.window(app.now) {
        status.push(match window.is_open(app.now) {
            true => text(format!(
                " window {} ",
                span(SignedDuration::from_mins(
                    window.end.timestamp().duration_since(app.now).as_mins()
                ))
            )),
            false => Tone::Warning.paint(" window closed "),
        });
    }
    let location = &snapshot.location;
    let place = vec![
        " rollcage  ".cyan().bold(),
        text(&location.cluster).bold(),
        text(if location.has_cloud() {
            format!("  {} {}", location.cloud, location.region)
        } else {
            String::new()
        })
        .dim(),
    ];
    both_ends(frame, top, place, status);
    both_ends(
        frame,
        bottom,
        progress(app, usize::from(area.width).saturating_sub(60).clamp(8, 64)),
        [speed(app), vec![age(app)]].concat(),
    );
}

fn both_ends(frame: &mut Frame, area: Rect, left: Vec<Span>, right: Vec<Span>) {
    let right = Line::from(right);
    let width = u16::try_from(right.width()).unwrap_or(u16::MAX).min(area.width * 2 / 3);
    let [left_area, right_area] =
        Layout::horizontal([Constraint::Fill(1), Constraint::Length(width)]).spacing(1).areas(area);
    frame.render_widget(Line::from(left), left_area);
    frame.render_widget(right, right_area);
}

fn people(app: &App, width: u16) -> String {
    let snapshot = &app.snapshot;
    let driver = match &snapshot.lease_state {
        LeaseState::Ours | LeaseState::Leaving => "you drive".to_owned(),
        LeaseState::Theirs { holder, since, .. } if width >= WIDE => {
            format!("{} drives, for {}", holder.person, span(app.now.duration_since(*since)))
        }
        LeaseState::Theirs { holder, .. } => format!("{} drives", holder.person),
        LeaseState::Vacant if snapshot.unfinished().is_some() => return "no driver".to_owned(),
        LeaseState::Vacant | LeaseState::Claiming => return "no roll running".to_owned(),
    };
    let names = list(&snapshot.watchers, 3);
    match snapshot.watchers.len() {
        0 => driver,
        _ if names.len() <= usize::from(width) / 6 => format!("{driver} · {names} watching"),
        number => format!("{driver} · {number} watching"),
    }
}

fn progress(app: &App, width: usize) -> Vec<Span<'static>> {
    let groups = &app.snapshot.groups;
    let (done, total, words, remaining) = match app
        .snapshot
        .roll
        .as_ref()
        .map(|roll| (roll.progress(), roll.unit().1))
    {
        Some((progress, verb)) => (progress.done, progress.total, verb, progress.remaining),
        None => {
            let current =
                groups.iter().map(|group| group.count(|status| status == Status::UpToDate)).sum();
            (current, groups.iter().map(|group| group.instances.len()).sum(), "up to date", None)
        }
    };
    let filled = (width * done).checked_div(total).unwrap_or(0);
    let left = remaining
        .filter(|_| app.replay_position().is_none())
        .map(|time| format!("   about {}m left", (time.as_secs() + 59) / 60));
    vec![
        " ".into(),
        Tone::Good.paint("█".repeat(filled)),
        "░".repeat(width - filled).dim(),
        format!("  {done}/{total} {words}").bold(),
        text(left.unwrap_or_default()),
    ]
}

fn speed(app: &App) -> Vec<Span<'static>> {
    let is_stopped = app.replay_position().is_some_and(|replay_position| !replay_position.playing);
    app.speed
        .map(|speed| if is_stopped { "stopped  ".bold() } else { format!("{speed}x  ").bold() })
        .into_iter()
        .collect()
}

fn age(app: &App) -> Span<'static> {
    if let Some(replay_position) = app.replay_position() {
        let [played, length] = [app.now, replay_position.until]
            .map(|time| span(time.duration_since(replay_position.from)));
        return format!("{}  {played} of {length} ", time_of_day(app.now, &app.zone)).into();
    }
    match app.snapshot.data_time.map(|time| span(app.now.duration_since(time))) {
        _ if app.snapshot.source_errors.is_empty()
            && app.snapshot.loaded
            && !app.snapshot.location.has_cloud() =>
        {
            match app.snapshot.missing_cloud {
                Some(_) => Tone::Warning.paint("! no cloud login "),
                None => "live ".dim(),
            }
        }
        Some(age) if app.snapshot.source_errors.is_empty() => {
            format!("cloud read {age} ago ").dim()
        }
        Some(age) => Tone::Bad.paint(format!("! stale for {age} ")).bold(),
        None => "no data yet ".dim(),
    }
}
