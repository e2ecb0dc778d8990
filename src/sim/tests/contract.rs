//! What the rules expect of every cloud, checked on the simulation and on both adapters.

#[cfg(all(feature = "aws", feature = "azure"))]
#[path = "../../../tests/binary/lab/mod.rs"]
#[allow(unused, reason = "the rest of the lab serves the tests of the binary")]
pub mod lab;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::Harness;
use crate::{
    clock::Clock,
    fleet::{Drift, Fault, FaultKind, Group, Lifecycle, OperationEnd, Poll},
    groups::GroupBackend,
    permit::Permit,
    roll::{Change, GroupChange, Limit, Removal},
};

const PAUSE: SignedDuration = SignedDuration::from_millis(1100);

struct Subject<'a>(&'a dyn GroupBackend, Clock);

impl Subject<'_> {
    /// The one group, once it has the machines that its target asks for.
    async fn settled(&self) -> Group {
        for _ in 0..100 {
            let [group] =
                <[_; 1]>::try_from(self.0.groups().await.unwrap()).expect("others' groups show");
            if group.capacity() == group.target
                && group.members().all(|each| each.lifecycle == Lifecycle::InService)
            {
                return group;
            }
            self.1.sleep(PAUSE).await;
        }
        panic!("the group never settled");
    }

    async fn send(&self, group: &Group, change: &GroupChange) -> Result<Change, Fault> {
        self.0
            .change(&Permit::new(self.1.clone(), Timestamp::MAX), &group.reference(), change)
            .await
    }

    async fn change(&self, group: &Group, change: GroupChange) -> Group {
        let mut made = self.send(group, &change).await;
        while made.as_ref().is_err_and(|fault| fault.kind == FaultKind::Throttled) {
            self.1.sleep(PAUSE).await;
            made = self.send(group, &change).await;
        }
        let mut poll = match made.unwrap() {
            Change::Begun(operation) => Poll::Running(operation),
            _ => Poll::Ended(OperationEnd::Succeeded),
        };
        while let Poll::Running(operation) = &poll {
            self.1.sleep(PAUSE).await;
            poll = self.0.poll(operation).await.unwrap();
        }
        assert_eq!(poll, Poll::Ended(OperationEnd::Succeeded));
        self.settled().await
    }

    /// The cloud has a group `nodes` of two outdated machines.
    async fn keeps_the_contract(&self) {
        let found = self.settled().await;
        assert_eq!((found.name.as_ref(), found.target, found.manager), ("nodes", 2, None));
        assert!(
            found
                .members()
                .all(|each| matches!(each.drift, Drift::Outdated(_)) && each.weight == 1)
        );
        assert_eq!(self.settled().await, found, "a second read differs");
        let too_late = Permit::new(self.1.clone(), self.1.now());
        let late = GroupChange::Terminate {
            instance: found.instances[0].id.clone(),
            removal: Removal::Refill,
        };
        let refusal = self.0.change(&too_late, &found.reference(), &late).await.unwrap_err();
        assert_eq!(refusal.kind, FaultKind::Unreachable, "{refusal}");
        assert_eq!(self.settled().await, found, "a request left after its permit had run out");
        let [first, second] = [0, 1].map(|index| found.instances[index].id.clone());

        if found.capabilities.has_limits() {
            self.change(&found, GroupChange::SetLimit { limit: Limit::Max, from: 2, to: 3 }).await;
        }
        let surged = self.change(&found, GroupChange::Resize { from: 2, to: 3 }).await;
        let new: Vec<_> =
            surged.members().filter(|each| found.instance(&each.id).is_none()).collect();
        assert_eq!(
            (surged.target, new.len(), &new[0].drift, &surged.spec),
            (3, 1, &Drift::UpToDate, &found.spec)
        );

        let remove = |instance: &_, removal| GroupChange::Terminate {
            instance: Clone::clone(instance),
            removal,
        };
        let shrink = Removal::Shrink { weight: 1 };
        let shrunk = self.change(&surged, remove(&first, shrink)).await;
        assert_eq!(
            (shrunk.target, shrunk.living(&first).is_some(), shrunk.living(&second).is_some()),
            (2, false, true)
        );

        let refilled = match !found.capabilities.replaces_machines() {
            true => {
                assert_eq!(self.change(&shrunk, remove(&second, Removal::Borrow)).await.target, 1);
                self.change(&shrunk, GroupChange::Resize { from: 1, to: 2 }).await
            }
            false => self.change(&shrunk, remove(&second, Removal::Refill)).await,
        };
        assert!(
            refilled
                .members()
                .all(|each| each.drift == Drift::UpToDate && found.instance(&each.id).is_none())
        );

        // A machine that is gone stays gone, even where another has its name by now.
        assert!(self.send(&found, &remove(&first, shrink)).await.is_err());
        let ids = |group: &Group| group.members().map(|each| each.id.clone()).collect::<Vec<_>>();
        assert_eq!(ids(&self.settled().await), ids(&refilled));
    }
}

#[tokio::test(start_paused = true)]
async fn the_simulation_keeps_it() {
    for kind in ["auto-scaling", "uniform"] {
        let harness = Harness::new(
            &format!("{{zones: 1, groups: [{{name: nodes, kind: {kind}, size: 2, outdated: 2}}]}}"),
            json!({}),
        );
        let setup = harness.sim.setup(harness.scope.clone(), harness.driver_settings.clone());
        Subject(setup.backends.get(setup.backends.ids()[0]).unwrap(), setup.clock)
            .keeps_the_contract()
            .await;
    }
}

#[cfg(all(feature = "aws", feature = "azure"))]
mod adapters {
    use super::{
        lab::{Arm, Backend},
        *,
    };
    use crate::cloud::{self, Provider, Target};

    const TARGET: &str = "ROLLCAGE_CONTRACT_ARM";

    /// The adapters read their logins from the environment, so `test` runs again in a clean one.
    async fn in_a_process_of_its_own(backend: &impl Backend, test: &str, arm_endpoint: &str) {
        let (home, test) =
            (tempfile::tempdir().unwrap(), format!("sim::tests::contract::adapters::{test}"));
        backend.outdate().await;
        let child = backend.rollcage(home.path(), "").env(TARGET, arm_endpoint);
        let child = child
            .instead(std::env::current_exe().unwrap(), &["--exact", "--include-ignored", &test]);
        child.run().await.expect(0, &["1 passed"]);
    }

    async fn check_adapter(provider: Provider, arm_endpoint: String) {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let target = Target {
            provider: Some(provider),
            cluster: Some(lab::CLUSTER.into()),
            region: (provider == Provider::Aws).then(|| "eu-west-1".to_owned()),
            subscription: Some(lab::arm::SUBSCRIPTION.to_owned()),
            arm_endpoint: Some(arm_endpoint),
            unpaced: true,
            ..Target::default()
        };
        let backends = crate::groups::connect(&cloud::connect(&target, &[]).await.unwrap().0);
        Subject(backends.get(backends.ids()[0]).unwrap(), Clock::Wall).keeps_the_contract().await;
    }

    #[tokio::test]
    #[ignore = "needs the lab"]
    async fn aws_keeps_it() {
        if let Ok(endpoint) = std::env::var(TARGET) {
            return check_adapter(Provider::Aws, endpoint).await;
        }
        let folder = tempfile::tempdir().unwrap();
        let moto = lab::Cloud::start(folder.path()).await;
        moto.add_group("nodes", "node", 2, &["MinSize=1"]).await;
        moto.add_group("theirs", "node", 1, &["Tags.member.1.Value=other"]).await;
        in_a_process_of_its_own(&*moto, "aws_keeps_it", "unused").await;
    }

    #[tokio::test]
    async fn azure_keeps_it() {
        if let Ok(endpoint) = std::env::var(TARGET) {
            return check_adapter(Provider::Azure, endpoint).await;
        }
        for mode in ["Uniform", "Flexible"] {
            let arm = Arm::start(std::path::Path::new("")).await;
            arm.add_set("nodes", 2, json!({"properties": {"orchestrationMode": mode}}));
            arm.add_set("theirs", 1, json!({"tags": {"KubernetesCluster": "other"}}));
            in_a_process_of_its_own(&*arm, "azure_keeps_it", &arm.origin).await;
        }
    }
}
