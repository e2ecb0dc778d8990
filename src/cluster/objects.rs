//! The interface through which plan steps read and write Kubernetes objects of any kind.

use std::fmt;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{fleet::Fault, permit::Permit};

/// The field manager name that rollcage uses for server-side apply.
pub const FIELD_MANAGER: &str = "rollcage";

#[async_trait]
pub trait Objects: Send + Sync {
    /// The API server's address.
    fn server(&self) -> String;

    /// Returns `None` if the server does not serve that kind.
    async fn is_namespaced(&self, kind: &ObjectKind) -> Result<Option<bool>, Fault>;

    /// Reads an object. If its API version is no longer served, a version that is served is used.
    async fn get(&self, object: &ObjectRef) -> Result<Option<Value>, Fault>;

    async fn all(&self, kind: &ObjectKind) -> Result<Vec<Value>, Fault>;

    /// Returns the object as [`Self::apply`] would store it. Changes nothing.
    async fn dry_run(&self, object: &ObjectRef, body: &Value, how: Apply) -> Result<Value, Fault>;

    /// Applies `body` with server-side apply.
    async fn apply(
        &self,
        permit: &Permit,
        object: &ObjectRef,
        body: &Value,
        how: Apply,
    ) -> Result<(), Fault>;

    /// Returns the object as [`Self::patch`] would store it. Changes nothing.
    async fn dry_run_patch(&self, object: &ObjectRef, patch: &Value) -> Result<Value, Fault>;

    /// Applies a JSON merge patch.
    async fn patch(&self, permit: &Permit, object: &ObjectRef, patch: &Value) -> Result<(), Fault>;

    /// Deletes the object only if it still has this UID.
    async fn delete(&self, permit: &Permit, object: &ObjectRef, uid: &str) -> Result<(), Fault>;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Apply {
    /// Take ownership of fields that another field manager owns.
    pub force: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectKind {
    pub api_version: String,
    pub kind: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectRef {
    #[serde(flatten)]
    pub kind: ObjectKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
}

impl ObjectKind {
    pub fn new(api_version: &str, kind: &str) -> Self {
        Self { api_version: api_version.to_owned(), kind: kind.to_owned() }
    }

    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.group() == group && self.kind == kind
    }
}

impl ObjectRef {
    /// Returns a key for the object that is the same in every API version of its kind.
    pub fn identity(&self) -> (&str, &str, Option<&str>, &str) {
        (self.kind.group(), &self.kind.kind, self.namespace.as_deref(), &self.name)
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = self.namespace.as_ref().map(|name| format!("{name}/")).unwrap_or_default();
        write!(f, "{} {namespace}{}", self.kind.kind, self.name)
    }
}
