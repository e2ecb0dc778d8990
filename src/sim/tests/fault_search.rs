//! Random fleets, settings, keys and faults. Safety is checked throughout; once the faults stop,
//! the roll must finish, or hold for a reason that is true.
//!
//! `ROLLCAGE_SEEDS=FIRST..END` chooses the seeds.

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::catch_unwind,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use fastrand::Rng;
use jiff::SignedDuration;
use serde_json::json;

use super::{Rig, pass, wire::Wire};
use crate::{
    cloud::Provider,
    driver::{Command, Handle, Purpose, Seat, Setup, Snapshot, TakeOver},
    fleet::{Currency, GroupKind, Lifecycle, Mark, Role},
    roll::{Cause, Ending, Hold, Mode, Remedy, Shunt},
    sim::{
        Scenario,
        scenario::{GroupSpec, Image, Kind, WorkloadSpec},
        state::State,
    },
};

#[test]
fn every_seed_is_safe_and_comes_to_rest() {
    search_all(Provider::Aws, "0..2000");
}

#[test]
fn every_seed_on_azure_is_safe_and_comes_to_rest() {
    search_all(Provider::Azure, "0..250");
}

fn search_all(cloud: Provider, usual_seeds: &str) {
    let seeds = std::env::var("ROLLCAGE_SEEDS").unwrap_or(usual_seeds.to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    let (next, end) = (AtomicU64::new(first.parse().unwrap()), end.parse().unwrap());
    let (failed, endings) = (Mutex::new(Vec::new()), Mutex::new(BTreeMap::new()));
    let work = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < end
            && failed.lock().unwrap().len() < 6
        {
            let run = || {
                tokio::runtime::Builder::new_current_thread()
                    .enable_time()
                    .start_paused(true)
                    .build()
                    .unwrap()
                    .block_on(search(cloud, seed))
            };
            match catch_unwind(run) {
                Ok(ending) => {
                    *endings.lock().unwrap().entry(format!("{ending:?}")).or_insert(0) += 1
                }
                Err(_) => {
                    failed.lock().unwrap().push(format!("ROLLCAGE_SEEDS={seed}..{}", seed + 1))
                }
            }
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().unwrap().get())
            .for_each(|_| drop(scope.spawn(work)))
    });
    println!("{cloud:?} seeds {seeds}: {:?}", endings.lock().unwrap());
    assert_eq!(*failed.lock().unwrap(), [""; 0]);
}

fn random_rig(cloud: Provider, seed: u64, rng: &mut Rng) -> Rig {
    let seconds = SignedDuration::from_secs;
    let group = |name: &str, role, size: u32, rng: &mut Rng| GroupSpec {
        name: name.to_owned(),
        role,
        size,
        outdated: if rng.bool() { size } else { rng.u32(1..=size) },
        max: Some(size + rng.u32(0..2)),
        warm: u32::from(role == Role::Node && rng.u8(..10) == 0),
        balancer: (rng.u8(..6) == 0 && size > 1).then(|| seconds(2)),
        image: [Image::NeverLaunches, Image::NeverJoins, Image::NeverReady, Image::Outdated]
            .get(rng.usize(..40))
            .copied()
            .unwrap_or_default(),
        ..GroupSpec::default()
    };
    let mut groups = vec![group("a", Role::Node, rng.u32(1..=3), rng)];
    match rng.u8(..10) {
        0 => groups.push(group("m", Role::ControlPlane, [1, 3][rng.usize(..2)], rng)),
        1 => groups.push(group("x", Role::Bastion, 1, rng)),
        2 | 3 => groups.push(group("b", Role::Node, rng.u32(1..=2), rng)),
        _ => {}
    }
    let replicas = rng.u32(1..=3);
    let web = WorkloadSpec {
        name: "web".to_owned(),
        kind: [Kind::Deployment, Kind::StatefulSet][rng.usize(..2)],
        replicas,
        min_available: Some(replicas - u32::from(rng.u8(..30) > 0)),
        volume: rng.bool().then(|| seconds(1)),
        pinned: rng.u8(..30) == 0,
        ..WorkloadSpec::default()
    };
    let workloads = vec![
        web,
        WorkloadSpec { name: "agent".to_owned(), kind: Kind::DaemonSet, ..WorkloadSpec::default() },
    ];
    let mut scenario = Scenario {
        zones: rng.u8(1..=2),
        boot: seconds(4),
        pod_start: seconds(1),
        pod_stop: seconds(1),
        groups,
        workloads,
        ..Scenario::default()
    };
    let (surge, unavailable) =
        [("1", "0"), ("1", "0"), ("2", "0"), ("0", "1"), ("0", "2"), ("1", "1"), ("50%", "50%")]
            [rng.usize(..7)];
    let mut options = json!({
        "forced": {"maxSurge": surge, "maxUnavailable": unavailable},
        "surge_method": if rng.u8(..4) == 0 { "detach" } else { "capacity" },
        "max_parallel_groups": rng.u32(1..=2), "validate_count": rng.u32(0..=2), "validate_interval": "1s",
        "validation_timeout": "30s", "drain_timeout": "30s", "post_drain_delay": "1s", "evict_unmanaged": true,
        "node_interval": "1s", "control_plane_interval": "1s", "bastion_interval": "1s",
    });
    if cloud == Provider::Azure {
        options["surge_method"] = "capacity".into();
        options["strategy"] = ["replace", "reimage"][rng.usize(..2)].into();
        scenario.boot = seconds(8);
        for group in &mut scenario.groups {
            (group.kind, group.warm, group.balancer) = (GroupKind::Uniform, 0, None);
        }
    }
    options["forecast"] = (!seed.is_multiple_of(4)).into();
    let mut rig = Rig::seeded(scenario, options, seed);
    rig.shift.mode = [Mode::Auto, Mode::Auto, Mode::Confirm, Mode::Step][rng.usize(..4)];
    rig
}

struct Operator {
    seats: [Setup; 2],
    session: Handle,
    wire: Arc<Wire>,
    /// Whether anyone skipped or aborted.
    gave_up: bool,
}

impl Operator {
    fn sit(rig: &Rig, seat: &Setup) -> (Handle, Arc<Wire>) {
        let (setup, wire) = Wire::connect(rig, seat.clone());
        (Handle::spawn(setup), wire)
    }

    /// Does what keeps the roll going: restarts a dead process, takes the controls, answers gates.
    fn attend(&mut self, rig: &Rig, rng: &mut Rng) -> Arc<Snapshot> {
        if self.wire.is_dead() {
            (self.session, self.wire) = Self::sit(rig, &self.seats[usize::from(rng.u8(..4) == 0)]);
        }
        let now = self.session.snapshot();
        while self.session.records.try_recv().is_ok() {}
        match (&now.seat, now.gates.first()) {
            (Seat::Ours, Some(gate)) => self.session.send(Command::Confirm(gate.id)),
            (Seat::Vacant | Seat::Theirs { .. }, _) if now.loaded => {
                let purpose = if rig.edit(|state| state.documents.len() > 1) {
                    Purpose::Resume
                } else {
                    Purpose::StartOrResume
                };
                self.session.send(Command::Drive { purpose, take_over: Some(TakeOver::Insist) });
            }
            _ => {}
        }
        now
    }

    fn steer(&mut self, rig: &Rig, now: &Snapshot, rng: &mut Rng) {
        let Some((roll, run)) =
            now.unfinished().and_then(|roll| Some((roll, rng.choice(&roll.groups)?)))
        else {
            return;
        };
        let due: Vec<_> = run.lanes.iter().map(|lane| &lane.pick).chain(run.waiting()).collect();
        let (group, instance) =
            (run.name().clone(), rng.choice(due).map(|pick| pick.instance.clone()));
        let shunt = if rng.bool() { Shunt::Earlier } else { Shunt::Later };
        let command = match rng.u8(..30) {
            0..3 => {
                Command::Reorder { group, instance: instance.filter(|_| rng.u8(..4) > 0), shunt }
            }
            3 => Command::Skip { group, instance: instance.filter(|_| rng.u8(..4) > 0) },
            4..12 => Command::BringBack { group, instance: None },
            12 if run.plan.fixed_surge(&roll.shift).is_none()
                && !roll.scope.reimages(&roll.shift) =>
            {
                let surge = rng.u32(1..4);
                rig.referee().allow_surge(group.as_ref(), surge);
                Command::SetSurge { group, surge }
            }
            _ => return,
        };
        self.gave_up |= matches!(command, Command::Skip { .. });
        self.session.send(command);
    }

    fn fidget(&mut self, now: &Snapshot, rng: &mut Rng) {
        let lane = now.unfinished().and_then(|roll| roll.lanes().next());
        let command = match (rng.u8(..150), lane) {
            (0..4, _) => Command::Pause,
            (4..40, _) => Command::Resume,
            (40..80, _) => Command::Retry,
            (80..83, _) => {
                Command::SetMode([Mode::Step, Mode::Confirm, Mode::Auto][rng.usize(..3)])
            }
            (83, Some((run, lane))) => {
                Command::Skip { group: run.name().clone(), instance: Some(lane.id().clone()) }
            }
            (84, _) if rng.bool() => Command::Abort,
            (85..88, _) if !now.offers.is_empty() => {
                let offer = &now.offers[rng.usize(..now.offers.len())];
                // These two let through what the referee would call a breach.
                if matches!(
                    offer.remedy,
                    Remedy::DeletePod { .. } | Remedy::LessSurge { surge: 0, .. }
                ) {
                    return;
                }
                self.gave_up |= matches!(offer.remedy, Remedy::RollBack { .. });
                Command::Remedy(offer.remedy.clone())
            }
            _ => return,
        };
        self.gave_up |= matches!(command, Command::Skip { .. } | Command::Abort);
        self.session.send(command);
    }
}

fn disturb(rig: &Rig, rng: &mut Rng) {
    rig.edit(|state| {
        let mut referee = rig.referee();
        let index = rng.usize(..state.groups.len());
        let group = &mut state.groups[index].group;
        let victim = rng.choice(group.members().map(|each| each.id.clone()).collect::<Vec<_>>());
        match (rng.u8(..200), victim) {
            (0, _) if group.target < group.max && !group.busy && group.role == Role::Node => {
                group.target += 1
            }
            (1, Some(victim)) if group.target > group.min && !group.is_scale_set() => {
                group.target -= 1;
                state.shut_down(&victim);
            }
            (2, Some(victim)) => state.shut_down(&victim),
            (3..20, _) => {
                // A pod lands on a cordoned node while the watch is behind. No read can see one that
                // lands after it, so a node that has just been read is spared.
                let unread = |id| {
                    referee
                        .inspected
                        .get(id)
                        .is_none_or(|at| state.now.duration_since(*at).as_secs() > 10)
                };
                let cordoned = state.nodes.values().find(|node| {
                    node.has(Mark::Cordon) && node.instance.as_ref().is_some_and(unread)
                });
                if let Some(node) = cordoned.map(|node| node.name.clone()) {
                    referee.stalled_until = state.now + SignedDuration::from_secs(3);
                    state.land_stray_pod(node);
                }
                return;
            }
            _ => return,
        }
        *referee.disturbances.entry(state.groups[index].spec.name.clone()).or_default() += 1;
    });
}

impl State {
    fn land_stray_pod(&mut self, node: crate::fleet::NodeName) {
        let index = self.scenario.workloads.len();
        let name = format!("stray{index}");
        self.scenario.workloads.push(WorkloadSpec {
            name,
            kind: Kind::Pod,
            replicas: 1,
            ..WorkloadSpec::default()
        });
        self.pins.insert(index, node);
    }

    /// `disturbed` has the groups that were scaled from outside, or lost a machine.
    fn bears_out(&self, hold: &Hold, disturbed: &BTreeMap<String, u32>) -> bool {
        let bad_image = self.groups.iter().any(|group| group.spec.image != Image::Good);
        let unready = self.pods.values().any(|each| !each.pod.ready);
        let lacks_a_node =
            hold.detail.contains("nowhere to go") || hold.headline.contains("second Ready pod");
        match hold.cause {
            // A skipped warm machine is the next to be drawn.
            Cause::ReplacementOutdated if self.groups.iter().any(|group| group.spec.warm > 0) => {
                true
            }
            Cause::NoRoom if hold.detail.contains("was skipped") => {
                self.groups.iter().any(|group| {
                    let (spec, group) = (&group.spec, group.read());
                    group.members().any(|each| hold.detail.contains(each.id.as_ref()))
                        && (group.members().count() > spec.size as usize
                            || disturbed.contains_key(&spec.name))
                })
            }
            Cause::LaunchFailed { .. }
            | Cause::OperationFailed
            | Cause::ReplacementLate
            | Cause::ReplacementOutdated
            | Cause::NoRoom => bad_image,
            Cause::Validation => bad_image || unready,
            Cause::Blocked | Cause::Drain if lacks_a_node && !bad_image => {
                let workers = self.groups.iter().filter(|group| group.spec.role == Role::Node);
                workers.map(|group| group.read().target).sum::<u32>() == 1
            }
            Cause::Blocked => self.budgets[&0].allowed == 0 || bad_image,
            Cause::PodKeepsReturning => self.scenario.workloads[0].pinned,
            Cause::Drain if hold.headline.contains("only healthy target") => bad_image,
            Cause::Drain => self.budgets[&0].allowed == 0 || self.scenario.workloads[0].pinned,
            _ => false,
        }
    }
}

/// How the roll came to rest; `None` if it never had anything to do.
async fn search(cloud: Provider, seed: u64) -> Option<Ending> {
    search_with(cloud, seed, false).await
}

/// With `steers`, the operator also reorders, skips and brings back, and changes the surge.
async fn search_with(cloud: Provider, seed: u64, steers: bool) -> Option<Ending> {
    let mut rng = Rng::with_seed(seed);
    let rig = random_rig(cloud, seed, &mut rng);
    let seats = ["driver", "partner"].map(|person| {
        let shift = crate::roll::Shift { driver: person.into(), ..rig.shift.clone() };
        Setup {
            poll_interval: SignedDuration::from_secs(2),
            ..rig.sim.setup(rig.scope.clone(), shift)
        }
    });
    drop(rig.setup("driver"));
    let (session, wire) = Operator::sit(&rig, &seats[0]);
    let mut operator = Operator { seats, session, wire, gave_up: false };
    let is_over = |now: &Snapshot| {
        now.refusal == Some(crate::driver::Refusal::NothingToDo)
            || now.roll.as_ref().is_some_and(|roll| roll.is_over())
    };

    rig.referee().fault_rate = [0.0, 0.02, 0.06][rng.usize(..3)];
    for _ in 0..rng.u32(10..70) {
        pass(1).await;
        let now = operator.attend(&rig, &mut rng);
        if is_over(&now) {
            break;
        }
        operator.fidget(&now, &mut rng);
        if steers {
            operator.steer(&rig, &now, &mut rng);
        }
        disturb(&rig, &mut rng);
    }
    rig.referee().fault_rate = 0.0;

    let (mut holds, mut last) = (0, operator.session.snapshot());
    for _ in 0..1500 {
        pass(1).await;
        last = operator.attend(&rig, &mut rng);
        let report = || {
            format!(
                "seed {seed}: {:#?} {:#?} {:?} {:?} {:?}",
                last.log,
                last.hold(),
                last.waits,
                last.seat,
                last.refusal
            )
        };
        assert!(
            rig.referee().breaches.is_empty(),
            "{:?} {}",
            rig.referee().breaches.clone(),
            report()
        );
        let Some(roll) = last.unfinished().filter(|_| last.seat == Seat::Ours) else {
            if is_over(&last) && !operator.wire.is_dead() { break } else { continue }
        };
        let Some(hold) = &roll.hold else {
            roll.paused_by.iter().for_each(|_| operator.session.send(Command::Resume));
            continue;
        };
        // The first holds may be left over from the faults.
        holds += 1;
        let is_true = rig.edit(|state| state.bears_out(hold, &rig.referee().disturbances));
        if holds <= 2 && !is_true {
            operator.session.send(Command::Retry);
            continue;
        }
        assert!(is_true, "a hold with no true cause; {}", report());
        operator.gave_up = true;
        operator.session.send(match &hold.group {
            Some(group) if roll.aborting => {
                Command::Skip { group: group.clone(), instance: hold.instance.clone() }
            }
            _ => Command::Abort,
        });
    }
    assert!(
        is_over(&last),
        "seed {seed} never came to rest: {:#?} {:?} {:?} {:?}",
        last.log,
        last.waits,
        last.seat,
        last.refusal
    );
    let roll = last.roll.clone()?;
    if roll.leftovers.is_empty() && roll.is_over() {
        let traces = rig.edit(|state| rig.referee().traces(state));
        assert!(traces.is_empty(), "seed {seed}: {traces:?} {:#?}", last.log);
    }
    operator.gave_up |= roll.left.iter().any(|left| {
        left.reason.contains("can never be evicted") || left.reason.contains("nowhere to go")
    });
    if !operator.gave_up && rig.referee().disturbances.is_empty() && roll.is_over() {
        last.assert_ended(Ending::Complete);
        let is_current = |each: &crate::fleet::Instance| {
            each.currency == Currency::Current || each.lifecycle == Lifecycle::Terminating
        };
        assert!(
            rig.edit(|state| state.groups.iter().all(|group| group
                .read()
                .instances
                .iter()
                .all(is_current))),
            "seed {seed}: {:#?}",
            last.log
        );
        assert_eq!(
            rig.referee().terminated.iter().collect::<BTreeSet<_>>().len(),
            roll.progress().total
                + roll
                    .closed_lanes()
                    .filter(|lane| lane.is_give_back && roll.scope.reimages(&roll.shift))
                    .count(),
            "seed {seed}: {:#?}",
            last.log
        );
    }
    roll.ended.map(|(ending, _)| ending)
}

/// Each of these once showed a fault, and lies beyond the default range.
#[tokio::test(start_paused = true)]
async fn seeds_that_found_faults_stay_mended() {
    let on_aws = [2070, 2099, 2400, 2568, 2678, 4032, 7638, 8895, 22936, 23025, 96483]
        .map(|seed| (Provider::Aws, seed));
    let on_azure = [1789, 2219, 3653, 5866, 6399, 7167, 7945, 12288, 13130]
        .map(|seed| (Provider::Azure, seed));
    for (cloud, seed) in on_aws.into_iter().chain(on_azure) {
        assert!(search(cloud, seed).await.is_some(), "seed {seed} no longer rolls anything");
    }
}

#[tokio::test(start_paused = true)]
async fn steering_by_hand_breaks_no_invariant() {
    let mut ended = 0;
    for seed in 0..160 {
        let cloud = if seed % 8 == 0 { Provider::Azure } else { Provider::Aws };
        ended += usize::from(search_with(cloud, seed, true).await.is_some());
    }
    assert!(ended > 150, "only {ended} rolls began");
}
