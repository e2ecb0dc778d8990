//! The rules for one group: review the selection, validate the cluster, advance the machine runs,
//! and clean up.

use super::{Decision, Evaluation, Flow, GroupRules, MachineRules, NextAction, Wait, need, record};
use crate::{
    fleet::{Drift, Fleet, Instance, InstanceId, Lifecycle, Manager, Process, Role},
    roll::{
        Cause, Check, Event, Goal, GroupChange, GroupRun, MachineResult, MachineRun, Reason,
        SelectedMachine, rollback,
        selection::{is_serving, off_limits},
        state::GroupPhase,
    },
};

impl<'a> Evaluation<'a> {
    pub(super) fn advance_group(
        &'a self,
        fleet: &'a Fleet,
        run: &'a GroupRun,
        decision: &mut Decision,
    ) {
        let read = match self.group_read(fleet, run) {
            Ok(read) => read,
            Err(need) => return decision.take(Err(need), Some(run), None),
        };
        let group = run.selection.group_in(fleet);
        let group_rules =
            self.await_own_writes(run, fleet, group.as_deref(), read).and_then(|()| {
                match group.as_deref() {
                    Some(group) if !run.deleted => {
                        Ok(GroupRules { eval: self, fleet, read, run, group })
                    }
                    _ => self.without_group(run),
                }
            });
        // The fence goes up before the first validation, which can take minutes.
        if let Ok(group_rules) = &group_rules {
            decision.take(group_rules.fence(), Some(run), None);
        }
        let group_rules =
            match group_rules.and_then(|group_rules| group_rules.prepare().map(|()| group_rules)) {
                Ok(group_rules) => group_rules,
                Err(need) => return decision.take(Err(need), Some(run), None),
            };
        decision.take(group_rules.disable_scale_down(), Some(run), None);
        let tidy = group_rules.undo_for_departed();
        let is_tidy = tidy.is_ok();
        decision.take(tidy, Some(run), None);
        for machine_run in &run.machine_runs {
            if decision.event.is_none() {
                decision.take(
                    MachineRules { eval: self, group_rules, machine_run }.advance(),
                    Some(run),
                    Some(machine_run.id()),
                );
            }
        }
        if is_tidy && decision.event.is_none() {
            let opened = if run.selection.is_delegated() {
                group_rules.open_pool_machine_run()
            } else {
                group_rules.open_machine_run()
            };
            decision.take(
                opened
                    .and_then(|()| group_rules.recall_deferred())
                    .and_then(|()| group_rules.close()),
                Some(run),
                None,
            );
        }
        if let Some(Event::Held { hold }) = &mut decision.event {
            hold.caution = group_rules.caution().filter(|_| hold.cause.may_be_caused_by_spec());
        }
    }

    /// Handles a group that no longer exists, whether this roll or someone else deleted it.
    fn without_group<T>(&self, run: &GroupRun) -> Flow<T> {
        if let Some(template) = run.template.clone().filter(|_| run.deleted && !self.roll.aborting)
        {
            let change = GroupChange::DeleteTemplate { template };
            return self.change_unlisted_group(run, change);
        }
        if !run.deleted && !run.dropped {
            return Wait::blocked(
                format!("group {} is gone", run.name()),
                "The cloud no longer lists it among the groups with this cluster's tags.",
            )
            .hold(Cause::GroupUnfit, "Check that you are still logged in to the right account. If you are, restore the group's tags and retry, or skip the group.");
        }
        if let Some(machine_run) = run.machine_runs.first() {
            return record(Event::MachineEnded {
                instance: machine_run.id().clone(),
                result: MachineResult::Vanished,
            });
        }
        self.remove_markers(|instance, _| run.machines.known.contains(instance))?;
        record(Event::GroupEnded { group: run.name().clone() })
    }
}

impl GroupRules<'_> {
    fn prepare(&self) -> Flow {
        let Self { run, group, .. } = *self;
        let name = || run.name().clone();
        if run.phase == GroupPhase::Checking && run.dropped && run.to_undo.suspended.is_empty() {
            // Its Nodes may have been tainted while an earlier group was rolling.
            self.eval.remove_markers(|id, _| {
                run.machines.known.contains(id) || run.machines.selected.contains(id)
            })?;
            return record(Event::GroupEnded { group: name() });
        }
        // A delegated group's controller adds and removes its machines.
        let is_ours = !run.selection.is_delegated();
        if is_ours {
            self.await_others_operation()?;
        }
        let has_target = is_ours && group.capabilities.has_target();
        if has_target && run.phase == GroupPhase::Rolling && group.target != run.capacity.target {
            return record(Event::TargetMoved {
                group: name(),
                from: run.capacity.target,
                to: group.target,
            });
        }
        self.check_sibling_exists()?;
        self.growing().notice_overwritten_growth()?;
        self.restore_capacity()?;
        if let Some(rollback) = run.spec.rollback.clone().filter(|_| !run.dropped) {
            return self.change(rollback);
        }
        if is_ours && !run.dropped {
            self.check_pool_exists()?;
            self.review()?;
            self.each_group().try_for_each(|it| it.check_group_is_rollable())?;
        }
        if run.phase == GroupPhase::Checking {
            if !run.check_waived && !run.queue.due.is_empty() {
                self.with_check_deadline(
                    self.validation_pass(None),
                    run.since,
                    Check::Validation,
                    None,
                )?;
            }
            return record(Event::GroupStarted {
                group: name(),
                target: group.target,
                machines: group
                    .instances
                    .iter()
                    // A warm machine may yet become a replacement.
                    .filter(|each| each.lifecycle != Lifecycle::Warm)
                    .map(|each| each.id.clone())
                    .collect(),
                balanced: group.overfull_zone().is_none(),
                template: group.template.clone(),
            });
        }
        if is_ours {
            self.find_returned_nodes()?;
            self.notice_disruptions()?;
            self.account_for_newcomers()?;
            self.notice_lost_surge()?;
            self.adopt_orphaned_surge()?;
            self.requeue_without_canary()?;
            self.cut_surge()?;
        }
        Ok(())
    }

    /// Holds if the group's spec has changed. After a person says to continue, updates the
    /// selection to match the group's current spec and the machines that are failing now.
    fn review(&self) -> Flow {
        let Self { eval, run, group, .. } = *self;
        let changed = run.selection.spec != group.spec;
        if !run.spec.review_due {
            if !changed || eval.roll.scope.goal != Goal::Update {
                return Ok(());
            }
            let (was, is) = (&run.selection.spec.label, &group.spec.label);
            let wait = match was == is {
                _ if group.label_group.is_some() => Wait::blocked(
                    format!("the goal of {} has changed", run.name()),
                    format!(
                        "This roll began with {was}. The settings now have {is}, or another `expect`."
                    ),
                ),
                true => Wait::blocked(
                    format!("the spec of {} has changed", run.name()),
                    format!(
                        "It still launches {is}, but its machine types, its image or another setting differ from what this roll recorded."
                    ),
                ),
                false => Wait::blocked(
                    format!("{} now launches {is}", run.name()),
                    format!(
                        "This roll was updating to {was}, but someone has changed the group since."
                    ),
                ),
            };
            return wait.hold(
                Cause::SpecChanged,
                format!("Retry to update every machine to {is}, or abort."),
            );
        }
        let driver_settings = &eval.roll.driver_settings;
        let living = || group.all_living();
        let is_left = |id: &InstanceId| eval.roll.skipped.iter().any(|left| left.instance == *id);
        let added: Vec<_> = living()
            .filter(|each| {
                changed
                    && !run.is_due(&each.id)
                    && !run.is_set_aside(&each.id)
                    && !is_left(&each.id)
                    && !run.has_closed(&each.id)
            })
            .filter(|each| {
                (off_limits(each, eval.cluster(), driver_settings).is_none() && !run.is_narrow)
                    || run.machines.launched.contains(&each.id)
            })
            .filter_map(|each| match &each.drift {
                Drift::Outdated(reason) => Some(SelectedMachine::of(
                    group,
                    each,
                    eval.cluster(),
                    driver_settings,
                    reason.clone(),
                )),
                _ => None,
            })
            .collect();
        let unhealthy = living()
            .filter(|each| {
                each.lifecycle != Lifecycle::Warm
                    && !is_serving(group, each, eval.cluster(), driver_settings)
            })
            .filter(|each| {
                run.is_due(&each.id)
                    || is_left(&each.id)
                    || added.iter().any(|selected| selected.instance == each.id)
            })
            .map(|each| each.id.clone())
            .collect();
        // A selected machine can become up to date, for example when the group is rolled back to
        // the spec that the machine runs.
        let is_current_now = |each: &&Instance| {
            let node = eval.cluster().node_of(&each.id);
            let is_chosen = run.waiting().any(|it| it.requested && it.instance == each.id)
                || !eval.roll.scope.filter.nodes.is_empty()
                || eval.roll.scope.filter.older_than.is_some();
            each.drift == Drift::UpToDate
                && !eval.roll.scope.criteria.force
                && !is_chosen
                && node.is_none_or(|node| !node.flagged)
                && eval.cluster().boot_of(&each.id).is_none_or(|boot| !boot.awaits_reimage)
        };
        let selected =
            living().filter(|each| changed && (run.is_due(&each.id) || run.is_set_aside(&each.id)));
        record(Event::SelectionReviewed {
            kept: selected.filter(is_current_now).map(|each| each.id.clone()).collect(),
            group: run.name().clone(),
            spec: group.spec.clone(),
            added,
            unhealthy,
        })
    }

    fn caution(&self) -> Option<String> {
        let Self { eval, run, group, .. } = *self;
        let (_, rollback) = rollback(group, eval.cluster(), &eval.roll.driver_settings)
            .filter(|_| !self.canary_passed() && !run.machine_runs.is_empty())?;
        Some(format!(
            "{} still launches {}, even when an autoscaler adds a machine. {rollback}",
            run.name(),
            group.spec.label
        ))
    }

    fn check_group_is_rollable(&self) -> Flow {
        let Self { eval, run, group, .. } = *self;
        let (name, is_handover) = (&self.reference().name, run.selection.sibling.is_some());
        if group.role == Role::ControlPlane && run.selection.role != group.role {
            return Wait::blocked(
                format!("{name} has control-plane Nodes"),
                "This roll treats it as a worker group, so it would not protect etcd quorum.",
            )
            .because(Reason::RoleChanged)
            .hold(Cause::GroupUnfit, "Skip the group or abort, then start a new roll.");
        }
        let unread = group.eks.as_ref().and_then(|it| it.as_ref().err()).filter(|_| is_handover);
        if let Some(fault) =
            group.manager_unknown.as_ref().or(unread).filter(|_| !eval.options().allow_managed())
        {
            let wait = Wait::blocked(
                format!("cannot tell whether another controller is rolling {name}"),
                fault.to_string(),
            )
            .because(Reason::ManagerUnknown);
            let remedy = format!("{} Or run again with --allow-managed.", fault.kind.remedy());
            if !fault.kind.is_transient() && self.read.began >= eval.roll.clock_from {
                return wait.hold(Cause::GroupUnfit, remedy);
            }
            let since = run
                .machine_runs
                .iter()
                .map(|machine_run| machine_run.progress.since)
                .fold(run.since, Ord::max);
            return eval.limit(
                wait.stay(),
                since,
                eval.options().validation_timeout(),
                Cause::GroupUnfit,
                &remedy,
            );
        }
        let is_allowed =
            |manager| eval.options().allow_managed() || (is_handover && manager == Manager::Eks);
        if let Some(manager) = group.manager.filter(|it| !is_allowed(*it)) {
            let remedy = match manager {
                Manager::InstanceRefresh => {
                    "Cancel the Instance Refresh or let it finish, then retry."
                }
                Manager::UpgradePolicy => "Set the upgrade policy to Manual, then retry.",
                _ => "Skip the group, or run again with --allow-managed.",
            };
            return Wait::blocked(
                format!("{name} is being managed by {manager}"),
                "rollcage must not roll a group that another controller also rolls.",
            )
            .hold(Cause::GroupUnfit, remedy);
        }
        let launches =
            !eval.roll.scope.goal.removes() && self.reference() == run.selection.growing();
        let stopped =
            group.suspended.iter().filter(|process| !self.suspended_by_roll().contains(process));
        for process in stopped {
            let harm = match process {
                Process::Launch if launches => "no replacement would start",
                Process::Terminate => "the group would not terminate machines",
                Process::AddToLoadBalancer if launches && !group.balancers.is_empty() => {
                    "replacements would get no traffic"
                }
                _ => continue,
            };
            let process = process.name();
            return Wait::blocked(
                format!("{name} has {process} suspended"),
                format!("While that process is suspended, {harm}."),
            )
            .hold(
                Cause::GroupUnfit,
                format!("Resume the {process} process and retry, or skip the group."),
            );
        }
        Ok(())
    }

    /// Records what each new machine is: the replacement in a machine run, a surge machine that is
    /// not assigned yet, or a machine that someone else added.
    fn account_for_newcomers(&self) -> Flow {
        let Self { eval, run, group, .. } = *self;
        for machine_run in &run.machine_runs {
            if let Some(replacement) =
                machine_run.replacement.machine.clone().filter(|id| group.living(id).is_none())
            {
                return record(Event::ReplacementLost {
                    instance: machine_run.id().clone(),
                    replacement,
                });
            }
        }
        let newcomer = group
            .members()
            .find(|each| !run.machines.known.contains(&each.id) && !run.is_due(&each.id));
        // The group can put a selected warm machine into service before that machine's turn.
        let has_left_the_pool = |each: &&Instance| {
            !run.machines.known.contains(&each.id)
                && run.machine_run(&each.id).is_none()
                && !run.spec.has_changed
        };
        for machine_run in run.machine_runs.iter().filter(|machine_run| machine_run.wants_machine())
        {
            let suits =
                |each: &&Instance| self.may_be_ours(each) && self.suits(each, machine_run.id());
            let unassigned =
                self.unassigned_surge().filter(|each| self.suits(each, machine_run.id()));
            let found = unassigned
                .min_by_key(|each| each.drift != Drift::UpToDate)
                .or(newcomer.filter(suits))
                .or_else(|| group.members().filter(suits).find(has_left_the_pool));
            if let Some(found) = found {
                return record(Event::ReplacementFound {
                    instance: machine_run.id().clone(),
                    replacement: found.id.clone(),
                });
            }
        }
        let Some(newcomer) = newcomer else { return Ok(()) };
        let group_name = run.name().clone();
        let is_deleted = (eval.roll.scope.goal == Goal::DeleteGroup)
            .then(|| "its group is being deleted".to_owned());
        if let Some(reason) = is_deleted.or(self.why_handed_over(newcomer)).filter(|_| !run.dropped)
        {
            let selected = SelectedMachine::of(
                group,
                newcomer,
                eval.cluster(),
                &eval.roll.driver_settings,
                reason,
            );
            // In a hand-over, a machine that is still booting excuses no further drain.
            let unhealthy = selected.unhealthy && run.selection.sibling.is_none();
            return record(Event::Added {
                group: group_name,
                selected: SelectedMachine { unhealthy, ..selected },
            });
        }
        let returning = run.to_undo.detached.iter().filter(|id| !run.is_due(id)).count() as u32;
        // The group can lose a surge machine while the roll is removing it, and launch another.
        // That new machine is surge too.
        let is_lost = |machine_run: &&MachineRun| {
            machine_run.removes_surge
                && run.draws_on_surplus(machine_run)
                && group.living(machine_run.id()).is_none()
        };
        let freed: u32 =
            run.machine_runs.iter().filter(is_lost).map(|machine_run| machine_run.weight).sum();
        let spare = self.may_be_ours(newcomer)
            && self.unassigned_surge().map(|each| each.weight).sum::<u32>()
                < run.free_surplus() + returning + freed;
        record(Event::MachineAppeared { group: group_name, instance: newcomer.id.clone(), spare })
    }

    pub(super) fn unassigned_surge(&self) -> impl Iterator<Item = &Instance> {
        self.run.machines.unassigned_surge.iter().filter_map(|id| self.group.living(id))
    }

    pub(super) fn idle_unless(&self, go_on: bool) -> Flow {
        if go_on { Ok(()) } else { need(NextAction::Idle) }
    }
}
