//! rollcage replaces the machines under a live Kubernetes cluster while an engineer watches and
//! controls it. This library exports only `run`, the entry point of the command-line program.

mod cli;
mod clock;
mod cloud;
mod cluster;
mod cockpit;
mod driver;
mod duration;
mod fleet;
mod groups;
mod hooks;
mod journal;
mod permit;
mod plan;
mod program;
mod reader_thread;
#[cfg(test)]
mod released;
mod retry;
mod roll;
mod session;
mod sim;
mod yaml;

pub use cli::run;
