//! Renders a roll's report as one self-contained HTML page, with a timeline.

use jiff::Timestamp;
use minijinja::{Environment, value::Serde};
use serde_json::json;

use super::sections;
use crate::{
    fleet::{printable, span},
    roll::Report,
};

const TICKS: i32 = 6;

pub fn render(report: &Report) -> Result<String, minijinja::Error> {
    let length = report.until.duration_since(report.started);
    let percent = |at: Timestamp| {
        let share = at.duration_since(report.started).as_secs_f64() / length.as_secs_f64().max(1.0);
        (share.clamp(0.0, 1.0) * 1e4).round() / 100.0
    };
    let machine_runs = report.machines.iter().map(|machine| {
        let bars = machine.stages.iter().map(|time| {
            let to = time.to.unwrap_or(report.until);
            json!({"stage": time.stage, "from": percent(time.from), "to": percent(to), "took": span(to.duration_since(time.from))})
        });
        json!({"name": printable(machine.instance.name()), "result": machine.result, "bars": bars.collect::<Vec<_>>()})
    });
    let events = report.events.iter().map(|event| json!({"kind": event.kind, "at": percent(event.at), "text": printable(&event.text)}));
    let ticks = (0..=TICKS).map(|tick| report.started + length / TICKS * tick);
    let ticks = ticks.map(|at| json!({"at": percent(at), "text": at.strftime("%T").to_string()}));
    let page = json!({
        "title": printable(&format!("Roll {} of {}", report.roll, report.cluster)),
        "sections": sections::of(report),
        "machine_runs": machine_runs.collect::<Vec<_>>(),
        "events": events.collect::<Vec<_>>(),
        "ticks": ticks.collect::<Vec<_>>(),
    });
    // minijinja turns HTML escaping on because the template's name ends in `.html`.
    Environment::new().render_named_str(
        "report.html",
        include_str!("../../../assets/report.html"),
        Serde(page),
    )
}
