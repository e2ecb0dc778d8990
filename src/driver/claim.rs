//! Becoming the driver: the local lock, the lease, and the journal to go on from.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{Setup, TakeOver, presence::Voice};
use crate::{
    clock::Clock,
    cluster::{Cluster, Holder, LEASE_SECONDS, Lease},
    fleet::{Fault, FaultKind, Person, span},
    journal::{JournalError, Keeper, Lock, Log, Request, latest_copy, reconcile},
    roll::PlanError,
};

const POLL: SignedDuration = SignedDuration::from_millis(250);
/// Time for a live driver to answer and finish its calls, or a dead one's lease to run out.
const PATIENCE: SignedDuration = SignedDuration::from_secs(45);

/// Why this session does not drive.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Occupied(String),
    #[error("{0}. {remedy}", remedy = .0.kind.remedy())]
    Call(#[from] Fault),
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error("the fleet has changed since that plan was shown; look again")]
    PlanChanged,
    #[error(
        "other work on this cluster is unfinished. Finish it with `{0} --yes`, or end it with `rollcage abort`."
    )]
    OtherScope(String),
    #[error("that remedy cannot be had: {0}")]
    Wish(String),
    #[error("there is nothing to do")]
    NothingToDo,
}

pub struct Claimed {
    pub person: Person,
    pub lock: Lock,
    pub keeper: Option<Keeper>,
    /// The latest roll, finished or not.
    pub log: Option<Log>,
}

pub async fn claim(setup: Setup, take_over: Option<(TakeOver, Voice)>) -> Result<Claimed, Refusal> {
    let lock = |person: &Person| setup.shelf.lock_as(person, &setup.host);
    let Some(cluster) = setup.cluster.clone() else {
        let person = setup.shift.driver.clone();
        let lock = lock(&person).map_err(occupied_if_locked)?;
        return Ok(Claimed { person, lock, keeper: None, log: setup.shelf.latest()? });
    };
    let person = cluster.identify().await?;
    cluster.check_access().await?;
    let me = Holder { person: person.clone(), host: setup.host.clone(), seat: setup.shelf.seat()? };
    // Nobody is to lose the controls to a session that cannot read its own journal.
    setup.shelf.latest()?;
    let (lock, keeper) = take_lease(cluster, &setup.clock, me, || lock(&person), take_over).await?;
    settle_in(&setup, Claimed { person, lock, keeper: Some(keeper), log: None }).await
}

/// `lock` takes the state folder that `me` sits at.
pub(super) async fn take_lease<L>(
    cluster: Arc<dyn Cluster>,
    clock: &Clock,
    me: Holder,
    lock: impl Fn() -> Result<L, JournalError>,
    take_over: Option<(TakeOver, Voice)>,
) -> Result<(L, Keeper), Refusal> {
    let began = clock.now();
    let mut last_change: Option<(Lease, Timestamp)> = None;
    loop {
        let (locked, lease, now) = (lock(), cluster.lease().await?, clock.now());
        let holder = lease.as_ref().and_then(|lease| Some((lease, lease.holder.as_ref()?)));
        let mut in_the_way = None;
        if let Some((lease, holder)) = holder {
            let new_term = last_change.as_ref().is_none_or(|(seen, _)| seen.term != lease.term);
            if last_change.as_ref().is_none_or(|(seen, _)| seen != lease) {
                last_change = Some((lease.clone(), now));
            }
            // Silence is also timed on our own clock, in case the holder's runs ahead.
            let silent = last_change.as_ref().is_some_and(|(_, at)| {
                now.duration_since(*at).as_secs() >= i64::from(LEASE_SECONDS)
            });
            // With the folder's lock in hand, a lease from this seat can only be a dead process's.
            let is_our_own = holder.seat == me.seat && locked.is_ok();
            if !is_our_own && !(take_over.is_some() && (silent || lease.has_run_out(now))) {
                in_the_way = Some(occupied(lease, holder, now));
                if let Some((how, voice)) = take_over.as_ref().filter(|_| new_term) {
                    voice.say(lease.term, Request::Control { insist: *how == TakeOver::Insist });
                }
            }
        }
        let refusal = match (locked, in_the_way) {
            (Err(error), _) if !matches!(error, JournalError::Locked(_)) => {
                return Err(error.into());
            }
            (_, Some(refusal)) => refusal,
            (Err(error), None) => occupied_if_locked(error),
            (Ok(lock), None) => {
                match Keeper::take(cluster.clone(), clock.clone(), me.clone(), lease).await {
                    Ok(keeper) => return Ok((lock, keeper)),
                    // Someone was quicker, or it was we and the reply was lost: look again.
                    Err(fault)
                        if matches!(fault.kind, FaultKind::Conflict | FaultKind::LostReply)
                            && now < began + PATIENCE =>
                    {
                        clock.sleep(POLL).await;
                        continue;
                    }
                    Err(fault) => return Err(fault.into()),
                }
            }
        };
        if take_over.is_none() || now >= began + PATIENCE {
            return Err(refusal);
        }
        clock.sleep(POLL).await;
    }
}

/// Picks between the local journal and the cluster's, which cannot change while we hold the lease.
async fn settle_in(setup: &Setup, mut claimed: Claimed) -> Result<Claimed, Refusal> {
    let copy = claimed.keeper.as_ref().and_then(|keeper| latest_copy(keeper.documents()));
    let choose = || {
        let local = setup.shelf.latest()?;
        let shared =
            copy.map(|(origin, text)| Log::read(&origin, text.as_bytes())).transpose()?.flatten();
        let chosen = reconcile(local.clone(), shared);
        if let Some((local, chosen)) = local.as_ref().zip(chosen.as_ref())
            && local.roll().id == chosen.roll().id
            && !chosen.text().starts_with(local.text())
        {
            setup.shelf.set_aside(&local.roll().id)?;
        }
        Ok::<_, JournalError>(chosen)
    };
    match (choose(), &mut claimed.keeper) {
        (Ok(log), _) => Ok(Claimed { log, ..claimed }),
        (Err(error), keeper) => {
            if let Some(keeper) = keeper {
                keeper.release().await;
            }
            Err(error.into())
        }
    }
}

fn occupied(lease: &Lease, holder: &Holder, now: Timestamp) -> Refusal {
    Refusal::Occupied(if lease.has_run_out(now) {
        let silence = span(now.duration_since(lease.renewed));
        format!(
            "{holder} holds this cluster's lease, but has not renewed it for {silence}. Pass --take-over to take it."
        )
    } else {
        let age = span(now.duration_since(lease.acquired));
        format!(
            "{holder} has been driving this cluster for {age}. Follow with `rollcage watch`, or pass --take-over."
        )
    })
}

pub fn occupied_if_locked(error: JournalError) -> Refusal {
    match error {
        JournalError::Locked(_) => {
            Refusal::Occupied(format!("{error}. Stop that process, or use another --state-dir."))
        }
        other => other.into(),
    }
}
