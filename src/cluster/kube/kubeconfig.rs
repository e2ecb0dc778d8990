//! Reads kubeconfig files by kubectl's rules.
//!
//! The kube crate's own loader is stricter than kubectl. It refuses a missing file in `KUBECONFIG`
//! and an incomplete entry that is not used, and it takes an empty value for a value that is set.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{
    Config,
    config::{AuthInfo, Cluster},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::proxy;
use crate::{
    fleet::list,
    yaml::{self, Dialect},
};

const LARGEST_MIB: u64 = 16;
/// The keys whose value is a path. A relative path starts from the kubeconfig's directory.
const PATHS: [&str; 4] = ["certificate-authority", "client-certificate", "client-key", "tokenFile"];

pub enum LoadError {
    /// No file exists in the usual places.
    Missing(String),
    /// The user named a file or a context that does not exist.
    Misnamed(String),
    Invalid(String),
}

/// One YAML document, and the file that it is in.
struct Document {
    path: PathBuf,
    content: Value,
}

/// A cluster, user or context of a kubeconfig.
struct Entry<'a> {
    path: &'a Path,
    /// Such as "user admin".
    label: String,
    fields: Map<String, Value>,
}

/// Returns the client's configuration and the name of its context. `server` overrides the address.
pub fn load(
    file: Option<&Path>,
    context: Option<&str>,
    server: Option<&http::Uri>,
) -> Result<(Config, String), LoadError> {
    let documents = read_all(file)?;
    let name = context.map(str::to_owned).or(current_context(&documents));
    let Some((name, chosen)) =
        name.as_ref().and_then(|name| Some((name, find(&documents, "context", name)?)))
    else {
        let all = documents.iter().flat_map(|each| entries(each, "context"));
        let known = list(all.filter_map(|each| each["name"].as_str()), 10);
        let files = list(documents.iter().map(|each| each.path.display()), 5);
        let lack =
            name.map_or("no current-context".to_owned(), |name| format!("no context {name}"));
        let why = format!("the kubeconfig {files} has {lack} (its contexts: {known})");
        return Err(if context.is_some() {
            LoadError::Misnamed(why)
        } else {
            LoadError::Invalid(why)
        });
    };
    let part = |kind| find(&documents, kind, chosen.fields.get(kind)?.as_str()?);
    let cluster = part("cluster").ok_or_else(|| chosen.invalid("names no cluster that exists"))?;
    Ok((configure(&cluster, part("user").as_ref(), server)?, name.clone()))
}

/// The contexts of a kubeconfig.
#[derive(Debug, Default)]
pub struct Contexts {
    /// In the order of the alphabet.
    pub names: Vec<String>,
    pub current: Option<String>,
}

impl Contexts {
    pub fn read(file: Option<&Path>) -> Result<Self, String> {
        let documents = read_all(file).map_err(
            |(LoadError::Missing(why) | LoadError::Misnamed(why) | LoadError::Invalid(why))| why,
        )?;
        let all = documents.iter().flat_map(|each| entries(each, "context"));
        let names: BTreeSet<_> = all.filter_map(|each| text(&each["name"])).collect();
        Ok(Self { names: names.into_iter().collect(), current: current_context(&documents) })
    }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

fn current_context(documents: &[Document]) -> Option<String> {
    documents.iter().find_map(|each| text(&each.content["current-context"]))
}

fn read_all(file: Option<&Path>) -> Result<Vec<Document>, LoadError> {
    let listed = std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
    let paths: Vec<PathBuf> = match (file, listed) {
        (Some(file), _) => vec![file.to_owned()],
        (None, Some(paths)) => std::env::split_paths(&paths).collect(),
        (None, None) => {
            std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect()
        }
    };
    let existing: Vec<_> = paths.iter().filter(|path| path.try_exists().unwrap_or(true)).collect();
    if existing.is_empty() {
        let why = format!(
            "the kubeconfig {} does not exist",
            list(paths.iter().map(|path| path.display()), 5)
        );
        return Err(if file.is_some() {
            LoadError::Misnamed(why)
        } else {
            LoadError::Missing(why)
        });
    }
    let mut documents = Vec::new();
    for path in existing {
        let origin = path.display().to_string();
        let parsed = yaml::bytes_of(path, LARGEST_MIB)
            .and_then(|bytes| yaml::parse_as::<Value>(&origin, &bytes, Dialect::Kubeconfig));
        let mut parsed = parsed
            .map_err(|error| LoadError::Invalid(format!("the kubeconfig is not valid: {error}")))?;
        // Keep an empty file in the list, so that messages name it.
        parsed.extend(parsed.is_empty().then_some(Value::Null));
        documents
            .extend(parsed.into_iter().map(|content| Document { path: path.clone(), content }));
    }
    Ok(documents)
}

fn entries<'a>(document: &'a Document, kind: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    document.content[format!("{kind}s")].as_array().into_iter().flatten()
}

/// Returns the first entry of this kind with this name.
fn find<'a>(documents: &'a [Document], kind: &str, name: &str) -> Option<Entry<'a>> {
    documents.iter().find_map(|document| {
        let found = entries(document, kind).find(|each| each["name"] == name)?;
        let mut fields = found[kind].as_object().cloned().unwrap_or_default();
        tidy(&mut fields, document.path.parent().unwrap_or(Path::new("")));
        Some(Entry { path: &document.path, label: format!("{kind} {name}"), fields })
    })
}

/// Removes empty values, resolves relative paths, and joins base64 that is split over lines.
fn tidy(fields: &mut Map<String, Value>, folder: &Path) {
    fields.retain(|_, value| !value.is_null() && value != "");
    for (key, value) in fields {
        match value {
            Value::String(path)
                if PATHS.contains(&key.as_str()) || (key == "command" && path.contains('/')) =>
            {
                *path = folder.join(&*path).display().to_string();
            }
            Value::String(data) if key.ends_with("-data") => data.retain(|c| !c.is_whitespace()),
            Value::Object(inner) if matches!(key.as_str(), "exec" | "auth-provider") => {
                tidy(inner, folder)
            }
            Value::Array(all) if key == "extensions" => {
                all.retain(|each| each.get("extension").is_some())
            }
            _ => {}
        }
    }
}

impl Entry<'_> {
    fn invalid(&self, why: impl std::fmt::Display) -> LoadError {
        LoadError::Invalid(format!(
            "{} in the kubeconfig {} {why}",
            self.label,
            self.path.display()
        ))
    }

    /// The error names the key but not its value, which may be a credential.
    fn parse<T: DeserializeOwned>(&self) -> Result<T, LoadError> {
        let parse = |fields: Map<String, Value>| serde_json::from_value::<T>(fields.into());
        parse(self.fields.clone()).map_err(|_| {
            let mut fields = self.fields.clone().into_iter();
            let wrong = fields.find(|field| parse(Map::from_iter([field.clone()])).is_err());
            self.invalid(format!("has an invalid `{}`", wrong.unwrap_or_default().0))
        })
    }
}

fn configure(
    entry: &Entry,
    user: Option<&Entry>,
    server: Option<&http::Uri>,
) -> Result<Config, LoadError> {
    let cluster: Cluster = entry.parse()?;
    let mut login = user.map_or(Ok(AuthInfo::default()), login_of)?;
    if let Some(plugin) = login.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = Some(
            (&cluster)
                .try_into()
                .map_err(|error| entry.invalid(format!("is not valid: {error}")))?,
        );
    }
    let root_cert = authorities(&cluster).map_err(|why| {
        entry.invalid(format!("has a certificate authority that cannot be read: {why}"))
    })?;
    let accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    let uses_tls = root_cert.is_some()
        || accept_invalid_certs
        || login.client_certificate.is_some()
        || login.client_certificate_data.is_some();
    let url = match (server, &cluster.server) {
        (Some(server), _) => Ok(server.clone()),
        (None, Some(url)) if url.contains("://") => url.parse(),
        (None, Some(host)) => {
            format!("{}://{host}", if uses_tls { "https" } else { "http" }).parse()
        }
        (None, None) => return Err(entry.invalid("has no `server`")),
    };
    let url = url.map_err(|error| entry.invalid(format!("has an invalid `server`: {error}")))?;
    let proxy_url =
        proxy::choose(cluster.proxy_url.as_deref(), &url, |name| std::env::var(name).ok());
    let mut config = Config::new(url);
    config.proxy_url = proxy_url
        .map_err(|source| entry.invalid(format!("needs a proxy, but {source} is not a URL")))?;
    (config.root_cert, config.accept_invalid_certs) = (root_cert, accept_invalid_certs);
    config.disable_compression = cluster.disable_compression == Some(true);
    (config.auth_info, config.tls_server_name) = (login, cluster.tls_server_name);
    Ok(config)
}

fn authorities(cluster: &Cluster) -> Result<Option<Vec<Vec<u8>>>, Box<dyn std::error::Error>> {
    let pem = match (&cluster.certificate_authority_data, &cluster.certificate_authority) {
        (Some(data), _) => BASE64_STANDARD.decode(data)?,
        (None, Some(path)) => fs::read(path).map_err(|error| format!("{path}: {error}"))?,
        (None, None) => return Ok(None),
    };
    let certificates =
        CertificateDer::pem_slice_iter(&pem).map(|each| each.map(|der| der.to_vec()));
    Ok(Some(certificates.collect::<Result<_, _>>()?))
}

/// kubectl prefers `tokenFile` to `token`, and ignores white space around the file's token.
fn login_of(user: &Entry) -> Result<AuthInfo, LoadError> {
    let mut login: AuthInfo = user.parse()?;
    match login.token_file.as_ref().map(|path| (path, fs::read_to_string(path))) {
        // The client rereads the file by itself, but only works if the file has nothing else.
        Some((_, Ok(token))) if token.trim() == token => login.token = None,
        Some((_, Ok(token))) => login.token = Some(token.trim().to_owned().into()),
        Some((path, Err(error))) if login.token.is_none() => {
            return Err(
                user.invalid(format!("has a `tokenFile` that cannot be read: {path}: {error}"))
            );
        }
        _ => {}
    }
    Ok(login)
}
