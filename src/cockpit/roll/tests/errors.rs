//! Tests that an error during a drain stays on the screen until the user acts on it.

use serde_json::json;

use super::Cockpit;
use crate::{
    cockpit::roll::{app::SessionKind, window_title},
    fleet::{Fault, FaultKind},
    sim::tests::Harness,
};

#[tokio::test(start_paused = true)]
async fn a_long_error_stays_whole_until_it_is_dismissed_and_then_stays_on_the_timeline() {
    let words: Vec<_> = (100..200).map(|number| format!("no{number}")).collect();
    let message = words.join(" ") + ".";
    assert_eq!(message.len(), 600);
    // A throttling error is retried automatically. A rejection puts the roll on hold.
    for (kind, answer) in [(FaultKind::Throttled, "\x1b"), (FaultKind::Rejected, "r")] {
        let harness = Harness::new(
            "{groups: [{name: a, size: 2, outdated: 2}], workloads: [{name: web, replicas: 2}]}",
            json!({}),
        );
        harness.fail("evict", Some(Fault::new(kind, &message)));
        let mut cockpit = Cockpit::on(harness, SessionKind::Live).await;
        cockpit.press("mmyny").await;
        while cockpit.app.snapshot.told("no199") == 0 {
            cockpit.wait(1).await;
        }
        cockpit.harness.fail("evict", None);
        let is_whole = |screen: String| words.iter().all(|word| screen.contains(word));
        for seconds in [0, 60] {
            cockpit.wait(seconds).await;
            for (width, height) in [(80, 24), (140, 30), (80, 24)] {
                assert!(
                    is_whole(cockpit.screen(width, height)),
                    "{}",
                    cockpit.screen(width, height)
                );
            }
        }
        cockpit.press("jC").await;
        assert!(
            cockpit.clipboard.contains(&message)
                && window_title::needs_person(&cockpit.app).is_some()
        );
        cockpit.press(answer).await;
        assert!(
            !is_whole(cockpit.screen(80, 24)) && window_title::needs_person(&cockpit.app).is_none()
        );
        let screen = cockpit.screen(80, 24);
        assert!(
            screen.lines().any(|line| line.contains(" events ") && line.contains('✗')),
            "{screen}"
        );
        cockpit.press("e").await;
        assert!(is_whole(cockpit.screen(140, 50)));
    }
}
