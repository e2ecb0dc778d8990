//! The screen of a plan, for its driver and for watchers.

pub mod app;
mod details;
pub mod panes;
mod sheets;
mod status_text;
#[cfg(test)]
mod tests;
mod timeline;
