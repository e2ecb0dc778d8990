//! Runs a label group's probe for each of its Nodes, and keeps the answers for a while.

use std::{collections::BTreeMap, process::Stdio, time::Duration};

use futures::{StreamExt, stream};
use tokio::{sync::Mutex, time::Instant};

use super::settings::LabelGroupSettings;
use crate::{
    fleet::{Node, NodeMarker, NodeUid},
    hooks::{HookEnvironment, IfOrphaned, Started, redacted},
};

const TIMEOUT: Duration = Duration::from_secs(20);
const AT_ONCE: usize = 16;
/// A probe usually logs in to its machine, so it is not run at every poll.
const KEPT_FOR: Duration = Duration::from_secs(300);

/// Whether the Node needs an update, or why that is not known.
type Verdict = Result<bool, String>;

struct Answer {
    verdict: Verdict,
    at: Instant,
    boot: String,
    was_cordoned: bool,
}

#[derive(Default)]
pub struct Probes(Mutex<BTreeMap<NodeUid, Answer>>);

impl Answer {
    /// A cordoned Node may be being updated, so it is asked every time. So is one that gave no answer.
    fn holds_for(&self, node: &Node) -> bool {
        self.at.elapsed() < KEPT_FOR
            && self.boot == node.boot
            && self.verdict.is_ok()
            && !self.was_cordoned
            && !node.has(NodeMarker::Cordon)
    }
}

impl Probes {
    /// Starts no probe after `deadline`. Those Nodes keep their last answer, and go first next time.
    pub async fn run(
        &self,
        settings: &LabelGroupSettings,
        nodes: &[&Node],
        variables: impl Fn(&Node) -> HookEnvironment,
        deadline: Instant,
    ) -> BTreeMap<NodeUid, Verdict> {
        let mut answers = self.0.lock().await;
        let boots: BTreeMap<_, _> = nodes.iter().map(|node| (&node.uid, &node.boot)).collect();
        answers.retain(|uid, answer| boots.get(uid).is_some_and(|boot| **boot == answer.boot));
        let mut due: Vec<_> = nodes
            .iter()
            .filter(|node| {
                !node.silent && answers.get(&node.uid).is_none_or(|it| !it.holds_for(node))
            })
            .collect();
        due.sort_by_key(|node| {
            (!node.has(NodeMarker::Cordon), answers.get(&node.uid).map(|it| it.at))
        });
        let runs: Vec<_> =
            due.into_iter().map(|node| probe(settings, node, variables(node), deadline)).collect();
        let found: Vec<_> = stream::iter(runs).buffer_unordered(AT_ONCE).collect().await;
        answers.extend(found.into_iter().flatten());
        answers.iter().map(|(uid, answer)| (uid.clone(), answer.verdict.clone())).collect()
    }
}

async fn probe(
    settings: &LabelGroupSettings,
    node: &Node,
    variables: HookEnvironment,
    deadline: Instant,
) -> Option<(NodeUid, Answer)> {
    let arguments = settings.goal.probe.as_ref().filter(|_| Instant::now() < deadline)?;
    let verdict = async {
        let started = Started::start(
            arguments,
            &settings.folder,
            variables,
            Stdio::null(),
            IfOrphaned::Ends,
        )?;
        let ended = started.finish(TIMEOUT, &redacted, std::future::pending()).await;
        match ended.code() {
            Some(code @ (0 | 1)) => Ok(code == 0),
            _ => Err(ended.describe()),
        }
    };
    let verdict = verdict.await.map_err(|why: String| format!("the probe failed: {why}"));
    let answer = Answer {
        verdict,
        at: Instant::now(),
        boot: node.boot.clone(),
        was_cordoned: node.has(NodeMarker::Cordon),
    };
    Some((node.uid.clone(), answer))
}
