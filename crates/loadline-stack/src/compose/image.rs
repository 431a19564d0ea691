//! An image of the running binary and its libraries, made `FROM scratch`, so that Compose works with no registry.

use std::{
    env, fs, io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
    process::Command,
};

use super::docker::docker;
use crate::StackError;

const REPOSITORY: &str = "loadline-local";
const DOCKERFILE: &str = "FROM scratch\nCOPY root/ /\nENTRYPOINT [\"/loadline\"]\n";

/// Whether the image is here, or can be pulled.
pub async fn obtain(name: &str) -> bool {
    is_here(name).await || docker(["pull", "--quiet", name]).run().await.is_ok()
}

async fn is_here(name: &str) -> bool {
    docker(["image", "inspect", "--format={{.Id}}", name]).run().await.is_ok()
}

/// Its name. It is made once for each build of the binary.
pub async fn of_this_binary() -> Result<String, StackError> {
    if !cfg!(target_os = "linux") {
        return Err(StackError::Image("it is not a Linux binary".to_owned()));
    }
    let failed = |error: io::Error| StackError::Image(error.to_string());
    let binary = env::current_exe().map_err(failed)?;
    let found = binary.metadata().map_err(failed)?;
    let name = format!("{REPOSITORY}:{:x}-{:x}-{:x}", found.mtime(), found.mtime_nsec(), found.len());
    if !is_here(&name).await {
        let context = tempfile::tempdir().map_err(failed)?;
        fill(context.path(), &binary).map_err(failed)?;
        let earlier = docker(["images", "--format={{.Repository}}:{{.Tag}}", REPOSITORY]).run().await?;
        docker(["build", "--quiet", "--force-rm", "--tag", &name]).with([context.path()]).run().await?;
        // Docker keeps any that is still in use.
        let _ = docker(["rmi"]).with(earlier.lines().filter(|earlier| *earlier != name)).run().await;
    }
    Ok(name)
}

fn fill(context: &Path, binary: &Path) -> io::Result<()> {
    let root = context.join("root");
    fs::create_dir_all(root.join("tmp"))?;
    fs::set_permissions(root.join("tmp"), fs::Permissions::from_mode(0o1777))?;
    fs::copy(binary, root.join("loadline"))?;
    // A static binary needs no library, and ldd lists none.
    let listing = Command::new("ldd").arg(binary).output()?.stdout;
    for library in String::from_utf8_lossy(&listing).split_whitespace().filter_map(|word| word.strip_prefix('/')) {
        let copy = root.join(library);
        fs::create_dir_all(copy.parent().unwrap_or(&root))?;
        fs::copy(Path::new("/").join(library), copy)?;
    }
    fs::write(context.join("Dockerfile"), DOCKERFILE)
}
