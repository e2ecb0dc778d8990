//! The pane that lists the pods of the selected machine.

use ratatui::{Frame, layout::Rect, style::Stylize, text::Line, widgets::Paragraph};

use crate::{
    cockpit::{
        roll::{
            app::{App, Hit},
            pages::pod,
            selectable::SelectableItem,
        },
        shell::{
            layout::clip,
            sheet::hint,
            theme::{self, Tone},
        },
    },
    fleet::count,
};

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    if area.is_empty() {
        return;
    }
    let answer = app
        .snapshot
        .answers
        .pods
        .as_ref()
        .zip(app.machine())
        .filter(|((id, _), (_, each))| *id == each.id);
    let is_stale = app.snapshot.has_stale_pods();
    let Some(((instance, pods), (group, _))) = answer.filter(|_| !is_stale) else {
        let words = if is_stale { pod::PODS_ARE_STALE } else { "" };
        return frame.render_widget(
            Paragraph::new(words.dim()).block(theme::pane("Pods", Tone::Plain)),
            area,
        );
    };
    let mut block = theme::pane(count(pods.len(), "pod"), Tone::Plain);
    let inner = block.inner(area);
    let shown = &pods[..pods.len().min(inner.height.into())];
    if shown.len() < pods.len() {
        block = block.title_bottom(
            hint("enter", &format!("on the Node: {} more", pods.len() - shown.len()))
                .right_aligned(),
        );
    }
    let lines = pod::rows(shown, usize::from(inner.width) / 2)
        .into_iter()
        .map(|row| clip(Line::from(row), inner.width.into()));
    frame.render_widget(Paragraph::new(lines.collect::<Vec<_>>()).block(block), area);
    for (row, each) in inner.rows().zip(shown) {
        app.hit(
            row,
            Hit::Link(SelectableItem::Pod {
                group: group.name.clone(),
                instance: instance.clone(),
                pod: each.pod.clone(),
            }),
        );
    }
}
