//! The scenario file, which describes a simulated fleet and its workloads.

use std::path::Path;

use jiff::{SignedDuration, fmt::serde::duration::friendly::compact};
use serde::{Deserialize, Deserializer, Serialize, de::Error};

use super::groups::{MODELS, Model};
use crate::{
    fleet::{Criticality, GroupKind, Lifecycle, Manager, Role, list},
    groups::aws_asg,
    yaml::{self, FileError},
};

/// The built-in scenarios. The first one is the default.
const BUILT_IN: [(&str, &str); 8] = [
    ("blocked-budget", include_str!("../../assets/scenarios/blocked-budget.yaml")),
    ("smooth", include_str!("../../assets/scenarios/smooth.yaml")),
    ("bad-image", include_str!("../../assets/scenarios/bad-image.yaml")),
    ("zone-bound-disk", include_str!("../../assets/scenarios/zone-bound-disk.yaml")),
    ("expired-login", include_str!("../../assets/scenarios/expired-login.yaml")),
    ("azure", include_str!("../../assets/scenarios/azure.yaml")),
    ("aks", include_str!("../../assets/scenarios/aks.yaml")),
    ("plan", include_str!("../../assets/scenarios/plan.yaml")),
];
pub const MOST_MACHINES: u64 = 500;
pub const MOST_PODS: u64 = 5000;
pub const MOST_ZONES: u8 = 6;
const MOST_GROUPS: usize = 500;
const MOST_WORKLOADS: usize = 5000;
const MOST_DAEMON_SETS: u64 = 100;
/// The limit on DaemonSet pods. Each DaemonSet has one pod on each machine.
const MOST_DAEMON_PODS: u64 = 10_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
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
    pub boot: SignedDuration,
    #[serde(serialize_with = "compact::required")]
    pub pod_start: SignedDuration,
    #[serde(serialize_with = "compact::required")]
    pub pod_stop: SignedDuration,
    /// If true, `boot`, `pod_start` and `pod_stop` are exact. Otherwise each varies at random by up
    /// to 20%.
    #[serde(skip_serializing_if = "is_default")]
    pub steady: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub login_lapse: Option<LoginLapse>,
    pub groups: Vec<GroupSpec>,
    pub workloads: Vec<WorkloadSpec>,
    /// If set, the demo runs a plan instead of a single roll.
    #[serde(skip_serializing)]
    pub maintenance: Option<super::plan::Maintenance>,
}

/// A period in which the cloud login has expired, so that calls to the cloud fail.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LoginLapse {
    /// How long after the first write to the cloud the login expires.
    pub after: SignedDuration,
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
            maintenance: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct GroupSpec {
    pub name: String,
    #[serde(deserialize_with = "role_in_any_spelling")]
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

impl GroupSpec {
    /// Returns the model that simulates this group, or `None` if its kind is unknown.
    /// `Scenario::load` rejects unknown kinds.
    pub fn model(&self) -> Option<&'static dyn Model> {
        let fits = |example: &GroupSpec| {
            example.kind == self.kind
                && example.managed_by.is_none_or(|manager| self.managed_by == Some(manager))
        };
        MODELS.iter().copied().rfind(|model| model.examples().iter().any(fits))
    }
}

/// What happens to a machine that the group launches now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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
    pub volume: Option<SignedDuration>,
    /// When the workload's first pod is evicted, another replica becomes unready for this long.
    #[serde(skip_serializing_if = "is_default", serialize_with = "compact::optional")]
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
    /// How many of the pods never become Ready.
    #[serde(skip_serializing_if = "is_default")]
    pub unready: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    #[default]
    Deployment,
    StatefulSet,
    DaemonSet,
    /// A pod that has no controller.
    Pod,
}

impl Scenario {
    /// Returns the names of the built-in scenarios, starting with the default.
    pub fn names() -> impl Iterator<Item = &'static str> {
        BUILT_IN.iter().map(|(name, _)| *name)
    }

    pub fn load(name_or_file: Option<&str>) -> Result<Self, FileError> {
        let name = name_or_file.unwrap_or(BUILT_IN[0].0);
        let refuse = |why: String| FileError { origin: name.to_owned(), why };
        let mut documents: Vec<Self> = match BUILT_IN.iter().find(|(known, _)| *known == name) {
            Some((_, text)) => yaml::parse(name, text.as_bytes())?,
            None if Path::new(name).exists() => yaml::read(Path::new(name))?,
            None => {
                let known = list(Self::names(), usize::MAX);
                return Err(refuse(format!(
                    "it is neither a file nor a built-in scenario ({known})"
                )));
            }
        };
        let scenario = documents.pop().filter(|_| documents.is_empty());
        let scenario = scenario.ok_or_else(|| {
            refuse("a scenario file must contain exactly one YAML document".to_owned())
        })?;
        scenario.find_mistake().map_or(Ok(scenario), |why| Err(refuse(why)))
    }

    pub(super) fn find_mistake(&self) -> Option<String> {
        let machines: u64 =
            self.groups.iter().map(|group| u64::from(group.size) + u64::from(group.warm)).sum();
        let pods: u64 = self.workloads.iter().map(|workload| u64::from(workload.replicas)).sum();
        let daemon_sets =
            self.workloads.iter().filter(|each| each.kind == Kind::DaemonSet).count() as u64;
        // Check the sizes first, because the checks below compare each group with every other
        // group.
        if self.groups.len() > MOST_GROUPS
            || self.workloads.len() > MOST_WORKLOADS
            || daemon_sets > MOST_DAEMON_SETS
            || daemon_sets * machines.min(MOST_MACHINES) > MOST_DAEMON_PODS
        {
            return Some(format!(
                "a scenario can have at most {MOST_GROUPS} groups, {MOST_WORKLOADS} workloads and {MOST_DAEMON_SETS} DaemonSets, and its DaemonSets can have at most {MOST_DAEMON_PODS} pods in total"
            ));
        }
        let twice =
            |name: &String| self.groups.iter().filter(|group| group.name == *name).count() > 1;
        let mut times = [self.boot, self.pod_start, self.pod_stop]
            .into_iter()
            .chain(self.groups.iter().filter_map(|group| group.balancer))
            .chain(self.login_lapse.iter().flat_map(|lapse| [lapse.after, lapse.lasts]))
            .chain(
                self.workloads
                    .iter()
                    .flat_map(|workload| [workload.volume, workload.stall])
                    .flatten(),
            );
        let zones = self.workloads.iter().flat_map(|each| each.disks.iter().chain(&each.zone));
        let mut zones = zones.chain(self.groups.iter().flat_map(|group| &group.zones));
        let mut homes = self.workloads.iter().flat_map(|workload| &workload.groups);
        if self.groups.is_empty()
            || self.groups.iter().any(|group| group.name.is_empty() || twice(&group.name))
        {
            Some("`groups` must list at least one group, each with a unique name".to_owned())
        } else if let Some(group) = self
            .groups
            .iter()
            .find(|g| g.outdated > g.size || g.max.is_some_and(|max| max < g.size))
        {
            Some(format!("group {} needs `outdated` <= `size` <= `max`", group.name))
        } else if self
            .groups
            .iter()
            .any(|group| group.is_pool() && group.kind != crate::groups::azure_vmss::UNIFORM)
        {
            Some("a group with `managedBy: Aks` needs `kind: uniform`".to_owned())
        } else if let Some(group) = self.groups.iter().find(|group| group.model().is_none()) {
            let examples = MODELS.iter().flat_map(|model| model.examples());
            let kinds = examples.filter(|each| each.managed_by.is_none()).map(|each| each.kind);
            Some(format!(
                "group {} has the kind `{}`, which cannot be simulated; use one of {}",
                group.name,
                group.kind,
                list(kinds, usize::MAX)
            ))
        } else if machines > MOST_MACHINES
            || pods > MOST_PODS
            || !(1..=MOST_ZONES).contains(&self.zones)
        {
            Some(format!(
                "a scenario can have at most {MOST_MACHINES} machines and {MOST_PODS} replicas, and must have 1 to {MOST_ZONES} zones"
            ))
        } else if let Some(zone) = zones.find(|zone| !(1..=self.zones).contains(zone)) {
            Some(format!(
                "there is no zone {zone}; use a number from 1 to {} (the value of `zones`)",
                self.zones
            ))
        } else if let Some(name) =
            homes.find(|name| self.groups.iter().all(|group| group.name != **name))
        {
            Some(format!("a workload uses the group {name}, which is not listed in `groups`"))
        } else {
            times
                .any(|time| time.is_negative() || time.as_hours() >= 24)
                .then(|| "each duration must be at least 0s and less than 24h".to_owned())
        }
    }
}
