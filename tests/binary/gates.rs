//! The user's own gates and the webhook, with real commands and servers around the demo fleet.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    http::{StatusCode, Uri},
};
use tempfile::TempDir;

use crate::lab::{Finished, Rollcage};

const FLEET: &str = "{zones: 1, boot: 20s, groups: [{name: nodes, size: 2, outdated: 1}], workloads: [{name: web, replicas: 2}]}";

async fn roll(home: &TempDir, settings: &str) -> Finished {
    let [scenario, config] = ["fleet.yaml", "settings.yaml"].map(|name| home.path().join(name));
    fs::write(&scenario, FLEET).unwrap();
    fs::write(&config, settings).unwrap();
    let arguments = format!(
        "demo --yes --speed=20 --scenario={} --config={}",
        scenario.display(),
        config.display()
    );
    Rollcage::new(home.path(), &arguments).env("API_TOKEN", "secret-of-the-user").run().await
}

/// Starts a server that replies with each of `answers` in turn, and then repeats the last one.
/// Returns its URL and the requests that it has received.
async fn serve(answers: &'static [(u16, &'static str)]) -> (String, Arc<Mutex<Vec<String>>>) {
    let (listener, heard) = (
        tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(),
        Arc::new(Mutex::new(Vec::new())),
    );
    let (url, log) = (format!("http://{}", listener.local_addr().unwrap()), heard.clone());
    let answer = move |uri: Uri, body: String| async move {
        let mut log = log.lock().unwrap();
        log.push(format!("{uri} {body}"));
        let (status, text) = answers[log.len().min(answers.len()) - 1];
        (StatusCode::from_u16(status).unwrap(), text)
    };
    tokio::spawn(async { axum::serve(listener, Router::new().fallback(answer)).await });
    (url, heard)
}

#[tokio::test]
async fn commands_run_in_order_with_their_facts_and_a_failing_webhook_stops_nothing() {
    let (home, (url, heard)) = (TempDir::new().unwrap(), serve(&[(500, "")]).await);
    let say = r#"[sh, -c, 'echo "$ROLLCAGE_GATE $ROLLCAGE_GROUP $ROLLCAGE_NODE $ROLLCAGE_NEW_NODE $1 $API_TOKEN" | tee -a said', sh, '$(touch pwned)']"#;
    let settings = format!(
        "webhook: {url}/secret-of-the-channel\ngates:\n- {{name: last, when: afterValidate, run: {say}}}\n- {{name: first, when: beforeDrain, run: {say}}}\n- {{name: then, when: afterDrain, run: {say}}}"
    );
    let finished = roll(&home, &settings)
        .await
        .expect(0, &["$(touch pwned) [secret]", "Could not notify the webhook"]);
    let steps = [
        "gate first passed",
        "cordon ip-",
        "evict",
        "gate then passed",
        "terminate",
        "gate last passed",
        "replaced",
    ];
    assert!(
        steps.map(|step| finished.stdout.find(step).unwrap()).is_sorted(),
        "{}",
        finished.stdout
    );
    assert!(!format!("{finished:?}").contains("secret-of") && !home.path().join("pwned").exists());
    let said = fs::read_to_string(home.path().join("said")).unwrap();
    assert_eq!(
        (
            said.lines().count(),
            said.matches(" nodes ip-10-0-0-").count(),
            said.matches(" ip-").count()
        ),
        (3, 3, 6),
        "{said}"
    );
    let last = heard.lock().unwrap().pop().unwrap();
    assert!(
        last.contains(r#""text":"rollcage, demo: the roll is complete, 1 of 1 done."#),
        "{last}"
    );
}

#[tokio::test]
async fn a_command_that_fails_or_overruns_holds_and_its_output_is_no_markup() {
    let (home, (url, heard)) = (TempDir::new().unwrap(), serve(&[(200, "ok")]).await);
    let gate = |run: &str| {
        format!(
            "webhook: {url}\ngates: [{{name: lag, when: beforeDrain, timeout: 1s, run: {run}}}]"
        )
    };
    let failed = roll(&home, &gate(r#"[sh, -c, 'printf "\033[2J<!channel>"; exit 7']"#))
        .await
        .expect(3, &["your gate lag failed", "exit status: 7"]);
    assert!(!failed.stdout.contains("cordon"));
    let told = heard.lock().unwrap().concat();
    assert!(
        told.contains(r#""event":"hold""#)
            && told.contains("&lt;!channel&gt;")
            && !told.contains("u001b"),
        "{told}"
    );

    roll(&home, &gate("[sh, -c, '(sleep 2; touch late) & wait']"))
        .await
        .expect(3, &["timed out after 1s"]);
    roll(&home, &gate("[./absent]")).await.expect(3, &["./absent cannot be run"]);
    roll(&home, &gate("[]")).await.refused(2, &["settings.yaml: gate lag: give it either"]);
    assert!(!home.path().join("late").exists(), "a child of the command outlived it");
}

#[tokio::test]
async fn field_case_11_a_query_must_stay_good_for_the_whole_clean_period() {
    const GOOD: (u16, &str) = (
        200,
        r#"{"status": "success", "data": {"resultType": "vector", "result": [{"value": [0, "0.001"]}]}}"#,
    );
    const BAD: (u16, &str) =
        (200, r#"{"status": "success", "data": {"resultType": "scalar", "result": [0, "0.2"]}}"#);
    let (home, (url, heard)) =
        (TempDir::new().unwrap(), serve(&[GOOD, BAD, (503, ""), GOOD]).await);
    let settings = format!(
        "gates: [{{name: errors, when: validate, prometheus: {{url: '{url}', query: 'rate(e[1m])', max: 0.01}}}}]"
    );
    let finished = roll(&home, &settings).await.expect(0, &[]);
    let steps = [
        "gate errors passed",
        "returned 0.2, which is outside -inf to 0.01",
        "validation starts over",
        "cordon ip-",
    ];
    assert!(
        steps.map(|step| finished.stdout.find(step).unwrap()).is_sorted(),
        "{}",
        finished.stdout
    );
    assert_eq!(heard.lock().unwrap()[0], "/api/v1/query?query=rate%28e%5B1m%5D%29 ");
}

#[tokio::test]
async fn a_query_url_without_a_scheme_is_refused_before_the_roll() {
    let query = "{url: 'localhost:9090', query: up, min: 1}";
    let settings = format!("gates: [{{name: errors, when: validate, prometheus: {query}}}]");
    roll(&TempDir::new().unwrap(), &settings).await.expect(2, &["must begin with http://"]);
}
