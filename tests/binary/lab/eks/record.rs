//! What the fake EKS knows, and what a test can script.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, OnceLock},
    time::Duration,
};

use serde_json::Value;

use super::super::{Cloud, Kube};

pub const OLD_RELEASE: &str = "1.33.5-20260901";
pub const NEW_RELEASE: &str = "1.33.10-20261001";
pub const NEXT_MINOR_RELEASE: &str = "1.34.1-20261001";

pub struct Eks {
    pub moto: Arc<Cloud>,
    pub origin: String,
    pub(super) kube: OnceLock<Kube>,
    state: Mutex<State>,
}

/// What becomes of the reply to a write that has taken effect.
#[derive(Clone, Copy)]
pub enum Loss {
    ServerError,
    NoReply,
}

#[derive(Default)]
pub struct State {
    pub cluster_version: &'static str,
    /// Each node group as `DescribeNodegroup` returns it. Its `desiredSize` does not follow the Auto Scaling group.
    pub groups: BTreeMap<String, Value>,
    /// Each node group's record for each version of EKS's own template.
    pub(super) history: BTreeMap<String, Vec<Value>>,
    pub(super) parameters: BTreeMap<String, String>,
    /// Each update, with the token that started it.
    pub updates: Vec<(String, Value)>,
    /// The body of each write that has arrived.
    pub writes: Vec<Value>,
    /// The last reply, for comparing with what the SDK reads from it.
    pub last_reply: Value,
    pub next_loss: Option<Loss>,
    /// While true, an update evicts nothing, and its deadline does not run.
    pub is_stalled: bool,
    /// Stands for EKS's 15 minutes.
    pub deadline: Duration,
    /// If true, the login has only the permissions for Auto Scaling groups.
    pub is_denied: bool,
}

impl Eks {
    pub(super) fn new(moto: Arc<Cloud>, origin: String) -> Self {
        let mut state = State {
            cluster_version: "1.33",
            deadline: Duration::from_secs(60),
            ..State::default()
        };
        state.publish("1.33", OLD_RELEASE);
        state.publish("1.34", NEXT_MINOR_RELEASE);
        Self { moto, origin, kube: OnceLock::new(), state: Mutex::new(state) }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl State {
    pub fn publish(&mut self, version: &str, release: &str) {
        let name = format!(
            "/aws/service/eks/optimized-ami/{version}/amazon-linux-2023/x86_64/standard/recommended/release_version"
        );
        self.parameters.insert(name, release.to_owned());
    }

    pub fn group(&mut self, name: &str) -> &mut Value {
        self.groups.get_mut(name).unwrap()
    }
}
