//! Terraform applies that would remove or reimage machines without a roll.

use serde_json::{Value, json};

use super::{Bench, scripted};
use crate::lab::eventually;

fn save(bench: &Bench, kind: &str, before: Value, after: Value, provider: Value) {
    let change = json!({"actions": ["update"], "before": before, "after": after});
    let resource =
        json!({"address": format!("{kind}.nodes[\"a\"]"), "type": kind, "change": change});
    let configuration = json!({"provider_config": {"azurerm": {"expressions": provider}}});
    let plan = json!({"format_version": "1.2", "resource_changes": [resource], "configuration": configuration});
    bench.project.write("saved.json", &plan.to_string());
}

#[tokio::test]
async fn a_new_image_is_refused_until_the_provider_leaves_the_machines_to_the_roll() {
    let bench = scripted();
    let set =
        |image: &str| json!({"instances": 3, "upgrade_mode": "Manual", "source_image_id": image});
    let save = |features: Value| {
        let kind = "azurerm_linux_virtual_machine_scale_set";
        save(&bench, kind, set("old"), set("new"), json!({"features": [features]}))
    };
    let address = r#"azurerm_linux_virtual_machine_scale_set.nodes["a"]"#;
    bench.project.write("go", "complete\n");
    save(json!({}));
    let refusal = [
        "source_image_id: old → new",
        "reimage every machine",
        "roll_instances_when_required = false",
        &format!("--allow-disruption='{address}'"),
    ];
    let refused = bench.plan("run --yes").run().await.expect(2, &refusal);
    assert!(!refused.stdout.contains("Infra is Ready"));
    bench.plan("run --yes --retry --allow-disruption=other").run().await.expect(2, &refusal);

    let accepted = bench.plan(&format!("run --yes --retry --allow-disruption={address}"));
    accepted.run().await.expect(0, &["--allow-disruption accepts this", "1 changed"]);

    bench.plan("reset --all").run().await.expect(0, &[]);
    save(
        json!({"virtual_machine_scale_set": [{"roll_instances_when_required": {"constant_value": false}}]}),
    );
    let safe = bench.plan("run --yes").run().await.expect(0, &["1 changed"]);
    assert!(!safe.stdout.contains("disruption"), "{safe:?}");
}

#[tokio::test]
async fn a_group_that_grew_during_the_question_is_not_shrunk_by_the_plan_from_before() {
    let bench = scripted();
    let save = |has: u32| {
        let [before, after] = [has, 4].map(|size| json!({"desired_capacity": size}));
        save(&bench, "aws_autoscaling_group", before, after, Value::Null)
    };
    save(3);
    let mut plan = bench.plan("run --yes -i").in_terminal();
    plan.see("[y]es").await;
    save(6);
    plan.press("y\n");
    let has_begun = || bench.project.0.join("begun").exists();
    eventually("it refuses, or applies", async || {
        has_begun() || plan.bytes().contains("from 6 machines to 4")
    })
    .await;
    assert!(!has_begun());
    assert_eq!(plan.exit_code().await, 2);
}
