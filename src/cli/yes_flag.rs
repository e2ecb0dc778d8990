//! The `--yes` flag, which every command that can preview its changes has.

use clap::{ArgAction, Args};

#[derive(Debug, Args)]
pub struct YesFlag {
    /// Make the changes, without the cockpit
    #[arg(short, long, value_name = "BOOL", default_value_t = false, hide_default_value = true, hide_possible_values = true, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub yes: bool,
}
