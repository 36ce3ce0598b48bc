//! Knowing our own messages when the broker sends them back.
//!
//! On MQTT 5 they say so themselves: by the loop marker, and under `no_local`, which a broker may grant and ignore,
//! by a tag. 3.1.1 carries neither, so a sender tells the receivers of the same broker what to expect.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use shardbridge_core::message::{Envelope, Value};
use shardbridge_core::ports::LOOP_HEADER;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::mqtt::codec::Dialect;
use crate::mqtt::filters::Filters;
use crate::mqtt::mapping::ORIGIN_HEADER;

/// An echo that comes later than it is expected goes round once more.
const PATIENCE_MS: u64 = 30_000;
const DOUBTFUL_PATIENCE_MS: u64 = 2000;
const EXPECTED_MAX: usize = 1 << 16;
/// After so many echoes in a row that were not sure to come, they are no coincidence.
const STREAK_MIN: u32 = 64;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The [`Board`] of each broker, which outlasts a reload.
#[derive(Debug, Default)]
pub struct Boards(Mutex<HashMap<String, Weak<Board>>>);

impl Boards {
    pub fn of(&self, broker: &str) -> Arc<Board> {
        let mut boards = lock(&self.0);
        boards.retain(|_, board| board.strong_count() > 0);
        let board = boards
            .get(broker)
            .and_then(Weak::upgrade)
            .unwrap_or_default();
        boards.insert(broker.into(), Arc::downgrade(&board));
        board
    }
}

/// The links that read from one broker.
#[derive(Default)]
pub struct Board(Mutex<Vec<Weak<Inbox>>>);

#[derive(Default)]
struct Inbox {
    is_expecting: AtomicBool,
    state: Mutex<Expected>,
}

#[derive(Default)]
struct Expected {
    filters: Arc<Filters>,
    /// By the sum of topic and payload, and the message's serial.
    echoes: BTreeMap<(u64, u64), Echo>,
    /// Each with the time at which it is given up, by whether it is sure to come.
    queues: [VecDeque<(u64, (u64, u64))>; 2],
    streak: u32,
    /// The last echo, if further filters may each bring a copy of it.
    lingering: Option<(u64, Echo)>,
}

#[derive(Clone)]
struct Echo {
    /// `None` if it is to be withheld.
    marker: Option<Arc<[u8]>>,
    is_sure: bool,
    copies: usize,
}

impl Expected {
    fn give_up(&mut self, unix_ms: u64) {
        for queue in &mut self.queues {
            while let Some(&(until_ms, key)) = queue.front()
                && (until_ms < unix_ms
                    || queue.len() > EXPECTED_MAX
                    || !self.echoes.contains_key(&key))
            {
                queue.pop_front();
                if self.echoes.remove(&key).is_some_and(|echo| !echo.is_sure) {
                    self.streak = 0;
                }
            }
        }
    }

    fn take(&mut self, sum: u64) -> Option<Echo> {
        let lingering = self.lingering.take().filter(|(last, _)| *last == sum);
        let first = (self.echoes.range((sum, 0)..=(sum, u64::MAX)).next()).map(|(key, _)| *key);
        let mut echo = (lingering.map(|(_, echo)| echo)).or_else(|| self.echoes.remove(&first?))?;
        echo.copies -= 1;
        self.lingering = (echo.copies > 0).then(|| (sum, echo.clone()));
        self.streak = self.streak.saturating_add((!echo.is_sure).into());
        (echo.is_sure || self.streak >= STREAK_MIN).then_some(echo)
    }
}

/// One link's part.
pub struct Echoes {
    board: Arc<Board>,
    inbox: Arc<Inbox>,
    filters: Arc<Filters>,
    /// What the tags are made from, under `no_local`.
    origin: Option<u64>,
}

impl Echoes {
    /// `no_local_id` is the client id, if its own messages are to be withheld.
    pub fn new(board: Arc<Board>, filters: Arc<Filters>, no_local_id: Option<&str>) -> Self {
        let inbox = Arc::<Inbox>::default();
        let mut readers = lock(&board.0);
        readers.retain(|reader| reader.strong_count() > 0);
        readers.push(Arc::downgrade(&inbox));
        drop(readers);
        lock(&inbox.state).filters = filters.clone();
        Self {
            board,
            inbox,
            filters,
            origin: no_local_id.map(|id| xxh3_64(id.as_bytes())),
        }
    }

    pub fn set_filters(&mut self, filters: Arc<Filters>) {
        lock(&self.inbox.state).filters = filters.clone();
        self.filters = filters;
    }

    /// Whether no message can be an echo.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.origin.is_none() && !self.inbox.is_expecting.load(Ordering::Acquire)
    }

    /// The tag of a message that must not come back. It is void on any other, such as a reply with its headers.
    #[inline]
    pub fn tag(&self, topic: &[u8], payload: &[u8]) -> Option<String> {
        let origin = self.origin?;
        (self
            .filters
            .any_matching(topic, |filter| !filter.is_shared()))
        .then(|| format!("{:016x}", sum(origin, topic, payload)))
    }

    /// Tells the broker's readers of a message that goes out over 3.1.1.
    pub fn announce(
        &self,
        topic: &[u8],
        envelope: &Envelope,
        serial: u64,
        dialect: Dialect,
        unix_ms: u64,
    ) {
        let marker = match envelope.header(LOOP_HEADER) {
            Some(Value::Text(text) | Value::Bytes(text)) => Some(Arc::<[u8]>::from(text)),
            _ if self.origin.is_none() => return,
            _ => None,
        };
        let key = (sum(0, topic, envelope.payload()), serial);
        for inbox in lock(&self.board.0).iter().filter_map(Weak::upgrade) {
            let is_own = Arc::ptr_eq(&inbox, &self.inbox);
            let mut expected = lock(&inbox.state);
            let (mut copies, mut is_unshared) = (0, false);
            expected.filters.any_matching(topic, |filter| {
                copies += usize::from(filter.is_needed(false));
                is_unshared |= !filter.is_shared();
                false
            });
            let is_withheld = is_own && is_unshared && self.origin.is_some();
            if copies == 0 || (marker.is_none() && !is_withheld) {
                continue;
            }
            let is_sure = is_unshared && !(is_own && dialect == Dialect::Bridge);
            let marker = marker.clone().filter(|_| !is_withheld);
            expected.echoes.insert(
                key,
                Echo {
                    marker,
                    is_sure,
                    copies,
                },
            );
            let patience_ms = if is_sure {
                PATIENCE_MS
            } else {
                DOUBTFUL_PATIENCE_MS
            };
            expected.queues[usize::from(is_sure)].push_back((unix_ms + patience_ms, key));
            expected.give_up(unix_ms);
            inbox.is_expecting.store(true, Ordering::Release);
        }
    }

    /// Whether `no_local` withholds a received message. Any other echo gets its marker back.
    pub fn is_withheld(&self, envelope: &mut Envelope, unix_ms: u64) -> bool {
        let mut tags = envelope
            .headers()
            .filter(|(name, _)| *name == ORIGIN_HEADER.as_bytes());
        if tags.any(|(_, tag)| {
            (self.tag(envelope.source(), envelope.payload()))
                .is_some_and(|own| tag.as_str() == Some(&own))
        }) {
            return true;
        }
        drop(tags);
        if !self.inbox.is_expecting.load(Ordering::Acquire) || envelope.headers().next().is_some() {
            return false;
        }
        let mut expected = lock(&self.inbox.state);
        expected.give_up(unix_ms);
        let echo = expected.take(sum(0, envelope.source(), envelope.payload()));
        let is_expecting = !expected.echoes.is_empty() || expected.lingering.is_some();
        self.inbox
            .is_expecting
            .store(is_expecting, Ordering::Release);
        match echo.map(|echo| echo.marker) {
            Some(Some(marker)) => envelope.push_header(LOOP_HEADER, Value::Text(&marker)),
            Some(None) => return true,
            None => {}
        }
        false
    }
}

fn sum(seed: u64, topic: &[u8], payload: &[u8]) -> u64 {
    xxh3_64_with_seed(payload, xxh3_64_with_seed(topic, seed))
}
