//! The text of a pod's log or YAML.

use ratatui::{style::Stylize, text::Span};

use super::Page;
use crate::{
    cockpit::{
        roll::{app::App, selectable::PodText},
        shell::theme::{Tone, text},
    },
    driver::LogTail,
    fleet::FaultKind,
};

pub struct Text<'a> {
    pub title: String,
    pub lines: Vec<&'a str>,
    /// How many earlier lines of a log are no longer kept.
    pub dropped: usize,
    /// Why there are no more lines. It is shown below them.
    pub note: Option<Span<'static>>,
}

impl<'a> Text<'a> {
    pub fn of(app: &'a App, kind: &PodText) -> Self {
        let pod =
            app.subject().and_then(|it| it.pod).map(|it| it.name.to_string()).unwrap_or_default();
        let (source, description) = (app.log_source(), app.pod_description());
        let container =
            source.as_ref().map(|it| format!(" · {}", it.container)).unwrap_or_default();
        let tail =
            app.snapshot.answers.log.as_deref().filter(|it| Some(&it.source) == source.as_ref());
        let title = match kind {
            PodText::Yaml => {
                format!("YAML of {pod} · likely secrets hidden")
            }
            PodText::Log { previous: true, .. } => format!("Previous log of {pod}{container}"),
            PodText::Log { .. } if tail.is_some_and(|it| it.end.is_none()) => {
                format!("Log of {pod}{container} · following")
            }
            PodText::Log { .. } => format!("Log of {pod}{container}"),
        };
        match (kind, description, tail) {
            (PodText::Yaml, Some(it), _) => Self {
                title,
                lines: it.yaml.iter().map(String::as_str).collect(),
                dropped: 0,
                note: None,
            },
            (_, _, Some(tail)) => Self {
                title,
                lines: tail.lines.iter().map(AsRef::as_ref).collect(),
                dropped: tail.dropped,
                note: end_of(tail),
            },
            _ => Self { title, lines: Vec::new(), dropped: 0, note: Some(why_unread(app)) },
        }
    }
}

fn end_of(tail: &LogTail) -> Option<Span<'static>> {
    Some(match &tail.end {
        None if tail.lines.is_empty() => "The log has no lines yet.".dim(),
        None => return None,
        Some(Ok(())) => "The log ends here.".dim(),
        // A kubelet that refuses the API server gives the same status, but names another resource.
Some(Err(fault)) if fault.kind == FaultKind::Denied && fault.message.contains("cannot get resource") => Tone::Warning.paint("? This login may not read logs. It needs `get` on `pods/log`, which config/rbac-logs.yaml grants."),
        Some(Err(fault)) => Tone::Warning.paint(format!("? Cannot be read: {}", fault.message)),
    })
}

pub fn why_unread(app: &App) -> Span<'static> {
    match app.pod_read() {
        Some(Err(fault)) => Tone::Warning.paint(format!("? The pod cannot be read: {fault}")),
        Some(Ok(None)) => "The pod is gone.".dim(),
        Some(Ok(Some(_))) | None => "Reading…".dim(),
    }
}

/// The page is only copied. The screen shows the text without it.
pub fn fill(page: &mut Page, app: &App, kind: &PodText) {
    let Text { title, lines, .. } = Text::of(app, kind);
    page.title = title;
    lines.into_iter().for_each(|line| page.push(text(line)));
}
