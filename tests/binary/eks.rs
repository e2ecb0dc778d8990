//! EKS managed node groups: their status, updates by EKS, and hand-overs.

use std::{fmt::Debug, time::Duration};

use aws_sdk_eks::config::{BehaviorVersion, Credentials, Region};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::lab::{
    BRISK, Backend, CLUSTER, Lab,
    eks::{Eks, Loss, NEW_RELEASE, NEXT_MINOR_RELEASE, OLD_RELEASE},
    eventually,
    workloads::App,
};

async fn outdated(size: u32) -> Lab<Eks> {
    let lab = Lab::<Eks>::start().await;
    lab.cloud.add_group("blue", size, json!({})).await;
    lab.populate(size).await;
    lab
}

/// Fails unless the SDK has read every key of the reply, and knows every word in it.
fn assert_is_read_whole(reply: &Value, read: &impl Debug) {
    fn keys(value: &Value) -> Vec<String> {
        match value {
            Value::Object(fields) => fields
                .iter()
                .filter(|(_, value)| !value.is_null())
                .flat_map(|(key, value)| {
                    let inner = if key == "labels" { Vec::new() } else { keys(value) };
                    inner.into_iter().chain([key.to_lowercase()])
                })
                .collect(),
            Value::Array(items) => items.iter().flat_map(keys).collect(),
            _ => Vec::new(),
        }
    }
    let read = format!("{read:?}").replace('_', "").to_lowercase();
    assert!(!read.contains("unknownvariant"), "{read}");
    for key in keys(reply) {
        assert!(read.contains(&format!("{key}: some(")), "the SDK has no `{key}` in {read}");
    }
}

fn sdk_config(eks: &Eks) -> aws_config::SdkConfig {
    let login = aws_sdk_eks::config::SharedCredentialsProvider::new(Credentials::new(
        "lab", "lab", None, None, "lab",
    ));
    let config = aws_config::SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new("eu-west-1"));
    config.endpoint_url(&eks.origin).credentials_provider(login).build()
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn each_way_of_being_outdated_has_its_reason_and_a_login_without_eks_keeps_working() {
    let home = tempfile::tempdir().unwrap();
    let eks = Eks::start(home.path()).await;
    let current = json!({"version": "1.34", "releaseVersion": NEXT_MINOR_RELEASE});
    let with = |patch: Value| {
        let mut record = current.clone();
        crate::lab::arm::merge(&mut record, &patch);
        record
    };
    let issue = json!({"code": "InsufficientFreeAddresses", "message": "The subnet is full.", "resourceIds": ["subnet-1"]});
    let taint = json!({"key": "gpu", "value": "true", "effect": "NO_SCHEDULE"});
    eks.add_group("behind", 1, json!({})).await;
    eks.add_group("custom", 1, with(json!({"amiType": "CUSTOM", "releaseVersion": "ami-1"}))).await;
    eks.add_group(
        "sick",
        1,
        with(json!({"status": "DEGRADED", "health": {"issues": [issue]}, "taints": [taint]})),
    )
    .await;
    eks.add_group("windows", 1, with(json!({"amiType": "WINDOWS_CORE_2022_x86_64"}))).await;
    eks.state()
        .groups
        .insert("failed".to_owned(), json!({"nodegroupName": "failed", "status": "CREATE_FAILED"}));
    eks.state().cluster_version = "1.34";
    eks.outdate().await;
    let template = eks.edit_template("custom").await;

    let run = async |words: &str| {
        eks.rollcage(home.path(), &format!("{words} --cloudonly --region=eu-west-1")).run().await
    };
    let verdict = async |name: &str, flags: &str| {
        let status = run(&format!("status -o json --instance-group {name} {flags}"))
            .await
            .expect(0, &[])
            .json();
        let group = &status["groups"][0];
        assert_eq!([&group["kind"], &group["managedBy"]], ["eks", "Eks"]);
        [&group["status"], &group["instances"][0]["reason"]]
            .map(|it| it.as_str().unwrap())
            .join(": ")
    };
    let release = format!("release {OLD_RELEASE}, latest is {NEW_RELEASE}");
    assert_eq!(
        verdict("behind", "").await,
        format!("NeedsUpdate: Kubernetes 1.33, cluster has 1.34; {release}")
    );
    assert_eq!(
        verdict("behind", "--kubernetes-version 1.33").await,
        format!("NeedsUpdate: {release}")
    );
    assert_eq!(verdict("custom", "").await, "UpToDate: launch template v1");
    let settings = home.path().join("latest.yaml");
    std::fs::write(&settings, "eksTemplateVersion: latest").unwrap();
    let moved_on = "NeedsUpdate: launch template v1, wanted v2";
    assert_eq!(verdict("custom", &format!("--config {}", settings.display())).await, moved_on);
    eks.moto
        .call(
            "ec2",
            &format!("Action=ModifyLaunchTemplate LaunchTemplateId={template} SetDefaultVersion=2"),
        )
        .await;
    assert_eq!(verdict("custom", "").await, moved_on);
    assert!(verdict("windows", "").await.starts_with("Unknown: the latest release is not known"));
    run("status").await.expect(
        0,
        &[
            "Node group sick is DEGRADED",
            "InsufficientFreeAddresses: The subnet is full",
            "EKS shows it as CREATE_FAILED",
        ],
    );

    run("roll --yes").await.expect(
        3,
        &["pass --eks-update to have EKS update its group", "windows may need an update"],
    );
    let preview =
        run("roll --eks-update --instance-group custom -o json").await.expect(0, &[]).json();
    assert_eq!(
        preview["plan"]["groups"][0]["upgrade"],
        json!({"node_group": {"release": null, "template": [template, 2]}})
    );
    run("roll --eks-update --instance-group behind --kubernetes-version 1.35")
        .await
        .refused(2, &["ahead of the control plane's 1.34"]);
    assert_eq!(eks.writes(), [""; 0]);

    let config = sdk_config(&eks);
    let (client, ssm) = (aws_sdk_eks::Client::new(&config), aws_sdk_ssm::Client::new(&config));
    let check = |read: &dyn Debug| assert_is_read_whole(&eks.state().last_reply, &read);
    check(&client.describe_cluster().name(CLUSTER).send().await.unwrap());
    check(&client.list_nodegroups().cluster_name(CLUSTER).send().await.unwrap());
    check(
        &client
            .describe_nodegroup()
            .cluster_name(CLUSTER)
            .nodegroup_name("sick")
            .send()
            .await
            .unwrap(),
    );
    let name = "/aws/service/eks/optimized-ami/1.33/amazon-linux-2023/x86_64/standard/recommended/release_version";
    let parameters = ssm.get_parameters().names(name).send().await.unwrap();
    assert_eq!(parameters.parameters()[0].value(), Some(NEW_RELEASE));

    eks.state().is_denied = true;
    assert_eq!(
        verdict("behind", "").await,
        "Unknown: its group cannot be read from EKS (permission denied)"
    );
    run("roll --yes").await.expect(0, &["Nothing to roll", "behind may need an update"]);
    run("roll --yes --eks-update").await.expect(3, &["its status is unknown"]);
    run(&format!("roll --yes {BRISK} --allow-managed --force --instance-group behind"))
        .await
        .expect(0, &["the roll is complete"]);
    assert_eq!(eks.state().writes.len(), 0);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn an_update_is_refused_while_it_would_fail_and_is_then_followed_across_a_lost_reply_and_a_kill()
 {
    let lab = outdated(2).await;
    lab.cloud.state().cluster_version = "1.34";
    lab.set_budget(4).await;
    lab.roll("driver", "--eks-update --limit 1")
        .run()
        .await
        .expect(0, &["EKS updates blue only as a whole, which needs --limit 2"]);
    lab.rollcage("driver", "check --eks-update --fail-on-drain-error=false")
        .run()
        .await
        .expect(1, &["EKS ignores PDBs"]);
    let told = [
        "EKS cannot skip",
        "PDB default/web allows 0 disruptions",
        "A hand-over with --keep-serving",
    ];
    lab.roll("driver", "--eks-update").run().await.expect(3, &told);
    lab.set_budget(3).await;
    let stubborn = json!({"spec": {"tolerations": [{"operator": "Exists"}], "terminationGracePeriodSeconds": 900}});
    App::new("stubborn", 1).template(stubborn).create(&lab.kube).await;
    eventually("it runs", async || lab.kube.ready_pods("stubborn").await.len() == 1).await;
    let told =
        ["tolerates every taint", "may take 15m to stop", "Nothing can pause, abort or undo"];
    lab.rollcage("driver", "check --eks-update").run().await.expect(1, &told);
    lab.kube
        .patch(&crate::lab::Kube::deployment_path("stubborn"), json!({"spec": {"replicas": 0}}))
        .await;
    eventually("it is gone", async || lab.kube.pods_of("stubborn").await.is_empty()).await;
    let processes = async |action: &str| {
        let call = format!(
            "Action={action}Processes AutoScalingGroupName=blue.{CLUSTER} ScalingProcesses.member.1=Launch"
        );
        lab.cloud.moto.call("autoscaling", &call).await
    };
    processes("Suspend").await;
    lab.roll("driver", "--eks-update").run().await.expect(3, &["has Launch suspended"]);
    processes("Resume").await;
    assert_eq!(lab.cloud.writes(), [""; 0]);

    lab.cloud.state().next_loss = Some(Loss::NoReply);
    lab.cloud.state().is_stalled = true;
    let roll = lab.roll("driver", "--eks-update").start();
    eventually("the update starts", async || lab.cloud.state().updates.len() == 1).await;
    roll.signal(Signal::KILL);
    roll.finish().await;
    // Neither a later release nor a second lost reply changes the update.
    lab.cloud.state().publish("1.33", "1.33.11-20261101");
    lab.cloud.state().next_loss = Some(Loss::ServerError);
    let mut roll = lab.roll("driver", "").start();
    roll.wait_for("EKS gives a drain 15 minutes. 1").await;
    roll.signal(Signal::KILL);
    roll.finish().await.stdout.find("in the phase Upgrade").unwrap();
    lab.cloud.state().is_stalled = false;
    let told = [
        "is terminated",
        "in the phase Scale down",
        "the roll is complete",
        "blue stays on Kubernetes 1.33",
    ];
    lab.roll("driver", "").run().await.expect(0, &told);

    let (writes, updates) = {
        let state = lab.cloud.state();
        (state.writes.clone(), state.updates.len())
    };
    assert!(
        updates == 1 && writes.len() == 3 && writes.iter().all(|it| *it == writes[0]),
        "{writes:?}"
    );
    assert_eq!(
        [
            &writes[0]["version"],
            &writes[0]["releaseVersion"],
            &writes[0]["launchTemplate"]["version"]
        ],
        ["1.33", NEW_RELEASE, "1"]
    );
    assert_eq!(writes[0]["force"], false);
    let report = lab.rollcage("driver", "report").run().await.expect(0, &[]).stdout;
    assert!(report.matches("is terminated").count() >= 2, "{report}");
    assert_eq!(lab.kube.ready_pods("web").await.len(), 4);
    lab.cloud.assert_as_found().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_failed_update_is_reported_with_its_cause_and_only_a_retry_starts_another() {
    let lab = outdated(2).await;
    let upgrade = "--eks-update --kubernetes-version 1.34";
    {
        let mut state = lab.cloud.state();
        (state.cluster_version, state.deadline) = ("1.34", Duration::from_secs(3));
    }
    lab.cloud.moto.kubelets.start_only_on(lab.cloud.moto.running().into_keys().collect());
    let told = [
        "in the phase Setup",
        "in the phase Scale up",
        "NodeCreationFailure",
        "blue now has 4 machines, of which 2 are outdated",
    ];
    lab.roll("driver", upgrade).run().await.expect(3, &told);
    lab.cloud.moto.kubelets.reset();
    eventually("they join", async || lab.kube.list("nodes").await.len() == 4).await;

    lab.cloud.state().is_stalled = true;
    let mut roll = lab.roll("driver", "").start();
    roll.wait_for("in the phase Upgrade").await;
    lab.set_budget(4).await;
    roll.wait_for("Waiting: EKS cannot evict default/web-").await;
    roll.signal(Signal::KILL);
    roll.finish().await;
    lab.cloud.state().is_stalled = false;
    eventually("the update fails", async || lab.cloud.state().updates[1].1["status"] == "Failed")
        .await;
    let failed = lab.roll("driver", "").run().await.expect(
        3,
        &["PodEvictionFailure", "PDB default/web allows 0 disruptions", "closed to new pods"],
    );
    let node =
        lab.cloud.state().updates[1].1["errors"][0]["resourceIds"][0].as_str().unwrap().to_owned();
    let pods = crate::lab::observer::movable_pods(&lab.kube, &node).await;
    assert!(
        pods.iter().any(|pod| failed.stderr.contains(&format!(
            "default/{} is still on {node}",
            pod["metadata"]["name"].as_str().unwrap()
        ))),
        "{}",
        failed.stderr
    );
    lab.rollcage("watcher", "status")
        .run()
        .await
        .expect(0, &["left behind by an update: image ami-"]);
    let client = aws_sdk_eks::Client::new(&sdk_config(&lab.cloud));
    let update = client
        .describe_update()
        .name(CLUSTER)
        .nodegroup_name("blue")
        .update_id("update-1")
        .send()
        .await;
    assert_is_read_whole(&lab.cloud.state().last_reply, &update.unwrap());

    lab.roll("driver", "").run().await.expect(3, &["The update has not been started"]);
    assert_eq!(lab.cloud.state().updates.len(), 2);
    lab.set_budget(3).await;
    lab.cloud.state().deadline = Duration::from_secs(60);
    lab.roll("driver", "").run().await.expect(0, &["the roll is complete"]);
    assert_eq!(lab.cloud.state().updates.len(), 3);
    let status = lab.rollcage("watcher", "status -o json").run().await.json();
    assert_eq!(
        status["groups"][0]["spec"],
        format!("Kubernetes 1.34, release {NEXT_MINOR_RELEASE}, launch template v1")
    );
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_handover_is_checked_survives_a_kill_can_be_aborted_and_is_undone() {
    let lab = outdated(2).await;
    lab.cloud.state().group("blue")["labels"]["team"] = "shop".into();
    lab.cloud
        .add_group("green", 0, json!({"taints": [{"key": "new", "effect": "NO_EXECUTE"}], "nodeRole": "arn:aws:iam::123456789012:role/other"}))
        .await;
    let tied = json!({"spec": {"nodeSelector": {"eks.amazonaws.com/nodegroup": "blue"}}});
    App::new("tied", 1).template(tied).create(&lab.kube).await;
    eventually("it runs", async || lab.kube.ready_pods("tied").await.len() == 1).await;
    let told = [
        "green is not up to date (release",
        "lacks the label team=shop",
        "has the taint new=:NoExecute",
        "can run only in blue",
    ];
    lab.roll("driver", "--handover blue:green").run().await.expect(3, &told);
    lab.rollcage("driver", "check --handover blue:green").run().await.expect(
        1,
        &["green differs from blue in its IAM role: arn:aws:iam::123456789012:role/other"],
    );
    lab.cloud.state().cluster_version = "1.34";
    lab.rollcage("driver", "check --handover blue:green")
        .run()
        .await
        .expect(1, &["--instance-group green --kubernetes-version 1.34`"]);
    lab.cloud.state().cluster_version = "1.33";
    lab.roll("driver", "--handover blue:gren").run().await.refused(2, &["there is no group gren"]);
    assert_eq!(lab.cloud.writes(), [""; 0]);
    lab.kube
        .patch(&crate::lab::Kube::deployment_path("tied"), json!({"spec": {"replicas": 0}}))
        .await;
    eventually("it is gone", async || lab.kube.pods_of("tied").await.is_empty()).await;
    crate::lab::arm::merge(
        lab.cloud.state().group("green"),
        &json!({"releaseVersion": NEW_RELEASE, "labels": {"team": "shop"}, "taints": []}),
    );
    lab.cloud.moto.arm().await;
    let sizes = async || {
        lab.cloud.moto.groups().await.into_values().map(|it| it.sizes.join(" ")).collect::<Vec<_>>()
    };

    // The canary never joins, so nothing is drained, and an abort leaves both groups as they were.
    lab.cloud.moto.kubelets.start_only_on(lab.cloud.moto.running().into_keys().collect());
    lab.roll("driver", "--handover blue:green --validation-timeout 4s")
        .run()
        .await
        .expect(3, &["to register", "green: target raised by 1"]);
    let aborted = lab
        .rollcage("partner", &format!("abort --yes {BRISK} --validation-timeout 1m"))
        .run()
        .await
        .expect(0, &[]);
    assert!(!aborted.stdout.contains("--undo-handover"), "{}", aborted.stdout);
    assert_eq!(sizes().await, ["2 2 2", "0 0 1"]);
    assert!(!lab.plane.writes().iter().any(|write| write.contains("/eviction")));
    lab.cloud.moto.kubelets.reset();
    lab.cloud.moto.observer.lock().unwrap().destroyed.clear();

    // EKS's figures lag: blue's is too low, and green's is already what the first surge asks for.
    lab.cloud.state().group("blue")["scalingConfig"] =
        json!({"minSize": 1, "desiredSize": 1, "maxSize": 2});
    lab.cloud.state().group("green")["scalingConfig"]["desiredSize"] = 1.into();
    let settings = lab.home.path().join("handover.yaml");
    std::fs::write(&settings, "handover: {from: blue, to: green}").unwrap();
    let flags = format!("--config {}", settings.display());
    let mut roll = lab.roll("driver", &flags).start();
    roll.wait_for("resize green from 0 to 1").await;
    lab.cloud.state().next_loss = Some(Loss::NoReply);
    eventually("the minimum is lowered", async || lab.cloud.state().next_loss.is_none()).await;
    roll.signal(Signal::KILL);
    roll.finish().await;
    let told = [
        "blue: min_size = 0, desired_size = 0, max_size = 2",
        "green: min_size = 0, desired_size = 2, max_size = 2",
        "--handover blue:green --undo-handover --instance-group green",
    ];
    lab.roll("driver", "").run().await.expect(0, &told);
    lab.assert_rolled().await;
    lab.roll("driver", &format!("{flags} --instance-group green"))
        .run()
        .await
        .expect(0, &["Nothing to roll"]);

    lab.roll("driver", "--handover blue:green --undo-handover --instance-group green")
        .run()
        .await
        .expect(0, &["green: min_size = 0, desired_size = 0"]);
    assert_eq!(sizes().await, ["0 2 2", "0 0 2"]);
    lab.assert_no_trace().await;
}
