//! What real OpenTofu reads besides the source: variables, modules, and the terminal.

use super::{Bench, ONE, PLAN};
use crate::lab::{eventually, project::assert_no_file_holds, quiet_spell};

const MODULE: &str = "module \"x\" { source = \"../modules/x\" }\n";

#[tokio::test]
#[ignore = "needs the lab"]
async fn modules_and_variables_from_outside_the_source_are_inputs() {
    let sized = format!("variable \"size\" {{ default = 1 }}\n{}", ONE.replace('1', "var.size"));
    let bench = Bench::new(PLAN, &format!("{MODULE}{sized}"));
    bench.project.write("modules/x/main.tf", ONE);
    bench.plan("run --yes").run().await.expect(0, &["outside the source: ../modules/x", "2 added"]);
    bench.plan("show").env("TF_VAR_unused", "1").run().await.expect(0, &["unchanged"]);
    bench.plan("show").env("TF_VAR_size", "2").run().await.expect(0, &["inputs changed"]);

    bench.project.write("modules/x/main.tf", &ONE.replace('1', "2"));
    bench.project.write("prod.tfvars", "size = 3\n");
    let with_file = |verb| bench.plan(verb).env("TF_CLI_ARGS_plan", "-var-file=../prod.tfvars");
    bench.plan("show").run().await.expect(0, &["inputs changed"]);
    with_file("run --yes").run().await.expect(0, &["environment: TF_CLI_ARGS_plan", "2 changed"]);
    with_file("show").run().await.expect(0, &["unchanged"]);
    bench.project.write("prod.tfvars", "size = 4\n");
    with_file("show").run().await.expect(0, &["inputs changed"]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_module_beside_a_git_sources_subfolder_is_an_input() {
    let bench = Bench::new(&PLAN.replace("infra}", "{git: repository, path: prod}}"), "");
    bench.commit("prod/main.tf", MODULE);
    bench.commit("modules/x/main.tf", ONE);
    bench.plan("run --yes").run().await.expect(0, &["1 added"]);
    bench.plan("show").run().await.expect(0, &["unchanged"]);
    bench.commit("modules/x/main.tf", &ONE.replace('1', "2"));
    bench.plan("run --yes").run().await.expect(0, &["1 changed"]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn values_reach_state_encryption_and_ephemeral_variables_and_a_sensitive_map_hides_its_keys()
{
    let configuration = r#"
variable "passphrase" { sensitive = true }
variable "token" { ephemeral = true }
terraform {
  encryption {
    key_provider "pbkdf2" "key" {
      passphrase = var.passphrase
      iterations = 200000
    }
    method "aes_gcm" "main" { keys = key_provider.pbkdf2.key }
    state { method = method.aes_gcm.main }
    plan { method = method.aes_gcm.main }
  }
}
resource "terraform_data" "one" {
  triggers_replace = sensitive({ "hush-customer" = "x" })
  provisioner "local-exec" { command = "echo ${var.token} > ../seen" }
}
"#;
    let values = "infra, values: {passphrase: {fromEnv: PHRASE}, token: {fromEnv: PHRASE}}}";
    let bench = Bench::new(&PLAN.replace("infra}", values), configuration);
    let run = bench.plan("run --yes").env("PHRASE", "hush-sixteen-letters").run().await;
    let run = run.expect(0, &["triggers_replace: [secret]", "1 added"]);
    assert!(!format!("{run:?}").contains("hush"), "{run:?}");
    assert_eq!(bench.project.read("seen"), "hush-sixteen-letters\n");
    assert!(bench.project.read("infra/terraform.tfstate").contains("encrypted_data"));
    assert_no_file_holds(&bench.home.path().join(".local"), "hush");
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_module_that_asks_for_a_login_fails_and_does_not_hang() {
    let private = "module \"x\" { source = \"git::ssh://git@127.0.0.1/private.git\" }\n";
    let bench = Bench::new(PLAN, private);
    bench.project.write_program("ssh", "#!/bin/sh\nread passphrase </dev/tty\n");
    let ssh = bench.project.0.join("ssh");
    let mut plan = bench.plan("run --yes").env("GIT_SSH", ssh.to_str().unwrap()).in_terminal();
    eventually("init fails", async || plan.bytes().contains("tofu init failed")).await;
    assert_eq!(plan.exit_code().await, 1);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_value_that_differs_in_each_plan_is_asked_about_once_and_applied_as_shown() {
    let bench = Bench::new(PLAN, &ONE.replace('1', "plantimestamp()"));
    let mut plan = bench.plan("run --yes -i").in_terminal();
    plan.see("[y]es").await;
    quiet_spell().await;
    plan.press("y\n");
    assert_eq!(plan.exit_code().await, 0);
    let printed = plan.bytes();
    assert!(printed.contains("checking that nothing has changed"), "{printed}");
    let shown = printed.split("input: ").nth(1).unwrap().split_whitespace().next().unwrap();
    assert!(bench.project.read("infra/terraform.tfstate").contains(shown), "{printed}");
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_misspelt_value_is_refused_and_a_hidden_file_of_variables_is_an_input() {
    let sized = format!("variable \"size\" {{ default = 1 }}\n{}", ONE.replace('1', "var.size"));
    let bench = Bench::new(&PLAN.replace("infra}", "infra, values: {szie: 2}}"), &sized);
    bench.plan("run --yes").run().await.expect(2, &["`szie`", "did you mean `size`?"]);
    assert!(bench.project.resources().is_empty());

    bench.project.edit("plan.yaml", "szie", "owner");
    bench.plan("run --yes --retry").run().await.expect(0, &["match no Terraform variable: owner"]);
    bench.project.write("infra/.local.auto.tfvars", "size = 3\n");
    bench.plan("run --yes").run().await.expect(0, &[".local.auto.tfvars", "1 changed"]);
    bench.plan("show").run().await.expect(0, &["unchanged"]);
}
