//! Listing and editing EMS-style bridges, in a running router or in the file of a stopped one.

use std::io;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use serde::{Deserialize, Serialize};
use shardbridge_core::bridges::{Bridge, BridgesFile, Destination};
use shardbridge_core::compile::{Inputs, Loaded};
use shardbridge_core::plan::{BridgesPlan, Plan};
use shardbridge_core::syntax::Severity;

use crate::base::config_file;
use crate::base::data_dir::DataDir;
use crate::runtime::reload::{Reloader, bridges_file};

/// A bridge as it is sent. Its ends are `topic:NAME` or `queue:NAME`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Entry {
    source: String,
    target: String,
    #[serde(default)]
    selector: Option<String>,
    #[serde(default)]
    consume: bool,
}

impl From<&Bridge> for Entry {
    fn from(bridge: &Bridge) -> Self {
        Self {
            source: bridge.source.to_string(),
            target: bridge.target.to_string(),
            selector: bridge.selector.clone(),
            consume: bridge.consume,
        }
    }
}

impl Entry {
    /// Checks it as a line of the file would be checked, whoever has sent it.
    pub fn to_bridge(&self) -> anyhow::Result<Bridge> {
        let check = || {
            let source = Destination::parse(&self.source)?;
            let mut bridge = Bridge::new(source, Destination::parse(&self.target)?)?;
            bridge.set("selector", self.selector.as_deref().unwrap_or_default())?;
            bridge.consume = self.consume;
            Ok(bridge)
        };
        check().map_err(|cause: String| anyhow!(cause))
    }
}

/// A change of one bridge.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Edit {
    /// Also replaces the bridge with the same source and target.
    Create(Entry),
    Delete(Entry),
}

/// Why a bridge cannot be deleted.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct NoSuchBridge(String);

/// What an [`Edit`] did. It is on disk.
#[derive(Serialize, Deserialize)]
pub(crate) struct Edited {
    /// Whether the bridge was there before.
    pub existed: bool,
    /// Whether a router has applied it.
    pub is_applied: bool,
    /// The links that it needs and that are not up, each with the cause.
    pub down: Vec<String>,
    /// The config's warnings and notices.
    pub remarks: Vec<String>,
}

impl Edit {
    /// Changes a running router and its file.
    pub fn apply(&self, reloader: &Reloader) -> anyhow::Result<Edited> {
        let (existed, reloaded) = reloader.edit_bridges(|file| self.change(file))?;
        Ok(Edited {
            existed,
            is_applied: true,
            down: reloaded.down,
            remarks: reloaded.remarks,
        })
    }

    /// Changes the file of a stopped router, if `config` is then still valid.
    pub(super) fn save(&self, config: &Path, _held: &DataDir) -> anyhow::Result<Edited> {
        let (bare, _) = compile(config, &|_| Ok(Vec::new()))?;
        let path = &section(&bare)?.path;
        let mut file = bridges_file::read(path)?;
        let existed = self.change(&mut file)?;
        let bytes = file.to_bytes();
        let (_, remarks) = compile(config, &|_| Ok(bytes.clone()))?;
        bridges_file::write(path, &bytes)?;
        Ok(Edited {
            existed,
            is_applied: false,
            down: Vec::new(),
            remarks,
        })
    }

    fn change(&self, file: &mut BridgesFile) -> anyhow::Result<bool> {
        match self {
            Self::Create(entry) => Ok(file.upsert(entry.to_bridge()?).is_some()),
            Self::Delete(entry) => {
                let Bridge { source, target, .. } = entry.to_bridge()?;
                ensure!(
                    file.remove(&source, &target).is_some(),
                    NoSuchBridge(format!(
                        "there is no bridge from {source} to {target}; `show bridge {} {}` lists its targets",
                        source.kind().name(),
                        source.name()
                    ))
                );
                Ok(true)
            }
        }
    }
}

/// The bridges of a plan, in the order of their file.
pub(crate) fn list(plan: &Plan) -> anyhow::Result<Vec<Entry>> {
    let bridges = section(plan)?.file.bridges();
    Ok(bridges.map(|(_, bridge)| bridge.into()).collect())
}

fn section(plan: &Plan) -> anyhow::Result<&BridgesPlan> {
    (plan.bridges.as_ref()).context(
        "the config has no `bridges` section; add one, as in `bridges: {topics: {session_id: my-session}}`",
    )
}

/// The config as it is on disk, with the bridges that `read` gives; and its remarks.
pub(super) fn compile(
    config: &Path,
    read: &dyn Fn(&Path) -> io::Result<Vec<u8>>,
) -> anyhow::Result<(Plan, Vec<String>)> {
    let bytes =
        config_file::read(config).with_context(|| format!("cannot read {}", config.display()))?;
    let inputs = Inputs {
        read,
        retiring: &[],
        included: None,
    };
    let Loaded { plan, diagnostics } =
        config_file::evaluate(config, &bytes, &config_file::built_in(), inputs);
    let relevant = (diagnostics.iter())
        .filter(|diagnostic| plan.is_some() || diagnostic.severity == Severity::Error);
    let lines = Vec::from_iter(relevant.map(ToString::to_string));
    Ok((plan.with_context(|| lines.join("; "))?, lines))
}
