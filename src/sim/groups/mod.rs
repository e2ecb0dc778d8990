//! A simulated model for each kind of group.

pub mod aks;
mod aws_asg;
mod azure_vmss;
mod eks;
pub mod karpenter;
mod label;
mod on_demand;

use super::state::Model;

/// All models. If two models match a group, the later one is used.
pub const MODELS: &[&dyn Model] = &[
    &aws_asg::AutoScaling,
    &azure_vmss::ScaleSets,
    &aks::AksPools,
    &on_demand::OnDemand,
    &label::LabelGroups,
    &karpenter::NodePools,
    &eks::NodeGroups,
];
