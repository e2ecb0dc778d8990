//! A label selector, written as for `kubectl --selector`.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Labels, Requirement};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct LabelSelector {
    text: String,
    requirements: Vec<Requirement>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "`{0}` is not a label selector; write it as for kubectl, such as `app=agent` or `tier in (logs,metrics),!canary`"
)]
pub struct BadSelector(String);

impl LabelSelector {
    pub fn equal(key: &str, value: &str) -> Self {
        Self {
            text: format!("{key}={value}"),
            requirements: vec![Requirement::In(key.to_owned(), vec![value.to_owned()])],
        }
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.requirements.iter().all(|each| each.is_met(labels))
    }
}

fn value(text: &str) -> Option<String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    text.trim().chars().all(is_allowed).then(|| text.trim().to_owned())
}

fn key(text: &str) -> Option<String> {
    let is_part = |part| value(part).is_some_and(|word| !word.is_empty() && word == part);
    text.trim().splitn(2, '/').all(is_part).then(|| text.trim().to_owned())
}

fn requirement(text: &str) -> Option<Requirement> {
    let text = text.trim();
    if let Some((head, values)) = text.strip_suffix(')').and_then(|rest| rest.split_once('(')) {
        let values = values.split(',').map(value).collect::<Option<_>>()?;
        return match head.trim().rsplit_once(' ')? {
            (name, "in") => Some(Requirement::In(key(name)?, values)),
            (name, "notin") => Some(Requirement::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    Some(match (text.split_once("!="), text.split_once("==").or(text.split_once('='))) {
        (Some((name, other)), _) => Requirement::NotIn(key(name)?, vec![value(other)?]),
        (_, Some((name, same))) => Requirement::In(key(name)?, vec![value(same)?]),
        _ => match text.strip_prefix('!') {
            Some(name) => Requirement::Absent(key(name)?),
            None => Requirement::Exists(key(text)?),
        },
    })
}

/// An empty selector is refused, because it would select everything.
impl FromStr for LabelSelector {
    type Err = BadSelector;

    fn from_str(text: &str) -> Result<Self, BadSelector> {
        let mut is_in_list = false;
        let ends_requirement = |c| {
            is_in_list = c == '(' || (is_in_list && c != ')');
            c == ',' && !is_in_list
        };
        let requirements = text.split(ends_requirement).map(requirement).collect::<Option<_>>();
        let requirements = requirements.ok_or_else(|| BadSelector(text.to_owned()))?;
        Ok(Self { text: text.trim().to_owned(), requirements })
    }
}

impl TryFrom<String> for LabelSelector {
    type Error = BadSelector;

    fn try_from(text: String) -> Result<Self, BadSelector> {
        text.parse()
    }
}

impl From<LabelSelector> for String {
    fn from(selector: LabelSelector) -> Self {
        selector.text
    }
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_mean_what_they_mean_to_kubectl() {
        let labels = [("app", "agent"), ("example.com/tier", "logs")];
        let labels = labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        let matches = |text: &str| text.parse::<LabelSelector>().unwrap().matches(&labels);
        for text in [
            "app=agent",
            " app == agent ",
            "app",
            "!zone",
            "zone!=a",
            "zone notin (a)",
            "example.com/tier in (logs, metrics),app",
        ] {
            assert!(matches(text), "{text}");
        }
        for text in
            ["app=web", "app=", "!app", "app!=agent", "app=agent,zone", "app notin (a,agent)"]
        {
            assert!(!matches(text), "{text}");
        }
        for text in
            ["", " ", "app=agent,", "app: agent", "=a", "app in a", "app in (a", "a=b=c", "a b"]
        {
            assert!(text.parse::<LabelSelector>().is_err(), "{text}");
        }
    }
}
