//! Applies a journal record to the state of a roll. A running roll and a resume use the same code.

use jiff::Timestamp;

use super::{
    Baseline, CLOCK_SKEW, GroupPhase, GroupRun, HookRun, HookStatus, InPlaceState, MachineRun,
    Replacement, Roll, Span, StageProgress, WRITE_SHOWS_WITHIN, Work,
};
use crate::{
    fleet::{Fault, FaultKind, GroupName, InstanceId, Process},
    roll::{DriverSettings, Event, Hold, Outcome, Record, Slot, Stage},
};

impl Roll {
    pub fn apply(&mut self, record: &Record) {
        let now = record.at;
        self.seq = record.seq;
        match &record.event {
            Event::Started { roll, cluster, scope, selection, driver_settings } => {
                *self = Self {
                    id: roll.clone(),
                    cluster: cluster.clone(),
                    started: now,
                    seq: record.seq,
                    scope: (**scope).clone(),
                    driver_settings: (**driver_settings).clone(),
                    groups: selection
                        .groups
                        .iter()
                        .map(|each| {
                            GroupRun::new(each.clone(), now).narrow(!scope.filter.is_empty())
                        })
                        .collect(),
                    skipped: selection.left.clone(),
                    not_included: selection.not_included.clone(),
                    clock_from: now,
                    baseline: Baseline {
                        skipped: selection.left.len(),
                        already_unready: selection.already_unready.iter().cloned().collect(),
                        timings: selection.timings.clone(),
                        control_plane_size: selection.control_plane_size,
                        etcd_members: selection.etcd_members,
                    },
                    ..Self::default()
                };
            }
            Event::DriverChanged { driver_settings } => self.change_driver(driver_settings, now),
            Event::Stopped { reason } => self.stopped = Some(reason.clone()),
            Event::ModeChanged { mode, .. } => self.driver_settings.mode = *mode,
            Event::Paused { by } => self.pause(by),
            Event::PauseScheduled { by } => self.schedule_pause(by),
            Event::PauseCancelled { .. } => self.pause_scheduled_by = None,
            Event::PauseReached { by } => {
                self.pause_scheduled_by = None;
                self.pause(by);
            }
            Event::Resumed { .. } => {
                self.paused_by = None;
                self.clock_from = now;
                self.groups.iter_mut().for_each(|run| run.waits_from = now);
                self.open_machine_runs()
                    .for_each(|machine_run| machine_run.progress.clean_since = None);
            }
            Event::Noted { .. }
            | Event::ReasonGiven { .. }
            | Event::ControlKept { .. }
            | Event::DrainOverridden { .. } => {}
            Event::Requested { request, groups, options, cordoned, control_plane_size, .. } => {
                self.add_request(*request, groups, options.as_deref(), now);
                self.adopt_cordons(cordoned);
                self.baseline.control_plane_size =
                    self.baseline.control_plane_size.or(*control_plane_size);
            }
            Event::RequestRefused { request, why, .. } => {
                self.requests.answers.insert(*request, Err(why.clone()));
            }
            Event::UpdateSeen { instance } => self.note_update(instance, now),
            Event::Approved { instance, stage, rest, losses, .. } => {
                self.with_machine_run(instance, |machine_run| {
                    machine_run.approvals.approved_losses = losses.clone();
                    machine_run.approvals.approved = Some(*stage);
                    machine_run.approvals.confirmed |= *rest;
                    machine_run.progress.since = now;
                })
            }
            Event::Seconded { instance, stage, losses, .. } => {
                self.with_machine_run(instance, |machine_run| {
                    machine_run.approvals.seconded_losses = losses.clone();
                    machine_run.approvals.seconded = Some(*stage);
                    machine_run.progress.since = now;
                })
            }
            Event::Held { hold } => self.hold(hold),
            Event::Retried { .. } => self.clear_hold(now),
            Event::Skipped { group, instance, by } => {
                self.skip_machines(group, instance.as_ref(), &format!("skipped by {by}"));
                let answers = |hold: &Hold| {
                    hold.group.as_ref() == Some(group)
                        && (instance.is_none() || hold.instance == *instance)
                };
                if self.hold.as_ref().is_some_and(answers) {
                    self.clear_hold(now);
                }
            }
            Event::BroughtBack { group, selected, .. } => self.bring_back(group, selected),
            Event::Reordered { group, instance, direction, .. } => {
                self.reorder(group, instance.as_ref(), *direction)
            }
            Event::SurgeChanged { group, surge, .. } => {
                self.with_group(group, |run| run.set_surge(*surge))
            }
            Event::PodMovesSeen { instance, pod_moves } => {
                let machine_runs =
                    self.open_machine_runs().filter(|machine_run| machine_run.id() == instance);
                machine_runs.for_each(|machine_run| machine_run.drain.pod_moves.absorb(pod_moves));
            }
            Event::AbortRequested { by } => {
                self.aborting = true;
                (self.paused_by, self.pause_scheduled_by) = (None, None);
                self.groups.iter_mut().for_each(|run| run.waits_from = now);
                self.clear_hold(now);
                for name in self.groups.iter().map(|run| run.name().clone()).collect::<Vec<_>>() {
                    self.skip_machines(&name, None, &format!("aborted by {by}"));
                }
            }
            Event::Overridden { group, instance, check, .. } => match instance {
                Some(instance) => self.with_machine_run(instance, |machine_run| {
                    machine_run.progress.waived.insert(*check);
                    machine_run.progress.since = now;
                }),
                None => self.with_group(group, |run| run.check_waived = true),
            },
            Event::SelectionReviewed { group, spec, added, unhealthy, kept } => {
                self.with_group(group, |run| run.review(spec, added, unhealthy, kept));
            }
            Event::Remedied { remedy, .. } => self.remedy(remedy, now),
            Event::Deferred { instance, .. } => self.defer(instance),
            Event::DeferredRequeued { group } => {
                self.with_group(group, |run| run.queue.due.extend(run.queue.deferred.drain(..)))
            }
            Event::Blocked { group, instance, why, .. } => {
                self.skip_machines(group, Some(instance), why)
            }
            Event::Requeued { group, instance, .. } => self.with_group(group, |run| {
                run.capacity.withdrawing |=
                    run.machine_run(instance).is_some_and(MachineRun::wants_machine);
                run.requeue(|machine_run| machine_run.id() == instance);
            }),
            Event::SurgeWithdrawn { group } => {
                self.with_group(group, |run| run.capacity.withdrawing = false)
            }
            Event::Parked { group } => self.with_group(group, GroupRun::park),
            Event::ReplacementOwed { group, instance } => {
                self.with_group(group, GroupRun::owe_replacement);
                self.with_machine_run(instance, |machine_run| {
                    machine_run.replacement.relaunched = true
                });
            }
            Event::HookStarted { instance, name } => {
                self.with_machine_run(instance, |machine_run| {
                    machine_run
                        .hooks
                        .statuses
                        .insert(name.clone(), HookStatus::Started(record.seq));
                })
            }
            Event::HookEnded { instance, name, passed, output } => {
                self.with_machine_run(instance, |machine_run| {
                    let before = machine_run.hooks.statuses.insert(
                        name.clone(),
                        if *passed {
                            HookStatus::Passed
                        } else {
                            HookStatus::Failed(output.clone())
                        },
                    );
                    let (name, stage) = (name.clone(), machine_run.running());
                    machine_run.hooks.runs.retain(|run| (&run.name, run.stage) != (&name, stage));
                    machine_run.hooks.runs.push(HookRun {
                        name,
                        stage,
                        passed: *passed,
                        output: output.clone(),
                    });
                    // A gate that runs once has its own timeout, so the time that it took must not
                    // count towards the stage's timeout.
                    if matches!(before, Some(HookStatus::Started(_))) {
                        machine_run.progress.since = now;
                    }
                })
            }
            Event::SoakStarted { instance } => {
                self.with_machine_run(instance, |machine_run| machine_run.soak.started = Some(now))
            }
            Event::SoakEnded { instance } => {
                self.with_machine_run(instance, |machine_run| machine_run.end_soak(now))
            }
            Event::GroupReached { group } => self.with_group(group, |run| {
                run.phase = GroupPhase::Checking;
                run.began_for_request = run.serves_request;
                run.since = now;
                run.writes.read_after = record.seq;
            }),
            Event::GroupStarted { group, target, machines, balanced, template } => {
                self.with_group(group, |run| {
                    run.phase = GroupPhase::Rolling;
                    run.sizes_left.clear();
                    run.capacity.kept_surge = run
                        .capacity
                        .kept_surge
                        .saturating_sub(run.capacity.target.saturating_sub(*target));
                    run.capacity.target = *target;
                    run.machines.known = machines.iter().cloned().collect();
                    run.to_undo.was_balanced |= *balanced;
                    run.template = template.clone();
                    run.capacity.failures_seen = now - CLOCK_SKEW;
                });
            }
            Event::GroupEnded { group } => self.end_group(group),
            Event::TargetMoved { group, from, to } => self.follow_target(group, *from, *to, now),
            Event::MachineAppeared { group, instance, spare } => self.with_group(group, |run| {
                run.machines.known.insert(instance.clone());
                run.machines.launched.insert(instance.clone());
                if *spare {
                    run.machines.unassigned_surge.insert(instance.clone());
                }
            }),
            Event::Added { group, selected } => self.with_group(group, |run| {
                run.to_undo.was_added_to = true;
                run.machines.added.push(selected.clone());
                run.machines.known.insert(selected.instance.clone());
                run.enqueue(selected.clone());
            }),
            Event::SurgeKept { group, units } => {
                self.with_group(group, |run| run.lose_surplus(*units));
                self.leftovers.push(format!(
                    "{group}: the target size may be {units} higher than before the roll"
                ));
            }
            Event::SurgeLost { group, units } => {
                self.with_group(group, |run| run.lose_created_surge(*units))
            }
            Event::SurgeAdopted { group, instance, .. } => self.with_group(group, |run| {
                run.machines.unassigned_surge.remove(instance);
                run.lose_created_surge(1);
            }),
            Event::SurgeFilled { group, instance, surge } => {
                self.with_machine_run(instance, |machine_run| {
                    if machine_run.replacement.machine.take_if(|it| it == surge).is_some() {
                        (machine_run.replacement.has_surge, machine_run.progress.since) =
                            (false, now);
                    }
                });
                self.with_group(group, |run| {
                    run.machines.unassigned_surge.remove(surge);
                    run.lose_created_surge(1);
                });
            }
            Event::DisruptionSeen { group, instance, .. } => self.with_group(group, |run| {
                run.machines.disrupted.insert(instance.clone());
            }),
            Event::ZonesLeftUneven { group, zone } => {
                self.with_group(group, |run| {
                    run.suspended_on_mut(group).remove(&Process::ZoneRebalance);
                });
                self.leftovers.push(format!("{group}: AZRebalance stays suspended, because it would terminate a machine in {zone} without a drain. Replace one machine in that zone with `rollcage delete instance`, then resume AZRebalance"));
            }
            Event::LimitKept { group, why } => {
                self.with_group(group, |run| run.to_undo.limits.clear());
                self.leftovers.push(format!("{group}: {why}"));
            }
            Event::MachineStarted { group, selected, slot, weight, stages, in_place, after } => {
                self.with_group(group, |run| {
                    let removes_surge = !run.is_due(&selected.instance);
                    let machine_run = MachineRun {
                        selected: selected.clone(),
                        opened: record.seq,
                        slot: *slot,
                        weight: *weight,
                        removes_surge,
                        predecessor: after.clone(),
                        progress: StageProgress {
                            stages: stages.clone(),
                            since: now,
                            ..Default::default()
                        },
                        approvals: Default::default(),
                        drain: Default::default(),
                        soak: Default::default(),
                        hooks: Default::default(),
                        replacement: Replacement { has_surge: removes_surge, ..Default::default() },
                        work: match (slot, in_place) {
                            (Slot::Pool, _) => Work::Delegated { upgraded_at: None },
                            (_, true) => Work::InPlace(InPlaceState {
                                by_command: run.selection.command.is_some(),
                                ..InPlaceState::default()
                            }),
                            (_, false) => Work::Replace { terminated_at: None },
                        },
                        dropped: None,
                        deferring: false,
                        result: None,
                    };
                    run.queue.due.retain(|queued| queued.instance != selected.instance);
                    run.machines.unassigned_surge.remove(machine_run.id());
                    run.machines
                        .known
                        .extend((*slot != Slot::Warm).then(|| machine_run.id().clone()));
                    run.works_in_place |= *in_place;
                    run.machine_runs.push(machine_run);
                })
            }
            Event::StageStarted { instance, stage } => {
                self.with_machine_run(instance, |machine_run| {
                    machine_run.progress.spans.push(Span { stage: *stage, from: now, to: None });
                    machine_run.progress.stage_began = record.seq;
                    machine_run.progress.since = now;
                })
            }
            Event::StageEnded { instance, stage } => {
                self.with_machine_run(instance, |machine_run| {
                    machine_run.end_span(now);
                    (machine_run.progress.since, machine_run.progress.clean_since) = (now, None);
                });
                // The end of a Surge or Validate stage means that the new machine passed
                // validation.
                let validated = |run: &&mut GroupRun| {
                    matches!(stage, Stage::Surge | Stage::Validate)
                        && run.machine_run(instance).is_some()
                };
                self.groups
                    .iter_mut()
                    .filter(validated)
                    .for_each(|run| run.note_validated(instance));
            }
            Event::SurgeAssigned { instance } => self
                .with_machine_run(instance, |machine_run| machine_run.replacement.has_surge = true),
            Event::ReplacementFound { instance, replacement } => {
                self.with_machine_run(instance, |machine_run| {
                    machine_run.replacement.machine = Some(replacement.clone())
                });
                if let Some(run) =
                    self.groups.iter_mut().find(|run| run.machine_run(instance).is_some())
                {
                    run.machines.known.insert(replacement.clone());
                    run.machines.launched.insert(replacement.clone());
                    run.machines.unassigned_surge.remove(replacement);
                }
            }
            Event::ReplacementLost { instance, .. } => {
                self.with_machine_run(instance, |machine_run| {
                    machine_run.replacement.machine = None;
                    machine_run.replacement.lost_at = now;
                    machine_run.progress.clean_since = None;
                })
            }
            Event::PodsListed { instance, owners, ready } => {
                self.with_machine_run(instance, |machine_run| {
                    machine_run.drain.listed = Some(owners.iter().cloned().collect());
                    machine_run.drain.ready_before = ready.iter().cloned().collect();
                    machine_run.progress.since = now;
                });
            }
            Event::PodsLeft { instance, pods } => self.with_machine_run(instance, |machine_run| {
                machine_run
                    .drain
                    .left
                    .extend(pods.iter().map(|left| (left.pod.uid.clone(), left.because)));
            }),
            Event::NodeEmptied { instance } => self
                .with_machine_run(instance, |machine_run| machine_run.drain.emptied_at = Some(now)),
            Event::BootNoted { instance, boot } => self.with_machine_run(instance, |machine_run| {
                machine_run.update_in_place(|state| state.boot_before = Some(boot.clone()));
            }),
            Event::PoolNodeSeen { group, node, step } => self.with_group(group, |run| {
                run.delegated.nodes.insert(node.clone(), *step);
            }),
            Event::UpdatePhaseSeen { group, phase } => {
                self.with_group(group, |run| run.delegated.phases.push((*phase, now)))
            }
            Event::UpdateStepSeen { group, instance, step } => self.with_group(group, |run| {
                run.delegated.steps.insert(instance.clone(), (*step, now));
            }),
            Event::SizesLeft { group, sizes } => {
                self.with_group(group, |run| run.sizes_left.clone_from(sizes))
            }
            Event::OperationEnded { intent, end } => self.end_operation(*intent, end, now),
            Event::ValidationPassed { instance } => {
                self.with_machine_run(instance, |machine_run| {
                    machine_run.progress.clean_since = Some(now)
                });
            }
            Event::ValidationFailed { instance, .. } => {
                self.with_machine_run(instance, |machine_run| {
                    machine_run.progress.clean_since = None
                });
            }
            Event::MachineEnded { instance, result } => {
                self.close_machine_run(instance, result, now)
            }
            Event::WriteAnnounced { effect } => self.intend(record.seq, effect, now),
            Event::WriteEnded { intent, outcome } => self.settle(*intent, outcome, now),
            Event::Ended { ending } => self.end(*ending, now),
        }
        // The cloud is read less often while a roll waits for a person, so require a new read
        // before the roll continues.
        if let Event::Resumed { .. }
        | Event::Retried { .. }
        | Event::Approved { .. }
        | Event::Seconded { .. } = record.event
        {
            self.groups.iter_mut().for_each(|run| run.writes.read_after = record.seq);
        }
        self.writes.lost.retain(|_, lost| now < *lost + WRITE_SHOWS_WITHIN);
        let ends = self.writes.lost.values().map(|lost| *lost + WRITE_SHOWS_WITHIN);
        self.writes.lost_expire = ends.fold(self.writes.lost_expire, Ord::max);
    }

    pub(super) fn with_group(&mut self, name: &GroupName, change: impl FnOnce(&mut GroupRun)) {
        if let Some(run) = self.groups.iter_mut().find(|run| run.is_for(name)) {
            change(run);
        }
    }

    pub(super) fn with_machine_run(
        &mut self,
        instance: &InstanceId,
        change: impl FnOnce(&mut MachineRun),
    ) {
        let seq = self.seq;
        if let Some(machine_run) =
            self.open_machine_runs().find(|machine_run| machine_run.id() == instance)
        {
            machine_run.progress.touched = seq;
            change(machine_run);
        }
    }

    pub(super) fn open_machine_runs(&mut self) -> impl Iterator<Item = &mut MachineRun> {
        self.groups.iter_mut().flat_map(|run| &mut run.machine_runs)
    }

    fn follow_target(&mut self, group: &GroupName, from: u32, to: u32, now: Timestamp) {
        self.with_group(group, |run| {
            (run.capacity.target, run.since) = (to, now);
            run.capacity.resized_at = None;
            let cut = from.saturating_sub(to);
            if cut > 0 {
                run.capacity.surplus_cut = cut.min(run.capacity.surplus);
                run.capacity.kept_surge = run.capacity.kept_surge.saturating_sub(cut);
            }
            run.lose_surplus(cut);
            run.capacity.owed = run.capacity.owed.saturating_sub(to.saturating_sub(from));
        });
        // A write that the cloud rejected may have been computed from the former size.
        let run = self.groups.iter().find(|run| run.name() == group);
        self.writes.failed_attempts.retain(|effect, attempts| {
            !(run.is_some_and(|run| run.is_target_of(effect))
                && attempts.fault.kind == FaultKind::Rejected)
        });
    }

    fn change_driver(&mut self, driver_settings: &DriverSettings, now: Timestamp) {
        // A person who becomes the driver ends their own pause, but not someone else's.
        self.paused_by.take_if(|by| *by == driver_settings.driver);
        self.pause_scheduled_by.take_if(|by| *by == driver_settings.driver);
        let surge_is_new =
            driver_settings.options.forced.max_surge != self.options().forced.max_surge;
        self.driver_settings = DriverSettings {
            identity: driver_settings.identity.or(&self.driver_settings.identity),
            ..driver_settings.clone()
        };
        self.stopped = None;
        let lost = Outcome::Unknown(Fault::new(FaultKind::LostReply, "the driver stopped"));
        let in_flight = self
            .writes
            .intents
            .iter()
            .filter(|(_, intent)| intent.doubted.is_none() && intent.operation.is_none());
        for seq in in_flight.map(|(seq, _)| *seq).collect::<Vec<_>>() {
            self.settle(seq, &lost, now);
        }
        self.cluster_changes.fence.since = self.cluster_changes.fence.since.min(now);
        // The previous driver may have sent writes until just now, and its timestamps came from
        // another clock. Restart the waits for those writes from now.
        let doubts = self.writes.intents.values_mut().filter_map(|intent| intent.doubted.as_mut());
        doubts.chain(self.writes.lost.values_mut()).for_each(|at| *at = now);
        for run in &mut self.groups {
            run.writes.last.iter_mut().for_each(|(_, at)| *at = now);
            run.waits_from = now;
            run.serves_request =
                run.has_open_request() || (run.began_for_request && run.phase != GroupPhase::Done);
            run.writes.read_after = self.seq;
            run.capacity.surge_cap.take_if(|_| surge_is_new);
            run.selection.surge.take_if(|_| surge_is_new);
        }
        self.clear_hold(now);
    }
}
