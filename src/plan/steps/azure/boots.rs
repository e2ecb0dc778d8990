//! Recording what machines have booted, before a change makes that impossible to tell.

use crate::{
    cluster::{BOOTS, Document, Listing, Store, read_boots, with_boot},
    fleet::{BootRecord, ClusterView, Fleet, Group, Instance},
    plan::{Halt, steps::Visit},
};

pub struct Ledger {
    document: Option<Document>,
    pub view: ClusterView,
    is_changed: bool,
}

impl Ledger {
    pub async fn open(visit: &Visit, fleet: &Fleet) -> Result<Self, Halt> {
        let cluster = &visit.reach.cluster;
        let document = cluster.documents().await?.into_iter().find(|each| each.name == BOOTS);
        let mut view = ClusterView::default();
        view.apply(cluster.list(Listing::Nodes).await?);
        view.bind(fleet);
        view.boots = read_boots(document.as_ref());
        Ok(Self { document, view, is_changed: false })
    }

    pub fn record_of(&self, instance: &Instance) -> BootRecord {
        self.view.boot_of(&instance.id).cloned().unwrap_or_default()
    }

    pub fn set(&mut self, instance: &Instance, record: BootRecord) {
        if record != self.record_of(instance) {
            self.document = Some(with_boot(self.document.take(), &instance.id, Some(&record)));
            self.is_changed = true;
        }
    }

    /// Drops the records of the sets' machines that have gone, so that the ConfigMap stays small.
    pub async fn close(mut self, visit: &Visit, sets: &[&Group]) -> Result<(), Halt> {
        for id in self.view.boots.keys() {
            let is_gone_from = |set: &&Group| {
                let name = set.id.as_ref().rsplit('/').next().unwrap_or_default();
                let own =
                    id.name().rsplit_once('_').is_some_and(|(of, _)| of.eq_ignore_ascii_case(name));
                own && set.instance(id).is_none()
            };
            if self.is_changed && sets.iter().any(is_gone_from) {
                self.document = Some(with_boot(self.document.take(), id, None));
            }
        }
        if let Some(document) = self.document.filter(|_| self.is_changed) {
            visit.tenure.check().await?;
            visit.reach.cluster.store(Store::Document(document)).await?;
        }
        Ok(())
    }
}
