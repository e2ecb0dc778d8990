//! The name by which a person runs this program.

use std::{path::Path, sync::LazyLock};

/// The words that start a command line for this program. kubectl runs a file named `kubectl-rollcage` as its
/// plugin, and someone who installed only that has no `rollcage` command.
pub fn name() -> &'static str {
    static IS_PLUGIN: LazyLock<bool> = LazyLock::new(|| {
        let path = std::env::args_os().next().unwrap_or_default();
        Path::new(&path).ends_with("kubectl-rollcage")
    });
    if *IS_PLUGIN { "kubectl rollcage" } else { "rollcage" }
}
