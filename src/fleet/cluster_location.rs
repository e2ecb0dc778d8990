//! A cluster's name, and the cloud, region and account that it runs in.

use serde::Serialize;

use super::{AccountId, ClusterName};

/// Which cluster this is, and where it runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ClusterLocation {
    pub cluster: ClusterName,
    pub cloud: String,
    pub region: String,
    /// The AWS account or the Azure subscription.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<AccountId>,
    /// The kube context. `None` with `--cloudonly`, and inside a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
}

impl ClusterLocation {
    /// The value of `cloud` if the cluster has none, or rollcage is not connected to it.
    pub const NO_CLOUD: &str = "none";

    pub fn has_cloud(&self) -> bool {
        !["", Self::NO_CLOUD].contains(&self.cloud.as_str())
    }

    /// Returns the account and the kube context, if known, each with its label. They distinguish
    /// two clusters with the same name.
    pub fn account_and_context(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let word = if self.cloud == "azure" { "subscription" } else { "account" };
        let account = self.account.as_ref().map(|account| (word, account.as_ref()));
        account.into_iter().chain(self.context.as_deref().map(|context| ("context", context)))
    }
}
