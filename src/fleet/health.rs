//! The health of a Node, which is shown beside its drift.

use serde::Serialize;

use super::node::{Node, NodeMarker};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    /// Why the Node is not Ready.
    pub not_ready: Option<String>,
    /// The pressure conditions that are true, such as `DiskPressure`.
    pub pressure: Vec<String>,
    /// Set if the Node is cordoned.
    pub cordoned_by: Option<String>,
}

impl Health {
    pub fn of(node: &Node) -> Self {
        let pressure = node
            .conditions
            .iter()
            .filter(|(name, is_true)| **is_true && name.ends_with("Pressure"));
        let who = || node.cordoned_by.clone().unwrap_or("someone".to_owned());
        Self {
            not_ready: node.problem.clone(),
            pressure: pressure.map(|(name, _)| name.clone()).collect(),
            cordoned_by: node.has(NodeMarker::Cordon).then(who),
        }
    }

    /// The worst thing about the Node, in one word. `None` if nothing is wrong with it.
    pub fn worst(&self) -> Option<&str> {
        (self.not_ready.as_ref().map(|_| "NotReady"))
            .or(self.pressure.first().map(String::as_str))
            .or(self.cordoned_by.as_ref().map(|_| "cordoned"))
    }

    /// Such as `Ready,cordoned`, for a column.
    pub fn in_brief(&self) -> String {
        let ready = if self.not_ready.is_some() { "NotReady" } else { "Ready" };
        let parts = [ready].into_iter().chain(self.pressure.iter().map(String::as_str));
        parts.chain(self.cordoned_by.as_ref().map(|_| "cordoned")).collect::<Vec<_>>().join(",")
    }

    /// Such as `NotReady (PLEG is not healthy), DiskPressure, cordoned by kubectl`.
    pub fn describe(&self) -> String {
        let ready =
            self.not_ready.as_ref().map_or("Ready".to_owned(), |why| format!("NotReady ({why})"));
        let cordon = self.cordoned_by.as_ref().map(|who| format!("cordoned by {who}"));
        let parts: Vec<_> =
            [ready].into_iter().chain(self.pressure.clone()).chain(cordon).collect();
        parts.join(", ")
    }
}

/// How many of a group's machines have each kind of trouble.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupHealth {
    pub not_ready: usize,
    /// Machines that are in service, and should have a Node.
    pub without_node: usize,
    pub under_pressure: usize,
    pub cordoned: usize,
}

impl GroupHealth {
    pub fn add(&mut self, node: &Health) {
        self.not_ready += usize::from(node.not_ready.is_some());
        self.under_pressure += usize::from(!node.pressure.is_empty());
        self.cordoned += usize::from(node.cordoned_by.is_some());
    }

    /// Such as `1 NotReady`, with the worst first. Empty if nothing is wrong.
    pub fn troubles(self) -> Vec<String> {
        let counts = [
            (self.not_ready, "NotReady"),
            (self.without_node, "not joined"),
            (self.under_pressure, "under pressure"),
            (self.cordoned, "cordoned"),
        ];
        let found = counts.into_iter().filter(|(number, _)| *number > 0);
        found.map(|(number, words)| format!("{number} {words}")).collect()
    }
}
