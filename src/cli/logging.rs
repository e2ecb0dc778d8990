//! `RUST_LOG`, without the credentials that libraries print at their lower levels.

use std::{
    fs::{DirBuilder, OpenOptions},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
    sync::Mutex,
};

use tracing::Level;
use tracing_subscriber::{EnvFilter, filter::filter_fn, fmt::writer::BoxMakeWriter, prelude::*};

/// Logs to `rollcage.log` in `folder` if given, as the cockpit owns the terminal; else to stderr.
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
        None => BoxMakeWriter::new(io::stderr),
    };
    // The SDKs log signed requests, tokens and user data, so they are heard only when they warn.
    let safe =
        filter_fn(|line| line.target().starts_with("rollcage") || *line.level() <= Level::WARN);
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_ansi(false).with_writer(writer))
        .with(wanted)
        .with(safe)
        .init();
    Ok(())
}
