//! The API key.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anyhow::Context;
use shardbridge_core::ports::settings::{ApiKey, Settings};

/// It holds the key alone, so that scripts can read it with `cat`.
const FILE: &str = "admin_api_key";

/// `http.admin_api_key`, or else the key in the data directory, which is made on first use.
pub(super) fn configured_or_generated(settings: &Settings) -> anyhow::Result<ApiKey> {
    if let Some(key) = &settings.http.admin_api_key {
        return Ok(key.clone());
    }
    let file = settings.data_dir.join(FILE);
    let name = file.display();
    let text = match std::fs::read_to_string(&file) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            generate(&settings.data_dir).with_context(|| format!("cannot write {name}"))?
        }
        read => read.with_context(|| format!("cannot read {name}"))?,
    };
    tracing::info!("the admin API's key is in {name}");
    ApiKey::new(&text).with_context(|| format!("{name} holds no key; remove it to get a new one"))
}

fn generate(directory: &Path) -> io::Result<String> {
    let mut random = [0; 16];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
    let key = format!("{:032x}", u128::from_ne_bytes(random));
    // A temporary file is readable by its owner alone.
    let mut draft = tempfile::NamedTempFile::new_in(directory)?;
    writeln!(draft, "{key}")?;
    draft.as_file().sync_all()?;
    draft.persist(directory.join(FILE))?;
    File::open(directory)?.sync_all()?;
    Ok(key)
}
