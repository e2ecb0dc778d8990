//! A simulated fleet and its workloads, as a file describes them.

use std::path::Path;

use jiff::SignedDuration;
use serde::Deserialize;

use crate::{
    fleet::{Criticality, GroupKind, Lifecycle, Manager, Role},
    yaml::{self, FileError},
};

/// The first is the default.
const BUILT_IN: [(&str, &str); 6] = [
    ("blocked-budget", include_str!("../../assets/scenarios/blocked-budget.yaml")),
    ("smooth", include_str!("../../assets/scenarios/smooth.yaml")),
    ("bad-image", include_str!("../../assets/scenarios/bad-image.yaml")),
    ("azure", include_str!("../../assets/scenarios/azure.yaml")),
    ("aks", include_str!("../../assets/scenarios/aks.yaml")),
    ("plan", include_str!("../../assets/scenarios/plan.yaml")),
];
const MOST_MACHINES: u64 = 500;
const MOST_PODS: u64 = 5000;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Scenario {
    pub cluster: String,
    pub region: String,
    pub zones: u8,
    /// From launch to a Ready Node.
    pub boot: SignedDuration,
    pub pod_start: SignedDuration,
    pub pod_stop: SignedDuration,
    pub groups: Vec<GroupSpec>,
    pub workloads: Vec<WorkloadSpec>,
    /// Makes it a plan's demo.
    pub maintenance: Option<super::plan::Maintenance>,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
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

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct GroupSpec {
    pub name: String,
    pub role: Role,
    /// `uniform` or `flexible` makes it an Azure scale set; with `managedBy: Aks`, a pool.
    pub kind: GroupKind,
    pub size: u32,
    /// How many of them run the version before.
    pub outdated: u32,
    /// Outdated machines in the warm pool.
    pub warm: u32,
    pub max: Option<u32>,
    pub version: u32,
    pub image: Image,
    pub machine_type: Option<String>,
    pub managed_by: Option<Manager>,
    /// The states of its first machines; the rest are in service.
    pub states: Vec<Lifecycle>,
    /// Puts the group behind a target group with this deregistration delay.
    pub balancer: Option<SignedDuration>,
    /// How many machines its quota allows in all.
    pub quota: Option<u32>,
    /// The version before has been deleted.
    pub no_way_back: bool,
}

/// What becomes of a machine launched now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Image {
    #[default]
    Good,
    /// Its template has been deleted.
    Missing,
    NeverLaunches,
    NeverJoins,
    NeverReady,
    /// Comes up on the version before, as when an override pins it.
    Outdated,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct WorkloadSpec {
    /// `namespace/name`.
    pub name: String,
    pub kind: Kind,
    pub replicas: u32,
    /// Gives it a disruption budget.
    pub min_available: Option<u32>,
    pub criticality: Criticality,
    pub local_data: bool,
    /// Gives each pod a volume that takes this long to detach.
    pub volume: Option<SignedDuration>,
    /// At its first eviction, another replica turns unready for this long.
    pub stall: Option<SignedDuration>,
    /// Its pods go back to the node that they came from, cordoned or not.
    pub pinned: bool,
    /// Its pods can run only in this zone, counted from 1, as with a zone-bound disk.
    pub zone: Option<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Kind {
    #[default]
    Deployment,
    StatefulSet,
    DaemonSet,
    /// Has no controller.
    Pod,
}

impl Scenario {
    pub fn load(name_or_file: Option<&str>) -> Result<Self, FileError> {
        let name = name_or_file.unwrap_or(BUILT_IN[0].0);
        let refuse = |why: String| FileError { origin: name.to_owned(), why };
        let mut documents: Vec<Self> = match BUILT_IN.iter().find(|(known, _)| *known == name) {
            Some((_, text)) => yaml::parse(name, text.as_bytes())?,
            None if Path::new(name).exists() => yaml::read(Path::new(name))?,
            None => {
                let known = BUILT_IN.map(|(name, _)| name).join(", ");
                return Err(refuse(format!(
                    "it is neither a file nor a built-in scenario ({known})"
                )));
            }
        };
        let scenario = documents.pop().filter(|_| documents.is_empty());
        let scenario = scenario
            .ok_or_else(|| refuse("a scenario file holds exactly one document".to_owned()))?;
        scenario.flaw().map_or(Ok(scenario), |why| Err(refuse(why)))
    }

    fn flaw(&self) -> Option<String> {
        let machines: u64 =
            self.groups.iter().map(|group| u64::from(group.size) + u64::from(group.warm)).sum();
        let pods: u64 = self.workloads.iter().map(|workload| u64::from(workload.replicas)).sum();
        let twice =
            |name: &String| self.groups.iter().filter(|group| group.name == *name).count() > 1;
        let mut times = [self.boot, self.pod_start, self.pod_stop]
            .into_iter()
            .chain(self.groups.iter().filter_map(|group| group.balancer))
            .chain(
                self.workloads
                    .iter()
                    .flat_map(|workload| [workload.volume, workload.stall])
                    .flatten(),
            );
        if self.groups.is_empty()
            || self.groups.iter().any(|group| group.name.is_empty() || twice(&group.name))
        {
            Some("`groups` needs at least one group, each with a name of its own".to_owned())
        } else if let Some(group) = self
            .groups
            .iter()
            .find(|g| g.outdated > g.size || g.max.is_some_and(|max| max < g.size))
        {
            Some(format!("group {} needs `outdated` <= `size` <= `max`", group.name))
        } else if self
            .groups
            .iter()
            .any(|group| group.is_pool() && group.kind != GroupKind::Uniform)
        {
            Some("a group with `managedBy: Aks` needs `kind: uniform`".to_owned())
        } else if machines > MOST_MACHINES || pods > MOST_PODS || !(1..=6).contains(&self.zones) {
            Some(format!(
                "the limits are {MOST_MACHINES} machines, {MOST_PODS} replicas and 1 to 6 zones"
            ))
        } else {
            times
                .any(|time| time.is_negative() || time.as_hours() >= 24)
                .then(|| "times go from 0s to under 24h".to_owned())
        }
    }
}
