//! The cockpit of `plan run`. While a step runs a roll, it shows the roll's screen, with the plan's
//! steps in one line above it.

use std::{ops::ControlFlow, sync::Arc};

use crossterm::event::Event;
use ratatui::Frame;

use super::{
    plan::{
        app::{PlanApp, Viewer},
        panes,
    },
    roll::{
        app::{App, SessionKind},
        window_title,
    },
    shell::{
        keys::{self, Action},
        terminal::Screen,
        view::{self, Reaction, View},
    },
};
use crate::{
    driver::{self, Purpose},
    plan::{Handle, RollHandover},
    roll::{Mode, StopReason},
    session::SessionCommand,
};

struct PlanView<'a> {
    handle: &'a mut Handle,
    app: PlanApp,
    /// The roll that the current step runs. `roll_app` is its screen. Either both are set or
    /// neither is.
    handover: &'a mut Option<RollHandover>,
    roll_app: Option<App>,
    has_started_roll: bool,
}

enum Update {
    Plan,
    RollBegins(RollHandover),
    /// `None` if the roll's driver has ended.
    Roll(Option<Arc<driver::Snapshot>>),
}

/// Runs until the user quits or the terminal is lost, and returns the reason. The plan is still
/// running afterwards, and so is the roll in `handover`, if there is one.
pub async fn run(
    screen: &mut Screen,
    handle: &mut Handle,
    handover: &mut Option<RollHandover>,
) -> StopReason {
    let (now, zone) = (handle.setup().clock.now(), jiff::tz::TimeZone::system());
    let app = PlanApp::new(handle.snapshot(), Viewer::Driver, now, zone);
    let mut plan_view = PlanView { handle, app, handover, roll_app: None, has_started_roll: false };
    view::run(screen, &mut plan_view).await
}

/// Whether nothing is left for a person to do in this roll.
fn is_over(roll: &driver::Snapshot) -> bool {
    match &roll.preview {
        _ if roll.unfinished().is_some() => false,
        Some(Ok(preview)) => preview.selection.groups.is_empty() || roll.roll.is_some(),
        Some(Err(_)) => true,
        None => roll.roll.is_some(),
    }
}

impl View for PlanView<'_> {
    type Update = Update;

    fn refresh(&mut self) -> ControlFlow<()> {
        let Self { handle, app, .. } = self;
        let clock = handle.setup().clock.clone();
        app.show(handle.snapshots.borrow_and_update().clone(), clock.now());
        app.speed = clock.speed();
        while handle.records.try_recv().is_ok() {}
        if let Some((handover, roll_app)) = self.handover.as_mut().zip(self.roll_app.as_mut()) {
            roll_app.sync_with(&mut handover.session);
            // In Auto mode the driver has already approved the whole plan.
            if !self.has_started_roll
                && roll_app.snapshot.loaded
                && !is_over(&roll_app.snapshot)
                && app.snapshot.mode == Mode::Auto
                && !app.snapshot.is_paused()
            {
                self.has_started_roll = true;
                let (purpose, take_over) = (Purpose::StartOrResume, app.snapshot.take_over);
                handover.session.send(driver::Command::Drive { purpose, take_over });
            }
        }
        ControlFlow::Continue(())
    }

    fn draw(&self, frame: &mut Frame) {
        panes::draw(frame, &self.app, self.roll_app.as_ref());
    }

    fn title(&self) -> (String, Option<String>) {
        let needs_person = self
            .roll_app
            .as_ref()
            .map_or_else(|| self.app.needs_person(), window_title::needs_person);
        (format!("plan {}", self.app.snapshot.name), needs_person)
    }

    fn handle_input(&mut self, event: Event, screen: &Screen) -> ControlFlow<()> {
        let Self { handle, app, .. } = self;
        let clock = &handle.setup().clock;
        let action = event.as_key_event().and_then(|key| keys::action(key, app.keyset()));
        match self.handover.as_ref().zip(self.roll_app.as_mut()) {
            Some((_, roll_app))
                if roll_app.overlay.is_none()
                    && app.overlay.is_none()
                    && action == Some(Action::Overview) =>
            {
                app.overview ^= true;
                ControlFlow::Continue(())
            }
            // Keys that control the work go to the roll, so that one key pauses what is running.
            Some((handover, roll_app))
                if !app.overview
                    || (app.overlay.is_none() && action.is_some_and(keys::controls_work)) =>
            {
                app.overview = false;
                let reaction = roll_app.handle_event(event);
                // A switch to Step or Confirm mode also applies to the rest of the plan. A switch
                // to Auto applies only to this roll.
                if let Reaction::Send(driver::Command::Session(
                    command @ SessionCommand::SetMode(Mode::Step | Mode::Confirm),
                )) = &reaction
                {
                    handle.send(command.clone());
                }
                reaction.carry_out(screen, clock, |command| handover.session.send(command))
            }
            _ => app.handle_event(event).carry_out(screen, clock, |command| handle.send(command)),
        }
    }

    async fn next_update(&mut self) -> Update {
        let roll = async {
            match self.handover.as_mut() {
                Some(handover) => handover.session.changed().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            Some(handover) = self.handle.handovers.recv() => Update::RollBegins(handover),
            snapshot = roll => Update::Roll(snapshot),
            _ = self.handle.snapshots.changed() => Update::Plan,
        }
    }

    async fn handle_update(&mut self, update: Update) -> ControlFlow<()> {
        match update {
            Update::Plan => {}
            Update::RollBegins(handover) => {
                let (now, zone) = (self.handle.setup().clock.now(), self.app.zone.clone());
                self.roll_app =
                    Some(App::new(handover.session.snapshot(), now, zone, SessionKind::Plan));
                (*self.handover, self.has_started_roll) = (Some(handover), false);
                (self.app.overview, self.app.overlay) = (false, None);
            }
            Update::Roll(snapshot) => {
                match snapshot.filter(|now| !is_over(now)).zip(self.roll_app.as_mut()) {
                    Some((snapshot, roll_app)) => roll_app.show(snapshot),
                    None => {
                        // The roll stays in `handover` while it stops, so that the code that
                        // handles a signal can still find it.
                        if let Some(handover) = self.handover.as_mut() {
                            handover.session.stop(StopReason::Quit).await;
                        }
                        self.roll_app = None;
                        self.handover.take().map(|handover| handover.done.send(Ok(())));
                    }
                }
            }
        }
        ControlFlow::Continue(())
    }
}
