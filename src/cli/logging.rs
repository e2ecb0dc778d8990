//! Sets up logging for `RUST_LOG`. Libraries log credentials at their verbose levels, so those
//! levels are filtered out.

use std::{
    fs::{DirBuilder, OpenOptions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
    sync::{
        Mutex, OnceLock,
        mpsc::{self, SyncSender},
    },
    thread,
};

use tracing::Level;
use tracing_subscriber::{EnvFilter, filter::filter_fn, fmt::writer::BoxMakeWriter, prelude::*};

use super::signals::unless_blocked;

const MOST_LINES_QUEUED: usize = 10_000;

static QUEUE: OnceLock<SyncSender<Entry>> = OnceLock::new();

enum Entry {
    Line(Vec<u8>),
    /// The logging thread drops this sender once it has written all earlier lines.
    Marker(SyncSender<()>),
}

/// A writer that drops lines when nobody reads stderr, because the driver must never block on a log
/// line.
struct Queue(SyncSender<Entry>);

impl Queue {
    fn to_stderr() -> io::Result<Self> {
        let (queue, entries) = mpsc::sync_channel(MOST_LINES_QUEUED);
        thread::Builder::new().name("log".to_owned()).spawn(move || {
            for entry in entries {
                match entry {
                    Entry::Line(line) => drop(io::stderr().write_all(&line)),
                    Entry::Marker(marker) => drop(marker),
                }
            }
        })?;
        Ok(Self(QUEUE.get_or_init(|| queue).clone()))
    }
}

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = self.0.try_send(Entry::Line(line.to_vec()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Waits for the queued lines to be written.
pub fn flush() {
    let Some(queue) = QUEUE.get() else { return };
    unless_blocked(|| {
        let (marker, written) = mpsc::sync_channel(0);
        let _ = queue.send(Entry::Marker(marker));
        let _ = written.recv();
    });
}

/// Starts logging to `rollcage.log` in `folder`, or to stderr if `folder` is `None`. The cockpit
/// needs the file, because log lines would corrupt its screen.
pub fn start(folder: Option<&Path>) -> io::Result<()> {
    let Ok(wanted) = EnvFilter::try_from_default_env() else { return Ok(()) };
    let writer = match folder {
        Some(folder) => {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            BoxMakeWriter::new(Mutex::new(
                OpenOptions::new()
                    .append(true)
                    .create(true)
                    .mode(0o600)
                    .open(folder.join("rollcage.log"))?,
            ))
        }
        None => BoxMakeWriter::new(Mutex::new(Queue::to_stderr()?)),
    };
    // The SDKs log signed requests, tokens and user data, so keep only their warnings and errors.
    let safe =
        filter_fn(|line| line.target().starts_with("rollcage") || *line.level() <= Level::WARN);
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_ansi(false).with_writer(writer))
        .with(wanted)
        .with(safe)
        .init();
    Ok(())
}
