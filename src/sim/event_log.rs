//! The simulated cluster's events, and the simulated cloud's activity log.

use super::state::{EventLog, State, Topic};
use crate::fleet::{Activity, InstanceId, Involved};

const ENTRIES_KEPT: usize = 2000;

impl EventLog {
    pub fn about(&self, topic: &Topic) -> Vec<Activity> {
        let entries = self.0.iter().rev().filter(|(other, _)| other == topic);
        entries.map(|(_, entry)| entry.clone()).collect()
    }
}

impl State {
    pub fn note(&mut self, topic: Topic, is_trouble: bool, text: String) {
        let entries = &mut self.event_log.0;
        if entries.len() == ENTRIES_KEPT {
            entries.pop_front();
        }
        entries.push_back((topic, Activity { at: self.now, is_trouble, text }));
    }

    pub fn note_event(&mut self, about: Involved, text: impl Into<String>) {
        self.note(Topic::Object(about), false, text.into());
    }

    pub fn note_machine(&mut self, verb: &str, id: &InstanceId) {
        if let Some(group) = self.machine(id).map(|(each, _)| each.group.id.clone()) {
            self.note(Topic::Group(group), false, format!("Successful: {verb} {id}"));
        }
    }
}
