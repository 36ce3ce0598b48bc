//! The bridges file on disk.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, anyhow};
use shardbridge_core::bridges::BridgesFile;
use shardbridge_core::plan::BridgesPlan;

use crate::base::config_file;

/// Reads the file. One that does not exist is empty.
pub(crate) fn read(path: &Path) -> anyhow::Result<BridgesFile> {
    let name = path.display();
    let bytes = match config_file::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        read => read.with_context(|| format!("cannot read {name}"))?,
    };
    BridgesFile::parse(&bytes).map_err(|errors| {
        let lines: Vec<_> = errors
            .iter()
            .map(|error| format!("{name}:{}: {}", error.line, error.message))
            .collect();
        anyhow!(lines.join("\n"))
    })
}

/// Whether the file is no longer the one that `planned` was compiled from.
pub(crate) fn has_changed(planned: &BridgesPlan) -> bool {
    !read(&planned.path).is_ok_and(|file| file.to_bytes() == planned.file.to_bytes())
}

/// Replaces the file atomically and durably. Its mode stays, and so does a symbolic link to it.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    let replace = || -> io::Result<()> {
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let directory = path.parent().unwrap_or(&path);
        let mut draft = tempfile::NamedTempFile::new_in(directory)?;
        if let Ok(old) = fs::metadata(&path) {
            draft.as_file().set_permissions(old.permissions())?;
        }
        draft.write_all(bytes)?;
        draft.as_file().sync_all()?;
        draft.persist(&path)?;
        File::open(directory)?.sync_all()
    };
    replace().with_context(|| {
        format!(
            "cannot write {}, for which its directory must be writable",
            path.display()
        )
    })
}
