//! A load balancer in front of a NodePort, and a steady stream of requests through it.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde_json::Value;
use tokio::{
    sync::oneshot,
    task::{JoinHandle, JoinSet},
};

use super::{
    super::{Kube, eventually, observer::is_ready},
    name_of,
};

pub const PER_SECOND: u32 = 20;
const TIMEOUT: Duration = Duration::from_secs(5);
const BALANCER_INTERVAL: Duration = Duration::from_secs(2);
/// A stream that nobody stops ends by itself after this long.
const LONGEST_STREAM: Duration = Duration::from_secs(30 * 60);
const EXCLUSION_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// A request that got no complete answer with a status of success.
#[derive(Clone, Debug)]
pub struct Loss {
    pub sent_at: Timestamp,
    /// The Node that it was sent to. `None` if the load balancer had no Node.
    pub through: Option<String>,
    pub error: String,
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub sent: usize,
    /// How often each body came back.
    pub answers: BTreeMap<String, usize>,
    pub lost: Vec<Loss>,
    pub slowest_answer: Duration,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sent, lost, slowest) = (self.sent, self.lost.len(), self.slowest_answer);
        write!(f, "{sent} requests, {lost} lost; the slowest answer took {slowest:.0?}")?;
        self.lost.iter().try_for_each(|Loss { sent_at, through, error }| {
            write!(f, "\n  {sent_at:.3} through {}: {error}", through.as_deref().unwrap_or("none"))
        })
    }
}

struct Balancer {
    http: reqwest::Client,
    port: u16,
    /// The URL of each Node that gets requests, by name.
    targets: Mutex<BTreeMap<String, String>>,
}

impl Balancer {
    async fn get(&self, url: &str) -> reqwest::Result<String> {
        self.http.get(url).send().await?.error_for_status()?.text().await
    }

    fn url_of(&self, node: &Value) -> Option<String> {
        let addresses = node["status"]["addresses"].as_array()?;
        let address = addresses.iter().find(|address| address["type"] == "InternalIP")?;
        Some(format!("http://{}:{}/", address["address"].as_str()?, self.port))
    }

    /// Keeps the targets current. A Node is removed only when it is gone, NotReady or labelled as
    /// excluded. Removing it after a failed health check would hide lost requests.
    async fn follow(self: Arc<Self>, kube: Kube) {
        let mut ticks = tokio::time::interval(BALANCER_INTERVAL);
        loop {
            ticks.tick().await;
            let Ok(mut nodes) = kube.try_list("nodes").await else { continue };
            nodes.retain(|node| {
                is_ready(node) && node["metadata"]["labels"][EXCLUSION_LABEL].is_null()
            });
            {
                let mut targets = self.targets.lock().unwrap();
                targets.retain(|name, _| nodes.iter().any(|node| name_of(node) == name));
                nodes.retain(|node| !targets.contains_key(name_of(node)));
            }
            futures::future::join_all(nodes.iter().map(|node| self.add_if_it_answers(node))).await;
        }
    }

    async fn add_if_it_answers(&self, node: &Value) {
        let Some(url) = self.url_of(node) else { return };
        // A longer wait would delay the next removal.
        if let Ok(Ok(_)) = tokio::time::timeout(BALANCER_INTERVAL / 2, self.get(&url)).await {
            self.targets.lock().unwrap().insert(name_of(node).to_owned(), url);
        }
    }

    /// Sends one request to the next Node in round-robin order, with no retry.
    async fn request(self: Arc<Self>, turn: usize, tally: Arc<Mutex<Tally>>) {
        let target = {
            let targets = self.targets.lock().unwrap();
            let target = targets.iter().cycle().nth(turn % targets.len().max(1));
            target.map(|(name, url)| (name.clone(), url.clone()))
        };
        let (sent_at, began) = (Timestamp::now(), Instant::now());
        tally.lock().unwrap().sent += 1;
        let answer = match &target {
            Some((_, url)) => self.get(url).await.map_err(|error| format!("{error:?}")),
            None => Err("the load balancer has no Node".to_owned()),
        };
        let mut tally = tally.lock().unwrap();
        match answer {
            Ok(body) => {
                *tally.answers.entry(body.trim().to_owned()).or_default() += 1;
                tally.slowest_answer = tally.slowest_answer.max(began.elapsed());
            }
            Err(error) => {
                tally.lost.push(Loss { sent_at, through: target.map(|(name, _)| name), error });
            }
        }
    }
}

/// A running stream of requests. Dropping this value ends the stream.
pub struct Requests {
    tally: Arc<Mutex<Tally>>,
    stop: oneshot::Sender<()>,
    stream: JoinHandle<()>,
    _balancer: JoinSet<()>,
}

impl Requests {
    /// Starts the stream once every Node answers on this NodePort.
    pub async fn start(kube: &Kube, port: u16) -> Self {
        // Each request gets a new connection, so kube-proxy chooses a pod each time.
        let http = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).timeout(TIMEOUT);
        let balancer =
            Arc::new(Balancer { http: http.build().unwrap(), port, targets: Mutex::default() });
        let mut following = JoinSet::new();
        following.spawn(balancer.clone().follow(kube.clone()));
        eventually("every Node answers on the NodePort", async || {
            let nodes = kube.list("nodes").await;
            balancer.targets.lock().unwrap().len() == nodes.len()
        })
        .await;
        let (tally, (stop, stopped)) = (Arc::<Mutex<Tally>>::default(), oneshot::channel());
        let stream = tokio::spawn(stream(balancer, tally.clone(), stopped));
        Self { tally, stop, stream, _balancer: following }
    }

    /// A request that is still open counts as sent, but not yet as answered or lost.
    pub fn so_far(&self) -> Tally {
        self.tally.lock().unwrap().clone()
    }

    /// Stops sending, and waits until each open request is answered or lost.
    pub async fn stop(self) -> Tally {
        self.stop.send(()).expect("the stream of requests ended before it was stopped");
        self.stream.await.unwrap();
        let tally = self.tally.lock().unwrap().clone();
        assert_eq!(tally.answers.values().sum::<usize>() + tally.lost.len(), tally.sent);
        tally
    }
}

/// Sends requests at a fixed rate, however long the answers take.
async fn stream(
    balancer: Arc<Balancer>,
    tally: Arc<Mutex<Tally>>,
    mut stop: oneshot::Receiver<()>,
) {
    let mut ticks = tokio::time::interval(Duration::from_secs(1) / PER_SECOND);
    let mut requests = JoinSet::new();
    for turn in 0..LONGEST_STREAM.as_secs() as usize * PER_SECOND as usize {
        tokio::select! {
            _ = &mut stop => break,
            _ = ticks.tick() => requests.spawn(balancer.clone().request(turn, tally.clone())),
        };
    }
    drop(stop);
    requests.join_all().await;
}
