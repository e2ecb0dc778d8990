//! Converts ARM errors to a `Fault` of the right kind.

use azure_core::error::ErrorKind;
use serde_json::Value;

use crate::cloud::json::{JsonFields, describe};
use crate::fleet::{Fault, FaultKind};

/// Error codes and phrases, in lower case, which show that an HTTP 409 is temporary: it lasts only
/// until another operation ends.
const TEMPORARY_CODES: [&str; 7] = [
    "anotheroperationinprogress",
    "conflict",
    "deploymentactive",
    "etagmismatch",
    "operationpreempted",
    "requestconflict",
    "retryableerror",
];
const TEMPORARY_PHRASES: [&str; 8] = [
    "another operation",
    "concurrent",
    "in progress",
    "in-progress",
    "inprogress",
    "marked for deletion",
    "provisioning state",
    "being deleted",
];

/// Returns true if an HTTP 409 is temporary. ARM also returns 409 for a request that can never
/// succeed, such as a change to an immutable property.
fn is_temporary(code: &str, words: &str) -> bool {
    let words = words.to_lowercase();
    code.is_empty()
        || TEMPORARY_CODES.contains(&&*code.to_lowercase())
        || TEMPORARY_PHRASES.iter().any(|phrase| words.contains(phrase))
}

pub fn of_answer(what: &str, status: u16, body: &Value, no_answer: FaultKind) -> Fault {
    let error = body.get("error").unwrap_or(body);
    let words = Some(describe(error)).filter(|words| !words.is_empty());
    let of_login = body.text("/error_description").and_then(|text| text.lines().next());
    let words = words.or(of_login.map(Into::into)).unwrap_or(format!("HTTP {status}"));
    let code = error.text("/code").unwrap_or_default();
    let kind = match status {
        401 => FaultKind::LoginExpired,
        403 => FaultKind::Denied,
        404 => FaultKind::NotFound,
        _ if words.contains("InstanceIdsListInstanceIdNotActiveVM") => FaultKind::NotFound,
        // This error has status 429, but it is not throttling: another operation holds a lock.
        _ if code == "RetryableErrorDueToAnotherOperation" => FaultKind::Conflict,
        429 => FaultKind::Throttled,
        409 if words.to_lowercase().contains("quota") || code == "ScopeLocked" => {
            FaultKind::Rejected
        }
        409 if is_temporary(code, &words) => FaultKind::Conflict,
        412 => FaultKind::Conflict,
        408 | 500.. => no_answer,
        _ => FaultKind::Rejected,
    };
    Fault::new(kind, format!("{what}: {words}"))
}

/// Handles the result of an optional read. A permanent failure becomes the inner error, which the
/// caller can show. Any other failure is the outer error, and fails the whole read.
pub fn optional<T>(result: Result<T, Fault>) -> Result<Result<T, String>, Fault> {
    match result {
        Err(fault)
            if matches!(
                fault.kind,
                FaultKind::Denied | FaultKind::NotFound | FaultKind::Rejected
            ) =>
        {
            Ok(Err(fault.to_string()))
        }
        result => result.map(Ok),
    }
}

/// Wraps a fault in the SDK's error type, so that `unwrap` can recover it after the SDK call.
pub fn wrap(fault: Fault) -> azure_core::Error {
    azure_core::Error::new(ErrorKind::Other, fault)
}

pub fn unwrap(error: azure_core::Error) -> Fault {
    let ours = error.downcast_ref::<Fault>().cloned();
    ours.unwrap_or_else(|| Fault::new(FaultKind::Rejected, error.to_string()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn answers_are_told_apart() {
        let kind = |status, code: &str, message: &str| {
            let body = json!({"error": {"code": code, "details": [{"message": message}]}});
            of_answer("call", status, &body, FaultKind::LostReply).kind
        };
        assert_eq!(
            kind(409, "OperationNotAllowed", "exceeds the Cores quota"),
            FaultKind::Rejected
        );
        assert_eq!(
            kind(409, "OperationNotAllowed", "an operation is in progress"),
            FaultKind::Conflict
        );
        assert_eq!(kind(409, "PropertyChangeNotAllowed", "not allowed"), FaultKind::Rejected);
        assert_eq!(kind(409, "OperationNotAllowed", "The size is too small"), FaultKind::Rejected);
        assert_eq!(kind(409, "OperationPreempted", ""), FaultKind::Conflict);
        assert_eq!(kind(429, "RetryableErrorDueToAnotherOperation", ""), FaultKind::Conflict);
        assert_eq!(kind(429, "TooManyRequests", ""), FaultKind::Throttled);
        assert_eq!(
            kind(400, "InvalidParameter", "InstanceIdsListInstanceIdNotActiveVM"),
            FaultKind::NotFound
        );
        assert_eq!(kind(503, "", ""), FaultKind::LostReply);
    }
}
