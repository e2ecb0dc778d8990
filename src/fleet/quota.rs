//! What a cloud says about whether a group could grow, and whether we may change it.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quotas {
    pub quotas: Vec<Quota>,
    /// Writes that this login may not make. `None` where the cloud cannot be asked.
    pub denied: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Quota {
    /// Such as `quota` or `subnet addresses`.
    pub what: &'static str,
    /// How many more machines fit, with the figures in words; or why that is unknown.
    pub left: Result<(u32, String), String>,
}

impl Quota {
    pub fn new(what: &'static str, left: Result<(u32, String), super::Fault>) -> Self {
        Self { what, left: left.map_err(|fault| fault.message.trim_end_matches('.').to_owned()) }
    }

    pub fn figures(used: u32, limit: u32, each: u32, unit: &str) -> (u32, String) {
        let words = format!("{used} of {limit} {unit} are in use, and a machine takes {each}");
        (limit.saturating_sub(used) / each.max(1), words)
    }
}
