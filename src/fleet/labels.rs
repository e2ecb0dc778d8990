//! Labels, taints and resource amounts, which both Nodes and pods refer to.

use std::collections::BTreeMap;

pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const ARCHITECTURE: &str = "kubernetes.io/arch";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const HOSTNAME: &str = "kubernetes.io/hostname";

/// Amounts by resource name, in thousandths of each resource's unit.
pub type Resources = BTreeMap<String, i64>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

pub type Labels = BTreeMap<String, String>;
