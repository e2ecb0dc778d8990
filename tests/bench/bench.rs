//! Measures the figures in docs/performance.md by running the release binary. Start it with
//! `tests/bench/run`.
#![allow(clippy::unwrap_used, reason = "a failed assumption is a failed measurement")]

mod drain;
mod half_done;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../binary/lab/mod.rs"]
mod lab;
mod large_cluster;
mod load;
mod meters;
mod other_fleets;
mod real_nodes;
mod scale;
mod simulated;

#[tokio::main]
async fn main() {
    let named: Vec<_> = std::env::args().skip(1).collect();
    let parts = ["drain", "load", "scale", "half", "floor", "night", "real"];
    assert!(named.iter().all(|name| parts.contains(&&**name)), "the parts are {parts:?}");
    for part in &named {
        println!("== {part}");
        match part.as_str() {
            "drain" => drain::against_kubectl().await,
            "load" => load::against_k9s().await,
            "scale" => scale::tenfold().await,
            "half" => half_done::tenfold().await,
            "real" => real_nodes::against_eks_rolling_update().await,
            "floor" => simulated::against_the_floor().await,
            _ => simulated::six_hours().await,
        }
    }
}
