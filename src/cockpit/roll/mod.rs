//! The screen of a fleet and its roll.

pub mod app;
pub mod clusters;
mod dialog;
mod errors;
mod pages;
pub mod panes;
pub mod replay;
mod selectable;
pub mod status_text;
#[cfg(test)]
pub mod tests;
