//! Runs or watches a roll. It reads the cloud and the cluster, lets the rules decide, records each
//! decision and sends the writes. It takes commands and publishes snapshots.

mod claim;
mod command;
mod commands;
mod details;
mod drive;
mod event_loop;
mod following;
mod forecast;
mod handle;
mod journal_view;
mod notifications;
mod observe;
mod pod_moves;
mod publish;
mod read_details;
mod reads;
mod refusal;
mod replay;
mod setup;
mod snapshot;
mod state;
mod stored_roll;
mod watch_filter;
mod writer;

pub use snapshot::LoggedRecord;

pub use handle::Handle;

pub use command::{Command, Purpose};

pub use setup::Setup;

pub use details::{ActivityResult, Details, Subject};
pub use refusal::Refusal;
pub use replay::Replay;
pub use snapshot::{LeaseState, Notice, Preview, Snapshot};
