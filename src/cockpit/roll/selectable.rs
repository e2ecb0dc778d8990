//! What can be selected and opened on the screen of a roll.

use crate::{
    driver::Subject,
    fleet::{GroupName, InstanceId, PodRef},
    roll::Stage,
};

#[derive(Clone, Debug, PartialEq)]
pub enum SelectableItem {
    Group(GroupName),
    Machine {
        group: GroupName,
        instance: InstanceId,
    },
    /// `machine_run` is the number of the journal record that started the machine run.
    Stage {
        group: GroupName,
        instance: InstanceId,
        machine_run: u64,
        stage: Stage,
    },
    Pod {
        group: GroupName,
        instance: InstanceId,
        pod: PodRef,
    },
    PodText {
        group: GroupName,
        instance: InstanceId,
        pod: PodRef,
        text: PodText,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum PodText {
    /// With no `container`, it is the one that kubectl would choose.
    Log {
        container: Option<String>,
        previous: bool,
    },
    Yaml,
}

impl SelectableItem {
    /// The log or YAML of the pod that this is, or is about.
    pub fn with_text(&self, text: PodText) -> Option<Self> {
        let Subject { group, instance, pod } = self.subject();
        Some(Self::PodText { group, instance: instance?, pod: pod?, text })
    }

    pub fn subject(&self) -> Subject {
        let (group, instance, pod) = match self.clone() {
            Self::Group(group) => (group, None, None),
            Self::Machine { group, instance } | Self::Stage { group, instance, .. } => {
                (group, Some(instance), None)
            }
            Self::Pod { group, instance, pod } | Self::PodText { group, instance, pod, .. } => {
                (group, Some(instance), Some(pod))
            }
        };
        Subject { group, instance, pod }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct OpenPage {
    pub page: SelectableItem,
    /// The link that the user has moved the cursor to.
    pub link: Option<SelectableItem>,
}
