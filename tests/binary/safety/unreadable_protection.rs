//! If rollcage cannot read whether a machine is protected or managed by another tool, it leaves
//! that machine alone.

use serde_json::json;
use tempfile::TempDir;

use super::{NOTHING, terminations};
use crate::lab::{
    Arm, BRISK, Backend, Cloud, Reply,
    arm::{self, SUBSCRIPTION},
};

#[tokio::test]
async fn a_flexible_set_whose_member_list_is_denied_is_rolled_only_with_include_protected() {
    let home = TempDir::new().unwrap();
    let cloud = Arm::start(home.path()).await;
    let flexible = json!({"properties": {"orchestrationMode": "Flexible", "upgradePolicy": null}});
    cloud.add_set("flex", 1, flexible);
    cloud.state().set("flex").vms[0].protected = true;
    cloud.outdate().await;
    cloud.script(|call| match call.path.ends_with("/flex/virtualmachines") {
        true => arm::Reply::Error(403, "AuthorizationFailed", "No right to list.".to_owned()),
        false => arm::Reply::Pass,
    });
    let roll = async |flags: &str| {
        let command =
            format!("roll --yes --cloudonly --subscription={SUBSCRIPTION} {BRISK} {flags}");
        cloud.rollcage(home.path(), &command).run().await
    };

    let left = roll("").await;
    assert_eq!(cloud.writes(), NOTHING, "{left:?}");
    left.expect(3, &["--include-protected"]);
    roll("--include-protected").await.expect(0, &[]);
    cloud.assert_every_machine_replaced_once();
}

async fn assert_rolled_only_with_allow_managed(status: u16, code: &'static str) {
    let home = TempDir::new().unwrap();
    let cloud = Cloud::start(home.path()).await;
    cloud.add_group("nodes", "node", 1, &[]).await;
    cloud.publish().await;
    cloud.script(move |call| match call.action() {
        "DescribeInstanceRefreshes" => Reply::Error(status, code),
        _ => Reply::Pass,
    });
    let roll = async |flags: &str| {
        let command = format!("roll --yes --cloudonly --region=eu-west-1 {BRISK} {flags}");
        cloud.rollcage(home.path(), &command).run().await
    };

    let left = roll("--validation-timeout=3s").await;
    assert_eq!(cloud.writes(), NOTHING, "{left:?}");
    left.expect(3, &["--allow-managed"]);
    roll("--validation-timeout=1m --allow-managed").await.expect(0, &[]);
    assert_eq!(terminations(&*cloud).len(), 1);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_group_whose_instance_refreshes_are_denied_is_rolled_only_with_allow_managed() {
    assert_rolled_only_with_allow_managed(403, "AccessDenied").await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_group_whose_instance_refreshes_are_throttled_is_rolled_only_with_allow_managed() {
    assert_rolled_only_with_allow_managed(400, "Throttling").await;
}
