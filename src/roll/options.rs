//! The options of a roll. Only the options that the user set are stored, so that a resumed roll
//! keeps them unless the user sets them again.

use std::{collections::BTreeMap, fmt, str::FromStr};

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Handover, Windows, kubectl_flags::KubectlFlags, window::Opening};
use crate::fleet::{GroupName, Instance, InstanceId, LabelSelector, Pod, Role};

/// A number of machines, or a percentage of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Scalar", into = "String")]
pub enum Amount {
    Count(u32),
    Percent(u32),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a whole number such as 2, or a percentage such as 25%")]
#[schemars(inline)]
enum Scalar {
    Number(i64),
    Text(String),
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is neither a whole number such as 2 nor a percentage from 0% to 100%")]
pub struct BadAmount(String);

impl FromStr for Amount {
    type Err = BadAmount;

    fn from_str(text: &str) -> Result<Self, BadAmount> {
        let amount = match text.trim().strip_suffix('%') {
            Some(share) => share.trim().parse().ok().filter(|n| *n <= 100).map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Count),
        };
        amount.ok_or_else(|| BadAmount(text.to_owned()))
    }
}

impl TryFrom<Scalar> for Amount {
    type Error = BadAmount;

    fn try_from(scalar: Scalar) -> Result<Self, BadAmount> {
        match scalar {
            Scalar::Number(number) => number.to_string().parse(),
            Scalar::Text(text) => text.parse(),
        }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl From<Amount> for String {
    fn from(amount: Amount) -> Self {
        amount.to_string()
    }
}

/// The fields of kOps's `spec.rollingUpdate`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RollingUpdate {
    pub max_surge: Option<Amount>,
    pub max_unavailable: Option<Amount>,
    pub drain_and_terminate: Option<bool>,
}

impl RollingUpdate {
    pub fn or(self, fallback: Self) -> Self {
        Self {
            max_surge: self.max_surge.or(fallback.max_surge),
            max_unavailable: self.max_unavailable.or(fallback.max_unavailable),
            drain_and_terminate: self.drain_and_terminate.or(fallback.drain_and_terminate),
        }
    }

    pub fn allows_no_progress(self) -> bool {
        matches!(self.max_surge, Some(Amount::Count(0) | Amount::Percent(0)))
            && self.max_unavailable == Some(Amount::Count(0))
    }

    /// Converts the settings to machine counts for a group of `size` machines. A `maxSurge`
    /// percentage rounds up. A `maxUnavailable` percentage rounds down, but to at least one
    /// machine.
    pub fn allowance(self, size: u32) -> Allowance {
        let surge = match self.max_surge {
            None => 1,
            Some(Amount::Count(count)) => count,
            Some(Amount::Percent(percent)) => (size * percent).div_ceil(100),
        };
        let unavailable = match self.max_unavailable {
            None => u32::from(surge == 0),
            Some(Amount::Count(count)) => count,
            Some(Amount::Percent(percent)) => (size * percent / 100).max(1),
        };
        Allowance { surge, unavailable }
    }
}

/// `maxSurge` and `maxUnavailable` of one group, as numbers of machines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Allowance {
    pub surge: u32,
    pub unavailable: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SurgeMethod {
    /// Raise the group's target size.
    #[default]
    Capacity,
    /// Detach the old machine, so that the group replaces it.
    Detach,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    #[default]
    Replace,
    /// Reimage each machine in place. This suits a scale set that has no quota for extra machines.
    Reimage,
}

/// Decides which machine is replaced first when no other rule decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletePolicy {
    #[serde(alias = "oldest")]
    Oldest,
    #[serde(alias = "newest")]
    Newest,
    #[serde(alias = "random")]
    Random,
}

impl DeletePolicy {
    /// Returns a sort key: the lowest is replaced first. A machine of unknown age comes last.
    pub fn rank(self, instance: &Instance) -> i128 {
        let created = instance.created.map(|time| time.as_nanosecond());
        match self {
            Self::Oldest => created.unwrap_or(i128::MAX),
            Self::Newest => created.map_or(i128::MAX, |time| -time),
            // Use a hash of the ID, so that the preview and the roll get the same order.
            Self::Random => crc32fast::hash(instance.id.as_ref().as_bytes()).into(),
        }
    }
}

/// When one of the user's own gates runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum HookPoint {
    BeforeDrain,
    AfterDrain,
    /// The gate runs with every validation pass.
    Validate,
    AfterValidate,
}

/// The part of a gate that is stored in the journal. The gate's command or query is not stored:
/// each driver reads it from its own settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedHook {
    pub name: String,
    pub when: HookPoint,
}

macro_rules! options {
    ($($name:ident: $type:ty = $default:expr),* $(,)?) => {
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Options {
            /// Set by flags. It overrides `groups`, which overrides `cluster`.
            pub forced: RollingUpdate,
            pub groups: BTreeMap<GroupName, RollingUpdate>,
            pub cluster: RollingUpdate,
            /// Once two-person mode is on, it stays on for the rest of the roll.
            pub two_person: bool,
            #[serde(skip_serializing_if = "Option::is_none")]
            pub hooks: Option<Vec<NamedHook>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            pub windows: Option<Windows>,
            #[serde(skip_serializing_if = "Option::is_none")]
            pub delete_policy: Option<DeletePolicy>,
            /// The status that each of these conditions must have on a new Node.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub node_conditions: Option<BTreeMap<String, bool>>,
            /// The pods that a drain leaves on their Node.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub leave_pods: Option<Vec<LabelSelector>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            pub kubectl: Option<KubectlFlags>,
            #[serde(skip_serializing_if = "Option::is_none")]
            pub handover: Option<Handover>,
            /// These override `drain_timeout`.
            #[serde(skip_serializing_if = "BTreeMap::is_empty")]
            pub drain_timeouts: BTreeMap<GroupName, SignedDuration>,
            $(#[serde(skip_serializing_if = "Option::is_none")] pub $name: Option<$type>,)*
        }

        impl Options {
            /// Returns these options, with each unset one taken from `fallback`.
            pub fn or(mut self, fallback: &Self) -> Self {
                for (name, pace) in &fallback.groups {
                    let own = self.groups.entry(name.clone()).or_default();
                    *own = own.or(*pace);
                }
                // A drain timeout for all groups also overrides the fallback's timeout for one.
                let inherited = fallback.drain_timeouts.iter().filter(|_| self.drain_timeout.is_none());
                for (name, timeout) in inherited {
                    self.drain_timeouts.entry(name.clone()).or_insert(*timeout);
                }
                Self {
                    forced: self.forced.or(fallback.forced),
                    drain_timeouts: self.drain_timeouts,
                    kubectl: self.kubectl.or(fallback.kubectl.clone()),
                    handover: self.handover.or(fallback.handover.clone()),
                    leave_pods: self.leave_pods.or(fallback.leave_pods.clone()),
                    groups: self.groups,
                    hooks: self.hooks.or(fallback.hooks.clone()),
                    delete_policy: self.delete_policy.or(fallback.delete_policy),
                    windows: self.windows.or(fallback.windows.clone()),
                    node_conditions: self.node_conditions.or(fallback.node_conditions.clone()),
                    cluster: self.cluster.or(fallback.cluster),
                    two_person: self.two_person || fallback.two_person,
                    $($name: self.$name.or(fallback.$name),)*
                }
            }

            $(pub fn $name(&self) -> $type {
                self.$name.unwrap_or($default)
            })*
        }
    };
}

options! {
    strategy: Strategy = Strategy::Replace,
    surge_method: SurgeMethod = SurgeMethod::Capacity,
    max_parallel_groups: u32 = 1,
    validate_count: u32 = 2,
    validate_interval: SignedDuration = SignedDuration::from_secs(10),
    validation_timeout: SignedDuration = SignedDuration::from_mins(15),
    drain_timeout: SignedDuration = SignedDuration::from_mins(15),
    post_drain_delay: SignedDuration = SignedDuration::from_secs(5),
    bastion_interval: SignedDuration = SignedDuration::from_secs(15),
    control_plane_interval: SignedDuration = SignedDuration::from_secs(15),
    node_interval: SignedDuration = SignedDuration::from_secs(15),
    soak: SignedDuration = SignedDuration::ZERO,
    node_estimate: SignedDuration = SignedDuration::from_mins(8),
    max_deferred: u32 = 5,
    forecast: bool = true,
    allow_downtime: bool = false,
    evict_unmanaged: bool = false,
    evict_jobs: bool = false,
    evict_do_not_disrupt: bool = false,
    zero_budget: bool = false,
    eks_update: bool = false,
    undo_handover: bool = false,
    keep_serving: bool = false,
    include_protected: bool = false,
    allow_managed: bool = false,
    fail_on_drain_error: bool = true,
    fail_on_validate_error: bool = true,
}

impl Options {
    pub fn pace(&self, group: &GroupName) -> RollingUpdate {
        let max_surge = (self.strategy() == Strategy::Reimage).then_some(Amount::Count(0));
        let asked = self.forced.or(self.groups.get(group).copied().unwrap_or_default());
        asked.or(self.cluster).or(RollingUpdate { max_surge, ..RollingUpdate::default() })
    }

    pub fn drain_timeout_of(&self, group: &GroupName) -> SignedDuration {
        self.drain_timeouts.get(group).copied().unwrap_or(self.drain_timeout())
    }

    /// The kubectl flags that apply to this machine, which are none unless it is only drained.
    pub fn kubectl_flags(&self, machine: &InstanceId) -> &KubectlFlags {
        self.kubectl.as_ref().filter(|_| machine.is_drain()).unwrap_or(KubectlFlags::NONE)
    }

    /// Describes each flag of a `drain` command that turns off a safety check.
    pub fn drain_overrides(&self) -> Vec<String> {
        let force = self.evict_unmanaged().then(|| {
            "--force: pods with no controller are evicted, and nothing recreates them".to_owned()
        });
        force.into_iter().chain(self.kubectl.iter().flat_map(KubectlFlags::overrides)).collect()
    }

    /// Returns true if `leavePods` names the pod.
    pub fn leaves(&self, pod: &Pod) -> bool {
        self.leave_pods.iter().flatten().any(|selector| selector.matches(&pod.labels))
    }

    pub fn hooks_at(&self, point: HookPoint) -> impl Iterator<Item = &String> {
        self.hooks.iter().flatten().filter(move |hook| hook.when == point).map(|hook| &hook.name)
    }

    /// The window that is open now or opens next. `None` if the roll may run at any time.
    pub fn window(&self, now: Timestamp) -> Option<Opening> {
        self.windows.as_ref()?.current_or_next(now)
    }

    pub fn drains_and_terminates(&self, group: &GroupName) -> bool {
        self.pace(group).drain_and_terminate.unwrap_or(true)
    }

    /// The minimum time between a machine's termination and the end of its machine run.
    pub fn interval(&self, role: Role) -> SignedDuration {
        match role {
            Role::Bastion => self.bastion_interval(),
            Role::ControlPlane => self.control_plane_interval(),
            _ => self.node_interval(),
        }
    }
}
