//! The `demo` command, and the `snapshot` command, which saves a real cluster as a demo scenario.

use std::{fs::File, io::Write, path::Path};

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{
    args::{DemoFlags, Format},
    connecting::require_fitting_settings,
    failure::{CommandResult, Exit, Failure},
    headless, interactive,
    output::{emit, json, table, warn},
    plan, preview,
    wiring::Config,
};
use crate::{
    clock::Clock,
    cluster::Listing,
    cockpit::SessionKind,
    driver::{Purpose, Setup},
    fleet::{count, other_nodes},
    roll::DriverSettings,
    sim::{Scenario, Sim},
};

pub async fn run(config: &Config, flags: &DemoFlags, on_screen: bool) -> CommandResult {
    if flags.list {
        return list(config.format);
    }
    let scenario = Scenario::load(flags.scenario.as_deref())?;
    flags.record.as_deref().map(must_be_new).transpose()?;
    let session_kind = SessionKind::Demo { about: scenario.about.clone() };
    let sim = Sim::new(scenario, flags.seed, Clock::paced(Timestamp::now(), flags.speed));
    let finish = run_demo(config, &sim, session_kind, flags.yes, on_screen).await;
    match flags.record.as_ref().map(|path| (path, sim.journal())) {
        Some((path, Some(journal))) => save(path, &journal)?,
        Some((_, None)) => warn("The simulated cluster has no journal, so none was saved."),
        None => {}
    }
    finish
}

async fn run_demo(
    config: &Config,
    sim: &Sim,
    session_kind: SessionKind,
    yes: bool,
    on_screen: bool,
) -> CommandResult {
    if let Some(demo_plan) = sim.demo_plan(&config.scope, &config.driver_settings)? {
        config.require_writable()?;
        return plan::run_demo(config, demo_plan, yes, on_screen).await;
    }
    let setup = sim.setup(
        config.scope.clone(),
        DriverSettings { driver: "operator".into(), ..config.driver_settings.clone() },
    );
    let setup = Setup {
        read_only: config.read_only,
        hooks: config.hooks.clone(),
        reason: config.reason.clone(),
        remedy_flags: config.remedy_flags.clone(),
        poll_interval: config.poll_interval.unwrap_or(SignedDuration::MAX).min(setup.poll_interval),
        ..setup
    };
    if yes || on_screen {
        require_fitting_settings(config, &setup).await?;
    }
    if yes {
        config.require_writable()?;
        headless::run(config, setup, Purpose::StartOrResume).await
    } else if on_screen {
        interactive::run_cockpit(config, async |_| Ok(setup.clone()), session_kind).await
    } else {
        preview::preview(config, &setup)
            .await
            .inspect(|_| warn("The demo's cockpit needs a terminal."))
    }
}

fn list(format: Format) -> CommandResult {
    let all = Scenario::names().map(|name| Ok((name, Scenario::load(Some(name))?.about)));
    let all = all.collect::<Result<Vec<_>, Failure>>()?.into_iter();
    match format {
        Format::Json => {
            let all: Vec<_> =
                all.map(|(name, about)| json!({"name": name, "about": about})).collect();
            json(&json!({"scenarios": all}));
        }
        Format::Table => {
            table(&["SCENARIO", "SHOWS"], all.map(|(name, about)| vec![name.to_owned(), about]))
        }
    }
    Ok(Exit::Done)
}

pub async fn snapshot(config: &Config, file: Option<&Path>) -> CommandResult {
    file.map(must_be_new).transpose()?;
    let setup = config.connect().await?;
    let (fleet, mut cluster) = config.read(&setup, &Listing::ALL).await?;
    // Listing Deployments is an optional permission, and adds only their strategies.
    if let Some(api) = &setup.cluster
        && let Ok(deployments) = api.list(Listing::Deployments).await
    {
        cluster.apply(deployments);
    }
    let fleet = fleet.complete()?;
    config.settings_warning(&fleet).inspect(|it| warn(it));
    for others in other_nodes(&fleet, &cluster) {
        warn(format!(
            "warning: {} is not in the scenario: {}.",
            others.name,
            others.owner.why_unknown()
        ));
    }
    let cannot = |why: String| {
        Failure::new(
            Exit::Failed,
            format!("{} cannot be saved as a scenario: {why}", setup.location.cluster),
        )
    };
    let (scenario, percent) =
        Scenario::capture(&setup.location, &fleet, &cluster, &config.scope.criteria)
            .map_err(cannot)?;
    if percent < 100 {
        warn(format!(
            "warning: the cluster is too large to simulate, so every group and workload is scaled to {percent}%."
        ));
    }
    // JSON is valid YAML, so both formats can be loaded as a scenario.
    let text = match config.format {
        Format::Json => json!(scenario).to_string() + "\n",
        Format::Table => {
            serde_saphyr::to_string(&scenario).map_err(|error| cannot(error.to_string()))?
        }
    };
    let Some(path) = file else { return emit(text.as_bytes()) };
    save(path, &text)?;
    let (groups, workloads) =
        (count(scenario.groups.len(), "group"), count(scenario.workloads.len(), "workload"));
    warn(format!(
        "Saved {groups} and {workloads}. Rehearse with `rollcage demo --scenario {}`.",
        path.display()
    ));
    Ok(Exit::Done)
}

/// Checks that `path` can be a new file. This runs first, so that a mistyped path does not lose the
/// result of a whole demo.
fn must_be_new(path: &Path) -> Result<(), Failure> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let why = match () {
        () if path.exists() => "exists already; remove it, or choose another name",
        () if folder.is_some_and(|folder| !folder.is_dir()) => {
            "is in a directory that does not exist; create the directory first"
        }
        () => return Ok(()),
    };
    Err(Failure::usage(format!("{} {why}", path.display())))
}

fn save(path: &Path, text: &str) -> Result<(), Failure> {
    File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())).map_err(|error| {
        Failure::new(
            Exit::Failed,
            format!("cannot write {}: {error}; choose another path", path.display()),
        )
    })
}
