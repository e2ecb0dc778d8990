//! The screen of a fleet and its roll.

pub mod app;
mod clipboard;
pub mod clusters;
mod dialog;
mod errors;
mod pages;
pub mod panes;
pub mod replay;
mod selectable;
mod status_text;
#[cfg(test)]
pub mod tests;
pub mod window_title;
