//! Compares the times that eks-rolling-update and rollcage take to roll three real nodes, each with its
//! default settings.

use std::{fs, os::unix::fs::PermissionsExt, time::Instant};

use crate::lab::{
    Backend, CLUSTER, Rollcage, quiet_spell,
    real::{RealLab, requests::Requests},
};

/// eks-rolling-update passes a flag that kubectl has since renamed.
const KUBECTL_WRAPPER: &str = r#"#!/bin/bash
PATH=${PATH#*:} exec kubectl "${@/--delete-local-data/--delete-emptydir-data}"
"#;

pub async fn against_eks_rolling_update() {
    let theirs = time("eks-rolling-update", eks_rolling_update).await;
    let ours = time("rollcage", |lab| lab.rollcage("driver", "roll --yes")).await;
    println!("rollcage takes {:.2} of that time", ours / theirs);
}

fn eks_rolling_update(lab: &RealLab) -> Rollcage {
    let (folder, path) = (lab.home.path().join("wrapper"), std::env::var("PATH").unwrap());
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("kubectl"), KUBECTL_WRAPPER).unwrap();
    fs::set_permissions(folder.join("kubectl"), fs::Permissions::from_mode(0o755)).unwrap();
    lab.rollcage("admin", "")
        .instead("eks_rolling_update.py".into(), &["--cluster_name", CLUSTER])
        .env("PATH", &format!("{}:{path}", folder.display()))
        .env("AWS_DEFAULT_REGION", "eu-west-1")
}

/// Returns the seconds from the command's start to its exit, in a lab of its own.
async fn time(name: &str, command: impl Fn(&RealLab) -> Rollcage) -> f64 {
    let lab: RealLab = RealLab::without_machines().await;
    let tag = format!("Tags.member.4.Key=kubernetes.io/cluster/{CLUSTER}");
    lab.cloud.add_group("nodes", "node", 3, &[&tag, "Tags.member.4.Value=owned"]).await;
    lab.await_nodes().await;
    let port = lab.add_web().await;
    lab.cloud.outdate().await;
    let (old, requests) = (lab.machines(), Requests::start(&lab.kube, port).await);

    let (command, began) = (command(&lab), Instant::now());
    command.run().await.expect(0, &["is complete"]);
    let seconds = began.elapsed().as_secs_f64();
    quiet_spell().await;
    let new = lab.machines();
    assert!(new.len() == 3 && new.iter().all(|it| !old.contains(it)), "{old:?} became {new:?}");
    println!("{name}: {seconds:.1} s; {}", requests.stop().await);
    seconds
}
