//! Loading a scenario, and checking that it can be simulated.

use std::path::Path;

use super::{
    groups::MODELS,
    scenario::{GroupSpec, Kind, Scenario},
    state::Model,
};
use crate::{
    fleet::{Role, list},
    yaml::{self, FileError},
};

const MOST_MACHINES: u64 = 500;
const MOST_PODS: u64 = 5000;
pub const MOST_ZONES: u8 = 6;
const MOST_GROUPS: usize = 500;
const MOST_WORKLOADS: usize = 5000;
const MOST_DAEMON_SETS: u64 = 100;
/// The limit on DaemonSet pods. Each DaemonSet has one pod on each machine.
const MOST_DAEMON_PODS: u64 = 10_000;

/// The built-in scenarios. The first one is the default.
const BUILT_IN: [(&str, &str); 13] = [
    ("blocked-budget", include_str!("../../assets/scenarios/blocked-budget.yaml")),
    ("smooth", include_str!("../../assets/scenarios/smooth.yaml")),
    ("keep-serving", include_str!("../../assets/scenarios/keep-serving.yaml")),
    ("bad-image", include_str!("../../assets/scenarios/bad-image.yaml")),
    ("zone-bound-disk", include_str!("../../assets/scenarios/zone-bound-disk.yaml")),
    ("expired-login", include_str!("../../assets/scenarios/expired-login.yaml")),
    ("azure", include_str!("../../assets/scenarios/azure.yaml")),
    ("aks", include_str!("../../assets/scenarios/aks.yaml")),
    ("bare-metal", include_str!("../../assets/scenarios/bare-metal.yaml")),
    ("karpenter", include_str!("../../assets/scenarios/karpenter.yaml")),
    ("eks", include_str!("../../assets/scenarios/eks.yaml")),
    ("eks-handover", include_str!("../../assets/scenarios/eks-handover.yaml")),
    ("plan", include_str!("../../assets/scenarios/plan.yaml")),
];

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
                    .flat_map(|workload| [workload.volume, workload.stall, workload.start])
                    .flatten(),
            );
        let zones = self.workloads.iter().flat_map(|each| each.disks.iter().chain(&each.zone));
        let mut zones = zones.chain(self.groups.iter().flat_map(|group| &group.zones));
        let mut allowed_groups = self.workloads.iter().flat_map(|workload| &workload.groups);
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
        } else if let Some(group) = self
            .groups
            .iter()
            .find(|group| group.warm > 0 && group.kind != crate::groups::aws_asg::KIND)
        {
            Some(format!(
                "group {} has `warm`, but only Auto Scaling groups have warm pools",
                group.name
            ))
        } else if let Some(group) = self.groups.iter().find(|group| {
            group.kind == crate::groups::label::KIND
                && !matches!(group.role, Role::Node | Role::ControlPlane)
        }) {
            Some(format!(
                "group {} is a label group, so its role must be Node or ControlPlane",
                group.name
            ))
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
            allowed_groups.find(|name| self.groups.iter().all(|group| group.name != **name))
        {
            Some(format!("a workload uses the group {name}, which is not listed in `groups`"))
        } else {
            times
                .any(|time| time.is_negative() || time.as_hours() >= 24)
                .then(|| "each duration must be at least 0s and less than 24h".to_owned())
        }
    }
}
