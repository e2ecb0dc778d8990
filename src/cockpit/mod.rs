//! The full-screen interface. It turns key presses into commands, and draws snapshots.

mod cluster_view;
mod other_clusters;
mod plan;
mod plan_view;
mod roll;
mod shell;

pub use cluster_view::{Leaving, run};
pub use other_clusters::{OtherClusters, Switching};
pub use plan_view::run as run_plan;
pub use roll::{app::SessionKind, replay::run as run_replay};
pub use shell::{
    appearance::{Appearance, Palette},
    terminal::{Screen, restore as restore_terminal},
    view::{while_loading, while_switching},
};
