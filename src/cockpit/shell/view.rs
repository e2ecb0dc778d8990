//! The event loop of the cockpit. A roll, a plan and a replay are each a [`View`] that it runs.

use std::{ops::ControlFlow, pin::pin, time::Duration};

use crossterm::event::{Event, KeyEvent};
use ratatui::Frame;

use super::{
    keys::{self, Seek},
    layout,
    terminal::Screen,
};
use crate::{clock::Clock, fleet::printable, roll::StopReason};

/// The screen is redrawn at least this often, so that clocks and countdowns stay current.
const REDRAW: Duration = Duration::from_secs(1);

/// What a key or a click asks for, beyond a change on the screen. `C` is the type of command.
#[derive(Debug, PartialEq)]
pub enum Reaction<C> {
    Nothing,
    Send(C),
    Copy(String),
    Speed(f64),
    Seek(Seek),
    Quit,
}

impl<C> Reaction<C> {
    /// Performs the reaction. Returns `Break` if the user wants to quit.
    pub fn carry_out(
        self,
        screen: &Screen,
        clock: &Clock,
        send: impl FnOnce(C),
    ) -> ControlFlow<()> {
        match self {
            Self::Send(command) => send(command),
            Self::Copy(text) => screen.copy(&text),
            Self::Speed(speed) => clock.set_speed(speed),
            Self::Quit => return ControlFlow::Break(()),
            Self::Nothing | Self::Seek(_) => {}
        }
        ControlFlow::Continue(())
    }
}

/// A screen that the event loop can run. The loop ends when a method returns `Break`.
pub trait View {
    type Update;

    /// Called before each frame.
    fn refresh(&mut self) -> ControlFlow<()>;

    fn draw(&self, frame: &mut Frame);

    /// Returns the window title, and the reason why a person is needed, if there is one.
    fn title(&self) -> (String, Option<String>);

    fn handle_input(&mut self, event: Event, screen: &Screen) -> ControlFlow<()>;

    /// Waits for new data to show. It must be cancel-safe, because each key press cancels it.
    async fn next_update(&mut self) -> Self::Update;

    async fn handle_update(&mut self, update: Self::Update) -> ControlFlow<()>;
}

/// Runs until the user quits or the terminal is lost, and returns which of the two happened.
pub async fn run(screen: &mut Screen, view: &mut impl View) -> StopReason {
    while view.refresh().is_continue() {
        if screen.draw(|frame| view.draw(frame)).is_err() {
            return StopReason::TerminalLost;
        }
        let (title, needs_person) = view.title();
        screen.announce(&title, needs_person);
        let flow = tokio::select! {
            biased;
            event = screen.input() => match event {
                Some(event) => view.handle_input(event, screen),
                None => return StopReason::TerminalLost,
            },
            update = view.next_update() => view.handle_update(update).await,
            () = tokio::time::sleep(REDRAW) => ControlFlow::Continue(()),
        };
        if flow.is_break() {
            break;
        }
    }
    StopReason::Quit
}

/// Like [`while_loading`], but `esc` gives up only on `work`, and the result is then `Some(None)`.
pub async fn while_switching<T>(
    screen: &mut Screen,
    context: &str,
    work: impl Future<Output = T>,
) -> Option<Option<T>> {
    let words = format!(
        "rollcage is switching to {}. Press esc to go back, or q to quit.",
        printable(context)
    );
    wait_showing(screen, &words, |key| key.code.is_esc(), work).await
}

/// Shows a waiting screen until `work` ends. Returns `None` if the user quits first.
pub async fn while_loading<T>(screen: &mut Screen, work: impl Future<Output = T>) -> Option<T> {
    let words = "rollcage is reading the cluster and the cloud. Press q to quit.";
    wait_showing(screen, words, |_| false, work).await?
}

async fn wait_showing<T>(
    screen: &mut Screen,
    words: &str,
    cancels: fn(KeyEvent) -> bool,
    work: impl Future<Output = T>,
) -> Option<Option<T>> {
    let mut work = pin!(work);
    loop {
        screen.draw(|frame| layout::notice(frame, words)).ok()?;
        tokio::select! {
            result = &mut work => return Some(Some(result)),
            event = screen.input() => match event? {
                Event::Key(key) if cancels(key) => return Some(None),
                Event::Key(key) if keys::leaves(key) => return None,
                _ => {}
            }
        }
    }
}
