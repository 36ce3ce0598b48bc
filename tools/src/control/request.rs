//! What a command can ask, and the state that answers it.

#[cfg(feature = "http")]
use std::io::Write;
use std::sync::Arc;

use anyhow::{bail, ensure};
use serde::{Deserialize, Serialize};
use shardbridge_core::ports::settings::Settings;
use shardbridge_shards::Ledgers;
use shardbridge_shards::store::{DeadLetters, MemoryDisk};

use super::asker::Asker;
use super::bridges::{self, Edit};
use super::dlq::{self, DlqEdit, DlqList, DlqRedrive, Selection};
use super::flight::{Claims, Flight};
use super::running::Running;
use super::subscriptions::{self, Seed};
use super::tap::{Session, TapRequest};
use super::wire::Attachment;
use crate::observe::latency::Export;
use crate::observe::status::Health;
use crate::runtime::reload::{FileId, Refused};

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    #[serde(rename = "status")]
    Status,
    #[serde(rename = "health")]
    Health,
    #[serde(rename = "latency")]
    Latency(Export),
    #[serde(rename = "reload")]
    Reload { file: Option<FileId> },
    #[serde(rename = "dlq_list")]
    List(DlqList),
    #[serde(rename = "dlq_count")]
    Count(Selection),
    #[serde(rename = "dlq_delete")]
    Delete(Selection),
    #[serde(rename = "dlq_edit")]
    Edit(DlqEdit),
    #[serde(rename = "dlq_import")]
    Import(Attachment),
    #[serde(rename = "dlq_redrive")]
    Redrive(DlqRedrive),
    #[serde(rename = "subscriptions_list")]
    Subscriptions,
    #[serde(rename = "subscriptions_seed")]
    Seed(Seed),
    #[serde(rename = "bridges_list")]
    Bridges,
    #[serde(rename = "bridges_edit")]
    EditBridges(Edit),
    #[serde(rename = "tap")]
    Tap(TapRequest),
    #[serde(rename = "set_paused")]
    SetPaused { route: String, is_paused: bool },
}

impl Request {
    /// Whether its answer goes out at the pace of whoever reads the command's output.
    pub(super) fn is_stream(&self) -> bool {
        matches!(
            self,
            Self::List(_) | Self::Latency(_) | Self::Subscriptions | Self::Tap(_)
        )
    }

    /// Does the work, and writes the answer.
    pub(super) fn answer(&self, state: State<'_>, asker: &mut Asker<'_>) -> anyhow::Result<()> {
        match (self, state) {
            (Self::Status, State::Running(router, _)) => Ok(super::wire::send(
                &mut *asker.out,
                &router.reporter.status(),
            )?),
            (Self::Health, State::Running(router, _)) => {
                let (status, is_ready) = router.reporter.health();
                Ok(super::wire::send(
                    &mut *asker.out,
                    &Health {
                        status: status.readiness,
                        is_ready,
                    },
                )?)
            }
            (Self::Latency(export), State::Running(router, _)) => {
                Ok(asker.out.write_all(&export.render(&router.reporter)?)?)
            }
            (Self::Reload { file }, State::Running(router, _)) => {
                // A refusal is an answer, as a failure has room for only one line.
                let verdict = match router.reloader.reload(*file, asker.is_interrupted) {
                    Ok(reloaded) => Ok(reloaded),
                    Err(error) => Err(error.downcast::<Refused>()?),
                };
                Ok(super::wire::send(&mut *asker.out, &verdict)?)
            }
            (
                Self::Status | Self::Health | Self::Latency(_) | Self::Reload { .. },
                State::Stopped(settings),
            ) => {
                bail!(
                    "no router is running on the data directory {}; start it, or name the right one \
                     with --data-dir",
                    settings.data_dir.display()
                )
            }
            (Self::List(list), state) => list.answer(&*state.dead_letters()?, asker),
            (Self::Count(selection), state) => {
                dlq::count(selection, &*state.dead_letters()?, asker)
            }
            (Self::Delete(selection), state) => {
                let claims = state.claims();
                dlq::delete(selection, &*state.dead_letters()?, &claims, asker)
            }
            (Self::Edit(edit), state) => {
                let claims = state.claims();
                Ok(super::wire::send(
                    &mut *asker.out,
                    &edit.apply(&*state.dead_letters()?, &claims)?,
                )?)
            }
            (Self::Import(lines), State::Running(router, _)) => {
                dlq::import(lines, router.engine.dead_letters())
            }
            (Self::Import(lines), State::Stopped(settings)) => {
                dlq::import(lines, &DeadLetters::open(settings, 1)?)
            }
            (Self::Subscriptions, state) => subscriptions::list(&*state.ledger(false)?, asker.out),
            (Self::Seed(seed), state) => seed.answer(&*state.ledger(true)?, asker.out),
            (Self::Redrive(redrive), State::Running(router, unfinished)) => {
                redrive.answer(router, unfinished, asker)
            }
            (Self::Bridges, State::Running(router, _)) => {
                let entries = bridges::list(&router.reloader.plan())?;
                Ok(super::wire::send(&mut *asker.out, &entries)?)
            }
            (Self::EditBridges(edit), State::Running(router, _)) => {
                let edited = edit.apply(&router.reloader)?;
                Ok(super::wire::send(&mut *asker.out, &edited)?)
            }
            (Self::Tap(request), State::Running(router, _)) => {
                Session::open(router, request)?.stream(asker.out, asker.is_interrupted)
            }
            (Self::SetPaused { route, is_paused }, State::Running(router, _)) => {
                ensure!(
                    router.set_paused(route, *is_paused),
                    "there is no route {route:?}; `shardbridge status` lists them"
                );
                Ok(())
            }
            (
                Self::Redrive(_)
                | Self::Bridges
                | Self::EditBridges(_)
                | Self::Tap(_)
                | Self::SetPaused { .. },
                State::Stopped(_),
            ) => {
                bail!("the router has stopped; run the command again")
            }
        }
    }
}

/// A router's state, as the process that holds its data directory reaches it.
pub(super) enum State<'a> {
    /// With a place for what a redrive leaves in the engine, to be seen through after the answer.
    Running(&'a Running, &'a mut Option<Flight>),
    Stopped(&'a Settings),
}

impl State<'_> {
    fn claims(&self) -> Claims {
        match self {
            Self::Running(router, _) => router.claims.clone(),
            Self::Stopped(_) => Claims::default(),
        }
    }

    fn ledger(self, will_write: bool) -> anyhow::Result<Arc<Ledgers>> {
        match self {
            Self::Running(router, _) => Ok(Arc::clone(router.engine.ledger())),
            Self::Stopped(settings) => subscriptions::open(settings, will_write),
        }
    }

    /// The dead-letter queue, or an empty one if no router has created it.
    fn dead_letters(self) -> anyhow::Result<Arc<DeadLetters>> {
        let settings = match self {
            Self::Running(router, _) => return Ok(Arc::clone(router.engine.dead_letters())),
            Self::Stopped(settings) => settings,
        };
        let directory = settings.dlq.directory(&settings.data_dir, "dlq");
        // Opening would create it. Where its existence is in doubt, opening says why.
        let is_absent =
            directory.is_some_and(|directory| matches!(directory.try_exists(), Ok(false)));
        Ok(Arc::new(if is_absent {
            DeadLetters::open_on(Arc::new(MemoryDisk::default()), 0, 1)?
        } else {
            DeadLetters::open(settings, 1)?
        }))
    }
}

#[cfg(feature = "http")]
impl Running {
    /// Answers a request from within the router's process.
    pub fn ask(
        &self,
        request: &Request,
        out: &mut dyn Write,
        is_interrupted: &dyn Fn() -> bool,
    ) -> anyhow::Result<()> {
        let mut unfinished = None;
        let result = request.answer(
            State::Running(self, &mut unfinished),
            &mut Asker::new(out, is_interrupted),
        );
        if let Some(flight) = unfinished {
            let queue = self.engine.dead_letters().clone();
            std::thread::Builder::new()
                .name("redrive".into())
                .spawn(move || flight.see_through(&queue))?;
        }
        result
    }
}
