//! Reads and writes Kubernetes objects of any kind, using API discovery to find each kind.

use async_trait::async_trait;
use kube::{
    Api, Client,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, Preconditions},
    core::gvk::{GroupVersion, ParseGroupVersionError},
    discovery::{self, Scope},
};
use serde_json::{Value, json};

use super::{Kube, Served, faults::Direction};
use crate::{
    cluster::{Apply, FIELD_MANAGER, ObjectKind, ObjectRef, Objects},
    fleet::{Fault, FaultKind},
    permit::Permit,
};

fn found<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        Err(kube::Error::Discovery(_)) => Ok(None),
        result => result.map(Some),
    }
}

fn api(client: Client, (resource, _): &Served, object: &ObjectRef) -> Api<DynamicObject> {
    match &object.namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, resource),
        None => Api::all_with(client, resource),
    }
}

impl Kube {
    /// Looks up a kind through discovery. A missing kind is not cached, because a CRD can add it at
    /// any time.
    async fn served(&self, kind: &ObjectKind) -> Result<Option<Served>, Fault> {
        if let Some(known) = self.kinds.lock().await.get(kind) {
            return Ok(Some(known.clone()));
        }
        let version: GroupVersion =
            kind.api_version.parse().map_err(|error: ParseGroupVersionError| {
                Fault::new(FaultKind::Rejected, error.to_string())
            })?;
        let request = |client: Client| async move {
            found(discovery::pinned_kind(&client, &version.with_kind(&kind.kind)).await)
        };
        let what = format!("discover {}", kind.api_version);
        let Some((resource, can)) = self.connection.call(Direction::Read, &what, request).await?
        else {
            return Ok(None);
        };
        let served = (resource, can.scope == Scope::Namespaced);
        self.kinds.lock().await.insert(kind.clone(), served.clone());
        Ok(Some(served))
    }

    /// If `direction` is [`Direction::Read`], the request is a dry run.
    async fn server_side_apply(
        &self,
        direction: Direction,
        object: &ObjectRef,
        body: &Value,
        how: Apply,
    ) -> Result<Value, Fault> {
        let served = self.served(&object.kind).await?.ok_or_else(|| not_served(&object.kind))?;
        let dry_run = direction == Direction::Read;
        let parameters =
            PatchParams { dry_run, force: how.force, ..PatchParams::apply(FIELD_MANAGER) }
                .validation_strict();
        let request = |client| async {
            api(client, &served, object).patch(&object.name, &parameters, &Patch::Apply(body)).await
        };
        Ok(json!(self.connection.call(direction, &format!("apply {object}"), request).await?))
    }

    /// If `direction` is [`Direction::Read`], the request is a dry run.
    async fn merge_patch(
        &self,
        direction: Direction,
        object: &ObjectRef,
        patch: &Value,
    ) -> Result<Value, Fault> {
        let served = self.served(&object.kind).await?.ok_or_else(|| not_served(&object.kind))?;
        let parameters =
            PatchParams { dry_run: direction == Direction::Read, ..PatchParams::default() };
        let request = |client| async {
            api(client, &served, object)
                .patch(&object.name, &parameters, &Patch::Merge(patch))
                .await
        };
        Ok(json!(self.connection.call(direction, &format!("patch {object}"), request).await?))
    }

    async fn served_in_any_version(&self, kind: &ObjectKind) -> Result<Option<Served>, Fault> {
        if let Some(served) = self.served(kind).await? {
            return Ok(Some(served));
        }
        self.preferred(kind.group(), &kind.kind).await
    }

    pub(super) async fn preferred(&self, group: &str, kind: &str) -> Result<Option<Served>, Fault> {
        let request = |client: Client| async move { found(discovery::group(&client, group).await) };
        let group = self.connection.call(Direction::Read, "discover API groups", request).await?;
        let served = group.and_then(|group| group.recommended_kind(kind));
        Ok(served.map(|(resource, can)| (resource, can.scope == Scope::Namespaced)))
    }
}

fn not_served(kind: &ObjectKind) -> Fault {
    Fault::new(
        FaultKind::NotFound,
        format!("the cluster has no {} in {}", kind.kind, kind.api_version),
    )
}

#[async_trait]
impl Objects for Kube {
    fn server(&self) -> String {
        self.connection.server.authority().map(ToString::to_string).unwrap_or_default()
    }

    async fn is_namespaced(&self, kind: &ObjectKind) -> Result<Option<bool>, Fault> {
        Ok(self.served(kind).await?.map(|(_, namespaced)| namespaced))
    }

    async fn get(&self, object: &ObjectRef) -> Result<Option<Value>, Fault> {
        let Some(served) = self.served_in_any_version(&object.kind).await? else { return Ok(None) };
        let request =
            |client| async { found(api(client, &served, object).get(&object.name).await) };
        let live = self.connection.call(Direction::Read, &format!("get {object}"), request).await?;
        Ok(live.map(|live| json!(live)))
    }

    async fn all(&self, kind: &ObjectKind) -> Result<Vec<Value>, Fault> {
        let (resource, _) = self.served(kind).await?.ok_or_else(|| not_served(kind))?;
        let request = |client| async {
            Api::<DynamicObject>::all_with(client, &resource).list(&ListParams::default()).await
        };
        let what = format!("list {}", resource.plural);
        let list = self.connection.call(Direction::Read, &what, request).await?;
        Ok(list.iter().map(|each| json!(each)).collect())
    }

    async fn dry_run(&self, object: &ObjectRef, body: &Value, how: Apply) -> Result<Value, Fault> {
        self.server_side_apply(Direction::Read, object, body, how).await
    }

    async fn apply(
        &self,
        permit: &Permit,
        object: &ObjectRef,
        body: &Value,
        how: Apply,
    ) -> Result<(), Fault> {
        permit.cover(self.server_side_apply(Direction::Change, object, body, how)).await.map(drop)
    }

    async fn dry_run_patch(&self, object: &ObjectRef, patch: &Value) -> Result<Value, Fault> {
        self.merge_patch(Direction::Read, object, patch).await
    }

    async fn patch(&self, permit: &Permit, object: &ObjectRef, patch: &Value) -> Result<(), Fault> {
        permit.cover(self.merge_patch(Direction::Change, object, patch)).await.map(drop)
    }

    async fn delete(&self, permit: &Permit, object: &ObjectRef, uid: &str) -> Result<(), Fault> {
        let Some(served) = self.served_in_any_version(&object.kind).await? else { return Ok(()) };
        let same = Preconditions { uid: Some(uid.to_owned()), resource_version: None };
        let parameters = DeleteParams::background().preconditions(same);
        let request = |client| async {
            found(api(client, &served, object).delete(&object.name, &parameters).await)
        };
        let what = format!("delete {object}");
        permit.cover(self.connection.call(Direction::Change, &what, request)).await.map(drop)
    }
}
