//! Reads one cluster for `status`, and gives the result as JSON.

use serde_json::{Value, json};

use super::{
    connecting::CloudUse,
    failure::{Exit, Failure},
    wiring::Config,
};
use crate::{
    cluster::Listing,
    driver::{ClusterSummary, RollStatus},
    fleet::{
        BackendId, ClusterLocation, ClusterView, Fault, Fleet, GroupName, GroupStatus,
        group_statuses,
    },
    roll::Scope,
};

pub struct ClusterStatus {
    pub location: ClusterLocation,
    pub groups: Vec<GroupStatus>,
    pub summary: ClusterSummary,
    unread: Vec<(BackendId, Fault)>,
}

impl ClusterStatus {
    pub async fn read(config: &Config) -> Result<Self, Failure> {
        let setup = config.connect_with::<Failure>(CloudUse::Optional).await?;
        let (read, journal) = tokio::join!(config.read(&setup, &[Listing::Nodes]), setup.journal());
        let (fleet, cluster) = read?;
        let roll = journal.map_err(|refusal| refusal.to_string()).map(|(chosen, lease)| {
            chosen.unfinished().map(|roll| RollStatus::of(&roll, lease.as_ref(), setup.clock.now()))
        });
        let unread = fleet.unread.iter().map(|(backend, fault)| {
            format!("The groups of {backend} cannot be read, so the status of their Nodes is Unknown: {fault}. {}", fault.kind.remedy())
        });
        let no_journal =
            roll.as_ref().err().map(|why| format!("Cannot check for an unfinished roll: {why}"));
        let warnings = unread.chain(no_journal).chain(config.settings_warning(&fleet)).collect();
        let groups = selected(config, &fleet, &cluster)?;
        Ok(Self {
            summary: ClusterSummary::of(&groups, roll, warnings),
            location: setup.location,
            groups,
            unread: fleet.unread,
        })
    }

    pub fn exit(&self, fails_on_drift: bool) -> Exit {
        match () {
            () if !self.unread.is_empty() => Exit::Failed,
            () if fails_on_drift && self.summary.has_drift => Exit::WorkLeft,
            () => Exit::Done,
        }
    }

    pub fn json(&self) -> Value {
        let location = &self.location;
        let unread = self
            .unread
            .iter()
            .map(|(backend, fault)| json!({"backend": backend.key, "error": fault.to_string()}));
        // Null would say that no roll is unfinished.
        let roll = match &self.summary.roll {
            Ok(roll) => json!(roll),
            Err(why) => {
                json!({"id": null, "state": "unknown", "driver": null, "done": null, "total": null, "error": why})
            }
        };
        json!({"cluster": location.cluster, "cloud": location.cloud, "region": location.region, "account": location.account, "context": location.context,
            "groups": self.groups, "unreadBackends": unread.collect::<Vec<_>>(), "roll": roll})
    }
}

/// The groups that `--instance-group` and `--role` choose, including those of other owners.
pub fn selected(
    config: &Config,
    fleet: &Fleet,
    cluster: &ClusterView,
) -> Result<Vec<GroupStatus>, Failure> {
    let (scope, mut groups) =
        (&config.scope, group_statuses(fleet, cluster, &config.scope.criteria));
    let is_other = |name: &&GroupName| {
        groups.iter().any(|group| group.other_owner.is_some() && group.name == **name)
    };
    Scope {
        groups: scope.groups.iter().filter(|name| !is_other(name)).cloned().collect(),
        ..Scope::default()
    }
    .check(fleet)?;
    groups.retain(|status| {
        match fleet.group(&status.cloud_name).filter(|_| status.other_owner.is_none()) {
            Some(group) => scope.includes(group),
            None => {
                (scope.groups.is_empty() || scope.groups.contains(&status.name))
                    && (scope.roles.is_empty() || scope.roles.contains(&status.role))
            }
        }
    });
    Ok(groups)
}
