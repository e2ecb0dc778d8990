//! Stores journals in the state directory, as files that only their owner can read.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use super::{JournalError, JournalStore, Lock, ROLLS_KEPT};
use crate::fleet::{ClusterLocation, PlanName, RollId};

const EXTENSION: &str = "jsonl";

/// The directory for one cluster's or one plan's journals. It is created on the first write.
pub struct JournalDirectory {
    path: PathBuf,
}

fn io_error(path: &Path) -> impl Fn(io::Error) -> JournalError {
    move |error| JournalError::Io { path: path.display().to_string(), why: error.to_string() }
}

/// Returns a directory's entries, sorted. A directory that does not exist has no entries.
fn entries(folder: &Path) -> Result<Vec<PathBuf>, JournalError> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => {
            entries.and_then(Iterator::collect::<io::Result<Vec<_>>>).map_err(io_error(folder))?
        }
    };
    let mut paths: Vec<_> = entries.iter().map(fs::DirEntry::path).collect();
    paths.sort();
    Ok(paths)
}

impl JournalDirectory {
    pub fn new(state_dir: &Path, location: &ClusterLocation) -> Self {
        // The cluster's name comes from a tag and can contain any character, so unsafe ones are
        // replaced.
        let name = format!("{}.{}.{}", location.cloud, location.region, location.cluster);
        Self {
            path: state_dir
                .join(name.replace(|c: char| !c.is_ascii_alphanumeric() && !".-".contains(c), "_")),
        }
    }

    pub fn of_plan(state_dir: &Path, plan: &PlanName) -> Self {
        Self { path: state_dir.join(format!("plan.{plan}")) }
    }

    /// Returns the directory of each cluster that has been driven with this state directory.
    pub fn of_every_cluster(state_dir: &Path) -> Result<Vec<Self>, JournalError> {
        let is_of_a_cluster = |path: &PathBuf| {
            path.is_dir()
                && path.file_name().is_some_and(|name| !name.to_string_lossy().starts_with("plan."))
        };
        Ok(entries(state_dir)?
            .into_iter()
            .filter(is_of_a_cluster)
            .map(|path| Self { path })
            .collect())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn journal(&self, roll: &RollId) -> PathBuf {
        self.path.join(format!("{}.{EXTENSION}", roll.as_ref().replace('/', "_")))
    }

    fn open(&self, path: &Path) -> Result<File, JournalError> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.path)
            .map_err(io_error(&self.path))?;
        OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(path)
            .map_err(io_error(path))
    }

    /// Returns the paths of the journals, oldest first.
    fn journals(&self) -> Result<Vec<PathBuf>, JournalError> {
        let mut paths = entries(&self.path)?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension == EXTENSION));
        Ok(paths)
    }
}

impl JournalStore for JournalDirectory {
    fn lock(&self, holder: &str) -> Result<Lock, JournalError> {
        let path = self.path.join("lock");
        let mut file = self.open(&path)?;
        match file.try_lock() {
            Ok(()) => file
                .set_len(0)
                .and_then(|()| file.write_all(holder.as_bytes()))
                .map_err(io_error(&path))?,
            Err(TryLockError::WouldBlock) => {
                return Err(JournalError::Locked(
                    io::read_to_string(file).map_err(io_error(&path))?,
                ));
            }
            Err(TryLockError::Error(error)) => return Err(io_error(&path)(error)),
        }
        Ok(Box::new(file))
    }

    fn state_dir_id(&self) -> Result<String, JournalError> {
        let path = self.path.join("seat");
        let mut file = self.open(&path)?;
        let mut token = io::read_to_string(&file).map_err(io_error(&path))?;
        if token.is_empty() {
            token = format!("{:016x}", fastrand::u64(..));
            file.write_all(token.as_bytes())
                .and_then(|()| file.sync_all())
                .map_err(io_error(&path))?;
        }
        // A copy of the directory has its own lock, so it must get a different ID from the
        // original. The host name and the path are therefore part of the ID.
        let place = format!(
            "{:?}{:?}",
            gethostname::gethostname(),
            path.canonicalize().map_err(io_error(&path))?
        );
        Ok(format!("{}-{:08x}", token.trim(), crc32fast::hash(place.as_bytes())))
    }

    fn read(&self, age: usize) -> Result<Option<(String, Vec<u8>)>, JournalError> {
        let read = |path: &PathBuf| {
            Ok((path.display().to_string(), fs::read(path).map_err(io_error(path))?))
        };
        self.journals()?.iter().rev().nth(age).map(read).transpose()
    }

    fn write(&self, roll: &RollId, from: usize, text: &str) -> Result<(), JournalError> {
        let path = self.journal(roll);
        let file = self.open(&path)?;
        let write = || {
            if file.metadata()?.len() < from as u64 {
                return Err(io::Error::other("the file has been truncated or removed"));
            }
            file.write_all_at(text.as_bytes(), from as u64)?;
            file.set_len((from + text.len()) as u64)?;
            file.sync_data()?;
            if from == 0 { File::open(&self.path)?.sync_all() } else { Ok(()) }
        };
        write().map_err(io_error(&path))
    }

    fn mark_superseded(&self, roll: &RollId) -> Result<(), JournalError> {
        let path = self.journal(roll);
        fs::rename(&path, path.with_extension("superseded")).map_err(io_error(&path))
    }

    fn prune(&self) -> Result<(), JournalError> {
        for path in self.journals()?.iter().rev().skip(ROLLS_KEPT) {
            fs::remove_file(path).map_err(io_error(path))?;
            let _ = fs::remove_file(path.with_extension("superseded"));
        }
        Ok(())
    }
}
