//! Tests that the interfaces and stored formats of the first release still work.
//!
//! The fixtures are in tests/fixtures/released. src/released has the tests that need the library.

mod command_line;
mod compare;
mod files;
mod infrastructure;

use std::fs;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/released");

fn fixture(name: &str) -> String {
    fs::read_to_string(format!("{FIXTURES}/{name}"))
        .unwrap_or_else(|error| panic!("{FIXTURES}/{name}: {error}"))
}
