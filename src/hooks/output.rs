//! Captures the last part of a program's output.

use std::{
    collections::VecDeque,
    fs::File,
    io,
    os::{fd::OwnedFd, unix::fs::FileExt},
    time::Duration,
};

use tokio::{io::AsyncReadExt, net::unix::pipe};

const KEPT_BYTES: usize = 16 * 1024;
/// The output file is emptied when it grows past this size, so that it cannot fill the disk.
const LARGEST_FILE: u64 = 8 << 20;
const READ_EVERY: Duration = Duration::from_millis(50);

/// What happens to a running program if rollcage is killed.
#[derive(Clone, Copy)]
pub enum IfOrphaned {
    /// The program writes to a pipe, so its next write kills it with SIGPIPE.
    Ends,
    /// The program writes to an unnamed temporary file, so it can run to completion.
    Finishes,
}

enum Channel {
    Pipe(pipe::Receiver),
    File(File),
}

pub struct Output {
    channel: Channel,
    tail: VecDeque<u8>,
}

impl Output {
    /// Returns the reader, and the file descriptor that the program should write to.
    pub fn new(if_orphaned: IfOrphaned) -> io::Result<(Self, OwnedFd)> {
        let (channel, writer) = match if_orphaned {
            IfOrphaned::Ends => {
                let (reader, writer) = io::pipe()?;
                (Channel::Pipe(pipe::Receiver::from_owned_fd(reader.into())?), writer.into())
            }
            IfOrphaned::Finishes => {
                let file = tempfile::Builder::new().append(true).tempfile()?.into_file();
                (Channel::File(file.try_clone()?), file.into())
            }
        };
        Ok((Self { channel, tail: VecDeque::new() }, writer))
    }

    /// Keeps reading the output, and never returns. No output is lost if the future is dropped.
    pub async fn follow(&mut self) {
        match &mut self.channel {
            Channel::Pipe(pipe) => {
                let mut chunk = [0; 4096];
                while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
                    keep(&mut self.tail, &chunk[..length]);
                }
                std::future::pending().await
            }
            Channel::File(file) => loop {
                tokio::time::sleep(READ_EVERY).await;
                if file.metadata().is_ok_and(|it| it.len() > LARGEST_FILE) {
                    keep(&mut self.tail, &end_of(file).unwrap_or_default());
                    let _ = file.set_len(0);
                }
            },
        }
    }

    /// Returns the output without colour codes. A code inside a secret would stop it being
    /// redacted.
    pub fn text(&mut self) -> String {
        if let Channel::File(file) = &self.channel {
            keep(&mut self.tail, &end_of(file).unwrap_or_default());
        }
        let text = String::from_utf8_lossy(self.tail.make_contiguous());
        anstream::adapter::strip_str(&text).to_string()
    }
}

fn keep(tail: &mut VecDeque<u8>, bytes: &[u8]) {
    tail.extend(bytes);
    tail.drain(..tail.len().saturating_sub(KEPT_BYTES));
}

fn end_of(file: &File) -> io::Result<Vec<u8>> {
    let mut end = vec![0; KEPT_BYTES];
    let length =
        file.read_at(&mut end, file.metadata()?.len().saturating_sub(KEPT_BYTES as u64))?;
    end.truncate(length);
    Ok(end)
}
