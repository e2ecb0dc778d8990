//! The points at which a roll waits for a person.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{DrainList, GroupRun, Lane, Losses, Mode, Roll, Slot, Stage};
use crate::fleet::{ClusterView, GroupName, InstanceId, NodeName, NodeUid, count, list};

/// A digest of what a person was shown. It changes with the facts, which voids an open dialog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GateId(u64);

impl GateId {
    /// Partners compare it, so it is the same in every build.
    pub fn of(facts: impl Serialize) -> Self {
        let mut hasher = Sha256::new();
        if let Err(error) = serde_json::to_writer(&mut hasher, &facts) {
            unreachable!("the facts of an approval are plain data: {error}");
        }
        Self(hasher.finalize().iter().take(8).fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    pub id: GateId,
    pub group: GroupName,
    pub instance: InstanceId,
    pub node: Option<NodeName>,
    pub stage: Stage,
    /// Approving covers this stage and all after it.
    pub rest: bool,
    /// The driver has agreed; someone else must as well.
    pub needs_second: bool,
    /// Completes "Press n to …".
    pub action: String,
    pub effects: Vec<String>,
    pub warnings: Vec<String>,
    pub losses: Losses,
}

impl Gate {
    pub fn is_irreversible(&self) -> bool {
        self.rest || self.stage.is_irreversible()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Consent {
    Given,
    FromDriver,
    FromSecond,
}

fn pods_of<'a>(lane: &Lane, cluster: &'a ClusterView) -> DrainList<'a> {
    let node = cluster.node_of(lane.id());
    DrainList::of(node.into_iter().flat_map(|node| cluster.pods_on(&node.name)), cluster)
}

pub(super) fn consent(roll: &Roll, lane: &Lane, stage: Stage, cluster: &ClusterView) -> Consent {
    // Minutes can pass between an approval and the drain, and pods land meanwhile.
    let covers =
        |named: &Losses| stage != Stage::Drain || pods_of(lane, cluster).losses().is_subset(named);
    let is_approved = lane.approved == Some(stage)
        || (roll.shift.mode == Mode::Confirm && (lane.confirmed || stage == Stage::Validate));
    // The abort dialog has already named the machines that clean-up removes.
    let by_driver = roll.aborting
        || roll.shift.mode == Mode::Auto
        || (is_approved && covers(&lane.approved_losses));
    let is_seconded = || lane.seconded == Some(stage) && covers(&lane.seconded_losses);
    if !by_driver {
        Consent::FromDriver
    } else if roll.options().two_person && stage.is_irreversible() && !is_seconded() {
        Consent::FromSecond
    } else {
        Consent::Given
    }
}

pub fn gates(roll: &Roll, cluster: &ClusterView) -> Vec<Gate> {
    if roll.is_over() || roll.hold.is_some() || roll.paused_by.is_some() {
        return Vec::new();
    }
    roll.lanes().filter_map(|(run, lane)| gate(roll, run, lane, cluster)).collect()
}

fn gate(roll: &Roll, run: &GroupRun, lane: &Lane, cluster: &ClusterView) -> Option<Gate> {
    let stage = lane.upcoming().filter(|_| lane.dropped.is_none())?;
    let needs_second = match consent(roll, lane, stage, cluster) {
        Consent::Given => return None,
        consent => consent == Consent::FromSecond,
    };
    let rest = roll.shift.mode == Mode::Confirm && !needs_second;
    let (id, group) = (lane.id(), run.name());
    let node = cluster.node_of(id);
    let pods = pods_of(lane, cluster);
    let mut losses = Losses::new();
    let mut drain_facts = None;
    let (mut effects, mut warnings) = (Vec::new(), Vec::new());
    let covered = lane.stages.iter().skip(lane.spans.len()).take(if rest { usize::MAX } else { 1 });
    for each in covered {
        effects.push(match (each, node) {
            (Stage::Surge, _) => {
                format!("Launch a machine on {} in {group} and validate it.", run.plan.spec.label)
            }
            (Stage::Drain, Some(node)) => {
                (warnings, losses) = (pods.warnings(roll.options()), pods.losses());
                let alone = pods
                    .leaving
                    .iter()
                    .filter(|pod| !roll.grants.scales_up(pod))
                    .filter_map(|pod| cluster.kept_up_by(pod));
                let alone: Vec<_> = alone.map(|workload| workload.name).collect();
                let unmanaged: Vec<_> = pods.unmanaged.iter().map(|pod| &pod.name).collect();
                drain_facts = Some((
                    pods.leaving.len(),
                    alone.clone(),
                    unmanaged,
                    roll.options().evict_unmanaged(),
                ));
                let alone = list(alone, 8);
                warnings.extend(
                    (!alone.is_empty())
                        .then(|| format!("Down until its only Ready pod has moved: {alone}.")),
                );
                format!("Cordon {} and evict {}.", node.name, count(pods.leaving.len(), "pod"))
            }
            (Stage::Drain, None) => {
                format!("No Node of {id} is known. The roll holds unless it never joined.")
            }
            (Stage::Upgrade, _) => {
                warnings.push(
                    "A pause does not stop AKS. An abort does, and leaves the pool mixed."
                        .to_owned(),
                );
                let to = run.plan.upgrade.as_ref().map(ToString::to_string).unwrap_or_default();
                format!(
                    "AKS drains and reimages all {} of {group}, to {to}.",
                    count(run.plan.size as usize, "machine")
                )
            }
            (Stage::Replace, _) if lane.reimage.is_some() => {
                format!("Apply the model to {id} and reimage it. Its OS disk is wiped.")
            }
            (Stage::Validate, _) if lane.reimage.is_some() => {
                format!("Uncordon {id} and validate the cluster.")
            }
            (Stage::Replace, _) if lane.slot == Slot::Unavailable => {
                format!("Terminate {id}. {group} is one short until its replacement joins.")
            }
            (Stage::Replace, _) => format!("Terminate {id}. This cannot be undone."),
            (Stage::Validate, _) => "Validate the cluster.".to_owned(),
        });
    }
    if roll.shift.cloud_only {
        warnings.push("--cloudonly: nothing is drained or validated.".to_owned());
    }
    let action = match stage {
        Stage::Upgrade => format!("upgrade pool {group}"),
        Stage::Validate if lane.renewed_at.is_some() => format!("validate the cluster with {id}"),
        _ if lane.reimage.is_some() && (rest || stage == Stage::Replace) => format!("reimage {id}"),
        _ if rest => format!("replace {id}"),
        Stage::Surge => format!("launch a machine to stand in for {id}"),
        Stage::Drain => format!("drain {}", node.map_or(id.as_ref(), |node| node.name.as_ref())),
        Stage::Replace => format!("terminate {id}"),
        Stage::Validate => format!("validate the cluster without {id}"),
    };
    let uid: Option<&NodeUid> = node.filter(|_| stage != Stage::Validate).map(|node| &node.uid);
    // The facts and not their wording, so that partners with different versions get the same ID.
    let subject = (&roll.id, id, uid, stage, rest, needs_second);
    let target = (&run.plan.spec, &run.plan.upgrade, lane.slot, roll.shift.cloud_only);
    Some(Gate {
        id: GateId::of((subject, target, drain_facts, &losses)),
        group: group.clone(),
        instance: id.clone(),
        node: node.map(|node| node.name.clone()),
        stage,
        rest,
        needs_second,
        action,
        effects,
        warnings,
        losses,
    })
}
