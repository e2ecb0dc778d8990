//! What a plan step publishes in the inbox. Partners need it because a plan's journal is kept only
//! on the driver's computer.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::inbox::STEP_REPORT;
use crate::{
    cluster::{Cluster, Lease, StateConfigMaps},
    fleet::{Fault, Person},
    journal::{INBOX, fetch},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StepReport {
    /// The lease term in which it was written.
    pub term: i32,
    /// Names the step and its plan.
    pub work: String,
    pub paused_by: Option<Person>,
    /// The `work` of an unfinished step that runs with `--two-person`, so that its next driver must
    /// too. Other steps pass it on, because that driver may run them first.
    #[serde(default)]
    pub two_person_work: Option<String>,
    /// What a watcher's screen shows. The `plan` module defines its shape.
    #[serde(default)]
    pub view: Value,
}

impl StepReport {
    pub fn is_two_person(&self) -> bool {
        self.two_person_work.as_ref() == Some(&self.work)
    }

    /// The latest report, even if its step ended long ago.
    pub(super) fn latest(config_maps: &StateConfigMaps) -> Option<Self> {
        serde_json::from_str(config_maps.get(INBOX)?.entries.get(STEP_REPORT)?).ok()
    }

    /// The report of the step that holds `lease`, or that was the last to hold it.
    pub fn of_lease(lease: &Lease, config_maps: &StateConfigMaps) -> Option<Self> {
        Self::latest(config_maps).filter(|report| report.term == lease.term)
    }

    /// Returns `None` unless a plan step holds the lease now.
    pub async fn current(cluster: &dyn Cluster) -> Result<Option<Self>, Fault> {
        let Some(lease) = cluster.lease().await?.filter(|lease| lease.holder.is_some()) else {
            return Ok(None);
        };
        Ok(Self::of_lease(&lease, &fetch::inbox(cluster).await?))
    }
}
