//! What scripts and a chat channel learn of a roll: `status`, notes, reasons and the webhook.

use std::sync::{Arc, Mutex};

use axum::Router;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::lab::{BRISK, Lab, Rollcage, eventually};

#[derive(Clone)]
struct Channel {
    url: String,
    posts: Arc<Mutex<Vec<Value>>>,
}

impl Channel {
    async fn open() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let channel = Self {
            url: format!("http://{}/hook", listener.local_addr().unwrap()),
            posts: Arc::default(),
        };
        let posts = channel.posts.clone();
        let take = move |body: String| async move {
            posts.lock().unwrap().push(serde_json::from_str(&body).unwrap())
        };
        tokio::spawn(async { axum::serve(listener, Router::new().fallback(take)).await });
        channel
    }

    fn events(&self) -> Vec<String> {
        self.posts
            .lock()
            .unwrap()
            .iter()
            .map(|post| post["event"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Waits for the first post of this kind, and returns its text.
    async fn hears(&self, event: &str) -> String {
        eventually(event, async || self.events().iter().any(|it| it == event)).await;
        let posts = self.posts.lock().unwrap();
        posts.iter().find(|post| post["event"] == event).unwrap()["text"]
            .as_str()
            .unwrap()
            .to_owned()
    }
}

#[tokio::test]
async fn a_test_message_is_posted_or_its_failure_is_explained_without_the_url() {
    let (home, channel) = (TempDir::new().unwrap(), Channel::open().await);
    let test = Rollcage::new(home.path(), "test-webhook --name prod");
    test.run().await.refused(2, &["set ROLLCAGE_WEBHOOK"]);
    test.clone().env("ROLLCAGE_WEBHOOK", &channel.url).run().await.expect(0, &["accepted"]);
    assert!(channel.hears("test").await.starts_with("rollcage, prod: a test message"));
    let failed = test
        .env("ROLLCAGE_WEBHOOK", "http://127.0.0.1:1/secret")
        .run()
        .await
        .expect(1, &["not delivered"]);
    assert!(!failed.stderr.contains("secret"), "{failed:?}");
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_channel_and_status_follow_a_roll_through_three_drivers() {
    let (lab, channel) = (Lab::outdated(1).await, Channel::open().await);
    let run = async |user, arguments| lab.rollcage(user, arguments).run().await;
    let roll =
        async || run("watcher", "status -o json").await.expect(0, &[]).json()["roll"].clone();
    assert_eq!(roll().await, Value::Null);
    run("watcher", "status --exit-code").await.expect(3, &["NeedsUpdate"]);
    run("driver", "note early").await.refused(1, &["no recorded roll"]);

    lab.set_budget(4).await;
    let mut first = lab
        .roll(
            "driver",
            "--two-person --forecast=false --reason CHG-1234 --selector kubernetes.io/os=linux",
        )
        .env("ROLLCAGE_WEBHOOK", &channel.url)
        .start();
    assert!(channel.hears("start").await.contains("Reason: CHG-1234."));
    assert!(channel.hears("second_approval").await.contains("approval to drain"));
    let status = roll().await;
    let id = status["id"].as_str().unwrap().to_owned();
    assert_eq!(
        ["state", "driver", "done", "total"].map(|key| status[key].clone()),
        [json!("running"), json!("driver"), json!(0), json!(1)]
    );

    let mut partner =
        lab.rollcage("partner", BRISK).env("ROLLCAGE_WEBHOOK", &channel.url).in_terminal();
    partner.answer("n approve", "n").await;
    partner.answer("y approve", "y").await;
    assert!(channel.hears("blocked").await.contains("waiting will not help"));
    run("watcher", "note calling-the-web-team").await.expect(0, &[&id]);
    run("watcher", "pause --reason INC-7").await.expect(0, &[]);
    first.wait_for("reason for the pause: INC-7").await;
    assert!(channel.hears("pause").await.contains("paused by watcher"));
    run("watcher", "status")
        .await
        .expect(0, &["is unfinished: paused by watcher at 0/1, driver drives"]);
    let report = run("watcher", "report -o json").await.expect(0, &[]).json();
    assert_eq!(report["undo"], "rollcage abort --yes --context lab --state-namespace rollcage");
    run("watcher", "resume").await.expect(0, &[]);

    partner.press("t");
    partner.answer("y drive", "y").await;
    first.finish().await.expect(4, &[]);
    partner.answer("you drive", "q").await;
    partner.answer("y quit", "y").await;
    assert_eq!(partner.exit_code().await, 3);
    assert!(channel.hears("quit").await.contains("cordon on 1 node"));
    let expected = [
        "start",
        "second_approval",
        "note",
        "pause",
        "note",
        "resume",
        "take_over",
        "take_over",
        "quit",
    ];
    // The partner may see the drain blocked again before it quits.
    let mut events = channel.events();
    events.retain(|it| it != "blocked");
    assert_eq!(events, expected);
    for post in channel.posts.lock().unwrap().iter() {
        let end = format!(
            "Roll {id}, driver {}. To join: rollcage watch --context lab --state-namespace rollcage",
            post["driver"].as_str().unwrap()
        );
        assert!(post["text"].as_str().unwrap().ends_with(&end) && post["roll"] == id, "{post}");
    }

    run("watcher", "resume").await.expect(3, &[&format!("`rollcage roll --resume {id} --yes")]);
    run("admin", "note nobody-drives").await.expect(0, &[&id]);
    let status = roll().await;
    assert_eq!(
        json!([status["state"], status["driver"], status["hasDriver"]]),
        json!(["stopped", "partner", false])
    );
    lab.set_budget(3).await;
    lab.roll("driver", "--resume 20200101-000000")
        .run()
        .await
        .refused(2, &["nothing was changed", &id]);
    let last = lab.roll("driver", &format!("--resume {id}")).start();
    let mut watch = lab.rollcage("watcher", "watch").in_terminal();
    while !watch.screen().contains("The roll is complete") {
        eventually("it asks or ends", async || {
            ["n approve", "is complete"].iter().any(|it| watch.screen().contains(it))
        })
        .await;
        if watch.screen().contains("n approve") {
            watch.press("n");
            watch.answer("y approve", "y").await;
            crate::lab::quiet_spell().await;
        }
    }
    last.finish()
        .await
        .expect(0, &["warning: partner posted this roll to a webhook, and you have none"]);
    lab.roll("driver", &format!("--resume {id} --force"))
        .run()
        .await
        .refused(2, &["no unfinished roll"]);

    run("partner", "note verified-afterwards").await.expect(0, &[&id]);
    run("watcher", "status --exit-code").await.expect(0, &["UpToDate"]);
    let record = [
        "| complete | 1 of 1 |",
        "`CHG-1234`",
        "template v1, group wants v2",
        "paused",
        "calling-the-web-team",
        "nobody-drives",
        "verified-afterwards",
    ];
    run("watcher", "report").await.expect(0, &record);
    lab.assert_rolled().await;
}
