//! What each remedy would do, and what a person must know before they choose it.

use super::{
    DrainList, forecast,
    left_pods::is_pinned,
    remedy::{Remedy, RemedyFlag},
    zones::last_node_warning,
};
use crate::fleet::{
    ClusterView, Fleet, Group, GroupName, Instance, InstanceId, Node, Pod, Rollback, Source,
    Workload, count, find_machine,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub remedy: Remedy,
    /// The machine that this remedy would help.
    pub instance: Option<InstanceId>,
    pub effect: String,
    pub warnings: Vec<String>,
}

impl Offer {
    pub(super) fn new(remedy: Remedy, effect: impl Into<String>) -> Self {
        Self { remedy, instance: None, effect: effect.into(), warnings: Vec::new() }
    }

    /// Builds the offer that a flag asks for. The error says why the remedy is not available.
    pub fn for_flag(
        remedy_flag: &RemedyFlag,
        fleet: &Fleet,
        cluster: &ClusterView,
        driver_settings: &super::DriverSettings,
    ) -> Result<Self, String> {
        match remedy_flag {
            RemedyFlag::ScaleUp(name) => {
                Self::scale_up(&Workload::deployment(name.clone()), cluster)
            }
            RemedyFlag::DeletePod(name) => cluster
                .pods()
                .find(|pod| pod.name == *name)
                .map(|pod| Self::delete(pod, cluster))
                .ok_or(format!("there is no pod {name}")),
            RemedyFlag::SkipDrain(name) => {
                Self::skip_drain(machine_called(name, fleet, cluster)?, cluster)
            }
            RemedyFlag::RunAgain(name) => {
                Ok(Self::run_again(machine_called(name, fleet, cluster)?.id.clone()))
            }
            RemedyFlag::AnyType(name) => {
                let is_it = |group: &Group| group.name == *name && group.is_dynamic_pool();
                let offer = fleet.groups.iter().any(is_it).then(|| Self::any_type(name.clone()));
                offer.ok_or(format!("there is no NodePool {name} whose machines rollcage creates"))
            }
            RemedyFlag::RollBack(name) => {
                let group = fleet.groups.iter().find(|group| group.name == *name);
                Self::roll_back(
                    group.ok_or(format!("there is no group {name}"))?,
                    cluster,
                    driver_settings,
                )
            }
        }
    }

    pub(super) fn any_type(group: GroupName) -> Self {
        let effect = "Karpenter chooses the cheapest type that holds the old Node's pods. The zone stays the same only if a pod needs that.";
        let warning =
            "The new machine may be on-demand, or have another architecture, if the pool allows that.".to_owned();
        Self { warnings: vec![warning], ..Self::new(Remedy::AnyType { group }, effect) }
    }

    pub(super) fn run_again(instance: InstanceId) -> Self {
        let effect = format!("The group's command runs on {instance} once more, from its start.");
        let warning =
            "Make sure that the earlier run has ended, and that it is safe to repeat.".to_owned();
        Self { warnings: vec![warning], ..Self::new(Remedy::RunAgain { instance }, effect) }
    }

    pub(super) fn scale_up(workload: &Workload, cluster: &ClusterView) -> Result<Self, String> {
        let controller = cluster.controller(workload).filter(|_| &*workload.kind == "Deployment");
        let controller = controller.ok_or(format!(
            "{workload} does not exist, or rollcage has no permission to list Deployments"
        ))?;
        let pod = cluster.pods_of(workload).find(|pod| !pod.deleting);
        let budget = pod.and_then(|pod| cluster.pdb_of(pod));
        if controller.replicas != 1 {
            return Err(format!(
                "{workload} has {}, and this remedy needs exactly one",
                count(controller.replicas as usize, "replica")
            ));
        } else if let Some(budget) =
            budget.filter(|budget| budget.rule.is_none_or(|rule| rule.requires(2) > 1))
        {
            return Err(format!(
                "PDB {} would refuse the eviction even with two replicas",
                budget.name
            ));
        }
        let autoscaler = cluster.autoscaler_of(workload).map(|each| {
            format!("The autoscaler {} controls its replica count, and may undo this.", each.name)
        });
        let unread = cluster.unreadable.contains(&Source::Autoscalers).then(|| {
            "rollcage could not check whether an autoscaler controls its replica count.".to_owned()
        });
        let warnings = [
            Some("Two replicas will run at the same time. Continue only if that is safe for this workload.".to_owned()),
            autoscaler.or(unread),
            controller.synced_by.map(|tool| format!("{tool} manages it, and may undo this.")),
            pod.filter(|pod| !pod.claims.is_empty())
                .map(|_| "It has a volume, which a second replica may be unable to mount.".to_owned()),
        ];
        let effect =
            format!("{workload} goes to 2 replicas until its pod has moved, then back to 1.");
        let offer = Self::new(Remedy::ScaleUp { deployment: workload.name.clone() }, effect);
        Ok(Self { warnings: warnings.into_iter().flatten().collect(), ..offer })
    }

    pub(super) fn delete(pod: &Pod, cluster: &ClusterView) -> Self {
        let effect = format!(
            "When its Node is drained, {} is deleted with its usual grace period. This bypasses its PDB.",
            pod.name
        );
        let node = pod.node.as_ref().and_then(|name| cluster.node(name));
        let warning =
            pod.ready.then(|| "It is Ready, so its workload loses a healthy pod.".to_owned());
        Self {
            warnings: warning
                .into_iter()
                .chain(node.and_then(|node| last_node_warning(pod, node, cluster)))
                .collect(),
            ..Self::new(Remedy::DeletePod { pod: pod.reference() }, effect)
        }
    }

    pub(super) fn skip_drain(machine: &Instance, cluster: &ClusterView) -> Result<Self, String> {
        let remedy = Remedy::SkipDrain { instance: machine.id.clone() };
        if !machine.powered_off && cluster.node_of(&machine.id).is_none() {
            let effect = format!(
                "No Node is known for {}. The machine is removed without a drain.",
                machine.id
            );
            let warnings = vec![
                "If any pods run on it, they are killed without a graceful shutdown.".to_owned(),
            ];
            return Ok(Self { warnings, ..Self::new(remedy, effect) });
        }
        let effect = format!(
            "The cloud shows {} as powered off. It is removed without evicting its pods.",
            machine.id
        );
        let node = cluster.node_of(&machine.id);
        let warnings = node.map(|node| last_node_warnings(node, cluster)).unwrap_or_default();
        let offer = Self { warnings, ..Self::new(remedy, effect) };
        machine.powered_off.then_some(offer).ok_or(format!(
            "the cloud does not show {} as powered off, so its drain cannot be skipped",
            machine.id
        ))
    }

    pub(super) fn roll_back(
        group: &Group,
        cluster: &ClusterView,
        driver_settings: &super::DriverSettings,
    ) -> Result<Self, String> {
        let (origin, words) =
            forecast::rollback(group, cluster, driver_settings).ok_or(format!(
                "{} has no healthy old machine, so rollcage cannot tell which spec to roll back to",
                group.name
            ))?;
        let Rollback::Possible(template, version) = origin.rollback.clone() else {
            return Err(words.trim_end_matches('.').to_owned());
        };
        let (name, label) = (&group.name, origin.label.clone());
        let effect = format!(
            "{name} launches {label} again. Machines on {} are drained and replaced; those on {label} stay.",
            group.spec.label
        );
        let warnings = vec![
            "The next kOps or Terraform apply will undo this rollback, unless you revert the change there too."
                .to_owned(),
        ];
        Ok(Self {
            warnings,
            ..Self::new(Remedy::RollBack { group: name.clone(), label, template, version }, effect)
        })
    }
}

fn machine_called<'a>(
    word: &str,
    fleet: &'a Fleet,
    cluster: &ClusterView,
) -> Result<&'a Instance, String> {
    let machines = || fleet.instances().map(|(_, each)| each);
    let found =
        find_machine(word, machines().map(|each| (each.id.clone(), cluster.node_of(&each.id))));
    let (id, _) = found.map_err(|error| error.to_string())?;
    machines().find(|each| each.id == id).ok_or(format!("{id} is gone"))
}

/// Warns of each pod that can run on no other Node than this one.
pub(super) fn last_node_warnings(node: &Node, cluster: &ClusterView) -> Vec<String> {
    let pods = DrainList::of(cluster.pods_on(&node.name), cluster).must_be_gone;
    pods.iter()
        .filter(|pod| !is_pinned(pod))
        .filter_map(|pod| last_node_warning(pod, node, cluster))
        .collect()
}
