//! How current each source of data is.

use ratatui::text::Line;

use crate::{
    cockpit::{
        app::App,
        theme::{Tone, text},
    },
    fleet::{Source, span},
};

pub fn lines(app: &App) -> Vec<Line<'static>> {
    let snapshot = &app.snapshot;
    let mut sources = vec![Source::Cloud];
    sources.extend(Source::in_the_cluster().filter(|_| !snapshot.driver_settings.cloud_only));
    sources.extend(snapshot.source_errors.iter().map(|(source, _)| *source));
    sources.sort();
    sources.dedup();
    let age = |time| span(app.now.duration_since(time));
    let line = |source: Source| {
        let problem = snapshot.source_errors.iter().find(|(other, _)| *other == source);
        let state = match (problem, snapshot.cloud_time) {
            (Some((_, problem)), _) => Tone::Bad.paint(format!(
                "! stale for {}: {}",
                age(problem.since),
                problem.fault.kind.label()
            )),
            _ if snapshot.unknown.contains(&source) => Tone::Warning.paint("? not read"),
            (_, Some(time)) if source == Source::Cloud => {
                Tone::Good.paint(format!("✓ read {} ago", age(time)))
            }
            _ => Tone::Good.paint("✓ watched live"),
        };
        Line::from(vec![text(format!("{source:<28}")), state])
    };
    sources.into_iter().map(line).collect()
}
