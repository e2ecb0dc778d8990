//! Clean-up: undoing this roll's temporary changes, without touching anyone else's.

use std::{cell::LazyCell, collections::BTreeSet};

use foldhash::HashMap;

use super::{
    Evaluation, Flow, GroupRules, NextAction, ReadRequest, Wait, need, record,
    writes::{BATCH, LAG},
};
use crate::{
    fleet::{Drift, Instance, InstanceId, Lifecycle, NodeMarker, Process},
    roll::{
        Cause, ClusterChange, Effect, Event, Goal, GroupChange, Limit, MachineResult, MachineRun,
        SelectedMachine, Slot, selection::off_limits,
    },
};

impl Evaluation<'_> {
    pub(super) fn remove_markers(
        &self,
        released: impl Fn(&InstanceId, NodeMarker) -> bool,
    ) -> Flow {
        // A requested machine keeps its cordon while its group cleans up and starts again.
        let is_kept = |id: &InstanceId, marker| {
            marker == NodeMarker::Cordon
                && self.requested_and_untaken().any(|requested| requested == id)
        };
        let ours = self.roll.cluster_changes.markers.iter().filter(|((_, marker), marked)| {
            released(&marked.instance, *marker) && !is_kept(&marked.instance, *marker)
        });
        // Do not remove a marker while a write that adds one is in flight. That write could take
        // effect after the removal.
        let busy = |instance: &InstanceId| {
            self.roll.writes.intents.values().any(|intent| {
                matches!(&intent.effect, Effect::Cluster { instance: each, change: ClusterChange::AddMarker { .. } } if each == instance)
            })
        };
        let ours: Vec<_> = ours.take(BATCH).collect();
        if ours.is_empty() {
            return Ok(());
        }
        self.change_cluster(ours.into_iter().filter(|(_, marked)| !busy(&marked.instance)).map(
            |((node, marker), marked)| Effect::Cluster {
                instance: marked.instance.clone(),
                change: ClusterChange::RemoveMarker { node: node.clone(), marker: *marker },
            },
        ))
    }
}

impl GroupRules<'_> {
    /// Undoes the temporary changes for machines that have left the roll, whether they were
    /// replaced or skipped.
    pub(super) fn undo_for_departed(&self) -> Flow {
        let Self { eval, run, group, .. } = *self;
        self.delete_dead_nodes()?;
        let kept = !eval.options().drains_and_terminates(run.name()) && !run.dropped;
        let stays = |id: &InstanceId| {
            group.living(id).is_some() && !run.is_due(id) && !run.has_terminated(id)
        };
        let left = eval.roll.skipped.iter().map(|left| &left.instance);
        // An updated machine may be skipped in Validate, before it has been uncordoned.
        let given_up = run
            .closed()
            .filter(|machine_run| !machine_run.is_done() || machine_run.by_command().is_some())
            .map(|machine_run| machine_run.id());
        let released: BTreeSet<_> = left.chain(given_up).collect();
        eval.remove_markers(|id, marker| match marker {
            NodeMarker::ScaleDownDisabled => {
                stays(id) && !self.surge_machines().any(|surge| surge == id)
            }
            // Karpenter must not start on a skipped machine while the group's others are rolled.
            NodeMarker::DoNotDisrupt => false,
            // A deferred or parked machine will still be drained, so keep the taint that makes pods
            // avoid it.
            NodeMarker::SoftTaint if run.is_set_aside(id) => false,
            _ => !kept && released.contains(id) && stays(id),
        })?;
        eval.undo_extra_pods()?;
        // Attach a detached machine that is staying. Its replacement then counts as ordinary surge,
        // which the roll uses for the next machine or removes.
        let mut loose =
            run.to_undo.detached.iter().filter(|id| stays(id)).filter_map(|id| group.living(id));
        if let Some(machine) = loose.find(|each| each.lifecycle == Lifecycle::Detached) {
            if machine.busy {
                let wait = Wait::on(format!(
                    "{} to finish detaching, so that it can be attached again",
                    machine.id
                ));
                let remedy = "Check the group's activity. Retry to wait longer.";
                return eval.limit(
                    wait.stay(),
                    run.since,
                    eval.options().validation_timeout(),
                    Cause::GroupUnfit,
                    remedy,
                );
            }
            self.raise_maximum(machine.weight)?;
            return self.change(GroupChange::Attach {
                instance: machine.id.clone(),
                weight: machine.weight,
            });
        }
        match run.to_undo.deregistered.iter().find(|(id, _)| stays(id)) {
            Some((instance, balancer)) => self.change(GroupChange::Register {
                instance: instance.clone(),
                balancer: balancer.clone(),
            }),
            None => Ok(()),
        }
    }

    /// Deletes the Nodes of terminated machines. Otherwise such a Node still reports Ready, and a
    /// new machine with the same name inherits its cordon.
    pub(super) fn delete_dead_nodes(&self) -> Flow {
        let Self { eval, run, group, .. } = *self;
        // Karpenter deletes its own Nodes.
        if group.node_pool.is_some() {
            return Ok(());
        }
        let is_off =
            |id| group.instance(id).is_none_or(|each| each.lifecycle == Lifecycle::Terminating);
        let terminated = run
            .machine_runs
            .iter()
            .chain(run.closed())
            .filter(|machine_run| machine_run.terminated_at().is_some());
        // On Azure, a Node can be matched to its machine only while the cloud lists that machine.
        // After that, use the roll's markers, which record both the Node and the machine.
        let by_marker = LazyCell::new(|| {
            let without_machine: HashMap<_, _> =
                eval.cluster().nodes_without_machine().map(|node| (&node.name, node)).collect();
            if without_machine.is_empty() {
                return HashMap::default();
            }
            let markers = eval.roll.cluster_changes.markers.iter();
            let nodes = markers.filter_map(|((node, _), marked)| {
                let found = *without_machine.get(&node.name)?;
                (found.uid == node.uid).then_some((&marked.instance, found))
            });
            nodes.collect()
        });
        let marked = |id| by_marker.get(id).copied();
        let mut deletions = terminated
            .filter_map(|machine_run| {
                Some((
                    machine_run.id(),
                    eval.cluster()
                        .node_of(machine_run.id())
                        .or_else(|| marked(machine_run.id()))?,
                ))
            })
            .filter(|(id, node)| {
                is_off(id) && !eval.roll.cluster_changes.deleted_nodes.contains(&node.uid)
            })
            .map(|(id, node)| Effect::Cluster {
                instance: id.clone(),
                change: ClusterChange::DeleteNode { node: node.reference() },
            })
            .peekable();
        if deletions.peek().is_some() { eval.change_cluster(deletions) } else { Ok(()) }
    }

    /// Cleans up the group and ends it. Call it once no machine run is in progress or left to
    /// start.
    pub(super) fn close(&self) -> Flow {
        let Self { eval, run, group, .. } = *self;
        if eval.options().drains_and_terminates(run.name()) || run.dropped {
            // A machine under a lifecycle hook is still running, and must stay cordoned.
            let hooked = |id: &InstanceId| {
                run.has_terminated(id)
                    && group.instance(id).is_some_and(|each| each.lifecycle == Lifecycle::Leaving)
            };
            eval.remove_markers(|id, marker| {
                run.machines.known.contains(id) && !hooked(id) && marker != NodeMarker::DoNotDisrupt
            })?;
        } else {
            self.soft_taint()?;
        }
        eval.undo_extra_pods()?;
        self.give_back_surge()?;
        // Only now, so that Karpenter does not move pods to a surge machine that is about to go.
        self.lift_fence()?;
        if run.selection.sibling.is_some() {
            return self.close_handover();
        }
        // If a parked group has uneven zones, leave rebalancing suspended. The roll evens out the
        // zones and resumes rebalancing in the next window.
        let postpones_rebalancing = !run.queue.parked.is_empty() && group.overfull_zone().is_some();
        if !postpones_rebalancing {
            self.even_out_zones()?;
        }
        self.delete_group()?;
        self.restore_limits()?;
        self.forget_boots()?;
        let mut lifted = run
            .to_undo
            .suspended
            .iter()
            .filter(|process| !(postpones_rebalancing && **process == Process::ZoneRebalance));
        lifted.try_for_each(|process| self.resume(*process))?;
        record(Event::GroupEnded { group: run.name().clone() })
    }

    /// Deletes the boot records of machines that no longer exist, so that the records do not pile
    /// up.
    fn forget_boots(&self) -> Flow {
        let Self { eval, group, .. } = *self;
        let mut gone = eval.cluster().boots.keys().filter(|id| {
            group.once_had(id) && eval.roll.cluster_changes.boots_written.get(id) != Some(&None)
        });
        match gone.next() {
            Some(id) => eval.change_cluster([Effect::Cluster {
                instance: id.clone(),
                change: ClusterChange::RecordBoot { instance: id.clone(), record: None },
            }]),
            None => Ok(()),
        }
    }

    /// Resumes the process if this roll suspended it and it is still suspended.
    pub(super) fn resume(&self, process: Process) -> Flow {
        // A budget that someone has removed leaves rollcage's annotation behind.
        let has_trace = self.group.suspended.contains(&process) || process == Process::Disruption;
        if self.suspended_by_roll().contains(&process) && has_trace {
            return self.change(GroupChange::Resume { process });
        }
        Ok(())
    }

    /// Lowers the target size by up to `units`, but only by capacity that has not been launched
    /// yet.
    pub(super) fn cancel_launches(&self, units: u32) -> Flow {
        let group = self.group;
        if !group.capabilities.has_target() {
            return Ok(());
        }
        let can_stop_launches = group.capabilities.can_suspend(Process::Launch);
        // Some groups cannot suspend launches. If this roll's surge machines already exist, any
        // machines that are still missing were requested by someone else. They may be running by
        // the time this write takes effect, so do not cancel them.
        let launched = if can_stop_launches { 0 } else { self.unassigned_surge().count() as u32 };
        let floor = group.target.saturating_sub(units.saturating_sub(launched)).max(group.floor());
        // Do not lower the target size so far that the group would terminate a running machine.
        let lightest = group.members().map(|each| each.weight).min().unwrap_or(1);
        let to = floor.max((group.capacity() + 1).saturating_sub(lightest));
        if to < group.target {
            // Suspend launches first. If a machine launched between the read and the write, the
            // group would be too large and would terminate some machine without a drain.
            if can_stop_launches && !group.suspended.contains(&Process::Launch) {
                return self.change(GroupChange::Suspend { process: Process::Launch });
            }
            self.await_launches()?;
            return self.change(GroupChange::Resize { from: group.target, to });
        }
        // Removing a surge machine takes a while, and the group must be able to replace failed
        // machines during that time.
        self.resume(Process::Launch)
    }

    /// A group that has just been resized may still be launching. If launches cannot be suspended,
    /// lowering its target now could make it remove a machine of its own choice, with no drain.
    fn await_launches(&self) -> Flow {
        let Self { eval, run, group, read, .. } = *self;
        let written = run.writes.last.iter().map(|(_, at)| *at);
        let until = written.fold(run.since.max(run.waits_from), Ord::max) + LAG;
        match () {
            () if group.capabilities.can_suspend(Process::Launch) || read.began >= until => Ok(()),
            () if eval.now >= until => need(NextAction::Read(ReadRequest::Groups(read.value))),
            () => Wait::on(format!("{} to show any launch in progress", run.name()))
                .until(until)
                .stay(),
        }
    }

    fn give_back_surge(&self) -> Flow {
        let Self { run, group, .. } = *self;
        if run.capacity.surplus == 0 {
            return Ok(());
        }
        let floor = group.target.saturating_sub(run.capacity.surplus).max(group.floor());
        self.growing().cancel_launches(run.capacity.surplus)?;
        // A warm pool machine that was deferred may have become one of this roll's surge machines
        // since.
        let is_settled = |machine_run: &MachineRun| {
            machine_run.result.as_ref().is_some_and(|result| {
                *result != MachineResult::Deferred || machine_run.slot != Slot::Warm
            })
        };
        let ours = group.members().filter(|each| {
            run.machines.launched.contains(&each.id)
                && self.may_be_ours(each)
                && !run.machine_runs_of(&each.id).any(is_settled)
        });
        let fits = ours.filter(|each| each.weight <= group.target.saturating_sub(floor));
        match fits.min_by_key(|each| {
            (self.is_serving(each), !run.machines.unassigned_surge.contains(&each.id))
        }) {
            Some(machine) => self.give_back(machine, "surge that is no longer needed"),
            None => {
                record(Event::SurgeKept { group: run.name().clone(), units: run.capacity.surplus })
            }
        }
    }

    /// Replaces one more machine if this roll left the zones uneven. Otherwise the cloud would
    /// rebalance them by terminating a machine without draining it.
    fn even_out_zones(&self) -> Flow {
        let Self { eval, run, group, .. } = *self;
        let must_rebalance =
            run.to_undo.was_balanced && run.to_undo.suspended.contains(&Process::ZoneRebalance);
        let Some(zone) = group.overfull_zone().filter(|_| must_rebalance) else { return Ok(()) };
        let may_replace = !run.to_undo.was_added_to
            && !run.dropped
            && !run.to_undo.suspended.contains(&Process::Launch)
            && !eval.roll.scope.goal.removes()
            && eval.options().drains_and_terminates(run.name());
        let movable = |each: &&Instance| {
            each.zone == zone
                && each.drift == Drift::UpToDate
                && !run.has_closed(&each.id)
                && off_limits(each, eval.cluster(), &eval.roll.driver_settings).is_none()
        };
        // The pods on this machine move a second time, so take the machine with the fewest.
        let pods = |each: &&Instance| {
            eval.cluster().node_of(&each.id).map(|node| eval.cluster().pods_on(&node.name).count())
        };
        let Some(machine) =
            group.members().filter(movable).min_by_key(pods).filter(|_| may_replace)
        else {
            return record(Event::ZonesLeftUneven {
                group: run.name().clone(),
                zone: zone.to_owned(),
            });
        };
        let reason = format!("zone {zone} has two machines more than another");
        let selected =
            SelectedMachine::of(group, machine, eval.cluster(), &eval.roll.driver_settings, reason);
        record(Event::Added { group: run.name().clone(), selected })
    }

    fn delete_group(&self) -> Flow {
        let Self { eval, run, group, .. } = *self;
        if eval.roll.scope.goal != Goal::DeleteGroup || run.dropped || !eval.roll.skipped.is_empty()
        {
            return Ok(());
        }
        if group.floor() > 0 {
            return self.change(GroupChange::SetLimit {
                limit: Limit::Min,
                from: group.min,
                to: 0,
            });
        }
        // Deleting the group also deletes its warm pool. No other machine may still be running.
        let running =
            |each: &&Instance| !matches!(each.lifecycle, Lifecycle::Warm | Lifecycle::Terminating);
        match group.instances.iter().find(running) {
            None if group.target > 0 => {
                self.change(GroupChange::Resize { from: group.target, to: 0 })
            }
            None => self.change(GroupChange::DeleteGroup),
            Some(machine) => {
                let wait = Wait::on(format!("{} to leave {}", machine.id, run.name()))
                    .detail(format!("The cloud shows it as {}.", machine.state));
                let remedy = "Complete its lifecycle hook or remove it, then retry.";
                eval.limit(
                    wait.stay(),
                    run.since,
                    eval.options().validation_timeout(),
                    Cause::GroupUnfit,
                    remedy,
                )
            }
        }
    }

    /// Restores the group's minimum and maximum size. Each is restored only if it still has the
    /// value that this roll wrote, and if restoring it would not launch or terminate a machine.
    fn restore_limits(&self) -> Flow {
        let Self { run, group, .. } = *self;
        for (limit, (original, written)) in
            run.to_undo.limits.iter().map(|(limit, values)| (*limit, *values))
        {
            let (word, current, fits) = match limit {
                Limit::Max => ("maximum", group.max, original >= group.target.max(group.min)),
                Limit::Min => ("minimum", group.min, original <= group.target),
            };
            if current == written && fits {
                return self.change(GroupChange::SetLimit { limit, from: written, to: original });
            } else if current == written {
                let why = format!(
                    "the {word} stays {written}, because the original {original} would not allow the target size of {}",
                    group.target
                );
                return record(Event::LimitKept { group: run.name().clone(), why });
            }
        }
        Ok(())
    }
}
