//! The name by which a person runs this program.

use std::{path::Path, sync::LazyLock};

/// kubectl runs a file named `kubectl-rollcage` as its plugin, and someone who installed only that has no
/// `rollcage` command.
static IS_PLUGIN: LazyLock<bool> = LazyLock::new(|| {
    let path = std::env::args_os().next().unwrap_or_default();
    Path::new(&path).ends_with("kubectl-rollcage")
});

/// The words that start a command line for this program.
pub fn name() -> &'static str {
    if *IS_PLUGIN { "kubectl rollcage" } else { "rollcage" }
}

/// Starts each rollcage command that a message quotes in backticks with [`name`]. This is done as the message is
/// shown, because it may come from the journal of a partner who runs the program by its other name.
pub fn name_commands(message: String) -> String {
    if *IS_PLUGIN { message.replace("`rollcage ", "`kubectl rollcage ") } else { message }
}
