//! Taking over the terminal, and always giving it back.

use std::{
    io::{self, Stdout, stdout},
    mem::ManuallyDrop,
    sync::atomic::{AtomicBool, Ordering},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use crossterm::{cursor, event, execute, style, terminal};
use ratatui::{Frame, Terminal, backend::CrosstermBackend, style::Color};

static TAKEN: AtomicBool = AtomicBool::new(false);

pub struct Screen {
    /// Its own `Drop` reports failure with `eprintln!`, which panics on a dead terminal.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<Stdout>>>,
    colour: bool,
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            report(panic);
        }));
        let screen = Self {
            terminal: ManuallyDrop::new(Terminal::new(CrosstermBackend::new(stdout()))?),
            colour: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        };
        TAKEN.store(true, Ordering::SeqCst);
        terminal::enable_raw_mode()?;
        // Pasted text arrives as one event, so it can never be taken for keys.
        execute!(stdout(), terminal::EnterAlternateScreen, event::EnableBracketedPaste)?;
        Ok(screen)
    }

    /// By OSC 52, which reaches the clipboard through SSH and tmux too.
    pub(super) fn copy(&self, text: &str) {
        let _ = execute!(
            stdout(),
            style::Print(format!("\x1b]52;c;{}\x07", BASE64_STANDARD.encode(text)))
        );
    }

    pub(super) fn draw(&mut self, render: impl FnOnce(&mut Frame)) -> io::Result<()> {
        if !TAKEN.load(Ordering::SeqCst) {
            return Err(io::Error::other("the terminal was given back after a panic"));
        }
        let colour = self.colour;
        let render = |frame: &mut Frame| {
            render(frame);
            for cell in frame.buffer_mut().content.iter_mut().filter(|_| !colour) {
                (cell.fg, cell.bg) = (Color::Reset, Color::Reset);
            }
        };
        self.terminal.draw(render).map(drop)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

/// Failures are ignored: they mean that there is no terminal left to restore.
fn restore() {
    if TAKEN.swap(false, Ordering::SeqCst) {
        let _ = terminal::disable_raw_mode();
        let _ = execute!(
            stdout(),
            event::DisableBracketedPaste,
            terminal::LeaveAlternateScreen,
            cursor::Show
        );
    }
}
