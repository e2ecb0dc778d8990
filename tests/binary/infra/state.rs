//! The workspace and the backend, on real OpenTofu.

use super::{Bench, ONE, PLAN};

const DESTROY: &str = "run --yes --retry --confirm-destroy prod";

fn has_resources(bench: &Bench, state: &str) -> bool {
    bench.project.read(state).contains("\"name\":\"one\"")
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn destroy_refuses_another_workspace_than_infra_applied_to() {
    let bench = Bench::new(&format!("{PLAN}  - {{type: Destroy}}\n"), ONE);
    let [staging, live] = ["staging", "live"]
        .map(|name| format!("infra/terraform.tfstate.d/{name}/terraform.tfstate"));
    let destroy = || bench.plan(&format!("{DESTROY} --steps Destroy"));
    bench.shell("infra", "tofu workspace new live && tofu apply -auto-approve");
    destroy().run().await.expect(2, &["only by a `workspace select`", "`workspace: live`"]);

    let infra = |name| bench.plan("run --yes --retry --steps Infra").env("TF_WORKSPACE", name);
    infra("staging").run().await.expect(0, &["· in workspace staging of backend local", "1 added"]);
    infra("staging").run().await.expect(0, &["Infra is skipped"]);
    bench.plan("show").env("TF_WORKSPACE", "live").run().await.expect(0, &["inputs changed"]);

    let refusal = ["would destroy workspace live", "Infra applied to workspace staging"];
    destroy().run().await.expect(2, &refusal);
    bench.plan(DESTROY).run().await.expect(2, &refusal);
    let moved = bench.plan("run --yes --retry --steps Infra").run().await;
    moved.expect(2, &["last applied to workspace staging", "now set to workspace live"]);
    destroy().run().await.expect(2, &refusal);
    assert!(has_resources(&bench, &staging) && has_resources(&bench, &live));

    bench.project.edit("plan.yaml", "source: infra", "source: infra, workspace: staging");
    destroy().env("TF_WORKSPACE", "live").run().await.expect(0, &["1 deleted"]);
    assert!(!has_resources(&bench, &staging) && has_resources(&bench, &live));
    assert_eq!(bench.project.read("infra/.terraform/environment"), "live");
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_backend_that_was_switched_by_hand_is_noticed_and_the_steps_own_leaves_it_alone() {
    let partial = format!("terraform {{\n  backend \"local\" {{}}\n}}\n{ONE}");
    let bench = Bench::new(&format!("{PLAN}  - {{type: Destroy}}\n"), &partial);
    let switch = |to: &str| format!("tofu init -reconfigure -backend-config=path=../{to}.state");
    let destroy = || bench.plan(&format!("{DESTROY} --steps Destroy"));
    bench.shell("infra", &switch("staging"));
    destroy().run().await.expect(2, &["only by an `init -backend-config`"]);
    let infra = || bench.plan("run --yes --retry --steps Infra");
    infra().run().await.expect(0, &["local (path=../staging.state)"]);
    bench.plan("show").run().await.expect(0, &["unchanged"]);

    bench.shell("infra", &format!("{} && tofu apply -auto-approve", switch("live")));
    bench.plan("show").run().await.expect(0, &["inputs changed"]);
    destroy().run().await.expect(2, &["would destroy", "path=../live.state"]);
    infra().run().await.expect(2, &["last applied to", "Set `backend` in the step"]);

    bench.project.edit("plan.yaml", "infra}", "infra, backend: {path: ../staging.state}}");
    destroy().run().await.expect(0, &["1 deleted"]);
    assert!(!has_resources(&bench, "staging.state") && has_resources(&bench, "live.state"));
    assert!(bench.project.read("infra/.terraform/terraform.tfstate").contains("live.state"));
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_backend_that_the_source_names_may_move_and_needs_no_record() {
    let whole = format!("terraform {{\n  backend \"local\" {{ path = \"../a.state\" }}\n}}\n{ONE}");
    let bench = Bench::new(&format!("{PLAN}  - {{type: Destroy}}\n"), &whole);
    bench.plan("run --yes --steps Infra").run().await.expect(0, &["1 added"]);
    bench.project.edit("infra/main.tf", "a.state", "b.state");
    bench.shell("infra", "tofu init -force-copy");
    bench.plan("run --yes --steps Infra").run().await.expect(0, &["path=../b.state"]);

    let elsewhere = bench.project.0.join("partner");
    let partner = format!("{DESTROY} --steps Destroy --state-dir {}", elsewhere.display());
    bench.plan(&partner).run().await.expect(0, &["1 deleted"]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn backend_settings_that_terraform_would_ignore_are_refused() {
    let bench = Bench::new(&PLAN.replace("infra}", "infra, backend: {path: a.state}}"), ONE);
    bench.plan("show").run().await.expect(2, &["the source has no backend block"]);
    bench.project.write("infra/main.tf", &format!("# The backend is still to come.\n{ONE}"));
    bench.plan("run --yes").run().await.expect(2, &["the source has no backend block"]);
    assert!(bench.project.resources().is_empty());
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_local_state_in_another_folder_is_another_state() {
    let bench = Bench::new(&format!("{PLAN}  - {{type: Destroy, source: other}}\n"), ONE);
    bench.project.write("other/main.tf", ONE);
    bench.shell("other", "tofu apply -auto-approve");
    let destroy = || bench.plan(&format!("{DESTROY} --steps Destroy"));
    let stdout = bench.plan("run --yes --steps Infra").run().await.expect(0, &[]).stdout;
    assert!(stdout.find("· in workspace").unwrap() < stdout.find("+ terraform_data").unwrap());
    destroy().run().await.expect(2, &["other/terraform.tfstate, but", "infra/terraform.tfstate."]);
    assert!(has_resources(&bench, "other/terraform.tfstate"));

    bench.shell(".", "mv infra moved");
    bench.project.write("plan.yaml", &format!("{PLAN}  - {{type: Destroy}}\n"));
    bench.project.edit("plan.yaml", "infra", "moved");
    destroy().run().await.expect(2, &["reset that step, and run --steps Infra"]);
    bench.plan("reset Infra").run().await.expect(0, &[]);
    bench.plan("run --yes --retry --steps Infra").run().await.expect(0, &["0 added"]);
    destroy().run().await.expect(0, &["1 deleted"]);
}
