//! Converts Kubernetes API errors to a `Fault` of the right kind.

use kube::{client::AuthError, core::Status};

use crate::fleet::{Fault, FaultKind, causes, is_refused_connection, root_cause};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read,
    /// A write to rollcage's own Lease or ConfigMaps. It needs no permit: writes to the Lease and
    /// the journal carry a resourceVersion, so the API server refuses those of a former driver.
    StateWrite,
    /// A write to any other object. It needs a permit.
    Change,
    /// An eviction. It needs a permit too.
    Eviction,
}

impl Direction {
    pub fn no_answer(self) -> FaultKind {
        if self == Self::Read { FaultKind::Unreachable } else { FaultKind::LostReply }
    }
}

pub fn classify(error: &kube::Error, direction: Direction, what: &str) -> Fault {
    let kind = match error {
        kube::Error::Api(status) => of_status(status, direction),
        _ if auth_error(error).is_some() => FaultKind::LoginExpired,
        _ if is_refused_connection(error) => FaultKind::Unreachable,
        _ => direction.no_answer(),
    };
    Fault::new(kind, format!("{what}: {}", describe(error)))
}

fn of_status(status: &Status, direction: Direction) -> FaultKind {
    let caused_by = |reason| {
        status
            .details
            .iter()
            .flat_map(|details| &details.causes)
            .any(|cause| cause.reason == reason)
    };
    // A webhook chooses its own status code, so only the API server's wording shows a denial.
    let says = |words| status.message.contains(words);
    let is_denied = (says("admission webhook") && says("denied the request"))
        || (says("ValidatingAdmissionPolicy") && says("denied request"));
    match status.code {
        _ if direction == Direction::Eviction && (is_denied || says("failed calling webhook")) => {
            FaultKind::Admission
        }
        ..429 | 430.. if is_denied => FaultKind::Rejected,
        401 => FaultKind::LoginExpired,
        // The namespace is being deleted, which will remove the pod anyway.
        403 if caused_by("NamespaceTerminating") => FaultKind::Conflict,
        403 => FaultKind::Denied,
        404 => FaultKind::NotFound,
        409 => FaultKind::Conflict,
        410 => FaultKind::BrokenWatch,
        429 if caused_by("DisruptionBudget") || status.message.contains("disruption budget") => {
            FaultKind::Budget
        }
        429 => FaultKind::Throttled,
        500 if status.message.contains("more than one PodDisruptionBudget") => FaultKind::Rejected,
        408 | 500.. => direction.no_answer(),
        _ => FaultKind::Rejected,
    }
}

fn auth_error(error: &kube::Error) -> Option<&AuthError> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

pub fn describe(error: &kube::Error) -> String {
    match (error, auth_error(error)) {
        (kube::Error::Api(status), _) => status.message.trim().to_owned(),
        // Quote only standard error, because a plugin's standard output contains the credential.
        (_, Some(AuthError::AuthExecRun { cmd, out })) => {
            format!(
                "the credential plugin {cmd} failed: {}",
                String::from_utf8_lossy(&out.stderr).trim()
            )
        }
        (_, Some(AuthError::AuthExecParse(_))) => {
            "the credential plugin printed no valid credential".to_owned()
        }
        (_, Some(other)) => other.to_string(),
        _ => root_cause(error),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn statuses_are_told_apart() {
        let kind = |code: u16, message: &str, cause: &str| {
            let status = json!({"code": code, "message": message, "details": {"causes": [{"reason": cause}]}});
            of_status(&serde_json::from_value(status).unwrap(), Direction::StateWrite)
        };
        assert_eq!(kind(429, "", "DisruptionBudget"), FaultKind::Budget);
        assert_eq!(kind(429, "too many requests", ""), FaultKind::Throttled);
        assert_eq!(kind(403, "", "NamespaceTerminating"), FaultKind::Conflict);
        assert_eq!(kind(403, "User \"a\" cannot create resource", ""), FaultKind::Denied);
        assert_eq!(
            kind(403, "admission webhook \"w\" denied the request", ""),
            FaultKind::Rejected
        );
        assert_eq!(
            kind(500, "has more than one PodDisruptionBudget, which", ""),
            FaultKind::Rejected
        );
        assert_eq!(kind(500, "etcdserver: request timed out", ""), FaultKind::LostReply);
        assert_eq!(kind(401, "Unauthorized", ""), FaultKind::LoginExpired);
    }

    #[test]
    fn a_webhook_that_denies_an_eviction_is_recognised_by_any_status_code() {
        for code in [400, 401, 403, 404, 409, 429, 500] {
            let status = json!({"code": code, "message": "admission webhook \"w\" denied the request: later"});
            let status = serde_json::from_value(status).unwrap();
            assert_eq!(of_status(&status, Direction::Eviction), FaultKind::Admission, "{code}");
        }
    }
}
