//! Reading a step's source files from local directories or from a git repository.

use std::{
    fmt, fs,
    path::{Component, Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor, value},
};
use serde_json::Value;
use tokio::{process::Command, time::timeout};
use walkdir::WalkDir;

use crate::{fleet::list, hooks::Child, yaml};

const LARGEST_MIB: u64 = 64;
const MOST_FILES: usize = 10_000;
const GIT_DEADLINE: Duration = Duration::from_secs(300);

/// A directory, a list of paths, or a git repository.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(untagged)]
pub enum Source {
    /// Files or directories.
    #[schemars(extend("type" = ["array", "string"]))]
    Paths(Vec<PathBuf>),
    Git(Git),
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Git {
    #[serde(alias = "url")]
    pub git: String,
    #[serde(rename = "ref")]
    reference: Option<String>,
    #[serde(default)]
    pub path: PathBuf,
    /// A reference to a secret.
    pub token: Option<Value>,
}

/// A source's files. Their paths are relative, so they are the same wherever the source is stored.
#[derive(Clone, Debug, Default)]
pub struct Tree {
    pub files: Vec<(String, Vec<u8>)>,
    pub commit: Option<String>,
}

impl<'de> Deserialize<'de> for Source {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Forms;

        impl<'de> Visitor<'de> for Forms {
            type Value = Source;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a directory, a list of paths, or `git` with `ref` and `path`")
            }

            fn visit_str<E>(self, path: &str) -> Result<Source, E> {
                Ok(Source::Paths(vec![path.into()]))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, paths: A) -> Result<Source, A::Error> {
                Vec::deserialize(value::SeqAccessDeserializer::new(paths)).map(Source::Paths)
            }

            fn visit_map<A: MapAccess<'de>>(self, keys: A) -> Result<Source, A::Error> {
                Git::deserialize(value::MapAccessDeserializer::new(keys)).map(Source::Git)
            }
        }
        deserializer.deserialize_any(Forms)
    }
}

/// Shows the source as the plan file names it, without the git ref. This text is stored in the
/// journal and compared later, so do not change it.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = |path: &Path| {
            let parts = path.components().filter(|part| *part != Component::CurDir);
            parts.collect::<PathBuf>().display().to_string()
        };
        match self {
            Self::Paths(paths) => f.pad(&list(paths.iter().map(|path| plain(path)), usize::MAX)),
            Self::Git(git) => write!(f, "{}//{}", git.git, plain(&git.path)),
        }
    }
}

impl Source {
    /// Reads the source's files. Writes nothing outside a temporary directory.
    pub async fn read(&self, base: &Path, token: Option<&str>) -> Result<Tree, String> {
        let mut tree = Tree::default();
        match self {
            Self::Paths(paths) => {
                for path in paths {
                    tree.add(
                        &yaml::path_from(base, path),
                        if paths.len() > 1 { path } else { Path::new("") },
                    )?;
                }
            }
            Self::Git(git) => {
                let checkout = tempfile::tempdir().map_err(|error| error.to_string())?;
                tree.commit = Some(git.check_out(base, checkout.path(), token).await?);
                let inside = checkout.path().join(&git.path);
                if !inside.exists() {
                    return Err(format!(
                        "{} has no `{}` at that ref; correct `path`",
                        git.git,
                        git.path.display()
                    ));
                }
                tree.add(&inside, Path::new(""))?;
            }
        }
        Ok(tree)
    }
}

/// Hidden files and Terraform's state are not inputs, because runs create them. The exception is
/// Terraform's dependency lock file.
fn is_input(entry: &walkdir::DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let is_hidden = name.starts_with('.') && name != ".terraform.lock.hcl";
    entry.depth() == 0 || !(is_hidden || name.contains(".tfstate"))
}

impl Tree {
    pub(super) fn has_word(&self, wanted: &str) -> bool {
        let mut texts = self.files.iter().map(|(_, content)| String::from_utf8_lossy(content));
        let is_break = |letter: char| !letter.is_alphanumeric() && !"_-".contains(letter);
        texts.any(|text| text.split(is_break).any(|word| word == wanted))
    }

    pub(super) fn add(&mut self, root: &Path, prefix: &Path) -> Result<(), String> {
        let unreadable = |path: &Path, cause: &dyn fmt::Display| {
            format!("{} cannot be read: {cause}. Check the path", path.display())
        };
        let not_listed = |error: walkdir::Error| match error.io_error() {
            Some(cause) => unreadable(error.path().unwrap_or(root), cause),
            None => unreadable(root, &error),
        };
        let mut bytes = self.files.iter().map(|(_, content)| content.len() as u64).sum::<u64>();
        for entry in WalkDir::new(root)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_input)
        {
            let entry = entry.map_err(not_listed)?;
            if !entry.file_type().is_file() {
                continue;
            }
            bytes += entry.metadata().map_err(not_listed)?.len();
            if bytes > LARGEST_MIB << 20 || self.files.len() == MOST_FILES {
                return Err(format!(
                    "{} is over the limit of {LARGEST_MIB} MiB or {MOST_FILES} files; name a smaller directory",
                    root.display()
                ));
            }
            let name = match entry.path().strip_prefix(root) {
                Ok(inner) if entry.depth() > 0 => prefix.join(inner),
                _ => prefix.with_file_name(entry.file_name()),
            };
            let content =
                fs::read(entry.path()).map_err(|error| unreadable(entry.path(), &error))?;
            self.files.push((name.display().to_string(), content));
        }
        Ok(())
    }
}

pub fn stays_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

impl Git {
    /// Returns the commit. Untracked files in `folder`, such as local state, are kept.
    pub async fn check_out(
        &self,
        base: &Path,
        folder: &Path,
        token: Option<&str>,
    ) -> Result<String, String> {
        if reqwest::Url::parse(&self.git).is_ok_and(|url| {
            url.password().is_some()
                || url.scheme().starts_with("http") && !url.username().is_empty() && token.is_none()
        }) {
            return Err(
                "the git URL contains credentials; remove them, and set `token` to a secret reference such as {fromEnv: NAME}".to_owned()
            );
        }
        if !stays_inside(&self.path) {
            return Err("`path` must be a directory inside the repository".to_owned());
        }
        let git = async |arguments: &[&str]| {
            let mut command = Command::new("git");
            command
                .arg("--git-dir")
                .arg(folder.join(".git"))
                .arg("--work-tree")
                .arg(folder)
                .args(arguments);
            command.current_dir(base);
            if let Some(token) = token {
                // Pass the token in the environment, so that it appears neither in `ps` nor in the
                // checkout's files.
                let login = BASE64_STANDARD.encode(format!("git:{token}"));
                command
                    .env("GIT_CONFIG_COUNT", "1")
                    .env("GIT_CONFIG_KEY_0", format!("http.{}.extraHeader", self.git));
                command.env("GIT_CONFIG_VALUE_0", format!("Authorization: Basic {login}"));
            }
            command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
            let child = Child::spawn(&mut command, Stdio::null())
                .map_err(|error| format!("git cannot be run: {error}; install it"))?;
            match timeout(GIT_DEADLINE, child.0.wait_with_output()).await {
                Ok(Ok(output)) if output.status.success() => {
                    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
                }
                Ok(Ok(output)) => Err(format!(
                    "git {} of {} failed: {}",
                    arguments[0],
                    self.git,
                    String::from_utf8_lossy(&output.stderr).trim()
                )),
                Ok(Err(error)) => Err(format!("git: {error}")),
                Err(_) => Err(format!("{} gave no answer in {GIT_DEADLINE:?}", self.git)),
            }
        };
        git(&["init", "--quiet"]).await?;
        let reference = self.reference.as_deref().unwrap_or("HEAD");
        git(&["fetch", "--quiet", "--depth=1", "--", &self.git, reference]).await?;
        git(&["checkout", "--quiet", "--force", "--detach", "FETCH_HEAD"]).await?;
        git(&["rev-parse", "HEAD"]).await
    }
}
