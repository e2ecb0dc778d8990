//! A directory with a plan and its sources.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use serde_json::Value;
use walkdir::WalkDir;

use super::Rollcage;

pub struct Project(pub PathBuf);

impl Project {
    pub fn new(home: &Path, files: &[(&str, &str)]) -> Self {
        let project = Self(home.join("project"));
        files.iter().for_each(|(name, text)| project.write(name, text));
        project
    }

    /// Copies an example directory from config/.
    pub fn example(home: &Path, name: &str) -> Self {
        let (project, root) =
            (Self::new(home, &[]), Path::new(env!("CARGO_MANIFEST_DIR")).join("config").join(name));
        for file in files_in(&root).filter(|file| !file.to_str().unwrap().contains(".tfstate")) {
            project.write(
                file.strip_prefix(&root).unwrap().to_str().unwrap(),
                &fs::read_to_string(&file).unwrap(),
            );
        }
        project
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.0.join(name).parent().unwrap()).unwrap();
        fs::write(self.0.join(name), text).unwrap();
    }

    pub fn write_program(&self, name: &str, script: &str) {
        self.write(name, script);
        fs::set_permissions(self.0.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.join(name)).unwrap_or_default()
    }

    pub fn edit(&self, name: &str, old: &str, new: &str) {
        assert!(self.read(name).contains(old), "no `{old}` in {name}");
        self.write(name, &self.read(name).replace(old, new));
    }

    /// Returns the arguments that run `plan VERB` on this project's plan.
    pub fn plan(&self, verb: &str) -> String {
        let (verb, rest) = verb.split_once(' ').unwrap_or((verb, ""));
        format!("plan {verb} {} {rest}", self.0.join("plan.yaml").display())
    }

    /// Returns the resource names in the local Terraform state of the directory `infra`.
    pub fn resources(&self) -> Vec<String> {
        let state: Value =
            serde_json::from_str(&self.read("infra/terraform.tfstate")).unwrap_or_default();
        let resources = state["resources"].as_array().into_iter().flatten();
        resources.map(|each| each["name"].as_str().unwrap().to_owned()).collect()
    }
}

pub fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    WalkDir::new(folder)
        .into_iter()
        .map(|entry| entry.unwrap().into_path())
        .filter(|path| path.is_file())
}

#[track_caller]
pub fn assert_no_file_holds(folder: &Path, secret: &str) {
    assert!(files_in(folder).count() > 0);
    for file in files_in(folder) {
        assert!(
            !String::from_utf8_lossy(&fs::read(&file).unwrap()).contains(secret),
            "{} holds {secret}",
            file.display()
        );
    }
}

impl Rollcage {
    /// Puts the lab's programs on the binary's PATH.
    pub fn with_tools(self) -> Self {
        self.env("PATH", &std::env::var("PATH").unwrap())
    }
}
