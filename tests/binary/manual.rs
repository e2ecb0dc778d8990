//! The commands that the README and the docs show.

use std::{collections::BTreeSet, fs, path::Path};

use regex::Regex;
use serde_json::{Map, Value};
use tempfile::TempDir;

use crate::lab::{Backend, Lab, Rollcage};

const README: &str = include_str!("../../README.md");

/// Returns the arguments of each `rollcage` command in the page's code, up to a comment, pipe or
/// redirection.
fn commands(page: &str) -> Vec<String> {
    let command =
        Regex::new(r"(?m)(?:^rollcage|[`(]rollcage)(| [^`\n#|>)]*)(?:$|[`#|>)])").unwrap();
    let is_in_code = |start: usize| {
        !page[start..].starts_with("rollcage") || page[..start].matches("```").count() % 2 == 1
    };
    let found =
        command.captures_iter(page).filter(|found| is_in_code(found.get(0).unwrap().start()));
    found.map(|found| found[1].trim().to_owned()).collect()
}

#[tokio::test]
async fn every_command_in_the_manual_is_one_that_the_binary_takes() {
    let (home, docs) =
        (TempDir::new().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")).join("docs"));
    let pages =
        fs::read_dir(docs).unwrap().map(|page| fs::read_to_string(page.unwrap().path()).unwrap());
    let all: Vec<_> = pages.chain([README.to_owned()]).flat_map(|page| commands(&page)).collect();
    assert!(all.len() > 30, "{all:?}");
    for command in all {
        let required = command.split('[').next().unwrap();
        Rollcage::new(home.path(), &format!("{required} --help")).run().await.expect(0, &["Usage"]);
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_first_maintenance_window_goes_as_the_readme_says() {
    let lab = Lab::outdated(2).await;
    let (home, settings) = (lab.home.path(), lab.home.path().join(".config/rollcage"));
    fs::create_dir_all(&settings).unwrap();
    let brisk =
        "{pollInterval: 200ms, validateInterval: 200ms, postDrainDelay: 0s, nodeInterval: 0s}";
    fs::write(settings.join("config.yaml"), brisk).unwrap();
    let mut lines = commands(README).into_iter();
    let mut next = || {
        let line = lines
            .next()
            .unwrap()
            .replace("tonight.yaml", home.join("tonight.yaml").to_str().unwrap());
        lab.cloud
            .rollcage(home, &line)
            .env("KUBECONFIG", lab.plane.kubeconfig("admin").to_str().unwrap())
    };

    next().run().await.expect(0, &["NeedsUpdate", "template v1, group wants v2"]);
    next().run().await.expect(0, &["0 blockers"]);
    next().run().await.expect(0, &["0 blockers"]);
    next().run().await.expect(0, &["Saved 1 group"]);
    let mut rehearsal = next().in_terminal();
    rehearsal.answer("A rehearsal of lab.example.com", "q").await;
    assert_eq!((rehearsal.exit_code().await, lab.cloud.writes()), (0, Vec::new()));

    let (mut cockpit, mut partner) = (next().in_terminal(), next().in_terminal());
    cockpit.answer("Press n to review", "m").await;
    cockpit.answer("CONFIRM", "n").await;
    cockpit.answer("y start", "y").await;
    partner.see("Waiting for admin to replace").await;
    cockpit.answer("Press n to replace", "m").await;
    cockpit.answer("y switch", "y").await;
    for terminal in [&mut partner, &mut cockpit] {
        terminal.answer("The roll is complete", "q").await;
        assert_eq!(terminal.exit_code().await, 0);
    }
    next().run().await.expect(0, &["| complete | 2 of 2 |"]);
    lab.cloud.assert_every_machine_replaced_once();
}

/// Adds the name of every property in this part of a JSON Schema.
fn add_keys(schema: &Value, keys: &mut BTreeSet<String>) {
    match schema {
        Value::Array(items) => items.iter().for_each(|item| add_keys(item, keys)),
        Value::Object(fields) => {
            keys.extend(schema["properties"].as_object().into_iter().flat_map(Map::keys).cloned());
            fields.values().for_each(|field| add_keys(field, keys));
        }
        _ => {}
    }
}

#[tokio::test]
async fn the_settings_page_has_every_key() {
    let (home, mut keys) = (TempDir::new().unwrap(), BTreeSet::new());
    add_keys(&Rollcage::new(home.path(), "schema settings").run().await.json(), &mut keys);
    assert!(keys.contains("nodeInterval"), "{keys:?}");
    let page =
        fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/settings.md")).unwrap();
    keys.retain(|key| !Regex::new(&format!(r"[`.]{key}(`|\.|\[)")).unwrap().is_match(&page));
    assert!(keys.is_empty(), "docs/settings.md lacks {keys:?}");
}

#[test]
fn no_page_for_users_links_to_rust_source() {
    let docs = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs")).unwrap();
    for page in docs.map(|page| page.unwrap().path()).filter(|it| !it.ends_with("development.md")) {
        let text = fs::read_to_string(&page).unwrap();
        assert!(!text.contains(".rs)") && !text.contains("(../src"), "{}", page.display());
    }
}
