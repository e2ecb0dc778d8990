//! Replacing the references in a step's values with the secrets that they name.

use serde_json::Value;

use super::{
    ClusterSpec, Environment, StepError,
    secrets::{KEYS, Secrets, is_reference},
};
use crate::yaml::suggest;

impl Secrets {
    /// Replaces every reference in `value` with its secret.
    pub async fn fill(
        &mut self,
        value: &mut Value,
        environment: &dyn Environment,
        cluster: &ClusterSpec,
    ) -> Result<(), StepError> {
        let mut open = vec![value];
        while let Some(value) = open.pop() {
            if is_reference(value) {
                let secret = fetch(value, environment, cluster).await?;
                self.learn(&secret);
                *value = secret.into();
                continue;
            }
            match value {
                Value::Array(items) => open.extend(items),
                Value::Object(fields) => open.extend(fields.values_mut()),
                _ => {}
            }
        }
        Ok(())
    }
}

async fn fetch(
    reference: &Value,
    environment: &dyn Environment,
    cluster: &ClusterSpec,
) -> Result<String, StepError> {
    let mut keys = reference.as_object().into_iter().flat_map(|fields| fields.keys());
    if let Some(key) = keys.find(|key| !KEYS.contains(&key.as_str())) {
        return Err(StepError::Invalid(format!(
            "a secret reference does not accept `{key}`{}",
            suggest(key, KEYS)
        )));
    }
    let (origin, secret) = match (reference["fromEnv"].as_str(), reference["fromVault"].as_str()) {
        (Some(name), None) => {
            let found = std::env::var(name).ok().filter(|secret| !secret.is_empty());
            (
                name,
                found.ok_or_else(|| {
                    StepError::Invalid(format!(
                        "the environment variable {name} is not set; export it first"
                    ))
                })?,
            )
        }
        (None, Some(identifier)) => {
            (identifier, environment.vault_secret(cluster, identifier).await?)
        }
        _ => {
            return Err(StepError::Invalid(
                "a secret reference needs exactly one of `fromEnv` and `fromVault`, with a string as its value".to_owned(),
            ));
        }
    };
    let Some(field) = reference["field"].as_str() else { return Ok(secret) };
    match serde_json::from_str::<Value>(&secret).unwrap_or_default().get(field) {
        Some(Value::String(text)) => Ok(text.clone()),
        Some(other) => Ok(other.to_string()),
        None => {
            Err(StepError::Invalid(format!("{origin} is not a JSON object with a field `{field}`")))
        }
    }
}
