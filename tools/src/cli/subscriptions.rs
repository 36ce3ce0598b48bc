//! `shardbridge subscriptions`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::{Args, Subcommand};
use serde::Serialize;
use serde::de::DeserializeOwned;
use shardbridge_core::plan::Plan;
use shardbridge_core::ports::ledger::{Holdings, LedgerPage};
use shardbridge_core::ports::settings::{LeaseStore, Settings, StoreLocation};

use super::table::Table;
use crate::base::data_dir::DataDir;
use crate::base::failure::{Output, Usage};
use crate::base::{config_file, logging, text};
use crate::control::subscriptions::{Pages, Seed};
use crate::control::{Access, Request};

/// The filters in one request, whose size is bounded, and which JSON may double.
const BATCH_BYTES_MAX: usize = 16 << 10;

#[derive(Subcommand)]
pub(super) enum Subscriptions {
    /// List the filters of persistent and exclusive sessions, as recorded and as configured
    List(List),
    /// Record filters that a session already has at its broker, so that the router removes those it does not need
    Seed(SeedFilters),
}

#[derive(Args)]
pub(super) struct List {
    /// The config file
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,

    /// Print one JSON object for each filter
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub(super) struct SeedFilters {
    /// The config file
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,

    /// The session; needed for FILTER if the config has several that last
    #[arg(long, value_name = "ID")]
    session: Option<String>,

    /// What the session is subscribed to; the config's own filters by default
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
}

impl Subscriptions {
    pub fn execute(self, data_dir: Option<&Path>) -> anyhow::Result<()> {
        match self {
            Self::List(list) => list.execute(data_dir),
            Self::Seed(seed) => seed.execute(data_dir),
        }
    }
}

#[derive(Serialize)]
struct Row<'a> {
    session: &'a str,
    client_id: &'a str,
    filter: &'a str,
    state: &'static str,
    store: &'static str,
}

impl List {
    fn execute(self, data_dir: Option<&Path>) -> anyhow::Result<()> {
        let plan = config_file::load(&self.config, data_dir)?.plan;
        let access = Access::open(&plan.settings, "subscriptions list")?;
        let pages: Pages = ask(access, &Request::Subscriptions)?;
        let holdings = holdings(&plan);
        let rows = compare(&pages, &holdings, &plan.settings);
        if rows.is_empty() {
            logging::print("No session has managed subscriptions.\n".into());
        }
        Ok(self.print(&rows).map_err(Output::from)?)
    }

    fn print(&self, rows: &[Row<'_>]) -> io::Result<()> {
        let mut out = io::stdout().lock();
        if self.json {
            return (rows.iter()).try_for_each(|row| writeln!(out, "{}", serde_json::json!(row)));
        }
        let mut table = Table::new(out, ["SESSION", "CLIENT ID", "FILTER", "STATE", "STORE"]);
        for row in rows {
            table.row([row.session, row.client_id, row.filter, row.state, row.store])?;
        }
        table.finish()
    }
}

/// A row for each filter that is recorded, configured or both.
fn compare<'a>(pages: &'a Pages, holdings: &'a [Holdings], settings: &Settings) -> Vec<Row<'a>> {
    let mut states = BTreeMap::new();
    let mut configured = BTreeSet::new();
    for held in holdings {
        let is_shared = is_shared(held, settings);
        configured.insert((&held.key, is_shared));
        let entries = held.entries.iter();
        states.extend(entries.map(|filter| ((&held.key, is_shared, filter), "unrecorded")));
    }
    for (pages, is_shared) in [(&pages.embedded, false), (&pages.cluster, true)] {
        for LedgerPage { key, entries } in pages {
            let unwanted = if key.is_of_positions() {
                "position"
            } else if configured.contains(&(key, is_shared)) {
                "leftover"
            } else {
                "orphaned"
            };
            for filter in entries {
                (states.entry((key, is_shared, filter)))
                    .and_modify(|state| *state = "current")
                    .or_insert(unwanted);
            }
        }
    }
    (states.into_iter())
        .map(|((key, is_shared, filter), state)| Row {
            session: &key.session,
            client_id: &key.identity,
            filter,
            state,
            store: if is_shared {
                settings.lease.name()
            } else {
                "embedded"
            },
        })
        .collect()
}

impl SeedFilters {
    fn execute(self, data_dir: Option<&Path>) -> anyhow::Result<()> {
        let plan = config_file::load(&self.config, data_dir)?.plan;
        for held in self.select(holdings(&plan))? {
            let filters = match &self.filters[..] {
                [] => held.entries.clone(),
                filters => filters.iter().cloned().collect(),
            };
            for filter in &filters {
                (held.check_entry)(filter).map_err(|cause| {
                    Usage(format!(
                        "{:?} is no filter: {cause}",
                        text::excerpt(filter, 200)
                    ))
                })?;
            }
            let mut added = 0;
            for entries in batches(&filters) {
                added += seed(&plan.settings, &held, entries)?;
            }
            logging::print(format!(
                "Session {:?}: recorded {}, {} of them new.\n",
                held.key.session,
                text::counted(filters.len(), "filter"),
                text::grouped(added)
            ));
        }
        Ok(())
    }

    fn select(&self, mut holdings: Vec<Holdings>) -> Result<Vec<Holdings>, Usage> {
        let known = Vec::from_iter(
            holdings
                .iter()
                .map(|held| format!("{:?}", held.key.session)),
        );
        if let Some(session) = &self.session {
            holdings.retain(|held| held.key.session == *session);
        }
        if known.is_empty() {
            Err(Usage(
                "no route uses a persistent or exclusive MQTT session, so there is nothing to seed"
                    .into(),
            ))
        } else if holdings.is_empty() || (holdings.len() > 1 && !self.filters.is_empty()) {
            Err(Usage(format!(
                "name a session that has managed subscriptions with --session: {}",
                known.join(", ")
            )))
        } else {
            Ok(holdings)
        }
    }
}

fn batches(filters: &BTreeSet<String>) -> Vec<BTreeSet<String>> {
    let (mut batches, mut size_bytes) = (Vec::<BTreeSet<_>>::new(), BATCH_BYTES_MAX);
    for filter in filters {
        size_bytes += filter.len() + 3;
        match batches.last_mut().filter(|_| size_bytes <= BATCH_BYTES_MAX) {
            Some(batch) => batch.extend([filter.clone()]),
            None => {
                batches.push(BTreeSet::from([filter.clone()]));
                size_bytes = filter.len();
            }
        }
    }
    batches
}

fn seed(settings: &Settings, held: &Holdings, entries: BTreeSet<String>) -> anyhow::Result<u64> {
    const COMMAND: &str = "subscriptions seed";
    let is_volatile =
        settings.managed_subscriptions == StoreLocation::Memory && !is_shared(held, settings);
    let access = match Access::open(settings, COMMAND)? {
        Access::Files(..) if is_volatile => bail!(Usage(
            "`stores.managed_subscriptions` is a `memory` store; seed it while the router runs"
                .into()
        )),
        Access::Files(_, None) => {
            Access::Files(settings, Some(DataDir::claim(&settings.data_dir, COMMAND)?))
        }
        access => access,
    };
    let key = held.key.clone();
    let request = Request::Seed(Seed {
        page: LedgerPage { key, entries },
        is_exclusive: held.is_exclusive,
    });
    ask(access, &request)
}

fn holdings(plan: &Plan) -> Vec<Holdings> {
    let links = plan.links.iter();
    links.filter_map(|link| link.connector.holdings()).collect()
}

fn is_shared(held: &Holdings, settings: &Settings) -> bool {
    held.is_exclusive && matches!(settings.lease, LeaseStore::Shared(_))
}

fn ask<T: DeserializeOwned>(access: Access<'_>, request: &Request) -> anyhow::Result<T> {
    let mut answer = Vec::new();
    access.ask(request, &mut answer)?;
    serde_json::from_slice(&answer).context("cannot read the router's answer")
}
