//! All that is known of the selected machine and its group.

use ratatui::{
    Frame,
    layout::Rect,
    style::Stylize,
    text::Line,
    widgets::{Paragraph, Wrap},
};

use crate::{
    cockpit::{
        app::App,
        theme::{self, Tone, text},
    },
    fleet::{GroupStatus, InstanceStatus},
};

pub const ROWS: usize = 12;

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    let block = theme::pane(app.instance().map_or("Detail", |each| each.id.name()), Tone::Plain);
    frame.render_widget(Paragraph::new(lines(app)).wrap(Wrap { trim: false }).block(block), area);
}

pub fn lines(app: &App) -> Vec<Line<'static>> {
    let mut lines = app.instance().map(|each| machine(app, each)).unwrap_or_default();
    lines.extend(app.group().into_iter().flat_map(group));
    lines
}

fn fact(name: &str, value: impl AsRef<str>) -> Line<'static> {
    Line::from(vec![format!("{name:<9}").dim(), text(value)])
}

fn machine(app: &App, each: &InstanceStatus) -> Vec<Line<'static>> {
    let or_unknown = |value: &Option<String>| value.clone().unwrap_or("unknown".to_owned());
    let mut lines = vec![
        Line::from(vec![format!("{:<9}", "Status").dim(), theme::status(each.status)]),
        fact("Reason", &each.reason),
    ];
    lines.extend(
        each.differences
            .iter()
            .enumerate()
            .map(|(index, line)| fact(if index == 0 { "Differs" } else { "" }, line)),
    );
    let left =
        app.snapshot.roll.iter().flat_map(|roll| &roll.left).find(|left| left.instance == each.id);
    lines.extend(left.map(|left| fact("Left", &left.reason)));
    match &each.node {
        Some(node) => {
            let ready = if each.ready == Some(true) { "Ready" } else { "NotReady" };
            let cordoned = if each.cordoned == Some(true) { ", cordoned" } else { "" };
            lines.push(fact(
                "Node",
                format!("{node} ({})", each.roles.join(", ")).replace(" ()", ""),
            ));
            lines.push(fact(
                "",
                format!(
                    "{ready}{cordoned} {}",
                    each.kubelet_version.as_deref().unwrap_or_default()
                ),
            ));
        }
        None => lines.push(fact("Node", "none")),
    }
    lines.push(fact(
        "Machine",
        format!(
            "{}, {}{}",
            or_unknown(&each.machine_type),
            each.state,
            if each.protected { ", protected" } else { "" }
        ),
    ));
    lines.extend(each.id.vm_id().map(|id| fact("vmId", id)));
    lines.extend(each.node_image.as_ref().map(|image| fact("Image", image)));
    lines.push(fact("Place", format!("{}, {}", each.zone, or_unknown(&each.private_ip))));
    lines.push(Line::default());
    lines
}

fn group(group: &GroupStatus) -> Vec<Line<'static>> {
    let mut lines = vec![
        fact("Group", format!("{} ({})", group.cloud_name, group.role)),
        fact("Size", format!("min {}, target {}, max {}", group.min, group.target, group.max)),
    ];
    lines.extend(group.managed_by.map(|manager| fact("Managed", format!("by {manager}"))));
    if let Some(pool) = &group.pool {
        lines.push(fact("Pool", format!("{}, Kubernetes {}", pool.state, pool.version)));
        lines.push(fact("", &pool.node_image));
    }
    lines.extend(group.notes.iter().map(|note| fact("Note", note)));
    lines.extend(group.unread.iter().map(|unread| fact("Unknown", unread)));
    lines
}
