//! The contract that the roll's rules expect every `GroupBackend` to follow. It is checked on each
//! real backend and on its simulated model.

#[cfg(all(feature = "aws", feature = "azure"))]
#[path = "../../../tests/binary/lab/mod.rs"]
#[allow(unused, reason = "the rest of the lab serves the tests of the binary")]
pub mod lab;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::Harness;
use crate::{
    clock::Clock,
    fleet::{
        Drift, Fault, FaultKind, Group, Lifecycle, Method, OperationEnd, Poll, PoolState, SurgeBy,
    },
    groups::GroupBackend,
    permit::Permit,
    roll::{Change, CommandFacts, GroupChange, Limit, Removal},
    sim::{Scenario, groups::MODELS, scenario::GroupSpec},
};

const PAUSE: SignedDuration = SignedDuration::from_millis(1100);

struct Subject<'a> {
    backend: &'a dyn GroupBackend,
    clock: Clock,
}

impl Subject<'_> {
    /// Waits until the backend's only group has reached its target size, and returns it.
    async fn settled(&self) -> Group {
        for _ in 0..200 {
            let [group] = <[_; 1]>::try_from(self.backend.groups().await.unwrap())
                .expect("expected exactly one group");
            if group.capacity() == group.target
                && group.members().all(|each| each.lifecycle == Lifecycle::InService)
                && group.instances.iter().all(|each| each.lifecycle != Lifecycle::Leaving)
            {
                return group;
            }
            self.clock.sleep(PAUSE).await;
        }
        panic!("the group never settled");
    }

    async fn send(&self, group: &Group, change: &GroupChange) -> Result<Change, Fault> {
        self.backend
            .change(&Permit::new(self.clock.clone(), Timestamp::MAX), &group.reference(), change)
            .await
    }

    async fn change(&self, group: &Group, change: GroupChange) -> Group {
        let mut made = self.send(group, &change).await;
        while made.as_ref().is_err_and(|fault| fault.kind == FaultKind::Throttled) {
            self.clock.sleep(PAUSE).await;
            made = self.send(group, &change).await;
        }
        let mut poll = match made.unwrap() {
            Change::Begun(operation) => Poll::Running(operation),
            _ => Poll::Ended(OperationEnd::Succeeded),
        };
        while let Poll::Running(operation) = &poll {
            self.clock.sleep(PAUSE).await;
            poll = self.backend.poll(operation).await.unwrap();
        }
        assert_eq!(poll, Poll::Ended(OperationEnd::Succeeded));
        self.settled().await
    }

    /// Checks that the backend can do everything that the group's capabilities claim. The backend
    /// must have one group, `nodes`, with two outdated machines.
    async fn keeps_the_contract(&self) {
        let found = self.settled().await;
        let capabilities = found.capabilities;
        assert_eq!(
            (found.name.as_ref(), found.target, found.backend),
            ("nodes", 2, self.backend.id())
        );
        assert_eq!(found.manager.is_some(), capabilities.supports(Method::Delegated));
        assert_eq!(
            found.pool.is_some() || found.node_group().is_some(),
            capabilities.supports(Method::Delegated)
        );
        assert_eq!(self.settled().await, found, "a second read differs");
        assert_eq!(self.backend.balancers(&found.reference()).await, Ok(Vec::new()));
        match capabilities.methods[0] {
            Method::Delegated if found.eks.is_some() => self.updates_its_node_group(&found).await,
            Method::Delegated => self.upgrades_its_pool(&found).await,
            Method::InPlace => self.runs_its_command(&found).await,
            _ => self.replaces_machines(&found).await,
        }
    }

    async fn refuses_without_a_permit(&self, found: &Group, change: &GroupChange) {
        let too_late = Permit::new(self.clock.clone(), self.clock.now());
        let refusal = self.backend.change(&too_late, &found.reference(), change).await.unwrap_err();
        assert_eq!(refusal.kind, FaultKind::Unreachable, "{refusal}");
        assert_eq!(&self.settled().await, found, "a request was sent after its permit had expired");
    }

    async fn upgrades_its_pool(&self, found: &Group) {
        let pool = found.pool.as_ref().unwrap();
        let latest = pool.latest_node_image.as_ref().unwrap();
        assert!(!pool.rules.image_reaches(&pool.node_image, latest));
        let upgrade =
            GroupChange::UpgradePool { to: pool.rules.choose_upgrade(pool, &[], None).unwrap() };
        self.refuses_without_a_permit(found, &upgrade).await;
        if pool.rules.delegation().can_abort {
            assert!(matches!(self.send(found, &upgrade).await, Ok(Change::Begun(_))));
            let aborted = self.change(found, GroupChange::AbortPool).await.pool.unwrap();
            assert!(matches!(aborted.state, PoolState::Broken(_)), "{aborted:?}");
        }
        let upgraded = self.change(found, upgrade).await;
        let pool = upgraded.pool.as_ref().unwrap();
        assert_eq!((&pool.state, upgraded.target), (&PoolState::Succeeded, 2));
        assert!(pool.rules.image_reaches(&pool.node_image, latest));
    }

    async fn updates_its_node_group(&self, found: &Group) {
        let to = found.node_group().unwrap().update(None).unwrap();
        assert_ne!(to, found.node_group().unwrap().present());
        let update = |token: &str| GroupChange::UpdateNodeGroup {
            to: Box::new(to.clone()),
            // EKS takes no shorter token.
            token: format!("{token:-<33}"),
            force: false,
        };
        self.refuses_without_a_permit(found, &update("first")).await;
        let Ok(Change::Begun(begun)) = self.send(found, &update("first")).await else {
            panic!("it did not start")
        };
        assert!(
            matches!(self.send(found, &update("first")).await, Ok(Change::Begun(again)) if again.url == begun.url)
        );
        assert_eq!(
            self.send(found, &update("second")).await.unwrap_err().kind,
            FaultKind::Conflict
        );
        let updated = self.change(found, update("first")).await;
        assert_eq!((updated.node_group().unwrap().present(), updated.target), (to, 2));
        assert!(updated.members().all(|each| found.instance(&each.id).is_none()));

        let through_eks = |change| GroupChange::ThroughEks { change: Box::new(change) };
        let stale = self.send(found, &through_eks(GroupChange::Resize { from: 1, to: 2 })).await;
        assert_eq!(stale.unwrap_err().kind, FaultKind::Conflict);
        self.change(
            found,
            through_eks(GroupChange::SetLimit { limit: Limit::Max, from: 2, to: 3 }),
        )
        .await;
        assert_eq!(
            self.change(found, through_eks(GroupChange::Resize { from: 2, to: 3 }))
                .await
                .capacity(),
            3
        );
    }

    /// The machines of a label group come from its Nodes, so this checks only the command. The real
    /// backend is checked by the tests of the binary.
    async fn runs_its_command(&self, found: &Group) {
        let facts = CommandFacts {
            instance: found.instances[0].id.clone(),
            roll: "1".into(),
            role: found.role,
            address: None,
            provider_id: None,
            is_first: true,
            boot: String::new(),
            kubelet: String::new(),
            was_outdated: true,
        };
        let run = GroupChange::RunCommand(Box::new(facts));
        self.refuses_without_a_permit(found, &run).await;
        let Ok(Change::Begun(operation)) = self.send(found, &run).await else {
            panic!("it did not start")
        };
        assert_eq!(self.backend.poll(&operation).await, Ok(Poll::Running(operation.clone())));
        self.clock.sleep(SignedDuration::from_mins(5)).await;
        assert!(matches!(self.backend.poll(&operation).await, Ok(Poll::Ended(_))));
        assert_eq!(self.settled().await.instances[0].drift, Drift::UpToDate);
    }

    /// Adds one machine, using the group's default surge method.
    async fn grow(&self, group: &Group, name: &str) -> Group {
        if group.capabilities.surge[0] == SurgeBy::CreateMachine {
            let create = GroupChange::CreateMachine {
                name: name.to_owned(),
                like: group.instances[0].id.clone(),
                needs: None,
            };
            let grown = self.change(group, create.clone()).await;
            assert!(grown.members().any(|each| each.id.name() == name));
            assert_eq!(self.send(group, &create).await, Ok(Change::NotNeeded));
            return self.settled().await;
        }
        let (from, to) = (group.target, group.target + 1);
        if group.capabilities.has_limits() && to > group.max {
            self.change(group, GroupChange::SetLimit { limit: Limit::Max, from: group.max, to })
                .await;
        }
        let stale = self.send(group, &GroupChange::Resize { from: to, to: from }).await;
        assert_eq!(stale.unwrap_err().kind, FaultKind::Conflict);
        self.change(group, GroupChange::Resize { from, to }).await
    }

    async fn replaces_machines(&self, found: &Group) {
        assert!(
            found
                .members()
                .all(|each| matches!(each.drift, Drift::Outdated(_)) && each.weight == 1)
        );
        let [first, second] = [0, 1].map(|index| found.instances[index].id.clone());
        let remove = |instance: &_, removal| GroupChange::Terminate {
            instance: Clone::clone(instance),
            removal,
        };
        self.refuses_without_a_permit(found, &remove(&first, Removal::Refill)).await;

        for &process in found.capabilities.suspendable {
            let suspended = self.change(found, GroupChange::Suspend { process }).await;
            assert!(suspended.suspended.contains(&process));
            assert!(self.change(found, GroupChange::Resume { process }).await.suspended.is_empty());
        }
        if found.capabilities.supports(Method::InPlace) {
            self.change(found, GroupChange::ApplyModel { instance: first.clone() }).await;
            let reimaged =
                self.change(found, GroupChange::Reimage { instance: first.clone() }).await;
            assert_eq!(reimaged.living(&first).unwrap().drift, Drift::UpToDate);
        }

        let surged = self.grow(found, "nodes-surge").await;
        let new: Vec<_> =
            surged.members().filter(|each| found.instance(&each.id).is_none()).collect();
        assert_eq!(
            (surged.target, new.len(), &new[0].drift, &surged.spec),
            (3, 1, &Drift::UpToDate, &found.spec)
        );

        let shrink = Removal::Shrink { weight: 1 };
        let shrunk = self.change(&surged, remove(&first, shrink)).await;
        // Karpenter chooses which machine a static pool loses, and here every Node is empty.
        if found.is_static_pool() {
            return assert_eq!((shrunk.target, shrunk.capacity()), (2, 2));
        }
        assert_eq!(
            (shrunk.target, shrunk.living(&first).is_some(), shrunk.living(&second).is_some()),
            (2, false, true)
        );

        let refilled = if found.capabilities.replaces_machines() {
            self.change(&shrunk, remove(&second, Removal::Refill)).await
        } else {
            let short = self.change(&shrunk, remove(&second, Removal::Borrow)).await;
            assert_eq!(short.target, 1);
            self.grow(&short, "nodes-replacement").await
        };
        assert_eq!(refilled.target, 2);
        assert!(
            refilled
                .members()
                .all(|each| each.drift == Drift::UpToDate && found.instance(&each.id).is_none())
        );

        // Terminating a machine again must fail, even if a new machine now has the same name.
        assert!(self.send(found, &remove(&first, shrink)).await.is_err());
        let ids = |group: &Group| group.members().map(|each| each.id.clone()).collect::<Vec<_>>();
        assert_eq!(ids(&self.settled().await), ids(&refilled));
    }
}

#[tokio::test(start_paused = true)]
async fn every_simulated_model_keeps_it() {
    for spec in MODELS.iter().flat_map(|model| model.examples()) {
        let group = GroupSpec { name: "nodes".to_owned(), size: 2, outdated: 2, ..spec };
        let scenario = Scenario { zones: 1, groups: vec![group], ..Scenario::default() };
        let harness = Harness::seeded(scenario, json!({}), 1);
        let setup = harness.sim.setup(harness.scope.clone(), harness.driver_settings.clone());
        let backend = setup.backends.get(setup.backends.ids()[0]).unwrap();
        Subject { backend, clock: setup.clock.clone() }.keeps_the_contract().await;
    }
}

#[cfg(all(feature = "aws", feature = "azure"))]
mod adapters {
    use super::{
        lab::{Arm, Backend},
        *,
    };
    use crate::{
        cloud::{self, CloudSettings, Provider},
        cluster::{Access, Kube},
        groups::karpenter,
    };

    const TARGET: &str = "ROLLCAGE_CONTRACT_ARM";

    /// Runs `test` again in a new process with a clean environment, because the real backends read
    /// their credentials from environment variables.
    async fn in_a_process_of_its_own(backend: &impl Backend, test: &str, arm_endpoint: &str) {
        let (home, test) =
            (tempfile::tempdir().unwrap(), format!("sim::tests::contract::adapters::{test}"));
        backend.outdate().await;
        let child = backend.rollcage(home.path(), "").env(TARGET, arm_endpoint);
        let child = child
            .instead(std::env::current_exe().unwrap(), &["--exact", "--include-ignored", &test]);
        child.run().await.expect(0, &["1 passed"]);
    }

    async fn check_adapter(provider: Provider, cluster: &str, arm_endpoint: String) {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let target = CloudSettings {
            provider: Some(provider),
            cluster: Some(cluster.into()),
            region: (provider == Provider::Aws).then(|| "eu-west-1".to_owned()),
            subscription: Some(lab::arm::SUBSCRIPTION.to_owned()),
            arm_endpoint: Some(arm_endpoint),
            has_poll_interval: true,
            ..CloudSettings::default()
        };
        let (login, _) = cloud::connect(&target, &[]).await.unwrap().unwrap();
        let backends = crate::groups::Backends::from_iter(crate::groups::connect(&login));
        // The last backend is the one that manages the group.
        let backend = backends.get(*backends.ids().last().unwrap()).unwrap();
        Subject { backend, clock: Clock::Wall }.keeps_the_contract().await;
    }

    #[tokio::test]
    #[ignore = "needs the lab"]
    async fn aws_keeps_it() {
        if let Ok(endpoint) = std::env::var(TARGET) {
            return check_adapter(Provider::Aws, lab::CLUSTER, endpoint).await;
        }
        let folder = tempfile::tempdir().unwrap();
        let moto = lab::Cloud::start(folder.path()).await;
        moto.add_group("nodes", "node", 2, &["MinSize=1"]).await;
        moto.add_group("theirs", "node", 1, &["Tags.member.1.Value=other"]).await;
        in_a_process_of_its_own(&*moto, "aws_keeps_it", "unused").await;
    }

    #[tokio::test]
    #[ignore = "needs the lab"]
    async fn aks_keeps_it() {
        if let Ok(endpoint) = std::env::var(TARGET) {
            return check_adapter(Provider::Azure, "lab-aks", endpoint).await;
        }
        let lab = lab::Lab::<Arm>::start().await;
        lab.cloud.add_pool("nodes", 2);
        lab::eventually("the nodes join", async || lab.kube.list("nodes").await.len() == 2).await;
        in_a_process_of_its_own(&*lab.cloud, "aks_keeps_it", &lab.cloud.origin).await;
    }

    #[tokio::test]
    #[ignore = "needs the lab"]
    async fn eks_keeps_it() {
        if let Ok(endpoint) = std::env::var(TARGET) {
            return check_adapter(Provider::Aws, lab::CLUSTER, endpoint).await;
        }
        let lab = lab::Lab::<lab::eks::Eks>::start().await;
        lab.cloud.add_group("nodes", 2, json!({})).await;
        in_a_process_of_its_own(&*lab.cloud, "eks_keeps_it", "unused").await;
    }

    #[tokio::test]
    #[ignore = "needs the lab"]
    async fn karpenter_keeps_it() {
        let lab = lab::Lab::<lab::karpenter::Karpenter>::with_karpenter().await;
        lab.add_pool("nodes", json!({"disruption": {"consolidateAfter": "Never"}})).await;
        lab::karpenter::one_per_node("web", 2).create(&lab.kube).await;
        lab.await_claims(2).await;
        lab.kube.patch(&lab::Kube::deployment_path("web"), json!({"spec": {"replicas": 0}})).await;
        lab.set_image("v2").await;
        let access =
            Access { kubeconfig: Some(lab.plane.kubeconfig("driver")), ..Access::default() };
        let backend = karpenter::connect(Kube::connect(access).await.unwrap().into(), false).await;
        Subject { backend: &*backend.unwrap().unwrap(), clock: Clock::Wall }
            .keeps_the_contract()
            .await;
    }

    #[tokio::test]
    async fn azure_keeps_it() {
        if let Ok(endpoint) = std::env::var(TARGET) {
            return check_adapter(Provider::Azure, lab::CLUSTER, endpoint).await;
        }
        for mode in ["Uniform", "Flexible"] {
            let arm = Arm::start(std::path::Path::new("")).await;
            arm.add_set("nodes", 2, json!({"properties": {"orchestrationMode": mode}}));
            arm.add_set("theirs", 1, json!({"tags": {"KubernetesCluster": "other"}}));
            in_a_process_of_its_own(&*arm, "azure_keeps_it", &arm.origin).await;
        }
    }
}
