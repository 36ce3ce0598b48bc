//! `shardbridge admin`.

mod completion;
mod layouts;
mod pipe;
mod session;
mod terminal;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use clap::Args;

use crate::base::config_file;
use crate::control::bridge_editor::Bridges;
use session::Session;

const QUESTION: &str = "Are you sure (yes,no)? ";
const DECLINED: &str = "Bridge has not been deleted\n";

#[derive(Args)]
#[command(after_help = layouts::HELP)]
pub(super) struct Admin {
    /// The config file
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,

    /// Go on with a script after a command has failed; the exit status is still 1
    #[arg(long)]
    keep_going: bool,
}

impl Admin {
    pub fn execute(self, data_dir: Option<&Path>) -> anyhow::Result<()> {
        let config = config_file::load(&self.config, data_dir)?;
        let bridges = Bridges {
            config: &self.config,
            settings: &config.plan.settings,
        };
        let session = Session::new(bridges, config.remarks.iter().map(ToString::to_string));
        if io::stdin().is_terminal() {
            terminal::converse(session, bridges)
        } else {
            pipe::follow(session, self.keep_going)
        }
    }
}
