//! Taking over the terminal, and always giving it back.

use std::{
    io::{self, Stdout, stdout},
    mem::ManuallyDrop,
    pin::pin,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use crossterm::{
    cursor,
    event::{self, Event, EventStream, KeyEventKind},
    execute,
    style::Print,
    terminal,
};
use futures::{StreamExt, executor::block_on};
use ratatui::{Frame, Terminal, backend::CrosstermBackend};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::{
    appearance::{Appearance, ascii},
    keys,
};
use crate::fleet::printable;

/// Clicks and the wheel. crossterm's own command would report every movement too.
const MOUSE_ON: &str = "\x1b[?1000h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1000l";
const SAVE_TITLE: &str = "\x1b[22;0t";
/// Blank first, for a terminal that has saved none.
const RESTORE_TITLE: &str = "\x1b]0;\x07\x1b[23;0t";
/// Someone who has just pressed a key needs no bell.
const ATTENTIVE_FOR: Duration = Duration::from_secs(2);

static TAKEN: AtomicBool = AtomicBool::new(false);

pub struct Screen {
    /// Its own `Drop` reports failure with `eprintln!`, which panics on a dead terminal.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<Stdout>>>,
    events: UnboundedReceiver<Event>,
    appearance: Appearance,
    last_input: Instant,
    title: String,
    call: Option<String>,
}

impl Screen {
    /// `on_interrupt` is called for ctrl-c from another thread, so also while drawing is blocked.
    pub fn open(
        appearance: Appearance,
        on_interrupt: impl Fn() + Send + 'static,
    ) -> io::Result<Self> {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            report(panic);
        }));
        let screen = Self {
            terminal: ManuallyDrop::new(Terminal::new(CrosstermBackend::new(stdout()))?),
            events: listen(on_interrupt),
            appearance,
            last_input: Instant::now(),
            title: String::new(),
            call: None,
        };
        TAKEN.store(true, Ordering::SeqCst);
        terminal::enable_raw_mode()?;
        // Pasted text arrives as one event, so it can never be taken for keys.
        execute!(
            stdout(),
            terminal::EnterAlternateScreen,
            event::EnableBracketedPaste,
            Print(SAVE_TITLE)
        )?;
        execute!(stdout(), Print(if appearance.mouse { MOUSE_ON } else { "" }))?;
        Ok(screen)
    }

    /// `None` once the terminal is gone.
    pub async fn input(&mut self) -> Option<Event> {
        loop {
            match self.events.recv().await? {
                Event::Key(key) if key.kind != KeyEventKind::Press => {}
                event => {
                    self.last_input = Instant::now();
                    return Some(event);
                }
            }
        }
    }

    /// By OSC 52, which reaches the clipboard through SSH and tmux too.
    pub fn copy(&self, text: &str) {
        let _ =
            execute!(stdout(), Print(format!("\x1b]52;c;{}\x07", BASE64_STANDARD.encode(text))));
    }

    /// Sets the title, and rings once for each new `call` for a person.
    pub fn announce(&mut self, status: &str, call: Option<String>) {
        let mut title = printable(&match &call {
            Some(call) => format!("(!) {call} - rollcage {status}"),
            None => format!("rollcage {status}"),
        });
        if self.appearance.ascii {
            title = title.chars().map(ascii).collect();
        }
        if title != self.title {
            let _ = execute!(stdout(), terminal::SetTitle(&title));
        }
        if self.appearance.bell
            && call.is_some()
            && call != self.call
            && self.last_input.elapsed() > ATTENTIVE_FOR
        {
            let _ = execute!(stdout(), Print('\x07'));
        }
        (self.title, self.call) = (title, call);
    }

    pub fn draw(&mut self, render: impl FnOnce(&mut Frame)) -> io::Result<()> {
        if !TAKEN.load(Ordering::SeqCst) {
            return Err(io::Error::other("the terminal was given back after a panic"));
        }
        let appearance = self.appearance;
        let render = |frame: &mut Frame| {
            render(frame);
            appearance.apply(frame.buffer_mut());
        };
        self.terminal.draw(render).map(drop)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

/// On a thread of its own, since crossterm never returns from reading a terminal that has hung up.
fn listen(on_interrupt: impl Fn() + Send + 'static) -> UnboundedReceiver<Event> {
    let (sender, receiver) = unbounded_channel();
    std::thread::spawn(move || {
        let mut events = pin!(EventStream::new().take_until(sender.closed()));
        while let Some(Ok(event)) = block_on(events.next()) {
            if matches!(event, Event::Key(key) if keys::interrupts(key)) {
                on_interrupt();
            }
            let _ = sender.send(event);
        }
    });
    receiver
}

/// Failures are ignored: they mean that there is no terminal left to restore.
pub fn restore() {
    if TAKEN.swap(false, Ordering::SeqCst) {
        // First, as the write below blocks if the terminal is not read.
        let _ = terminal::disable_raw_mode();
        let _ = execute!(
            stdout(),
            Print(MOUSE_OFF),
            Print(RESTORE_TITLE),
            event::DisableBracketedPaste,
            terminal::LeaveAlternateScreen,
            cursor::Show
        );
    }
}
