//! Scale sets and their machines.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::super::kubelets::Host;
use super::{Call, RESOURCE_GROUP, Reply, SUBSCRIPTION, State, server::not_found};

pub struct Set {
    pub resource: Value,
    pub resource_group: String,
    pub vms: Vec<Vm>,
    /// The model's version. It increases each time the model changes.
    pub model: u32,
    /// False for the machines of an AKS pool that has no scale set.
    pub is_listed: bool,
    etag: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Vm {
    pub number: usize,
    pub vm_id: String,
    pub state: &'static str,
    /// The version of the applied model. If `None`, replies leave out `latestModelApplied`.
    pub model: Option<u32>,
    /// The version of the model that the machine's disk was made from.
    pub disk: u32,
    pub image: Value,
    pub size: Value,
    pub boots: u32,
    pub created: jiff::Timestamp,
    pub is_down: bool,
    pub is_spare: bool,
    pub protected: bool,
    pub kubelet: String,
    pub node_image: Option<String>,
}

pub fn merge(target: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object().filter(|_| target.is_object()) else {
        return *target = patch.clone();
    };
    for (key, value) in fields {
        match value {
            Value::Null => drop(target.as_object_mut().unwrap().remove(key)),
            _ => merge(&mut target[key], value),
        }
    }
}

impl Set {
    pub fn new(resource: Value) -> Self {
        Self {
            resource,
            resource_group: RESOURCE_GROUP.to_owned(),
            vms: Vec::new(),
            model: 1,
            is_listed: true,
            etag: 1,
        }
    }

    pub fn name(&self) -> &str {
        self.resource["name"].as_str().unwrap()
    }

    pub fn pool(&self) -> Option<&str> {
        self.resource["tags"]["aks-managed-poolName"].as_str()
    }

    pub fn image(&self) -> &Value {
        &self.resource["properties"]["virtualMachineProfile"]["storageProfile"]["imageReference"]
    }

    pub fn capacity(&self) -> usize {
        self.vms.iter().filter(|vm| !vm.is_spare).count()
    }

    pub fn patch(&mut self, patch: &Value) {
        let model = |resource: &Value| {
            json!([resource["properties"]["virtualMachineProfile"], resource["sku"]["name"]])
        };
        let before = model(&self.resource);
        merge(&mut self.resource, patch);
        self.model += u32::from(before != model(&self.resource));
        self.etag += 1;
    }

    fn is_flexible(&self) -> bool {
        self.resource["properties"]["orchestrationMode"] == "Flexible"
    }

    fn id(&self, resource_group: &str, rest: &str) -> String {
        format!(
            "/subscriptions/{SUBSCRIPTION}/resourceGroups/{resource_group}/providers/Microsoft.Compute/{rest}"
        )
    }

    fn member(&self, vm: &Vm) -> String {
        if self.is_flexible() {
            format!("{}_{}", self.name(), &vm.vm_id[..8])
        } else {
            vm.number.to_string()
        }
    }

    fn vm_id(&self, resource_group: &str, vm: &Vm) -> String {
        let set = if self.is_flexible() {
            String::new()
        } else {
            format!("virtualMachineScaleSets/{}/", self.name())
        };
        self.id(resource_group, &format!("{set}virtualMachines/{}", self.member(vm)))
    }

    pub fn node_name(&self, vm: &Vm) -> String {
        let suffix = if self.is_flexible() {
            vm.vm_id[2..8].to_lowercase()
        } else {
            format!("{:06}", vm.number)
        };
        self.name().to_lowercase() + &suffix
    }

    pub fn host(&self, vm: &Vm) -> Host {
        let label = vm
            .node_image
            .clone()
            .map(|image| ("kubernetes.azure.com/node-image-version".to_owned(), image));
        Host {
            machine: vm.vm_id.clone(),
            group: self.name().to_owned(),
            provider_id: format!("azure://{}", self.vm_id(&self.resource_group.to_lowercase(), vm)),
            boot: (!vm.is_down && !vm.is_spare).then(|| format!("{}-{}", vm.vm_id, vm.boots)),
            version: format!("v{}", vm.kubelet),
            labels: BTreeMap::from_iter(label),
            ..Host::default()
        }
    }

    fn show(&self, is_busy: bool) -> Value {
        let mut shown = self.resource.clone();
        merge(
            &mut shown,
            &json!({
                "id": self.id(&self.resource_group, &format!("virtualMachineScaleSets/{}", self.name())),
                "etag": format!("\"{}\"", self.etag),
                "sku": {"capacity": self.capacity()},
                "properties": {"provisioningState": if is_busy { "Updating" } else { "Succeeded" }},
            }),
        );
        if let Some(profile) = shown.pointer_mut("/properties/virtualMachineProfile/osProfile") {
            merge(profile, &json!({"customData": null}));
        }
        shown
    }

    fn show_vm(&self, vm: &Vm) -> Value {
        let place = self.resource_group.to_uppercase();
        let power = if vm.is_down { "PowerState/stopped" } else { "PowerState/running" };
        let mut shown = json!({
            "id": self.vm_id(&place, vm), "location": "WestEurope", "zones": ["1"],
            "name": if self.is_flexible() { self.member(vm) } else { format!("{}_{}", self.name(), vm.number) },
            "properties": {
                "vmId": vm.vm_id, "timeCreated": vm.created, "provisioningState": vm.state, "hardwareProfile": {"vmSize": vm.size},
                "storageProfile": {"imageReference": vm.image}, "osProfile": {"computerName": self.node_name(vm).to_uppercase()},
                "instanceView": {"statuses": [{"code": power, "level": "info"}]},
            },
        });
        let own = match self.is_flexible() {
            _ if !self.is_listed => json!({"tags": self.resource["tags"]}),
            true => {
                json!({"properties": {"virtualMachineScaleSet": {"id": self.id(&place, &format!("virtualMachineScaleSets/{}", self.name()))}}})
            }
            false => json!({"instanceId": self.member(vm), "properties": {
                "latestModelApplied": vm.model.map(|model| model == self.model),
                "protectionPolicy": {"protectFromScaleIn": vm.protected},
            }}),
        };
        merge(&mut shown, &own);
        shown
    }
}

impl State {
    /// Adds machines. Each gets the lowest free number, so names and provider IDs are reused at
    /// once.
    pub fn grow(&mut self, name: &str, by: usize, state: &'static str) {
        for _ in 0..by {
            let (newest, vm_id) = (
                self.newest_image.clone(),
                format!("{:08X}-AAAA-4000-8000-{:012X}", fastrand::u32(..), self.serial),
            );
            let set = self.set(name);
            let mut image = set.image().clone();
            image["exactVersion"] =
                if image["version"] == "latest" { newest.into() } else { image["version"].clone() };
            set.vms.push(Vm {
                number: (0..).find(|number| set.vms.iter().all(|vm| vm.number != *number)).unwrap(),
                model: Some(set.model),
                disk: set.model,
                size: set.resource["sku"]["name"].clone(),
                is_down: state != "Succeeded",
                created: jiff::Timestamp::now(),
                kubelet: "1.34.1".to_owned(),
                vm_id,
                state,
                image,
                ..Vm::default()
            });
        }
    }

    /// Sets the machines that a failed operation was changing to `Failed`.
    pub(super) fn break_off(&mut self, name: &str) {
        let sets = self.sets.iter_mut().filter(|set| set.name().eq_ignore_ascii_case(name));
        for vm in sets.flat_map(|set| &mut set.vms).filter(|vm| vm.state != "Succeeded") {
            (vm.is_down, vm.state) = (vm.state == "Creating", "Failed");
        }
    }

    /// Finds the machine that a call names. Returns the index of its set, and its index in that
    /// set.
    fn addressed(&self, call: &Call) -> Option<(usize, usize)> {
        let named = call.body["instanceIds"][0].as_str();
        let member =
            named.or_else(|| call.path.split("/virtualmachines/").nth(1)?.split('/').next());
        let is_its_set = |set: &Set| {
            set.is_flexible() || call.path.contains(&format!("sets/{}/", set.name().to_lowercase()))
        };
        self.sets.iter().enumerate().filter(|(_, set)| is_its_set(set)).find_map(|(index, set)| {
            Some((
                index,
                set.vms.iter().position(|vm| Some(&*set.member(vm).to_lowercase()) == member)?,
            ))
        })
    }

    /// Returns the name of the Node that a write would stop.
    pub(super) fn victim_of(&self, call: &Call) -> Option<String> {
        self.addressed(call).map(|(set, vm)| self.sets[set].node_name(&self.sets[set].vms[vm]))
    }

    pub(super) fn compute(&mut self, call: &Call, place: Option<&str>, path: &[&str]) -> Reply {
        let here =
            |set: &&Set| place.is_none_or(|place| set.resource_group.eq_ignore_ascii_case(place));
        let show = |set: &Set| set.show(self.running_on(set.name()).is_some());
        let named = self
            .sets
            .iter()
            .filter(here)
            .find(|set| path.get(1).is_some_and(|name| set.name().eq_ignore_ascii_case(name)));
        match (&*call.method, path, named) {
            ("GET", ["virtualmachinescalesets"], _) => Reply::List(
                self.sets.iter().filter(here).filter(|it| it.is_listed).map(show).collect(),
            ),
            ("GET", ["locations", .., "versions"], _) => {
                Reply::Json(json!([{"name": self.newest_image}, {"name": "22.04.9"}]))
            }
            ("GET", ["virtualmachines"], _) => {
                let asked = |set: &&Set| match call.query.get("$filter") {
                    Some(filter) => filter.ends_with(&format!("/{}'", set.name())),
                    None => set.is_flexible(),
                };
                let sets = self.sets.iter().filter(here).filter(asked);
                Reply::List(sets.flat_map(|set| set.vms.iter().map(|vm| set.show_vm(vm))).collect())
            }
            ("GET", [_, _, "virtualmachines"], Some(set)) if set.is_flexible() => {
                let brief = |vm: &Vm| json!({"name": set.member(vm), "properties": {"protectionPolicy": {"protectFromScaleSetActions": vm.protected}}});
                Reply::List(set.vms.iter().map(brief).collect())
            }
            ("GET", [_, _, "virtualmachines"], Some(set)) => {
                Reply::List(set.vms.iter().map(|vm| set.show_vm(vm)).collect())
            }
            ("GET", ["virtualmachinescalesets", _], Some(set)) => Reply::Json(show(set)),
            ("PUT", ["virtualmachinescalesets", name], None) => {
                let mut resource = call.body.clone();
                resource["name"] = (*name).into();
                let more = self.put_set(&resource);
                self.scale_out(name, more)
            }
            ("PUT", ["virtualmachinescalesets", name, "extensions", _], Some(_)) => {
                let extensions = json!({"extensionProfile": {"extensions": [call.body]}});
                self.set(name).patch(&json!({"properties": {"virtualMachineProfile": extensions}}));
                self.scale_out(name, 0)
            }
            (_, ["virtualmachinescalesets", _], Some(set)) => {
                self.change_set(call, set.name().to_owned())
            }
            _ => match self.addressed(call) {
                Some((set, vm)) if call.is_write() => self.change_vm(call, set, vm),
                Some((set, vm)) => Reply::Json(self.sets[set].show_vm(&self.sets[set].vms[vm])),
                None => not_found(),
            },
        }
    }

    fn refusal(&mut self, call: &Call, name: &str) -> Option<Reply> {
        let is_aks = self.set(name).pool().is_some();
        self.observer.check(!is_aks, format!("{call} changes a scale set that AKS manages"));
        let stale = call
            .if_match
            .as_ref()
            .is_some_and(|etag| *etag != format!("\"{}\"", self.set(name).etag));
        let busy = self
            .running_on(name)
            .map(|_| Reply::Error(409, "Conflict", "Another operation is in progress.".to_owned()));
        busy.or(stale.then(|| {
            Reply::Error(412, "PreconditionFailed", "The etag does not match.".to_owned())
        }))
    }

    fn change_set(&mut self, call: &Call, own: String) -> Reply {
        let name = &*own.clone();
        if let Some(refusal) = self.refusal(call, name) {
            return refusal;
        }
        let has = self.set(name).capacity();
        if call.method == "DELETE" {
            self.observer.check(has == 0, format!("{call} deletes a set that still has machines"));
            let finish = move |state: &mut Self| state.sets.retain(|set| set.name() != own);
            return Reply::Operation(self.begin(name, Some(Box::new(finish))));
        }
        let wanted =
            call.body["sku"]["capacity"].as_u64().map_or(has, |capacity| capacity as usize);
        self.observer.check(wanted >= has, format!("{call} lowers the capacity"));
        self.observer.check(
            call.body.pointer("/properties/virtualMachineProfile/networkProfile").is_none(),
            format!("{call} overwrites the network profile"),
        );
        self.set(name).patch(&call.body);
        self.scale_out(name, wanted.saturating_sub(has))
    }

    pub(super) fn scale_out(&mut self, name: &str, by: usize) -> Reply {
        if by > 0 && self.set(name).resource["properties"]["overprovision"] == true {
            self.grow(name, 1, "Creating");
            self.set(name).vms.last_mut().unwrap().is_spare = true;
        }
        self.grow(name, by, "Creating");
        let own = name.to_owned();
        let finish = move |state: &mut Self| {
            let vms = &mut state.set(&own).vms;
            vms.retain(|vm| !vm.is_spare);
            vms.iter_mut()
                .filter(|vm| vm.state == "Creating")
                .for_each(|vm| (vm.state, vm.is_down) = ("Succeeded", false));
        };
        Reply::Operation(self.begin(name, Some(Box::new(finish))))
    }

    fn change_vm(&mut self, call: &Call, set: usize, index: usize) -> Reply {
        let name = self.sets[set].name().to_owned();
        if let Some(refusal) = self.refusal(call, &name) {
            return refusal;
        }
        let (action, exact) =
            (call.path.rsplit('/').next().unwrap().to_owned(), call.body["exactVersion"].clone());
        let (vm, deletes) = (&mut self.sets[set].vms[index], call.method == "DELETE");
        (vm.state, vm.is_down) = (if deletes { "Deleting" } else { "Updating" }, true);
        let (vm_id, own) = (vm.vm_id.clone(), name.clone());
        let finish = move |state: &mut Self| {
            if action != "manualupgrade" {
                state.observer.destroyed.push(vm_id.clone());
            }
            let set = state.set(&own);
            let (model, mut image) = (set.model, set.image().clone());
            set.vms.retain(|vm| !(deletes && vm.vm_id == vm_id));
            let Some(vm) = set.vms.iter_mut().find(|vm| vm.vm_id == vm_id) else { return };
            (vm.state, vm.is_down, vm.boots) = ("Succeeded", false, vm.boots + 1);
            if action == "manualupgrade" {
                image["exactVersion"] = if image["version"] == "latest" {
                    vm.image["exactVersion"].clone()
                } else {
                    image["version"].clone()
                };
                (vm.model, vm.image) = (Some(model), image);
            } else {
                vm.disk = vm.model.unwrap();
                if !exact.is_null() {
                    vm.image["exactVersion"] = exact;
                }
            }
        };
        Reply::Operation(self.begin(&name, Some(Box::new(finish))))
    }
}
