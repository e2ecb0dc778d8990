//! The fault search runs rolls with random fleets, settings, key presses and faults. It checks the
//! safety invariants all the time, and that every hold has a real cause. Once the faults stop, the
//! roll must end and leave no temporary changes.
//!
//! `ROLLCAGE_SEEDS=FIRST..END` chooses the seeds. If you run a single seed and it fails, its full
//! log is printed.

mod generate;
mod outside_changes;
mod people;
mod plan_process;
mod plans;
mod seed;
mod terminal;
mod write_sequences;

use std::{
    collections::BTreeMap,
    ops::Range,
    panic::catch_unwind,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use generate::Kinds;
use seed::{Failed, Variety};

use super::dimension::Dimension;

/// The search stops after this many seeds have failed.
const MOST_FAILURES: usize = 200;
/// A search of at least this many seeds must cover every dimension.
const SEEDS_FOR_COVERAGE: u64 = 700;
/// A dimension is covered if it occurs in at least this many seeds.
const SEEDS_PER_DIMENSION: usize = 5;

#[test]
fn every_seed_is_safe_and_comes_to_rest() {
    search_all(Kinds::Aws, Variety::Full, 0..2000);
}

#[test]
fn every_seed_on_azure_is_safe_and_comes_to_rest() {
    search_all(Kinds::Azure, Variety::Full, 0..700);
}

#[test]
fn every_seed_with_mixed_kinds_is_safe_and_comes_to_rest() {
    search_all(Kinds::Mixed, Variety::Full, 0..700);
}

#[test]
fn every_seed_with_label_groups_is_safe_and_comes_to_rest() {
    search_all(Kinds::Label, Variety::Full, 0..700);
}

#[test]
fn every_seed_with_node_pools_is_safe_and_comes_to_rest() {
    search_all(Kinds::Karpenter, Variety::Full, 0..700);
}

#[test]
fn every_seed_with_eks_node_groups_is_safe_and_comes_to_rest() {
    search_all(Kinds::Eks, Variety::Full, 0..700);
}

#[test]
fn draining_and_replacing_single_nodes_during_a_roll_breaks_no_invariant() {
    for kinds in [Kinds::Aws, Kinds::Azure, Kinds::Label] {
        let seeds = chosen_seeds(0..150);
        let Tally { dimensions, .. } = search_and_report(kinds, Variety::Requests, &seeds);
        let with_request = dimensions.get(&Dimension::NodeRequest).copied().unwrap_or(0);
        assert!(
            with_request as u64 >= (seeds.end - seeds.start) / 3,
            "only {with_request} seeds had a request"
        );
    }
}

#[test]
fn a_scheduled_pause_breaks_no_invariant() {
    for kinds in [Kinds::Aws, Kinds::Azure, Kinds::Label, Kinds::Karpenter, Kinds::Eks] {
        let seeds = chosen_seeds(0..80);
        let Tally { dimensions, .. } = search_and_report(kinds, Variety::ScheduledPauses, &seeds);
        let paused = dimensions.get(&Dimension::ScheduledPause).copied().unwrap_or(0);
        assert!(
            paused as u64 >= (seeds.end - seeds.start) / 8,
            "only {paused} seeds reached the pause"
        );
    }
}

/// This has its own search, because a freeze at a random moment almost never happens between a
/// decision and its request.
#[test]
fn a_freeze_just_before_a_request_breaks_no_invariant() {
    search_all(Kinds::Aws, Variety::Frozen, 0..200);
    search_all(Kinds::Azure, Variety::Frozen, 0..200);
}

#[derive(Default)]
struct Tally {
    failures: BTreeMap<u64, Failed>,
    endings: BTreeMap<String, usize>,
    dimensions: BTreeMap<Dimension, usize>,
}

fn chosen_seeds(usual: Range<u64>) -> Range<u64> {
    std::env::var("ROLLCAGE_SEEDS").map_or(usual, |seeds| {
        let (first, end) = seeds.split_once("..").unwrap();
        first.parse().unwrap()..end.parse().unwrap()
    })
}

fn search_and_report(kinds: Kinds, variety: Variety, seeds: &Range<u64>) -> Tally {
    let tally = search(kinds, variety, seeds);
    let Tally { failures, endings, dimensions } = &tally;
    println!("{kinds:?} seeds {seeds:?}: {endings:?}\n{dimensions:?}");
    for (seed, Failed { breaches, log_text }) in failures {
        if seeds.end - seeds.start == 1 {
            println!("{log_text}");
        }
        println!("{kinds:?} ROLLCAGE_SEEDS={seed}..{} {}", seed + 1, breaches.join("; "));
    }
    assert!(failures.is_empty(), "{} seeds failed", failures.len());
    tally
}

fn search_all(kinds: Kinds, variety: Variety, usual: Range<u64>) {
    let seeds = chosen_seeds(usual);
    let Tally { dimensions, .. } = search_and_report(kinds, variety, &seeds);
    let applies = |dimension: &&Dimension| kinds.can_have(**dimension);
    let is_rare =
        |dimension: &&Dimension| dimensions.get(dimension).is_none_or(|n| *n < SEEDS_PER_DIMENSION);
    let rare: Vec<_> = Dimension::ALL.iter().filter(applies).filter(is_rare).collect();
    assert!(
        rare.is_empty() || seeds.end - seeds.start < SEEDS_FOR_COVERAGE,
        "too few seeds covered these dimensions: {rare:?}"
    );
}

/// Runs the seeds on every core, until `run` returns false.
fn for_each_seed(seeds: &Range<u64>, run: impl Fn(u64) -> bool + Sync) {
    let next = AtomicU64::new(seeds.start);
    let work = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < seeds.end
            && run(seed)
        {}
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().unwrap().get())
            .for_each(|_| drop(scope.spawn(work)))
    });
}

fn search(kinds: Kinds, variety: Variety, seeds: &Range<u64>) -> Tally {
    let tally = Mutex::new(Tally::default());
    for_each_seed(seeds, |seed| {
        let result = catch_unwind(|| seed::run(kinds, seed, variety));
        let panicked =
            |_| Failed { breaches: vec!["it panicked".to_owned()], log_text: String::new() };
        let mut tally = tally.lock().unwrap();
        match result.map_err(panicked).and_then(|result| result) {
            Ok(passed) => {
                *tally.endings.entry(format!("{:?}", passed.ending)).or_default() += 1;
                for dimension in passed.dimensions {
                    *tally.dimensions.entry(dimension).or_default() += 1;
                }
            }
            Err(failed) => drop(tally.failures.insert(seed, failed)),
        }
        tally.failures.len() < MOST_FAILURES
    });
    tally.into_inner().unwrap()
}

/// Runs one seed, and panics if it fails. Returns true if the seed started a roll.
#[track_caller]
fn passes(kinds: Kinds, seed: u64, variety: Variety) -> bool {
    match seed::run(kinds, seed, variety) {
        Ok(passed) => passed.ending.is_some(),
        Err(Failed { breaches, log_text }) => {
            panic!("{log_text}{kinds:?} seed {seed}: {breaches:?}")
        }
    }
}

/// Each of these seeds once found a bug, and is outside the default range.
#[test]
fn seeds_that_found_faults_still_pass() {
    let on_aws = [2070, 2099, 2400, 2568, 2678, 4032, 7638, 8895, 22936, 23025, 96483]
        .map(|seed| (Kinds::Aws, seed));
    let on_azure =
        [1789, 2219, 3653, 5866, 6399, 7167, 7945, 12288, 13130].map(|seed| (Kinds::Azure, seed));
    for (kinds, seed) in on_aws.into_iter().chain(on_azure) {
        assert!(passes(kinds, seed, Variety::Basic), "seed {seed} no longer rolls anything");
    }
}

/// More seeds that once found a bug. These need every dimension of the search.
#[test]
fn seeds_that_found_faults_with_every_dimension_still_pass() {
    let on_aws = [
        2768, 4039, 4800, 6866, 12784, 18732, 21637, 22812, 23357, 25315, 25676, 26745, 29427,
        34222, 37583, 40690, 54964, 61660, 66078, 68343, 77933, 99660,
    ]
    .map(|seed| (Kinds::Aws, seed));
    let on_azure = [
        1214, 1613, 1820, 1845, 2225, 3791, 3930, 4520, 4948, 5075, 5163, 6235, 14208, 16106,
        17732, 21452, 27847, 30085, 58424, 73914, 92171,
    ]
    .map(|seed| (Kinds::Azure, seed));
    let mixed = [1407, 1870, 3690, 6579].map(|seed| (Kinds::Mixed, seed));
    let on_eks = [1421, 2506, 4807, 4864].map(|seed| (Kinds::Eks, seed));
    let on_karpenter = [(Kinds::Karpenter, 3383)];
    for (kinds, seed) in
        on_aws.into_iter().chain(on_azure).chain(mixed).chain(on_eks).chain(on_karpenter)
    {
        assert!(passes(kinds, seed, Variety::Full), "seed {seed} no longer rolls anything");
    }
}

#[test]
fn steering_by_hand_breaks_no_invariant() {
    let kinds = |seed: u64| if seed.is_multiple_of(8) { Kinds::Azure } else { Kinds::Aws };
    let began = (0..160).filter(|seed| passes(kinds(*seed), *seed, Variety::Steered)).count();
    assert!(began > 150, "only {began} rolls began");
}
