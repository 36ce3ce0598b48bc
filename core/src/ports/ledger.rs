//! The ledger: what links have set up at brokers that cannot be asked for it, such as subscriptions.
//!
//! An entry is recorded before it is set up, and forgotten after it is removed. So after a crash
//! the ledger may list what the broker lacks, but never the reverse.

use std::collections::BTreeSet;
use std::task::Waker;

use serde::{Deserialize, Serialize};

/// The version of [`LedgerPage`] as it is stored.
const FORMAT: u64 = 1;
const POSITIONS: &str = "positions of receiver ";

/// Whose entries they are.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LedgerKey {
    /// The id of the session in the config.
    pub session: String,
    /// What the broker knows the session by.
    pub identity: String,
}

impl LedgerKey {
    /// The key of a receiver's positions in logs that their broker keeps none for.
    pub fn of_positions(session: &str, receiver: &str) -> Self {
        Self {
            session: session.into(),
            identity: format!("{POSITIONS}{receiver}"),
        }
    }

    /// Whether its entries are positions, and not something that was set up at a broker.
    pub fn is_of_positions(&self) -> bool {
        self.identity.starts_with(POSITIONS)
    }

    /// The key as one name, which no other key has.
    pub fn name(&self) -> String {
        let escape = |part: &str| part.replace('%', "%25").replace('/', "%2F");
        format!("{}/{}", escape(&self.session), escape(&self.identity))
    }
}

/// What the config has a link keep at its broker.
#[derive(Clone, Debug)]
pub struct Holdings {
    /// Where it is recorded.
    pub key: LedgerKey,
    /// Whether the session moves between replicas, so that all must see its entries.
    pub is_exclusive: bool,
    /// The entries.
    pub entries: BTreeSet<String>,
    /// Refuses text that cannot be an entry, with the cause.
    pub check_entry: fn(&str) -> Result<(), &'static str>,
}

/// Opens accounts. No call blocks, here or on an [`Account`].
pub trait Ledger: Send + Sync {
    /// Opens the account of a link. `waker` is woken when it has news.
    fn open(&self, key: &LedgerKey, is_exclusive: bool, waker: Waker) -> Box<dyn Account>;
}

/// One link's entries. Call [`want`](Self::want), set nothing up before [`poll`](Self::poll) gives
/// [`Standing::Recorded`], and [`forget`](Self::forget) each leftover once it is removed.
pub trait Account: Send {
    /// Records `entries`, which replace those wanted before. News of those is discarded.
    fn want(&mut self, entries: BTreeSet<String>);

    /// Strikes out a leftover. If that is lost, the entry is reported as a leftover again.
    fn forget(&mut self, entry: &str);

    /// Whether an earlier link had recorded entries. It is known once what is wanted is recorded.
    fn was_in_use(&self) -> bool {
        false
    }

    /// The news since the last call. It takes no lock when there is none.
    fn poll(&mut self) -> Option<Standing>;
}

/// The news of an [`Account`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    /// All that is wanted is recorded. It comes again when the leftovers change.
    Recorded {
        /// The entries that are recorded and not wanted.
        leftovers: BTreeSet<String>,
    },
    /// What is wanted is not recorded yet, for this reason. The ledger keeps trying.
    Failing(String),
}

/// The entries under one key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LedgerPage {
    /// Whose they are.
    #[serde(flatten)]
    pub key: LedgerKey,
    /// The entries.
    pub entries: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u64,
    #[serde(flatten)]
    rest: T,
}

impl LedgerPage {
    /// The page as every store keeps it: a JSON object.
    pub fn encode(&self) -> Vec<u8> {
        let stored = Stored {
            format: FORMAT,
            rest: self,
        };
        serde_json::to_vec(&stored).expect("text and numbers are always JSON")
    }

    /// Reads a stored page. The error says what is wrong with it.
    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        let damaged = |error| format!("it is no page of the ledger: {error}");
        let Stored::<serde_json::Value> { format, rest } =
            serde_json::from_slice(bytes).map_err(damaged)?;
        if format != FORMAT {
            return Err(format!(
                "it has format {format}, and this release reads format {FORMAT}"
            ));
        }
        serde_json::from_value(rest).map_err(damaged)
    }
}
