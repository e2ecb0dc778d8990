//! Detecting whether what-if may have left out resources of a template's nested deployments.
//!
//! What-if can skip a nested deployment without a warning. It then reports that deployment's
//! resources as Ignore, just like resources that are not in the template. Counting the resources
//! that the template declares distinguishes the two cases.

use serde_json::Value;

use super::SCALE_SETS;
use crate::cloud::json::JsonFields;

const DEPLOYMENT: &str = "Microsoft.Resources/deployments";

/// A type of resource that has machines. Each variant includes its child types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ResourceType {
    ScaleSet,
    Aks,
    Machine,
}

impl ResourceType {
    pub const ALL: [Self; 3] = [Self::ScaleSet, Self::Aks, Self::Machine];

    pub fn type_name(self) -> &'static str {
        match self {
            Self::ScaleSet => SCALE_SETS,
            Self::Aks => "Microsoft.ContainerService/managedClusters",
            Self::Machine => "Microsoft.Compute/virtualMachines",
        }
    }

    /// `name` is a resource type, or the part of a resource ID after `providers`.
    pub fn of(name: &str) -> Option<Self> {
        let top = name.split('/').take(2).collect::<Vec<_>>().join("/");
        Self::ALL
            .into_iter()
            .find(|resource_type| resource_type.type_name().eq_ignore_ascii_case(&top))
    }
}

/// The resources of one type that a template declares.
#[derive(Default)]
pub(super) struct Declared {
    count: usize,
    /// A `copy` loop makes the number unknown.
    has_loop: bool,
    is_nested: bool,
    /// A nested deployment has a `templateLink`. The linked template could declare anything.
    has_link: bool,
    /// The nested deployments that declare this type in another resource group. What-if does not
    /// list those resources at all, not even as Ignore.
    pub in_other_groups: Vec<String>,
}

/// Where a resource is declared in the template.
#[derive(Clone, Copy, Default)]
struct Position<'a> {
    parent: Option<ResourceType>,
    is_nested: bool,
    is_in_loop: bool,
    deployment_to_other_group: Option<&'a str>,
}

impl Declared {
    pub fn in_template(template: &Value, resource_type: ResourceType) -> Self {
        let mut declared = Self::default();
        declared.add(template, resource_type, Position::default());
        declared
    }

    /// `described` is how many resources of the type what-if has described.
    pub fn may_be_left_out(&self, described: usize) -> bool {
        self.has_link || (self.is_nested && (self.has_loop || described < self.count))
    }

    fn add<'a>(&mut self, outer: &'a Value, resource_type: ResourceType, position: Position<'a>) {
        // `resources` is a map instead of a list if the template uses symbolic names.
        let by_name = outer["resources"].as_object().into_iter().flat_map(|map| map.values());
        let all = outer.items("/resources").iter().chain(by_name);
        for resource in all.filter(|resource| resource.flag("/existing") != Some(true)) {
            let is_in_loop = position.is_in_loop || resource.get("copy").is_some();
            if resource.has_word("/type", DEPLOYMENT) {
                self.has_link |= resource.pointer("/properties/templateLink").is_some();
                let is_elsewhere =
                    ["resourceGroup", "subscriptionId"].iter().any(|it| resource.get(it).is_some());
                let name = resource.text("/name").filter(|_| is_elsewhere);
                let deployment_to_other_group = name.or(position.deployment_to_other_group);
                let inner = Position {
                    parent: None,
                    is_nested: true,
                    is_in_loop,
                    deployment_to_other_group,
                };
                self.add(&resource["properties"]["template"], resource_type, inner);
                continue;
            }
            // A child resource that is declared inside its parent may give only the last part of
            // its type.
            let kind = resource.text("/type").unwrap_or_default();
            let own = if kind.contains('.') { ResourceType::of(kind) } else { position.parent };
            if own == Some(resource_type) {
                self.count += 1;
                self.has_loop |= is_in_loop;
                self.is_nested |= position.is_nested;
                self.in_other_groups.extend(position.deployment_to_other_group.map(String::from));
            }
            self.add(resource, resource_type, Position { parent: own, is_in_loop, ..position });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn module(resources: Value) -> Value {
        json!({"type": DEPLOYMENT, "name": "module", "properties": {"template": {"resources": resources}}})
    }

    #[test]
    fn a_set_may_be_left_out_unless_what_if_describes_as_many_as_are_declared() {
        let set = json!({"type": "microsoft.compute/virtualMachineScaleSets"});
        let with = |resource: &Value, key: &str, value: Value| {
            let mut resource = resource.clone();
            resource[key] = value;
            resource
        };
        let parent = with(&set, "resources", json!([{"type": "extensions"}]));
        let link = json!({"type": DEPLOYMENT, "properties": {"templateLink": {"uri": "u"}}});
        for (resources, described, is_in_doubt) in [
            (json!([set]), 0, false),
            (json!([module(json!([{"type": "Microsoft.Network/virtualNetworks"}]))]), 0, false),
            (json!([module(json!([set]))]), 0, true),
            (json!([module(json!([set]))]), 1, false),
            (json!([set, module(json!([module(json!([set]))]))]), 1, true),
            (json!([module(json!([parent]))]), 1, true),
            (json!([module(json!([parent]))]), 2, false),
            (json!({"a": module(json!({"b": set}))}), 0, true),
            (json!({"a": module(json!({"b": with(&set, "existing", true.into())}))}), 0, false),
            (json!([with(&module(json!([set])), "copy", json!({"count": 3}))]), 2, true),
            (json!([with(&set, "copy", json!({"count": 2})), module(json!([set]))]), 2, true),
            (json!([link]), 9, true),
        ] {
            let declared =
                Declared::in_template(&json!({"resources": resources}), ResourceType::ScaleSet);
            assert_eq!(declared.may_be_left_out(described), is_in_doubt, "{resources}");
        }
    }
}
