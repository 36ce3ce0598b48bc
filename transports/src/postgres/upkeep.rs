//! Giving the outbox's space back. Autovacuum comes once a minute, in which a busy router deletes gigabytes.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::options::Options;
use super::schema::VOLUMES;
use super::session::SharedSession;

const LIMIT: Duration = Duration::from_secs(600);
/// What a row takes beside its frame.
const ROW_BYTES: usize = 128;
/// How much is written between two vacuums.
const VACUUM_BYTES: usize = 32 << 20;
/// Less than this is not worth new files.
const TRUNCATE_BYTES: usize = 1 << 20;

const VACUUM: &str = "VACUUM (SKIP_LOCKED, TRUNCATE false) shardbridge_parts";
/// Unlike a vacuum, it shrinks the indexes too, and no old transaction elsewhere holds it back.
/// Under a stricter isolation, the look for rows would miss those committed just before the lock.
const TRUNCATE: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; DO $$ BEGIN
    LOCK shardbridge_parts NOWAIT;
    IF NOT EXISTS (SELECT FROM shardbridge_parts) THEN TRUNCATE shardbridge_parts; END IF;
END $$";

pub struct Upkeep {
    /// Shared only while a thread works on it.
    session: Arc<SharedSession>,
    /// What was written since the last of each.
    unvacuumed_bytes: AtomicUsize,
    untruncated_bytes: Arc<AtomicUsize>,
}

impl Upkeep {
    pub fn new(options: &Options) -> io::Result<Self> {
        Ok(Self {
            session: Arc::new(SharedSession::new(options, &VOLUMES)?),
            unvacuumed_bytes: 0.into(),
            // Another process may have filled the table.
            untruncated_bytes: Arc::new(TRUNCATE_BYTES.into()),
        })
    }

    pub fn note(&self, written_bytes: usize, deleted_rows: usize) {
        for count in [&self.unvacuumed_bytes, &*self.untruncated_bytes] {
            count.fetch_add(written_bytes + deleted_rows * ROW_BYTES, Relaxed);
        }
    }

    /// Starts what is due, and does not wait for it.
    pub fn consider(&self, is_drained: bool) {
        let truncates = is_drained && self.untruncated_bytes.load(Relaxed) >= TRUNCATE_BYTES;
        let vacuums = self.unvacuumed_bytes.load(Relaxed) >= VACUUM_BYTES;
        if !(truncates || vacuums) || Arc::strong_count(&self.session) > 1 {
            return;
        }
        if vacuums {
            self.unvacuumed_bytes.store(0, Relaxed);
        }
        let (session, untruncated_bytes) = (self.session.clone(), self.untruncated_bytes.clone());
        // What fails is tried again, or left to autovacuum.
        let work = move || {
            _ = session.run(LIMIT, async |client| {
                if truncates && client.batch_execute(TRUNCATE).await.is_ok() {
                    untruncated_bytes.store(0, Relaxed);
                }
                if vacuums {
                    client.batch_execute(VACUUM).await?;
                }
                Ok(())
            });
        };
        _ = std::thread::Builder::new()
            .name("vacuum".into())
            .spawn(work);
    }
}
