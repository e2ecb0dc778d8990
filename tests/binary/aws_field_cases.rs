//! What AWS does in ordinary accounts and moto does not. Replies are scripted as AWS documents them.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{
    aws::{Account, group, member, result},
    lab::{Backend, CLUSTER, Lab, Reply, eventually, quiet_spell, workloads::App},
};

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_machine_whose_type_was_dropped_from_the_policy_needs_an_update() {
    let account = Account::new().await;
    account.cloud.add_group("base", "node", 0, &[]).await;
    let mixed = |name: &str, types: [&str; 2]| {
        let overrides = types
            .map(|each| format!("<member><InstanceType>{each}</InstanceType></member>"))
            .concat();
        let policy = format!(
            "<MixedInstancesPolicy><LaunchTemplate><LaunchTemplateSpecification><LaunchTemplateName>base</LaunchTemplateName><Version>1</Version></LaunchTemplateSpecification><Overrides>{overrides}</Overrides></LaunchTemplate></MixedInstancesPolicy>"
        );
        group(name, &policy, &member(&format!("i-{name}"), "InService", "base", 1))
    };
    let groups =
        mixed("kept", ["m7i.large", "t3.large"]) + &mixed("dropped", ["m7i.large", "m7a.large"]);
    account.cloud.script(move |call| match call.action() {
        action @ "DescribeAutoScalingGroups" => {
            result(action, &format!("<AutoScalingGroups>{groups}</AutoScalingGroups>"))
        }
        _ => Reply::Pass,
    });
    let expected = json!({"kept": ["UpToDate", "template v1"], "dropped": ["NeedsUpdate", "type t3.large, group wants m7i.large or m7a.large"]});
    assert_eq!(account.verdicts().await, expected);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_login_profile_works_and_a_file_that_cannot_be_parsed_gets_its_line() {
    let account = Account::new().await;
    account.cloud.add_group("nodes", "node", 1, &[]).await;
    let (home, session) = (account.home.path(), "arn:aws:iam::123456789012:user/ops");
    let cache = home.join(".aws/login/cache");
    fs::create_dir_all(&cache).unwrap();
    let keys = json!({"accessKeyId": "signed-in", "secretAccessKey": "secret-of-login", "sessionToken": "t", "accountId": "123456789012", "expiresAt": "2999-01-01T00:00:00Z"});
    let token = json!({"accessToken": keys, "tokenType": "aws_sigv4", "refreshToken": "r", "idToken": "i", "clientId": "c", "dpopKey": "k"});
    fs::write(cache.join(format!("{:x}.json", Sha256::digest(session))), token.to_string())
        .unwrap();
    let profile = format!("[profile ops]\nlogin_session = {session}\n");
    fs::write(home.join(".aws/config"), &profile).unwrap();
    account.cloud.script(|call| {
        if call.key == "signed-in" { Reply::Pass } else { Reply::Error(403, "AccessDenied") }
    });
    account.run("status --profile=ops").await.expect(0, &["nodes"]);

    fs::write(home.join(".aws/config"), profile + "[profile other]\n  output = json\n").unwrap();
    account
        .run("status --profile=ops")
        .await
        .refused(1, &[".aws/config on line 4", "Remove the indentation"]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_failed_launch_and_a_refused_login_that_pass_are_waits() {
    let lab = Lab::outdated(1).await;
    let (is_launching, is_refusing) =
        (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)));
    let (launching, refusing) = (is_launching.clone(), is_refusing.clone());
    let old = lab.cloud.running().into_keys().next().unwrap();
    lab.cloud.script(move |call| match call.action() {
        _ if refusing.load(Ordering::SeqCst) => Reply::Error(403, "ExpiredToken"),
        _ if launching.load(Ordering::SeqCst) => Reply::Pass,
        action @ "DescribeScalingActivities" => {
            let activity = format!(
                "<StatusCode>Failed</StatusCode><StartTime>{:.0}</StartTime><Description>Launching a new EC2 instance</Description><StatusMessage>There is no Spot capacity</StatusMessage>",
                jiff::Timestamp::now()
            );
            result(action, &format!("<Activities><member>{activity}</member></Activities>"))
        }
        // Hide the new machine, which moto launches at once.
        "DescribeAutoScalingGroups" => {
            let old = old.clone();
            Reply::Edit(Box::new(move |xml| {
                let pieces = xml
                    .split_inclusive("<member>")
                    .flat_map(|piece| piece.split_inclusive("</member>"));
                let hide = |piece: &str| {
                    if piece.contains("<InstanceId>") && !piece.contains(&old) {
                        piece.replace("InService", "Terminated")
                    } else {
                        piece.to_owned()
                    }
                };
                pieces.map(hide).collect()
            }))
        }
        _ => Reply::Pass,
    });
    let mut roll = lab.roll("driver", "").start();
    roll.wait_for(
        "Waiting: nodes could not launch a machine. The cloud says: There is no Spot capacity",
    )
    .await;
    is_refusing.store(true, Ordering::SeqCst);
    roll.wait_for("Waiting: cannot use AWS: login missing or expired").await;
    quiet_spell().await;
    is_launching.store(true, Ordering::SeqCst);
    is_refusing.store(false, Ordering::SeqCst);
    roll.finish().await.expect(0, &[]);
    lab.assert_rolled().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_node_is_not_deleted_while_ec2_still_runs_its_machine() {
    let lab = Lab::outdated(1).await;
    let old = lab.cloud.running().into_keys().next().unwrap();
    let (id, mut is_terminating) = (old.clone(), false);
    // The group accepts the termination, and its lifecycle hook never ends.
    lab.cloud.script(move |call| match call.action() {
        action @ "TerminateInstanceInAutoScalingGroup" => {
            is_terminating = true;
            result(action, "")
        }
        "DescribeAutoScalingGroups" if is_terminating => {
            let id = id.clone();
            Reply::Edit(Box::new(move |xml| {
                let mark = |piece: &str| {
                    if piece.contains(&id) {
                        piece.replace("InService", "Terminating")
                    } else {
                        piece.to_owned()
                    }
                };
                let xml: String = xml.split_inclusive("<member>").map(mark).collect();
                xml.replace("<DesiredCapacity>2<", "<DesiredCapacity>1<")
            }))
        }
        _ => Reply::Pass,
    });
    let mut roll = lab.roll("driver", "").start();
    roll.wait_for(&format!("{old} replaced")).await;
    assert!(!roll.output().contains("delete the dead Node"), "{}", roll.output());
    assert_eq!(
        lab.kube.get(&format!("api/v1/nodes/node-{old}")).await["spec"]["unschedulable"],
        true
    );
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn check_warns_of_what_else_can_terminate_a_machine_and_a_zone_is_kept_by_detaching() {
    let lab = Lab::empty().await;
    lab.cloud.add_group("nodes", "node", 1, &["AvailabilityZones.member.2=eu-west-1b"]).await;
    lab.add_workloads(1).await;
    let zone = lab.cloud.running().into_values().next().unwrap();
    App::new("db", 1)
        .template(lab.kube.bound_claim("data", "topology.kubernetes.io/zone", &zone).await)
        .create(&lab.kube)
        .await;
    eventually("the pod runs", async || lab.kube.ready_pods("db").await.len() == 1).await;
    lab.cloud.outdate().await;
    let name = format!("AutoScalingGroupName=nodes.{CLUSTER}");
    lab.cloud
        .call(
            "autoscaling",
            &format!("Action=PutScalingPolicy {name} PolicyName=by-cpu AdjustmentType=ChangeInCapacity ScalingAdjustment=-1"),
        )
        .await;
    lab.cloud
        .call(
            "autoscaling",
            &format!("Action=PutScheduledUpdateGroupAction {name} ScheduledActionName=at-night DesiredCapacity=1 Recurrence=0+1+*+*+*"),
        )
        .await;
    let hazards = ["nodes has scaling policies (by-cpu)", "nodes has scheduled actions (at-night)"];
    // Once the only machine is detached, both zones are empty, so AWS may choose either.
    let zone_risk = ["fits only if the surge machine is launched in", "until its zones are even"];
    lab.rollcage("driver", "check").run().await.expect(0, &hazards).expect(0, &zone_risk);
    // moto chooses a zone at random, so this leaves it only the one that the pod needs.
    let cloud = Arc::downgrade(&lab.cloud);
    let one_zone =
        format!("Action=UpdateAutoScalingGroup {name} AvailabilityZones.member.1={zone}");
    lab.cloud.script(move |call| {
        if call.action() != "DetachInstances" {
            return Reply::Pass;
        }
        let (cloud, one_zone) = (cloud.upgrade().unwrap(), one_zone.clone());
        Reply::After(Box::pin(async move {
            cloud.call("autoscaling", &one_zone).await;
        }))
    });
    lab.roll("driver", "").run().await.expect(0, &["detach i-"]);
    lab.assert_rolled().await;
}
