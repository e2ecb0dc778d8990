//! The name and capabilities of EKS managed node groups. The simulation uses them too.

use crate::{
    fleet::{Capabilities, GroupKind, Method},
    groups::aws_asg,
};

pub const KIND: GroupKind = GroupKind::new("eks");

/// `Replace` writes to the Auto Scaling group, so it needs a hand-over or `--allow-managed`.
pub const CAPABILITIES: Capabilities =
    Capabilities { methods: &[Method::Delegated, Method::Replace], ..aws_asg::CAPABILITIES };
