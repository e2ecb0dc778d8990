//! Signal handling. The first signal stops the work cleanly, and a second exits the process.
//!
//! Signals are handled on their own thread, because the main thread can block on a pipe or a
//! terminal.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    thread,
    time::{Duration, Instant},
};

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};

use super::{failure::Exit, output::warn};
use crate::{cockpit, roll::StopReason};

/// A signal this soon after the first counts as the same request. For example, the `timeout`
/// command sends two.
const SAME_REQUEST: Duration = Duration::from_millis(300);
/// How long a blocked stream may delay the exit.
const WRITE_WITHIN: Duration = Duration::from_secs(1);

#[derive(Default)]
struct State {
    stopping_since: Option<Instant>,
    stopper: Option<Box<dyn Fn(StopReason) + Send>>,
    warnings: Option<Box<dyn FnOnce() -> Vec<String> + Send>>,
}

#[derive(Clone)]
pub struct Signals {
    state: Arc<Mutex<State>>,
    reason: watch::Sender<Option<StopReason>>,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let [mut hangup, mut interrupt, mut terminate] = {
            let _inside = runtime.enter();
            [
                signal(SignalKind::hangup())?,
                signal(SignalKind::interrupt())?,
                signal(SignalKind::terminate())?,
            ]
        };
        let signals = Self { state: Arc::default(), reason: watch::Sender::new(None) };
        let own = signals.clone();
        let listen = async move {
            loop {
                tokio::select! {
                    // Both the kernel and the shell send SIGHUP, so a second one does not exit.
                    _ = hangup.recv() => own.stop(StopReason::Signal("SIGHUP".to_owned())),
                    _ = interrupt.recv() => own.stop_or_exit("SIGINT"),
                    _ = terminate.recv() => own.stop_or_exit("SIGTERM"),
                }
            }
        };
        thread::Builder::new()
            .name("signals".to_owned())
            .spawn(move || runtime.block_on(listen))?;
        Ok(signals)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sets the function that the first signal calls. It must not block. It is called at once if a
    /// signal has already arrived.
    pub fn on_stop(&self, stopper: impl Fn(StopReason) + Send + 'static) {
        let mut state = self.state();
        self.reason.borrow().clone().into_iter().for_each(&stopper);
        state.stopper = Some(Box::new(stopper));
    }

    /// Sets the warnings to print if a second signal exits the process.
    pub fn warn_on_exit(&self, warnings: impl FnOnce() -> Vec<String> + Send + 'static) {
        self.state().warnings = Some(Box::new(warnings));
    }

    /// Starts a clean stop, as the first signal does. The next signal then exits the process.
    pub fn stop(&self, reason: StopReason) {
        let mut state = self.state();
        if state.stopping_since.is_none() {
            state.stopping_since = Some(Instant::now());
            // Publish the reason first, so that a task that sees the work end can also read why.
            self.reason.send_replace(Some(reason.clone()));
            state.stopper.iter().for_each(|stop| stop(reason.clone()));
        }
    }

    /// Returns the handler for Ctrl-C in the cockpit, where the terminal sends a key, not a signal.
    pub fn quitter(&self) -> impl Fn() + Send + use<> {
        let signals = self.clone();
        move || signals.stop(StopReason::Quit)
    }

    pub async fn stopped(&self) -> StopReason {
        let mut reason = self.reason.subscribe();
        let found = reason.wait_for(Option::is_some).await.ok().and_then(|found| found.clone());
        found.unwrap_or(StopReason::Quit)
    }

    fn stop_or_exit(&self, name: &'static str) {
        if self.state().stopping_since.is_none_or(|since| since.elapsed() < SAME_REQUEST) {
            return self.stop(StopReason::Signal(name.to_owned()));
        }
        let warnings = self.state().warnings.take();
        unless_blocked(cockpit::restore_terminal);
        unless_blocked(move || {
            warnings.into_iter().flat_map(|warnings| warnings()).for_each(warn);
            warn(format!(
                "error: rollcage received {name} while it was stopping, so it exits at once. The journal is intact: run the same command to continue."
            ));
        });
        std::process::exit(Exit::WorkLeft as i32);
    }
}

/// Runs `write` on another thread and waits at most `WRITE_WITHIN` for it, because writing to a
/// stream that nobody reads can block forever.
pub fn unless_blocked(write: impl FnOnce() + Send + 'static) {
    let (done, waiting) = mpsc::channel();
    let _ = thread::Builder::new().spawn(move || {
        write();
        done.send(())
    });
    let _ = waiting.recv_timeout(WRITE_WITHIN);
}
