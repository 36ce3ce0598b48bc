//! How far each stream has been read. A stream keeps no such thing, so the ledger does, as entries `OFFSET QUEUE`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use amq_protocol::types::{AMQPValue, ShortString};
use shardbridge_core::message::Envelope;
use shardbridge_core::ports::ledger::Ledger;

use super::account::OpenAccount;
use super::acks::Unacknowledged;
use super::client::Switchboard;
use super::feed::Feed;
use super::options::StreamOptions;

pub const OFFSET_HEADER: &str = "x-stream-offset";
/// A crash repeats what became safe within this time.
pub const STORE_INTERVAL: Duration = Duration::from_millis(500);
const LAST_STORE_TIMEOUT: Duration = Duration::from_secs(1);

/// The offsets of the next message to deliver, and of the first that is not safe.
#[derive(Clone, Copy, Default)]
struct Progress {
    delivered: Option<u64>,
    safe: Option<u64>,
}

pub struct Offsets {
    account: Option<OpenAccount>,
    by_queue: BTreeMap<String, Progress>,
    /// The tag, the queue's position and the offset of each delivery from the first that is not safe.
    under_way: VecDeque<(u64, usize, u64)>,
    /// By position: the queues that are streams.
    streams: BTreeMap<usize, ShortString>,
    starts_at_first: bool,
    is_stored: bool,
    /// Until then, what the ledger has is all that is known.
    has_stored: bool,
}

impl Offsets {
    pub async fn recall(ledger: Option<&dyn Ledger>, options: &StreamOptions, feed: &Feed) -> Self {
        let mut account =
            ledger.map(|ledger| OpenAccount::new(ledger, &options.key, options.is_exclusive, feed));
        let mut by_queue = BTreeMap::<String, Progress>::new();
        if let Some(account) = &mut account {
            let entries = account
                .record(BTreeSet::new(), "the offsets of streams", feed)
                .await;
            for (offset, queue) in entries.iter().filter_map(|entry| entry.split_once(' ')) {
                let progress = by_queue.entry(queue.into()).or_default();
                // An earlier entry is forgotten only after the later one is recorded.
                progress.safe = progress.safe.max(offset.parse().ok());
                progress.delivered = progress.safe;
            }
        }
        Self {
            account,
            by_queue,
            under_way: VecDeque::new(),
            streams: BTreeMap::new(),
            starts_at_first: options.starts_at_first,
            is_stored: true,
            has_stored: false,
        }
    }

    pub fn add_stream(&mut self, position: usize, queue: &ShortString) {
        self.streams.insert(position, queue.clone());
    }

    /// Where a new consumer of the queue at `position` starts, if that is a stream.
    pub fn start(&self, position: usize) -> Option<AMQPValue> {
        let progress = self.by_queue.get(self.streams.get(&position)?.as_str());
        Some(match progress.and_then(|progress| progress.delivered) {
            Some(offset) => AMQPValue::LongLongInt(offset as i64),
            None if self.starts_at_first => AMQPValue::LongString("first".into()),
            None => AMQPValue::LongString("next".into()),
        })
    }

    pub fn note_delivery(&mut self, position: usize, tag: u64, envelope: &Envelope) {
        let offset = envelope
            .header(OFFSET_HEADER)
            .and_then(|value| value.as_u64());
        if let (Some(queue), Some(offset)) = (self.streams.get(&position), offset) {
            let progress = self.by_queue.entry(queue.to_string()).or_default();
            self.is_stored &= progress.safe.is_some();
            (progress.delivered, progress.safe) =
                (Some(offset + 1), progress.safe.or(Some(offset)));
            self.under_way.push_back((tag, position, offset));
        }
    }

    pub fn note_safe(&mut self, unacknowledged: &Unacknowledged) {
        while let Some((_, position, offset)) =
            (self.under_way).pop_front_if(|(tag, ..)| !unacknowledged.has_any_up_to(*tag))
        {
            if let Some(progress) = self.by_queue.get_mut(self.streams[&position].as_str()) {
                (progress.safe, self.is_stored) = (Some(offset + 1), false);
            }
        }
    }

    /// Starts to record what has changed.
    pub fn store(&mut self) {
        let Some(account) = &mut self.account else {
            return;
        };
        if self.has_stored {
            account.forget_leftovers();
        }
        if !std::mem::replace(&mut self.is_stored, true) {
            self.has_stored = true;
            let entries = (self.by_queue.iter())
                .filter_map(|(queue, progress)| Some(format!("{} {queue}", progress.safe?)));
            account.want(entries.collect());
        }
    }

    /// Records what has changed, and waits a little for that.
    pub async fn finish(mut self, board: &Switchboard) {
        self.store();
        if let Some(account) = self.account.as_mut().filter(|_| self.has_stored) {
            // If it is late, the next start repeats some messages.
            let _ = board.timeout(LAST_STORE_TIMEOUT, account.settle()).await;
        }
    }
}
