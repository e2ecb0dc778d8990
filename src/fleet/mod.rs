//! Plain data types that describe the cloud and the cluster.

mod activity;
mod all_groups;
mod backend_id;
mod balancer;
mod boot;
mod capabilities;
mod cluster;
mod cluster_location;
mod cluster_update;
mod delegation;
mod fault;
mod group;
mod group_status;
mod health;
mod identity;
mod ids;
mod instance;
mod label_group;
mod label_members;
mod label_selector;
mod labels;
mod listing;
mod machine_names;
mod matching;
mod namespace_quota;
mod node;
mod node_goal;
mod node_group;
mod node_owner;
mod node_pool;
mod operation;
mod other_nodes;
mod pdb;
mod pod;
mod pod_description;
mod pool;
mod quota;
mod scheduling;
mod search;
mod source;
mod text;
mod usage;
mod version;
mod volume;
mod workload;
mod world;

pub use activity::{Activity, Involved};
pub use all_groups::Fleet;
pub use backend_id::{BackendId, GroupKind, KARPENTER, LABEL_GROUPS};
pub use balancer::{Balancer, BalancerHealth, TargetState};
pub use boot::{BootRecord, Boots};
pub use capabilities::{AfterRemoval, Capabilities, Method, Process, Sizing, SurgeBy};
pub use cluster::ClusterView;
pub use cluster_location::ClusterLocation;
pub use cluster_update::{ClusterUpdate, Delta};
pub use delegation::Delegation;
pub use fault::{Fault, FaultKind, causes, is_refused_connection, root_cause};
pub use group::{Group, GroupRef, LaunchFailure, Manager, Role, Spec};
pub use group_status::{Status, UpdateCriteria};
pub use health::{GroupHealth, Health};
pub use identity::Identity;
pub use ids::{
    AccountId, CloudGroupId, ClusterName, ClusterUid, GroupName, InstanceId, NodeName, NodeUid,
    ObjectName, Person, PlanName, PodUid, RollId,
};
pub use instance::{Drift, Instance, Lifecycle, Origin, Protection, Rollback, Template};
pub use label_group::{CommandTerms, Expect, LabelGroup, SELECTS_NO_NODE};
pub use label_selector::LabelSelector;
pub use labels::{ARCHITECTURE, HOSTNAME, INSTANCE_TYPE, Labels, Resources, Taint, ZONE};
pub use listing::{GroupStatus, InstanceStatus, group_statuses};
pub use machine_names::{NameError, find_machine};
pub use matching::{Doubt, Matcher, NodeMatch};
pub use namespace_quota::NamespaceQuota;
pub use node::{CORDONED_BY, CORDONED_BY_A_ROLL, Node, NodeMarker, NodeRef, NodeSystem};
pub use node_goal::NodeGoal;
pub use node_group::{
    EKS_DRAIN_LIMIT, NODE_GROUP_LABEL, NodeGroup, NodeGroupUpdate, UpdatePhase, UpdateStep,
};
#[cfg(feature = "aws")]
pub use node_group::{MachineSettings, UserTemplate};
pub use node_owner::NodeOwner;
pub use node_pool::{
    CAPACITY_TYPE, DISRUPTED_TAINT, DO_NOT_DISRUPT, DriftBudget, FENCED, NodeClaim, NodePool,
};
pub use operation::{Operation, OperationEnd, Poll, PollStyle};
pub use other_nodes::other_nodes;
pub use pdb::{Pdb, PdbRule, Share};
pub use pod::{Criticality, POD_TEMPLATE_HASH, Phase, Pod, PodRef};
pub use pod_description::{Container, ContainerEnd, ContainerState, LogSource, PodDescription};
pub use pool::{Pool, PoolRules, PoolState, PoolUpgrade};
pub use quota::{Quota, Quotas};
pub use scheduling::{
    CORDON_TAINT, HostPort, NodeChoice, PodTerm, Requirement, SchedulingNeeds, Selector, Spread,
    Toleration,
};
pub use search::{Match, Matches, contains_text};
pub use source::{Source, SourceError};
pub use text::{age, count, list, printable, shorten, span};
pub use usage::{Size, UsageByNode};
pub use version::Version;
pub use volume::{Attachment, Volume, VolumeClaim};
pub use workload::{Autoscaler, Controller, DaemonSet, Job, RebootLock, UpdateStrategy, Workload};
pub use world::{DirectRead, HookResult, Reading, World};
