//! Lists each source of data, with its age or its error.

use ratatui::text::Line;

use crate::{
    cockpit::{
        roll::app::App,
        shell::theme::{Tone, text},
    },
    fleet::{Source, span},
};

pub fn lines(app: &App) -> Vec<Line<'static>> {
    let snapshot = &app.snapshot;
    let mut sources =
        Vec::from_iter(snapshot.backends.iter().map(|(backend, _)| Source::Groups(*backend)));
    sources.extend(Source::in_the_cluster().filter(|_| !snapshot.driver_settings.cloud_only));
    sources.extend(snapshot.source_errors.iter().map(|(source, _)| *source));
    sources.sort();
    sources.dedup();
    let age = |time| span(app.now.duration_since(time));
    let line = |source: Source| {
        let problem = snapshot.source_errors.iter().find(|(other, _)| *other == source);
        let backend =
            snapshot.backends.iter().find(|(backend, _)| Source::Groups(*backend) == source);
        let state = match (problem, backend.map(|(_, read_at)| *read_at)) {
            (Some((_, problem)), _) => Tone::Bad.paint(format!(
                "! stale for {}: {}",
                age(problem.since),
                problem.fault.kind.label()
            )),
            _ if snapshot.unknown.contains(&source) => Tone::Warning.paint("? not read"),
            (_, Some(None)) => Tone::Warning.paint("? not read"),
            (_, Some(Some(time))) => Tone::Good.paint(format!("✓ read {} ago", age(time))),
            _ => Tone::Good.paint("✓ watched live"),
        };
        Line::from(vec![text(format!("{source:<28}")), state])
    };
    sources.into_iter().map(line).collect()
}
