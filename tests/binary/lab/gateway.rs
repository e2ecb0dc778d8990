//! A proxy in front of the API server. It can answer requests itself, and break or silence watches.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    task::Poll,
};

use axum::{
    Router,
    body::{Body, Bytes},
    http::{HeaderMap, Method, Uri},
    response::{IntoResponse, Response},
};
use futures::StreamExt;
use serde_json::json;
use tokio::sync::{Notify, watch};

use super::ControlPlane;

pub struct Gateway {
    pub kubeconfig: PathBuf,
    cut: Arc<Notify>,
    silence: watch::Sender<()>,
    /// If set, a change to the cluster gets no reply, and is listed here once it has been made.
    lost_replies: Arc<Mutex<Option<Vec<String>>>>,
}

impl Gateway {
    /// Starts the proxy. It forwards requests as the user `driver`.
    pub async fn start(
        folder: &Path,
        plane: &ControlPlane,
        answer: impl Fn(&Uri) -> Option<Response> + Clone + Send + Sync + 'static,
    ) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (server, kubeconfig) = (
            format!("http://{}", listener.local_addr().unwrap()),
            folder.join("gateway.kubeconfig"),
        );
        let config = json!({
            "current-context": "lab", "clusters": [{"name": "lab", "cluster": {"server": server}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}], "users": [{"name": "lab", "user": {}}],
        });
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        let http = reqwest::Client::builder()
            .no_proxy()
            .danger_accept_invalid_certs(true)
            .build()
            .unwrap();
        let (port, cut) = (plane.port, Arc::new(Notify::new()));
        let (scissors, silence) = (cut.clone(), watch::Sender::new(()));
        let silences = silence.clone();
        let lost_replies = Arc::<Mutex<Option<Vec<String>>>>::default();
        let lost = lost_replies.clone();
        let serve = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
            if let Some(response) = answer(&uri) {
                return response;
            }
            let is_watch = uri.query().is_some_and(|query| query.contains("watch=true"));
            let silenced =
                (is_watch && uri.path().ends_with("/pods")).then(|| silences.subscribe());
            let is_change = method != Method::GET
                && !["/namespaces/rollcage/", "reviews", "dryRun"]
                    .iter()
                    .any(|word| uri.to_string().contains(word));
            let call = format!("{method} {}", uri.path());
            let request =
                http.request(method, format!("https://127.0.0.1:{port}{uri}")).headers(headers);
            // axum drops this handler if rollcage is killed, but the API server may still make the
            // change. A separate task goes on, and counts it.
            let forward = tokio::spawn(async move {
                let reply =
                    request.bearer_auth("secret-of-driver").body(body).send().await.unwrap();
                match lost.lock().unwrap().as_mut() {
                    Some(lost) if is_change && reply.status().is_success() => lost.push(call),
                    _ => return Some(reply),
                }
                None
            });
            let Some(reply) = forward.await.unwrap() else { return std::future::pending().await };
            let status = reply.status();
            let chunks =
                futures::stream::try_unfold((reply, scissors), async |(mut reply, scissors)| {
                    let chunk = tokio::select! {
                        chunk = reply.chunk() => chunk.map_err(std::io::Error::other)?,
                        () = scissors.notified() => return Err(std::io::Error::other("cut")),
                    };
                    Ok(chunk.map(|chunk| (chunk, (reply, scissors))))
                });
            let mut chunks = Box::pin(chunks);
            let chunks = futures::stream::poll_fn(move |context| match &silenced {
                Some(silenced) if silenced.has_changed().unwrap_or(true) => Poll::Pending,
                _ => chunks.poll_next_unpin(context),
            });
            (status, Body::from_stream(chunks)).into_response()
        };
        let listener =
            axum::serve::ListenerExt::tap_io(listener, |stream| stream.set_nodelay(true).unwrap());
        tokio::spawn(async { axum::serve(listener, Router::new().fallback(serve)).await });
        Self { kubeconfig, cut, silence, lost_replies }
    }

    /// From now on, loses the reply to every change. Returns the changes whose replies it has lost.
    pub fn lose_replies(&self) -> Vec<String> {
        self.lost_replies.lock().unwrap().get_or_insert_default().clone()
    }

    pub fn cut_watches(&self) {
        self.cut.notify_waiters();
    }

    /// Makes the open pod watches deliver no more events, as on a dead connection. New watches
    /// work.
    pub fn silence_pod_watches(&self) {
        self.silence.send_replace(());
    }
}
