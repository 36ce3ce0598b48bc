//! `shardbridge completions`.

use std::io::{self, Write};

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::Arguments;
use crate::base::failure::Output;

#[derive(Args)]
pub(super) struct Completions {
    /// The shell to write the script for
    shell: Shell,
}

impl Completions {
    pub fn execute(self) -> anyhow::Result<()> {
        // The generator panics if a write fails, so it does not get stdout.
        let mut script = Vec::new();
        clap_complete::generate(
            self.shell,
            &mut Arguments::command(),
            "shardbridge",
            &mut script,
        );
        Ok(io::stdout().write_all(&script).map_err(Output::from)?)
    }
}
