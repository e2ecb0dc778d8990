//! The Nodes and pods that the forecast's scheduler works on.

use std::{
    borrow::Cow,
    cell::{Cell, OnceCell, RefCell},
    collections::HashMap,
    rc::Rc,
};

use crate::fleet::{ClusterView, Labels, Node, NodeName, Pod, PodTerm};

pub struct SchedulerModel<'a> {
    pub(super) cluster: &'a ClusterView,
    pub(super) model_nodes: Vec<ModelNode<'a>>,
    pub(super) by_name: HashMap<&'a NodeName, usize>,
    /// The position of each pod. The key is the pod's memory address, which is fast to hash.
    pub(super) pod_positions: RefCell<HashMap<*const Pod, PodPosition>>,
    pub(super) neighbours: Neighbours<'a>,
    /// The pods that the real scheduler has found no Node for.
    pub(super) pending: Vec<&'a Pod>,
}

/// The index of the Node that a pod is on in the model. It is shared, so every clone is updated
/// when the pod moves.
pub type PodPosition = Rc<Cell<Option<usize>>>;

pub(super) struct ModelNode<'a> {
    pub(super) node: Cow<'a, Node>,
    pub(super) state: State,
    pub(super) pods_on: OnceCell<Vec<&'a Pod>>,
    /// The total resource requests of the pods on this Node.
    pub(super) used: OnceCell<Vec<(&'a str, i64)>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Open,
    /// The Node is cordoned or not Ready. It still counts for topology spread constraints.
    Closed,
    Gone,
}

/// Why a pod does not fit on a Node. The variants are in the order of the scheduler's checks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FitFailure {
    Closed,
    Taint(String),
    Selector,
    Volume(String),
    Port(i32),
    Short(String),
    Spread(String),
    Affinity,
    AntiAffinity,
}

pub fn occupies(pod: &&Pod) -> bool {
    !pod.phase.is_finished() && !pod.deleting
}

impl FitFailure {
    /// The reason as a short phrase. The caller adds the number of Nodes that it applies to.
    pub fn describe(&self) -> String {
        match self {
            Self::Closed => "draining, cordoned or not Ready".to_owned(),
            Self::Taint(key) => format!("untolerated taint {key}"),
            Self::Selector => "node selector or affinity does not match".to_owned(),
            Self::Volume(name) => format!("its volume {name} cannot be attached there"),
            Self::Port(number) => format!("host port {number} is in use"),
            Self::Short(resource) => format!("insufficient {resource}"),
            Self::Spread(key) => format!("topology spread over {key} is not met"),
            Self::Affinity => "pod affinity is not met".to_owned(),
            Self::AntiAffinity => "ruled out by pod anti-affinity".to_owned(),
        }
    }
}

/// Caches which pods each term matches. Moving a pod does not change that, so it is computed once.
#[derive(Default)]
pub struct Neighbours<'a> {
    /// The pods of each namespace, grouped into sets that have the same labels.
    pub(super) alike: OnceCell<HashMap<&'a str, HashMap<*const Labels, Vec<&'a Pod>>>>,
    pub(super) matched: RefCell<HashMap<&'a PodTerm, Matched<'a>>>,
    /// The anti-affinity terms, by the namespace that they apply to. `None` means all namespaces.
    pub(super) anti_affinity_terms: OnceCell<HashMap<Option<&'a str>, AntiAffinityTerms<'a>>>,
    /// The topology of each Node label key.
    pub(super) topologies: RefCell<HashMap<&'a str, Rc<Topology>>>,
}

pub(super) type Matched<'a> = Rc<[(&'a Pod, PodPosition)]>;

/// Where the pods with each anti-affinity term are. The `bool` in the key is true if the term also
/// matches those pods themselves.
pub(super) type AntiAffinityTerms<'a> = HashMap<(&'a PodTerm, bool), Vec<PodPosition>>;

/// The topology domains of one Node label. Each value of the label is a domain, and has a number.
#[derive(Clone, Default)]
pub(super) struct Topology {
    pub(super) numbers: HashMap<String, usize>,
    pub(super) domain_of: Vec<Option<usize>>,
    pub(super) nodes_in: Vec<Vec<usize>>,
}
