//! Asks the watches to confirm that they have missed no events.
//!
//! This is needed because a watch on a dead connection looks the same as a cluster in which nothing
//! changes, and other requests can still succeed meanwhile.

use std::collections::BTreeMap;

use tokio::{sync::watch::Sender, time::timeout};

use crate::{
    fleet::{Fault, FaultKind, Source},
    permit::REQUEST_DEADLINE,
};

/// Confirmation requests are numbered. Each watch reports the number of the last one it answered.
#[derive(Default)]
pub struct Confirmations {
    asked: Sender<u64>,
    answered: Sender<BTreeMap<Source, u64>>,
}

impl Confirmations {
    pub async fn of_all(&self) -> Result<(), Fault> {
        self.asked.send_modify(|number| *number += 1);
        let (number, mut answered) = (self.latest(), self.answered.subscribe());
        let behind = |answered: &BTreeMap<Source, u64>| {
            Source::WATCHED.into_iter().find(|source| answered.get(source) < Some(&number))
        };
        let _ = timeout(REQUEST_DEADLINE, answered.wait_for(|all| behind(all).is_none())).await;
        behind(&self.answered.borrow()).map_or(Ok(()), |source| {
            Err(Fault::new(
                FaultKind::BrokenWatch,
                format!("the watch of {source} did not catch up in time"),
            ))
        })
    }

    /// Returns the number of the latest request. A read that starts now answers all requests up to
    /// that number.
    pub fn latest(&self) -> u64 {
        *self.asked.borrow()
    }

    pub async fn asked_after(&self, number: u64) {
        let _ = self.asked.subscribe().wait_for(|asked| *asked > number).await;
    }

    pub fn answer(&self, source: Source, number: u64) {
        self.answered.send_modify(|all| {
            all.insert(source, number);
        });
    }
}
