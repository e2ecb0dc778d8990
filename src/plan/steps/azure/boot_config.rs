//! Building the small Ignition config that a machine boots with. It fetches the full config for the
//! machine's role.

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Url;
use serde_json::{Value, json};

use super::content;
use crate::plan::{
    AzureErrorKind, Setup, Step, StepError, digest::digest, scale_set_spec::BootConfig,
    secrets::Secrets,
};

/// Azure's limit on custom data, before base64.
pub const MOST_CUSTOM_DATA: usize = 65_535;

pub struct Rendered {
    /// The Ignition config, in base64.
    pub custom_data: String,
    /// A hash of the config that does not change when the URL's signature changes.
    pub digest: String,
}

impl BootConfig {
    pub async fn render(
        &self,
        setup: &Setup,
        step: &Step,
        secrets: &mut Secrets,
    ) -> Result<Rendered, StepError> {
        let invalid = |why: &str| {
            AzureErrorKind::InvalidSetting
                .because(format!("the boot config of {} {why}", self.role.0))
        };
        let mut url = self.url.clone();
        secrets.fill(&mut url, &*setup.environment, &step.cluster).await?;
        let url = url
            .as_str()
            .and_then(|text| Url::parse(text.trim()).ok())
            .filter(|url| url.scheme() == "https");
        let url = url.ok_or_else(|| invalid("needs an https URL"))?;
        url.query().inspect(|signature| secrets.learn(signature));
        let own = [("/etc/.enc/key", &self.key), ("/etc/.enc/iv", &self.iv)];
        let mut files = Vec::new();
        for (path, given) in own
            .into_iter()
            .chain(self.certificates.iter().map(|(path, given)| (path.as_str(), given)))
        {
            if !path.starts_with('/') {
                return Err(invalid(&format!("needs an absolute path in place of {path}")));
            }
            files.push((path.to_owned(), content(setup, step, given, secrets).await?));
        }
        let document = ignition(&url, &files).to_string();
        if document.len() > MOST_CUSTOM_DATA {
            return Err(invalid(
                "is over Azure's 64 KB for custom data; move certificates into the full config",
            ));
        }
        secrets.learn(&document);
        Ok(Rendered {
            custom_data: BASE64_STANDARD.encode(document),
            digest: digest(&json!(unsigned(&url)), &files),
        })
    }
}

/// Returns the URL without its signature. The snapshot and version parameters are kept, because
/// they identify the blob. The rest of the query only grants access.
fn unsigned(url: &Url) -> String {
    let names = url
        .query_pairs()
        .filter(|(key, _)| ["snapshot", "versionid"].contains(&&*key.to_lowercase()));
    format!("{}{}{:?}", url.origin().ascii_serialization(), url.path(), names.collect::<Vec<_>>())
}

fn ignition(url: &Url, files: &[(String, Vec<u8>)]) -> Value {
    let file = |(path, bytes): &(String, Vec<u8>)| {
        let source = format!("data:text/plain;base64,{}", BASE64_STANDARD.encode(bytes));
        json!({"filesystem": "root", "path": path, "mode": 0o400, "contents": {"source": source}})
    };
    json!({
        "ignition": {"version": "2.2.0", "config": {"append": [{"source": url.as_str()}]}},
        "storage": {"files": files.iter().map(file).collect::<Vec<_>>()},
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_is_not_part_of_what_a_url_names_and_a_version_is() {
        let named = |query: &str| {
            unsigned(&Url::parse(&format!("https://a.example/boot/v1?{query}")).unwrap())
        };
        assert_eq!(named("sig=a&se=2026"), named("sig=b&se=2027"));
        assert_ne!(named("sig=a&versionId=1"), named("sig=a&versionId=2"));
    }
}
