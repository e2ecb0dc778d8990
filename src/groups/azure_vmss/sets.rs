//! Reads one cluster's scale sets and their machines.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::SignedDuration;
use serde_json::Value;
use tokio::sync::Mutex;

use super::{
    drift::{MODEL_IMAGE, Model, size_of},
    images::{Image, LatestImageCache},
    kind::{BACKEND, FLEXIBLE, FLEXIBLE_CAPABILITIES, UNIFORM, UNIFORM_CAPABILITIES},
    rate_limit::RateLimit,
};
use crate::{
    cloud::{
        azure::{AzureCluster, arm::COMPUTE, discovery::resource_group_of, tags::Tags},
        json::{JsonFields, STATE, upgrades_itself},
    },
    fleet::{
        CloudGroupId, Drift, Fault, FaultKind, Group, GroupKind, GroupRef, Instance, InstanceId,
        Lifecycle, Manager, Origin, Protection, Role, Rollback,
    },
};

/// How many scale sets are read concurrently.
const CONCURRENT_READS: usize = 4;
const LONGEST_DELETION_DELAY: SignedDuration = SignedDuration::from_mins(15);

#[derive(Clone)]
pub struct Address {
    pub resource_group: String,
    pub name: String,
    pub kind: GroupKind,
    pub pool: Option<String>,
    /// How ARM addresses each machine: by number in a Uniform set, and by name in a Flexible set.
    pub members: BTreeMap<InstanceId, String>,
}

impl Address {
    /// Returns true if the machines are separate resources, and not numbered members of the set.
    pub fn is_flexible(&self) -> bool {
        self.kind != UNIFORM
    }

    fn id(&self) -> CloudGroupId {
        format!("{}/{}", self.resource_group, self.name).to_lowercase().into()
    }
}

/// Handles the result of an optional read. A permanent failure becomes the inner error, which the
/// caller can show. Any other failure is the outer error, and fails the whole read.
pub fn optional<T>(result: Result<T, Fault>) -> Result<Result<T, String>, Fault> {
    match result {
        Err(fault)
            if matches!(
                fault.kind,
                FaultKind::Denied | FaultKind::NotFound | FaultKind::Rejected
            ) =>
        {
            Ok(Err(fault.to_string()))
        }
        result => result.map(Ok),
    }
}

/// Reads and changes a cluster's scale sets. The backend for AKS pools uses it too.
pub struct ScaleSets {
    pub azure: Arc<AzureCluster>,
    /// The rate limiter for reads. It is `None` if the user has set the poll interval.
    pace: Option<RateLimit>,
    pub(super) latest_images: LatestImageCache,
    /// The address of each group and machine from the last read, in the casing that ARM returned.
    pub(super) addresses: Mutex<BTreeMap<CloudGroupId, Address>>,
}

/// Which of the cluster's scale sets to read.
#[derive(Clone, Copy, PartialEq)]
pub enum Which {
    SelfManaged,
    OfAksPools,
}

impl ScaleSets {
    pub fn new(azure: Arc<AzureCluster>) -> Self {
        let pace = (!azure.has_poll_interval).then(RateLimit::new);
        Self {
            azure,
            pace,
            latest_images: LatestImageCache::default(),
            addresses: Mutex::default(),
        }
    }

    /// Waits until Compute's rate limit allows another read.
    pub async fn await_turn(&self) {
        if let Some(pace) = &self.pace {
            pace.await_turn().await;
        }
    }

    pub async fn read(&self, which: Which) -> Result<Vec<(Group, Address)>, Fault> {
        let AzureCluster { arm, resources, .. } = &*self.azure;
        let is_wanted = |set: &Value| {
            resources.owns(set) && Tags::of(set).pool().is_some() == (which == Which::OfAksPools)
        };
        let mut sets = Vec::new();
        for place in &resources.resource_groups {
            sets.extend(arm.sets(Some(place)).await?.into_iter().filter(is_wanted));
        }
        let reads = stream::iter(sets).map(|set| async move { self.read_set(&set).await });
        let read: Vec<_> = reads.buffered(CONCURRENT_READS).try_collect().await?;
        Ok(read.into_iter().flatten().collect())
    }

    /// Stores the addresses for later calls, and returns the groups.
    pub async fn remember(&self, read: Vec<(Group, Address)>) -> Vec<Group> {
        let (groups, addresses): (Vec<_>, Vec<_>) = read.into_iter().unzip();
        *self.addresses.lock().await =
            groups.iter().map(|group| group.id.clone()).zip(addresses).collect();
        groups
    }

    pub async fn address(&self, group: &GroupRef) -> Result<Address, Fault> {
        let found = self.addresses.lock().await.get(&group.id).cloned();
        found.ok_or_else(|| {
            Fault::new(FaultKind::NotFound, format!("scale set {} is gone", group.id))
        })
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
        let mut group = bare_group(set, &address, &model)?;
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
        let Some(place) =
            self.azure.resources.resource_groups.first().filter(|_| !names.is_empty())
        else {
            return Ok(Vec::new());
        };
        let path = self.azure.arm.path(Some(place), "Microsoft.Compute/virtualMachines");
        let all = self.azure.arm.list(self.azure.arm.url(&path, COMPUTE)).await?;
        let model = self.model(&Value::Null, true).await?;
        let read = |name: &&str| {
            let is_its_own = |machine: &&Value| {
                Tags::of(machine).pool().is_some_and(|it| it.eq_ignore_ascii_case(name))
            };
            let machines: Vec<_> = all.iter().filter(is_its_own).cloned().collect();
            let mut address = Address {
                resource_group: place.clone(),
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
        let mut url = self.azure.arm.url(
            &self
                .azure
                .arm
                .path(Some(&address.resource_group), "Microsoft.Compute/virtualMachines"),
            COMPUTE,
        );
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

/// Adds the machines to the group and its address. `members` is a Flexible set's own member list.
fn add_machines(
    group: &mut Group,
    address: &mut Address,
    machines: &[Value],
    members: Option<&[Value]>,
    model: &Model,
) {
    for machine in machines {
        // A machine whose creation has only just started has no `vmId` yet.
        let Some(vm_id) = machine.text("/properties/vmId") else {
            group.busy = true;
            continue;
        };
        let own_name = machine.text("/name").unwrap_or_default();
        let (member, name) = match machine.text("/instanceId").filter(|_| !address.is_flexible()) {
            Some(number) => (number, format!("{}_{number}", address.name)),
            None => (own_name, own_name.to_owned()),
        };
        let id = InstanceId::of_vm(&name, vm_id);
        address.members.insert(id.clone(), member.to_owned());
        let member = match members {
            Some(members) => members.iter().find(|member| member.has_word("/name", own_name)),
            None => Some(machine),
        };
        let protection = member.map(is_protected).into();
        let instance = instance(id, machine, model, address.is_flexible());
        group.instances.push(Instance { protection, ..instance });
    }
}

/// Returns how long Azure may delay each deletion to send the machine a terminate notification.
fn deletion_delay(set: &Value) -> SignedDuration {
    let profile = &set["properties"]["virtualMachineProfile"]["scheduledEventsProfile"];
    let profile = &profile["terminateNotificationProfile"];
    let given = profile.text("/notBeforeTimeout").and_then(|text| text.parse().ok());
    match profile.flag("/enable") {
        Some(true) => given.unwrap_or(LONGEST_DELETION_DELAY).min(LONGEST_DELETION_DELAY),
        _ => SignedDuration::ZERO,
    }
}

fn is_protected(member: &Value) -> bool {
    let protects = |what| {
        member.flag(&format!("/properties/protectionPolicy/protectFrom{what}")) == Some(true)
    };
    protects("ScaleIn") || protects("ScaleSetActions")
}

fn bare_group(set: &Value, address: &Address, model: &Model) -> Result<Group, Fault> {
    let tags = Tags::of(set);
    let target = match set.number("/sku/capacity") {
        Some(capacity) => capacity,
        // A Flexible set has no SKU if all its machines are created separately and added to it.
        None if address.is_flexible() && set["sku"].is_null() => 0,
        None => {
            return Err(Fault::new(
                FaultKind::Unreachable,
                format!("Azure gave no capacity for {}", address.name),
            ));
        }
    };
    let managers = [
        (address.pool.is_some(), Manager::Aks),
        (upgrades_itself(&set["properties"]["upgradePolicy"]), Manager::UpgradePolicy),
        (tags.capz_cluster().is_some(), Manager::ClusterApi),
    ];
    let notes = [
        (
            set.flag("/properties/overprovision") == Some(true),
            "Overprovisioning is on: in each surge Azure starts extra machines, which may join the cluster, and deletes them with no drain.",
        ),
        (tags.has_external_replicas(), "Another controller sets this group's size."),
        (
            address.is_flexible(),
            "Only image, size and OS disk are compared; after a change of custom data, use --force.",
        ),
    ];
    // These tags hold the cluster autoscaler's limits. rollcage shows them, but they do not limit a
    // roll.
    let limit = |key| tags.get(key).and_then(|text| text.parse().ok()).unwrap_or(target);
    Ok(Group {
        name: tags.group_name().unwrap_or(&address.name).to_owned().into(),
        id: address.id(),
        role: tags.role(),
        short_id: Some(address.name.to_lowercase()),
        machine_name_prefix: Some(format!("{}_", address.name)),
        backend: BACKEND,
        kind: address.kind.clone(),
        capabilities: if address.is_flexible() {
            FLEXIBLE_CAPABILITIES
        } else {
            UNIFORM_CAPABILITIES
        },
        min: limit("min"),
        target,
        max: limit("max"),
        spec: model.spec(),
        zones: set.items("/zones").iter().filter_map(Value::as_str).map(Into::into).collect(),
        manager: managers.into_iter().find(|(applies, _)| *applies).map(|(_, manager)| manager),
        external_replicas: tags.has_external_replicas(),
        busy: set.is_provisioning(),
        deletion_delay: deletion_delay(set),
        notes: notes
            .into_iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, note)| note.to_owned())
            .collect(),
        template: None,
        manager_unknown: None,
        pool: None,
        label_group: None,
        node_pool: None,
        eks: None,
        suspended: Default::default(),
        balancers: Vec::new(),
        launch_failure: None,
        // The caller fills in these fields.
        unread: Vec::new(),
        instances: Vec::new(),
    })
}

fn instance(id: InstanceId, machine: &Value, model: &Model, is_flexible: bool) -> Instance {
    let statuses = machine.items("/properties/instanceView/statuses").iter();
    let mut codes = statuses.filter_map(|status| status.text("/code")).map(str::to_lowercase);
    let power = codes.find_map(|code| code.strip_prefix("powerstate/").map(String::from));
    let powered_off = matches!(power.as_deref(), Some("stopped" | "deallocated" | "hibernated"));
    let viewed = machine.items("/properties/instanceView/statuses").iter().find_map(|status| {
        status.text("/code")?.strip_prefix("ProvisioningState/")?.split('/').next()
    });
    let state = machine.text(STATE).or(viewed).unwrap_or("not reported");
    let lifecycle = match state.to_lowercase().as_str() {
        "creating" => Lifecycle::Pending,
        "deleting" => Lifecycle::Terminating,
        "failed" => Lifecycle::Failed,
        _ if machine.has_failed() => Lifecycle::Failed,
        // Updating counts as in service, because even attaching a disk puts a machine in that
        // state.
        "succeeded" | "updating" | "migrating" => Lifecycle::InService,
        _ => Lifecycle::Other,
    };
    let (drift, differences) = model.judge(machine, is_flexible);
    let image = Image::of(&machine["properties"]["storageProfile"]["imageReference"]);
    let location = machine.text("/location").unwrap_or_default().to_lowercase();
    Instance {
        id,
        lifecycle,
        state: power.filter(|_| machine.has_word(STATE, "Succeeded")).unwrap_or(state.to_owned()),
        origin: image.filter(|_| matches!(drift, Drift::Outdated(_))).map(|image| Origin {
            label: image.label(image.exact.as_deref()),
            rollback: Rollback::OnlyByOwner,
        }),
        drift,
        differences,
        machine_type: size_of(machine).map(Into::into),
        private_ip: None,
        zone: machine.text("/zones/0").map(|zone| format!("{location}-{zone}")).unwrap_or_default(),
        weight: 1,
        protection: Protection::Unknown,
        model_applied: machine.flag("/properties/latestModelApplied") == Some(true),
        created: machine.text("/properties/timeCreated").and_then(|time| time.parse().ok()),
        busy: machine.is_provisioning(),
        powered_off,
        provider_id: machine.text("/id").map(|id| format!("azure://{id}").to_lowercase()),
        claim: None,
        host_name: machine.text("/properties/osProfile/computerName").map(str::to_lowercase),
    }
}
