//! The plan file: its clusters, and its steps in the order that they run.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    path::{Path, PathBuf},
};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::Spanned;

use super::{
    ClusterSpec, Step, StepId, StepType, json::merged, secrets::is_reference, step_spec::StepSpec,
};
use crate::{
    fleet::{PlanName, Version, count},
    roll::Window,
    yaml::{self, FileError, suggest},
};

const LONGEST_NAME: usize = 63;
const MOST_CLUSTERS: usize = 1000;
/// A step that names no cluster counts once for each cluster.
const MOST_STEPS: usize = 2000;
/// The limit on a plan's size after the defaults are copied into each cluster, and each cluster is
/// copied into its steps.
const LARGEST_EXPANDED_MIB: usize = 32;

#[derive(Clone, Debug)]
pub struct PlanFile {
    pub name: PlanName,
    /// The directory that the paths in the plan file are relative to.
    pub folder: PathBuf,
    pub steps: Vec<Step>,
    pub defaults: ClusterSpec,
    /// The clusters listed under `clusters`. If none is listed, one cluster with the defaults.
    pub clusters: Vec<ClusterSpec>,
}

/// A maintenance plan of rollcage: steps that run in order, on one or more clusters.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(title = "Plan")]
struct Document {
    #[schemars(with = "String")]
    name: Spanned<String>,
    windows: Option<Vec<Window>>,
    defaults: Option<ClusterSpec>,
    #[schemars(with = "Option<BTreeMap<String, Option<ClusterSpec>>>")]
    clusters: Option<BTreeMap<String, Spanned<Option<ClusterSpec>>>>,
    #[schemars(with = "Vec<StepSpec>")]
    steps: Vec<Spanned<StepSpec>>,
}

/// Measures how large a plan becomes as its settings are copied, so that a small file cannot use up
/// all memory.
#[derive(Default)]
struct ExpandedSize(usize);

impl ExpandedSize {
    fn add(&mut self, copy: &impl Debug) -> Result<(), String> {
        // The debug form covers every key, and is about as long as the settings written out.
        self.0 += format!("{copy:?}").len();
        if self.0 <= LARGEST_EXPANDED_MIB << 20 {
            return Ok(());
        }
        Err(format!(
            "with `defaults` and `values` copied into each step, the plan is over the limit of {LARGEST_EXPANDED_MIB} MiB; give large values only to the steps that need them"
        ))
    }
}

/// Checks the numbers of clusters and steps. Call this before copying anything for each cluster.
fn check_counts(document: &Document) -> Result<(), String> {
    let clusters = document.clusters.as_ref().map_or(0, BTreeMap::len).max(1);
    let runs = |step: &Spanned<StepSpec>| if is_for_each(&step.value) { clusters } else { 1 };
    let steps: usize = document.steps.iter().map(runs).sum();
    if clusters <= MOST_CLUSTERS && steps <= MOST_STEPS {
        return Ok(());
    }
    Err(format!(
        "the plan has {} and {}, counting a step once for each cluster that it runs on. The limits are {MOST_CLUSTERS} clusters and {MOST_STEPS} steps; split the plan",
        count(clusters, "cluster"),
        count(steps, "step")
    ))
}

fn is_for_each(spec: &StepSpec) -> bool {
    spec.kind.has_cluster() && spec.cluster.is_none()
}

/// Names are restricted, because they become part of file, ConfigMap and resource names.
fn check_name(name: &str) -> Result<(), String> {
    let is_plain =
        name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter));
    if is_plain && name.starts_with(char::is_alphanumeric) && name.len() <= LONGEST_NAME {
        return Ok(());
    }
    Err(format!(
        "`{name}` cannot be a name; use up to {LONGEST_NAME} ASCII letters, digits, `-`, `_` and `.`"
    ))
}

impl PlanFile {
    pub fn read(path: &Path) -> Result<Self, FileError> {
        let origin = path.display().to_string();
        let whole = std::path::absolute(path)
            .map_err(|error| FileError { origin: origin.clone(), why: error.to_string() })?;
        Self::of(&origin, yaml::read(path)?, whole.with_file_name(""))
    }

    pub fn schema(generator: SchemaGenerator) -> Schema {
        generator.into_root_schema_for::<Document>()
    }

    pub fn parse(origin: &str, text: &str) -> Result<Self, FileError> {
        Self::of(origin, yaml::parse(origin, text.as_bytes())?, PathBuf::new())
    }

    fn of(origin: &str, mut documents: Vec<Document>, folder: PathBuf) -> Result<Self, FileError> {
        let place = |line| format!("{origin}:{line}");
        let refuse = |line, why| FileError { origin: place(line), why };
        let document = documents.pop().filter(|_| documents.is_empty()).ok_or_else(|| {
            refuse(1, "a plan must be one YAML document, with a `name` and `steps`".to_owned())
        })?;
        let first_line = document.name.referenced.line();
        check_name(&document.name.value).map_err(|why| refuse(first_line, why))?;
        check_counts(&document).map_err(|why| refuse(first_line, why))?;
        let mut size = ExpandedSize::default();
        let common = ClusterSpec { windows: document.windows, ..ClusterSpec::default() };
        let defaults = document.defaults.unwrap_or_default().over(&common);

        let mut named: Vec<_> = document.clusters.unwrap_or_default().into_iter().collect();
        named.sort_by_key(|(_, spec)| (spec.referenced.line(), spec.referenced.column()));
        let (is_one_of_many, mut clusters) = (named.len() > 1, Vec::new());
        for (label, spec) in named {
            check_name(&label)
                .and(size.add(&defaults))
                .map_err(|why| refuse(spec.referenced.line(), why))?;
            let own = ClusterSpec {
                label: Some(label),
                is_one_of_many,
                ..spec.value.unwrap_or_default()
            };
            clusters.push(own.over(&defaults));
        }
        if clusters.is_empty() {
            clusters.push(defaults.clone());
        }
        for path in clusters.iter_mut().filter_map(|cluster| cluster.kubeconfig.as_mut()) {
            *path = yaml::path_from(&folder, path);
        }

        let mut specs: Vec<_> =
            document.steps.into_iter().map(|each| (each.referenced.line(), each.value)).collect();
        let infras: Vec<_> =
            specs.iter().filter(|(_, spec)| spec.kind == StepType::Infra).cloned().collect();
        for (line, spec) in &mut specs {
            inherit(spec, &infras);
            check(spec, &clusters).and(size.add(spec)).map_err(|why| refuse(*line, why))?;
        }
        let mut steps: Vec<Step> = Vec::new();
        // Consecutive steps that name no cluster all run on one cluster before they start on the
        // next cluster.
        for run in specs.chunk_by(|(_, one), (_, next)| is_for_each(one) && is_for_each(next)) {
            let first = &run[0].1;
            let targets = match first.kind.has_cluster() {
                true => clusters
                    .iter()
                    .filter(|each| is_for_each(first) || each.label == first.cluster)
                    .collect(),
                false => vec![&defaults],
            };
            for (cluster, (line, spec)) in
                targets.into_iter().flat_map(|cluster| run.iter().map(move |each| (cluster, each)))
            {
                let id = StepId {
                    kind: spec.kind,
                    cluster: cluster.label.clone(),
                    name: spec.name.clone(),
                };
                if let Some(duplicate) = steps.iter().find(|other| other.id == id) {
                    return Err(refuse(
                        *line,
                        format!(
                            "step {id} is also defined at {}; give one of the two a `name`",
                            duplicate.place
                        ),
                    ));
                }
                size.add(&(cluster, spec)).map_err(|why| refuse(*line, why))?;
                steps.push(Step {
                    id,
                    place: place(*line),
                    cluster: cluster.clone(),
                    spec: spec.clone(),
                });
            }
        }
        if steps.is_empty() {
            return Err(refuse(
                first_line,
                "the plan has no steps; add one under `steps`".to_owned(),
            ));
        }
        Ok(Self { name: document.name.value.into(), folder, steps, defaults, clusters })
    }
}

/// A Destroy step that has no `source` takes its settings from the Infra step of the same name, so
/// that it destroys what that step created.
fn inherit(spec: &mut StepSpec, infras: &[(u64, StepSpec)]) {
    let same_name = infras.iter().find(|(_, infra)| infra.name == spec.name);
    if let Some((_, infra)) =
        same_name.filter(|_| spec.kind == StepType::Destroy && spec.source.is_none())
    {
        spec.source = infra.source.clone();
        spec.main = spec.main.take().or(infra.main.clone());
        spec.program = spec.program.take().or(infra.program.clone());
        spec.workspace = spec.workspace.take().or(infra.workspace.clone());
        spec.backend = spec.backend.take().or(infra.backend.clone());
        spec.values = merged(infra.values.clone(), spec.values.take());
    }
}

fn check_state_keys(spec: &StepSpec) -> Result<(), String> {
    let is_unusable = |name: &String| name.is_empty() || name.contains(['/', ' ', '\0']);
    if spec.workspace.as_ref().is_some_and(is_unusable) {
        return Err("`workspace` must be a name with no space or slash".to_owned());
    }
    match &spec.backend {
        Some(Value::Object(settings)) if settings.values().any(is_reference) => Err(
            "`backend` cannot contain a secret, because Terraform stores it on disk as plain text; use the backend's own environment variables".to_owned(),
        ),
        Some(Value::Object(settings)) if settings.values().any(Value::is_null) => {
            Err("a setting under `backend` has no value; give one, or leave it out".to_owned())
        }
        None | Some(Value::Object(_) | Value::String(_)) => Ok(()),
        Some(_) => Err("`backend` must be a map of settings, or the path of a file that holds them".to_owned()),
    }
}

fn check(spec: &StepSpec, clusters: &[ClusterSpec]) -> Result<(), String> {
    let (kind, keys) = (spec.kind, spec.kind.keys());
    if let Some(key) = spec.keys_given().find(|key| !keys.contains(key)) {
        return Err(format!("{kind} does not accept `{key}`; its keys are {}", keys.join(", ")));
    }
    if keys.contains(&"source") && spec.source.is_none() {
        return Err(format!(
            "{kind} needs a `source`: a directory, or `git` with `ref` and `path`"
        ));
    }
    if let Some(version) = spec.version.as_ref().filter(|_| kind == StepType::AksPool) {
        version.parse::<Version>().map_err(|error| error.to_string())?;
    }
    let program = spec.run.iter().flatten().next();
    if kind == StepType::Command && program.is_none_or(String::is_empty) {
        return Err("Command needs `run: [PROGRAM, ARGUMENT, …]`".to_owned());
    }
    check_state_keys(spec)?;
    let labels: Vec<_> = clusters.iter().filter_map(|each| each.label.as_ref()).collect();
    if let Some(label) = spec.cluster.as_ref().filter(|label| !labels.contains(label)) {
        return Err(format!("`{label}` is not listed under `clusters`{}", suggest(label, labels)));
    }
    if spec.groups.as_ref().is_some_and(Vec::is_empty)
        || spec.roles.as_ref().is_some_and(Vec::is_empty)
    {
        return Err("an empty list selects nothing; leave the key out to select all".to_owned());
    }
    spec.name.as_deref().map_or(Ok(()), check_name)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn clusters_go_in_their_listed_order_with_the_defaults_merged_in() {
        let text = "name: prod\ndefaults: {region: eu, values: {dns: {ttl: 5, zone: a}}}\nclusters:\n  west: {values: {dns: {zone: b}}}\n  east:\nsteps:\n- {type: infra, source: infra}\n- {type: AKSAddonPreflight}\n- {type: Roll}\n- {type: Addons, cluster: east, source: [a, b]}\n- {type: Destroy}\n";
        let plan = PlanFile::parse("plan.yaml", text).unwrap();
        let ids: Vec<_> = plan.steps.iter().map(|step| step.id.to_string()).collect();
        assert_eq!(
            ids.join(" "),
            "Infra Preflight/west Roll/west Preflight/east Roll/east Addons/east Destroy"
        );
        let west = &plan.steps[1].cluster;
        assert_eq!(
            json!([west.region, west.values]),
            json!(["eu", {"dns": {"ttl": 5, "zone": "b"}}])
        );
        assert!(plan.steps[6].spec.source.is_some());
    }

    #[test]
    fn each_mistake_has_its_line_and_the_nearest_word() {
        for (step, words) in [
            ("{type: Adons}", "did you mean `Addons`?"),
            ("{type: Addons, sorce: a}", "did you mean `source`?"),
            ("{type: Addons, source: {git: a, reff: b}}", "did you mean `ref`?"),
            ("{type: Addons, source: a, budget: {delte: 0}}", "did you mean `delete`?"),
            ("{type: Roll, cluster: wets}", "did you mean `west`?"),
            ("{type: Roll, source: a}", "Roll does not accept `source`"),
            ("{type: Roll, groups: []}", "selects nothing"),
            ("{type: Roll, cluster: }", "null is not allowed"),
            ("{type: Infra, source: a, budget: {delete: }}", "line 5"),
            ("{type: Infra}", "needs a `source`"),
            ("{type: Preflight}", "also defined at plan.yaml:4"),
            ("{type: Roll, name: ../x}", "cannot be a name"),
        ] {
            let text = format!(
                "name: prod\nclusters: {{west: {{}}}}\nsteps:\n- type: Preflight\n- {step}\n"
            );
            let error = PlanFile::parse("plan.yaml", &text).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
            assert!(error.starts_with("plan.yaml:5:") || error.contains("line 5"), "{error}");
        }
    }
}
