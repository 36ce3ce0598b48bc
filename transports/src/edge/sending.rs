//! From a shard to a [`Target`] at the edge, and the outcomes back.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use crossbeam_queue::SegQueue;
use shardbridge_core::message::Envelope;
use shardbridge_core::ports::{
    Link, LinkSetup, LinkState, Offer, Outcome, Outgoing, Receipt, Room, Ticket, Turn,
};
use shardbridge_core::routing::Address;
use shardbridge_core::time::Now;
use tokio::sync::Notify;

use super::status::{Phase, Status, Supervised};
use super::{Down, DownKind, lock};
use crate::common::poison::{Clue, PoisonHunt};

/// The sending side of a protocol.
pub(crate) trait Target: Send + Sync + 'static {
    /// Whether [`Sends::timed_out`] is the target's to act on. If not, it ends the connection.
    const JUDGES_TIMEOUTS: bool = false;

    /// Lives as long as one connection: connects, calls [`Sends::up`], and sends and reports on
    /// parcels until [`Sends::take`] ends. It may be dropped at any await.
    ///
    /// To keep order when the target takes nothing for a while, return [`Down`]: all that is not
    /// reported by then comes again, in order, and uses up no attempt.
    fn run(&self, sends: &Sends) -> impl Future<Output = Result<(), Down>> + Send;
}

/// A message to send. See [`Outgoing`].
pub(crate) struct Parcel {
    pub ticket: Ticket,
    pub envelope: Envelope,
    pub address: Address,
    pub serial: u64,
    pub key: Option<u64>,
    pub is_overtaken: bool,
}

/// What is locked once for each batch.
#[derive(Default)]
struct Queues {
    connection: u64,
    parcels: Vec<Parcel>,
    /// The cause of a hang-up that the shard has yet to hear of.
    hang_up: Option<(Clue, String)>,
}

struct Shared {
    status: Status,
    queues: Mutex<Queues>,
    /// A copy of the number in `queues`.
    connection: AtomicU64,
    /// Each with the number of its connection.
    outcomes: SegQueue<(u64, Ticket, Outcome)>,
    /// How many parcels the target has taken and not reported on.
    unreported: AtomicUsize,
    work: Notify,
    timeout: Notify,
}

/// One connection's way to its shard. A clone that outlives the connection has no effect.
#[derive(Clone)]
pub(crate) struct Sends {
    shared: Arc<Shared>,
    connection: u64,
}

impl Sends {
    /// Reports that the target can take messages. None is handed over before.
    pub fn up(&self) {
        self.shared.status.up();
    }

    /// Reports that the target takes nothing although the connection stands, until the next `up`.
    pub fn blocked(&self, cause: &str) {
        self.shared.status.down(cause);
    }

    /// As [`blocked`](Self::blocked), where all that is missing is a client.
    pub fn unattended(&self, cause: &str) {
        self.shared.status.unattended(cause);
    }

    /// Waits for parcels, and appends them in order. False once the link closes. Safe to cancel.
    pub async fn take(&self, parcels: &mut Vec<Parcel>) -> bool {
        loop {
            let news = self.shared.work.notified();
            {
                let mut queues = lock(&self.shared.queues);
                if queues.connection != self.connection
                    || *self.shared.status.phase.borrow() == Phase::Closing
                {
                    return false;
                }
                if !queues.parcels.is_empty() {
                    self.shared
                        .unreported
                        .fetch_add(queues.parcels.len(), Ordering::Relaxed);
                    parcels.append(&mut queues.parcels);
                    return true;
                }
            }
            news.await;
        }
    }

    /// Says how the sending of a parcel ended, once for each.
    pub fn report(&self, ticket: Ticket, outcome: Outcome) {
        self.report_all([(ticket, outcome)]);
    }

    /// The same for several, which wake the shard once.
    pub fn report_all(&self, outcomes: impl IntoIterator<Item = (Ticket, Outcome)>) {
        let (shared, mut reported, mut has_progressed) = (&self.shared, 0, false);
        if shared.connection.load(Ordering::Relaxed) != self.connection {
            return;
        }
        for (ticket, outcome) in outcomes {
            has_progressed |= outcome == Outcome::Accepted;
            shared.outcomes.push((self.connection, ticket, outcome));
            reported += 1;
        }
        let _ = (shared.unreported).fetch_update(Ordering::Relaxed, Ordering::Relaxed, |count| {
            Some(count.saturating_sub(reported))
        });
        if has_progressed {
            shared.status.progressed();
        }
        if reported > 0 {
            shared.status.waker.wake_by_ref();
        }
    }

    /// Ends when a send next outlasts `send_timeout`. See [`Target::JUDGES_TIMEOUTS`].
    pub async fn timed_out(&self) {
        self.shared.timeout.notified().await;
    }

    /// Counts headers or properties that had to be re-encoded or left out.
    pub fn count_adapted(&self, fields: u64) {
        self.shared
            .status
            .fields_adapted
            .fetch_add(fields, Ordering::Relaxed);
    }
}

/// A link that sends to `target`, with at most `window` unreported. `name` starts its log lines.
pub(crate) fn sender<T: Target>(
    name: &str,
    setup: &LinkSetup,
    window: Room,
    target: T,
) -> Box<dyn Link> {
    let shared = Arc::new(Shared {
        status: Status::new(name, setup.waker.clone()),
        queues: Mutex::default(),
        connection: AtomicU64::new(0),
        outcomes: SegQueue::new(),
        unreported: AtomicUsize::new(0),
        work: Notify::new(),
        timeout: Notify::new(),
    });
    let (edge, seed) = (shared.clone(), setup.seed);
    let supervised = Supervised::spawn(setup, async move {
        let connection = || {
            let (sends, target) = (
                Sends {
                    shared: edge.clone(),
                    connection: lock(&edge.queues).connection,
                },
                &target,
            );
            async move {
                tokio::select! {
                    result = target.run(&sends) => result,
                    () = sends.timed_out(), if !T::JUDGES_TIMEOUTS => Err(Down {
                        kind: DownKind::HangUp(Clue::Silence),
                        ..Down::from("the target did not answer within `send_timeout`")
                    }),
                }
            }
        };
        let reset = |down: &mut Down| {
            let mut queues = lock(&edge.queues);
            match (down.kind, edge.unreported.swap(0, Ordering::Relaxed)) {
                (DownKind::HangUp(_), 0) => down.kind = DownKind::Outage,
                (DownKind::HangUp(clue), _) => queues.hang_up = Some((clue, down.cause.clone())),
                _ => {}
            }
            queues.connection += 1;
            edge.connection.store(queues.connection, Ordering::Relaxed);
            queues.parcels.clear();
            edge.work.notify_waiters();
        };
        edge.status
            .keep_trying(seed, Phase::Closing, connection, reset)
            .await;
    });
    Box::new(Sending {
        shared,
        supervised,
        connection: 0,
        window,
        open: HashMap::new(),
        open_bytes: 0,
        batch: Vec::new(),
        hunt: PoisonHunt::default(),
    })
}

struct Sending {
    shared: Arc<Shared>,
    supervised: Supervised,
    /// The connection that the open sends belong to.
    connection: u64,
    window: Room,
    /// The sends that have no outcome yet.
    open: HashMap<Ticket, OpenSend>,
    open_bytes: usize,
    batch: Vec<Parcel>,
    hunt: PoisonHunt,
}

struct OpenSend {
    serial: u64,
    size_bytes: usize,
}

impl Sending {
    /// What becomes of the sends that were open as the connection ended.
    fn outcome_of_loss(&mut self, hang_up: Option<(Clue, String)>) -> Outcome {
        let Some((clue, cause)) = hang_up else {
            self.hunt.excuse();
            return Outcome::Interrupted;
        };
        let serials: Vec<_> = self.open.values().map(|open| open.serial).collect();
        if self.hunt.convicts(&serials, clue) {
            Outcome::Refused(format!(
                "the connection keeps ending with only this message in flight ({cause})"
            ))
        } else {
            Outcome::Interrupted
        }
    }
}

impl Link for Sending {
    fn poll(&mut self, turn: &mut Turn<'_>) {
        self.supervised.refresh(&self.shared.status);
        let mut queues = lock(&self.shared.queues);
        while let Some((connection, ticket, outcome)) = self.shared.outcomes.pop() {
            if connection == self.connection
                && let Some(open) = self.open.remove(&ticket)
            {
                self.open_bytes -= open.size_bytes;
                self.hunt.answered(open.serial);
                turn.outcomes.push((ticket, outcome));
            }
        }
        if std::mem::replace(&mut self.connection, queues.connection) != queues.connection {
            let hang_up = queues.hang_up.take();
            drop(queues);
            // The state was read before the end was seen, and may be that of the old connection.
            self.supervised.refresh(&self.shared.status);
            let outcome = self.outcome_of_loss(hang_up);
            (turn.outcomes).extend(
                self.open
                    .drain()
                    .map(|(ticket, _)| (ticket, outcome.clone())),
            );
            self.open_bytes = 0;
        }
    }

    fn send(&mut self, ticket: Ticket, outgoing: Outgoing<'_>, _: Now) -> Offer {
        if self.state() != LinkState::Up
            || self.open.len() >= self.window.messages
            || self.open_bytes >= self.window.bytes
            || !self.hunt.admits(outgoing.serial, self.open.is_empty())
        {
            return Offer::Busy;
        }
        let Outgoing {
            envelope,
            address,
            serial,
            key,
            is_overtaken,
            ..
        } = outgoing;
        let size_bytes = envelope.size_bytes();
        self.open.insert(ticket, OpenSend { serial, size_bytes });
        self.open_bytes += size_bytes;
        self.batch.push(Parcel {
            ticket,
            envelope: envelope.clone(),
            address: Address::from_slice(address),
            serial,
            key,
            is_overtaken,
        });
        Offer::Taken
    }

    fn acknowledge(&mut self, _: Receipt) {}

    fn flush(&mut self, turn: &mut Turn<'_>) {
        if self.hunt.awaits_quiet() && self.open.is_empty() {
            self.hunt.stop_waiting();
            turn.wake_by(turn.now.moment);
        }
        if self.batch.is_empty() {
            return;
        }
        let mut queues = lock(&self.shared.queues);
        // A new connection must not get these before the older sends that are about to come back.
        if queues.connection == self.connection {
            queues.parcels.append(&mut self.batch);
        }
        drop(queues);
        self.batch.clear();
        self.shared.work.notify_waiters();
    }

    fn send_timed_out(&mut self, _: &mut Turn<'_>) {
        // A target that has said why it waits gains nothing from a new connection but duplicates.
        if self.state() == LinkState::Up {
            self.shared.timeout.notify_waiters();
        }
    }

    fn stop_receiving(&mut self) {}

    fn close(&mut self) {
        self.supervised.close(&self.shared.status);
        self.shared.work.notify_waiters();
    }

    fn state(&self) -> LinkState<'_> {
        self.supervised.state()
    }

    fn awaits_client(&self) -> bool {
        self.supervised.awaits_client()
    }

    fn fields_adapted(&self) -> u64 {
        self.shared.status.fields_adapted.load(Ordering::Relaxed)
    }
}
