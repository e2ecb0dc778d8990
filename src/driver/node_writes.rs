//! The writes to Nodes that a person makes with their own rights, outside any roll.

use std::sync::Arc;

use futures::{StreamExt, stream};
use jiff::SignedDuration;

use crate::{
    clock::Clock,
    cluster::{CONCURRENT_READS, Cluster},
    fleet::{Fault, NodeRef, Person},
    permit::Permit,
    roll::{Change, ClusterChange},
};

const SEND_WITHIN: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone)]
pub struct NodeWriter {
    pub cluster: Arc<dyn Cluster>,
    pub clock: Clock,
}

impl NodeWriter {
    /// The user as the API server knows them, or else as this computer does.
    pub async fn person(&self, local: &Person) -> Person {
        self.cluster.identify().await.unwrap_or(local.clone())
    }

    /// Makes one change to each Node, and returns the results in the same order.
    pub async fn change_each(
        &self,
        nodes: &[NodeRef],
        change: impl Fn(NodeRef) -> ClusterChange,
    ) -> Vec<Result<Change, Fault>> {
        let write = async |change: ClusterChange| {
            let permit = Permit::new(self.clock.clone(), self.clock.now() + SEND_WITHIN);
            self.cluster.change(&permit, &change).await
        };
        let writes: Vec<_> = nodes.iter().cloned().map(change).map(write).collect();
        stream::iter(writes).buffered(CONCURRENT_READS).collect().await
    }

    /// Cordons the Nodes so that no roll uncordons them, or uncordons them if `by` is `None`.
    pub async fn set_cordon(
        &self,
        nodes: &[NodeRef],
        by: Option<&Person>,
    ) -> Vec<Result<Change, Fault>> {
        let change = |node| match by {
            Some(by) => ClusterChange::Cordon { node, by: by.clone() },
            None => ClusterChange::Uncordon { node },
        };
        self.change_each(nodes, change).await
    }
}
