//! Reads a process's memory and CPU time from /proc, and the times of events from its output.

use std::{
    fs,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde_json::Value;

use crate::lab::Terminal;

/// Returns the process's memory use. `field` is `VmHWM` for the peak, or `VmRSS` for the current
/// use.
pub fn mebibytes(pid: u32, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find(|line| line.starts_with(field))?;
    Some(line.split_whitespace().nth(1)?.parse::<f64>().ok()? / 1024.0)
}

pub fn peak(terminal: &Terminal) -> f64 {
    mebibytes(terminal.child.process_id().unwrap(), "VmHWM").unwrap()
}

/// The processor time that the process has used so far.
pub fn processor_seconds(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let hundredths = stat.split_whitespace().skip(13).take(2);
    hundredths.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}

/// Measures the process for `seconds`, and returns the fraction of one core that it used.
pub async fn load(terminal: &Terminal, seconds: u64) -> f64 {
    let pid = terminal.child.process_id().unwrap();
    let before = processor_seconds(pid);
    tokio::time::sleep(Duration::from_secs(seconds)).await;
    (processor_seconds(pid) - before) / seconds as f64
}

/// Waits until the process's output contains `bytes`.
pub async fn until_written(terminal: &Terminal, bytes: &str) {
    let began = Instant::now();
    while !terminal.bytes().contains(bytes) {
        assert!(began.elapsed().as_secs() < 30, "no {bytes:?} on:\n{}", terminal.screen());
        tokio::task::block_in_place(|| std::thread::sleep(Duration::from_micros(200)));
    }
}

pub fn percentiles(mut samples: Vec<Duration>) -> String {
    samples.sort();
    let at = |percent: usize| samples[(samples.len() * percent).div_ceil(100) - 1];
    format!("median {:.1?}, p99 {:.1?}, of {}", at(50), at(99), samples.len())
}

pub fn events(stdout: &str) -> Vec<Value> {
    stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn time(text: &Value) -> Timestamp {
    text.as_str().unwrap().parse().unwrap()
}

/// Returns the seconds from the first event that matches `from` to the first that matches `to`.
pub fn seconds_between(
    events: &[Value],
    from: impl Fn(&&Value) -> bool,
    to: impl Fn(&&Value) -> bool,
) -> f64 {
    let time = |event: Option<&Value>| time(&event.unwrap()["at"]);
    time(events.iter().find(to)).duration_since(time(events.iter().find(from))).as_secs_f64()
}
