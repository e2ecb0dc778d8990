//! Keeps errors on the screen until the user dismisses them.

use jiff::Timestamp;

use crate::{driver::Snapshot, roll::TimelineEventKind};

const MOST: usize = 50;

#[derive(Clone, Debug)]
pub struct Problem {
    pub at: Timestamp,
    pub text: String,
    pub times: usize,
    /// The original message from the cloud, the cluster or the user's gate.
    message: Option<String>,
}

#[derive(Default)]
pub struct Errors {
    /// Oldest first.
    open: Vec<Problem>,
    /// The start time of the last outage that was reported, so that each is reported only once.
    outage: Option<Timestamp>,
}

impl Errors {
    pub fn open(&self) -> &[Problem] {
        &self.open
    }

    /// Removes the newest error. Returns false if there was none.
    pub fn dismiss(&mut self) -> bool {
        self.open.pop().is_some()
    }

    pub fn raise(&mut self, at: Timestamp, text: &str, message: Option<&String>) {
        let before: usize =
            self.open.extract_if(.., |each| each.text == text).map(|each| each.times).sum();
        if self.open.len() == MOST {
            self.open.remove(0);
        }
        self.open.push(Problem {
            at,
            text: text.to_owned(),
            times: before + 1,
            message: message.cloned(),
        });
    }

    pub fn gather(&mut self, before: &Snapshot, after: &Snapshot, now: Timestamp) {
        if let Some(roll) = &after.roll {
            let known = before.roll.as_ref().filter(|known| known.id == roll.id);
            let news = roll
                .timeline_events
                .iter()
                .skip(known.map_or(0, |known| known.timeline_events.len()));
            news.filter(|each| each.kind == TimelineEventKind::Error)
                .for_each(|each| self.raise(each.at, &each.text, each.error_message.as_ref()));
        }
        if let Some(notice) =
            after.notice.as_ref().filter(|notice| notice.is_error && after.notice != before.notice)
        {
            self.raise(now, &notice.text, None);
        }
        let lasting = after.source_errors.iter().filter(|(_, problem)| problem.is_lasting(now));
        if let Some((source, problem)) = lasting.min_by_key(|(_, problem)| problem.since)
            && self.outage.replace(problem.since) != Some(problem.since)
        {
            self.raise(
                problem.since,
                &format!("cannot use {source}: {}", problem.fault),
                Some(&problem.fault.message),
            );
        }
        // Drop an error that the hold repeats. The hold stays on the screen until someone acts on
        // it.
        if let Some(hold) = after.unfinished().and_then(|roll| roll.hold.as_ref()) {
            self.open.retain(|each| each.message.as_ref() != Some(&hold.detail));
        }
    }
}
