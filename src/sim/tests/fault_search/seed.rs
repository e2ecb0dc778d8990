//! One seed from start to end: the faults, the calm after them, and the final checks.

use std::{collections::BTreeSet, sync::Arc};

use fastrand::Rng;
use jiff::Timestamp;

use super::{
    draw::{Extras, Troubles, draw},
    outside::disturb,
    people::People,
};
use crate::{
    cloud::Provider,
    driver::Snapshot,
    roll::{Effect, Ending, Roll},
    sim::tests::{Rig, dimension::Dimension, network::Rates, pass},
};

/// How many seconds a roll gets to come to rest once the faults have stopped.
const CALM: u32 = 1500;

#[derive(Clone, Copy, PartialEq)]
pub enum Variety {
    Full,
    /// Only small fleets, crashes and failed calls.
    Basic,
    /// The same, and a person who steers.
    Steered,
    /// Every dimension, a partner, and a driver that freezes just before its requests leave.
    Frozen,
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
    pub story: String,
}

pub fn run(cloud: Provider, seed: u64, variety: Variety) -> Result<Passed, Failed> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        fastrand::seed(seed);
        let mut rng = Rng::with_seed(seed);
        let extras = Extras(
            matches!(variety, Variety::Full | Variety::Frozen).then(|| Rng::with_seed(!seed)),
        );
        let (rig, mut troubles) = draw(cloud, seed, &mut rng, extras);
        troubles.steers |= variety == Variety::Steered;
        if variety == Variety::Frozen {
            troubles.rates.freeze = 0.2;
            troubles.has_partner |= !rig.shift.cloud_only;
        }
        rig.referee().take_stock(&rig.sim.core.state(), &rig.shift, &rig.scope);
        let mut people = People::sit_down(&rig, &troubles);
        let last = play(&rig, &troubles, &mut people, &mut rng).await;
        let roll = last.and_then(|last| last.roll.clone().or_else(|| people.recorded_roll()));
        if let Some(roll) = &roll {
            check_the_end(&rig, roll).await;
        }
        let mut referee = rig.referee();
        if referee.breaches.is_empty() {
            let ending = roll.and_then(|roll| roll.ended).map(|(ending, _)| ending);
            return Ok(Passed {
                ending,
                dimensions: std::mem::take(&mut referee.diary.dimensions),
                writes: std::mem::take(&mut referee.writes),
            });
        }
        let state = rig.sim.core.state();
        let (groups, pods) = (&state.scenario.groups, state.pods.values().map(|each| &each.pod));
        let unready: Vec<_> = pods
            .filter(|pod| !pod.ready)
            .map(|pod| (&pod.name.name, &pod.node, &pod.trouble))
            .collect();
        let story = format!(
            "{groups:?}\n{}\n{troubles:?}\n{:?}\n{}{}Unready pods: {unready:?}\n",
            serde_json::to_string(&rig.shift).unwrap(),
            referee.diary.dimensions,
            referee.diary.text(),
            people.describe()
        );
        Err(Failed { breaches: referee.breaches.clone(), story })
    })
}

/// The last screen, unless an invariant was broken first.
async fn play(
    rig: &Rig,
    troubles: &Troubles,
    people: &mut People<'_>,
    rng: &mut Rng,
) -> Option<Arc<Snapshot>> {
    for second in 0..troubles.seconds + CALM {
        let is_calm = second >= troubles.seconds;
        rig.network().rates = if is_calm { Rates::default() } else { troubles.rates };
        pass(1).await;
        let state = rig.sim.core.state();
        rig.referee().examine(&state);
        drop(state);
        if !rig.referee().breaches.is_empty() {
            return None;
        }
        people.attend(rng);
        if let Some(last) = people.final_screen() {
            return Some(last);
        } else if is_calm {
            people.answer();
            continue;
        }
        people.fidget(rng);
        if disturb(rig, troubles.unrest, rng) == Some(Dimension::StrayPod) {
            people.delay_watches();
        }
    }
    rig.referee().breaches.push("the roll: it never came to rest".to_owned());
    None
}

async fn check_the_end(rig: &Rig, roll: &Roll) {
    rig.network().rates = Rates::default();
    while rig.network().under_way > 0 {
        pass(1).await;
    }
    let state = rig.sim.core.state();
    let mut referee = rig.referee();
    referee.observe(&state);
    let (is_work_left, mut breaches) = referee.work_left(&state);
    breaches.extend(referee.traces(&state));
    breaches.extend(referee.miscounts(&state, roll));
    let heard = &referee.heard;
    let is_whole =
        heard.skipped.is_empty() && heard.blocked.is_empty() && heard.rolled_back.is_empty();
    let is_true = match roll.ended.map(|(ending, _)| ending) {
        Some(Ending::Complete) => !is_work_left || referee.was_disturbed() || !is_whole,
        Some(Ending::Partial) => is_work_left || referee.was_disturbed() || !is_whole,
        Some(Ending::Aborted) => heard.aborted,
        None => false,
    };
    if !is_true {
        breaches.push(format!("{:?}: the roll did not end as it says", roll.ended));
    }
    referee.breaches.extend(breaches);
}
