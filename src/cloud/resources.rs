//! The port to Azure resources by ID, for the steps of a plan.

use async_trait::async_trait;
use serde_json::Value;

use crate::{
    fleet::{Fault, Operation, Poll},
    roll::Change,
};

#[derive(Clone, Debug)]
pub struct Resource {
    pub id: String,
    pub api_version: &'static str,
}

#[derive(Clone, Copy, Debug)]
pub enum Verb {
    Put,
}

#[async_trait]
pub trait Resources: Send + Sync {
    /// `None` if there is no such resource.
    async fn read(&self, resource: &Resource) -> Result<Option<Value>, Fault>;

    /// Sends the write once.
    async fn send(
        &self,
        verb: Verb,
        resource: &Resource,
        body: Option<&Value>,
        etag: Option<&str>,
    ) -> Result<(Change, Value), Fault>;

    /// Also returns the body, which is the result of some operations.
    async fn follow(&self, operation: &Operation) -> Result<(Poll, Value), Fault>;
}
