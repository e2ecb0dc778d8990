//! The names and capabilities of Auto Scaling groups. The simulation uses them too.

use crate::fleet::{
    AfterRemoval, BackendId, Capabilities, GroupKind, Method, Process, Sizing, SurgeBy,
};

pub const BACKEND: BackendId = BackendId { key: "aws-asg", name: "AWS" };
pub const KIND: GroupKind = GroupKind::new("auto-scaling");

pub const CAPABILITIES: Capabilities = Capabilities {
    methods: &[Method::Replace],
    surge: &[SurgeBy::RaiseTarget, SurgeBy::Detach],
    sizing: Sizing::Bounded,
    after_removal: AfterRemoval::ReplacedAutomatically,
    one_write_at_a_time: false,
    conditional_resize: false,
    suspendable: &[Process::ZoneRebalance, Process::Launch],
};
