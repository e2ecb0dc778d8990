//! A client for one subscription on Azure Resource Manager (ARM). Calls through the Compute SDK and
//! plain REST calls share the same transport and login.

use std::sync::Arc;

use azure_core::{
    Method, Request, Response, RetryOptions, StatusCode, TransportOptions, Url,
    headers::{AUTHORIZATION, Headers},
};
use serde_json::Value;

use super::{
    faults,
    login::Login,
    transport::{Transport, Writes},
};
use crate::cloud::{COMPUTE, json::JsonFields};
use crate::fleet::{Fault, FaultKind};

/// A list fails after this many pages, so that an endless chain of `nextLink`s cannot hang a read.
const MOST_PAGES: usize = 10_000;

pub struct Arm {
    pub subscription: String,
    pub compute: azure_mgmt_compute::Client,
    pub login: Arc<Login>,
    transport: Arc<Transport>,
    pub scope: String,
}

pub struct Answer {
    pub status: StatusCode,
    pub headers: Headers,
    /// `Value::Null` if the response has no body.
    pub body: Value,
}

impl Arm {
    pub fn new(endpoint: Url, login: Arc<Login>, subscription: String) -> Result<Self, Fault> {
        let scope = format!("{endpoint}.default");
        let transport = Arc::new(Transport::new(endpoint.clone(), Writes::ChangeResources)?);
        // The SDK's retries are turned off, because they would repeat writes.
        let compute = azure_mgmt_compute::Client::builder(login.clone())
            .endpoint(endpoint)
            .scopes(&[&scope])
            .retry(RetryOptions::none())
            .transport(TransportOptions::new(transport.clone()))
            .build()
            .map_err(faults::unwrap)?;
        Ok(Self { subscription, compute, login, transport, scope })
    }

    /// Returns the path of a provider's resources in `resource_group`, or in the whole subscription
    /// if that is `None`.
    pub fn path(&self, resource_group: Option<&str>, rest: &str) -> String {
        let group =
            resource_group.map(|name| format!("/resourceGroups/{name}")).unwrap_or_default();
        format!("/subscriptions/{}{group}/providers/{rest}", self.subscription)
    }

    pub fn url(&self, path: &str, api_version: &str) -> Url {
        let mut url = self.transport.origin.clone();
        url.set_path(path);
        url.query_pairs_mut().append_pair("api-version", api_version);
        url
    }

    /// Returns the URL of a Compute resource or collection, such as `virtualMachines`.
    pub fn compute_url(&self, resource_group: Option<&str>, rest: &str) -> Url {
        self.url(&self.path(resource_group, &format!("Microsoft.Compute/{rest}")), COMPUTE)
    }

    /// Parses a URL that ARM has returned. The transport refuses to use it if it is on another
    /// host.
    pub fn link(&self, text: &str) -> Result<Url, Fault> {
        self.transport.origin.join(text).map_err(|error| {
            Fault::new(FaultKind::Rejected, format!("Azure sent an invalid link: {error}"))
        })
    }

    pub async fn send(&self, mut request: Request) -> Result<Answer, Fault> {
        let token = self.login.token(&self.scope).await?;
        request.insert_header(AUTHORIZATION, format!("Bearer {}", token.token.secret()));
        let is_read = *request.method() == Method::Get;
        self.receive(self.transport.send(&request).await, is_read).await
    }

    /// Reads the response from an SDK call's `send()`. Always use `send()`: awaiting the SDK call
    /// directly would repeat the write.
    pub async fn sent(
        &self,
        result: azure_core::Result<impl Into<Response>>,
        is_read: bool,
    ) -> Result<Answer, Fault> {
        self.receive(result.map(Into::into).map_err(faults::unwrap), is_read).await
    }

    async fn receive(
        &self,
        result: Result<Response, Fault>,
        is_read: bool,
    ) -> Result<Answer, Fault> {
        if result.as_ref().is_err_and(|fault| fault.kind == FaultKind::LoginExpired) {
            self.login.forget().await;
        }
        let (status, headers, body) = result?.deconstruct();
        let body = match body.collect().await.ok() {
            Some(bytes) if bytes.is_empty() => Some(Value::Null),
            bytes => bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()),
        };
        // A write succeeds even if its body is unreadable, because the headers show that it was
        // accepted.
        let body = body.or((!is_read).then_some(Value::Null)).ok_or_else(|| {
            Fault::new(FaultKind::Unreachable, "Azure's response is incomplete or is not JSON")
        })?;
        Ok(Answer { status, headers, body })
    }

    pub async fn get(&self, url: Url) -> Result<Value, Fault> {
        Ok(self.send(Request::new(url, Method::Get)).await?.body)
    }

    pub async fn write(
        &self,
        method: Method,
        url: Url,
        body: Option<&Value>,
        etag: Option<&str>,
    ) -> Result<Answer, Fault> {
        let mut request = Request::new(url, method);
        if let Some(body) = body {
            request.insert_header("content-type", "application/json");
            request.set_body(body.to_string());
        }
        if let Some(etag) = etag {
            request.insert_header("if-match", etag.to_owned());
        }
        self.send(request).await
    }

    /// Reads every page of a list. A page with no `value` array is an error, so that a broken
    /// response is not mistaken for an empty list.
    pub async fn list(&self, mut url: Url) -> Result<Vec<Value>, Fault> {
        let (path, mut items) = (url.path().to_owned(), Vec::new());
        for _ in 0..MOST_PAGES {
            let mut page = self.get(url).await?;
            let Some(Value::Array(values)) = page.get_mut("value").map(Value::take) else { break };
            items.extend(values);
            match page.text("/nextLink") {
                Some(next) => url = self.link(next)?,
                None => return Ok(items),
            }
        }
        Err(Fault::new(
            FaultKind::Unreachable,
            format!("GET {path}: the response is not a complete list"),
        ))
    }
}
