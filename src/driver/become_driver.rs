//! Becoming the driver: locking the state directory, taking the lease, and choosing the journal to
//! continue.

use super::{Setup, cannot_drive::Refusal};
use crate::{
    cluster::{Holder, StateConfigMaps},
    fleet::{Fleet, Person},
    journal::{ChosenJournal, CurrentCluster, Lock, Log, Machines, choose},
    session::{LeaseTask, LeaseTimer, RequestSender, TakeOver, acquire_lease, occupied_if_locked},
};

pub struct Claimed {
    pub person: Person,
    pub lock: Lock,
    pub lease_task: Option<LeaseTask>,
    pub chosen: ChosenJournal,
}

/// What this process observed as a watcher, before it tried to become the driver.
pub struct SeenBeforeClaim {
    pub fleet: Option<Fleet>,
    pub lease: LeaseTimer,
    /// These two only save downloading and parsing a long journal again.
    pub log: Option<Log>,
    pub config_maps: StateConfigMaps,
}

pub async fn claim(
    setup: Setup,
    known: SeenBeforeClaim,
    take_over: Option<(TakeOver, RequestSender)>,
) -> Result<Claimed, Refusal> {
    let lock = |person: &Person| setup.store.lock_as(person, &setup.host);
    let here = CurrentCluster {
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
            chosen: choose(&*setup.store, here, known.log.as_ref())?,
        });
    };
    let person = cluster.identify().await?;
    cluster
        .check_access(setup.optional_writes(setup.driver_settings.options.keep_serving()))
        .await?;
    let me = Holder {
        person: person.clone(),
        host: setup.host.clone(),
        state_dir_id: setup.store.state_dir_id()?,
    };
    // Check that the local journal is readable first, so that the current driver is not stopped for
    // a process that then cannot continue.
    setup.store.latest_reusing(known.log.as_ref())?;
    let (lock, mut lease_task) =
        acquire_lease(cluster, &setup.clock, me, || lock(&person), take_over, known.lease).await?;
    match choose_journal(&setup, here, known.log.as_ref(), known.config_maps, &mut lease_task).await
    {
        Ok(chosen) => Ok(Claimed { person, lock, lease_task: Some(lease_task), chosen }),
        Err(refusal) => {
            lease_task.release().await;
            Err(refusal)
        }
    }
}

/// Chooses between the local journal and the cluster copy. The copy cannot change while this
/// process holds the lease.
async fn choose_journal(
    setup: &Setup,
    here: CurrentCluster<'_>,
    parsed: Option<&Log>,
    watched: StateConfigMaps,
    lease_task: &mut LeaseTask,
) -> Result<ChosenJournal, Refusal> {
    let config_maps = lease_task.read_copy(watched).await?;
    let here =
        CurrentCluster { config_maps: &config_maps, lease: Some(lease_task.lease()), ..here };
    let chosen = choose(&*setup.store, here, parsed)?;
    if let Some(roll) = &chosen.superseded {
        setup.store.mark_superseded(roll)?;
    }
    Ok(chosen)
}
