//! Reading the events and activities that a detail page shows.

use jiff::{SignedDuration, Timestamp};

use super::{
    details::{DetailRequest, Details, Logs, Subject},
    state::{Input, RollProcess},
};
use crate::fleet::{Activity, Involved};

/// How often the logs are read again. It is long because these reads share the cloud's rate limits
/// with the roll.
const REFRESH: SignedDuration = SignedDuration::from_secs(15);

/// The page of a pod reads nothing from the cloud.
const REFRESH_POD: SignedDuration = SignedDuration::from_secs(3);
const ENTRIES_KEPT: usize = 20;

fn newest(mut entries: Vec<Activity>) -> Vec<Activity> {
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.at));
    entries.truncate(ENTRIES_KEPT);
    entries
}

impl RollProcess {
    pub(super) fn show_details(&mut self, subject: Option<Subject>) {
        self.screen.detail_request =
            subject.map(|subject| DetailRequest { subject, logs: None, due: Some(Timestamp::MIN) });
    }

    pub(super) fn handle_logs(&mut self, subject: &Subject, logs: Logs) {
        if let Some(detail_request) = self
            .screen
            .detail_request
            .as_mut()
            .filter(|detail_request| detail_request.subject == *subject)
        {
            (detail_request.logs, detail_request.due) = (
                Some(logs.into()),
                Some(
                    self.setup.clock.now()
                        + if subject.pod.is_some() { REFRESH_POD } else { REFRESH },
                ),
            );
        }
    }

    pub(super) fn details(&self) -> Option<Details> {
        let DetailRequest { subject, logs, .. } = self.screen.detail_request.as_ref()?;
        let pods = subject.instance.as_ref().map(|id| self.pods_of(id)).unwrap_or_default();
        Some(Details { subject: subject.clone(), pods, logs: logs.clone() })
    }

    pub(super) fn refresh_details(&mut self) {
        let Some(due) =
            self.screen.detail_request.as_ref().and_then(|detail_request| detail_request.due)
        else {
            return;
        };
        if self.setup.clock.now() < due {
            return self.wake_by(due);
        }
        let Some(Details { subject, pods, .. }) = self.details() else { return };
        self.screen.detail_request.iter_mut().for_each(|detail_request| detail_request.due = None);
        let machine_run = self.journal.log.as_ref().and_then(|log| subject.machine_run(log.roll()));
        let involved: Vec<_> = match (&subject.pod, &subject.instance) {
            (Some(pod), _) => {
                let successor =
                    pods.iter().find(|way| way.pod == *pod).and_then(|way| way.successor.as_ref());
                let successor = successor
                    .map(|successor| &successor.pod.name)
                    .filter(|name| **name != pod.name);
                [&pod.name].into_iter().chain(successor).cloned().map(Involved::Pod).collect()
            }
            (None, Some(id)) => {
                let node = self.world.cluster.node_of(id).map(|node| node.name.clone());
                node.or(machine_run.and_then(|machine_run| machine_run.selected.node.clone()))
                    .map(Involved::Node)
                    .into_iter()
                    .collect()
            }
            (None, None) => Vec::new(),
        };
        let mut groups = self.world.fleet.iter().flat_map(|fleet| &fleet.groups);
        let group = groups.find(|group| group.name == subject.group && subject.pod.is_none());
        let group = group.map(|group| (group.backend, group.reference()));
        let (backends, inputs) = (self.setup.backends.clone(), self.channels.inputs.clone());
        let cluster = self.setup.cluster.clone().filter(|_| !involved.is_empty());
        self.tasks.work.spawn(async move {
            let events = async {
                let cluster = cluster.as_ref()?;
                let lists = futures::future::try_join_all(
                    involved.iter().map(|about| cluster.events(about)),
                );
                Some(lists.await.map(|lists| newest(lists.concat())))
            };
            let activity = async {
                let (backend, group) = group?;
                Some(backends.get(backend).ok()?.activity(&group).await.map(newest))
            };
            let pod =
                async { Some(cluster.as_ref()?.describe_pod(&subject.pod.as_ref()?.name).await) };
            let (events, activity, pod) = tokio::join!(events, activity, pod);
            let _ =
                inputs.send(Input::DetailsRead(subject, Box::new(Logs { events, activity, pod })));
        });
    }
}
