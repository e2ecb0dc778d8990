//! Arguments, settings, wiring, and plain and JSON output.

mod args;
mod check;
mod failure;
mod gates;
mod headless;
mod logging;
mod look;
mod output;
mod parting;
mod plan;
mod settings;
mod signals;
mod steer;
mod surroundings;
mod wiring;

use std::{
    io::{IsTerminal, stdin, stdout},
    process::ExitCode,
};

use clap::Parser;
use jiff::{SignedDuration, Timestamp};

use args::{Cli, Command, Consent, Doomed, PlanCommand};
use failure::{Exit, Failure, Finish};
use output::warn;
use signals::Signals;
use wiring::Config;

use crate::{
    clock::Clock,
    cockpit::{self, Screen},
    driver::{self, Handle, Purpose, Setup, TakeOver},
    roll::{Mode, Shift},
    sim::{Scenario, Sim},
};

/// Runs the command line of this process.
pub fn run() -> color_eyre::Result<ExitCode> {
    color_eyre::install()?;
    // The SDKs link two TLS providers, and rustls will not choose between them.
    #[allow(deprecated, reason = "ring is the one that every build has, the demo's too")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let cli = Cli::parse();
    let runtime = tokio::runtime::Runtime::new()?;
    let exit = runtime.block_on(dispatch(&cli)).unwrap_or_else(|Failure { exit, message }| {
        warn(format!("error: {message}"));
        exit
    });
    // A credential plugin or a read of standard input may never return.
    runtime.shutdown_background();
    Ok(ExitCode::from(exit as u8))
}

fn failed(error: std::io::Error) -> Failure {
    Failure::new(Exit::Failed, error)
}

async fn dispatch(cli: &Cli) -> Finish {
    let config = Config::resolve(cli)?;
    let at_terminal =
        stdin().is_terminal() && stdout().is_terminal() && config.format == args::Format::Table;
    let on_screen = at_terminal
        && matches!(
            cli.command,
            None | Some(
                Command::Watch
                    | Command::Demo { yes: false, .. }
                    | Command::Plan(PlanCommand::Run { consent: Consent { yes: false }, .. })
            )
        );
    logging::start(on_screen.then_some(&config.state_dir)).map_err(failed)?;
    if cli.kops.state.is_some() && config.defined_groups.is_empty() {
        warn(
            "warning: the kOps state store is not read. For its rollingUpdate settings, pass the output of `kops get -o yaml` as --kops-spec.",
        );
    }
    let writes = || match config.read_only {
        true => Err(Failure::usage("this command writes, so it cannot go with --read-only")),
        false => Ok(()),
    };
    match &cli.command {
        None if on_screen => fly(&config, connect(&config), false).await,
        None => Err(Failure::usage(
            "the cockpit needs a terminal; from a script, use `rollcage status` or `rollcage roll`",
        )),
        Some(
            Command::Watch
            | Command::Check
            | Command::Validate(_)
            | Command::Pause
            | Command::Resume,
        ) if config.shift.cloud_only => {
            Err(Failure::usage("this command needs the cluster, so it cannot go with --cloudonly"))
        }
        Some(Command::Watch) => {
            let announced = async { Ok(Setup { announce: true, ..config.connect().await? }) };
            if on_screen {
                return fly(&config, announced, false).await;
            }
            headless::follow(
                &config,
                Handle::spawn(announced.await?),
                &mut Signals::catch().map_err(failed)?,
            )
            .await
        }
        Some(Command::Demo { scenario, seed, speed, yes }) => {
            let clock = Clock::scaled(Timestamp::now(), *speed);
            let sim = Sim::new(Scenario::load(scenario.as_deref())?, *seed, clock);
            if let Some(staged) = sim.stage_plan(&config.scope, &config.shift)? {
                writes()?;
                return plan::rehearse(&config, staged, *yes, on_screen).await;
            }
            let setup = sim.setup(
                config.scope.clone(),
                Shift { driver: "operator".into(), ..config.shift.clone() },
            );
            let setup = Setup {
                read_only: config.read_only,
                hooks: config.hooks.clone(),
                wishes: config.wishes.clone(),
                poll_interval: config
                    .poll_interval
                    .unwrap_or(SignedDuration::MAX)
                    .min(setup.poll_interval),
                ..setup
            };
            if *yes || on_screen {
                check_groups(&config, &setup).await?;
            }
            if *yes {
                writes()?;
                drive(&config, setup, Purpose::StartOrResume).await
            } else if on_screen {
                fly(&config, async { Ok(setup) }, true).await
            } else {
                let previewed = look::preview(&config, &setup).await;
                previewed.inspect(|_| warn("The demo's cockpit needs a terminal."))
            }
        }
        Some(Command::Plan(command)) => {
            if !matches!(command, PlanCommand::Show { .. }) {
                writes()?;
            }
            plan::dispatch(&config, command, on_screen).await
        }
        Some(Command::Check) => check::check(&config, connect(&config).await?).await,
        Some(Command::Status) => look::status(&config, &config.connect().await?).await,
        Some(Command::Validate(flags))
            if flags.count > 1 && SignedDuration::from(flags.wait).is_zero() =>
        {
            Err(Failure::usage("--count above 1 needs --wait"))
        }
        Some(Command::Validate(flags)) => {
            look::validate(&config, &config.connect().await?, flags).await
        }
        Some(
            Command::Roll { consent, .. }
            | Command::Delete(Doomed::Instance { consent, .. } | Doomed::Group { consent, .. }),
        ) => {
            if !consent.yes {
                return look::preview(&config, &config.connect().await?).await;
            }
            writes()?;
            drive(&config, connect(&config).await?, Purpose::StartOrResume).await
        }
        Some(command @ (Command::Pause | Command::Resume)) => {
            writes()?;
            steer::pause(&config, matches!(command, Command::Pause)).await
        }
        Some(Command::Abort(Consent { yes })) => {
            let setup = config.connect().await?;
            match look::unfinished(&setup).await? {
                None => steer::report(&config, "nothing_to_do", steer::NO_ROLL),
                Some(roll) if !yes => steer::preview_abort(&config, &roll),
                Some(_) => {
                    writes()?;
                    drive(
                        &Config { take_over: Some(TakeOver::Insist), ..config },
                        setup,
                        Purpose::Abort,
                    )
                    .await
                }
            }
        }
    }
}

/// Connects, and checks the settings against the fleet.
async fn connect(config: &Config) -> Result<Setup, Failure> {
    let setup = config.connect().await?;
    check_groups(config, &setup).await.map(|()| setup)
}

async fn check_groups(config: &Config, setup: &Setup) -> Result<(), Failure> {
    if config.tuned_groups.is_empty() { Ok(()) } else { config.fleet(setup).await.map(drop) }
}

async fn drive(config: &Config, mut setup: Setup, purpose: Purpose) -> Finish {
    let mut signals = Signals::catch().map_err(failed)?;
    if setup.shift.mode == Mode::Step {
        setup.shift.mode = Mode::Auto;
    }
    headless::drive(
        config,
        Handle::spawn(Setup { attended: false, ..setup }),
        purpose,
        signals.next(),
        &mut Default::default(),
    )
    .await
}

/// The cockpit. Errors are printed after the terminal has been given back.
async fn fly(
    config: &Config,
    setup: impl Future<Output = Result<Setup, Failure>>,
    is_demo: bool,
) -> Finish {
    let mut signals = Signals::catch().map_err(failed)?;
    let mut screen = Screen::open().map_err(failed)?;
    let board = async {
        let mut session = Handle::spawn(Setup { attended: true, ..setup.await? });
        match &headless::loaded(&mut session).await?.preview {
            Some(Err(error)) => Err(Failure::from(error.clone())),
            _ => Ok(session),
        }
    };
    let boarded = tokio::select! {
        boarded = cockpit::meanwhile(&mut screen, board) => boarded,
        _ = signals.next() => None,
    };
    let Some(mut session) = boarded.transpose()? else { return Ok(Exit::Done) };
    if config.take_over.is_some() && session.snapshot().unfinished().is_some() {
        session
            .send(driver::Command::Drive { purpose: Purpose::Resume, take_over: config.take_over });
    }
    let reason = tokio::select! {
        reason = cockpit::run(&mut screen, &mut session) => reason,
        reason = signals.next() => reason,
    };
    let was_driving = session.snapshot().seat == driver::Seat::Ours;
    session.send(driver::Command::Stop(reason.clone()));
    drop(screen);
    let last = session.stop(reason).await;
    if !last.stopped {
        return Err(parting::crashed());
    }
    let ours_to_account_for = was_driving || (last.has_driven && last.unfinished().is_none());
    Ok(if ours_to_account_for && !is_demo { parting::account(&last, false) } else { Exit::Done })
}
