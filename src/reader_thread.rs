//! A separate thread for reading the whole fleet, and for parsing long lists of Kubernetes objects.
//!
//! Parsing thousands of machines takes hundreds of milliseconds. If a shared tokio worker did that,
//! no socket might be read meanwhile. Using one long-lived thread also keeps the memory for the
//! machines in one allocator arena.

use std::sync::LazyLock;

use tokio::{
    runtime::{Builder, Runtime},
    task::JoinSet,
};

use crate::fleet::{Fault, FaultKind};

static READER: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build());

/// Runs `read` on the reader thread. Dropping the returned future cancels the read.
pub async fn reader_thread<T: Send + 'static>(
    read: impl Future<Output = Result<T, Fault>> + Send + 'static,
) -> Result<T, Fault> {
    let unread = |why: &dyn ToString| Fault::new(FaultKind::Unreachable, why.to_string());
    let mut task = JoinSet::new();
    task.spawn_on(read, READER.as_ref().map_err(|error| unread(error))?.handle());
    task.join_all().await.pop().unwrap_or_else(|| Err(unread(&"the read was cancelled")))
}
