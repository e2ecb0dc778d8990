//! Reads and writes custom resources that have no namespace, as types that the caller chooses.

use k8s_openapi::api::core::v1::Event;
use kube::{
    Client, Resource,
    api::{
        ApiResource, DynamicObject, GetParams, ListParams, ObjectList, Patch, PatchParams,
        PostParams, Request,
    },
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Kube,
    changes::with_uid_precondition,
    convert,
    faults::Direction,
    watch::{PAGE, Query},
};
use crate::{
    cluster::FIELD_MANAGER,
    fleet::{Activity, Fault, FaultKind},
};

/// How much of each object a list returns.
#[derive(Clone, Copy)]
pub enum Detail {
    Whole,
    Metadata,
}

/// One kind of custom resource. Its writes must be made under a permit.
pub struct CustomApi<'a> {
    pub kube: &'a Kube,
    pub kind: &'a ApiResource,
}

impl CustomApi<'_> {
    fn request(&self) -> Request {
        Request::new(DynamicObject::url_path(self.kind, None))
    }

    async fn send<T: DeserializeOwned>(
        &self,
        direction: Direction,
        what: String,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<T, Fault> {
        let call = |client: Client| async move {
            client.request(request.map_err(kube::Error::BuildRequest)?).await
        };
        self.kube.connection.call(direction, &what, call).await
    }

    pub async fn list<T: Clone + DeserializeOwned>(&self, detail: Detail) -> Result<Vec<T>, Fault> {
        let (mut items, mut params) = (Vec::new(), ListParams::default().limit(PAGE));
        loop {
            let request = match detail {
                Detail::Whole => self.request().list(&params),
                Detail::Metadata => self.request().list_metadata(&params),
            };
            let what = format!("list {}", self.kind.plural);
            let page: ObjectList<T> = self.send(Direction::Read, what, request).await?;
            items.extend(page.items);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(items);
            }
        }
    }

    /// Fails unless objects of this kind can be listed.
    pub async fn probe(&self) -> Result<(), Fault> {
        let request = self.request().list_metadata(&ListParams::default().limit(1));
        self.send::<Value>(Direction::Read, format!("list {}", self.kind.plural), request)
            .await
            .map(drop)
    }

    pub async fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Fault> {
        let request = self.request().get(name, &GetParams::default());
        match self.send(Direction::Read, format!("get {} {name}", self.kind.kind), request).await {
            Err(fault) if fault.kind == FaultKind::NotFound => Ok(None),
            result => result.map(Some),
        }
    }

    pub async fn create(&self, object: &Value) -> Result<(), Fault> {
        self.post(Direction::Change, object).await
    }

    /// Fails if the API server would refuse to create the object. Changes nothing.
    pub async fn dry_run_create(&self, object: &Value) -> Result<(), Fault> {
        self.post(Direction::Read, object).await
    }

    async fn post(&self, direction: Direction, object: &Value) -> Result<(), Fault> {
        let params = PostParams {
            dry_run: direction == Direction::Read,
            field_manager: Some(FIELD_MANAGER.to_owned()),
        };
        let request = self.request().create(&params, object.to_string().into_bytes());
        self.send::<Value>(direction, format!("create a {}", self.kind.kind), request)
            .await
            .map(drop)
    }

    /// Applies a JSON merge patch.
    pub async fn patch(&self, name: &str, patch: &Value) -> Result<(), Fault> {
        let params =
            PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        let request = self.request().patch(name, &params, &Patch::Merge(patch));
        self.send::<Value>(Direction::Change, format!("patch {} {name}", self.kind.kind), request)
            .await
            .map(drop)
    }

    /// Deletes the object only if it still has this UID.
    pub async fn delete(&self, name: &str, uid: &str) -> Result<(), Fault> {
        let request = self.request().delete(name, &with_uid_precondition(uid));
        self.send::<Value>(Direction::Change, format!("delete {} {name}", self.kind.kind), request)
            .await
            .map(drop)
    }

    pub async fn allows(&self, verb: &str) -> Result<bool, Fault> {
        self.kube.allows(verb, &self.kind.group, &self.kind.plural, None).await
    }

    /// The Events about objects of this kind, each with the object's name.
    pub async fn events(&self) -> Result<Vec<(String, Activity)>, Fault> {
        let named = |event: Event| {
            (event.involved_object.name.clone().unwrap_or_default(), convert::event(event))
        };
        // The Events of an object with no namespace are in `default`.
        let filter =
            ListParams::default().fields(&format!("involvedObject.kind={}", self.kind.kind));
        let events = Query::namespaced(&self.kube.connection, "default", filter, named);
        events.list().await
    }
}

impl Kube {
    /// Finds the version in which the API server prefers to serve a kind. `None` if it has no such kind.
    pub async fn find_kind(&self, group: &str, kind: &str) -> Result<Option<ApiResource>, Fault> {
        Ok(self.preferred(group, kind).await?.map(|(resource, _)| resource))
    }
}
