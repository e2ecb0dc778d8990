//! The `Infra` and `Destroy` steps, on real OpenTofu.

mod disruptions;
mod inputs;
mod state;

use std::{fs, process::Command, sync::Arc};

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::lab::{
    Arm, Backend, Rollcage,
    arm::{Reply, SUBSCRIPTION},
    eventually,
    project::{Project, assert_no_file_holds, files_in},
    quiet_spell,
};

const PLAN: &str = "name: prod\nsteps:\n  - {type: Infra, source: infra}\n";
const ONE: &str = "resource \"terraform_data\" \"one\" { input = 1 }\n";
/// A resource whose creation runs until the file `go` exists. Each creation adds a line to `made`.
const SLOW: &str = r#"resource "terraform_data" "slow" {
  depends_on = [terraform_data.one]
  provisioner "local-exec" { command = "touch ../begun; for i in $(seq 600); do [ -e ../go ] && break; sleep 0.1; done; echo x >> ../made" }
}
"#;

struct Bench {
    home: TempDir,
    project: Project,
}

impl Bench {
    fn new(plan: &str, configuration: &str) -> Self {
        let home = TempDir::new().unwrap();
        Self {
            project: Project::new(
                home.path(),
                &[("plan.yaml", plan), ("infra/main.tf", configuration)],
            ),
            home,
        }
    }

    fn plan(&self, verb: &str) -> Rollcage {
        Rollcage::new(self.home.path(), &self.project.plan(verb)).with_tools()
    }

    async fn states(&self) -> String {
        let shown = self.plan("show -o json").run().await.expect(0, &[]).json();
        shown["steps"]
            .as_array()
            .unwrap()
            .iter()
            .map(|step| step["state"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// Runs a shell script in a directory of the project, as an operator would by hand.
    fn shell(&self, folder: &str, script: &str) {
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).env("HOME", self.home.path());
        let output = shell.current_dir(self.project.0.join(folder)).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    fn commit(&self, name: &str, text: &str) {
        self.project.write(&format!("repository/{name}"), text);
        self.shell("repository", "git init -q && git checkout -qB main && git add . && git -c user.name=lab -c user.email=lab@example.com commit -qm change");
    }

    async fn await_begun(&self) {
        eventually("the apply has begun", async || self.project.0.join("begun").exists()).await;
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn over_budget_applies_nothing_and_the_error_remains_until_it_is_reset() {
    let bench = Bench::new(&PLAN.replace("}", ", budget: {add: 1, delete: 0}}"), ONE);
    bench.plan("run").run().await.expect(0, &["will run", "Nothing was changed"]);
    bench
        .plan("run --yes")
        .run()
        .await
        .expect(0, &["+ terraform_data.one", "one: create done", "1 added, 0 changed"]);
    let state = bench.project.read("infra/terraform.tfstate");

    bench.project.write(
        "infra/main.tf",
        &(ONE.replace("input", "triggers_replace") + &ONE.replace("one", "two")),
    );
    let refusal = [
        "± terraform_data.one",
        "2 to add, limit 1",
        "1 to delete, limit 0 (terraform_data.one)",
        "--retry",
    ];
    bench.plan("run --yes").run().await.expect(1, &refusal);
    bench.project.write("infra/main.tf", &ONE.replace('1', "2"));
    bench.plan("run --yes").run().await.expect(1, &["in Error from an earlier run"]);
    assert_eq!(
        (bench.states().await, bench.project.read("infra/terraform.tfstate")),
        ("Error".to_owned(), state)
    );

    bench.plan("reset Infar").run().await.refused(2, &["did you mean `Infra`?"]);
    bench.plan("reset").run().await.expect(0, &["Pending again: Infra"]);
    bench.plan("run --yes -i").input("n\n").run().await.expect(3, &["input: 1 → 2"]);
    bench.plan("run --yes -i").input("y\n").run().await.expect(0, &["0 added, 1 changed"]);

    bench.project.write("infra/main.tf", "resource \"terraform_data\" \"one\" {\n  inptu = 1\n}\n");
    bench.plan("run --yes").run().await.expect(1, &["main.tf:2", "Unsupported argument"]);
    bench.project.write("infra/main.tf", ONE);
    bench.plan("run --yes --retry").run().await.expect(0, &["1 changed"]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn an_apply_outlives_a_kill_and_the_next_run_waits_for_it() {
    let bench = Bench::new(PLAN, &format!("{ONE}{SLOW}"));
    let first = bench.plan("run --yes").start();
    bench.await_begun().await;
    bench.plan("run --yes").run().await.refused(4, &["is using this state directory"]);
    first.signal(Signal::KILL);
    first.finish().await;
    assert_eq!(bench.states().await, "Running");
    bench.plan("reset Infra").run().await.refused(1, &["unfinished"]);

    let mut second = bench.plan("run --yes").start();
    second.wait_for("which is still running").await;
    bench.project.write("go", "");
    second.finish().await.expect(0, &["Infra is Ready: 0 added"]);
    assert_eq!(
        (bench.project.resources(), bench.project.read("made")),
        (vec!["one".into(), "slow".into()], "x\n".into())
    );
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn an_apply_is_interrupted_once_and_keeps_its_state() {
    let bench = Bench::new(PLAN, &format!("{ONE}{SLOW}"));
    let mut first = bench.plan("run --yes").start();
    bench.await_begun().await;
    first.signal(Signal::INT);
    first.signal(Signal::TERM);
    first.wait_for("interrupted once").await;
    bench.project.write("go", "");
    let stopped = first.finish().await.expect(3, &["stopped by SIG"]);
    assert_eq!(stopped.stdout.matches("interrupted once").count(), 1);
    assert!(bench.project.resources().contains(&"one".to_owned()));
    let resumed = bench.plan("run --yes").run().await.expect(0, &["Infra is Ready"]);
    assert!(!resumed.stdout.contains("terraform_data.one"), "{resumed:?}");
    assert_eq!(bench.project.resources(), ["one", "slow"]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn destroying_needs_the_name_and_makes_the_other_steps_pending() {
    let bench = Bench::new(&format!("{PLAN}  - {{type: Destroy}}\n"), ONE);
    bench.plan("run --yes").run().await.refused(2, &["plan.yaml:4", "--confirm-destroy"]);
    bench
        .plan("run --yes --steps infra")
        .run()
        .await
        .expect(0, &["1 added", "the selected steps are complete; not Ready yet: Destroy"]);
    bench.plan("run --yes --confirm-destroy prd").run().await.refused(2, &["not this plan's name"]);
    assert_eq!(
        (bench.states().await, bench.project.resources().len()),
        ("Ready Pending".to_owned(), 1)
    );
    bench
        .plan("run --yes --steps Destroy --confirm-destroy prod")
        .run()
        .await
        .expect(0, &["- terraform_data.one", "1 deleted"]);
    assert_eq!(
        (bench.states().await, bench.project.resources().len()),
        ("Pending Ready".to_owned(), 0)
    );

    let mut cockpit = bench.plan("run").in_terminal();
    cockpit.answer("Press n to start Infra", "n").await;
    cockpit.answer("Press n to review", "yn").await;
    cockpit.answer("y apply", "y").await;
    cockpit.answer("Press n to start Destroy", "mm").await;
    cockpit.see("1 to delete").await;
    cockpit.press("\x1b");
    eventually("no dialog is open", async || !cockpit.screen().contains("cancel")).await;
    cockpit.answer("Press n to review", "n").await;
    cockpit.answer("Type prod and press enter", "y\r").await;
    cockpit.see("That is not the plan's name").await;
    assert_eq!(bench.project.resources(), ["one"]);
    cockpit.press("\x7fprod\r");
    cockpit.answer("The plan is complete", "q").await;
    assert_eq!((cockpit.exit_code().await, bench.project.resources().len()), (0, 0));
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_git_source_counts_only_its_subfolder_and_keeps_its_state_across_refs() {
    let bench = Bench::new(&PLAN.replace("infra}", "{git: repository, ref: main, path: tf}}"), "");
    bench.commit("tf/main.tf", ONE);
    bench.plan("run --yes").run().await.expect(0, &["1 added"]);
    bench.commit("README", "elsewhere");
    bench.plan("run --yes").run().await.expect(0, &["Infra is skipped"]);
    bench.commit("tf/main.tf", &ONE.replace('1', "2"));
    bench.plan("run --yes").run().await.expect(0, &["0 added, 1 changed"]);
    bench.project.edit("plan.yaml", "ref: main", "ref: mian");
    bench.plan("run --yes").run().await.refused(2, &["plan.yaml:3", "mian"]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn nothing_runs_outside_the_window_or_before_a_later_mistake() {
    let closed = jiff::Timestamp::now().strftime("%H").to_string().parse::<u8>().unwrap() + 6;
    let bench =
        Bench::new(&format!("{PLAN}windows: ['{0:02}:00-{0:02}:30 UTC']\n", closed % 24), ONE);
    bench.plan("run --yes").run().await.expect(3, &["must wait for the next maintenance window"]);
    for (step, words) in [
        ("{type: Addons, source: infra}", "has no manifests"),
        ("{type: Addons, source: adons}", "cannot be read"),
        (
            "{type: Infra, name: b, source: infra, values: {a: {fromEnv: UNSET}}}",
            "UNSET is not set",
        ),
        (
            "{type: Infra, name: b, source: infra, values: {a: {fromenv: HOME}}}",
            "did you mean `fromEnv`?",
        ),
        ("{type: Infra, name: b, source: infra, program: tofuu}", "cannot find tofuu"),
    ] {
        bench.project.write("plan.yaml", &format!("{PLAN}  - {step}\n"));
        bench.plan("run --yes").run().await.refused(2, &["plan.yaml:4", words]);
    }
    assert_eq!(files_in(&bench.project.0.join("infra")).count(), 1);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_vault_secret_reaches_terraform_and_nothing_else_even_once_rotated() {
    let unmarked = "variable \"db\" {}\nresource \"terraform_data\" \"one\" { input = \"pg://app:${var.db}@db\" }\n";
    let bench = Bench::new("", unmarked);
    let arm = Arm::start(bench.home.path()).await;
    let reference = format!(
        "infra, values: {{db: {{fromVault: '{}/secrets/db', field: password}}}}",
        arm.origin
    );
    bench.project.write("plan.yaml", &PLAN.replace("infra", &reference));
    for password in ["first-password", "second-password"] {
        arm.script(move |call| {
            assert_eq!((&*call.path, &*call.query["api-version"]), ("/secrets/db", "7.4"));
            Reply::Json(json!({"value": json!({"password": password}).to_string()}))
        });
        let run = arm
            .rollcage(bench.home.path(), &bench.project.plan("run --yes"))
            .with_tools()
            .env("RUST_LOG", "trace");
        let run = run.run().await.expect(0, &["pg://app:[secret]@db"]);
        assert!(!format!("{run:?}").contains("-password"), "{run:?}");
        assert!(bench.project.read("infra/terraform.tfstate").contains(password));
    }
    assert_no_file_holds(&bench.home.path().join(".local"), "-password");
    assert!(arm.state().logins[0].ends_with("for https://vault.azure.net/.default"));
}

/// The azurerm provider needs real Azure, so a script replaces OpenTofu. The script prints
/// `saved.json` as the Terraform plan, and its apply runs until the file `go` exists.
fn scripted() -> Bench {
    let script = r#"#!/bin/sh
case $1 in
  show) cat ../saved.json ;;
  output) echo '{}' ;;
  apply) touch ../begun; for _ in $(seq 600); do [ -e ../go ] && break; sleep 0.1; done; cat ../go; rm ../begun; grep -q complete ../go ;;
esac
"#;
    let bench = Bench::new(&PLAN.replace("}", ", program: ./tofu}"), ONE);
    bench.project.write_program("tofu", script);
    bench
}

async fn scaling_pool() -> (Bench, Arc<Arm>) {
    let bench = scripted();
    let id = format!(
        "/subscriptions/{SUBSCRIPTION}/resourceGroups/Lab-RG/providers/Microsoft.ContainerService/managedClusters/lab-aks/agentPools/user"
    );
    let change = json!({"actions": ["delete", "create"], "before": {"id": id, "min_count": 1, "max_count": 3}, "after": {"id": id, "min_count": 2, "max_count": 6}});
    let saved = json!({"format_version": "1.2", "resource_changes": [{"address": "pool", "type": "azurerm_kubernetes_cluster_node_pool", "change": change}]});
    bench.project.write("saved.json", &saved.to_string());
    let arm = Arm::start(bench.home.path()).await;
    arm.add_pool("user", 2);
    crate::lab::arm::merge(
        &mut arm.state().pools[0],
        &json!({"properties": {"enableAutoScaling": true, "minCount": 1, "maxCount": 3}}),
    );
    (bench, arm)
}

#[tokio::test]
async fn a_second_signal_ends_the_wait_for_a_busy_pool_and_says_that_its_autoscaler_is_off() {
    let (bench, arm) = scaling_pool().await;
    let arguments = format!(
        "{} --poll-interval=100ms",
        bench.project.plan("run --yes --retry --allow-disruption")
    );
    let plan = arm.rollcage(bench.home.path(), &arguments);
    let set_state =
        |state: &str| arm.state().pools[0]["properties"]["provisioningState"] = state.into();
    let mut first = plan.start();
    bench.await_begun().await;
    set_state("Updating");
    first.signal(Signal::TERM);
    first.wait_for("interrupted once").await;
    quiet_spell().await;
    assert!(!first.has_exited());
    first.signal(Signal::TERM);
    eventually("the second signal ends it", async || first.has_exited()).await;
    first.finish().await.expect(3, &["the autoscaler of pool user is off"]);

    set_state("Succeeded");
    bench.project.write("go", "failed\n");
    plan.run().await.expect(1, &["is on again, with 1 to 3 machines"]);
    assert_eq!(arm.state().pools[0]["properties"]["enableAutoScaling"], true);
}

#[tokio::test]
async fn an_autoscaler_is_not_switched_off_after_a_stop() {
    let (bench, arm) = scaling_pool().await;
    arm.script(|call| match call.is_write() {
        true => Reply::Error(429, "TooManyRequests", "Later.".to_owned()),
        false => Reply::Pass,
    });
    let arguments =
        format!("{} --poll-interval=100ms", bench.project.plan("run --yes --allow-disruption"));
    let plan = arm.rollcage(bench.home.path(), &arguments).start();
    eventually("the write is throttled", async || !arm.writes().is_empty()).await;
    plan.signal(Signal::TERM);
    quiet_spell().await;
    let writes = arm.writes();
    arm.script(|_| Reply::Pass);
    plan.finish().await.expect(3, &["stopped by SIGTERM"]);
    assert_eq!(arm.writes(), writes);
}

#[tokio::test]
async fn an_autoscaler_is_off_during_the_apply_and_restored_after_success_failure_and_a_kill() {
    let (bench, arm) = scaling_pool().await;
    let autoscaler = || {
        let pool = &arm.state().pools[0]["properties"];
        json!([pool["enableAutoScaling"], pool["minCount"], pool["maxCount"]])
    };
    let plan = |verb: &str| {
        let verb = verb.replace("run", "run --allow-disruption=pool");
        arm.rollcage(
            bench.home.path(),
            &format!("{} --poll-interval=100ms", bench.project.plan(&verb)),
        )
    };

    let first = plan("run --yes").start();
    bench.await_begun().await;
    assert_eq!(autoscaler(), json!([false, null, null]));
    first.signal(Signal::KILL);
    first.finish().await;
    plan("show").run().await.expect(0, &["the autoscaler of pool user may be off"]);
    let mut second = plan("run --yes").start();
    second.wait_for("which is still running").await;
    assert_eq!(autoscaler(), json!([false, null, null]));
    bench.project.write("go", "failed\n");
    let failed = second.finish().await.expect(1, &["tofu apply failed"]);
    assert_eq!(
        (failed.stdout.matches("is on again, with 1 to 3 machines").count(), autoscaler()),
        (2, json!([true, 1, 3]))
    );

    bench.project.write("go", &format!("{}\n", json!({"type": "apply_complete", "hook": {"resource": {"addr": "pool"}, "action": "create"}})));
    plan("run --yes --retry").run().await.expect(0, &["is on again, with 2 to 6 machines"]);
    assert_eq!(autoscaler(), json!([true, 2, 6]));

    let applied = bench.project.read("go");
    fs::remove_file(bench.project.0.join("go")).unwrap();
    plan("reset --all").run().await.expect(0, &[]);
    let killed = plan("run --yes").start();
    bench.await_begun().await;
    killed.signal(Signal::KILL);
    killed.finish().await;
    bench.project.write("go", &applied);
    plan("run --yes --confirm-destroy=wrong")
        .run()
        .await
        .expect(2, &["not this plan's name", "rollcage restored the autoscalers"]);
    assert_eq!(autoscaler(), json!([true, 2, 6]));
}

#[tokio::test]
async fn an_autoscaler_stays_on_while_terraform_changes_its_bounds() {
    let (bench, arm) = scaling_pool().await;
    bench.project.edit("saved.json", r#"["delete","create"]"#, r#"["update"]"#);
    let plan = arm.rollcage(bench.home.path(), &bench.project.plan("run --yes")).start();
    bench.await_begun().await;
    // The provider sends the new minimum and maximum with the pool's current `enableAutoScaling`,
    // and fails if that is false.
    assert_eq!(arm.state().pools[0]["properties"]["enableAutoScaling"], true);
    bench.project.write("go", "complete\n");
    plan.finish().await.expect(0, &["max_count: 3 → 6", "1 changed"]);
    assert_eq!(arm.writes(), [""; 0]);
}
