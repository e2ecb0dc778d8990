//! The cockpit, driven by keys against the real driver on the demo fleet.

use crossterm::event::{KeyCode, KeyEvent};
use jiff::tz::TimeZone;
use ratatui::{Terminal, backend::TestBackend};
use serde_json::json;

use super::{
    app::{App, Overlay, Reaction},
    panes,
};
use crate::{
    driver::{Command, Handle},
    roll::Mode,
    sim::{
        Scenario,
        tests::{Rig, pass, until},
    },
};

struct Cockpit {
    app: App,
    session: Handle,
    rig: Rig,
}

impl Cockpit {
    async fn open() -> Self {
        let mut rig = Rig::seeded(Scenario::load(None).unwrap(), json!({}), 1);
        rig.shift.mode = Mode::Step;
        let session = rig.open(rig.setup("operator")).await;
        Self { app: App::new(session.snapshot(), session.clock.now(), TimeZone::UTC), session, rig }
    }

    async fn wait(&mut self, seconds: u64) {
        pass(seconds).await;
        self.app.now = self.session.clock.now();
        self.app.show(self.session.snapshot());
    }

    async fn press(&mut self, keys: &str) {
        for key in keys.chars() {
            if let Reaction::Send(command) = self.app.press(KeyEvent::from(KeyCode::Char(key))) {
                self.session.send(command);
            }
            self.wait(1).await;
        }
    }

    fn screen(&self, width: u16, height: u16) -> String {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| panes::draw(frame, &self.app)).unwrap();
        terminal.backend().to_string()
    }
}

#[tokio::test(start_paused = true)]
async fn a_blocked_drain_shows_pod_budget_and_sibling_at_both_sizes() {
    let mut cockpit = Cockpit::open().await;
    assert!(cockpit.screen(80, 24).contains("Press n to review a roll of 6 machines"));
    cockpit.press("nyn").await;
    until(&mut cockpit.session, |now| !now.gates.is_empty()).await;
    cockpit.press("wn").await;
    let dialog = cockpit.screen(80, 24);
    assert!(
        ["Cluster   prod-eu", "Instance  i-0", "emptyDir data is lost with: shop/search-"]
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
            "Budget shop/checkout needs 5",
            "ImagePullBackOff",
        ];
        assert!(wanted.iter().all(|words| screen.contains(words)), "{screen}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_others_do_appears_on_the_timeline() {
    let mut cockpit = Cockpit::open().await;
    cockpit.press("ny").await;
    cockpit.rig.scale_up("nodes-a");
    cockpit.wait(90).await;
    let screen = cockpit.screen(80, 24);
    assert!(
        screen.lines().any(|line| line.contains("outside") && line.contains("not ours: i-")),
        "{screen}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_dialog_is_void_once_its_facts_change() {
    let mut cockpit = Cockpit::open().await;
    cockpit.press("nyn").await;
    until(&mut cockpit.session, |now| !now.gates.is_empty()).await;
    cockpit.press("wn").await;
    cockpit.session.send(Command::SetMode(Mode::Confirm));
    cockpit.wait(1).await;
    assert!(cockpit.screen(80, 24).contains("Void: the facts have changed"));
    cockpit.press("y").await;
    cockpit.wait(60).await;
    assert_eq!(cockpit.rig.writes("cordon"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn no_key_but_y_in_a_dialog_disrupts_a_node_at_any_size() {
    let mut cockpit = Cockpit::open().await;
    cockpit.press("ny").await;
    let mut rng = fastrand::Rng::with_seed(7);
    let keys = "nnnn mrsatoedjkgGhl/:?qy!é".chars().map(KeyCode::Char).chain([
        KeyCode::Esc,
        KeyCode::Esc,
        KeyCode::Enter,
        KeyCode::Tab,
        KeyCode::PageDown,
    ]);
    let keys: Vec<_> = keys.collect();
    for _ in 0..600 {
        let key = keys[rng.usize(..keys.len())];
        if key != KeyCode::Char('y') || !matches!(cockpit.app.overlay, Some(Overlay::Dialog(_))) {
            if let Reaction::Send(command) = cockpit.app.press(key.into()) {
                cockpit.session.send(command);
            }
            cockpit.wait(1).await;
            cockpit.screen(rng.u16(1..170), rng.u16(1..50));
        }
    }
    assert!(!cockpit.rig.writes("resize").is_empty(), "the keys never got the roll going");
    assert_eq!([cockpit.rig.writes("cordon"), cockpit.rig.writes("terminate")].concat(), [""; 0]);
}
