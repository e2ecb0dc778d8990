//! What the cloud reports about a group's quotas, and about the permissions needed to change it.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quotas {
    pub quotas: Vec<Quota>,
    /// The writes that the current credentials are not allowed to make. `None` if the cloud cannot
    /// report that.
    pub denied: Option<Vec<String>>,
    /// What the API answered to a dry run of a launch, if it refused.
    pub refusal: Option<String>,
    /// Ways in which the cloud could remove a machine with no drain while the roll runs. The error
    /// says what could not be checked.
    pub hazards: Vec<Result<String, String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Quota {
    /// Such as `quota` or `subnet addresses`.
    pub what: &'static str,
    /// How many more machines fit, with a sentence that gives the numbers. The error says why that
    /// is unknown.
    pub left: Result<(u32, String), String>,
}

impl Quota {
    pub fn new(what: &'static str, left: Result<(u32, String), super::Fault>) -> Self {
        Self { what, left: left.map_err(|fault| fault.message.trim_end_matches('.').to_owned()) }
    }

    pub fn figures(used: u32, limit: u32, each: u32, unit: &str) -> (u32, String) {
        let words = format!("{used} of {limit} {unit} are in use, and each machine needs {each}");
        (limit.saturating_sub(used) / each.max(1), words)
    }
}
