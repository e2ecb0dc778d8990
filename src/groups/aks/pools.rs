//! Reads and upgrades AKS agent pools with plain REST calls. The SDK crate for AKS is too old to
//! share a login with the other Azure crates.

use std::sync::Arc;

use azure_core::{Method, Url};
use serde_json::Value;

use super::{
    kind::{
        BACKEND, CAPABILITIES, FLEXIBLE_SET_CAPABILITIES, VIRTUAL_MACHINES,
        VIRTUAL_MACHINES_CAPABILITIES,
    },
    rules::AksRules,
    upgrade_profiles::UpgradeProfiles,
};
use crate::{
    cloud::{
        AKS,
        azure::{AzureCluster, arm::Arm, optional},
        json::{JsonFields, STATE},
    },
    fleet::{
        Fault, FaultKind, Group, GroupKind, GroupRef, Pool, PoolState, PoolUpgrade, Spec, Version,
    },
    groups::azure_vmss::{Address, ScaleSets, Which},
    roll::{Change, GroupChange},
};

/// The first stable API version that has `virtualMachinesProfile`. A PUT of a VirtualMachines pool
/// must include that field.
const AKS_WITH_VIRTUAL_MACHINES: &str = "2025-04-01";

fn version(value: &Value, pointers: [&str; 2]) -> Option<Version> {
    pointers.iter().find_map(|pointer| value.text(pointer)?.parse().ok())
}

pub struct Pools {
    pub sets: ScaleSets,
    upgrade_profiles: UpgradeProfiles,
}

impl Pools {
    pub fn new(azure: Arc<AzureCluster>) -> Self {
        Self { sets: ScaleSets::new(azure), upgrade_profiles: UpgradeProfiles::default() }
    }

    pub async fn read(&self) -> Result<Vec<Group>, Fault> {
        let mut groups = self.sets.read(Which::OfAksPools).await?;
        for (group, address) in &mut groups {
            group.backend = BACKEND;
            // Only a Uniform set's machines can be reimaged.
            group.capabilities =
                if address.is_flexible() { FLEXIBLE_SET_CAPABILITIES } else { CAPABILITIES };
        }
        self.add_pools(&mut groups).await?;
        Ok(self.sets.store_addresses(groups).await)
    }

    pub async fn make(&self, group: &GroupRef, change: &GroupChange) -> Result<Change, Fault> {
        let at = self.sets.address(&group.id).await?;
        match (change, &at.pool) {
            (GroupChange::UpgradePool { to }, Some(pool)) => {
                self.upgrade_pool(pool, &at.kind, to).await
            }
            (GroupChange::AbortPool, Some(pool)) => self.abort_pool(pool).await,
            _ => self.sets.make(group, change).await,
        }
    }

    fn arm(&self) -> &Arm {
        &self.sets.azure.arm
    }

    fn pool_url(&self, pool: &str, rest: &str) -> Url {
        let cluster = self.sets.azure.resources.aks.as_deref().unwrap_or_default();
        self.arm().url(&format!("{cluster}/agentPools/{pool}{rest}"), AKS)
    }

    async fn add_pools(&self, groups: &mut Vec<(Group, Address)>) -> Result<(), Fault> {
        let read = match &self.sets.azure.resources.aks {
            Some(id) => {
                let (cluster, pools) =
                    (self.arm().url(id, AKS), self.arm().url(&format!("{id}/agentPools"), AKS));
                optional(tokio::try_join!(self.arm().get(cluster), self.arm().list(pools)))?
            }
            None => {
                Err("this login cannot read any AKS cluster that uses this node resource group"
                    .to_owned())
            }
        };
        let has_no_set = |name: &&str| {
            let mut known = groups.iter().filter_map(|(_, at)| at.pool.as_ref());
            !known.any(|known| known.eq_ignore_ascii_case(name))
        };
        let listed = read.iter().flat_map(|(_, pools)| pools).filter_map(|pool| pool.text("/name"));
        let without_set: Vec<_> = listed.filter(has_no_set).collect();
        let empty = Group::empty(BACKEND, VIRTUAL_MACHINES, VIRTUAL_MACHINES_CAPABILITIES);
        groups.extend(self.sets.read_pools_without_set(&without_set, &empty).await?);
        for (group, name) in
            groups.iter_mut().filter_map(|(group, at)| Some((group, at.pool.as_ref()?)))
        {
            let found = read.as_ref().map_err(Clone::clone).and_then(|(cluster, pools)| {
                let pool = pools.iter().find(|pool| pool.has_word("/name", name));
                Ok((cluster, pool.ok_or("AKS does not list the pool")?))
            });
            match found {
                Ok((cluster, pool)) => self.add_pool(group, name, cluster, pool).await?,
                Err(why) => {
                    group.unread.push(format!("The AKS pool's details are unknown: {why}."))
                }
            }
        }
        Ok(())
    }

    async fn add_pool(
        &self,
        group: &mut Group,
        name: &str,
        cluster: &Value,
        pool: &Value,
    ) -> Result<(), Fault> {
        let (current, ordered) =
            ("/properties/currentOrchestratorVersion", "/properties/orchestratorVersion");
        let plane = version(
            cluster,
            ["/properties/currentKubernetesVersion", "/properties/kubernetesVersion"],
        );
        let (Some(running), Some(ordered_version), Some(control_plane_version)) =
            (version(pool, [current, ordered]), version(pool, [ordered, current]), plane)
        else {
            group.unread.push(
                "The AKS pool's details are unknown: AKS reports no Kubernetes version.".to_owned(),
            );
            return Ok(());
        };
        let read = self.arm().get(self.pool_url(name, "/upgradeProfiles/default"));
        let profile = self.upgrade_profiles.of(name, pool, control_plane_version, read).await?;
        let profile = profile.unwrap_or_else(|why| {
            group.unread.push(format!("The pool's upgrade profile cannot be read ({why})."));
            Value::Null
        });
        let word = || pool.text(STATE).unwrap_or_default().to_owned();
        let offered = profile.items("/properties/upgrades").iter();
        let read = Pool {
            state: match () {
                () if pool.has_failed() => PoolState::Broken(word()),
                () if pool.is_provisioning() => PoolState::Working(word()),
                () => PoolState::Succeeded,
            },
            rules: &AksRules,
            version: running,
            ordered_version,
            node_image: pool.text("/properties/nodeImageVersion").unwrap_or("unknown").to_owned(),
            control_plane_version,
            latest_node_image: profile.text("/properties/latestNodeImageVersion").map(Into::into),
            upgrades: offered
                .filter_map(|each| each.text("/kubernetesVersion")?.parse().ok())
                .collect(),
        };
        if running < control_plane_version {
            group.notes.push(format!(
                "The pool is behind the control plane. Upgrade it with --kubernetes-version {control_plane_version}."
            ));
        }
        group.min = pool.number("/properties/minCount").unwrap_or(group.target);
        group.max = pool.number("/properties/maxCount").unwrap_or(group.target);
        let label = format!("{running}, {}", read.node_image);
        (group.spec, group.pool) = (Spec { id: label.clone(), label }, Some(read));
        Ok(())
    }

    async fn upgrade_pool(
        &self,
        name: &str,
        kind: &GroupKind,
        to: &PoolUpgrade,
    ) -> Result<Change, Fault> {
        let mut url = self.pool_url(name, "");
        if *kind == VIRTUAL_MACHINES {
            url = self.arm().url(url.path(), AKS_WITH_VIRTUAL_MACHINES);
        }
        let answer = match to {
            PoolUpgrade::NodeImage(_) => {
                self.arm()
                    .write(
                        Method::Post,
                        self.pool_url(name, "/upgradeNodeImageVersion"),
                        None,
                        None,
                    )
                    .await?
            }
            PoolUpgrade::NodeGroup(_) => {
                return Err(Fault::new(FaultKind::Rejected, "an AKS pool has no such upgrade"));
            }
            // A PUT resets every field that it leaves out, so read the whole pool and send it back.
            PoolUpgrade::Kubernetes(version) => {
                let mut pool = self.arm().get(url.clone()).await?;
                let etag = pool.text("/properties/eTag").map(String::from);
                let properties = pool.get_mut("properties").and_then(Value::as_object_mut);
                let properties = properties.ok_or_else(|| {
                    Fault::new(FaultKind::Unreachable, "AKS returned a pool with no properties")
                })?;
                properties.insert("orchestratorVersion".to_owned(), version.to_string().into());
                self.arm().write(Method::Put, url.clone(), Some(&pool), etag.as_deref()).await?
            }
        };
        Ok(answer.into_change(&url))
    }

    /// Asks AKS to abort the upgrade, and does not wait. Polling the upgrade's operation shows when
    /// AKS has stopped.
    async fn abort_pool(&self, name: &str) -> Result<Change, Fault> {
        match self.arm().write(Method::Post, self.pool_url(name, "/abort"), None, None).await {
            // AKS refuses to abort an upgrade that has just ended.
            Err(fault)
                if fault.kind == FaultKind::Rejected
                    && self
                        .arm()
                        .get(self.pool_url(name, ""))
                        .await
                        .is_ok_and(|it| !it.is_provisioning()) =>
            {
                Err(Fault { kind: FaultKind::Conflict, ..fault })
            }
            answer => answer.map(|_| Change::Made),
        }
    }
}
