//! A proxy before the API server, which can answer in its place and cut its watches.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use axum::{
    Router,
    body::{Body, Bytes},
    http::{HeaderMap, Method, Uri},
    response::{IntoResponse, Response},
};
use serde_json::json;
use tokio::sync::Notify;

use super::ControlPlane;

pub struct Gateway {
    pub kubeconfig: PathBuf,
    cut: Arc<Notify>,
}

impl Gateway {
    /// It acts as the user `driver`.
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
        let scissors = cut.clone();
        let serve = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
            if let Some(response) = answer(&uri) {
                return response;
            }
            let request =
                http.request(method, format!("https://127.0.0.1:{port}{uri}")).headers(headers);
            let reply = request.bearer_auth("secret-of-driver").body(body).send().await.unwrap();
            let status = reply.status();
            let chunks =
                futures::stream::try_unfold((reply, scissors), async |(mut reply, scissors)| {
                    let chunk = tokio::select! {
                        chunk = reply.chunk() => chunk.map_err(std::io::Error::other)?,
                        () = scissors.notified() => return Err(std::io::Error::other("cut")),
                    };
                    Ok(chunk.map(|chunk| (chunk, (reply, scissors))))
                });
            (status, Body::from_stream(chunks)).into_response()
        };
        let listener =
            axum::serve::ListenerExt::tap_io(listener, |stream| stream.set_nodelay(true).unwrap());
        tokio::spawn(async { axum::serve(listener, Router::new().fallback(serve)).await });
        Self { kubeconfig, cut }
    }

    pub fn cut_watches(&self) {
        self.cut.notify_waiters();
    }
}
