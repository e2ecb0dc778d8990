//! Checks whether a Node's pods can be evicted, and what their eviction would cost.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    Finding, Kind, PodVerdict,
    eviction::{self, EvictionOutlook, Verdict, kubectl},
    simulation::DrainSimulation,
};
use crate::{
    fleet::{DO_NOT_DISRUPT, Group, Instance, Node, Pod, count, list, span},
    roll::{
        DrainList, LeftBecause, drain_group,
        extra_pod::{self, NoExtraPod},
        jobs::{self, JobRisk},
        left_pods::{has_fixed_node, is_pinned},
        zones::suits,
    },
};

impl DrainSimulation<'_> {
    pub(super) fn evictions(
        &self,
        group: &Group,
        machine: &Instance,
        node: &Node,
        pods: &DrainList,
    ) -> (Vec<Finding>, Vec<PodVerdict>) {
        if self.grants.skips_drain(machine) {
            return Default::default();
        }
        let (mut findings, mut verdicts) = (Vec::new(), Vec::new());
        let flags = self.options.kubectl_flags(&machine.id);
        let skips_wait = flags.skip_wait_after.is_some() || flags.grace_seconds == Some(0);
        if !pods.must_be_gone.is_empty() && (machine.powered_off || node.silent) && !skips_wait {
            findings.push(dead_node(machine, node, pods));
        }
        for pod in
            pods.must_be_gone.iter().filter(|pod| !self.grants.pods_to_delete.contains(&pod.uid))
        {
            let verdict = match flags.disable_eviction {
                true => Verdict {
                    prospect: EvictionOutlook::Leaving,
                    why: "It is deleted, which bypasses any PDB.".to_owned(),
                    fix: None,
                },
                false => self.verdict(pod, node),
            };
            let own = [
                self.refusal(pod, &verdict),
                self.slow_exit(pod, group),
                self.unmanaged(pod, pods, machine),
                self.downtime(pod, node),
                self.job(pod, node),
                finalizers(pod),
                pod.local_data.then(|| {
                    Finding::warning(
                        Kind::LocalData,
                        format!("{} loses its emptyDir data.", pod.name),
                    )
                }),
                self.annotation(pod, machine),
            ];
            findings.extend(own.into_iter().flatten().map(|finding| finding.about(pod)));
            verdicts.push(PodVerdict {
                pod: pod.name.to_string(),
                verdict: verdict.prospect,
                why: verdict.why,
            });
        }
        findings.extend(
            pods.left.iter().map(|(pod, because)| self.left(pod, *because, group, node).about(pod)),
        );
        if !flags.disable_eviction {
            findings.extend(self.exhausted_pdbs(pods));
        }
        (findings, verdicts)
    }

    fn annotation(&self, pod: &Pod, machine: &Instance) -> Option<Finding> {
        let (kind, name) = (Kind::DoNotEvict, &pod.name);
        match self
            .grants
            .keeps_pod_until(pod, machine, self.options)
            .filter(|until| *until > self.now)
        {
            Some(until) if until == Timestamp::MAX => Some(Finding::blocker(
                kind,
                format!(
                    "{name} is annotated {DO_NOT_DISRUPT}. Remove that, or pass --evict-do-not-disrupt."
                ),
            )),
            Some(until) => Some(Finding::warning(
                kind,
                format!(
                    "{name} is annotated {DO_NOT_DISRUPT} for another {}. The drain waits for that.",
                    span(until.duration_since(self.now))
                ),
            )),
            None => pod.pinned_by.map(|key| {
                Finding::warning(
                    kind,
                    format!("{name} is annotated {key}, but will be evicted anyway."),
                )
            }),
        }
    }

    fn verdict(&self, pod: &Pod, node: &Node) -> Verdict {
        let verdict = eviction::verdict(pod, self.cluster, self.now);
        let is_open = || {
            verdict.prospect == EvictionOutlook::Leaving
                || extra_pod::would_open_pdb(pod, self.cluster, self.now)
        };
        let job =
            jobs::risk(pod, self.cluster, |_| false).filter(|risk| *risk != JobRisk::Restarts);
        if self.starts_extra_pod(pod) && is_open() {
            let why = "It is evicted once an extra pod is Ready on another Node.".to_owned();
            Verdict { prospect: EvictionOutlook::Leaving, why, fix: None }
        } else if let Some(risk) = job.filter(|_| !self.grants.evicts_jobs(node, self.options)) {
            Verdict {
                prospect: EvictionOutlook::Waiting,
                why: risk.describe(pod, false),
                fix: None,
            }
        } else {
            verdict
        }
    }

    fn refusal(&self, pod: &Pod, verdict: &Verdict) -> Option<Finding> {
        let Verdict { prospect, why, fix } = verdict;
        let finding = match prospect {
            _ if self.grants.scales_up(pod) || self.cluster.pdb_of(pod).is_none() => return None,
            EvictionOutlook::Leaving => return None,
            EvictionOutlook::Never => {
                let advice = extra_pod::would_open_pdb(pod, self.cluster, self.now)
                    .then(|| self.advice(pod));
                Finding::blocker(
                    Kind::Eviction,
                    format!(
                        "{} can never be evicted. {why}{}",
                        pod.name,
                        advice.unwrap_or_default()
                    ),
                )
            }
            EvictionOutlook::Waiting => Finding::warning(
                Kind::Eviction,
                format!("{} will have to wait for its PDB. {why}", pod.name),
            ),
        };
        Some(finding.fix(fix.clone()))
    }

    /// A sentence that recommends `--keep-serving`, or says why it cannot help. It starts with a space.
    fn advice(&self, pod: &Pod) -> String {
        match extra_pod::allowed(pod, self.cluster) {
            Ok(_) if let Some(why) = extra_pod::lack_of_quota(pod, self.cluster) => {
                format!(" --keep-serving would avoid that, but {why}.")
            }
            Ok(_) if self.is_by_eks => {
                " A hand-over with --keep-serving would avoid that.".to_owned()
            }
            Ok(_) => " --keep-serving avoids that: it starts an extra pod first.".to_owned(),
            Err(why) => format!(" No extra pod can start first, because {why}."),
        }
    }

    fn slow_exit(&self, pod: &Pod, group: &Group) -> Option<Finding> {
        let timeout = self.options.drain_timeout_of(&group.name);
        (pod.grace > timeout && !timeout.is_zero()).then(|| {
            Finding::warning(
                Kind::SlowExit,
                format!(
                    "{} may take {} to stop, but the drain times out after {}; raise --drain-timeout or the setting drainTimeout.",
                    pod.name,
                    span(pod.grace),
                    span(timeout)
                ),
            )
        })
    }

    fn unmanaged(&self, pod: &Pod, pods: &DrainList, machine: &Instance) -> Option<Finding> {
        let name = &pod.name;
        let flag = if machine.id.is_drain() { "--force" } else { "--evict-unmanaged" };
        pods.unmanaged.contains(&pod).then(|| match self.options.evict_unmanaged() {
            true => {
                Finding::warning(Kind::Unmanaged, format!("No controller will recreate {name}."))
            }
            false => Finding::blocker(
                Kind::Unmanaged,
                format!("{name} has no controller to recreate it. Move it, or pass {flag}."),
            ),
        })
    }

    fn downtime(&self, pod: &Pod, node: &Node) -> Option<Finding> {
        if self.starts_extra_pod(pod) {
            let workload = pod.workload()?;
            let Some(why) = extra_pod::lack_of_quota(pod, self.cluster).filter(|_| !pod.orphaned)
            else {
                let message = format!(
                    "{workload} gets an extra pod on another Node before {} is evicted.",
                    pod.name.name
                );
                return Some(Finding::note(Kind::ExtraPod, message));
            };
            return Some(
                self.no_extra_pod(pod, node, &why)
                    .fix(kubectl(&pod.name.namespace, &["describe", "quota"])),
            );
        }
        let is_exempt = self.grants.scales_up(pod) || is_pinned(pod) || pod.is_placeholder();
        let workload = self.cluster.workload_if_only_ready_pod(pod).filter(|_| !is_exempt)?;
        let message = format!(
            "{workload} will be down while its only Ready pod moves: {}.{}",
            self.gap(pod),
            self.advice(pod)
        );
        Some(Finding::warning(Kind::Downtime, message))
    }

    /// Reports that `--keep-serving` needs an extra pod that cannot start.
    pub(super) fn no_extra_pod(&self, pod: &Pod, node: &Node, why: &str) -> Finding {
        let opening = format!("No extra pod can start beside {}, because {why}.", pod.name);
        let is_guarded = extra_pod::would_open_pdb(pod, self.cluster, self.now);
        match self.grants.accepts_downtime(node, self.options) {
            _ if is_guarded => Finding::blocker(
                Kind::Eviction,
                format!("{opening} Its PDB allows no eviction without one."),
            ),
            true => Finding::warning(
                Kind::ExtraPod,
                format!("{opening} Its workload will be down: {}.", self.gap(pod)),
            ),
            false => Finding::blocker(
                Kind::ExtraPod,
                format!("{opening} Make room, or pass --allow-downtime and {}.", self.gap(pod)),
            ),
        }
    }

    /// Says how long the pod's workload has no Ready pod if the pod is evicted.
    fn gap(&self, pod: &Pod) -> String {
        let start = match pod.start_time() {
            Some(took) => format!(
                "expect a gap of about {}, which this pod took to start",
                span(took.max(jiff::SignedDuration::from_secs(1)))
            ),
            None => "expect a gap as long as a new pod takes to start".to_owned(),
        };
        let stops_first = extra_pod::exclusive_volume(pod, self.cluster).is_some()
            || extra_pod::allowed(pod, self.cluster)
                .is_err_and(|why| why == NoExtraPod::NotADeployment);
        if stops_first {
            format!("{start}, plus up to {} for the old pod to stop", span(pod.grace))
        } else {
            start
        }
    }

    fn job(&self, pod: &Pod, node: &Node) -> Option<Finding> {
        let risk = jobs::risk(pod, self.cluster, |_| false)?;
        Some(Finding::warning(
            Kind::Job,
            risk.describe(pod, self.grants.evicts_jobs(node, self.options)),
        ))
    }

    fn left(&self, pod: &Pod, because: LeftBecause, group: &Group, node: &Node) -> Finding {
        if group.backend == drain_group::BACKEND {
            return Finding::warning(
                Kind::LeftPod,
                format!("{} is not evicted, and stays on the Node: {because}.", pod.name),
            );
        }
        let message =
            format!("{} is not evicted, and stops with the machine: {because}.", pod.name);
        match because {
            LeftBecause::Pinned => Finding::note(Kind::LeftPod, message),
            _ if pod.owner.is_none()
                || has_fixed_node(pod, self.cluster)
                || !suits(pod, &self.model_node(group, node), self.cluster)
                    && !self.cluster.nodes().any(|other| {
                        other.name != node.name && suits(pod, other, self.cluster)
                    }) =>
            {
                Finding::warning(Kind::LeftPod, format!("{message} It will not come back."))
            }
            LeftBecause::OnlyNode => Finding::warning(
                Kind::LeftPod,
                format!("{message} It starts again once a new Node has room for it."),
            ),
            _ if let Some(workload) = self.cluster.workload_if_only_ready_pod(pod) => {
                Finding::warning(
                    Kind::LeftPod,
                    format!(
                        "{message} It is the only Ready pod of {workload}, which will be down until the Node is deleted and a new pod has started."
                    ),
                )
            }
            LeftBecause::Setting | LeftBecause::Chosen => Finding::note(Kind::LeftPod, message),
        }
    }

    /// Finds PDBs that would block the drain partway. An evicted pod with no controller is never
    /// recreated, so the disruption that it uses is never given back to its PDB.
    fn exhausted_pdbs(&self, pods: &DrainList) -> Vec<Finding> {
        let mut lost = BTreeMap::new();
        for budget in
            pods.unmanaged.iter().filter(|pod| pod.ready).filter_map(|pod| self.cluster.pdb_of(pod))
        {
            lost.entry(&budget.name).or_insert((budget, 0)).1 += 1;
        }
        let overdrawn =
            lost.into_values().filter(|(budget, pods)| (1..*pods).contains(&budget.allowed));
        let finding = |(budget, pods): (&crate::fleet::Pdb, u32)| {
            let message = format!(
                "PDB {} allows only {} to be evicted, but covers {pods} pods on this Node that no controller will recreate.",
                budget.name,
                count(budget.allowed as usize, "pod")
            );
            Finding::blocker(Kind::Eviction, message)
        };
        overdrawn.map(finding).collect()
    }
}

fn dead_node(machine: &Instance, node: &Node, pods: &DrainList) -> Finding {
    let node_state =
        if node.silent { "its kubelet is not reporting" } else { "its Node still reports" };
    let why = match () {
        () if machine.id.is_drain() => format!(
            "{node_state}. To evict them without waiting, pass --skip-wait-for-delete-timeout=1."
        ),
        () if machine.id.node_uid().is_some() => format!(
            "{node_state}. To run the command with them still there, pass --fail-on-drain-error=false --drain-timeout=1m."
        ),
        () if machine.powered_off => format!(
            "the cloud shows the machine as stopped, and {node_state}. To skip its drain, pass --skip-drain {}.",
            machine.id
        ),
        () => format!(
            "the cloud shows the machine as {}, and {node_state}. The cloud does not show it as powered off, so the pods may still be running. Repair or stop the machine.",
            machine.state
        ),
    };
    let pods = count(pods.must_be_gone.len(), "pod");
    Finding::blocker(
        Kind::DeadNode,
        format!("{pods} on {} can never finish terminating: {why}", node.name),
    )
}

fn finalizers(pod: &Pod) -> Option<Finding> {
    let names = list(pod.lasting_finalizers(), 3);
    (!names.is_empty()).then(|| {
        Finding::warning(
            Kind::Finalizer,
            format!(
                "{} has the finalizer {names}. The drain waits until its controller removes that.",
                pod.name
            ),
        )
    })
}
