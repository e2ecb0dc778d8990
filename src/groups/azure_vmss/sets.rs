//! Reads one cluster's scale sets and their machines.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::sync::Mutex;

use super::{
    address::Address,
    convert::{add_machines, without_machines},
    drift::{MODEL_IMAGE, Model},
    images::{Image, LatestImageCache},
    kind::{FLEXIBLE, UNIFORM},
    rate_limit::RateLimit,
};
use crate::{
    cloud::{
        COMPUTE,
        azure::{AzureCluster, discovery::resource_group_of, optional, tags::Tags},
        json::JsonFields,
    },
    fleet::{CloudGroupId, Fault, FaultKind, Group, Manager, Role},
};

/// How many scale sets are read concurrently.
const CONCURRENT_READS: usize = 4;

/// Reads and changes a cluster's scale sets. The backend for AKS pools uses it too.
pub struct ScaleSets {
    pub azure: Arc<AzureCluster>,
    /// The rate limiter for reads. It is `None` if the user has set the poll interval.
    rate_limit: Option<RateLimit>,
    pub(super) latest_images: LatestImageCache,
    /// The address of each group and machine from the last read, in the casing that ARM returned.
    addresses: Mutex<BTreeMap<CloudGroupId, Address>>,
}

/// Which of the cluster's scale sets to read.
#[derive(Clone, Copy, PartialEq)]
pub enum Which {
    SelfManaged,
    OfAksPools,
}

impl ScaleSets {
    pub fn new(azure: Arc<AzureCluster>) -> Self {
        let rate_limit = (!azure.has_poll_interval).then(RateLimit::new);
        Self {
            azure,
            rate_limit,
            latest_images: LatestImageCache::default(),
            addresses: Mutex::default(),
        }
    }

    /// Waits until Compute's rate limit allows another read.
    pub async fn await_turn(&self) {
        if let Some(rate_limit) = &self.rate_limit {
            rate_limit.await_turn().await;
        }
    }

    pub async fn read(&self, which: Which) -> Result<Vec<(Group, Address)>, Fault> {
        let AzureCluster { arm, resources, .. } = &*self.azure;
        let is_wanted = |set: &Value| {
            resources.owns(set) && Tags::of(set).pool().is_some() == (which == Which::OfAksPools)
        };
        let mut sets = Vec::new();
        for resource_group in &resources.resource_groups {
            sets.extend(arm.sets(Some(resource_group)).await?.into_iter().filter(is_wanted));
        }
        let reads = stream::iter(sets).map(|set| async move { self.read_set(&set).await });
        let read: Vec<_> = reads.buffered(CONCURRENT_READS).try_collect().await?;
        Ok(read.into_iter().flatten().collect())
    }

    /// Stores the addresses for later calls, and returns the groups.
    pub async fn store_addresses(&self, read: Vec<(Group, Address)>) -> Vec<Group> {
        let (groups, addresses): (Vec<_>, Vec<_>) = read.into_iter().unzip();
        *self.addresses.lock().await =
            groups.iter().map(|group| group.id.clone()).zip(addresses).collect();
        groups
    }

    pub async fn address(&self, id: &CloudGroupId) -> Result<Address, Fault> {
        let found = self.addresses.lock().await.get(id).cloned();
        found.ok_or_else(|| Fault::new(FaultKind::NotFound, format!("scale set {id} is gone")))
    }

    /// Returns `None` if the scale set has been deleted since it was listed.
    async fn read_set(&self, set: &Value) -> Result<Option<(Group, Address)>, Fault> {
        let mut address = Address {
            resource_group: resource_group_of(set).to_owned(),
            name: set.text("/name").unwrap_or_default().to_owned(),
            kind: match set.has_word("/properties/orchestrationMode", "Flexible") {
                true => FLEXIBLE,
                false => UNIFORM,
            },
            pool: Tags::of(set).pool().map(Into::into),
            members: BTreeMap::new(),
        };
        let model = self.model(set, address.pool.is_some()).await?;
        let mut group = without_machines(set, &address, &model)?;
        let (machines, members) = match self.machines(set, &address, &mut group).await {
            Err(fault) if fault.kind == FaultKind::NotFound => return Ok(None),
            machines => machines?,
        };
        add_machines(&mut group, &mut address, &machines, members.as_deref(), &model);
        Ok(Some((group, address)))
    }

    /// Reads AKS pools of type VirtualMachines, whose machines can only be found by their pool tag.
    /// `empty` supplies the backend, kind and capabilities of the returned groups.
    pub async fn read_pools_without_set(
        &self,
        names: &[&str],
        empty: &Group,
    ) -> Result<Vec<(Group, Address)>, Fault> {
        let Some(resource_group) =
            self.azure.resources.resource_groups.first().filter(|_| !names.is_empty())
        else {
            return Ok(Vec::new());
        };
        let url = self.azure.arm.compute_url(Some(resource_group), "virtualMachines");
        let all = self.azure.arm.list(url).await?;
        let model = self.model(&Value::Null, true).await?;
        let read = |name: &&str| {
            let is_its_own = |machine: &&Value| {
                Tags::of(machine).pool().is_some_and(|it| it.eq_ignore_ascii_case(name))
            };
            let machines: Vec<_> = all.iter().filter(is_its_own).cloned().collect();
            let mut address = Address {
                resource_group: resource_group.clone(),
                name: (*name).to_owned(),
                kind: empty.kind.clone(),
                pool: Some((*name).to_owned()),
                members: BTreeMap::new(),
            };
            let mut group = Group {
                name: (*name).into(),
                id: address.id(),
                role: Role::Node,
                target: machines.len() as u32,
                manager: Some(Manager::Aks),
                ..empty.clone()
            };
            add_machines(&mut group, &mut address, &machines, None, &model);
            (group, address)
        };
        Ok(names.iter().map(read).collect())
    }

    async fn model<'a>(&self, set: &'a Value, is_pool: bool) -> Result<Model<'a>, Fault> {
        let reference = set.pointer(MODEL_IMAGE).unwrap_or(&Value::Null);
        let image = Image::of(reference);
        let version = match &image {
            Some(Image { version: Some(version), .. }) => Ok(version.clone()),
            Some(image) if !is_pool => {
                let location = set.text("/location").unwrap_or_default();
                optional(
                    self.latest_images.newest(&self.azure.arm, reference, image, location).await,
                )?
            }
            _ => Err("the model has no image version".to_owned()),
        };
        Ok(Model { set, image, version })
    }

    /// Lists the machines. For a Flexible set it also returns the set's own list of members,
    /// because only that list shows instance protection.
    async fn machines(
        &self,
        set: &Value,
        address: &Address,
        group: &mut Group,
    ) -> Result<(Vec<Value>, Option<Vec<Value>>), Fault> {
        let id = set.text("/id").unwrap_or_default();
        let mut members = self.azure.arm.url(&format!("{id}/virtualMachines"), COMPUTE);
        if !address.is_flexible() {
            members.query_pairs_mut().append_pair("$expand", "instanceView");
            return Ok((self.azure.arm.list(members).await?, None));
        }
        let mut url = self.azure.arm.compute_url(Some(&address.resource_group), "virtualMachines");
        url.query_pairs_mut()
            .append_pair("$filter", &format!("'virtualMachineScaleSet/id' eq '{id}'"))
            .append_pair("$expand", "instanceView");
        let mut machines = self.azure.arm.list(url).await?;
        machines.retain(|machine| machine.has_word("/properties/virtualMachineScaleSet/id", id));
        let members = optional(self.azure.arm.list(members).await)?.unwrap_or_else(|why| {
            group.unread.push(format!("Instance protection is unknown ({why})."));
            Vec::new()
        });
        Ok((machines, Some(members)))
    }
}
