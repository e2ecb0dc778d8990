//! The checks that run before a plan changes anything. Nothing in this module writes.
//!
//! If something is missing but an earlier step may still create it, that is not a mistake. It is
//! checked when the step that needs it runs.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};

use super::{
    ClusterSpec, Outlook, Progress, Setup, Step, StepError, StepId, StepType,
    snapshot::Unchecked,
    steps::{Inputs, roll},
};
use crate::{
    fleet::{ClusterLocation, Fault, FaultKind, Fleet, span},
    roll::Scope,
    yaml,
};

const CLUSTERS_AT_ONCE: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// For `plan show`. Each cluster's cloud account is looked up, even if no step needs it.
    Show,
    Run,
}

impl Purpose {
    /// How long to wait for answers, for all clusters together.
    fn limit(self) -> SignedDuration {
        match self {
            Self::Show => SignedDuration::from_secs(10),
            Self::Run => SignedDuration::from_mins(5),
        }
    }
}

/// The inputs that the check has read, up to the first step that will run. The run reuses them
/// until it waits or changes something, so that a git source is not fetched twice.
pub type FirstInputs = BTreeMap<StepId, Inputs>;

#[derive(Default)]
pub struct Precheck {
    pub first_inputs: FirstInputs,
    /// The outlook and the hash of the inputs for each step in the file. `None` if the step's
    /// inputs cannot be read.
    pub outlooks: Vec<Option<(Outlook, Option<String>)>>,
    /// What is known about the location of each cluster that the selected steps use, by label.
    pub locations: Vec<(Option<String>, ClusterLocation)>,
    /// The plan cannot run until all of these are corrected.
    pub mistakes: Vec<StepError>,
    /// Clusters and clouds that gave no answer, or refused the login.
    pub outages: Vec<StepError>,
    pub left_for_later: Vec<Unchecked>,
}

/// What a cluster and its cloud answered.
struct Answers {
    location: ClusterLocation,
    /// The scope that the flags select, and the cluster's groups. `None` if no step on this cluster
    /// needs the groups.
    fleet: Result<Option<(Scope, Fleet)>, (Asked, StepError)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Asked {
    Cluster,
    Cloud,
}

impl Precheck {
    pub async fn make(setup: &Setup, progress: &Progress, purpose: Purpose) -> Self {
        let mut found = Self::default();
        for step in &setup.file.steps {
            let outlook = found.check_inputs(setup, progress, step).await;
            found.outlooks.push(outlook);
        }
        found.check_hooks(setup);

        let mut clusters: Vec<&ClusterSpec> = Vec::new();
        for step in selected(setup).filter(|step| step.id.kind.needs_cluster()) {
            if clusters.iter().all(|known| known.label != step.cluster.label) {
                clusters.push(&step.cluster);
            }
        }
        let deadline = setup.clock.now() + purpose.limit();
        let asking: Vec<_> = clusters.iter().map(|it| ask(setup, it, deadline, purpose)).collect();
        let answers: Vec<_> = stream::iter(asking).buffered(CLUSTERS_AT_ONCE).collect().await;
        for (cluster, Answers { location, fleet }) in clusters.into_iter().zip(answers) {
            found.check_cluster(setup, cluster, fleet);
            found.locations.push((cluster.label.clone(), location));
        }
        found
    }

    /// Returns the first step before `step` that will run and for which `creates` returns true.
    fn earlier<'a>(
        &self,
        setup: &'a Setup,
        step: &Step,
        creates: impl Fn(&Step) -> bool,
    ) -> Option<&'a Step> {
        let before = setup.file.steps.iter().take_while(|other| other.id != step.id);
        let is_due =
            |outlook: &Option<_>| !matches!(outlook, Some((Outlook::Skip | Outlook::Filtered, _)));
        let mut due = before.zip(&self.outlooks).filter(|(_, outlook)| is_due(outlook));
        due.find(|(other, _)| creates(other)).map(|(other, _)| other)
    }

    fn leave_for_later(&mut self, step_error: &StepError, creator: &Step) {
        self.left_for_later
            .push(Unchecked { creator: creator.id.clone(), why: step_error.to_string() });
    }

    async fn check_inputs(
        &mut self,
        setup: &Setup,
        progress: &Progress,
        step: &Step,
    ) -> Option<(Outlook, Option<String>)> {
        if !setup.selects(step) {
            return Some((Outlook::Filtered, None));
        }
        let status = progress.status(&step.id);
        let step_error = match Inputs::gather(setup, step).await {
            Ok(inputs) => {
                let hash = inputs.hash.clone();
                if self.earlier(setup, step, |_| true).is_none() {
                    self.first_inputs.insert(step.id.clone(), inputs);
                }
                return Some((Outlook::of(setup, step, &status, &hash), Some(hash)));
            }
            Err(step_error) => step_error,
        };
        let is_missing = |path: &_| !yaml::path_from(&setup.file.folder, path).exists();
        let creator = self.earlier(setup, step, |other| other.id.kind == StepType::Command);
        match creator.filter(|_| step.spec.paths().iter().any(|path| is_missing(path))) {
            Some(creator) => {
                self.leave_for_later(&step_error, creator);
                Some((Outlook::of(setup, step, &status, ""), None))
            }
            None => {
                self.mistakes.push(step_error);
                None
            }
        }
    }

    fn check_hooks(&mut self, setup: &Setup) {
        if selected(setup).any(|step| step.id.kind.may_roll()) {
            self.mistakes.extend(setup.hooks.unusable_hooks().into_iter().map(StepError::Invalid));
        }
    }

    fn check_cluster(
        &mut self,
        setup: &Setup,
        cluster: &ClusterSpec,
        fleet: Result<Option<(Scope, Fleet)>, (Asked, StepError)>,
    ) {
        let mut steps = steps_on(setup, cluster);
        let problems: Vec<_> = match fleet {
            Ok(fleet) => {
                let rolls = steps.filter(|step| step.id.kind.is_roll());
                let check = |step| {
                    let (scope, fleet) = fleet.as_ref()?;
                    Some((step, roll::check_groups(step, scope, fleet).err()?))
                };
                rolls.filter_map(check).map(|(step, step_error)| (step, None, step_error)).collect()
            }
            Err((asked, step_error)) => {
                let first = steps.find(|step| asked == Asked::Cluster || step.id.kind.is_roll());
                Vec::from_iter(first.map(|step| (step, Some(asked), step_error)))
            }
        };
        for (step, asked, step_error) in problems {
            let is_mistake = asked.is_none()
                || matches!(step_error, StepError::Invalid(_) | StepError::NoGroups(_));
            let creates = |other: &Step| match other.id.kind {
                StepType::Command => true,
                StepType::Infra if asked == Some(Asked::Cluster) && is_mistake => {
                    may_get_kubeconfig_from_infra(cluster)
                }
                StepType::Infra => true,
                StepType::Deployment | StepType::ScaleSet => {
                    other.cluster.label == cluster.label && asked != Some(Asked::Cluster)
                }
                _ => false,
            };
            let step_error = step_error.map(|why| format!("{}: {}: {why}", step.place, step.id));
            match self.earlier(setup, step, creates) {
                Some(creator) => self.leave_for_later(&step_error, creator),
                None if is_mistake => self.mistakes.push(step_error),
                None => self.outages.push(step_error),
            }
        }
    }
}

/// An Infra step can provide a kubeconfig in its outputs or create it as a file. It is not expected
/// to add a context to an existing kubeconfig.
fn may_get_kubeconfig_from_infra(cluster: &ClusterSpec) -> bool {
    match &cluster.kubeconfig {
        _ if cluster.from_infra == Some(true) => true,
        Some(path) => !path.exists(),
        None => cluster.context.is_none() && cluster.label.is_some(),
    }
}

fn selected(setup: &Setup) -> impl Iterator<Item = &Step> {
    setup.file.steps.iter().filter(|step| setup.selects(step))
}

fn steps_on<'a>(setup: &'a Setup, cluster: &ClusterSpec) -> impl Iterator<Item = &'a Step> {
    selected(setup)
        .filter(|step| step.id.kind.needs_cluster() && step.cluster.label == cluster.label)
}

async fn ask(
    setup: &Setup,
    cluster: &ClusterSpec,
    deadline: Timestamp,
    purpose: Purpose,
) -> Answers {
    let target = setup.environment.target(cluster);
    let mut location = ClusterLocation {
        cluster: target.cluster.unwrap_or_default(),
        account: target.subscription.map(|id| id.to_lowercase().into()),
        context: cluster.context.clone(),
        ..ClusterLocation::default()
    };
    let needs_groups = steps_on(setup, cluster).any(|it| it.id.kind.is_roll());
    let needs_cluster =
        !setup.cloud_only || steps_on(setup, cluster).any(|it| !it.id.kind.may_roll());
    let mut asked = Asked::Cluster;
    let questions = async {
        if needs_cluster {
            let clients = setup.environment.cluster(cluster).await?;
            location.context = clients.context;
            clients.cluster.lease().await?;
        }
        asked = Asked::Cloud;
        if !needs_groups && purpose == Purpose::Run {
            return Ok(None);
        }
        let roll = setup.environment.roll(cluster).await?;
        location = roll.location;
        Ok(if needs_groups { Some((roll.scope, roll.backends.fleet().await?)) } else { None })
    };
    let fleet = tokio::select! {
        biased;
        fleet = questions => fleet,
        () = setup.clock.sleep_until(deadline) => {
            Err(Fault::new(FaultKind::Unreachable, format!("no answer in {}", span(purpose.limit()))).into())
        }
    };
    Answers { location, fleet: fleet.map_err(|step_error| (asked, step_error)) }
}
