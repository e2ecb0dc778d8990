//! Detecting and waiting for a program that is still running after the rollcage process that
//! started it was killed.

use std::{
    fs::{File, OpenOptions, TryLockError},
    path::Path,
};

use jiff::SignedDuration;

use super::{StepError, StepId, TerraformRunner, context::PlanContext, error::failed_at};

const LONGEST_WAIT: SignedDuration = SignedDuration::from_hours(3);
const POLL: SignedDuration = SignedDuration::from_millis(250);

/// Locks the file, or returns `None` if it is already locked. Pass the file to a program as its
/// standard input: the file then stays locked for as long as that program runs.
pub fn try_lock(path: &Path) -> Result<Option<File>, StepError> {
    let file = OpenOptions::new().read(true).append(true).create(true).open(path);
    let file = file.map_err(failed_at(path))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(failed_at(path)(error)),
    }
}

/// Waits for a program that an earlier run started. The program is not killed, because it could
/// lose its state.
pub async fn await_earlier_run(
    context: &PlanContext,
    step: &StepId,
    program: &str,
    is_busy: impl Fn() -> Result<bool, StepError>,
) -> Result<(), StepError> {
    let subject = format!("the earlier run's {program}");
    if is_busy()? {
        context.log_progress(step, format!("waiting for {subject}, which is still running"))?;
    }
    let wait = async {
        while is_busy()? {
            context.setup.clock.sleep(POLL).await;
        }
        Ok(())
    };
    context.within(LONGEST_WAIT, &subject, wait).await
}

pub(super) async fn await_earlier_terraform(
    context: &PlanContext,
    step: &StepId,
    terraform_runner: &dyn TerraformRunner,
) -> Result<(), StepError> {
    await_earlier_run(context, step, "Terraform", || terraform_runner.is_busy()).await
}
