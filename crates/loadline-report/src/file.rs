//! Writing files so that a reader, or a crash, never meets half of one.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use serde::Serialize;

#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    #[error("cannot write {}: {cause}; choose a writable place with free space", path.display())]
    Write { path: PathBuf, cause: io::Error },
}

impl ReportError {
    pub(crate) fn writing(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Write { path: path.to_owned(), cause }
    }
}

/// Indented, with a final line break.
pub fn to_json(record: &impl Serialize) -> String {
    serde_json::to_string_pretty(record).expect("records have only string keys") + "\n"
}

/// Replaces `path` in one step, creating its directory if need be.
pub fn write_atomically(path: &Path, contents: &str) -> Result<(), ReportError> {
    stream_atomically(path, |out| out.write_all(contents.as_bytes()))
}

/// The same, for contents too large to hold in memory.
pub(crate) fn stream_atomically(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> Result<(), ReportError> {
    let write = || {
        let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs::create_dir_all(directory)?;
        // A temporary file starts private. This mode leaves it to the umask, as for any other file.
        let file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(directory)?;
        let mut out = BufWriter::with_capacity(1 << 16, file.as_file());
        fill(&mut out)?;
        out.into_inner()?;
        file.as_file().sync_data()?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(ReportError::writing(path))
}

/// Fails if the directory exists, so that one run never writes over another.
pub(crate) fn create_new_directory(parent: &Path, name: &str) -> Result<PathBuf, ReportError> {
    fs::create_dir_all(parent).map_err(ReportError::writing(parent))?;
    let path = parent.join(name);
    fs::create_dir(&path).map_err(ReportError::writing(&path))?;
    Ok(path)
}

/// Lower-case letters, digits and single hyphens, for use in a file name.
pub(crate) fn slug(text: &str, limit: usize) -> String {
    let words: Vec<_> = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut slug = words.join("-").to_ascii_lowercase();
    slug.truncate(limit);
    if slug.is_empty() { "unknown".to_owned() } else { slug.trim_end_matches('-').to_owned() }
}
