//! The outbox.

use std::collections::HashMap;
use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use lz4_flex::block;
use shardbridge_core::ports::cluster::Failure;
use shardbridge_core::ports::database::{
    Claim, Grant, Holder, Holding, Mark, StoredPart, Volume, VolumeId, Volumes,
};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Error, Row};

use super::options::Options;
use super::schema::VOLUMES;
use super::session::{SharedSession, column, number};
use super::upkeep::Upkeep;

/// A stock server admits 100 connections, and a host may have as many shards.
const SHARD_SESSIONS: usize = 4;
const CALL_LIMIT: Duration = Duration::from_secs(5);
const PATROL_LIMIT: Duration = Duration::from_secs(2);
/// A statement ends with the part that takes it to this size, and gets another second for each such amount.
const STATEMENT_BYTES: usize = 4 << 20;
/// LZ4 cannot do better, so a frame that claims more is damaged.
const RATIO_MAX: usize = 255;

/// The holders that `$2` takes for alive, in the router `$1`.
macro_rules! with_live {
    ($rest:expr) => {
        concat!(
            "WITH live AS (SELECT id, instance FROM shardbridge_holders WHERE bridge = $1 AND (expires_at > now()
                OR EXISTS (SELECT FROM shardbridge_holders WHERE bridge = $1 AND id = $2 AND wary_until > now())))",
            $rest
        )
    };
}

/// Selects from the parts of volume `$3` after `$4` and through `$5`, up to `$6` bytes, if holder `$1` has it on shard `$2`.
macro_rules! of_page {
    ($columns:literal, $rest:literal) => {
        concat!("SELECT ", $columns, " FROM (
                SELECT *, sum(bytes + 256) OVER (ORDER BY position ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
                FROM (SELECT * FROM shardbridge_parts WHERE volume = $3 AND position > $4 AND position <= $5 ORDER BY position LIMIT 1024) first) part
            WHERE coalesce(before < $6, true) AND EXISTS (SELECT FROM shardbridge_volumes WHERE id = $3 AND holder = $1 AND shard = $2)", $rest)
    };
}

pub struct Outbox {
    bridge: String,
    shards: Vec<SharedSession>,
    /// Its own, so that no large write delays a renewal.
    patrol: SharedSession,
    upkeep: Upkeep,
    /// The volumes whose last read has failed, which may be for its size.
    unread: Mutex<HashSet<VolumeId>>,
}

fn limit_for(size_bytes: u64) -> Duration {
    CALL_LIMIT + Duration::from_secs(size_bytes / STATEMENT_BYTES as u64)
}

impl Outbox {
    pub fn new(options: &Options, bridge_id: &str) -> io::Result<Self> {
        let session = || SharedSession::new(options, &VOLUMES);
        Ok(Self {
            bridge: bridge_id.to_owned(),
            shards: (0..SHARD_SESSIONS)
                .map(|_| session())
                .collect::<Result<_, _>>()?,
            patrol: session()?,
            upkeep: Upkeep::new(options)?,
            unread: Mutex::default(),
        })
    }

    fn session(&self, shard: usize) -> &SharedSession {
        &self.shards[shard % SHARD_SESSIONS]
    }

    async fn renew(&self, client: &Client, holder: &Holder) -> Result<u64, Error> {
        let sql = "INSERT INTO shardbridge_holders AS old
            SELECT $1, $2, $3, now() + $4 * interval '1 second', '-infinity' FROM set_config('lock_timeout', '2s', true)
            ON CONFLICT (bridge, instance) DO UPDATE SET id = $3, expires_at = excluded.expires_at, wary_until = CASE
                WHEN old.id <> $3 THEN '-infinity'
                WHEN old.expires_at < now() THEN now() + $4 * interval '0.5 second'
                ELSE old.wary_until END";
        let values = [
            (&self.bridge as _, Type::TEXT),
            (&holder.instance_id as _, Type::TEXT),
            (&holder.id as _, Type::INT8),
            (&holder.ttl.as_secs_f64() as _, Type::FLOAT8),
        ];
        client.execute_typed(sql, &values).await
    }
}

impl Volumes for Outbox {
    fn claim(
        &self,
        holder: &Holder,
        shard: usize,
        released: &[Arc<str>],
        claims: &[Claim],
    ) -> Result<Vec<Option<Grant>>, Failure> {
        let shard_number = shard as i32;
        let who: [(&(dyn ToSql + Sync), _); 3] = [
            (&self.bridge as _, Type::TEXT),
            (&holder.id as _, Type::INT8),
            (&shard_number as _, Type::INT4),
        ];
        let released = column(released, |binding| &**binding);
        let bindings = column(claims, |claim| &*claim.binding);
        let tokens = column(claims, |claim| claim.token.cast_signed());
        let takeovers = column(claims, |claim| claim.takes_over);
        let rows = self.session(shard).run(CALL_LIMIT, async |client| {
            client.batch_execute(VOLUMES.begin).await?;
            self.renew(client, holder).await?;
            let release = "UPDATE shardbridge_volumes SET holder = NULL, is_open = false
                WHERE bridge = $1 AND holder = $2 AND shard = $3 AND binding = ANY ($4)";
            client
                .execute_typed(
                    release,
                    &[&who[..], &[(&released, Type::TEXT_ARRAY)]].concat(),
                )
                .await?;
            let what = [
                (&bindings as _, Type::TEXT_ARRAY),
                (&tokens as _, Type::INT8_ARRAY),
                (&takeovers as _, Type::BOOL_ARRAY),
            ];
            let rows = client
                .query_typed(
                    with_live!(include_str!("sql/claim.sql")),
                    &[who, what].concat(),
                )
                .await?;
            client.batch_execute("COMMIT").await?;
            let volume = |row: &Row| {
                let volume = Volume {
                    id: row.try_get(1)?,
                    newest: number(row, 3)?,
                    messages: number(row, 4)?,
                    bytes: number(row, 5)?,
                };
                Ok::<(String, bool, _), Error>((row.try_get(0)?, row.try_get(2)?, volume))
            };
            Ok(rows.iter().map(volume).collect::<Result<Vec<_>, _>>()?)
        })?;
        let mut grants = HashMap::<String, Grant>::new();
        for (binding, is_open, volume) in rows {
            let grant = grants.entry(binding).or_default();
            match is_open {
                true => grant.open = volume.id,
                false => grant.closed.push(volume),
            }
        }
        Ok(bindings
            .into_iter()
            .map(|binding| grants.remove(binding))
            .collect())
    }

    fn write(
        &self,
        holder: &Holder,
        shard: usize,
        parts: &[StoredPart],
        marks: &[Mark],
    ) -> Result<Vec<(VolumeId, u64)>, Failure> {
        let mut volumes = column(parts, |part| part.volume);
        volumes.extend(marks.iter().map(|mark| mark.volume));
        volumes.sort_unstable();
        volumes.dedup();
        let mut rest = parts;
        loop {
            let statement = Statement::of(&mut rest);
            let marks = if rest.is_empty() { marks } else { &[] };
            let limit = limit_for(statement.frames.len() as u64);
            let held = self.session(shard).run(limit, async |client| {
                Ok(statement
                    .execute(client, (holder.id, shard as i32), &volumes, marks)
                    .await?)
            })?;
            self.upkeep.note(statement.frames.len(), marks.len());
            if rest.is_empty() {
                return Ok(held);
            }
            // One that is lost must get no later part, even if it comes back.
            volumes = column(&held, |(volume, _)| *volume);
        }
    }

    fn read(
        &self,
        holder: &Holder,
        shard: usize,
        volume: VolumeId,
        (after, through): (u64, u64),
        bytes_max: usize,
    ) -> Result<Vec<StoredPart>, Failure> {
        let sql = of_page!(
            "position, messages, bytes, done, frame",
            " ORDER BY position"
        );
        let numbers = [
            holder.id,
            shard as i64,
            volume,
            after.cast_signed(),
            through.cast_signed(),
            bytes_max as i64,
        ];
        let values = column(&numbers, |number| (number as _, Type::INT8));
        let part = |row: &Row| {
            let done: Vec<i32> = row.try_get(3)?;
            Ok::<_, Error>(StoredPart {
                volume,
                position: number(row, 0)?,
                messages: number(row, 1)?,
                bytes: number(row, 2)?,
                done: column(&done, |record| record.cast_unsigned()),
                // The reader reports a frame that is empty as damaged.
                frame: decompress(row.try_get(4)?).unwrap_or_default().into(),
            })
        };
        let unread = || self.unread.lock().unwrap_or_else(PoisonError::into_inner);
        let has_failed = !unread().insert(volume);
        let size_bytes = match has_failed {
            false => 0,
            true => self.session(shard).run(CALL_LIMIT, async |client| {
                let sql = of_page!("coalesce(sum(octet_length(frame)), 0)::bigint", "");
                Ok(number(&client.query_typed(sql, &values).await?[0], 0)?)
            })?,
        };
        let parts = self
            .session(shard)
            .run(limit_for(size_bytes), async |client| {
                Ok(client
                    .query_typed(sql, &values)
                    .await?
                    .iter()
                    .map(part)
                    .collect::<Result<_, _>>()?)
            })?;
        unread().remove(&volume);
        Ok(parts)
    }

    fn patrol(&self, holder: &Holder) -> Result<Vec<Holding>, Failure> {
        let sql = with_live!(
            ", emptied AS (DELETE FROM shardbridge_volumes WHERE id IN (
                SELECT id FROM shardbridge_volumes WHERE bridge = $1 AND messages = 0
                AND (NOT is_open OR NOT EXISTS (SELECT FROM live WHERE live.id = holder)) FOR UPDATE SKIP LOCKED)
            ), forgotten AS (DELETE FROM shardbridge_holders WHERE (bridge, instance) IN (
                SELECT bridge, instance FROM shardbridge_holders WHERE bridge = $1 AND expires_at < now() - interval '1 day' FOR UPDATE SKIP LOCKED))
            SELECT binding, instance, sum(messages)::bigint, sum(bytes)::bigint
            FROM shardbridge_volumes LEFT JOIN live ON live.id = holder
            WHERE bridge = $1 AND messages > 0 GROUP BY binding, instance ORDER BY binding COLLATE \"C\", instance COLLATE \"C\" NULLS FIRST"
        );
        let holding = |row: &Row| {
            Ok::<_, Error>(Holding {
                binding: row.try_get(0)?,
                instance_id: row.try_get(1)?,
                messages: number(row, 2)?,
                bytes: number(row, 3)?,
            })
        };
        let holdings: Vec<_> = self.patrol.run(PATROL_LIMIT, async |client| {
            self.renew(client, holder).await?;
            let rows = client
                .query_typed(sql, &[(&self.bridge, Type::TEXT), (&holder.id, Type::INT8)])
                .await?;
            Ok(rows.iter().map(holding).collect::<Result<_, _>>()?)
        })?;
        self.upkeep.consider(holdings.is_empty());
        Ok(holdings)
    }

    fn leave(&self, holder: &Holder) -> Result<(), Failure> {
        let sql = "DELETE FROM shardbridge_holders WHERE bridge = $1 AND id = $2";
        self.patrol.run(PATROL_LIMIT, async |client| {
            client
                .execute_typed(sql, &[(&self.bridge, Type::TEXT), (&holder.id, Type::INT8)])
                .await?;
            Ok(())
        })
    }
}

/// The parts of one write to the server.
struct Statement<'a> {
    parts: &'a [StoredPart],
    /// Their frames, each compressed, and the size of each.
    frames: Vec<u8>,
    sizes: Vec<i32>,
}

impl<'a> Statement<'a> {
    /// Takes the first of `rest`.
    fn of(rest: &mut &'a [StoredPart]) -> Self {
        let (mut frames, mut sizes) = (Vec::new(), Vec::new());
        for part in *rest {
            let compressed = block::compress_prepend_size(&part.frame);
            sizes.push(compressed.len() as i32);
            frames.extend_from_slice(&compressed);
            if frames.len() >= STATEMENT_BYTES {
                break;
            }
        }
        let parts = rest.split_off(..sizes.len()).unwrap_or_default();
        Self {
            parts,
            frames,
            sizes,
        }
    }

    async fn execute(
        &self,
        client: &Client,
        (holder, shard): (i64, i32),
        volumes: &[VolumeId],
        marks: &[Mark],
    ) -> Result<Vec<(VolumeId, u64)>, Error> {
        let mut end = 1;
        let starts = column(&self.sizes, |size| {
            end += size;
            end - size
        });
        // An array's rows must all have one length, so each list travels as text.
        let records = column(marks, |mark| {
            let (records, _) = mark.some.as_ref()?;
            Some(format!("{{{}}}", column(records, u32::to_string).join(",")))
        });
        let parts = self.parts;
        let rows = client
            .query_typed(
                "SELECT held.* FROM set_config('synchronous_commit', 'on', true),
                    shardbridge_write($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14) held",
                &[
                    (&holder, Type::INT8),
                    (&shard, Type::INT4),
                    (&volumes, Type::INT8_ARRAY),
                    (&column(parts, |part| part.volume), Type::INT8_ARRAY),
                    (
                        &column(parts, |part| part.position.cast_signed()),
                        Type::INT8_ARRAY,
                    ),
                    (
                        &column(parts, |part| part.messages.cast_signed()),
                        Type::INT8_ARRAY,
                    ),
                    (
                        &column(parts, |part| part.bytes.cast_signed()),
                        Type::INT8_ARRAY,
                    ),
                    (&starts, Type::INT4_ARRAY),
                    (&self.sizes, Type::INT4_ARRAY),
                    (&self.frames, Type::BYTEA),
                    (&column(marks, |mark| mark.volume), Type::INT8_ARRAY),
                    (
                        &column(marks, |mark| mark.position.cast_signed()),
                        Type::INT8_ARRAY,
                    ),
                    (&records, Type::TEXT_ARRAY),
                    (
                        &column(marks, |mark| {
                            mark.some.as_ref().map(|(_, bytes)| bytes.cast_signed())
                        }),
                        Type::INT8_ARRAY,
                    ),
                ],
            )
            .await?;
        rows.iter()
            .map(|row| Ok((row.try_get(0)?, number(row, 1)?)))
            .collect()
    }
}

fn decompress(stored: &[u8]) -> Option<Vec<u8>> {
    let (size_bytes, data) = block::uncompressed_size(stored).ok()?;
    (size_bytes <= data.len() * RATIO_MAX).then(|| block::decompress(data, size_bytes).ok())?
}
