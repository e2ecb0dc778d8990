//! An autoscaler changes the same sizes as a roll, and AWS has no conditional write to prevent a
//! race.

use std::sync::Arc;

use tokio::sync::Mutex;

use crate::lab::{Backend, CLUSTER, Lab, Reply, observer::open_change};

/// Runs a roll, and returns the group's final sizes. After the roll has recorded `change` in the
/// journal, and before the cloud answers its next call, `update` is applied to the group.
async fn roll_against(lab: &Lab, change: &'static str, update: &'static str) -> [String; 3] {
    let (cloud, kube) = (Arc::downgrade(&lab.cloud), lab.kube.clone());
    let pending = Arc::new(Mutex::new(Some(update)));
    let shared = pending.clone();
    lab.cloud.script(move |_| {
        let (cloud, kube, pending) = (cloud.upgrade().unwrap(), kube.clone(), shared.clone());
        Reply::After(Box::pin(async move {
            let mut pending = pending.lock().await;
            if let Some(update) = *pending
                && open_change(&kube).await.is_some_and(|open| open["do"] == change)
            {
                let group = format!("AutoScalingGroupName=nodes.{CLUSTER}");
                let query = format!("Action=UpdateAutoScalingGroup {group} {update}");
                cloud.call("autoscaling", &query).await;
                *pending = None;
            }
        }))
    });
    let roll = lab.roll("driver", "").run().await;
    assert_eq!(*pending.lock().await, None, "the roll never meant to {change}: {roll:?}");
    lab.cloud.assert_no_breach();
    roll.expect(0, &[]);
    lab.cloud.assert_every_machine_replaced_once();
    lab.cloud.groups().await.pop_first().unwrap().1.sizes
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn growth_just_before_a_surge_is_not_overwritten() {
    let lab = Lab::empty().await;
    lab.cloud.add_group("nodes", "node", 3, &["MaxSize=10"]).await;
    lab.populate(3).await;
    // Allow for the autoscaler's three machines and the roll's one surge machine.
    lab.cloud.observer.lock().unwrap().surge = 4;
    assert_eq!(roll_against(&lab, "resize", "DesiredCapacity=6").await, ["3", "6", "10"]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_maximum_that_is_raised_just_before_the_roll_raises_it_is_not_overwritten() {
    let lab = Lab::outdated(1).await;
    assert_eq!(roll_against(&lab, "set_limit", "MaxSize=10").await, ["1", "1", "10"]);
}
