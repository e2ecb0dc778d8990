//! Reads and writes Azure resources by ID, and reads secrets from Key Vault.

use std::sync::Arc;

use async_trait::async_trait;
use azure_core::{Method, Url};
use serde_json::Value;

use super::{
    arm::Arm,
    login::{Login, variable},
    transport,
};
use crate::cloud::json::JsonFields;
use crate::{
    cloud::{CloudSettings, ConnectError, Resource, Resources, Verb},
    fleet::{Fault, FaultKind, Operation, Poll},
    permit::Permit,
    roll::Change,
};

const KEY_VAULT: &str = "7.4";
/// The Key Vault domain and the ARM endpoint of each Azure cloud. The domain is also the audience
/// of Key Vault tokens.
const VAULT_DOMAINS: [(&str, &str); 3] = [
    ("vault.azure.net", "https://management.azure.com"),
    ("vault.usgovcloudapi.net", "https://management.usgovcloudapi.net"),
    ("vault.azure.cn", "https://management.chinacloudapi.cn"),
];

pub async fn resources(
    settings: &CloudSettings,
    known_ids: &[String],
) -> Result<Arc<dyn Resources>, ConnectError> {
    Ok(Arc::new(Arm::open(settings, known_ids).await?))
}

#[async_trait]
impl Resources for Arm {
    fn subscription(&self) -> &str {
        &self.subscription
    }

    async fn read_all(&self, collection: &Resource) -> Result<Vec<Value>, Fault> {
        self.list(self.url(&collection.id, collection.api_version)).await
    }

    async fn size(&self, location: &str, name: &str) -> Result<Option<Value>, Fault> {
        self.sku(location, name).await
    }

    async fn read(&self, resource: &Resource) -> Result<Option<Value>, Fault> {
        match self.get(self.url(&resource.id, resource.api_version)).await {
            Err(fault) if fault.kind == FaultKind::NotFound => Ok(None),
            result => result.map(Some),
        }
    }

    async fn send(
        &self,
        permit: &Permit,
        verb: Verb,
        resource: &Resource,
        body: Option<&Value>,
        etag: Option<&str>,
    ) -> Result<(Change, Value), Fault> {
        let method = match verb {
            Verb::Put => Method::Put,
            Verb::Patch => Method::Patch,
            Verb::Post => Method::Post,
        };
        let url = self.url(&resource.id, resource.api_version);
        let answer = permit.cover(self.write(method, url.clone(), body, etag)).await?;
        let body = answer.body.clone();
        Ok((answer.into_change(&url), body))
    }

    async fn follow(&self, operation: &Operation) -> Result<(Poll, Value), Fault> {
        self.poll(operation).await
    }
}

/// Parses a secret's URL. Returns `None` unless the host is a Key Vault or a loopback address,
/// because the token that is sent to it works for every vault that this login can access.
fn vault_of(identifier: &str) -> Option<(Url, Url, (&'static str, &'static str))> {
    let url = Url::parse(identifier).ok().filter(|url| url.path().starts_with("/secrets/"))?;
    let origin = transport::trusted(&url.origin().ascii_serialization()).ok()?;
    let host = url.host_str()?;
    let named = VAULT_DOMAINS.into_iter().find(|(domain, _)| host.ends_with(&format!(".{domain}")));
    let cloud = named.or(transport::is_loopback(&url).then_some(VAULT_DOMAINS[0]))?;
    Some((url, origin, cloud))
}

pub async fn vault_secret(
    settings: &CloudSettings,
    identifier: &str,
) -> Result<String, ConnectError> {
    let unclear = |why: &str| ConnectError::Unclear(format!("{identifier} {why}"));
    let (url, origin, (domain, arm)) = vault_of(identifier).ok_or_else(|| {
        unclear("is not a Key Vault secret; write https://VAULT.vault.azure.net/secrets/NAME")
    })?;
    let arm = transport::trusted(arm).map_err(|why| unclear(&why))?;
    let subscription = settings.subscription.clone().or(variable("AZURE_SUBSCRIPTION_ID"));
    let login = Arc::new(Login::new(settings.azure_login, &arm)?.for_subscription(subscription));
    let mut vault = Arm::new(origin, login, String::new())?;
    vault.scope = format!("https://{domain}/.default");
    let secret = vault.get(vault.url(url.path(), KEY_VAULT)).await?;
    secret.text("/value").map(String::from).ok_or_else(|| unclear("is empty; give it a value"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vault_token_goes_to_vaults_alone() {
        let audience = |url| vault_of(url).map(|(_, _, (domain, _))| domain);
        assert_eq!(audience("https://ops.vault.azure.cn/secrets/db"), Some("vault.azure.cn"));
        for other in [
            "http://ops.vault.azure.net/secrets/db",
            "https://ops.vault.azure.net.example.com/secrets/db",
            "https://myvault.azure.net/secrets/db",
            "https://ops.vault.azure.net/keys/db",
        ] {
            assert_eq!(audience(other), None, "{other}");
        }
    }
}
