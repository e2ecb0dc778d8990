//! Knowing whether a program that a killed run started is still at work.

use std::{
    fs::{File, OpenOptions, TryLockError},
    path::Path,
};

use jiff::SignedDuration;

use super::{Provisioner, StepError, StepId, context::PlanContext};

const LONGEST_WAIT: SignedDuration = SignedDuration::from_hours(3);
const POLL: SignedDuration = SignedDuration::from_millis(250);

/// `None` if it is held. As a program's standard input, the file stays locked for as long as that runs.
pub fn try_lock(path: &Path) -> Result<Option<File>, StepError> {
    let failed = |error| StepError::Failed(format!("{}: {error}", path.display()));
    let file = OpenOptions::new().read(true).append(true).create(true).open(path);
    let file = file.map_err(failed)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(failed(error)),
    }
}

/// Such a program is left to finish, as ending it could lose its state.
pub async fn await_earlier_run(
    context: &PlanContext,
    step: &StepId,
    program: &str,
    is_busy: impl Fn() -> Result<bool, StepError>,
) -> Result<(), StepError> {
    let subject = format!("the earlier run's {program}");
    if is_busy()? {
        context.tell(step, format!("waiting for {subject}, which is still at work"))?;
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
    provisioner: &dyn Provisioner,
) -> Result<(), StepError> {
    await_earlier_run(context, step, "Terraform", || provisioner.is_busy()).await
}
