//! Typos are reported before a plan or a roll changes anything.

use serde_json::json;

use crate::lab::{Arm, Lab, project::Project};

const FIRST: &str = "name: prod\nsteps:\n- {type: Addons, source: addons}\n";
const MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: first}}";

#[tokio::test]
#[ignore = "needs the lab"]
async fn clusters_groups_programs_and_files_are_checked_unless_an_earlier_step_can_create_them() {
    let lab = Lab::<Arm>::start().await;
    lab.cloud.add_set("nodes", 1, json!({}));
    lab.populate(1).await;
    let files = [("addons/a.yaml", MAP), ("infra/main.tf", ""), ("kubeconfig", "")];
    let project = Project::new(lab.home.path(), &files);
    let plan = |verb| lab.rollcage("admin", &project.plan(verb)).with_tools();
    let own = lab.plane.kubeconfig("admin").display().to_string();
    let with_cluster = |before: &str, keys: &str| {
        format!("{FIRST}{before}- {{type: Roll, cluster: b}}\nclusters: {{a: {{kubeconfig: {own}}}, b: {{{keys}}}}}")
            .replace("Addons,", "Addons, cluster: a,")
    };
    let (infra, command) =
        ("- {type: Infra, source: infra}\n", "- {type: Command, run: [\"true\"]}\n");
    let groups = "- {type: Roll, groups: [ndoes]}\n";
    let before = lab.plane.writes();

    for (text, code, words) in [
        (
            format!("{FIRST}{groups}"),
            2,
            "plan.yaml:4: Roll: there is no instance group named ndoes",
        ),
        (format!("{FIRST}- {{type: AKSPool}}\n"), 1, "use Roll"),
        (format!("{FIRST}- {{type: Command, run: [./absent]}}\n"), 2, "./absent cannot be run"),
        (with_cluster("", "context: typo"), 2, "typo"),
        (with_cluster(infra, "context: typo"), 2, "its contexts"),
        (with_cluster("", "kubeconfig: typo"), 2, "typo"),
        (with_cluster("", ""), 2, "does not say how to reach b"),
        (with_cluster("", &format!("kubeconfig: {own}, name: typo")), 1, "typo has no scale set"),
    ] {
        project.write("plan.yaml", &text);
        plan("show").run().await.expect(code, &[words]);
        plan("run --yes").run().await.refused(code, &[words]);
    }
    project.write("plan.yaml", &with_cluster("", "kubeconfig: kubeconfig"));
    plan("show").run().await.expect(0, &["not checked", "Roll/b"]);
    plan("run --yes").run().await.refused(1, &["Roll/b", "no cluster to talk to"]);

    for text in [
        format!("{FIRST}{infra}{groups}"),
        with_cluster(infra, "kubeconfig: later"),
        with_cluster(command, "context: later"),
        format!("{FIRST}{command}- {{type: Addons, name: b, source: later}}\n"),
    ] {
        project.write("plan.yaml", &text);
        plan("show").run().await.expect(0, &["This is checked later"]);
    }

    project.write("plan.yaml", &format!("{FIRST}- {{type: Roll}}\n"));
    project.write("settings.yaml", "gates: [{name: lag, when: afterDrain, run: [./plan.yaml]}]");
    let settings = format!("--config={}", project.0.join("settings.yaml").display());
    let words = ["Gate lag: ./plan.yaml cannot be run", "chmod +x"];
    let (show, run) = (project.plan("show"), project.plan("run --yes"));
    for (command, code) in [(&*show, 2), (&run, 2), ("check", 1), ("roll", 2), ("roll --yes", 3)] {
        lab.rollcage("admin", &format!("{command} {settings}")).run().await.expect(code, &words);
    }
    assert_eq!((lab.plane.writes(), lab.cloud.state().sets[0].vms.len()), (before, 1));
}
