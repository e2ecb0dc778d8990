//! Remedies: the actions that rollcage offers for a hold or a blocked drain. A person confirms each
//! one, and it is recorded in the journal.

use std::{collections::BTreeSet, fmt};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::Options;
use crate::fleet::{
    GroupName, Instance, InstanceId, Node, ObjectName, Pod, PodRef, PodUid, Template, Workload,
    span,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "remedy", rename_all = "snake_case")]
pub enum Remedy {
    WaitLonger { instance: InstanceId },
    Defer { instance: InstanceId },
    ScaleUp { deployment: ObjectName },
    KeepServing,
    EvictJobs { instance: InstanceId },
    LeavePods { instance: InstanceId, owner: Workload },
    DeletePod { pod: PodRef },
    SkipDrain { instance: InstanceId },
    AcceptDowntime { instance: InstanceId },
    ExtendSoak { instance: InstanceId, by: SignedDuration },
    EndSoak { instance: InstanceId },
    LessSurge { group: GroupName, surge: u32 },
    RunAgain { instance: InstanceId },
    EvictDoNotDisrupt { instance: InstanceId },
    AnyType { group: GroupName },
    RollBack { group: GroupName, label: String, template: Template, version: Option<i64> },
}

/// The text is an imperative, such as "defer i-0123".
impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WaitLonger { instance } => write!(f, "wait longer for {instance}"),
            Self::RunAgain { instance } => write!(f, "run the command again on {instance}"),
            Self::Defer { instance } => write!(f, "defer {instance}"),
            Self::EvictDoNotDisrupt { instance } => {
                write!(f, "evict the do-not-disrupt pods on {instance}")
            }
            Self::AnyType { group } => write!(f, "launch any type that fits in {group}"),
            Self::ScaleUp { deployment } => write!(f, "scale {deployment} up while its pod moves"),
            Self::DeletePod { pod } => write!(f, "delete the pod {}", pod.name),
            Self::KeepServing => f.write_str("start an extra pod first (--keep-serving)"),
            Self::EvictJobs { instance } => write!(f, "evict the Jobs on {instance}"),
            Self::LeavePods { instance, owner } => {
                write!(f, "leave the pods of {owner} on {instance}")
            }
            Self::SkipDrain { instance } => write!(f, "skip the drain of {instance}"),
            Self::AcceptDowntime { instance } => {
                write!(f, "accept downtime for the pods of {instance}")
            }
            Self::ExtendSoak { instance, by } => {
                write!(f, "soak {instance} for {} more", span(*by))
            }
            Self::EndSoak { instance } => write!(f, "end the soak of {instance} now"),
            Self::LessSurge { group, surge } => {
                write!(f, "continue with a surge of {surge} in {group}")
            }
            Self::RollBack { group, label, .. } => write!(f, "point {group} back at {label}"),
        }
    }
}

impl Remedy {
    /// Returns true if the remedy turns off a safety check.
    pub fn overrides(&self) -> bool {
        matches!(
            self,
            Self::DeletePod { .. }
                | Self::SkipDrain { .. }
                | Self::AcceptDowntime { .. }
                | Self::EndSoak { .. }
                | Self::EvictJobs { .. }
                | Self::EvictDoNotDisrupt { .. }
                | Self::LeavePods { .. }
        )
    }

    /// The key that chooses this kind of remedy in the cockpit.
    pub const fn key(&self) -> char {
        match self {
            Self::WaitLonger { .. } => 'w',
            Self::Defer { .. } => 'z',
            Self::RunAgain { .. } => 'n',
            Self::EvictDoNotDisrupt { .. } => 'd',
            Self::AnyType { .. } => 't',
            Self::ScaleUp { .. } => 'u',
            Self::KeepServing => 'e',
            Self::EvictJobs { .. } => 'v',
            Self::LeavePods { .. } => 'l',
            Self::DeletePod { .. } => 'p',
            Self::SkipDrain { .. } => 's',
            Self::AcceptDowntime { .. } => 'a',
            Self::ExtendSoak { .. } => 'm',
            Self::EndSoak { .. } => 'c',
            Self::LessSurge { .. } => 'o',
            Self::RollBack { .. } => 'r',
        }
    }

    /// The flag that applies this remedy to a headless roll, if there is one.
    pub fn flag(&self) -> Option<String> {
        Some(match self {
            Self::ScaleUp { deployment } => format!("--scale-up {deployment}"),
            Self::KeepServing => "--keep-serving".to_owned(),
            Self::EvictJobs { .. } => "--evict-jobs".to_owned(),
            Self::EvictDoNotDisrupt { .. } => "--evict-do-not-disrupt".to_owned(),
            Self::AnyType { group } => format!("--any-type {group}"),
            Self::AcceptDowntime { .. } => "--allow-downtime".to_owned(),
            Self::DeletePod { pod } => format!("--delete-pod {}", pod.name),
            Self::SkipDrain { instance } => format!("--skip-drain {instance}"),
            Self::LessSurge { surge, .. } => format!("--max-surge {surge}"),
            Self::RollBack { group, .. } => format!("--roll-back {group}"),
            Self::RunAgain { instance } => format!("--run-again {instance}"),
            _ => return None,
        })
    }
}

/// The chosen remedies that stay in effect for the rest of the roll.
#[derive(Clone, Debug, Default)]
pub struct Grants {
    pub scale_ups: BTreeSet<ObjectName>,
    pub pods_to_delete: BTreeSet<PodUid>,
    undrained: BTreeSet<InstanceId>,
    downtime: BTreeSet<InstanceId>,
    keep_serving: bool,
    jobs_to_evict: BTreeSet<InstanceId>,
    /// The machines whose `karpenter.sh/do-not-disrupt` pods may be evicted.
    disruptable: BTreeSet<InstanceId>,
    pub any_type: BTreeSet<GroupName>,
    pods_to_leave: BTreeSet<(InstanceId, Workload)>,
}

impl Grants {
    pub fn add(&mut self, remedy: &Remedy) {
        match remedy {
            Remedy::ScaleUp { deployment } => self.scale_ups.insert(deployment.clone()),
            Remedy::DeletePod { pod } => self.pods_to_delete.insert(pod.uid.clone()),
            Remedy::SkipDrain { instance } => self.undrained.insert(instance.clone()),
            Remedy::AcceptDowntime { instance } => self.downtime.insert(instance.clone()),
            Remedy::KeepServing => std::mem::replace(&mut self.keep_serving, true),
            Remedy::EvictJobs { instance } => self.jobs_to_evict.insert(instance.clone()),
            Remedy::EvictDoNotDisrupt { instance } => self.disruptable.insert(instance.clone()),
            Remedy::AnyType { group } => self.any_type.insert(group.clone()),
            Remedy::LeavePods { instance, owner } => {
                self.pods_to_leave.insert((instance.clone(), owner.clone()))
            }
            _ => false,
        };
    }

    /// Returns true if a person chose to skip this machine's drain. The choice applies only while
    /// the cloud reports the machine as powered off.
    pub fn skips_drain(&self, machine: &Instance) -> bool {
        machine.powered_off && self.undrained.contains(&machine.id)
    }

    /// Returns true if a person has confirmed that the machine runs no pods. Callers must rely on
    /// this only while the machine has no Node.
    pub fn accepts_no_node(&self, machine: &Instance) -> bool {
        self.undrained.contains(&machine.id)
    }

    pub fn scales_up(&self, pod: &Pod) -> bool {
        pod.workload().is_some_and(|owner| {
            &*owner.kind == "Deployment" && self.scale_ups.contains(&owner.name)
        })
    }

    pub fn accepts_downtime(&self, node: &Node, options: &Options) -> bool {
        options.allow_downtime() || self.chose_downtime(node)
    }

    /// Returns true if a person has accepted downtime for this Node in particular.
    pub fn chose_downtime(&self, node: &Node) -> bool {
        !self.downtime.is_empty() && node.machine_ids().any(|id| self.downtime.contains(&id))
    }

    pub fn keeps_serving(&self, options: &Options) -> bool {
        options.keep_serving() || self.keep_serving
    }

    pub fn evicts_jobs(&self, node: &Node, options: &Options) -> bool {
        options.evict_jobs()
            || (!self.jobs_to_evict.is_empty()
                && node.machine_ids().any(|id| self.jobs_to_evict.contains(&id)))
    }

    /// Until when the pod's `karpenter.sh/do-not-disrupt` keeps it on the machine. The annotation counts
    /// only in a NodePool, and only until a person overrides it.
    pub fn keeps_pod_until(
        &self,
        pod: &Pod,
        machine: &Instance,
        options: &Options,
    ) -> Option<Timestamp> {
        let counts = machine.claim.is_some()
            && pod.is_active()
            && !options.evict_do_not_disrupt()
            && !self.disruptable.contains(&machine.id);
        pod.do_not_disrupt_until.filter(|_| counts)
    }

    pub fn leaves(&self, pod: &Pod, node: &Node) -> bool {
        let is_chosen = |workload: Workload| {
            node.machine_ids().any(|id| self.pods_to_leave.contains(&(id, workload.clone())))
        };
        !self.pods_to_leave.is_empty() && pod.workload().is_some_and(is_chosen)
    }
}

/// A remedy as it was given on the command line.
#[derive(Clone, Debug, PartialEq)]
pub enum RemedyFlag {
    ScaleUp(ObjectName),
    DeletePod(ObjectName),
    SkipDrain(String),
    RollBack(GroupName),
    RunAgain(String),
    AnyType(GroupName),
}
