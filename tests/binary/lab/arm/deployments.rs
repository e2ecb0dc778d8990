//! Fake ARM deployments and machine sizes. The only template expression that is supported is
//! `[parameters('NAME')]`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Call, RESOURCE_GROUP, Reply, SUBSCRIPTION, Set, State, merge, server::not_found};

pub struct Deployment {
    shown: Value,
    operation: usize,
}

fn id_of(resource: &Value) -> String {
    let [kind, name] = ["type", "name"].map(|key| resource[key].as_str().unwrap());
    format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/{RESOURCE_GROUP}/providers/{kind}/{name}")
}

fn resources(call: &Call) -> Vec<Value> {
    let properties = &call.body["properties"];
    let mut text = properties["template"]["resources"].to_string();
    for (name, given) in properties["parameters"].as_object().unwrap() {
        text = text.replace(&format!("\"[parameters('{name}')]\""), &given["value"].to_string());
    }
    serde_json::from_str(&text).unwrap()
}

/// Replaces each nested deployment with its resources. Each resource comes with whether what-if can
/// see it. What-if cannot see into a deployment that takes a parameter from `reference()`.
fn unnested(resources: Vec<Value>) -> Vec<(Value, bool)> {
    let unnest = |resource: Value| match resource["properties"]["template"]["resources"].as_array()
    {
        Some(inner) => {
            let is_seen = !resource["properties"]["parameters"].to_string().contains("reference(");
            inner.iter().map(|each| (each.clone(), is_seen)).collect()
        }
        None => vec![(resource, true)],
    };
    resources.into_iter().flat_map(unnest).collect()
}

fn delta(path: &str, before: &Value, after: &Value) -> Vec<Value> {
    match after.as_object().filter(|_| before.is_object()) {
        Some(fields) => fields
            .iter()
            .flat_map(|(key, field)| delta(&format!("{path}.{key}"), &before[key], field))
            .collect(),
        None if before == after => Vec::new(),
        None => vec![
            json!({"path": path[1..], "propertyChangeType": "Modify", "before": before, "after": after}),
        ],
    }
}

impl State {
    /// Creates the scale set, or merges into the existing one. Returns how many machines it lacks.
    pub(super) fn put_set(&mut self, resource: &Value) -> usize {
        let name = resource["name"].as_str().unwrap();
        match self.sets.iter_mut().find(|set| set.name().eq_ignore_ascii_case(name)) {
            Some(set) => set.patch(resource),
            None => self.sets.push(Set::new(resource.clone())),
        }
        (resource["sku"]["capacity"].as_u64().unwrap() as usize)
            .saturating_sub(self.set(name).capacity())
    }

    fn what_if(&self, resource: &Value) -> Value {
        let found = self.sets.iter().find(|set| resource["name"] == set.name());
        let delta = found.map(|set| {
            let mut live = set.resource.clone();
            live["sku"]["capacity"] = set.capacity().into();
            delta("", &live, resource)
        });
        let kind = delta
            .as_ref()
            .map_or("Create", |delta| if delta.is_empty() { "NoChange" } else { "Modify" });
        json!({"resourceId": id_of(resource), "changeType": kind, "delta": delta})
    }

    pub(super) fn deployments(&mut self, call: &Call, path: &[&str]) -> Reply {
        let name = path[1].to_owned();
        let found = self
            .deployments
            .get(&name)
            .map(|each| (each.shown.clone(), self.operations[each.operation].result.clone()));
        match (&*call.method, &path[2..], found) {
            ("POST", ["whatif"], _) => {
                let predict = |(resource, is_seen): &(Value, bool)| match is_seen {
                    true => self.what_if(resource),
                    false => json!({"resourceId": id_of(resource), "changeType": "Ignore"}),
                };
                let changes: Vec<_> = unnested(resources(call)).iter().map(predict).collect();
                Reply::Later(json!({"status": "Succeeded", "properties": {"changes": changes}}))
            }
            ("PUT", [], Some((_, None))) => {
                Reply::Error(409, "DeploymentActive", "It is still running.".to_owned())
            }
            ("PUT", [], _) => {
                self.observer.check(
                    call.body["properties"]["mode"] == "Incremental",
                    "a deployment may delete what it omits",
                );
                let resources: Vec<_> =
                    unnested(resources(call)).into_iter().map(|it| it.0).collect();
                let made: Vec<_> =
                    resources.iter().map(|resource| json!({"id": id_of(resource)})).collect();
                let finish = move |state: &mut Self| {
                    for resource in &resources {
                        let more = state.put_set(resource);
                        state.grow(resource["name"].as_str().unwrap(), more, "Succeeded");
                    }
                };
                let operation = self.begin(&format!("deployment {name}"), Some(Box::new(finish)));
                let shown = json!({"tags": call.body["tags"], "properties": {"correlationId": format!("c0ffee-{operation}"), "outputResources": made}});
                self.deployments.insert(name, Deployment { shown, operation });
                Reply::Operation(operation)
            }
            ("GET", [], Some((mut shown, result))) => {
                let state = result.map_or("Running".into(), |result| result["status"].clone());
                merge(&mut shown, &json!({"properties": {"provisioningState": state}}));
                Reply::Json(shown)
            }
            ("GET", ["operations"], Some((_, Some(result)))) => {
                let operation = |name, state: &Value| json!({"properties": {"provisioningState": state, "targetResource": {"resourceName": name}, "statusMessage": {"error": result["error"]}}});
                let fine = "Succeeded".into();
                Reply::List(vec![
                    operation("vnet", &fine),
                    operation("subnet", &fine),
                    operation("nodes", &result["status"]),
                ])
            }
            _ => not_found(),
        }
    }
}

pub type Deployments = BTreeMap<String, Deployment>;

pub(super) fn sizes() -> Reply {
    let size = |name: &str, cores: &str, memory: &str, can: &str| {
        let capabilities = [
            ("vCPUs", cores),
            ("MemoryGB", memory),
            ("EphemeralOSDiskSupported", can),
            ("EncryptionAtHostSupported", can),
        ];
        let ultra = json!({"name": ["1"], "capabilities": [{"name": "UltraSSDAvailable", "value": "True"}]});
        json!({
            "resourceType": "virtualMachines", "name": name,
            "capabilities": capabilities.map(|(name, value)| json!({"name": name, "value": value})),
            "locationInfo": [{"zones": ["1", "2", "3"], "zoneDetails": [ultra]}],
            "restrictions": [{"type": "Zone", "restrictionInfo": {"zones": ["3"]}}],
        })
    };
    Reply::List(vec![
        size("Standard_B1ms", "1", "2", "False"),
        size("Standard_B2ts_v2", "2", "1", "False"),
        size("Standard_A2_v2", "2", "4", "False"),
        size("Standard_D4s_v5", "4", "16", "True"),
    ])
}
