//! A pod's scheduling requirements.

use super::{
    Node,
    labels::{Labels, Resources, Taint},
};

/// Kubernetes adds this taint to a Node that is cordoned.
pub const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";
/// The only field that a node selector can match. A requirement on it is stored like one on a
/// label.
const NAME_FIELD: &str = "metadata.name";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SchedulingNeeds {
    pub requests: Resources,
    /// Only ResourceQuotas count these.
    pub limits: Resources,
    pub priority: i32,
    /// True if a container has a port or a readiness probe.
    pub may_serve: bool,
    /// True if the pod has `preemptionPolicy: Never`.
    pub never_preempts: bool,
    /// True if whoever created the pod set its `nodeName`, so that it bypassed the scheduler.
    pub sets_node_name: bool,
    /// The node selector, and required node affinity.
    pub nodes: Vec<NodeChoice>,
    pub tolerations: Vec<Toleration>,
    pub host_ports: Vec<HostPort>,
    pub affinity: Vec<PodTerm>,
    pub anti_affinity: Vec<PodTerm>,
    pub spread: Vec<Spread>,
    /// The pod's scheduling rules that rollcage cannot evaluate.
    pub unchecked: Vec<String>,
}

impl SchedulingNeeds {
    pub fn selects(&self, node: &Node) -> bool {
        self.nodes.iter().all(|choice| choice.admits(node))
    }

    pub fn tolerates_cordon(&self) -> bool {
        let cordon = Taint {
            key: CORDON_TAINT.to_owned(),
            effect: "NoSchedule".to_owned(),
            ..Taint::default()
        };
        self.tolerations.iter().any(|each| each.covers(&cordon))
    }

    /// Returns true if no taint can keep the pod off a Node, or make the scheduler prefer another.
    pub fn tolerates_every_taint(&self) -> bool {
        let tolerates = |effect: &str| {
            let any = Taint { effect: effect.to_owned(), ..Taint::default() };
            self.tolerations.iter().any(|each| each.covers(&any))
        };
        tolerates("NoSchedule") && tolerates("PreferNoSchedule")
    }

    /// The Node that the pod's affinity names, as the affinity of a DaemonSet's pod does.
    pub fn named_node(&self) -> Option<&str> {
        self.nodes.iter().find_map(NodeChoice::named_node)
    }

    pub fn untolerated<'a>(&self, node: &'a Node) -> Option<&'a Taint> {
        node.taints.iter().find(|taint| !self.tolerations.iter().any(|each| each.covers(taint)))
    }
}

/// A list of node selector terms. A Node matches if it meets all the requirements of at least one
/// term.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeChoice(pub Vec<Vec<Requirement>>);

impl NodeChoice {
    pub fn admits(&self, node: &Node) -> bool {
        let is_met = |each: &Requirement| match each.key() {
            NAME_FIELD => each.accepts(Some(node.name.as_ref())),
            _ => each.is_met(&node.labels),
        };
        self.0.iter().any(|all| !all.is_empty() && all.iter().all(is_met))
    }

    /// Returns the Node's name if every term allows only that one Node.
    fn named_node(&self) -> Option<&str> {
        let mut names = self.0.iter().map(|all| {
            all.iter().find_map(|each| match each {
                Requirement::In(key, names) if key == NAME_FIELD && names.len() == 1 => {
                    names.first()
                }
                _ => None,
            })
        });
        let first = names.next()??;
        names.all(|name| name == Some(first)).then_some(first)
    }

    pub fn requirements(&self) -> impl Iterator<Item = &Requirement> {
        self.0.iter().flatten()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Requirement {
    In(String, Vec<String>),
    NotIn(String, Vec<String>),
    Exists(String),
    Absent(String),
    Above(String, i64),
    Below(String, i64),
}

impl Requirement {
    /// `operator` is that of a node selector. One that is not known counts as `In`.
    pub fn new(key: String, operator: &str, values: Vec<String>) -> Self {
        let bound = values.first().and_then(|value| value.parse().ok()).unwrap_or_default();
        match operator {
            "NotIn" => Self::NotIn(key, values),
            "Exists" => Self::Exists(key),
            "DoesNotExist" => Self::Absent(key),
            "Gt" => Self::Above(key, bound),
            "Lt" => Self::Below(key, bound),
            _ => Self::In(key, values),
        }
    }

    pub fn key(&self) -> &str {
        let (Self::In(key, _)
        | Self::NotIn(key, _)
        | Self::Exists(key)
        | Self::Absent(key)
        | Self::Above(key, _)
        | Self::Below(key, _)) = self;
        key
    }

    pub fn is_met(&self, labels: &Labels) -> bool {
        self.accepts(labels.get(self.key()).map(String::as_str))
    }

    pub fn accepts(&self, value: Option<&str>) -> bool {
        let among = |values: &[String]| values.iter().any(|each| Some(each.as_str()) == value);
        let number = || value?.parse::<i64>().ok();
        match self {
            Self::In(_, values) => among(values),
            Self::NotIn(_, values) => !among(values),
            Self::Exists(_) => value.is_some(),
            Self::Absent(_) => value.is_none(),
            Self::Above(_, bound) => number().is_some_and(|number| number > *bound),
            Self::Below(_, bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

/// `None` selects no pod; an empty list selects all.
pub type Selector = Option<Vec<Requirement>>;

/// A field that is `None` matches any value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Toleration {
    pub key: Option<String>,
    pub value: Option<String>,
    pub effect: Option<String>,
}

impl Toleration {
    pub fn covers(&self, taint: &Taint) -> bool {
        let fits = |own: &Option<String>, its: &String| own.as_ref().is_none_or(|own| own == its);
        fits(&self.key, &taint.key)
            && fits(&self.value, &taint.value)
            && fits(&self.effect, &taint.effect)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    pub number: i32,
    pub protocol: String,
    /// `None` for every address.
    pub address: Option<String>,
}

impl HostPort {
    pub fn clashes_with(&self, other: &Self) -> bool {
        (self.number, &self.protocol) == (other.number, &other.protocol)
            && (self.address.is_none() || other.address.is_none() || self.address == other.address)
    }
}

/// Selects pods for an affinity or spread rule. `topology` is the Node label whose values divide
/// the Nodes into domains.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodTerm {
    pub selector: Selector,
    /// `None` for every namespace.
    pub namespaces: Option<Vec<String>>,
    pub topology: String,
}

/// A topology spread constraint with `whenUnsatisfiable: DoNotSchedule`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spread {
    pub term: PodTerm,
    pub max_skew: usize,
    pub min_domains: usize,
    pub honours_affinity: bool,
    pub honours_taints: bool,
}
