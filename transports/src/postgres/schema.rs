//! The tables, which the first client creates, and what the server's settings mean for them.

use std::sync::Once;

use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error};

pub const FORMAT_VERSION: i32 = 1;

/// The tables of one store.
pub struct Schema {
    /// The one that has the format's version, and the query for that.
    marker: &'static str,
    version: &'static str,
    /// Begins a transaction that has the store to itself. A client that freezes in it is soon cut off.
    pub begin: &'static str,
    definition: &'static str,
}

/// The locks' numbers are "shardbri" in ASCII, and the two that follow.
macro_rules! schema {
    ($marker:literal, $lock:literal, $idle:literal, $($file:literal),+) => {
        Schema {
            marker: $marker,
            version: concat!("SELECT format_version FROM ", $marker),
            begin: concat!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on; SET LOCAL lock_timeout = '2s';",
                "SET LOCAL idle_in_transaction_session_timeout = '", $idle, "';",
                "SELECT pg_advisory_xact_lock(", $lock, ");"
            ),
            definition: concat!($(include_str!($file)),+),
        }
    };
}

pub static KEYS: Schema = schema!(
    "shardbridge_cluster",
    "8316003855879336553",
    "300ms",
    "sql/keys.sql"
);
pub static VOLUMES: Schema = schema!(
    "shardbridge_outbox",
    "8316003855879336554",
    "1s",
    "sql/volumes.sql",
    "sql/write.sql"
);
pub static LETTERS: Schema = schema!(
    "shardbridge_dlq",
    "8316003855879336555",
    "1s",
    "sql/letters.sql"
);

impl Schema {
    /// Creates the tables if they are missing, and gives their format's version.
    pub async fn prepare(&self, client: &Client) -> Result<i32, Error> {
        client.batch_execute(self.begin).await?;
        let absent = "SELECT to_regclass($1) IS NULL";
        if client
            .query_typed_one(absent, &[(&self.marker, Type::TEXT)])
            .await?
            .try_get(0)?
        {
            client.batch_execute(self.definition).await?;
        }
        let version = client.query_typed_one(self.version, &[]).await?.try_get(0);
        client.batch_execute("COMMIT").await?;
        version
    }
}

/// Warns, once, of a standby that could be promoted without the last commits.
pub async fn check_standby(client: &Client, host_count: usize) -> Result<(), Error> {
    static WARNING: Once = Once::new();
    let sql = "SELECT current_setting('synchronous_standby_names') = '' AND ($1 OR EXISTS (SELECT FROM pg_stat_replication))";
    if client
        .query_typed_one(sql, &[(&(host_count > 1), Type::BOOL)])
        .await?
        .try_get(0)?
    {
        WARNING.call_once(|| {
            tracing::warn!(
                "PostgreSQL waits for no standby, so promoting one can lose acknowledged messages; \
                 set `synchronous_standby_names` on every node"
            )
        });
    }
    Ok(())
}
