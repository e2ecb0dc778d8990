//! The fields of Karpenter's objects that rollcage reads.

use std::{collections::BTreeMap, sync::LazyLock};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{api::core::v1::Taint, apimachinery::pkg::api::resource::Quantity};
use kube::api::{ApiResource, GroupVersionKind, ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::fleet::{InstanceId, Labels};

pub const POOL_LABEL: &str = "karpenter.sh/nodepool";
pub const HASH: &str = "karpenter.sh/nodepool-hash";
pub const HASH_VERSION: &str = "karpenter.sh/nodepool-hash-version";
/// The annotation of a claim that rollcage has created. It names the claim that it replaces.
pub const REPLACES: &str = "rollcage/replaces";

pub static POOLS: LazyLock<ApiResource> = LazyLock::new(|| kind("NodePool"));
pub static CLAIMS: LazyLock<ApiResource> = LazyLock::new(|| kind("NodeClaim"));

fn kind(name: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("karpenter.sh", "v1", name))
}

pub type Pool = Object<PoolSpec, PoolStatus>;
pub type Claim = Object<ClaimSpec, ClaimStatus>;
pub type NodeClass = Object<Nothing, ClassStatus>;
pub type Metadata = Object<Nothing, Nothing>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Object<Spec, Status> {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Nothing {}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PoolSpec {
    pub template: Object<ClaimSpec, Nothing>,
    pub limits: BTreeMap<String, Quantity>,
    pub replicas: Option<u32>,
    pub disruption: Disruption,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Disruption {
    /// Kept whole, because a patch replaces the whole list.
    pub budgets: Vec<Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PoolStatus {
    pub conditions: Conditions,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    pub node_class_ref: ClassRef,
    pub requirements: Vec<Requirement>,
    pub taints: Vec<Taint>,
    pub startup_taints: Vec<Taint>,
    pub expire_after: Option<String>,
    pub termination_grace_period: Option<String>,
    /// The fields that this version of rollcage does not know. A new claim gets them too.
    #[serde(flatten)]
    pub others: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default)]
pub struct ClassRef {
    pub group: String,
    pub kind: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Requirement {
    pub key: String,
    pub operator: String,
    pub values: Vec<String>,
    pub min_values: Option<u32>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClaimStatus {
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    #[serde(rename = "imageID")]
    pub image_id: Option<String>,
    pub capacity: BTreeMap<String, Quantity>,
    pub conditions: Conditions,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClassStatus {
    /// AWS calls them `amis`.
    #[serde(alias = "amis")]
    pub images: Vec<Image>,
    #[serde(rename = "kubernetesVersion")]
    pub kubernetes_version: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Image {
    pub id: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Conditions(Vec<Condition>);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: Option<i64>,
}

impl Conditions {
    pub fn get(&self, name: &str) -> Option<&Condition> {
        self.0.iter().find(|each| each.r#type == name)
    }

    /// Returns the condition if its status is True.
    pub fn met(&self, name: &str) -> Option<&Condition> {
        self.get(name).filter(|each| each.status == "True")
    }
}

impl<Spec, Status> Object<Spec, Status> {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn labels(&self) -> &Labels {
        static NONE: Labels = Labels::new();
        self.metadata.labels.as_ref().unwrap_or(&NONE)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn id(&self) -> InstanceId {
        format!("{}@{}", self.name(), self.metadata.uid.as_deref().unwrap_or_default()).into()
    }

    /// The name of a claim's NodePool.
    pub fn pool(&self) -> Option<&str> {
        self.labels().get(POOL_LABEL).map(String::as_str)
    }
}

impl ClaimSpec {
    pub fn is_of_auto_mode(&self) -> bool {
        self.node_class_ref.group == "eks.amazonaws.com"
    }

    /// EKS Auto Mode gives its claims a grace period even if their pool has none.
    pub fn grace_period(&self) -> Option<String> {
        self.termination_grace_period.clone().or(self.is_of_auto_mode().then(|| "24h".to_owned()))
    }
}

impl Claim {
    pub fn created(&self) -> Option<Timestamp> {
        self.metadata.creation_timestamp.as_ref().map(|time| time.0)
    }

    pub fn expires(&self) -> Option<Timestamp> {
        self.created()?.checked_add(duration(&self.spec.expire_after)?).ok()
    }

    pub fn is_initialized(&self) -> bool {
        self.status.conditions.met("Initialized").is_some()
    }

    /// The last step that it has reached, with Karpenter's words on the next one.
    pub fn progress(&self) -> String {
        let (conditions, mut reached) = (&self.status.conditions, "Created");
        for step in ["Launched", "Registered", "Initialized"] {
            if conditions.met(step).is_none() {
                let next = conditions.get(step).filter(|it| it.reason != "AwaitingReconciliation");
                return next
                    .map_or(reached.to_owned(), |next| format!("{reached} ({})", next.message));
            }
            reached = step;
        }
        reached.to_owned()
    }
}

/// `None` for `Never`.
pub fn duration(text: &Option<String>) -> Option<SignedDuration> {
    text.as_ref()?.parse().ok()
}
