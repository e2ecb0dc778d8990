//! AWS SDK clients with timeouts. They are rebuilt when their credentials expire.

use std::sync::Arc;

use aws_config::{
    Region, SdkConfig,
    ecs::EcsCredentialsProvider,
    imds::credentials::ImdsCredentialsProvider,
    meta::credentials::CredentialsProviderChain,
    profile::{ProfileFileCredentialsProvider, ProfileSet},
    provider_config::ProviderConfig,
    retry::RetryConfig,
    timeout::TimeoutConfig,
};
use aws_sdk_autoscaling as autoscaling;
use aws_sdk_ec2::{
    self as ec2,
    config::{
        ConfigBag, Intercept, RuntimeComponents, interceptors::BeforeTransmitInterceptorContextRef,
    },
    error::BoxError,
};
use aws_sdk_elasticloadbalancing as classic;
use aws_sdk_elasticloadbalancingv2 as elb;
use tokio::sync::Mutex;

use crate::{
    fleet::{Fault, FaultKind, root_cause},
    permit::{CONNECT_DEADLINE, Permit, REQUEST_DEADLINE},
};

pub struct Services {
    pub groups: autoscaling::Client,
    pub ec2: ec2::Client,
    pub classic: classic::Client,
    pub elb: elb::Client,
    pub quotas: aws_sdk_servicequotas::Client,
    pub eks: aws_sdk_eks::Client,
    pub ssm: aws_sdk_ssm::Client,
}

pub struct Clients {
    pub read: Services,
    /// Clients that do not retry. They are for optional reads, which should not delay a forecast.
    pub once: Services,
    /// Clients for writes. They never retry, because a repeated call could shrink a group twice,
    /// and they send nothing without a permit.
    pub write: Services,
}

pub struct Connection {
    pub region: String,
    profile: Option<String>,
    clients: Mutex<Option<Arc<Clients>>>,
}

/// What a client is used for. This is also an SDK interceptor that checks the permit of a write. It
/// runs after the request is signed, as the last step before the request is sent.
#[derive(Clone, Copy, Debug)]
enum Purpose {
    Read,
    ReadOnce,
    Write,
}

impl Intercept for Purpose {
    fn name(&self) -> &'static str {
        "permit"
    }

    fn read_before_transmit(
        &self,
        _: &BeforeTransmitInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        match self {
            Self::Read | Self::ReadOnce => Ok(()),
            Self::Write => Ok(Permit::before_sending()?),
        }
    }
}

impl Services {
    fn new(config: &SdkConfig, purpose: Purpose) -> Self {
        let retries = match purpose {
            Purpose::Read => RetryConfig::standard(),
            Purpose::ReadOnce | Purpose::Write => RetryConfig::disabled(),
        };
        let config = config.to_builder().retry_config(retries).build();
        macro_rules! client {
            ($sdk:ident) => {
                $sdk::Client::from_conf(
                    $sdk::config::Builder::from(&config).interceptor(purpose).build(),
                )
            };
        }
        Self {
            groups: client!(autoscaling),
            ec2: client!(ec2),
            classic: client!(classic),
            elb: client!(elb),
            quotas: client!(aws_sdk_servicequotas),
            eks: client!(aws_sdk_eks),
            ssm: client!(aws_sdk_ssm),
        }
    }
}

/// Reads the profile files. The SDK's own error for a file that it cannot parse leaves out the
/// file, the line and the cause.
pub async fn profiles() -> Result<ProfileSet, Fault> {
    let (files, environment, names) = Default::default();
    aws_config::profile::load(&files, &environment, &names, None).await.map_err(|error| {
        let cause = root_cause(&error).split_whitespace().collect::<Vec<_>>().join(" ");
        let hint = if cause.ends_with("found continuation") {
            ". Remove the indentation from that line and the keys below it"
        } else {
            ""
        };
        Fault::new(FaultKind::Rejected, format!("AWS profiles: {error}: {cause}{hint}"))
    })
}

impl Connection {
    pub fn new(region: String, profile: Option<String>) -> Self {
        Self { region, profile, clients: Mutex::new(None) }
    }

    pub async fn with<T, F>(&self, work: impl FnOnce(Arc<Clients>) -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let clients = {
            let mut cached = self.clients.lock().await;
            match &*cached {
                Some(clients) => clients.clone(),
                None => cached.insert(Arc::new(self.load().await?)).clone(),
            }
        };
        let result = work(clients).await;
        // The SDK reads the credentials file only once, so new clients are needed to see a new
        // login.
        if result.as_ref().is_err_and(|fault| fault.kind == FaultKind::LoginExpired) {
            self.clients.lock().await.take();
        }
        result
    }

    /// Returns the credentials provider for `--profile`. The SDK's default chain is not used,
    /// because it prefers keys in the environment to the profile. The AWS CLI prefers the profile.
    async fn login_of(&self, profile: &str) -> Result<CredentialsProviderChain, Fault> {
        let config =
            ProviderConfig::without_region().with_region(Some(Region::new(self.region.clone())));
        let own =
            ProfileFileCredentialsProvider::builder().configure(&config).profile_name(profile);
        let chain = CredentialsProviderChain::first_try("Profile", own.build());
        // A misspelt profile must not fall back to the role of this container or machine.
        if profiles().await?.get_profile(profile).is_none() {
            let message = format!(
                "there is no AWS profile named {profile}; `aws configure list-profiles` lists the names"
            );
            return Err(Fault::new(FaultKind::LoginExpired, message));
        }
        let container = EcsCredentialsProvider::builder().configure(&config).build();
        let machine = ImdsCredentialsProvider::builder().configure(&config).build();
        Ok(chain.or_else("EcsContainer", container).or_else("Ec2InstanceMetadata", machine))
    }

    async fn load(&self) -> Result<Clients, Fault> {
        let deadlines = TimeoutConfig::builder()
            .connect_timeout(CONNECT_DEADLINE)
            .operation_timeout(REQUEST_DEADLINE);
        let mut loader = aws_config::from_env()
            .region(Region::new(self.region.clone()))
            .timeout_config(deadlines.build());
        if let Some(profile) = &self.profile {
            loader =
                loader.profile_name(profile).credentials_provider(self.login_of(profile).await?);
        } else if std::env::var_os("AWS_ACCESS_KEY_ID").is_none() {
            profiles().await?;
        }
        let config = loader.load().await;
        Ok(Clients {
            read: Services::new(&config, Purpose::Read),
            once: Services::new(&config, Purpose::ReadOnce),
            write: Services::new(&config, Purpose::Write),
        })
    }
}
