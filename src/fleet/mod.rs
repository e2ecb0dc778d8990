//! Plain data: what the cloud and the cluster look like.

mod cluster;
mod fault;
mod group;
mod ids;
mod status;
mod text;
mod workload;
mod world;

pub use cluster::{Attachment, Claim, ClusterUpdate, ClusterView, Delta, Mark, Node, NodeRef};
pub use fault::{Fault, FaultKind};
pub use group::{
    Balancer, BalancerHealth, Currency, Fleet, Group, GroupRef, Instance, LaunchFailure, Lifecycle,
    Manager, Process, Role, Spec, TargetState, Template,
};
pub use ids::{
    CloudGroupId, ClusterName, GroupName, InstanceId, NodeName, NodeUid, ObjectName, Person,
    PodUid, RollId,
};
pub use status::{GroupStatus, InstanceStatus, Site, Status, survey};
pub use text::{count, list, printable, span};
pub use workload::{Budget, Criticality, Labels, Phase, Pod, PodRef, Requirement, Workload};
pub use world::{Inspection, Reading, Source, Trouble, World};
