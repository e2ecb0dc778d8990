//! The selected group's machines.

use ratatui::{
    Frame,
    layout::Rect,
    style::Stylize,
    text::{Line, Span},
};

use crate::{
    cockpit::{
        app::{App, Focus},
        theme::{self, Tone, fit},
    },
    fleet::{InstanceStatus, Pool},
    roll::Stage,
};

const STATUS_WIDTH: usize = 14;

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    let title = app.group().map_or("Instances".to_owned(), |group| {
        let manager =
            group.managed_by.map(|manager| format!(" · managed by {manager}")).unwrap_or_default();
        format!("{} · {}{manager}", group.name, group.spec)
    });
    let block = theme::pane(title, Tone::Plain);
    super::rows(
        frame,
        area,
        block,
        &app.instances(),
        app.instance(),
        app.focus == Focus::Instances,
        |each, width| {
            let roomy = width >= 60;
            let id = super::short_id(&each.id, roomy);
            let zone = each.zone.rsplit('-').next().unwrap_or_default();
            let kind = if roomy {
                fit(each.machine_type.as_deref().unwrap_or_default(), 12)
            } else {
                String::new()
            };
            let facts = format!(" {}{kind}", fit(zone, 3));
            let node =
                each.node.as_ref().and_then(|name| name.as_ref().split('.').next()).unwrap_or("-");
            let node = fit(
                node,
                width.saturating_sub(id.chars().count() + 1 + facts.chars().count() + STATUS_WIDTH),
            );
            Line::from(vec![id.into(), " ".into(), node.into(), facts.dim(), state(app, each)])
        },
    );
}

/// What the roll is doing with the machine, else its status.
fn state(app: &App, each: &InstanceStatus) -> Span<'static> {
    let roll = app.snapshot.unfinished();
    let lanes = || roll.into_iter().flat_map(|roll| roll.lanes()).map(|(_, lane)| lane);
    let is_this = |id: &Option<_>| id.as_ref() == Some(&each.id);
    if let Some(lane) = lanes().find(|lane| *lane.id() == each.id) {
        let held =
            roll.and_then(|roll| roll.hold.as_ref()).is_some_and(|hold| is_this(&hold.instance));
        let blocked = app.snapshot.waits.iter().any(|wait| wait.blocked && is_this(&wait.instance));
        let pods = lane.drain_progress().filter(|_| lane.running() == Some(Stage::Drain));
        let pods = pods.map(|(gone, all)| format!(" {gone}/{all}")).unwrap_or_default();
        return match (lane.running(), lane.upcoming()) {
            (Some(stage), _) | (_, Some(stage)) if held => {
                Tone::Bad.paint(format!("✗ {stage}{pods}"))
            }
            (Some(stage), _) if blocked => Tone::Warning.paint(format!("! {stage}{pods}")),
            (Some(stage), _) => Span::styled(format!("▸ {stage}{pods}"), theme::stage(stage)),
            (_, Some(stage)) => Tone::Prompt.paint(format!("◇ {stage} next")),
            (None, None) => theme::status(each.status),
        };
    }
    let is_upgrading =
        app.group().is_some_and(|group| group.pool.as_ref().is_some_and(Pool::is_working));
    if is_upgrading && each.cordoned == Some(true) {
        let stage = if each.ready == Some(true) { Stage::Drain } else { Stage::Upgrade };
        return Span::styled(format!("▸ AKS {stage}"), theme::stage(stage));
    }
    if each.ready != Some(true) && lanes().any(|lane| is_this(&lane.replacement)) {
        return Span::styled("+ Joining", theme::stage(Stage::Surge));
    }
    if each.ready == Some(false) && !each.status.is_stale() {
        return Tone::Bad.paint("✗ NotReady");
    }
    theme::status(each.status)
}
