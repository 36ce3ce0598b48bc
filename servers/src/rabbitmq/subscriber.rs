//! A consumer that keeps what it receives.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use lapin::Consumer;

use super::Message;
use super::client::RUNTIME;
use crate::wait::poll;

/// Takes every message of one queue, for as long as the [`Client`](super::Client) that made it lives.
pub struct Subscriber {
    queue: String,
    received: Arc<Mutex<Vec<Message>>>,
}

impl Subscriber {
    pub(super) fn start(queue: &str, mut consumer: Consumer) -> Self {
        let received = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::clone(&received);
        RUNTIME.spawn(async move {
            while let Some(Ok(delivery)) = consumer.next().await {
                shared.lock().unwrap().push(delivery.into());
            }
        });
        Self {
            queue: queue.to_owned(),
            received,
        }
    }

    /// All that has arrived so far.
    pub fn received(&self) -> Vec<Message> {
        self.received.lock().unwrap().clone()
    }

    /// How many messages have arrived so far.
    pub fn count(&self) -> usize {
        self.received.lock().unwrap().len()
    }

    /// Removes and returns all that has arrived so far.
    pub fn take(&self) -> Vec<Message> {
        std::mem::take(&mut self.received.lock().unwrap())
    }

    /// Waits until at least `count` messages have arrived, and returns all so far.
    #[track_caller]
    pub fn wait_for_messages(&self, count: usize) -> Vec<Message> {
        poll(|| (self.count() >= count).then_some(()));
        let received = self.received();
        assert!(
            received.len() >= count,
            "{} of {count} messages arrived in {}",
            received.len(),
            self.queue
        );
        received
    }

    /// Waits until each of the numbers has arrived at least once, and returns all messages so far.
    #[track_caller]
    pub fn wait_for_numbers(&self, numbers: Range<usize>) -> Vec<Message> {
        let mut missing: BTreeSet<usize> = numbers.collect();
        let mut checked = 0;
        poll(|| {
            let received = self.received.lock().unwrap();
            for message in &received[checked..] {
                missing.remove(&message.number());
            }
            checked = received.len();
            missing.is_empty().then_some(())
        });
        let first: Vec<_> = missing.iter().take(10).collect();
        assert!(
            missing.is_empty(),
            "{} messages are missing in {}: {first:?}",
            missing.len(),
            self.queue
        );
        self.received()
    }
}
