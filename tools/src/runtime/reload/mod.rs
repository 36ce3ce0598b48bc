//! Changing the config of a running router: validated whole, and then swapped in one step.

pub(crate) mod bridges_file;
mod outcome;
mod retirement;
mod rotation;
mod settings;
mod settling;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

use anyhow::Context;
use crossbeam_channel::{Receiver, Sender};
use serde::{Deserialize, Serialize};
use shardbridge_core::bridges::{Bridge, BridgesFile};
use shardbridge_core::compile::{Inputs, Loaded};
use shardbridge_core::plan::Plan;
use shardbridge_core::syntax::Severity;
use shardbridge_shards::{EngineError, EngineHandle};

pub(crate) use self::outcome::{Refused, Reloaded};
pub(crate) use self::retirement::Retirer;
pub(crate) use self::rotation::Rotation;
use self::settling::Settling;
use super::coordination::Coordination;
use super::notify;
use crate::base::config_file::{self, Origin};
use crate::base::{failure, lock};
use crate::observe::status::CurrentPlan;

impl Origin {
    /// What the file says now. `expected` is the one that the asker has in mind.
    fn read(&self, expected: Option<FileId>) -> Result<Vec<u8>, Refused> {
        let name = self.file.display();
        let unreadable = |error| Refused::for_one(format!("cannot read {name}: {error}"));
        let metadata = fs::metadata(&self.file).map_err(unreadable)?;
        // A pipe has been read to its end, or would block.
        if !metadata.is_file() {
            return Err(Refused::for_one(format!(
                "{name} is no regular file, so it cannot be read again; restart the router"
            )));
        }
        if expected.is_some_and(|expected| expected != FileId::of(&metadata)) {
            return Err(Refused::for_one(format!(
                "the router was started from another file, {name}; make the change there"
            )));
        }
        config_file::read(&self.file).map_err(unreadable)
    }
}

/// Tells a file from others, by whichever path it is reached.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    pub fn of(metadata: &fs::Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
        }
    }
}

/// Applies changes, one at a time.
pub(crate) struct Reloader {
    engine: EngineHandle,
    /// Weak, so that the router decides when its lease ends.
    coordination: Weak<Mutex<Coordination>>,
    /// Locked throughout a change. `None` for a router that has no config file.
    origin: Mutex<Option<Origin>>,
    plan: CurrentPlan,
    /// Wakes the [`Retirer`].
    retirement_bell: (Sender<()>, Receiver<()>),
}

impl Reloader {
    pub fn new(
        engine: EngineHandle,
        coordination: &Arc<Mutex<Coordination>>,
        plan: Plan,
        origin: Option<Origin>,
    ) -> Self {
        Self {
            engine,
            coordination: Arc::downgrade(coordination),
            origin: Mutex::new(origin),
            retirement_bell: crossbeam_channel::bounded(1),
            plan: Arc::new(Mutex::new(Arc::new(plan))),
        }
    }

    /// For those who read the plan, and change nothing.
    pub fn current_plan(&self) -> CurrentPlan {
        self.plan.clone()
    }

    /// The plan in effect.
    pub fn plan(&self) -> Arc<Plan> {
        lock(&self.plan).clone()
    }

    /// Reads the config and the bridges file again, and logs the result. On an error, which is
    /// [`Refused`] if the files are at fault, the old config runs on. `is_impatient` ends the wait
    /// for the changed links.
    pub fn reload(
        &self,
        expected: Option<FileId>,
        is_impatient: &dyn Fn() -> bool,
    ) -> anyhow::Result<Reloaded> {
        notify::reloading(|| {
            let settling = self.change(|origin| {
                tracing::info!("reloading {}", origin.file.display());
                let bytes = origin.read(expected)?;
                let (plan, remarks) =
                    self.compile(origin, Some(&bytes), &config_file::read, |_| true)?;
                let settling = self.apply(plan, remarks)?;
                origin.bytes = bytes;
                Ok(settling)
            });
            let result = settling.map(|settling| settling.wait(&self.engine, is_impatient));
            outcome::log(&result);
            result
        })
    }

    /// Edits the bridges file as it is on disk, and applies it to the config that is running.
    pub fn edit_bridges<T>(
        &self,
        edit: impl FnOnce(&mut BridgesFile) -> anyhow::Result<T>,
    ) -> anyhow::Result<(T, Reloaded)> {
        let (answer, settling) = self.change(|origin| {
            let running = self.plan();
            let path = &running
                .bridges
                .as_ref()
                .context("the config has no `bridges` section; add one, and reload")?
                .path;
            let mut file = bridges_file::read(path)?;
            let answer = edit(&mut file)?;
            let bytes = file.to_bytes();
            let (plan, remarks) = self.compile(origin, None, &|_| Ok(bytes.clone()), |_| true)?;
            // Durable first: a bridge that has copied a message must still be there after a crash.
            bridges_file::write(path, &bytes)?;
            Ok((answer, self.apply(plan, remarks)?))
        })?;
        Ok((answer, settling.wait(&self.engine, &|| false)))
    }

    fn change<T>(&self, work: impl FnOnce(&mut Origin) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let mut origin = lock(&self.origin);
        let origin = (origin.as_mut()).context("this router was not started from a config file")?;
        let before = self.plan();
        let answer = work(origin)?;
        self.cut_off(origin, &before)
            .context("the change is in effect, but a deleted bridge may still copy messages")?;
        Ok(answer)
    }

    /// Without the `fresh` text of the file, it compiles the config that is running, with what that included.
    /// Bridges that the new config lacks retire, if `may_retire` says so and it can still hold them.
    fn compile(
        &self,
        origin: &Origin,
        fresh: Option<&[u8]>,
        read: &dyn Fn(&Path) -> std::io::Result<Vec<u8>>,
        may_retire: impl Fn(&Bridge) -> bool,
    ) -> anyhow::Result<(Plan, Vec<String>)> {
        let running = self.plan();
        let bytes = fresh.unwrap_or(&origin.bytes);
        let included = fresh.is_none().then_some(&running.included[..]);
        let known = running.bridges.iter().flat_map(|bridges| {
            bridges
                .file
                .bridges()
                .map(|(_, bridge)| bridge)
                .chain(&bridges.retiring)
        });
        let retiring: Vec<_> = known.filter(|bridge| may_retire(bridge)).cloned().collect();
        let evaluate = |retiring| {
            config_file::evaluate(
                &origin.file,
                bytes,
                &config_file::built_in(),
                Inputs {
                    read,
                    retiring,
                    included,
                },
            )
        };
        let Loaded { plan, diagnostics } = match evaluate(&retiring) {
            Loaded { plan: None, .. } if !retiring.is_empty() => evaluate(&[]),
            loaded => loaded,
        };
        let Some(mut plan) = plan else {
            let errors = diagnostics
                .iter()
                .filter(|diagnostic| diagnostic.severity == Severity::Error);
            return Err(Refused(errors.map(ToString::to_string).collect()).into());
        };
        let fixed = settings::changed(&origin.settings, &plan.settings);
        if bytes == origin.bytes && plan.included == running.included {
            // Only a file has changed, and the other secrets must not wait for the restart.
            for key in fixed {
                tracing::warn!("{key} keeps its old value until the router is restarted");
            }
        } else if !fixed.is_empty() {
            let problem = |key| {
                format!(
                    "a change of {key} needs a restart; restart the router, or undo that change"
                )
            };
            return Err(Refused(fixed.into_iter().map(problem).collect()).into());
        }
        plan.settings = settings::with_keys_of(&running.settings, &plan.settings);
        Ok((plan, diagnostics.iter().map(ToString::to_string).collect()))
    }

    fn apply(&self, plan: Plan, remarks: Vec<String>) -> anyhow::Result<Settling> {
        let plan = Arc::new(plan);
        let mut settling = Settling::begin(plan.clone(), remarks);
        settling.changes = self.engine.reload(&plan).map_err(|error| match error {
            EngineError::NeedsRestart(_) => Refused::for_one(error.to_string()).into(),
            error => anyhow::Error::from(error),
        })?;
        *lock(&self.plan) = plan;
        if let Some(coordination) = self.coordination.upgrade()
            && let Err(error) = lock(&coordination).refresh(&self.engine)
        {
            settling.ungranted = Some(failure::describe(&error));
        }
        Ok(settling)
    }
}
