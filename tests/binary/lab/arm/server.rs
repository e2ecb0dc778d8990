//! The HTTP side of the fake ARM: tokens, pagination, throttling and long-running operations.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use axum::{
    extract,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use super::super::observer::{is_announced, is_empty};
use super::{Arm, Operation, State, TOKEN};

const THROTTLE_EVERY: usize = 29;
const OPERATION_TAKES: Duration = Duration::from_millis(700);
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    /// The request's path, in lower case.
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub body: Value,
    pub if_match: Option<String>,
}

impl Call {
    pub fn is_write(&self) -> bool {
        self.method != "GET" && !self.path.ends_with("/whatif")
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tail = self.path.rsplit("/providers/").next().unwrap();
        write!(f, "{} {}", self.method, tail.splitn(3, '/').last().unwrap())?;
        if self.method == "PATCH" || tail.ends_with("manualupgrade") {
            write!(f, " {}", self.body)
        } else {
            Ok(())
        }
    }
}

pub enum Reply {
    Pass,
    Json(Value),
    List(Vec<Value>),
    Error(u16, &'static str, String),
    /// An empty 202, whose `Location` URL returns this body.
    Later(Value),
    /// A 202 that points to the operation with this number.
    Operation(usize),
    /// The call takes effect, and no answer ever comes.
    Lose,
    /// A 429 with this `Retry-After`.
    Throttle(Duration),
    /// The write takes effect after this long, even if its sender has gone. No answer ever comes.
    Late(Duration),
}

pub fn not_found() -> Reply {
    Reply::Error(404, "NotFound", "The entity was not found.".to_owned())
}

impl State {
    /// Starts an operation and returns its number. If `finish` is `None`, the caller must end it.
    pub(super) fn begin(&mut self, set: &str, finish: Option<super::Finish>) -> usize {
        let (now, set) = (Instant::now(), set.to_lowercase());
        let due = finish.as_ref().map(|_| now + OPERATION_TAKES);
        self.operations.push(Operation {
            set,
            due,
            finish,
            result: None,
            next_poll: now + RETRY_AFTER,
        });
        self.operations.len() - 1
    }

    pub(super) fn running_on(&self, set: &str) -> Option<usize> {
        self.operations
            .iter()
            .position(|each| each.result.is_none() && each.set.eq_ignore_ascii_case(set))
    }

    pub(super) fn end(&mut self, number: usize, status: &str, error: Value) {
        self.operations[number].result.get_or_insert(json!({"status": status, "error": error}));
    }

    pub(super) fn finish_operations(&mut self) {
        let is_due = |each: &Operation| {
            each.result.is_none() && each.due.is_some_and(|due| due <= Instant::now())
        };
        while let Some(number) = self.operations.iter().position(is_due).filter(|_| !self.stalled) {
            let (finish, set) = (
                self.operations[number].finish.take().unwrap(),
                self.operations[number].set.clone(),
            );
            match self.next_failure.take() {
                Some((status, error)) => {
                    self.end(number, status, error);
                    self.break_off(&set);
                }
                None => {
                    self.end(number, "Succeeded", Value::Null);
                    finish(self);
                }
            }
        }
    }
}

fn answer(status: u16, headers: &[(&'static str, &str)], body: &Value) -> Response {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let mut response = (StatusCode::from_u16(status).unwrap(), body).into_response();
    for (name, value) in headers.iter().chain(&[("content-type", "application/json")]) {
        response.headers_mut().insert(*name, value.parse().unwrap());
    }
    response
}

fn error(status: u16, headers: &[(&'static str, &str)], code: &str, message: &str) -> Response {
    answer(status, headers, &json!({"error": {"code": code, "message": message}}))
}

impl Arm {
    fn log_in(&self, form: &str) -> Response {
        let form: BTreeMap<_, _> = form_urlencoded::parse(form.as_bytes()).into_owned().collect();
        let proof = form.get("client_secret").or(form.get("client_assertion")).unwrap();
        self.state().logins.push(format!("{proof} for {}", form["scope"]));
        if !proof.starts_with("secret-of-") {
            return answer(
                401,
                &[],
                &json!({"error": "invalid_client", "error_description": "AADSTS7000215: Invalid client secret"}),
            );
        }
        // Each login gets its own token, so that the server can tell clients apart.
        let token = format!("{TOKEN}-{}", self.state().logins.len());
        answer(
            200,
            &[],
            &json!({"access_token": token, "token_type": "Bearer", "expires_in": 3599, "ext_expires_in": 3599}),
        )
    }

    /// Answers a poll. Odd-numbered operations use the `Location` style, and even-numbered ones use
    /// `Azure-AsyncOperation`.
    fn poll(&self, number: usize) -> Response {
        let mut state = self.state();
        // A process that takes over a stalled operation cannot know when it was last polled.
        let is_strict = !state.stalled
            && state.operations[number].due.is_some()
            && state.operations[number].result.is_none();
        let operation = &mut state.operations[number];
        let on_time = std::mem::replace(&mut operation.next_poll, Instant::now() + RETRY_AFTER)
            <= Instant::now() + RETRY_AFTER / 10;
        let (result, later) = (operation.result.clone(), [("retry-after", "1")]);
        state
            .observer
            .check(on_time || !is_strict, "an operation was polled before its Retry-After");
        match (result, number % 2) {
            (None, 0) => answer(200, &later, &json!({"status": "InProgress"})),
            (None, _) => answer(202, &later, &Value::Null),
            (Some(result), 0) => answer(200, &[], &result),
            (Some(result), _) if result["status"] == "Succeeded" => answer(200, &[], &Value::Null),
            (Some(result), _) => answer(409, &[], &json!({"error": result["error"]})),
        }
    }

    fn page(&self, uri: &Uri, call: &Call, items: &[Value]) -> Response {
        let skip = call.query.get("$skiptoken").map_or(0, |token| token.parse().unwrap());
        let page = self.page_size.load(std::sync::atomic::Ordering::Relaxed);
        let first = uri.to_string().split("&$skiptoken").next().unwrap().to_owned();
        let next = (items.len() > skip + page)
            .then(|| format!("{}{first}&$skiptoken={}", self.origin, skip + page));
        answer(
            200,
            &[],
            &json!({"value": items.iter().skip(skip).take(page).collect::<Vec<_>>(), "nextLink": next}),
        )
    }

    /// Returns true if this call is throttled. An early retry is refused only for the client that
    /// got the 429. Otherwise two clients that both obey `Retry-After` could keep extending each
    /// other's wait.
    fn throttles(&self, token: &str, call: &Call) -> bool {
        let (mut state, key) = (self.state(), format!("{token} {} {}", call.method, call.path));
        let early = state.embargoes.get(&key).is_some_and(|until| Instant::now() < *until);
        state.serial += 1;
        if early || (state.serial as usize).is_multiple_of(THROTTLE_EVERY) {
            state.embargoes.insert(key, Instant::now() + RETRY_AFTER * 9 / 10);
            return true;
        }
        false
    }

    /// Checks the invariants just before a write takes effect.
    async fn judge(&self, call: &Call) {
        let Some(kube) = self.kube.get().filter(|_| !self.state().observer.found.is_empty()) else {
            return;
        };
        let announced = is_announced(kube).await;
        self.state()
            .observer
            .check(announced, format!("{call} is not an open write in the cluster copy"));
        let victim = self.state().victim_of(call);
        if let Some(node) = victim {
            let empty = is_empty(kube, &node).await;
            self.state().observer.check(empty, format!("{call} destroys a workload"));
        }
    }

    fn route(self: &Arc<Self>, call: &Call) -> Reply {
        let (scope, rest) = call.path.split_once("/providers/").unwrap_or_default();
        let (place, parts) =
            (scope.split("/resourcegroups/").nth(1), rest.split('/').collect::<Vec<_>>());
        if !scope.starts_with(&format!("/subscriptions/{}", super::SUBSCRIPTION)) {
            return Reply::Error(
                404,
                "SubscriptionNotFound",
                "The subscription could not be found.".to_owned(),
            );
        }
        match (parts[0], call.query.get("api-version").map_or("", String::as_str)) {
            ("microsoft.compute", "2024-07-01") => self.state().compute(call, place, &parts[1..]),
            ("microsoft.compute", "2021-07-01") if parts[1] == "skus" => {
                super::deployments::sizes()
            }
            ("microsoft.resources", "2021-04-01") => self.state().deployments(call, &parts[1..]),
            ("microsoft.insights", "2015-04-01")
                if [
                    "eventTimestamp ge '",
                    "' and eventTimestamp le '",
                    "' and resourceGroupName eq '",
                ]
                .iter()
                .all(|part| call.query["$filter"].contains(part)) =>
            {
                let entry = |set: &str| {
                    let id = format!(
                        "{scope}/resourceGroups/any/providers/Microsoft.Compute/virtualMachineScaleSets/{set}/virtualMachines/1"
                    );
                    json!({"resourceId": id, "eventTimestamp": "2026-01-01T00:00:00.1234567Z", "caller": "autoscaler",
                        "status": {"value": "Failed"}, "operationName": {"localizedValue": "Restart"}})
                };
                Reply::List(vec![entry("nodes"), entry("other")])
            }
            ("microsoft.containerservice", "2024-09-01" | "2025-04-01") => {
                self.aks(call, place, &parts[1..])
            }
            _ => Reply::Error(400, "NoRegisteredProviderFound", format!("{call:?}")),
        }
    }
}

pub async fn serve(
    extract::State(arm): extract::State<Weak<Arm>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    let arm = arm.upgrade().unwrap();
    if uri.path().ends_with("/oauth2/v2.0/token") {
        return arm.log_in(&body);
    }
    let header = |name| headers.get(name).map(|value| value.to_str().unwrap().to_owned());
    let call = Call {
        method: method.to_string(),
        path: uri.path().to_lowercase(),
        query: form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
            .into_owned()
            .collect(),
        body: serde_json::from_str(&body).unwrap_or_default(),
        if_match: header("if-match"),
    };
    let token = header("authorization").unwrap_or_default();
    if !token.starts_with(&format!("Bearer {TOKEN}")) {
        return error(401, &[], "InvalidAuthenticationToken", "The access token is invalid.");
    } else if method == Method::POST && header("content-length").is_none() {
        return error(411, &[], "LengthRequired", "The request must have a content length.");
    } else if arm.throttles(&token, &call) {
        return error(429, &[("retry-after", "1")], "TooManyRequests", "Too many requests.");
    }
    let scripted = arm.state().script.as_mut().map_or(Reply::Pass, |script| script(&call));
    let (is_lost, mut reply) = (matches!(scripted, Reply::Lose), scripted);
    if matches!(reply, Reply::Pass | Reply::Lose) {
        if let Some((_, number)) = call.path.split_once("/lab-operations/") {
            return arm.poll(number.parse().unwrap());
        } else if let Some((_, number)) = call.path.split_once("/lab-results/") {
            return answer(200, &[], &arm.state().results[number.parse::<usize>().unwrap()]);
        } else if call.is_write() {
            arm.judge(&call).await;
        }
        reply = arm.route(&call);
    }
    if let Reply::Late(delay) = reply {
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            arm.judge(&call).await;
            arm.route(&call);
            arm.state().calls.push(call);
        });
        return std::future::pending().await;
    }
    arm.state().calls.push(call.clone());
    match reply {
        _ if is_lost => {
            drop(arm);
            std::future::pending().await
        }
        Reply::Json(body) => answer(200, &[], &body),
        Reply::Later(body) => {
            let mut state = arm.state();
            let url = format!("{}/lab-results/{}", arm.origin, state.results.len());
            state.results.push(body);
            answer(202, &[("location", &url)], &Value::Null)
        }
        Reply::List(items) => arm.page(&uri, &call, &items),
        Reply::Error(status, code, message) => error(status, &[], code, &message),
        Reply::Throttle(wait) => {
            let seconds = wait.as_secs().to_string();
            error(429, &[("retry-after", &seconds)], "TooManyRequests", "Too many requests.")
        }
        Reply::Operation(number) => {
            let signature = "S1gn-_".repeat(700);
            let url = format!(
                "{}/lab-operations/{number}?api-version=2024-07-01&s={signature}",
                arm.origin
            );
            let style = ["azure-asyncoperation", "location"][number % 2];
            answer(202, &[(style, &url), ("retry-after", "1")], &Value::Null)
        }
        Reply::Pass | Reply::Lose | Reply::Late(_) => unreachable!(),
    }
}
