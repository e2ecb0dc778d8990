//! Gets Azure access tokens. The SDK's default credential chain is not used, because it calls the
//! instance metadata service.

use std::{collections::BTreeMap, env, fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use azure_core::{
    HttpClient, Url,
    auth::{AccessToken, TokenCredential},
};
use azure_identity::{
    ClientSecretCredential, TokenCredentialOptions, VirtualMachineManagedIdentityCredential,
    WorkloadIdentityCredential,
};
use jiff::Timestamp;
use tokio::{sync::Mutex, time::timeout};

use super::{cli_login, faults, transport};
use crate::{
    cloud::{AzureLogin, ConnectError},
    fleet::{Fault, FaultKind, causes},
};

const RENEW_SECONDS_EARLY: i64 = 240;
const DEADLINE: Duration = Duration::from_secs(30);
const LONGEST_MESSAGE: usize = 400;

pub struct Login {
    kind: AzureLogin,
    options: TokenCredentialOptions,
    /// Passed to the Azure CLI, which uses it to choose the account and the tenant.
    subscription: Option<String>,
    tokens: Mutex<BTreeMap<String, AccessToken>>,
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.fmt(f)
    }
}

pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

impl Login {
    pub fn new(asked: Option<AzureLogin>, arm: &Url) -> Result<Self, ConnectError> {
        let federated =
            variable("AZURE_FEDERATED_TOKEN_FILE").or(variable("AZURE_FEDERATED_TOKEN"));
        let from_environment = (federated.map(|_| AzureLogin::WorkloadIdentity))
            .or(variable("AZURE_CLIENT_SECRET").map(|_| AzureLogin::ClientSecret));
        let default_authority = match arm.host_str() {
            Some("management.usgovcloudapi.net") => "https://login.microsoftonline.us",
            Some("management.chinacloudapi.cn") => "https://login.chinacloudapi.cn",
            _ => "https://login.microsoftonline.com",
        };
        let authority = variable("AZURE_AUTHORITY_HOST").unwrap_or(default_authority.to_owned());
        let authority = transport::trusted(&authority)
            .map_err(|why| ConnectError::Unclear(format!("AZURE_AUTHORITY_HOST {why}")))?;
        let kind = asked.or(from_environment).unwrap_or(AzureLogin::Cli);
        let http: Arc<dyn HttpClient> = match kind {
            // A managed identity uses the local instance metadata service, which cannot be reached
            // through a proxy.
            AzureLogin::ManagedIdentity => Arc::new(transport::client(true)?),
            _ => Arc::new(transport::Transport::new(
                authority.clone(),
                transport::Writes::FetchTokens,
            )?),
        };
        let mut options = TokenCredentialOptions::from(http);
        options.set_authority_host(authority.into());
        Ok(Self { kind, options, subscription: None, tokens: Mutex::default() })
    }

    pub fn for_subscription(self, subscription: Option<String>) -> Self {
        Self { subscription, ..self }
    }

    /// Returns the subscription that was chosen with `az account set`, if the login uses the CLI.
    pub async fn default_subscription(&self) -> Option<String> {
        if self.kind != AzureLogin::Cli {
            return None;
        }
        timeout(DEADLINE, cli_login::default_subscription()).await.ok()?
    }

    pub async fn token(&self, scope: &str) -> Result<AccessToken, Fault> {
        let mut tokens = self.tokens.lock().await;
        let soon = Timestamp::now().as_second() + RENEW_SECONDS_EARLY;
        if let Some(token) =
            tokens.get(scope).filter(|token| token.expires_on.unix_timestamp() > soon)
        {
            return Ok(token.clone());
        }
        let token = timeout(DEADLINE, self.fetch(scope)).await.map_err(|_| {
            Fault::new(FaultKind::Unreachable, format!("{} gave no token in time", self.name()))
        })?;
        let token = token.map_err(|error| self.fault(&error))?;
        tokens.insert(scope.to_owned(), token.clone());
        Ok(token)
    }

    /// Clears the cached tokens after ARM has refused one, so that the next call logs in again.
    pub async fn forget(&self) {
        self.tokens.lock().await.clear();
    }

    /// Fetches a new token. The credential is rebuilt each time, because it reads the federated
    /// token file only once.
    async fn fetch(&self, scope: &str) -> azure_core::Result<AccessToken> {
        let options = self.options.clone();
        let credential: Box<dyn TokenCredential> = match self.kind {
            AzureLogin::Cli => return cli_login::token(scope, self.subscription.as_deref()).await,
            AzureLogin::ClientSecret => Box::new(ClientSecretCredential::create(options)?),
            AzureLogin::WorkloadIdentity => Box::new(WorkloadIdentityCredential::create(options)?),
            AzureLogin::ManagedIdentity => {
                Box::new(VirtualMachineManagedIdentityCredential::new(options))
            }
        };
        credential.get_token(&[scope]).await
    }

    fn name(&self) -> &'static str {
        match self.kind {
            AzureLogin::Cli => "the Azure CLI",
            AzureLogin::ClientSecret => "the Azure client secret",
            AzureLogin::WorkloadIdentity => "the Azure workload identity",
            AzureLogin::ManagedIdentity => "the Azure managed identity",
        }
    }

    fn fault(&self, error: &azure_core::Error) -> Fault {
        let answer = causes(error).find_map(|cause| cause.downcast_ref::<Fault>());
        let is_transient = answer
            .is_some_and(|fault| fault.kind.is_transient() && fault.kind != FaultKind::NotFound);
        // Parser errors are left out, because they may quote the response, which contains the
        // token.
        let is_quote = |cause: &dyn std::error::Error| cause.to_string().contains("expected");
        let causes = causes(error).take_while(|cause| !is_quote(*cause));
        let causes: Vec<_> = causes.map(|cause| cause.to_string().trim().to_owned()).collect();
        let why = answer.map_or(causes.join(": "), |fault| fault.message.clone());
        let why: String = why.chars().take(LONGEST_MESSAGE).collect();
        let kind = if is_transient { FaultKind::Unreachable } else { FaultKind::LoginExpired };
        Fault::new(kind, format!("{} gave no token: {why}", self.name()))
    }
}

#[async_trait]
impl TokenCredential for Login {
    async fn get_token(&self, scopes: &[&str]) -> azure_core::Result<AccessToken> {
        self.token(&scopes.join(" ")).await.map_err(faults::wrap)
    }

    async fn clear_cache(&self) -> azure_core::Result<()> {
        self.forget().await;
        Ok(())
    }
}
