//! Two engineers on one roll.

use rustix::process::Signal;

use crate::lab::{BRISK, Backend, Lab, quiet_spell};

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_partner_watches_takes_over_and_finishes_what_was_left_mid_drain() {
    let lab = Lab::outdated(1).await;
    lab.set_budget(4).await;
    let mut first = lab.roll("driver", "--two-person --forecast=false").start();
    first.wait_for("Waiting for a second person's approval to drain").await;
    lab.roll("partner", "").run().await.refused(4, &["driver on", "--take-over"]);
    lab.roll("driver", "").run().await.refused(4, &["driver on"]);

    let mut itself = lab.rollcage("driver", "watch").in_terminal();
    itself.answer("Press n to give", "n").await;
    itself.answer("y approve", "y").await;
    first.wait_for("must come from another identity").await;
    itself.press("q");
    let mut watch = lab.rollcage("watcher", "watch").in_terminal();
    watch.answer("driver drives · watcher watching", "n").await;
    watch.answer("y approve", "y").await;
    watch.answer("cannot be evicted", "ocalling the web team\r").await;
    first.wait_for("note from watcher: calling the web team").await;
    watch.press(" ");
    first.wait_for("watcher paused the roll").await;

    let by_partner = || {
        [
            lab.cloud.writes(),
            lab.plane.writes().into_iter().filter(|write| write.starts_with("partner")).collect(),
        ]
    };
    let before = by_partner();
    let mut observer = lab.rollcage("partner", "watch --read-only --take-over").in_terminal();
    observer.see("Paused by watcher").await;
    for key in (' '..='~').filter(|key| !"q/:".contains(*key)) {
        observer.press(&format!("{key}y\r"));
    }
    quiet_spell().await;
    assert_eq!(by_partner(), before);

    let mut second = lab.roll("partner", "--take-over").start();
    first.finish().await.expect(4, &["handed over to partner"]);
    second.wait_for("paused by watcher").await;
    lab.set_budget(3).await;
    watch.answer("partner drives", " ").await;
    watch.answer("Press n to give partner a second approval: terminate", "n").await;
    watch.answer("y approve", "y").await;
    second.finish().await.expect(0, &["Replace got a second approval from watcher"]);
    watch.see("The roll is complete").await;
    lab.assert_rolled().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_frozen_driver_that_wakes_after_a_take_over_writes_nothing() {
    let lab = Lab::outdated(1).await;
    lab.set_budget(4).await;
    let mut first = lab.roll("driver", "--forecast=false").start();
    first.wait_for("cannot be evicted").await;
    quiet_spell().await;
    first.signal(Signal::STOP);

    let mut second = lab.rollcage("partner", BRISK).in_terminal();
    second.see("driver has not renewed the lease for").await;
    lab.roll("partner", "")
        .run()
        .await
        .refused(4, &["driver on", "has not renewed it for", "--take-over"]);
    second.press("t");
    second.answer("y drive", "y").await;
    second.see("you drive").await;
    let by_first =
        || lab.plane.writes().into_iter().filter(|write| write.starts_with("driver")).count();
    let before = by_first();
    lab.set_budget(3).await;
    first.signal(Signal::CONT);
    first.finish().await.expect(4, &["has taken over"]);
    assert_eq!(by_first(), before);

    second.answer("Press n to terminate", "m").await;
    second.answer("CONFIRM", "m").await;
    second.answer("y switch", "y").await;
    second.see("The roll is complete").await;
    lab.assert_rolled().await;
}
