//! Reading a `Deployment` step's template and parameters, and checking that they match.

use std::path::Path;

use jsonc_parser::{ParseOptions, parse_to_serde_value};
use serde_json::{Map, Value, json};

use super::read_file;
use crate::{
    cloud::json::JsonFields,
    fleet::UpdateCriteria,
    plan::{AzureErrorKind, Setup, Step, StepError, digest::digest, secrets::Secrets},
    yaml::suggest,
};

pub struct Prepared {
    /// The request's `properties`. They contain secrets.
    pub properties: Value,
    pub criteria: UpdateCriteria,
    pub hash: String,
}

fn invalid(why: impl ToString) -> StepError {
    AzureErrorKind::InvalidSetting.because(why)
}

/// Reads an ARM JSON file, which may contain comments and multi-line strings.
async fn read_json(setup: &Setup, path: &Path) -> Result<Value, StepError> {
    let refuse = |why: &dyn ToString| {
        invalid(format!("{} is not JSON in UTF-8: {}", path.display(), why.to_string()))
    };
    let text = String::from_utf8(read_file(setup, path).await?).map_err(|error| refuse(&error))?;
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    // Normalise line endings. Otherwise multi-line strings, and so the hash, would depend on the
    // editor that saved the file.
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    parse_to_serde_value(&text, &options).map_err(|error| refuse(&error))
}

pub async fn read(
    setup: &Setup,
    step: &Step,
    secrets: &mut Secrets,
) -> Result<Prepared, StepError> {
    let spec = &step.spec;
    let path = spec.template.as_ref().ok_or_else(|| invalid("a Deployment needs a `template`"))?;
    let template = read_json(setup, path).await?;
    if template["resources"].is_null() {
        return Err(invalid(format!(
            "{} has no `resources`, so it is not an ARM template",
            path.display()
        )));
    }
    if spec.version.as_ref().is_some_and(|version| version.trim().is_empty() || setup.cloud_only) {
        return Err(invalid(
            "`version` must not be empty, and cannot be used with --cloudonly, because each machine's version is recorded in the cluster",
        ));
    }
    let declared = template["parameters"].as_object().cloned().unwrap_or_default();
    // ARM's names are not case-sensitive.
    let declaration = |name: &str| {
        let found = declared
            .iter()
            .find(|(own, _)| own.eq_ignore_ascii_case(name))
            .map(|(_, declaration)| declaration);
        found.ok_or_else(|| {
            invalid(format!(
                "the template has no parameter `{name}`{}",
                suggest(name, declared.keys())
            ))
        })
    };
    let is_secure = |declaration: &Value| {
        declaration.has_word("/type", "secureString")
            || declaration.has_word("/type", "secureObject")
    };
    let exposed = |name: &str| {
        invalid(format!(
            "parameter `{name}` holds a secret, which ARM would keep in its history; declare it as secureString"
        ))
    };

    let mut parameters: Map<_, _> = match &spec.parameters {
        None => Map::new(),
        Some(Value::Object(values)) => {
            values.iter().map(|(name, value)| (name.clone(), json!({"value": value}))).collect()
        }
        Some(Value::String(file)) => {
            (read_json(setup, Path::new(file)).await?["parameters"].as_object().cloned())
                .ok_or_else(|| invalid(format!("{file} has no `parameters`")))?
        }
        Some(_) => {
            return Err(invalid(
                "`parameters` must be a map of values, or the path of a parameters file",
            ));
        }
    };
    for (name, given) in &mut parameters {
        let before = given.clone();
        secrets.fill(given, &*setup.environment, &step.cluster).await?;
        match is_secure(declaration(name)?) {
            true => secrets.learn_all(&given["value"]),
            false if *given != before => return Err(exposed(name)),
            false => {}
        }
    }
    let mut criteria =
        UpdateCriteria { release: spec.version.clone(), ..UpdateCriteria::default() };
    let hashed = json!([template, parameters, spec.version]);
    for config in spec.boot.iter().flatten() {
        let name = &config.parameter;
        if !is_secure(declaration(name)?) {
            return Err(exposed(name));
        }
        let rendered = config.render(setup, step, secrets).await?;
        let is_role_repeated = criteria.boot_configs.iter().any(|(role, _)| *role == config.role.0);
        if parameters.insert(name.clone(), json!({"value": rendered.custom_data})).is_some()
            || is_role_repeated
        {
            return Err(invalid(format!(
                "parameter `{name}`, or the boot config of {}, is given twice",
                config.role.0
            )));
        }
        criteria.boot_configs.push((config.role.0, rendered.digest));
    }
    let is_given = |name: &str| parameters.keys().any(|given| given.eq_ignore_ascii_case(name));
    let is_needed = |declaration: &Value| {
        declaration.get("defaultValue").is_none() && declaration["nullable"] != true
    };
    if let Some((name, _)) =
        declared.iter().find(|(name, declaration)| is_needed(declaration) && !is_given(name))
    {
        return Err(invalid(format!("the template needs `{name}`; give it under `parameters`")));
    }
    Ok(Prepared {
        hash: digest(&json!([hashed, criteria.boot_configs]), &[]),
        properties: json!({"mode": "Incremental", "template": template, "parameters": parameters}),
        criteria,
    })
}
