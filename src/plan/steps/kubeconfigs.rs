//! Finding kubeconfigs in Terraform's outputs, and writing them to disk.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder},
    io::{ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::StepRun;
use crate::{
    cloud::json::JsonFields,
    plan::{StepError, StepId, StepType, error::failed_at},
};

/// Writes the kubeconfigs that Terraform's outputs give for the plan's clusters, and removes those
/// that the outputs no longer give. Returns the labels of the clusters that got one.
pub(super) fn write_from_outputs(
    step_run: &StepRun,
    outputs: &Value,
) -> Result<Vec<String>, StepError> {
    let (setup, mut written) = (&step_run.context.setup, Vec::new());
    let infra = StepId { kind: StepType::Infra, ..step_run.step.id.clone() };
    let earlier = step_run.context.progress().status(&infra).kubeconfigs;
    let labels: BTreeSet<_> = setup
        .file
        .steps
        .iter()
        .filter_map(|step| step.cluster.label.as_ref())
        .chain(&earlier)
        .collect();
    for label in labels {
        let path = setup.environment.kubeconfig_of(label);
        let result = match find(outputs, label) {
            Some(text) => {
                written.push(label.clone());
                step_run
                    .log_progress(format!("the kubeconfig of {label} is at {}", path.display()))?;
                write(&path, &text)
            }
            None if earlier.contains(label) => fs::remove_file(&path),
            None => Ok(()),
        };
        if let Some(error) = result.err().filter(|error| error.kind() != ErrorKind::NotFound) {
            return Err(failed_at(&path)(error));
        }
    }
    Ok(written)
}

/// Returns the cluster's kubeconfig from the output `kubeconfigs.NAME`, or from `clusters.NAME` in
/// the azurerm provider's format.
fn find(outputs: &Value, cluster: &str) -> Option<String> {
    let described = &outputs["clusters"]["value"][cluster];
    let whole = [
        &outputs["kubeconfigs"]["value"][cluster],
        &described["kubeconfig"],
        &described["kube_config_raw"],
    ];
    if let Some(text) = whole.into_iter().find_map(Value::as_str) {
        return Some(text.to_owned());
    }
    let parts = &described["kube_admin_config"];
    let parts = parts.get(0).unwrap_or(parts);
    let user = match parts.text("/client_certificate") {
        Some(certificate) => {
            json!({"client-certificate-data": certificate, "client-key-data": parts["client_key"]})
        }
        None => json!({"username": parts["username"], "password": parts["password"]}),
    };
    let server = json!({"server": parts.text("/host")?, "certificate-authority-data": parts["cluster_ca_certificate"]});
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": cluster,
        "clusters": [{"name": cluster, "cluster": server}],
        "users": [{"name": cluster, "user": user}],
        "contexts": [{"name": cluster, "context": {"cluster": cluster, "user": cluster}}],
    });
    Some(kubeconfig.to_string())
}

/// Writes the file atomically. Other users can never read it.
fn write(path: &Path, text: &str) -> std::io::Result<()> {
    let folder = path.with_file_name("");
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path).map(drop).map_err(|error| error.error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_admin_config_becomes_a_kubeconfig() {
        let parts = json!({"host": "https://west:443", "cluster_ca_certificate": "Y2E=", "client_certificate": "Y2VydA==", "client_key": "a2V5"});
        let outputs = json!({"clusters": {"value": {"west": {"kube_admin_config": [parts]}}}});
        let read = kube::config::Kubeconfig::from_yaml(&find(&outputs, "west").unwrap()).unwrap();
        assert_eq!(
            read.clusters[0].cluster.as_ref().unwrap().server.as_deref(),
            Some("https://west:443")
        );
        assert_eq!(
            read.auth_infos[0].auth_info.as_ref().unwrap().client_certificate_data.as_deref(),
            Some("Y2VydA==")
        );
        assert_eq!(find(&outputs, "east"), None);
    }
}
