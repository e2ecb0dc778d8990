//! One process's watches. They can stop delivering events while the API server still answers calls.

use std::{collections::VecDeque, sync::Mutex, time::Duration};

use jiff::Timestamp;
use tokio::sync::{
    Notify,
    mpsc::{UnboundedSender, unbounded_channel},
};

use super::{dimension::Dimension, link::Link};
use crate::{
    cluster::{Feed, Listing},
    fleet::{Fault, FaultKind, Source},
};

#[derive(Default)]
pub struct Watches {
    state: Mutex<Held>,
    changed: Notify,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Silence {
    Everything,
    /// Only events of the Lease and the journal are still delivered.
    Workloads,
    /// Like `Workloads`, but the process gets an error. A new list of pods follows at the end.
    Broken,
}

#[derive(Default)]
struct Held {
    feed: Option<UnboundedSender<Feed>>,
    silence: Option<(Silence, Timestamp)>,
    items: VecDeque<Feed>,
}

impl Held {
    fn send(&self, item: Feed) {
        self.feed.iter().for_each(|feed| drop(feed.send(item.clone())));
    }
}

impl Watches {
    pub async fn run(&self, link: &Link, feed: UnboundedSender<Feed>) {
        let (sender, mut items) = unbounded_channel();
        link.core.state().subscribe(sender);
        self.state.lock().unwrap().feed = Some(feed.clone());
        loop {
            let ends = self.state.lock().unwrap().silence.map(|(_, until)| until);
            tokio::select! {
                biased;
                Some(item) = items.recv() => {
                    link.awake().await;
                    let mut held = self.state.lock().unwrap();
                    match (held.silence, &item) {
                        (Some((Silence::Everything, _)), _) | (Some(_), Feed::Update(_)) => {
                            held.items.push_back(item)
                        }
                        _ => drop(feed.send(item)),
                    }
                }
                () = self.changed.notified() => {}
                () = link.core.clock.sleep_until(ends.unwrap_or_default()), if ends.is_some() => {
                    link.awake().await;
                    self.catch_up(link);
                }
            }
        }
    }

    pub fn fall_silent(&self, link: &Link, silence: Silence, lasts: Duration) {
        let mut held = self.state.lock().unwrap();
        if held.feed.is_none() || held.silence.is_some() {
            return;
        }
        held.silence = Some((silence, link.now() + lasts));
        link.invariants().process(link.id).silent_since = Some(link.now());
        if silence == Silence::Broken {
            link.note(Dimension::BrokenWatch, lasts);
            held.send(Feed::Broken(Source::Pods, Fault::new(FaultKind::BrokenWatch, "injected")));
        } else {
            link.note(Dimension::SilentWatch, lasts);
        }
        self.changed.notify_one();
    }

    /// Ends the silence, and delivers the events that were delayed.
    pub fn catch_up(&self, link: &Link) {
        let mut held = self.state.lock().unwrap();
        let Some((silence, _)) = held.silence.take() else { return };
        while let Some(item) = held.items.pop_front() {
            held.send(item);
        }
        if silence == Silence::Broken {
            held.send(Feed::from(link.core.state().list(Listing::Pods)));
        }
        link.invariants().process(link.id).silent_since = None;
        self.changed.notify_one();
    }
}
