//! One person's rollcage process, with a clock of its own.

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};

use crate::{
    clock::Clock,
    driver::{Handle, Setup},
    sim::tests::{Harness, dimension::Dimension, fault_injection::FaultyPorts},
};

/// The clock speed of a frozen process. It is so slow that no sleep ends while a seed runs.
const STANDSTILL: f64 = 1e-6;

pub struct Terminal {
    pub session: Handle,
    pub ports: Arc<FaultyPorts>,
    skew: SignedDuration,
    frozen_until: Option<Timestamp>,
}

impl Terminal {
    pub fn open(harness: &Harness, base: &Setup, skew: SignedDuration) -> Self {
        let clock = Clock::scaled(harness.sim.core.clock.now() + skew, 1.0);
        let (setup, ports) = FaultyPorts::connect(harness, Setup { clock, ..base.clone() });
        let mut session = Handle::spawn(setup);
        ports.check_records_of(&mut session);
        let (link, who) = (&ports.link, &base.driver_settings.driver);
        link.invariants().log.write(link.now(), format!("{} is {who}, {skew:#} ahead", link.id));
        Self { session, ports, skew, frozen_until: None }
    }

    pub fn is_frozen(&self) -> bool {
        self.frozen_until.is_some()
    }

    /// Freezes the process. Its clock stops, and it sends and receives nothing.
    pub fn freeze(&mut self, lasts: Duration) {
        let link = &self.ports.link;
        link.note(Dimension::Freeze, lasts);
        if lasts.as_secs() > crate::cluster::LEASE_SECONDS as u64 {
            link.note(Dimension::FreezePastTheLease, lasts);
        }
        link.set_frozen(true);
        link.invariants().process(link.id).frozen(link.now());
        self.session.clock.set_speed(STANDSTILL);
        self.frozen_until = Some(link.now() + lasts);
    }

    /// Ends the freeze if its time is up. The process's clock jumps to the present, as a real wall
    /// clock does.
    pub fn thaw_if_due(&mut self) {
        let link = &self.ports.link;
        if self.frozen_until.take_if(|until| link.now() >= *until).is_none() {
            return;
        }
        self.session.clock.set(link.now() + self.skew, 1.0);
        link.set_frozen(false);
        link.invariants().process(link.id).thawed(link.now());
    }
}
