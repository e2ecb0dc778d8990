//! A roll that a step has prepared, for the cockpit or the headless printer to drive.

use tokio::sync::oneshot;

use super::StepError;
use crate::driver::Handle;

/// A roll's session. The receiver drives the roll and then stops the session.
pub struct RollHandover {
    pub session: Handle,
    /// Send the result here when the session has ended. An error says why the roll could not be
    /// driven at all.
    pub done: oneshot::Sender<Result<(), StepError>>,
}
