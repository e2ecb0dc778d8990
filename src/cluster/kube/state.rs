//! Reads and writes rollcage's own objects: one Lease and some ConfigMaps.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{
    api::{coordination::v1 as coordination, core::v1::ConfigMap},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, VersionMatch},
};
use serde_json::json;

use super::{
    Kube,
    faults::Direction,
    watch::{PAGE, Query},
};
use crate::{
    cluster::{
        BOOTS, CONCURRENT_READS, Holder, LEASE_SECONDS, Lease, StateConfigMap, Store,
        UnfinishedRoll, Versions, names, with_boot,
    },
    fleet::{BootRecord, Fault, InstanceId},
    permit::Permit,
    roll::Change,
};

const LEASE: &str = "rollcage";
const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "rollcage");
const HOST: &str = "rollcage/host";
const STATE_DIR_ID: &str = "rollcage/seat";
const UNFINISHED: &str = "rollcage/unfinished-roll";
const RECORDS: &str = "rollcage/records";
const WEBHOOK: &str = "rollcage/has-webhook";

impl Kube {
    pub(super) fn config_map_query(&self) -> Query<'_, ConfigMap, StateConfigMap> {
        let filter = ListParams::default().labels(&format!("{}={}", MANAGED_BY.0, MANAGED_BY.1));
        Query::namespaced(
            &self.connection,
            self.connection.state_namespace(),
            filter,
            state_config_map,
        )
    }

    /// Like `config_map_query`, but a watch's first list leaves out the journals of past rolls.
    /// After that list, the watch reports changes to all of rollcage's ConfigMaps.
    pub(super) fn current_config_maps(&self) -> Query<'_, ConfigMap, StateConfigMap> {
        Query {
            first_list: Some(Box::new(|| Box::pin(self.list_current()))),
            ..self.config_map_query()
        }
    }

    async fn list_current(&self) -> Result<(Vec<StateConfigMap>, String), Fault> {
        let (versions, at) = self.list_versions().await?;
        let newest = names::newest_roll(versions.keys()).unwrap_or_default();
        let is_current = |name: &&String| {
            [names::INBOX, BOOTS].contains(&name.as_str()) || names::is_part_of(name, &newest)
        };
        let current = versions.keys().filter(is_current);
        let reads: Vec<_> = current.map(|name| self.read_config_map(name, Some(&at))).collect();
        let found: Vec<_> = stream::iter(reads).buffered(CONCURRENT_READS).try_collect().await?;
        Ok((found.into_iter().flatten().collect(), at))
    }

    /// Lists the names and versions of rollcage's ConfigMaps. Also returns the list's
    /// resourceVersion.
    pub(super) async fn list_versions(&self) -> Result<(Versions, String), Fault> {
        let query = self.config_map_query();
        let (mut versions, mut params) = (Versions::new(), query.filter.clone().limit(PAGE));
        loop {
            let request = |client| {
                let (api, params) = ((query.api)(client), params.clone());
                async move { api.list_metadata(&params).await }
            };
            let page = self.connection.call(Direction::Read, "list configmaps", request).await?;
            versions.extend(page.iter().map(|each| (each.name_any(), each.resource_version())));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok((versions, page.metadata.resource_version.unwrap_or_default()));
            }
        }
    }

    /// Reads one ConfigMap, either as it is now or as it was at the resourceVersion `at`. It uses a
    /// filtered list, because rollcage's RBAC roles allow `list` but not `get`.
    pub(super) async fn read_config_map(
        &self,
        name: &str,
        at: Option<&str>,
    ) -> Result<Option<StateConfigMap>, Fault> {
        let mut query = self.config_map_query();
        query.filter = query.filter.fields(&format!("metadata.name={name}"));
        if let Some(version) = at {
            query.filter = query.filter.at(version).matching(VersionMatch::Exact);
        }
        Ok(query.list().await?.pop())
    }

    pub(super) fn lease_query(&self) -> Query<'_, coordination::Lease, Lease> {
        let filter = ListParams::default().fields(&format!("metadata.name={LEASE}"));
        Query::namespaced(&self.connection, self.connection.state_namespace(), filter, read_lease)
    }

    pub(super) async fn record_boot(
        &self,
        instance: &InstanceId,
        record: Option<&BootRecord>,
    ) -> Result<Change, Fault> {
        let found = self.read_config_map(BOOTS, None).await?;
        Permit::before_sending()?;
        self.write_state(Store::ConfigMap(with_boot(found, instance, record)))
            .await
            .map(|_| Change::Made)
    }

    pub(super) async fn write_state(&self, write: Store) -> Result<String, Fault> {
        let namespace = self.connection.state_namespace();
        let what = match &write {
            Store::Lease(_) => format!("write Lease {namespace}/{LEASE}"),
            Store::ConfigMap(StateConfigMap { name, .. })
            | Store::Delete(name)
            | Store::Entry { config_map: name, .. } => {
                format!("write ConfigMap {namespace}/{name}")
            }
        };
        let request = |client: kube::Client| async move {
            let maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
            match write {
                Store::Lease(lease) => {
                    put(Api::namespaced(client, namespace), write_lease(lease)).await
                }
                Store::ConfigMap(StateConfigMap { name, version, entries }) => {
                    put(
                        maps,
                        ConfigMap {
                            metadata: meta(&name, version),
                            data: Some(entries),
                            ..Default::default()
                        },
                    )
                    .await
                }
                Store::Delete(name) => {
                    maps.delete(&name, &DeleteParams::default()).await.map(|_| String::new())
                }
                Store::Entry { config_map, key, value } => {
                    let patch = Patch::Merge(json!({"data": {key: value}}));
                    Ok(maps
                        .patch(&config_map, &PatchParams::default(), &patch)
                        .await?
                        .resource_version()
                        .unwrap_or_default())
                }
            }
        };
        self.connection.call(Direction::StateWrite, &what, request).await
    }
}

async fn put<K>(api: Api<K>, object: K) -> kube::Result<String>
where
    K: kube::Resource + Clone + std::fmt::Debug + serde::Serialize + serde::de::DeserializeOwned,
{
    let written = match object.resource_version() {
        Some(_) => api.replace(&object.name_any(), &PostParams::default(), &object).await?,
        None => api.create(&PostParams::default(), &object).await?,
    };
    Ok(written.resource_version().unwrap_or_default())
}

fn meta(name: &str, resource_version: Option<String>) -> ObjectMeta {
    let labels = Some(BTreeMap::from([(MANAGED_BY.0.to_owned(), MANAGED_BY.1.to_owned())]));
    ObjectMeta { name: Some(name.to_owned()), resource_version, labels, ..Default::default() }
}

fn state_config_map(map: ConfigMap) -> StateConfigMap {
    StateConfigMap {
        name: map.name_any(),
        version: map.resource_version(),
        entries: map.data.unwrap_or_default(),
    }
}

fn read_lease(lease: coordination::Lease) -> Lease {
    let annotation = |key| lease.annotations().get(key).cloned().unwrap_or_default();
    let (host, state_dir_id) = (annotation(HOST), annotation(STATE_DIR_ID));
    let unfinished =
        Some(annotation(UNFINISHED)).filter(|roll| !roll.is_empty()).map(|roll| UnfinishedRoll {
            roll: roll.into(),
            records: annotation(RECORDS).parse().unwrap_or(1),
            has_webhook: annotation(WEBHOOK) == "true",
        });
    let spec = lease.spec.unwrap_or_default();
    let holder = spec.holder_identity.filter(|name| !name.is_empty());
    Lease {
        holder: holder.map(|person| Holder { person: person.into(), host, state_dir_id }),
        term: spec.lease_transitions.unwrap_or(0),
        acquired: spec.acquire_time.map(|time| time.0).unwrap_or_default(),
        renewed: spec.renew_time.map(|time| time.0).unwrap_or_default(),
        unfinished,
        version: lease.metadata.resource_version,
    }
}

fn write_lease(lease: Lease) -> coordination::Lease {
    let holder = lease
        .holder
        .iter()
        .flat_map(|it| [(HOST, it.host.clone()), (STATE_DIR_ID, it.state_dir_id.clone())]);
    let unfinished = lease.unfinished.iter();
    let unfinished = unfinished.flat_map(|it| {
        [
            (UNFINISHED, it.roll.to_string()),
            (RECORDS, it.records.to_string()),
            (WEBHOOK, it.has_webhook.to_string()),
        ]
    });
    let annotations =
        holder.chain(unfinished).map(|(key, value)| (key.to_owned(), value)).collect();
    coordination::Lease {
        metadata: ObjectMeta { annotations: Some(annotations), ..meta(LEASE, lease.version) },
        spec: Some(coordination::LeaseSpec {
            holder_identity: lease.holder.map(|holder| holder.person.to_string()),
            lease_duration_seconds: Some(LEASE_SECONDS),
            lease_transitions: Some(lease.term),
            acquire_time: Some(MicroTime(lease.acquired)),
            renew_time: Some(MicroTime(lease.renewed)),
            ..Default::default()
        }),
    }
}
