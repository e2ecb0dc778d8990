//! Reads EKS's record of each managed node group, and what the group could be updated to.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use aws_sdk_eks::types::{AmiTypes, Nodegroup, NodegroupUpdateStrategies, TaintEffect};
use futures::{StreamExt, stream};
use tokio::{sync::Mutex, time::Instant};

use super::{CAPABILITIES, KIND, releases};
use crate::{
    cloud::{
        TemplateVersion,
        aws::{AwsCluster, clients::Clients, faults::reading},
    },
    fleet::{
        Capabilities, CloudGroupId, Fault, FaultKind, Group, MachineSettings, Manager, NodeGroup,
        Role, Rollback, Taint, UserTemplate, Version,
    },
    groups::aws_asg,
};

const CONCURRENT_READS: usize = 4;
/// A private network may have no route to EKS or SSM. Waiting for them must not make the read of the
/// Auto Scaling groups too old to use.
const READ_DEADLINE: Duration = Duration::from_secs(8);
/// How long rollcage reuses what rarely changes, and does not ask a service that did not answer.
const KEPT_FOR: Duration = Duration::from_secs(30);

/// The latest answers, by what was asked.
#[derive(Default)]
struct Cache(Mutex<BTreeMap<String, Arc<Entry>>>);

/// It is locked during its read, so that only those who ask the same question wait.
type Entry = Mutex<Option<(Instant, Answer)>>;
type Answer = Result<String, Fault>;

impl Cache {
    /// A refusal is not kept, so that a newly granted permission takes effect at once.
    async fn get(
        &self,
        key: &str,
        read: impl Future<Output = Result<Option<String>, Fault>>,
    ) -> Result<String, Fault> {
        let entry = Arc::clone(self.0.lock().await.entry(key.to_owned()).or_default());
        let mut latest = entry.lock().await;
        if let Some((_, answer)) = latest.as_ref().filter(|(at, _)| at.elapsed() < KEPT_FOR) {
            return answer.clone();
        }
        let missing = || Fault::new(FaultKind::NotFound, format!("AWS has no value for {key}"));
        let answer = with_deadline(key, read).await.and_then(|it| it.ok_or_else(missing));
        if answer.as_ref().err().is_none_or(|fault| fault.kind == FaultKind::Unreachable) {
            *latest = Some((Instant::now(), answer.clone()));
        }
        answer
    }
}

async fn with_deadline<T>(
    what: &str,
    read: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    let late = |_| Err(Fault::new(FaultKind::Unreachable, format!("the read of {what} timed out")));
    tokio::time::timeout(READ_DEADLINE, read).await.unwrap_or_else(late)
}

pub struct NodeGroups {
    aws: Arc<AwsCluster>,
    cache: Cache,
    /// The node group that owns each Auto Scaling group.
    names: Mutex<BTreeMap<CloudGroupId, String>>,
}

impl NodeGroups {
    pub fn new(aws: Arc<AwsCluster>) -> Self {
        Self { aws, cache: Cache::default(), names: Mutex::default() }
    }

    pub async fn name_of(&self, id: &CloudGroupId) -> Result<String, Fault> {
        let found = self.names.lock().await.get(id).cloned();
        found.ok_or_else(|| {
            Fault::new(FaultKind::Rejected, format!("EKS lists no node group for {id}"))
        })
    }

    /// Adds EKS's record, or the reason why it cannot be read, to each group that has EKS's tags. Also
    /// adds the node groups that have no Auto Scaling group.
    pub async fn add_to(&self, groups: &mut Vec<Group>) {
        let is_managed = |group: &Group| group.manager == Some(Manager::Eks);
        if !groups.iter().any(is_managed) {
            return;
        }
        let read =
            self.aws.connection.with(|clients| async move { self.read_all(&clients).await }).await;
        for group in groups.iter_mut().filter(|group| is_managed(group)) {
            let owner = read.as_ref().map_err(Clone::clone).and_then(|all| {
                let unlisted = || {
                    Fault::new(FaultKind::NotFound, "no node group lists this Auto Scaling group")
                };
                let found = all.iter().find(|(ids, _)| ids.contains(&group.id));
                found.map(|(_, it)| Box::new(it.clone())).ok_or_else(unlisted)
            });
            match &owner {
                Ok(it) => drop(self.names.lock().await.insert(group.id.clone(), it.name.clone())),
                Err(fault) => group.unread.push(format!(
                    "Its version, release and launch template cannot be read from EKS: {fault}. {}",
                    fault.kind.remedy()
                )),
            }
            (group.kind, group.capabilities, group.eks) = (KIND, CAPABILITIES, Some(owner));
            // EKS marks a group as DEGRADED if anyone else changes which template it launches from.
            let origins = group.instances.iter_mut().filter_map(|each| each.origin.as_mut());
            origins.for_each(|origin| origin.rollback = Rollback::OnlyByOwner);
        }
        for (ids, node_group) in read.unwrap_or_default() {
            if groups.iter().all(|group| !ids.contains(&group.id)) {
                groups.push(without_machines(node_group));
            }
        }
    }

    /// Each node group, with its Auto Scaling groups.
    async fn read_all(
        &self,
        clients: &Clients,
    ) -> Result<Vec<(Vec<CloudGroupId>, NodeGroup)>, Fault> {
        let (eks, cluster) = (&clients.read.eks, self.aws.cluster.as_ref());
        let read_version = async {
            let reply = eks.describe_cluster().name(cluster).send().await;
            Ok(reply.map_err(reading("eks:DescribeCluster"))?.cluster.and_then(|it| it.version))
        };
        let cluster_version =
            version(&self.cache.get("the EKS cluster's version", read_version).await?)?;
        let names = async {
            let pages = eks.list_nodegroups().cluster_name(cluster).into_paginator();
            pages.items().send().try_collect().await.map_err(reading("eks:ListNodegroups"))
        };
        let read_one = |name: String| async move {
            let request = eks.describe_nodegroup().cluster_name(cluster).nodegroup_name(&name);
            let call = async { request.send().await.map_err(reading("eks:DescribeNodegroup")) };
            match with_deadline(&name, call).await.map(|reply| reply.nodegroup) {
                Ok(Some(found)) => self.convert(clients, &found, cluster_version).await.map(Some),
                Err(fault) if fault.kind != FaultKind::NotFound => Err(fault),
                // It has been deleted since the list.
                _ => Ok(None),
            }
        };
        let reads = stream::iter(with_deadline("the node groups", names).await?).map(read_one);
        let all: Vec<_> = reads.buffered(CONCURRENT_READS).collect().await;
        all.into_iter().filter_map(Result::transpose).collect()
    }

    async fn convert(
        &self,
        clients: &Clients,
        found: &Nodegroup,
        cluster_version: Version,
    ) -> Result<(Vec<CloudGroupId>, NodeGroup), Fault> {
        let own_version = found.version().map_or(Ok(cluster_version), version)?;
        let has_custom_image = found.ami_type() == Some(&AmiTypes::Custom);
        let mut latest_releases = Vec::new();
        for version in [own_version, cluster_version].into_iter().filter(|_| !has_custom_image) {
            let image_type = found.ami_type().map_or("", AmiTypes::as_str);
            latest_releases
                .push((version, self.latest_release(clients, image_type, version).await));
        }
        let launch_template = match found.launch_template().and_then(|it| it.id().zip(it.version()))
        {
            Some((id, version)) => Some(self.user_template(clients, id, version).await),
            None => None,
        };
        let issues = found.health().into_iter().flat_map(|it| it.issues());
        let config = found.update_config();
        let size = found.scaling_config().and_then(|it| it.desired_size()).unwrap_or(0);
        let by_percentage = config
            .and_then(|it| it.max_unavailable_percentage())
            .map(|percent| (size * percent + 99) / 100);
        let at_once = config.and_then(|it| it.max_unavailable()).or(by_percentage).unwrap_or(1);
        let node_group = NodeGroup {
            name: found.nodegroup_name().unwrap_or_default().to_owned(),
            status: found.status().map_or("unknown", |it| it.as_str()).to_owned(),
            health_issues: issues
                .map(|it| {
                    format!(
                        "{}: {}",
                        it.code().map_or("Unknown", |code| code.as_str()),
                        it.message().unwrap_or_default().trim_end_matches('.')
                    )
                })
                .collect(),
            version: own_version,
            cluster_version,
            release: found.release_version().unwrap_or_default().to_owned(),
            has_custom_image,
            launch_template,
            latest_releases,
            max_unavailable: at_once.clamp(1, 100).unsigned_abs(),
            launches_first: config.and_then(|it| it.update_strategy())
                != Some(&NodegroupUpdateStrategies::Minimal),
            labels: found.labels().cloned().into_iter().flatten().collect(),
            taints: found.taints().iter().filter_map(taint).collect(),
            machines: MachineSettings {
                image_type: found.ami_type().map_or("", AmiTypes::as_str).to_owned(),
                instance_types: found.instance_types().iter().cloned().collect(),
                capacity_type: found.capacity_type().map_or("", |it| it.as_str()).to_owned(),
                role: found.node_role().unwrap_or_default().to_owned(),
                subnets: found.subnets().iter().cloned().collect(),
            },
        };
        let groups = found.resources().into_iter().flat_map(|it| it.auto_scaling_groups());
        Ok((groups.filter_map(|it| it.name()).map(Into::into).collect(), node_group))
    }

    async fn latest_release(
        &self,
        clients: &Clients,
        image_type: &str,
        version: Version,
    ) -> Result<String, String> {
        let name = releases::parameter(image_type, version)
            .ok_or(format!("rollcage cannot look up the releases of {image_type}"))?;
        let read = async {
            let reply = clients.read.ssm.get_parameters().names(&name).send().await;
            let found = reply.map_err(reading("ssm:GetParameters"))?.parameters;
            Ok(found.into_iter().flatten().find_map(|it| it.value))
        };
        self.cache.get(&name, read).await.map_err(|fault| fault.message)
    }

    async fn user_template(&self, clients: &Clients, id: &str, version: &str) -> UserTemplate {
        let alias = match self.aws.eks_template_version {
            TemplateVersion::Default => "$Default",
            TemplateVersion::Latest => "$Latest",
        };
        let read = async {
            let request = clients
                .read
                .ec2
                .describe_launch_template_versions()
                .launch_template_id(id)
                .versions(alias);
            let reply =
                request.send().await.map_err(reading("ec2:DescribeLaunchTemplateVersions"))?;
            Ok(reply
                .launch_template_versions()
                .iter()
                .find_map(|it| it.version_number())
                .map(|it| it.to_string()))
        };
        let number = |text: &str| {
            text.parse::<i64>().map_err(|_| format!("its version is `{text}`, which is no number"))
        };
        let wanted = self.cache.get(id, read).await.map_err(|fault| fault.message);
        UserTemplate {
            id: id.to_owned(),
            version: number(version).unwrap_or_default(),
            wanted: number(version).and(wanted).and_then(|it| number(&it)),
        }
    }
}

fn version(text: &str) -> Result<Version, Fault> {
    text.parse()
        .map(Version::minor_only)
        .map_err(|error| Fault::new(FaultKind::Rejected, format!("in EKS's reply, {error}")))
}

fn taint(found: &aws_sdk_eks::types::Taint) -> Option<Taint> {
    let effect = match found.effect()? {
        TaintEffect::NoSchedule => "NoSchedule",
        TaintEffect::NoExecute => "NoExecute",
        _ => return None,
    };
    Some(Taint {
        key: found.key()?.to_owned(),
        value: found.value().unwrap_or_default().to_owned(),
        effect: effect.to_owned(),
    })
}

/// A node group that is being created or deleted, or whose Auto Scaling group someone has deleted.
fn without_machines(node_group: NodeGroup) -> Group {
    Group {
        name: node_group.name.as_str().into(),
        id: format!("eks/{}", node_group.name).into(),
        role: Role::Node,
        manager: Some(Manager::Eks),
        notes: vec![format!(
            "It has no Auto Scaling group, and EKS shows it as {}.",
            node_group.status
        )],
        eks: Some(Ok(Box::new(node_group))),
        ..Group::empty(aws_asg::BACKEND, KIND, Capabilities { methods: &[], ..CAPABILITIES })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn reads_that_get_no_answer_share_one_deadline() {
        let (cache, began) = (Cache::default(), Instant::now());
        let reads = ["a", "b", "a"].map(|key| cache.get(key, std::future::pending()));
        for answer in futures::future::join_all(reads).await {
            assert_eq!(answer.unwrap_err().kind, FaultKind::Unreachable);
        }
        assert_eq!(began.elapsed().as_secs(), READ_DEADLINE.as_secs());
    }
}
