//! A roll that a step has prepared, for the cockpit or the headless printer to drive.

use tokio::sync::oneshot;

use super::StepError;
use crate::driver::Handle;

/// A roll's session, for the operator to drive and then stop.
pub struct RollHandover {
    pub session: Handle,
    /// Told why, if the roll could not be driven at all.
    pub done: oneshot::Sender<Result<(), StepError>>,
}
