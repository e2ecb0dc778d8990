//! Finding what Terraform reads besides the step's source: variables, files and the state's location.

use std::{
    collections::BTreeMap,
    env, fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{
    Terraform, TerraformInputs,
    inputs::variable,
    other_inputs::OtherInputs,
    state::{
        ChosenBy, DEFAULT_WORKSPACE, STATE_FILE, StateLocation, describe_backend,
        is_named_in_configuration, local_state_file,
    },
};
use crate::{
    cloud::json::JsonFields,
    plan::{Source, Tree},
};

const ARGUMENT_VARIABLES: [&str; 4] =
    ["TF_CLI_ARGS", "TF_CLI_ARGS_init", "TF_CLI_ARGS_plan", "TF_CLI_ARGS_apply"];

const FILE_OPTIONS: [&str; 2] = ["var-file", "backend-config"];

/// Returns an empty string if the file does not exist, which is normal before the first init.
fn read_text(path: &Path) -> Result<String, String> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        result => result.map_err(|error| format!("{}: {error}", path.display())),
    }
}

fn read_json(path: &Path) -> Result<Value, String> {
    match read_text(path)?.trim() {
        "" => Ok(Value::Null),
        text => serde_json::from_str(text).map_err(|_| {
            format!("{} is damaged; delete it, and the next run creates it again", path.display())
        }),
    }
}

/// Finds hidden `*.auto.tfvars` files. Terraform reads them, but a source's `Tree` leaves hidden
/// files out.
fn hidden_variable_files(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| (entry.file_name().display().to_string(), entry.path())).filter(
        |(name, _)| {
            name.starts_with('.') && name.trim_end_matches(".json").ends_with(".auto.tfvars")
        },
    )
}

/// Returns the environment variables that affect Terraform. A `TF_VAR_` variable counts only if the
/// source mentions its name and `values` does not override it.
fn variables_in_use(job: &TerraformInputs<'_>) -> BTreeMap<String, String> {
    let counts = |name: &String| match name.strip_prefix("TF_VAR_") {
        Some(name) => job.values.get(name).is_none() && job.tree.has_word(name),
        None => ARGUMENT_VARIABLES.contains(&name.as_str()),
    };
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(counts);
    names.filter_map(|name| Some((name.clone(), variable(&name)?))).collect()
}

/// Returns the values of `-var-file` and `-backend-config`. A value can follow a space or an equals
/// sign.
fn files_named_in(arguments: &str) -> Vec<String> {
    let (mut words, mut found) = (shlex::Shlex::new(arguments), Vec::new());
    while let Some(word) = words.next() {
        let option = word.trim_start_matches('-');
        match option.split_once('=') {
            Some((name, value)) if FILE_OPTIONS.contains(&name) => found.push(value.to_owned()),
            None if FILE_OPTIONS.contains(&option) => found.extend(words.next()),
            _ => {}
        }
    }
    found
}

fn relative_to(path: &Path, folder: &Path) -> Option<PathBuf> {
    path.strip_prefix(folder.canonicalize().ok()?).ok().map(Path::to_owned)
}

impl Terraform {
    pub(super) fn read_other_inputs(
        &self,
        job: &TerraformInputs<'_>,
    ) -> Result<OtherInputs, String> {
        let folder = self.working_directory(job);
        let usual = || folder.join(variable("TF_DATA_DIR").unwrap_or(".terraform".to_owned()));
        let data = self.own_data_directory(job).unwrap_or_else(usual);
        let backend = read_json(&data.join(STATE_FILE))?["backend"].take();
        let named = job.workspace.map(String::from).or(variable("TF_WORKSPACE"));
        let selected = Some(read_text(&data.join("environment"))?.trim().to_owned())
            .filter(|name| !name.is_empty());
        let chosen_by = |is_named| if is_named { ChosenBy::Name } else { ChosenBy::Folder };
        // If the backend block names a workspace, init selects that workspace.
        let workspace_chosen_by =
            chosen_by(named.is_some() || backend.text("/config/workspaces/name").is_some());
        let workspace = named.or(selected).unwrap_or(DEFAULT_WORKSPACE.to_owned());
        let state = StateLocation {
            file: local_state_file(&folder, &backend, &workspace),
            workspace,
            backend: describe_backend(&backend),
        };

        let variables = variables_in_use(job);
        let arguments = || ARGUMENT_VARIABLES.iter().filter_map(|name| variables.get(*name));
        let backend_chosen_by = chosen_by(
            job.backend.is_some()
                || arguments().any(|arguments| arguments.contains("-backend-config"))
                || is_named_in_configuration(job.tree, &backend),
        );
        let modules = read_json(&data.join("modules/modules.json"))?;
        let modules = modules.items("/Modules").iter().filter_map(|module| {
            let directory = module.text("/Dir")?;
            Some((directory.to_owned(), folder.join(directory)))
        });
        let in_arguments = arguments()
            .flat_map(|arguments| files_named_in(arguments))
            .map(|name| (name.clone(), folder.join(name)));
        let mut named: BTreeMap<_, _> =
            modules.chain(in_arguments).chain(hidden_variable_files(&folder)).collect();
        if let Some((name, path)) = job.backend.and_then(Value::as_str).zip(self.backend_file(job))
        {
            if !path.is_file() {
                return Err(format!("there is no file {}; correct `backend`", path.display()));
            }
            named.insert(name.to_owned(), path);
        }

        let (mut paths, mut tree) = (Vec::new(), Tree::default());
        for (name, path) in named {
            // Skip a missing path. Terraform reports it if the configuration still uses it.
            let Ok(path) = path.canonicalize() else { continue };
            let is_visible = |inner: PathBuf| {
                inner.iter().all(|part| !part.as_encoded_bytes().starts_with(b"."))
            };
            let is_in_source = relative_to(&path, &self.source_folder(job)).is_some_and(is_visible);
            let is_downloaded = relative_to(&path, &data).is_some();
            if is_in_source || is_downloaded {
                continue;
            }
            let is_in_commit = matches!(job.source, Source::Git(git) if relative_to(&path, &self.checkout_of(&git.git)).is_some());
            if !is_in_commit {
                tree.add(&path, Path::new(&name))?;
            }
            paths.push(name);
        }
        let files = tree.files;
        Ok(OtherInputs { state, workspace_chosen_by, backend_chosen_by, variables, paths, files })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_found_in_each_spelling_of_an_option() {
        let found = files_named_in("-lock=false -var-file='a b' --var-file c -backend-config=d");
        assert_eq!(found, ["a b", "c", "d"]);
    }
}
