//! Changes that would replace, restart or remove machines outside a roll, and the flag that accepts them.

use serde_json::Value;

use super::{Action, Changes, StepError};

const MOST_NAMED: usize = 4;
/// How the keys of a node's tags begin, in lower case.
const NODE_TAGS: [&str; 4] = [
    "kubernetes.io/cluster/",
    "kubernetes.io_cluster",
    "sigs.k8s.io/cluster-api-provider-aws/cluster/",
    "sigs.k8s.io_cluster-api-provider-azure_cluster_",
];

/// Whether the tags make a single machine one of a cluster's.
pub fn is_tagged_as_node(machine: &Value) -> bool {
    let tags = ["tags", "tags_all"].into_iter().filter_map(|key| machine[key].as_object());
    let mut keys = tags.flat_map(|tags| tags.keys()).map(|key| key.to_lowercase());
    keys.any(|key| key == "kubernetescluster" || NODE_TAGS.iter().any(|it| key.starts_with(it)))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disruption {
    /// As `--allow-disruption` takes it.
    pub resource: String,
    /// A sentence without its full stop, as is `remedy`.
    pub effect: String,
    pub remedy: String,
}

/// The resources that `--allow-disruption` names.
#[derive(Clone, Debug, Default)]
pub struct AllowedDisruptions(pub Vec<String>);

impl AllowedDisruptions {
    /// Stands for every resource.
    pub const ALL: &str = "all";

    fn covers(&self, disruption: &Disruption) -> bool {
        self.0.iter().any(|name| name == Self::ALL || *name == disruption.resource)
    }

    /// Notes each disruption in `changes`, and fails if one is not allowed.
    pub fn check(&self, found: &[Disruption], changes: &mut Changes) -> Result<(), StepError> {
        for each in found {
            let verdict = if self.covers(each) { "accepted" } else { "refused" };
            let subject = format!("disruption of {}, {verdict}", each.resource);
            changes.push(Action::Note, subject, vec![each.effect.clone()]);
        }
        let refused: Vec<_> = found.iter().filter(|each| !self.covers(each)).collect();
        if refused.is_empty() {
            return Ok(());
        }
        let explain = |Disruption { resource, effect, remedy }: &Disruption| {
            let name = shlex::try_quote(resource).unwrap_or_default();
            format!("{resource}: {effect}. {remedy}; or accept it with --allow-disruption={name}.")
        };
        let mut sentences: Vec<_> = refused.iter().copied().take(MOST_NAMED).map(explain).collect();
        if refused.len() > MOST_NAMED {
            sentences.push(format!("The proposal lists {} more.", refused.len() - MOST_NAMED));
        }
        Err(StepError::Invalid(format!(
            "nothing was applied, as machines would be replaced or removed outside a roll. {}",
            sentences.join(" ")
        )))
    }
}
