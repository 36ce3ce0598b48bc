//! Each request for keys and leases as SQL. The caller has begun a transaction that has them to itself, and commits it.

use std::time::Duration;

use shardbridge_core::ports::cluster::{
    Change, Condition, Entry, LeaseId, Reply, Request, Revision,
};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error, Row};

use super::session::number;

/// Ends the leases whose time is up, by the server's clock.
pub const EXPIRE: &str = "WITH ended AS (
        DELETE FROM shardbridge_leases WHERE renewed_at + ttl_ms * interval '1 millisecond' < clock_timestamp() RETURNING id)
    UPDATE shardbridge_cluster SET revision = revision + 1 WHERE EXISTS (SELECT FROM ended);";

pub async fn carry_out(client: &Client, request: &Request) -> Result<Reply, Error> {
    Ok(match request {
        Request::Grant { ttl } => {
            // Not counted up, as a standby that lags would give the same numbers again.
            let (id, ttl_ms) = (fastrand::i64(1..), ttl.as_millis() as i64 + 1);
            let sql = "INSERT INTO shardbridge_leases VALUES ($1, $2, clock_timestamp())";
            client
                .execute_typed(sql, &[(&id, Type::INT8), (&ttl_ms, Type::INT8)])
                .await?;
            Reply::Granted {
                lease: LeaseId(id),
                ttl: *ttl,
            }
        }
        Request::KeepAlive(lease) => {
            let sql = "UPDATE shardbridge_leases SET renewed_at = clock_timestamp() WHERE id = $1 RETURNING ttl_ms - 1";
            let ttl = time_of(client, sql, *lease).await?;
            ttl.map_or(Reply::LeaseGone, |ttl| Reply::Renewed { ttl })
        }
        Request::Inspect(lease) => {
            let age = age_of(client, *lease).await?;
            age.map_or(Reply::LeaseGone, |age| Reply::Aged { age })
        }
        Request::Revoke(LeaseId(id)) => {
            let sql = "DELETE FROM shardbridge_leases WHERE id = $1";
            if client.execute_typed(sql, &[(id, Type::INT8)]).await? > 0 {
                advance(client).await?;
            }
            Reply::Revoked
        }
        Request::Range { prefix } => {
            let sql =
                "SELECT key, value, create_revision, mod_revision, lease FROM shardbridge_keys
                WHERE starts_with(key, $1) ORDER BY key";
            let rows = client.query_typed(sql, &[(prefix, Type::TEXT)]).await?;
            Reply::Entries {
                entries: rows.iter().map(entry).collect::<Result<_, _>>()?,
                revision: current(client).await?,
            }
        }
        Request::Transaction {
            conditions,
            changes,
        } => transact(client, conditions, changes).await?,
    })
}

async fn transact(
    client: &Client,
    conditions: &[Condition],
    changes: &[Change],
) -> Result<Reply, Error> {
    for condition in conditions {
        let (key, column, expected) = match condition {
            Condition::CreatedAt(key, revision) => (key, 0, revision),
            Condition::ModifiedAt(key, revision) => (key, 1, revision),
        };
        let sql = "SELECT create_revision, mod_revision FROM shardbridge_keys WHERE key = $1";
        let row = client.query_typed_opt(sql, &[(key, Type::TEXT)]).await?;
        if row.map_or(Ok(0), |row| number(&row, column))? != *expected {
            return Ok(Reply::Conflict);
        }
    }
    for change in changes {
        if let Change::Put {
            lease: Some(lease), ..
        } = change
            && age_of(client, *lease).await?.is_none()
        {
            return Ok(Reply::LeaseGone);
        }
    }
    let mut changed = 0;
    for change in changes {
        changed += match change {
            Change::Put { key, value, lease } => {
                let sql = "INSERT INTO shardbridge_keys SELECT $1, $2, revision + 1, revision + 1, $3 FROM shardbridge_cluster
                    ON CONFLICT (key) DO UPDATE SET value = $2, mod_revision = excluded.mod_revision, lease = $3";
                let lease = lease.map(|lease| lease.0);
                client
                    .execute_typed(
                        sql,
                        &[
                            (key, Type::TEXT),
                            (value, Type::BYTEA),
                            (&lease, Type::INT8),
                        ],
                    )
                    .await?
            }
            Change::Delete(key) => {
                let sql = "DELETE FROM shardbridge_keys WHERE key = $1";
                client.execute_typed(sql, &[(key, Type::TEXT)]).await?
            }
        };
    }
    let revision = match changed {
        0 => current(client).await?,
        _ => advance(client).await?,
    };
    Ok(Reply::Committed { revision })
}

async fn current(client: &Client) -> Result<Revision, Error> {
    let sql = "SELECT revision FROM shardbridge_cluster";
    number(&client.query_typed_one(sql, &[]).await?, 0)
}

async fn advance(client: &Client) -> Result<Revision, Error> {
    let sql = "UPDATE shardbridge_cluster SET revision = revision + 1 RETURNING revision";
    number(&client.query_typed_one(sql, &[]).await?, 0)
}

async fn age_of(client: &Client, lease: LeaseId) -> Result<Option<Duration>, Error> {
    let sql = "SELECT floor(extract(epoch FROM clock_timestamp() - renewed_at) * 1000)::bigint
        FROM shardbridge_leases WHERE id = $1";
    time_of(client, sql, lease).await
}

/// What `sql` gives for a lease, in milliseconds, unless that has ended.
async fn time_of(client: &Client, sql: &str, lease: LeaseId) -> Result<Option<Duration>, Error> {
    let row = client
        .query_typed_opt(sql, &[(&lease.0, Type::INT8)])
        .await?;
    let milliseconds: Option<i64> = row.map(|row| row.try_get(0)).transpose()?;
    Ok(milliseconds.map(|count| Duration::from_millis(count.max(0).cast_unsigned())))
}

fn entry(row: &Row) -> Result<Entry, Error> {
    Ok(Entry {
        key: row.try_get(0)?,
        value: row.try_get(1)?,
        create_revision: number(row, 2)?,
        mod_revision: number(row, 3)?,
        lease: row.try_get::<_, Option<i64>>(4)?.map(LeaseId),
    })
}
