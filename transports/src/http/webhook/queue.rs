//! Which messages go in the next request: one from the [`Lanes`], or several as a batch.

use std::time::Instant;

use shardbridge_core::message::Reason;
use shardbridge_core::ports::{Outcome, Ticket};

use super::batch::{Batches, Batching, Item};
use super::lanes::Lanes;
use super::options::Options;
use super::request::{self, Post};
use crate::edge::Parcel;

pub(super) enum Queue {
    Singles(Lanes),
    Batches(Batching, Batches),
}

/// The messages of one request.
pub(super) enum Load {
    Single(Parcel),
    Batch(Batching, Vec<Item>),
}

impl Queue {
    pub fn new(options: &Options) -> Self {
        match options.batching {
            Some(batching) => Self::Batches(batching, Batches::new(batching)),
            None => Self::Singles(Lanes::default()),
        }
    }

    /// Fails for a message that fits no batch.
    pub fn push(&mut self, options: &Options, parcel: Parcel, now: Instant) -> Result<(), Reason> {
        match self {
            Self::Singles(lanes) => lanes.push(parcel, now),
            Self::Batches(batching, batches) => {
                batches.push(request::item(options, *batching, parcel, now)?)
            }
        }
        Ok(())
    }

    /// When a batch stops waiting to fill.
    pub fn due(&self) -> Option<Instant> {
        match self {
            Self::Singles(_) => None,
            Self::Batches(_, batches) => batches.due(),
        }
    }

    pub fn start(&mut self, now: Instant) -> Option<Load> {
        match self {
            Self::Singles(lanes) => lanes.start(now).map(Load::Single),
            Self::Batches(batching, batches) => Some(Load::Batch(*batching, batches.start(now)?)),
        }
    }

    /// Returns the messages whose outcome this is, which is none if it does not show whose.
    pub fn finish(&mut self, load: Load, outcome: &Outcome) -> Vec<Parcel> {
        match (self, load) {
            (Self::Singles(lanes), Load::Single(parcel)) => {
                lanes.finish(&parcel);
                vec![parcel]
            }
            (Self::Batches(_, batches), Load::Batch(_, items)) => {
                if items.len() > 1
                    && matches!(
                        outcome,
                        Outcome::Refused(_) | Outcome::AddressRefused(_) | Outcome::Rejected(_)
                    )
                {
                    batches.halve(items);
                    return Vec::new();
                }
                batches.finish(*outcome == Outcome::Accepted);
                items.into_iter().map(|item| item.parcel).collect()
            }
            _ => unreachable!("a load comes from its own queue"),
        }
    }

    /// The messages whose requests are to blame for a timeout.
    pub fn stuck(&self, now: Instant) -> Vec<Ticket> {
        match self {
            Self::Singles(lanes) => lanes.stuck(now),
            Self::Batches(_, batches) => batches.stuck(now),
        }
    }
}

impl Load {
    pub fn post(&self, options: &Options) -> Result<Post, Reason> {
        match self {
            Self::Single(parcel) => Post::single(options, parcel),
            Self::Batch(batching, items) => Post::batch(options, *batching, items),
        }
    }
}
