//! Tests the cockpit with random keys, clicks and window sizes.

use std::cell::Cell;

use crossterm::event::{
    Event, KeyCode, MouseButton,
    MouseEventKind::{Down, ScrollDown, ScrollUp},
};
use proptest::{
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed, TestRunner},
};
use serde_json::json;

use super::{Cockpit, key, mouse};
use crate::{
    cockpit::roll::{
        app::{Overlay, SessionKind},
        dialog::Dialog,
    },
    driver::Command,
    roll::{Approval, Mode, Stage},
    session::SessionCommand,
    sim::tests::Harness,
};

const FLEET: &str = "{boot: 4s, groups: [{name: 节点-a, size: 3, outdated: 3}, {name: b, size: 0}], workloads: [{name: web, replicas: 4}]}";

fn event() -> impl Strategy<Value = Event> {
    let keys = |letters: &str| select(letters.chars().collect::<Vec<_>>()).prop_map(key);
    let kinds = vec![Down(MouseButton::Left), Down(MouseButton::Left), ScrollUp, ScrollDown];
    prop_oneof![
        8 => keys("nnnyy\x1b\r"),
        8 => keys(" mrsbvKJSzxatodefucCp/O\thjklgG+-[]<>:?q!é界012%AWFLPY"),
        1 => select(vec![KeyCode::PageDown, KeyCode::PageUp, KeyCode::BackTab, KeyCode::Backspace]).prop_map(|code| Event::Key(code.into())),
        3 => (select(kinds), 0..100u16, 0..30u16).prop_map(|(kind, column, row)| mouse(kind, column, row)),
        1 => Just(Event::Paste("ny\r\x1b".to_owned())),
    ]
}

/// Returns how many machines were cordoned.
async fn play(steps: Vec<(Event, u16, u16)>) -> usize {
    let harness = Harness::new(FLEET, json!({"validate_count": 1, "post_drain_delay": "0s"}));
    let mut cockpit = Cockpit::on(harness, SessionKind::Live).await;
    cockpit.press("ny").await;
    // `agreed` lists the writes that a `y` in a dialog has approved, each with its machine or Node.
    let (mut agreed, mut approves_all) = (Vec::new(), false);
    for (event, width, height) in steps {
        if let Some(Overlay::Dialog(Dialog { command: Some(command), .. })) = &cockpit.app.overlay
            && event == key('y')
        {
            // Accepting Auto mode or an abort approves all later writes, so the check ends there.
            approves_all = matches!(
                command,
                Command::Session(SessionCommand::SetMode(Mode::Auto)) | Command::Abort
            );
            let is_about = |approval: &&Approval| {
                *command == Command::Session(SessionCommand::Confirm(approval.id))
            };
            for approval in cockpit.app.snapshot.approvals.iter().filter(is_about) {
                let drains = approval.rest || approval.stage == Stage::Drain;
                agreed.extend(
                    approval.node.iter().filter(|_| drains).map(|node| format!("cordon {node}")),
                );
                agreed.extend(
                    (approval.rest || !drains).then(|| format!("terminate {}", approval.instance)),
                );
            }
        }
        if approves_all {
            break;
        }
        cockpit.give(event).await;
        cockpit.screen(width, height);
        for write in
            [cockpit.harness.writes("cordon"), cockpit.harness.writes("terminate")].concat()
        {
            assert!(agreed.contains(&write), "{write} was sent without a confirmation dialog");
        }
    }
    cockpit.harness.writes("cordon").len()
}

#[test]
fn nothing_panics_and_nothing_irreversible_goes_without_its_dialog() {
    let config = Config {
        cases: 10,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 100,
        ..Config::default()
    };
    let (steps, cordons) =
        (prop::collection::vec((event(), 1..190u16, 1..50u16), 150), Cell::new(0));
    let result = TestRunner::new(config).run(&steps, |steps| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()?;
        cordons.set(cordons.get() + runtime.block_on(play(steps)));
        Ok(())
    });
    result.unwrap();
    assert!(cordons.get() > 0, "the random keys never started a drain");
}
