//! The invariants, judged from the simulated world at the instant of each write.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::{
    fleet::{Fault, Group, InstanceId, Lifecycle, Mark, NodeUid, Person, Role},
    journal::latest_copy,
    roll::{Allowance, Change, CloudChange, ClusterChange, Effect, Goal, Scope, Shift},
    sim::{machines::SimGroup, scenario::Image, state::State},
};

type Trigger = Box<dyn FnMut(&mut State, &Effect) + Send>;

pub struct Referee {
    pub rng: fastrand::Rng,
    pub fault_rate: f64,
    pub disk_full: bool,
    pub api_is_away: bool,
    /// Writes that begin with these words are rejected.
    pub failing: Option<(&'static str, Fault)>,
    /// Watches deliver nothing until then.
    pub stalled_until: Timestamp,
    pub trigger: Trigger,
    pub writes: Vec<(Timestamp, Effect)>,
    pub terminated: Vec<(String, InstanceId)>,
    pub inspected: BTreeMap<InstanceId, Timestamp>,
    /// The most machines of one group that were cordoned or awaiting a replacement at once.
    pub most_out: u32,
    /// Per group, machines that others added or removed. Each excuses being off by one.
    pub disturbances: BTreeMap<String, u32>,
    pub breaches: Vec<String>,
    found: BTreeMap<String, Found>,
    found_marks: BTreeSet<(NodeUid, Mark)>,
    shift: Shift,
    goal: Goal,
}

struct Found {
    group: Group,
    serving: u32,
    allowance: Allowance,
}

fn is_healthy(state: &State, group: &SimGroup, id: &InstanceId) -> bool {
    let running = group
        .group
        .instance(id)
        .is_some_and(|each| matches!(each.lifecycle, Lifecycle::InService | Lifecycle::Detached));
    running
        && (group.spec.role == Role::Bastion
            || state.node_of(id).is_some_and(|node| node.is_ready()))
}

impl Referee {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(seed),
            fault_rate: 0.0,
            disk_full: false,
            api_is_away: false,

            failing: None,
            stalled_until: Timestamp::UNIX_EPOCH,
            trigger: Box::new(|_, _| ()),
            writes: Vec::new(),
            terminated: Vec::new(),
            inspected: BTreeMap::new(),
            most_out: 0,
            disturbances: BTreeMap::new(),
            breaches: Vec::new(),
            found: BTreeMap::new(),
            found_marks: BTreeSet::new(),
            shift: Shift::default(),
            goal: Goal::Update,
        }
    }

    /// Notes the world as it is before the first session.
    pub fn take_stock(&mut self, state: &State, shift: &Shift, scope: &Scope) {
        if !self.found.is_empty() {
            return;
        }
        (self.shift, self.goal) = (shift.clone(), scope.goal.clone());
        self.found_marks = state
            .nodes
            .values()
            .flat_map(|node| node.marks.iter().map(|mark| (node.uid.clone(), *mark)))
            .collect();
        for group in &state.groups {
            let asked =
                shift.options.pace(&group.group.name).allowance(group.group.instances.len() as u32);
            let allowance = match group.spec.role {
                Role::ControlPlane => Allowance { surge: 0, unavailable: 1 },
                _ if shift.cloud_only => {
                    Allowance { surge: 0, unavailable: asked.unavailable.max(1) }
                }
                _ => asked,
            };
            let serving = self
                .serving(state, group)
                .map(|id| group.group.instance(id).unwrap().weight)
                .sum::<u32>()
                .min(group.group.target);
            self.found.insert(
                group.spec.name.clone(),
                Found { group: group.group.clone(), serving, allowance },
            );
        }
    }

    pub fn allow_surge(&mut self, group: &str, surge: u32) {
        let allowance = &mut self.found.get_mut(group).unwrap().allowance;
        allowance.surge = allowance.surge.max(surge);
    }

    fn serving<'a>(
        &'a self,
        state: &'a State,
        group: &'a SimGroup,
    ) -> impl Iterator<Item = &'a InstanceId> {
        let cordoned = |id| {
            state.node_of(id).is_some_and(|node| {
                node.has(Mark::Cordon)
                    && !self.found_marks.contains(&(node.uid.clone(), Mark::Cordon))
            })
        };
        let in_service = move |id| {
            group.group.instance(id).is_some_and(|each| each.lifecycle == Lifecycle::InService)
        };
        let ids = group.group.instances.iter().map(|each| &each.id);
        ids.filter(move |id| {
            if self.shift.cloud_only {
                in_service(id)
            } else {
                is_healthy(state, group, id) && !cordoned(id)
            }
        })
    }

    /// Makes the write, and judges it.
    pub fn witness(
        &mut self,
        state: &mut State,
        by: &Person,
        effect: &Effect,
    ) -> Result<Change, Fault> {
        if let Some((words, fault)) = &self.failing
            && effect.to_string().starts_with(words)
        {
            return Err(fault.clone());
        }
        let taken = match effect {
            Effect::Cloud { change: CloudChange::Terminate { instance, .. }, .. } => {
                Some(instance.clone())
            }
            Effect::Cluster {
                change: ClusterChange::Mark { node, mark: Mark::Cordon }, ..
            } => state.nodes.get(&node.name).and_then(|node| node.instance.clone()),
            _ => None,
        };
        let mut breaches = self.before(state, by, effect);
        let was_serving = taken.filter(|id| {
            state
                .machine(id)
                .is_some_and(|(group, _)| self.serving(state, group).any(|each| each == id))
        });
        let culled =
            |state: &State| state.groups.iter().map(|group| group.culled.len()).sum::<usize>();
        let culled_before = culled(state);
        let result = match effect {
            Effect::Cloud { group, change } => state.change_group(group, change),
            Effect::Cluster { change, .. } => state.change_cluster(change),
        };
        state.reconcile();
        if culled(state) > culled_before && self.disturbances.is_empty() {
            breaches.push("the cloud chose a victim");
        }
        if let Some((group, _)) = was_serving.as_ref().and_then(|id| state.machine(id)) {
            breaches.extend(self.after_taking(state, group, was_serving.as_ref().unwrap()));
        }
        for group in &state.groups {
            let (found, slack) = (
                &self.found[&group.spec.name],
                self.disturbances.get(&group.spec.name).copied().unwrap_or(0),
            );
            let detached = |group: &Group| {
                group.instances.iter().filter(|each| each.lifecycle == Lifecycle::Detached).count()
                    as u32
            };
            let heaviest = found.group.instances.iter().map(|each| each.weight).max().unwrap_or(1);
            if !group.spec.is_pool()
                && group.group.target + detached(&group.group)
                    > found.group.target
                        + (found.allowance.surge * heaviest).max(detached(&found.group))
                        + slack
            {
                breaches.push("maxSurge was exceeded");
            }
        }
        if let (
            Effect::Cloud {
                group,
                change: CloudChange::Terminate { instance, .. } | CloudChange::Reimage { instance },
            },
            Ok(_),
        ) = (effect, &result)
        {
            self.terminated.push((group.name.to_string(), instance.clone()));
        }
        self.breaches.extend(breaches.into_iter().map(|breach| format!("{effect}: {breach}")));
        self.writes.push((state.now, effect.clone()));
        (self.trigger)(state, effect);
        result
    }

    fn before(&self, state: &State, by: &Person, effect: &Effect) -> Vec<&'static str> {
        let mut breaches = Vec::new();
        if self.shift.cloud_only {
            return breaches;
        }
        if state
            .lease
            .as_ref()
            .and_then(|lease| lease.holder.as_ref())
            .is_none_or(|holder| holder.person != *by)
        {
            breaches.push("the writer does not hold the lease");
        }
        let change = match effect {
            Effect::Cloud { change, .. } => serde_json::to_string(change),
            Effect::Cluster { change, .. } => serde_json::to_string(change),
        };
        if latest_copy(&state.documents)
            .is_none_or(|(_, journal)| journal.rfind(&change.unwrap()).is_none())
        {
            breaches.push("its intent is not in the cluster");
        }
        if let Effect::Cloud {
            change:
                change @ (CloudChange::Terminate { instance, .. }
                | CloudChange::ApplyModel { instance }
                | CloudChange::Reimage { instance }),
            ..
        } = effect
        {
            let occupied = |node: &crate::fleet::Node| {
                let moves = |pod: &crate::fleet::Pod| {
                    !pod.mirror && !pod.owner.as_ref().is_some_and(|owner| owner.is_daemon_set())
                };
                !node.has(Mark::Cordon)
                    || (state.pods_on(&node.name).any(moves)
                        && self.shift.options.fail_on_drain_error())
            };
            // One that registers between the read and the call has had no time to get a pod.
            if state.node_of(instance).is_some_and(|node| {
                occupied(node)
                    && !state.machine(instance).is_some_and(|(_, each)| each.powered_off)
                    && (node.is_ready() || state.pods_on(&node.name).any(|pod| pod.ready))
            }) {
                breaches.push("it was destroyed under a workload");
            }
            // Only a kubelet can show that a reimage took place.
            let is_mute = change.renews()
                && state.machine(instance).is_some_and(|(group, _)| {
                    group.spec.image != Image::Good || group.spec.role == Role::Bastion
                });
            if self.terminated.iter().any(|(_, id)| id == instance) && !is_mute {
                breaches.push("it was terminated twice");
            }
        }
        breaches
    }

    /// A machine that was serving has just left service by our hand.
    fn after_taking(
        &mut self,
        state: &State,
        group: &SimGroup,
        id: &InstanceId,
    ) -> Vec<&'static str> {
        let (found, slack) = (
            &self.found[&group.spec.name],
            self.disturbances.get(&group.spec.name).copied().unwrap_or(0),
        );
        let serving: u32 =
            self.serving(state, group).map(|id| group.group.instance(id).unwrap().weight).sum();
        let out = found.serving.saturating_sub(serving);
        let mut breaches = Vec::new();
        if self.goal == Goal::DeleteGroup {
            return breaches;
        }
        if out > found.allowance.unavailable + slack {
            breaches.push(if group.spec.role == Role::ControlPlane {
                "quorum was put at risk"
            } else {
                "maxUnavailable was exceeded"
            });
        }
        let proven = group.booted.iter().any(|(each, (version, _))| {
            *version == group.spec.version
                && (self.shift.cloud_only || is_healthy(state, group, each))
        });
        let goes_alone = found.allowance.surge == 0
            || found.group.instances.iter().any(|each| each.lifecycle == Lifecycle::Detached);
        let is_old = group.booted[id].0 != group.spec.version
            && found.group.instance(id).is_some_and(|was| was.lifecycle != Lifecycle::Warm);
        if is_old && !proven && slack == 0 && (out > 1 || !goes_alone) {
            breaches.push("no canary went first");
        }
        self.most_out = self.most_out.max(out);
        breaches
    }

    /// What differs from how the world was found, other than the machines.
    pub fn traces(&self, state: &State) -> Vec<String> {
        let living = state.nodes.values().filter(|node| {
            node.instance
                .as_ref()
                .and_then(|id| state.machine(id))
                .is_some_and(|(_, each)| each.lifecycle.is_living())
        });
        let mut traces = Vec::new();
        for (node, mark) in living.flat_map(|node| {
            [Mark::Cordon, Mark::SoftTaint, Mark::BalancerExclusion, Mark::ScaleDownShield]
                .map(|mark| (node, mark))
        }) {
            if node.has(mark) != self.found_marks.contains(&(node.uid.clone(), mark)) {
                traces.push(format!("the {mark} of {} is not as found", node.name));
            }
        }
        for SimGroup { group, spec, targets, .. } in &state.groups {
            let (found, disturbed) =
                (&self.found[&spec.name].group, self.disturbances.contains_key(&spec.name));
            let sizes = |group: &Group| (group.min, group.target, group.max);
            let loose = group.instances.iter().any(|each| {
                each.lifecycle == Lifecycle::Detached
                    && found.instance(&each.id).is_none_or(|was| was.lifecycle != each.lifecycle)
            });
            let unlisted = group.members().any(|each| {
                state.node_of(&each.id).is_some_and(|node| node.is_ready())
                    && !targets.contains_key(&each.id)
            });
            if (sizes(group) != sizes(found) && !disturbed)
                || group.suspended != found.suspended
                || loose
                || (unlisted && spec.balancer.is_some())
            {
                traces.push(format!("{} is not as found: {group:?}", spec.name));
            }
        }
        traces
    }
}
