//! The router that a command means when it names none.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use shardbridge_core::ports::settings::Settings;
use tempfile::TempDir;

use super::failure::Usage;
use super::{logging, socket, text};

const DEMO_PREFIX: &str = "shardbridge-demo-";
const DEMO_DATA: &str = "data";

/// A data directory that [`running_router`] finds, in a temporary one.
pub(crate) fn demo_directory() -> std::io::Result<(TempDir, PathBuf)> {
    let temporary = TempDir::with_prefix(DEMO_PREFIX)?;
    let data_dir = temporary.path().join(DEMO_DATA);
    Ok((temporary, data_dir))
}

/// The default data directory, if a router runs on it. Where there is none, that of this user's one running demo.
pub(crate) fn running_router() -> Result<PathBuf, Usage> {
    let unclear = || Usage("say which router is meant, with -c FILE or --data-dir DIR".into());
    let here = Settings::default().data_dir;
    if here.exists() {
        return is_served(&here).then_some(here).ok_or_else(unclear);
    }
    let user = rustix::process::geteuid().as_raw();
    let demos = (fs::read_dir(std::env::temp_dir())
        .into_iter()
        .flatten()
        .flatten())
    .filter(|entry| entry.file_name().to_string_lossy().starts_with(DEMO_PREFIX))
    .filter(|entry| {
        entry
            .metadata()
            .is_ok_and(|metadata| metadata.uid() == user)
    })
    .map(|entry| entry.path().join(DEMO_DATA));
    let [demo] = &Vec::from_iter(demos.filter(|directory| is_served(directory)))[..] else {
        return Err(unclear());
    };
    logging::print(format!(
        "Asking the demo in {}.\n",
        text::escape(&demo.to_string_lossy())
    ));
    Ok(demo.clone())
}

fn is_served(data_dir: &Path) -> bool {
    socket::connect(data_dir, std::time::Duration::from_secs(1)).is_ok()
}
