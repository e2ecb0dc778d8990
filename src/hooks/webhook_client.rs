//! Posts messages to a chat channel, in the format of Slack's incoming webhooks.

use std::{fmt, time::Duration};

use reqwest::Url;
use serde::Serialize;
use serde_json::json;

use super::request::{client, describe, http_url};
use crate::fleet::{ClusterName, Person, RollId, printable};

/// The `event` of a post.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PostKind {
    Start,
    Pause,
    Resume,
    Note,
    TakeOver,
    SecondApproval,
    Blocked,
    Hold,
    Quit,
    Finish,
    Failure,
    Test,
}

pub struct Post {
    pub cluster: ClusterName,
    pub kind: PostKind,
    pub message: String,
    pub roll: Option<PostedRoll>,
}

pub struct PostedRoll {
    pub id: RollId,
    pub driver: Person,
    pub join_command: Option<String>,
}

#[derive(Clone)]
pub struct Webhook(Url);

/// Hides the URL, because it is a secret.
impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Webhook")
    }
}

impl Webhook {
    pub const DEADLINE: Duration = Duration::from_secs(5);

    pub fn new(url: &str) -> Option<Self> {
        http_url(url.trim()).map(Self)
    }

    pub async fn post(&self, post: &Post) -> Result<(), String> {
        let (Post { cluster, kind, message, .. }, roll) = (post, post.roll.as_ref());
        let join = roll.and_then(|it| it.join_command.as_ref());
        let about = roll.map(|it| format!(" Roll {}, driver {}.", it.id, it.driver));
        let about: String =
            about.into_iter().chain(join.map(|it| format!(" To join: {it}"))).collect();
        // Escape the text, because Slack interprets `<!channel>` and links even when markup is off.
        let text = printable(&format!("rollcage, {cluster}: {message}{about}"))
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;");
        let body = json!({"text": text, "mrkdwn": false, "unfurl_links": false, "event": kind, "cluster": cluster,
            "roll": roll.map(|it| &it.id), "driver": roll.map(|it| &it.driver), "join": join});
        let response = client(Self::DEADLINE)?.post(self.0.clone()).json(&body).send().await;
        response.and_then(reqwest::Response::error_for_status).map(drop).map_err(describe)
    }
}
