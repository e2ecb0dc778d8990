//! One entry of `groups` in the settings file.

use std::path::Path;

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    duration::Duration,
    fleet::{CommandTerms, Expect, GroupName, LabelSelector, NodeGoal, Version},
    groups::label::LabelGroupSettings,
    roll::{Amount, RollingUpdate},
};

const USUAL_TIMEOUT: SignedDuration = SignedDuration::from_mins(20);
/// ssh exits with this code when a reboot cuts its connection.
const SSH_FAILED: i32 = 255;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GroupSettings {
    max_surge: Option<Amount>,
    max_unavailable: Option<Amount>,
    drain_and_terminate: Option<bool>,
    pub drain_timeout: Option<Duration>,
    selector: Option<LabelSelector>,
    goal: Option<NodeGoal>,
    #[serde(default, deserialize_with = "crate::yaml::arguments")]
    run: Option<Vec<String>>,
    expect: Option<Expect>,
    timeout: Option<Duration>,
    uncertain_exit_codes: Option<Vec<i32>>,
}

impl GroupSettings {
    pub fn is_label_group(&self) -> bool {
        self.selector.is_some()
    }

    pub fn pace(&self) -> RollingUpdate {
        let Self { max_surge, max_unavailable, drain_and_terminate, .. } = *self;
        // A label group has no machine to leave running beside a new one, whatever the cluster's setting.
        let drain_and_terminate = drain_and_terminate.or(self.selector.as_ref().map(|_| true));
        RollingUpdate { max_surge, max_unavailable, drain_and_terminate }
    }

    /// Returns `None` for the settings of a cloud's group. The command will run in `folder`.
    pub fn label_group(
        &self,
        name: &GroupName,
        folder: &Path,
    ) -> Result<Option<LabelGroupSettings>, String> {
        if let Some(why) = self.find_mistake(name.as_ref()) {
            return Err(format!("group {name}: {why}"));
        }
        Ok(self.selector.clone().map(|selector| LabelGroupSettings {
            name: name.clone(),
            selector,
            goal: self.goal.clone().unwrap_or_default(),
            run: self.run.clone(),
            terms: CommandTerms {
                expect: self.expect.unwrap_or_default(),
                timeout: self.timeout.map_or(USUAL_TIMEOUT, Into::into),
            },
            uncertain_exit_codes: self.uncertain_exit_codes.clone().unwrap_or(vec![SSH_FAILED]),
            folder: folder.to_owned(),
        }))
    }

    fn find_mistake(&self, name: &str) -> Option<&'static str> {
        let goal = self.goal.clone().unwrap_or_default();
        let has_label_keys = self.goal.is_some()
            || self.run.is_some()
            || self.expect.is_some()
            || self.timeout.is_some()
            || self.uncertain_exit_codes.is_some();
        let is_whole_version = |text: &String| {
            text.ends_with('*') || text.parse::<Version>().is_ok_and(|it| it.patch.is_some())
        };
        Some(match () {
            () if self.selector.is_none() && has_label_keys => {
                "`goal`, `run`, `expect`, `timeout` and `uncertainExitCodes` belong to a label group; add a `selector` that chooses its Nodes"
            }
            () if self.selector.is_none() => return None,
            () if name.is_empty()
                || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) =>
            {
                "the name of a label group may have only ASCII letters, digits, `-`, `_` and `.`"
            }
            () if [&self.run, &goal.probe].into_iter().flatten().any(Vec::is_empty) => {
                "write a command as `[PROGRAM, ARGUMENT, …]`"
            }
            () if matches!(self.max_surge, Some(Amount::Count(1..) | Amount::Percent(1..))) => {
                "a label group is updated in place, so it cannot surge; remove its maxSurge"
            }
            () if self.drain_and_terminate == Some(false) => {
                "a label group is always drained; remove its drainAndTerminate"
            }
            () if goal.fields().any(|field| {
                field.wanted.is_empty() || field.wanted.trim_end_matches('*').contains('*')
            }) =>
            {
                "each goal must be a whole value, or its start followed by one `*`"
            }
            () if !goal.kubelet_version.iter().all(is_whole_version) => {
                "kubeletVersion must be a whole version such as v1.34.2+k3s1, or its start such as v1.34.*"
            }
            () => return None,
        })
    }
}
