//! ARM's long-running operations: finds the URL to poll, and interprets the response to a poll.

use azure_core::{Method, Request, StatusCode, Url, headers::HeaderName};
use jiff::SignedDuration;
use serde_json::Value;

use super::{
    arm::{Answer, Arm},
    transport::retry_after,
};
use crate::cloud::json::{FAILED_STATES, JsonFields, STATE, describe};
use crate::{
    fleet::{Fault, FaultKind, Operation, OperationEnd, Poll, PollStyle},
    roll::Change,
};

impl Answer {
    fn header(&self, name: &'static str) -> Option<String> {
        self.headers.get_optional_string(&HeaderName::from_static(name))
    }

    fn operation(&self, url: String, style: PollStyle) -> Operation {
        let pause =
            retry_after(&self.headers).and_then(|pause| SignedDuration::try_from(pause).ok());
        Operation { url, style, retry_after: pause.unwrap_or_default() }
    }

    /// Returns whether a write has finished or has started an operation. If the response names no
    /// URL to poll, `resource` itself is polled.
    pub fn into_change(self, resource: &Url) -> Change {
        let status = self.header("azure-asyncoperation").map(|url| (url, PollStyle::Status));
        let location = self.header("location").map(|url| (url, PollStyle::Location));
        let unfinished = self.body.is_provisioning()
            || self.body.has_failed()
            || self.status == StatusCode::Accepted;
        let own = unfinished.then(|| (resource.to_string(), PollStyle::Resource));
        status
            .or(location)
            .or(own)
            .map_or(Change::Made, |(url, style)| Change::Begun(self.operation(url, style)))
    }
}

fn failure(state: &str, error: &Value) -> OperationEnd {
    let words = Some(describe(error)).filter(|words| !words.is_empty());
    match words.unwrap_or(format!("the operation ended as {state}, with no message")) {
        words if words.contains("OperationPreempted") => OperationEnd::Preempted,
        words => OperationEnd::Failed(Fault::new(FaultKind::Rejected, words)),
    }
}

impl Arm {
    /// Polls an operation once. Also returns the response body, which holds the result of some
    /// operations.
    pub async fn poll(&self, operation: &Operation) -> Result<(Poll, Value), Fault> {
        let ended = |end| Ok((Poll::Ended(end), Value::Null));
        let answer = match self.link(&operation.url) {
            Ok(url) if url.origin() == self.url("", "").origin() => {
                self.send(Request::new(url, Method::Get)).await
            }
            // The URL is invalid or on another host, where the token must not be sent. The caller
            // has to read the resource to learn the result.
            _ => return ended(OperationEnd::Forgotten),
        };
        let answer = match answer {
            Ok(answer) => answer,
            Err(fault) if fault.kind == FaultKind::NotFound => {
                return ended(OperationEnd::Forgotten);
            }
            Err(fault) if fault.message.contains("OperationPreempted") => {
                return ended(OperationEnd::Preempted);
            }
            // When an operation fails, its `Location` URL returns that failure as an HTTP error.
            Err(fault)
                if operation.style == PollStyle::Location
                    && matches!(fault.kind, FaultKind::Rejected | FaultKind::Conflict) =>
            {
                return ended(OperationEnd::Failed(fault));
            }
            Err(fault) => return Err(fault),
        };
        let body = &answer.body;
        let has_failed = FAILED_STATES.iter().any(|word| body.has_word("/status", word));
        let end = match operation.style {
            PollStyle::Status | PollStyle::Location if has_failed => {
                Some(failure(body.text("/status").unwrap_or_default(), &body["error"]))
            }
            PollStyle::Status => {
                body.has_word("/status", "Succeeded").then_some(OperationEnd::Succeeded)
            }
            PollStyle::Location => {
                (answer.status != StatusCode::Accepted).then_some(OperationEnd::Succeeded)
            }
            PollStyle::Resource if body.has_failed() => {
                Some(failure(body.text(STATE).unwrap_or_default(), &body["properties"]["error"]))
            }
            PollStyle::Resource => (!body.is_provisioning()).then_some(OperationEnd::Succeeded),
        };
        let moved = answer.header("location").filter(|_| operation.style == PollStyle::Location);
        let next = answer.operation(moved.unwrap_or(operation.url.clone()), operation.style);
        Ok((end.map_or(Poll::Running(next), Poll::Ended), answer.body))
    }
}
