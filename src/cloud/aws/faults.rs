//! Converts AWS errors to a `Fault` of the right kind.

use std::error::Error;

use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};

use crate::fleet::{Fault, FaultKind, causes, is_refused_connection, root_cause};

/// Converts the error of a read, for use with `map_err`. `action` is the IAM name of the call.
pub fn reading<E: ProvideErrorMetadata + Error + 'static>(
    action: &'static str,
) -> impl Fn(SdkError<E>) -> Fault {
    move |error| classify(action, &error, FaultKind::Unreachable)
}

/// Converts the error of a write, for use with `map_err`. A write that got no reply may still have
/// taken effect, so it is reported as `LostReply`.
pub fn writing<E: ProvideErrorMetadata + Error + 'static>(
    action: &'static str,
) -> impl Fn(SdkError<E>) -> Fault {
    move |error| classify(action, &error, FaultKind::LostReply)
}

fn classify<E: ProvideErrorMetadata + Error + 'static>(
    action: &str,
    error: &SdkError<E>,
    no_answer: FaultKind,
) -> Fault {
    // A `Fault` among the causes means that the permit check stopped the request.
    if let Some(fault) = causes(error).find_map(|cause| cause.downcast_ref::<Fault>()) {
        return Fault::new(fault.kind, format!("{action}: {}", fault.message));
    }
    if let Some(code) = error.code() {
        let message = error.message().unwrap_or_default();
        let status = error.raw_response().map_or(0, |response| response.status().as_u16());
        let kind = of_code(code, message).unwrap_or(if status >= 500 {
            no_answer
        } else {
            FaultKind::Rejected
        });
        return Fault::new(kind, format!("{action}: {code}: {message}"));
    }
    let about_login = |cause: &(dyn Error + 'static)| {
        let text = cause.to_string().to_lowercase();
        text.contains("credential") || text.contains("identity")
    };
    let root = root_cause(error);
    let root = root.lines().next().unwrap_or_default();
    match error.raw_response().map(|response| response.status().as_u16()) {
        // The credentials could not be fetched, which does not show that the login has expired.
        None if causes(error).any(about_login)
            && (is_refused_connection(error) || root.contains("timed out")) =>
        {
            Fault::new(
                FaultKind::Unreachable,
                format!("{action}: the source of the AWS credentials did not answer ({root})"),
            )
        }
        None if causes(error).any(about_login) => Fault::new(
            FaultKind::LoginExpired,
            format!("{action}: no usable AWS credentials ({root})"),
        ),
        None if is_refused_connection(error) => {
            Fault::new(FaultKind::Unreachable, format!("{action}: {root}"))
        }
        Some(429) => Fault::new(FaultKind::Throttled, format!("{action}: HTTP 429")),
        Some(403) => Fault::new(FaultKind::Denied, format!("{action}: HTTP 403")),
        _ => Fault::new(no_answer, format!("{action}: {root}")),
    }
}

fn of_code(code: &str, message: &str) -> Option<FaultKind> {
    Some(match code {
        "Throttling"
        | "ThrottlingException"
        | "RequestLimitExceeded"
        | "TooManyRequestsException" => FaultKind::Throttled,
        "ExpiredToken"
        | "ExpiredTokenException"
        | "RequestExpired"
        | "InvalidClientTokenId"
        | "AuthFailure"
        | "SignatureDoesNotMatch"
        | "UnrecognizedClientException" => FaultKind::LoginExpired,
        "AccessDenied" | "AccessDeniedException" | "UnauthorizedOperation" => FaultKind::Denied,
        "ResourceContention"
        | "ScalingActivityInProgress"
        | "ResourceInUse"
        | "ResourceInUseException" => FaultKind::Conflict,
        "ValidationError"
            if message.contains("No managed instance found") || message.contains("not found") =>
        {
            FaultKind::NotFound
        }
        "InvalidTarget" | "InvalidInstance" => FaultKind::NotFound,
        _ if code.contains("NotFound") => FaultKind::NotFound,
        _ => return None,
    })
}
