//! Prints the plan step that someone else is running, for `watch` without a terminal.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;

use super::{
    args::Format,
    output::{json, say_at},
};
use crate::{driver, plan};

pub struct StepPrinter {
    format: Format,
    /// The lines of the last report. Each report repeats the latest lines of the one before.
    printed: Vec<(Timestamp, Arc<str>)>,
    /// The lease term and the step for which the "Watching" line was last printed.
    announced: Option<(i32, String)>,
}

impl StepPrinter {
    pub fn new(format: Format) -> Self {
        Self { format, printed: Vec::new(), announced: None }
    }

    /// Prints what is new. Returns false if nobody reads the output any more.
    pub fn print(&mut self, snapshot: &driver::Snapshot, now: Timestamp) -> bool {
        let Some(report) = &snapshot.plan_step else { return true };
        let mut new = Vec::new();
        let step = Some((report.term, report.work.clone()));
        if std::mem::replace(&mut self.announced, step.clone()) != step {
            new.push((now, format!("Watching {}", report.work).into()));
        }
        let lines = Vec::from(plan::Snapshot::from_report(report).unwrap_or_default().log);
        new.extend(lines.iter().filter(|line| !self.printed.contains(line)).cloned());
        self.printed = lines;
        new.iter().all(|(at, message)| match self.format {
            Format::Table => say_at(*at, message),
            Format::Json => json(
                &json!({"at": at, "event": "plan_step", "step": report.work, "message": message}),
            ),
        })
    }
}
