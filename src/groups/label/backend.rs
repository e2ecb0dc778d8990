//! `GroupBackend` for label groups. It reports each group with no machines, because those come from
//! the watch of the Nodes.

use std::{path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::time::Instant;

use super::{commands::Commands, kind::empty_group, probes::Probes, settings::LabelGroupSettings};
use crate::{
    cluster::{Cluster, Listing},
    fleet::{
        Activity, BackendId, BalancerHealth, ClusterView, Fault, FaultKind, Group, GroupRef,
        LABEL_GROUPS, LabelGroup, Node, NodeOwner, Operation, Poll, Quotas,
    },
    groups::backend::GroupBackend,
    hooks::{HookEnvironment, find_program},
    permit::Permit,
    roll::{Change, CommandFacts, GroupChange},
};

/// A read of the groups that takes 90 s is too old to use, so no probe starts later than this.
const PROBES_START_WITHIN: Duration = Duration::from_secs(45);

struct LabelGroups {
    cluster: Arc<dyn Cluster>,
    cluster_variables: HookEnvironment,
    groups: Vec<(LabelGroupSettings, Probes)>,
    commands: Commands,
}

/// Returns `None` if the settings define no label group.
pub fn connect(
    cluster: Arc<dyn Cluster>,
    cluster_variables: HookEnvironment,
    settings: &[LabelGroupSettings],
    state_dir: &Path,
) -> Option<Arc<dyn GroupBackend>> {
    let groups: Vec<_> = settings.iter().map(|each| (each.clone(), Probes::default())).collect();
    (!groups.is_empty()).then(|| {
        Arc::new(LabelGroups {
            cluster,
            cluster_variables,
            groups,
            commands: Commands::new(state_dir.join("commands")),
        }) as _
    })
}

impl LabelGroups {
    fn variables(
        &self,
        settings: &LabelGroupSettings,
        node: &str,
        address: Option<&str>,
        provider_id: Option<&str>,
    ) -> HookEnvironment {
        let own = [
            ("ROLLCAGE_GROUP", settings.name.as_ref()),
            ("ROLLCAGE_INSTANCE", node),
            ("ROLLCAGE_NODE", node),
            ("ROLLCAGE_NODE_ADDRESS", address.unwrap_or_default()),
            ("ROLLCAGE_PROVIDER_ID", provider_id.unwrap_or_default()),
        ];
        own.into_iter()
            .map(|(name, value)| (name, value.to_owned()))
            .chain(self.cluster_variables.clone())
            .chain(settings.goal_variables())
            .collect()
    }

    fn start(&self, group: &GroupRef, facts: &CommandFacts) -> Result<Change, Fault> {
        let is_it = |settings: &&LabelGroupSettings| {
            let rest = group.id.as_ref().strip_prefix(&format!("label/{}", settings.name));
            matches!(rest, Some("" | "/control-plane"))
        };
        let settings = self.groups.iter().map(|(settings, _)| settings).find(is_it);
        let settings = settings.ok_or_else(|| {
            Fault::new(FaultKind::Rejected, format!("the settings define no group {}", group.name))
        })?;
        let mut variables = self.variables(
            settings,
            facts.instance.name(),
            facts.address.as_deref(),
            facts.provider_id.as_deref(),
        );
        variables.extend([
            ("ROLLCAGE_ROLL", facts.roll.to_string()),
            ("ROLLCAGE_ROLE", facts.role.to_string()),
            ("ROLLCAGE_FIRST_IN_GROUP", facts.is_first.to_string()),
        ]);
        self.commands.start(settings, &facts.instance, variables).map(Change::Begun)
    }
}

#[async_trait]
impl GroupBackend for LabelGroups {
    fn id(&self) -> BackendId {
        LABEL_GROUPS
    }

    async fn groups(&self) -> Result<Vec<Group>, Fault> {
        let deadline = Instant::now() + PROBES_START_WITHIN;
        let goals = || self.groups.iter().map(|(settings, _)| &settings.goal);
        let mut view = ClusterView::default();
        if goals().any(|goal| goal.probe.is_some()) {
            view.apply(self.cluster.list(Listing::Nodes).await?);
        }
        let api_server = match goals().any(|goal| goal.kubelet_version.is_some()) {
            true => self.cluster.version().await?,
            false => None,
        };
        let applying_plans = self.cluster.applying_upgrade_plans().await?;
        let mut groups = Vec::new();
        for (settings, probes) in &self.groups {
            let is_member = |node: &&Node| {
                settings.selector.matches(&node.labels)
                    && NodeOwner::of(node, false).0 == NodeOwner::Nobody
            };
            let nodes: Vec<_> = view.nodes().filter(is_member).collect();
            let variables = |node: &Node| {
                self.variables(
                    settings,
                    node.name.as_ref(),
                    node.internal_ip.as_deref(),
                    node.provider_id.as_deref(),
                )
            };
            let program = settings.run.iter().flatten().next();
            groups.push(empty_group(LabelGroup {
                name: settings.name.clone(),
                selector: settings.selector.clone(),
                goal: settings.goal.clone(),
                command: program.map(|_| settings.terms),
                unusable_command: program
                    .and_then(|it| find_program(it, &settings.folder).err())
                    .map(|error| error.to_string()),
                probed: probes.run(settings, &nodes, variables, deadline).await,
                api_server,
                applying_plans: applying_plans.clone(),
            }));
        }
        Ok(groups)
    }

    async fn change(
        &self,
        permit: &Permit,
        group: &GroupRef,
        change: &GroupChange,
    ) -> Result<Change, Fault> {
        let GroupChange::RunCommand(facts) = change else {
            return Err(Fault::new(FaultKind::Rejected, "a label group can only run its command"));
        };
        permit.cover(async { self.start(group, facts) }).await
    }

    async fn poll(&self, operation: &Operation) -> Result<Poll, Fault> {
        Ok(self.commands.poll(operation))
    }

    async fn balancers(&self, _: &GroupRef) -> Result<Vec<BalancerHealth>, Fault> {
        Ok(Vec::new())
    }

    /// A label group launches nothing, and needs no permission in a cloud.
    async fn quotas(&self, _: &Group) -> Quotas {
        Quotas { denied: Some(Vec::new()), ..Quotas::default() }
    }

    async fn activity(&self, _: &GroupRef) -> Result<Vec<Activity>, Fault> {
        Ok(Vec::new())
    }
}
