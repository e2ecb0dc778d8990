//! Draws a pod's log or YAML. Only the lines on the screen are wrapped, because a log can be long.

use ratatui::{
    Frame,
    layout::Rect,
    text::Line,
    widgets::{Clear, Paragraph, Wrap},
};

use crate::cockpit::{
    roll::{app::App, pages::pod_text::Text, selectable::PodText},
    shell::{
        sheet::{hint, join_hints},
        theme::{self, Tone, text},
    },
};

fn wrapped(lines: Vec<Line<'static>>) -> Paragraph<'static> {
    Paragraph::new(lines).wrap(Wrap { trim: false })
}

pub fn draw(frame: &mut Frame, area: Rect, app: &App, kind: &PodText) {
    let Text { title, lines, dropped, note } = Text::of(app, kind);
    let block = theme::pane(title, Tone::Prompt);
    let inner = block.inner(area);
    let line = |index: usize| match (lines.get(index), &note) {
        (Some(line), _) => Line::from(text(line)),
        (None, note) => Line::from(note.clone().unwrap_or_default()),
    };
    let (count, height) = (lines.len() + usize::from(note.is_some()), usize::from(inner.height));

    let mut used = 0;
    let has_room = |index: &usize| {
        let is_full = used >= height;
        used +=
            if is_full { 0 } else { wrapped(vec![line(*index)]).line_count(inner.width).max(1) };
        !is_full
    };
    let last_top = (0..count).rev().take_while(has_room).last().unwrap_or(0);
    let top = app.scroll.get().saturating_sub(dropped).min(last_top);
    let (is_log, is_at_end) = (*kind != PodText::Yaml, top == last_top);
    // Only a log moves on by itself. At the end, the top line may be cut so that the last one is whole.
    let cut = if is_at_end && app.scroll.get() > 0 { used.saturating_sub(height) } else { 0 };
    if is_log && is_at_end && app.scroll.get() > 0 {
        app.scroll.set(usize::MAX);
    }
    app.top_line.set(dropped + top);

    let others = match kind {
        PodText::Log { previous: false, .. } => [hint("P", "previous"), hint("Y", "YAML")],
        PodText::Log { previous: true, .. } => [hint("L", "current"), hint("Y", "YAML")],
        PodText::Yaml => [hint("L", "log"), hint("P", "previous log")],
    };
    let keys = join_hints(others.into_iter().chain([hint("c", "copy"), hint("esc", "back")]));
    let position = match (is_at_end, is_log) {
        (true, _) => Line::default(),
        (false, true) => hint("G", "follow"),
        (false, false) => hint("j", &format!("{} more", last_top - top)),
    };
    let block = block.title_bottom(keys.centered()).title_bottom(position.right_aligned());
    let shown = wrapped((top..count).take(height).map(line).collect());
    frame.render_widget(Clear, area);
    frame.render_widget(shown.scroll((u16::try_from(cut).unwrap_or(0), 0)).block(block), area);
}
