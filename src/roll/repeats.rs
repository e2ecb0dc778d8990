//! Detects a loop in which the rules keep recording the same events and make no progress.

use std::collections::VecDeque;

use super::{Cause, Event, Hold, Reason};

/// How many events are remembered. A loop is detected only if it is at most
/// `REMEMBERED / MOST_REPEATS` events long.
const REMEMBERED: usize = 64;
const MOST_REPEATS: usize = 4;

/// The events recorded since the rules last waited for anything.
#[derive(Default)]
pub struct Repeats(VecDeque<Event>);

impl Repeats {
    /// Returns the event to record. That is `event` itself, or a hold if `event` has been repeated
    /// too often.
    pub fn screen(&mut self, event: Event) -> Event {
        if self.0.iter().filter(|earlier| **earlier == event).count() < MOST_REPEATS {
            self.0.push_front(event.clone());
            self.0.truncate(REMEMBERED);
            return event;
        }
        self.0.clear();
        let hold = Hold::of_roll(
            Cause::GroupUnfit,
            "the roll keeps repeating one step",
            "This is a bug in rollcage. The last lines of the roll's log show the step.".to_owned(),
            "Retry, skip the machine, or abort. Please report the bug and attach the journal.",
        );
        Event::Held { hold: Hold { reason: Some(Reason::NoProgress), ..hold } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_events_that_alternate_end_in_a_hold_and_many_different_ones_do_not() {
        let held_at = |cycle: usize| {
            let mut repeats = Repeats::default();
            (0..1000).position(|number| {
                let event = Event::Parked { group: (number % cycle).to_string().into() };
                matches!(repeats.screen(event), Event::Held { .. })
            })
        };
        assert_eq!(held_at(2), Some(8));
        assert_eq!(held_at(1000), None);
    }
}
