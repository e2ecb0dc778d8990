//! Telling ARM's failures apart.

use azure_core::error::ErrorKind;
use serde_json::Value;

use crate::cloud::json::{Lenient, describe};
use crate::fleet::{Fault, FaultKind};

/// Codes and phrases, in lower case, of the 409s that end when another operation does.
const PASSING_CODES: [&str; 7] = [
    "anotheroperationinprogress",
    "conflict",
    "deploymentactive",
    "etagmismatch",
    "operationpreempted",
    "requestconflict",
    "retryableerror",
];
const PASSING_PHRASES: [&str; 8] = [
    "another operation",
    "concurrent",
    "in progress",
    "in-progress",
    "inprogress",
    "marked for deletion",
    "provisioning state",
    "being deleted",
];

/// ARM also answers 409 to a request that can never succeed, such as a change of a fixed property.
fn is_passing(code: &str, words: &str) -> bool {
    let words = words.to_lowercase();
    code.is_empty()
        || PASSING_CODES.contains(&&*code.to_lowercase())
        || PASSING_PHRASES.iter().any(|phrase| words.contains(phrase))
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
        // A lock that another operation holds, though it comes as a 429.
        _ if code == "RetryableErrorDueToAnotherOperation" => FaultKind::Conflict,
        429 => FaultKind::Throttled,
        409 if words.to_lowercase().contains("quota") || code == "ScopeLocked" => {
            FaultKind::Rejected
        }
        409 if is_passing(code, &words) => FaultKind::Conflict,
        412 => FaultKind::Conflict,
        408 | 500.. => no_answer,
        _ => FaultKind::Rejected,
    };
    Fault::new(kind, format!("{what}: {words}"))
}

/// Carries a fault through the SDK's pipeline.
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
