//! The footer: the keys that are useful now, the answer to the last key, or the text being typed.

use ratatui::{Frame, layout::Rect, style::Stylize, text::Line};

use crate::{
    cockpit::{
        roll::app::{App, Entry, Focus, Overlay},
        shell::{
            footer::offer,
            keys::{self, Action},
            theme::{Tone, text},
        },
    },
    driver::LeaseState,
    fleet::Match,
    roll,
};

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    match (&app.overlay, &app.flash) {
        (Some(Overlay::Typing(entry, typed)), _) => {
            let opening = match entry {
                Entry::Filter => " /".to_owned(),
                Entry::Note => " note: ".to_owned(),
                Entry::Prompt => " :".to_owned(),
                Entry::Surge(group) => format!(" maxSurge of {group} (such as 2 or 25%): "),
            };
            let line = Line::from(vec![text(opening).cyan().bold(), text(typed), "▏".into()]);
            // Right-aligned text is cut at its start, which keeps the cursor in view.
            frame.render_widget(
                if line.width() > area.width.into() { line.right_aligned() } else { line },
                area,
            );
        }
        (_, Some(flash)) => {
            frame.render_widget(Tone::Warning.paint(format!(" {flash}")).bold(), area)
        }
        // An overlay shows its own keys.
        (Some(_), _) => {}
        _ => frame.render_widget(hints(app, area.width.into()), area),
    }
}

fn hints(app: &App, width: usize) -> Line<'static> {
    use Action::*;
    let roll = app.snapshot.unfinished();
    let mut wanted = match (roll, &app.snapshot.lease_state) {
        _ if app.replay_position().is_some() => {
            vec![
                Seek(keys::Seek::PlayOrPause),
                Seek(keys::Seek::Back),
                Seek(keys::Seek::NextEvent),
                Jump,
                Slower,
                Inspect,
                ZoomIn,
                Events,
            ]
        }
        (None, _) if app.focus == Focus::Machines => vec![
            Next, Select, Drain, Replace, Cordon, Inspect, AllNodes, Filter, Forecast, Mode, Pane,
            Sort, Prompt,
        ],
        (None, _) => vec![
            Next, Forecast, Mode, Filter, AllNodes, Inspect, Select, Slower, Pane, Prompt,
            Workloads, Sort, Surge,
        ],
        (Some(_), LeaseState::Vacant) => {
            vec![Next, Abort, Mode, Changes, Inspect, Filter, AllNodes, Events, Prompt]
        }
        (Some(roll), LeaseState::Ours) if roll.hold.is_some() => {
            vec![Retry, Remedies, Skip, Defer, Abort, Copy, Inspect, Events, Note]
        }
        (Some(_), LeaseState::Ours) if app.snapshot.waits.iter().any(|wait| wait.blocked) => {
            vec![
                Remedies,
                Defer,
                Copy,
                Pause,
                Skip,
                Workloads,
                Inspect,
                Abort,
                FinishAndPause,
                Events,
                Slower,
            ]
        }
        (Some(_), LeaseState::Ours) if app.focus == Focus::Timeline => {
            vec![
                Next,
                Pause,
                Inspect,
                Reorder(roll::MoveDirection::Earlier),
                ZoomIn,
                Past,
                Skip,
                BringBack,
            ]
        }
        (Some(_), LeaseState::Ours) => {
            vec![
                Next,
                Pause,
                Mode,
                Workloads,
                Skip,
                FinishAndPause,
                Inspect,
                Slower,
                Filter,
                AllNodes,
                Abort,
                Pane,
                Surge,
                Changes,
                Forecast,
                Note,
                Events,
            ]
        }
        (Some(_), _) => {
            let approve = app.approval().map(|_| Next);
            approve
                .into_iter()
                .chain([
                    Pause, Control, Note, Workloads, Inspect, Filter, AllNodes, Pane, Events,
                    Prompt,
                ])
                .collect()
        }
    };
    wanted.retain(|action| *action != Prompt || app.clusters.is_some());
    if app.machine().and_then(|row| app.match_of(row)).is_some_and(|it| matches!(it, Match::Pod(_)))
    {
        wanted.insert(wanted.len().min(1), Log);
    }
    let label = |action| match action {
        Cordon if app.instance().is_some_and(|each| each.cordoned == Some(true)) => {
            Some("uncordon")
        }
        Pause if roll.is_some_and(|roll| roll.paused_by.is_some()) => Some("resume"),
        Next if roll.is_some() && app.snapshot.lease_state == LeaseState::Vacant => Some("resume"),
        Next if app.approval().is_some_and(|it| it.needs_second) => Some("approve"),
        AllNodes if app.shows_all_nodes => Some("groups"),
        FinishAndPause if roll.is_some_and(|roll| roll.pause_scheduled_by.is_some()) => {
            Some("do not pause")
        }
        Seek(keys::Seek::PlayOrPause)
            if app.replay_position().is_some_and(|replay_position| !replay_position.playing) =>
        {
            Some("play")
        }
        _ => None,
    };
    loop {
        let line = offer(app.keyset(), &wanted, label);
        if line.width() <= width || wanted.pop().is_none() {
            return line;
        }
    }
}
