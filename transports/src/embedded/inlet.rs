//! Messages from the embedding program.

use std::collections::HashMap;
use std::task::Waker;

use crossbeam_channel::{Receiver, Sender, TryRecvError};
use shardbridge_core::message::Envelope;
use shardbridge_core::ports::{Arrival, Link, LinkState, Offer, Outgoing, Receipt, Ticket, Turn};
use shardbridge_core::time::Now;
use smallvec::smallvec;

use super::OpenError;

/// Messages that may wait for room in the router before [`Inlet::publish`] blocks.
const QUEUED_MAX: usize = 64;

type Submission = (Envelope, Sender<()>);

/// Puts messages into a receiver. Messages with one source address keep their order.
#[derive(Clone)]
pub struct Inlet {
    queue: Sender<Submission>,
    /// After `queue`, so that the shard wakes to find that gone.
    waker: WakeOnDrop,
}

#[derive(Clone)]
struct WakeOnDrop(Waker);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.wake_by_ref();
    }
}

impl Inlet {
    /// Hands over a message. Blocks while the router has no room for it.
    pub fn publish(&self, message: Envelope) -> Pending {
        let (acknowledge, acknowledgement) = crossbeam_channel::bounded(1);
        // If the router has stopped, the refused sender is dropped, which `wait` reports.
        let _ = self.queue.send((message, acknowledge));
        self.waker.0.wake_by_ref();
        Pending(acknowledgement)
    }
}

/// A published message that may not be safe yet.
#[must_use = "only `wait` tells whether the message is safe"]
pub struct Pending(Receiver<()>);

impl Pending {
    /// Blocks until the message is delivered, filtered, or synced to disk.
    pub fn wait(self) -> Result<(), Stopped> {
        self.0.recv().map_err(|_| Stopped)
    }
}

/// The router stopped before a message was safe. Publish it again after a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the router stopped before the message was safe")]
#[non_exhaustive]
pub struct Stopped;

pub(super) struct InletLink {
    /// `None` once nothing more is taken.
    queue: Option<Receiver<Submission>>,
    waiting: HashMap<Receipt, Sender<()>>,
    next_receipt: u64,
    failure: Option<String>,
    is_closed: bool,
}

impl InletLink {
    pub fn open(waker: Waker, start: impl FnOnce(Inlet) -> Result<(), OpenError>) -> Self {
        let (queue, submissions) = crossbeam_channel::bounded(QUEUED_MAX);
        let failure = start(Inlet {
            queue,
            waker: WakeOnDrop(waker),
        })
        .err()
        .map(|error| error.to_string());
        Self {
            queue: Some(submissions),
            waiting: HashMap::new(),
            next_receipt: 0,
            failure,
            is_closed: false,
        }
    }
}

impl Link for InletLink {
    fn poll(&mut self, turn: &mut Turn<'_>) {
        while let Some(queue) = self.queue.as_ref().filter(|_| turn.room.is_open()) {
            match queue.try_recv() {
                Ok((envelope, acknowledge)) => {
                    self.next_receipt += 1;
                    let receipt = Receipt(self.next_receipt);
                    self.waiting.insert(receipt, acknowledge);
                    turn.arrive(Arrival {
                        envelope,
                        receipt,
                        receivers: smallvec![0],
                        fault: None,
                    });
                }
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => self.queue = None,
            }
        }
    }

    fn send(&mut self, _: Ticket, _: Outgoing<'_>, _: Now) -> Offer {
        Offer::Busy
    }

    fn acknowledge(&mut self, receipt: Receipt) {
        if let Some(acknowledge) = self.waiting.remove(&receipt) {
            // The publisher need not wait.
            let _ = acknowledge.send(());
        }
    }

    fn flush(&mut self, _: &mut Turn<'_>) {}

    fn send_timed_out(&mut self, _: &mut Turn<'_>) {}

    fn stop_receiving(&mut self) {
        // Dropping each submission is what tells its publisher.
        self.queue
            .take()
            .iter()
            .flat_map(Receiver::try_iter)
            .take(QUEUED_MAX)
            .for_each(drop);
    }

    fn close(&mut self) {
        self.stop_receiving();
        self.is_closed = true;
    }

    fn state(&self) -> LinkState<'_> {
        match (&self.failure, &self.queue) {
            _ if self.is_closed => LinkState::Closed,
            (Some(cause), _) => LinkState::Broken(cause),
            (None, Some(_)) => LinkState::Up,
            (None, None) => LinkState::Exhausted,
        }
    }
}
