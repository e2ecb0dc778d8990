//! Evicting the pods of a cordoned Node.

use std::collections::BTreeMap;

use super::{
    Flow, MachineRules, Wait,
    eviction_retries::{SLOW_RETRY, SlowRetries},
    extra_pods::ExtraPod,
};
use crate::{
    fleet::{Node, Pod, count, list, span},
    roll::{
        Cause, ClusterChange, DrainList, Effect, EvictionOutlook, Reason,
        forecast::verdict,
        jobs::{self, JobRisk},
        state::Eviction,
    },
};

/// The drain holds once it has evicted this many more pods of one owner than the Node had at the
/// start. Such pods keep returning to the cordoned Node.
const RETURNS: u32 = 3;

impl MachineRules<'_> {
    pub(super) fn evict(&self, node: &Node, pods: &DrainList) -> Flow {
        let Self { eval, machine_run, .. } = *self;
        let (cluster, flags) = (eval.cluster(), self.kubectl_flags());
        let grace_seconds = flags.grace_seconds;
        let (mut due, mut refused, mut rejected, mut delays) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        // When a PDB changes, retry only as many evictions as it now allows.
        let mut asked: BTreeMap<_, u32> = BTreeMap::new();
        let mut retries = SlowRetries::of(machine_run, &pods.must_be_gone, cluster);
        for pod in
            pods.must_be_gone.iter().chain(&pods.finished).copied().filter(|pod| !pod.deleting)
        {
            let (reference, owner) = (pod.reference(), pod.owner.clone());
            let known = machine_run.drain.evictions.get(&pod.uid);
            let is_sent = eval.is_being_evicted(pod) || matches!(known, Some(Eviction::Accepted));
            let mut send = |change| {
                eval.chosen.borrow_mut().insert(pod.uid.clone());
                due.push(Effect::Cluster { instance: machine_run.id().clone(), change });
            };
            if eval.roll.grants.pods_to_delete.contains(&pod.uid) && !is_sent {
                send(ClusterChange::DeletePod { pod: reference, owner, grace_seconds });
                continue;
            }
            if !is_sent {
                if known.is_none() {
                    self.refuse_returning(pod, node)?;
                }
                let delay = match self.extra_pod(pod, node) {
                    _ if let Some(wait) = self.await_do_not_disrupt(pod) => Some(wait),
                    ExtraPod::Due => {
                        send(ClusterChange::OrphanPod { pod: reference });
                        continue;
                    }
                    ExtraPod::GivenUp if !machine_run.drain.adopted.contains(&pod.uid) => {
                        send(ClusterChange::AdoptPod { pod: reference });
                        continue;
                    }
                    ExtraPod::Starting(wait) | ExtraPod::Later(wait) => Some(wait),
                    ExtraPod::Ready | ExtraPod::GivenUp => None,
                    ExtraPod::NotNeeded => self.delay(pod, node),
                };
                if let Some(wait) = delay {
                    delays.push(wait);
                    continue;
                }
            }
            let budget = cluster.pdb_of(pod);
            let version = budget.map(|budget| budget.version.clone());
            let mut has_room = || {
                budget.is_none_or(|budget| {
                    let asked = asked.entry(&budget.name).or_default();
                    *asked += 1;
                    *asked <= budget.allowed || !pod.ready
                })
            };
            let again = match known {
                _ if eval.is_being_evicted(pod) => {
                    has_room();
                    retries.claim(pod);
                    refused.extend(known.map(|_| (pod, eval.now + SLOW_RETRY)));
                    false
                }
                None => true,
                Some(Eviction::Accepted) => false,
                Some(Eviction::Rejected(fault)) => {
                    rejected.push((pod, fault));
                    false
                }
                Some(Eviction::Refused { at, budget_version, denial }) => {
                    let due = retries.due(pod, *at, denial.is_some());
                    refused.push((pod, if due > eval.now { due } else { eval.now + SLOW_RETRY }));
                    (version != *budget_version && has_room())
                        || (eval.now >= due && (denial.is_some() || retries.claim(pod)))
                }
            };
            if flags.disable_eviction && !is_sent {
                send(ClusterChange::DeletePod { pod: reference, owner, grace_seconds });
            } else if again {
                send(ClusterChange::Evict {
                    pod: reference,
                    owner,
                    budget_version: version,
                    grace_seconds,
                });
            }
        }
        // With `--fail-on-drain-error=false`, evict all the other pods before reporting the rejected
        // ones, so that they can shut down gracefully.
        let only_rejected_left = rejected.len() >= pods.must_be_gone.len();
        if let Some((pod, fault)) =
            rejected.first().filter(|_| eval.options().fail_on_drain_error() || only_rejected_left)
        {
            return Wait::blocked(format!("{} cannot be evicted", pod.name), &fault.message)
                .fix(verdict(pod, cluster, eval.now).fix)
                .because(Reason::Eviction)
                .hold(
                    Cause::Drain,
                    "Fix the cause of this error and retry, or skip this machine.",
                );
        }
        if !due.is_empty() {
            return eval.change_cluster(due);
        }
        let again = refused
            .iter()
            .map(|(_, at)| *at)
            .chain(delays.iter().filter_map(|wait| wait.recheck))
            .chain(pods.must_be_gone.iter().filter_map(|pod| flags.skips_wait_at(pod)))
            .min();
        let worst = retries
            .one_per_pdb(refused.iter().map(|(pod, _)| *pod))
            .map(|pod| self.refusal(pod))
            .max_by_key(|(prospect, _)| *prospect);
        let wait = match (worst, delays.pop()) {
            (Some((_, wait)), _) | (None, Some(wait)) => wait,
            _ if pods.must_be_gone.is_empty() => return Ok(()),
            _ => self.await_exits(node, pods),
        };
        Wait { recheck: again, ..wait }.stay()
    }

    /// Returns the reason not to ask for this pod's eviction yet, if there is one.
    fn delay(&self, pod: &Pod, node: &Node) -> Option<Wait> {
        let cluster = self.eval.cluster();
        let mut budgets = cluster.budgets_of(pod);
        match (budgets.next(), budgets.next()) {
            _ if let Some(wait) = self.await_job(pod, node) => Some(wait),
            _ if self.kubectl_flags().disable_eviction => self.keep_last_ready_pod(pod, node),
            // The API server rejects this eviction outright, but an operator may remove one of the PDBs.
            (Some(_), Some(_)) => Some(self.refusal(pod))
                .filter(|(prospect, _)| *prospect == EvictionOutlook::Waiting)
                .map(|(_, wait)| wait),
            // If a PDB requires at least one healthy pod, rely on the PDB to protect the last Ready pod.
            (Some(budget), None) if budget.required > 0 => None,
            _ => self.keep_last_ready_pod(pod, node),
        }
    }

    fn await_job(&self, pod: &Pod, node: &Node) -> Option<Wait> {
        let eval = self.eval;
        let risk = jobs::risk(pod, eval.cluster(), |other| eval.is_leaving(other))?;
        // The pod may be rollcage itself, which cannot finish before this drain does.
        let driver = eval.roll.driver_settings.driver.to_string();
        let account =
            driver.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'));
        let may_be_the_driver = risk == JobRisk::Unknown
            && account.is_none_or(|(namespace, _)| *namespace == *pod.name.namespace)
            && eval.is_own_node(self.machine_run.id());
        if risk == JobRisk::Restarts
            || may_be_the_driver
            || eval.roll.grants.evicts_jobs(node, eval.options())
        {
            return None;
        }
        Some(
            Wait::blocked(
                format!("{} is still running", pod.owner.as_ref()?),
                risk.describe(pod, false),
            )
            .because(Reason::JobRunning),
        )
    }

    /// Describes why the pod's eviction is refused.
    pub(super) fn refusal(&self, pod: &Pod) -> (EvictionOutlook, Wait) {
        let verdict = verdict(pod, self.eval.cluster(), self.eval.now);
        let (prospect, why, fix) = match self.machine_run.drain.evictions.get(&pod.uid) {
            Some(Eviction::Refused { denial: Some(why), .. }) => {
                (EvictionOutlook::Waiting, why.clone(), None)
            }
            _ if verdict.prospect == EvictionOutlook::Leaving => (
                verdict.prospect,
                "The API server refuses the eviction because of a PDB.".to_owned(),
                None,
            ),
            _ => (verdict.prospect, verdict.why, verdict.fix),
        };
        let yet = if prospect == EvictionOutlook::Never { "" } else { " yet" };
        (
            prospect,
            Wait::blocked(format!("{} cannot be evicted{yet}", pod.name), why)
                .fix(fix)
                .because(Reason::Eviction),
        )
    }

    fn await_exits(&self, node: &Node, pods: &DrainList) -> Wait {
        let wait =
            Wait::on(format!("{} to leave {}", count(pods.must_be_gone.len(), "pod"), node.name));
        let named = |pod: &&Pod| match list(&pod.finalizers, 3) {
            finalizers if finalizers.is_empty() => pod.name.to_string(),
            finalizers => format!("{} (it has the finalizer {finalizers})", pod.name),
        };
        let left = format!("Still there: {}.", list(pods.must_be_gone.iter().map(named), 3));
        match self.machine() {
            Some(machine) if machine.powered_off || node.silent => {
                let cloud = if machine.powered_off {
                    "off, so its drain can be skipped"
                } else {
                    &machine.state
                };
                let headline =
                    format!("the pods on {} cannot terminate without its kubelet", node.name);
                match machine.id.node_uid() {
                    Some(_) => Wait::blocked(headline, left),
                    None => Wait::blocked(
                        headline,
                        format!("The cloud shows the machine as {cloud}. {left}"),
                    ),
                }
            }
            _ => {
                let last = pods
                    .must_be_gone
                    .iter()
                    .filter_map(|pod| pod.gone_by)
                    .max()
                    .filter(|by| *by > self.eval.now);
                let grace = last.map(|by| {
                    format!(
                        " The last grace period ends in {}.",
                        span(by.duration_since(self.eval.now))
                    )
                });
                wait.detail(left + &grace.unwrap_or_default())
            }
        }
    }

    fn refuse_returning(&self, pod: &Pod, node: &Node) -> Flow {
        let listed =
            self.machine_run.drain.listed.as_ref().and_then(|owners| owners.get(&pod.owner));
        let evicted = self.machine_run.drain.evicted.get(&pod.owner).copied().unwrap_or(0);
        if evicted < listed.copied().unwrap_or(0) + RETURNS {
            return Ok(());
        }
        Wait::blocked(
            format!("{} keeps coming back to {}", pod.name, node.name),
            "After each eviction a new pod appears on the same Node. It either tolerates the cordon or sets nodeName.",
        )
        .hold(
            Cause::PodKeepsReturning,
            "Remove its toleration or nodeName and retry, name it in the setting leavePods, or skip this machine.",
        )
    }
}
