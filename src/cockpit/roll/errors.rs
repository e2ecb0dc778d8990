//! Errors, kept on the screen until a person has dismissed them.

use jiff::Timestamp;

use crate::{driver::Snapshot, roll::TimelineEventKind};

const MOST: usize = 50;

#[derive(Clone, Debug)]
pub struct Problem {
    pub at: Timestamp,
    pub text: String,
    pub times: usize,
    /// What the cloud, the cluster or the user's gate said.
    message: Option<String>,
}

#[derive(Default)]
pub struct Errors {
    /// Oldest first.
    open: Vec<Problem>,
    /// When the outage began that has been raised.
    outage: Option<Timestamp>,
}

impl Errors {
    pub fn open(&self) -> &[Problem] {
        &self.open
    }

    /// False if there was none.
    pub fn dismiss(&mut self) -> bool {
        self.open.pop().is_some()
    }

    fn raise(&mut self, at: Timestamp, text: &str, message: Option<&String>) {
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
        // A hold says it too, and stays until someone has answered it.
        if let Some(hold) = after.unfinished().and_then(|roll| roll.hold.as_ref()) {
            self.open.retain(|each| each.message.as_ref() != Some(&hold.detail));
        }
    }
}
