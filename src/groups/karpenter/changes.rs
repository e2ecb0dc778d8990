//! The writes to NodePools and NodeClaims.

use kube::api::ApiResource;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    budgets, new_claim,
    objects::{CLAIMS, Claim, Object, POOLS, Pool, REPLACES},
};
use crate::{
    clock::Clock,
    cluster::{CustomApi, Detail, Kube, fence_patch},
    fleet::{FENCED, Fault, FaultKind, InstanceId, Process},
    retry::{Backoff, Limit},
    roll::{Change, GroupChange, MachineNeeds, Removal},
};

/// Karpenter updates the status of its objects often, which makes a conditional patch conflict.
const CONFLICT_RETRIES: usize = 3;

/// The writes to one NodePool and its claims.
pub struct PoolWriter<'a> {
    pub kube: &'a Kube,
    pub pool: &'a str,
}

impl PoolWriter<'_> {
    fn api<'a>(&'a self, kind: &'a ApiResource) -> CustomApi<'a> {
        CustomApi { kube: self.kube, kind }
    }

    pub async fn make(&self, change: &GroupChange) -> Result<Change, Fault> {
        match change {
            GroupChange::CreateMachine { name, like, needs } => {
                self.create(name, like, &needs.as_deref().cloned().unwrap_or_default()).await
            }
            GroupChange::Terminate { instance, removal } => self.remove(instance, *removal).await,
            GroupChange::Resize { from, to } => self.resize(*from, *to).await,
            GroupChange::Suspend { process: Process::Disruption } => self.set_budget(true).await,
            GroupChange::Resume { process: Process::Disruption } => self.set_budget(false).await,
            GroupChange::Unfence { machines } => self.unfence(machines).await,
            _ => Err(Fault::new(FaultKind::Rejected, "a NodePool has no such call")),
        }
    }

    async fn read_pool(&self) -> Result<Pool, Fault> {
        let missing = || {
            Fault::new(
                FaultKind::Rejected,
                format!("NodePool {} does not exist, or is being deleted", self.pool),
            )
        };
        self.api(&POOLS)
            .get(self.pool)
            .await?
            .filter(|pool: &Pool| !pool.is_deleting())
            .ok_or_else(missing)
    }

    pub async fn claim_like(
        &self,
        name: &str,
        like: &InstanceId,
        needs: &MachineNeeds,
    ) -> Result<Value, Fault> {
        let old = self.api(&CLAIMS).get::<Claim>(like.name()).await?.filter(|it| it.id() == *like);
        Ok(new_claim::build(name, &self.read_pool().await?, old.as_ref(), needs))
    }

    async fn create(
        &self,
        name: &str,
        like: &InstanceId,
        needs: &MachineNeeds,
    ) -> Result<Change, Fault> {
        let claims = self.api(&CLAIMS);
        match claims.create(&self.claim_like(name, like, needs).await?).await {
            Ok(()) => Ok(Change::Made),
            // An earlier attempt whose reply was lost has created it.
            Err(fault) if fault.kind == FaultKind::Conflict => {
                match claims.get::<Claim>(name).await? {
                    Some(found) if found.annotation(REPLACES).is_some() => Ok(Change::NotNeeded),
                    _ => Err(fault),
                }
            }
            Err(fault) => Err(fault),
        }
    }

    async fn remove(&self, machine: &InstanceId, removal: Removal) -> Result<Change, Fault> {
        let replicas = match removal {
            Removal::Shrink { .. } => {
                self.api(&POOLS).get::<Pool>(self.pool).await?.and_then(|it| it.spec.replicas)
            }
            _ => None,
        };
        let Some(replicas) = replicas else {
            let uid = machine.vm_id().unwrap_or_default();
            return self.api(&CLAIMS).delete(machine.name(), uid).await.map(|()| Change::Made);
        };
        // A static pool replaces a deleted claim at once, so lower `replicas` instead. The rules have
        // made sure that Karpenter then chooses this machine, as long as it has exactly one too many.
        let mut claims = self.api(&CLAIMS).list::<Claim>(Detail::Whole).await?;
        claims.retain(|it| !it.is_deleting() && it.pool() == Some(self.pool));
        let another_is_starting =
            claims.iter().any(|it| it.id() != *machine && !it.is_initialized());
        if claims.len() != replicas as usize
            || another_is_starting
            || claims.iter().all(|it| it.id() != *machine)
        {
            return Err(self.resized());
        }
        self.resize(replicas, replicas.saturating_sub(1)).await
    }

    fn resized(&self) -> Fault {
        Fault::new(
            FaultKind::Conflict,
            format!("the size of NodePool {} has just changed", self.pool),
        )
    }

    async fn resize(&self, from: u32, to: u32) -> Result<Change, Fault> {
        let patch = |pool: &Pool| {
            (pool.spec.replicas == Some(from)).then(|| json!({"spec": {"replicas": to}}))
        };
        match self.patch(&POOLS, self.pool, patch).await? {
            Change::NotNeeded => Err(self.resized()),
            made => Ok(made),
        }
    }

    async fn set_budget(&self, on: bool) -> Result<Change, Fault> {
        self.patch(&POOLS, self.pool, |pool| budgets::patch(pool, on)).await
    }

    async fn unfence(&self, machines: &[InstanceId]) -> Result<Change, Fault> {
        for id in machines {
            let is_ours = |claim: &Claim| claim.id() == *id && claim.annotation(FENCED).is_some();
            let patch = |claim: &Claim| is_ours(claim).then(|| fence_patch(&claim.metadata, false));
            self.patch(&CLAIMS, id.name(), patch).await?;
        }
        Ok(Change::Made)
    }

    /// Reads the object, and patches it only if it has not changed since. `patch_for` returns `None` if it
    /// needs no change.
    async fn patch<Spec, Status>(
        &self,
        kind: &ApiResource,
        name: &str,
        patch_for: impl Fn(&Object<Spec, Status>) -> Option<Value>,
    ) -> Result<Change, Fault>
    where
        Object<Spec, Status>: DeserializeOwned,
    {
        let call = || async {
            let found = self.api(kind).get(name).await?;
            let Some((mut patch, found)) = found.and_then(|it| Some((patch_for(&it)?, it))) else {
                return Ok(Change::NotNeeded);
            };
            patch["metadata"]["resourceVersion"] = json!(found.metadata.resource_version);
            self.api(kind).patch(name, &patch).await.map(|()| Change::Made)
        };
        let is_conflict = |fault: &Fault| fault.kind == FaultKind::Conflict;
        Backoff::URGENT
            .retry(&Clock::Wall, Limit::Retries(CONFLICT_RETRIES), call, is_conflict)
            .await
    }
}
