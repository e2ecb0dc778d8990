//! Tests that press keys in the cockpit, with the real driver and a simulated fleet.

mod errors;
mod finding;
mod on_call;
mod random;
mod roll_keys;
pub mod screens;

use crossterm::event::{Event, KeyCode, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use jiff::tz::TimeZone;
use ratatui::{Frame, Terminal, backend::TestBackend, buffer::Buffer};
use serde_json::json;

use super::{
    app::{App, Reaction, SessionKind},
    panes,
};
use crate::{
    driver::Handle,
    roll::Mode,
    session::SessionCommand,
    sim::{
        Scenario,
        tests::{Harness, pass, rest, until},
    },
};

struct Cockpit {
    app: App,
    session: Handle,
    harness: Harness,
    clipboard: String,
}

pub fn key(letter: char) -> Event {
    let code = match letter {
        '\r' => KeyCode::Enter,
        '\t' => KeyCode::Tab,
        '\x1b' => KeyCode::Esc,
        other => KeyCode::Char(other),
    };
    Event::Key(code.into())
}

fn mouse(kind: MouseEventKind, column: u16, row: u16) -> Event {
    Event::Mouse(MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE })
}

fn frame(app: &App, width: u16, height: u16) -> Buffer {
    drawn(|frame| panes::draw(frame, app), width, height)
}

fn drawn(draw: impl Fn(&mut Frame), width: u16, height: u16) -> Buffer {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(draw).unwrap().buffer.clone()
}

fn text(frame: &Buffer) -> String {
    let row = |cells: &[ratatui::buffer::Cell]| {
        cells.iter().map(|cell| cell.symbol()).collect::<String>()
    };
    frame
        .content
        .chunks(frame.area.width.into())
        .map(|cells| row(cells).trim_end().to_owned() + "\n")
        .collect()
}

impl Cockpit {
    async fn open() -> Self {
        Self::of("blocked-budget").await
    }

    async fn of(scenario: &str) -> Self {
        let scenario = Scenario::load(Some(scenario)).unwrap();
        let session_kind = SessionKind::Demo { about: scenario.about.clone() };
        Self::on(Harness::seeded(scenario, json!({}), 1), session_kind).await
    }

    async fn on(mut harness: Harness, session_kind: SessionKind) -> Self {
        harness.driver_settings.mode = Mode::Step;
        let mut setup = harness.setup("operator");
        (setup.location.account, setup.location.context) =
            (Some("123456789012".into()), Some("admin@prod-eu".to_owned()));
        let session = harness.open(setup).await;
        let app = App::new(session.snapshot(), session.clock.now(), TimeZone::UTC, session_kind);
        Self { app, session, harness, clipboard: String::new() }
    }

    async fn wait(&mut self, seconds: u64) {
        self.app.sync_with(&mut self.session);
        pass(seconds).await;
        self.app.sync_with(&mut self.session);
        self.app.show(self.session.snapshot());
    }

    async fn give(&mut self, event: Event) {
        match self.app.handle_event(event) {
            Reaction::Send(command) => self.session.send(command),
            Reaction::Copy(text) => self.clipboard = text,
            _ => {}
        }
        self.wait(1).await;
    }

    async fn press(&mut self, keys: &str) {
        for letter in keys.chars() {
            self.give(key(letter)).await;
        }
    }

    /// Clicks the first place where these words appear on an 80x24 screen.
    async fn click(&mut self, words: &str) {
        let screen = self.screen(80, 24);
        let found = screen
            .lines()
            .zip(0..)
            .find_map(|(line, row)| Some((line[..line.find(words)?].chars().count(), row)));
        let (column, row) = found.unwrap_or_else(|| panic!("no `{words}` on:\n{screen}"));
        self.give(mouse(MouseEventKind::Down(MouseButton::Left), column as u16, row)).await;
    }

    /// Waits until the roll ends or is on hold.
    async fn rest(&mut self) {
        rest(&mut self.session).await;
        self.wait(1).await;
    }

    fn screen(&self, width: u16, height: u16) -> String {
        text(&frame(&self.app, width, height))
    }

    #[track_caller]
    fn shows(&self, words: &str) {
        let screen = self.screen(80, 24);
        assert!(screen.contains(words), "no `{words}` on:\n{screen}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_blocked_drain_shows_pod_budget_and_sibling_at_both_sizes() {
    let mut cockpit = Cockpit::open().await;
    assert!(cockpit.screen(80, 24).contains("Press n to review a roll of 6 machines"));
    cockpit.press("nyn").await;
    until(&mut cockpit.session, |now| !now.approvals.is_empty()).await;
    cockpit.press("wn").await;
    let dialog = cockpit.screen(80, 24);
    assert!(
        ["Cluster   prod-eu", "Instance  i-0", "These pods lose their emptyDir data: shop/search-"]
            .iter()
            .all(|words| dialog.contains(words)),
        "{dialog}"
    );
    cockpit.press("y").await;
    cockpit.wait(60).await;
    for (width, height) in [(80, 24), (160, 48)] {
        let screen = cockpit.screen(width, height);
        let wanted = [
            "STEP",
            "you drive",
            "0/6 replaced",
            "! Drain",
            "Surge━",
            "! blocked",
            "cannot be evicted yet",
            "PDB shop/checkout allows 0 disruptions (5 healthy, 5 required)",
            "ContainerCreating",
        ];
        assert!(wanted.iter().all(|words| screen.contains(words)), "{screen}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_others_do_appears_on_the_timeline() {
    let mut cockpit = Cockpit::open().await;
    cockpit.press("ny").await;
    cockpit.harness.scale_up("nodes-a");
    cockpit.wait(90).await;
    let screen = cockpit.screen(80, 24);
    assert!(
        screen.lines().any(|line| line.contains("◆") && line.contains("outside change: i-")),
        "{screen}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_dialog_is_void_once_its_facts_change() {
    let mut cockpit = Cockpit::open().await;
    cockpit.press("nyn").await;
    until(&mut cockpit.session, |now| !now.approvals.is_empty()).await;
    cockpit.press("wn").await;
    cockpit.session.send(SessionCommand::SetMode(Mode::Confirm));
    cockpit.wait(1).await;
    assert!(cockpit.screen(80, 24).contains("Out of date: the situation has changed"));
    cockpit.press("y").await;
    cockpit.wait(60).await;
    assert_eq!(cockpit.harness.writes("cordon"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_asks_before_it_starts_another_update_by_eks() {
    let blocked = "{groups: [{name: a, kind: eks, size: 2, outdated: 2}], workloads: [{name: web, replicas: 2, minAvailable: 2}]}";
    let harness = Harness::new(blocked, serde_json::json!({"forecast": false}));
    let mut cockpit = Cockpit::on(harness, SessionKind::Demo { about: Default::default() }).await;
    cockpit.press("mnyny").await;
    cockpit.wait(400).await;
    cockpit.shows("Also blocked: ");
    cockpit.wait(1200).await;
    cockpit.shows("EKS could not");
    cockpit.press("r").await;
    cockpit.wait(60).await;
    cockpit.shows("Have EKS update a again?");
    assert_eq!(cockpit.harness.writes("update a").len(), 1);
    cockpit.press("y").await;
    cockpit.wait(60).await;
    assert_eq!(cockpit.harness.writes("update a").len(), 2);
}
