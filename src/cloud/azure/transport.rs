//! The HTTP transport for one Azure origin, which the SDK's requests also use. It checks the
//! destination, requires a permit for writes, and obeys `Retry-After`.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use async_trait::async_trait;
use azure_core::{HttpClient, Method, Request, Response, Url, headers::RETRY_AFTER};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

use super::faults;
use crate::{
    clock::Clock,
    fleet::{Fault, FaultKind, causes, root_cause},
    permit::{CONNECT_DEADLINE, Permit, REQUEST_DEADLINE},
    retry::{Backoff, Limit},
};

/// How many times a throttled read is retried.
const READ_RETRIES: usize = 3;
/// The longest `Retry-After` that a read waits for. With a longer one, the read fails at once.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
const LONGEST_RETRY_AFTER: u64 = 3600;

/// What requests other than GET do at this origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writes {
    /// They change resources, so each needs a `Permit`.
    ChangeResources,
    FetchTokens,
}

#[derive(Debug)]
pub struct Transport {
    pub origin: Url,
    writes: Writes,
    http: reqwest::Client,
    /// For each throttled method and path, when it may be sent again and the fault to return until
    /// then. Azure extends the wait if a request is repeated before its `Retry-After` has passed.
    throttled_calls: Mutex<BTreeMap<String, (Instant, Fault)>>,
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// Parses a URL, and checks that it is safe to send a secret to it. The error text has no subject:
/// the caller puts the name of the flag or variable before it.
pub fn trusted(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|error| format!("is not a URL ({error})"))?;
    match url.scheme() {
        _ if url.path() != "/" || !url.username().is_empty() || url.password().is_some() => {
            Err("must be a scheme and a host, with no path or user".to_owned())
        }
        "https" => Ok(url),
        "http" if is_loopback(&url) => Ok(url),
        _ => Err("must use https; plain http is allowed only for loopback addresses".to_owned()),
    }
}

/// Builds an HTTP client that follows no redirects, so that a token cannot be sent to another host.
/// With `is_direct`, it also uses no proxy.
pub fn client(is_direct: bool) -> Result<reqwest::Client, Fault> {
    let builder = reqwest::Client::builder()
        .connect_timeout(CONNECT_DEADLINE)
        .timeout(REQUEST_DEADLINE)
        .redirect(reqwest::redirect::Policy::none());
    let builder = if is_direct { builder.no_proxy() } else { builder };
    builder.build().map_err(|error| Fault::new(FaultKind::Unreachable, error.to_string()))
}

pub fn retry_after(headers: &azure_core::headers::Headers) -> Option<Duration> {
    let seconds: u64 = headers.get_optional_str(&RETRY_AFTER)?.trim().parse().ok()?;
    Some(Duration::from_secs(seconds.min(LONGEST_RETRY_AFTER)))
}

/// Returns true if the connection failed, which means that the request was certainly not sent.
fn never_connected(error: &azure_core::Error) -> bool {
    causes(error).any(|cause| cause.downcast_ref().is_some_and(reqwest::Error::is_connect))
}

impl Transport {
    pub fn new(origin: Url, writes: Writes) -> Result<Self, Fault> {
        Ok(Self {
            http: client(is_loopback(&origin))?,
            origin,
            writes,
            throttled_calls: Mutex::default(),
        })
    }

    /// Sends a request. A throttled read is retried, but a write never is. Any response that is not
    /// a success is returned as a fault.
    pub async fn send(&self, request: &Request) -> Result<Response, Fault> {
        let url = request.url();
        if url.origin() != self.origin.origin() {
            let (named, own) =
                (url.origin().ascii_serialization(), self.origin.origin().ascii_serialization());
            let why = format!(
                "Azure returned a URL on {named}, but rollcage sends its token only to {own}"
            );
            return Err(Fault::new(FaultKind::Rejected, why));
        }
        let is_read = *request.method() == Method::Get;
        let what = format!(
            "{} {}",
            request.method(),
            url.path().rsplit("/providers/").next().unwrap_or_default()
        );
        let call = || async {
            let throttle = self.throttled_calls.lock().await.get(&what).cloned();
            match throttle.filter(|(until, _)| *until > Instant::now()) {
                Some((until, _)) if is_read && until <= Instant::now() + LONGEST_WAIT => {
                    sleep_until(until).await
                }
                // Fail without sending or retrying, because Azure's `Retry-After` has not passed.
                Some((_, fault)) => return Ok(Err(fault)),
                None => {}
            }
            self.send_once(request, &what, is_read).await.map(Ok)
        };
        let limit = Limit::Retries(if is_read { READ_RETRIES } else { 0 });
        let is_throttled = |fault: &Fault| fault.kind == FaultKind::Throttled;
        Backoff::CALLS.retry(&Clock::Wall, limit, call, is_throttled).await?
    }

    async fn send_once(
        &self,
        request: &Request,
        what: &str,
        is_read: bool,
    ) -> Result<Response, Fault> {
        let no_answer = if is_read { FaultKind::Unreachable } else { FaultKind::LostReply };
        let mut request = request.clone();
        // ARM answers 411 to a POST that has no Content-Length header.
        if !is_read && request.body().is_empty() {
            request.insert_header("content-length", "0");
        }
        if !is_read && self.writes == Writes::ChangeResources {
            Permit::before_sending()
                .map_err(|fault| Fault::new(fault.kind, format!("{what}: {}", fault.message)))?;
        }
        let response = self.http.execute_request(&request).await.map_err(|error| {
            let kind = if never_connected(&error) { FaultKind::Unreachable } else { no_answer };
            let root = root_cause(&error);
            Fault::new(kind, format!("{what} at {}: {root}", self.origin.authority()))
        })?;
        tracing::debug!(what, status = %response.status());
        if response.status().is_success() {
            return Ok(response);
        }
        let (status, headers, body) = response.deconstruct();
        let body = body.json().await.unwrap_or_default();
        let mut fault = faults::of_answer(what, status.into(), &body, no_answer);
        let path: Vec<_> = request.url().path_segments().into_iter().flatten().collect();
        if fault.kind == FaultKind::Denied
            && matches!(path[..], ["subscriptions", _, "providers", ..])
        {
            fault.message += " (This read needs the watcher role on the subscription; assigning it on resource groups is not enough)";
        }
        let throttled = (fault.kind == FaultKind::Throttled).then_some(Duration::from_secs(1));
        if let Some(pause) =
            retry_after(&headers).filter(|_| fault.kind.is_transient()).or(throttled)
        {
            // The stored fault is returned for later calls that are not sent at all. It must not be
            // `LostReply`, which would mean that they may have taken effect.
            let kind =
                if fault.kind == FaultKind::LostReply { FaultKind::Throttled } else { fault.kind };
            let mut throttled_calls = self.throttled_calls.lock().await;
            throttled_calls.retain(|_, (until, _)| *until > Instant::now());
            throttled_calls
                .insert(what.to_owned(), (Instant::now() + pause, Fault { kind, ..fault.clone() }));
        }
        Err(fault)
    }
}

#[async_trait]
impl HttpClient for Transport {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<Response> {
        self.send(request).await.map_err(faults::wrap)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_for_loopback_only() {
        for good in [
            "https://management.usgovcloudapi.net",
            "http://127.0.0.1:80/",
            "http://[::1]:1",
            "http://localhost",
        ] {
            assert!(trusted(good).is_ok(), "{good}");
        }
        for bad in [
            "http://arm.example",
            "http://127.0.0.1.example",
            "https://arm.example/path",
            "arm.example",
            "https://a:b@arm.example",
        ] {
            assert!(trusted(bad).is_err(), "{bad}");
        }
    }
}
