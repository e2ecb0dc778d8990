//! A gate that runs a Prometheus query.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::request::{client, describe, http_url};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Query {
    url: String,
    query: String,
    /// The query must return at least one value, and every value must be between `min` and `max`.
    min: Option<f64>,
    max: Option<f64>,
    /// If true, the query must return no series, like the query of an alert that is not firing.
    #[serde(default)]
    empty: bool,
    /// The name of the environment variable that holds a bearer token.
    token_from_env: Option<String>,
}

impl Query {
    pub fn find_mistake(&self) -> Option<&'static str> {
        match (self.min.or(self.max).is_some(), self.empty) {
            _ if http_url(&self.url).is_none() => {
                Some("its `url` must begin with http:// or https://")
            }
            (false, false) | (true, true) => {
                Some("set a pass condition: either `min`, `max` or both, or else `empty: true`")
            }
            _ => None,
        }
    }

    pub(super) async fn run(&self, deadline: Duration) -> Result<String, String> {
        let mut request = client(deadline)?
            .get(format!("{}/api/v1/query", self.url.trim_end_matches('/')))
            .query(&[("query", &self.query)]);
        if let Some(name) = &self.token_from_env {
            request = request.bearer_auth(
                std::env::var(name)
                    .map_err(|_| format!("The environment variable {name} is not set."))?,
            );
        }
        let response = request
            .send()
            .await
            .map_err(|error| format!("Prometheus did not answer: {}.", describe(error)))?;
        let status = response.status();
        match response.json::<Value>().await {
            Ok(answer) if answer["status"] == "success" => self.check_result(&answer["data"]),
            answer => Err(format!(
                "Prometheus answered {status}. {}",
                answer.unwrap_or_default()["error"].as_str().unwrap_or_default()
            )),
        }
    }

    fn check_result(&self, data: &Value) -> Result<String, String> {
        let samples = match (data["resultType"].as_str(), data["result"].as_array()) {
            (Some("vector"), Some(series)) => series.iter().map(|each| &each["value"]).collect(),
            (Some("scalar"), _) => vec![&data["result"]],
            _ => return Err("The query must return an instant vector or a scalar.".to_owned()),
        };
        let values: Vec<f64> = samples
            .iter()
            .map(|sample| sample[1].as_str().and_then(|text| text.parse().ok()).unwrap_or(f64::NAN))
            .collect();
        let bounds = self.min.unwrap_or(f64::NEG_INFINITY)..=self.max.unwrap_or(f64::INFINITY);
        match (values.first(), values.iter().find(|value| !bounds.contains(value))) {
            (None, _) if self.empty => Ok("no series".to_owned()),
            (None, _) => Err("The query returned no data.".to_owned()),
            _ if self.empty => {
                Err(format!("The query returned {} series, and must return none.", values.len()))
            }
            (_, Some(value)) => Err(format!(
                "The query returned {value}, which is outside {} to {}.",
                bounds.start(),
                bounds.end()
            )),
            (Some(value), None) => Ok(value.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_data_and_not_a_number_do_not_pass_for_low() {
        let passes = |rule: &str, values: &[&str]| {
            let query: Query =
                serde_saphyr::from_str(&format!("{{url: 'http://p', query: q, {rule}}}")).unwrap();
            let series: Vec<_> = values.iter().map(|value| json!({"value": [0, value]})).collect();
            query.check_result(&json!({"resultType": "vector", "result": series})).is_ok()
        };
        assert!(
            passes("max: 0.01", &["0", "0.01"])
                && passes("min: 1", &["+Inf"])
                && passes("empty: true", &[])
        );
        assert!(
            !passes("max: 0.01", &[])
                && !passes("max: 0.01", &["NaN"])
                && !passes("max: 0.01", &["0", "0.5"])
        );
        assert!(!passes("empty: true", &["0"]));
    }
}
