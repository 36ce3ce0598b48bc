//! The files that a config takes values from, with `${file:PATH}`.

use std::fmt;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_128;

const BYTES_MAX: u64 = 1 << 20;

/// A file as it was when it was read. Two are equal if they gave the same value.
#[derive(Clone, PartialEq, Eq)]
pub struct ValueFile {
    path: PathBuf,
    /// `None` if it could not be read.
    digest: Option<u128>,
}

impl ValueFile {
    /// The file, and its text without a byte order mark and the white space at its end.
    pub(crate) fn read(path: PathBuf) -> (Self, io::Result<String>) {
        let text = text_of(&path);
        let digest = text.as_ref().ok().map(|text| xxh3_128(text.as_bytes()));
        (Self { path, digest }, text)
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The same file as it is now.
    #[must_use]
    pub fn read_again(&self) -> Self {
        Self::read(self.path.clone()).0
    }
}

/// The hash of a short secret would give it away.
impl fmt::Debug for ValueFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(formatter)
    }
}

fn text_of(path: &Path) -> io::Result<String> {
    let metadata = std::fs::metadata(path)?;
    // A pipe or a device could block, or never end.
    if !metadata.is_file() || metadata.len() > BYTES_MAX {
        return Err(io::Error::new(
            ErrorKind::InvalidInput,
            "it is no regular file of up to 1 MiB",
        ));
    }
    let text = std::fs::read_to_string(path)?;
    Ok(text.trim_start_matches('\u{feff}').trim_end().into())
}
