//! Simulates two people at their terminals. They do what is needed to keep the roll going, and also
//! press keys at random.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use jiff::SignedDuration;

use super::{generate::Faults, terminal::Terminal};
use crate::{
    driver::{Command, LeaseState, Purpose, Refusal, Setup, Snapshot},
    journal::{Log, latest_copy},
    roll::{
        Cause, DriverSettings, Goal, MachineRun, Mode, MoveDirection, NodeRequest, Reason, Remedy,
        Roll, Scope,
    },
    session::{SessionCommand, TakeOver},
    sim::tests::{Harness, dimension::Dimension, invariants::Grounds, watches::Silence},
};

pub struct People<'a> {
    harness: &'a Harness,
    faults: &'a Faults,
    setups: [Setup; 2],
    /// The driver's terminal, then the partner's. Without a partner, only one is open at a time.
    terminals: [Option<Terminal>; 2],
}

impl<'a> People<'a> {
    pub fn new(harness: &'a Harness, faults: &'a Faults) -> Self {
        let setups = ["driver", "partner"].map(|person| Setup {
            poll_interval: SignedDuration::from_secs(2),
            ..harness.sim.setup(
                harness.scope.clone(),
                DriverSettings { driver: person.into(), ..harness.driver_settings.clone() },
            )
        });
        let mut people = Self { harness, faults, setups, terminals: [None, None] };
        people.open(0);
        if faults.has_partner {
            people.open(1);
        }
        people
    }

    fn open(&mut self, person: usize) {
        let skews = self.faults.skews;
        self.terminals[person] =
            Some(Terminal::open(self.harness, &self.setups[person], skews[person]));
        if person == 1 && skews[0] != skews[1] {
            self.note(Dimension::ClockSkew);
        }
    }

    fn note(&self, dimension: Dimension) {
        self.harness.invariants().log.dimensions.insert(dimension);
    }

    /// Returns each terminal that is not frozen, with its current snapshot.
    fn screens(&self) -> impl Iterator<Item = (&Terminal, Arc<Snapshot>)> {
        let running = self.terminals.iter().flatten().filter(|each| !each.is_frozen());
        running.map(|terminal| (terminal, terminal.session.snapshot()))
    }

    fn driver(&self) -> Option<(&Terminal, Arc<Snapshot>)> {
        self.screens().find(|(_, now)| now.lease_state == LeaseState::Ours)
    }

    /// Also true while a process takes or releases the lease.
    fn is_anyone_driving(&self) -> bool {
        let is_driving = |lease_state: &LeaseState| {
            matches!(lease_state, LeaseState::Ours | LeaseState::Claiming | LeaseState::Leaving)
        };
        self.screens().any(|(_, now)| is_driving(&now.lease_state))
    }

    fn is_anyone_frozen(&self) -> bool {
        self.terminals.iter().flatten().any(Terminal::is_frozen)
    }

    /// Returns the final snapshot, once the roll has ended and no process holds the lease.
    pub fn final_screen(&self) -> Option<Arc<Snapshot>> {
        let is_dead = self.screens().any(|(terminal, _)| terminal.ports.link.is_dead());
        if is_dead || self.is_anyone_driving() || self.is_anyone_frozen() {
            return None;
        }
        let screens = || self.screens().map(|(_, now)| now);
        let ended = screens().find(|now| now.roll.as_ref().is_some_and(|roll| roll.is_over()));
        // The roll's end may not be in the cluster copy yet. The other person would then see the
        // roll as unfinished.
        let is_over_for_all = |_: &_| self.recorded_roll().is_none_or(|roll| roll.is_over());
        ended.or_else(|| {
            screens().find(|now| now.refusal == Some(Refusal::NothingToDo)).filter(is_over_for_all)
        })
    }

    /// Reads the roll from the cluster copy. A process that started after the roll ended does not
    /// show it.
    pub fn recorded_roll(&self) -> Option<Arc<Roll>> {
        let (origin, text) = latest_copy(&self.harness.sim.core.state().config_maps)?;
        Some(<Log>::read(&origin, text.as_bytes()).unwrap()?.roll().clone())
    }

    pub fn describe(&self) -> String {
        let describe = |(_, now): (_, Arc<Snapshot>)| {
            format!("{:?} {:?} {:?} {:?}\n", now.lease_state, now.refusal, now.hold(), now.waits)
        };
        self.screens().map(describe).collect()
    }

    /// Restarts crashed processes, gives approvals, and takes over if there is no driver.
    pub fn attend(&mut self, rng: &mut Rng) {
        for person in 0..2 {
            if self.terminals[person].take_if(|each| each.ports.link.is_dead()).is_some() {
                // With `--cloudonly` there is no cluster copy, so the same person must resume.
                let may_move = !self.faults.has_partner && !self.harness.driver_settings.cloud_only;
                self.open(if may_move { usize::from(rng.u8(..4) == 0) } else { person });
            }
            self.terminals[person].iter_mut().for_each(Terminal::thaw_if_due);
        }
        for (terminal, now) in self.screens() {
            let is_driver = now.lease_state == LeaseState::Ours;
            let Some(approval) =
                now.approvals.iter().find(|approval| approval.needs_second != is_driver)
            else {
                continue;
            };
            if let Some(seconded) =
                self.harness.invariants().seconded.as_mut().filter(|_| !is_driver)
            {
                seconded.insert((approval.instance.clone(), approval.stage));
            }
            terminal.session.send(SessionCommand::Confirm(approval.id));
        }
        if !self.is_anyone_driving() && self.final_screen().is_none() {
            self.take_over(rng);
        }
    }

    fn take_over(&self, rng: &mut Rng) {
        let has_begun = match self.harness.driver_settings.cloud_only {
            true => self.setups[0].store.latest().unwrap().is_some(),
            false => latest_copy(&self.harness.sim.core.state().config_maps).is_some(),
        };
        // With `--force`, a second start would roll every machine again.
        let purpose = if has_begun { Purpose::Resume } else { Purpose::StartOrResume };
        let loaded: Vec<_> = self.screens().filter(|(_, now)| now.loaded).collect();
        if let Some((terminal, _)) = rng.choice(loaded)
            && (has_begun || !self.is_anyone_frozen())
        {
            terminal.session.send(Command::Drive { purpose, take_over: Some(TakeOver::Insist) });
        }
    }

    /// Keeps the roll going after the faults have stopped. It resumes a paused roll and ends an
    /// extended soak. For a hold, it retries, skips or aborts, depending on the cause.
    pub fn answer(&self) {
        let Some((terminal, now)) = self.driver() else { return };
        let Some(roll) = now.unfinished() else { return };
        let is_lasting = self.harness.invariants().heard.grounds == Some(Grounds::Lasting);
        let time = terminal.session.clock.now();
        terminal.session.send(match &roll.hold {
            None if roll.paused_by.is_some() => Command::Session(SessionCommand::Resume),
            None => {
                let is_extended = |machine_run: &&MachineRun| {
                    machine_run.soak.lasted.is_none() && !machine_run.soak.extra.is_zero()
                };
                let Some(machine_run) =
                    roll.machine_runs().map(|(_, machine_run)| machine_run).find(is_extended)
                else {
                    return;
                };
                Command::Remedy(Remedy::EndSoak { instance: machine_run.id().clone() })
            }
            Some(hold) if hold.cause == Cause::Window => {
                self.note(Dimension::ClosedWindow);
                let window = roll.options().window(time).unwrap();
                if !window.is_open(time)
                    || window.end.timestamp().duration_since(time).as_hours() < 1
                {
                    return;
                }
                Command::Session(SessionCommand::Retry)
            }
            Some(_) if !is_lasting => Command::Session(SessionCommand::Retry),
            Some(hold) => match hold.group.clone().filter(|_| roll.aborting) {
                Some(group) => Command::Skip { group, instance: hold.instance.clone() },
                None => Command::Abort,
            },
        });
    }

    /// Simulates one second of random key presses, freezes and silent watches.
    pub fn act_at_random(&mut self, rng: &mut Rng) {
        if self.faults.requests && rng.u8(..12) == 0 {
            self.request(rng);
        }
        if let Some((terminal, now)) = self.driver() {
            let steering = self.faults.steers.then(|| self.steer(&now, rng)).flatten();
            let commands = self.press_a_key(&now, rng).into_iter().chain(steering);
            commands.for_each(|command| terminal.session.send(command));
            if self.faults.schedules_pauses && rng.u8(..15) == 0 {
                terminal.session.send(Command::SchedulePause(rng.u8(..4) > 0));
            }
            self.interfere(rng);
        }
        for terminal in self.terminals.iter_mut().flatten().filter(|each| !each.is_frozen()) {
            let seconds = |rng: &mut Rng, most| Duration::from_secs(rng.u64(2..=most));
            if terminal.ports.link.take_freeze() {
                terminal.freeze(seconds(rng, 40));
            } else if self.faults.silences && rng.u8(..15) == 0 {
                let silence = [Silence::Everything, Silence::Workloads, Silence::Broken];
                let (silence, lasts) = (silence[rng.usize(..3)], seconds(rng, 65));
                terminal.ports.watches.fall_silent(&terminal.ports.link, silence, lasts);
            } else if self.faults.freezes && rng.u8(..25) == 0 {
                terminal.freeze(seconds(rng, 70));
            }
        }
    }

    /// Asks to drain or replace a Node, from either terminal.
    fn request(&self, rng: &mut Rng) -> Option<()> {
        let screens: Vec<_> = self
            .screens()
            .filter(|(_, now)| {
                now.loaded
                    && now
                        .unfinished()
                        .is_some_and(|roll| roll.progress().done < roll.progress().total)
            })
            .collect();
        let (terminal, now) = rng.choice(screens)?;
        let state = self.harness.sim.core.state();
        let (node, is_drain) = (rng.choice(state.nodes.values())?, rng.bool());
        self.harness.invariants().allow_request(&state, node, is_drain);
        let scope = Scope::of_nodes(
            if is_drain { Goal::Drain } else { Goal::Replace },
            vec![node.name.to_string()],
        );
        let request = Box::new(NodeRequest::new(scope, now.own_options.clone()));
        terminal.session.send(Command::Request { request, take_over: None });
        Some(())
    }

    /// Delays the watches of every process for a few seconds.
    pub fn delay_watches(&self) {
        for (Terminal { ports, .. }, _) in self.screens() {
            ports.watches.fall_silent(&ports.link, Silence::Everything, Duration::from_secs(3));
        }
    }

    /// Sometimes makes the watcher take over, abort or pause.
    fn interfere(&self, rng: &mut Rng) {
        let is_watching = |now: &Snapshot| {
            matches!(now.lease_state, LeaseState::Theirs { .. }) && now.unfinished().is_some()
        };
        let Some((terminal, _)) = self.screens().find(|(_, now)| is_watching(now)) else { return };
        let take_over = Some(if rng.bool() { TakeOver::Ask } else { TakeOver::Insist });
        let (dimension, command) = match rng.u8(..100) {
            0..5 => (
                Dimension::TakeOverFromLiveDriver,
                Command::Drive { purpose: Purpose::Resume, take_over },
            ),
            5 => (Dimension::AbortByPartner, Command::Drive { purpose: Purpose::Abort, take_over }),
            6..9 => (Dimension::PauseByPartner, Command::Session(SessionCommand::Pause)),
            _ => return,
        };
        self.note(dimension);
        terminal.session.send(command);
    }

    fn press_a_key(&self, now: &Snapshot, rng: &mut Rng) -> Option<Command> {
        let machine_run = now.unfinished().and_then(|roll| roll.machine_runs().next());
        Some(match (rng.u8(..150), machine_run) {
            (0..4, _) => Command::Session(SessionCommand::Pause),
            (4..40, _) => Command::Session(SessionCommand::Resume),
            (40..80, _) => Command::Session(SessionCommand::Retry),
            (80..83, _) => Command::Session(SessionCommand::SetMode(
                [Mode::Step, Mode::Confirm, Mode::Auto][rng.usize(..3)],
            )),
            (83, Some((run, machine_run))) => Command::Skip {
                group: run.name().clone(),
                instance: Some(machine_run.id().clone()),
            },
            (84, _) if rng.bool() => Command::Abort,
            (88..130, _) if now.hold().is_some_and(|hold| hold.reason == Some(Reason::Command)) => {
                let again = now
                    .offers
                    .iter()
                    .find(|offer| matches!(offer.remedy, Remedy::RunAgain { .. }))?;
                // A person checks first that the earlier run has ended, and that the machine is not booting.
                let state = self.harness.sim.core.state();
                let (group, machine) = state.machine(again.instance.as_ref()?)?;
                let is_idle = state.operations.iter().all(|each| each.end.is_some())
                    && group.booted[&machine.id].0 != group.spec.version;
                Command::Remedy(is_idle.then(|| again.remedy.clone())?)
            }
            (85..88, _) => {
                let remedy = Some(rng.choice(&now.offers)?.remedy.clone())
                    .filter(|it| !matches!(it, Remedy::RunAgain { .. }))?;
                self.harness.invariants().allow(&remedy);
                Command::Remedy(remedy)
            }
            _ => return None,
        })
    }

    /// Picks a random command that reorders, skips or brings back machines, or changes the surge.
    fn steer(&self, now: &Snapshot, rng: &mut Rng) -> Option<Command> {
        let roll = now.unfinished()?;
        let run = rng.choice(&roll.groups)?;
        let due: Vec<_> = run
            .machine_runs
            .iter()
            .map(|machine_run| &machine_run.selected)
            .chain(run.waiting())
            .collect();
        let (group, instance) =
            (run.name().clone(), rng.choice(due).map(|selected| selected.instance.clone()));
        let direction = if rng.bool() { MoveDirection::Earlier } else { MoveDirection::Later };
        let command = match rng.u8(..30) {
            0..3 => Command::Reorder {
                group,
                instance: instance.filter(|_| rng.u8(..4) > 0),
                direction,
            },
            3 => Command::Skip { group, instance: instance.filter(|_| rng.u8(..4) > 0) },
            4..12 => Command::BringBack { group, instance: None },
            12 if run.selection.fixed_surge(&roll.driver_settings).is_none()
                && !roll.scope.reimages(&roll.driver_settings) =>
            {
                let surge = rng.u32(1..4);
                self.harness.allow_surge(group.as_ref(), surge);
                Command::SetSurge { group, surge }
            }
            _ => return None,
        };
        self.note(Dimension::Steering);
        Some(command)
    }
}
