//! Disruptions: changes that would replace, restart or remove machines outside a roll. They are
//! refused unless `--allow-disruption` accepts them.

use serde_json::Value;

use super::{Action, Changes, StepError};

const MOST_NAMED: usize = 4;
/// The prefixes, in lower case, of the tag keys that show that a machine belongs to a cluster.
const NODE_TAGS: [&str; 4] = [
    "kubernetes.io/cluster/",
    "kubernetes.io_cluster",
    "sigs.k8s.io/cluster-api-provider-aws/cluster/",
    "sigs.k8s.io_cluster-api-provider-azure_cluster_",
];

/// Returns true if the tags of a standalone machine show that it belongs to a Kubernetes cluster.
pub fn is_tagged_as_node(machine: &Value) -> bool {
    let tags = ["tags", "tags_all"].into_iter().filter_map(|key| machine[key].as_object());
    let mut keys = tags.flat_map(|tags| tags.keys()).map(|key| key.to_lowercase());
    keys.any(|key| key == "kubernetescluster" || NODE_TAGS.iter().any(|it| key.starts_with(it)))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disruption {
    /// The resource's name, in the form that `--allow-disruption` takes.
    pub resource: String,
    /// What would happen to the machines. This and `remedy` are sentences without a full stop.
    pub effect: String,
    pub remedy: String,
}

/// The resources that `--allow-disruption` names.
#[derive(Clone, Debug, Default)]
pub struct AllowedDisruptions(pub Vec<String>);

impl AllowedDisruptions {
    /// The value that allows disruptions of every resource.
    pub const ALL: &str = "all";

    fn covers(&self, disruption: &Disruption) -> bool {
        self.0.iter().any(|name| name == Self::ALL || *name == disruption.resource)
    }

    /// Adds a note to `changes` for each disruption. Fails if any of them is not allowed.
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
            format!(
                "{resource}: {effect}. {remedy}. Or accept the disruption with --allow-disruption={name}."
            )
        };
        let mut sentences: Vec<_> = refused.iter().copied().take(MOST_NAMED).map(explain).collect();
        if refused.len() > MOST_NAMED {
            sentences
                .push(format!("The list of changes shows {} more.", refused.len() - MOST_NAMED));
        }
        Err(StepError::Invalid(format!(
            "nothing was applied, because machines would be replaced or removed outside a roll. {}",
            sentences.join(" ")
        )))
    }
}
