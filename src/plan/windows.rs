//! Waiting for a step's maintenance window.

use jiff::SignedDuration;

use super::{Step, StepError, context::PlanContext};
use crate::roll::Windows;

const WINDOW_CHECK: SignedDuration = SignedDuration::from_secs(30);

pub(super) fn windows_of(context: &PlanContext, step: &Step) -> Windows {
    step.cluster.windows.clone().map_or(context.setup.windows.clone(), Windows)
}

pub(super) async fn await_window(context: &PlanContext, step: &Step) -> Result<(), StepError> {
    let windows = windows_of(context, step);
    loop {
        // Wait for a resume before checking the window, because the window may close during a
        // pause.
        context.wait_if_paused().await?;
        let now = context.setup.clock.now();
        let Some(next) = windows.current_or_next(now).filter(|next| !next.is_open(now)) else {
            context.in_flight("the maintenance window", None);
            return Ok(());
        };
        if !context.setup.attended {
            return Err(StepError::WorkLeft(format!(
                "{} must wait for the next maintenance window, {next}",
                step.id
            )));
        }
        context.in_flight("the maintenance window", Some(&format!("closed; the next is {next}")));
        context.sleep(next.start.timestamp().duration_since(now).min(WINDOW_CHECK)).await?;
        context.snapshot.send_modify(|snapshot| snapshot.waits += 1);
    }
}
