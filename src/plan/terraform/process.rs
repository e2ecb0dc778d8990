//! Running a Terraform process so that it survives if rollcage dies, and interrupting it at most
//! once.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path, time::Duration};

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;

use super::{Listener, Report, Terraform, TerraformInputs, stream::Stream};
use crate::{
    hooks::Child,
    plan::{StepError, error::failed_at, program_lock},
};

const READ_EVERY: Duration = Duration::from_millis(50);
const LINES_OF_STDERR: usize = 20;

/// The program's output, in an unnamed temporary file. With a pipe, the program would be killed
/// when rollcage dies, and could lose its state.
struct Output {
    file: File,
    bytes: Vec<u8>,
}

impl Output {
    fn new(folder: &Path) -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(folder)?, bytes: Vec::new() })
    }

    fn catch_up(&mut self) -> &[u8] {
        let mut chunk = [0; 8192];
        while let Ok(length @ 1..) = self.file.read_at(&mut chunk, self.bytes.len() as u64) {
            self.bytes.extend(&chunk[..length]);
        }
        &self.bytes
    }
}

impl Terraform {
    pub(super) fn name(&self) -> String {
        self.program.file_name().unwrap_or_default().display().to_string()
    }

    /// Returns `None` while another Terraform process of this plan is running.
    pub(super) fn try_lock(&self) -> Result<Option<File>, StepError> {
        program_lock::try_lock(&self.home.join("terraform.lock"))
    }

    /// Runs the program, and returns its standard output.
    pub(super) async fn run(
        &self,
        job: &TerraformInputs<'_>,
        arguments: &[&str],
        listener: &dyn Listener,
    ) -> Result<String, StepError> {
        let what = format!("{} {}", self.name(), arguments[0]);
        let lock = self.try_lock()?.ok_or_else(|| {
            StepError::WorkLeft(format!("an earlier {} process is still running", self.name()))
        })?;
        let start = || {
            let (out, err) = (Output::new(&self.home)?, Output::new(&self.home)?);
            let mut command = Command::new(&self.program);
            command
                .args(arguments)
                .current_dir(self.working_directory(job))
                .envs([("TF_IN_AUTOMATION", "1"), ("CHECKPOINT_DISABLE", "1")])
                .envs(job.workspace.map(|name| ("TF_WORKSPACE", name)))
                .envs(self.own_data_directory(job).map(|path| ("TF_DATA_DIR", path)))
                .stdout(out.file.try_clone()?)
                .stderr(err.file.try_clone()?);
            Ok((Child::spawn(&mut command, lock.try_clone()?)?, out, err))
        };
        let (mut child, mut out, mut err) = start().map_err(failed_at(&self.program))?;
        let is_stream = matches!(arguments[0], "plan" | "apply");
        let (mut stream, mut interrupted) = (Stream::default(), None);
        let status = loop {
            let status = tokio::select! {
                status = child.0.wait() => Some(status),
                reason = listener.stopped(), if interrupted.is_none() => {
                    // Interrupt only once: a second signal makes Terraform exit without saving its
                    // state.
                    interrupted = Some(reason);
                    listener.handle_report(Report::Said(format!("{what} was interrupted once; waiting for it to save its state")));
                    if let Some(process) = child.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
                        let _ = kill_process(process, Signal::INT);
                    }
                    // A suspended process does not handle a signal until it is continued.
                    child.signal(Signal::CONT);
                    None
                }
                () = tokio::time::sleep(READ_EVERY) => None,
            };
            if is_stream {
                stream
                    .read(out.catch_up())
                    .into_iter()
                    .for_each(|report| listener.handle_report(report));
            }
            if let Some(status) = status {
                break status.map_err(failed_at(&self.program))?;
            }
        };
        // Unlock explicitly, because a child process of the program may still have the file open.
        let _ = lock.unlock();
        match interrupted {
            _ if status.success() && stream.is_understood() => {
                Ok(String::from_utf8_lossy(out.catch_up()).into_owned())
            }
            Some(reason) => Err(StepError::Stopped(reason)),
            None => {
                let printed = String::from_utf8_lossy(err.catch_up());
                let printed = printed
                    .lines()
                    .map(str::trim)
                    .filter(|line| !line.is_empty())
                    .take(LINES_OF_STDERR);
                let why: Vec<_> = stream.errors.iter().map(String::as_str).chain(printed).collect();
                Err(StepError::Failed(format!("{what} failed ({status}): {}", why.join(" "))))
            }
        }
    }
}
