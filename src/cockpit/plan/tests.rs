//! A plan's screens, reached by keys.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use jiff::tz::TimeZone;

use super::{
    app::{PlanApp, Reaction, Viewer},
    panes,
};
use crate::{
    cockpit::roll::{
        app::{App, SessionKind},
        tests::{key, screens::keep_drawn},
    },
    driver::{self, Purpose},
    plan::{Handle, StepType, tests::Harness},
    roll::Mode,
    session::{Request, SessionCommand},
    sim::tests::pass,
};

async fn open(harness: &Harness) -> (Handle, PlanApp) {
    let handle = Handle::start(harness.setup.clone()).await.unwrap();
    let app =
        PlanApp::new(handle.snapshot(), Viewer::Driver, harness.setup.clock.now(), TimeZone::UTC);
    (handle, app)
}

async fn press(handle: &Handle, app: &mut PlanApp, keys: &str) {
    for letter in keys.chars() {
        if let Reaction::Send(command) = app.handle_event(key(letter)) {
            handle.send(command);
        }
        pass(30).await;
        app.show(handle.snapshot(), handle.setup().clock.now());
    }
}

#[tokio::test(start_paused = true)]
async fn a_plan_shows_its_changes_before_it_applies_them() {
    let harness = Harness::new(&[]);
    let (handle, mut app) = open(&harness).await;
    for (keys, name) in [("wnn", "plan-dialog"), ("y", "plan-applying")] {
        press(&handle, &mut app, keys).await;
        keep_drawn(name, |frame| panes::draw(frame, &app, None));
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_names_its_context_and_shows_a_request_for_control() {
    let harness = Harness::new(&[StepType::Addons]);
    let (handle, mut app) = open(&harness).await;
    press(&handle, &mut app, "wnn").await;
    keep_drawn("plan-context", |frame| panes::draw(frame, &app, None));

    harness.partner_asks(Request::Control { insist: false }).await;
    app.show(handle.snapshot(), harness.setup.clock.now());
    keep_drawn("plan-asked", |frame| panes::draw(frame, &app, None));
    press(&handle, &mut app, "\x1b").await;
    assert_eq!(handle.snapshot().stopping, None);
}

#[tokio::test(start_paused = true)]
async fn a_request_for_control_does_not_turn_the_rest_of_a_note_into_keys() {
    let harness = Harness::new(&[StepType::Addons]);
    let (handle, mut app) = open(&harness).await;
    press(&handle, &mut app, "wnowai").await;
    harness.partner_asks(Request::Control { insist: false }).await;
    app.show(handle.snapshot(), harness.setup.clock.now());
    assert_eq!(app.handle_event(key('t')), Reaction::Nothing);
    assert_eq!(
        app.handle_event(key('\r')),
        Reaction::Send(SessionCommand::Note("wait".to_owned()))
    );
}

#[tokio::test(start_paused = true)]
async fn a_note_can_be_cleared_and_pasted_and_has_a_limit() {
    let harness = Harness::new(&[StepType::Addons]);
    let (handle, mut app) = open(&harness).await;
    press(&handle, &mut app, "wnowai").await;
    app.handle_event(Event::Key(KeyEvent::new(KeyCode::Char('u'), KeyModifiers::CONTROL)));
    for text in ["a\rb".to_owned(), "c".repeat(600)] {
        assert_eq!(app.handle_event(Event::Paste(text)), Reaction::Nothing);
    }
    let note = format!("a b{}", "c".repeat(497));
    assert_eq!(app.handle_event(key('\r')), Reaction::Send(SessionCommand::Note(note)));
}

#[tokio::test(start_paused = true)]
async fn a_watcher_sees_the_changes_that_wait_for_a_second_approval() {
    let mut harness = Harness::new(&[StepType::Infra]);
    harness.setup.two_person = true;
    let (handle, mut app) = open(&harness).await;
    press(&handle, &mut app, "wnny").await;
    let setup = harness.setup.environment.roll(&Default::default()).await.unwrap();
    let watcher = driver::Handle::spawn(setup);
    pass(5).await;
    let now = harness.setup.clock.now();
    let mut app = PlanApp::watch(None, &watcher.snapshot(), now, &TimeZone::UTC).unwrap();
    keep_drawn("plan-watched", |frame| panes::draw(frame, &app, None));
    app.handle_event(key('n'));
    keep_drawn("plan-second", |frame| panes::draw(frame, &app, None));
    let awaited = handle.snapshot().approval.unwrap();
    assert_eq!(app.handle_event(key('y')), Reaction::Send(SessionCommand::Confirm(awaited.id)));
}

#[tokio::test(start_paused = true)]
async fn a_watcher_can_pause_a_plan_between_steps_for_as_long_as_its_process_lives() {
    let harness = Harness::new(&[StepType::Preflight, StepType::Addons]);
    let (handle, mut app) = open(&harness).await;
    press(&handle, &mut app, "wnw").await;
    let setup = harness.setup.environment.roll(&Default::default()).await.unwrap();
    let watcher = driver::Handle::spawn(setup);
    let screen = async |seconds| {
        pass(seconds).await;
        let now = harness.setup.clock.now();
        PlanApp::watch(None, &watcher.snapshot(), now, &TimeZone::UTC).unwrap()
    };
    let mut app = screen(60).await;
    keep_drawn("plan-between-steps", |frame| panes::draw(frame, &app, None));
    assert_eq!(app.handle_event(key(' ')), Reaction::Send(SessionCommand::Pause));
    watcher.send(SessionCommand::Pause);
    assert!(screen(3).await.snapshot.is_paused() && handle.snapshot().is_paused());

    drop(handle);
    assert!(screen(5).await.accepts_requests());
    assert!(!screen(12).await.accepts_requests());
}

#[tokio::test(start_paused = true)]
async fn the_plans_screen_shows_that_its_roll_is_paused() {
    let mut harness = Harness::new(&[StepType::Roll]);
    harness.setup.mode = Mode::Auto;
    let (mut handle, mut app) = open(&harness).await;
    let handover = handle.handovers.recv().await.unwrap();
    let (purpose, roll) = (Purpose::StartOrResume, &handover.session);
    pass(5).await;
    roll.send(driver::Command::Drive { purpose, take_over: None });
    pass(5).await;
    roll.send(SessionCommand::Pause);
    pass(5).await;
    let now = harness.setup.clock.now();
    app.show(handle.snapshot(), now);
    app.overview = true;
    let roll_app = App::new(roll.snapshot(), now, TimeZone::UTC, SessionKind::Plan);
    keep_drawn("plan-roll-paused", |frame| panes::draw(frame, &app, Some(&roll_app)));
}
