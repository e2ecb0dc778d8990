//! Starts servers and the binary. Each gets a clean environment, and is stopped by its process ID.

use std::{
    fs::{self, File},
    io::{Read, Write},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU16, Ordering},
    },
    time::{Duration, Instant},
};

use portable_pty::{CommandBuilder, MasterPty, PtySize, native_pty_system};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::eventually;

/// Returns a free port below the kernel's ephemeral range, so that no outgoing connection takes it
/// before the server starts.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let first = 20_000 + (std::process::id() % 20) as u16 * 500;
    let mut ports = std::iter::repeat_with(|| first + NEXT.fetch_add(1, Ordering::Relaxed));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub struct Server(Child);

impl Server {
    pub fn start(folder: &Path, command_line: &str) -> Self {
        let mut words = command_line.split_whitespace();
        let program = words.next().unwrap();
        let log = File::create(folder.join(format!("{program}.log"))).unwrap();
        let mut command = Command::new(program);
        command
            .args(words)
            .current_dir(folder)
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap());
        command
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        Self(command.spawn().unwrap_or_else(|error| panic!("{program}: {error}; use tests/run")))
    }

    pub fn has_exited(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[derive(Clone)]
pub struct Rollcage {
    program: PathBuf,
    arguments: Vec<String>,
    environment: Vec<(String, String)>,
    input: &'static str,
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub struct Running {
    child: Server,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Rollcage {
    pub fn new(home: &Path, arguments: &str) -> Self {
        let bare = Self {
            program: std::env::var_os("ROLLCAGE_BINARY")
                .unwrap_or(option_env!("CARGO_BIN_EXE_rollcage").unwrap_or_default().into())
                .into(),
            arguments: arguments.split_whitespace().map(Into::into).collect(),
            environment: Vec::new(),
            input: "",
        };
        bare.env("HOME", home.to_str().unwrap())
            .env("PATH", "/usr/bin:/bin")
            .env("TERM", "xterm-256color")
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .env("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
            .env("AZURE_AUTHORITY_HOST", "http://127.0.0.1:1")
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.to_owned(), value.to_owned()));
        self
    }

    #[allow(dead_code, reason = "only some users of the lab need it")]
    pub fn program(&self) -> &Path {
        &self.program
    }

    pub fn without(mut self, prefix: &str) -> Self {
        self.environment.retain(|(name, _)| !name.starts_with(prefix));
        self
    }

    pub fn input(self, input: &'static str) -> Self {
        Self { input, ..self }
    }

    /// Runs another program instead of rollcage, in the same environment.
    pub fn instead(self, program: PathBuf, arguments: &[&str]) -> Self {
        Self { program, arguments: arguments.iter().map(ToString::to_string).collect(), ..self }
    }

    pub fn start(&self) -> Running {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let mut command = Command::new(&self.program);
        command
            .args(&self.arguments)
            .env_clear()
            .envs(self.environment.clone())
            .stdin(Stdio::piped());
        let mut child = Server(
            command
                .stdout(stdout.reopen().unwrap())
                .stderr(stderr.reopen().unwrap())
                .spawn()
                .unwrap(),
        );
        let _ = child.0.stdin.take().unwrap().write_all(self.input.as_bytes());
        Running { child, stdout, stderr }
    }

    pub async fn run(&self) -> Finished {
        self.start().finish().await
    }

    pub fn in_terminal(&self) -> Terminal {
        let pty = native_pty_system()
            .openpty(PtySize { rows: 24, cols: 80, ..Default::default() })
            .unwrap();
        let mut command = CommandBuilder::new(&self.program);
        command.args(&self.arguments);
        command.env_clear();
        self.environment.iter().for_each(|(name, value)| command.env(name, value));
        let child = pty.slave.spawn_command(command).unwrap();
        let screen = Arc::new(Mutex::new(vt100::Parser::default()));
        let (mut output, parser) =
            (pty.master.try_clone_reader().unwrap(), Arc::downgrade(&screen));
        let written = Arc::new(Mutex::new(Vec::new()));
        let kept = written.clone();
        std::thread::spawn(move || {
            let mut bytes = [0; 8192];
            while let (Ok(length @ 1..), Some(parser)) = (output.read(&mut bytes), parser.upgrade())
            {
                kept.lock().unwrap().extend(&bytes[..length]);
                parser.lock().unwrap().process(&bytes[..length]);
            }
        });
        Terminal {
            child,
            written,
            line: Some((pty.master.take_writer().unwrap(), pty.master, screen)),
        }
    }
}

impl Running {
    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child.0)
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.has_exited()
    }

    pub fn output(&self) -> String {
        fs::read_to_string(self.stdout.path()).unwrap()
    }

    pub async fn wait_for(&mut self, text: &str) {
        eventually(text, async || self.output().contains(text) || self.has_exited()).await;
        assert!(
            self.output().contains(text),
            "no `{text}` in:\n{}{}",
            self.output(),
            fs::read_to_string(self.stderr.path()).unwrap()
        );
    }

    pub async fn finish(mut self) -> Finished {
        // If rollcage is killed during an eviction, the PDB can count that pod for 2 more minutes.
        let deadline = Instant::now() + Duration::from_secs(240);
        while !self.has_exited() {
            assert!(Instant::now() < deadline, "it never exited:\n{}", self.output());
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let code = self.child.0.wait().unwrap().code();
        Finished {
            code,
            stdout: self.output(),
            stderr: fs::read_to_string(self.stderr.path()).unwrap(),
        }
    }
}

impl Finished {
    #[track_caller]
    pub fn expect(self, code: i32, texts: &[&str]) -> Self {
        let all = format!("{}{}", self.stdout, self.stderr);
        assert_eq!(self.code, Some(code), "{all}");
        for text in texts {
            assert!(all.contains(text), "no `{text}` in:\n{all}");
        }
        assert!(
            !all.contains("panicked") && !all.contains("Backtrace") && !all.contains('\x1b'),
            "{all}"
        );
        self
    }

    /// Asserts that the command failed with one line on stderr and nothing on stdout.
    #[track_caller]
    pub fn refused(self, code: i32, texts: &[&str]) {
        let finished = self.expect(code, texts);
        assert_eq!(
            (finished.stdout.as_str(), finished.stderr.lines().count()),
            ("", 1),
            "{finished:?}"
        );
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

type Line = (Box<dyn Write + Send>, Box<dyn MasterPty + Send>, Arc<Mutex<vt100::Parser>>);

pub struct Terminal {
    pub child: Box<dyn portable_pty::Child + Send + Sync>,
    line: Option<Line>,
    pub written: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    pub fn screen(&self) -> String {
        self.line.as_ref().unwrap().2.lock().unwrap().screen().contents()
    }

    /// Returns everything that the process has written, including escape sequences.
    pub fn bytes(&self) -> String {
        String::from_utf8_lossy(&self.written.lock().unwrap()).into_owned()
    }

    pub fn is_restored(&self) -> bool {
        let parser = self.line.as_ref().unwrap().2.lock().unwrap();
        !parser.screen().alternate_screen() && !parser.screen().hide_cursor()
    }

    pub fn press(&mut self, keys: &str) {
        self.line.as_mut().unwrap().0.write_all(keys.as_bytes()).unwrap();
    }

    pub async fn see(&self, text: &str) {
        let deadline = Instant::now() + Duration::from_secs(90);
        while !self.screen().contains(text) {
            assert!(Instant::now() < deadline, "no `{text}` on:\n{}", self.screen());
            tokio::time::sleep(Duration::from_millis(30)).await;
        }
    }

    /// Waits until the screen shows `text`, and then presses `keys`.
    pub async fn answer(&mut self, text: &str, keys: &str) {
        self.see(text).await;
        self.press(keys);
    }

    /// Waits until the screen shows `text`, presses Escape, and waits until the text is gone. A key
    /// that follows Escape too closely is read as that key with Alt.
    pub async fn close(&mut self, text: &str) {
        self.answer(text, "\x1b").await;
        eventually("Escape has closed it", async || !self.screen().contains(text)).await;
    }

    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.child.process_id().unwrap() as i32).unwrap();
        kill_process(pid, signal).unwrap();
    }

    /// Closes the terminal, as a dropped SSH connection does.
    pub fn hang_up(&mut self) {
        self.line = None;
    }

    pub async fn exit_code(&mut self) -> u32 {
        eventually("the cockpit exits", async || self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap().exit_code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            let _ = self.child.kill();
        }
    }
}
