//! The help of each command, and the errors in a settings file.

use std::fs;

use tempfile::TempDir;

use crate::lab::Rollcage;

#[tokio::test]
async fn each_commands_short_help_fits_45_lines_and_has_an_example() {
    let (home, mut commands, mut seen) = (TempDir::new().unwrap(), vec![String::new()], 0);
    while let Some(command) = commands.pop() {
        let help = async |columns| {
            let run = Rollcage::new(home.path(), &format!("{command} -h")).env("COLUMNS", columns);
            run.run().await.expect(0, &["Example"]).stdout
        };
        for help in [help("80").await, help("100").await] {
            assert!(help.lines().count() <= 45, "{} lines:\n{help}", help.lines().count());
        }
        let text = help("100").await;
        let listed = text
            .lines()
            .skip_while(|line| *line != "Commands:")
            .skip(1)
            .take_while(|line| !line.is_empty());
        let names = listed
            .filter(|line| !line.starts_with("   "))
            .filter_map(|line| line.split_whitespace().next());
        commands
            .extend(names.filter(|name| *name != "help").map(|name| format!("{command} {name}")));
        seen += 1;
    }
    assert!(seen >= 30, "only {seen} commands were found");
}

#[tokio::test]
async fn help_leaves_out_the_flags_that_do_not_apply_and_they_are_still_accepted() {
    let home = TempDir::new().unwrap();
    for command in ["status --help", "report --help", "cordon -h"] {
        let help = Rollcage::new(home.path(), command).run().await.expect(0, &["--context"]).stdout;
        assert!(!help.contains("--max-surge") && !help.contains("--theme"), "{help}");
    }
    Rollcage::new(home.path(), "roll --help").run().await.expect(0, &["--soak", "--delete-pod"]);
    let status = Rollcage::new(home.path(), "status --max-surge 2 --theme dark").run().await;
    status.refused(1, &["no cluster to talk to"]);
}

#[tokio::test]
async fn a_settings_error_names_its_file_and_guesses_only_what_is_close() {
    let home = TempDir::new().unwrap();
    let file = home.path().join("settings.yaml");
    for (text, start) in [
        ("maxSurg: 1", "line 1, column 1: unknown key `maxSurg`; did you mean `maxSurge`?\n"),
        ("max_surge: 1", "line 1, column 1: unknown key `max_surge`; did you mean `maxSurge`?\n"),
        (
            "readOnly: true",
            "line 1, column 1: unknown key `readOnly`; that is not a setting, so pass the flag --read-only\n",
        ),
        (
            "evictUnmanaged: true",
            "line 1, column 1: unknown key `evictUnmanaged`; that is not a setting",
        ),
        ("theme: dark", "line 1, column 1: unknown key `theme`; that is not a setting"),
        ("colour: red", "line 1, column 1: unknown key `colour`. The keys here are name, "),
        (
            "groups: {a: {soak: 1m}}",
            "line 1, column 14: unknown key `soak`; `soak` is a key of the top level",
        ),
        (
            "clusters: {prod: {regoin: x}}",
            "line 1, column 19: unknown key `regoin`; did you mean `region`?\n",
        ),
        (
            "soak: 1m\nmaxSurge:\u{a0}1\n",
            "simple key expected ':' at line 2, column 1. That line has a no-break space",
        ),
        (
            "gates: [{name: , when: validate}]",
            "null is not allowed here at line 1, column 14; fill in that value, or remove its key\n",
        ),
        ("clusters: {prod: {clusters: {}}}", "clusters.prod: an entry cannot have `clusters`"),
        ("clusters: {prod: {validateCount: 5000}}", "clusters.prod: validateCount must be"),
        ("webhook: hooks.example.com/secret", "the webhook must be a URL"),
        (
            "groups: {nodes-aa: {maxSurge: 1}}",
            "this cluster has no group `nodes-aa`; did you mean `nodes-a`?",
        ),
        ("groups: {nodes-a: {maxSurge: 0, maxUnavailable: 0}}", ""),
    ] {
        fs::write(&file, text).unwrap();
        let demo =
            Rollcage::new(home.path(), &format!("demo --config {}", file.display())).run().await;
        assert!(
            demo.stderr.starts_with(&format!("error: {}: {start}", file.display())),
            "{demo:?}"
        );
        demo.refused(2, &[]);
    }
}
