//! The dead-letter queue.

use std::io;
use std::time::Duration;

use shardbridge_core::ports::cluster::Failure;
use shardbridge_core::ports::database::{LetterFrame, LetterTotals, Letters};
use tokio_postgres::types::Type;
use tokio_postgres::{Error, Row};

use super::options::Options;
use super::schema::LETTERS;
use super::session::{Fault, SharedSession, column, number};

const CALL_LIMIT: Duration = Duration::from_secs(5);
/// `status` asks for the totals, and must answer while the database does not.
const URGENT_LIMIT: Duration = Duration::from_millis(500);
/// For a letter of any size. A server that has stopped answering fails the reservation before it.
const APPEND_LIMIT: Duration = Duration::from_secs(60);
const STATEMENT_BYTES: usize = 1 << 20;

/// The queue's row is locked only for the last step, and a client that freezes there is cut off.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on;
    SET LOCAL lock_timeout = '4s'; SET LOCAL idle_in_transaction_session_timeout = '2s'";

pub struct Queue {
    bridge: String,
    writes: SharedSession,
    reads: SharedSession,
}

impl Queue {
    pub fn new(options: &Options, bridge_id: &str) -> io::Result<Self> {
        Ok(Self {
            bridge: bridge_id.to_owned(),
            writes: SharedSession::new(options, &LETTERS)?,
            reads: SharedSession::new(options, &LETTERS)?,
        })
    }
}

impl Letters for Queue {
    fn reserve(&self, floor: u64, span: u64) -> Result<LetterTotals, Failure> {
        let sql = "INSERT INTO shardbridge_queues AS old SELECT $1, $2 + $3 FROM set_config('lock_timeout', '4s', true)
            ON CONFLICT (bridge) DO UPDATE SET last_id = greatest(old.last_id, $2) + $3 RETURNING entries, bytes, last_id";
        let (floor, span) = (floor.cast_signed(), span.cast_signed());
        self.writes.run(CALL_LIMIT, async |client| {
            let values = [
                (&self.bridge as _, Type::TEXT),
                (&floor as _, Type::INT8),
                (&span as _, Type::INT8),
            ];
            Ok(totals(&client.query_typed_one(sql, &values).await?)?)
        })
    }

    fn append(&self, frames: &mut dyn Iterator<Item = Option<LetterFrame>>) -> Result<(), Failure> {
        let insert = "INSERT INTO shardbridge_letters SELECT $1, * FROM unnest($2, $3, $4)";
        let count = "UPDATE shardbridge_queues SET entries = entries + $2, bytes = bytes + $3 WHERE bridge = $1";
        self.writes.run(APPEND_LIMIT, async |client| {
            client.batch_execute(BEGIN).await?;
            let (mut frames, mut entries, mut all_bytes) = (frames.peekable(), 0_i64, 0_i64);
            while frames.peek().is_some() {
                let (mut batch, mut batch_bytes) = (Vec::new(), 0);
                while let Some(frame) = frames.next_if(|_| batch_bytes < STATEMENT_BYTES) {
                    let frame = frame.ok_or(Fault::CalledOff)?;
                    batch_bytes += frame.frame.len();
                    entries += i64::from(frame.piece == 0);
                    batch.push(frame);
                }
                all_bytes += batch_bytes as i64;
                let ids = column(&batch, |it| it.id.cast_signed());
                let pieces = column(&batch, |it| it.piece.cast_signed());
                let contents = column(&batch, |it| &it.frame[..]);
                let values = [
                    (&self.bridge as _, Type::TEXT),
                    (&ids as _, Type::INT8_ARRAY),
                    (&pieces as _, Type::INT8_ARRAY),
                    (&contents as _, Type::BYTEA_ARRAY),
                ];
                client.execute_typed(insert, &values).await?;
            }
            let values = [
                (&self.bridge as _, Type::TEXT),
                (&entries as _, Type::INT8),
                (&all_bytes as _, Type::INT8),
            ];
            client.execute_typed(count, &values).await?;
            Ok(client.batch_execute("COMMIT").await?)
        })
    }

    fn scan(&self, first: u64, last: u64, piece: u64) -> Result<Vec<LetterFrame>, Failure> {
        let sql = "SELECT id, frame FROM shardbridge_letters WHERE bridge = $1 AND id BETWEEN $2 AND $3 AND piece = $4 ORDER BY id LIMIT 64";
        let Ok(first) = i64::try_from(first) else {
            return Ok(Vec::new());
        };
        let (last, number_of_piece) =
            (i64::try_from(last).unwrap_or(i64::MAX), piece.cast_signed());
        let frame = |row: &Row| {
            Ok::<_, Error>(LetterFrame {
                id: number(row, 0)?,
                piece,
                frame: row.try_get(1)?,
            })
        };
        self.reads.run(CALL_LIMIT, async |client| {
            let values = [
                (&self.bridge as _, Type::TEXT),
                (&first as _, Type::INT8),
                (&last as _, Type::INT8),
                (&number_of_piece as _, Type::INT8),
            ];
            Ok(client
                .query_typed(sql, &values)
                .await?
                .iter()
                .map(frame)
                .collect::<Result<_, _>>()?)
        })
    }

    fn remove(&self, ids: &[u64]) -> Result<u64, Failure> {
        let sql = "WITH removed AS (
                DELETE FROM shardbridge_letters WHERE bridge = $1 AND id = ANY ($2) RETURNING piece, octet_length(frame) AS size
            ), gone AS (SELECT count(*) FILTER (WHERE piece = 0) AS entries, coalesce(sum(size), 0) AS bytes FROM removed)
            UPDATE shardbridge_queues queue SET entries = queue.entries - gone.entries, bytes = queue.bytes - gone.bytes
            FROM gone WHERE bridge = $1 RETURNING gone.entries";
        let ids = column(ids, |id| id.cast_signed());
        self.writes.run(APPEND_LIMIT, async |client| {
            let row = client
                .query_typed_opt(sql, &[(&self.bridge, Type::TEXT), (&ids, Type::INT8_ARRAY)])
                .await?;
            Ok(row.map_or(Ok(0), |row| number(&row, 0))?)
        })
    }

    fn totals(&self, is_urgent: bool) -> Result<LetterTotals, Failure> {
        let sql = "SELECT entries, bytes, last_id FROM shardbridge_queues WHERE bridge = $1";
        self.reads.run(
            if is_urgent { URGENT_LIMIT } else { CALL_LIMIT },
            async |client| {
                let row = client
                    .query_typed_opt(sql, &[(&self.bridge, Type::TEXT)])
                    .await?;
                Ok(row.as_ref().map(totals).transpose()?.unwrap_or_default())
            },
        )
    }
}

fn totals(row: &Row) -> Result<LetterTotals, Error> {
    Ok(LetterTotals {
        entries: number(row, 0)?,
        bytes: number(row, 1)?,
        last_id: number(row, 2)?,
    })
}
