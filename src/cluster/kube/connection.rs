//! A Kubernetes client with a timeout on every request. It is rebuilt when its credentials expire.

use std::{future::Future, path::PathBuf};

use kube::api::ApiResource;
use kube::{Client, Config, config::ExecInteractiveMode};
use tokio::{sync::Mutex, time::timeout};

use super::{
    faults::{self, Direction},
    kubeconfig::{self, LoadError},
};
use crate::{
    fleet::{Fault, FaultKind},
    permit::{CONNECT_DEADLINE, Permit, REQUEST_DEADLINE},
};

/// How to reach the cluster.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// Overrides the server address in the kubeconfig.
    pub api_server: Option<http::Uri>,
    pub state_namespace: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error(
        "no cluster to talk to: {0}. Set KUBECONFIG, or pass --kubeconfig and --context; `rollcage demo` needs no cluster."
    )]
    Kubeconfig(String),
    /// The user named a context or a kubeconfig file that does not exist.
    #[error("{}", Self::Kubeconfig(.0.clone()))]
    Misnamed(String),
    #[error(
        "the API server's name {0} still resolves to kOps's placeholder address. Wait until the control plane has published its real address."
    )]
    Placeholder(String),
}

impl ConnectError {
    fn cause(self) -> String {
        let (Self::Kubeconfig(why) | Self::Misnamed(why) | Self::Placeholder(why)) = self;
        why
    }
}

pub struct Connection {
    access: Access,
    pub server: http::Uri,
    client: Mutex<Option<Client>>,
}

impl Connection {
    pub async fn open(mut access: Access) -> Result<Self, ConnectError> {
        let (config, context) = load(&access).await?;
        // Remember the context, so that a later reload stays on this cluster even if the user has
        // run `kubectl config use-context`.
        access.context = context;
        refuse_placeholder(&config.cluster_url).await?;
        Ok(Self { access, server: config.cluster_url, client: Mutex::new(None) })
    }

    /// Returns the kubeconfig context, or `None` inside a pod, where no kubeconfig is used.
    pub fn context(&self) -> Option<&str> {
        self.access.context.as_deref()
    }

    pub fn state_namespace(&self) -> &str {
        &self.access.state_namespace
    }

    async fn client(&self) -> Result<Client, Fault> {
        let mut cached = self.client.lock().await;
        if let Some(client) = &*cached {
            return Ok(client.clone());
        }
        let no_login =
            |why: String| Fault::new(FaultKind::LoginExpired, format!("Kubernetes: {why}"));
        let (config, _) = load(&self.access).await.map_err(|error| no_login(error.cause()))?;
        if config.cluster_url != self.server {
            return Err(no_login(format!(
                "the kubeconfig now points to the server {}, not {}",
                config.cluster_url, self.server
            )));
        }
        // Building a client runs the credential plugin, which blocks.
        let built =
            timeout(REQUEST_DEADLINE, tokio::task::spawn_blocking(|| Client::try_from(config)))
                .await;
        let client = built
            .map_err(|_| {
                no_login(
                    "the credential plugin did not answer; run kubectl once to log in".to_owned(),
                )
            })?
            .map_err(|error| no_login(error.to_string()))?
            .map_err(|error| no_login(faults::describe(&error)))?;
        Ok(cached.insert(client).clone())
    }

    pub async fn call<T, F>(
        &self,
        direction: Direction,
        what: &str,
        request: impl FnOnce(Client) -> F,
    ) -> Result<T, Fault>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let result = self.call_keeping_login(direction, what, request).await;
        if result.as_ref().is_err_and(|fault| fault.kind == FaultKind::LoginExpired) {
            self.client.lock().await.take();
        }
        result
    }

    /// For a request that the API server passes on, whose 401 may be about the API server's own login.
    pub async fn call_keeping_login<T, F>(
        &self,
        direction: Direction,
        what: &str,
        request: impl FnOnce(Client) -> F,
    ) -> Result<T, Fault>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let what =
            format!("{what} at {}", self.server.authority().map_or("", |each| each.as_str()));
        let client = self.client().await?;
        if matches!(direction, Direction::Change | Direction::Eviction) {
            Permit::before_sending()?;
        }
        let fault = match timeout(REQUEST_DEADLINE, Permit::unless_withdrawn(request(client))).await
        {
            Ok(Some(Ok(value))) => return Ok(value),
            Ok(Some(Err(error))) => faults::classify(&error, direction, &what),
            Ok(None) => Fault::new(
                direction.no_answer(),
                format!("{what}: the work was paused, stopped or changed before an answer came"),
            ),
            Err(_) => Fault::new(
                direction.no_answer(),
                format!("{what}: no answer in {}s", REQUEST_DEADLINE.as_secs()),
            ),
        };
        Err(fault)
    }
}

async fn load(access: &Access) -> Result<(Config, Option<String>), ConnectError> {
    let loaded = kubeconfig::load(
        access.kubeconfig.as_deref(),
        access.context.as_deref(),
        access.api_server.as_ref(),
    );
    let may_be_a_pod = access.kubeconfig.is_none()
        && access.context.is_none()
        && std::env::var_os("KUBECONFIG").is_none();
    let (mut config, context) = match loaded {
        Ok((config, context)) => (config, Some(context)),
        Err(LoadError::Misnamed(why)) => return Err(ConnectError::Misnamed(why)),
        Err(LoadError::Invalid(why)) => return Err(ConnectError::Kubeconfig(why)),
        Err(LoadError::Missing(why)) => match Config::incluster() {
            Ok(mut config) if may_be_a_pod => {
                config.cluster_url = access.api_server.clone().unwrap_or(config.cluster_url);
                (config, None)
            }
            _ => return Err(ConnectError::Kubeconfig(why)),
        },
    };
    config.connect_timeout = Some(CONNECT_DEADLINE);
    // By default the client retries HTTP 429 silently, which would hide that a PDB refused an
    // eviction.
    config.default_retry = false;
    if let Some(plugin) = &mut config.auth_info.exec {
        plugin.interactive_mode = Some(ExecInteractiveMode::Never);
    }
    Ok((config, context))
}

/// Fails if the API server's name resolves to the placeholder address that kOps publishes in DNS
/// until the control plane is up.
async fn refuse_placeholder(server: &http::Uri) -> Result<(), ConnectError> {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let addresses = timeout(CONNECT_DEADLINE, tokio::net::lookup_host((host, 0))).await;
    let mut addresses = addresses.into_iter().flatten().flatten();
    if addresses.any(|address| is_placeholder(address.ip())) {
        return Err(ConnectError::Placeholder(host.to_owned()));
    }
    Ok(())
}

fn is_placeholder(address: std::net::IpAddr) -> bool {
    matches!(address.to_string().as_str(), "203.0.113.123" | "fd00:dead:add::")
}

/// The API resource that serves a kind, and whether that kind is namespaced.
pub type Served = (ApiResource, bool);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kops_placeholders_are_refused() {
        let verdicts = ["203.0.113.123", "fd00:dead:0add:0::", "127.0.0.1"]
            .map(|ip| is_placeholder(ip.parse().unwrap()));
        assert_eq!(verdicts, [true, true, false]);
    }
}
