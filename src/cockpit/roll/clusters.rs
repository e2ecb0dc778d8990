//! The overview of clusters that `:ctx` opens.

use std::collections::BTreeMap;

use crate::driver::ClusterSummary;

#[derive(Default)]
pub struct ClusterList {
    pub rows: Vec<ClusterRow>,
    pub cursor: usize,
    aliases: BTreeMap<String, String>,
    /// The context that the cockpit shows.
    pub current: Option<String>,
    /// Why the contexts cannot be listed.
    pub error: Option<String>,
    /// Set when the user asks to switch.
    pub chosen: Option<String>,
}

pub struct ClusterRow {
    pub context: String,
    /// `None` until the cluster has answered.
    pub summary: Option<Result<ClusterSummary, String>>,
}

impl ClusterList {
    pub fn new(
        names: Result<Vec<String>, String>,
        aliases: BTreeMap<String, String>,
        current: Option<String>,
    ) -> Self {
        let (names, error) =
            names.map_or_else(|why| (Vec::new(), Some(why)), |names| (names, None));
        let cursor = names.iter().position(|name| Some(name) == current.as_ref()).unwrap_or(0);
        let rows = names.into_iter().map(|context| ClusterRow { context, summary: None }).collect();
        Self { rows, cursor, aliases, current, error, chosen: None }
    }

    /// The context with this name or alias, or else the only one that has it in its name.
    pub fn find(&self, typed: &str) -> Result<String, String> {
        let names = || self.rows.iter().map(|row| &row.context);
        let partial: Vec<_> = names().filter(|name| name.contains(typed)).collect();
        match (names().find(|name| *name == typed).or(self.aliases.get(typed)), &partial[..]) {
            (Some(name), _) | (None, &[name]) => Ok(name.clone()),
            (None, []) => Err(format!("There is no context {typed}. :ctx lists them.")),
            (None, _) => {
                Err(format!("Several contexts have {typed} in their name. :ctx lists them."))
            }
        }
    }
}
