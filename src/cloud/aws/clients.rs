//! SDK clients with deadlines, rebuilt when their login has run out.

use std::{sync::Arc, time::Duration};

use aws_config::{Region, SdkConfig, retry::RetryConfig, timeout::TimeoutConfig};
use aws_sdk_autoscaling as autoscaling;
use aws_sdk_ec2 as ec2;
use aws_sdk_elasticloadbalancing as classic;
use aws_sdk_elasticloadbalancingv2 as elb;
use tokio::sync::Mutex;

use crate::fleet::{Fault, FaultKind};

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const REQUEST_DEADLINE: Duration = Duration::from_secs(20);

pub struct Services {
    pub groups: autoscaling::Client,
    pub ec2: ec2::Client,
    pub classic: classic::Client,
    pub elb: elb::Client,
    pub quotas: aws_sdk_servicequotas::Client,
}

pub struct Clients {
    pub read: Services,
    /// Never retries. Every write uses it: a repeated call could shrink a group twice.
    pub once: Services,
}

pub struct Connection {
    pub region: String,
    profile: Option<String>,
    clients: Mutex<Option<Arc<Clients>>>,
}

impl Services {
    fn new(config: &SdkConfig, retries: RetryConfig) -> Self {
        let config = config.to_builder().retry_config(retries).build();
        Self {
            groups: autoscaling::Client::new(&config),
            ec2: ec2::Client::new(&config),
            classic: classic::Client::new(&config),
            elb: elb::Client::new(&config),
            quotas: aws_sdk_servicequotas::Client::new(&config),
        }
    }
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
                None => cached.insert(Arc::new(self.load().await)).clone(),
            }
        };
        let result = work(clients).await;
        // The SDK reads the credentials file once, so a new login needs new clients.
        if result.as_ref().is_err_and(|fault| fault.kind == FaultKind::LoginExpired) {
            self.clients.lock().await.take();
        }
        result
    }

    async fn load(&self) -> Clients {
        let deadlines = TimeoutConfig::builder()
            .connect_timeout(CONNECT_DEADLINE)
            .operation_timeout(REQUEST_DEADLINE);
        let mut loader = aws_config::from_env()
            .region(Region::new(self.region.clone()))
            .timeout_config(deadlines.build());
        if let Some(profile) = &self.profile {
            loader = loader.profile_name(profile);
        }
        let config = loader.load().await;
        Clients {
            read: Services::new(&config, RetryConfig::standard()),
            once: Services::new(&config, RetryConfig::disabled()),
        }
    }
}
