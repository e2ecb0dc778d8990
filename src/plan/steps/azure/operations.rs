//! Waiting for Azure: retrying reads after transient faults, and polling operations until they end.

use jiff::SignedDuration;
use serde_json::Value;

use crate::{
    cloud::{
        Resource, Resources,
        json::{JsonFields, STATE},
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

/// For calls to ARM, NotFound is a real answer and not a transient fault.
pub fn is_retryable(fault: &Fault) -> bool {
    fault.kind.is_transient() && fault.kind != FaultKind::NotFound
}

/// Retries a read-only call after transient faults. Fails if the plan is stopped.
pub async fn retry_transient<T, F: Future<Output = Result<T, Fault>>>(
    context: &PlanContext,
    call: impl Fn() -> F,
) -> Result<T, StepError> {
    Ok(context.unless_stopped(retry(context, call)).await??)
}

/// Waits until Azure has finished changing the resource, and returns it. Meanwhile, its status is
/// shown under the name `subject`.
pub async fn await_idle(
    context: &PlanContext,
    azure: &dyn Resources,
    resource: &Resource,
    subject: &str,
) -> Result<Option<Value>, StepError> {
    let wait = async { Ok(poll_resource(context, azure, resource, subject).await?) };
    context.within(LONGEST_WAIT, &format!("Azure's work on {subject}"), wait).await
}

/// Like [`await_idle`], for a resource that has just been written. ARM may still return 404 or the
/// previous version. So the read is repeated until `shows_write` returns true, or until enough time
/// has passed that the write must be visible.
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
        context.in_flight(subject, Some("ARM accepted the write, but does not show it yet"));
        context.sleep(context.setup.poll_interval.min(WRITE_SHOWS_WITHIN)).await?;
    }
}

/// Polls an operation until it ends. Returns how it ended and the body of the last reply.
pub async fn follow(
    context: &PlanContext,
    azure: &dyn Resources,
    operation: Operation,
) -> Result<(OperationEnd, Value), StepError> {
    let wait = async { Ok(poll_operation(context, azure, operation).await?) };
    context.within(LONGEST_WAIT, "Azure's operation", wait).await
}

/// Like [`retry_transient`], but continues if the plan is stopped.
pub async fn retry<T, F: Future<Output = Result<T, Fault>>>(
    context: &PlanContext,
    call: impl Fn() -> F,
) -> Result<T, Fault> {
    backoff(context).retry(&context.setup.clock, Limit::Time(RETRY_FOR), call, is_retryable).await
}

/// Like [`await_idle`], but continues if the plan is stopped. The caller must set a deadline.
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

/// Like [`follow`], but continues if the plan is stopped. The caller must set a deadline.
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
