//! Plain data: what the cloud and the cluster look like.

mod activity;
mod balancer;
mod boot;
mod cluster;
mod fault;
mod group;
mod identity;
mod ids;
mod matching;
mod needs;
mod node;
mod operation;
mod pool;
mod quota;
mod status;
mod text;
mod workload;
mod world;

pub use activity::{Activity, Involved};
pub use balancer::{Balancer, BalancerHealth, TargetState};
pub use boot::{BootRecord, Boots};
pub use cluster::{Attachment, Claim, ClusterUpdate, ClusterView, Delta, Volume};
pub use fault::{Fault, FaultKind, causes, is_refused_connection, root_cause};
pub use group::{
    Drift, Fleet, Group, GroupKind, GroupRef, Instance, LaunchFailure, Lifecycle, Manager, Origin,
    Process, Protection, Role, Rollback, Spec, Template,
};
pub use identity::Identity;
pub use ids::{
    AccountId, CloudGroupId, ClusterName, ClusterUid, GroupName, InstanceId, NodeName, NodeUid,
    ObjectName, Person, PlanName, PodUid, RollId,
};
pub use matching::{Doubt, Matcher, NodeMatch};
pub use needs::{
    HOSTNAME, HostPort, Needs, NodeChoice, PodTerm, Requirement, Resources, Selector, Spread,
    Taint, Toleration,
};
pub use node::{Node, NodeMarker, NodeRef};
pub use operation::{Operation, OperationEnd, Poll, PollStyle};
pub use pool::{Pool, PoolState, Version};
pub use quota::{Quota, Quotas};
pub use status::{ClusterLocation, GroupStatus, InstanceStatus, Status, UpdateCriteria, survey};
pub use text::{count, list, printable, shorten, span};
pub use workload::{
    Autoscaler, Budget, BudgetRule, Controller, Criticality, DaemonSet, Labels, Phase, Pod, PodRef,
    Share, Workload,
};
pub use world::{HookResult, Inspection, Reading, Source, SourceError, World};
