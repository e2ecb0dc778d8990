//! The kinds of group. Each has a directory here, with its capabilities and its `GroupBackend`.

pub mod aks;
pub mod aws_asg;
pub mod azure_vmss;
mod backend;
mod connected_backends;
pub mod eks;
pub mod karpenter;
pub mod label;
pub mod on_demand;
mod read_only;

use std::sync::Arc;

pub use backend::GroupBackend;
pub use connected_backends::Backends;

use crate::cloud::CloudLogin;

/// Creates a backend. Returns `None` if the cluster cannot have groups of that kind.
type Connect = fn(&CloudLogin) -> Option<Arc<dyn GroupBackend>>;

/// Every backend. If two backends report the same group, the later one gets it. So a managed
/// service must be listed after the kind of group that it is built on.
const BACKENDS: &[Connect] = &[
    #[cfg(feature = "aws")]
    eks::connect,
    #[cfg(feature = "azure")]
    azure_vmss::connect,
    #[cfg(feature = "azure")]
    aks::connect,
];

/// The backends of the cluster's cloud.
pub fn connect(login: &CloudLogin) -> Vec<Arc<dyn GroupBackend>> {
    BACKENDS.iter().filter_map(|connect| connect(login)).collect()
}
