//! How many pods each Node runs, and what they request.

use std::sync::Arc;

use foldhash::HashMap;

use super::{NodeName, labels::Resources, pod::Pod};

/// Amounts of CPU and memory, in thousandths of a core and of a byte.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Size {
    pub cpu: i128,
    pub memory: i128,
}

impl Size {
    pub fn of(resources: &Resources) -> Self {
        let amount = |name| resources.get(name).copied().unwrap_or(0).into();
        Self { cpu: amount("cpu"), memory: amount("memory") }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub pods: i64,
    pub requested: Size,
}

/// Like the scheduler, it counts every pod that has not finished. Snapshots share it until it changes.
#[derive(Clone, Debug, Default)]
pub struct UsageByNode(Arc<HashMap<NodeName, Usage>>);

impl UsageByNode {
    pub fn of(&self, node: &NodeName) -> Usage {
        self.0.get(node).copied().unwrap_or_default()
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Replaces a pod's former state with its present one.
    pub(super) fn update(&mut self, former: Option<&Pod>, present: Option<&Pod>) {
        let share = |pod: &Pod| {
            Some((
                pod.node.clone().filter(|_| !pod.phase.is_finished())?,
                Size::of(&pod.needs.requests),
            ))
        };
        let (former, present) = (former.and_then(share), present.and_then(share));
        if former == present {
            return;
        }
        let all = Arc::make_mut(&mut self.0);
        for (sign, share) in [(-1, former), (1, present)] {
            let Some((node, size)) = share else { continue };
            let usage = all.entry(node.clone()).or_default();
            usage.pods += sign;
            usage.requested.cpu += i128::from(sign) * size.cpu;
            usage.requested.memory += i128::from(sign) * size.memory;
            if usage.pods == 0 {
                all.remove(&node);
            }
        }
    }
}
