//! What a receiver's link and the script of its connection tell each other.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::Waker;

use shardbridge_core::ports::bridging::Retirement;
use shardbridge_core::ports::{Arrival, Receipt, Room};
use smallvec::smallvec;

use super::client::Switchboard;
use super::mapping::Delivery;

/// How far the engine has got in stopping.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    #[default]
    Running,
    Draining,
    Closing,
}

pub struct Feed {
    pub board: Rc<Switchboard>,
    /// Earns the shard a turn, from any thread.
    pub waker: Waker,
    pub phase: Cell<Phase>,
    pub is_fetching: Cell<bool>,
    /// What may still arrive in this step.
    pub room: Cell<Room>,
    /// The tags of the deliveries that have become safe.
    pub safe: RefCell<Vec<u64>>,

    /// Whether the connection is set up, and so has something to say goodbye for.
    pub is_flowing: Cell<bool>,
    /// Whether a delivery waits for room.
    pub is_holding: Cell<bool>,
    /// Each has its delivery tag as its receipt.
    pub arrivals: RefCell<Vec<Arrival>>,
    /// A change: the receiver is subscribed, or why it is not.
    pub standing: Cell<Option<Result<(), String>>>,
    pub retirement: Cell<Retirement>,
    pub redeliveries: Cell<u64>,
    pub fields_adapted: Cell<u64>,
}

impl Feed {
    pub fn new(waker: Waker, retirement: Retirement) -> Self {
        Self {
            board: Rc::default(),
            waker,
            phase: Cell::default(),
            is_fetching: Cell::new(true),
            room: Cell::default(),
            safe: RefCell::default(),
            is_flowing: Cell::default(),
            is_holding: Cell::default(),
            arrivals: RefCell::default(),
            standing: Cell::default(),
            retirement: Cell::new(retirement),
            redeliveries: Cell::default(),
            fields_adapted: Cell::default(),
        }
    }

    #[inline]
    pub fn push(&self, delivery: Delivery) {
        self.room.update(|room| Room {
            messages: room.messages - 1,
            bytes: room.bytes.saturating_sub(delivery.envelope.size_bytes()),
        });
        self.redeliveries
            .update(|count| count + u64::from(delivery.is_redelivered));
        self.fields_adapted.update(|count| count + delivery.adapted);
        self.arrivals.borrow_mut().push(Arrival {
            envelope: delivery.envelope,
            receipt: Receipt(delivery.tag),
            receivers: smallvec![0],
            fault: delivery.fault.map(Box::new),
        });
    }
}
