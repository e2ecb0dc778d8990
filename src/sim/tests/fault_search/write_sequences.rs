//! Pins the writes of a few hundred seeds, so that a restructuring can show that it changed no behaviour.

use std::fmt::Write;

use super::seed::{self, Variety};
use crate::cloud::Provider;

const SEEDS: u64 = 200;

/// When a change of behaviour is intended, `INSTA_UPDATE=always tests/run write_sequences` records it.
#[test]
fn every_seed_makes_the_same_writes_at_the_same_times() {
    let lines = std::thread::scope(|scope| {
        let threads =
            [Provider::Aws, Provider::Azure].map(|cloud| scope.spawn(move || summarise(cloud)));
        threads.map(|thread| thread.join().unwrap()).concat()
    });
    insta::with_settings!({
        snapshot_path => "../../../../tests/fixtures",
        prepend_module_to_snapshot => false,
        omit_expression => true,
    }, { insta::assert_snapshot!("write-sequences", lines) });
}

fn summarise(cloud: Provider) -> String {
    let mut lines = String::new();
    for seed in 0..SEEDS {
        let passed = seed::run(cloud, seed, Variety::Full).unwrap();
        let checksum = crc32fast::hash(&serde_json::to_vec(&passed.writes).unwrap());
        let (ending, writes) = (passed.ending, passed.writes.len());
        writeln!(lines, "{cloud:?} {seed}: {ending:?}, {writes} writes, {checksum:08x}").unwrap();
    }
    lines
}
