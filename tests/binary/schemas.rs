//! The JSON Schemas in config/schemas.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use crate::lab::{Rollcage, project::files_in};

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[tokio::test]
async fn the_shipped_schemas_are_those_of_the_types() {
    let home = TempDir::new().unwrap();
    for kind in ["settings", "plan", "scenario"] {
        let printed =
            Rollcage::new(home.path(), &format!("schema {kind}")).run().await.expect(0, &[]);
        let shipped =
            fs::read_to_string(in_project(&format!("config/schemas/{kind}.json"))).unwrap();
        assert!(
            printed.stdout == shipped,
            "run `rollcage schema {kind} > config/schemas/{kind}.json`"
        );
    }
}

/// Returns the validator's complaints.
fn validate(kind: &str, files: &[PathBuf]) -> Result<(), String> {
    let mut command = Command::new("check-jsonschema");
    command.arg("--schemafile").arg(in_project(&format!("config/schemas/{kind}.json"))).args(files);
    let output = command.output().unwrap();
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_validator_accepts_every_example_and_refuses_what_rollcage_refuses() {
    let named = |folder, end: &str| {
        files_in(&in_project(folder))
            .filter(|file| file.to_str().unwrap().ends_with(end))
            .collect::<Vec<_>>()
    };
    let released = |name: &str| vec![in_project(&format!("tests/fixtures/released/{name}"))];
    for (kind, files) in [
        (
            "settings",
            [
                named("config", "settings.yaml"),
                named("config/label-groups", ".yaml"),
                released("settings.yaml"),
            ],
        ),
        (
            "plan",
            [
                named("config", "plan.yaml"),
                named("tests/fixtures/plan-format-1", "plan.yaml"),
                released("unfinished-plan/plan.yaml"),
            ],
        ),
        (
            "scenario",
            [
                named("assets/scenarios", ".yaml"),
                released("snapshot.yaml"),
                released("scenario-with-plan.yaml"),
            ],
        ),
    ] {
        assert!(files.iter().all(|some| !some.is_empty()));
        assert_eq!(validate(kind, &files.concat()), Ok(()));
    }
    let file = tempfile::Builder::new().suffix(".yaml").tempfile().unwrap();
    for (kind, text, word) in [
        ("settings", "clusters: {prod: {maxSurg: 1}}", "maxSurg"),
        ("settings", "strategy: rebuild", "rebuild"),
        ("plan", "{name: a, steps: [{type: Roll, source: a}]}", "source"),
        ("scenario", "groups: [{name: a, size: many}]", "many"),
    ] {
        fs::write(&file, text).unwrap();
        let complaint = validate(kind, &[file.path().to_owned()]).unwrap_err();
        assert!(complaint.contains(word), "{complaint}");
    }
}
