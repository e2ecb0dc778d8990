//! The forecast: predicts the problems that a roll will have, from one read of the cloud and the
//! cluster.

mod drain;
mod eviction;
mod finding;
mod first_validation;
mod group;
mod label_group;
mod neighbours;
mod node_group;
mod node_pool;
mod placement;
mod pods;
mod returning;
mod scheduler;
mod scheduler_model;
mod simulation;

use std::collections::BTreeMap;

pub use eviction::{EvictionOutlook, Verdict, verdict};
pub use finding::{Finding, Kind, MachineForecast, PodVerdict, Severity};
pub use group::rollback;
use jiff::{SignedDuration, Timestamp};
pub use node_group::{update_blocker, update_trouble};
pub use scheduler_model::SchedulerModel;
use serde::Serialize;
pub use simulation::{DrainSimulation, ReplacementTiming};

use super::{DriverSettings, Grants, GroupSelection, Options, Selection, Timings};
use crate::{
    fleet::{
        CloudGroupId, ClusterView, Fault, FaultKind, Fleet, GroupName, Instance, Lifecycle,
        NodeMatch, Quotas, Role, UpdateCriteria, count, span,
    },
    roll::{drain_group::drain_group, node_pools::canary_must_surge},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    pub at: Timestamp,
    /// The findings that are not about one particular machine.
    pub findings: Vec<Finding>,
    /// The machines in the proposed order. Before a roll, blocked machines come last in their
    /// group.
    pub order: Vec<MachineForecast>,
    pub expected_duration: SignedDuration,
    /// True if `expected_duration` is based on measured stages, and not only on defaults.
    pub measured: bool,
}

/// Everything that is needed to compute a forecast.
pub struct ForecastInputs {
    pub selection: Selection,
    pub driver_settings: DriverSettings,
    pub criteria: UpdateCriteria,
    pub grants: Grants,
    pub timings: Timings,
    pub fleet: Fleet,
    pub cluster: ClusterView,
    pub quotas: BTreeMap<CloudGroupId, Quotas>,
    /// Whether these credentials allow the Kubernetes writes that a roll makes.
    pub access: Result<(), Fault>,
    /// A sentence for each of the user's gates whose program cannot be run.
    pub unusable_hooks: Vec<String>,
    pub now: Timestamp,
    /// True to keep a verdict for every pod. In a large cluster, these take most of the forecast's
    /// size.
    pub lists_pods: bool,
    /// True if the roll has started. Its new machines then fail validation while they boot, which is
    /// not worth reporting.
    pub has_started: bool,
}

impl Forecast {
    pub fn make(inputs: &ForecastInputs) -> Self {
        let ForecastInputs {
            selection,
            driver_settings,
            grants,
            timings,
            fleet,
            cluster,
            quotas,
            now,
            ..
        } = inputs;
        let simulation = DrainSimulation {
            cluster,
            options: &driver_settings.options,
            grants,
            now: *now,
            is_by_eks: false,
        };
        let (options_of_eks, no_grants) =
            (node_group::options_of_eks(&driver_settings.options), Grants::default());
        let by_eks = DrainSimulation {
            options: &options_of_eks,
            grants: &no_grants,
            is_by_eks: true,
            ..simulation
        };
        let (mut forecast, mut scheduler) = (
            Self { at: *now, measured: timings.is_measured(), ..Self::default() },
            SchedulerModel::of(cluster),
        );
        for part in &selection.groups {
            let drained = part
                .is_drain()
                .then(|| drain_group(part.machines.iter().map(|each| &each.instance), cluster));
            let found = part.group_in(fleet);
            let Some(group) = drained.as_ref().or(found.as_deref()) else { continue };
            let allowance = part.allowance(driver_settings);
            if part.is_drain() {
                // A drain cordons all its Nodes before it evicts a pod.
                cluster.nodes_of(group).iter().for_each(|node| scheduler.close(&node.name));
            } else {
                forecast.findings.extend(group::findings(
                    part,
                    group,
                    cluster,
                    driver_settings,
                    quotas.get(&part.growing().id),
                ));
                forecast.findings.extend(node_group::handover_findings(
                    part,
                    fleet,
                    cluster,
                    &driver_settings.options,
                    &inputs.criteria,
                ));
                forecast
                    .findings
                    .extend(label_group::findings(group, selection, fleet, cluster, *now));
                forecast.findings.extend(node_pool::findings(
                    part,
                    group,
                    cluster,
                    driver_settings,
                    *now,
                ));
            }
            // The controller of a delegated group launches its own surge machines.
            let timing = if part.is_drain() {
                ReplacementTiming::Present
            } else if allowance.surge > 0 || part.is_delegated() {
                ReplacementTiming::Before
            } else {
                ReplacementTiming::After
            };
            let machines: Vec<_> = match part.upgrade {
                Some(_) => group.members().collect(),
                None => {
                    let by_id: BTreeMap<_, _> =
                        group.instances.iter().map(|each| (&each.id, each)).collect();
                    part.machines
                        .iter()
                        .filter_map(|selected| by_id.get(&selected.instance).copied())
                        .collect()
                }
            };
            let mut machine_forecasts = Vec::new();
            for machine in machines {
                let node = cluster.node_of(&machine.id).filter(|_| group.role != Role::Bastion);
                // With no surge, a dynamic pool gets no new machine but its canary.
                let timing = match timing {
                    ReplacementTiming::After
                        if machine_forecasts.is_empty() && canary_must_surge(group) =>
                    {
                        ReplacementTiming::Before
                    }
                    ReplacementTiming::After if group.is_dynamic_pool() => {
                        ReplacementTiming::Present
                    }
                    other => other,
                };
                let (mut findings, pods) = node
                    .map(|node| match part.eks_update() {
                        Some(_) => by_eks.drain_by_eks(&mut scheduler, group, machine, node),
                        None => simulation.drain(&mut scheduler, group, machine, node, timing),
                    })
                    .unwrap_or_default();
                if group.role != Role::Bastion
                    && !driver_settings.cloud_only
                    && !grants.accepts_no_node(machine)
                {
                    findings.extend(
                        unknown_node(machine, cluster)
                            .map(|why| Finding::warning(Kind::UnknownNode, why)),
                    );
                }
                findings.sort_by_key(|finding| finding.severity);
                machine_forecasts.push(MachineForecast {
                    group: group.name.clone(),
                    instance: machine.id.clone(),
                    node: node.map(|node| node.name.clone()),
                    findings,
                    pods: if inputs.lists_pods { pods } else { Vec::new() },
                });
            }
            forecast.findings.extend(node_group::update_findings(
                part,
                group,
                &machine_forecasts,
                quotas.get(&group.id),
                &driver_settings.options,
                inputs.has_started,
            ));
            if !inputs.has_started && !part.is_drain() {
                machine_forecasts.sort_by_key(MachineForecast::is_blocked);
            }
            forecast.expected_duration +=
                timings.of_group(part, machine_forecasts.len(), driver_settings);
            forecast.order.extend(machine_forecasts);
        }
        forecast.findings.extend(inputs.access.as_ref().err().map(|fault| match fault.kind {
            FaultKind::Denied => {
                Finding::blocker(Kind::Permission, format!("{fault}. {}", fault.kind.remedy()))
            }
            _ => Finding::not_checked(
                Kind::Permission,
                format!("Kubernetes permissions are not checked: {fault}."),
            ),
        }));
        if !inputs.has_started {
            forecast.findings.extend(first_validation::findings(
                selection,
                fleet,
                cluster,
                driver_settings,
            ));
        }
        if !selection.groups.iter().any(GroupSelection::is_drain) {
            forecast.findings.extend(fleet.groups.iter().filter_map(node_pool::drift_budget));
            forecast.findings.extend(node_pool::expiries(
                selection,
                fleet,
                *now,
                forecast.expected_duration,
            ));
        }
        let hooks = inputs.unusable_hooks.iter().cloned();
        forecast.findings.extend(hooks.map(|why| Finding::blocker(Kind::Gate, why)));
        if !selection.machines().all(|each| each.requested || each.instance.is_drain()) {
            forecast.findings.extend(window(
                &driver_settings.options,
                forecast.expected_duration,
                *now,
            ));
        }
        forecast.findings.extend(
            selection.not_included.iter().map(|why| Finding::note(Kind::Left, why.clone())),
        );
        forecast.findings.extend(
            selection.left.iter().map(|left| Finding::warning(Kind::Left, left.to_string())),
        );
        forecast.findings.sort_by_key(|finding| finding.severity);
        forecast
    }

    pub fn all(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().chain(self.order.iter().flat_map(|machine| &machine.findings))
    }

    pub fn blockers(&self) -> impl Iterator<Item = &Finding> {
        self.all().filter(|finding| finding.blocks())
    }

    /// Returns a finding that blocks the whole group, if there is one.
    pub fn obstacle(&self, group: &GroupName) -> Option<&Finding> {
        self.findings
            .iter()
            .find(|finding| finding.blocks() && finding.group.as_ref() == Some(group))
    }

    pub fn allows_nothing(&self) -> bool {
        let is_blocked = |machine: &MachineForecast| {
            machine.is_blocked() || self.obstacle(&machine.group).is_some()
        };
        let lacks_a_hook = self.findings.iter().any(|finding| finding.kind == Kind::Gate);
        !self.order.is_empty() && (lacks_a_hook || self.order.iter().all(is_blocked))
    }

    pub fn summary(&self) -> String {
        let tally = |severity| self.all().filter(|finding| finding.severity == severity).count();
        let basis = if self.measured { "from measured times" } else { "rough estimate" };
        format!(
            "{}, {}; {} should take about {} ({basis}).",
            count(tally(Severity::Blocker), "blocker"),
            count(tally(Severity::Warning), "warning"),
            count(self.order.len(), "machine"),
            span(SignedDuration::from_mins((self.expected_duration.as_secs() + 59) / 60)),
        )
    }
}

fn window(options: &Options, needed: SignedDuration, now: Timestamp) -> Option<Finding> {
    let opening = options.window(now)?;
    let state = if opening.is_open(now) { "The window is open" } else { "The next window is" };
    Some(
        match opening.end.timestamp().duration_since(opening.start.timestamp().max(now)) < needed {
            true => Finding::warning(
                Kind::Window,
                format!(
                    "{state} {opening}. That is too short for the whole roll, so it will hold until a later window."
                ),
            ),
            false => Finding::note(Kind::Window, format!("{state} {opening}.")),
        },
    )
}

/// Returns a warning if no Node is known for the machine, unless it is certain that the machine
/// never joined the cluster.
pub fn unknown_node(machine: &Instance, cluster: &ClusterView) -> Option<String> {
    let NodeMatch::Uncertain(doubt) = cluster.match_node(machine) else { return None };
    let is_stopped_warm = machine.powered_off && machine.lifecycle == Lifecycle::Warm;
    (!is_stopped_warm)
        .then(|| format!("The roll may hold at {}, whose Node is not known: {doubt}.", machine.id))
}
