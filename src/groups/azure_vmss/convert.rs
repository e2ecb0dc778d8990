//! Converts ARM's JSON for a scale set and its machines to a `Group`.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use serde_json::Value;

use super::{
    address::Address,
    drift::{Model, size_of},
    images::Image,
    kind::{BACKEND, FLEXIBLE_CAPABILITIES, UNIFORM_CAPABILITIES},
};
use crate::{
    cloud::{
        azure::tags::Tags,
        json::{JsonFields, STATE, upgrades_itself},
    },
    fleet::{
        Drift, Fault, FaultKind, Group, Instance, InstanceId, Lifecycle, Manager, Origin, Rollback,
    },
};

const LONGEST_DELETION_DELAY: SignedDuration = SignedDuration::from_mins(15);

/// Adds the machines to the group and its address. `members` is a Flexible set's own member list.
pub fn add_machines(
    group: &mut Group,
    address: &mut Address,
    machines: &[Value],
    members: Option<&[Value]>,
    model: &Model,
) {
    let members: Option<BTreeMap<_, _>> = members.map(|all| {
        all.iter()
            .filter_map(|each| Some((each.text("/name")?.to_ascii_lowercase(), each)))
            .collect()
    });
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
        let member = match &members {
            Some(members) => members.get(&own_name.to_ascii_lowercase()).copied(),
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

pub fn without_machines(set: &Value, address: &Address, model: &Model) -> Result<Group, Fault> {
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
    let capabilities =
        if address.is_flexible() { FLEXIBLE_CAPABILITIES } else { UNIFORM_CAPABILITIES };
    Ok(Group {
        name: tags.group_name().unwrap_or(&address.name).to_owned().into(),
        id: address.id(),
        role: tags.role(),
        short_id: Some(address.name.to_lowercase()),
        machine_name_prefix: Some(format!("{}_", address.name)),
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
        ..Group::empty(BACKEND, address.kind.clone(), capabilities)
    })
}

fn instance(id: InstanceId, machine: &Value, model: &Model, is_flexible: bool) -> Instance {
    let statuses = machine.items("/properties/instanceView/statuses").iter();
    let mut codes = statuses.filter_map(|status| status.text("/code")).map(str::to_lowercase);
    let power = codes.find_map(|code| code.strip_prefix("powerstate/").map(String::from));
    let powered_off = matches!(power.as_deref(), Some("stopped" | "deallocated" | "hibernated"));
    let state_in_instance_view =
        machine.items("/properties/instanceView/statuses").iter().find_map(|status| {
            status.text("/code")?.strip_prefix("ProvisioningState/")?.split('/').next()
        });
    let state = machine.text(STATE).or(state_in_instance_view).unwrap_or("not reported");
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
        lifecycle,
        state: power.filter(|_| machine.has_word(STATE, "Succeeded")).unwrap_or(state.to_owned()),
        origin: image.filter(|_| matches!(drift, Drift::Outdated(_))).map(|image| Origin {
            label: image.label(image.exact.as_deref()),
            rollback: Rollback::OnlyByOwner,
        }),
        drift,
        differences,
        machine_type: size_of(machine).map(Into::into),
        zone: machine.text("/zones/0").map(|zone| format!("{location}-{zone}")).unwrap_or_default(),
        model_applied: machine.flag("/properties/latestModelApplied") == Some(true),
        created: machine.text("/properties/timeCreated").and_then(|time| time.parse().ok()),
        busy: machine.is_provisioning(),
        powered_off,
        provider_id: machine.text("/id").map(|id| format!("azure://{id}").to_lowercase()),
        host_name: machine.text("/properties/osProfile/computerName").map(str::to_lowercase),
        ..Instance::unknown(id)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{fleet::Protection, groups::azure_vmss::FLEXIBLE};

    #[test]
    fn a_flexible_machine_has_the_protection_of_its_member_in_any_letter_case() {
        let machines =
            ["Aa", "b", "c"].map(|name| json!({"name": name, "properties": {"vmId": name}}));
        let members = [("b", false), ("aA", true)].map(|(name, is_on)| {
            json!({"name": name, "properties": {"protectionPolicy": {"protectFromScaleIn": is_on}}})
        });
        let mut group = Group::empty(BACKEND, FLEXIBLE, FLEXIBLE_CAPABILITIES);
        let mut address = Address {
            resource_group: "prod".to_owned(),
            name: "nodes".to_owned(),
            kind: FLEXIBLE,
            pool: None,
            members: BTreeMap::new(),
        };
        let set = json!({});
        let model = Model { set: &set, image: None, version: Ok("1".to_owned()) };
        add_machines(&mut group, &mut address, &machines, Some(&members[..]), &model);
        let found: Vec<_> = group.instances.iter().map(|each| each.protection).collect();
        assert_eq!(found, [Protection::On, Protection::Off, Protection::Unknown]);
    }
}
