//! A simulated fleet and cluster that implement the same traits as the real ones. The demo and the
//! fault search use it. The same seed always gives the same simulation.

mod api_server;
mod capture;
mod event_log;
mod groups;
mod machines;
mod nodes;
mod operations;
mod plan;
mod pod_details;
mod pods;
mod ports;
mod scenario;
mod scenario_file;
mod scheduler;
mod simulation;
mod state;
mod store;
#[cfg(test)]
pub mod tests;

pub use simulation::Sim;

pub use plan::DemoPlan;
pub use scenario::Scenario;
#[cfg(test)]
pub use store::MemoryStore;
