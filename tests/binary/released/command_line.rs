//! Commands, flags, exit codes, variables and the webhook.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    sync::{Arc, Mutex},
};

use axum::{Router, http::Uri};
use regex::Regex;
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    FIXTURES,
    compare::{assert_same_keys, assert_same_values, events},
    fixture,
};
use crate::lab::Rollcage;

#[rustfmt::skip]
const COMMANDS: [&str; 19] = [
    "demo", "status", "validate", "check", "roll", "watch", "pause", "resume", "abort",
    "delete instance", "delete group", "plan show", "plan run", "plan reset", "report", "replay",
    "snapshot", "completions", "man",
];

/// Reads a command's help. For each flag, returns its short form, whether it takes a value, and its
/// default, environment variable and choices.
async fn flags_of(home: &Path, command: &str) -> BTreeMap<String, Vec<String>> {
    let help = Rollcage::new(home, &format!("{command} --help")).run().await.expect(0, &[]).stdout;
    let start = Regex::new(r"(?m)^ {2,6}(?:(-\w), )?(--[\w-]+|<[A-Z]+>)( <|\[=)?").unwrap();
    // A default of several words is a description, which may be reworded.
    let note = Regex::new(r"\[(default|env): (\S+)\]|\[possible values: ([^\]]+)\]").unwrap();
    let explained_choice = Regex::new(r"(?m)^ +- ([\w-]+):").unwrap();
    let starts: Vec<_> = start.captures_iter(&help).collect();
    let ends = starts.iter().skip(1).map(|next| next.get(0).unwrap().start()).chain([help.len()]);
    let flag = |(start, end): (&regex::Captures, usize)| {
        let mut facts = Vec::from_iter(start.get(1).map(|short| short.as_str().to_owned()));
        facts.push(match start.get(3).map(|sign| sign.as_str()) {
            Some(" <") => "takes a value".to_owned(),
            _ => "stands alone".to_owned(),
        });
        facts.extend(start.get(3).filter(|sign| sign.as_str() == "[=").map(|_| "takes =".into()));
        let text = &help[start.get(0).unwrap().end()..end];
        facts.extend(explained_choice.captures_iter(text).map(|it| format!("choice {}", &it[1])));
        for note in note.captures_iter(&text.split_whitespace().collect::<Vec<_>>().join(" ")) {
            match note.get(3) {
                Some(all) => facts.extend(all.as_str().split(", ").map(|x| format!("choice {x}"))),
                None => facts.push(format!("{} {}", &note[1], &note[2])),
            }
        }
        // An argument's placeholder may also be reworded, so it is not compared.
        (if start[2].starts_with('<') { "argument" } else { &start[2] }.to_owned(), facts)
    };
    starts.iter().zip(ends).map(flag).collect()
}

/// A flag that takes a value is given none, so that clap's error shows that it knows the flag.
async fn assert_accepts(home: &Path, command: &str, flag: &str, facts: &[String]) {
    let parse = async |rest| Rollcage::new(home, &format!("{command} {flag}{rest}")).run().await;
    match facts.iter().any(|fact| fact == "takes a value") {
        true => parse("").await.expect(2, &[&format!("a value is required for '{flag} <")]),
        false => parse(" --help").await.expect(0, &[]),
    };
}

#[tokio::test]
async fn every_command_keeps_its_flags_with_their_defaults_and_choices() {
    let home = TempDir::new().unwrap();
    let mut common = flags_of(home.path(), "").await;
    assert_same_keys("flags", &json!({"flags": common}), &["flags"]);
    common.remove("--version");
    let released: Value = serde_json::from_str(&fixture("output/flags.json")).unwrap();
    common.retain(|flag, _| released["flags"].get(flag).is_some());

    let mut commands = BTreeMap::new();
    for command in COMMANDS {
        let mut flags = flags_of(home.path(), command).await;
        for (flag, facts) in &common {
            match flags.remove(flag) {
                Some(listed) => assert_eq!(&listed, facts, "{command} {flag}"),
                None => assert_accepts(home.path(), command, flag, facts).await,
            }
        }
        commands.insert(command, flags);
    }
    assert_same_keys("commands", &json!({"commands": commands}), &["commands"]);
}

/// `--help` comes last, so everything before it is parsed and nothing is run.
#[tokio::test]
async fn aliases_hidden_flags_and_spellings_are_still_accepted() {
    let home = TempDir::new().unwrap();
    let parse =
        async |line: &str| Rollcage::new(home.path(), &format!("{line} --help")).run().await;
    for line in fixture("command-lines.txt").lines() {
        let parsed = parse(line).await;
        assert_eq!(parsed.code, Some(0), "{line}: {}", parsed.stderr);
    }
    for mistake in ["roll --no-such-flag", "roll --role etcd", "delete nothing", "status extra"] {
        parse(mistake).await.expect(2, &[]);
    }
}

#[tokio::test]
async fn the_settings_file_the_state_directory_and_the_webhook_are_found_where_they_were() {
    let home = TempDir::new().unwrap();
    let report = || Rollcage::new(home.path(), "report --cloudonly");
    report().run().await.expect(1, &[]);

    let folder = home.path().join(".local/state/rollcage/aws.eu-west-1.prod");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("20260307-220000.jsonl"), fixture("rolls/every-event.jsonl")).unwrap();
    report().run().await.expect(0, &["20260307-220000"]);
    let list = Rollcage::new(home.path(), "report --list --cloudonly -o json").run().await;
    assert_same_values("report-list", &list.expect(0, &[]).json());

    report().env("ROLLCAGE_WEBHOOK", "not a URL").run().await.expect(2, &[]);
    fs::create_dir_all(home.path().join(".config/rollcage")).unwrap();
    fs::write(home.path().join(".config/rollcage/config.yaml"), "noSuchKey: 1").unwrap();
    report().run().await.expect(2, &["noSuchKey"]);
}

/// The demo, with the released settings file and a server for its webhook and its Prometheus gates.
struct Demo {
    home: TempDir,
    posts: Arc<Mutex<Vec<Value>>>,
}

impl Demo {
    async fn new(image: &str) -> Self {
        let (home, posts) = (TempDir::new().unwrap(), Arc::new(Mutex::new(Vec::new())));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (server, heard) = (format!("http://{}", listener.local_addr().unwrap()), posts.clone());
        let answer = move |uri: Uri, body: String| async move {
            if uri.path() == "/webhook" {
                heard.lock().unwrap().push(serde_json::from_str(&body).unwrap());
            }
            let series = (uri.query() == Some("query=load")).then(|| json!({"value": [0, "1"]}));
            let data = json!({"resultType": "vector", "result": Vec::from_iter(series)});
            json!({"status": "success", "data": data}).to_string()
        };
        tokio::spawn(async { axum::serve(listener, Router::new().fallback(answer)).await });
        let fleet = format!(
            "{{cluster: prod, zones: 1, boot: 8s, podStart: 1s, podStop: 1s, workloads: [{{name: web, replicas: 2}}],
              groups: [{{name: nodes, size: 2, outdated: 1, image: {image}}}]}}"
        );
        let settings = fixture("settings.yaml").replace("SERVER", &server);
        fs::write(home.path().join("fleet.yaml"), fleet).unwrap();
        fs::write(home.path().join("settings.yaml"), settings).unwrap();
        fs::copy(format!("{FIXTURES}/kops.yaml"), home.path().join("kops.yaml")).unwrap();
        Self { home, posts }
    }

    fn roll(&self, flags: &str) -> Rollcage {
        let home = self.home.path().display();
        let files = format!("--scenario={home}/fleet.yaml --config={home}/settings.yaml");
        Rollcage::new(self.home.path(), &format!("demo --yes --speed=10 -o json {files} {flags}"))
            .env("PROMETHEUS_TOKEN", "secret-of-prometheus")
    }

    fn assert_posted(&self, name: &str) {
        let posts = json!(*self.posts.lock().unwrap());
        assert_same_keys(name, &posts, &["event", "cluster", "mrkdwn", "unfurl_links"]);
    }
}

#[tokio::test]
async fn a_complete_roll_follows_its_settings_tells_its_gates_and_exits_with_0() {
    let demo = Demo::new("good").await;
    let stdout = demo.roll("").run().await.expect(0, &[]).stdout;
    let lines = events(&stdout, &["started", "ended"]);
    assert_same_keys("roll-complete", &lines, &["event", "scope", "shift", "ending"]);
    demo.assert_posted("webhook-finish");

    let pick = &lines[0]["plan"]["groups"][0]["picks"][0];
    let found = events(&stdout, &["replacement_found"]);
    let variables = fs::read_to_string(demo.home.path().join("variables")).unwrap();
    let variables: BTreeMap<_, _> = variables.lines().filter_map(|x| x.split_once('=')).collect();
    for (name, value) in [
        ("ROLLCAGE_CLUSTER", &json!("prod")),
        ("ROLLCAGE_ROLL", &lines[0]["roll"]),
        ("ROLLCAGE_GATE", &json!("last")),
        ("ROLLCAGE_GROUP", &json!("nodes")),
        ("ROLLCAGE_ROLE", &json!("Node")),
        ("ROLLCAGE_INSTANCE", &pick["instance"]),
        ("ROLLCAGE_NODE", &pick["node"]),
        ("ROLLCAGE_NEW_INSTANCE", &found[0]["replacement"]),
    ] {
        assert_eq!(variables[name], *value, "{name}");
    }
    let new_node = variables["ROLLCAGE_NEW_NODE"];
    assert!(!new_node.is_empty() && new_node != pick["node"], "{new_node}");
}

#[tokio::test]
async fn a_roll_on_hold_has_followed_its_flags_and_exits_with_3() {
    let demo = Demo::new("never-joins").await;
    let flags = "--max-surge=1 --max-unavailable=0 --max-parallel-groups=3 --surge-method=detach
        --validate-count=4 --validate-interval=5s --validation-timeout=21s --drain-timeout=7m
        --post-drain-delay=8s --bastion-interval=9s --control-plane-interval=10s --node-interval=11s
        --soak=12s --node-estimate=13m --max-deferred=14 --evict-unmanaged --include-protected
        --allow-managed --allow-downtime --forecast=false --fail-on-drain-error=false --force
        --instance-group=nodes --instance-group-roles=node";
    let stdout = demo.roll(flags).env("ROLLCAGE_OWN_NODE", "own").run().await.expect(3, &[]).stdout;
    let lines = events(&stdout, &["started", "waiting", "held", "stopped"]);
    assert_same_keys("roll-held", &lines, &["event", "scope", "shift", "cause"]);
    demo.assert_posted("webhook-hold");
}

#[tokio::test]
async fn a_roll_that_a_signal_stops_reports_a_failure_and_exits_with_3() {
    let demo = Demo::new("never-joins").await;
    let mut roll = demo.roll("").start();
    roll.wait_for(r#""event":"settled""#).await;
    roll.signal(Signal::TERM);
    let stdout = roll.finish().await.expect(3, &[]).stdout;
    assert_same_keys("roll-stopped", &events(&stdout, &["stopped"]), &["event", "reason"]);
    demo.assert_posted("webhook-failure");
}
