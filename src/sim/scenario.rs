//! The scenario file, which describes a simulated fleet and its workloads.

use std::{collections::BTreeMap, path::PathBuf};

use jiff::{SignedDuration, fmt::serde::duration::friendly::compact};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::Value;

use crate::{
    duration::Duration,
    fleet::{Criticality, GroupKind, Lifecycle, Manager, Role},
    groups::aws_asg,
    roll::Handover,
};

/// A simulated fleet and its workloads, for `rollcage demo --scenario FILE`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Scenario {
    /// Describes the scenario. It is shown by `demo --list` and when the demo opens.
    #[serde(skip_serializing_if = "is_default")]
    pub about: String,
    pub cluster: String,
    pub region: String,
    pub zones: u8,
    /// The time from a machine's launch until its Node is Ready.
    #[serde(serialize_with = "compact::required")]
    #[schemars(with = "Duration")]
    pub boot: SignedDuration,
    #[serde(serialize_with = "compact::required")]
    #[schemars(with = "Duration")]
    pub pod_start: SignedDuration,
    #[serde(serialize_with = "compact::required")]
    #[schemars(with = "Duration")]
    pub pod_stop: SignedDuration,
    /// If true, `boot`, `pod_start` and `pod_stop` are exact. Otherwise each varies at random by up
    /// to 20%.
    #[serde(skip_serializing_if = "is_default")]
    pub steady: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub login_lapse: Option<LoginLapse>,
    pub groups: Vec<GroupSpec>,
    pub workloads: Vec<WorkloadSpec>,
    /// If true, the demo starts with `--keep-serving` on, unless a flag or a setting says otherwise.
    #[serde(skip_serializing_if = "is_default")]
    pub keep_serving: bool,
    /// If set, the demo makes this hand-over, unless a flag or a setting names another.
    #[serde(skip_serializing_if = "is_default")]
    pub handover: Option<Handover>,
    /// If set, the demo runs a plan instead of a single roll.
    #[serde(skip_serializing)]
    pub maintenance: Option<Maintenance>,
}

/// A period in which the cloud login has expired, so that calls to the cloud fail.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LoginLapse {
    /// How long after the first write to the cloud the login expires.
    #[schemars(with = "Duration")]
    pub after: SignedDuration,
    #[schemars(with = "Duration")]
    pub lasts: SignedDuration,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn role_in_any_spelling<'de, D: Deserializer<'de>>(word: D) -> Result<Role, D::Error> {
    match String::deserialize(word)? {
        word if word.eq_ignore_ascii_case("unknown") => Ok(Role::Unknown),
        word => word.parse().map_err(D::Error::custom),
    }
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            about: String::new(),
            steady: false,
            login_lapse: None,
            cluster: "demo".to_owned(),
            region: "eu-west-1".to_owned(),
            zones: 3,
            boot: SignedDuration::from_secs(60),
            pod_start: SignedDuration::from_secs(8),
            pod_stop: SignedDuration::from_secs(5),
            groups: Vec::new(),
            workloads: Vec::new(),
            keep_serving: false,
            handover: None,
            maintenance: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct GroupSpec {
    pub name: String,
    #[serde(deserialize_with = "role_in_any_spelling")]
    #[schemars(with = "String", extend("examples" = ["Bastion", "ControlPlane", "APIServer", "Node"]))]
    pub role: Role,
    /// `uniform` or `flexible` makes the group an Azure scale set. `uniform` with `managedBy: Aks`
    /// makes it an AKS pool.
    #[serde(skip_serializing_if = "is_auto_scaling")]
    pub kind: GroupKind,
    pub size: u32,
    /// How many of the group's machines run the previous version.
    #[serde(skip_serializing_if = "is_default")]
    pub outdated: u32,
    /// How many machines are in the warm pool. All of them are outdated.
    #[serde(skip_serializing_if = "is_default")]
    pub warm: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub max: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub version: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub image: Image,
    #[serde(skip_serializing_if = "is_default")]
    pub machine_type: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub managed_by: Option<Manager>,
    /// The lifecycle states of the group's first machines. The other machines are in service.
    #[serde(skip_serializing_if = "is_default")]
    pub states: Vec<Lifecycle>,
    /// Puts the group behind a target group with this deregistration delay.
    #[serde(skip_serializing_if = "is_default", serialize_with = "compact::optional")]
    #[schemars(with = "Option<Duration>")]
    pub balancer: Option<SignedDuration>,
    /// The largest number of machines that the cloud's quota allows in this group.
    #[serde(skip_serializing_if = "is_default")]
    pub quota: Option<u32>,
    /// If true, the previous version has been deleted, so the group cannot be rolled back.
    #[serde(skip_serializing_if = "is_default")]
    pub no_way_back: bool,
    /// The zones that the group uses, numbered from 1. If empty, it uses all zones.
    #[serde(skip_serializing_if = "is_default")]
    pub zones: Vec<u8>,
}

fn is_auto_scaling(kind: &GroupKind) -> bool {
    *kind == aws_asg::KIND
}

impl Default for GroupSpec {
    fn default() -> Self {
        Self {
            name: String::new(),
            role: Role::Node,
            kind: aws_asg::KIND,
            size: 0,
            outdated: 0,
            warm: 0,
            max: None,
            version: 0,
            image: Image::Good,
            machine_type: None,
            managed_by: None,
            states: Vec::new(),
            balancer: None,
            quota: None,
            no_way_back: false,
            zones: Vec::new(),
        }
    }
}

/// What happens to a machine that the group launches now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Image {
    #[default]
    Good,
    /// The group's launch template has been deleted.
    Missing,
    NeverLaunches,
    NeverJoins,
    NeverReady,
    /// The machine starts with the previous version, as when an override pins that version.
    Outdated,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct WorkloadSpec {
    /// The workload's name, as `namespace/name`.
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub kind: Kind,
    #[serde(skip_serializing_if = "is_default")]
    pub replicas: u32,
    /// If set, the workload has a PDB with this `minAvailable`.
    #[serde(skip_serializing_if = "is_default")]
    pub min_available: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub criticality: Criticality,
    #[serde(skip_serializing_if = "is_default")]
    pub local_data: bool,
    /// Gives each pod a volume that takes this long to detach.
    #[serde(skip_serializing_if = "is_default", serialize_with = "compact::optional")]
    #[schemars(with = "Option<Duration>")]
    pub volume: Option<SignedDuration>,
    /// When the workload's first pod is evicted, another replica becomes unready for this long.
    #[serde(skip_serializing_if = "is_default", serialize_with = "compact::optional")]
    #[schemars(with = "Option<Duration>")]
    pub stall: Option<SignedDuration>,
    /// If true, an evicted pod returns to the same Node, even if that Node is cordoned.
    #[serde(skip_serializing_if = "is_default")]
    pub pinned: bool,
    /// If set, the pods can run only in this zone. Zones are numbered from 1.
    #[serde(skip_serializing_if = "is_default")]
    pub zone: Option<u8>,
    /// The zone of each replica's disk, starting with replica 0.
    #[serde(skip_serializing_if = "is_default")]
    pub disks: Vec<u8>,
    /// The groups that the pods can run on. If empty, they can run on any worker.
    #[serde(skip_serializing_if = "is_default")]
    pub groups: Vec<String>,
    /// What each pod requests, such as `{cpu: 250m, memory: 512Mi}`. Every Node has 4 cores and 16Gi. The
    /// forecast counts these, and the simulated scheduler does not.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "BTreeMap<String, Value>")]
    pub requests: BTreeMap<String, Quantity>,
    /// How many of the pods never become Ready.
    #[serde(skip_serializing_if = "is_default")]
    pub unready: u32,
    /// If true, the Deployment's strategy is `Recreate`, so it may not run an extra pod.
    #[serde(skip_serializing_if = "is_default")]
    pub recreate: bool,
    /// If set, its pods take this long to start, and not `podStart`.
    #[serde(skip_serializing_if = "is_default", serialize_with = "compact::optional")]
    #[schemars(with = "Option<Duration>")]
    pub start: Option<SignedDuration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Kind {
    #[default]
    Deployment,
    StatefulSet,
    DaemonSet,
    /// A pod that has no controller.
    Pod,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Maintenance {
    /// The plan file's text.
    pub(super) plan: String,
    /// Its sources, by path.
    pub(super) files: BTreeMap<PathBuf, String>,
    /// What Terraform finds, as `show -json` lists it.
    pub(super) resource_changes: Vec<Value>,
    /// What the cluster has at the start.
    pub(super) objects: Vec<Value>,
}
