//! Who is whose child, for the cost of one directory listing: only new processes are opened.

use std::{collections::HashMap, fs, io, os::unix::fs::DirEntryExt, path::Path};

use super::stat;

#[derive(Debug, Default)]
pub(crate) struct ProcessTable {
    /// A process id that is used again gets a new inode in /proc.
    inodes: HashMap<u32, u64>,
    /// The processes that are new in the last refresh, by parent.
    newborn: HashMap<u32, Vec<u32>>,
}

impl ProcessTable {
    pub fn refresh(&mut self) -> io::Result<()> {
        let inodes: HashMap<_, _> = numbered_entries("/proc")?.collect();
        self.newborn.clear();
        for (&pid, inode) in &inodes {
            if self.inodes.get(&pid) != Some(inode)
                && let Some(stat) = stat(pid)
            {
                self.newborn.entry(stat.ppid as u32).or_default().push(pid);
            }
        }
        self.inodes = inodes;
        Ok(())
    }

    /// Includes every child that the refresh before did not know, and now and then one that it did.
    pub fn new_children(&self, parent: u32) -> &[u32] {
        self.newborn.get(&parent).map_or(&[], Vec::as_slice)
    }
}

/// The number and inode of each process or thread in a directory of /proc.
pub(crate) fn numbered_entries(directory: impl AsRef<Path>) -> io::Result<impl Iterator<Item = (u32, u64)>> {
    Ok(fs::read_dir(directory)?
        .flatten()
        .filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.ino()))))
}
