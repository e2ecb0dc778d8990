//! The copy of a step's status that is kept in a ConfigMap, so that a partner's computer sees the
//! same progress.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{ClusterClients, Progress, Status, StepError, StepId, digest::digest};
use crate::{
    cluster::{ObjectRef, StateConfigMap, Store},
    fleet::{PlanName, UpdateCriteria},
};

const FORMAT: u64 = 1;
const ENTRY: &str = "step";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StepRecord {
    format: u64,
    /// The names of the plan and the step. An Addons step also annotates its objects with this.
    owner: String,
    pub status: Status,
    /// The ID of the state directory whose journal `status` was copied from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub written_by: Option<String>,
    /// Every object that an Addons step may have applied.
    pub applied: Vec<ObjectRef>,
    /// The version and boot configs that new machines get, as of a Deployment step's last
    /// successful deployment.
    pub launches: Option<UpdateCriteria>,
}

impl StepRecord {
    /// Returns true if this record is newer than the step's status in the local journal.
    /// `state_dir_id` is the ID of the local state directory.
    ///
    /// Each run reads the record before it starts work. So a record that this journal has neither
    /// written nor adopted is newer, whatever the clocks of the two computers say.
    pub fn is_newer_than(&self, progress: &Progress, step: &StepId, state_dir_id: &str) -> bool {
        let (theirs, ours) = (&self.status, progress.status(step));
        match self.written_by.as_deref() == Some(state_dir_id) {
            // A record from this state directory is newer only if the journal was lost or restored
            // from a backup. Both times come from this computer's clock.
            true => theirs.last_update > ours.last_update,
            false => {
                theirs.last_update.is_some()
                    && theirs.last_update != ours.last_update
                    && !progress.has_adopted(step, theirs)
            }
        }
    }
}

pub struct ClusterCopy {
    clients: ClusterClients,
    config_map: StateConfigMap,
    pub content: StepRecord,
}

impl ClusterCopy {
    pub async fn read(
        clients: ClusterClients,
        plan: &PlanName,
        step: &StepId,
    ) -> Result<Self, StepError> {
        // Leave out the cluster's label, so that the record is still found after the label is
        // renamed in the plan file.
        let owner = format!("{plan}/{}", StepId { cluster: None, ..step.clone() });
        let name = format!("rollcage-step-{}", digest(&json!(owner), &[]));
        let found = clients.cluster.config_map(&name).await?;
        let config_map = found.unwrap_or(StateConfigMap { name, ..StateConfigMap::default() });
        let content = match config_map
            .entries
            .get(ENTRY)
            .map(|text| serde_json::from_str::<StepRecord>(text))
        {
            None => StepRecord::default(),
            Some(Ok(content)) if content.format <= FORMAT => content,
            Some(_) => {
                return Err(StepError::Failed(format!(
                    "ConfigMap {}/{} is damaged, or was written by a newer rollcage. It was not changed. If you delete it, the step runs again but does not prune the objects that it applied before.",
                    clients.state_namespace, config_map.name
                )));
            }
        };
        Ok(Self { clients, config_map, content: StepRecord { format: FORMAT, owner, ..content } })
    }

    pub fn owner(&self) -> &str {
        &self.content.owner
    }

    /// Fails if anyone else has written the ConfigMap since it was read.
    pub async fn write(&mut self) -> Result<(), StepError> {
        self.config_map.entries.insert(ENTRY.to_owned(), json!(self.content).to_string());
        self.config_map.version =
            Some(self.clients.cluster.store(Store::ConfigMap(self.config_map.clone())).await?);
        Ok(())
    }
}
