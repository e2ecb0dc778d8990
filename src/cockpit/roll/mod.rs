//! The screen of a fleet and its roll.

pub mod app;
mod dialog;
mod errors;
mod pages;
pub mod panes;
pub mod replay;
pub mod sentence;
mod target;
#[cfg(test)]
pub mod tests;
