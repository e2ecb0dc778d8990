//! The detail pages that Enter opens. Each describes a group, a machine, a stage or a pod, and
//! links to related pages.

mod group;
pub mod machine;
mod page;
pub mod pod;
pub mod pod_text;
mod stage;

pub use page::{Page, Row};

use super::{app::App, selectable::SelectableItem};

pub fn of(app: &App, target: &SelectableItem) -> Page {
    let mut page = Page::default();
    let subject = target.subject();
    let details = app.snapshot.details.as_ref().filter(|details| details.subject == subject);
    match target {
        SelectableItem::Group(name) => group::fill(&mut page, app, name, details),
        SelectableItem::Machine { group, instance } => {
            machine::fill(&mut page, app, group, instance, details)
        }
        SelectableItem::Stage { instance, machine_run, stage, .. } => {
            stage::fill(&mut page, app, (instance, *machine_run, *stage), details)
        }
        SelectableItem::Pod { pod, .. } => pod::fill(&mut page, app, target, pod, details),
        SelectableItem::PodText { text, .. } => pod_text::fill(&mut page, app, text),
    }
    page
}
