//! The forecast and the remedies, on the real scheduler and Eviction API.

use serde_json::{Value, json};

use crate::lab::{
    Arm, BRISK, Backend, CLUSTER, Kube, Lab, Reply, eventually, workloads::App, xml_values,
};

/// A scale set whose first `outdated` machines are outdated. The others have the new model.
pub async fn fleet(size: usize, outdated: usize) -> Lab<Arm> {
    let lab = Lab::<Arm>::start().await;
    lab.cloud.add_set("nodes", size, json!({}));
    lab.populate(size as u32).await;
    let mut state = lab.cloud.state();
    for vm in &mut state.set("nodes").vms[outdated..] {
        (vm.model, vm.image["exactVersion"]) = (Some(2), "24.04.2".into());
    }
    drop(state);
    lab
}

pub fn node(number: usize) -> String {
    format!("nodes{number:06}")
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn field_cases_1_2_and_4_each_pod_gets_a_verdict_with_its_cause() {
    let lab = fleet(2, 1).await;
    let (kube, check) = (&lab.kube, async || lab.rollcage("driver", "check").run().await);
    check().await.expect(0, &["! warning: default/web-", "loses its emptyDir data", "0 blockers"]);
    lab.rollcage("watcher", "check").run().await.expect(
        1,
        &["lacks permissions that a roll needs: patch nodes, delete nodes, create pods/eviction"],
    );

    let patient = json!({"spec": {"terminationGracePeriodSeconds": 3600}, "metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}});
    App::new("patient", 1).template(patient).start_on(kube, &[node(0)]).await;
    App::new("strict", 1).budget(json!({"maxUnavailable": 0})).start_on(kube, &[node(0)]).await;
    let pods = App::new("shop", 3)
        .budget(json!({"minAvailable": 2}))
        .start_on(kube, &[node(0), node(1), node(1)])
        .await;
    for (ailment, verdict, words) in [
        ("ContainerCreating", "waiting", "so waiting should help"),
        ("ImagePullBackOff", "never", "so waiting will not help"),
    ] {
        kube.afflict(&pods[1], ailment, "shop", 2).await;
        let forecast = lab
            .rollcage("driver", "check -o json")
            .run()
            .await
            .expect(1, &["raise --drain-timeout", "is annotated karpenter.sh/do-not-disrupt"])
            .json();
        let listed = forecast["forecast"]["order"][0]["pods"].as_array().unwrap();
        let of = |app: &str| {
            listed.iter().find(|each| each["pod"].as_str().unwrap().contains(app)).unwrap()
        };
        assert_eq!(
            ["patient", "strict", "shop"].map(|app| &of(app)["verdict"]),
            ["leaving", "never", verdict]
        );
        let why = of("shop")["why"].as_str().unwrap();
        let named = [
            "PDB default/shop allows 0 disruptions (2 healthy, 2 required)",
            &format!("{} on {} is not ready ({ailment}", pods[1], node(1)),
            words,
            "Deployment default/shop",
        ];
        assert!(named.iter().all(|words| why.contains(words)), "{why}");
    }
    check().await.expect(
        1,
        &[r#"kubectl -n default patch pdb strict '--type=merge' -p '{"spec":{"minAvailable":null,"maxUnavailable":1}}'"#],
    );
    lab.roll("driver", "")
        .run()
        .await
        .expect(3, &["every machine is blocked, so nothing was changed"]);
    assert!(lab.writes().iter().all(|write| write.contains("selfsubject")), "{:?}", lab.writes());

    let pods = App::new("broken", 2)
        .budget(json!({"minAvailable": 1}))
        .start_on(kube, &[node(0), node(1)])
        .await;
    for (pod, healthy) in pods.iter().zip([1, 0]) {
        kube.afflict(pod, "CrashLoopBackOff", "broken", healthy).await;
    }
    check()
        .await
        .expect(1, &["the workload was broken before the drain", "unhealthyPodEvictionPolicy"]);
    for app in ["strict", "shop"] {
        kube.send("DELETE", &Kube::budget_path(app), Value::Null).await.unwrap();
    }
    let policy = |word: &str| json!({"spec": {"unhealthyPodEvictionPolicy": word}});
    kube.patch(&Kube::budget_path("broken"), policy("AlwaysAllow")).await;
    check().await.expect(0, &["0 blockers"]);
    kube.patch(&Kube::budget_path("broken"), policy("IfHealthyBudget")).await;
    let deleted = format!("chose to delete the pod default/{}", pods[0]);
    lab.roll("driver", &format!("--delete-pod=default/{}", pods[0]))
        .run()
        .await
        .expect(0, &[&deleted]);
    assert_eq!(
        lab.plane
            .writes()
            .iter()
            .filter(|write| write.contains("delete /api/v1/namespaces/default/pods/"))
            .count(),
        1
    );
    lab.assert_no_trace().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn field_cases_3_and_14_a_single_replica_is_scaled_up_by_key_and_nothing_falls_to_zero() {
    let lab = fleet(1, 1).await;
    let kube = &lab.kube;
    App::new("solo", 1).budget(json!({"minAvailable": 1})).start_on(kube, &[node(0)]).await;
    App::new("pair", 2)
        .template(json!({"metadata": {"annotations": {"lab/start-seconds": "2"}}}))
        .start_on(kube, &[node(0), node(0)])
        .await;
    let solo = "apis/apps/v1/namespaces/default/deployments/solo";
    kube.patch(solo, json!({"metadata": {"labels": {"argocd.argoproj.io/instance": "shop"}}}))
        .await;
    let target = json!({"scaleTargetRef": {"kind": "Deployment", "name": "solo", "apiVersion": "apps/v1"}, "maxReplicas": 3});
    kube.create(json!({"apiVersion": "autoscaling/v1", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "solo"}, "spec": target}))
        .await;
    lab.rollcage("driver", "check").run().await.expect(
        1,
        &[
            "With minAvailable: 1 and 1 replica",
            "scale deployment/solo '--replicas=2'",
            "Deployment default/solo will be down while its only Ready pod moves",
        ],
    );
    lab.rollcage("driver", "check --scale-up=default/solo").run().await.expect(0, &[]);
    lab.roll("driver", "--scale-up=default/pair")
        .run()
        .await
        .refused(2, &["has 2 replicas, and this remedy needs exactly one"]);

    let fewest = ["solo", "pair"].map(|app| kube.watch_ready(app));
    let mut cockpit = lab.rollcage("driver", &format!("{BRISK} -i")).in_terminal();
    cockpit.answer("f for its forecast", "f").await;
    cockpit.close("can never be evicted").await;
    cockpit.answer("Press n to review", "n").await;
    cockpit.answer("Forecast: 1 blocker", "y").await;
    cockpit.answer("Press n to replace", "n").await;
    cockpit.answer("y go ahead", "y").await;
    cockpit.answer("Hold: nodes_0 cannot be drained", "c").await;
    cockpit.answer("Copied: kubectl -n default scale", "x").await;
    cockpit.see("e start an extra pod first").await;
    cockpit.answer("u scale default/solo up", "u").await;
    for warning in [
        "Two replicas will run",
        "The autoscaler default/solo controls its replica count",
        "Argo CD manages it",
    ] {
        cockpit.see(warning).await;
    }
    assert!(
        lab.cloud.writes().is_empty() && !lab.plane.writes().concat().contains("/nodes/"),
        "something was changed first"
    );
    cockpit.press("y");
    cockpit.answer("Press n to replace", "n").await;
    cockpit.answer("y go ahead", "y").await;
    cockpit.see("The roll is complete").await;
    assert_eq!(fewest.map(|fewest| *fewest.borrow()), [1, 1]);
    assert_eq!(kube.get(solo).await["spec"]["replicas"], 1);
    cockpit.press("q");
    assert_eq!(cockpit.exit_code().await, 0);
    lab.assert_rolled().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn field_case_7_a_blocked_machine_is_deferred_and_listed_while_the_others_are_replaced() {
    let lab = fleet(5, 5).await;
    App::new("strict", 1)
        .budget(json!({"maxUnavailable": 0}))
        .start_on(&lab.kube, &[node(1)])
        .await;
    let told = [
        "nodes_1 is deferred",
        "retries its deferred machines",
        "nodes_1 of nodes was skipped: default/strict-",
        "maxUnavailable: 0",
    ];
    lab.roll("driver", "").run().await.expect(3, &told);
    assert_eq!(lab.cloud.state().observer.destroyed.len(), 4);
    lab.assert_no_trace().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn field_case_15_no_pod_is_evicted_whose_volume_cannot_follow_it() {
    let lab = fleet(2, 1).await;
    let (kube, zone) = (&lab.kube, "topology.kubernetes.io/zone");
    lab.cloud.state().set("nodes").patch(&json!({"zones": ["1", "3"]}));
    kube.patch(
        &format!("api/v1/nodes/{}", node(0)),
        json!({"metadata": {"labels": {zone: "westeurope-3"}}}),
    )
    .await;
    let disk = kube.bound_claim("data", zone, "westeurope-3").await;
    App::new("db", 1).template(disk).start_on(kube, &[node(0)]).await;
    lab.rollcage("driver", "check")
        .run()
        .await
        .expect(0, &["fits only if the surge machine is launched in westeurope-3"]);
    lab.rollcage("driver", "check --max-surge=0").run().await.expect(
        1,
        &["fits on no other Node: draining, cordoned or not Ready (1 node), its volume data cannot be attached there (1 node)"],
    );
    lab.roll("driver", "--drain-timeout=2s").run().await.expect(
        3,
        &[
            "On hold: nodes_0 cannot be drained",
            "its volume data cannot be attached there (2 nodes)",
        ],
    );
    assert!(!lab.plane.writes().concat().contains("eviction"));
    lab.cloud.state().observer.assert_no_breach();
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn field_case_20_azures_quota_addresses_and_rights_are_read_first() {
    let lab = fleet(2, 2).await;
    lab.rollcage("driver", "check").run().await.expect(
        0,
        &[
            "cannot tell whether nodes has enough quota to surge",
            "cannot check in advance whether this login",
        ],
    );
    let subnet = format!(
        "/subscriptions/{}/resourceGroups/net/providers/Microsoft.Network/virtualNetworks/v/subnets/s",
        crate::lab::arm::SUBSCRIPTION
    );
    let interface =
        json!({"properties": {"ipConfigurations": [{"properties": {"subnet": {"id": subnet}}}]}});
    lab.cloud.state().set("nodes").resource["properties"]["virtualMachineProfile"]["networkProfile"] =
        json!({"networkInterfaceConfigurations": [interface]});
    lab.cloud.script(move |call| {
        crate::lab::arm::Reply::List(vec![match call.path.rsplit('/').next().unwrap() {
            "skus" => json!({"resourceType": "virtualMachines", "name": "Standard_D4s_v5", "family": "standardDSv5Family", "capabilities": [{"name": "vCPUs", "value": "4"}]}),
            "usages" if call.path.contains("network") => json!({"id": subnet.to_uppercase(), "currentValue": 2.0, "limit": 251.0}),
            "usages" => json!({"name": {"value": "standardDSv5Family"}, "currentValue": 8, "limit": 10}),
            "permissions" => json!({"actions": ["*"], "notActions": ["Microsoft.Compute/*/write"]}),
            _ => return crate::lab::arm::Reply::Pass,
        }])
    });
    let told = [
        "nodes has quota for 0 more, but the surge needs 1: 8 of 10 cores are in use, and each machine needs 4. With --max-surge 0, the group has one fewer than its 2 machines",
        "nodes has subnet addresses for 249 more",
        "This login lacks Microsoft.Compute/virtualMachineScaleSets/write",
    ];
    lab.rollcage("driver", "check").run().await.expect(1, &told);
    lab.roll("driver", "").run().await.expect(3, &["nothing was changed"]);
    assert_eq!(lab.cloud.writes(), [""; 0]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn field_case_25_a_bad_template_is_rolled_back_to_what_the_healthy_machines_run() {
    let lab = Lab::outdated(2).await;
    let subnets = lab
        .cloud
        .call(
            "ec2",
            "Action=DescribeSubnets Filter.1.Name=availability-zone Filter.1.Value.1=eu-west-1a",
        )
        .await;
    let update = format!(
        "Action=UpdateAutoScalingGroup AutoScalingGroupName=nodes.{CLUSTER} VPCZoneIdentifier={}",
        xml_values(&subnets, "subnetId")[0]
    );
    lab.cloud.call("autoscaling", &update).await;
    let quota = r#"{"Quota": {"Value": 64.0}}"#;
    lab.cloud.script(move |call| match call.action() {
        "DescribeQuota" => Reply::Body(quota.to_owned()),
        "DescribeInstances" => Reply::Edit(Box::new(|xml| {
            xml.replace(
                "</instanceType>",
                "</instanceType><cpuOptions><coreCount>1</coreCount><threadsPerCore>2</threadsPerCore></cpuOptions>",
            )
        })),
        _ => Reply::Pass,
    });
    lab.rollcage("driver", "check").run().await.expect(
        0,
        &[
            "run template v1. That version still exists",
            "The maximum size of nodes will be raised from 2",
            "nodes has quota for 30 more: 4 of 64 vCPUs",
            "nodes has subnet addresses for",
        ],
    );
    lab.roll("driver", "--roll-back=nodes").run().await.expect(2, &["needs an unfinished roll"]);
    // No machine reports this condition, so the canary never validates.
    std::fs::write(lab.home.path().join("strict.yaml"), "nodeConditions: {Blessed: true}").unwrap();
    let strict = format!(
        "--validation-timeout=4s --config={}",
        lab.home.path().join("strict.yaml").display()
    );
    let caution = "nodes still launches template v2, even when an autoscaler adds a machine. The healthy machines of nodes run template v1";
    lab.roll("driver", &strict).run().await.expect(
        3,
        &["does not report Blessed", caution, "Possible remedy: run again with --roll-back nodes"],
    );
    lab.rollcage("driver", "abort").run().await.expect(0, &[caution]);
    lab.roll("driver", "--roll-back=nodes")
        .run()
        .await
        .expect(0, &["chose to point nodes back at template v1"]);
    let status = lab.rollcage("watcher", "status -o json").run().await.json();
    assert_eq!(
        [&status["groups"][0]["status"], &status["groups"][0]["spec"]],
        ["UpToDate", "template v1"]
    );
    assert_eq!(lab.cloud.writes().iter().filter(|write| write.starts_with("Terminate")).count(), 1);
    eventually("the canary's Node is gone", async || lab.kube.list("nodes").await.len() == 2).await;
    lab.assert_no_trace().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_preview_warns_of_a_hold_for_an_instance_refresh_that_cannot_be_read() {
    let lab = Lab::outdated(1).await;
    lab.cloud.script(|call| match call.action() {
        "DescribeInstanceRefreshes" => Reply::Error(403, "AccessDenied"),
        _ => Reply::Pass,
    });
    let warning = "! rollcage cannot read whether another controller is rolling nodes";
    lab.rollcage("driver", "roll").run().await.expect(0, &[warning, "Pass --allow-managed"]);
    let allowed = lab.rollcage("driver", "roll --allow-managed").run().await.expect(0, &["nodes"]);
    assert!(!allowed.stdout.contains(warning), "{allowed:?}");
}
