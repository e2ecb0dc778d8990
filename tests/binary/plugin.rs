//! The binary as a plugin of the real kubectl.

use std::{fs, os::unix::fs::symlink};

use crate::lab::{BRISK, Lab};

#[tokio::test]
#[ignore = "needs the lab"]
async fn kubectl_runs_it_as_a_plugin_and_the_commands_that_it_prints_start_with_kubectl() {
    let lab = Lab::outdated(2).await;
    let folder = lab.home.path().join("plugins");
    fs::create_dir(&folder).unwrap();
    // krew installs a link with this name.
    symlink(lab.rollcage("driver", "").program(), folder.join("kubectl-rollcage")).unwrap();
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    let kubectl = |line: &str| {
        let line = format!("rollcage {line} --state-namespace=rollcage");
        let words: Vec<_> = line.split(' ').collect();
        lab.rollcage("driver", "").instead("kubectl".into(), &words).env("PATH", &path)
    };

    let help = ["Usage: kubectl rollcage drain", "kubectl rollcage drain worker-3"];
    kubectl("drain -h").run().await.expect(0, &help);
    kubectl("status --exit-code").run().await.expect(3, &["NeedsUpdate"]);
    kubectl("drain no-such-node").run().await.expect(2, &["`kubectl rollcage status` lists them"]);
    lab.set_budget(4).await;
    let blocked = format!("roll --yes {BRISK} --forecast=false --drain-timeout=2s");
    kubectl(&blocked).run().await.expect(3, &["kubectl rollcage roll", "kubectl rollcage abort"]);
    let note = ["rollcage", "note", "I ran `rollcage status`", "--state-namespace=rollcage"];
    lab.rollcage("driver", "")
        .instead("kubectl".into(), &note)
        .env("PATH", &path)
        .run()
        .await
        .expect(0, &[]);
    kubectl("report -o json").run().await.expect(0, &["I ran `rollcage status`"]);
    lab.set_budget(3).await;
    let resumed = kubectl(&format!("roll --yes {BRISK} --drain-timeout=2m")).run().await;
    resumed.expect(0, &["the roll is complete"]);
    lab.assert_rolled().await;
}
