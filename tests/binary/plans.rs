//! Plans on the real control plane.

mod adoption;

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use crate::lab::{
    Arm, BRISK, Backend, Kube, Lab, Rollcage, eventually,
    project::{Project, assert_no_file_holds},
};

const KEY: &str = "key: #with\"odd-4711";
const PROBE: &str = "api/v1/namespaces/rollcage/pods/rollcage-preflight";
const ADDONS: &str = "name: prod\nsteps:\n  - {type: Addons, source: addons}\n";

fn plan<C: Backend>(lab: &Lab<C>, project: &Project, verb: &str) -> Rollcage {
    lab.rollcage("admin", &format!("{} {BRISK}", project.plan(verb)))
        .with_tools()
        .env("EXAMPLE_API_KEY", KEY)
}

async fn exists(kube: &Kube, path: &str) -> bool {
    kube.send("GET", path, Value::Null)
        .await
        .is_ok_and(|found| found["metadata"]["deletionTimestamp"].is_null())
}

/// The lab runs no containers, so this sets the probe pod to Succeeded, as its `curl` would.
async fn complete_probe(kube: &Kube) {
    eventually("the probe runs", async || {
        kube.send("GET", PROBE, Value::Null)
            .await
            .is_ok_and(|pod| pod["status"]["phase"] == "Running")
    })
    .await;
    kube.patch(&format!("{PROBE}/status"), json!({"status": {"phase": "Succeeded"}})).await;
}

async fn add_default_class(kube: &Kube) {
    let metadata = json!({"name": "fast", "annotations": {"storageclass.beta.kubernetes.io/is-default-class": "true"}});
    let class = json!({"metadata": metadata, "provisioner": "example.com/none"});
    kube.send("POST", "apis/storage.k8s.io/v1/storageclasses", class).await.unwrap();
}

fn config_map(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata: {{a: b}}\n---\n")
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_example_applies_then_skips_and_an_edited_add_on_reruns_alone_and_prunes() {
    let lab = Lab::outdated(2).await;
    let project = Project::example(lab.home.path(), "plan");
    add_default_class(&lab.kube).await;
    let (first, ()) = tokio::join!(
        async { plan(&lab, &project, "run --yes").run().await },
        complete_probe(&lab.kube)
    );
    let first = first.expect(
        0,
        &[
            "Infra is Ready: 2 added",
            "Roll/main is Ready: 2 machines replaced",
            "StorageClass is fast",
            "Addons/main is Ready: 3 added",
        ],
    );
    lab.assert_rolled().await;
    assert_eq!(project.resources(), ["credentials", "image"]);
    assert!(!exists(&lab.kube, PROBE).await);
    let secret = "api/v1/namespaces/example/secrets/greeter";
    assert_eq!(lab.kube.get(secret).await["data"]["apiKey"], "a2V5OiAjd2l0aCJvZGQtNDcxMQ==");

    let writes = lab.writes().len();
    let second = plan(&lab, &project, "run --yes")
        .run()
        .await
        .expect(0, &["Roll/main is Ready: nothing to roll"]);
    assert_eq!(
        (second.stdout.matches("is skipped").count(), lab.writes().len()),
        (3, writes),
        "{second:?}"
    );

    let greeter = project.read("addons/greeter.yaml");
    project.write(
        "addons/greeter.yaml",
        &greeter.split("---").next().unwrap().replace("\ndata:", "\ndata:\n  extra: more"),
    );
    let third = plan(&lab, &project, "run --yes -o json")
        .run()
        .await
        .expect(0, &["data.extra: more", "0 added, 1 changed, 1 deleted"]);
    let events: Vec<Value> =
        third.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let began = events
        .iter()
        .filter(|each| each["event"] == "step_began")
        .map(|each| &each["step"]["type"]);
    assert_eq!(began.collect::<Vec<_>>(), ["Roll", "Addons"]);
    assert!(!exists(&lab.kube, secret).await);

    let copy = lab.kube.list("namespaces/rollcage/configmaps").await;
    assert!(!format!("{first:?}{third:?}{copy:?}").contains("odd-4711"));
    assert_no_file_holds(&lab.state_dir("admin"), "odd-4711");
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn add_ons_go_in_order_keep_to_their_budget_and_prune_only_their_own() {
    let lab = Lab::empty().await;
    let widget =
        "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: w, namespace: shop}\nsize: 1\n";
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "widgets.example.com"},
        "spec": {"group": "example.com", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}, "versions": [
            {"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}},
        ]},
    });
    let maps = ["kept", "gone", "retaken"].map(config_map).concat();
    let files = [
        ("plan.yaml", &*ADDONS.replace("addons}", "addons, budget: {delete: 1}}")),
        ("addons/a.yaml", widget),
        ("addons/b.yaml", &maps),
        ("addons/y.json", &definition.to_string()),
        ("addons/z.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}"),
    ];
    let project = Project::new(lab.home.path(), &files);
    let map = |name: &str| format!("api/v1/namespaces/default/configmaps/{name}");
    plan(&lab, &project, "run --yes").run().await.expect(0, &["no dry run, because", "6 added"]);
    assert_eq!(lab.kube.get("apis/example.com/v1/namespaces/shop/widgets/w").await["size"], 1);

    // Someone else's object now has that name.
    lab.kube.send("DELETE", &map("retaken"), Value::Null).await.unwrap();
    lab.kube
        .send(
            "POST",
            "api/v1/namespaces/default/configmaps",
            json!({"metadata": {"name": "retaken"}}),
        )
        .await
        .unwrap();
    project.write("addons/b.yaml", &config_map("new"));
    plan(&lab, &project, "run --yes").run().await.expect(1, &["2 to delete, limit 1"]);
    assert!(exists(&lab.kube, &map("gone")).await && !exists(&lab.kube, &map("new")).await);

    // Simulate a partner whose computer has no journal.
    let partner = |verb| plan(&lab, &project, verb).without("HOME").env("HOME", "/nonexistent");
    fs::rename(lab.state_dir("admin"), lab.home.path().join("set-aside")).unwrap();
    project.write("addons/b.yaml", &config_map("kept"));
    fs::remove_file(project.0.join("addons/z.yaml")).unwrap();
    partner("run --yes").run().await.expect(
        0,
        &[
            "Namespace shop is no longer in the source. It is not pruned",
            "0 added, 0 changed, 1 deleted",
        ],
    );
    for (path, stays) in [
        (map("kept"), true),
        (map("retaken"), true),
        (map("gone"), false),
        ("api/v1/namespaces/shop".to_owned(), true),
    ] {
        assert_eq!(exists(&lab.kube, &path).await, stays, "{path}");
    }
    fs::remove_dir_all(lab.state_dir("admin")).unwrap();
    partner("run --yes")
        .run()
        .await
        .expect(0, &["according to a newer record in the cluster", "Addons is skipped"]);

    lab.kube.patch(&map("kept"), json!({"data": {"a": "by hand"}})).await;
    partner("reset Addons").run().await.expect(0, &[]);
    partner("run --yes").run().await.expect(1, &["b.yaml", "conflict", "forceConflicts"]);
    project.edit("plan.yaml", "budget", "forceConflicts: true, budget");
    partner("run --yes --retry").run().await.expect(0, &["data.a: by hand → b"]);
    project.edit("addons/b.yaml", "\ndata:", "\ndtaa:");
    partner("run --yes").run().await.expect(1, &["b.yaml", "dtaa"]);
    assert_eq!(lab.kube.get(&map("kept")).await["data"]["a"], "b");
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_kubeconfig_from_the_outputs_serves_later_steps_and_a_step_holds_the_lease() {
    let lab = Lab::outdated(2).await;
    let output = format!(
        "output \"kubeconfigs\" {{\n  sensitive = true\n  value = {{ west = file(\"{}\") }}\n}}\n",
        lab.plane.kubeconfig("admin").display()
    );
    let text = "name: prod\nclusters: {west: {fromInfra: true}}\nsteps:\n- {type: Infra, source: infra}\n- {type: Preflight, timeout: 3s}\n";
    let project = Project::new(lab.home.path(), &[("plan.yaml", text), ("infra/main.tf", &output)]);
    let run = |verb| plan(&lab, &project, verb).without("KUBECONFIG");
    run("run --yes --steps preflight")
        .run()
        .await
        .expect(2, &["no Infra step has produced a kubeconfig for west"]);
    run("run --yes")
        .run()
        .await
        .expect(1, &["output kubeconfigs: create", "waited 3s for the API to answer a pod"]);
    assert!(!exists(&lab.kube, PROBE).await);
    let kubeconfig = lab.state_dir("admin").join("plan.prod/kubeconfigs/west.yaml");
    assert_eq!(kubeconfig.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    fs::remove_file(&kubeconfig).unwrap();
    project.edit("plan.yaml", "3s", "90s");
    let mut second = run("run --yes --retry").start();
    second.wait_for("starting Pod").await;
    lab.roll("driver", "").run().await.expect(4, &["admin on"]);
    complete_probe(&lab.kube).await;
    second.wait_for("the API answers from inside a pod").await;
    add_default_class(&lab.kube).await;
    second.finish().await.expect(0, &["none has the annotation", "the plan is complete"]);
    assert!(kubeconfig.exists());
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_pool_step_looks_at_the_fleet_on_every_run() {
    let lab = Lab::<Arm>::start().await;
    lab.cloud.add_pool("system", 1);
    lab.cloud.add_pool("user", 2);
    lab.populate(3).await;
    lab.cloud.state().observer.unavailable = 1;
    let text = "name: prod\nclusters: {aks: {version: 1.34.1}}\nsteps: [{type: AKSPool}]\n";
    let project = Project::new(lab.home.path(), &[("plan.yaml", text)]);
    plan(&lab, &project, "run --yes").run().await.expect(0, &["2 pools upgraded"]);
    plan(&lab, &project, "run --yes").run().await.expect(0, &["nothing to roll"]);
    assert_eq!(
        lab.cloud.writes(),
        ["PUT lab-aks/agentpools/system", "PUT lab-aks/agentpools/user"]
    );
    project.edit("plan.yaml", "AKSPool", "Roll");
    plan(&lab, &project, "run --yes").run().await.expect(1, &["use AKSPool"]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_roll_step_finishes_a_narrower_roll_and_then_its_own() {
    let lab = Lab::<Arm>::start().await;
    lab.cloud.add_set("a", 1, json!({}));
    lab.cloud.add_set("b", 1, json!({}));
    lab.populate(2).await;
    lab.roll("admin", "--instance-group=a -i").input("n\n").run().await.expect(3, &[]);
    let project =
        Project::new(lab.home.path(), &[("plan.yaml", "name: prod\nsteps: [{type: Roll}]\n")]);
    plan(&lab, &project, "run --yes").run().await.expect(0, &["the plan is complete"]);
    lab.assert_rolled().await;
}

#[tokio::test]
async fn the_demo_runs_a_plan_by_keys_and_leaves_no_file() {
    let home = tempfile::TempDir::new().unwrap();
    let mut cockpit = Rollcage::new(home.path(), "demo --scenario plan --speed 200").in_terminal();
    cockpit.answer("Press n to start Infra", "n").await;
    cockpit.answer("Press n to review", " ").await;
    cockpit.answer("PAUSED", "n").await;
    cockpit.answer("Paused. Press space", " ").await;
    cockpit.answer("Press n to review", "n").await;
    cockpit.answer("health_check_grace_period: 120 → 300", "y").await;
    cockpit.answer("Press n to start Roll/eu", "m").await;
    cockpit.answer("NeedsUpdate", "p").await;
    cockpit.answer("Roll/eu is rolling", "pn").await;
    cockpit.answer("Roll 3 machines", "y").await;
    cockpit.answer("Press n to", "m").await;
    cockpit.answer("Switch to Auto mode?", "y").await;
    // The roll's own prompt can still be on the screen.
    cockpit.answer("Next: apply the add-ons", "n").await;
    cockpit.answer("coredns:v1.11.3", "y").await;
    cockpit.answer("The plan is complete", "q").await;
    assert_eq!((cockpit.exit_code().await, fs::read_dir(home.path()).unwrap().count()), (0, 0));
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_partners_record_counts_whatever_their_clock_says() {
    let lab = Lab::empty().await;
    let project = Project::new(lab.home.path(), &[("plan.yaml", ADDONS)]);
    let ours = async |verb| plan(&lab, &project, verb).run().await;
    let partner_applies = async |name: &str, year: u32| {
        project.write("addons/a.yaml", &config_map(name));
        let [own, aside, theirs] = ["admin", "aside", "partner"].map(|user| lab.state_dir(user));
        fs::rename(&own, &aside).unwrap();
        ours("run --yes").await.expect(0, &["1 added"]);
        let _ = fs::remove_dir_all(&theirs);
        fs::rename(&own, &theirs).unwrap();
        fs::rename(&aside, &own).unwrap();

        let maps = lab.kube.list("namespaces/rollcage/configmaps").await;
        let map = maps.iter().find(|map| map["data"]["step"].is_string()).unwrap();
        let mut record: Value =
            serde_json::from_str(map["data"]["step"].as_str().unwrap()).unwrap();
        record["status"]["lastUpdate"] = format!("{year}-01-01T00:00:00Z").into();
        let path = format!(
            "api/v1/namespaces/rollcage/configmaps/{}",
            map["metadata"]["name"].as_str().unwrap()
        );
        lab.kube.patch(&path, json!({"data": {"step": record.to_string()}})).await;
    };
    project.write("addons/a.yaml", &config_map("first"));
    ours("run --yes").await.expect(0, &["1 added"]);

    partner_applies("behind", 2001).await;
    ours("run --yes")
        .await
        .expect(0, &["according to a newer record in the cluster", "Addons is skipped"]);

    partner_applies("ahead", 2999).await;
    ours("run --yes")
        .await
        .expect(0, &["according to a newer record in the cluster", "Addons is skipped"]);
    ours("reset Addons").await.expect(0, &[]);
    ours("run --yes").await.expect(0, &["Addons is Ready: 0 added"]);
}
