//! Tests each disruption rule, together with a similar change that harms no machine.

use serde_json::{Value, json};

use super::find;

const SET: &str = "azurerm_linux_virtual_machine_scale_set";
const GROUP: &str = "aws_autoscaling_group";
const NODE_GROUP: &str = "aws_eks_node_group";
const POOL: &str = "azurerm_kubernetes_cluster_node_pool";
const CLUSTER: &str = "azurerm_kubernetes_cluster";

/// Builds a Terraform plan that updates one resource. In `changes`, "?" means a value that is not
/// known yet.
fn update(kind: &str, before: Value, changes: Value) -> Value {
    let (mut after, mut unknown) = (before.clone(), json!({}));
    for (key, value) in changes.as_object().unwrap() {
        match value == "?" {
            true => (after[key], unknown[key]) = (Value::Null, true.into()),
            false => after[key] = value.clone(),
        }
    }
    let change =
        json!({"actions": ["update"], "before": before, "after": after, "after_unknown": unknown});
    let resource =
        json!({"address": "it", "mode": "managed", "type": kind, "name": "it", "change": change});
    json!({"resource_changes": [resource]})
}

fn said(plan: &Value) -> String {
    find(plan).iter().map(|each| format!("{}. {}. ", each.effect, each.remedy)).collect()
}

/// Each case gives the changes and the expected words. An empty string means no disruption.
#[track_caller]
fn assert_each(kind: &str, before: &Value, cases: &[(Value, &str)]) {
    for (changes, words) in cases {
        let said = said(&update(kind, before.clone(), changes.clone()));
        assert!(said.contains(words) && said.is_empty() == words.is_empty(), "{changes}: {said}");
    }
}

#[test]
fn a_scale_set_is_rolled_by_its_provider_or_its_policy_or_shrunk() {
    let mut set = json!({"instances": 3, "upgrade_mode": "Manual", "sku": "D4", "user_data": "", "network_interface": [1], "tags": {}});
    assert_each(
        SET,
        &set,
        &[
            (json!({"sku": "D8"}), "roll_instances_when_required = false"),
            (json!({"custom_data": "?"}), "a change of custom_data"),
            (json!({"instances": 2}), "from 3 machines to 2"),
            (json!({"instances": "?"}), "not known yet"),
            (json!({"upgrade_mode": "Rolling"}), "upgrade policy Rolling"),
            (json!({"instances": 4, "user_data": null, "network_interface": [2]}), ""),
        ],
    );
    let flexible = "azurerm_orchestrated_virtual_machine_scale_set";
    assert_each(flexible, &set, &[(json!({"custom_data": "new"}), "")]);
    set["upgrade_mode"] = "Automatic".into();
    let cases = [
        (json!({"network_interface": [2]}), "upgrade_mode = \"Manual\""),
        (json!({"instances": 4, "tags": {"a": "b"}}), ""),
    ];
    [SET, flexible].iter().for_each(|kind| assert_each(kind, &set, &cases));
    set["instances"] = 0.into();
    assert_each(SET, &set, &[(json!({"sku": "D8"}), "")]);

    let sku = |name: &str, capacity: u32| json!({"sku": [{"name": name, "capacity": capacity}]});
    let legacy = json!({"upgrade_policy_mode": "Automatic", "sku": sku("D4", 3)["sku"]});
    let cases =
        [(sku("D4", 2), "sku[0].capacity"), (sku("D8", 3), "Automatic"), (sku("D4", 4), "")];
    assert_each("azurerm_virtual_machine_scale_set", &legacy, &cases);
}

#[test]
fn only_the_sets_own_provider_can_turn_its_rolling_off() {
    let mut plan = update(SET, json!({"instances": 3, "sku": "D4"}), json!({"sku": "D8"}));
    plan["resource_changes"][0]["module_address"] = r#"module.a["x.y"].module.b[0]"#.into();
    let features = |value: Value| json!({"expressions": {"features": [{"virtual_machine_scale_set": [{"roll_instances_when_required": value}]}]}});
    let providers = json!({
        "azurerm": features(json!({"constant_value": false})),
        "azurerm.on": features(json!({"constant_value": true})),
        "azurerm.variable": features(json!({"references": ["var.roll"]})),
    });
    for (key, is_safe) in [("azurerm", true), ("azurerm.on", false), ("azurerm.variable", false)] {
        let resources =
            json!([{"mode": "managed", "type": SET, "name": "it", "provider_config_key": key}]);
        let root = json!({"module_calls": {"a": {"module": {"module_calls": {"b": {"module": {"resources": resources}}}}}}});
        plan["configuration"] = json!({"provider_config": providers, "root_module": root});
        assert_eq!(find(&plan).is_empty(), is_safe, "{key}");
    }
}

#[test]
fn an_auto_scaling_group_is_refreshed_shrunk_or_moved() {
    let mut group = json!({"desired_capacity": 3, "max_size": 9, "launch_template": [{"version": "1"}], "vpc_zone_identifier": ["a", "b"], "max_instance_lifetime": 0, "instance_refresh": []});
    let template = json!({"launch_template": [{"version": "2"}]});
    assert_each(
        GROUP,
        &group,
        &[
            (template.clone(), ""),
            (json!({"desired_capacity": 2}), "add it to `ignore_changes`"),
            (json!({"max_size": 2}), "max_size shrinks it from 3 machines to 2"),
            (json!({"max_size": 3, "vpc_zone_identifier": ["b", "a", "c"]}), ""),
            (json!({"vpc_zone_identifier": ["a"]}), "leaves vpc_zone_identifier"),
            (json!({"vpc_zone_identifier": "?"}), "not known yet"),
            (json!({"max_instance_lifetime": 86400}), "older than 86400 s"),
        ],
    );
    group["instance_refresh"] = json!([{"strategy": "Rolling", "triggers": ["tag"]}]);
    assert_each(
        GROUP,
        &group,
        &[
            (template, "Remove the `instance_refresh` block"),
            (json!({"tag": [{"key": "a"}]}), "a change of tag starts an Instance Refresh"),
            (json!({"health_check_grace_period": 300}), ""),
            (json!({"launch_template": "?", "instance_refresh": []}), ""),
        ],
    );
}

#[test]
fn an_eks_node_group_is_updated_or_shrunk() {
    let scaling = |desired: u32| json!([{"desired_size": desired, "max_size": 9}]);
    let group = json!({"scaling_config": scaling(3), "version": "1.33"});
    assert_each(
        NODE_GROUP,
        &group,
        &[
            (json!({"version": "1.34"}), "makes EKS replace every machine"),
            (json!({"release_version": "?"}), "release_version"),
            (json!({"scaling_config": scaling(2)}), "scaling_config[0].desired_size"),
            (json!({"scaling_config": "?"}), "not known yet"),
            (json!({"scaling_config": scaling(4), "labels": {"a": "b"}}), ""),
        ],
    );
}

#[test]
fn an_eks_cluster_is_never_replaced_and_is_upgraded_only_outside_auto_mode() {
    let cluster = |is_auto| json!({"version": "1.33", "compute_config": [{"enabled": is_auto}]});
    let upgrade = json!({"version": "1.34"});
    assert_each("aws_eks_cluster", &cluster(false), &[(upgrade.clone(), ""), (cluster(true), "")]);
    let cases = [(upgrade, "Auto Mode"), (cluster(false), "compute_config[0].enabled")];
    assert_each("aws_eks_cluster", &cluster(true), &cases);
    let mut plan = update("aws_eks_cluster", cluster(false), json!({}));
    plan["resource_changes"][0]["change"]["actions"] = json!(["delete", "create"]);
    assert!(said(&plan).contains("it is replaced"));
}

#[test]
fn an_aks_pool_is_upgraded_cycled_or_shrunk_also_inside_its_cluster() {
    let pool = json!({"node_count": 3, "min_count": 1, "max_count": 5, "vm_size": "D4", "orchestrator_version": "1.33"});
    let cases = [
        (json!({"orchestrator_version": "1.34"}), "upgrade with an AKSPool step"),
        (json!({"vm_size": "D8"}), "delete the pool and create it again"),
        (json!({"node_count": 2}), "from 3 machines to 2"),
        (json!({"max_count": 2}), "max_count shrinks it"),
        (json!({"min_count": 2, "max_count": 6}), ""),
        (json!({"min_count": 0, "max_count": 0}), ""),
    ];
    assert_each(POOL, &pool, &cases);
    let cluster = json!({"default_node_pool": [pool], "kubernetes_version": "1.33", "network_profile": [{"network_policy": ""}]});
    let inside = cases.map(|(changes, words)| {
        let after =
            update(POOL, pool.clone(), changes)["resource_changes"][0]["change"]["after"].take();
        (json!({"default_node_pool": [after]}), words)
    });
    assert_each(CLUSTER, &cluster, &inside);
    assert_each(
        CLUSTER,
        &cluster,
        &[
            (json!({"network_profile": [{"network_policy": "azure"}]}), "reimage every pool"),
            (json!({"http_proxy_config": [{"http_proxy": "p"}]}), "reimage every pool"),
            (json!({"node_os_upgrade_channel": "NodeImage"}), "reimage every pool"),
            (json!({"kubernetes_version": "1.34"}), ""),
        ],
    );
}

#[test]
fn a_single_machine_counts_only_if_it_is_tagged_as_a_node_and_a_stack_only_with_a_policy() {
    let node = json!({"tags": {"kubernetes.io/cluster/prod": "owned"}});
    assert_each("aws_instance", &node, &[(json!({"instance_type": "big"}), "stop the machine")]);
    assert_each("aws_instance", &json!({}), &[(json!({"instance_type": "big"}), "")]);
    let node = json!({"tags": {"KubernetesCluster": "prod"}});
    assert_each("azurerm_linux_virtual_machine", &node, &[(json!({"size": "D8"}), "restarts")]);
    for (template, words) in
        [("AutoScalingRollingUpdate: {}", "UpdatePolicy"), ("Resources: {}", "")]
    {
        let stack = json!({"template_body": template});
        assert_each(
            "aws_cloudformation_stack",
            &stack,
            &[(json!({"parameters": {"a": 1}}), words)],
        );
    }
}

#[test]
fn a_group_is_deleted_or_replaced_only_when_it_is_empty() {
    for (kind, size) in [(SET, "instances"), (GROUP, "desired_capacity"), (POOL, "node_count")] {
        for (actions, machines, words) in [
            (json!(["delete"]), 1, "it is deleted"),
            (json!(["create", "delete"]), 1, "it is replaced"),
            (json!(["delete"]), 0, ""),
            (json!(["forget"]), 1, ""),
        ] {
            let mut plan = update(kind, json!({size: machines}), json!({}));
            plan["resource_changes"][0]["change"]["actions"] = actions;
            let said = said(&plan);
            assert!(said.contains(words) && said.is_empty() == words.is_empty(), "{plan}: {said}");
        }
    }
}
