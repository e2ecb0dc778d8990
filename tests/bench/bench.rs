//! Measures the figures in docs/performance.md by running the release binary. Start it with
//! `tests/bench/run`.
#![allow(clippy::unwrap_used, reason = "a failed assumption is a failed measurement")]

mod drain;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../binary/lab/mod.rs"]
mod lab;
mod large_cluster;
mod load;
mod meters;
mod scale;
mod simulated;

#[tokio::main]
async fn main() {
    let named: Vec<_> = std::env::args().skip(1).collect();
    let parts = ["drain", "load", "scale", "floor", "night"];
    assert!(named.iter().all(|name| parts.contains(&&**name)), "the parts are {parts:?}");
    for part in
        parts.into_iter().filter(|part| named.is_empty() || named.iter().any(|name| name == part))
    {
        println!("== {part}");
        match part {
            "drain" => drain::against_kubectl().await,
            "load" => load::against_k9s().await,
            "scale" => scale::tenfold().await,
            "floor" => simulated::against_the_floor().await,
            _ => simulated::six_hours().await,
        }
    }
}
