//! The confirmation dialogs of a roll. Only `y` accepts one. Each dialog first names the cluster,
//! its account and its kube context.

use std::collections::BTreeSet;

use crate::{
    driver::{Command, LeaseState, Preview, Purpose, Snapshot},
    fleet::{GroupName, Health, InstanceId, NodeGroup, NodeName, list, span},
    roll::{
        Approval, Goal, GroupRun, GroupSelection, Mode, NodeRequest, Offer, Remedy, Roll, Stage,
        SurgeMethod,
    },
    session::{ControlRequest, SessionCommand, TIME_TO_REFUSE, TakeOver},
};

/// Turns `--keep-serving` on and off in the start dialog. The remedy has the same key.
pub const KEEP_SERVING_KEY: char = Remedy::KeepServing.key();

/// Gives each offer its key. A kind of remedy always has the same letter, and further offers of the
/// same kind get digits.
pub fn with_keys(offers: &[Offer]) -> impl Iterator<Item = (char, &Offer)> {
    let (mut used, mut digits) = (BTreeSet::new(), '1'..='9');
    offers.iter().filter_map(move |offer| {
        let letter = Some(offer.remedy.key()).filter(|letter| used.insert(*letter));
        Some((letter.or_else(|| digits.next())?, offer))
    })
}

/// A deferred or parked machine is not due, but the roll will still come to it.
pub fn can_skip(run: &GroupRun, id: &InstanceId) -> bool {
    run.is_due(id) || run.is_set_aside(id)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Dialog {
    pub title: String,
    /// Labels and values that are shown below the cluster's fields.
    pub fields: Vec<(&'static str, String)>,
    pub lines: Vec<String>,
    pub warnings: Vec<String>,
    /// The label of the `y` key, such as "start".
    pub verb: &'static str,
    /// The command that `y` sends. With `None`, `y` quits the cockpit.
    pub command: Option<Command>,
}

impl Dialog {
    fn new(
        title: String,
        verb: &'static str,
        command: Option<Command>,
        lines: Vec<String>,
    ) -> Self {
        Self { title, fields: Vec::new(), lines, warnings: Vec::new(), verb, command }
    }

    /// Returns true if accepting can take something out of service. Such a dialog cannot be
    /// accepted while data is stale.
    pub fn disrupts(&self) -> bool {
        self.starts_a_roll()
            || self.node_request().is_some()
            || matches!(
                &self.command,
                Some(
                    Command::Session(SessionCommand::Confirm(_))
                        | Command::Session(SessionCommand::SetMode(Mode::Auto))
                )
            )
            || matches!(&self.command, Some(Command::Remedy(remedy)) if remedy.overrides())
    }

    /// Returns true if what the dialog shows is still true, so that it may be accepted.
    pub fn is_current(&self, snapshot: &Snapshot) -> bool {
        let drives = snapshot.lease_state == LeaseState::Ours;
        match &self.command {
            _ if self.disrupts() && snapshot.is_stale() => false,
            Some(Command::Session(SessionCommand::Confirm(_))) => {
                self.approval_in(snapshot).is_some()
            }
            Some(Command::Drive { purpose: Purpose::Start(id), .. }) => {
                matches!(&snapshot.preview, Some(Ok(preview)) if preview.id == *id)
            }
            Some(Command::Request { request, .. }) => snapshot
                .request_forecast
                .as_ref()
                .is_some_and(|it| it.request == request.id && it.result.is_ok()),
            Some(Command::Drive { .. }) => !drives && snapshot.unfinished().is_some(),
            Some(Command::Skip { group, instance }) => {
                let run = snapshot.unfinished().and_then(|roll| roll.group(group));
                drives
                    && run.is_some_and(|run| instance.as_ref().is_none_or(|id| can_skip(run, id)))
            }
            Some(Command::Abort) => drives,
            Some(Command::BringBack { group, .. }) => {
                drives
                    && snapshot
                        .unfinished()
                        .is_some_and(|roll| roll.returnable().any(|left| left.group == *group))
            }
            Some(Command::SetSurge { .. }) => drives || snapshot.unfinished().is_none(),
            Some(Command::Remedy(remedy)) => {
                drives && snapshot.offers.iter().any(|offer| offer.remedy == *remedy)
            }
            Some(Command::Session(SessionCommand::AnswerRequestForControl { .. })) => {
                snapshot.control_request.is_some()
            }
            _ => true,
        }
    }

    pub fn start(snapshot: &Snapshot, preview: &Preview) -> Self {
        let driver_settings = &snapshot.driver_settings;
        let mut lines: Vec<_> =
            preview.selection.groups.iter().map(|group| group.summary(driver_settings)).collect();
        lines.extend([
            String::new(),
            format!("{} mode {}.", driver_settings.mode, stops(driver_settings.mode)),
        ]);
        // No roll is unfinished, so it is safe to take over a lease that has expired.
        let take_over =
            matches!(snapshot.lease_state, LeaseState::Theirs { silent_for: Some(_), .. })
                .then_some(TakeOver::Ask);
        let command = Command::Drive { purpose: Purpose::Start(preview.id), take_over };
        let title =
            format!("Roll {} of {}?", preview.selection.extent(), snapshot.location.cluster);
        let mut warnings: Vec<_> = preview
            .selection
            .left
            .iter()
            .take(3)
            .map(|left| format!("{} is skipped: {}.", left.instance, left.reason))
            .collect();
        warnings.extend(
            preview
                .selection
                .not_included
                .iter()
                .take(3)
                .filter_map(|why| Some(why.split_inclusive(". ").next()?.trim_end().to_owned())),
        );
        warnings.extend(driver_settings.warnings());
        if !snapshot.choice.marked.is_empty() {
            warnings.push("Only the marked machines will be replaced.".to_owned());
        }
        warnings.extend(
            snapshot
                .remedy_flags
                .iter()
                .map(|offer| format!("{} {}", offer.effect, offer.warnings.join(" "))),
        );
        if driver_settings.options.surge_method() == SurgeMethod::Detach {
            warnings.push(
                "Detaching takes a machine out of its load balancers before it is drained."
                    .to_owned(),
            );
        }
        Self { warnings, ..Self::new(title, "start", Some(command), lines) }
    }

    pub fn approval(approval: &Approval) -> Self {
        let node = approval.node.as_ref().map(|node| format!(" ({node})")).unwrap_or_default();
        let instance = match approval.stage {
            Stage::Upgrade => "all of its machines".to_owned(),
            _ => format!("{}{node}", approval.instance),
        };
        let mut fields = vec![("Group", approval.group.to_string()), ("Instance", instance)];
        let unique = if approval.is_claim { "UID" } else { "vmId" };
        fields.extend(approval.instance.vm_id().map(|id| (unique, id.to_string())));
        let lines = approval.effects.clone();
        let (opening, verb) = if approval.needs_second {
            ("Second approval:", "approve")
        } else {
            ("Confirm:", "go ahead")
        };
        let dialog = Self::new(
            format!("{opening} {}?", approval.action),
            verb,
            Some(Command::Session(SessionCommand::Confirm(approval.id))),
            lines,
        );
        Self { fields, warnings: approval.warnings.clone(), ..dialog }
    }

    pub fn remedy(offer: &Offer) -> Self {
        let lines = vec![offer.effect.clone()];
        let command = Some(Command::Remedy(offer.remedy.clone()));
        Self {
            warnings: offer.warnings.clone(),
            ..Self::new(format!("Confirm: {}?", offer.remedy), "go ahead", command, lines)
        }
    }

    pub fn cordon(node: &NodeName, health: &Health) -> Self {
        let on = health.cordoned_by.is_none();
        let (title, verb, effect) = match on {
            true => (
                format!("Cordon {node}?"),
                "cordon",
                "No new pod is scheduled on it. Its pods keep running, and no roll removes this cordon.",
            ),
            false => (
                format!("Uncordon {node}?"),
                "uncordon",
                "New pods can be scheduled on it again. A roll that is draining it goes on hold.",
            ),
        };
        let dialog = Self::new(
            title,
            verb,
            Some(Command::SetCordon { node: node.clone(), on }),
            vec![effect.to_owned()],
        );
        Self { fields: vec![("Node", health.describe())], ..dialog }
    }

    pub fn request(snapshot: &Snapshot, request: NodeRequest) -> Self {
        let (goal, node) = (&request.scope.goal, list(&request.scope.filter.nodes, 3));
        let mode = snapshot.mode();
        let (title, verb, effect) = match goal {
            Goal::Drain => (
                format!("Drain {node}?"),
                "drain",
                "Cordon it, evict its pods and wait for their workloads. It stays cordoned."
                    .to_owned(),
            ),
            _ => (
                format!("Replace {node}?"),
                "replace",
                format!(
                    "Cordon it now, then take it through its group's stages. {mode} mode {}.",
                    stops(mode)
                ),
            ),
        };
        let joining = snapshot
            .unfinished()
            .map(|roll| format!("A roll is unfinished. {}", roll.what_joining_does(goal)));
        let lines = [effect].into_iter().chain(joining).collect();
        Self::new(
            title,
            verb,
            Some(Command::Request { request: Box::new(request), take_over: None }),
            lines,
        )
    }

    /// The approval that `y` gives, while it is still asked for.
    pub fn approval_in<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a Approval> {
        let Some(Command::Session(SessionCommand::Confirm(id))) = &self.command else {
            return None;
        };
        snapshot.approvals.iter().find(|approval| approval.id == *id)
    }

    pub fn node_request(&self) -> Option<&NodeRequest> {
        if let Some(Command::Request { request, .. }) = &self.command {
            Some(request)
        } else {
            None
        }
    }

    pub fn drain(&self) -> Option<&NodeRequest> {
        self.node_request().filter(|request| request.scope.goal == Goal::Drain)
    }

    pub fn starts_a_roll(&self) -> bool {
        matches!(self.command, Some(Command::Drive { purpose: Purpose::Start(_), .. }))
    }

    pub fn auto(snapshot: &Snapshot) -> Self {
        let lines = vec![
            format!(
                "rollcage will drain and terminate machines of {} without asking.",
                snapshot.location.cluster
            ),
            "The roll stops only at a hold, or when someone pauses it.".to_owned(),
            String::new(),
            "Press m again for Step mode.".to_owned(),
        ];
        Self::new(
            "Switch to Auto mode?".to_owned(),
            "switch",
            Some(Command::Session(SessionCommand::SetMode(Mode::Auto))),
            lines,
        )
    }

    /// A retry needs a dialog only if it can start an update by EKS, which nothing undoes.
    pub fn retry_update(roll: &Roll) -> Option<Self> {
        let run = roll.groups.iter().find(|run| {
            run.selection.eks_update().is_some()
                && run
                    .machine_runs
                    .iter()
                    .any(|it| it.dropped.is_none() && it.running() == Some(Stage::Upgrade))
        })?;
        let line = format!(
            "Unless its update is still running, EKS drains and replaces the machines again, to {}.",
            run.selection.eks_update()?
        );
        let retry = Some(Command::Session(SessionCommand::Retry));
        Some(Self {
            warnings: NodeGroup::broken_promises(!roll.options().fail_on_drain_error()).into(),
            ..Self::new(
                format!("Have EKS update {} again?", run.name()),
                "retry",
                retry,
                vec![line],
            )
        })
    }

    pub fn skip(roll: &Roll, group: GroupName, instance: Option<InstanceId>) -> Self {
        let terminated = roll
            .group(&group)
            .zip(instance.as_ref())
            .is_some_and(|(run, id)| run.has_terminated(id));
        let (what, effect) = match &instance {
            _ if roll.group(&group).is_some_and(|run| run.selection.eks_update().is_some()) => (
                format!("node group {group}"),
                "Nothing stops an update that EKS has begun. rollcage follows it to its end.",
            ),
            _ if roll.group(&group).is_some_and(|run| run.selection.is_delegated()) => (
                format!("pool {group}"),
                "If the pool is being upgraded, rollcage aborts the upgrade where possible. Its machines then stay on mixed versions.",
            ),
            Some(id)
                if roll
                    .group(&group)
                    .and_then(|run| run.machine_run(id)?.by_command())
                    .is_some_and(|state| state.is_half_done()) =>
            {
                (
                    format!("{id} of {group}"),
                    "Its command is not stopped. Unless the Node shows that the command has worked, the Node stays cordoned.",
                )
            }
            Some(id) if terminated => (
                format!("the validation of {id}"),
                "The machine is already terminated. The roll continues without waiting for its checks.",
            ),
            Some(id) => (
                format!("{id} of {group}"),
                "The machine keeps running. rollcage removes the cordon and taint that it added.",
            ),
            None => (
                format!("the rest of {group}"),
                "The group's remaining machines keep running. rollcage undoes its temporary changes to the group.",
            ),
        };
        let lines = vec![effect.to_owned()];
        Self::new(format!("Skip {what}?"), "skip", Some(Command::Skip { group, instance }), lines)
    }

    pub fn bring_back(snapshot: &Snapshot, group: GroupName, instance: Option<InstanceId>) -> Self {
        let what = instance.as_ref().map_or("the skipped machines".to_owned(), ToString::to_string);
        let mode = snapshot.driver_settings.mode;
        let lines = vec![format!(
            "A machine that is brought back is replaced last in its group. {mode} mode {}.",
            stops(mode)
        )];
        Self::new(
            format!("Bring {what} of {group} back into the roll?"),
            "bring back",
            Some(Command::BringBack { group, instance }),
            lines,
        )
    }

    pub fn surge(snapshot: &Snapshot, part: &GroupSelection, surge: u32) -> Self {
        let (group, driver_settings) = (part.group.name.clone(), &snapshot.driver_settings);
        let (was, will) = (
            part.allowance(driver_settings),
            GroupSelection { surge: Some(surge), ..part.clone() }.allowance(driver_settings),
        );
        let fields = vec![
            ("maxSurge", format!("{} → {}", was.surge, will.surge)),
            ("maxUnavailable", format!("{} → {}", was.unavailable, will.unavailable)),
        ];
        let lines = vec![format!(
            "After its canary, {group} replaces {} at a time. Drains that have already started continue.",
            will.surge.saturating_add(will.unavailable)
        )];
        let short = (will.unavailable > was.unavailable)
            .then(|| format!("{group} will have less capacity while each machine is replaced."));
        let title = format!("Set maxSurge of {group} to {surge}?");
        Self {
            fields,
            warnings: short.into_iter().collect(),
            ..Self::new(title, "set it", Some(Command::SetSurge { group, surge }), lines)
        }
    }

    pub fn abort(roll: &Roll) -> Self {
        let lines = with_changes("Replaced machines stay replaced. Clean-up undoes:", roll);
        let warnings = roll.abort_warnings();
        Self {
            warnings,
            ..Self::new(
                format!("Abort the roll of {}?", roll.cluster),
                "abort",
                Some(Command::Abort),
                lines,
            )
        }
    }

    /// For a roll that has no driver.
    pub fn take_control_and_abort(roll: &Roll) -> Self {
        Self {
            command: Some(Command::Drive { purpose: Purpose::Abort, take_over: None }),
            ..Self::abort(roll)
        }
    }

    pub fn quit(roll: &Roll) -> Self {
        let mut lines = with_changes("Nothing new starts. Left in place:", roll);
        lines.extend([
            String::new(),
            "To resume, run rollcage again on this or another computer.".to_owned(),
        ]);
        Self::new(format!("Leave the roll of {} unfinished?", roll.cluster), "quit", None, lines)
    }

    pub fn take_control(snapshot: &Snapshot, roll: &Roll) -> Self {
        let (first, take_over) = match &snapshot.lease_state {
            LeaseState::Theirs { holder, silent_for: None, .. } => (
                format!(
                    "rollcage asks {} for control. They have {} to refuse.",
                    holder.person,
                    span(TIME_TO_REFUSE)
                ),
                Some(TakeOver::Ask),
            ),
            LeaseState::Theirs { holder, .. } => {
                (format!("The lease of {} has expired.", holder.person), Some(TakeOver::Ask))
            }
            _ => ("Nobody is driving.".to_owned(), None),
        };
        let (progress, mode) = (roll.progress(), snapshot.own_mode);
        let lines = vec![
            first,
            format!(
                "The roll continues from {}/{} in {mode} mode, which {}.",
                progress.done,
                progress.total,
                stops(mode)
            ),
        ];
        Self {
            warnings: Vec::from_iter(snapshot.webhook_warning()),
            ..Self::new(
                format!("Drive the roll of {}?", roll.cluster),
                "drive",
                Some(Command::Drive { purpose: Purpose::Resume, take_over }),
                lines,
            )
        }
    }

    pub fn hand_over(control_request: &ControlRequest) -> Self {
        let lines = vec![format!(
            "If you do not answer within {}, they get control and you become a watcher.",
            span(TIME_TO_REFUSE)
        )];
        let command = Command::Session(SessionCommand::AnswerRequestForControl { hand_over: true });
        Self::new(
            format!("{} asks for control. Hand it over?", control_request.by),
            "hand over",
            Some(command),
            lines,
        )
    }
}

fn stops(mode: Mode) -> &'static str {
    match mode {
        Mode::Step => "stops before every stage",
        Mode::Confirm => "stops once before each machine",
        Mode::Auto => "drains and terminates without asking",
    }
}

fn with_changes(opening: &str, roll: &Roll) -> Vec<String> {
    let mut changes = roll.temporary_changes();
    if changes.is_empty() {
        changes.push("nothing".to_owned());
    }
    let rest = changes.split_off(changes.len().min(7));
    changes.extend((!rest.is_empty()).then(|| list(rest, 1)));
    [opening.to_owned()]
        .into_iter()
        .chain(changes.into_iter().map(|change| format!("· {change}")))
        .collect()
}
