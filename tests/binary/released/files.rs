//! Journals, plan files and scenarios that the release wrote or read.

use std::fs::{self, File};

use tempfile::TempDir;

use super::{
    FIXTURES,
    compare::{assert_same_keys, assert_same_values},
    fixture,
};
use crate::lab::{Finished, Rollcage};

/// Runs the binary. Each `@` in `arguments` is replaced with the directory of the fixtures.
async fn run(home: &TempDir, arguments: &str) -> Finished {
    let arguments = format!(
        "{} -o json --state-dir={}",
        arguments.replace('@', FIXTURES),
        home.path().display()
    );
    Rollcage::new(home.path(), &arguments).env("SECRET", "secret-of-the-plan").run().await
}

#[tokio::test]
async fn journals_give_the_same_reports() {
    let home = TempDir::new().unwrap();
    for name in ["every-event", "aws-surge", "azure-reimage", "aks-pool", "work-left"] {
        let report = run(&home, &format!("report @/rolls/{name}.jsonl")).await;
        assert_same_values(&format!("report-{name}"), &report.expect(0, &[]).json());
    }
}

/// If a step's hash changed, the step would run again. For Infra, that would run Terraform.
#[tokio::test]
async fn every_type_of_step_keeps_its_id_and_its_hash() {
    let home = TempDir::new().unwrap();
    for (name, plan) in [("plan-new", "plan.yaml"), ("plan-git", "git.yaml --steps Roll")] {
        let shown = run(&home, &format!("plan show @/plan/{plan}")).await;
        assert_same_values(name, &shown.expect(0, &[]).json());
    }
}

#[tokio::test]
async fn a_plan_finds_its_journal_and_respects_the_lock_of_a_running_release() {
    let home = TempDir::new().unwrap();
    let folder = home.path().join("plan.every-key");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("20260307-220000.jsonl"), fixture("plan/every-event.jsonl")).unwrap();
    let shown = run(&home, "plan show @/plan/plan.yaml").await;
    assert_same_values("plan-begun", &shown.expect(0, &[]).json());

    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    run(&home, "plan reset @/plan/plan.yaml").await.expect(4, &[]);
    // Closing the file does not unlock it while another test's child process shares the descriptor.
    lock.unlock().unwrap();
    let reset = run(&home, "plan reset @/plan/plan.yaml").await;
    assert_same_values("plan-reset", &reset.expect(0, &[]).json());
}

#[tokio::test]
async fn scenarios_open_and_the_built_in_ones_keep_their_names() {
    let home = TempDir::new().unwrap();
    assert_same_keys("demo-list", &run(&home, "demo --list").await.json(), &["name"]);
    let plan = run(&home, "demo --scenario @/scenario-with-plan.yaml").await;
    assert_same_values("demo-plan", &plan.expect(0, &[]).json());
}

#[tokio::test]
async fn a_roll_with_nothing_that_it_may_take_lists_what_it_left_and_exits_with_3() {
    let home = TempDir::new().unwrap();
    let roll = run(&home, "demo --yes --scenario @/rolls/work-left.yaml --ig standby").await;
    assert_same_keys("nothing-to-do", &roll.expect(3, &[]).json(), &["event", "group"]);
}
