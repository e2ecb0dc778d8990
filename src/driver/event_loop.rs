//! The driver's loop: handle what has happened, let the rules decide, and publish a snapshot.

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};

use super::{
    Command,
    snapshot::RequestForecast,
    state::{Input, ProcessRole, RollProcess},
};
use crate::{
    cluster::Feed,
    roll::{ReadRequest, StopReason, next},
    session::SessionCommand,
};

/// Snapshots are only for display, so a burst of changes produces one snapshot in this time.
pub(super) const PUBLISH_EVERY: Duration = Duration::from_millis(50);

pub(super) const INBOX_CLEANUP_WITHIN: Duration = Duration::from_secs(1);

/// The longest delay for watch events that no machine run is waiting for. They are handled in one
/// batch, because running the rules is slow for a large fleet.
pub(super) const BATCH_WATCH_EVENTS_FOR: SignedDuration = SignedDuration::from_secs(1);

pub(super) const LONGEST_SLEEP: SignedDuration = SignedDuration::from_secs(5);

impl RollProcess {
    pub async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>) {
        let (feeder, mut feed) = mpsc::unbounded_channel::<Feed>();
        if let Some(cluster) = self.setup.cluster.clone() {
            self.tasks.work.spawn(async move { cluster.watch(feeder).await });
        }
        let mut next_publish = Instant::now();
        loop {
            self.evaluate();
            let ended = self.has_ended();
            while ended && self.tasks.webhooks.join_next().await.is_some() {
                while let Ok(input @ Input::BackgroundError(_)) = self.channels.received.try_recv()
                {
                    self.handle_input(input);
                }
            }
            let publish = ended || Instant::now() >= next_publish;
            if publish {
                // Yield first, so that the writes that were just started do not wait while the
                // snapshot is built.
                tokio::task::yield_now().await;
                let snapshot = self.snapshot();
                self.notify_of_waits(&snapshot);
                self.channels.snapshots.send_replace(Arc::new(snapshot));
                next_publish = Instant::now() + PUBLISH_EVERY;
            }
            if ended {
                self.channels.request_sender = None;
                let _ = timeout(INBOX_CLEANUP_WITHIN, async {
                    while self.tasks.requests.join_next().await.is_some() {}
                })
                .await;
                return;
            }
            let clock = self.setup.clock.clone();
            let mut wake = self.wake.unwrap_or(Timestamp::MAX).min(clock.now() + LONGEST_SLEEP);
            loop {
                tokio::select! {
                    biased;
                    command = commands.recv(), if self.stopping.is_none() => {
                        self.handle_command(command.unwrap_or(Command::Session(SessionCommand::Stop(StopReason::Quit))));
                        next_publish = Instant::now();
                    }
                    Some(input) = self.channels.received.recv() => self.handle_input(input),
                    Some(item) = feed.recv() => {
                        let is_urgent = self.handle_watch_event(item);
                        wake = wake.min(clock.now() + BATCH_WATCH_EVENTS_FOR);
                        if !is_urgent && clock.now() < wake {
                            continue;
                        }
                    }
                    () = Self::lease_status_changed(&mut self.role) => {}
                    Some(Err(error)) = self.tasks.work.join_next() => {
                        // Pass on a task's panic. Otherwise the roll would wait forever for its
                        // result.
                        if let Ok(panic) = error.try_into_panic() {
                            std::panic::resume_unwind(panic);
                        }
                    }
                    () = sleep_until(next_publish), if !publish => {}
                    () = clock.sleep_until(wake) => {}
                }
                break;
            }
            while let Ok(input) = self.channels.received.try_recv() {
                self.handle_input(input);
            }
            while let Ok(item) = feed.try_recv() {
                self.handle_watch_event(item);
            }
        }
    }

    async fn lease_status_changed(role: &mut ProcessRole) {
        if let ProcessRole::Driving(writer) = role
            && let Some(shared) = &mut writer.shared
            && shared.lease.changed().await
        {
            return;
        }
        std::future::pending().await
    }

    fn handle_input(&mut self, input: Input) {
        match input {
            // Discard this result: its record number refers to a journal that is no longer open.
            Input::ReadEnded {
                read_request: read_request @ ReadRequest::Operation(..),
                epoch,
                ..
            } if epoch != self.journal.epoch => {
                self.reads.in_progress.remove(&read_request);
            }
            Input::ReadEnded { read_request, epoch, after, began, result } => self.handle_read(
                read_request,
                if epoch == self.journal.epoch { after } else { 0 },
                began,
                *result,
            ),
            Input::Settled { epoch, intent, outcome } if epoch == self.journal.epoch => {
                self.settled(intent, outcome)
            }
            Input::Settled { .. } => {}
            Input::Claimed(result) => self.claimed(*result),
            Input::ForecastMade(forecast) => self.forecast_made(forecast),
            Input::RequestForecastMade(request, forecast) => {
                self.screen.request_forecast =
                    Some(RequestForecast { request, result: Ok(forecast) })
            }
            Input::CordonSet(what) => self.cordon_set(what),
            Input::CordonedForRequest(result) => self.cordoned_for_request(result),
            Input::DetailsRead(subject, logs) => self.handle_logs(&subject, *logs),
            Input::LogRead(tail) => self.log_read(tail),
            Input::BackgroundError(text) => self.post_notice(text, true),
        }
    }

    fn evaluate(&mut self) {
        self.wake = None;
        self.observe_lease_and_watchers();
        if matches!(self.role, ProcessRole::Driving(_)) {
            self.drive();
        }
        if !matches!(self.role, ProcessRole::Driving(_)) {
            self.follow();
            self.evaluate_as_watcher();
        }
        self.advance_own_request();
        self.poll_backends();
        self.refresh_details();
    }

    /// A watcher runs the same rules on its own view, to show what the driver is waiting for.
    fn evaluate_as_watcher(&mut self) {
        let is_driven = self.stored.lease.as_ref().is_some_and(|lease| lease.holder.is_some());
        if is_driven
            && self.setup.announce
            && self.stopping.is_none()
            && self.stored.config_maps.contains_key(crate::journal::INBOX)
        {
            self.request_sender();
        }
        let Some(roll) = self.unfinished().filter(|_| is_driven) else {
            return self.screen.waits.clear();
        };
        let decision = next(roll, &self.world, self.setup.clock.now());
        if decision.event.is_none()
            && (decision.read_requests.is_empty() || !decision.waits.is_empty())
        {
            self.screen.waits = decision.waits;
        }
        for read_request in decision.read_requests.into_iter().filter(|read_request| {
            !matches!(
                read_request,
                ReadRequest::Machine(_)
                    | ReadRequest::Watches
                    | ReadRequest::Operation(..)
                    | ReadRequest::Hook(..)
            )
        }) {
            self.start_read(read_request);
        }
    }
}
