//! Runs one seed: a period with faults, a period without faults, and then the final checks.

use std::{collections::BTreeSet, sync::Arc};

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

use super::{
    generate::{Extras, Faults, Kinds, draw},
    outside_changes::disturb,
    people::People,
};
use crate::{
    driver::Snapshot,
    roll::{Effect, Ending, Roll},
    sim::tests::{Harness, dimension::Dimension, network::Rates, pass},
};

/// How many seconds a roll has to end after the faults have stopped.
const CALM: u32 = 1500;

#[derive(Clone, Copy, PartialEq)]
pub enum Variety {
    Full,
    /// Only small fleets, crashes and failed calls.
    Basic,
    /// Like `Basic`, and a person also reorders and skips machines and changes the surge.
    Steered,
    /// Like `Full`, with a partner, and a driver that freezes just before it sends a request.
    Frozen,
    /// Like `Basic`, with a partner, and both people ask to drain or replace single Nodes.
    Requests,
    /// Like `Steered`, and the driver also schedules and cancels pauses.
    ScheduledPauses,
}

pub struct Passed {
    /// `None` if the roll never had anything to do.
    pub ending: Option<Ending>,
    pub dimensions: BTreeSet<Dimension>,
    /// Every write that reached the cloud or the cluster, and when.
    pub writes: Vec<(Timestamp, Effect)>,
}

#[derive(Debug)]
pub struct Failed {
    pub breaches: Vec<String>,
    pub log_text: String,
}

pub fn run(kinds: Kinds, seed: u64, variety: Variety) -> Result<Passed, Failed> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        fastrand::seed(seed);
        let mut rng = Rng::with_seed(seed);
        let extras = Extras(
            matches!(variety, Variety::Full | Variety::Frozen).then(|| Rng::with_seed(!seed)),
        );
        let (harness, mut faults) = draw(kinds, seed, &mut rng, extras);
        faults.steers |= matches!(variety, Variety::Steered | Variety::ScheduledPauses);
        faults.schedules_pauses = variety == Variety::ScheduledPauses;
        faults.requests = variety == Variety::Requests;
        faults.has_partner |= faults.requests;
        if variety == Variety::Frozen {
            faults.rates.freeze = 0.2;
            faults.has_partner |= !harness.driver_settings.cloud_only;
        }
        harness.invariants().record_start(
            &harness.sim.core.state(),
            &harness.driver_settings,
            &harness.scope,
        );
        let mut people = People::new(&harness, &faults);
        let last = play(&harness, &faults, &mut people, &mut rng).await;
        let roll = last.and_then(|last| last.roll.clone().or_else(|| people.recorded_roll()));
        if let Some(roll) = &roll {
            check_the_end(&harness, roll).await;
        }
        let mut invariants = harness.invariants();
        if invariants.breaches.is_empty() {
            let ending = roll.and_then(|roll| roll.ended).map(|(ending, _)| ending);
            return Ok(Passed {
                ending,
                dimensions: std::mem::take(&mut invariants.log.dimensions),
                writes: std::mem::take(&mut invariants.writes),
            });
        }
        let state = harness.sim.core.state();
        let (groups, pods) = (&state.scenario.groups, state.pods.values().map(|each| &each.pod));
        let unready: Vec<_> = pods
            .filter(|pod| !pod.ready)
            .map(|pod| (&pod.name.name, &pod.node, &pod.problem))
            .collect();
        let log_text = format!(
            "{groups:?}\n{}\n{faults:?}\n{:?}\n{}{}Unready pods: {unready:?}\n",
            serde_json::to_string(&harness.driver_settings).unwrap(),
            invariants.log.dimensions,
            invariants.log.text(),
            people.describe()
        );
        Err(Failed { breaches: invariants.breaches.clone(), log_text })
    })
}

/// Runs the roll. Returns its final snapshot, or `None` if an invariant was broken first.
async fn play(
    harness: &Harness,
    faults: &Faults,
    people: &mut People<'_>,
    rng: &mut Rng,
) -> Option<Arc<Snapshot>> {
    for second in 0..faults.seconds + CALM {
        let is_calm = second >= faults.seconds;
        harness.network().rates = if is_calm { Rates::default() } else { faults.rates };
        pass(1).await;
        let state = harness.sim.core.state();
        harness.invariants().examine(&state);
        drop(state);
        if !harness.invariants().breaches.is_empty() {
            return None;
        }
        people.attend(rng);
        if let Some(last) = people.final_screen() {
            return Some(last);
        } else if is_calm {
            people.answer();
            continue;
        }
        people.act_at_random(rng);
        if faults.outages && rng.u8(..20) == 0 {
            let state = harness.sim.core.state();
            let until = state.now + SignedDuration::from_secs(rng.i64(2..60));
            harness.network().outage = rng.choice(state.backends()).map(|backend| (backend, until));
        }
        if disturb(harness, faults.outside_change_rate, rng) == Some(Dimension::StrayPod) {
            people.delay_watches();
        }
    }
    harness.invariants().breaches.push("the roll did not end after the faults stopped".to_owned());
    None
}

async fn check_the_end(harness: &Harness, roll: &Roll) {
    harness.network().rates = Rates::default();
    while harness.network().under_way > 0 {
        pass(1).await;
    }
    let state = harness.sim.core.state();
    let mut invariants = harness.invariants();
    invariants.observe(&state);
    let (is_work_left, mut breaches) = invariants.work_left(&state);
    breaches.extend(invariants.leftovers(&state));
    breaches.extend(invariants.miscounts(&state, roll));
    let heard = &invariants.heard;
    let is_whole =
        heard.skipped.is_empty() && heard.blocked.is_empty() && heard.rolled_back.is_empty();
    let is_true = match roll.ended.map(|(ending, _)| ending) {
        Some(Ending::Complete) => !is_work_left || invariants.was_disturbed() || !is_whole,
        Some(Ending::Partial) => {
            is_work_left || !heard.surge_left.is_empty() || invariants.was_disturbed() || !is_whole
        }
        Some(Ending::Aborted) => heard.aborted,
        None => false,
    };
    if !is_true {
        breaches
            .push(format!("{:?}: the recorded ending does not match what happened", roll.ended));
    }
    invariants.breaches.extend(breaches);
}
