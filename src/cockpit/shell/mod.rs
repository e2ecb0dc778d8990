//! What every screen shares: the terminal, the event loop, keys, colours, dialogs and the footer.

pub mod appearance;
pub mod columns;
pub mod footer;
pub mod keys;
pub mod layout;
pub mod location;
pub mod names;
pub mod sheet;
pub mod terminal;
pub mod theme;
pub mod typing;
pub mod view;
