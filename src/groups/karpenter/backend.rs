//! `GroupBackend` for NodePools.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::future::try_join_all;
use jiff::Timestamp;
use kube::api::ApiResource;
use tokio::sync::Mutex;

use super::{
    changes::PoolWriter,
    launches::{self, Launches},
    objects::{CLAIMS, Claim, ClassRef, Metadata, NodeClass, POOLS, Pool},
    pools,
};
use crate::{
    cluster::{CustomApi, Detail, Kube},
    fleet::{
        Activity, BackendId, BalancerHealth, Fault, FaultKind, Group, GroupRef, KARPENTER,
        Lifecycle, Operation, OperationEnd, Poll, Quotas,
    },
    groups::GroupBackend,
    permit::Permit,
    roll::{Change, GroupChange, MachineNeeds},
};

/// If more claims than this have changed, one list is quicker than reading each.
const MOST_SINGLE_READS: usize = 20;
/// Karpenter can delete a claim a moment before the Event that says why is stored.
const EVENT_LAG: Duration = Duration::from_millis(500);

struct NodePools {
    kube: Arc<Kube>,
    read_only: bool,
    /// The claims as they were last read, by name.
    claims: Mutex<BTreeMap<String, Arc<Claim>>>,
    /// The API resource of each kind of node class, by its API group and kind.
    class_kinds: Mutex<BTreeMap<(String, String), ApiResource>>,
    launches: Mutex<Launches>,
}

/// Returns `None` if Karpenter is not installed, or this login may not list its objects. Its Nodes are then
/// shown as Unknown.
pub async fn connect(
    kube: Arc<Kube>,
    read_only: bool,
) -> Result<Option<Arc<dyn GroupBackend>>, Fault> {
    for kind in [&*POOLS, &*CLAIMS] {
        if if_readable(CustomApi { kube: &kube, kind }.probe().await)?.is_none() {
            return Ok(None);
        }
    }
    Ok(Some(Arc::new(NodePools {
        kube,
        read_only,
        claims: Mutex::default(),
        class_kinds: Mutex::default(),
        launches: Mutex::default(),
    })))
}

fn if_readable<T>(read: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match read {
        Err(fault) if matches!(fault.kind, FaultKind::NotFound | FaultKind::Denied) => Ok(None),
        read => read.map(Some),
    }
}

fn pool_name(group: &GroupRef) -> &str {
    group.id.as_ref().trim_start_matches("karpenter/")
}

impl NodePools {
    fn api<'a>(&'a self, kind: &'a ApiResource) -> CustomApi<'a> {
        CustomApi { kube: &self.kube, kind }
    }

    /// A claim can list hundreds of instance types, so only those that have changed are read whole.
    async fn read_claims(&self) -> Result<Vec<Arc<Claim>>, Fault> {
        let (api, mut known) = (self.api(&CLAIMS), self.claims.lock().await);
        let (mut claims, mut changed) = (Vec::new(), Vec::new());
        for each in api.list::<Metadata>(Detail::Metadata).await? {
            match known
                .get(each.name())
                .filter(|it| it.metadata.resource_version == each.metadata.resource_version)
            {
                Some(claim) => claims.push(claim.clone()),
                None => changed.push(each.name().to_owned()),
            }
        }
        let read: Vec<Claim> = if changed.len() > MOST_SINGLE_READS {
            claims.clear();
            api.list(Detail::Whole).await?
        } else {
            try_join_all(changed.iter().map(|name| api.get(name)))
                .await?
                .into_iter()
                .flatten()
                .collect()
        };
        claims.extend(read.into_iter().map(|mut claim| {
            claim.metadata.managed_fields = None;
            claim.spec.requirements.iter_mut().for_each(|each| each.values = Vec::new());
            Arc::new(claim)
        }));
        *known = claims.into_iter().map(|claim| (claim.name().to_owned(), claim)).collect();
        Ok(known.values().cloned().collect())
    }

    /// Leaves out a node class that does not exist, or that this login may not read.
    async fn read_classes(&self, pools: &[Pool]) -> Result<BTreeMap<ClassRef, NodeClass>, Fault> {
        let (mut classes, mut kinds) = (BTreeMap::new(), self.class_kinds.lock().await);
        for class in pools.iter().map(|pool| &pool.spec.template.spec.node_class_ref) {
            let key = (class.group.clone(), class.kind.clone());
            if !kinds.contains_key(&key) {
                let found =
                    if_readable(self.kube.find_kind(&class.group, &class.kind).await)?.flatten();
                kinds.extend(found.map(|kind| (key.clone(), kind)));
            }
            if let Some(kind) = kinds.get(&key).filter(|_| !classes.contains_key(class)) {
                let found = if_readable(self.api(kind).get(&class.name).await)?.flatten();
                classes.extend(found.map(|it| (class.clone(), it)));
            }
        }
        Ok(classes)
    }

    async fn add_launch_failures(
        &self,
        groups: &mut [Group],
        claims: &[Arc<Claim>],
        list_began: Timestamp,
    ) {
        let mut launches = self.launches.lock().await;
        let failed = launches.take_failed(claims, list_began);
        let is_below_target = |group: &Group| {
            let launched = group.members().filter(|each| each.provider_id.is_some());
            group.is_static_pool() && launched.count() < group.target as usize
        };
        if !failed.is_empty() {
            tokio::time::sleep(EVENT_LAG).await;
        }
        // Events only add words to a failure, so a login may lack them.
        let events = match failed.is_empty() && !groups.iter().any(is_below_target) {
            true => Vec::new(),
            false => self.api(&CLAIMS).events().await.unwrap_or_default(),
        };
        failed.into_iter().for_each(|(name, launch)| launches.note_failure(&name, launch, &events));
        for group in groups {
            group.launch_failure = match is_below_target(group) {
                true => launches::failure_of_static(group, &events),
                false => launches.failure_in(pool_name(&group.reference())),
            };
        }
    }

    async fn denied(&self, group: &Group) -> Result<Vec<String>, Fault> {
        let needed = match group.is_static_pool() {
            true => vec![("delete", &*CLAIMS), ("patch", &*POOLS)],
            false => ["create", "patch", "delete"].map(|verb| (verb, &*CLAIMS)).into(),
        };
        let mut denied = Vec::new();
        for (verb, kind) in needed {
            if !self.api(kind).allows(verb).await? {
                denied.push(format!("{verb} {}", kind.plural));
            }
        }
        Ok(denied)
    }

    /// A managed Karpenter, or an admission policy, may refuse claims that Karpenter has not made.
    async fn refusal_of_claims(&self, group: &Group) -> Option<String> {
        let like = group
            .members()
            .find(|each| each.lifecycle == Lifecycle::InService && group.is_dynamic_pool())?;
        let reference = group.reference();
        let writer = PoolWriter { kube: &self.kube, pool: pool_name(&reference) };
        let name = format!("{}-check", writer.pool);
        let claim = writer.claim_like(&name, &like.id, &MachineNeeds::default()).await.ok()?;
        let fault = self.api(&CLAIMS).dry_run_create(&claim).await.err()?;
        (!fault.kind.is_transient()).then_some(fault.message)
    }
}

#[async_trait]
impl GroupBackend for NodePools {
    fn id(&self) -> BackendId {
        KARPENTER
    }

    async fn groups(&self) -> Result<Vec<Group>, Fault> {
        // The claims are read first. A claim that is newer than its pool's read could look drifted.
        let began = Timestamp::now();
        let claims = self.read_claims().await?;
        let pools = self.api(&POOLS).list(Detail::Whole).await?;
        let mut groups = pools::groups(&pools, &claims, &self.read_classes(&pools).await?);
        self.add_launch_failures(&mut groups, &claims, began).await;
        Ok(groups)
    }

    async fn change(
        &self,
        permit: &Permit,
        group: &GroupRef,
        change: &GroupChange,
    ) -> Result<Change, Fault> {
        let writer = PoolWriter { kube: &self.kube, pool: pool_name(group) };
        let result = permit.cover(writer.make(change)).await?;
        let mut launches = self.launches.lock().await;
        match change {
            GroupChange::CreateMachine { name, .. } => {
                launches.begin(name, writer.pool, "Created".to_owned())
            }
            GroupChange::Terminate { instance, .. } => launches.forget(instance.name()),
            _ => {}
        }
        Ok(result)
    }

    /// No write to a NodePool returns a long-running operation, so there is nothing to poll.
    async fn poll(&self, _: &Operation) -> Result<Poll, Fault> {
        Ok(Poll::Ended(OperationEnd::Forgotten))
    }

    async fn balancers(&self, _: &GroupRef) -> Result<Vec<BalancerHealth>, Fault> {
        Ok(Vec::new())
    }

    /// With `--read-only` nothing is checked, because both checks send POST requests.
    async fn quotas(&self, group: &Group) -> Quotas {
        let denied = if self.read_only { None } else { self.denied(group).await.ok() };
        let may_create = denied.as_ref().is_some_and(Vec::is_empty);
        let refusal = if may_create { self.refusal_of_claims(group).await } else { None };
        Quotas { denied, refusal, ..Quotas::default() }
    }

    async fn activity(&self, group: &GroupRef) -> Result<Vec<Activity>, Fault> {
        let events = self.api(&CLAIMS).events().await?.into_iter();
        let own = events.filter(|(claim, _)| launches::pool_of(claim) == Some(pool_name(group)));
        Ok(own
            .map(|(claim, event)| Activity { text: format!("{claim} {}", event.text), ..event })
            .collect())
    }
}
