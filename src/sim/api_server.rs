//! The simulated API server: lists, watches, and writes to Nodes, pods, ConfigMaps and the Lease.

use tokio::sync::mpsc::UnboundedSender;

use super::{groups::karpenter, nodes::as_reported, scenario::Kind, state::State};
use crate::{
    cluster::{BOOTS, Feed, Lease, Listing, StateConfigMap, Store, with_boot},
    fleet::{
        CORDONED_BY, CORDONED_BY_A_ROLL, ClusterUpdate, DaemonSet, Delta, FENCED, Fault, FaultKind,
        Involved, NodeMarker, SchedulingNeeds, Toleration,
    },
    roll::{Change, ClusterChange},
};

impl State {
    pub fn list(&self, listing: Listing) -> ClusterUpdate {
        match listing {
            Listing::Nodes => {
                ClusterUpdate::Nodes(Delta::Reset(self.nodes.values().map(as_reported).collect()))
            }
            Listing::Pods => ClusterUpdate::Pods(Delta::Reset(
                self.pods.values().map(|each| each.pod.clone()).collect(),
            )),
            Listing::Budgets => {
                ClusterUpdate::Budgets(Delta::Reset(self.budgets.values().cloned().collect()))
            }
            Listing::Claims => {
                ClusterUpdate::Claims(Delta::Reset(self.disks().map(|(claim, _)| claim).collect()))
            }
            Listing::Volumes => ClusterUpdate::Volumes(Delta::Reset(
                self.disks().map(|(_, volume)| volume).collect(),
            )),
            Listing::Deployments => {
                ClusterUpdate::Deployments(Delta::Reset(self.controllers(Kind::Deployment)))
            }
            Listing::StatefulSets => {
                ClusterUpdate::StatefulSets(Delta::Reset(self.controllers(Kind::StatefulSet)))
            }
            Listing::Jobs => ClusterUpdate::Jobs(Delta::Reset(Vec::new())),
            Listing::Quotas => ClusterUpdate::Quotas(Delta::Reset(Vec::new())),
            Listing::DaemonSets => {
                let needs = SchedulingNeeds {
                    tolerations: vec![Toleration::default()],
                    ..SchedulingNeeds::default()
                };
                let sets =
                    self.scenario.workloads.iter().filter(|each| each.kind == Kind::DaemonSet);
                ClusterUpdate::DaemonSets(Delta::Reset(
                    sets.map(|each| DaemonSet {
                        name: each.object_name(),
                        needs: needs.clone(),
                        reboot_locks: Vec::new(),
                    })
                    .collect(),
                ))
            }
        }
    }

    pub fn subscribe(&mut self, feed: UnboundedSender<Feed>) {
        let lists = Listing::ALL.map(|listing| self.list(listing)).into_iter().chain([
            ClusterUpdate::Attachments(Delta::Reset(self.attachments.values().cloned().collect())),
            ClusterUpdate::Autoscalers(Delta::Reset(Vec::new())),
            self.list(Listing::Deployments),
            self.list(Listing::StatefulSets),
            self.list(Listing::Jobs),
            self.list(Listing::Quotas),
        ]);
        let own = [
            Feed::ConfigMaps(Delta::Reset(self.config_maps.values().cloned().collect())),
            Feed::Lease(self.lease.clone()),
            Feed::Alive,
        ];
        for item in lists.map(Feed::from).chain(own) {
            let _ = feed.send(item);
        }
        self.watchers.push(feed);
    }

    pub fn store(&mut self, write: Store) -> Result<String, Fault> {
        let version = self.serial().to_string();
        let expect = |given: &Option<String>, stored: Option<&Option<String>>| match stored
            .unwrap_or(&None)
        {
            stored if stored == given => Ok(()),
            _ => Err(Fault::new(FaultKind::Conflict, "the object has been modified")),
        };
        let missing = || Fault::new(FaultKind::NotFound, "no such ConfigMap");
        let config_map = match write {
            Store::Lease(lease) => {
                expect(&lease.version, self.lease.as_ref().map(|stored| &stored.version))?;
                self.lease = Some(Lease { version: Some(version.clone()), ..lease });
                self.emit(Feed::Lease(self.lease.clone()));
                return Ok(version);
            }
            Store::Delete(name) => {
                let removed = self.config_maps.remove(&name).ok_or_else(missing)?;
                self.emit(Feed::ConfigMaps(Delta::Remove(removed)));
                return Ok(version);
            }
            Store::ConfigMap(config_map) => {
                expect(
                    &config_map.version,
                    self.config_maps.get(&config_map.name).map(|stored| &stored.version),
                )?;
                config_map
            }
            Store::Entry { config_map, key, value } => {
                let mut config_map =
                    self.config_maps.get(&config_map).cloned().ok_or_else(missing)?;
                config_map.entries.remove(&key);
                config_map.entries.extend(value.map(|value| (key, value)));
                config_map
            }
        };
        let config_map = StateConfigMap { version: Some(version.clone()), ..config_map };
        self.config_maps.insert(config_map.name.clone(), config_map.clone());
        self.emit(Feed::ConfigMaps(Delta::Put(config_map)));
        Ok(version)
    }

    pub fn change_cluster(&mut self, change: &ClusterChange) -> Result<Change, Fault> {
        let node = match change {
            ClusterChange::AddMarker { node, .. }
            | ClusterChange::RemoveMarker { node, .. }
            | ClusterChange::Cordon { node, .. }
            | ClusterChange::Uncordon { node }
            | ClusterChange::DeleteNode { node } => node,
            ClusterChange::Evict { pod, .. } => return self.evict(&pod.uid),
            ClusterChange::DeletePod { pod, .. } => return Ok(self.delete_pod(&pod.uid)),
            ClusterChange::OrphanPod { pod } => return Ok(self.set_orphaned(&pod.uid, true)),
            ClusterChange::AdoptPod { pod } => return Ok(self.set_orphaned(&pod.uid, false)),
            ClusterChange::Scale { deployment, from, to } => {
                return Ok(self.scale(deployment, *from, *to));
            }
            ClusterChange::RecordBoot { instance, record } => {
                let config_map =
                    with_boot(self.config_maps.get(BOOTS).cloned(), instance, record.as_ref());
                return self.store(Store::ConfigMap(config_map)).map(|_| Change::Made);
            }
        };
        let Some(mut found) =
            self.nodes.get(&node.name).filter(|found| found.uid == node.uid).cloned()
        else {
            return Ok(Change::NotNeeded);
        };
        let changed = match change {
            ClusterChange::RemoveMarker { marker: NodeMarker::Cordon, .. }
                if found.has_lasting_cordon() =>
            {
                false
            }
            ClusterChange::AddMarker { marker: NodeMarker::DoNotDisrupt, .. } => {
                karpenter::fence(&mut found)
            }
            ClusterChange::RemoveMarker { marker: marker @ NodeMarker::DoNotDisrupt, .. } => {
                found.annotations.remove(FENCED).is_some() && found.markers.remove(marker)
            }
            ClusterChange::AddMarker { marker, .. } => found.markers.insert(*marker),
            ClusterChange::RemoveMarker { marker, .. } => found.markers.remove(marker),
            ClusterChange::Cordon { by, .. } => {
                let is_new =
                    found.annotations.insert(CORDONED_BY.to_owned(), by.to_string()).is_none();
                found.markers.insert(NodeMarker::Cordon) || is_new
            }
            ClusterChange::Uncordon { .. } => {
                found.annotations.remove(CORDONED_BY);
                found.markers.remove(&NodeMarker::Cordon)
            }
            _ => {
                self.remove_node(&node.name);
                return Ok(Change::Made);
            }
        };
        if let ClusterChange::AddMarker { marker: NodeMarker::Cordon, .. } = change {
            self.note_event(
                Involved::Node(node.name.clone()),
                "NodeNotSchedulable: It is cordoned",
            );
        }
        let who =
            || found.annotations.get(CORDONED_BY).cloned().unwrap_or(CORDONED_BY_A_ROLL.to_owned());
        found.cordoned_by = found.has(NodeMarker::Cordon).then(who);
        self.put_node(found);
        Ok(if changed { Change::Made } else { Change::NotNeeded })
    }
}
