//! Flags, settings and the demo. None of these needs a cluster.

use std::{fs, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::lab::{Finished, Rollcage, eventually};

async fn run(arguments: &str) -> Finished {
    Rollcage::new(TempDir::new().unwrap().path(), arguments).run().await
}

/// Runs the demo's preview, passing a file with this content to `flag`.
async fn with_file(flag: &str, content: impl AsRef<[u8]>, more: &str) -> Finished {
    let home = TempDir::new().unwrap();
    fs::write(home.path().join("file.yaml"), content).unwrap();
    Rollcage::new(home.path(), &format!("demo {flag} {}/file.yaml {more}", home.path().display()))
        .run()
        .await
}

#[tokio::test]
async fn bad_values_name_the_flag_and_what_it_takes() {
    let cases = [
        ("--max-surge=-1", "whole number"),
        ("--max-unavailable=150%", "0% to 100%"),
        ("--drain-timeout=15", "with a unit"),
        ("--poll-interval=0", "at least 10ms"),
        ("--role=etcd", "use bastion, control-plane"),
        ("--max-surge=0 --max-unavailable=0", "raise one of them"),
        ("--cloudonly --two-person", "cannot be used with"),
        ("--read-only", "cannot be used with"),
    ];
    for (flags, remedy) in cases {
        run(&format!("roll --yes {flags}")).await.expect(2, &[remedy]);
    }
}

#[tokio::test]
async fn with_no_cluster_or_no_terminal_it_says_what_to_do() {
    run("status").await.refused(1, &["no cluster to talk to", "--kubeconfig"]);
    run("").await.refused(2, &["needs a terminal"]);
}

#[tokio::test]
async fn a_kops_command_line_runs_unchanged() {
    let flags = "--ig nodes-a,nodes-b --instance-group-role Nodes --master-interval 1m --bastion-interval 0 --fail-on-drain-error=false
                 --fail-on-validate-error --force=false --validate-count 3 --admin 1h --use-kubeconfig -v 2 --state s3://bucket";
    run(&format!("{flags} demo"))
        .await
        .expect(0, &["nodes-a: 3 machines", "terminated anyway", "save the output of `kops get"]);
}

#[tokio::test]
async fn settings_read_the_same_however_they_were_saved() {
    // The demo is none of the example's `clusters`.
    let clean = concat!(
        include_str!("../../config/settings.yaml"),
        "groups:\n  nodes-a:\n    maxSurge: 2\n    maxUnavailable: 1\n  nodes-b: {maxSurge: 0, drainTimeout: 2h}\n"
    );
    let expected = with_file("--config", clean, "").await.expect(
        0,
        &["nodes-a: 3 machines to template v42, surge 2, unavailable 1", "surge 0, unavailable 1"],
    );
    let utf16 =
        "\u{feff}".encode_utf16().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for saved in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        format!("---\n{}", clean.replace(": 2\n", ": '2'\n")).into_bytes(),
        utf16,
    ] {
        assert_eq!(with_file("--config", saved, "").await.expect(0, &[]).stdout, expected.stdout);
    }
    with_file("--config", clean, "--max-surge=3")
        .await
        .expect(0, &["surge 3, unavailable 1", "surge 3, unavailable 0"]);
    with_file("--config", "# nothing yet\n", "").await.expect(0, &["surge 1, unavailable 0"]);
}

#[tokio::test]
async fn bad_settings_are_refused_with_file_and_cause() {
    with_file("--config", "drainTimeout: 1m\nmaxSurg: 1\n", "")
        .await
        .refused(2, &["file.yaml", "maxSurg", "line 2"]);
    with_file("--config", "groups: {nodez: {maxSurge: 1}}", "")
        .await
        .refused(2, &["nodez", "nodes-a"]);
    with_file("--config", "groups: {control-plane: {maxSurge: 1}}", "--force")
        .await
        .refused(2, &["cannot surge"]);
    with_file("--config", "#".repeat(5 << 20), "").await.refused(2, &["limit of 4 MiB"]);
    with_file("--scenario", "groups: [{name: a, size: 100000}]", "")
        .await
        .refused(2, &["500 machines"]);
}

#[tokio::test]
async fn the_output_of_kops_get_supplies_rolling_update_settings() {
    let spec = "apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\nmetadata: {name: prod-eu, creationTimestamp: null}\nspec: {rollingUpdate: {maxSurge: 50%}, channel: stable}\n\n---\n\n\
                apiVersion: kops.k8s.io/v1alpha2\nkind: InstanceGroup\nmetadata: {name: nodes-a}\nspec: {role: Node, rollingUpdate: {maxUnavailable: 2}}\n";
    for flag in ["--kops-spec", "--config"] {
        with_file(flag, spec, "").await.expect(
            0,
            &[
                "nodes-a: 3 machines to template v42, surge 2, unavailable 2",
                "nodes-b: 3 machines to template v42, surge 3, unavailable 0",
            ],
        );
    }
    with_file("--kops-spec", spec, "--name=other")
        .await
        .refused(2, &["describes prod-eu, not other"]);
}

#[tokio::test]
async fn interactive_takes_only_a_yes_for_a_yes() {
    let home = TempDir::new().unwrap();
    let demo =
        Rollcage::new(home.path(), "demo --yes --speed=100 --scenario=smooth --role=bastion -i");
    for refusal in ["", "n\n", "\nmaybe\n"] {
        let stopped = demo
            .clone()
            .input(refusal)
            .run()
            .await
            .expect(3, &["[y]es, [n]o, [a]lways", "rollcage left no temporary changes"]);
        assert!(!stopped.stdout.contains("Surge"), "{stopped:?}");
    }
    for consent in ["y\n", "a\n"] {
        demo.clone().input(consent).run().await.expect(0, &["the roll is complete"]);
    }
}

#[tokio::test]
async fn a_suspended_demo_goes_on_at_the_time_at_which_it_stopped() {
    let home = TempDir::new().unwrap();
    let mut demo =
        Rollcage::new(home.path(), "demo --yes -o json --speed=200 --scenario=smooth --role=node")
            .start();
    demo.wait_for("\"lane_opened\"").await;
    demo.signal(Signal::STOP);
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert!(!demo.output().contains("\"ended\""), "the roll ended before it was suspended");
    demo.signal(Signal::CONT);

    let log = demo.finish().await.expect(0, &["the roll is complete"]).stdout;
    let events = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let times: Vec<Timestamp> = events.filter_map(|it| it["at"].as_str()?.parse().ok()).collect();
    let longest_gap = times.windows(2).map(|pair| pair[1].duration_since(pair[0])).max().unwrap();
    // At this speed, the 3 s would be 10 minutes.
    assert!(longest_gap.as_mins() < 5, "{longest_gap:#} passed between two events:\n{log}");
}

/// The risky moment is between drawing a frame and the next check for keys. Running several
/// cockpits at once makes that moment longer.
#[tokio::test]
async fn the_cockpit_leaves_whenever_its_terminal_goes() {
    let home = TempDir::new().unwrap();
    let hang_up = async |keys: usize| {
        let mut cockpit = Rollcage::new(home.path(), "demo").in_terminal();
        cockpit.answer("Press n to review", &"j".repeat(keys % 4)).await;
        cockpit.hang_up();
        assert_eq!(cockpit.exit_code().await, 0);
    };
    stream::iter(0..60).for_each_concurrent(6, hang_up).await;
}

#[tokio::test]
async fn the_demo_runs_in_a_terminal_and_leaves_no_file() {
    let home = TempDir::new().unwrap();
    let mut cockpit = Rollcage::new(home.path(), "demo --speed=40").in_terminal();
    cockpit.answer("Press n to review", "m").await;
    cockpit.answer("CONFIRM", "n").await;
    cockpit.answer("y start", "y").await;
    cockpit.answer("Press n to replace", "n").await;
    cockpit.answer("y go ahead", "y").await;
    cockpit.answer("PDB shop/checkout allows 0 disruptions (5 healthy, 5 required)", "q").await;
    cockpit.answer("y quit", "y").await;
    assert_eq!(cockpit.exit_code().await, 0);
    eventually("the terminal is restored", async || cockpit.is_restored()).await;
    assert_eq!(fs::read_dir(home.path()).unwrap().count(), 0);
}
