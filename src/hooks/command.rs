//! Runs a program with a timeout.

use std::{
    io,
    path::Path,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use process_wrap::std::{CommandWrap, CommandWrapper, ProcessSession};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{process::Command, time::timeout};

use super::{IfOrphaned, find_program, output::Output};

/// How much of the end of a command's output is shown.
const SHOWN_CHARACTERS: usize = 1000;
/// How long to keep reading output after the command exits. A daemon that it started may keep the
/// output open.
const OUTPUT_GRACE: Duration = Duration::from_millis(200);

/// Details of the machine or cluster, which a command receives as environment variables.
pub type HookEnvironment = Vec<(&'static str, String)>;

/// A child process in its own session, with no terminal. As a result, Ctrl-C does not reach it, its
/// children can be killed with it, and a login prompt fails instead of hanging forever.
pub struct Child(pub tokio::process::Child);

impl Child {
    pub fn spawn(command: &mut Command, input: impl Into<Stdio>) -> io::Result<Self> {
        // Only the wrapper's set-up step is used, because its own child type cannot be awaited.
        ProcessSession.pre_spawn(command.as_std_mut(), &CommandWrap::with_new("", |_| ()))?;
        command.env("GIT_TERMINAL_PROMPT", "0").stdin(input).spawn().map(Self)
    }

    /// Sends a signal to the child's process group. Does nothing once the child has been reaped,
    /// because another process may have its ID by then.
    pub fn signal(&self, signal: Signal) {
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(group, signal);
        }
    }
}

/// One run of a program, with no shell.
pub struct Run<'a> {
    pub arguments: &'a [String],
    pub folder: &'a Path,
    pub facts: HookEnvironment,
    pub deadline: Duration,
    pub input: Stdio,
    pub if_orphaned: IfOrphaned,
    /// Removes secrets from the output. It runs before the output is cut to `SHOWN_CHARACTERS`.
    pub hide: &'a (dyn Fn(&str) -> String + Sync),
}

/// A program that has been started. Dropping this kills it, unless it is [`Started::unkillable`].
pub struct Started {
    child: Child,
    output: Output,
    kills_on_drop: bool,
}

/// How a program ended.
pub struct Ended {
    /// The error says why there is no exit status.
    pub status: Result<ExitStatus, String>,
    /// The end of its output.
    pub printed: String,
}

impl Drop for Started {
    fn drop(&mut self) {
        if self.kills_on_drop {
            self.child.signal(Signal::KILL);
        }
    }
}

impl Started {
    pub fn start(
        arguments: &[String],
        folder: &Path,
        facts: HookEnvironment,
        input: Stdio,
        if_orphaned: IfOrphaned,
    ) -> Result<Self, String> {
        let (program, arguments) = arguments.split_first().ok_or("The command is empty.")?;
        let path = find_program(program, folder).map_err(|error| format!("{error}."))?;
        let start = || {
            let (output, writer) = Output::new(if_orphaned)?;
            let mut command = Command::new(std::path::absolute(path)?);
            command
                .args(arguments)
                .current_dir(folder)
                .envs(facts)
                .stdout(writer.try_clone()?)
                .stderr(writer);
            Ok::<_, io::Error>(Self {
                child: Child::spawn(&mut command, input)?,
                output,
                kills_on_drop: true,
            })
        };
        start().map_err(|error| format!("{program} cannot be run: {error}."))
    }

    /// Lets the program run on after rollcage has stopped waiting for it.
    pub fn unkillable(mut self) -> Self {
        self.kills_on_drop = false;
        self
    }

    /// Waits until the program exits. If `stop` completes first, the program is sent one SIGINT.
    pub async fn finish(
        mut self,
        deadline: Duration,
        hide: &(dyn Fn(&str) -> String + Sync),
        stop: impl Future<Output = ()>,
    ) -> Ended {
        let Self { child, output, .. } = &mut self;
        let status = {
            let mut reading = std::pin::pin!(output.follow());
            let exit = async {
                tokio::select! {
                    status = child.0.wait() => return status,
                    () = stop => [Signal::INT, Signal::CONT].map(|signal| child.signal(signal)),
                };
                child.0.wait().await
            };
            let status = tokio::select! {
                status = timeout(deadline, exit) => status,
                () = &mut reading => unreachable!("reading never ends"),
            };
            let _ = timeout(OUTPUT_GRACE, reading).await;
            status
        };
        let printed = hide(output.text().trim());
        let cut = printed.char_indices().rev().nth(SHOWN_CHARACTERS).map_or(0, |(index, _)| index);
        let status = match status {
            Ok(status) => status.map_err(|error| error.to_string()),
            Err(_) => Err(format!("timed out after {deadline:?}")),
        };
        Ended { status, printed: printed[cut..].to_owned() }
    }
}

impl Ended {
    pub fn code(&self) -> Option<i32> {
        self.status.as_ref().ok()?.code()
    }

    /// The output, followed by the exit status.
    pub fn describe(&self) -> String {
        let status = self.status.as_ref().map_or_else(Clone::clone, ToString::to_string);
        format!("{} ({status})", self.printed).trim_start().to_owned()
    }
}

/// Runs the program and returns the end of its output. If `stop` completes first, the program is
/// sent one SIGINT.
pub async fn run(run: Run<'_>, stop: impl Future<Output = ()>) -> Result<String, String> {
    let Run { arguments, folder, facts, deadline, input, if_orphaned, hide } = run;
    let ended = Started::start(arguments, folder, facts, input, if_orphaned)?
        .finish(deadline, hide, stop)
        .await;
    if ended.code() == Some(0) { Ok(ended.printed) } else { Err(ended.describe()) }
}
