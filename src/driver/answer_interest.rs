//! Computes what the cockpit has asked for, and follows the log that it shows.

use std::{sync::Arc, time::Duration};

use jiff::SignedDuration;
use tokio::{sync::mpsc, time::sleep};

use super::{
    interest::{Answers, Interest, LogTail, WorkloadsOf},
    snapshot::Preview,
    state::{Input, RollProcess},
};
use crate::{
    cluster::Cluster,
    fleet::{ContainerState, InstanceId, LogSource, Matches, PodUid},
    roll::{AffectedWorkload, PodMove, affected_workloads, moves_of_pods},
};

/// A pass over all pods delays the rules. So one is made each second, and less often for more pods than this.
const PODS_PER_SECOND: usize = 30_000;
const LINES_KEPT: usize = 5000;
/// New lines are passed on in batches, so that a busy log does not keep the rules running.
const LOG_BATCH: Duration = Duration::from_millis(200);
const REOPEN_LOG_AFTER: Duration = Duration::from_secs(3);

impl RollProcess {
    pub(super) fn set_interest(&mut self, interest: Interest) {
        let state = &mut self.screen.interest;
        state.answers.matches.take_if(|it| Some(&it.text) != interest.search.as_ref());
        state.answers.workloads.take_if(|(of, _)| Some(*of) != interest.workloads);
        if interest.log != state.interest.log {
            state.log_task.take().inspect(|task| task.abort());
            state.answers.log = None;
            if let Some((source, cluster)) = interest.log.clone().zip(self.setup.cluster.clone()) {
                let inputs = self.channels.inputs.clone();
                let show =
                    move |tail: &LogTail| drop(inputs.send(Input::LogRead(Arc::new(tail.clone()))));
                state.log_task = Some(self.tasks.work.spawn(follow_log(cluster, source, show)));
            }
        }
        state.interest = interest;
    }

    pub(super) fn log_read(&mut self, tail: Arc<LogTail>) {
        let state = &mut self.screen.interest;
        if state.interest.log.as_ref() == Some(&tail.source) {
            state.answers.log = Some(tail);
        }
    }

    pub(super) fn answers(&mut self, preview: Option<&Preview>) -> Answers {
        let (now, state) = (self.setup.clock.now(), &self.screen.interest);
        let (Interest { search, pods_of, workloads, .. }, mut answers) =
            (state.interest.clone(), state.answers.clone());
        let (is_due, next) = (now >= state.due, state.due);
        if let Some(text) = search.as_ref().filter(|_| is_due || answers.matches.is_none()) {
            let found = Matches::of(text, &self.world.cluster);
            // The cockpit sorts its rows again whenever this is another value.
            answers.matches =
                answers.matches.filter(|former| **former == found).or(Some(Arc::new(found)));
        }
        if let Some(of) = workloads.filter(|_| is_due || answers.workloads.is_none()) {
            answers.workloads = Some((of, self.workloads_of(of, preview).into()));
        }
        answers.pods = pods_of.map(|id| (id.clone(), self.pods_of(&id).into()));
        if is_due {
            let seconds = 1 + self.world.cluster.pod_count() / PODS_PER_SECOND;
            self.screen.interest.due = now + SignedDuration::from_secs(seconds as i64);
        } else if search.is_some() || workloads.is_some() {
            self.wake_by(next);
        }
        self.screen.interest.answers = answers.clone();
        answers
    }

    /// The pods that are on the machine, or that the roll has evicted from it.
    pub(super) fn pods_of(&self, id: &InstanceId) -> Vec<PodMove> {
        let (cluster, log) =
            (&self.world.cluster, self.journal.log.as_ref().filter(|_| self.journal.has_seen_roll));
        let node = cluster.node_of(id);
        let drain = node.map(|node| InstanceId::of_drain(&node.name, &node.uid));
        let mut machine_runs =
            log.into_iter().flat_map(|log| log.roll().all_machine_runs()).map(|(_, it)| it);
        let machine_run = machine_runs.rfind(|it| it.id() == id || Some(it.id()) == drain.as_ref());
        let pod_moves = machine_run.map(|it| self.pod_moves_of(it));
        moves_of_pods(node, machine_run.zip(pod_moves.as_ref()), cluster, self.setup.clock.now())
    }

    fn workloads_of(&self, of: WorkloadsOf, preview: Option<&Preview>) -> Vec<AffectedWorkload> {
        let cluster = &self.world.cluster;
        let roll =
            self.journal.log.as_ref().filter(|_| self.journal.has_seen_roll).map(|log| log.roll());
        let (mut machine_runs, rest): (Vec<_>, _) = match (roll, of) {
            (Some(roll), WorkloadsOf::MachinesInProgress) => (roll.machine_runs().collect(), None),
            (Some(roll), WorkloadsOf::Roll) => {
                (roll.all_machine_runs().collect(), Some(roll.rest()))
            }
            (None, _) => (
                Vec::new(),
                preview.filter(|_| of == WorkloadsOf::Roll).map(|it| it.selection.clone()),
            ),
        };
        machine_runs.sort_by_key(|(_, it)| it.opened);
        let open = machine_runs.iter().filter(|(_, it)| it.result.is_none());
        let parts = || rest.iter().flat_map(|rest| &rest.groups);
        let machines = open
            .clone()
            .map(|(_, it)| it.id())
            .chain(parts().flat_map(|part| &part.machines).map(|it| &it.instance));
        // One entry stands for all the machines of a delegated group.
        let whole =
            open.map(|(run, _)| &run.selection).chain(parts()).filter(|part| part.is_delegated());
        let whole = whole.filter_map(|part| self.world.fleet.as_ref()?.group(&part.group.id));
        let nodes = machines
            .filter_map(|id| cluster.node_of(id))
            .chain(whole.flat_map(|group| cluster.nodes_of(group)));
        affected_workloads(
            roll.map(|it| &**it),
            nodes.map(|node| &node.name),
            machine_runs.iter().map(|(_, it)| (*it, self.pod_moves_of(it))),
            cluster,
        )
    }
}

/// Identifies one run of a container, by its pod and its number of restarts. The flag says if it still runs.
async fn run_of(cluster: &dyn Cluster, source: &LogSource) -> Option<((PodUid, u32), bool)> {
    let pod = cluster.describe_pod(&source.pod).await.ok()??;
    let container = pod.containers.iter().find(|it| it.name == source.container)?;
    Some((
        (pod.uid.clone(), container.restarts),
        matches!(container.state, ContainerState::Running { .. }),
    ))
}

/// Follows the log through the container's restarts, and keeps the lines of its earlier runs.
async fn follow_log(cluster: Arc<dyn Cluster>, source: LogSource, show: impl Fn(&LogTail)) {
    let mut tail =
        LogTail { source: source.clone(), lines: Default::default(), dropped: 0, end: None };
    let mut run = run_of(&*cluster, &source).await.map(|(run, _)| run);
    // How many lines came before this run's, including those that were dropped.
    let mut earlier = 0usize;
    loop {
        let (sender, mut lines) = mpsc::channel(LINES_KEPT);
        let collect = async {
            let mut is_first = true;
            loop {
                sleep(LOG_BATCH).await;
                let batch: Vec<_> =
                    std::iter::from_fn(|| lines.try_recv().ok()).take(LINES_KEPT).collect();
                let has_news = !batch.is_empty();
                // A log that is opened again repeats its lines. The former ones stay until those arrive.
                if has_news && std::mem::take(&mut is_first) {
                    tail.dropped = tail.dropped.min(earlier);
                    tail.lines.truncate(earlier - tail.dropped);
                }
                tail.lines.extend(batch.into_iter().map(Arc::from));
                tail.dropped +=
                    tail.lines.drain(..tail.lines.len().saturating_sub(LINES_KEPT)).count();
                if lines.is_closed() && lines.is_empty() {
                    return;
                } else if has_news || tail.lines.is_empty() {
                    tail.end = None;
                    show(&tail);
                }
            }
        };
        let (end, ()) = tokio::join!(cluster.read_log(&source, sender), collect);
        let is_complete = end.is_ok();
        tail.end = Some(end);
        show(&tail);
        if source.previous && is_complete {
            return;
        }
        loop {
            sleep(REOPEN_LOG_AFTER).await;
            let Some((latest, is_running)) = run_of(&*cluster, &source).await else { continue };
            if run.replace(latest.clone()).is_some_and(|former| former != latest) {
                if !tail.lines.is_empty() {
                    tail.lines.push_back("--- The container has started again ---".into());
                }
                earlier = tail.dropped + tail.lines.len();
                break;
            } else if !source.previous && (is_running || !is_complete) {
                break;
            }
        }
    }
}
