//! Handles the keys that open and scroll a pod's log and YAML.

use super::{App, NOT_IN_A_REPLAY, Overlay, Reaction};
use crate::{
    cockpit::{
        roll::{
            pages,
            selectable::{OpenPage, PodText, SelectableItem},
        },
        shell::keys::Action,
    },
    fleet::{Fault, LogSource, Match, PodDescription},
};

impl App {
    /// The pod of the open page, the pod under its cursor, or else the pod that the filter has found.
    fn meant_pod(&self, open_pages: &[OpenPage]) -> Option<SelectableItem> {
        let Some(open_page) = open_pages.last() else {
            let (group, each) = self.machine()?;
            return self.found_pod_on(&SelectableItem::Machine {
                group: group.name.clone(),
                instance: each.id.clone(),
            });
        };
        let link = open_page.cursor(&pages::of(self, &open_page.page)).cloned();
        let own = open_page.page.subject().pod;
        link.filter(|link| own.is_none() || link.subject().pod == own)
            .or(Some(open_page.page.clone()))
    }

    /// The pod that the filter has found on the machine of this page.
    pub(super) fn found_pod_on(&self, page: &SelectableItem) -> Option<SelectableItem> {
        let SelectableItem::Machine { group, instance } = page.clone() else { return None };
        let row = self.machines_of(None).into_iter().find(|(_, each)| each.id == instance)?;
        let Match::Pod(pod) = self.match_of(row)? else { return None };
        Some(SelectableItem::Pod { group, instance, pod: pod.clone() })
    }

    pub(super) fn open_pod_text(
        &mut self,
        mut open_pages: Vec<OpenPage>,
        action: Action,
    ) -> Reaction {
        let meant = self.meant_pod(&open_pages);
        let container = match &meant {
            Some(SelectableItem::PodText { text: PodText::Log { container, .. }, .. }) => {
                container.clone()
            }
            _ => None,
        };
        let text = match action {
            Action::Yaml => PodText::Yaml,
            _ => PodText::Log { container, previous: action == Action::PreviousLog },
        };
        let page =
            meant.and_then(|it| it.with_text(text)).filter(|_| self.replay_position().is_none());
        let Some(page) = page else {
            self.overlay = (!open_pages.is_empty()).then_some(Overlay::Inspect(open_pages));
            return self.say(match self.replay_position() {
                Some(_) => NOT_IN_A_REPLAY,
                None => "Select a pod first: find it with /, or press enter on its Node.",
            });
        };
        open_pages.pop_if(|it| matches!(it.page, SelectableItem::PodText { .. }));
        self.inspect(open_pages, page)
    }

    /// The log or YAML that is shown, if any.
    pub fn open_text(&self) -> Option<&PodText> {
        if let SelectableItem::PodText { text, .. } = &self.open_page()?.page {
            Some(text)
        } else {
            None
        }
    }

    /// The pod of the open page, once it has been read.
    pub fn pod_description(&self) -> Option<&PodDescription> {
        self.pod_read()?.as_ref().ok()?.as_ref()
    }

    /// The result of reading that pod. The inner `None` means that it is gone.
    pub fn pod_read(&self) -> Option<&Result<Option<PodDescription>, Fault>> {
        let details = self
            .snapshot
            .details
            .as_ref()
            .filter(|it| Some(&it.subject) == self.subject().as_ref())?;
        details.logs.as_ref()?.pod.as_ref()
    }

    pub fn log_source(&self) -> Option<LogSource> {
        let (PodText::Log { container, previous }, pod) =
            (self.open_text()?, self.subject()?.pod?.name)
        else {
            return None;
        };
        let first = || Some(self.pod_description()?.containers.first()?.name.clone());
        // Keep the log of a pod that has gone since it was opened.
        let former =
            || Some(self.interest.log.as_ref().filter(|it| it.pod == pod)?.container.clone());
        Some(LogSource {
            container: container.clone().or_else(first).or_else(former)?,
            pod: pod.clone(),
            previous: *previous,
        })
    }
}
