//! Runs or watches a roll. It reads the cloud and the cluster, lets the rules decide, records each
//! decision and sends the writes. It takes commands and publishes snapshots.

mod add_request;
mod answer_interest;
mod become_driver;
mod cannot_drive;
mod command;
mod details;
mod drive;
mod driving_state;
mod event_loop;
mod following;
mod forecast;
mod gate_variables;
mod handle_commands;
mod interest;
mod journal_view;
mod node_writes;
mod notifications;
mod observe;
mod open_request;
mod overview;
mod own_request;
mod pod_moves;
mod posts;
mod publish;
mod read_details;
mod reads;
mod replay;
mod roll_handle;
mod setup;
mod snapshot;
mod start_roll;
mod state;
mod stored_roll;
mod watch_filter;

pub use cannot_drive::Refusal;
pub use command::{Command, Purpose};
pub use details::{ActivityResult, Details, Subject};
pub use interest::{Interest, LogTail, WorkloadsOf};
pub use node_writes::NodeWriter;
pub use overview::{ClusterSummary, RollStatus};
pub use replay::Replay;
pub use roll_handle::Handle;
pub use setup::Setup;
pub use snapshot::{LeaseState, LoggedRecord, Notice, Preview, Snapshot};
