//! Switches the terminal to full-screen mode, and restores it on exit or on a panic.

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

/// Enables reports of clicks and of the mouse wheel. crossterm's own command would also report
/// every movement of the mouse.
const MOUSE_ON: &str = "\x1b[?1000h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1000l";
const SAVE_TITLE: &str = "\x1b[22;0t";
/// Clears the title first, in case the terminal could not save the old one.
const RESTORE_TITLE: &str = "\x1b]0;\x07\x1b[23;0t";
/// The bell does not ring for this long after a key press, because the user is already looking.
const ATTENTIVE_FOR: Duration = Duration::from_secs(2);

static IS_FULL_SCREEN: AtomicBool = AtomicBool::new(false);

pub struct Screen {
    /// Never dropped, because its `Drop` reports errors with `eprintln!`, which panics if the
    /// terminal is gone.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<Stdout>>>,
    events: UnboundedReceiver<Event>,
    appearance: Appearance,
    last_input: Instant,
    title: String,
    needs_person: Option<String>,
}

impl Screen {
    /// `on_interrupt` is called on ctrl-c. Another thread calls it, so it works even if drawing is
    /// blocked.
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
            needs_person: None,
        };
        IS_FULL_SCREEN.store(true, Ordering::SeqCst);
        terminal::enable_raw_mode()?;
        // With bracketed paste, pasted text arrives as one event and cannot act as key presses.
        execute!(
            stdout(),
            terminal::EnterAlternateScreen,
            event::EnableBracketedPaste,
            Print(SAVE_TITLE)
        )?;
        execute!(stdout(), Print(if appearance.mouse { MOUSE_ON } else { "" }))?;
        Ok(screen)
    }

    /// Returns the next input event, or `None` if the terminal is gone.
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

    /// Copies text with the OSC 52 escape sequence, which also works through SSH and tmux.
    pub fn copy(&self, text: &str) {
        let _ =
            execute!(stdout(), Print(format!("\x1b]52;c;{}\x07", BASE64_STANDARD.encode(text))));
    }

    /// Sets the window title. `needs_person` says why a person is needed. The bell rings once
    /// when it changes.
    pub fn announce(&mut self, status: &str, needs_person: Option<String>) {
        let mut title = printable(&match &needs_person {
            Some(why) => format!("(!) {why} - rollcage {status}"),
            None => format!("rollcage {status}"),
        });
        if self.appearance.ascii {
            title = title.chars().map(ascii).collect();
        }
        if title != self.title {
            let _ = execute!(stdout(), terminal::SetTitle(&title));
        }
        if self.appearance.bell
            && needs_person.is_some()
            && needs_person != self.needs_person
            && self.last_input.elapsed() > ATTENTIVE_FOR
        {
            let _ = execute!(stdout(), Print('\x07'));
        }
        (self.title, self.needs_person) = (title, needs_person);
    }

    pub fn draw(&mut self, render: impl FnOnce(&mut Frame)) -> io::Result<()> {
        if !IS_FULL_SCREEN.load(Ordering::SeqCst) {
            return Err(io::Error::other("cannot draw: the cockpit was closed after a panic"));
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

/// Reads input on a separate thread, because crossterm blocks forever when it reads a terminal that
/// has hung up.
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

/// Restores the terminal. Errors are ignored, because they mean that the terminal is gone.
pub fn restore() {
    if IS_FULL_SCREEN.swap(false, Ordering::SeqCst) {
        // Do this first, because the write below blocks if nothing reads the terminal's output.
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
