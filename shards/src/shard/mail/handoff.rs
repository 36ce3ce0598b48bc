//! Batches between shards.
//!
//! Each ordered pair of shards has a pipe with a fixed number of batch buffers. An empty buffer is
//! the credit to send one batch, and it returns once the batch is consumed. Without credit a shard
//! keeps adding to the batch that it has open, which the sources' windows bound. A receiver never
//! refuses a batch, so pipes cannot deadlock.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, fence};

use crossbeam_queue::ArrayQueue;

use super::doorbell::Doorbell;
use crate::shard::work::{Decided, Delivery, Ending, Job, Origin, Parcel, Position, Waiter};

const CREDITS_PER_PIPE: usize = 4;

/// What one shard has for another.
#[derive(Default)]
pub(crate) struct Batch {
    pub jobs: Vec<(Position, Job)>,
    /// Jobs on their way back.
    pub decided: Vec<(Position, Decided)>,
    pub parcels: Vec<Parcel>,
    pub deliveries: Vec<Delivery>,
    /// Messages that have become safe.
    pub completions: Vec<(Waiter, Ending)>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
            && self.decided.is_empty()
            && self.parcels.is_empty()
            && self.deliveries.is_empty()
            && self.completions.is_empty()
    }
}

struct Pipe {
    full: ArrayQueue<Batch>,
    credits: ArrayQueue<Batch>,
    /// Whether the sender waits for a credit.
    starved: AtomicBool,
}

impl Pipe {
    fn new() -> Self {
        let credits = ArrayQueue::new(CREDITS_PER_PIPE);
        while credits.push(Batch::default()).is_ok() {}
        Self {
            full: ArrayQueue::new(CREDITS_PER_PIPE),
            credits,
            starved: AtomicBool::new(false),
        }
    }

    fn take_credit(&self) -> Option<Batch> {
        self.credits.pop().or_else(|| {
            self.starved.store(true, SeqCst);
            fence(SeqCst);
            // A credit that came back before the flag was up rang no bell.
            self.credits.pop()
        })
    }
}

struct Peer {
    open: Batch,
    to: Arc<Pipe>,
    from: Arc<Pipe>,
    doorbell: Arc<Doorbell>,
}

/// One shard's ends of its pipes.
pub(crate) struct Handoff {
    shard: usize,
    peers: Vec<Peer>,
}

impl Handoff {
    /// Joins the shards that own these bells.
    pub fn mesh(doorbells: &[Arc<Doorbell>]) -> Vec<Self> {
        let count = doorbells.len();
        let pipes: Vec<_> = (0..count * count).map(|_| Arc::new(Pipe::new())).collect();
        let ends_of = |shard: usize| {
            let peers = doorbells.iter().enumerate().map(|(peer, doorbell)| Peer {
                open: Batch::default(),
                to: pipes[shard * count + peer].clone(),
                from: pipes[peer * count + shard].clone(),
                doorbell: doorbell.clone(),
            });
            Self {
                shard,
                peers: peers.collect(),
            }
        };
        (0..count).map(ends_of).collect()
    }

    /// The open batch for `shard`. The one for this shard itself is never sent.
    #[inline]
    pub fn batch_for(&mut self, shard: usize) -> &mut Batch {
        &mut self.peers[shard].open
    }

    /// Tells whoever waits for a message that it is safe.
    #[inline]
    pub fn complete(&mut self, origin: Origin, ending: Ending) {
        self.batch_for(origin.shard.into())
            .completions
            .push((origin.waiter, ending));
    }

    /// Earns every shard a turn, this one too.
    pub fn ring_all(&self) {
        self.peers.iter().for_each(|peer| peer.doorbell.ring());
    }

    /// Whether a message waits for credit. Completions do not count, nor do jobs, which the shard of their source awaits.
    pub fn has_unsent_messages(&self) -> bool {
        let mut open = self.peers.iter().map(|peer| &peer.open);
        open.any(|batch| !(batch.parcels.is_empty() && batch.deliveries.is_empty()))
    }

    /// Sends every open batch for which there is credit.
    pub fn flush(&mut self) {
        for (shard, peer) in self.peers.iter_mut().enumerate() {
            if shard == self.shard || peer.open.is_empty() {
                continue;
            }
            if let Some(empty) = peer.to.take_credit() {
                let sent = peer.to.full.push(std::mem::replace(&mut peer.open, empty));
                assert!(sent.is_ok(), "a pipe has a place for each of its credits");
                peer.doorbell.ring();
            }
        }
    }

    /// The next batch from `shard`. Empty it and [`give_back`](Self::give_back).
    #[inline]
    pub fn receive(&mut self, shard: usize) -> Option<Batch> {
        self.peers[shard].from.full.pop()
    }

    /// Returns a consumed batch to `shard` as credit.
    pub fn give_back(&mut self, shard: usize, batch: Batch) {
        debug_assert!(batch.is_empty());
        let peer = &self.peers[shard];
        assert!(
            peer.from.credits.push(batch).is_ok(),
            "a pipe has a place for each of its credits"
        );
        if peer.from.starved.swap(false, SeqCst) {
            peer.doorbell.ring();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;
    use crate::shard::work::RedriveIndex;

    #[test]
    fn without_credit_work_waits_in_order_and_a_returned_credit_wakes_the_sender() {
        let doorbells = [Arc::<Doorbell>::default(), Arc::default()];
        let [mut sender, mut receiver] = Handoff::mesh(&doorbells).try_into().ok().unwrap();
        for slot in (0..10).map(RedriveIndex) {
            sender.complete(
                Origin {
                    shard: 1,
                    waiter: Waiter::Redrive { slot },
                },
                Ending::Safe,
            );
            sender.flush();
        }

        let mut batches = Vec::new();
        for _ in 0..2 {
            while let Some(mut batch) = receiver.receive(0) {
                batches.push(
                    batch
                        .completions
                        .drain(..)
                        .map(|(waiter, _)| waiter)
                        .collect::<Vec<_>>(),
                );
                receiver.give_back(0, batch);
            }
            sender.flush();
        }
        assert!(batches.iter().map(Vec::len).eq([1, 1, 1, 1, 6]));
        assert!(
            batches.concat().into_iter().eq((0..10)
                .map(RedriveIndex)
                .map(|slot| Waiter::Redrive { slot }))
        );
        assert!(!doorbells[0].try_sleep(Waker::noop()));
    }
}
