//! What `roll` and `delete` print without `--yes`.

use futures::{StreamExt, stream};
use serde_json::json;

use super::{
    args::Format,
    check,
    cluster_status::selected,
    failure::{CommandResult, Exit, Failure},
    output::{PREVIEW_ONLY, describe, json, say},
    status::group_table,
    wiring::Config,
};
use crate::{
    cluster::Listing,
    driver::Setup,
    fleet::{ClusterView, Fleet, Pod, Role, Source, count, list},
    roll::{
        DrainList, Finding, FindingKind, Forecast, ForecastInputs, Goal, GroupSelection,
        KubectlFlags, LeftBecause, Offer, Roll, Selection, SelectionInputs, Severity, unknown_node,
    },
};

/// How many groups' quotas are read at once.
const CONCURRENT_READS: usize = 4;

/// Makes the forecast from plain lists, because a preview opens no watch and sends no POST request.
/// Adds a warning for each list that cannot be read and that the forecast says nothing about.
async fn forecast(
    config: &Config,
    setup: &Setup,
    selection: &Selection,
    fleet: &Fleet,
    view: &ClusterView,
    unfinished: Option<&Roll>,
    warnings: &mut Vec<String>,
) -> Forecast {
    let Some(cluster) = setup.cluster.as_ref().filter(|_| !selection.groups.is_empty()) else {
        return Forecast::default();
    };
    let mut view = view.clone();
    for (listing, source) in Listing::FOR_FORECAST {
        match cluster.list(listing).await {
            Ok(update) => view.apply(update),
            Err(fault) => {
                view.unreadable.insert(source);
                warnings.extend(
                    Source::WATCHED
                        .contains(&source)
                        .then(|| format!("Cannot check {source} for blockers: {fault}")),
                );
            }
        }
    }
    let mut grants = unfinished.map(|roll| roll.grants.clone()).unwrap_or_default();
    let mut driver_settings = config.driver_settings.clone();
    if let Some(roll) =
        unfinished.filter(|roll| config.scope.goal != Goal::Drain || roll.scope == config.scope)
    {
        driver_settings.options = driver_settings.options.or(roll.options());
    }
    let offers = setup
        .remedy_flags
        .iter()
        .flat_map(|flag| Offer::for_flag(flag, fleet, &view, &config.driver_settings));
    offers.for_each(|offer| grants.add(&offer.remedy));
    let groups = selection.groups.iter().filter_map(|part| fleet.group(&part.growing().id));
    let reads: Vec<_> = groups
        .filter_map(|group| Some((group, setup.backends.get(group.backend).ok()?)))
        .map(|(group, backend)| async move { (group.id.clone(), backend.quotas(group).await) })
        .collect();
    Forecast::make(&ForecastInputs {
        selection: selection.clone(),
        criteria: config.scope.criteria.clone(),
        driver_settings,
        grants,
        timings: selection.timings.clone(),
        fleet: fleet.clone(),
        cluster: view,
        quotas: stream::iter(reads).buffered(CONCURRENT_READS).collect().await,
        access: Ok(()),
        unusable_hooks: Vec::new(),
        now: setup.clock.now(),
        lists_pods: is_node_request(config),
        has_started: unfinished.is_some(),
    })
}

/// Returns true for a finding about what a drain does to a workload, unless the preview has its own
/// warning for that.
fn is_shown(finding: &&Finding) -> bool {
    use FindingKind::*;
    match finding.severity {
        Severity::Warning => matches!(
            finding.kind,
            Command
                | Promises
                | OtherUpdater
                | Job
                | Downtime
                | LeftPod
                | Placement
                | ExtraPod
                | ScaleIn
                | Returning
                | Permission
        ),
        Severity::Note => finding.kind == ExtraPod,
        Severity::Blocker | Severity::NotChecked => false,
    }
}

/// Returns true for `drain` and `replace`.
fn is_node_request(config: &Config) -> bool {
    matches!(config.scope.goal, Goal::Drain | Goal::Replace)
}

/// Warns of the pods on the selected Nodes, and of selected machines whose Node is not known.
fn node_warnings(
    config: &Config,
    setup: &Setup,
    selection: &Selection,
    fleet: &Fleet,
    cluster: &ClusterView,
) -> Vec<String> {
    let mut warnings: Vec<String> = Vec::new();
    for node in selection.machines().filter_map(|selected| selected.node.as_ref()) {
        let is_named =
            |pod: &Pod| config.driver_settings.options.leaves(pod).then_some(LeftBecause::Setting);
        let flags = config.driver_settings.options.kubectl.as_ref().unwrap_or(KubectlFlags::NONE);
        let included = cluster.pods_on(node).filter(|pod| flags.includes(pod, setup.clock.now()));
        let mut pods = DrainList::of(included, cluster).leave(is_named);
        // The forecast warns of the pods that are left.
        pods.left.clear();
        warnings.extend(
            pods.warnings(&config.driver_settings.options)
                .into_iter()
                .map(|warning| format!("{node}: {warning}")),
        );
    }
    let checks_nodes = |group: &&GroupSelection| {
        group.role != Role::Bastion && !group.is_delegated() && !config.driver_settings.cloud_only
    };
    for part in selection.groups.iter().filter(checks_nodes) {
        let selected = part.machines.iter().filter(|selected| selected.node.is_none());
        let machines = selected
            .filter_map(|selected| fleet.group(&part.group.id)?.instance(&selected.instance));
        warnings.extend(machines.filter_map(|machine| unknown_node(machine, cluster)));
    }
    warnings
}

fn unfinished_warning(config: &Config, roll: &Roll) -> String {
    if is_node_request(config) && roll.scope != config.scope {
        return format!(
            "Roll {} is unfinished. {}",
            roll.id,
            roll.what_joining_does(&config.scope.goal)
        );
    }
    how_to_resume(roll, &config.location_flags())
}

fn how_to_resume(roll: &Roll, flags: &str) -> String {
    let rest = roll.rest();
    let machines = list(rest.machines().map(|selected| &selected.instance), 10);
    let what = match machines.is_empty() {
        true => "Only its clean-up is left".to_owned(),
        false => format!("Remaining machines: {machines}"),
    };
    let command = roll.resume_command_while_unfinished();
    format!("Roll {} is unfinished; `{command} --yes{flags}` resumes it. {what}.", roll.id)
}

fn print_group(config: &Config, group: &GroupSelection, forecast: &Forecast) {
    let is_request = is_node_request(config);
    say(match config.scope.goal {
        Goal::DeleteGroup => format!(
            "{} will be deleted, after each of its machines is drained and terminated",
            group.group.name
        ),
        _ => group.summary(&config.driver_settings),
    });
    for selected in &group.machines {
        let nameless = match group.eks_update() {
            Some(_) => "the whole group",
            None if group.is_delegated() => "the whole pool",
            None => "no Node",
        };
        let node = selected.node.as_ref().map_or(nameless, AsRef::as_ref);
        let machine = if selected.instance.name() == node {
            node.to_owned()
        } else {
            format!("{}  {node}", selected.instance)
        };
        let first =
            if selected.unhealthy && !is_request { " (unhealthy, so it goes first)" } else { "" };
        say(if group.is_drain() {
            format!("  {machine}")
        } else {
            format!("  {machine}  {}{first}", selected.reason)
        });
        let outlook = forecast
            .order
            .iter()
            .filter(|outlook| is_request && outlook.instance == selected.instance);
        for pod in outlook.flat_map(|outlook| &outlook.pods) {
            say(format!("    evict {}", pod.pod));
        }
    }
    say("");
}

pub async fn preview(config: &Config, setup: &Setup) -> CommandResult {
    let (fleet, cluster) =
        config.read(setup, &[Listing::Nodes, Listing::Pods, Listing::DaemonSets]).await?;
    let selection = Selection::make(SelectionInputs {
        fleet: &fleet,
        cluster: &cluster,
        scope: &config.scope,
        driver_settings: &config.driver_settings,
        choice: &Default::default(),
        can_ask: false,
        now: setup.clock.now(),
    })?
    .with_baseline(&cluster);
    let is_request = is_node_request(config);
    let groups = selected(config, &fleet, &cluster)?;
    let mut warnings = config.driver_settings.warnings();
    warnings.extend(config.hooks.unusable_hooks());
    match config.settings_mistake(&fleet) {
        // A scenario and its settings are written for each other.
        Some(mistake) if config.is_demo => return Err(Failure::usage(mistake)),
        _ => warnings.extend(config.settings_warning(&fleet)),
    }
    if config.scope.goal == Goal::Drain {
        warnings.extend(config.driver_settings.options.drain_overrides());
    }
    let rolled = groups
        .iter()
        .filter(|group| selection.groups.iter().any(|each| each.group.name == group.name));
    warnings.extend(
        rolled.flat_map(|group| group.notes.iter().map(|note| format!("{}: {note}", group.name))),
    );
    warnings.extend(node_warnings(config, setup, &selection, &fleet, &cluster));
    let mut unfinished = None;
    match setup.journal().await {
        Ok((chosen, _)) => {
            unfinished = chosen.unfinished();
            warnings.extend(chosen.unfinished().map(|roll| unfinished_warning(config, &roll)));
            warnings.extend(chosen.warnings());
        }
        Err(refusal) => warnings.push(format!("Cannot check for an unfinished roll: {refusal}")),
    }
    let forecast =
        forecast(config, setup, &selection, &fleet, &cluster, unfinished.as_deref(), &mut warnings)
            .await;
    warnings.extend(forecast.all().filter(is_shown).map(|finding| finding.message.clone()));
    let blockers: Vec<_> = forecast.blockers().collect();
    if config.format == Format::Json {
        json(
            &json!({"event": "preview", "cluster": setup.location.cluster, "account": setup.location.account, "context": setup.location.context, "groups": groups, "plan": selection, "blockers": blockers, "warnings": warnings}),
        );
        return Ok(Exit::Done);
    }
    say(format!("Cluster {}", describe(&setup.location)));
    say("");
    for line in blockers.iter().flat_map(|finding| check::lines(finding, "")) {
        say(line);
    }
    if !blockers.is_empty() {
        say("");
    }
    if !is_request {
        group_table(&groups, setup.cluster.is_some());
        say("");
    }
    for group in &selection.groups {
        print_group(config, group, &forecast);
    }
    for line in selection
        .left
        .iter()
        .map(ToString::to_string)
        .chain(selection.not_included.clone())
        .chain(warnings)
    {
        say(format!("! {line}"));
    }
    say(
        if unfinished.as_ref().is_some_and(|roll| !is_request && !config.scope.resumes(&roll.scope))
        {
            "This is a preview; nothing was changed. --yes is refused until the unfinished roll has ended.".to_owned()
        } else if unfinished.is_some() && !is_request {
            "This is a preview; nothing was changed. With --yes, the unfinished roll is resumed first."
            .to_owned()
        } else if selection.groups.is_empty() {
            "Nothing to roll.".to_owned()
        } else if blockers.is_empty() {
            PREVIEW_ONLY.to_owned()
        } else {
            format!(
                "This is a preview; nothing was changed. Fix the {} at the top before you add --yes.",
                count(blockers.len(), "blocker")
            )
        },
    );
    Ok(Exit::Done)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        roll::Scope,
        sim::tests::{Harness, until},
    };

    #[tokio::test(start_paused = true)]
    async fn a_roll_of_chosen_machines_is_resumed_by_its_id() {
        let mut harness = Harness::new("{groups: [{name: a, size: 2, outdated: 2}]}", json!({}));
        let fleet = harness.open(harness.setup("reader")).await.snapshot();
        let chosen = fleet.groups[0].instances[0].id.name().to_owned();
        harness.scope = Scope::of_nodes(Goal::Update, vec![chosen]);
        let started = until(&mut harness.start().await, |now| now.unfinished().is_some()).await;
        let roll = started.unfinished().unwrap();
        let command = format!("`rollcage roll --resume {} --yes --context prod`", roll.id);
        assert!(how_to_resume(roll, " --context prod").contains(&command));
    }
}
