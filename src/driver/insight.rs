//! The detail of what the operator is looking at, kept current for as long as they look.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::session::{Input, Session};
use crate::{
    fleet::{Activity, Fault, GroupName, InstanceId, Involved, PodRef},
    roll::{Lane, PodWay, Roll, ways},
};

/// These reads share the cloud's rate limits with the roll.
const REFRESH: SignedDuration = SignedDuration::from_secs(15);
const ENTRIES_KEPT: usize = 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subject {
    pub group: GroupName,
    pub instance: Option<InstanceId>,
    pub pod: Option<PodRef>,
}

/// Newest first.
pub type Heard = Result<Vec<Activity>, Fault>;

/// `None` where there is no such log to read.
#[derive(Clone, Debug, Default)]
pub struct Logs {
    pub events: Option<Heard>,
    pub activity: Option<Heard>,
}

#[derive(Clone, Debug)]
pub struct Insight {
    pub subject: Subject,
    pub pods: Vec<PodWay>,
    /// `None` until they have been read.
    pub logs: Option<Arc<Logs>>,
}

pub(super) struct Study {
    pub subject: Subject,
    logs: Option<Arc<Logs>>,
    /// `None` while a read is under way.
    due: Option<Timestamp>,
}

impl Subject {
    /// Its machine's latest.
    pub(super) fn lane<'a>(&self, roll: &'a Roll) -> Option<&'a Lane> {
        roll.all_lanes()
            .map(|(_, lane)| lane)
            .rfind(|lane| Some(lane.id()) == self.instance.as_ref())
    }
}

fn newest(mut entries: Vec<Activity>) -> Vec<Activity> {
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.at));
    entries.truncate(ENTRIES_KEPT);
    entries
}

impl Session {
    pub(super) fn turn_to(&mut self, subject: Option<Subject>) {
        self.study =
            subject.map(|subject| Study { subject, logs: None, due: Some(Timestamp::MIN) });
    }

    pub(super) fn studied(&mut self, subject: &Subject, logs: Logs) {
        if let Some(study) = self.study.as_mut().filter(|study| study.subject == *subject) {
            (study.logs, study.due) = (Some(logs.into()), Some(self.setup.clock.now() + REFRESH));
        }
    }

    pub(super) fn insight(&self) -> Option<Insight> {
        let (Study { subject, logs, .. }, cluster) = (self.study.as_ref()?, &self.world.cluster);
        let lane = self
            .log
            .as_ref()
            .filter(|_| self.has_seen_roll)
            .and_then(|log| subject.lane(log.roll()));
        let trail = lane.map(|lane| self.trail_of(lane));
        let node = subject.instance.as_ref().and_then(|id| cluster.node_of(id));
        let pods = ways(node, lane.zip(trail.as_ref()), cluster, self.setup.clock.now());
        Some(Insight { subject: subject.clone(), pods, logs: logs.clone() })
    }

    pub(super) fn keep_studying(&mut self) {
        let Some(due) = self.study.as_ref().and_then(|study| study.due) else { return };
        if self.setup.clock.now() < due {
            return self.wake_by(due);
        }
        let Some(Insight { subject, pods, .. }) = self.insight() else { return };
        self.study.iter_mut().for_each(|study| study.due = None);
        let lane = self.log.as_ref().and_then(|log| subject.lane(log.roll()));
        let involved: Vec<_> = match (&subject.pod, &subject.instance) {
            (Some(pod), _) => {
                let heir =
                    pods.iter().find(|way| way.pod == *pod).and_then(|way| way.successor.as_ref());
                let heir = heir.map(|heir| &heir.pod.name).filter(|name| **name != pod.name);
                [&pod.name].into_iter().chain(heir).cloned().map(Involved::Pod).collect()
            }
            (None, Some(id)) => {
                let node = self.world.cluster.node_of(id).map(|node| node.name.clone());
                node.or(lane.and_then(|lane| lane.pick.node.clone()))
                    .map(Involved::Node)
                    .into_iter()
                    .collect()
            }
            (None, None) => Vec::new(),
        };
        let mut groups = self.world.fleet.iter().flat_map(|fleet| &fleet.value.groups);
        let group = groups.find(|group| group.name == subject.group && subject.pod.is_none());
        let group = group.map(|group| group.reference());
        let (cloud, inputs) = (self.setup.cloud.clone(), self.inputs.clone());
        let cluster = self.setup.cluster.clone().filter(|_| !involved.is_empty());
        self.tasks.spawn(async move {
            let events = async {
                let cluster = cluster?;
                let lists = futures::future::try_join_all(
                    involved.iter().map(|about| cluster.events(about)),
                );
                Some(lists.await.map(|lists| newest(lists.concat())))
            };
            let activity = async { Some(cloud.activity(&group?).await.map(newest)) };
            let (events, activity) = tokio::join!(events, activity);
            let _ = inputs.send(Input::Studied(subject, Logs { events, activity }));
        });
    }
}
