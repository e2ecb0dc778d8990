//! Every variant of every stored enum, and the words and defaults that other programs rely on.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::fixture;
use crate::{cluster, fleet, plan, roll, session, sim::Scenario, yaml};

/// Reads the lines of values.txt that have this label, and checks that each is written back as it was.
fn round_trip<T: Serialize + DeserializeOwned>(label: &str) -> Vec<T> {
    let text = fixture("values.txt")
        + &fixture("../values-format-2.txt")
        + &fixture("../values-format-3.txt")
        + &fixture("../values-format-4.txt")
        + &fixture("../values-format-5.txt")
        + &fixture("../values-format-6.txt")
        + &fixture("../values-format-7.txt")
        + &fixture("../values-format-8.txt");
    let samples = text.lines().filter_map(|line| line.strip_prefix(label)?.strip_prefix(' '));
    let read = |sample: &str| {
        let value: T = serde_json::from_str(sample)
            .unwrap_or_else(|error| panic!("{label} {sample} does not open: {error}"));
        assert_eq!(serde_json::to_string(&value).unwrap(), sample, "{label}");
        value
    };
    let values: Vec<T> = samples.map(read).collect();
    assert!(!values.is_empty(), "values.txt has no {label}");
    values
}

/// The `match` is exhaustive, so a new variant does not compile until it is listed here, and then
/// fails until it has a fixture. The variants are listed in the order of their fixtures, so two
/// that exchange their stored names fail too.
macro_rules! assert_variants {
    ($($label:literal => $module:ident::$type:ident { $($variant:ident),+ })+) => {
        $({
            #[allow(unreachable_patterns, reason = "a variant with a later field is listed again")]
            let name = |value: &$module::$type| match value {
                $($module::$type::$variant { .. } => stringify!($variant),)+
            };
            let mut found: Vec<_> = round_trip($label).iter().map(name).collect();
            found.dedup();
            assert_eq!(found, [$(stringify!($variant)),+], $label);
        })+
    };
}

#[test]
fn every_stored_variant_opens_and_is_written_back_unchanged() {
    assert_variants! {
        "roll-event" => roll::Event {
            Started, DriverChanged, Stopped, ModeChanged, Paused, Resumed, Noted, ControlKept,
            Approved, Seconded, Held, Retried, Skipped, BroughtBack, Reordered, SurgeChanged,
            AbortRequested, Remedied, Overridden, SelectionReviewed, GroupReached, GroupStarted, GroupEnded,
            Deferred, DeferredRequeued, Blocked, Requeued, SurgeWithdrawn, Parked, ReplacementOwed,
            TargetMoved, MachineAppeared, Added, SurgeKept, ZonesLeftUneven, LimitKept, MachineStarted,
            StageStarted, StageEnded, SurgeAssigned, ReplacementFound, ReplacementLost, PodsListed,
            PodMovesSeen, HookStarted, HookEnded, SoakStarted, SoakEnded, NodeEmptied, BootNoted,
            PoolNodeSeen, ValidationPassed, ValidationFailed, MachineEnded, WriteAnnounced, WriteEnded,
            OperationEnded, Ended, SurgeLost, PodsLeft, Requested, RequestRefused, DrainOverridden,
            UpdateSeen, SurgeAdopted, SurgeFilled, DisruptionSeen, UpdatePhaseSeen, UpdateStepSeen, SizesLeft, ReasonGiven, PauseScheduled, PauseCancelled, PauseReached, MachineStarted
        }
        "plan-event" => plan::Event {
            PlanOpened, StepSkipped, StepBegan, StepProgressed, StepProposed, StepApproved,
            StepReady, StepFailed, StepLeft, StepReset, StepRetried, StepAdvanced, StepAdopted,
            AutoscalerClaimed, AutoscalerOutdated, AutoscalerSettled, PlanPaused, PlanResumed,
            PlanModeSet, PlanFinished, StateRecorded
        }
        "effect" => roll::Effect { Group, Cluster }
        "cloud-change" => roll::GroupChange {
            Resize, SetLimit, Terminate, Detach, Attach, Suspend, Resume, Deregister, Register,
            DeleteGroup, DeleteTemplate, ApplyModel, Reimage, UpgradePool, AbortPool, PointAt,
            CreateMachine, RunCommand, Unfence, UpdateNodeGroup, ThroughEks
        }
        "cluster-change" => roll::ClusterChange {
            AddMarker, RemoveMarker, Evict, DeleteNode, DeletePod, Scale, RecordBoot, OrphanPod, AdoptPod,
            Cordon, Uncordon
        }
        "pool-upgrade" => fleet::PoolUpgrade { Kubernetes, NodeImage, NodeGroup }
        "update-phase" => fleet::UpdatePhase { Setup, ScaleUp, Upgrade, ScaleDown }
        "update-step" => fleet::UpdateStep { Joined, Draining, Terminated }
        "limit" => roll::Limit { Min, Max }
        "removal" => roll::Removal { Shrink, Refill, Borrow, Direct, KeepSurge }
        "outcome" => roll::Outcome { Done, Unchanged, Failed, Unknown, NotDone, Accepted }
        "cause" => roll::Cause {
            CallFailed, OperationFailed, StaleData, Journal, Ambiguous, GroupUnfit, SpecChanged,
            LaunchFailed, ReplacementLate, ReplacementOutdated, Validation, NoRoom, UnmanagedPods,
            PodKeepsReturning, NodeChanged, Drain, Blocked, Hook, Window
        }
        "remedy" => roll::Remedy {
            WaitLonger, Defer, ScaleUp, DeletePod, SkipDrain, AcceptDowntime, ExtendSoak, EndSoak,
            LessSurge, RollBack, KeepServing, EvictJobs, LeavePods, RunAgain, EvictDoNotDisrupt, AnyType
        }
        "left-because" => roll::LeftBecause { Pinned, OnlyNode, Setting, Chosen }
        "mode" => roll::Mode { Step, Confirm, Auto }
        "stage" => roll::Stage { Surge, Drain, Replace, Validate, Upgrade }
        "slot" => roll::Slot { Surge, Unavailable, Surplus, Warm, Pool, Drain }
        "pool-step" => roll::PoolStep { Draining, Upgraded }
        "fate" => roll::MachineResult {
            Replaced, Removed, Reimaged, Upgraded, Vanished, Prepared, Skipped, Deferred, Updated, Drained
        }
        "check" => roll::Check { Balancers, Evictions, Volumes, Validation }
        "stop-reason" => roll::StopReason { Quit, Signal, TerminalLost, Unattended, HandedOver, RequestsDone }
        "ending" => roll::Ending { Complete, Partial, Aborted }
        "shunt" => roll::MoveDirection { Earlier, Later }
        "goal" => roll::Goal { Update, DeleteInstance, DeleteGroup, Shrink, Drain, Replace }
        "amount" => roll::Amount { Count, Percent }
        "surge-method" => roll::SurgeMethod { Capacity, Detach }
        "strategy" => roll::Strategy { Replace, Reimage }
        "delete-policy" => roll::DeletePolicy { Oldest, Newest, Random }
        "gate-point" => roll::HookPoint { BeforeDrain, AfterDrain, Validate, AfterValidate }
        "fault" => fleet::FaultKind {
            Throttled, LoginExpired, Denied, Unreachable, LostReply, BrokenWatch, Conflict, Budget,
            NotFound, Rejected, ReadOnly, Admission
        }
        "balancer" => fleet::Balancer { Classic, TargetGroup }
        "role" => fleet::Role { Bastion, ControlPlane, ApiServer, Node, Unknown }
        "template" => fleet::Template { LaunchTemplate, LaunchConfiguration }
        "process" => fleet::Process { Launch, Terminate, AddToLoadBalancer, ZoneRebalance, Disruption }
        "mark" => fleet::NodeMarker {
            SoftTaint, Cordon, BalancerExclusion, ScaleDownDisabled, Requested, DoNotDisrupt
        }
        "poll-style" => fleet::PollStyle { Status, Location, Resource }
        "operation-end" => fleet::OperationEnd { Succeeded, Failed, Preempted, Forgotten }
        "manager" => fleet::Manager { Eks, ClusterApi, InstanceRefresh, Aks, UpgradePolicy }
        "lifecycle" => fleet::Lifecycle {
            Pending, InService, Failed, Standby, Warm, Detached, Leaving, Terminating, Other
        }
        "criticality" => fleet::Criticality { Ordinary, NodeCritical, ClusterCritical }
        "step-type" => plan::StepType {
            Infra, Destroy, AksPool, Roll, Preflight, Addons, Deployment, ScaleSet, Command
        }
        "step-state" => plan::State { Pending, Running, Ready, Error }
        "deployment-stage" => plan::DeploymentPhase {
            DeploymentInitialized, ProvisioningSuccessful, InstancesUpgrading
        }
        "flaw" => plan::AzureErrorKind {
            MissingDeployment, MissingScaleSet, EmptyVersionRecord, MissingLabel, InvalidSetting,
            UnsuitableSize, FailedExecution
        }
        "expect" => fleet::Expect { Reboot, Restart, Replace }
        "request" => session::Request { Pause, Resume, Note, Second, Control, SecondStep, Nodes }
    }
    round_trip::<roll::GroupChange>("claim-creation");
}

#[test]
fn what_is_kept_in_config_maps_opens_and_is_written_back_unchanged() {
    round_trip::<session::InboxEntry>("inbox-entry");
    round_trip::<fleet::GroupRef>("group-ref");
    round_trip::<fleet::Delegation>("delegation");
    round_trip::<fleet::BootRecord>("boot-record");
    round_trip::<cluster::ObjectRef>("applied-object");
    round_trip::<plan::Status>("step-status");
    round_trip::<fleet::UpdateCriteria>("update-criteria");
}

#[test]
fn boot_records_keep_their_config_map_and_their_keys() {
    let objects = fixture("unfinished-plan/cluster.jsonl");
    let mut objects = objects.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let released = objects.find(|object| object["metadata"]["name"] == "rollcage-booted").unwrap();
    let entries = serde_json::from_value(released["data"].clone()).unwrap();
    let boots =
        cluster::read_boots(Some(&cluster::StateConfigMap { entries, ..Default::default() }));
    let (machine, record) = boots.first_key_value().unwrap();
    assert_eq!(json!(machine), "nodes_0@abcdef01-aaaa-4000-8000-000000000000");
    let written = cluster::with_boot(None, machine, Some(record));
    assert_eq!(
        json!([written.name, written.entries]),
        json!(["rollcage-booted", released["data"]])
    );
}

#[test]
fn a_snapshot_with_every_key_is_written_back_unchanged() {
    let text = fixture("snapshot.yaml");
    let scenario: Scenario = yaml::parse("snapshot.yaml", text.as_bytes()).unwrap().remove(0);
    assert_eq!(serde_saphyr::to_string(&scenario).unwrap(), text);
}

/// A journal leaves out the options that nobody set, so a new default would change a resumed roll.
#[test]
fn an_option_that_a_journal_leaves_out_keeps_its_default() {
    let options: roll::Options = serde_json::from_str("{}").unwrap();
    macro_rules! by_name {
        ($($name:ident),+) => { json!({$(stringify!($name): options.$name()),+}) };
    }
    let defaults = by_name! {
        strategy, surge_method, max_parallel_groups, validate_count, validate_interval,
        validation_timeout, drain_timeout, post_drain_delay, bastion_interval,
        control_plane_interval, node_interval, soak, node_estimate, max_deferred, forecast,
        allow_downtime, evict_unmanaged, include_protected, allow_managed, fail_on_drain_error,
        fail_on_validate_error
    };
    assert_eq!(defaults, serde_json::from_str::<Value>(&fixture("defaults.json")).unwrap());
}

/// These enums are printed and never read, so they may gain variants.
#[test]
fn json_output_keeps_its_enum_values() {
    macro_rules! printed {
        ($($label:literal => $module:ident::$type:ident { $($variant:ident),+ })+) => {
            json!({$($label: [$($module::$type::$variant),+]),+})
        };
    }
    let printed = printed! {
        "status" => fleet::Status { UpToDate, NeedsUpdate, Detached, Unknown }
        "validation failure" => roll::FailureKind { InstanceGroup, Machine, Node, Pod }
        "forecast severity" => roll::Severity { Blocker, Warning, NotChecked, Note }
        "forecast verdict" => roll::EvictionOutlook { Leaving, Waiting, Never }
        "report event" => roll::TimelineEventKind {
            Driver, Approval, Decision, Note, Override, Outside, Error, Hold
        }
        "plan next" => plan::Outlook { Run, Rerun, Resume, Check, Skip, Blocked, Filtered, Done }
        "plan change" => plan::Action { Add, Change, Delete, Replace, Note, Unknown }
    };
    assert_eq!(printed, serde_json::from_str::<Value>(&fixture("printed-enums.json")).unwrap());
}

#[test]
fn the_kinds_of_group_keep_their_names() {
    use crate::groups::{aks, aws_asg, azure_vmss};
    let kinds = [aws_asg::KIND, azure_vmss::UNIFORM, azure_vmss::FLEXIBLE, aks::VIRTUAL_MACHINES];
    assert_eq!(round_trip::<fleet::GroupKind>("group-kind"), kinds);
}
