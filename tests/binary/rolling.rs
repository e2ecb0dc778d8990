//! Whole rolls against the real control plane.

use serde_json::{Value, json};

use crate::lab::{BRISK, Backend, CLUSTER, Lab, Reply, eventually, quiet_spell, xml_values};

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_headless_roll_replaces_every_machine_and_leaves_no_trace() {
    let lab = Lab::empty().await;
    lab.cloud.add_group("nodes", "node", 3, &["AvailabilityZones.member.2=eu-west-1b"]).await;
    lab.populate(3).await;

    let status = lab.rollcage("watcher", "-o json status").run().await.expect(0, &[]).json();
    let (group, instance) = (&status["groups"][0], &status["groups"][0]["instances"][0]);
    assert_eq!(status["cluster"], CLUSTER);
    assert_eq!(
        json!([
            group["name"],
            group["role"],
            group["status"],
            group["min"],
            group["target"],
            group["max"]
        ]),
        json!(["nodes", "Node", "NeedsUpdate", 3, 3, 3])
    );
    assert_eq!(instance["node"], format!("node-{}", instance["id"].as_str().unwrap()));
    assert_eq!(instance["reason"], "template v1, group wants v2");
    lab.rollcage("watcher", "validate").run().await.expect(0, &["is valid"]);
    lab.rollcage("driver", "roll").run().await.expect(
        0,
        &[
            "nodes: 3 machines to template v2, surge 1, unavailable 0",
            "These pods lose their emptyDir data: default/web-",
        ],
    );
    let mut cockpit = lab.rollcage("driver", "").in_terminal();
    cockpit.see("Press n to review a roll of 3 machines").await;
    quiet_spell().await;
    cockpit.press("q");
    assert_eq!(cockpit.exit_code().await, 0);
    assert_eq!(lab.writes(), [""; 0], "a read-only command wrote something");
    assert!(!lab.state_dir("driver").exists());

    let roll = lab.roll("driver", "-o json").env("RUST_LOG", "trace").run().await.expect(0, &[]);
    lab.assert_rolled().await;
    assert!(
        !format!("{roll:?}").contains("secret-of") && !roll.stderr.contains("c2VjcmV0"),
        "a secret was printed"
    );
    let events: Vec<Value> =
        roll.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let stages: Vec<_> = events
        .iter()
        .filter(|event| event["event"] == "stage_started")
        .map(|event| event["stage"].as_str().unwrap())
        .collect();
    assert_eq!(stages, ["Surge", "Drain", "Replace", "Validate"].repeat(3));
    assert_eq!(events.last().unwrap()["ending"], "complete");
    lab.roll("driver", "").run().await.expect(0, &["Nothing to roll"]);

    let node = lab.kube.list("nodes").await[0]["metadata"]["name"].as_str().unwrap().to_owned();
    lab.kube
        .patch(
            &format!("api/v1/nodes/{node}"),
            json!({"metadata": {"annotations": {"kops.k8s.io/needs-update": ""}}}),
        )
        .await;
    lab.rollcage("watcher", "roll")
        .run()
        .await
        .expect(0, &["nodes: 1 machine to", "annotated kops.k8s.io/needs-update"]);
    lab.rollcage("watcher", "roll --force").run().await.expect(0, &["nodes: 3 machines to"]);
    lab.kube
        .patch(
            &format!("api/v1/nodes/{node}/status"),
            json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}),
        )
        .await;
    lab.rollcage("watcher", "validate")
        .run()
        .await
        .expect(1, &[&format!("node {node} is not Ready")]);
    lab.rollcage("watcher", "validate --max-unready-nodes=1").run().await.expect(0, &[]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_roll_by_keys_takes_each_step_when_asked() {
    let lab = Lab::outdated(2).await;
    let mut cockpit = lab.rollcage("driver", BRISK).in_terminal();
    cockpit.answer("NeedsUpdate", "n").await;
    cockpit.answer("Roll 2 machines of lab.example.com?", "y").await;
    cockpit.see("Press n to launch a replacement").await;
    assert_eq!(lab.cloud.writes(), [""; 0]);
    cockpit.press("n");
    cockpit.answer("Press n to drain", "yyy").await;
    quiet_spell().await;
    assert!(!lab.writes().concat().contains("eviction"), "y outside a dialog did something");
    cockpit.press("n");
    cockpit.answer("These pods lose their emptyDir data: default/web-", "y").await;
    cockpit.answer("Press n to terminate", "n").await;
    cockpit.answer("y go ahead", "y").await;
    cockpit.answer("Press n to validate", "n").await;
    cockpit.answer("1/2 replaced", "m").await;
    cockpit.answer("Press n to replace", "n").await;
    cockpit.answer("y go ahead", "y").await;
    cockpit.answer("The roll is complete", "q").await;
    assert_eq!(cockpit.exit_code().await, 0);
    eventually("the terminal is restored", async || cockpit.is_restored()).await;
    lab.assert_rolled().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn each_mistake_gets_one_message_and_changes_nothing() {
    let lab = Lab::outdated(1).await;
    lab.roll("driver", "--context=other")
        .run()
        .await
        .refused(1, &["no cluster to talk to", "its contexts: lab"]);
    lab.roll("driver", "--api-server=https://127.0.0.1:1")
        .run()
        .await
        .refused(1, &["unreachable", "Check the network"]);
    lab.roll("driver", "")
        .without("AWS_SE")
        .without("AWS_ACCESS")
        .run()
        .await
        .refused(1, &["no usable AWS credentials", "Log in"]);
    lab.roll("driver", "--region=us-east-2")
        .run()
        .await
        .refused(1, &["us-east-2", "pass --region eu-west-1"]);
    lab.roll("driver", "--name=other")
        .run()
        .await
        .refused(1, &["cluster other has no Auto Scaling group", CLUSTER]);
    lab.roll("driver", "--ig=nodez")
        .run()
        .await
        .refused(2, &["no instance group named nodez; the groups are nodes"]);
    lab.roll("nobody", "")
        .run()
        .await
        .refused(1, &["permission denied", "cannot list resource \"nodes\"", "Grant"]);
    lab.roll("watcher", "").run().await.refused(1, &["a roll needs: patch nodes", "Grant"]);
    lab.cloud.script(|call| {
        if call.action() == "DescribeLaunchTemplateVersions" {
            Reply::Error(403, "UnauthorizedOperation")
        } else {
            Reply::Pass
        }
    });
    lab.roll("driver", "")
        .run()
        .await
        .refused(1, &["permission denied: ec2:DescribeLaunchTemplateVersions", "Grant"]);

    let plugin = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", "echo secret-of-plugin; echo session ended >&2; exit 1"]});
    lab.plane.write_kubeconfig("partner", json!({"exec": plugin}));
    lab.roll("partner", "")
        .run()
        .await
        .refused(1, &["the credential plugin sh failed: session ended"]);
    let mut cockpit = lab.rollcage("partner", "").in_terminal();
    assert_eq!(cockpit.exit_code().await, 1);
    cockpit.see("session ended").await;
    assert!(
        cockpit.is_restored() && !cockpit.screen().contains("secret-of"),
        "{}",
        cockpit.screen()
    );
    assert_eq!(
        lab.writes().into_iter().filter(|write| !write.contains("selfsubject")).collect::<Vec<_>>(),
        [""; 0]
    );

    lab.cloud.script(
        |call| if call.is_write() { Reply::Error(403, "AccessDenied") } else { Reply::Pass },
    );
    lab.roll("driver", "").run().await.expect(
        3,
        &["autoscaling:UpdateAutoScalingGroup", "Grant", "rollcage left no temporary changes"],
    );
    lab.assert_no_trace().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_pod_that_returns_under_its_name_elsewhere_is_left_alone() {
    let lab = Lab::outdated(1).await;
    let (labels, budgets) =
        (json!({"app": "db"}), "apis/policy/v1/namespaces/default/poddisruptionbudgets");
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "none"}]}});
    lab.kube.create(json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": {"selector": {"matchLabels": labels}, "template": template}})).await;
    lab.kube.create(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "db"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": labels}}})).await;
    let running = async || {
        lab.kube
            .list("pods?labelSelector=app%3Ddb")
            .await
            .into_iter()
            .find(|pod| pod["status"]["phase"] == "Running")
    };
    eventually("db runs", async || running().await.is_some()).await;
    let first = running().await.unwrap();

    let roll = lab.rollcage("driver", "roll --yes --poll-interval=200ms --validate-count=1 --node-interval=0 --post-drain-delay=4s --forecast=false");
    let mut roll = roll.start();
    roll.wait_for(
        "default/db-0 cannot be evicted. PDB default/db allows 0 disruptions (1 healthy, 1 required).",
    )
    .await;
    lab.kube.send("DELETE", "api/v1/namespaces/default/pods/db-0", Value::Null).await.unwrap();
    eventually("db is back", async || {
        running().await.is_some_and(|pod| pod["metadata"]["uid"] != first["metadata"]["uid"])
    })
    .await;
    let second = running().await.unwrap();
    lab.kube.patch(&format!("{budgets}/db"), json!({"spec": {"minAvailable": 0}})).await;
    roll.finish().await.expect(0, &[]);
    assert_eq!(running().await.unwrap()["metadata"]["uid"], second["metadata"]["uid"]);
    lab.assert_rolled().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn what_retrying_cannot_cure_holds_at_once_and_abort_gives_the_surge_back() {
    let lab = Lab::outdated(1).await;
    let node = lab.kube.list("nodes").await[0]["metadata"]["name"].clone();
    lab.kube.create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bare"}, "spec": {"nodeName": node, "containers": [{"name": "c", "image": "none"}]}})).await;
    lab.kube.create(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "twin"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}})).await;
    lab.roll("driver", "--forecast=false").run().await.expect(
        3,
        &["Nothing would recreate default/bare", "--evict-unmanaged", "nodes: target raised by 1"],
    );
    assert!(!lab.writes().concat().contains("eviction"));
    lab.roll("driver", "--evict-unmanaged")
        .run()
        .await
        .expect(3, &["more than one PodDisruptionBudget", "cordon on 1 node"]);

    let before = lab.writes();
    lab.rollcage("driver", "abort")
        .run()
        .await
        .expect(0, &["nodes: maximum 2, was 1", "Surge machines are drained and terminated: i-"]);
    assert_eq!(lab.writes(), before);
    lab.rollcage("driver", "abort --yes").run().await.expect(0, &["aborted and cleaned up"]);
    lab.assert_no_trace().await;
    assert_eq!(
        lab.kube
            .list("nodes")
            .await
            .iter()
            .map(|each| &each["metadata"]["name"])
            .collect::<Vec<_>>(),
        [&node]
    );
}

/// The second machine is replaced with `--surge-method=detach`, which is how kOps surges.
#[tokio::test]
#[ignore = "needs the lab"]
async fn a_machine_leaves_its_balancers_and_its_volumes_before_it_goes() {
    let lab = Lab::empty().await;
    let vpc = xml_values(&lab.cloud.call("ec2", "Action=DescribeVpcs").await, "vpcId").remove(0);
    let created = lab
        .cloud
        .call(
            "elasticloadbalancing",
            &format!("Action=CreateTargetGroup Name=web Protocol=TCP Port=80 VpcId={vpc}"),
        )
        .await;
    let target_group =
        format!("TargetGroupARNs.member.1={}", xml_values(&created, "TargetGroupArn")[0]);
    let listener = "Listeners.member.1.Protocol=tcp Listeners.member.1.LoadBalancerPort=80 Listeners.member.1.InstancePort=80";
    lab.cloud.call("elasticloadbalancing", &format!("Action=CreateLoadBalancer LoadBalancerName=old AvailabilityZones.member.1=eu-west-1a {listener}")).await;
    lab.cloud
        .add_group("nodes", "node", 2, &[&target_group, "LoadBalancerNames.member.1=old"])
        .await;
    lab.populate(2).await;
    let id = lab.cloud.running().into_keys().next().unwrap();
    let attachment = json!({"attacher": "ebs", "nodeName": format!("node-{id}"), "source": {"persistentVolumeName": "pv-1"}});
    lab.kube.create(json!({"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": {"name": "disk"}, "spec": attachment})).await;

    // moto goes on listing a group's machine in a classic balancer that it has left.
    let mut gone = Vec::<String>::new();
    lab.cloud.script(move |call| {
        gone.extend(call.get("Instances.member.1.InstanceId").map(Into::into));
        let gone = gone.clone();
        let without =
            move |xml: String| gone.iter().fold(xml, |xml, id| xml.replace(id, "i-other"));
        if call.action() == "DescribeInstanceHealth" {
            Reply::Edit(Box::new(without))
        } else {
            Reply::Pass
        }
    });
    lab.rollcage("driver", &format!("delete instance node-{id}"))
        .run()
        .await
        .expect(0, &["requested with `delete instance`", "nothing was changed"]);
    let mut deletion =
        lab.rollcage("driver", &format!("delete instance node-{id} --yes {BRISK}")).start();
    deletion.wait_for("Waiting for 1 volume to detach").await;
    quiet_spell().await;
    let writes = lab.cloud.writes().concat();
    assert!(
        writes.contains("DeregisterTargets")
            && writes.contains("DeregisterInstancesFromLoadBalancer")
            && !writes.contains("Terminate"),
        "{writes}"
    );
    lab.kube
        .send("DELETE", "apis/storage.k8s.io/v1/volumeattachments/disk", Value::Null)
        .await
        .unwrap();
    deletion.finish().await.expect(0, &[]);

    lab.roll("driver", "--surge-method=detach").run().await.expect(0, &["detach i-"]);
    lab.assert_rolled().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn deleting_a_group_drains_it_first() {
    let lab = Lab::empty().await;
    lab.cloud.add_group("nodes", "node", 1, &[]).await;
    lab.cloud.add_group("spare", "node", 1, &[]).await;
    lab.populate(2).await;
    lab.cloud.expect_to_shrink();
    lab.rollcage("driver", &format!("delete group spare --yes {BRISK}"))
        .run()
        .await
        .expect(0, &["evict default/web-", "delete group spare"]);
    lab.cloud.assert_no_breach();
    assert_eq!(
        lab.cloud.groups().await.into_keys().collect::<Vec<_>>(),
        [format!("nodes.{CLUSTER}")]
    );
    assert_eq!(
        xml_values(
            &lab.cloud.call("ec2", "Action=DescribeLaunchTemplates").await,
            "launchTemplateName"
        ),
        ["nodes"]
    );
}
