//! `shardbridge pause` and `shardbridge resume`.

use std::io::{self, Write};
use std::path::Path;

use clap::Args;

use super::remote::{self, Remote};
use crate::base::failure::Output;
use crate::control::{Access, Request};
use crate::observe::status::RouteState;

#[derive(Args)]
pub(super) struct Pause {
    #[command(flatten)]
    remote: Remote,

    /// The route, where the router has several
    #[arg(long, value_name = "ID")]
    route: Option<String>,
}

impl Pause {
    pub fn execute(self, data_dir: Option<&Path>, is_paused: bool) -> anyhow::Result<()> {
        let settings = self.remote.locate(data_dir)?;
        let command = if is_paused { "pause" } else { "resume" };
        let status = remote::status(Access::open(&settings, command)?)?;
        let route = remote::choose_route(&status, self.route.as_deref())?;
        let was_paused =
            (status.routes.iter()).any(|each| each.id == route && each.state == RouteState::Paused);
        let news = match (was_paused, is_paused) {
            (false, true) => "is paused, until `shardbridge resume` or a restart",
            (true, true) => "was paused already",
            (true, false) => "has resumed",
            (false, false) => "was not paused",
        };
        let line = format!("route {route:?} {news}");
        let request = Request::SetPaused { route, is_paused };
        Access::open(&settings, command)?.ask(&request, &mut io::sink())?;
        Ok(writeln!(io::stdout(), "{line}").map_err(Output::from)?)
    }
}
