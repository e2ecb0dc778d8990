//! The detail pages that Enter opens. Each describes a group, a machine, a stage or a pod, and
//! links to related pages.

mod group;
pub mod machine;
mod page;
mod pod;
mod stage;

pub use page::{Page, Row};

use super::{app::App, target::Target};

pub fn of(app: &App, target: &Target) -> Page {
    let mut page = Page::default();
    let subject = target.subject();
    let details = app.snapshot.details.as_ref().filter(|details| details.subject == subject);
    match target {
        Target::Group(name) => group::fill(&mut page, app, name, details),
        Target::Machine { group, instance } => {
            machine::fill(&mut page, app, group, instance, details)
        }
        Target::Stage { instance, machine_run, stage, .. } => {
            stage::fill(&mut page, app, (instance, *machine_run, *stage), details)
        }
        Target::Pod { pod, .. } => pod::fill(&mut page, app, pod, details),
    }
    page
}
