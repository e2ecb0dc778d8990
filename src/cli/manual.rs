//! The `completions` and `man` commands, whose output is generated from the command definitions.

use std::path::Path;

use clap::CommandFactory;

use super::{
    args::Cli,
    failure::{CommandResult, Exit, Failure, failed},
    help,
    output::emit,
};

pub fn completions(shell: clap_complete::Shell) -> CommandResult {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "rollcage", &mut script);
    emit(&script)
}

pub fn pages(into: Option<&Path>) -> CommandResult {
    let Some(folder) = into else {
        let mut page = Vec::new();
        clap_mangen::Man::new(help::command()).render(&mut page).map_err(failed)?;
        return emit(&page);
    };
    let written = std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(help::command(), folder));
    written.map(|()| Exit::Done).map_err(|error| {
        Failure::new(
            Exit::Failed,
            format!("cannot write to {}: {error}; choose another directory", folder.display()),
        )
    })
}
