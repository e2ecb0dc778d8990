//! What a cluster remembers of a step, so that a partner's machine sees the same plan.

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
    /// The plan and step, for a reader.
    owner: String,
    pub status: Status,
    /// The state folder whose journal `status` was copied from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub written_by: Option<String>,
    /// Every object that an Addons step may have applied.
    pub applied: Vec<ObjectRef>,
    /// What a Deployment step's machines boot, since it last provisioned.
    pub launches: Option<UpdateCriteria>,
}

impl StepRecord {
    /// Whether this record comes after all that the journal knows. `seat` is this state folder's.
    ///
    /// Each run reads the record before it works. So one that this journal has neither written nor
    /// adopted is the later, whatever the two machines' clocks say.
    pub fn is_newer_than(&self, progress: &Progress, step: &StepId, state_dir_id: &str) -> bool {
        let (theirs, ours) = (&self.status, progress.status(step));
        match self.written_by.as_deref() == Some(state_dir_id) {
            // Only if the journal was lost or restored. Both times are from this machine's clock.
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
        // The cluster's label is left out, so that renaming it in the plan loses nothing.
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
                    "ConfigMap {}/{} is damaged, or from a newer rollcage. It was left as it is; deleting it makes the step run again, and prune nothing.",
                    clients.state_namespace, config_map.name
                )));
            }
        };
        Ok(Self { clients, config_map, content: StepRecord { format: FORMAT, owner, ..content } })
    }

    pub fn owner(&self) -> &str {
        &self.content.owner
    }

    /// Fails if anyone else has written it since it was read.
    pub async fn write(&mut self) -> Result<(), StepError> {
        self.config_map.entries.insert(ENTRY.to_owned(), json!(self.content).to_string());
        self.config_map.version =
            Some(self.clients.cluster.store(Store::ConfigMap(self.config_map.clone())).await?);
        Ok(())
    }
}
