//! What the commands that need a running router have in common.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use shardbridge_core::ports::settings::Settings;
use shardbridge_core::syntax::closest;

use crate::base::config_file;
use crate::base::failure::Usage;
use crate::control::{Access, Request};
use crate::observe::status::Status;

const LISTED_MAX: usize = 20;

/// Names a running router.
#[derive(Args)]
pub(super) struct Remote {
    /// The config file; --data-dir alone will do
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Remote {
    pub fn locate(&self, data_dir: Option<&Path>) -> Result<Settings, Usage> {
        config_file::locate_router(self.config.as_deref(), data_dir)
    }
}

pub(super) fn status(router: Access<'_>) -> anyhow::Result<Status> {
    let mut answer = Vec::new();
    router.ask(&Request::Status, &mut answer)?;
    parse_status(&answer)
}

pub(super) fn parse_status(answer: &[u8]) -> anyhow::Result<Status> {
    serde_json::from_slice(answer)
        .context("cannot read the router's status; use the router's own binary")
}

/// The id of the route that is `wanted`, or of the only one. The router's routes count, not the file's.
pub(super) fn choose_route(status: &Status, wanted: Option<&str>) -> Result<String, Usage> {
    let ids = status.routes.iter().map(|route| route.id.as_str());
    let ids: Vec<_> = ids.filter(|id| !id.is_empty()).collect();
    let mut listed = ids[..ids.len().min(LISTED_MAX)].join(", ");
    if ids.len() > LISTED_MAX {
        listed.push_str(", ...");
    }
    Err(Usage(match (wanted, &ids[..]) {
        (_, []) => "the router has no route".to_owned(),
        (None, [only]) => return Ok((*only).to_owned()),
        (None, _) => format!("choose a route with `--route ID`: {listed}"),
        (Some(id), _) if ids.contains(&id) => return Ok(id.to_owned()),
        (Some(id), _) => match closest(id, ids.iter().copied()) {
            Some(likely) => format!("there is no route {id:?}; did you mean {likely:?}?"),
            None => format!("there is no route {id:?}; name one of {listed}"),
        },
    }))
}
