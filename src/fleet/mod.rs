//! Plain data: what the cloud and the cluster look like.

mod balancer;
mod boot;
mod cluster;
mod fault;
mod group;
mod ids;
mod operation;
mod pool;
mod status;
mod text;
mod workload;
mod world;

pub use balancer::{Balancer, BalancerHealth, TargetState};
pub use boot::{BootRecord, Boots};
pub use cluster::{Attachment, Claim, ClusterUpdate, ClusterView, Delta, Mark, Node, NodeRef};
pub use fault::{Fault, FaultKind};
pub use group::{
    Currency, Fleet, Group, GroupKind, GroupRef, Instance, LaunchFailure, Lifecycle, Manager,
    Process, Role, Spec, Template,
};
pub use ids::{
    CloudGroupId, ClusterName, GroupName, InstanceId, NodeName, NodeUid, ObjectName, Person,
    PodUid, RollId,
};
pub use operation::{Operation, OperationEnd, Poll, PollStyle};
pub use pool::{Pool, PoolState, Version};
pub use status::{Demand, GroupStatus, InstanceStatus, Site, Status, survey};
pub use text::{count, list, printable, span};
pub use workload::{Budget, Criticality, Labels, Phase, Pod, PodRef, Requirement, Workload};
pub use world::{Inspection, Reading, Source, Trouble, World};
