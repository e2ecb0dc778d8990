//! The `Command` step, with real programs.

use rustix::process::Signal;
use tempfile::TempDir;

use crate::lab::{
    BRISK, CLUSTER, Lab, Rollcage, eventually,
    project::{Project, assert_no_file_holds},
};

/// A script that adds a line to `runs` each time it starts, and runs until the file `go` exists.
const SLOW: &str =
    "#!/bin/sh\necho x >> runs\nfor _ in $(seq 600); do [ -e go ] && exit; sleep 0.1; done\n";

struct Bench {
    home: TempDir,
    project: Project,
}

impl Bench {
    fn new(keys: &str, script: &str) -> Self {
        let home = TempDir::new().unwrap();
        let plan = format!("name: prod\nsteps:\n- {{type: Command, {keys}}}\n");
        let project = Project::new(home.path(), &[("plan.yaml", &plan)]);
        project.write_program("step.sh", script);
        Self { home, project }
    }

    fn plan(&self, verb: &str) -> Rollcage {
        Rollcage::new(self.home.path(), &self.project.plan(verb)).env("API_TOKEN", "hush-hush")
    }

    fn runs(&self) -> usize {
        self.project.read("runs").lines().count()
    }
}

#[tokio::test]
async fn a_command_runs_for_each_cluster_and_again_only_when_its_inputs_change() {
    let script = "#!/bin/sh\necho \"$ROLLCAGE_PLAN $ROLLCAGE_STEP $ROLLCAGE_CLUSTER $ROLLCAGE_CONTEXT $1 $2\" >> runs\necho \"token $API_TOKEN\"\n";
    let bench = Bench::new("run: [./step.sh, '$(touch pwned)', 1.10], inputs: [spec]", script);
    let clusters =
        "clusters: {west: {name: w.example.com, context: w}, east: {context: e}}\nsteps:";
    bench.project.edit("plan.yaml", "steps:", clusters);
    bench.plan("run --yes").run().await.refused(2, &["plan.yaml:4", "spec"]);
    bench.project.write("spec/a.yaml", "1");
    let asked = ["? ./step.sh '$(touch pwned)' 1.10", "1 change that cannot be counted"];
    bench.plan("run --yes -i").input("n\n").run().await.expect(3, &asked);
    assert_eq!(bench.runs(), 0);

    bench.plan("run --yes").run().await.expect(0, &["./step.sh succeeded. token [secret]"]);
    assert_eq!(
        bench.project.read("runs"),
        "prod Command/west w.example.com w $(touch pwned) 1.10\nprod Command/east east e $(touch pwned) 1.10\n"
    );
    assert_no_file_holds(&bench.home.path().join(".local"), "hush");
    bench.plan("run --yes").run().await.expect(0, &["Command/east is skipped"]);
    assert_eq!(bench.runs(), 2);
    bench.project.write("spec/a.yaml", "2");
    bench.plan("run --yes").run().await.expect(0, &[]);
    assert_eq!(bench.runs(), 4);
}

#[tokio::test]
async fn a_command_that_fails_or_overruns_is_an_error_until_it_is_retried() {
    let script = "#!/bin/sh\necho x >> runs\nprintf '\\033[2Jno state store' >&2\nexit 7\n";
    let bench = Bench::new("run: [./step.sh], timeout: 1s", script);
    let failed = bench.plan("run --yes").run().await;
    let failed = failed.expect(1, &["no state store", "exit status: 7", "--retry"]);
    assert!(!format!("{}{}", failed.stdout, failed.stderr).contains('\x1b'));
    bench.plan("run --yes").run().await.expect(1, &["in Error from an earlier run"]);
    assert_eq!(bench.runs(), 1);
    bench.project.write_program("step.sh", SLOW);
    bench.plan("run --yes --retry").run().await.expect(1, &["timed out after 1s"]);

    for (run, words) in [("[]", "Command needs `run"), ("[kosp]", "kosp cannot be run")] {
        Bench::new(&format!("run: {run}"), "").plan("show").run().await.expect(2, &[words]);
    }
}

#[tokio::test]
async fn a_command_that_was_cut_short_is_not_repeated_without_consent_nor_beside_itself() {
    for signal in [Signal::KILL, Signal::TERM] {
        let bench = Bench::new("run: [./step.sh]", SLOW);
        let first = bench.plan("run --yes").start();
        eventually("the command runs", async || bench.runs() == 1).await;
        first.signal(signal);
        let first = first.finish().await;
        bench.plan("show").run().await.expect(0, &["needs a retry"]);
        bench.plan("run --yes").run().await.expect(1, &["did not see it finish", "--retry"]);

        let mut retry = bench.plan("run --yes --retry").start();
        if signal == Signal::KILL {
            retry.wait_for("still running").await;
            assert_eq!(bench.runs(), 1);
        } else {
            first.expect(3, &["was interrupted", "Add --retry to run it again"]);
        }
        bench.project.write("go", "");
        retry.finish().await.expect(0, &["succeeded"]);
        assert_eq!(bench.runs(), 2);
    }
}

#[tokio::test]
async fn a_command_that_prints_outlives_a_crash_and_can_then_be_marked_as_done() {
    let script = SLOW.replace("exit;", "break;");
    let bench = Bench::new("run: [./step.sh]", &format!("{script}echo end && touch printed\n"));
    let first = bench.plan("run --yes").start();
    eventually("the command runs", async || bench.runs() == 1).await;
    first.signal(Signal::KILL);
    first.finish().await;
    bench.plan("run --yes").run().await.expect(1, &["plan mark-done FILE Command"]);
    bench.plan("mark-done Command").run().await.refused(3, &["still running"]);
    bench.plan("mark-done Comand").run().await.refused(2, &["did you mean `Command`?"]);

    bench.project.write("go", "");
    let mark = bench.plan("mark-done Command");
    eventually("the command ends", async || mark.run().await.code == Some(0)).await;
    assert!(bench.project.0.join("printed").exists());
    bench.plan("run --yes").run().await.expect(0, &["Command is skipped"]);
    assert_eq!(bench.runs(), 1);
    bench.plan("run --yes --context other").run().await.expect(0, &["succeeded"]);
    assert_eq!(bench.runs(), 2);
}

#[tokio::test]
async fn a_failure_begins_with_the_last_line_and_a_colour_code_does_not_reveal_a_secret() {
    let script = "#!/bin/sh\nyes | head -c 9000000\nsleep 0.2\nprintf 'denied: hush\\033[31m-hush\\n'\nexit 7\n";
    let failed = Bench::new("run: [./step.sh]", script).plan("run --yes").run().await;
    failed.expect(
        1,
        &["./step.sh failed: denied: [secret] (exit status: 7). Earlier output:", "y y y"],
    );
}

#[tokio::test]
async fn mistakes_in_a_command_are_named_before_it_runs() {
    for (keys, script, words) in [
        ("run: ./step.sh now", "#!/bin/sh\n", "a list such as [PROGRAM, ARGUMENT]"),
        ("run: [./step.sh]", "#!/bin/sh\r\n", "names \"/bin/sh\\r\", which does not exist"),
        ("run: [./step.sh], inputs: [sepc]", "#!/bin/sh\n", "sepc cannot be read: No such file"),
    ] {
        Bench::new(keys, script).plan("show").run().await.expect(2, &[words]);
    }
}

#[tokio::test]
async fn a_run_says_what_it_could_not_check_before_the_command_that_may_create_it() {
    let bench = Bench::new("run: [./step.sh]}\n- {type: Command, name: b, run: [./made.sh]", SLOW);
    bench.plan("run --yes -i").input("n\n").run().await.expect(3, &["not checked", "made.sh"]);
    let mut cockpit = bench.plan("run").in_terminal();
    cockpit.see("not checked").await;
    cockpit.answer("Press n to resume", "n").await;
    cockpit.answer("Press n to review", "n").await;
    cockpit.see("This will run").await;
    assert!(cockpit.screen().contains("not checked"), "{}", cockpit.screen());
    assert_eq!(bench.runs(), 0);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_kops_example_updates_and_then_rolls() {
    let lab = Lab::outdated(1).await;
    let project = Project::example(lab.home.path(), "kops-window");
    project.edit("plan.yaml", "prod.example.com", CLUSTER);
    project.write_program("bin/kops", "#!/bin/sh\necho \"$@\" >> runs\n");
    let run = lab.rollcage("admin", &format!("{} {BRISK}", project.plan("run --yes")));
    let run = run.env("PATH", project.0.join("bin").to_str().unwrap()).run().await;
    let stdout = run.expect(0, &["Roll/prod is Ready: 1 machine replaced"]).stdout;
    assert!(stdout.find("update is Ready").unwrap() < stdout.find("cordon").unwrap());
    let update = format!("update cluster --name {CLUSTER} --yes");
    assert_eq!(project.read("runs").lines().nth(1), Some(&*update));
    lab.assert_rolled().await;
}
