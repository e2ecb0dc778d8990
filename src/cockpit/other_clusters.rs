//! Reads the other clusters while their overview is open.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::{task::JoinSet, time::sleep};

use super::roll::clusters::ClusterList;
use crate::driver::ClusterSummary;

const READ_AGAIN_AFTER: Duration = Duration::from_secs(30);

/// The clusters that the cockpit can show and switch to, by their kube contexts.
#[async_trait]
pub trait OtherClusters: Send + Sync {
    fn names(&self) -> Result<Vec<String>, String>;

    /// Other names for some of the contexts.
    fn aliases(&self) -> BTreeMap<String, String>;

    /// It must end by itself if the cluster does not answer.
    async fn summary(&self, context: &str) -> Result<ClusterSummary, String>;
}

pub struct Switching {
    pub clusters: Arc<dyn OtherClusters>,
    pub current: Option<String>,
    /// Shown until the user dismisses it, such as why the last switch failed.
    pub warning: Option<String>,
}

pub(super) type Read = (String, Result<ClusterSummary, String>);

/// Each cluster has its own task, so that a slow one delays no other.
pub(super) struct Reader {
    clusters: Arc<dyn OtherClusters>,
    tasks: JoinSet<Read>,
    is_reading: bool,
}

impl Reader {
    pub fn new(clusters: Arc<dyn OtherClusters>) -> Self {
        Self { clusters, tasks: JoinSet::new(), is_reading: false }
    }

    /// Starts reading when the overview opens, and stops when it closes.
    pub fn follow(&mut self, list: &mut ClusterList, is_open: bool) {
        if !is_open {
            (self.tasks, self.is_reading) = (JoinSet::new(), false);
        } else if !std::mem::replace(&mut self.is_reading, true) {
            *list = ClusterList::new(
                self.clusters.names(),
                self.clusters.aliases(),
                list.current.take(),
            );
            list.rows.iter().for_each(|row| self.read(row.context.clone(), Duration::ZERO));
        }
    }

    fn read(&mut self, context: String, delay: Duration) {
        let clusters = self.clusters.clone();

        self.tasks.spawn(async move {
            sleep(delay).await;
            let summary = clusters.summary(&context).await;
            (context, summary)
        });
    }

    pub async fn next(&mut self) -> Read {
        match self.tasks.join_next().await {
            Some(Ok(read)) => read,
            _ => std::future::pending().await,
        }
    }

    pub fn show(&mut self, (context, summary): Read, list: &mut ClusterList) {
        if let Some(row) = list.rows.iter_mut().find(|row| row.context == context) {
            // A failed login may open a browser, so it is not repeated unasked.
            if row.summary.insert(summary).is_ok() {
                self.read(context, READ_AGAIN_AFTER);
            }
        }
    }
}
