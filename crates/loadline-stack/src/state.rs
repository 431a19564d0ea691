//! What a stack leaves on disk, so that `stack down` can find it after its owner has been killed.
//!
//! A directory's owner holds a lock on it. The kernel frees the lock however the owner ends.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::StackError;

pub fn at(path: &Path) -> impl FnOnce(io::Error) -> StackError {
    |cause| StackError::State { path: path.to_owned(), cause }
}

/// Private to the user, because it names processes to kill and may hold services' secrets.
pub fn project_directory(project: &str) -> Result<PathBuf, StackError> {
    let user = nix::unistd::getuid().as_raw();
    // Not under TMPDIR, which differs between shells: every command must find the same locks.
    let root = PathBuf::from(format!("/tmp/loadline-{user}"));
    DirBuilder::new().recursive(true).mode(0o700).create(&root).map_err(at(&root))?;
    let found = fs::symlink_metadata(&root).map_err(at(&root))?;
    if !found.is_dir() || found.uid() != user || found.mode() & 0o022 != 0 {
        return Err(at(&root)(io::Error::other("someone else can write to it")));
    }
    let directory = root.join(project);
    fs::create_dir_all(&directory).map_err(at(&directory))?;
    Ok(directory)
}

/// The sole right to a directory of state. Clones share it.
#[derive(Debug, Clone)]
pub struct Claim {
    pub(crate) directory: PathBuf,
    _lock: Arc<File>,
}

impl Claim {
    /// Claims a Compose project, of which a machine can run only one copy. A matrix keeps it between its runs.
    pub fn project(project: &str) -> Result<Self, StackError> {
        Self::directory(project_directory(project)?)?.ok_or_else(|| StackError::Busy(project.to_owned()))
    }

    /// `None` while another process holds it.
    pub(crate) fn directory(directory: PathBuf) -> Result<Option<Self>, StackError> {
        let lock = File::open(&directory).map_err(at(&directory))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Self { directory, _lock: Arc::new(lock) })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(at(&directory)(cause)),
        }
    }
}
