//! A plan's screens, reached by keys.

use std::sync::Arc;

use jiff::{SignedDuration, tz::TimeZone};

use super::{
    app::{PlanApp, Response},
    panes,
};
use crate::{
    clock::Clock,
    cockpit::tests::{key, screens::keep_drawn},
    plan::{Handle, Setup},
    roll::Mode,
    sim::{Scenario, Sim, tests::pass},
};

#[tokio::test(start_paused = true)]
async fn a_plan_shows_its_changes_before_it_applies_them() {
    let clock = Clock::scaled("2026-03-07T22:00:00Z".parse().unwrap(), 1.0);
    let sim = Sim::new(Scenario::load(Some("plan")).unwrap(), 1, clock.clone());
    let staged = sim.stage_plan(&Default::default(), &Default::default()).unwrap().unwrap();
    let setup = Setup {
        file: Arc::new(staged.file),
        outside: staged.outside,
        shelf: staged.shelf,
        clock: staged.clock,
        person: "operator".into(),
        host: "here".to_owned(),
        mode: Mode::Step,
        only: Vec::new(),
        windows: Default::default(),
        retry: false,
        confirm_destroy: None,
        take_over: None,
        attended: true,
        cloud_only: false,
        poll_interval: SignedDuration::from_secs(5),
    };
    let handle = Handle::start(setup).await.unwrap();
    let mut app =
        PlanApp::new(handle.setup().file.clone(), handle.snapshot(), clock.now(), TimeZone::UTC);
    for (keys, name) in [("wnn", "plan-dialog"), ("y", "plan-applying")] {
        for letter in keys.chars() {
            if let Response::Send(command) = app.take(key(letter)) {
                handle.send(command);
            }
            pass(30).await;
            app.show(handle.snapshot(), clock.now());
        }
        keep_drawn(name, |frame| panes::draw(frame, &app, None));
    }
}
