//! A real file system that is soon full.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Process, Scratch};

/// A tmpfs in a mount namespace of its own, which ends when this is dropped.
pub struct SmallDisk {
    /// Keeps the namespace alive. Others reach the mount through its root.
    _holder: Process,
    _mount_point: Scratch,
    path: PathBuf,
}

impl SmallDisk {
    /// Mounts a disk of this size.
    #[track_caller]
    pub fn mount(mebibytes: usize) -> Self {
        let mount_point = Scratch::create();
        let script = r#"mount -t tmpfs -o "size=$0m" tmpfs "$1" && echo mounted >&2 && exec cat"#;
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]);
        command.arg(mebibytes.to_string()).arg(mount_point.path());
        let mut holder = Process::spawn("unshare", &mut command);
        holder.wait_for_log("mounted\n");
        let path = format!(
            "/proc/{}/root{}",
            holder.pid(),
            mount_point.path().display()
        );
        Self {
            _holder: holder,
            _mount_point: mount_point,
            path: path.into(),
        }
    }

    /// Its top directory.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Takes every free block, as another program might.
    #[track_caller]
    pub fn fill(&self) {
        let mut options = File::options();
        let mut file = (options.create(true).append(true).open(self.filler())).expect("a filler");
        let error = loop {
            if let Err(error) = file.write_all(&[1; 4096]) {
                break error;
            }
        };
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }

    /// Gives back what [`fill`](Self::fill) took.
    #[track_caller]
    pub fn unfill(&self) {
        fs::remove_file(self.filler()).expect("the disk was filled");
    }

    fn filler(&self) -> PathBuf {
        self.path.join("filler")
    }
}
