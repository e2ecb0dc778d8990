//! Describes events and effects as text, for the cockpit's log and for plain output.

use std::fmt;

use super::{
    Check, ClusterChange, Effect, Ending, Event, Goal, GroupChange, Limit, MachineResult,
    MoveDirection, Outcome, PoolStep, Roll, StopReason,
};
use crate::fleet::{FaultKind, NodeMarker, OperationEnd, Process, UpdateStep, count, list, span};

/// The prefix of a line about a change to the fleet that rollcage did not make.
const OUTSIDE_CHANGE: &str = "outside change: ";

/// The text is an imperative, such as "resize nodes-a from 3 to 4".
impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group { group, change } => {
                let group = &group.name;
                match change.plain() {
                    GroupChange::Resize { from, to } => {
                        write!(f, "resize {group} from {from} to {to}")
                    }
                    GroupChange::SetLimit { limit, from, to } => {
                        let limit = if *limit == Limit::Max { "maximum" } else { "minimum" };
                        write!(f, "change the {limit} of {group} from {from} to {to}")
                    }
                    GroupChange::Terminate { instance, .. } => write!(f, "terminate {instance}"),
                    GroupChange::Detach { instance } => write!(f, "detach {instance} from {group}"),
                    GroupChange::Attach { instance, .. } => {
                        write!(f, "attach {instance} to {group} again")
                    }
                    GroupChange::Suspend { process: Process::Disruption } => {
                        write!(f, "add a budget of 0 nodes to {group}")
                    }
                    GroupChange::Resume { process: Process::Disruption } => {
                        write!(f, "take the budget of 0 nodes off {group}")
                    }
                    GroupChange::Unfence { machines } => write!(
                        f,
                        "take the {} off the NodeClaims {}",
                        NodeMarker::DoNotDisrupt,
                        list(machines, 3)
                    ),
                    GroupChange::Suspend { process } => {
                        write!(f, "suspend {} on {group}", process.name())
                    }
                    GroupChange::Resume { process } => {
                        write!(f, "resume {} on {group}", process.name())
                    }
                    GroupChange::Deregister { instance, balancer } => {
                        write!(f, "deregister {instance} from {balancer}")
                    }
                    GroupChange::Register { instance, balancer } => {
                        write!(f, "register {instance} with {balancer} again")
                    }
                    GroupChange::ApplyModel { instance } => {
                        write!(f, "apply the model to {instance}")
                    }
                    GroupChange::Reimage { instance } => write!(f, "reimage {instance}"),
                    GroupChange::UpgradePool { to } => write!(f, "upgrade {group} to {to}"),
                    GroupChange::UpdateNodeGroup { to, .. } => write!(f, "update {group} to {to}"),
                    GroupChange::ThroughEks { .. } => write!(f, "change the sizes of {group}"),
                    GroupChange::CreateMachine { name, .. } => {
                        write!(f, "create machine {name} in {group}")
                    }
                    GroupChange::RunCommand(facts) => {
                        write!(f, "run the command of {group} on {}", facts.instance)
                    }
                    GroupChange::AbortPool => write!(f, "abort the upgrade of {group}"),
                    GroupChange::PointAt { template, version } => {
                        write!(f, "point {group} at {template}")?;
                        version.map_or(Ok(()), |version| write!(f, " v{version}"))
                    }
                    GroupChange::DeleteGroup => write!(f, "delete group {group}"),
                    GroupChange::DeleteTemplate { template } => {
                        write!(f, "delete {template} if nothing else uses it")
                    }
                }
            }
            Self::Cluster { change, .. } => match change {
                ClusterChange::AddMarker { node, marker: NodeMarker::Cordon } => {
                    write!(f, "cordon {}", node.name)
                }
                ClusterChange::RemoveMarker { node, marker: NodeMarker::Cordon } => {
                    write!(f, "uncordon {}", node.name)
                }
                ClusterChange::AddMarker { node, marker } => {
                    write!(f, "put the {marker} on {}", node.name)
                }
                ClusterChange::RemoveMarker { node, marker } => {
                    write!(f, "take the {marker} off {}", node.name)
                }
                ClusterChange::Cordon { node, .. } => write!(f, "leave {} cordoned", node.name),
                ClusterChange::Uncordon { node } => write!(f, "uncordon {}", node.name),
                ClusterChange::Evict { pod, .. } => write!(f, "evict {}", pod.name),
                ClusterChange::RecordBoot { instance, record } => match record {
                    Some(record) if record.awaits_reimage => {
                        write!(f, "record that {instance} awaits a reimage")
                    }
                    Some(_) => write!(f, "record what {instance} has booted"),
                    None => write!(f, "delete the boot record of {instance}"),
                },
                ClusterChange::DeletePod { pod, .. } => write!(f, "delete the pod {}", pod.name),
                ClusterChange::OrphanPod { pod } => {
                    write!(f, "take {} out of its ReplicaSet, to start an extra pod", pod.name)
                }
                ClusterChange::AdoptPod { pod } => {
                    write!(f, "put {} back in its ReplicaSet", pod.name)
                }
                ClusterChange::Scale { deployment, from, to } => {
                    write!(f, "scale {deployment} from {from} to {to}")
                }
                ClusterChange::DeleteNode { node } => {
                    write!(f, "delete the dead Node {}", node.name)
                }
            },
        }
    }
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Quit => f.write_str("quit"),
            Self::RequestsDone => f.write_str("the requested Nodes are done"),
            Self::Signal(name) => f.write_str(name),
            Self::TerminalLost => f.write_str("the terminal was disconnected"),
            Self::Unattended => f.write_str("a person is needed (headless)"),
            Self::HandedOver(to) => write!(f, "handed over to {to}"),
        }
    }
}

impl Event {
    /// Describes the event in one line. Returns `None` for an internal event that people need not
    /// see. `roll` is the state before this event.
    pub fn narrate(&self, roll: &Roll) -> Option<String> {
        let sibling_of = |group| Some(&roll.group(group)?.selection.sibling.as_ref()?.name);
        Some(match self {
            Self::Started { roll, selection, driver_settings, scope, .. }
                if scope.goal == Goal::Drain =>
            {
                format!(
                    "{} started to drain {}, as roll {roll}",
                    driver_settings.driver,
                    selection.extent()
                )
            }
            Self::DriverChanged { driver_settings } if driver_settings.requests_only => {
                format!(
                    "{} is now the driver of roll {}, only for the requested Nodes",
                    driver_settings.driver, roll.id
                )
            }
            Self::Requested { by, groups, options, .. } => {
                let machines = list(
                    groups.iter().flat_map(|part| &part.machines).map(|each| &each.instance),
                    8,
                );
                match options {
                    _ if groups.is_empty() => return None,
                    Some(_) => format!("{by} asked to drain {machines}"),
                    None => format!("{by} asked to replace {machines} next"),
                }
            }
            Self::RequestRefused { by, why, .. } => {
                format!("the request of {by} was refused: {why}")
            }
            Self::DrainOverridden { flags, by } => {
                format!("OVERRIDE by {by}: {}", flags.join("; "))
            }
            Self::UpdateSeen { instance } => format!("{instance} is back, and Ready"),
            Self::GroupStarted { group, .. } | Self::GroupEnded { group }
                if roll.group(group).is_some_and(|run| run.selection.is_drain()) =>
            {
                return None;
            }
            Self::Parked { group }
                if roll.pause_scheduled_by.is_some()
                    || roll.group(group).is_some_and(|run| run.began_for_request) =>
            {
                format!("the other machines of {group} wait for their turn")
            }
            Self::Ended { ending: Ending::Complete } if roll.scope.goal == Goal::Drain => {
                "the drain is complete".to_owned()
            }
            Self::Started { roll, selection, driver_settings, .. } => {
                format!("{} started roll {roll}: {}", driver_settings.driver, selection.extent())
            }
            Self::DriverChanged { driver_settings } => {
                format!("{} is now the driver, resuming roll {}", driver_settings.driver, roll.id)
            }
            Self::Stopped { reason } => {
                format!("{} stopped driving: {reason}", roll.driver_settings.driver)
            }
            Self::ModeChanged { mode, by } => format!("{by} switched to {mode} mode"),
            Self::Paused { by } => format!("{by} paused the roll"),
            Self::Resumed { by } => format!("{by} resumed the roll"),
            Self::Noted { by, text } => format!("note from {by}: {text}"),
            Self::ReasonGiven { by, text } => format!("reason from {by}: {text}"),
            Self::PauseScheduled { by } => {
                format!("{by} asked to finish the machines in progress, and then pause")
            }
            Self::PauseCancelled { by } => format!("{by} cancelled the scheduled pause"),
            Self::PauseReached { by } => {
                format!("the roll is paused between machines, as {by} asked")
            }
            Self::ControlKept { asked_by } => {
                format!("{} kept control; {asked_by} had asked for it", roll.driver_settings.driver)
            }
            Self::Approved { instance, rest: true, by, .. } => {
                format!("{instance} confirmed by {by}")
            }
            Self::Approved { instance, stage, by, .. } => {
                format!("{instance} {stage} approved by {by}")
            }
            Self::Seconded { instance, stage, by, .. } => {
                format!("{instance} {stage} got a second approval from {by}")
            }
            Self::Held { hold } => format!("HOLD: {}", hold.headline),
            Self::Retried { by } => format!("{by} retried"),
            Self::Skipped { instance: Some(instance), by, .. } => {
                format!("{by} skipped {instance}")
            }
            Self::Skipped { group, by, .. } => format!("{by} skipped the rest of {group}"),
            Self::BroughtBack { selected, by, .. } => {
                format!("{by} put {} back in the queue", selected.instance)
            }
            Self::Reordered { group, instance, direction, by } => {
                let way = if *direction == MoveDirection::Earlier { "earlier" } else { "later" };
                format!(
                    "{by} moved {} {way}",
                    instance.as_ref().map_or(group.as_ref(), |id| id.name())
                )
            }
            Self::SurgeChanged { group, surge, by } => {
                format!("{by} set the surge of {group} to {surge}")
            }
            Self::AbortRequested { by } => format!("{by} aborted the roll; cleaning up"),
            Self::Overridden { check, why, by, .. } => {
                let flag = if *check == Check::Validation { "validate" } else { "drain" };
                format!("OVERRIDE by {by} (--fail-on-{flag}-error=false): {why}")
            }
            Self::SelectionReviewed { group, spec, added, .. } => {
                roll.group(group).filter(|run| run.selection.spec != *spec)?;
                format!(
                    "{group} now rolls to {}; {} added",
                    spec.label,
                    count(added.len(), "machine")
                )
            }
            Self::Remedied { remedy, by } => format!("{by} chose to {remedy}"),
            Self::Deferred { instance, why, .. } => format!("{instance} is deferred: {why}"),
            Self::DeferredRequeued { group } => {
                format!("{group} retries its deferred machines")
            }
            Self::Blocked { instance, why, .. } => format!("{instance} was skipped: {why}"),
            Self::Requeued { instance, why, .. } => {
                format!("{instance} goes back in the queue, because {why}")
            }
            Self::Parked { group } => {
                format!(
                    "{group} waits for the next window: this one has no time for another machine"
                )
            }
            Self::ReplacementOwed { instance, .. } => {
                format!("{instance} needs another replacement")
            }
            Self::HookEnded { instance, name, passed, output } => {
                let (verdict, colon) = (
                    if *passed { "passed" } else { "failed" },
                    if output.is_empty() { "" } else { ": " },
                );
                format!("gate {name} {verdict} on {instance}{colon}{output}")
            }
            Self::PodsLeft { instance, pods } => {
                format!("left on {instance} until it is terminated: {}", list(pods, usize::MAX))
            }
            Self::SoakStarted { instance } => {
                format!("{instance} soaks for {}", span(roll.options().soak()))
            }
            Self::GroupStarted { group, .. } => format!("{group} begins"),
            Self::GroupEnded { group }
                if roll.group(group).is_some_and(|run| !run.queue.parked.is_empty()) =>
            {
                format!("{group} is cleaned up, and has machines left for later")
            }
            Self::GroupEnded { group } => format!("{group} is done"),
            Self::TargetMoved { group, from, to } if let Some(sibling) = sibling_of(group) => {
                format!(
                    "{OUTSIDE_CHANGE}{group} and {sibling} together were resized from {from} to {to}"
                )
            }
            Self::MachineAppeared { group, instance, spare: false }
                if let Some(sibling) = sibling_of(group) =>
            {
                format!("{OUTSIDE_CHANGE}{instance} joined {group} or {sibling}")
            }
            Self::TargetMoved { group, from, to } => {
                format!("{OUTSIDE_CHANGE}{group} was resized from {from} to {to}")
            }
            Self::MachineAppeared { group, instance, spare: false } => {
                format!("{OUTSIDE_CHANGE}{instance} joined {group}")
            }
            Self::Added { selected, .. } => {
                format!("{} joins the roll: {}", selected.instance, selected.reason)
            }
            Self::SurgeKept { group, units } => {
                format!(
                    "{group} keeps {units} extra capacity: no surge machine can be removed safely"
                )
            }
            Self::SurgeLost { group, units } => {
                format!(
                    "{OUTSIDE_CHANGE}{group} has lost {}",
                    count(*units as usize, "surge machine")
                )
            }
            Self::SurgeAdopted { instance, in_place_of, .. } => {
                format!("{instance} stays, because {in_place_of} is gone")
            }
            Self::SurgeFilled { surge, .. } => {
                format!(
                    "{OUTSIDE_CHANGE}other pods have filled {surge}, so it stays, and is no longer a surge machine"
                )
            }
            Self::DisruptionSeen { instance, why, .. } => {
                format!("{OUTSIDE_CHANGE}Karpenter is removing {instance}: {why}")
            }
            Self::ZonesLeftUneven { group, zone } => {
                format!(
                    "AZRebalance stays suspended on {group}, because {zone} has too many machines"
                )
            }
            Self::LimitKept { group, why } => format!("{group}: {why}"),
            Self::StageStarted { instance, stage } => format!("{instance} {stage}"),
            Self::ReplacementFound { instance, replacement } => {
                format!("{replacement} launched in place of {instance}")
            }
            Self::ReplacementLost { replacement, .. } => {
                format!("{OUTSIDE_CHANGE}the replacement {replacement} is gone")
            }
            Self::ValidationFailed { instance, why } => {
                format!("{instance} validation starts over, waiting for {why}")
            }
            Self::MachineEnded { instance, result } => match result {
                MachineResult::Replaced => format!("{instance} replaced"),
                MachineResult::Removed => format!("{instance} removed"),
                MachineResult::Reimaged => format!("{instance} reimaged"),
                MachineResult::Updated => format!("{instance} updated"),
                MachineResult::Drained => format!(
                    "{instance} is drained, and stays cordoned until `rollcage uncordon {instance}`"
                ),
                MachineResult::Upgraded => format!("{instance} upgraded"),
                MachineResult::Vanished => format!("{OUTSIDE_CHANGE}{instance} is gone"),
                MachineResult::Prepared => {
                    format!("{instance} has a replacement and keeps running")
                }
                MachineResult::Deferred => format!("{instance} is back in service for now"),
                MachineResult::Skipped(why) => format!("{instance} was skipped: {why}"),
            },
            Self::WriteEnded { intent, outcome } => {
                let intent = roll.writes.intents.get(intent)?;
                let effect = &intent.effect;
                match outcome {
                    Outcome::Done if intent.doubted.is_some() => {
                        format!("{effect}: a later read shows that it took effect")
                    }
                    Outcome::NotDone if intent.doubted.is_some() => {
                        format!("{effect}: a later read shows that it did not take effect")
                    }
                    Outcome::Done => effect.to_string(),
                    Outcome::Accepted(_) if effect.runs_command() => effect.to_string(),
                    Outcome::Accepted(_) => format!("started an operation to {effect}"),
                    Outcome::Failed(fault) if fault.kind == FaultKind::Budget => return None,
                    Outcome::Failed(fault) | Outcome::Unknown(fault) => {
                        format!("{effect}: {fault}")
                    }
                    Outcome::Unchanged | Outcome::NotDone => return None,
                }
            }
            Self::OperationEnded { intent, end } => {
                let effect = &roll.writes.intents.get(intent)?.effect;
                match end {
                    OperationEnd::Failed(fault)
                        if effect.runs_command() && fault.kind == FaultKind::LostReply =>
                    {
                        format!("{effect}: {}; the Node will show whether it worked", fault.message)
                    }
                    OperationEnd::Forgotten if effect.runs_command() => {
                        format!("{effect}: its result is not known")
                    }
                    OperationEnd::Succeeded => format!("{effect}: done"),
                    OperationEnd::Failed(fault) => format!("{effect}: failed: {}", fault.message),
                    OperationEnd::Preempted => {
                        format!(
                            "{OUTSIDE_CHANGE}a newer operation preempted rollcage's operation to {effect}"
                        )
                    }
                    OperationEnd::Forgotten => {
                        format!("{effect}: the status of its operation is no longer available")
                    }
                }
            }
            Self::PoolNodeSeen { group, node, step: PoolStep::Draining } => {
                format!("{} is draining {node}", roll.group(group)?.selection.delegation.controller)
            }
            Self::PoolNodeSeen { node, step: PoolStep::Upgraded, .. } => {
                format!("{node} is Ready on the new version")
            }
            Self::UpdatePhaseSeen { group, phase } => {
                format!("EKS's update of {group} is in the phase {phase}")
            }
            Self::UpdateStepSeen { group, instance, step: UpdateStep::Joined } => {
                format!("{instance} has joined {group}")
            }
            Self::UpdateStepSeen { instance, step: UpdateStep::Draining, .. } => {
                format!("EKS is draining {instance}")
            }
            Self::UpdateStepSeen { instance, step: UpdateStep::Terminated, .. } => {
                format!("{instance} is terminated")
            }
            Self::SizesLeft { sizes, .. } => format!(
                "the hand-over leaves {}",
                sizes.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
            ),
            Self::Ended { ending: Ending::Complete } if roll.is_rolled_back() => {
                "the roll has ended, and the change is rolled back".to_owned()
            }
            Self::Ended { ending: Ending::Complete } => "the roll is complete".to_owned(),
            Self::Ended { ending: Ending::Partial } => "the roll ended with work left".to_owned(),
            Self::Ended { ending: Ending::Aborted } => {
                "the roll is aborted and cleaned up".to_owned()
            }
            Self::GroupReached { .. }
            | Self::MachineAppeared { .. }
            | Self::MachineStarted { .. }
            | Self::StageEnded { .. }
            | Self::SurgeAssigned { .. }
            | Self::PodsListed { .. }
            | Self::PodMovesSeen { .. }
            | Self::NodeEmptied { .. }
            | Self::BootNoted { .. }
            | Self::HookStarted { .. }
            | Self::SoakEnded { .. }
            | Self::SurgeWithdrawn { .. }
            | Self::ValidationPassed { .. }
            | Self::WriteAnnounced { .. } => return None,
        })
    }
}
