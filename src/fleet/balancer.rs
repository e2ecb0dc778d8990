//! The load balancers that a group's machines are registered with.

use std::{collections::BTreeMap, fmt};

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::InstanceId;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Balancer {
    Classic(String),
    TargetGroup(String),
}

impl fmt::Display for Balancer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Classic(name) => write!(f, "load balancer {name}"),
            Self::TargetGroup(arn) => {
                write!(f, "target group {}", arn.split('/').nth(1).unwrap_or(arn))
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct BalancerHealth {
    pub balancer: Balancer,
    /// How long a deregistered target keeps its connections. `None` if that could not be read.
    pub draining_time: Option<SignedDuration>,
    pub targets: BTreeMap<InstanceId, TargetState>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetState {
    Healthy,
    Unhealthy,
    Draining,
}
