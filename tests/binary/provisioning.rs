//! The `Deployment` and `ScaleSet` steps.

mod guards;

use std::{sync::Arc, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::lab::{
    Arm, BRISK, Backend, Lab, Rollcage,
    arm::{Call, Reply, SUBSCRIPTION},
    eventually,
    project::{Project, assert_no_file_holds},
    quiet_spell,
};

struct Site {
    lab: Lab<Arm>,
    project: Project,
}

impl Site {
    /// A lab with two up-to-date machines that run a workload, and a copy of the named example.
    async fn new(example: &str) -> Self {
        let lab = Lab::<Arm>::start().await;
        lab.cloud.add_set("nodes", 2, json!({}));
        lab.add_workloads(2).await;
        lab.cloud.begin_observing();
        Self { project: Project::example(lab.home.path(), example), lab }
    }

    fn plan(&self, verb: &str) -> Rollcage {
        let secrets = ["BOOT_KEY", "BOOT_IV", "BOOT_CA", "JOIN_SCRIPT"];
        let plan = self.lab.rollcage("driver", &format!("{} {BRISK}", self.project.plan(verb)));
        let plan =
            secrets.iter().fold(plan, |plan, name| plan.env(name, &format!("hush-hush-{name}")));
        plan.env("BOOT_URL", "https://store.example.com/boot/v1-node?sig=hush-hush-first")
    }

    fn count(&self, start: &str) -> usize {
        self.lab.cloud.writes().iter().filter(|write| write.starts_with(start)).count()
    }

    fn machines(&self, set: &str) -> Vec<String> {
        self.lab.cloud.state().set(set).vms.iter().map(|vm| vm.vm_id.clone()).collect()
    }

    fn last_body(&self, method: &str, path_end: &str) -> Value {
        self.lab
            .cloud
            .state()
            .calls
            .iter()
            .rfind(|call| call.method == method && call.path.ends_with(path_end))
            .unwrap()
            .body
            .clone()
    }

    async fn kill_at(&self, run: Rollcage, words: &str) -> String {
        let mut running = run.start();
        running.wait_for(words).await;
        running.signal(Signal::KILL);
        running.finish().await.stdout
    }

    async fn assert_no_secret_in(&self, output: &str) {
        let copy =
            format!("{:?}{output}", self.lab.kube.list("namespaces/rollcage/configmaps").await);
        // The last two are how a secret and an Ignition document start in base64.
        for secret in ["hush-hush", "aHVzaC1odXNo", "eyJpZ25pdGlvbi"] {
            assert!(!copy.contains(secret), "{copy}");
            assert_no_file_holds(&self.lab.state_dir("driver"), secret);
        }
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_deployment_killed_in_each_stage_is_submitted_once_and_a_new_signature_outdates_nothing()
{
    let site = Site::new("azure-deployment").await;
    let (cloud, found) = (&site.lab.cloud, site.machines("nodes"));
    cloud.state().stalled = true;
    cloud.script(|call| if call.method == "PUT" { Reply::Lose } else { Reply::Pass });
    let first = site.plan("run --yes").start();
    eventually("the deployment arrives", async || site.count("PUT") == 1).await;
    first.signal(Signal::KILL);
    let mut output = first.finish().await.stdout;
    output +=
        &site.kill_at(site.plan("run --yes"), "DeploymentInitialized: ARM has accepted").await;
    cloud.script(|call| if call.path.ends_with("sets/nodes") { Reply::Lose } else { Reply::Pass });
    cloud.state().stalled = false;
    output += &site.kill_at(site.plan("run --yes"), "ProvisioningSuccessful").await;
    cloud.script(|_| Reply::Pass);
    output += &site.kill_at(site.plan("run --yes"), "cordon nodes").await;
    let shown = site.plan("show -o json").run().await.json();
    assert_eq!(shown["steps"][0]["stage"], "InstancesUpgrading");
    output += &site
        .plan("run --yes")
        .run()
        .await
        .expect(0, &["deployment fleet is applied; 2 machines replaced"])
        .stdout;
    assert_eq!(site.count("PUT"), 1);
    assert!(site.machines("nodes").iter().all(|id| !found.contains(id)));
    cloud.assert_every_machine_replaced_once();

    let custom_data =
        site.last_body("PUT", "fleet")["properties"]["parameters"]["customData"]["value"].clone();
    let ignition: Value =
        serde_json::from_slice(&BASE64_STANDARD.decode(custom_data.as_str().unwrap()).unwrap())
            .unwrap();
    assert_eq!(
        ignition["ignition"]["config"]["append"][0]["source"],
        "https://store.example.com/boot/v1-node?sig=hush-hush-first"
    );
    let files = ignition["storage"]["files"].as_array().unwrap();
    assert_eq!(
        files.iter().map(|file| &file["path"]).collect::<Vec<_>>(),
        ["/etc/.enc/key", "/etc/.enc/iv", "/etc/ssl/certs/cluster-ca.pem"]
    );
    assert_eq!(
        json!([files[1]["mode"], files[1]["contents"]["source"]]),
        json!([256, "data:text/plain;base64,aHVzaC1odXNoLUJPT1RfSVY="])
    );

    let (writes, rolled) = (cloud.writes().len(), site.machines("nodes"));
    let resigned = || {
        site.plan("run --yes")
            .env("BOOT_URL", "https://store.example.com/boot/v1-node?sig=hush-hush-second")
    };
    resigned().run().await.expect(0, &["is skipped"]);
    assert_eq!(cloud.writes().len(), writes);
    site.project.edit(
        "workers.json",
        "\"tags\": {",
        "\"tags\": {\"team\": \"web\", // who to call\n",
    );
    output += &resigned().run().await.expect(0, &["tags.team: web", "nothing to roll"]).stdout;
    assert_eq!((site.count("PUT"), site.machines("nodes")), (2, rolled));
    site.assert_no_secret_in(&output).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_version_outdates_machines_whose_model_is_current_and_each_error_is_its_own() {
    let site = Site::new("azure-deployment").await;
    let cloud = &site.lab.cloud;
    let own = cloud.state().set("nodes").resource.clone();
    let template = |more: Value| {
        let mut set = own.clone();
        crate::lab::arm::merge(
            &mut set,
            &json!({"type": "Microsoft.Compute/virtualMachineScaleSets", "sku": {"capacity": 2}}),
        );
        let mut resources = vec![set.clone()];
        if !more.is_null() {
            crate::lab::arm::merge(&mut set, &more);
            resources.push(set);
        }
        let parameters = json!({"plain": {"type": "string", "defaultValue": ""}});
        site.project.write(
            "workers.json",
            &json!({"parameters": parameters, "resources": resources}).to_string(),
        );
    };
    let step = |keys: &str| {
        site.project.write(
            "plan.yaml",
            &format!(
                "name: fleet\nsteps:\n- {{type: Deployment, template: workers.json, {keys}}}\n"
            ),
        )
    };
    let retry = || site.plan("run --yes --retry");
    let stray =
        json!({"name": "stray", "tags": {"KubernetesCluster": null}, "sku": {"capacity": 0}});

    template(stray.clone());
    step("parameters: {plian: a}");
    retry().run().await.refused(2, &["plan.yaml:3", "did you mean `plain`?"]);
    step("parameters: {plain: {fromEnv: BOOT_KEY}}");
    retry().run().await.refused(2, &["invalid setting", "declare it as secureString"]);
    site.project.edit("workers.json", "\"capacity\":2", "\"capacity\":1");
    step("budget: {}");
    retry().run().await.expect(2, &["from 2 machines to 1", "no drain"]);
    template(stray);
    step("budget: {add: 0}");
    retry().run().await.expect(1, &["1 to add, limit 0"]);
    step("version: v2");
    site.plan("run --yes --retry -o json")
        .run()
        .await
        .expect(1, &[r#""flaw":"empty_version_record""#, "bootedVersion"]);
    assert_eq!(site.count("PUT"), 0);

    step("version: v2, bootedVersion: v1, strategy: reimage");
    cloud.state().next_failure =
        Some(("Failed", json!({"code": "SkuNotAvailable", "message": "No room."})));
    let failed = retry().run().await.expect(
        1,
        &["failed execution", "correlation ID c0ffee-0", "nodes: SkuNotAvailable: No room."],
    );
    assert!(!failed.stderr.contains("vnet"));
    retry().run().await.expect(1, &["missing label: lab-rg/stray"]);
    cloud.state().sets.retain(|set| set.name() != "stray");
    retry().run().await.expect(1, &["missing scale set"]);
    cloud.state().deployments.clear();
    retry().run().await.expect(1, &["missing deployment"]);
    assert_eq!(site.count("PUT"), 2);

    template(Value::Null);
    cloud.state().observer.unavailable = 1;
    assert!(site.lab.rollcage("watcher", "status").run().await.stdout.contains("UpToDate"));
    retry().run().await.expect(0, &["2 machines reimaged"]);
    cloud.assert_every_machine_replaced_once();
    let boots = site.lab.kube.get("api/v1/namespaces/rollcage/configmaps/rollcage-booted").await;
    assert_eq!(boots["data"].to_string().matches(r#"release\":\"v2"#).count(), 2, "{boots}");
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_scale_set_is_created_patched_rolled_shrunk_and_removed() {
    let site = Site::new("azure-scale-set").await;
    let cloud = &site.lab.cloud;
    cloud.state().observer.surge = 4;
    let joined = async |nodes| {
        eventually("the machines join", async || site.lab.kube.list("nodes").await.len() == nodes)
            .await
    };
    site.project.edit("plan.yaml", "Uniform", "Flexible");
    cloud.state().stalled = true;
    let mut output = site.kill_at(site.plan("run --yes"), "Azure has begun the Put of batch").await;
    cloud.state().stalled = false;
    output +=
        &site.plan("run --yes").run().await.expect(0, &["Azure's operation has ended"]).stdout;
    joined(4).await;
    site.plan("run --yes").run().await.expect(0, &["batch already matches the plan file"]);
    assert_eq!(cloud.writes(), ["PUT batch"]);
    assert_eq!(site.last_body("PUT", "batch")["tags"]["KubernetesCluster"], "lab.example.com");

    // On a Flexible set, only rollcage's own record shows which bootstrap data a machine had.
    let first = site.machines("batch");
    cloud.state().set("batch").patch(&json!({"tags": {"owner": "finance"}}));
    let rotated = |verb| site.plan(verb).env("JOIN_SCRIPT", "hush-hush-rotated");
    output += &rotated("run --yes")
        .run()
        .await
        .expect(0, &["customData: [secret]", "batch is patched; 2 machines replaced"])
        .stdout;
    let patch =
        cloud.state().calls.iter().find(|call| call.method == "PATCH").unwrap().body.clone();
    assert_eq!(
        patch["properties"],
        json!({"virtualMachineProfile": {"osProfile": {"customData": "aHVzaC1odXNoLXJvdGF0ZWQ="}}})
    );
    assert_eq!(json!([patch["sku"], patch["tags"]["owner"]]), json!([null, "finance"]));
    assert_eq!(cloud.state().observer.destroyed, first);

    let second = site.machines("batch");
    site.project.edit(
        "plan.yaml",
        "capacity: 2\n    deletePolicy: Oldest",
        "capacity: 1\n    deletePolicy: Newest",
    );
    site.project.edit("plan.yaml", "10250", "10248");
    rotated("run --yes")
        .run()
        .await
        .expect(0, &["extension ApplicationHealthLinux is set", "shrunk to 1"]);
    assert_eq!(
        (site.machines("batch"), site.count("PUT batch/extensions")),
        (second[..1].to_vec(), 1)
    );

    site.project.edit("plan.yaml", "capacity: 1", "capacity: 5\n    externalReplicas: true");
    site.plan("run --yes").run().await.expect(0, &["batch is patched"]);
    assert_eq!(site.machines("batch"), second[..1]);
    site.project.edit("plan.yaml", "Flexible", "Uniform");
    site.plan("run --yes").run().await.expect(2, &["cannot change `orchestration`"]);

    site.project.edit("plan.yaml", "capacity: 5", "state: absent");
    site.plan("run --yes --retry").run().await.refused(2, &["--confirm-destroy"]);
    let remove = || site.plan("run --yes --retry --confirm-destroy workers --allow-managed");
    remove().run().await.expect(0, &["drained and deleted"]);
    let writes = cloud.writes().len();
    remove().run().await.expect(0, &["batch already matches the plan file"]);
    assert_eq!(cloud.state().sets.len(), 1);
    assert_eq!(cloud.writes().len(), writes);
    cloud.state().observer.assert_no_breach();
    site.assert_no_secret_in(&output).await;
}

#[tokio::test]
async fn each_rule_of_a_size_has_its_message_and_a_failed_write_can_be_retried() {
    let home = tempfile::TempDir::new().unwrap();
    let (arm, project) =
        (Arm::start(home.path()).await, Project::example(home.path(), "azure-scale-set"));
    let example = project.read("plan.yaml");
    let run = |flags: &str| {
        let arguments = format!(
            "run --yes --retry --cloudonly --resource-group=Lab-RG --cloud=azure {BRISK} {flags}"
        );
        let plan = arm.rollcage(home.path(), &project.plan(&arguments));
        plan.env("JOIN_SCRIPT", "join").env("AZURE_SUBSCRIPTION_ID", crate::lab::arm::SUBSCRIPTION)
    };
    run("").run().await.expect(1, &["missing label", "give the cluster a `name`"]);
    for (size, (old, new), code, words) in [
        ("B1ms", ("", ""), 1, "fewer than the 2 vCPUs"),
        ("B2ts_v2", ("", ""), 1, "less than the 2 GiB"),
        ("A2_v2", ("sizeGB: 128", "ephemeral: true"), 1, "ephemeral OS disk"),
        ("A2_v2", ("tags: {team: data}", "encryptionAtHost: true"), 1, "encryption at host"),
        ("D4s_v5", ("tags: {team: data}", "ultraDisks: true"), 1, "ultra disks in zone 2"),
        (
            "D4s_v5",
            ("tags: {team: data}", "bootDiagnostics: {type: UserManaged}"),
            2,
            "needs a `uri` if its type is UserManaged",
        ),
        (
            "D4s_v5",
            ("tags: {team: data}", "bootDiagnostics: {type: Manged}"),
            2,
            "did you mean `Managed`?",
        ),
        ("D4s_v5", ("[\"1\"]", "[1, 3]"), 1, "not offered in zone 3"),
        ("Z9", ("", ""), 1, "not offered in westeurope"),
    ] {
        project.write("plan.yaml", &example.replace("D4s_v5", size).replace(old, new));
        run("--name=prod").run().await.expect(code, &[words]);
    }
    assert_eq!(arm.writes(), [""; 0]);

    project.write("plan.yaml", &example);
    arm.add_set("batch", 0, json!({}));
    run("--name=prod").run().await.expect(1, &["so rollcage will not change it"]);
    arm.state().sets.clear();
    arm.state().next_failure =
        Some(("Failed", json!({"code": "AllocationFailed", "message": "No room."})));
    run("--name=prod").run().await.expect(1, &["failed execution", "AllocationFailed: No room."]);
    arm.state().sets.clear();
    run("--name=prod").run().await.expect(0, &["batch is created"]);
}

/// A fake Azure with no Kubernetes cluster, as before the cluster is created.
struct Bare {
    home: TempDir,
    arm: Arc<Arm>,
    project: Project,
}

impl Bare {
    async fn scale_set() -> Self {
        let home = TempDir::new().unwrap();
        let (arm, project) =
            (Arm::start(home.path()).await, Project::example(home.path(), "azure-scale-set"));
        Self { home, arm, project }
    }

    /// A template that adds a tag to the empty set `nodes`.
    async fn deployment() -> Self {
        let bare = Self::scale_set().await;
        bare.arm.add_set("nodes", 0, json!({}));
        write_tagging_deployment(&bare.arm, &bare.project, 0);
        bare
    }

    fn plan(&self, verb: &str) -> Rollcage {
        let arguments = format!(
            "{verb} --cloudonly --name=lab.example.com --resource-group=Lab-RG --cloud=azure {BRISK}"
        );
        let plan = self.arm.rollcage(self.home.path(), &self.project.plan(&arguments));
        plan.env("JOIN_SCRIPT", "join").env("AZURE_SUBSCRIPTION_ID", SUBSCRIPTION)
    }
}

fn write_tagging_deployment(arm: &Arm, project: &Project, capacity: u32) {
    let mut set = arm.state().set("nodes").resource.clone();
    let more = json!({"type": "Microsoft.Compute/virtualMachineScaleSets", "sku": {"capacity": capacity}, "tags": {"team": "web"}});
    crate::lab::arm::merge(&mut set, &more);
    project.write("workers.json", &json!({"resources": [set]}).to_string());
    project.write(
        "plan.yaml",
        "name: fleet\nsteps: [{type: Deployment, template: workers.json, budget: {add: 0}}]",
    );
}

fn throttle_writes(call: &Call) -> Reply {
    if call.is_write() {
        Reply::Error(429, "TooManyRequests", "Later.".to_owned())
    } else {
        Reply::Pass
    }
}

async fn await_a_write(arm: &Arm) {
    eventually("a write arrives", async || !arm.writes().is_empty()).await;
}

#[tokio::test]
async fn a_throttled_write_is_not_sent_again_after_a_stop() {
    for bare in [Bare::deployment().await, Bare::scale_set().await] {
        bare.arm.script(throttle_writes);
        let plan = bare.plan("run --yes").start();
        await_a_write(&bare.arm).await;
        plan.signal(Signal::TERM);
        quiet_spell().await;
        let writes = bare.arm.writes();
        bare.arm.script(|_| Reply::Pass);
        plan.finish().await.expect(3, &["stopped by SIGTERM"]);
        assert_eq!(bare.arm.writes(), writes);

        // rollcage knows that the write did not take effect, so the next run does not wait for it.
        let next = bare.plan("run --yes").run().await.expect(0, &["the plan is complete"]);
        assert!(!next.stdout.contains("may still arrive"), "{next:?}");
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_throttled_write_is_not_sent_again_while_paused_or_once_the_lease_is_lost() {
    let site = Site::new("azure-deployment").await;
    let (lab, arm) = (&site.lab, &site.lab.cloud);
    write_tagging_deployment(arm, &site.project, 2);
    arm.script(throttle_writes);
    let plan = site.plan("run --yes").start();
    await_a_write(arm).await;

    lab.rollcage("watcher", "pause").run().await.expect(0, &[]);
    let writes = arm.writes();
    quiet_spell().await;
    assert_eq!(arm.writes(), writes);
    lab.rollcage("watcher", "resume").run().await.expect(0, &[]);
    eventually("it is tried again", async || arm.writes() != writes).await;

    // Freeze the process for longer than the 10 s for which it trusts a lease renewal. Meanwhile,
    // another process takes the lease.
    plan.signal(Signal::STOP);
    let lease = "apis/coordination.k8s.io/v1/namespaces/rollcage/leases/rollcage";
    lab.kube
        .patch(lease, json!({"spec": {"holderIdentity": "partner", "leaseTransitions": 99}}))
        .await;
    tokio::time::sleep(Duration::from_secs(11)).await;
    arm.script(|_| Reply::Pass);
    plan.signal(Signal::CONT);
    plan.finish().await.expect(4, &["lost this cluster's lease"]);
    assert!(arm.state().deployments.is_empty());
}

#[tokio::test]
async fn a_killed_runs_write_is_not_repeated_while_reads_do_not_show_it_yet() {
    let run = async |bare: Bare, path_end: &'static str| {
        bare.arm.script(|call| if call.is_write() { Reply::Lose } else { Reply::Pass });
        let killed = bare.plan("run --yes").start();
        await_a_write(&bare.arm).await;
        killed.signal(Signal::KILL);
        killed.finish().await;

        bare.arm.script(move |call| match call.method == "GET" && call.path.ends_with(path_end) {
            true => Reply::Error(404, "NotFound", "Not yet.".to_owned()),
            false => Reply::Pass,
        });
        let mut next = bare.plan("run --yes").start();
        next.wait_for("is Running").await;
        quiet_spell().await;
        quiet_spell().await;
        bare.arm.script(|_| Reply::Pass);
        let next = next.finish().await;
        assert_eq!(bare.arm.writes().len(), 1, "{next:?}");
        next.expect(0, &["may still arrive"]);
    };
    tokio::join!(run(Bare::deployment().await, "/fleet"), run(Bare::scale_set().await, "/batch"));
}

#[tokio::test]
async fn what_if_runs_again_after_the_question_and_new_changes_are_asked_about_and_held_to_the_budget()
 {
    let bare = Bare::deployment().await;
    let mut plan = bare.plan("run --yes -i").in_terminal();
    plan.see("[y]es").await;
    bare.arm.state().set("nodes").patch(&json!({"sku": {"name": "Standard_A2_v2"}}));
    plan.press("y\n");
    let questions = |plan: &crate::lab::Terminal| plan.bytes().matches("[y]es").count();
    eventually("it asks again, or submits", async || {
        questions(&plan) == 2 || !bare.arm.writes().is_empty()
    })
    .await;
    assert_eq!(bare.arm.writes(), [""; 0]);
    assert!(plan.bytes().contains("Standard_A2_v2 → Standard_D4s_v5"), "{}", plan.bytes());
    assert!(plan.bytes().contains(&format!("(subscription {SUBSCRIPTION})")), "{}", plan.bytes());

    bare.arm.state().sets.clear();
    plan.press("y\n");
    assert_eq!((plan.exit_code().await, bare.arm.writes().len()), (1, 0));
    plan.see("1 to add, limit 0").await;
}

#[tokio::test]
async fn a_scale_set_that_grew_during_the_question_is_not_removed_unasked() {
    let bare = Bare::scale_set().await;
    bare.arm.add_set("batch", 1, json!({}));
    bare.project.edit("plan.yaml", "capacity: 2", "state: absent");
    let mut plan = bare.plan("run --yes -i --confirm-destroy=workers").in_terminal();
    plan.see("its 1 machine").await;
    plan.see("[y]es").await;
    bare.arm.state().sets.clear();
    bare.arm.add_set("batch", 3, json!({}));
    plan.press("y\n");
    eventually("it asks again", async || plan.bytes().matches("[y]es").count() == 2).await;
    assert!(plan.bytes().contains("its 3 machines"), "{}", plan.bytes());
    plan.press("n\n");
    assert_eq!((plan.exit_code().await, bare.arm.writes().len()), (3, 0));
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn previews_and_the_cockpit_name_the_subscription_and_the_context() {
    let site = Site::new("azure-scale-set").await;
    let lab = &site.lab;
    lab.cloud.outdate().await;
    let kubeconfig = kube::config::Kubeconfig::read_from(lab.plane.kubeconfig("driver")).unwrap();
    let context = kubeconfig.current_context.unwrap();
    let words = format!("(subscription {SUBSCRIPTION}, context {context})");
    let assert_named = async |command: &str| {
        lab.rollcage("driver", command).run().await.expect(0, &[&words]);
        let shown = lab.rollcage("driver", &format!("{command} -o json")).run().await.json();
        assert_eq!(json!([shown["account"], shown["context"]]), json!([SUBSCRIPTION, context]));
    };
    for command in ["roll", "delete group nodes", "status"] {
        assert_named(command).await;
    }
    site.plan("run").run().await.expect(0, &[&format!("{SUBSCRIPTION}  {context}")]);
    let clusters = json!([{"cluster": "main", "account": SUBSCRIPTION, "context": context}]);
    assert_eq!(site.plan("show -o json").run().await.json()["clusters"], clusters);

    let mut cockpit = lab.rollcage("driver", BRISK).in_terminal();
    cockpit.see(&format!("subscription {SUBSCRIPTION}  context {context}")).await;
    cockpit.answer("Press n", "n").await;
    cockpit.see(&format!("Subscription  {SUBSCRIPTION}")).await;
    cockpit.answer(&format!("Context       {context}"), "y").await;
    cockpit.answer("you drive", "\x03").await;
    assert_eq!(cockpit.exit_code().await, 3);
    assert_named("abort").await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_partner_gives_the_second_approval_to_remove_a_scale_set() {
    let site = Site::new("azure-scale-set").await;
    site.plan("run --yes").run().await.expect(0, &[]);
    site.project.edit("plan.yaml", "capacity: 2", "state: absent");
    let mut driver = site.plan("run --yes --two-person --confirm-destroy workers").start();
    driver.wait_for("waiting for a second person to approve").await;
    let writes = site.lab.cloud.writes();
    let mut partner = site.lab.rollcage("partner", "watch").in_terminal();
    partner.answer("give the second approval", "n").await;
    partner.see("- scale set batch").await;
    assert_eq!(site.lab.cloud.writes(), writes);
    partner.answer("y approve", "y").await;
    driver.wait_for("approved by partner").await;
    // The roll that drains the set then asks about each machine, on the same screen.
    partner.see("second approval: drain batch000000").await;
}
