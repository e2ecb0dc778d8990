//! EKS managed node groups: what EKS records about one, and the update that would make it current.

use std::{collections::BTreeSet, fmt};

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::{
    ARCHITECTURE, Delegation, Drift, INSTANCE_TYPE, Instance, Labels, Node, Taint, Version, list,
};

/// The label that names a Node's managed node group. EKS also uses it as the key of the taint that
/// keeps pods off the old Nodes during an update.
pub const NODE_GROUP_LABEL: &str = "eks.amazonaws.com/nodegroup";
const IMAGE_LABEL: &str = "eks.amazonaws.com/nodegroup-image";
const TEMPLATE_VERSION_LABEL: &str = "eks.amazonaws.com/sourceLaunchTemplateVersion";
/// EKS fails an update if the drain of one Node takes longer than this.
pub const EKS_DRAIN_LIMIT: SignedDuration = SignedDuration::from_mins(15);

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeGroup {
    pub name: String,
    /// EKS's own word, such as `ACTIVE`.
    pub status: String,
    pub health_issues: Vec<String>,
    pub version: Version,
    pub cluster_version: Version,
    /// The release of EKS's image, or the ID of a custom image.
    pub release: String,
    /// True if the user's launch template chooses the image.
    pub has_custom_image: bool,
    pub launch_template: Option<UserTemplate>,
    /// The latest release for `version` and for `cluster_version`, or why it is not known.
    #[serde(skip)]
    pub latest_releases: Vec<(Version, Result<String, String>)>,
    /// How many machines EKS drains at once.
    pub max_unavailable: u32,
    /// False with the update strategy `MINIMAL`.
    pub launches_first: bool,
    #[serde(skip)]
    pub labels: Labels,
    /// The `NoSchedule` and `NoExecute` taints.
    #[serde(skip)]
    pub taints: Vec<Taint>,
    #[serde(skip)]
    pub machines: MachineSettings,
}

/// What a node group's machines are like. A value is empty if the user's launch template sets it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MachineSettings {
    pub image_type: String,
    pub instance_types: BTreeSet<String>,
    pub capacity_type: String,
    pub role: String,
    pub subnets: BTreeSet<String>,
}

impl MachineSettings {
    /// Each setting's name and value, as a person reads them.
    pub fn described(&self) -> [(&'static str, String); 5] {
        [
            ("image type", self.image_type.clone()),
            ("instance types", list(&self.instance_types, usize::MAX)),
            ("capacity type", self.capacity_type.clone()),
            ("IAM role", self.role.clone()),
            ("subnets", list(&self.subnets, usize::MAX)),
        ]
    }

    /// The labels that these settings decide on each Node, as far as they are known.
    pub fn labels(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let image = |part| self.image_type.contains(part);
        let architecture = [("ARM_64", "arm64"), ("x86_64", "amd64")]
            .into_iter()
            .find(|(part, _)| image(*part))
            .map(|(_, name)| name);
        let only_type = self.instance_types.first().filter(|_| self.instance_types.len() == 1);
        [
            (ARCHITECTURE, architecture),
            (
                "kubernetes.io/os",
                architecture.map(|_| if image("WINDOWS") { "windows" } else { "linux" }),
            ),
            (INSTANCE_TYPE, only_type.map(String::as_str)),
            (
                "eks.amazonaws.com/capacityType",
                Some(self.capacity_type.as_str()).filter(|it| !it.is_empty()),
            ),
        ]
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
    }
}

/// The user's launch template. The Auto Scaling group launches from EKS's own copy of it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct UserTemplate {
    pub id: String,
    pub version: i64,
    /// The version that the group should have, or why that is not known.
    #[serde(skip)]
    pub wanted: Result<i64, String>,
}

/// What an update asks for. It is fixed when the roll starts, so a later release changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeGroupUpdate {
    /// The Kubernetes version and the release. EKS accepts neither with a custom image.
    pub release: Option<(Version, String)>,
    /// The ID and the version of the user's launch template.
    pub template: Option<(String, i64)>,
}

/// The phases of an update. EKS does not report them, so they are inferred from the machines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UpdatePhase {
    Setup,
    ScaleUp,
    Upgrade,
    ScaleDown,
}

/// What an update has done with one machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UpdateStep {
    Joined,
    Draining,
    Terminated,
}

/// Orders releases such as `1.32.9-20250920`, and Bottlerocket's such as `1.44.0-244cd3a5`.
fn rank(release: &str) -> (Option<Version>, &str) {
    (release.parse().ok(), release.split_once('-').map_or("", |(_, date)| date))
}

impl NodeGroup {
    pub fn delegation() -> Delegation {
        Delegation {
            controller: "EKS".to_owned(),
            can_abort: false,
            time_per_machine: SignedDuration::from_mins(6),
        }
    }

    /// What a person must know before they let EKS update a group.
    pub fn broken_promises(is_forced: bool) -> [String; 3] {
        let budgets = if is_forced {
            "With --fail-on-drain-error=false, EKS ignores PDBs."
        } else {
            "PDBs hold."
        };
        [
            "Nothing can pause, abort or undo the update. EKS fails it if one drain takes 15 minutes.".to_owned(),
            "There is no canary, and no last check for pods before a termination. EKS does not wait for moved pods or for Jobs.".to_owned(),
            format!("{budgets} maxSurge, maxUnavailable, --keep-serving and soak do not apply. A load balancer can lose requests."),
        ]
    }

    pub fn is_updating(&self) -> bool {
        self.status == "UPDATING"
    }

    /// Says why EKS should not be asked to change the group now.
    pub fn trouble(&self) -> Option<String> {
        match self.health_issues.first() {
            Some(issue) => Some(format!("EKS reports a health issue: {issue}")),
            None => (self.status != "ACTIVE").then(|| format!("EKS shows it as {}", self.status)),
        }
    }

    /// How many more machines an update runs at most.
    pub fn scale_up(&self, zones: usize) -> u32 {
        if self.launches_first { self.max_unavailable.max(2 * zones as u32) } else { 0 }
    }

    fn latest_release(&self, version: Version) -> Result<&String, &str> {
        let found = self.latest_releases.iter().find(|(each, _)| *each == version);
        found.map_or(Err("it was not read"), |(_, latest)| latest.as_ref().map_err(String::as_str))
    }

    fn newer_release(&self) -> Option<&String> {
        self.latest_release(self.version).ok().filter(|latest| rank(latest) > rank(&self.release))
    }

    /// eksctl and Terraform can give a group a version that is later than the default. That is no drift.
    fn newer_template(&self) -> Option<i64> {
        let template = self.launch_template.as_ref()?;
        template.wanted.clone().ok().filter(|wanted| *wanted > template.version)
    }

    fn wanted_version(&self, asked: Option<Version>) -> Version {
        asked.map_or(self.cluster_version, Version::minor_only)
    }

    /// True if its Kubernetes version is behind the one that was asked for, or else the cluster's.
    pub fn is_behind(&self, asked: Option<Version>) -> bool {
        !self.has_custom_image && self.version < self.wanted_version(asked)
    }

    /// Why the group's own spec is outdated.
    pub fn reasons(&self, asked: Option<Version>) -> Vec<String> {
        let whose = if asked.is_some() { "wanted" } else { "cluster has" };
        let version = self.is_behind(asked).then(|| {
            format!("Kubernetes {}, {whose} {}", self.version, self.wanted_version(asked))
        });
        let release = self
            .newer_release()
            .map(|latest| format!("release {}, latest is {latest}", self.release));
        let template = self.launch_template.as_ref().zip(self.newer_template());
        let template = template
            .map(|(own, wanted)| format!("launch template v{}, wanted v{wanted}", own.version));
        [version, release, template].into_iter().flatten().collect()
    }

    /// Why the group may be outdated although `reasons` finds nothing.
    pub fn doubt(&self) -> Option<String> {
        let release = self.latest_release(self.version).err().filter(|_| !self.has_custom_image);
        let template = self.launch_template.as_ref().and_then(|it| it.wanted.as_ref().err());
        release
            .map(|why| format!("the latest release is not known: {why}"))
            .or(template.map(|why| format!("its launch template cannot be read: {why}")))
    }

    /// Says how the machine differs from what the group launches now, if it does.
    pub fn left_behind(&self, machine: &Instance, node: Option<&Node>) -> Option<String> {
        let label = |key: &str| node?.labels.get(key);
        let Drift::Outdated(by_auto_scaling) = &machine.drift else {
            let kubelet =
                kubelet_of(node).filter(|it| !self.has_custom_image && *it < self.version)?;
            return Some(format!("the group says {}, but its kubelet is {kubelet}", self.version));
        };
        let template = label(TEMPLATE_VERSION_LABEL)
            .zip(self.launch_template.as_ref())
            .filter(|(had, own)| **had != own.version.to_string())
            .map(|(had, own)| format!("launch template v{had}, group has v{}", own.version));
        let image = machine
            .differences
            .iter()
            .find(|it| it.starts_with("image "))
            .cloned()
            .or(label(IMAGE_LABEL).map(|image| format!("image {image}")));
        let state =
            if self.is_updating() { "not replaced yet" } else { "left behind by an update" };
        Some(format!("{state}: {}", template.or(image).as_ref().unwrap_or(by_auto_scaling)))
    }

    /// With a custom image, EKS's record of the version says nothing, and only the kubelet does.
    pub fn old_kubelet(&self, node: Option<&Node>, asked: Option<Version>) -> Option<String> {
        let wanted = self.wanted_version(asked);
        let kubelet = kubelet_of(node).filter(|it| self.has_custom_image && *it < wanted)?;
        Some(format!("its custom image has Kubernetes {kubelet}, wanted {wanted}"))
    }

    /// The update to the latest release and template. It moves to another Kubernetes version only if one
    /// is `asked` for. An error completes the sentence "the group cannot be updated: …".
    pub fn update(&self, asked: Option<Version>) -> Result<NodeGroupUpdate, String> {
        let Self { version: own, cluster_version: cluster, .. } = *self;
        let release = match asked.map_or(own, Version::minor_only) {
            _ if self.has_custom_image => None,
            version if version == own => {
                Some((own, self.newer_release().unwrap_or(&self.release).clone()))
            }
            version if version > cluster => {
                return Err(format!(
                    "{version} is ahead of the control plane's {cluster}; upgrade the control plane first"
                ));
            }
            version if version != cluster => {
                return Err(format!(
                    "rollcage updates it only within its own version {own} or to the control plane's {cluster}, and not to {version}"
                ));
            }
            version => {
                let latest = self.latest_release(version).map_err(|why| {
                    format!("the latest release of {version} is not known: {why}")
                })?;
                Some((version, latest.clone()))
            }
        };
        let template = self
            .launch_template
            .as_ref()
            .map(|it| (it.id.clone(), self.newer_template().unwrap_or(it.version)));
        Ok(NodeGroupUpdate { release, template })
    }

    /// What the group launches now.
    pub fn present(&self) -> NodeGroupUpdate {
        NodeGroupUpdate {
            release: (!self.has_custom_image).then(|| (self.version, self.release.clone())),
            template: self.launch_template.as_ref().map(|it| (it.id.clone(), it.version)),
        }
    }

    /// True if someone has updated the group further, so that `to` would take it back.
    pub fn is_past(&self, to: &NodeGroupUpdate) -> bool {
        let template = self.launch_template.as_ref().zip(to.template.as_ref());
        template.is_some_and(|(own, (_, version))| own.version > *version)
            || to.release.as_ref().is_some_and(|(version, release)| {
                (self.version, rank(&self.release)) > (*version, rank(release))
            })
    }
}

fn kubelet_of(node: Option<&Node>) -> Option<Version> {
    node?.version.parse().ok().map(Version::minor_only)
}

impl fmt::Display for NodeGroupUpdate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let release = self
            .release
            .iter()
            .map(|(version, release)| format!("Kubernetes {version}, release {release}"));
        let template =
            self.template.iter().map(|(_, version)| format!("launch template v{version}"));
        f.write_str(&release.chain(template).collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Display for UpdatePhase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Setup => "Setup",
            Self::ScaleUp => "Scale up",
            Self::Upgrade => "Upgrade",
            Self::ScaleDown => "Scale down",
        })
    }
}

impl UpdateStep {
    pub fn word(self) -> &'static str {
        match self {
            Self::Joined => "joined",
            Self::Draining => "draining",
            Self::Terminated => "terminated",
        }
    }
}
