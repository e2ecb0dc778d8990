//! What a plan does when a partner asks it to pause, to resume or to give up the lease.

use jiff::SignedDuration;

use super::context::PlanContext;
use crate::{
    driver::{ControlRequest, LeasedWork},
    fleet::Person,
    journal::Request,
    roll::StopReason,
};

/// How long a person at the cockpit has to refuse a request for control.
const TIME_TO_REFUSE: SignedDuration = SignedDuration::from_secs(10);

impl LeasedWork for PlanContext {
    fn answer(&self, requests: Vec<(Request, Person)>) {
        let now = self.setup.clock.now();
        for (request, by) in requests {
            match request {
                Request::Pause => self.pause(by),
                Request::Resume => self.resume(by),
                Request::Control { insist } if insist || !self.setup.attended => {
                    self.stop(StopReason::HandedOver(by))
                }
                Request::Control { .. } => self.snapshot.send_modify(|snapshot| {
                    snapshot
                        .control_request
                        .get_or_insert(ControlRequest { by, granted_at: now + TIME_TO_REFUSE });
                }),
                // They are about a roll's machines and journal.
                Request::Note(_) | Request::Second { .. } => {}
            }
        }
        let is_due = self
            .snapshot
            .borrow()
            .control_request
            .as_ref()
            .is_some_and(|ask| now >= ask.granted_at);
        if is_due {
            self.answer_request_for_control(true);
        }
    }

    fn paused_by(&self) -> Option<Person> {
        self.snapshot.borrow().paused_by.clone()
    }
}

impl PlanContext {
    pub(super) fn answer_request_for_control(&self, hand_over: bool) {
        let mut control_request = None;
        self.snapshot.send_modify(|snapshot| control_request = snapshot.control_request.take());
        if let Some(ControlRequest { by, .. }) = control_request.filter(|_| hand_over) {
            self.stop(StopReason::HandedOver(by));
        }
    }

    /// With the lease released, no partner's request reaches this plan.
    pub(super) fn lease_released(&self) {
        self.answer_request_for_control(false);
        if !self.setup.attended && self.paused_by().is_some() {
            self.stop(StopReason::Unattended);
        }
    }
}
