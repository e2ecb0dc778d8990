//! Cases in which a step must not trust what ARM reports.

use serde_json::{Value, json};

use super::Bare;
use crate::lab::{
    Backend,
    arm::{Reply, SUBSCRIPTION, merge},
};

const RETRY: &str = "run --yes --retry";

/// Three machines in `nodes`, and that set as a template would declare it.
async fn deployed() -> (Bare, Value) {
    let bare = Bare::deployment().await;
    bare.arm.state().grow("nodes", 3, "Succeeded");
    let mut set = bare.arm.state().set("nodes").resource.clone();
    merge(
        &mut set,
        &json!({"type": "Microsoft.Compute/virtualMachineScaleSets", "sku": {"capacity": 3}}),
    );
    (bare, set)
}

fn set_id(name: &str) -> String {
    format!(
        "/subscriptions/{SUBSCRIPTION}/resourceGroups/Lab-RG/providers/Microsoft.Compute/virtualMachineScaleSets/{name}"
    )
}

fn write_template(bare: &Bare, resource: &Value) {
    bare.project.write("workers.json", &json!({"resources": [resource]}).to_string());
}

fn answer_what_if(bare: &Bare, properties: Value) {
    bare.arm.script(move |call| match call.path.ends_with("/whatif") {
        true => Reply::Json(json!({"status": "Succeeded", "properties": properties})),
        false => Reply::Pass,
    });
}

#[tokio::test]
async fn what_a_nested_deployment_hides_from_what_if_passes_no_guard_and_no_budget() {
    let (bare, mut set) = deployed().await;
    set["sku"]["capacity"] = 1.into();
    let parameters = json!({"subnet": {"value": "[reference('network').outputs.id.value]"}});
    let properties = json!({"parameters": parameters, "template": {"resources": [set]}});
    let nested = json!({"type": "Microsoft.Resources/deployments", "name": "module", "properties": properties});
    write_template(&bare, &nested);
    let refusal = ["1 change that cannot be counted", "reference()", "--allow-disruption=nodes"];
    bare.plan(RETRY).run().await.expect(2, &refusal);
    let accepted = bare.plan(&format!("{RETRY} --allow-disruption=nodes")).run().await;
    accepted.expect(1, &["over the change budget", "nodes has a change that cannot be counted"]);

    let diagnostic = json!({"level": "Warning", "code": "NestedDeploymentShortCircuited", "message": "Skipped.", "target": "module"});
    answer_what_if(&bare, json!({"changes": [], "diagnostics": [diagnostic]}));
    bare.plan(RETRY)
        .run()
        .await
        .expect(1, &["NestedDeploymentShortCircuited", "over the change budget"]);
    assert_eq!(bare.arm.writes(), [""; 0]);
}

#[tokio::test]
async fn an_ignored_set_is_in_doubt_only_if_a_declared_one_is_missing_from_what_if() {
    let (bare, set) = deployed().await;
    let id = set_id("nodes");
    let mut nested = json!({"type": "Microsoft.Resources/deployments", "name": "module", "properties": {"template": {"resources": [set]}}});
    write_template(&bare, &nested);
    let other = json!({"resourceId": set_id("untagged"), "changeType": "Ignore"});
    answer_what_if(&bare, json!({"changes": [other]}));
    bare.plan(RETRY).run().await.expect(2, &["--allow-disruption=untagged"]);

    nested["resourceGroup"] = "elsewhere".into();
    write_template(&bare, &nested);
    answer_what_if(&bare, json!({"changes": []}));
    bare.plan(RETRY).run().await.expect(2, &["--allow-disruption=module"]);
    assert_eq!(bare.arm.writes(), [""; 0]);

    answer_what_if(
        &bare,
        json!({"changes": [other, {"resourceId": id, "changeType": "NoChange"}]}),
    );
    bare.plan(RETRY).run().await.expect(0, &["deployment fleet is applied"]);
}

#[tokio::test]
async fn a_template_shrinks_or_upgrades_no_set_or_pool_unasked() {
    let (bare, mut set) = deployed().await;
    set["sku"]["capacity"] = "[reference('size').outputs.count.value]".into();
    write_template(&bare, &set);
    bare.plan(RETRY).run().await.expect(2, &["from 3 machines to a number that is not known yet"]);

    let cluster = format!(
        "/subscriptions/{SUBSCRIPTION}/resourceGroups/Lab-RG/providers/Microsoft.ContainerService/managedClusters/aks"
    );
    let pools = json!({"path": "properties.agentPoolProfiles", "children": [{"path": "0", "children": [{"path": "count", "before": 5, "after": 2}]}]});
    let version =
        json!({"path": "properties.orchestratorVersion", "before": "1.33", "after": "1.34"});
    let changes = json!([
        {"resourceId": cluster, "changeType": "Modify", "delta": [pools]},
        {"resourceId": format!("{cluster}/agentPools/user"), "changeType": "Modify", "delta": [version]},
    ]);
    answer_what_if(&bare, json!({"changes": changes}));
    let refusal = ["aks: the template shrinks it from 5 machines to 2", "--allow-disruption=user"];
    bare.plan(RETRY).run().await.expect(2, &refusal);
    assert_eq!(bare.arm.writes(), [""; 0]);
}

#[tokio::test]
async fn a_new_model_is_not_sent_to_a_set_that_azure_or_aks_upgrades_by_itself() {
    let automatic = json!({"properties": {"upgradePolicy": {"mode": "Automatic"}}});
    let (bare, mut set) = deployed().await;
    let refusal = ["the upgrade policy Automatic", "--allow-managed"];
    merge(&mut set, &automatic);
    write_template(&bare, &set);
    bare.plan(RETRY).run().await.expect(2, &refusal);
    bare.arm.state().set("nodes").patch(&automatic);
    set["sku"]["name"] = "Standard_A2_v2".into();
    write_template(&bare, &set);
    bare.plan(RETRY).run().await.expect(2, &refusal);
    let id = set_id("nodes");
    for change in [
        json!({"resourceId": id, "changeType": "Modify", "delta": [{"path": "zones", "before": ["1"], "after": ["1", "2"]}]}),
        json!({"resourceId": format!("{id}/extensions/agent"), "changeType": "Create"}),
    ] {
        answer_what_if(&bare, json!({"changes": [change]}));
        bare.plan(RETRY).run().await.expect(2, &refusal);
    }
    assert_eq!(bare.arm.writes(), [""; 0]);

    let bare = Bare::scale_set().await;
    bare.project.edit("plan.yaml", "Uniform", "Flexible");
    bare.project.edit("plan.yaml", "capacity: 2", "capacity: 2\n    externalReplicas: true");
    bare.plan(RETRY).run().await.expect(0, &["batch is created"]);
    bare.arm.state().set("batch").patch(&automatic);
    let rotated = |flags: &str| bare.plan(&format!("{RETRY} {flags}")).env("JOIN_SCRIPT", "new");
    rotated("").run().await.expect(2, &refusal);
    let plan = bare.project.read("plan.yaml");
    bare.project.edit("plan.yaml", "zones: [", "zones: [\"2\", ");
    bare.plan(RETRY).run().await.expect(2, &refusal);
    bare.project.write("plan.yaml", &plan);
    assert_eq!(bare.arm.writes(), ["PUT batch"]);
    rotated("--allow-managed").run().await.expect(0, &["batch is patched"]);

    bare.arm.state().set("batch").patch(&json!({"tags": {"aks-managed-poolName": "batch"}}));
    bare.plan(RETRY).run().await.expect(2, &["belongs to the AKS pool batch"]);
}

#[tokio::test]
async fn a_404_just_after_the_submission_is_waited_out_and_a_string_may_span_lines() {
    let bare = Bare::deployment().await;
    bare.project.edit("workers.json", r#""web""#, "\"[concat('w',\r\n  'eb')]\"");
    bare.project.write("workers.json", &format!("\u{feff}{}", bare.project.read("workers.json")));
    let (mut is_submitted, mut seen) = (false, Vec::new());
    bare.arm.script(move |call| {
        is_submitted |= call.method == "PUT";
        let is_first_read = is_submitted && call.method == "GET" && !seen.contains(&call.path);
        let is_new = ["/fleet", "/nodes"].iter().any(|end| call.path.ends_with(end));
        if is_first_read && is_new {
            seen.push(call.path.clone());
            return Reply::Error(404, "NotFound", "Not yet.".to_owned());
        }
        Reply::Pass
    });
    bare.plan("run --yes").run().await.expect(0, &["deployment fleet is applied"]);
    assert_eq!(bare.arm.writes(), ["PUT fleet"]);
    assert_eq!(bare.arm.state().set("nodes").resource["tags"]["team"], "[concat('w',\n  'eb')]");
}

#[tokio::test]
async fn a_409_that_never_passes_is_an_error_in_azures_words() {
    let bare = Bare::scale_set().await;
    bare.arm.script(|call| match call.is_write() {
        true => Reply::Error(409, "PropertyChangeNotAllowed", "It cannot be changed.".to_owned()),
        false => Reply::Pass,
    });
    bare.plan("run --yes").run().await.expect(1, &["failed execution", "It cannot be changed."]);
    assert_eq!(bare.arm.writes().len(), 1);
}
