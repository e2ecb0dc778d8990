//! The interface through which plan steps read and write Azure resources by ID.

use async_trait::async_trait;
use serde_json::Value;

use crate::{
    fleet::{Fault, Operation, Poll},
    permit::Permit,
    roll::Change,
};

#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "azure"), allow(dead_code, reason = "only the adapter reads it"))]
pub struct Resource {
    pub id: String,
    pub api_version: &'static str,
}

impl Resource {
    pub fn child(&self, rest: &str) -> Self {
        Self { id: format!("{}/{rest}", self.id), ..*self }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Verb {
    Put,
    Patch,
    Post,
}

#[async_trait]
pub trait Resources: Send + Sync {
    fn subscription(&self) -> &str;

    async fn read_all(&self, collection: &Resource) -> Result<Vec<Value>, Fault>;

    /// Reads the details of a machine size. Returns `None` if the region does not offer that size.
    async fn size(&self, location: &str, name: &str) -> Result<Option<Value>, Fault>;

    /// Returns `None` if the resource does not exist.
    async fn read(&self, resource: &Resource) -> Result<Option<Value>, Fault>;

    /// Sends the write once, with no retry.
    async fn send(
        &self,
        permit: &Permit,
        verb: Verb,
        resource: &Resource,
        body: Option<&Value>,
        etag: Option<&str>,
    ) -> Result<(Change, Value), Fault>;

    /// Polls an operation once. Also returns the response body, which holds the result of some
    /// operations.
    async fn follow(&self, operation: &Operation) -> Result<(Poll, Value), Fault>;
}

/// The tag, in lower case, that AKS puts on the scale sets and machines of its pools.
pub const AKS_POOL_TAG: &str = "aks-managed-poolname";
/// The AKS API version that the backends and the plan steps use.
pub const AKS: &str = "2024-09-01";
/// The Compute API version that the backends and the plan steps use.
pub const COMPUTE: &str = "2024-07-01";
