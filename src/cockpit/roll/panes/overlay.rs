//! Draws the boxes that open over the panes: dialogs, the help, detail pages and longer texts.

use ratatui::{Frame, layout::Rect, style::Stylize, text::Line};

use crate::{
    cockpit::{
        roll::{
            app::{App, Overlay, SessionKind},
            dialog::{Dialog, KEEP_SERVING_KEY, with_keys},
            status_text,
        },
        shell::{
            keys::{self, Action},
            location,
            names::fit,
            sheet::{self, DIALOG_WIDTH, Sheet, hint, reader, show},
            theme::{self, Tone, text},
        },
    },
    fleet::list,
    roll::{Approval, Offer, Options},
};

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    if app.overlay.as_ref().is_some_and(|it| !matches!(it, Overlay::Typing(..))) {
        // A click must not open what the overlay covers.
        app.hits.borrow_mut().clear();
    }
    let sheet = match &app.overlay {
        Some(Overlay::Dialog(dialog)) => question(dialog, app),
        Some(Overlay::Help) => reader("Keys", help(app), 80),
        Some(Overlay::Inspect(_)) if let Some(text) = app.open_text() => {
            return super::pager::draw(frame, area, app, text);
        }
        Some(Overlay::Clusters) => {
            return app
                .clusters
                .iter()
                .for_each(|list| super::clusters::draw(frame, area, app, list));
        }
        Some(Overlay::Workloads) => {
            let width = area.width.min(130);
            reader(
                "Workloads that the roll affects",
                super::workloads::lines(app, usize::from(width) - 6),
                width,
            )
        }
        Some(Overlay::Inspect(open_pages)) => {
            return open_pages
                .last()
                .into_iter()
                .for_each(|open_page| super::detail::draw_over(frame, area, app, open_page));
        }
        Some(Overlay::Forecast) => reader("Forecast", super::forecast::lines(app), 120),
        Some(Overlay::Sources) => reader("Data sources", super::sources::lines(app), 100),
        Some(Overlay::Changes) => reader("Temporary changes", changes(app), 100),
        Some(Overlay::Remedies(offers)) => {
            let row = |(key, offer): (char, &Offer)| {
                [
                    Line::from(vec![
                        format!("{key} ").cyan().bold(),
                        text(offer.remedy.to_string()).bold(),
                    ]),
                    Line::from(text(format!("  {}", offer.effect))).dim(),
                ]
            };
            reader(
                "Remedies: press a key",
                with_keys(offers).flat_map(row).collect(),
                DIALOG_WIDTH + 4,
            )
        }
        Some(Overlay::Events) => {
            let now = status_text::of(app);
            let mut lines = super::events::lines(app, usize::MAX);
            lines.extend([Line::default(), Line::from(now.tone.paint(now.title).bold())]);
            lines.extend(now.lines.iter().map(|line| Line::from(text(line))));
            for error in app.errors.open() {
                lines.extend([
                    Line::default(),
                    theme::dated(error.at, &app.zone, Tone::Bad.paint(format!("✗ {}", error.text))),
                ]);
            }
            reader("Events", lines, 140)
        }
        Some(Overlay::Typing(..)) | None => return,
    };
    show(frame, area, sheet, &app.scroll);
}

fn question(dialog: &Dialog, app: &App) -> Sheet {
    let mut lines = location::dialog_fields(&app.snapshot.location, &dialog.fields);
    if dialog.starts_a_roll() {
        lines.extend(super::forecast::blockers(app));
    }
    lines.extend(dialog.lines.iter().map(|line| Line::from(text(line))));
    lines.extend(dialog.drain().map(|request| keep_serving(&request.options)));
    let request = dialog.node_request().map(|request| super::forecast::of_request(app, request.id));
    let is_computing = request.as_ref().is_some_and(Option::is_none);
    lines.extend(
        request
            .into_iter()
            .flat_map(|lines| lines.unwrap_or(vec![super::forecast::COMPUTING.dim().into()])),
    );
    if dialog.starts_a_roll() {
        lines.extend(
            (!app.snapshot.driver_settings.cloud_only)
                .then(|| keep_serving(&app.snapshot.driver_settings.options)),
        );
        lines.push(super::forecast::summary(app));
        lines.extend(super::forecast::downtime(app));
    }
    if !dialog.warnings.is_empty() {
        lines.push(Line::default());
        lines.extend(
            dialog
                .warnings
                .iter()
                .map(|warning| Line::from(Tone::Warning.paint(format!("! {warning}")))),
        );
    }
    // Last, so that a long list cannot push a warning off the screen.
    lines.extend(dialog.approval_in(&app.snapshot).into_iter().flat_map(facts));
    let is_refused = dialog.node_request().is_some()
        && !is_computing
        && !dialog.is_current(&app.snapshot)
        && !app.snapshot.is_stale();
    if is_refused {
        return reader(&dialog.title, lines, DIALOG_WIDTH);
    }
    let is_current = is_computing || dialog.is_current(&app.snapshot);
    sheet::question(&dialog.title, lines, hint("y", dialog.verb), is_current)
}

/// The pods that a drain evicts, or the evidence that a machine can go.
fn facts(approval: &Approval) -> Vec<Line<'static>> {
    let evidence = approval.evidence.iter().map(|it| match it.is_good {
        true => Line::from(Tone::Good.paint(format!("✓ {}", it.text))),
        false => Line::from(Tone::Warning.paint(format!("! {}", it.text))),
    });
    let pods = approval.evicts.chunk_by(|a, b| a.namespace == b.namespace).map(|pods| {
        let names = list(pods.iter().map(|pod| &pod.name), usize::MAX);
        Line::from(vec![text(format!("Evicts in {}: ", pods[0].namespace)).dim(), text(names)])
    });
    let lines: Vec<_> = evidence.chain(pods).collect();
    (!lines.is_empty()).then(Line::default).into_iter().chain(lines).collect()
}

fn keep_serving(options: &Options) -> Line<'static> {
    let state = match options.keep_serving() {
        true => " [x] Keep serving: start an extra pod first where one is needed.",
        false => " [ ] Keep serving: start an extra pod first where one is needed.",
    };
    Line::from(vec![KEEP_SERVING_KEY.to_string().cyan().bold(), state.into()])
}

fn changes(app: &App) -> Vec<Line<'static>> {
    let changes =
        app.snapshot.unfinished().map(|roll| roll.changes(usize::MAX)).unwrap_or_default();
    let opening = if changes.is_empty() {
        "rollcage has no temporary changes in place."
    } else {
        "rollcage undoes these changes when the roll ends or is aborted:"
    };
    [Line::from(opening)]
        .into_iter()
        .chain(changes.iter().map(|change| Line::from(text(format!("· {change}")))))
        .collect()
}

fn help(app: &App) -> Vec<Line<'static>> {
    let is_live = |each: &&keys::Binding| {
        !each.help.is_empty()
            && (each.action != Action::Overview || app.session_kind == SessionKind::Plan)
    };
    let bindings: Vec<_> = app.keyset().bindings().filter(is_live).collect();
    let (left, right) = bindings.split_at(bindings.len().div_ceil(2));
    let cell = |each: &&keys::Binding| [fit(each.keys, 8).cyan().bold(), fit(each.help, 27).into()];
    let rows = left.iter().enumerate().map(|(row, each)| {
        Line::from_iter(cell(each).into_iter().chain(right.get(row).into_iter().flat_map(cell)))
    });
    let legend = ["Timeline: ▲ person's action, ! override, ◆ outside change, ✗ error."];
    rows.chain(legend.map(Line::from)).collect()
}
