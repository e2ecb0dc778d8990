//! Running Jobs, against the real Job controller.

use serde_json::{Value, json};

use crate::{
    forecast::{fleet, node},
    lab::{Kube, eventually},
};

async fn failures(kube: &Kube, job: &str) -> Value {
    let status =
        kube.get(&format!("apis/batch/v1/namespaces/default/jobs/{job}")).await["status"].take();
    let has_failed =
        status["conditions"].as_array().into_iter().flatten().any(|each| each["type"] == "Failed");
    json!([status["failed"].as_u64().unwrap_or(0), has_failed])
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_drain_waits_for_a_job_that_an_eviction_would_fail_and_evicts_the_others() {
    let lab = fleet(1, 1).await;
    let kube = &lab.kube;
    let ignore = json!({"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]});
    let etl = kube.add_job("etl", json!({"backoffLimit": 0})).await;
    let guarded = kube.add_job("guarded", json!({})).await;
    let others = [
        kube.add_job("retried", json!({"backoffLimit": 1})).await,
        kube.add_job("exempt", json!({"backoffLimit": 0, "podFailurePolicy": ignore})).await,
    ];
    let budget = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}});
    kube.create(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "guarded"}, "spec": budget})).await;
    kube.await_healthy("guarded", 1).await;

    let fails =
        format!("{etl} is running for Job default/etl. Its eviction would fail the Job for good");
    let named = [
        &*fails,
        "Job default/retried. It loses its work",
        "Job default/exempt. It loses its work",
        "The pod ends with its Job",
    ];
    lab.rollcage("driver", "check").run().await.expect(0, &named);
    lab.rollcage("driver", "roll").run().await.expect(0, &named[..3]);

    kube.set_phase(&guarded, "Succeeded").await;
    let held = lab.roll("driver", "--drain-timeout=4s").run().await.expect(
        3,
        &["On hold: after 4s, Job default/etl is still running", "run again with --evict-jobs"],
    );
    assert!(
        others.iter().all(|pod| held.stdout.contains(&format!("evict default/{pod}"))),
        "{}",
        held.stdout
    );
    assert_eq!(kube.get(&format!("api/v1/nodes/{}", node(0))).await["spec"]["unschedulable"], true);

    let mut roll = lab.roll("driver", "--drain-timeout=2m").start();
    roll.wait_for("Job default/etl is still running").await;
    kube.set_phase(&etl, "Succeeded").await;
    roll.finish().await.expect(0, &[]);
    assert_eq!(failures(kube, "etl").await, json!([0, false]));
    assert_eq!(failures(kube, "retried").await, json!([1, false]));
    lab.assert_rolled().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn evict_jobs_accepts_the_loss_and_a_login_that_cannot_list_jobs_waits() {
    let lab = fleet(1, 1).await;
    let kube = &lab.kube;
    kube.add_job("etl", json!({"backoffLimit": 0})).await;
    let role = "apis/rbac.authorization.k8s.io/v1/clusterroles/rollcage-watcher";
    let mut rules = kube.get(role).await["rules"].take();
    rules.as_array_mut().unwrap().retain(|rule| rule["resources"] != json!(["jobs"]));
    kube.patch(role, json!({"rules": rules})).await;
    lab.roll("driver", "--drain-timeout=3s")
        .run()
        .await
        .expect(3, &["Job default/etl is still running", "may not list Jobs"]);
    lab.roll("driver", "--evict-jobs --drain-timeout=1m")
        .run()
        .await
        .expect(0, &["evict default/etl-"]);
    eventually("the Job has failed", async || failures(kube, "etl").await == json!([1, true]))
        .await;
    lab.rollcage("driver", "report").run().await.expect(0, &["--evict-jobs"]);
}
