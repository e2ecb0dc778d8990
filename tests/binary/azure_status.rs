//! Azure's logins, discovery and statuses. These need no cluster.

use std::{fs, os::unix::fs::PermissionsExt, sync::Arc};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::lab::{
    Arm, BRISK, Backend, CLUSTER, Rollcage,
    arm::{Reply, SUBSCRIPTION, TOKEN},
    eventually,
    project::Project,
    quiet_spell,
};

struct Account(Arc<Arm>, TempDir);

impl Account {
    async fn new() -> Self {
        let home = TempDir::new().unwrap();
        Self(Arm::start(home.path()).await, home)
    }

    fn rollcage(&self, arguments: &str) -> Rollcage {
        self.0
            .rollcage(self.1.path(), &format!("{arguments} --cloudonly"))
            .env("AZURE_SUBSCRIPTION_ID", SUBSCRIPTION)
    }

    async fn groups(&self) -> Value {
        self.rollcage("status -o json").run().await.json()["groups"].clone()
    }
}

#[tokio::test]
async fn field_case_24_status_is_per_instance_and_never_guessed() {
    let account = Account::new().await;
    account.0.add_set("nodes", 3, json!({}));
    for (applied, expected) in [(Some(0), "NeedsUpdate"), (None, "Unknown")] {
        account.0.state().set("nodes").vms[1..].iter_mut().for_each(|vm| vm.model = applied);
        let group = &account.groups().await[0];
        let statuses: Vec<_> =
            group["instances"].as_array().unwrap().iter().map(|each| &each["status"]).collect();
        assert_eq!(
            (statuses, &group["status"]),
            (vec![&json!("UpToDate"), &json!(expected), &json!(expected)], &json!(expected))
        );
    }
    account
        .rollcage("roll --yes")
        .run()
        .await
        .expect(3, &["does not say whether the latest model is applied"]);
    assert_eq!(account.0.writes(), [""; 0]);
}

#[tokio::test]
async fn a_new_image_behind_latest_outdates_machines_that_azure_calls_current() {
    let account = Account::new().await;
    let latest = json!({"storageProfile": {"imageReference": {"version": "latest"}}});
    account.0.add_set("nodes", 1, json!({"properties": {"virtualMachineProfile": latest}}));
    assert_eq!(account.groups().await[0]["status"], "UpToDate");
    account.0.outdate().await;
    assert_eq!(
        account.groups().await[0]["instances"][0]["reason"],
        "image server 24.04.1 -> server 24.04.2"
    );
    let denied = || Reply::Error(403, "AuthorizationFailed", "No.".to_owned());
    account
        .0
        .script(move |call| if call.path.ends_with("/versions") { denied() } else { Reply::Pass });
    assert_eq!(account.groups().await[0]["status"], "Unknown");
}

#[tokio::test]
async fn what_belongs_to_others_is_hidden_or_named_and_left() {
    let account = Account::new().await;
    let arm = &account.0;
    let capz = format!("sigs.k8s.io_cluster-api-provider-azure_cluster_{CLUSTER}");
    arm.add_set("capz", 1, json!({"tags": {"KubernetesCluster": null, capz: "owned"}}));
    arm.add_set("rolling", 1, json!({"properties": {"upgradePolicy": {"mode": "rolling"}}}));
    arm.add_set("patched", 1, json!({"properties": {"upgradePolicy": {"automaticOSUpgradePolicy": {"enableAutomaticOSUpgrade": true}}}}));
    arm.add_set(
        "external",
        1,
        json!({"tags": {"cluster.x-k8s.io_replicas-managed-by": "autoscaler"}}),
    );
    arm.add_set("guarded", 1, json!({}));
    arm.add_set("flex", 1, json!({"properties": {"orchestrationMode": "Flexible"}}));
    arm.add_set("theirs", 1, json!({"tags": {"KubernetesCluster": "other"}}));
    arm.outdate().await;
    ["guarded", "flex"].iter().for_each(|name| arm.state().set(name).vms[0].protected = true);
    account
        .rollcage("status")
        .run()
        .await
        .refused(2, &["several clusters match", "other in Lab-RG"]);
    let left = [
        "capz_0 of capz is skipped: its group is managed by Cluster API",
        "rolling_0 of rolling is skipped: its group is managed by an upgrade policy that is not Manual",
        "patched_0 of patched is skipped: its group is managed by an upgrade policy",
        "external_0 of external is skipped: another controller sets its group's size",
        "guarded_0 of guarded is skipped: it is protected",
        "of flex is skipped: it is protected",
    ];
    let finished =
        account.rollcage(&format!("roll --yes --name={CLUSTER}")).run().await.expect(3, &left);
    assert!(!finished.stderr.contains("theirs"));
    assert_eq!(arm.writes(), [""; 0]);

    let reimage = format!(
        "roll --yes --name={CLUSTER} --ig=external --strategy=reimage --max-surge=1 {BRISK}"
    );
    account.rollcage(&reimage).run().await.expect(0, &["external_0 reimaged"]);
    assert!(
        arm.writes().iter().all(|write| write.starts_with("POST external/")),
        "{:?}",
        arm.writes()
    );
}

#[tokio::test]
async fn each_login_works_and_the_token_goes_to_one_origin() {
    let account = Account::new().await;
    let (arm, home) = (&account.0, account.1.path());
    arm.add_set("nodes", 1, json!({}));
    let status = || account.rollcage("status").env("RUST_LOG", "trace");
    fs::write(home.join("federated"), "secret-of-the-pod").unwrap();
    let token = json!({"accessToken": TOKEN, "expiresOn": "2099-01-01 00:00:00.000000", "expires_on": 4070908800_u64, "subscription": SUBSCRIPTION, "tenant": "t", "tokenType": "Bearer"});
    fs::write(home.join("az"), format!("#!/bin/sh\necho '{token}'\n")).unwrap();
    fs::set_permissions(home.join("az"), fs::Permissions::from_mode(0o700)).unwrap();
    let logins = [
        status(),
        status()
            .without("AZURE_CLIENT_SECRET")
            .env("AZURE_FEDERATED_TOKEN_FILE", home.join("federated").to_str().unwrap()),
        status()
            .without("AZURE_CLIENT")
            .without("AZURE_SUBSCRIPTION")
            .env("PATH", home.to_str().unwrap()),
    ];
    for login in logins {
        let finished = login.run().await.expect(0, &["nodes_0"]);
        assert!(!finished.stderr.contains("secret-of"), "{}", finished.stderr);
    }
    let scope = format!("{}/.default", arm.origin);
    assert_eq!(
        arm.state().logins,
        [format!("secret-of-azure for {scope}"), format!("secret-of-the-pod for {scope}")]
    );
    let wrong = account.rollcage("status").env("AZURE_CLIENT_SECRET", "hunter2").run().await;
    assert!(!wrong.stderr.contains("hunter2"));
    wrong.refused(1, &["login missing or expired", "AADSTS7000215"]);
    account
        .rollcage("status --azure-login=cli")
        .env("PATH", "/nowhere")
        .run()
        .await
        .refused(1, &["Azure CLI not installed", "az login"]);

    let elsewhere = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let link = format!("http://{}/page-2", elsewhere.local_addr().unwrap());
    arm.script(move |_| Reply::Json(json!({"value": [], "nextLink": link})));
    account.rollcage("status").run().await.refused(1, &["but rollcage sends its token only to"]);
    assert!(elsewhere.into_std().unwrap().accept().is_err(), "the link was followed");
}

#[tokio::test]
async fn a_group_shows_its_own_part_of_the_activity_log() {
    let account = Account::new().await;
    account.0.add_set("nodes", 1, json!({}));
    let mut cockpit = account.rollcage("--read-only").in_terminal();
    cockpit.answer("UpToDate", "\r").await;
    cockpit.see("! Failed: Restart: nodes_1, by autoscaler").await;
    assert!(!cockpit.screen().contains("other_1"));
}

#[tokio::test]
async fn the_cli_is_asked_for_a_token_of_the_clusters_subscription() {
    let account = Account::new().await;
    account.0.add_set("nodes", 1, json!({}));
    // Imitates the Azure CLI before version 2.54, which returns no `expires_on`.
    let answer = |token: &str| json!({"accessToken": token, "expiresOn": "2099-01-01 00:00:00.000000", "subscription": "default", "tenant": "t", "tokenType": "Bearer"});
    let (own, other) = (answer(TOKEN), answer("of-another-tenant"));
    let script = format!(
        "#!/bin/sh\ncase \"$*\" in *'--subscription {SUBSCRIPTION}'*) echo '{own}' ;; *) echo '{other}' ;; esac\n"
    );
    let project = Project::new(account.1.path(), &[]);
    project.write_program("az", &script);
    let status = account.rollcage("status --azure-login=cli");
    status.env("PATH", project.0.to_str().unwrap()).run().await.expect(0, &["nodes_0"]);
}

#[tokio::test]
async fn a_read_that_needs_the_role_on_the_subscription_says_so() {
    let account = Account::new().await;
    let latest = json!({"storageProfile": {"imageReference": {"version": "latest"}}});
    account.0.add_set("nodes", 1, json!({"properties": {"virtualMachineProfile": latest}}));
    account.0.script(|call| match call.path.contains("/resourcegroups/") {
        true => Reply::Pass,
        false => Reply::Error(403, "AuthorizationFailed", "No access over that scope.".to_owned()),
    });
    let status = account.rollcage("status --resource-group=Lab-RG").run().await;
    status.expect(0, &["Unknown", "needs the watcher role on the subscription"]);
}

#[tokio::test]
async fn a_pool_stays_a_pool_whatever_its_tags_and_its_profile_is_not_read_at_every_poll() {
    let account = Account::new().await;
    account.0.add_pool("user", 1);
    let tags = json!({"KubernetesCluster": CLUSTER, "kops.k8s.io_instancegroup": "nodes"});
    account.0.state().sets[0].patch(&json!({"tags": tags}));
    let group = &account.groups().await[0];
    assert_eq!(json!([group["name"], group["pool"]["version"]]), json!(["user", "1.33.5"]));

    account.0.state().calls.clear();
    let reads =
        |end: &str| account.0.state().calls.iter().filter(|it| it.path.ends_with(end)).count();
    let _cockpit = account.rollcage("--read-only --poll-interval=100ms").in_terminal();
    eventually("the fleet is read often", async || reads("/agentpools") >= 4).await;
    assert_eq!(reads("/upgradeprofiles/default"), 1);
}

#[tokio::test]
async fn a_terminate_notification_adds_its_time_to_the_limit_of_a_deletion() {
    let account = Account::new().await;
    let notification =
        json!({"terminateNotificationProfile": {"enable": true, "notBeforeTimeout": "PT5M"}});
    let profile = json!({"virtualMachineProfile": {"scheduledEventsProfile": notification}});
    account.0.add_set("nodes", 1, json!({"properties": profile}));
    account.0.state().stalled = true;
    let delete = format!("delete group nodes --yes {BRISK} --validation-timeout=1s");
    let mut delete = account.rollcage(&delete).start();
    eventually("the deletion begins", async || !account.0.writes().is_empty()).await;
    quiet_spell().await;
    assert!(!delete.has_exited(), "{}", delete.output());
    account.0.state().stalled = false;
    delete.wait_for("nodes_0 removed").await;
}
