//! The last fencing token of a lone replica, kept so that the next one is higher.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use shardbridge_core::ports::settings::StoreLocation;

use crate::base::data_dir::{read_record, write_record};

const FILE: &str = "token.json";
const FORMAT_VERSION: u32 = 1;
/// Tokens travel as signed integers.
const TOKEN_MAX: u64 = 1 << 62;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    token: u64,
}

pub(crate) struct TokenFile {
    /// None for a store in memory.
    directory: Option<PathBuf>,
    last: u64,
}

impl TokenFile {
    pub fn new(location: &StoreLocation, data_dir: &Path) -> Self {
        let directory = match location {
            StoreLocation::DataDir => Some(data_dir.to_owned()),
            StoreLocation::Directory(path) => Some(path.clone()),
            StoreLocation::Memory | StoreLocation::Database(_) => None,
        };
        Self { directory, last: 0 }
    }

    /// A token of at least `floor`, above all earlier ones, and synced.
    pub fn reserve(&mut self, floor: u64) -> anyhow::Result<u64> {
        let mut token = floor.max(self.last + 1);
        if let Some(directory) = &self.directory {
            let file = directory.join(FILE);
            token = token.max(read(&file)? + 1);
            let version = FORMAT_VERSION;
            fs::create_dir_all(directory)
                .and_then(|()| write_record(&file, &Record { version, token }))
                .with_context(|| format!("cannot write the fencing token to {}", file.display()))?;
        }
        self.last = token;
        Ok(token)
    }
}

fn read(file: &Path) -> anyhow::Result<u64> {
    let name = file.display();
    let bytes = match read_record(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(0),
        read => read.with_context(|| format!("cannot read {name}"))?,
    };
    match serde_json::from_slice(&bytes) {
        Ok(Record {
            version: FORMAT_VERSION,
            token: token @ ..TOKEN_MAX,
        }) => Ok(token),
        _ => bail!(
            "{name} is damaged or from a newer Shardbridge; \
             restore it, or remove it to take the next fencing token from the clock"
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_rise_across_restarts_though_the_clock_goes_back() {
        let scratch = tempfile::tempdir().unwrap();
        let location = StoreLocation::Directory(scratch.path().join("not/yet"));
        let reserve = |floor| TokenFile::new(&location, scratch.path()).reserve(floor);
        let tokens = [50, 10, 90].map(|floor| reserve(floor).unwrap());
        assert_eq!(tokens, [50, 51, 90]);
    }

    #[test]
    fn version_1_is_read_and_anything_else_is_left_alone() {
        let scratch = tempfile::tempdir().unwrap();
        let file = scratch.path().join(FILE);
        let reserve = || TokenFile::new(&StoreLocation::DataDir, scratch.path()).reserve(1);
        fs::write(&file, include_str!("../../../tests/fixtures/token-v1.json")).unwrap();
        assert_eq!(reserve().unwrap(), 9_000_000_000_001);

        let too_high = r#"{"version":1,"token":18446744073709551615}"#;
        for text in ["", r#"{"version":2,"token":1}"#, too_high] {
            fs::write(&file, text).unwrap();
            let error = reserve().unwrap_err().to_string();
            assert!(error.contains("token.json is damaged or from a newer"));
            assert_eq!(fs::read_to_string(&file).unwrap(), text);
        }
    }
}
