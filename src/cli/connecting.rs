//! Connects to the cluster and the cloud, and reads them once.

use std::sync::Arc;

use jiff::SignedDuration;

use super::{
    cluster_choice::{ClusterChoice, EntryOfClusters},
    failure::Failure,
    hooks::access_variables,
    output::warn,
    wiring::Config,
};
use crate::{
    clock::Clock,
    cloud::{self, CloudSettings, ConnectError, Provider},
    cluster::{BOOTS, Cluster, Kube, Listing, StateConfigMaps, read_boots},
    driver::Setup,
    fleet::{
        BackendId, ClusterLocation, ClusterView, Fault, FaultKind, Fleet, GroupName, Identity,
        Node, NodeOwner, list,
    },
    groups::{self, Backends, karpenter, label},
    hooks::Hooks,
    journal::{CurrentCluster, JournalDirectory, Machines, choose},
    program,
    roll::{DriverSettings, Goal},
    session::StepReport,
    yaml::did_you_mean,
};

/// Whether a command needs the cluster's cloud.
#[derive(Clone, Copy, PartialEq)]
pub enum CloudUse {
    /// A cloud that cannot be reached is an error, unless there are label groups or NodePools to
    /// work on.
    Required,
    /// The groups of a cloud that cannot be reached count as unread.
    Optional,
    Unused,
}

impl Config {
    /// Connects to Kubernetes only, for commands that need no cloud login.
    pub async fn cluster(&self) -> Result<Arc<Kube>, Failure> {
        Ok(Arc::new(Kube::connect(self.access.clone()).await?))
    }

    /// Adds the entry of `clusters` that has the cluster's own name, which only its cloud knows.
    pub async fn with_own_settings(self) -> Result<Self, Failure> {
        if self.entry != EntryOfClusters::NeedsName {
            return Ok(self);
        }
        let setup = self.connect_with::<Failure>(CloudUse::Optional).await?;
        if setup.backends.missing_cloud.is_some() {
            let warning = format!(
                "{}: without a cloud login the cluster's name is not known, so no entry of `clusters` applies. Give each entry its `context`",
                self.settings_file.path.display()
            );
            let mut config = self;
            config.unknown_name_warning = Some(warning);
            return Ok(config);
        }
        let found_name = Some(setup.location.cluster.to_string());
        self.for_cluster(ClusterChoice { found_name, ..self.choice.clone() })
    }

    pub async fn connect(&self) -> Result<Setup, Failure> {
        self.connect_with(CloudUse::Required).await
    }

    /// Like `connect`, for a caller that needs less of the cloud, or has to distinguish its errors.
    pub async fn connect_with<E: From<Failure> + From<ConnectError>>(
        &self,
        cloud_use: CloudUse,
    ) -> Result<Setup, E> {
        let kube = match self.driver_settings.cloud_only {
            true => None,
            false => Some(Kube::connect(self.access.clone()).await.map_err(Failure::from)?),
        };
        let context = kube.as_ref().and_then(Kube::context).map(String::from);
        let kube = kube.map(Arc::new);
        let cluster = kube.clone().map(|kube| kube as Arc<dyn Cluster>);
        let uid = match &kube {
            Some(kube) => kube.uid().await.map_err(Failure::from)?,
            None => None,
        };
        let name =
            self.target.cluster.clone().unwrap_or(context.as_deref().unwrap_or("cluster").into());
        let mut location = ClusterLocation {
            cluster: name,
            cloud: ClusterLocation::NO_CLOUD.to_owned(),
            ..ClusterLocation::default()
        };
        let (mut backends, mut missing_cloud) = (Vec::new(), None);
        if cloud_use != CloudUse::Unused {
            let nodes: Vec<_> =
                view(cluster.as_deref(), &[Listing::Nodes]).await?.nodes().cloned().collect();
            let node_pools = match &kube {
                Some(kube) => {
                    karpenter::connect(kube.clone(), self.read_only).await.map_err(Failure::from)?
                }
                None => None,
            };
            let may_go_on = !nodes.is_empty()
                && (cloud_use == CloudUse::Optional
                    || !self.label_groups.is_empty()
                    || node_pools.is_some());
            match cloud::connect(&self.target, &nodes).await {
                Ok(Some((login, found))) => (backends, location) = (groups::connect(&login), found),
                Ok(None) => {}
                Err(ConnectError::NotFound(_)) if self.expects_no_cloud_group(&nodes) => {}
                // NodePools need no login, so a missing one matters only if some Node has another owner.
                Err(_) if node_pools.is_some() && self.has_only_node_pools(&nodes) => {}
                Err(ConnectError::Call(fault)) if may_go_on => {
                    missing_cloud = Some((self.cloud_of(&nodes), fault))
                }
                Err(ConnectError::NotFound(why)) if may_go_on && self.target.cluster.is_none() => {
                    missing_cloud =
                        Some((self.cloud_of(&nodes), Fault::new(FaultKind::NotFound, why)))
                }
                Err(error) => return Err(error.into()),
            }
            backends.extend(node_pools);
            backends.extend(cluster.clone().and_then(|it| {
                let mut variables =
                    access_variables(self.access.kubeconfig.as_deref(), context.as_deref());
                variables.push(("ROLLCAGE_CLUSTER", location.cluster.to_string()));
                label::connect(it, variables, &self.label_groups, &self.state_dir)
            }));
        }
        location.context = context;
        let identity = Identity { account: location.account.clone(), uid };
        Ok(self.setup(location, Backends::new(backends, missing_cloud), cluster, identity))
    }

    /// Returns true if every Node in the cloud has another owner, or is in a label group. Otherwise a
    /// cloud with no group of this cluster probably means a wrong account.
    fn expects_no_cloud_group(&self, nodes: &[Node]) -> bool {
        let is_explained = |node: &Node| match NodeOwner::of(node, true).0 {
            NodeOwner::UnreadCloud => {
                self.label_groups.iter().any(|group| group.selector.matches(&node.labels))
            }
            owner => !matches!(owner, NodeOwner::Eks | NodeOwner::Aks),
        };
        self.target.cluster.is_none()
            && nodes.iter().any(Node::is_on_aws_or_azure)
            && nodes.iter().all(is_explained)
    }

    /// Returns true if no flag names a cloud, and no Node can be in one of a cloud's groups.
    fn has_only_node_pools(&self, nodes: &[Node]) -> bool {
        let needs_no_cloud = |node: &Node| {
            !matches!(
                NodeOwner::of(node, true).0,
                NodeOwner::UnreadCloud | NodeOwner::Eks | NodeOwner::Aks | NodeOwner::ClusterApi
            )
        };
        let CloudSettings { provider, cluster, profile, subscription, .. } = &self.target;
        provider.is_none()
            && cluster.is_none()
            && profile.is_none()
            && subscription.is_none()
            && nodes.iter().all(needs_no_cloud)
    }

    fn cloud_of(&self, nodes: &[Node]) -> BackendId {
        match cloud::provider(&self.target, nodes) {
            Ok(Provider::Azure) => groups::azure_vmss::BACKEND,
            _ => groups::aws_asg::BACKEND,
        }
    }

    /// Also works if the cloud has no groups left, as long as a plan step is running. A step can then be
    /// watched after it has destroyed the groups.
    pub async fn connect_to_watch(&self) -> Result<Setup, Failure> {
        let failure = match self.connect_with::<Failure>(CloudUse::Optional).await {
            Ok(setup) => return Ok(setup),
            Err(failure) => failure,
        };
        let Ok(kube) = self.cluster().await else { return Err(failure) };
        if !matches!(StepReport::current(&*kube).await, Ok(Some(_))) {
            return Err(failure);
        }
        tracing::warn!(why = failure.message, "watching the plan step without the cloud");
        let location = ClusterLocation {
            cluster: self.target.cluster.clone().unwrap_or_default(),
            context: kube.context().map(String::from),
            ..ClusterLocation::default()
        };
        Ok(self.setup(location, Backends::from_iter([]), Some(kube), Identity::default()))
    }

    fn setup(
        &self,
        location: ClusterLocation,
        backends: Backends,
        cluster: Option<Arc<dyn Cluster>>,
        identity: Identity,
    ) -> Setup {
        // Azure allows ten list requests a minute for each scale set. The driver shares that limit
        // with watchers and the cluster's own controllers, so it polls less often there.
        let usual_interval =
            SignedDuration::from_secs(if location.cloud == "azure" { 15 } else { 5 });
        // With no cloud the name is usually the kube context's, which many clusters share.
        let region = identity
            .uid
            .as_ref()
            .filter(|_| !location.has_cloud())
            .map_or(location.region.clone(), ToString::to_string);
        let variables =
            access_variables(self.access.kubeconfig.as_deref(), location.context.as_deref());
        Setup {
            reason: self.reason.clone(),
            settings_mistake: None,
            join_command: cluster.is_some().then(|| {
                format!(
                    "{} watch{}",
                    program::name(),
                    self.flags_for_others(location.context.clone())
                )
            }),
            store: Arc::new(JournalDirectory::new(
                &self.state_dir,
                &ClusterLocation { region, ..location.clone() },
            )),
            location,
            backends,
            cluster,
            clock: Clock::Wall,
            scope: self.scope.clone(),
            driver_settings: DriverSettings { identity, ..self.driver_settings.clone() },
            hooks: Arc::new(Hooks { variables, ..(*self.hooks).clone() }),
            remedy_flags: self.remedy_flags.clone(),
            host: gethostname::gethostname().to_string_lossy().into_owned(),
            poll_interval: self.poll_interval.unwrap_or(usual_interval),
            read_only: self.read_only,
            announce: false,
            attended: false,
        }
    }

    /// Reads the cluster and the fleet once, and matches Nodes to machines. The caller must handle
    /// `Fleet::unread`.
    pub async fn read(
        &self,
        setup: &Setup,
        listings: &[Listing],
    ) -> Result<(Fleet, ClusterView), Failure> {
        let mut view = view(setup.cluster.as_deref(), listings).await?;
        let mut fleet = setup.backends.available_fleet().await?;
        view.bind(&fleet);
        fleet.fill_label_groups(&mut view, &[]);
        fleet.find_control_plane(view.control_plane_nodes());
        if let Some(overlap) = fleet.overlap(&view) {
            return Err(self
                .settings_file
                .mistake(format!("{overlap}; change a selector so that each Node is in one group"))
                .into());
        }
        // Boot records exist only for groups whose machines can be recognised by a name prefix.
        if fleet.groups.iter().any(|group| group.machine_name_prefix.is_some()) {
            view.boots = match &setup.cluster {
                Some(cluster) => read_boots(cluster.config_map(BOOTS).await?.as_ref()),
                None => {
                    let here = CurrentCluster {
                        identity: &setup.driver_settings.identity,
                        machines: Machines::Fleet(&fleet),
                        config_maps: &StateConfigMaps::new(),
                        lease: None,
                    };
                    let log = choose(&*setup.store, here, None)?.log;
                    log.map(|log| log.roll().boots()).unwrap_or_default()
                }
            };
        }
        Ok((fleet, view))
    }

    /// Says why the settings do not fit this cluster, such as a group that it does not have.
    pub fn settings_mistake(&self, fleet: &Fleet) -> Option<String> {
        if self.unknown_name_warning.is_some() {
            return self.unknown_name_warning.clone();
        }
        let is_known = |name: &&GroupName| {
            fleet.groups.iter().any(|group| group.name == **name)
                || self.label_groups.iter().any(|group| group.name == **name)
        };
        // The group may belong to a backend that could not be read.
        let name = self
            .groups_in_settings
            .iter()
            .find(|name| !is_known(name))
            .filter(|_| fleet.unread.is_empty() && self.scope.goal != Goal::Drain)?;
        let known = || fleet.groups.iter().map(|group| &group.name);
        let hint = did_you_mean(name.as_ref(), known())
            .unwrap_or(". If it belongs to another cluster, move it under `clusters`.".to_owned());
        Some(
            self.settings_file
                .mistake(format!(
                    "this cluster has no group `{name}`{hint} Its groups are {}",
                    list(known(), 20)
                ))
                .to_string(),
        )
    }

    pub fn settings_warning(&self, fleet: &Fleet) -> Option<String> {
        self.settings_mistake(fleet)
            .map(|mistake| format!("warning: {mistake}. No roll starts until that is corrected."))
    }
}

/// Lists the Nodes once.
pub async fn view_of_nodes(cluster: &dyn Cluster) -> Result<ClusterView, Failure> {
    view(Some(cluster), &[Listing::Nodes]).await
}

/// Lists the given kinds of object once. If `cluster` is `None`, the view is empty.
async fn view(cluster: Option<&dyn Cluster>, listings: &[Listing]) -> Result<ClusterView, Failure> {
    let mut view = ClusterView::default();
    for (cluster, listing) in listings.iter().filter_map(|listing| Some((cluster?, listing))) {
        view.apply(cluster.list(*listing).await?);
    }
    Ok(view)
}

/// Connects, and checks the settings against the fleet. A group that only the settings have keeps a roll
/// from starting, because its limits may be meant for a group that would then roll without them.
pub(super) async fn connect(config: &Config, cloud_use: CloudUse) -> Result<Setup, Failure> {
    let setup = config.connect_with::<Failure>(cloud_use).await?;
    Ok(Setup { settings_mistake: check_settings(config, &setup).await?, ..setup })
}

/// Like [`connect`], for a command that starts no roll of whole groups.
pub(super) async fn connect_and_warn(
    config: &Config,
    cloud_use: CloudUse,
) -> Result<Setup, Failure> {
    let mut setup = connect(config, cloud_use).await?;
    setup.settings_mistake.take().inspect(|mistake| warn(format!("warning: {mistake}.")));
    Ok(setup)
}

pub(super) async fn require_fitting_settings(
    config: &Config,
    setup: &Setup,
) -> Result<(), Failure> {
    check_settings(config, setup).await?.map_or(Ok(()), |mistake| Err(Failure::usage(mistake)))
}

async fn check_settings(config: &Config, setup: &Setup) -> Result<Option<String>, Failure> {
    if config.unknown_name_warning.is_some() {
        return Ok(config.unknown_name_warning.clone());
    }
    if config.entry == EntryOfClusters::Missing
        && let Some(missed) = config
            .settings_file
            .missed_entry(&setup.location, &config.contexts().unwrap_or_default())
    {
        return Ok(Some(missed.to_string()));
    }
    let fleet = match () {
        () if config.label_groups.len() > 1 => config.read(setup, &[Listing::Nodes]).await?.0,
        () if config.groups_in_settings.len() > config.label_groups.len() => {
            setup.backends.available_fleet().await?
        }
        () => return Ok(None),
    };
    Ok(config.settings_mistake(&fleet))
}
