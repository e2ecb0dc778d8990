//! Several clusters in one kubeconfig and one settings file.

use std::{fs, net::TcpListener};

use serde_json::{Value, json};

use crate::lab::{BRISK, Backend, Lab, Rollcage, metal::Metal};

/// `prod` has an Auto Scaling group, and `edge` has no cloud. Nothing listens for `down`, and `slow` never
/// answers.
struct Clusters {
    prod: Lab,
    edge: Lab<Metal>,
    _slow: TcpListener,
}

impl Clusters {
    async fn start() -> Self {
        let (prod, edge) = tokio::join!(Lab::outdated(2), Lab::<Metal>::with_machines(&["edge-1"]));
        let slow = TcpListener::bind("127.0.0.1:0").unwrap();
        let cluster = |file| {
            serde_json::from_str::<Value>(&fs::read_to_string(file).unwrap()).unwrap()["clusters"]
                [0]["cluster"]
                .clone()
        };
        let all = [
            ("prod", cluster(prod.plane.kubeconfig("driver"))),
            ("edge", cluster(edge.plane.kubeconfig("driver"))),
            ("down", json!({"server": "https://127.0.0.1:1"})),
            ("slow", json!({"server": format!("http://{}", slow.local_addr().unwrap())})),
        ];
        let config = json!({
            "current-context": "prod",
            "users": [{"name": "driver", "user": {"token": "secret-of-driver"}}],
            "clusters": all.clone().map(|(name, cluster)| json!({"name": name, "cluster": cluster})),
            "contexts": all.map(|(name, _)| json!({"name": name, "context": {"cluster": name, "user": "driver"}})),
        });
        fs::write(prod.home.path().join("all.kubeconfig"), config.to_string()).unwrap();
        fs::create_dir_all(prod.home.path().join(".config/rollcage")).unwrap();
        Self { prod, edge, _slow: slow }
    }

    fn set(&self, settings: &str) {
        let text = format!("stateNamespace: rollcage\n{settings}");
        fs::write(self.prod.home.path().join(".config/rollcage/config.yaml"), text).unwrap();
    }

    fn rollcage(&self, arguments: &str) -> Rollcage {
        let home = self.prod.home.path();
        self.prod
            .cloud
            .rollcage(home, arguments)
            .env("KUBECONFIG", home.join("all.kubeconfig").to_str().unwrap())
    }
}

const EDGE: &str =
    "{groups: {metal: {selector: kubernetes.io/os=linux, goal: {kubeletVersion: v1.33.5}}}}";

#[tokio::test]
#[ignore = "needs the lab"]
async fn status_and_the_cockpit_show_every_cluster_and_each_gets_its_own_settings() {
    let clusters = Clusters::start().await;
    let run = async |arguments| clusters.rollcage(arguments).run().await;

    // A group of one cluster warns on the others, and keeps only a roll from starting.
    clusters.set("groups: {workers: {maxSurge: 2}}");
    for command in ["status", "check", "roll", "validate", "status --context edge"] {
        run(command)
            .await
            .expect(0, &["config.yaml: this cluster has no group `workers`", "under `clusters`"]);
    }
    run("roll --yes").await.refused(2, &["config.yaml", "workers"]);
    let mut cockpit = clusters.rollcage("").in_terminal();
    cockpit.answer("No roll starts until the settings are corrected", "nyq").await;
    assert_eq!((cockpit.exit_code().await, clusters.prod.cloud.writes()), (0, Vec::new()));

    for entry in [
        "prod: {maxSurge: 2}",
        "lab.example.com: {maxSurge: 2}",
        "main: {context: prod, groups: {nodes: {maxSurge: 2}}}",
    ] {
        clusters.set(&format!("maxUnavailable: 1\nclusters: {{{entry}, edge: {EDGE}}}"));
        run("roll").await.expect(0, &["surge 2, unavailable 1"]);
    }
    run("status --context main").await.expect(0, &["context prod"]);
    let elsewhere =
        format!("other: {{kubeconfig: {}}}", clusters.edge.plane.kubeconfig("watcher").display());
    clusters.set(&format!("name: lab.example.com\nclusters: {{edge: {EDGE}, {elsewhere}}}"));

    let mut status = clusters.rollcage("status --all-contexts --timeout 15s").start();
    for name in ["2/2 outdated", "1 machine current", "1/1 unknown", "down     cannot be read"] {
        status.wait_for(name).await;
    }
    assert!(!status.output().contains("slow"), "the others have waited for the slow one");
    status.finish().await.expect(1, &["slow     cannot be read"]);
    run("status --contexts edge --exit-code").await.expect(0, &[]);
    run("status --contexts edeg").await.refused(2, &["did you mean `edge`?"]);
    let lines = run("status --contexts prod,edge --exit-code -o json").await.expect(3, &[]).stdout;
    let mut found: Vec<_> = lines
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .map(|it| json!([it["context"], it["groups"][0]["name"], it["roll"]]).to_string())
        .collect();
    found.sort();
    assert_eq!(found, [r#"["edge","metal",null]"#, r#"["prod","nodes",null]"#]);

    let mut cockpit = clusters.rollcage(BRISK).in_terminal();
    cockpit.answer("context prod", ":ctx down\r").await;
    cockpit.close("Could not switch to down").await;
    cockpit.press(":ctx slow\r");
    cockpit.answer("switching to slow", "\x1b").await;
    cockpit.answer("context prod", ":ctx\r").await;
    for words in ["2/2 outdated", "1 machine current", "cannot be read", "reading…"] {
        cockpit.see(words).await;
    }
    cockpit.press("kk\r");
    cockpit.see("context edge").await;
    cockpit.answer("edge-1", ":ctx pro\r").await;
    cockpit.answer("Press n to review a roll of 2", "n").await;
    cockpit.answer("y start", "y").await;
    cockpit.answer("Press n to launch", ":ctx edge\r").await;
    cockpit.see("You drive a roll here").await;
    run("status --contexts prod").await.expect(0, &["running at 0/2, driver drives"]);
    assert!(cockpit.screen().contains("context prod") && clusters.edge.writes().is_empty());
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_settings_of_one_cluster_reach_no_other_and_are_not_missed_in_silence() {
    let clusters = Clusters::start().await;
    let run = async |arguments: &str| clusters.rollcage(arguments).run().await;
    let home = clusters.prod.home.path();

    // An entry is found by its kubeconfig, and does not inherit another cluster's context.
    let file = clusters.edge.plane.kubeconfig("driver").display().to_string();
    let probed = home.join("probed");
    let groups = format!(
        "{{metal: {{selector: kubernetes.io/os=linux, goal: {{probe: [sh, -c, 'echo $ROLLCAGE_CONTEXT $ROLLCAGE_KUBECONFIG >{}']}}}}}}",
        probed.display()
    );
    clusters.set(&format!(
        "context: prod\nclusters: {{far: {{kubeconfig: {file}, groups: {groups}}}}}"
    ));
    for flags in ["--context far".to_owned(), format!("--kubeconfig {file}")] {
        run(&format!("status {flags}")).await.expect(0, &["metal"]);
        assert_eq!(fs::read_to_string(&probed).unwrap(), format!("lab {file}\n"));
        fs::remove_file(&probed).unwrap();
    }

    // A top-level label group runs its probe only in the context that the command is about.
    clusters.set(&format!("groups: {groups}"));
    run("status --contexts edge").await.expect(0, &["1/1 unknown"]);
    assert!(!probed.exists());

    clusters.set("clusters: {lab.example.com: {context: prdo, twoPerson: true}}");
    run("roll --yes").await.refused(2, &["`clusters.lab.example.com` is for another context"]);
    clusters.set("clusters: {prdo: {twoPerson: true}}");
    run("roll --yes").await.refused(2, &["`prdo`, which is no context"]);
    clusters.set("clusters: {a: {context: prod}, prod: {}}");
    run("roll --yes")
        .await
        .refused(2, &["`clusters.a` and `clusters.prod` are for the same context"]);
    assert_eq!(clusters.prod.writes(), [""; 0]);

    // The driver may read no other namespace than `rollcage`.
    clusters.set("context: edge\nclusters: {main: {context: prod}, edge: {stateNamespace: other}}");
    let asked = run("status --state-namespace other --contexts main -o json").await;
    assert_eq!(asked.expect(0, &[]).json()["roll"], Value::Null);

    // A cluster that the plan does not reach by the current context does not get that context's entry.
    clusters.set("clusters: {prod: {name: only-prod}}");
    let step = "{type: Command, run: [sh, -c, 'echo name=$ROLLCAGE_CLUSTER >>said']}";
    fs::write(
        home.join("plan.yaml"),
        format!("{{name: p, clusters: {{a: {{}}, b: {{context: prod}}}}, steps: [{step}]}}"),
    )
    .unwrap();
    run(&format!("plan run {}/plan.yaml --yes", home.display())).await.expect(0, &[]);
    assert_eq!(fs::read_to_string(home.join("said")).unwrap(), "name=a\nname=only-prod\n");
}
