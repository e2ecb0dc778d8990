//! The log of one test. It is used to justify holds, and is printed to explain a failure.

use std::{collections::BTreeSet, fmt::Write, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::ProcessId;
use crate::sim::tests::dimension::Dimension;

#[derive(Default)]
pub struct TestLog {
    pub dimensions: BTreeSet<Dimension>,
    /// When the latest fault or delay of any process ends.
    pub troubled_until: Option<Timestamp>,
    entries: Vec<(Timestamp, Entry)>,
}

enum Entry {
    Trouble(ProcessId, Dimension, Duration),
    Line(Arc<str>),
}

impl TestLog {
    pub fn trouble(&mut self, now: Timestamp, what: Dimension, lasts: Duration, of: ProcessId) {
        self.dimensions.insert(what);
        // rollcage itself decides not to send a request, so that cannot justify a hold.
        if what != Dimension::RequestNotSent {
            self.troubled_until = self.troubled_until.max(Some(now + lasts));
        }
        self.entries.push((now, Entry::Trouble(of, what, lasts)));
    }

    pub fn write(&mut self, now: Timestamp, line: impl Into<Arc<str>>) {
        self.entries.push((now, Entry::Line(line.into())));
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        for (at, entry) in &self.entries {
            let at = at.strftime("%M:%S%.3f");
            match entry {
                Entry::Trouble(of, what, lasts) => writeln!(text, "{at} {of} ! {what:?} {lasts:?}"),
                Entry::Line(line) => writeln!(text, "{at} {line}"),
            }
            .unwrap();
        }
        text
    }
}
