//! Taking a cluster's lease: when it is free, from a process that has died, or from a live driver.

use std::sync::Arc;

use jiff::SignedDuration;

use super::{
    error::{SessionError, occupied_if_locked},
    lease_task::LeaseTask,
    lease_timer::LeaseTimer,
    partner_requests::Request,
    request_sender::RequestSender,
};
use crate::{
    clock::Clock,
    cluster::{Cluster, Holder},
    fleet::{FaultKind, span},
    journal::JournalError,
    retry::Backoff,
};

const POLL: SignedDuration = SignedDuration::from_millis(250);
/// Long enough for a running driver to answer and finish its calls, or for a dead driver's lease to
/// expire.
const TIMEOUT: SignedDuration = SignedDuration::from_secs(45);
/// A running driver renews its lease more often than this.
const RENEWED_WITHIN: SignedDuration = SignedDuration::from_secs(6);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TakeOver {
    /// A driver at a cockpit may refuse.
    Ask,
    /// The driver must hand over at once.
    Insist,
}

/// Takes the local lock and the cluster's lease. `lock` locks the state directory that `me` names.
/// `timer` says how long the caller has already seen the lease go without renewal, which shortens
/// the wait for a dead driver.
pub async fn acquire_lease<L>(
    cluster: Arc<dyn Cluster>,
    clock: &Clock,
    me: Holder,
    lock: impl Fn() -> Result<L, JournalError>,
    take_over: Option<(TakeOver, RequestSender)>,
    mut timer: LeaseTimer,
) -> Result<(L, LeaseTask), SessionError> {
    let (began, mut asked_in, mut failures) = (clock.now(), None, 0);
    loop {
        let (locked, lease, now) = (lock(), cluster.lease().await?, clock.now());
        timer.observe(lease.as_ref(), now);
        let holder = lease.as_ref().and_then(|lease| Some((lease.term, lease.holder.as_ref()?)));
        // If the lease names this process's state directory and that directory was not locked, the
        // holder has died. Take the lease without waiting.
        let holder =
            holder.filter(|(_, holder)| holder.state_dir_id != me.state_dir_id || locked.is_err());
        let in_the_way = match (holder, &take_over) {
            (Some((_, holder)), None) if matches!(locked, Ok(_) | Err(JournalError::Locked(_))) => {
                drop(locked);
                return Err(occupied(&*cluster, clock, holder, timer).await);
            }
            (Some((term, holder)), Some((how, request_sender))) if !timer.has_run_out(now) => {
                if asked_in.replace(term) != Some(term) {
                    request_sender
                        .send(term, Request::Control { insist: *how == TakeOver::Insist });
                }
                Some(SessionError::Occupied(format!(
                    "{holder} still renews this cluster's lease, and has not handed over in {}. Its driver may have refused, or it may still be stopping, which takes minutes during a Terraform apply. Check with `rollcage watch`, then try again.",
                    span(TIMEOUT)
                )))
            }
            _ => None,
        };
        let error = match (locked, in_the_way) {
            (Err(error), _) if !matches!(error, JournalError::Locked(_)) => {
                return Err(error.into());
            }
            (_, Some(error)) => error,
            (Err(error), None) => occupied_if_locked(error),
            (Ok(lock), None) => {
                match LeaseTask::take(cluster.clone(), clock.clone(), me.clone(), lease).await {
                    Ok(lease_task) => return Ok((lock, lease_task)),
                    // Either another process took the lease first, or this write succeeded and its
                    // reply was lost. Read the lease again.
                    Err(fault)
                        if matches!(fault.kind, FaultKind::Conflict | FaultKind::LostReply)
                            && now < began + TIMEOUT =>
                    {
                        failures += 1;
                        clock.sleep(Backoff::URGENT.delay(failures)).await;
                        continue;
                    }
                    Err(fault) => return Err(fault.into()),
                }
            }
        };
        if take_over.is_none() || now >= began + TIMEOUT {
            return Err(error);
        }
        clock.sleep(POLL).await;
    }
}

/// Watches the lease for a few seconds, so that the error can say whether its holder is still
/// running.
async fn occupied(
    cluster: &dyn Cluster,
    clock: &Clock,
    holder: &Holder,
    mut timer: LeaseTimer,
) -> SessionError {
    let since = timer.held_since().unwrap_or(clock.now());
    while timer.silence(clock.now()) < RENEWED_WITHIN {
        clock.sleep(POLL).await;
        let is_unchanged =
            cluster.lease().await.is_ok_and(|lease| !timer.observe(lease.as_ref(), clock.now()));
        if !is_unchanged {
            let age = span(clock.now().duration_since(since));
            return SessionError::Occupied(format!(
                "{holder} has been driving this cluster for {age}. Use `rollcage watch` to follow their work, or pass --take-over."
            ));
        }
    }
    let silence = span(timer.silence(clock.now()));
    SessionError::Occupied(format!(
        "{holder} holds this cluster's lease, but has not renewed it for at least {silence}. Pass --take-over to take it."
    ))
}
