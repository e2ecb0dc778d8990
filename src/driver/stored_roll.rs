//! Finding the roll that a resume would continue, without starting a driver.

use std::sync::Arc;

use super::{Refusal, Setup};
use crate::{
    cluster::{Lease, StateConfigMaps},
    journal::{ChosenJournal, CurrentCluster, Machines, choose, fetch},
    roll::Roll,
};

impl Setup {
    /// Returns the journal that a resume would continue, and the lease.
    pub async fn journal(&self) -> Result<(ChosenJournal, Option<Lease>), Refusal> {
        let (lease, config_maps) = match &self.cluster {
            Some(cluster) => (cluster.lease().await?, fetch::newest(&**cluster).await?),
            None => (None, StateConfigMaps::new()),
        };
        let here = CurrentCluster {
            identity: &self.driver_settings.identity,
            machines: Machines::Unread,
            config_maps: &config_maps,
            lease: lease.as_ref(),
        };
        // Try without the fleet first. Reading it takes many calls, and most journals identify
        // their cluster without it.
        let mut chosen = choose(&*self.store, here, None)?;
        if chosen.needs_machines {
            let fleet = self.backends.fleet().await?;
            chosen = choose(
                &*self.store,
                CurrentCluster { machines: Machines::Fleet(&fleet), ..here },
                None,
            )?;
        }
        if !self.read_only {
            chosen.store_end(&*self.store);
        }
        Ok((chosen, lease))
    }

    pub async fn unfinished(&self) -> Result<Option<Arc<Roll>>, Refusal> {
        Ok(self.journal().await?.0.unfinished())
    }
}
