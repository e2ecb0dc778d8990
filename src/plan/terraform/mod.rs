//! The interface to Terraform or OpenTofu, and the implementation that runs the real program.

pub mod disruptions;
mod job;
mod other_inputs;
mod process;
mod program;
mod provisioner;
mod read_inputs;
pub mod saved;
mod state;
mod stream;
mod variables;

pub use provisioner::{Listener, Provisioner, WorkingDirectory};

pub use program::Terraform;

pub use job::{Job, SavedPlan, is_configuration};

pub use other_inputs::OtherInputs;
pub use state::{ChosenBy, StateLocation};
pub use stream::Report;
