//! Becoming the driver: the local lock, the lease, and the journal to go on from.

use std::sync::Arc;

use jiff::SignedDuration;

use super::{Setup, TakeOver, presence::RequestSender};
use crate::{
    clock::Clock,
    cluster::{Cluster, Holder, StateConfigMaps},
    fleet::{Fault, FaultKind, Fleet, Person, span},
    journal::{
        Chosen, Foreign, Here, JournalError, LeaseTask, LeaseTimer, Lock, Machines, Request, choose,
    },
    roll::{SelectionError, SettingsError},
};

const POLL: SignedDuration = SignedDuration::from_millis(250);
/// Time for a live driver to answer and finish its calls, or a dead one's lease to run out.
const PATIENCE: SignedDuration = SignedDuration::from_secs(45);
/// A live holder renews its lease in less.
const SIGN_OF_LIFE: SignedDuration = SignedDuration::from_secs(6);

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
    Selection(#[from] SelectionError),
    #[error("the fleet has changed since that plan was shown; look again")]
    SelectionChanged,
    #[error(
        "other work on this cluster is unfinished. Finish it with `{0} --yes`, or end it with `rollcage abort`."
    )]
    OtherScope(String),
    #[error("{0}")]
    OtherCluster(Box<Foreign>),
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error("that remedy cannot be had: {0}")]
    RemedyFlag(String),
    #[error("there is nothing to do")]
    NothingToDo,
}

pub struct Claimed {
    pub person: Person,
    pub lock: Lock,
    pub lease_task: Option<LeaseTask>,
    pub chosen: Chosen,
}

/// What the session has seen before it claims.
pub struct Known {
    pub fleet: Option<Fleet>,
    pub lease: LeaseTimer,
}

pub async fn claim(
    setup: Setup,
    known: Known,
    take_over: Option<(TakeOver, RequestSender)>,
) -> Result<Claimed, Refusal> {
    let lock = |person: &Person| setup.store.lock_as(person, &setup.host);
    let here = Here {
        identity: &setup.driver_settings.identity,
        machines: known.fleet.as_ref().map_or(Machines::Unread, Machines::Fleet),
        config_maps: &StateConfigMaps::new(),
        lease: None,
    };
    let Some(cluster) = setup.cluster.clone() else {
        let person = setup.driver_settings.driver.clone();
        let lock = lock(&person).map_err(occupied_if_locked)?;
        return Ok(Claimed {
            person,
            lock,
            lease_task: None,
            chosen: choose(&*setup.store, here)?,
        });
    };
    let person = cluster.identify().await?;
    cluster.check_access().await?;
    let me = Holder {
        person: person.clone(),
        host: setup.host.clone(),
        state_dir_id: setup.store.state_dir_id()?,
    };
    // Nobody is to lose the controls to a session that cannot read its own journal.
    setup.store.latest()?;
    let (lock, mut lease_task) =
        take_timed_lease(cluster, &setup.clock, me, || lock(&person), take_over, known.lease)
            .await?;
    match choose_journal(&setup, here, &mut lease_task).await {
        Ok(chosen) => Ok(Claimed { person, lock, lease_task: Some(lease_task), chosen }),
        Err(refusal) => {
            lease_task.release().await;
            Err(refusal)
        }
    }
}

/// `lock` takes the state folder that `me` sits at.
pub(super) async fn take_lease<L>(
    cluster: Arc<dyn Cluster>,
    clock: &Clock,
    me: Holder,
    lock: impl Fn() -> Result<L, JournalError>,
    take_over: Option<(TakeOver, RequestSender)>,
) -> Result<(L, LeaseTask), Refusal> {
    take_timed_lease(cluster, clock, me, lock, take_over, LeaseTimer::default()).await
}

/// The silence that `timer` has measured so far counts.
async fn take_timed_lease<L>(
    cluster: Arc<dyn Cluster>,
    clock: &Clock,
    me: Holder,
    lock: impl Fn() -> Result<L, JournalError>,
    take_over: Option<(TakeOver, RequestSender)>,
    mut timer: LeaseTimer,
) -> Result<(L, LeaseTask), Refusal> {
    let (began, mut asked_in) = (clock.now(), None);
    loop {
        let (locked, lease, now) = (lock(), cluster.lease().await?, clock.now());
        timer.observe(lease.as_ref(), now);
        let holder = lease.as_ref().and_then(|lease| Some((lease.term, lease.holder.as_ref()?)));
        // With the folder's lock in hand, a lease from this seat can only be a dead process's.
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
                Some(Refusal::Occupied(format!(
                    "{holder} still renews this cluster's lease, and has not handed over in {}. Stop that process, then try again.",
                    span(PATIENCE)
                )))
            }
            _ => None,
        };
        let refusal = match (locked, in_the_way) {
            (Err(error), _) if !matches!(error, JournalError::Locked(_)) => {
                return Err(error.into());
            }
            (_, Some(refusal)) => refusal,
            (Err(error), None) => occupied_if_locked(error),
            (Ok(lock), None) => {
                match LeaseTask::take(cluster.clone(), clock.clone(), me.clone(), lease).await {
                    Ok(lease_task) => return Ok((lock, lease_task)),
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
async fn choose_journal(
    setup: &Setup,
    here: Here<'_>,
    lease_task: &mut LeaseTask,
) -> Result<Chosen, Refusal> {
    let config_maps = lease_task.read_copy().await?;
    let here = Here { config_maps: &config_maps, lease: Some(lease_task.lease()), ..here };
    let chosen = choose(&*setup.store, here)?;
    if let Some(roll) = &chosen.superseded {
        setup.store.set_aside(roll)?;
    }
    Ok(chosen)
}

/// Watches the lease for a moment, to say whether its holder is alive.
async fn occupied(
    cluster: &dyn Cluster,
    clock: &Clock,
    holder: &Holder,
    mut timer: LeaseTimer,
) -> Refusal {
    let since = timer.held_since().unwrap_or(clock.now());
    while timer.silence(clock.now()) < SIGN_OF_LIFE {
        clock.sleep(POLL).await;
        let is_unchanged =
            cluster.lease().await.is_ok_and(|lease| !timer.observe(lease.as_ref(), clock.now()));
        if !is_unchanged {
            let age = span(clock.now().duration_since(since));
            return Refusal::Occupied(format!(
                "{holder} has been driving this cluster for {age}. Follow with `rollcage watch`, or pass --take-over."
            ));
        }
    }
    let silence = span(timer.silence(clock.now()));
    Refusal::Occupied(format!(
        "{holder} holds this cluster's lease, but has not renewed it for at least {silence}. Pass --take-over to take it."
    ))
}

pub fn occupied_if_locked(error: JournalError) -> Refusal {
    match error {
        JournalError::Locked(_) => {
            Refusal::Occupied(format!("{error}. Stop that process, or use another --state-dir."))
        }
        other => other.into(),
    }
}
