//! Writes a watcher's entry in the inbox. The entry shows that the watcher is present, and holds
//! its requests to the driver.

use std::sync::Arc;

use jiff::SignedDuration;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::{inbox::InboxEntry, partner_requests::Request};
use crate::{
    clock::Clock,
    cluster::{Cluster, Store},
    fleet::{Fault, FaultKind},
    journal::INBOX,
    retry::Backoff,
};

const HEARTBEAT: SignedDuration = SignedDuration::from_secs(5);
/// After this time, the user sees an error that the request has not arrived. Later heartbeats still
/// include the request.
const DELIVER_WITHIN: SignedDuration = SignedDuration::from_secs(30);
const REQUESTS_KEPT: usize = 8;
/// If the inbox is missing, a running driver creates it within this time.
const TIME_TO_CREATE: SignedDuration = SignedDuration::from_secs(8);

/// Sends requests to the driver. The inbox entry is removed when the last clone is dropped.
#[derive(Clone)]
pub struct RequestSender(UnboundedSender<(i32, Request)>);

impl RequestSender {
    /// Also returns the task that writes the entry, which the caller must spawn. The task calls
    /// `report` when it cannot deliver a request.
    pub fn new(
        cluster: Arc<dyn Cluster>,
        clock: Clock,
        report: impl Fn(Fault) + Send,
    ) -> (Self, impl Future<Output = ()> + Send) {
        let (sender, requests) = mpsc::unbounded_channel();
        (Self(sender), write_requests(cluster, clock, requests, report))
    }

    pub fn send(&self, term: i32, request: Request) {
        let _ = self.0.send((term, request));
    }
}

fn time_to_deliver(fault: &Fault) -> SignedDuration {
    if fault.kind == FaultKind::NotFound { TIME_TO_CREATE } else { DELIVER_WITHIN }
}

async fn write_requests(
    cluster: Arc<dyn Cluster>,
    clock: Clock,
    mut requests: UnboundedReceiver<(i32, Request)>,
    report: impl Fn(Fault),
) {
    let key = format!("{:016x}", fastrand::u64(..));
    let entry = |value| Store::Entry { config_map: INBOX.to_owned(), key: key.clone(), value };
    let (mut person, mut term, mut asked, mut number, mut undelivered) =
        (None, 0, Vec::new(), 0, false);
    let (mut asked_at, mut failures) = (clock.now(), 0);
    loop {
        let write = async {
            let person = match &person {
                Some(person) => person,
                None => person.insert(cluster.identify().await?),
            };
            let content = InboxEntry {
                person: Clone::clone(person),
                seen: clock.now(),
                term,
                requests: asked.clone(),
            };
            cluster.store(entry(serde_json::to_string(&content).ok())).await
        };
        let pause = match write.await {
            Err(fault)
                if undelivered
                    && fault.kind.is_transient()
                    && clock.now() < asked_at + time_to_deliver(&fault) =>
            {
                failures += 1;
                Backoff::URGENT.delay(failures)
            }
            result => {
                if let Some(fault) = result.err().filter(|_| undelivered) {
                    report(fault);
                }
                undelivered = false;
                HEARTBEAT
            }
        };
        tokio::select! {
            biased;
            request = requests.recv() => {
                let Some((for_term, request)) = request else { break };
                if for_term != term {
                    asked.clear();
                } else if asked.len() == REQUESTS_KEPT {
                    asked.remove(0);
                }
                (term, number, undelivered) = (for_term, number + 1, true);
                (asked_at, failures) = (clock.now(), 0);
                asked.push((number, request));
            }
            () = clock.sleep(pause) => {}
        }
    }
    let _ = cluster.store(entry(None)).await;
}
