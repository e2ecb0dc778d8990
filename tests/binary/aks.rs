//! Upgrading AKS pools.

use serde_json::json;

use crate::lab::{Arm, BRISK, Backend, Lab, eventually};

async fn pools() -> Lab<Arm> {
    let lab = Lab::<Arm>::start().await;
    lab.cloud.add_pool("system", 1);
    lab.cloud.add_pool("user", 2);
    lab.populate(3).await;
    lab.cloud.state().observer.unavailable = 1;
    lab
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn each_pool_is_confirmed_followed_and_can_be_aborted() {
    let lab = pools().await;
    let shown = [
        "Cluster lab-aks on azure westeurope",
        "Pool user is Succeeded: Kubernetes 1.33.5, node image AKSUbuntu-2404-202601.01.0",
        "is behind the control plane",
    ];
    lab.rollcage("watcher", "status --resource-group=lab-rg").run().await.expect(0, &shown);
    lab.roll("driver", "--kubernetes-version=1.35")
        .run()
        .await
        .refused(2, &["ahead of the control plane's 1.34.1"]);
    lab.roll("driver", "--kubernetes-version=1.33.9")
        .run()
        .await
        .refused(2, &["does not offer 1.33.9"]);
    lab.rollcage("driver", "delete group user --yes").run().await.refused(1, &["managed by AKS"]);
    assert_eq!(lab.cloud.writes(), [""; 0]);

    lab.roll("driver", "-i")
        .input("y\nn\n")
        .run()
        .await
        .expect(3, &["upgrade pool system?", "system upgraded", "upgrade pool user?"]);
    assert_eq!(lab.cloud.writes(), ["POST lab-aks/agentpools/system/upgradenodeimageversion"]);

    lab.set_budget(4).await;
    let mut roll = lab.roll("driver", "--forecast=false").start();
    roll.wait_for("Waiting: AKS cannot evict default/web-").await;
    assert!(roll.output().contains("PDB default/web allows 0 disruptions (4 healthy, 4 required)"));
    lab.rollcage("partner", &format!("abort --yes {BRISK}"))
        .run()
        .await
        .expect(0, &["abort the upgrade of user", "user was skipped"]);
    roll.finish().await.expect(4, &["AKS is draining aks-user-"]);
    assert_eq!(
        lab.cloud.writes()[1..],
        [
            "POST lab-aks/agentpools/user/upgradenodeimageversion",
            "POST lab-aks/agentpools/user/abort"
        ]
    );
    lab.cloud.state().observer.assert_no_breach();
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn field_case_24_a_pool_that_claims_a_version_its_nodes_lack_is_not_upgraded() {
    let lab = pools().await;
    lab.cloud.state().next_failure =
        Some(("Failed", json!({"code": "UpgradeFailed", "message": "Drain of a node timed out."})));
    let upgrade = "--kubernetes-version=1.34 --instance-group=user";
    let failed = lab.roll("driver", upgrade).run().await.expect(
        3,
        &["AKS could not upgrade user to Kubernetes 1.34.1", "Drain of a node timed out."],
    );
    assert!(!failed.stdout.contains("user upgraded"), "{}", failed.stdout);
    let status =
        async || lab.rollcage("watcher", "status -o json").run().await.json()["groups"][1].clone();
    for state in ["Failed", "Succeeded"] {
        lab.cloud.state().pools[1]["properties"]["provisioningState"] = state.into();
        let pool = status().await;
        assert_eq!([&pool["status"], &pool["pool"]["version"]], ["NeedsUpdate", "1.34.1"]);
        assert_eq!(
            pool["instances"][1]["reason"],
            "the pool says 1.34.1, but its kubelet is 1.33.5"
        );
    }
    lab.roll("driver", upgrade)
        .run()
        .await
        .expect(0, &["is Ready on the new version", "user upgraded"]);
    assert_eq!(status().await["status"], "UpToDate");
    assert_eq!(lab.cloud.writes(), ["PUT lab-aks/agentpools/user"; 2]);
    lab.assert_no_trace().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_cluster_with_no_scale_set_is_upgraded_and_a_security_patch_is_up_to_date() {
    let lab = Lab::<Arm>::start().await;
    lab.cloud.add_pool_without_set("plain", 1);
    lab.cloud.state().security_patch = "-2026.02.15";
    eventually("the node joins", async || lab.kube.list("nodes").await.len() == 1).await;
    let status =
        async || lab.rollcage("watcher", "status -o json").run().await.json()["groups"][0].take();
    let pool = status().await;
    assert_eq!(
        [&pool["name"], &pool["status"], &pool["kind"]],
        ["plain", "NeedsUpdate", "virtual-machines"]
    );
    let node = pool["instances"][0]["node"].as_str().unwrap();
    let delete = format!("delete instance {node} --yes --allow-managed");
    lab.rollcage("driver", &delete).run().await.refused(2, &["only its own controller can"]);

    lab.roll("driver", "--kubernetes-version=1.34").run().await.expect(0, &["plain upgraded"]);
    let pool = status().await;
    assert_eq!(pool["instances"][0]["nodeImage"], "AKSUbuntu-2404-202602.01.0-2026.02.15");
    assert_eq!(pool["status"], "UpToDate");
    assert_eq!(lab.cloud.writes(), ["PUT lab-aks/agentpools/plain"]);
    lab.cloud.state().observer.assert_no_breach();
}
