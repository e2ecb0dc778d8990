//! Snapshot tests of whole screens, each at two sizes. `INSTA_UPDATE=always` rewrites the
//! snapshots.

use jiff::tz::TimeZone;
use ratatui::Frame;
use serde_json::json;

use super::{Cockpit, drawn, frame, key, text};
use crate::{
    cockpit::{
        Appearance, Palette,
        roll::{
            app::{App, Reaction, SessionKind},
            panes,
            replay::Player,
        },
    },
    driver::Replay,
    journal::Log,
    sim::{Scenario, tests::Harness},
};

pub fn keep(name: &str, app: &App) {
    keep_drawn(name, |frame| panes::draw(frame, app));
}

pub fn keep_drawn(name: &str, draw: impl Fn(&mut Frame)) {
    let screens = [(80, 24), (160, 40)].map(|(width, height)| text(&drawn(&draw, width, height)));
    insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true, snapshot_path => "../../../../tests/screens"}, {
        insta::assert_snapshot!(name, screens.join("\n"));
    });
}

#[tokio::test(start_paused = true)]
async fn from_the_opening_to_a_blocked_pod() {
    let mut cockpit = Cockpit::open().await;
    cockpit.wait(1).await;
    keep("opening", &cockpit.app);
    cockpit.press("?").await;
    keep("help", &cockpit.app);
    cockpit.press("\x1bmnyn").await;
    keep("dialog", &cockpit.app);
    cockpit.press("y").await;
    cockpit.wait(130).await;
    keep("blocked", &cockpit.app);
    cockpit.press("\t\rjj").await;
    keep("machine", &cockpit.app);
    cockpit.press("\rc").await;
    keep("pod", &cockpit.app);
    assert!(
        cockpit.clipboard.contains("PDB shop/checkout allows 0 disruptions"),
        "{}",
        cockpit.clipboard
    );
    cockpit.press("\x1b\x1b\t\r").await;
    keep("stage", &cockpit.app);
    cockpit.press("\x1b\t\r").await;
    keep("group", &cockpit.app);
}

#[tokio::test(start_paused = true)]
async fn each_scenario_comes_to_its_point() {
    for (scenario, words) in [
        ("smooth", "The roll is complete"),
        ("bad-image", "Hold"),
        ("zone-bound-disk", "The roll is complete"),
        ("keep-serving", "The roll is complete"),
        ("expired-login", "login missing or expired"),
        ("azure", "The roll is complete"),
        ("aks", "The roll is complete"),
        ("karpenter", "The roll is complete"),
        ("eks-handover", "The roll is complete"),
    ] {
        let mut cockpit = Cockpit::of(scenario).await;
        cockpit.press("mmyny").await;
        while cockpit.app.snapshot.unfinished().is_some_and(|roll| roll.hold.is_none()) {
            if cockpit.app.approval().is_some() {
                cockpit.press("ny").await;
            }
            cockpit.wait(10).await;
        }
        assert!(cockpit.screen(200, 40).contains(words), "{}", cockpit.screen(200, 40));
        keep(scenario, &cockpit.app);
        if scenario == "expired-login" {
            cockpit.wait(120).await;
            cockpit.press("r").await;
            cockpit.rest().await;
            cockpit.shows("The roll is complete");
        }
        cockpit.harness.assert_safe();
    }
}

#[tokio::test(start_paused = true)]
async fn a_surge_machine_in_the_wrong_zone_holds_and_the_hold_has_a_fix_to_copy() {
    let scenario = Scenario::load(Some("zone-bound-disk")).unwrap();
    let harness = Harness::seeded(scenario, json!({"surge_method": "capacity"}), 1);
    let mut cockpit = Cockpit::on(harness, SessionKind::Live).await;
    // Auto mode would skip the blocked machine. Confirm mode offers the remedies instead.
    cockpit.press("mny").await;
    while cockpit.app.snapshot.unfinished().is_some_and(|roll| roll.hold.is_none()) {
        if cockpit.app.approval().is_some() {
            cockpit.press("ny").await;
        }
        cockpit.wait(10).await;
    }
    keep("wrong-zone", &cockpit.app);
    cockpit.press("c").await;
    assert_eq!(cockpit.clipboard, "kubectl -n data describe pod postgres-1");
    cockpit.press("x").await;
    keep("remedies", &cockpit.app);
    cockpit.press("a").await;
    cockpit.shows("will not come back");
}

#[tokio::test(start_paused = true)]
async fn the_start_dialog_turns_keep_serving_off_and_then_names_the_blocker() {
    let mut cockpit = Cockpit::of("keep-serving").await;
    cockpit.press("mmyn").await;
    assert!(!cockpit.screen(160, 40).contains("can never be evicted"));
    cockpit.press("e").await;
    cockpit.wait(2).await;
    keep("start-with-a-blocker", &cockpit.app);
    cockpit.shows("can never be evicted");
    cockpit.press("y").await;
    cockpit.rest().await;
    cockpit.shows("2/3 replaced");
}

#[tokio::test(start_paused = true)]
async fn a_replay_seeks_both_ways() {
    let mut cockpit = Cockpit::open().await;
    cockpit.press("mmynyoover to you\r").await;
    cockpit.rest().await;
    let log = Log::read("journal", cockpit.harness.journal().as_bytes()).unwrap().unwrap();
    let mut player = Player::new(Replay::new(log).unwrap(), 10.0, TimeZone::UTC).unwrap();
    let mut press = |keys: &str| {
        for letter in keys.chars() {
            match player.app.handle_event(key(letter)) {
                Reaction::Seek(seek) => player.seek(seek).unwrap(),
                reaction => {
                    assert_eq!(reaction, Reaction::Nothing, "a replay must not send commands")
                }
            }
        }
        text(&frame(&player.app, 80, 24))
    };
    let halfway = press(" 5");
    assert!(press("9asmry").contains("5/6 replaced") && press("0").contains("0/6 replaced"));
    assert_eq!(press("5"), halfway);
    assert_eq!(press("n"), press("nN"));
    press("4");
    keep("replay", &player.app);
}

#[tokio::test(start_paused = true)]
async fn outside_text_stays_text_in_any_look() {
    let scenario = r#"{cluster: "prod\e]0;x\a", groups: [{name: "节点\e[2J\u202e组", size: 2, outdated: 2}], workloads: [{name: "a/\x9b31m", replicas: 2}]}"#;
    let mut cockpit = Cockpit::on(Harness::new(scenario, json!({})), SessionKind::Live).await;
    cockpit.shows("节 点  [2J 组");
    for keys in ["", "f", "\x1bn", "\x1bmmyny", "\r", "\r", "\x1b\x1be", "\x1bu", "\x1b?"] {
        cockpit.press(keys).await;
        cockpit.wait(20).await;
        let mut frame = frame(&cockpit.app, 160, 40);
        assert!(!text(&frame).contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']), "{}", text(&frame));
        let own_shapes = text(&frame).replace(['节', '点', '组'], "").matches('?').count();
        let foreign = text(&frame).matches(['节', '点', '组']).count();
        Appearance { palette: Palette::Any, colour: false, ascii: true, mouse: true, bell: true }
            .apply(&mut frame);
        assert!(
            text(&frame).is_ascii()
                && frame.content.iter().all(|cell| cell.fg == ratatui::style::Color::Reset)
        );
        assert_eq!(
            text(&frame).matches('?').count(),
            own_shapes + foreign,
            "a symbol has no ASCII replacement:\n{}",
            text(&frame)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_update_by_eks_is_confirmed_and_followed() {
    let mut cockpit = Cockpit::of("eks").await;
    cockpit.press("mnyn").await;
    keep("eks-dialog", &cockpit.app);
    cockpit.press("y").await;
    cockpit.wait(200).await;
    cockpit.press("ny").await;
    cockpit.wait(110).await;
    keep("eks-update", &cockpit.app);
}
