//! Tests the guarantees of docs/rolling.md in clusters and clouds that misbehave.

mod autoscaler;
mod canary;
mod control_plane;
mod late_requests;
mod list_without_items;
mod node_matching;
mod profile;
mod silent_watch;
mod unreadable_protection;

use rustix::process::Signal;

use crate::lab::{Backend, Lab, eventually, observer::is_ready, quiet_spell};

const NOTHING: [&str; 0] = [];

/// Returns the cloud writes that remove a machine.
fn terminations(cloud: &impl Backend) -> Vec<String> {
    let mut writes = cloud.writes();
    writes.retain(|write| {
        ["Terminate", "DeleteAutoScalingGroup", "DELETE"].iter().any(|verb| write.starts_with(verb))
    });
    writes
}

impl<C: Backend> Lab<C> {
    /// The instance ID or `vmId` of each machine.
    fn machines(&self) -> Vec<String> {
        self.cloud.hosts().into_values().map(|host| host.machine).collect()
    }

    async fn await_ready_nodes(&self, count: usize) {
        eventually(&format!("{count} Nodes are Ready"), async || {
            self.kube.list("nodes").await.iter().filter(|node| is_ready(node)).count() == count
        })
        .await;
    }

    /// The cordons in place, and every deregistration, eviction and termination so far.
    async fn disruptions(&self) -> Vec<String> {
        let nodes = self.kube.list("nodes").await.into_iter();
        let cordons = nodes
            .filter(|node| node["spec"]["unschedulable"] == true)
            .map(|node| format!("cordon {}", node["metadata"]["name"]));
        let writes = self.writes().into_iter();
        let moves =
            writes.filter(|each| each.contains("/eviction") || each.starts_with("Deregister"));
        cordons.chain(moves).chain(terminations(&*self.cloud)).collect()
    }

    /// Asserts that the roll surges to `nodes` Nodes, disrupts nothing, and holds with `name` in
    /// its output.
    ///
    /// Only the second run has a short timeout, so a slow launch cannot be the cause of the hold.
    async fn assert_canary_fails(&self, nodes: usize, name: &str) {
        let mut roll = self.roll("driver", "").start();
        eventually("the canary joins", async || {
            self.kube.list("nodes").await.len() == nodes
                || !self.disruptions().await.is_empty()
                || roll.has_exited()
        })
        .await;
        quiet_spell().await;
        assert_eq!(self.disruptions().await, NOTHING, "{}", roll.output());
        assert!(!roll.has_exited(), "it did not wait for the canary:\n{}", roll.output());
        roll.signal(Signal::TERM);
        roll.finish().await.expect(3, &[]);

        let held = self.roll("driver", "--validation-timeout=2s").run().await;
        assert_eq!(self.disruptions().await, NOTHING, "{}", held.stdout);
        held.expect(3, &[name]);
    }
}
