//! Scratch directories.

use std::path::{Path, PathBuf};

/// A directory that is removed, with its contents, on drop.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    /// Creates an empty directory.
    pub fn create() -> Self {
        Self(
            tempfile::TempDir::with_prefix("shardbridge-test-")
                .expect("create a scratch directory"),
        )
    }

    /// The directory's absolute path.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Creates or replaces a file in the directory, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        std::fs::write(&path, contents).expect("write a scratch file");
        path
    }
}
