//! The logic of a roll. This module does no I/O: events are applied to a [`Roll`], and [`next`]
//! decides from that state what to do next.

mod affected;
mod approval;
mod choice;
mod current_offers;
mod drain_group;
mod drain_list;
mod driver_settings;
mod effect;
mod ending;
mod estimates;
mod event;
mod evidence;
mod extra_pod;
mod forecast;
mod format;
mod group_checks;
mod handover;
mod hold;
mod idle_time;
mod jobs;
mod kubectl_flags;
mod left_pods;
mod machine_filter;
mod machine_selector;
mod make_selection;
mod narrate;
mod new_node_fit;
mod node_groups;
mod node_pools;
mod offer;
mod options;
mod other_updaters;
mod ownership;
mod pod_moves;
mod pod_whereabouts;
mod remedy;
mod repeats;
mod report;
mod request;
mod resuming;
mod rules;
mod scope;
mod selection;
mod selection_error;
mod stage;
mod stage_durations;
mod state;
mod summary;
mod timeline_event;
mod validation;
mod window;
mod zones;

pub use affected::{AffectedWorkload, affected_workloads};
pub use approval::{Approval, ApprovalId, approvals};
pub use choice::{Choice, MoveDirection};
pub use current_offers::offers;
pub use drain_list::{DrainList, LeftBecause, LeftPod};
pub use driver_settings::{DriverSettings, Mode};
pub use effect::{
    Change, ClusterChange, CommandFacts, Effect, GroupChange, Limit, MachineNeeds, Outcome, Removal,
};
pub use ending::{Ending, StopReason};
pub use event::{Event, Record};
pub use forecast::{
    EvictionOutlook, Finding, Forecast, ForecastInputs, Kind as FindingKind, Severity, rollback,
    unknown_node,
};
pub use handover::{GroupSizes, Handover};
pub use hold::{Cause, Hold, Reason};
pub use idle_time::IdleTime;
pub use kubectl_flags::KubectlFlags;
pub use machine_filter::MachineFilter;
pub use machine_selector::SelectionInputs;
pub use make_selection::chosen_nodes;
pub use offer::Offer;
pub use options::{
    Allowance, Amount, DeletePolicy, HookPoint, NamedHook, Options, RollingUpdate, Strategy,
    SurgeMethod,
};
pub use pod_moves::{Arrival, PodMoves, RemovedPod};
pub use pod_whereabouts::{MoveState, PodMove, moves_of_pods};
pub use remedy::{Grants, Remedy, RemedyFlag};
pub use repeats::Repeats;
pub use report::Report;
pub use request::{NodeRequest, RequestId};
pub use resuming::SettingsError;
pub use rules::{ReadRequest, Wait, next, would_end_pods};
pub use scope::{Goal, Scope};
pub use selection::{GroupSelection, SelectedMachine, Selection, SkippedMachine};
pub use selection_error::SelectionError;
pub use stage::{Check, Losses, MachineResult, PoolStep, Slot, Stage};
pub use stage_durations::Timings;
pub use state::{GroupRun, MachineRun, RequestState, Roll, Span, WRITE_SHOWS_WITHIN};
pub use timeline_event::{TimelineEvent, TimelineEventKind};
pub use validation::{
    Failure, FailureKind, excuse_workers, missing_groups, other_nodes_not_ready, validate,
};
pub use window::{Window, Windows};
