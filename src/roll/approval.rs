//! The points at which a roll waits for a person.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    DrainList, Grants, GroupRun, Losses, MachineRun, Mode, Options, Roll, Slot, Stage,
    evidence::{self, Evidence},
    extra_pod,
    jobs::{self, JobRisk},
    left_pods::{LeavingRules, is_pinned},
    zones::last_node_warning,
};
use crate::fleet::{
    ClusterView, Delegation, GroupName, InstanceId, Node, NodeGroup, NodeName, NodeUid, ObjectName,
    Pod, count, list,
};

/// A digest of the facts that a person was shown. When the facts change, the ID changes, and an
/// answer to a dialog that is still open no longer counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApprovalId(u64);

impl ApprovalId {
    /// The driver and its watchers compare IDs, so every build must compute the same ID.
    pub fn of(facts: impl Serialize) -> Self {
        let mut hasher = Sha256::new();
        if let Err(error) = serde_json::to_writer(&mut hasher, &facts) {
            unreachable!("the facts of an approval are plain data: {error}");
        }
        Self(hasher.finalize().iter().take(8).fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Approval {
    pub id: ApprovalId,
    pub group: GroupName,
    pub instance: InstanceId,
    pub node: Option<NodeName>,
    /// True if the machine is a NodeClaim.
    pub is_claim: bool,
    pub stage: Stage,
    /// True if the approval covers this stage and all later stages.
    pub rest: bool,
    /// True if the driver has approved, and a second person must approve too.
    pub needs_second: bool,
    /// The action to approve. It completes the sentence "Press n to …".
    pub action: String,
    pub effects: Vec<String>,
    pub warnings: Vec<String>,
    pub losses: Losses,
    /// The pods that the drain evicts, in the order of their names.
    pub evicts: Vec<ObjectName>,
    /// Not part of `id`, because the rules check these facts again just before they act.
    pub evidence: Vec<Evidence>,
}

impl Approval {
    pub fn is_irreversible(&self) -> bool {
        self.rest || self.stage.is_irreversible()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ApprovalState {
    Given,
    NeedsDriver,
    NeedsSecond,
}

/// What a person is told about a drain before they approve it.
struct DrainFacts<'a> {
    pods: DrainList<'a>,
    jobs: Vec<(&'a Pod, JobRisk)>,
    evicts_jobs: bool,
    node: &'a Node,
    cluster: &'a ClusterView,
    options: &'a Options,
    grants: &'a Grants,
}

impl<'a> DrainFacts<'a> {
    fn of(roll: &'a Roll, machine: &InstanceId, node: &'a Node, cluster: &'a ClusterView) -> Self {
        let (options, grants) = (roll.options_for(machine), &roll.grants);
        let pods = LeavingRules { cluster, options, grants }.predict(node);
        let jobs = pods
            .must_be_gone
            .iter()
            .filter_map(|pod| Some((*pod, jobs::risk(pod, cluster, |_| false)?)));
        Self {
            jobs: jobs.collect(),
            evicts_jobs: grants.evicts_jobs(node, options),
            pods,
            node,
            cluster,
            options,
            grants,
        }
    }

    fn may_get_extra_pod(&self, pod: &Pod) -> bool {
        self.grants.scales_up(pod)
            || (self.grants.keeps_serving(self.options)
                && extra_pod::allowed(pod, self.cluster).is_ok())
    }

    /// The workloads that have no Ready pod while their pod moves.
    fn down(&self) -> Vec<ObjectName> {
        let moving =
            self.pods.must_be_gone.iter().filter(|pod| {
                !self.may_get_extra_pod(pod) && !is_pinned(pod) && !pod.is_placeholder()
            });
        moving.filter_map(|pod| Some(self.cluster.workload_if_only_ready_pod(pod)?.name)).collect()
    }

    /// The part of the approval's ID that is about the drain.
    fn digest(&self) -> (usize, Vec<ObjectName>, Vec<ObjectName>, bool) {
        let unmanaged = self.pods.unmanaged.iter().map(|pod| pod.name.clone()).collect();
        (self.pods.must_be_gone.len(), self.down(), unmanaged, self.options.evict_unmanaged())
    }

    /// `is_next` is false before the surge, when the Node that the pods will move to does not exist yet.
    fn warnings(&self, is_next: bool) -> Vec<String> {
        let Self { pods, node, cluster, options, grants, .. } = self;
        let mut warnings = pods.warnings(options);
        warnings.extend(self.jobs.iter().map(|(pod, risk)| risk.describe(pod, self.evicts_jobs)));
        if is_next && grants.accepts_downtime(node, options) {
            warnings.extend(
                pods.must_be_gone.iter().filter_map(|pod| last_node_warning(pod, node, cluster)),
            );
        }
        let down = Some(list(self.down(), 8)).filter(|names| !names.is_empty());
        warnings.extend(down.map(|names| {
            format!("These workloads are down until their only Ready pod has moved: {names}.")
        }));
        warnings
    }

    fn effect(&self) -> String {
        let Self { pods, node, cluster, .. } = self;
        let is_alone_or_guarded = |pod: &Pod| {
            cluster.workload_if_only_ready_pod(pod).is_some()
                || cluster
                    .pdb_of(pod)
                    .is_some_and(|budget| budget.allowed == 0 && budget.healthy == budget.required)
        };
        let extra = pods
            .must_be_gone
            .iter()
            .filter(|pod| self.may_get_extra_pod(pod) && is_alone_or_guarded(pod));
        let extra =
            list(extra.filter_map(|pod| Some(pod.workload()?.name)).collect::<BTreeSet<_>>(), 8);
        let first =
            if extra.is_empty() { extra } else { format!(" First start an extra pod of {extra}.") };
        format!("Cordon {} and evict {}.{first}", node.name, count(pods.must_be_gone.len(), "pod"))
    }

    fn losses(&self) -> Losses {
        let failed =
            self.jobs.iter().filter(|(_, risk)| self.evicts_jobs && *risk != JobRisk::Restarts);
        self.pods.losses().into_iter().chain(failed.map(|(pod, _)| pod.name.clone())).collect()
    }
}

pub(super) fn consent(
    roll: &Roll,
    machine_run: &MachineRun,
    stage: Stage,
    cluster: &ClusterView,
) -> ApprovalState {
    // Minutes can pass between an approval and the drain, and new pods can arrive in that time. The
    // approval counts only if it listed every pod that would now lose something.
    let covers = |named: &Losses| {
        let node = cluster.node_of(machine_run.id()).filter(|_| stage == Stage::Drain);
        node.is_none_or(|node| {
            DrainFacts::of(roll, machine_run.id(), node, cluster).losses().is_subset(named)
        })
    };
    let is_approved = machine_run.approvals.approved == Some(stage)
        || (roll.driver_settings.mode == Mode::Confirm
            && (machine_run.approvals.confirmed || stage == Stage::Validate));
    // An abort needs no further approval from the driver, because the abort dialog already named
    // the machines that clean-up removes. Nor does a drain that a person has asked for.
    let is_asked_for = machine_run.slot == Slot::Drain
        && (!roll.driver_settings.one_at_a_time || roll.is_added_drain(machine_run.id()));
    // Only a flag or a person lets EKS update a group, because nothing can stop that.
    let is_by_eks = |run: &GroupRun| {
        run.selection.eks_update().is_some() && run.machine_run(machine_run.id()).is_some()
    };
    let must_ask = stage == Stage::Upgrade
        && !roll.options().eks_update()
        && roll.groups.iter().any(is_by_eks);
    let by_driver = roll.aborting
        || is_asked_for
        || (roll.driver_settings.mode == Mode::Auto && !must_ask)
        || (is_approved && covers(&machine_run.approvals.approved_losses));
    let is_seconded = || {
        machine_run.approvals.seconded == Some(stage)
            && covers(&machine_run.approvals.seconded_losses)
    };
    if !by_driver {
        ApprovalState::NeedsDriver
    } else if roll.options().two_person && stage.is_irreversible() && !is_seconded() {
        ApprovalState::NeedsSecond
    } else {
        ApprovalState::Given
    }
}

pub fn approvals(roll: &Roll, cluster: &ClusterView) -> Vec<Approval> {
    if roll.is_over() {
        return Vec::new();
    }
    roll.machine_runs()
        .filter(|(_, machine_run)| !roll.is_stopped_for(Some(machine_run.id())))
        .filter_map(|(run, machine_run)| approval(roll, run, machine_run, cluster))
        .collect()
}

fn approval(
    roll: &Roll,
    run: &GroupRun,
    machine_run: &MachineRun,
    cluster: &ClusterView,
) -> Option<Approval> {
    let stage = machine_run.upcoming().filter(|_| machine_run.dropped.is_none())?;
    if stage.is_irreversible() && machine_run.predecessor.is_some() {
        return None;
    }
    let needs_second = match consent(roll, machine_run, stage, cluster) {
        ApprovalState::Given => return None,
        consent => consent == ApprovalState::NeedsSecond,
    };
    let rest = roll.driver_settings.mode == Mode::Confirm && !needs_second;
    let (id, group) = (machine_run.id(), run.name());
    let node = cluster.node_of(id);

    let mut losses = Losses::new();
    let mut drain_facts = None;
    let mut evicts = Vec::new();
    let (mut effects, mut warnings) = (Vec::new(), Vec::new());
    let covered = machine_run
        .progress
        .stages
        .iter()
        .skip(machine_run.progress.spans.len())
        .take(if rest { usize::MAX } else { 1 });
    for each in covered {
        effects.push(match (each, node) {
            (Stage::Surge, _) => {
                let growing = &run.selection.growing().name;
                format!("Launch a machine on {} in {growing} and validate it.", run.selection.spec.label)
            }
            (Stage::Drain, Some(node)) => {
                let facts = DrainFacts::of(roll, id, node, cluster);
                (warnings, losses) = (facts.warnings(stage == Stage::Drain), facts.losses());
                drain_facts = Some(facts.digest());
                evicts.extend(facts.pods.must_be_gone.iter().map(|pod| pod.name.clone()));
                evicts.sort();
                facts.effect()
            }
            (Stage::Drain, None) => {
                format!("No Node is known for {id}. The roll will hold, unless the machine never joined the cluster.")
            }
            (Stage::Upgrade, _) if let Some(to) = run.selection.eks_update() => {
                warnings.extend(NodeGroup::broken_promises(!roll.options().fail_on_drain_error()));
                let machines = count(run.selection.size as usize, "machine");
                format!("EKS drains and replaces all {machines} of {group}, to {to}.")
            }
            (Stage::Upgrade, _) => {
                let Delegation { controller, can_abort, .. } = &run.selection.delegation;
                warnings.push(match can_abort {
                    true => format!("A pause does not stop {controller}. An abort does, and leaves the pool partly upgraded."),
                    false => format!("Neither a pause nor an abort stops {controller} once it has started."),
                });
                let to = run.selection.upgrade.as_ref().map(ToString::to_string).unwrap_or_default();
                format!(
                    "{controller} drains and reimages all {} of {group}, to {to}.",
                    count(run.selection.size as usize, "machine")
                )
            }
            (Stage::Replace, _) if machine_run.by_command().is_some() => {
                format!("Run the command of {group} on {id}. A pause or an abort does not stop it.")
            }
            (Stage::Validate, _) if machine_run.slot == Slot::Drain => "Wait for the moved workloads.".to_owned(),
            (Stage::Replace, _) if machine_run.in_place().is_some() => {
                format!("Apply the model to {id} and reimage it. Its OS disk is wiped.")
            }
            (Stage::Validate, _) if machine_run.in_place().is_some() => {
                format!("Uncordon {id} and validate the cluster.")
            }
            (Stage::Replace, _) if run.selection.group.is_node_pool() => {
                let next = match machine_run.slot {
                    Slot::Unavailable => {
                        format!(" {group} has one machine fewer until its replacement joins.")
                    }
                    Slot::Surplus if !machine_run.removes_surge => {
                        " Karpenter launches another only if pods need it.".to_owned()
                    }
                    _ => String::new(),
                };
                format!("Have Karpenter delete the NodeClaim {id} and its machine. This cannot be undone.{next}")
            }
            (Stage::Replace, _) if machine_run.slot == Slot::Unavailable => {
                format!("Terminate {id}. {group} has one machine fewer until its replacement joins.")
            }
            (Stage::Replace, _) => format!("Terminate {id}. This cannot be undone."),
            (Stage::Validate, _) => "Validate the cluster.".to_owned(),
        });
    }
    if roll.driver_settings.cloud_only {
        warnings.push("--cloudonly: nothing is drained or validated.".to_owned());
    }
    let action = match stage {
        Stage::Upgrade if run.selection.eks_update().is_some() => {
            format!("have EKS update {group}")
        }
        Stage::Upgrade => format!("upgrade pool {group}"),
        Stage::Validate if machine_run.renewed_at().is_some() => {
            format!("validate the cluster with {id}")
        }
        Stage::Validate if machine_run.slot == Slot::Drain => format!("finish the drain of {id}"),
        _ if machine_run.slot == Slot::Drain => format!("drain {id}"),
        _ if machine_run.by_command().is_some() && (rest || stage == Stage::Replace) => {
            format!("update {id}")
        }
        _ if machine_run.in_place().is_some() && (rest || stage == Stage::Replace) => {
            format!("reimage {id}")
        }
        _ if rest => format!("replace {id}"),
        Stage::Surge => format!("launch a replacement for {id}"),
        Stage::Drain => format!("drain {}", node.map_or(id.as_ref(), |node| node.name.as_ref())),
        Stage::Replace => format!("terminate {id}"),
        Stage::Validate => format!("validate the cluster without {id}"),
    };
    let uid: Option<&NodeUid> = node.filter(|_| stage != Stage::Validate).map(|node| &node.uid);
    // Hash the facts and not their wording, so that different versions of rollcage get the same ID.
    let subject = (&roll.id, id, uid, stage, rest, needs_second);
    let target = (
        &run.selection.spec,
        &run.selection.upgrade,
        machine_run.slot,
        roll.driver_settings.cloud_only,
    );
    Some(Approval {
        id: ApprovalId::of((subject, target, drain_facts, &losses)),
        group: group.clone(),
        instance: id.clone(),
        node: node.map(|node| node.name.clone()),
        is_claim: run.selection.group.is_node_pool(),
        stage,
        rest,
        needs_second,
        action,
        effects,
        warnings,
        losses,
        evicts,
        evidence: match stage {
            Stage::Replace => evidence::before_replacing(roll, machine_run, cluster),
            _ => Vec::new(),
        },
    })
}
