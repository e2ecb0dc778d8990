//! Becoming the driver, and then starting or resuming a roll.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::TimeZone};

use super::{
    Purpose, Refusal,
    become_driver::{Claimed, claim},
    driving_state::{ClusterWriter, DrivingState},
    state::{Input, ProcessRole, RollProcess},
};
use crate::{
    fleet::{Person, RollId},
    journal::Log,
    roll::{DriverSettings, Event, Goal, NodeRequest, Options, RemedyFlag, Roll, Scope, Selection},
    session::{HeldLease, NewRequests, TakeOver},
};

const ROLL_ID: &str = "%Y%m%d-%H%M%S";

impl RollProcess {
    pub(super) fn begin_claim(&mut self, purpose: Purpose, take_over: Option<TakeOver>) {
        if !matches!(self.role, ProcessRole::Watching) {
            return;
        }
        if self.setup.read_only {
            return self.show_notice("This session is read-only.");
        }
        let rolls = matches!(purpose, Purpose::Start(_) | Purpose::Resume | Purpose::StartOrResume);
        if let Some(mistake) = self.setup.settings_mistake.clone().filter(|_| rolls) {
            self.refusal = Some(Refusal::SettingsFile(mistake));
            return;
        }
        // Check before taking over that this process could resume the roll. Otherwise the current
        // driver would be stopped for nothing.
        if let Some(Err(refusal)) = self
            .unfinished()
            .map(|roll| self.may_resume(roll, purpose))
            .filter(|_| take_over.is_some())
        {
            self.refusal = Some(refusal);
            return;
        }
        self.refusal = None;
        let take_over = take_over.and_then(|how| Some((how, self.request_sender()?)));
        let (setup, known, inputs) =
            (self.setup.clone(), self.known(), self.channels.inputs.clone());
        let task = self.tasks.work.spawn(async move {
            let _ = inputs.send(Input::Claimed(Box::new(claim(setup, known, take_over).await)));
        });
        self.role = ProcessRole::Claiming { task, purpose };
    }

    pub(super) fn give_up_claim(&mut self) {
        if let ProcessRole::Claiming { task, .. } = &self.role {
            task.abort();
            self.role = ProcessRole::Watching;
        }
    }

    pub(super) fn claimed(&mut self, result: Result<Claimed, Refusal>) {
        let ProcessRole::Claiming { purpose, .. } = self.role else { return };
        let Claimed { person, lock, lease_task, chosen } = match result {
            Ok(claimed) => claimed,
            Err(refusal) => {
                (self.role, self.refusal) = (ProcessRole::Watching, Some(refusal));
                return;
            }
        };
        self.channels.request_sender = None;
        self.reads.not_before.clear();
        self.use_journal(chosen);
        let has_webhook = match purpose {
            Purpose::Note => self.had_webhook(),
            _ => self.setup.hooks.webhook.is_some(),
        };
        let shared = lease_task.map(|lease_task| {
            let (lease, renewing) = HeldLease::start(lease_task);
            self.tasks.work.spawn(renewing);
            ClusterWriter {
                new_requests: NewRequests::for_term(lease.term()),
                lease,
                given: 0,
                overdue: 0,
                has_webhook,
            }
        });
        let (unsent, in_flight) = (BTreeMap::new(), BTreeMap::new());
        self.role = ProcessRole::Driving(Box::new(DrivingState {
            _lock: lock,
            shared,
            saved: 0,
            unsent,
            in_flight,
            control_request: None,
            partner_requests: Vec::new(),
            leaving: None,
        }));
        self.stored.config_maps_changed = true;
        let result = match purpose {
            Purpose::Note => self.record_own_note(person),
            _ => self.start_or_resume(purpose, person.clone()).map(|()| self.record_reason(person)),
        };
        match result {
            Ok(()) => {
                self.has_driven = true;
                self.note_dropped_changes();
            }
            Err(refusal) => {
                self.refusal = Some(refusal);
                self.leave(None);
            }
        }
    }

    fn record_reason(&mut self, by: Person) {
        if let Some(text) = self.setup.reason.clone() {
            let is_abort = self.unfinished().is_some_and(|roll| roll.aborting);
            let text = if is_abort { format!("for the abort: {text}") } else { text };
            self.record(Event::ReasonGiven { by, text });
        }
    }

    fn record_own_note(&mut self, by: Person) -> Result<(), Refusal> {
        let text = self
            .own_note
            .take()
            .filter(|_| self.journal.log.is_some())
            .ok_or(Refusal::NothingToDo)?;
        self.journal.has_seen_roll = true;
        self.record(Event::Noted { by, text });
        self.leave(None);
        Ok(())
    }

    fn may_resume(&self, roll: &Roll, purpose: Purpose) -> Result<(), Refusal> {
        let scope = &roll.scope;
        match purpose {
            Purpose::Start(_) => Err(Refusal::SelectionChanged),
            Purpose::Request => Ok(()),
            Purpose::StartOrResume if !self.setup.scope.resumes(scope) => {
                Err(Refusal::OtherScope(roll.resume_command_while_unfinished()))
            }
            _ => {
                let missing =
                    self.setup.backends.missing_cloud.clone().filter(|_| roll.needs_cloud());
                missing.map_or(Ok(()), |(_, fault)| Err(fault))?;
                self.check_merged_settings(roll, purpose)
            }
        }
    }

    fn start_or_resume(&mut self, purpose: Purpose, driver: Person) -> Result<(), Refusal> {
        let mut driver_settings = Box::new(DriverSettings {
            driver: driver.clone(),
            ..self.setup.driver_settings.clone()
        });
        let granted = self
            .remedy_flags()?
            .into_iter()
            .map(|offer| Event::Remedied { remedy: offer.remedy, by: driver.clone() });
        let granted: Vec<_> = granted.collect();
        if let Some(roll) = self.unfinished() {
            self.may_resume(roll, purpose)?;
            // The flags of a `drain` or `replace` must not change how the rest of the roll runs.
            driver_settings.requests_only = purpose == Purpose::Request;
            let own = if driver_settings.requests_only {
                Options::default()
            } else {
                driver_settings.options
            };
            driver_settings.options = own.or(roll.options());
            let is_draining = roll.scope.goal == Goal::Drain && purpose != Purpose::Abort;
            let overridden = is_draining.then(|| driver_settings.options.clone());
            let abort = purpose == Purpose::Abort && !roll.aborting;
            self.record(Event::DriverChanged { driver_settings });
            overridden.inspect(|options| self.record_overrides(options, &driver));
            if abort {
                self.record(Event::AbortRequested { by: driver });
            }
            granted.into_iter().for_each(|event| self.record(event));
            return Ok(());
        }
        for remedy_flag in &self.setup.remedy_flags {
            let flag = match remedy_flag {
                RemedyFlag::RollBack(_) => "--roll-back",
                RemedyFlag::RunAgain(_) => "--run-again",
                _ => continue,
            };
            return Err(Refusal::RemedyFlag(format!("{flag} needs an unfinished roll")));
        }
        if let Some(request) = self
            .own_request
            .as_ref()
            .filter(|_| purpose == Purpose::Request)
            .map(|own| own.request.clone())
        {
            return self.start_request(&request, driver_settings, granted);
        }
        let mut preview = self.preview().ok_or(Refusal::SelectionChanged)??;
        match purpose {
            Purpose::Start(shown) if shown != preview.id => return Err(Refusal::SelectionChanged),
            Purpose::Resume | Purpose::Abort | Purpose::Request | Purpose::Note => {
                return Err(Refusal::NothingToDo);
            }
            _ if preview.selection.groups.is_empty() => return Err(Refusal::NothingToDo),
            _ => self.may_start()?,
        }
        if let Some(forecast) = self
            .screen
            .forecast
            .as_ref()
            .filter(|_| self.setup.scope.uses_forecast(&driver_settings))
        {
            for name in preview
                .selection
                .groups
                .iter()
                .map(|part| part.group.name.clone())
                .collect::<Vec<_>>()
            {
                forecast.obstacle(&name).inspect(|why| {
                    preview.selection.skip_group(&name, why.message.trim_end_matches('.'))
                });
            }
        }
        self.start(self.setup.scope.clone(), preview.selection, driver_settings, granted);
        Ok(())
    }

    fn start_request(
        &mut self,
        request: &NodeRequest,
        own: Box<DriverSettings>,
        granted: Vec<Event>,
    ) -> Result<(), Refusal> {
        self.may_start()?;
        let selection = self.select_for(request)?;
        let answer = Event::Requested {
            request: request.id,
            by: own.driver.clone(),
            groups: Vec::new(),
            options: None,
            cordoned: self.own_cordons(request, &selection),
            control_plane_size: None,
        };
        let driver_settings = Box::new(DriverSettings { options: request.options.clone(), ..*own });
        self.start(request.scope.clone(), selection, driver_settings, granted);
        self.record(answer);
        Ok(())
    }

    fn start(
        &mut self,
        scope: Scope,
        selection: Selection,
        driver_settings: Box<DriverSettings>,
        granted: Vec<Event>,
    ) {
        let roll =
            next_id(self.journal.log.as_ref().map(|log| &log.roll().id), self.setup.clock.now());
        let (cluster, by) = (self.setup.location.cluster.clone(), driver_settings.driver.clone());
        let overridden = (scope.goal == Goal::Drain).then(|| driver_settings.options.clone());
        self.adopt(Some(Log::default()));
        self.choice = Default::default();
        let mut selection = selection.with_baseline(&self.world.cluster);
        if let Some(fleet) = &self.world.fleet {
            selection = selection.with_differences(fleet);
        }
        self.record(Event::Started {
            roll,
            cluster,
            scope: Box::new(scope),
            selection,
            driver_settings,
        });
        overridden.inspect(|options| self.record_overrides(options, &by));
        granted.into_iter().for_each(|event| self.record(event));
    }
}

/// Returns the ID of a new roll, which is its start time. It is always later than the previous ID,
/// so that rolls stay in order even if this computer's clock is behind.
fn next_id(previous: Option<&RollId>, now: Timestamp) -> RollId {
    let previous = previous.and_then(|id| DateTime::strptime(ROLL_ID, id.as_ref()).ok());
    let earliest = previous.map(|time| time.saturating_add(SignedDuration::from_secs(1)));
    TimeZone::UTC
        .to_datetime(now)
        .max(earliest.unwrap_or(DateTime::MIN))
        .strftime(ROLL_ID)
        .to_string()
        .into()
}
