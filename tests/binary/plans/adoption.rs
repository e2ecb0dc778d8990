//! Tests on the real API server that a field which is removed from a manifest is also removed from
//! the cluster.

use std::process::Command;

use serde_json::{Value, json};

use super::{ADDONS, plan};
use crate::lab::{Arm, Lab, project::Project};

const SECRET: &str = "api/v1/namespaces/default/secrets/keys";
const DEPLOYMENT: &str = "apis/apps/v1/namespaces/default/deployments/web";

fn kubectl(lab: &Lab<Arm>, project: &Project, arguments: &str) {
    let mut kubectl = Command::new("kubectl");
    kubectl.args(arguments.split(' ')).current_dir(&project.0).env("HOME", lab.home.path());
    let output = kubectl.env("KUBECONFIG", lab.plane.kubeconfig("admin")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn secret(name: &str, texts: Value) -> String {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": texts})
        .to_string()
}

fn deployment(container: Value) -> String {
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let spec = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}).to_string()
}

fn definition(field: &str) -> String {
    let schema = json!({"type": "object", "properties": {field: {"type": "integer"}, "size": {"type": "integer"}}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    let spec = json!({"group": "example.com", "scope": "Cluster", "names": {"kind": "Widget", "plural": "widgets"}, "versions": [version]});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "widgets.example.com"}, "spec": spec}).to_string()
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn what_kubectl_applied_is_adopted_as_shown_and_what_others_set_is_kept() {
    let lab = Lab::<Arm>::start().await;
    let project = Project::new(lab.home.path(), &[("plan.yaml", ADDONS)]);
    let variable = |name: &str| json!({"name": name, "value": "1"});
    let container = json!({"name": "c", "image": "v1", "args": ["-v"], "env": [variable("A"), variable("GONE")], "ports": [{"containerPort": 80}]});
    project.write("addons/web.json", &deployment(container));
    kubectl(&lab, &project, "apply -f addons/web.json");
    // Apply the Secret in the way that the first release did.
    project.write("addons/keys.json", &secret("keys", json!({"a": "1", "b": "2", "revoked": "3"})));
    kubectl(&lab, &project, "apply --server-side --field-manager=rollcage -f addons/keys.json");
    kubectl(&lab, &project, "label deployment web team=shop");
    kubectl(&lab, &project, "set env deployment/web THEIRS=1");

    let mut container =
        json!({"name": "c", "image": "v2", "env": [{"name": "THEIRS", "value": "2"}]});
    project.write("addons/web.json", &deployment(container.clone()));
    plan(&lab, &project, "run --yes").run().await.expect(1, &["kubectl-set", "forceConflicts"]);

    (container["env"], container["ports"]) =
        (json!([variable("A")]), json!([{"containerPort": 80}]));
    project.write("addons/web.json", &deployment(container));
    project.write("addons/keys.json", &secret("keys", json!({"a": "1", "b": "2"})));
    let found = lab.kube.get(DEPLOYMENT).await["metadata"]["managedFields"].to_string();
    let shown = ["image: v1 → v2", "args[0] is removed", "GONE", "data.revoked is removed"];
    let asked =
        plan(&lab, &project, "run --yes --retry -i").input("n\n").run().await.expect(3, &shown);
    for unchanged in ["imagePullPolicy", "protocol", "strategy", "team"] {
        assert!(!asked.stdout.contains(unchanged), "{}", asked.stdout);
    }
    assert!(found.contains("kubectl-client-side-apply"));
    assert!(lab.kube.get(DEPLOYMENT).await["metadata"].to_string().contains("client-side-apply"));

    plan(&lab, &project, "run --yes").run().await.expect(0, &["2 changed"]);
    let live = lab.kube.get(DEPLOYMENT).await;
    let container = &live["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(
        json!([
            container["image"],
            container["args"],
            container["env"],
            live["metadata"]["labels"]
        ]),
        json!(["v2", null, [variable("A"), variable("THEIRS")], {"team": "shop"}])
    );
    assert_eq!(lab.kube.get(SECRET).await["data"], json!({"a": "MQ==", "b": "Mg=="}));

    project.write("addons/keys.json", &secret("keys", json!({"a": "1"})));
    plan(&lab, &project, "run --yes").run().await.expect(0, &["data.b is removed", "1 changed"]);
    assert_eq!(lab.kube.get(SECRET).await["data"], json!({"a": "MQ=="}));
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_definition_and_its_object_gain_a_field_together() {
    let lab = Lab::<Arm>::start().await;
    let project = Project::new(lab.home.path(), &[("plan.yaml", ADDONS)]);
    // The API server takes a moment to use a new schema. That race does not show every time, so
    // repeat the test.
    for round in 0..8 {
        let field = format!("field{round}");
        let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}, &field: 1});
        project.write("addons/definition.json", &definition(&field));
        project.write("addons/widget.json", &widget.to_string());
        plan(&lab, &project, "run --yes").run().await.expect(0, &[]);
        assert_eq!(lab.kube.get("apis/example.com/v1/widgets/w").await[&field], 1);
    }
}
