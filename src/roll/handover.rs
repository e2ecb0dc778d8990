//! A hand-over: one node group's machines are replaced by machines of a sibling group.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fleet::{Capabilities, Drift, Group, GroupName, Instance, Method, SurgeBy};

/// The two groups, as the user names them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Handover {
    pub from: GroupName,
    pub to: GroupName,
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` does not name two groups as FROM:TO, such as blue:green")]
pub struct BadHandover(String);

impl FromStr for Handover {
    type Err = BadHandover;

    fn from_str(text: &str) -> Result<Self, BadHandover> {
        let names = text.split_once(':').filter(|(from, to)| !from.is_empty() && !to.is_empty());
        names
            .map(|(from, to)| Self { from: from.into(), to: to.into() })
            .ok_or_else(|| BadHandover(text.to_owned()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupSizes {
    pub group: GroupName,
    pub min: u32,
    pub desired: u32,
    pub max: u32,
}

impl GroupSizes {
    pub fn of(group: &Group) -> Self {
        Self { group: group.name.clone(), min: group.min, desired: group.target, max: group.max }
    }
}

/// The words are those of Terraform's `scaling_config`.
impl fmt::Display for GroupSizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { group, min, desired, max } = self;
        write!(f, "{group}: min_size = {min}, desired_size = {desired}, max_size = {max}")
    }
}

/// Both groups as one, which launches what `to` launches and in which every machine of `from` is outdated.
/// The rules count surge and availability in it as in any group, and send each write to the real one.
pub fn joined(from: &Group, to: &Group) -> Group {
    let outdated = |machine: &Instance| Instance {
        drift: Drift::Outdated(reason(to)),
        origin: None,
        ..machine.clone()
    };
    Group {
        name: from.name.clone(),
        id: from.id.clone(),
        template: from.template.clone(),
        min: from.min + to.min,
        target: from.target + to.target,
        max: from.max + to.max,
        busy: [from, to]
            .into_iter()
            .any(|group| group.node_group().is_some_and(|it| it.is_updating())),
        capabilities: Capabilities {
            methods: &[Method::Replace],
            surge: &[SurgeBy::RaiseTarget],
            one_write_at_a_time: true,
            suspendable: &[],
            ..to.capabilities
        },
        balancers: from.balancers.clone(),
        instances: from
            .instances
            .iter()
            .map(outdated)
            .chain(to.instances.iter().cloned())
            .collect(),
        ..to.clone()
    }
}

pub fn reason(to: &Group) -> String {
    format!("it is handed over to {}", to.name)
}
