//! Waiting on Azure: reads that outlast a passing fault, and operations followed to their end.

use jiff::SignedDuration;
use serde_json::Value;

use crate::{
    cloud::{
        Resource, Resources,
        json::{Lenient, STATE},
    },
    fleet::{Fault, FaultKind, Operation, OperationEnd, Poll},
    plan::{
        StepError,
        context::PlanContext,
        sending::{RETRY_FOR, backoff},
    },
    retry::Limit,
    roll::WRITE_SHOWS_WITHIN,
};

/// How long a step waits for Azure to finish with a resource.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_hours(3);

/// Repeats a call that changes nothing, until a stop.
pub async fn retry_transient<T, F: Future<Output = Result<T, Fault>>>(
    context: &PlanContext,
    call: impl Fn() -> F,
) -> Result<T, StepError> {
    Ok(context.unless_stopped(retry(context, call)).await??)
}

/// The resource, once Azure is not at work on it. Meanwhile `subject` is shown as in flight.
pub async fn await_idle(
    context: &PlanContext,
    azure: &dyn Resources,
    resource: &Resource,
    subject: &str,
) -> Result<Option<Value>, StepError> {
    let wait = async { Ok(poll_resource(context, azure, resource, subject).await?) };
    context.within(LONGEST_WAIT, &format!("Azure's work on {subject}"), wait).await
}

/// As [`await_idle`], for a resource that has just been written. ARM may still answer 404, or with the
/// earlier version, so a read that does not `show_write` is repeated until the write must show.
pub async fn await_idle_after_write(
    context: &PlanContext,
    azure: &dyn Resources,
    resource: &Resource,
    subject: &str,
    shows_write: impl Fn(&Value) -> bool,
) -> Result<Option<Value>, StepError> {
    let mut shows_by = None;
    loop {
        let found = await_idle(context, azure, resource, subject).await?;
        let now = context.setup.clock.now();
        if found.as_ref().is_some_and(&shows_write)
            || now >= *shows_by.get_or_insert(now + WRITE_SHOWS_WITHIN)
        {
            return Ok(found);
        }
        context.in_flight(subject, Some("accepted, and not shown by ARM yet"));
        context.sleep(context.setup.poll_interval.min(WRITE_SHOWS_WITHIN)).await?;
    }
}

/// Also returns the last answer's body.
pub async fn follow(
    context: &PlanContext,
    azure: &dyn Resources,
    operation: Operation,
) -> Result<(OperationEnd, Value), StepError> {
    let wait = async { Ok(poll_operation(context, azure, operation).await?) };
    context.within(LONGEST_WAIT, "Azure's operation", wait).await
}

/// As [`retry_transient`], but a stop does not end it.
pub async fn retry<T, F: Future<Output = Result<T, Fault>>>(
    context: &PlanContext,
    call: impl Fn() -> F,
) -> Result<T, Fault> {
    // For these calls NotFound is an answer, not a passing fault.
    let is_retried = |fault: &Fault| fault.kind.is_transient() && fault.kind != FaultKind::NotFound;
    backoff(context).retry(&context.setup.clock, Limit::Time(RETRY_FOR), call, is_retried).await
}

/// As [`await_idle`], but a stop does not end it, and the caller must set a deadline.
pub async fn poll_resource(
    context: &PlanContext,
    azure: &dyn Resources,
    resource: &Resource,
    subject: &str,
) -> Result<Option<Value>, Fault> {
    loop {
        let found = retry(context, || azure.read(resource)).await?;
        let state = found
            .as_ref()
            .filter(|found| found.is_provisioning())
            .and_then(|found| found.text(STATE));
        context.in_flight(subject, state);
        if state.is_none() {
            return Ok(found);
        }
        context.setup.clock.sleep(context.setup.poll_interval).await;
    }
}

/// As [`follow`], but a stop does not end it, and the caller must set a deadline.
pub async fn poll_operation(
    context: &PlanContext,
    azure: &dyn Resources,
    mut operation: Operation,
) -> Result<(OperationEnd, Value), Fault> {
    let shows_by = context.setup.clock.now() + WRITE_SHOWS_WITHIN;
    loop {
        context.setup.clock.sleep(operation.retry_after.max(context.setup.poll_interval)).await;
        match retry(context, || azure.follow(&operation)).await? {
            (Poll::Running(next), _) => operation = next,
            // ARM may answer 404 for an operation that it has only just begun.
            (Poll::Ended(OperationEnd::Forgotten), _) if context.setup.clock.now() < shows_by => {}
            (Poll::Ended(end), body) => return Ok((end, body)),
        }
    }
}
