//! Label groups: machines with no cloud API, which the user's own command updates.

mod backend;
mod commands;
mod kind;
mod probes;
mod settings;

pub use backend::connect;
pub use kind::{KIND, empty_group};
pub use settings::LabelGroupSettings;
