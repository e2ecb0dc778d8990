//! Describes a selection or the state of a roll, for dialogs, previews and exit messages.

use super::{
    DriverSettings, Goal, GroupRun, GroupSelection, Limit, Roll, Slot, Stage, Strategy,
    selection::delegated_noun,
};
use crate::fleet::{NodeMarker, Process, count, list};

impl GroupSelection {
    pub fn summary(&self, driver_settings: &DriverSettings) -> String {
        if let Some(to) = &self.upgrade {
            let machines = count(self.size as usize, "machine");
            return format!(
                "{}: {} upgrades its {machines} to {to}",
                self.group.name, self.delegation.controller
            );
        }
        if self.is_drain() {
            return format!(
                "Cordon and drain {}, wait for the moved workloads, and leave the cordon in place",
                count(self.machines.len(), "Node")
            );
        }
        let allowance = self.allowance(driver_settings);
        let (name, machines) = (&self.group.name, count(self.machines.len(), "machine"));
        if let Some(sibling) = &self.sibling {
            return format!(
                "{name}: {machines} handed over to {}, surge {}",
                sibling.name, allowance.surge
            );
        }
        if self.command.is_some() {
            return format!(
                "{name}: its command runs on {machines}, {} at a time, to reach {}",
                allowance.unavailable, self.spec.label
            );
        }
        let only = match driver_settings.options.strategy() {
            Strategy::Reimage => ", reimaged in place",
            _ if driver_settings.options.drains_and_terminates(name) => "",
            _ => ", no drain or terminate",
        };
        format!(
            "{name}: {machines} to {}, surge {}, unavailable {}{only}",
            self.spec.label, allowance.surge, allowance.unavailable
        )
    }
}

impl DriverSettings {
    /// The flags in use that let the roll continue where it would otherwise hold or skip a machine.
    pub fn override_flags(&self) -> impl Iterator<Item = String> {
        let options = &self.options;
        let flags = [
            (options.allow_downtime(), "--allow-downtime"),
            (options.evict_unmanaged(), "--evict-unmanaged"),
            (options.evict_jobs(), "--evict-jobs"),
            (options.evict_do_not_disrupt(), "--evict-do-not-disrupt"),
            (options.include_protected(), "--include-protected"),
            (options.allow_managed(), "--allow-managed"),
            (!options.forecast(), "--forecast=false"),
        ];
        flags.into_iter().filter(|(on, _)| *on).map(|(_, flag)| flag.to_owned())
    }

    /// Returns a warning for each safety check that is turned off.
    pub fn warnings(&self) -> Vec<String> {
        let warnings = [
            (
                self.cloud_only,
                "--cloudonly: nothing is drained or validated. No lease is taken, so nothing stops a second driver on another computer.",
            ),
            (
                !self.options.fail_on_drain_error(),
                "--fail-on-drain-error=false: a machine whose drain fails is terminated anyway.",
            ),
            (
                !self.options.fail_on_validate_error(),
                "--fail-on-validate-error=false: the roll continues when validation times out.",
            ),
        ];
        warnings.into_iter().filter(|(on, _)| *on).map(|(_, warning)| warning.to_owned()).collect()
    }
}

impl Roll {
    /// The noun and verb for the roll's progress, such as "machine" and "replaced".
    pub fn unit(&self) -> (&'static str, &'static str) {
        match self.own_groups().all(|run| run.selection.is_delegated()) {
            true => (delegated_noun(self.groups.iter().map(|run| &run.selection)), "upgraded"),
            false if self.scope.goal == Goal::Drain => ("Node", "drained"),
            false if self.own_groups().all(|run| run.selection.command.is_some()) => {
                ("machine", "updated")
            }
            false if self.scope.reimages(&self.driver_settings) => ("machine", "reimaged"),
            false => ("machine", "replaced"),
        }
    }

    /// Says how much is done, such as "7 machines replaced and 1 pool upgraded".
    pub fn work_done(&self) -> String {
        let (done, (noun, verb)) = (self.progress().done, self.unit());
        let upgraded =
            self.closed_machine_runs().filter(|it| it.is_done() && it.is_delegated()).count();
        match upgraded == 0 || self.groups.iter().all(|run| run.selection.is_delegated()) {
            true => format!("{} {verb}", count(done, noun)),
            false => format!(
                "{} {verb} and {} upgraded",
                count(done - upgraded, noun),
                count(upgraded, delegated_noun(self.groups.iter().map(|run| &run.selection)))
            ),
        }
    }

    /// Describes every temporary change that clean-up would undo.
    pub fn temporary_changes(&self) -> Vec<String> {
        self.changes(3)
    }

    /// Like [`Self::temporary_changes`], but names at most `most` Nodes in each line.
    pub fn changes(&self, most: usize) -> Vec<String> {
        let mut changes = Vec::new();
        for run in &self.groups {
            let (name, growing) = (run.name(), &run.selection.growing().name);
            if run.capacity.surplus > 0 {
                changes.push(match run.machines.created.is_empty() {
                    true => format!("{growing}: target raised by {}", run.capacity.surplus),
                    false => {
                        format!("{name}: {}", count(run.capacity.surplus as usize, "surge machine"))
                    }
                });
            }
            if run.capacity.owed > 0 {
                changes.push(format!("{name}: capacity lowered by {}", run.capacity.owed));
            }
            for (limit, (original, written)) in &run.to_undo.limits {
                let (name, word) =
                    if *limit == Limit::Max { (growing, "maximum") } else { (name, "minimum") };
                changes.push(format!("{name}: {word} {written}, was {original}"));
            }
            changes.extend(run.to_undo.suspended.iter().map(|process| match process {
                Process::Disruption => format!("{name}: a disruption budget of 0 nodes"),
                _ => format!("{name}: {} suspended", process.name()),
            }));
            changes.extend(
                run.to_undo
                    .suspended_on_sibling
                    .iter()
                    .map(|it| format!("{growing}: {} suspended", it.name())),
            );
            changes.extend(run.to_undo.detached.iter().map(|id| format!("{name}: {id} detached")));
            changes.extend(
                run.to_undo
                    .deregistered
                    .iter()
                    .map(|(id, from)| format!("{id}: deregistered from {from}")),
            );
        }
        changes.extend(
            self.cluster_changes
                .scaled
                .keys()
                .map(|name| format!("Deployment {name}: 2 replicas, was 1")),
        );
        let orphans = self.cluster_changes.orphans.keys();
        changes.extend(orphans.map(|pod| {
            format!("pod {}: out of its ReplicaSet, which runs an extra pod", pod.name)
        }));
        for kind in [
            NodeMarker::Cordon,
            NodeMarker::BalancerExclusion,
            NodeMarker::SoftTaint,
            NodeMarker::ScaleDownDisabled,
            NodeMarker::DoNotDisrupt,
        ] {
            // Karpenter deletes the Node of a terminated machine, and the markers with it.
            let is_deleted = |id| {
                self.groups
                    .iter()
                    .any(|run| run.selection.group.is_node_pool() && run.has_terminated(id))
            };
            let marked = self
                .cluster_changes
                .markers
                .iter()
                .filter(|((_, marker), own)| *marker == kind && !is_deleted(&own.instance));
            let nodes: Vec<_> = marked.map(|((node, _), _)| &node.name).collect();
            if !nodes.is_empty() {
                changes.push(format!(
                    "{kind} on {}: {}",
                    count(nodes.len(), "node"),
                    list(nodes, most)
                ));
            }
        }
        changes
    }

    /// Describes the work that has already started, and continues even while the roll is paused.
    pub fn in_flight(&self) -> Vec<String> {
        let calls = self.writes.intents.values().map(|intent| match intent.operation {
            Some(_) if intent.effect.runs_command() => {
                format!("the command on {}", intent.effect.instance().cloned().unwrap_or_default())
            }
            Some(_) => format!("the operation to {}", intent.effect),
            None => format!("the call to {}", intent.effect),
        });
        let machine_runs = self.machine_runs().filter_map(|(run, machine_run)| {
            match (machine_run.running()?, machine_run.drain_progress()) {
                (Stage::Surge, _)
                    if machine_run.replacement.has_surge || run.free_surplus() > 0 =>
                {
                    Some(format!("the launch of a replacement for {}", machine_run.id()))
                }
                (Stage::Drain, Some((evicted @ 1.., _)))
                    if machine_run.drain.emptied_at.is_none() =>
                {
                    Some(format!(
                        "{} evicted from {}",
                        count(evicted as usize, "pod"),
                        machine_run.id()
                    ))
                }
                (Stage::Drain, None) if machine_run.drain.deregistered_at.is_some() => {
                    Some(format!("{} leaving its load balancers", machine_run.id()))
                }
                _ => machine_run
                    .terminated_at()
                    .map(|_| format!("the termination of {}", machine_run.id())),
            }
        });
        calls.chain(machine_runs).collect()
    }

    /// Says what happens if a `drain` or `replace` joins this roll.
    pub fn what_joining_does(&self, goal: &Goal) -> String {
        let in_progress = self
            .machine_runs()
            .map(|(_, each)| each)
            .filter(|each| !each.is_unbegun() && each.slot != Slot::Drain);
        match (goal, list(in_progress.map(|each| each.id()), 3)) {
            (Goal::Drain, _) => {
                "The drain joins it, and goes ahead even if that roll is paused or on hold."
                    .to_owned()
            }
            (_, first) if first.is_empty() => {
                "The Node joins it as the next machine, with that roll's settings.".to_owned()
            }
            (_, first) => format!(
                "The Node joins it as the next machine, with that roll's settings. The roll first finishes {first}."
            ),
        }
    }

    /// The warnings to show to a person before they abort the roll.
    pub fn abort_warnings(&self) -> Vec<String> {
        let updating = self
            .machine_runs()
            .map(|(_, each)| each)
            .filter(|each| each.by_command().is_some_and(|state| state.is_half_done()));
        let updating = updating.map(|each| format!("The command on {} is not stopped. Unless the Node shows that it worked, the Node stays cordoned.", each.id()));
        let is_open = |run: &&GroupRun| {
            run.selection.group.is_node_pool()
                && (run.waiting().next().is_some() || !run.machine_runs.is_empty())
        };
        let pools = list(self.groups.iter().filter(is_open).map(GroupRun::name), 5);
        let drift = (!pools.is_empty()).then(|| format!("Karpenter will then replace the Nodes of {pools} that are still drifted, with no canary, unless a budget of 0 nodes forbids that."));
        let is_started = |run: &&GroupRun| {
            run.selection.eks_update().is_some() && run.machine_runs.iter().any(|it| it.is_taken())
        };
        let by_eks = self.groups.iter().filter(is_started).map(|run| {
            format!(
                "Nothing stops an update that EKS has begun. The abort waits for that of {}.",
                run.name()
            )
        });
        drift
            .into_iter()
            .chain(by_eks)
            .chain(self.surge_warning())
            .chain(updating)
            .chain(self.cautions().cloned())
            .collect()
    }

    /// The sizes that each hand-over has left, and how to undo it.
    pub fn handover_notes(&self) -> impl Iterator<Item = String> {
        let advice = "Put these sizes in your Terraform or CloudFormation, or its next run undoes them with no drain:";
        self.groups.iter().filter(|run| !run.sizes_left.is_empty()).flat_map(|run| {
            let (from, to) = (run.name(), &run.selection.growing().name);
            let sizes = run.sizes_left.iter().map(|it| format!("  {it}"));
            let flags = format!("--handover {from}:{to} --undo-handover --instance-group {to}");
            let has_moved = run.closed().any(|it| it.is_done() && !it.removes_surge);
            let undo = (has_moved && !self.options().undo_handover())
                .then(|| format!("To hand the machines back: `rollcage roll {flags}`"));
            [advice.to_owned()].into_iter().chain(sizes).chain(undo)
        })
    }

    /// Describes each group that a rollback has left pinned to its former template.
    pub fn pins(&self) -> impl Iterator<Item = String> {
        self.groups.iter().filter_map(|run| {
            let pin = run.spec.rolled_back.as_ref()?;
            let version = pin.version.map(|it| format!(" v{it}")).unwrap_or_default();
            Some(format!(
                "{} is pinned to {}{version}. The next Terraform apply or `kops update` sets it back to {}, unless you correct it there",
                run.name(),
                pin.template,
                pin.from
            ))
        })
    }

    pub fn cautions(&self) -> impl Iterator<Item = &String> {
        self.groups.iter().filter_map(|run| run.spec.caution.as_ref())
    }

    fn surge_warning(&self) -> Option<String> {
        let surged = self
            .groups
            .iter()
            .filter(|run| run.capacity.surplus > 0 || !run.to_undo.detached.is_empty());
        let machines = surged.clone().flat_map(|run| {
            let with_surge = run.machine_runs.iter().filter(|machine_run| {
                machine_run.replacement.has_surge && machine_run.terminated_at().is_none()
            });
            with_surge
                .filter_map(|machine_run| machine_run.replacement.machine.as_ref())
                .chain(&run.machines.unassigned_surge)
        });
        let named = Some(list(machines, 5))
            .filter(|named| !named.is_empty())
            .unwrap_or("any that are still launching".to_owned());
        (surged.count() > 0).then(|| format!("Surge machines are drained and terminated: {named}."))
    }

    /// Machines that were not replaced, and changes that were not undone.
    pub fn unfinished_work(&self) -> Vec<String> {
        let left = self.skipped.iter().map(|left| {
            format!("{} of {} was skipped: {}", left.instance, left.group, left.reason)
        });
        left.chain(self.leftovers.iter().cloned()).collect()
    }
}
