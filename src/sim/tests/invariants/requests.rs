//! Checks one request: its sender holds the lease, it is in the journal, it has the approvals that
//! it needs, and it destroys nothing that it should keep.

use jiff::{SignedDuration, Timestamp};

use super::{Inspected, InvariantChecker, ProcessId, destroys, process::View, takes};
use crate::{
    cluster::LEASE_SECONDS,
    fleet::{InstanceId, NodeMarker, Protection, Role},
    journal::{Log, latest_copy},
    roll::{Check, ClusterChange, Effect, Event, GroupChange, Record, Remedy, Stage},
    sim::{scenario::Image, state::State},
};

/// A request that destroys a machine must be sent within this time from the start of the read that
/// showed its Node empty.
const READ_LASTS: SignedDuration = SignedDuration::from_secs(8);

/// How long an event from a working watch takes to affect the driver's decisions.
const WATCH_TAKES: SignedDuration = SignedDuration::from_millis(10);

/// The Deployment that the fault search adds for `--keep-serving`.
pub const KEPT_SERVING: &str = "solo";

/// A request that has been sent.
pub struct Sent {
    pub effect: Effect,
    pub(super) left: Timestamp,
    /// What the sender had seen when it decided on the request.
    pub(super) view: View,
    pub(super) takes_a_healthy_machine: bool,
    /// The time of the data that the backend read just before it sent the request.
    pub(super) checked: Option<Timestamp>,
    inspected: Option<Inspected>,
    cloud_only: bool,
}

/// Returns true if the cluster copy has a record that matches `wanted`.
fn is_recorded(state: &State, wanted: impl Fn(&Record) -> bool) -> bool {
    count_recorded(state, wanted) > 0
}

fn count_recorded(state: &State, wanted: impl Fn(&Record) -> bool) -> usize {
    let mut found = 0;
    if let Some((origin, text)) = latest_copy(&state.config_maps) {
        let each = |record: Record, _| found += usize::from(wanted(&record));
        <Log>::default().catch_up(&origin, text.as_bytes(), each).unwrap();
    }
    found
}

/// Returns true if an override allows destroying the machine while it still has pods.
fn drain_is_overridden(state: &State, id: &InstanceId) -> bool {
    let is_off = state.machine(id).is_some_and(|(_, machine)| machine.powered_off);
    is_recorded(state, |record| match &record.event {
        Event::Remedied { remedy: Remedy::SkipDrain { instance }, .. } => {
            (is_off || state.has_unmatchable_node(id)) && instance == id
        }
        Event::Overridden { instance, check: Check::Evictions, .. } => {
            instance.as_ref() == Some(id)
        }
        _ => false,
    })
}

impl InvariantChecker {
    /// Checks a request at the moment when it is sent.
    pub fn depart(
        &mut self,
        state: &State,
        by: ProcessId,
        effect: Effect,
        checked: Option<Timestamp>,
    ) -> Sent {
        let process = &self.processes[by.0];
        let decided = process.decisions.get(&effect);
        let sent = Sent {
            left: state.now,
            view: decided
                .map_or(process.view(state.now, super::backend_of(state, &effect)), |each| {
                    each.view
                }),
            takes_a_healthy_machine: decided.is_none_or(|each| each.takes_a_healthy_machine),
            checked,
            inspected: destroys(&effect).and_then(|id| process.inspections.get(id)).cloned(),
            cloud_only: process.cloud_only,
            effect,
        };
        let mut breaches = Vec::new();
        let is_asked_for = matches!(&sent.effect, Effect::Cluster { change, .. } if self.heard.writes_since_pause.contains(change));
        if process.paused_at.is_some_and(|at| at < state.now) && !is_asked_for {
            breaches.push("it was sent while the roll was paused");
        }
        if !sent.cloud_only {
            breaches.extend(self.authority(state, by, &sent));
        }
        breaches.extend(self.consent(state, &sent.effect));
        breaches.extend(self.repetition(state, &sent));
        self.blame(&sent.effect, breaches);
        sent
    }

    fn authority(&self, state: &State, by: ProcessId, sent: &Sent) -> Vec<&'static str> {
        let mut breaches = Vec::new();
        let has_lease = self.lease.is_some_and(|(holder, written)| {
            holder == by && state.now.duration_since(written).as_secs() < LEASE_SECONDS.into()
        });
        if !has_lease {
            breaches.push("it was sent after its sender's lease had gone");
        }
        let change = match &sent.effect {
            Effect::Group { change, .. } => serde_json::to_string(change),
            Effect::Cluster { change, .. } => serde_json::to_string(change),
        };
        if latest_copy(&state.config_maps).is_none_or(|(_, text)| !text.contains(&change.unwrap()))
        {
            breaches.push("it is not recorded in the cluster copy");
        }
        let is_fresh = |read: &Inspected| state.now.duration_since(read.began) <= READ_LASTS;
        if destroys(&sent.effect).is_some() && !sent.inspected.as_ref().is_some_and(is_fresh) {
            breaches.push("it was sent with no fresh read of its Node");
        }
        let watched = self.processes[by.0].view(state.now, None).cluster - WATCH_TAKES;
        let shows_a_pod = |id: &InstanceId| {
            let node = state.node_of(id).filter(|_| !state.has_unmatchable_node(id));
            let mut pods = node.into_iter().flat_map(|node| state.pods_to_move(&node.name));
            pods.any(|pod| pod.since < Some(watched)) && !drain_is_overridden(state, id)
        };
        if destroys(&sent.effect).is_some_and(shows_a_pod) {
            breaches.push("it was sent although the watch showed a pod on its machine");
        }
        breaches
    }

    fn consent(&self, state: &State, effect: &Effect) -> Vec<&'static str> {
        let mut breaches = Vec::new();
        let (id, stage) = match (effect, takes(state, effect)) {
            (Effect::Cluster { change: ClusterChange::DeletePod { pod, .. }, .. }, _) => {
                let asked = Remedy::DeletePod { pod: pod.clone() };
                let is_it = |record: &Record| matches!(&record.event, Event::Remedied { remedy, .. } if *remedy == asked);
                breaches.extend((!is_recorded(state, is_it)).then_some("it bypassed a PDB"));
                return breaches;
            }
            (
                Effect::Group {
                    group,
                    change: GroupChange::UpgradePool { .. } | GroupChange::UpdateNodeGroup { .. },
                },
                _,
            ) => (group.name.as_ref().into(), Stage::Upgrade),
            (Effect::Cluster { .. }, Some(id)) => (id, Stage::Drain),
            (Effect::Group { .. }, Some(id)) => (id, Stage::Replace),
            (_, None) => return breaches,
        };
        if let Some((group, machine)) = state.machine(&id) {
            if machine.protection == Protection::On
                && !self.driver_settings.options.include_protected()
            {
                breaches.push("a protected machine was taken");
            }
            if self.accounts[&group.group.name].is_delegated {
                breaches.push("a machine that AKS or EKS updates was taken");
            }
        }
        if self.seconded.as_ref().is_some_and(|all| !all.contains(&(id, stage))) {
            breaches.push("no second person approved it");
        }
        breaches
    }

    fn repetition(&self, state: &State, sent: &Sent) -> Option<&'static str> {
        let Effect::Group { group, change } = &sent.effect else { return None };
        let id = destroys(&sent.effect)?;
        if self.owing_a_hold.contains(&group.name) {
            return Some("the roll continued after the cloud chose a machine to terminate");
        }
        let is_chosen = |record: &Record| matches!(&record.event, Event::Remedied { remedy: Remedy::RunAgain { instance }, .. } if instance == id);
        let runs = self.terminated.iter().filter(|(_, each)| each == id).count();
        let may_repeat = match sent.effect.runs_command() {
            true => runs <= count_recorded(state, is_chosen) || self.is_requested(state, id),
            false => {
                change.renews()
                    && (self.is_reimage_unconfirmable(state, id) || self.is_requested(state, id))
            }
        };
        (self.destroyed_at.contains_key(id) && !may_repeat).then_some("it was terminated twice")
    }

    /// Returns true if the driver cannot confirm that the machine was reimaged. Once Azure's reply
    /// is lost, only the machine's kubelet can show that.
    pub(super) fn is_reimage_unconfirmable(&self, state: &State, id: &InstanceId) -> bool {
        state.machine(id).is_some_and(|(group, machine)| {
            let skip_drain = Remedy::SkipDrain { instance: id.clone() };
            let had_no_known_node = is_recorded(
                state,
                |record| matches!(&record.event, Event::Remedied { remedy, .. } if *remedy == skip_drain),
            );
            let has_no_kubelet = had_no_known_node || self.driver_settings.cloud_only || group.spec.role == Role::Bastion || group.booted[id].1 == Image::NeverJoins;
            let answer_was_lost = self.accounts[&group.group.name].doubts.last() >= self.destroyed_at.get(id);
            machine.lifecycle.is_living() && has_no_kubelet && answer_was_lost
        })
    }

    /// Checks that `--keep-serving` evicts no Deployment's last Ready pod, and runs one extra pod at
    /// most.
    pub(super) fn gap_in_service(&self, state: &State, sent: &Sent) -> Option<&'static str> {
        let Effect::Cluster {
            change: change @ (ClusterChange::Evict { pod, .. } | ClusterChange::OrphanPod { pod }),
            ..
        } = &sent.effect
        else {
            return None;
        };
        let own = state.pods.get(&pod.uid).filter(|own| own.pod.is_serving())?;
        let index =
            own.workload.filter(|index| state.scenario.workloads[*index].name == KEPT_SERVING)?;
        let mut others =
            state.pods_of(index).filter(|other| other.uid != pod.uid && !other.deleting);
        if matches!(change, ClusterChange::OrphanPod { .. }) {
            return others.any(|other| other.orphaned).then_some("it started a second extra pod");
        }
        let is_accepted = || {
            is_recorded(state, |record| {
                matches!(
                    record.event,
                    Event::Remedied { remedy: Remedy::AcceptDowntime { .. }, .. }
                )
            })
        };
        let was_hidden = self
            .accounts
            .values()
            .any(|account| account.was_disturbed_since(sent.view.cluster.min(sent.left)));
        (!others.any(|other| other.ready) && !was_hidden && !is_accepted())
            .then_some("it evicted the last Ready pod")
    }

    /// Checks, just before a request takes effect, that it destroys no machine that still has pods.
    pub(super) fn harm_to_workloads(&self, state: &State, sent: &Sent) -> Vec<&'static str> {
        let id = destroys(&sent.effect).filter(|_| !sent.cloud_only);
        let Some((id, node)) = id.and_then(|id| Some((id, state.node_of(id)?))) else {
            return Vec::new();
        };
        let read = sent.inspected.as_ref();
        // The sender is not blamed for a Node that registered after its read, or for a pod that
        // arrived after it despite the cordon.
        if read.is_some_and(|read| !read.had_node) {
            return Vec::new();
        }
        if read.is_some_and(|read| !read.showed_node) {
            if drain_is_overridden(state, id) {
                return Vec::new();
            }
            return vec!["its Node was not matched, and it was destroyed with no drain"];
        }
        let came_later = |uid| {
            read.is_some_and(|read| !read.pods.contains(uid))
                && state.pods[uid].workload.is_some_and(|index| state.pins.contains_key(&index))
        };
        let is_occupied = state.pods_to_move(&node.name).any(|pod| !came_later(&pod.uid));
        if !node.has(NodeMarker::Cordon) || (is_occupied && !drain_is_overridden(state, id)) {
            return vec!["it was destroyed under a workload"];
        }
        Vec::new()
    }
}
