//! A fake EKS, and SSM's parameters for its images, because moto has no updates of node groups. Each node
//! group has a real Auto Scaling group in moto.

mod api;
mod record;
mod update;

use std::{collections::BTreeMap, path::Path, sync::Arc};

use axum::Router;
pub use record::{Eks, Loss, NEW_RELEASE, NEXT_MINOR_RELEASE, OLD_RELEASE};
use serde_json::{Value, json};

use super::{Backend, CLUSTER, Cloud, Kube, Rollcage, arm::merge, kubelets::Host, xml_values};

impl Eks {
    /// Adds a node group on Kubernetes 1.33, as eksctl would. `patch` is merged into EKS's record.
    pub async fn add_group(&self, name: &str, size: u32, patch: Value) {
        let max = size.max(1);
        let tags = [
            "Tags.member.1.Key=eks:cluster-name",
            "Tags.member.2.Key=eks:nodegroup-name",
            &format!("MaxSize={max}"),
        ];
        let create = format!(
            "Action=CreateLaunchTemplate LaunchTemplateName=user-{name} LaunchTemplateData.InstanceType=t3.large"
        );
        let template =
            xml_values(&self.moto.call("ec2", &create).await, "launchTemplateId").remove(0);
        let mut record = json!({
            "nodegroupName": name, "clusterName": CLUSTER, "status": "ACTIVE", "capacityType": "ON_DEMAND",
            "version": "1.33", "releaseVersion": OLD_RELEASE, "amiType": "AL2023_x86_64_STANDARD",
            "scalingConfig": {"minSize": size, "desiredSize": size, "maxSize": max},
            "updateConfig": {"maxUnavailable": 1, "updateStrategy": "DEFAULT"},
            "launchTemplate": {"id": template, "name": format!("user-{name}"), "version": "1"},
            "labels": {"alpha.eksctl.io/nodegroup-name": name},
            "resources": {"autoScalingGroups": [{"name": format!("{name}.{CLUSTER}")}]},
            "health": {"issues": []},
        });
        merge(&mut record, &patch);
        self.state().history.insert(name.to_owned(), vec![record.clone()]);
        self.state().groups.insert(name.to_owned(), record);
        self.moto.add_group(name, "node", size, &tags).await;
    }

    /// Adds a version to the user's launch template, and returns the template's ID.
    pub async fn edit_template(&self, name: &str) -> String {
        let edit = format!(
            "Action=CreateLaunchTemplateVersion LaunchTemplateName=user-{name} LaunchTemplateData.InstanceType=t3.xlarge"
        );
        xml_values(&self.moto.call("ec2", &edit).await, "launchTemplateId").remove(0)
    }
}

impl Backend for Eks {
    async fn start(folder: &Path) -> Arc<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let eks = Arc::new(Self::new(
            Cloud::start(folder).await,
            format!("http://{}", listener.local_addr().unwrap()),
        ));
        let server = Router::new().fallback(api::serve).with_state(Arc::downgrade(&eks));
        tokio::spawn(async { axum::serve(listener, server).await });
        eks
    }

    fn rollcage(&self, home: &Path, arguments: &str) -> Rollcage {
        self.moto
            .rollcage(home, arguments)
            .env("AWS_ENDPOINT_URL_EKS", &self.origin)
            .env("AWS_ENDPOINT_URL_SSM", &self.origin)
    }

    fn observe(&self, kube: Kube) {
        self.kube.get_or_init(|| kube.clone());
        self.moto.observe(kube);
    }

    fn writes(&self) -> Vec<String> {
        let own = self.state().writes.iter().map(ToString::to_string).collect();
        [own, self.moto.writes()].concat()
    }

    fn hosts(&self) -> BTreeMap<String, Host> {
        let mut hosts = self.moto.hosts();
        for host in hosts.values_mut() {
            let name = host.group.split('.').next().unwrap().to_owned();
            let launched = self.moto.version_of(&host.machine) as usize;
            let Some(record) = self.state().history.get(&name).map(|all| all[launched - 1].clone())
            else {
                continue;
            };
            let text = |value: &Value| value.as_str().unwrap().to_owned();
            host.version = format!("v{}.1-eks-1", text(&record["version"]));
            host.labels.extend([
                ("eks.amazonaws.com/nodegroup".to_owned(), name),
                (
                    "eks.amazonaws.com/sourceLaunchTemplateVersion".to_owned(),
                    text(&record["launchTemplate"]["version"]),
                ),
            ]);
        }
        hosts
    }

    fn sample(&self, nodes: &[Value], pods: &[Value]) {
        self.moto.sample(nodes, pods);
    }

    async fn outdate(&self) {
        self.state().publish("1.33", NEW_RELEASE);
    }

    fn assert_every_machine_replaced_once(&self) {
        self.moto.assert_every_machine_replaced_once();
    }

    /// A hand-over is meant to change the sizes, so only the rest is compared.
    async fn assert_as_found(&self) {
        self.moto.assert_no_breach();
        for (name, group) in self.moto.groups().await {
            assert!(
                group.suspended.is_empty() && group.sizes[1] == group.members.len().to_string(),
                "{name}: {group:?}"
            );
        }
    }
}
