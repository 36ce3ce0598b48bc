//! C++ simdjson as a peer, compiled for this processor when a run asks for it.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::messages::Message;

/// The compiled peer.
pub struct Simdjson(TempDir);

impl Simdjson {
    /// `prefix` holds simdjson's `include` and `lib`.
    pub fn compile(prefix: &Path) -> Result<Self> {
        let prefix = std::path::absolute(prefix)?;
        ensure!(
            prefix.join("include/simdjson.h").exists(),
            "{0} has no include/simdjson.h; run `micromamba create -p {0} -c conda-forge simdjson`",
            prefix.display()
        );
        let directory = tempfile::tempdir()?;
        std::fs::write(
            directory.path().join("peer.cpp"),
            include_str!("simdjson.cpp"),
        )?;
        let status = Command::new("c++")
            .current_dir(&directory)
            .args("-std=c++17 -O3 -DNDEBUG -march=native peer.cpp -o peer -lsimdjson".split(' '))
            .env("CPLUS_INCLUDE_PATH", prefix.join("include"))
            .env("LIBRARY_PATH", prefix.join("lib"))
            .env("LD_RUN_PATH", prefix.join("lib"))
            .status()
            .context("cannot run `c++`; install a C++ compiler")?;
        ensure!(status.success(), "the simdjson peer does not compile");
        Ok(Self(directory))
    }

    /// Decides `batch`, which is all of one region, again and again. Gives the count and the nanoseconds.
    pub(super) fn run(&self, batch: &[Message], duration: Duration) -> Result<(u64, u64)> {
        let input = self.0.path().join("payloads");
        let payloads = Vec::from_iter(batch.iter().map(|message| message.envelope.payload()));
        std::fs::write(&input, payloads.join(&b'\n'))?;
        let output = Command::new(self.0.path().join("peer"))
            .args([duration.as_nanos().to_string(), batch[0].region.to_string()])
            .stdin(File::open(input)?)
            .output()?;
        ensure!(output.status.success(), "simdjson did not find the region");
        let (count, spent_ns) = (str::from_utf8(&output.stdout)?.split_once(' '))
            .context("the simdjson peer printed no figures")?;
        Ok((count.parse()?, spent_ns.parse()?))
    }
}
