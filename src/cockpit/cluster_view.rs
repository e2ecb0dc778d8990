//! The cockpit of `rollcage` and `rollcage watch`. It shows the fleet and its roll, or the plan
//! step that someone else is running on this cluster.

use std::{ops::ControlFlow, sync::Arc};

use crossterm::event::Event;
use jiff::tz::TimeZone;
use ratatui::Frame;

use super::{
    other_clusters::{Read, Reader, Switching},
    plan::{self, app::PlanApp},
    roll::{
        app::{App, Overlay, SessionKind},
        clusters::ClusterList,
        panes, window_title,
    },
    shell::{
        keys::{self, Action},
        terminal::Screen,
        view::{self, View},
    },
};
use crate::{
    driver::{Handle, Snapshot},
    roll::StopReason,
};

struct ClusterView<'a> {
    session: &'a mut Handle,
    app: App,
    /// The screen of the plan that another process runs. It is shown in place of the fleet while
    /// its `overview` is true.
    plan_app: Option<PlanApp>,
    reader: Option<Reader>,
}

pub enum Leaving {
    Stop(StopReason),
    /// The user asks for the cluster of this context.
    Switch(String),
}

enum Update {
    Snapshot(Option<Arc<Snapshot>>),
    OtherCluster(Box<Read>),
}

/// Runs until the user quits or switches, or the terminal is lost. The session is still running afterwards.
pub async fn run(
    screen: &mut Screen,
    session: &mut Handle,
    kind: SessionKind,
    switching: Option<Switching>,
) -> Leaving {
    let mut app = App::new(session.snapshot(), session.clock.now(), TimeZone::system(), kind);
    let reader = switching.map(|Switching { clusters, current, warning }| {
        app.clusters = Some(ClusterList::new(clusters.names(), clusters.aliases(), current));
        warning.inspect(|why| app.errors.raise(app.now, why, None));
        Reader::new(clusters)
    });
    let mut view = ClusterView { session, app, plan_app: None, reader };
    let reason = view::run(screen, &mut view).await;
    view.app.clusters.and_then(|list| list.chosen).map_or(Leaving::Stop(reason), Leaving::Switch)
}

impl ClusterView<'_> {
    fn shown_plan(&self) -> Option<&PlanApp> {
        self.plan_app.as_ref().filter(|plan_app| plan_app.overview)
    }
}

impl View for ClusterView<'_> {
    type Update = Update;

    fn refresh(&mut self) -> ControlFlow<()> {
        self.app.sync_with(self.session);
        if let Some((reader, list)) = self.reader.as_mut().zip(self.app.clusters.as_mut()) {
            if list.chosen.is_some() {
                return ControlFlow::Break(());
            }
            reader.follow(list, self.app.overlay == Some(Overlay::Clusters));
        }
        let is_new = self.plan_app.is_none();
        self.plan_app =
            PlanApp::watch(self.plan_app.take(), &self.app.snapshot, self.app.now, &self.app.zone);
        // The plan must not cover an open dialog. Otherwise a key that is meant for the dialog
        // would go to the plan.
        if let Some(plan_app) = self.plan_app.as_mut().filter(|_| is_new) {
            plan_app.overview = self.app.overlay.is_none();
        }
        ControlFlow::Continue(())
    }

    fn draw(&self, frame: &mut Frame) {
        match &self.plan_app {
            Some(plan_app) if plan_app.overview => plan::panes::draw(frame, plan_app, None),
            Some(plan_app) => plan::panes::draw(frame, plan_app, Some(&self.app)),
            None => panes::draw(frame, &self.app),
        }
    }

    fn title(&self) -> (String, Option<String>) {
        match self.shown_plan() {
            Some(plan_app) => (format!("plan {}", plan_app.snapshot.name), plan_app.needs_person()),
            None => (window_title::progress(&self.app), window_title::needs_person(&self.app)),
        }
    }

    fn handle_input(&mut self, event: Event, screen: &Screen) -> ControlFlow<()> {
        let Self { session, app, plan_app, .. } = self;
        let action = event.as_key_event().and_then(|key| keys::action(key, app.keyset()));
        let Some(plan_app) = plan_app else {
            return app
                .handle_event(event)
                .carry_out(screen, &session.clock, |it| session.send(it));
        };
        let is_closed = app.overlay.is_none() && plan_app.overlay.is_none();
        if is_closed && action == Some(Action::Overview) {
            plan_app.overview ^= true;
            return ControlFlow::Continue(());
        }
        // The pause key pauses the step, whichever screen is shown.
        plan_app.overview |=
            is_closed && action == Some(Action::Pause) && plan_app.accepts_requests();
        match plan_app.overview {
            true => plan_app
                .handle_event(event)
                .carry_out(screen, &session.clock, |it| session.send(it)),
            false => {
                app.handle_event(event).carry_out(screen, &session.clock, |it| session.send(it))
            }
        }
    }

    async fn next_update(&mut self) -> Self::Update {
        let Some(reader) = &mut self.reader else {
            return Update::Snapshot(self.session.changed().await);
        };
        tokio::select! {
        snapshot = self.session.changed() => Update::Snapshot(snapshot),
        read = reader.next() => Update::OtherCluster(Box::new(read)),
        }
    }

    async fn handle_update(&mut self, update: Self::Update) -> ControlFlow<()> {
        match (update, self.reader.as_mut().zip(self.app.clusters.as_mut())) {
            (Update::Snapshot(None), _) => return ControlFlow::Break(()),
            (Update::Snapshot(Some(snapshot)), _) => self.app.show(snapshot),
            (Update::OtherCluster(read), Some((reader, list))) => reader.show(*read, list),
            (Update::OtherCluster(_), None) => {}
        }
        ControlFlow::Continue(())
    }
}
