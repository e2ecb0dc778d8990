//! The rules of a roll. Pure: events fold into a [`Roll`], and [`next`] says what follows.

mod effect;
mod event;
mod forecast;
mod gate;
mod narrate;
mod options;
mod plan;
mod pods;
mod remedy;
mod rules;
mod state;
mod summary;
mod timings;
mod upgrade;
mod validation;
mod window;

pub use effect::{
    Change, CloudChange, ClusterChange, Effect, Limit, Outcome, PoolUpgrade, Removal,
};
pub use event::{
    Cause, Check, Ending, Event, Fate, Hold, Mode, PoolStep, Record, Shift, Slot, Stage, StopReason,
};
pub use forecast::{Finding, Forecast, Prospect, Severity, Survey, way_back};
pub use gate::{Gate, GateId, gates};
pub use narrate::NOT_OURS;
pub use options::{
    Allowance, Amount, DeletePolicy, HookPoint, NamedHook, Options, Pace, Strategy, SurgeMethod,
};
pub use plan::{Goal, GroupPlan, Left, Pick, Plan, PlanError, Scope};
pub use pods::DrainList;
pub use remedy::{Grants, Offer, Remedy, Wish, offers};
pub use rules::{Look, Wait, next};
pub use state::{GroupRun, Lane, Roll};
pub use timings::Timings;
pub use validation::{Failure, FailureKind, excuse_workers, missing_groups, validate};
pub use window::{Window, Windows};
