//! What a driver posts to the user's webhook, and when.

use std::{collections::BTreeSet, time::Duration};

use jiff::SignedDuration;
use tokio::{sync::oneshot, time::timeout};

use super::{
    snapshot::{LeaseState, Snapshot},
    state::{Input, RollProcess},
};
use crate::{
    fleet::{InstanceId, Person, list},
    hooks::{Post, PostKind, PostedRoll},
    roll::{Ending, Event, Roll, Stage, StopReason, Wait},
};

/// A PDB normally refuses an eviction while the previous pod moves, so that is posted only if it lasts.
const BLOCKED_FOR: SignedDuration = SignedDuration::from_secs(60);
/// The same for a wait that has a fix, because waiting is not expected to end it.
const BLOCKED_WITH_A_FIX_FOR: SignedDuration = SignedDuration::from_secs(3);
/// A post waits this long for the previous one, to keep their order without delaying the exit.
const ORDER_WITHIN: Duration = Duration::from_secs(1);

type Notification = (PostKind, String);

/// `roll` is the state before the event, which must not be `Started`.
fn describe(event: &Event, roll: &Roll) -> Option<Notification> {
    let done = || {
        let progress = roll.progress();
        format!("{} of {} done", progress.done, progress.total)
    };
    let in_place = || {
        let changes = list(roll.temporary_changes(), 5);
        (!changes.is_empty()).then(|| format!(" Left in place: {changes}."))
    };
    let former = &roll.driver_settings.driver;
    Some(match event {
        Event::DriverChanged { driver_settings: new } if new.driver == *former => {
            (PostKind::Resume, format!("{former} is driving again, {}.", done()))
        }
        Event::DriverChanged { driver_settings: new } => (
            PostKind::TakeOver,
            format!("{} has taken over from {former}, {}.", new.driver, done()),
        ),
        Event::Paused { by } | Event::PauseReached { by } => {
            (PostKind::Pause, format!("paused by {by}, {}.", done()))
        }
        Event::Resumed { by } => (PostKind::Resume, format!("resumed by {by}, {}.", done())),
        Event::Noted { by, text } => {
            (PostKind::Note, format!("note from {by}: {}.", text.trim_end_matches('.')))
        }
        Event::Blocked { instance, why, .. } => (
            PostKind::Blocked,
            format!("{instance} is skipped, because its drain is blocked: {why}."),
        ),
        Event::Held { hold } => (
            PostKind::Hold,
            format!("on hold with {}: {}. {} {}", done(), hold.headline, hold.detail, hold.remedy),
        ),
        Event::Ended { ending: Ending::Complete } if roll.is_rolled_back() => (
            PostKind::Finish,
            format!("the change is rolled back, {}. {}.", done(), list(roll.pins(), 3)),
        ),
        Event::Ended { ending: Ending::Complete } => {
            (PostKind::Finish, format!("the roll is complete, {}.", done()))
        }
        Event::Ended { ending: Ending::Partial } => (
            PostKind::Failure,
            format!(
                "the roll ended with work left, {}. {}.",
                done(),
                list(roll.unfinished_work(), 3)
            ),
        ),
        Event::Ended { ending: Ending::Aborted } => {
            (PostKind::Failure, format!("the roll was aborted, {}.", done()))
        }
        Event::Stopped { reason: reason @ (StopReason::Signal(_) | StopReason::TerminalLost) } => (
            PostKind::Failure,
            format!(
                "the roll has lost its driver ({reason}), {}.{}",
                done(),
                in_place().unwrap_or_default()
            ),
        ),
        // The next driver may have no webhook, so this one says that it leaves.
        Event::Stopped { reason: StopReason::HandedOver(to) } => (
            PostKind::TakeOver,
            format!(
                "{former} hands control to {to}, {}. More messages follow only if {to} has a webhook.",
                done()
            ),
        ),
        Event::Stopped { reason: StopReason::Unattended } if roll.hold.is_some() => return None,
        Event::Stopped { reason: StopReason::Quit | StopReason::Unattended } => (
            PostKind::Quit,
            format!("{former} has quit, and the roll has no driver, {}.{}", done(), in_place()?),
        ),
        _ => return None,
    })
}

/// The machine whose drain this wait blocks.
fn blocked_drain<'a>(wait: &'a Wait, roll: &Roll) -> Option<&'a InstanceId> {
    let instance = wait.instance.as_ref().filter(|_| wait.blocked)?;
    let (_, machine_run) = roll.machine_runs().find(|(_, it)| it.id() == instance)?;
    (machine_run.running().or(machine_run.upcoming()) == Some(Stage::Drain)).then_some(instance)
}

impl RollProcess {
    /// Call this before the event is applied.
    pub(super) fn notification(&self, event: &Event) -> Option<Notification> {
        self.setup.hooks.webhook.as_ref()?;
        let Event::Started { selection, driver_settings, .. } = event else {
            return describe(event, self.unfinished()?);
        };
        let groups = list(
            selection.groups.iter().filter(|part| !part.is_drain()).map(|part| &part.group.name),
            5,
        );
        let work = match groups.is_empty() {
            true => format!("a drain of {}", list(selection.machines().map(|it| &it.instance), 5)),
            false => format!("a roll of {} in {groups}", selection.extent()),
        };
        let reason = self
            .setup
            .reason
            .as_ref()
            .map(|it| format!(" Reason: {}.", it.trim_end_matches('.')))
            .unwrap_or_default();
        Some((
            PostKind::Start,
            format!(
                "{} has started {work}, in {} mode.{reason}",
                driver_settings.driver, driver_settings.mode
            ),
        ))
    }

    /// Posts what no journal record shows: a wait for a second approval, and a blocked drain.
    pub(super) fn notify_of_waits(&mut self, snapshot: &Snapshot) {
        let posts = self.setup.hooks.webhook.is_some() && snapshot.lease_state == LeaseState::Ours;
        let Some(roll) = snapshot.unfinished().filter(|_| posts) else { return };

        let awaited = snapshot.approvals.iter().filter(|approval| approval.needs_second);
        let open: BTreeSet<_> = awaited.clone().map(|it| (it.instance.clone(), it.stage)).collect();
        let posted = std::mem::replace(&mut self.posts.second_approvals, open);
        for approval in awaited.filter(|it| !posted.contains(&(it.instance.clone(), it.stage))) {
            self.post((
                PostKind::SecondApproval,
                format!("waiting for a second person's approval to {}.", approval.action),
            ));
        }

        let (now, seen) = (self.setup.clock.now(), std::mem::take(&mut self.posts.blocked_since));
        for wait in &snapshot.waits {
            let Some(instance) = blocked_drain(wait, roll) else { continue };
            let since = seen.get(&wait.headline).copied().unwrap_or(now);
            self.posts.blocked_since.insert(wait.headline.clone(), since);
            let due = since + if wait.fix.is_some() { BLOCKED_WITH_A_FIX_FOR } else { BLOCKED_FOR };
            if now < due {
                self.wake_by(due);
            } else if self.posts.blocked.insert(instance.clone()) {
                self.post((
                    PostKind::Blocked,
                    format!(
                        "the drain of {instance} is blocked: {}. {}",
                        wait.headline,
                        wait.detail_with_time(now)
                    ),
                ));
            }
        }
    }

    /// Calls the webhook in the background. A failure is shown to the user, but does not stop the roll.
    pub(super) fn post(&mut self, (kind, message): Notification) {
        let Some((webhook, log)) = self.setup.hooks.webhook.clone().zip(self.journal.log.as_ref())
        else {
            return;
        };
        let roll = PostedRoll {
            id: log.roll().id.clone(),
            driver: log.roll().driver_settings.driver.clone(),
            join_command: self.setup.join_command.clone(),
        };
        let post =
            Post { cluster: self.setup.location.cluster.clone(), kind, message, roll: Some(roll) };
        let ((has_ended, ended), inputs) = (oneshot::channel(), self.channels.inputs.clone());
        let previous = self.posts.latest.replace(ended);
        self.tasks.webhooks.spawn(async move {
            if let Some(previous) = previous {
                let _ = timeout(ORDER_WITHIN, previous).await;
            }
            if let Err(why) = webhook.post(&post).await {
                let _ = inputs
                    .send(Input::BackgroundError(format!("Could not notify the webhook: {why}.")));
            }
            drop(has_ended);
        });
    }

    /// True if the Lease says that the unfinished roll's last driver posted to a webhook.
    pub(super) fn had_webhook(&self) -> bool {
        self.stored
            .lease
            .as_ref()
            .and_then(|lease| lease.unfinished.as_ref())
            .is_some_and(|it| it.has_webhook)
    }

    /// The last driver, if they posted to a webhook and this process could not.
    pub(super) fn driver_with_webhook(&self) -> Option<Person> {
        let roll = self
            .unfinished()
            .filter(|_| self.setup.hooks.webhook.is_none() && self.had_webhook())?;
        Some(roll.driver_settings.driver.clone())
    }
}
