//! Karpenter's requirements on a machine's labels.

use std::fmt;

use super::objects::{ClassRef, Requirement};
use crate::fleet::{self, ARCHITECTURE, INSTANCE_TYPE, Labels, ZONE};

const REGION: &str = "topology.kubernetes.io/region";
const OS: &str = "kubernetes.io/os";
/// Other names of labels, which Karpenter or its providers read as the usual ones.
const ALIASES: [(&str, &str); 7] = [
    ("topology.ebs.csi.aws.com/zone", ZONE),
    ("topology.disk.csi.azure.com/zone", ZONE),
    ("failure-domain.beta.kubernetes.io/zone", ZONE),
    ("failure-domain.beta.kubernetes.io/region", REGION),
    ("beta.kubernetes.io/arch", ARCHITECTURE),
    ("beta.kubernetes.io/os", OS),
    ("beta.kubernetes.io/instance-type", INSTANCE_TYPE),
];

impl Requirement {
    pub fn exactly(key: &str, value: &str) -> Self {
        Self {
            key: key.to_owned(),
            operator: "In".to_owned(),
            values: vec![value.to_owned()],
            min_values: None,
        }
    }

    pub fn label(&self) -> &str {
        let renamed = ALIASES.iter().find(|(other, _)| *other == self.key);
        renamed.map_or(&self.key, |(_, usual)| usual)
    }

    fn bound(&self) -> i64 {
        self.values.first().and_then(|value| value.parse().ok()).unwrap_or_default()
    }

    pub fn is_met(&self, labels: &Labels) -> bool {
        self.accepts(labels.get(self.label()).map(String::as_str))
    }

    pub fn accepts(&self, value: Option<&str>) -> bool {
        let (key, values, bound) = (String::new(), self.values.clone(), self.bound());
        let rule = match self.operator.as_str() {
            "Gte" => fleet::Requirement::Above(key, bound.saturating_sub(1)),
            "Lte" => fleet::Requirement::Below(key, bound.saturating_add(1)),
            operator => fleet::Requirement::new(key, operator, values),
        };
        rule.accepts(value)
    }

    /// Values that may meet it.
    pub fn examples(&self) -> impl Iterator<Item = String> {
        let near = [0, 1, -1].map(|step| self.bound().saturating_add(step).to_string());
        self.values.iter().cloned().chain(near)
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.key, self.operator)?;
        if self.values.is_empty() { Ok(()) } else { write!(f, " {}", fleet::list(&self.values, 4)) }
    }
}

/// True for a label that the cloud sets when it launches a machine. A claim must bring any other
/// label with it.
pub fn is_set_at_launch(key: &str, class: &ClassRef) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    [ZONE, REGION, ARCHITECTURE, OS, INSTANCE_TYPE, "node.kubernetes.io/windows-build"]
        .contains(&key)
        || ["karpenter.sh", &class.group, "topology.k8s.aws", "kubernetes.azure.com"]
            .contains(&domain)
}
