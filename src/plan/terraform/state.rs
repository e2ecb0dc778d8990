//! Identifying the state that Terraform works on: its workspace, its backend's address and its
//! local file.

use std::{fmt, path::Path};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{inputs::variable, is_configuration};
use crate::{
    cloud::json::JsonFields,
    fleet::list,
    plan::{Tree, digest::digest, json::leaves},
};

pub(super) const DEFAULT_WORKSPACE: &str = "default";
pub(super) const STATE_FILE: &str = "terraform.tfstate";
/// The backend settings that say where the state is stored. Other settings are left out because
/// they may be credentials. A credential must not be shown, and rotating it does not move the
/// state.
const ADDRESS_SETTINGS: [&str; 21] = [
    "address",
    "bucket",
    "config_context",
    "conn_str",
    "container_name",
    "datacenter",
    "endpoint",
    "endpoints",
    "host",
    "hostname",
    "key",
    "namespace",
    "organization",
    "path",
    "prefix",
    "schema_name",
    "secret_suffix",
    "storage_account_name",
    "workspace_dir",
    "workspace_key_prefix",
    "workspaces",
];
const CREDENTIAL_WORDS: [&str; 4] = ["password", "secret", "sig", "token"];
/// Environment variables that supply one of those settings: (backend, setting, variable).
const ADDRESS_VARIABLES: [(&str, &str, &str); 4] = [
    ("pg", "conn_str", "PG_CONN_STR"),
    ("http", "address", "TF_HTTP_ADDRESS"),
    ("cloud", "organization", "TF_CLOUD_ORGANIZATION"),
    ("cloud", "hostname", "TF_CLOUD_HOSTNAME"),
];

/// Which state Terraform works on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateLocation {
    pub workspace: String,
    /// The backend's type and address. `None` if the configuration names no backend, and so uses
    /// local state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<String>,
    /// The path of a local state file. It is needed because the same settings in another directory
    /// refer to a different state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

impl Default for StateLocation {
    fn default() -> Self {
        Self { workspace: DEFAULT_WORKSPACE.to_owned(), backend: None, file: None }
    }
}

impl fmt::Display for StateLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let backend = self.backend.as_deref().unwrap_or("local");
        write!(f, "workspace {} of backend {backend}", self.workspace)?;
        self.file.iter().try_for_each(|file| write!(f, " at {file}"))
    }
}

impl StateLocation {
    pub fn is_default_workspace(&self) -> bool {
        self.workspace == DEFAULT_WORKSPACE
    }
}

/// How a workspace or a backend was chosen.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ChosenBy {
    /// The step, its source or the environment names it.
    #[default]
    Name,
    /// Only the last `workspace select` or `init` in the working directory chose it. A person may
    /// have run that command for other work.
    Folder,
}

fn without_login(setting: &str, value: &str) -> String {
    match reqwest::Url::parse(value).ok().filter(reqwest::Url::has_host) {
        Some(url) => {
            let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
            // The query can select the state, and can hold a credential under any name. So only its
            // hash is kept.
            let is_credential = |key: &str| CREDENTIAL_WORDS.iter().any(|word| key.contains(word));
            let query: Vec<_> =
                url.query_pairs().filter(|(key, _)| !is_credential(&key.to_lowercase())).collect();
            let query = match query.is_empty() {
                true => String::new(),
                false => format!("?{:.8}", digest(&json!(query), &[])),
            };
            format!("{}{port}{}{query}", url.host_str().unwrap_or_default(), url.path())
        }
        // This is PostgreSQL's keyword form, `host=… password=…`, so only its hash is kept.
        None if setting == "conn_str" => digest(&json!(value), &[]),
        None => value.to_owned(),
    }
}

pub(super) fn describe_backend(backend: &Value) -> Option<String> {
    let kind = backend.text("/type")?;
    let mut settings = backend["config"].as_object().cloned().unwrap_or_default();
    settings.retain(|key, value| ADDRESS_SETTINGS.contains(&key.as_str()) && !value.is_null());
    for (_, key, name) in ADDRESS_VARIABLES.iter().filter(|(backend, ..)| *backend == kind) {
        settings.entry(*key).or_insert(json!(variable(name)));
    }
    let settings = Value::from(settings);
    let shown = leaves(&settings)
        .into_iter()
        .filter_map(|(key, value)| Some(format!("{key}={}", without_login(&key, value.as_str()?))));
    Some(match list(shown, usize::MAX) {
        shown if shown.is_empty() => kind.to_owned(),
        shown => format!("{kind} ({shown})"),
    })
}

/// Returns the path of the local state file, which need not exist yet. Returns `None` for a remote
/// backend.
pub(super) fn local_state_file(folder: &Path, backend: &Value, workspace: &str) -> Option<String> {
    if backend.text("/type").is_some_and(|kind| kind != "local") {
        return None;
    }
    let setting = |name, usual| Path::new(backend["config"][name].as_str().unwrap_or(usual));
    let file = folder.join(match workspace {
        DEFAULT_WORKSPACE => setting("path", STATE_FILE).to_owned(),
        name => setting("workspace_dir", "terraform.tfstate.d").join(name).join(STATE_FILE),
    });
    let resolved = file
        .ancestors()
        .skip(1)
        .find_map(|outer| Some(outer.canonicalize().ok()?.join(file.strip_prefix(outer).ok()?)));
    Some(resolved.unwrap_or(file).display().to_string())
}

/// Returns true if every setting of the backend's address appears in the configuration files.
/// Terraform does not record where a setting came from, so a setting that does not appear there is
/// assumed to come from `-backend-config`.
pub(super) fn is_named_in_configuration(tree: &Tree, backend: &Value) -> bool {
    let files = tree.files.iter().filter(|(name, _)| is_configuration(name));
    let texts: Vec<_> = files.map(|(_, content)| String::from_utf8_lossy(content)).collect();
    let values =
        ADDRESS_SETTINGS.iter().flat_map(|key| leaves(&backend["config"][key]).into_values());
    values.map(Value::to_string).all(|quoted| texts.iter().any(|text| text.contains(&quoted)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backend_is_named_by_its_address_and_never_by_a_credential() {
        let described = |kind: &str, config: Value| {
            describe_backend(&json!({"type": kind, "config": config})).unwrap()
        };
        assert_eq!(
            described("s3", json!({"bucket": "b", "key": "k", "secret_key": "hush", "path": null})),
            "s3 (bucket=b, key=k)"
        );
        assert_eq!(
            described("pg", json!({"conn_str": "postgres://u:hush@db:5432/prod?password=hush"})),
            "pg (conn_str=db:5432/prod)"
        );
        assert!(!described("pg", json!({"conn_str": "host=db password=hush"})).contains("hush"));
        let [live, staging, rotated] =
            ["env=live&token=a", "env=staging&token=a", "env=live&token=b"].map(|query| {
                described("http", json!({"address": format!("https://states/x?{query}")}))
            });
        assert!(live != staging && live == rotated && !live.contains("live"), "{live}");
    }
}
