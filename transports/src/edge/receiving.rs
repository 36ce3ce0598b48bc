//! From a [`Source`] at the edge to a shard, and the acknowledgements back.

use std::sync::atomic::Ordering::{self, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use crossbeam_queue::SegQueue;
use shardbridge_core::message::Envelope;
use shardbridge_core::ports::{
    Arrival, Fault, Link, LinkSetup, LinkState, Offer, Outgoing, Receipt, Room, Ticket, Turn,
};
use shardbridge_core::time::Now;
use smallvec::smallvec;
use tokio::sync::{Notify, watch};

use super::status::{Phase, Status, Supervised};
use super::{Down, DownKind, lock};

/// What may wait between the edge and the shard. One message of any size always may.
const QUEUED_MAX: Room = Room {
    messages: 1024,
    bytes: 4 << 20,
};

/// A receipt is the connection's number, and under it this many bits of the source's tag.
const TAG_BITS: u32 = 44;
const TAG_MASK: u64 = (1 << TAG_BITS) - 1;

/// The receiving side of a protocol.
pub(crate) trait Source: Send + Sync + 'static {
    /// Lives as long as one connection: connects, calls [`Feed::up`], pushes messages and passes on
    /// their acknowledgements. A queue is read only while [`Feed::is_fetching`]. After [`Feed::stopping`] it takes no more messages, and once
    /// [`Feed::acknowledged`] has ended it says goodbye and returns. It may be dropped at any await.
    fn run(&self, feed: &Feed) -> impl Future<Output = Result<(), Down>> + Send;
}

struct Shared {
    status: Status,
    /// The number of the present connection.
    connection: AtomicU64,
    arrivals: SegQueue<Arrival>,
    queued: SharedRoom,
    /// What the shard could still take after its last turn.
    window: SharedRoom,
    /// Receipts, which come a batch at a time.
    acknowledged: Mutex<Vec<Receipt>>,
    room: Notify,
    acknowledgements: Notify,
    is_fetching: watch::Sender<bool>,
    redeliveries: AtomicU64,
    dropped: AtomicU64,
}

#[derive(Default)]
struct SharedRoom {
    messages: AtomicUsize,
    bytes: AtomicUsize,
}

impl SharedRoom {
    fn get(&self) -> Room {
        Room {
            messages: self.messages.load(SeqCst),
            bytes: self.bytes.load(SeqCst),
        }
    }

    fn is_below(&self, limit: Room) -> bool {
        self.messages.load(SeqCst) < limit.messages && self.bytes.load(SeqCst) < limit.bytes
    }
}

/// One connection's way to its shard. A clone that outlives the connection has no effect.
#[derive(Clone)]
pub(crate) struct Feed {
    shared: Arc<Shared>,
    connection: u64,
}

impl Feed {
    /// Reports that the source is subscribed.
    pub fn up(&self) {
        self.shared.status.up();
    }

    /// Reports that the source gives nothing until the next `up`, while its receipts stay valid.
    pub fn blocked(&self, cause: &str) {
        let status = &self.shared.status;
        status.has_progressed.store(false, Ordering::Relaxed);
        status.down(cause);
    }

    /// Whether messages should be taken from the source. If not, it is only checked and kept ready.
    pub fn is_fetching(&self) -> bool {
        *self.shared.is_fetching.borrow()
    }

    /// Waits until [`is_fetching`](Self::is_fetching) is no longer `known`. Safe to cancel.
    pub async fn fetching_changed(&self, known: bool) {
        let mut news = self.shared.is_fetching.subscribe();
        // The sender is in `self`, so the wait cannot fail.
        let _ = news.wait_for(|is_fetching| *is_fetching != known).await;
    }

    /// Counts a message that the source marks as delivered before.
    pub fn count_redelivery(&self) {
        self.shared.redeliveries.fetch_add(1, Ordering::Relaxed);
    }

    /// Counts messages that are gone before the router could take them.
    pub fn count_dropped(&self, messages: u64) {
        self.shared.dropped.fetch_add(messages, Ordering::Relaxed);
        self.shared.status.waker.wake_by_ref();
    }

    /// Whether this much waits for the shard, for a source that cannot be asked to wait.
    pub fn is_beyond(&self, limit: Room) -> bool {
        !self.shared.queued.is_below(limit)
    }

    /// Whether the shard keeps up. If not, it is pushing back.
    pub fn has_room(&self) -> bool {
        self.shared.queued.is_below(QUEUED_MAX)
    }

    /// Waits until [`has_room`](Self::has_room). Safe to cancel.
    pub async fn room(&self) {
        loop {
            let freed = self.shared.room.notified();
            if self.has_room() {
                return;
            }
            freed.await;
        }
    }

    /// Waits until the shard would take one more message at once. It stands in for
    /// [`room`](Self::room) where a source would rather refuse than queue. Safe to cancel.
    pub async fn vacancy(&self) {
        loop {
            let freed = self.shared.room.notified();
            if self.shared.queued.is_below(self.shared.window.get()) {
                return;
            }
            freed.await;
        }
    }

    /// Queues a message for the receiver at this position of the link's plan. It never waits, so ask
    /// for [`room`](Self::room) first. `tag`, of which 44 bits count, comes back once it is safe.
    pub fn push(&self, receiver: u16, tag: u64, envelope: Envelope, fault: Option<Fault>) {
        self.push_quietly(receiver, tag, envelope, fault);
        self.wake();
    }

    /// Has the shard look at what was pushed.
    pub fn wake(&self) {
        self.shared.status.waker.wake_by_ref();
    }

    /// As [`push`](Self::push), for one of a batch that ends with [`wake`](Self::wake).
    pub fn push_quietly(&self, receiver: u16, tag: u64, envelope: Envelope, fault: Option<Fault>) {
        let shared = &self.shared;
        shared.queued.messages.fetch_add(1, SeqCst);
        shared.queued.bytes.fetch_add(envelope.size_bytes(), SeqCst);
        shared.arrivals.push(Arrival {
            envelope,
            receipt: Receipt(self.connection << TAG_BITS | tag & TAG_MASK),
            receivers: smallvec![receiver],
            fault: fault.map(Box::new),
        });
    }

    /// Waits for messages to become safe, and appends their tags: in the order of pushing if the
    /// link has `ordered_acks`. False once the link closes and none is left. Safe to cancel.
    pub async fn acknowledged(&self, tags: &mut Vec<u64>) -> bool {
        loop {
            let news = self.shared.acknowledgements.notified();
            let is_closing = *self.shared.status.phase.borrow() == Phase::Closing;
            {
                let (mut receipts, count_before) = (lock(&self.shared.acknowledged), tags.len());
                if self.shared.connection.load(SeqCst) != self.connection {
                    return false;
                }
                let own =
                    (receipts.drain(..)).filter(|receipt| receipt.0 >> TAG_BITS == self.connection);
                tags.extend(own.map(|receipt| receipt.0 & TAG_MASK));
                if tags.len() > count_before {
                    self.shared.status.progressed();
                    return true;
                }
            }
            if is_closing {
                return false;
            }
            news.await;
        }
    }

    /// Ends when the source should stop taking messages. What it has pushed is still routed.
    pub async fn stopping(&self) {
        self.shared.status.reached(Phase::Draining).await;
    }

    /// Counts headers or properties that had to be re-encoded or left out.
    pub fn count_adapted(&self, fields: u64) {
        self.shared
            .status
            .fields_adapted
            .fetch_add(fields, Ordering::Relaxed);
    }
}

/// A link that receives from `source`. `name` starts its log lines.
pub(crate) fn receiver(name: &str, setup: &LinkSetup, source: impl Source) -> Box<dyn Link> {
    let shared = Arc::new(Shared {
        status: Status::new(name, setup.waker.clone()),
        connection: AtomicU64::new(0),
        arrivals: SegQueue::new(),
        queued: SharedRoom::default(),
        window: SharedRoom::default(),
        acknowledged: Mutex::default(),
        room: Notify::new(),
        acknowledgements: Notify::new(),
        is_fetching: watch::Sender::new(false),
        redeliveries: AtomicU64::new(0),
        dropped: AtomicU64::new(0),
    });
    let (edge, seed, receives) = (shared.clone(), setup.seed, setup.receive);
    let supervised = Supervised::spawn(setup, async move {
        let connection = || {
            let (feed, source) = (
                Feed {
                    shared: edge.clone(),
                    connection: edge.connection.load(SeqCst),
                },
                &source,
            );
            async move { source.run(&feed).await }
        };
        // The source will deliver again what is still queued.
        let reset = |down: &mut Down| {
            down.kind = DownKind::Outage;
            let next = (edge.connection.load(SeqCst) + 1) % (1 << (64 - TAG_BITS));
            edge.connection.store(next, SeqCst);
            edge.room.notify_waiters();
            edge.acknowledgements.notify_waiters();
        };
        if receives {
            edge.status
                .keep_trying(seed, Phase::Draining, connection, reset)
                .await;
        }
    });
    Box::new(Receiving {
        shared,
        supervised,
        next: None,
        receipts: Vec::new(),
        knows_demand: false,
    })
}

struct Receiving {
    shared: Arc<Shared>,
    supervised: Supervised,
    /// The oldest arrival, while there is no room for it.
    next: Option<Arrival>,
    receipts: Vec<Receipt>,
    /// Whether it has been told to fetch or not to. Until then it does not.
    knows_demand: bool,
}

impl Receiving {
    fn pass_acknowledgements(&mut self) {
        if self.receipts.is_empty() {
            return;
        }
        lock(&self.shared.acknowledged).append(&mut self.receipts);
        self.shared.acknowledgements.notify_waiters();
    }
}

impl Link for Receiving {
    fn poll(&mut self, turn: &mut Turn<'_>) {
        if !self.knows_demand {
            self.set_fetching(true);
        }
        self.supervised.refresh(&self.shared.status);
        let shared = &*self.shared;
        let (mut taken, mut taken_bytes) = (0, 0);
        while let Some(arrival) = self.next.take().or_else(|| shared.arrivals.pop()) {
            let is_current = arrival.receipt.0 >> TAG_BITS == shared.connection.load(SeqCst);
            if is_current && !turn.room.is_open() {
                self.next = Some(arrival);
                break;
            }
            (taken, taken_bytes) = (taken + 1, taken_bytes + arrival.envelope.size_bytes());
            // The source delivers again what a lost connection has left here.
            if is_current {
                turn.arrive(arrival);
            }
        }
        let before = Room {
            messages: shared.window.messages.swap(turn.room.messages, SeqCst),
            bytes: shared.window.bytes.swap(turn.room.bytes, SeqCst),
        };
        shared.queued.messages.fetch_sub(taken, SeqCst);
        shared.queued.bytes.fetch_sub(taken_bytes, SeqCst);
        if taken > 0 || turn.room.messages > before.messages || turn.room.bytes > before.bytes {
            shared.room.notify_waiters();
        }
    }

    fn send(&mut self, _: Ticket, _: Outgoing<'_>, _: Now) -> Offer {
        Offer::Busy
    }

    fn acknowledge(&mut self, receipt: Receipt) {
        self.receipts.push(receipt);
    }

    fn flush(&mut self, _: &mut Turn<'_>) {
        self.pass_acknowledgements();
    }

    fn send_timed_out(&mut self, _: &mut Turn<'_>) {}

    fn set_fetching(&mut self, is_wanted: bool) {
        self.knows_demand = true;
        self.shared.is_fetching.send_replace(is_wanted);
    }

    fn redeliveries(&self) -> u64 {
        self.shared.redeliveries.load(Ordering::Relaxed)
    }

    fn broker_drops(&self) -> Option<u64> {
        Some(self.shared.dropped.load(Ordering::Relaxed)).filter(|count| *count > 0)
    }

    fn stop_receiving(&mut self) {
        self.shared
            .status
            .phase
            .send_modify(|phase| *phase = Phase::Draining.max(*phase));
    }

    fn close(&mut self) {
        self.pass_acknowledgements();
        self.supervised.close(&self.shared.status);
        self.shared.acknowledgements.notify_waiters();
    }

    fn state(&self) -> LinkState<'_> {
        self.supervised.state()
    }

    fn fields_adapted(&self) -> u64 {
        self.shared.status.fields_adapted.load(Ordering::Relaxed)
    }
}
