//! The command-line program: its entry point, and the dispatch of each command to its module.

mod archive;
mod args;
mod check;
mod cluster_choice;
mod cluster_status;
mod connecting;
mod cordon;
mod demo;
mod exit_summary;
mod failure;
mod group_settings;
mod headless;
mod help;
mod hooks;
mod interactive;
mod kops_spec;
mod loading;
mod logging;
mod manual;
mod node_flags;
mod node_request;
mod note;
mod output;
mod overview;
mod pause;
mod plan;
mod plan_environment;
mod preview;
mod prompt;
mod report;
mod resume;
mod roll_flags;
mod schema;
mod settings;
mod settings_file;
mod signals;
mod status;
mod step_printer;
mod webhook_test;
mod wiring;
mod yes_flag;

use clap::FromArgMatches;
use std::{
    io::{IsTerminal, stdin, stdout},
    process::ExitCode,
    sync::Arc,
};

use args::{Cli, Command, DeleteTarget, DemoFlags, PlanCommand};
use connecting::CloudUse;
use failure::{CommandResult, Failure};
use jiff::SignedDuration;
use output::warn;
use signals::Signals;
use wiring::Config;

use self::{
    connecting::{connect, connect_and_warn, require_fitting_settings},
    failure::failed,
    yes_flag::YesFlag,
};
use crate::{
    cockpit::SessionKind,
    driver::{Handle, Purpose, Setup},
    fleet::shorten,
    roll::Goal,
};

/// Parses the arguments of this process, runs the command, and returns the exit code.
pub fn run() -> color_eyre::Result<ExitCode> {
    color_eyre::install()?;
    // The SDKs link two TLS providers. rustls does not pick one by itself, so one is set here.
    #[allow(deprecated, reason = "ring is the only provider that every build includes")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let cli = Arc::new(
        Cli::from_arg_matches(&help::command().get_matches()).unwrap_or_else(|error| error.exit()),
    );
    // More worker threads would not be faster, and each would use memory for an allocator arena.
    // The demo's clock needs a single worker: see `Clock::paced`.
    let workers = if matches!(cli.command, Some(Command::Demo(_))) { 1 } else { 2 };
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let exit = runtime.block_on(configure_and_run(cli)).unwrap_or_else(
        |Failure { exit, message, .. }| {
            warn(format!("error: {}", shorten(&message)));
            exit
        },
    );
    // Do not wait for tasks: a credential plugin or a read of standard input may never return.
    runtime.shutdown_background();
    logging::flush();
    Ok(ExitCode::from(exit as u8))
}

async fn configure_and_run(cli: Arc<Cli>) -> CommandResult {
    let mut config = Config::resolve(cli.clone())?;
    if cli.command.as_ref().is_some_and(Command::needs_own_settings) {
        config = config.with_own_settings().await?;
    }
    let file = config.settings_file.clone();
    dispatch(&cli, config).await.map_err(|failure| {
        match failure.may_be_in_settings && file.path.exists() {
            true => file.mistake(failure.message).into(),
            false => failure,
        }
    })
}

async fn dispatch(cli: &Cli, config: Config) -> CommandResult {
    let at_terminal =
        stdin().is_terminal() && stdout().is_terminal() && config.format == args::Format::Table;
    let on_screen = at_terminal
        && matches!(
            cli.command,
            None | Some(
                Command::Watch
                    | Command::Replay { .. }
                    | Command::Demo(DemoFlags { yes: false, .. })
                    | Command::Plan(PlanCommand::Run { consent: YesFlag { yes: false }, .. })
            )
        );
    logging::start(on_screen.then_some(&config.state_dir)).map_err(failed)?;
    if cli.kops.state.is_some() && config.defined_groups.is_empty() {
        warn(
            "warning: rollcage does not read the kOps state store. To use its rollingUpdate settings, save the output of `kops get all -o yaml` and pass that file as --kops-spec.",
        );
    }
    match &cli.command {
        None if on_screen => {
            interactive::run_cockpit(
                &config,
                async |config| connect(config, CloudUse::Optional).await,
                SessionKind::Live,
            )
            .await
        }
        None => Err(Failure::usage(
            "the cockpit needs a terminal; from a script, use `rollcage status` or `rollcage roll`",
        )),
        Some(
            Command::Watch
            | Command::Check(_)
            | Command::Drain(_)
            | Command::Cordon(_)
            | Command::Uncordon(_)
            | Command::Replace { .. }
            | Command::Snapshot { .. }
            | Command::Validate(_)
            | Command::Pause
            | Command::Resume,
        ) if config.driver_settings.cloud_only => Err(Failure::usage(
            "this command needs the cluster, so it cannot be used with --cloudonly",
        )),
        Some(Command::Watch) => {
            let announced = async |config: &Config| {
                Ok(Setup { announce: true, ..config.connect_to_watch().await? })
            };
            if on_screen {
                return interactive::run_cockpit(&config, announced, SessionKind::Live).await;
            }
            headless::follow(
                &config,
                Handle::spawn(announced(&config).await?),
                &Signals::catch().map_err(failed)?,
            )
            .await
        }
        Some(Command::Demo(flags)) => demo::run(&config, flags, on_screen).await,
        Some(Command::Report { list: true, .. }) => archive::list_rolls(&config).await,
        Some(Command::Report { roll, format, .. }) => {
            report::print(&config, roll.as_deref(), *format).await
        }
        Some(Command::Replay { roll, speed }) if on_screen => {
            interactive::replay(&config, roll.as_deref(), *speed).await
        }
        Some(Command::Replay { .. }) => {
            Err(Failure::usage("a replay needs a terminal; from a script, use `rollcage report`"))
        }
        Some(Command::Snapshot { file }) => demo::snapshot(&config, file.as_deref()).await,
        Some(Command::Completions { shell }) => manual::completions(*shell),
        Some(Command::Man { into }) => manual::pages(into.as_deref()),
        Some(Command::Plan(command)) => {
            if !matches!(command, PlanCommand::Show { .. }) {
                config.require_writable()?;
            }
            plan::dispatch(&config, command, on_screen).await
        }
        Some(Command::Check(_)) => {
            check::check(&config, connect_and_warn(&config, CloudUse::Required).await?).await
        }
        Some(Command::Note { words }) => note::add(&config, &words.join(" ")).await,
        Some(Command::TestWebhook) => webhook_test::post(&config).await,
        Some(Command::Schema { file }) => schema::print(*file),
        Some(Command::Cordon(flags)) => cordon::set(&config, flags, true).await,
        Some(Command::Uncordon(flags)) => cordon::set(&config, flags, false).await,
        Some(Command::Drain(flags)) => {
            node_request::run(
                &config,
                CloudUse::Unused,
                flags.consent.yes && !flags.nodes.is_dry_run(),
            )
            .await
        }
        Some(Command::Replace { consent, .. }) => {
            node_request::run(&config, CloudUse::Required, consent.yes).await
        }
        Some(Command::Status(flags)) if flags.is_for_several() => {
            overview::print(&config, flags).await
        }
        Some(Command::Status(flags)) => status::status(&config, flags).await,
        Some(Command::Validate(flags))
            if flags.count > 1 && SignedDuration::from(flags.wait).is_zero() =>
        {
            Err(Failure::usage("--count above 1 needs --wait"))
        }
        Some(Command::Validate(flags)) => {
            status::validate(&config, &config.connect().await?, flags).await
        }
        Some(Command::Roll { resume: Some(id), consent, .. }) => {
            resume::run(&config, id, consent.yes).await
        }
        Some(
            Command::Roll { consent, .. }
            | Command::Delete(
                DeleteTarget::Instance { consent, .. } | DeleteTarget::Group { consent, .. },
            ),
        ) => {
            if !consent.yes {
                let exit = preview::preview(&config, &config.connect().await?).await?;
                return match &config.hooks.unusable_hooks()[..] {
                    [] => Ok(exit),
                    hooks => Err(Failure::usage(hooks.join(" "))),
                };
            }
            config.require_writable()?;
            let setup = match config.scope.goal {
                Goal::DeleteInstance(_) => connect_and_warn(&config, CloudUse::Required).await?,
                _ => {
                    let setup = config.connect().await?;
                    require_fitting_settings(&config, &setup).await.map(|()| setup)?
                }
            };
            headless::run(&config, setup, Purpose::StartOrResume).await
        }
        Some(command @ (Command::Pause | Command::Resume)) => {
            config.require_writable()?;
            pause::pause(&config, matches!(command, Command::Pause)).await
        }
        Some(Command::Abort(YesFlag { yes })) => pause::abort(&config, *yes).await,
    }
}
