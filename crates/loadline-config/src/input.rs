//! Reads the files that flags and plans name, each up to a stated size.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use bytes::Bytes;

/// The largest request body, certificate or header file.
pub const BODY_LIMIT_MIB: u64 = 256;

pub fn read(path: &Path, limit_mib: u64) -> Result<Bytes, String> {
    let unreadable = |error| format!("cannot read `{}`: {error}", path.display());
    let file = File::open(path).map_err(unreadable)?;
    let size = file.metadata().map_err(unreadable)?.len();
    read_stream(file, size, &format!("`{}`", path.display()), limit_mib).map(Bytes::from)
}

pub fn read_standard_input(limit_mib: u64) -> Result<Bytes, String> {
    read_stream(io::stdin(), 0, "standard input", limit_mib).map(Bytes::from)
}

/// `size` is what the source claims to hold. A pipe claims nothing, so the limit is also kept while reading.
pub fn read_stream(source: impl Read, size: u64, name: &str, limit_mib: u64) -> Result<Vec<u8>, String> {
    let limit = limit_mib << 20;
    let too_large = || format!("{name} is larger than the limit of {limit_mib} MiB");
    if size > limit {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(size as usize + 1);
    source.take(limit + 1).read_to_end(&mut bytes).map_err(|error| format!("cannot read {name}: {error}"))?;
    if bytes.len() as u64 > limit { Err(too_large()) } else { Ok(bytes) }
}

pub fn read_pem(path: &Path) -> Result<Vec<u8>, String> {
    let pem = read(path, BODY_LIMIT_MIB)?;
    match memchr::memmem::find(&pem, b"-----BEGIN ") {
        Some(_) => Ok(pem.into()),
        None => Err(format!("`{}` is not PEM; convert it, for example with `openssl x509`", path.display())),
    }
}

/// UTF-8, or UTF-16 with a byte order mark.
pub fn read_text(path: &Path, limit_mib: u64) -> Result<String, String> {
    match encoding_rs::UTF_8.decode(&read(path, limit_mib)?) {
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(format!("`{}` is not UTF-8 text; save it as UTF-8", path.display())),
    }
}

/// The paths in a directory.
pub fn list(directory: &Path) -> Result<Vec<PathBuf>, String> {
    fs::read_dir(directory)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .map_err(|error| error.to_string())
}
