//! Finds the program that a command names.

use std::{
    fs::File,
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use crate::yaml;

const LONGEST_FIRST_LINE: u64 = 256;

#[derive(Debug, thiserror::Error)]
pub enum ProgramError {
    #[error("{0} cannot be run: it is not on PATH. Install it, or give its path")]
    NotOnPath(String),
    #[error("{0} cannot be run: there is no file {path}. Correct the path", path = .1.display())]
    NoFile(String, PathBuf),
    #[error("{0} cannot be run: it is not executable. Run `chmod +x` on it")]
    NotExecutable(String),
    #[error(
        "{0} cannot be run: its first line names {1:?}, which does not exist. Correct that line, and save the file with Unix line endings"
    )]
    NoInterpreter(String, String),
}

/// Finds a program. A name with a slash is a path, relative to `folder` unless it is absolute. Any
/// other name is looked up on PATH.
pub fn find_program(name: &str, folder: &Path) -> Result<PathBuf, ProgramError> {
    let path = find_file(name, folder)?;
    match interpreter_of(&path).filter(|interpreter| !Path::new(interpreter).exists()) {
        Some(interpreter) => Err(ProgramError::NoInterpreter(name.to_owned(), interpreter)),
        None => Ok(path),
    }
}

/// Returns the interpreter on the `#!` line. Like the kernel, it treats a carriage return as part
/// of the name.
fn interpreter_of(program: &Path) -> Option<String> {
    let mut start = Vec::new();
    File::open(program).ok()?.take(LONGEST_FIRST_LINE).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
    let name = str::from_utf8(line).ok()?.split([' ', '\t']).find(|word| !word.is_empty())?;
    name.starts_with('/').then(|| name.to_owned())
}

fn find_file(name: &str, folder: &Path) -> Result<PathBuf, ProgramError> {
    let is_executable = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    if !name.contains('/') {
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        let mut places =
            std::env::split_paths(&search_path).map(|each| folder.join(each).join(name));
        return places.find(is_executable).ok_or(ProgramError::NotOnPath(name.to_owned()));
    }
    match yaml::path_from(folder, Path::new(name)).components().collect::<PathBuf>() {
        path if is_executable(&path) => Ok(path),
        path if path.is_file() => Err(ProgramError::NotExecutable(name.to_owned())),
        path => Err(ProgramError::NoFile(name.to_owned(), path)),
    }
}
