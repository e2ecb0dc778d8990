//! Signals, pause and take-over, while something else is stuck.

use std::{path::Path, process::Command, sync::mpsc};

use rustix::process::{Pid, Signal, kill_process};
use tokio::net::unix::pipe;

use crate::lab::{BRISK, Backend, Lab, Rollcage, eventually, project::Project, quiet_spell};

const LEASE: &str = "apis/coordination.k8s.io/v1/namespaces/rollcage/leases/rollcage";
/// With these flags the roll waits after its first machine, so it releases the lease only if it is
/// stopped.
const SLOW: &str =
    "--poll-interval=200ms --validate-interval=200ms --post-drain-delay=0 --node-interval=1h";

async fn is_lease_held(lab: &Lab) -> bool {
    let lease = lab.kube.send("GET", LEASE, serde_json::Value::Null).await;
    lease.is_ok_and(|lease| lease["spec"]["holderIdentity"].is_string())
}

async fn await_release(lab: &Lab) {
    eventually("the lease is released", async || !is_lease_held(lab).await).await;
}

async fn await_first_write(lab: &Lab) {
    eventually("the roll writes to the cloud", async || !lab.cloud.writes().is_empty()).await;
}

/// A named pipe that nobody reads.
fn unread_pipe(path: &Path) -> pipe::Sender {
    assert!(Command::new("mkfifo").arg(path).status().unwrap().success());
    pipe::OpenOptions::new().read_write(true).open_sender(path).unwrap()
}

async fn fill(pipe: &pipe::Sender) {
    pipe.writable().await.unwrap();
    while pipe.try_write(b".").is_ok() {}
}

/// Runs the binary through a shell, so that `arguments` can include redirections.
fn through_shell(lab: &Lab, user: &str, arguments: &str) -> Rollcage {
    let program = std::env::var("ROLLCAGE_BINARY").unwrap_or(env!("CARGO_BIN_EXE_rollcage").into());
    let state = lab.state_dir(user);
    let line = format!(
        "exec {program} --state-namespace=rollcage --state-dir={} {arguments}",
        state.display()
    );
    lab.rollcage(user, "").instead("/bin/sh".into(), &["-c", &line])
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_roll_whose_output_and_log_are_not_read_stops_at_a_signal_and_exits_at_a_second() {
    let lab = Lab::outdated(2).await;
    let path = lab.home.path().join("pipe");
    let pipe = unread_pipe(&path);
    let arguments = format!("roll --yes -o json {SLOW} >{} 2>&1", path.display());
    let mut roll =
        through_shell(&lab, "driver", &arguments).env("RUST_LOG", "rollcage=debug").start();
    await_first_write(&lab).await;
    fill(&pipe).await;
    quiet_spell().await;

    roll.signal(Signal::TERM);
    await_release(&lab).await;
    let writes = lab.cloud.writes();
    // A dropped SSH connection sends SIGHUP twice, so SIGHUP must not count as "exit now".
    roll.signal(Signal::HUP);
    quiet_spell().await;
    assert!(!roll.has_exited(), "its output was not blocked");
    roll.signal(Signal::TERM);
    roll.finish().await.expect(3, &[]);
    assert_eq!(lab.cloud.writes(), writes);
    lab.roll("driver", "").run().await.expect(0, &[]);
    lab.assert_rolled().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_plans_roll_whose_output_is_not_read_stops_at_a_signal_and_exits_at_a_second() {
    let lab = Lab::outdated(2).await;
    let project =
        Project::new(lab.home.path(), &[("plan.yaml", "name: prod\nsteps: [{type: Roll}]")]);
    let path = lab.home.path().join("pipe");
    let pipe = unread_pipe(&path);
    let arguments = format!("{} {SLOW} >{}", project.plan("run --yes"), path.display());
    let plan = through_shell(&lab, "admin", &arguments).start();
    await_first_write(&lab).await;
    fill(&pipe).await;
    quiet_spell().await;

    plan.signal(Signal::INT);
    await_release(&lab).await;
    quiet_spell().await;
    plan.signal(Signal::INT);
    plan.finish().await.expect(3, &["received SIGINT while it was stopping"]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_cockpit_whose_terminal_is_not_read_stops_at_a_signal_or_ctrl_c() {
    let lab = Lab::outdated(2).await;
    for (by_key, opening) in [(false, "Roll 2 machines"), (true, "Drive the roll")] {
        let mut cockpit = lab.rollcage("driver", SLOW).in_terminal();
        cockpit.answer("Press n", "n").await;
        cockpit.answer(opening, "y").await;
        cockpit.see("you drive").await;

        // Holding this lock stops the terminal's reader. Drawing the help many times then fills the
        // terminal's buffer.
        let (written, (read_again, blocked)) = (cockpit.written.clone(), mpsc::channel::<()>());
        std::thread::spawn(move || {
            let _held = written.lock().unwrap();
            let _ = blocked.recv();
        });
        cockpit.press(&"?\r".repeat(300));
        quiet_spell().await;
        let pid = Pid::from_raw(cockpit.child.process_id().unwrap().try_into().unwrap()).unwrap();
        if by_key {
            cockpit.press("\x03")
        } else {
            kill_process(pid, Signal::TERM).unwrap()
        }
        await_release(&lab).await;
        quiet_spell().await;
        assert!(cockpit.child.try_wait().unwrap().is_none(), "its terminal was not blocked");
        kill_process(pid, Signal::TERM).unwrap();
        assert_eq!(cockpit.exit_code().await, 3);
        drop(read_again);
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_plan_step_that_waits_for_approval_answers_pause_resume_and_take_over() {
    let lab = Lab::outdated(2).await;
    let files = [
        ("plan.yaml", "name: prod\nsteps: [{type: Addons, source: map.yaml}]"),
        ("map.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: extra}}"),
    ];
    let project = Project::new(lab.home.path(), &files);
    let mut plan =
        lab.rollcage("admin", &format!("{} {BRISK}", project.plan("run --yes -i"))).in_terminal();
    plan.see("[y]es").await;

    lab.rollcage("watcher", "pause").run().await.expect(0, &["Paused: step Addons of plan prod"]);
    plan.see("watcher paused the plan").await;
    lab.rollcage("watcher", "resume").run().await.expect(0, &["Resumed: step Addons"]);
    plan.see("watcher resumed the plan").await;

    lab.roll("driver", "--take-over").run().await.expect(0, &[]);
    assert_eq!(plan.exit_code().await, 4);
    plan.see("driver asked for control").await;
    lab.assert_rolled().await;
    assert_eq!(
        lab.kube
            .list("namespaces/default/configmaps")
            .await
            .iter()
            .filter(|map| map["metadata"]["name"] == "extra")
            .count(),
        0
    );
}
