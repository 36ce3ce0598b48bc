//! A command's way to the bridges, whether or not a router runs.

use std::path::Path;

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;
use shardbridge_core::bridges::Bridge;
use shardbridge_core::ports::settings::Settings;

use super::bridges::{Edit, Edited, Entry, compile, list};
use super::{Access, Request, wire};
use crate::base::config_file;
use crate::base::data_dir::DataDir;

/// A command's way to the bridges. Each call finds out anew whether the router runs.
#[derive(Clone, Copy)]
pub(crate) struct Bridges<'a> {
    pub config: &'a Path,
    pub settings: &'a Settings,
}

impl Bridges<'_> {
    /// Those in effect, or those in the file if no router runs.
    pub fn list(self) -> anyhow::Result<Vec<Bridge>> {
        let entries = match Access::open(self.settings, COMMAND)? {
            Access::Files(..) => list(&compile(self.config, &config_file::read)?.0)?,
            router => ask(router, &Request::Bridges)?,
        };
        entries.iter().map(Entry::to_bridge).collect()
    }

    pub fn edit(self, edit: Edit) -> anyhow::Result<Edited> {
        DataDir::create(&self.settings.data_dir)?;
        match Access::open(self.settings, COMMAND)? {
            Access::Files(_, held) => edit.save(
                self.config,
                &held.context("the data directory was removed")?,
            ),
            router => ask(router, &Request::EditBridges(edit)),
        }
    }
}

fn ask<T: DeserializeOwned>(router: Access<'_>, request: &Request) -> anyhow::Result<T> {
    ensure!(
        serde_json::to_vec(request)?.len() as u64 + CALL_BYTES_MAX <= wire::LINE_BYTES_MAX,
        "the command exceeds the {} KiB that a running router takes; \
         write this bridge into the bridges file, and run `shardbridge reload`",
        wire::LINE_BYTES_MAX >> 10
    );
    let mut answer = Vec::new();
    router.ask(request, &mut answer)?;
    serde_json::from_slice(&answer).context("cannot read the router's answer")
}

const COMMAND: &str = "admin";

/// What a request's line holds besides the request.
const CALL_BYTES_MAX: u64 = 64;
