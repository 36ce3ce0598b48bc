//! `shardbridge top`.

mod frame;
mod screen;
mod watch;

use std::io::{self, IsTerminal, Write};
use std::num::NonZeroU64;
use std::path::Path;
use std::time::Duration;

use clap::Args;

use super::remote::Remote;
use crate::base::failure::Output;
use watch::Watch;

const INTERVAL_MIN: Duration = Duration::from_millis(100);

#[derive(Args)]
pub(super) struct Top {
    #[command(flatten)]
    remote: Remote,

    /// The time between frames, which rates are measured over
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = interval)]
    interval: Duration,

    /// Print this many plain frames, and end
    #[arg(long, value_name = "N")]
    count: Option<NonZeroU64>,
}

impl Top {
    pub fn execute(self, data_dir: Option<&Path>) -> anyhow::Result<()> {
        let mut watch = Watch::start(self.remote.locate(data_dir)?, self.interval)?;
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        if self.count.is_none() && io::stdout().is_terminal() && !is_dumb {
            return screen::show(watch);
        }
        for _ in 0..self.count.map_or(u64::MAX, NonZeroU64::get) {
            let lines = watch.next_frame().into_iter();
            let frame: String = lines.map(|line| line.text + "\n").collect();
            writeln!(io::stdout(), "{frame}").map_err(Output::from)?;
        }
        Ok(())
    }
}

/// A bare number is seconds, as in other programs of this name.
fn interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    (seconds.or_else(|| humantime::parse_duration(text).ok()))
        .filter(|interval| *interval >= INTERVAL_MIN)
        .ok_or("give a duration of 100ms or more, such as 2s")
}
