//! The text of the forecast: the problems that the roll is expected to meet, for each machine.

use ratatui::{style::Stylize, text::Line};

use crate::{
    cockpit::{
        roll::app::App,
        shell::theme::{Tone, text},
    },
    fleet::{count, list, span},
    roll::{Finding, FindingKind, Forecast, RequestId, Severity},
};

/// The list is limited because the whole text is wrapped again for every frame.
const MACHINES_LISTED: usize = 100;
const BLOCKERS_IN_DIALOG: usize = 2;
pub const COMPUTING: &str = "Computing the forecast…";

fn tone(severity: Severity) -> Tone {
    match severity {
        Severity::Blocker => Tone::Bad,
        Severity::Warning => Tone::Warning,
        Severity::NotChecked | Severity::Note => Tone::Plain,
    }
}

fn finding(finding: &Finding) -> impl Iterator<Item = Line<'static>> {
    let label = tone(finding.severity).paint(format!("{}: ", finding.severity.label()));
    let fix = finding.fix.as_ref().map(|fix| Line::from(text(format!("  {fix}"))).cyan());
    [Line::from(vec![label, text(&finding.message)])].into_iter().chain(fix)
}

/// The first few blockers, for the start dialog.
pub fn blockers(app: &App) -> Vec<Line<'static>> {
    let mut all = app.snapshot.forecast.iter().flat_map(|forecast| forecast.blockers());
    let mut lines: Vec<_> =
        all.by_ref().take(BLOCKERS_IN_DIALOG).filter_map(|each| finding(each).next()).collect();
    let more = all.count();
    lines
        .extend((more > 0).then(|| Line::from(format!("And {more} more. Press f for all.")).dim()));
    lines.extend((!lines.is_empty()).then(Line::default));
    lines
}

/// What a `drain` or `replace` would do to the Node's pods, or why it cannot be done. `None` until
/// that is known.
pub fn of_request(app: &App, request: RequestId) -> Option<Vec<Line<'static>>> {
    let forecast =
        match &app.snapshot.request_forecast.as_ref().filter(|it| it.request == request)?.result {
            Ok(forecast) => forecast,
            Err(refusal) => {
                return Some(vec![Line::default(), Tone::Bad.paint(format!("✗ {refusal}")).into()]);
            }
        };
    let pods: Vec<_> =
        forecast.order.iter().flat_map(|outlook| &outlook.pods).map(|each| &each.pod).collect();
    let evicted = if pods.is_empty() {
        "It has no pod to evict.".to_owned()
    } else {
        format!("Evicts {}: {}.", count(pods.len(), "pod"), list(pods, 12))
    };
    let mut findings: Vec<_> =
        forecast.all().filter(|each| each.severity <= Severity::Warning).collect();
    findings.sort_by_key(|each| each.severity);
    let findings = findings.into_iter().filter_map(|each| finding(each).next());
    Some([Line::default(), text(evicted).into()].into_iter().chain(findings).collect())
}

/// Names the workloads that the roll would take down.
pub fn downtime(app: &App) -> Option<Line<'static>> {
    let all = app.snapshot.forecast.as_ref()?.all();
    let pods = list(
        all.filter(|each| each.kind == FindingKind::Downtime).filter_map(|each| each.pod.as_ref()),
        3,
    );
    (!pods.is_empty()).then(|| {
        Line::from(Tone::Warning.paint(format!("! Down while their only Ready pod moves: {pods}.")))
    })
}

pub fn summary(app: &App) -> Line<'static> {
    let worst = |forecast: &Forecast| {
        forecast.all().map(|each| each.severity).min().map_or(Tone::Plain, tone)
    };
    match &app.snapshot.forecast {
        Some(forecast) => {
            Line::from(worst(forecast).paint(format!("Forecast: {}", forecast.summary())))
        }
        None => Line::from(COMPUTING.dim()),
    }
}

pub fn lines(app: &App) -> Vec<Line<'static>> {
    let mut lines = vec![summary(app).bold()];
    let Some(forecast) = &app.snapshot.forecast else { return lines };
    lines.push(
        Line::from(format!(
            "Computed {} ago. Press f to refresh.",
            span(app.now.duration_since(forecast.at))
        ))
        .dim(),
    );
    // Blockers come first, because they matter most to the reader.
    let mut order: Vec<_> = forecast.order.iter().zip(1..).collect();
    order.sort_by_key(|(outlook, _)| !outlook.is_blocked());
    let (blockers, others): (Vec<_>, Vec<_>) =
        forecast.findings.iter().partition(|each| each.blocks());
    lines.extend(blockers.into_iter().flat_map(finding));
    let unlisted = order.split_off(order.len().min(MACHINES_LISTED)).len();
    for (outlook, number) in order {
        let node = outlook.node.as_ref().map_or("no Node", AsRef::as_ref);
        let state = if outlook.is_blocked() {
            Tone::Bad.paint("✗ blocked")
        } else if outlook.needs_attention() {
            Tone::Warning.paint("! see the warnings")
        } else {
            Tone::Good.paint("✓ clear")
        };
        lines.push(Line::default());
        lines.push(Line::from(vec![
            text(format!("{number}. {}  {}  {node}  ", outlook.group, outlook.instance)).bold(),
            state,
        ]));
        lines.extend(outlook.findings.iter().flat_map(finding));
    }
    lines.push(Line::default());
    lines.extend((unlisted > 0).then(|| {
        Line::from(
            text(format!("{unlisted} more not shown. `rollcage check` lists all machines.")).dim(),
        )
    }));
    lines.extend(others.into_iter().flat_map(finding));
    lines
}
