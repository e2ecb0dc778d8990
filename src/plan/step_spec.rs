//! The step types, a step's ID, and a step's settings in the plan file.

use std::{borrow::Cow, fmt, path::PathBuf, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    ClusterSpec, Source,
    changes::ChangeBudget,
    scale_set_spec::{BootConfig, Model, RoleWord},
};
use crate::{
    duration::Interval,
    fleet::GroupName,
    roll::{Amount, DeletePolicy, Strategy},
    yaml::{filled, suggest},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum StepType {
    Infra,
    Destroy,
    AksPool,
    Roll,
    Preflight,
    Addons,
    Deployment,
    ScaleSet,
    Command,
}

/// The first spelling of each type is the one that is shown.
const SPELLINGS: [(&str, StepType); 10] = [
    ("Infra", StepType::Infra),
    ("Destroy", StepType::Destroy),
    ("AKSPool", StepType::AksPool),
    ("Roll", StepType::Roll),
    ("Preflight", StepType::Preflight),
    ("AKSAddonPreflight", StepType::Preflight),
    ("Addons", StepType::Addons),
    ("Deployment", StepType::Deployment),
    ("ScaleSet", StepType::ScaleSet),
    ("Command", StepType::Command),
];

impl StepType {
    /// Returns true if the step runs on the cluster that it names, or else once on each cluster.
    pub fn has_cluster(self) -> bool {
        !matches!(self, Self::Infra | Self::Destroy)
    }

    /// Returns true if the step connects to its cluster and cannot run without that cluster's
    /// lease. The other types take the lease only if the cluster can be reached.
    pub fn needs_cluster(self) -> bool {
        self.has_cluster() && self != Self::Command
    }

    /// Returns true if the step is a roll and nothing more.
    pub(super) fn is_roll(self) -> bool {
        matches!(self, Self::Roll | Self::AksPool)
    }

    /// Returns true if the step may start a roll, which runs the user's gates.
    pub(super) fn may_roll(self) -> bool {
        self.is_roll() || matches!(self, Self::Deployment | Self::ScaleSet)
    }

    /// Returns true if the step checks the live state on every run, even if its inputs are
    /// unchanged.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Destroy | Self::AksPool | Self::Roll | Self::ScaleSet)
    }

    pub fn purpose(self) -> &'static str {
        match self {
            Self::Infra => "Makes a Terraform plan, shows its changes, and applies it.",
            Self::Destroy => {
                "Destroys everything in the Terraform state, after you type the plan's name."
            }
            Self::AksPool => "Upgrades the AKS pools that are outdated, one at a time.",
            Self::Deployment => "Submits an ARM template, and then rolls the outdated scale sets.",
            Self::ScaleSet => "Makes a scale set and its machines match the plan file.",
            Self::Roll => "Replaces the machines that are outdated.",
            Self::Preflight => {
                "Checks that pods reach the API, and that there is a default StorageClass."
            }
            Self::Command => "Runs your program once, and again whenever its inputs change.",
            Self::Addons => {
                "Applies manifests, and prunes objects that were removed from the source."
            }
        }
    }

    /// Says what the step does once it is started, before it asks for any further approval.
    pub fn first_action(self) -> &'static str {
        match self {
            Self::Preflight => "The step starts one small pod, and deletes it afterwards.",
            Self::Command => "The step shows the command before running it.",
            _ => "The step first shows what it would change.",
        }
    }

    /// The keys that this type accepts, besides `type` and `name`.
    pub(super) fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Infra | Self::Destroy => {
                &["source", "main", "program", "workspace", "backend", "values", "budget"]
            }
            Self::AksPool => &["cluster", "groups", "version"],
            Self::Roll => &["cluster", "groups", "roles", "maxSurge", "maxUnavailable", "strategy"],
            Self::Deployment => &[
                "cluster",
                "template",
                "parameters",
                "boot",
                "version",
                "bootedVersion",
                "budget",
                "strategy",
                "maxSurge",
                "maxUnavailable",
            ],
            Self::ScaleSet => &[
                "cluster",
                "state",
                "model",
                "capacity",
                "externalReplicas",
                "deletePolicy",
                "budget",
                "strategy",
                "maxSurge",
                "maxUnavailable",
            ],
            Self::Command => &["cluster", "run", "inputs", "timeout"],
            Self::Preflight => &["cluster", "image", "namespace", "timeout"],
            Self::Addons => {
                &["cluster", "source", "values", "budget", "namespace", "forceConflicts"]
            }
        }
    }
}

impl FromStr for StepType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = SPELLINGS.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim()));
        found.map(|(_, kind)| *kind).ok_or_else(|| {
            format!("`{text}` is not a step type{}", suggest(text, SPELLINGS.map(|(word, _)| word)))
        })
    }
}

impl TryFrom<String> for StepType {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<StepType> for String {
    fn from(kind: StepType) -> Self {
        kind.to_string()
    }
}

impl fmt::Display for StepType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(SPELLINGS.iter().find(|(_, kind)| kind == self).map_or("", |(word, _)| word))
    }
}

impl JsonSchema for StepType {
    fn schema_name() -> Cow<'static, str> {
        "StepType".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"oneOf": SPELLINGS.map(|(word, kind)| json!({"const": word, "description": kind.purpose()}))})
    }
}

/// Limits a step in the schema to the keys of its type.
fn keys_by_type(schema: &mut Schema) {
    if let Some(keys) = schema.get_mut("properties") {
        keys["manifests"] = keys["source"].clone();
    }
    let rules = SPELLINGS.map(|(word, kind)| {
        let alias = kind.keys().contains(&"source").then_some(&"manifests");
        let keys: Vec<_> = ["type", "name"].iter().chain(kind.keys()).chain(alias).collect();
        json!({"if": {"properties": {"type": {"const": word}}}, "then": {"propertyNames": {"enum": keys}}})
    });
    schema.insert("allOf".to_owned(), json!(rules));
}

/// Identifies a step. It is unique within a plan.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StepId {
    #[serde(rename = "type")]
    pub kind: StepType,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// Distinguishes two steps of the same type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [Some(self.kind.to_string()), self.cluster.clone(), self.name.clone()];
        f.pad(&parts.into_iter().flatten().collect::<Vec<_>>().join("/"))
    }
}

#[derive(Clone, Debug)]
pub struct Step {
    pub id: StepId,
    /// The file and line, for errors.
    pub place: String,
    /// The cluster's settings, with the defaults merged in. A step that has no cluster gets only
    /// the defaults.
    pub cluster: ClusterSpec,
    pub spec: StepSpec,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(transform = keys_by_type)]
pub struct StepSpec {
    #[serde(rename = "type")]
    pub kind: StepType,
    pub name: Option<String>,
    #[serde(default, deserialize_with = "filled")]
    pub cluster: Option<String>,
    #[serde(alias = "manifests")]
    pub source: Option<Source>,
    /// The directory within the source that Terraform runs in.
    pub main: Option<String>,
    pub program: Option<String>,
    #[serde(default, deserialize_with = "filled")]
    pub workspace: Option<String>,
    /// A map of backend settings, or the path of a file that holds them.
    #[serde(default, deserialize_with = "filled")]
    pub backend: Option<Value>,
    pub values: Option<Map<String, Value>>,
    pub budget: Option<ChangeBudget>,
    #[serde(default, deserialize_with = "filled")]
    pub groups: Option<Vec<GroupName>>,
    #[serde(default, deserialize_with = "filled")]
    pub roles: Option<Vec<RoleWord>>,
    #[schemars(extend("type" = ["string", "number", "null"]))]
    pub version: Option<String>,
    pub max_surge: Option<Amount>,
    pub max_unavailable: Option<Amount>,
    pub strategy: Option<Strategy>,
    pub image: Option<String>,
    pub namespace: Option<String>,
    pub timeout: Option<Interval>,
    pub force_conflicts: Option<bool>,
    pub template: Option<PathBuf>,
    /// A map of parameter values, or the path of an ARM parameters file.
    pub parameters: Option<Value>,
    pub boot: Option<Vec<BootConfig>>,
    /// The version to assume for machines that have no boot record.
    #[schemars(extend("type" = ["string", "number", "null"]))]
    pub booted_version: Option<String>,
    pub state: Option<DesiredState>,
    pub model: Option<Box<Model>>,
    pub capacity: Option<u32>,
    pub external_replicas: Option<bool>,
    pub delete_policy: Option<DeletePolicy>,
    /// A program and its arguments.
    #[serde(default, deserialize_with = "crate::yaml::arguments")]
    pub run: Option<Vec<String>>,
    #[serde(default, deserialize_with = "filled")]
    pub inputs: Option<Vec<PathBuf>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DesiredState {
    Present,
    Absent,
}

impl StepSpec {
    /// Returns the files and directories that the step names, as they are written in the plan file.
    pub(super) fn paths(&self) -> Vec<PathBuf> {
        let source = match &self.source {
            Some(Source::Paths(paths)) => &paths[..],
            _ => &[],
        };
        let programs = self.run.iter().filter_map(|run| run.first()).chain(&self.program);
        let programs = programs.filter(|program| program.contains('/')).map(String::as_str);
        let files = [&self.parameters, &self.backend].map(|key| key.as_ref()?.as_str());
        let named = programs.chain(files.into_iter().flatten()).map(PathBuf::from);
        let paths = source.iter().chain(self.inputs.iter().flatten()).chain(&self.template);
        paths.cloned().chain(named).collect()
    }

    pub(super) fn keys_given(&self) -> impl Iterator<Item = &'static str> {
        let keys = [
            ("cluster", self.cluster.is_some()),
            ("source", self.source.is_some()),
            ("main", self.main.is_some()),
            ("program", self.program.is_some()),
            ("workspace", self.workspace.is_some()),
            ("backend", self.backend.is_some()),
            ("values", self.values.is_some()),
            ("budget", self.budget.is_some()),
            ("groups", self.groups.is_some()),
            ("roles", self.roles.is_some()),
            ("version", self.version.is_some()),
            ("maxSurge", self.max_surge.is_some()),
            ("maxUnavailable", self.max_unavailable.is_some()),
            ("strategy", self.strategy.is_some()),
            ("image", self.image.is_some()),
            ("namespace", self.namespace.is_some()),
            ("timeout", self.timeout.is_some()),
            ("forceConflicts", self.force_conflicts.is_some()),
            ("template", self.template.is_some()),
            ("parameters", self.parameters.is_some()),
            ("boot", self.boot.is_some()),
            ("bootedVersion", self.booted_version.is_some()),
            ("state", self.state.is_some()),
            ("model", self.model.is_some()),
            ("capacity", self.capacity.is_some()),
            ("externalReplicas", self.external_replicas.is_some()),
            ("deletePolicy", self.delete_policy.is_some()),
            ("run", self.run.is_some()),
            ("inputs", self.inputs.is_some()),
        ];
        keys.into_iter().filter_map(|(key, is_given)| is_given.then_some(key))
    }
}
