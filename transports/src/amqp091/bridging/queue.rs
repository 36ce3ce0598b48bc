//! A queue that is read for bridges.

use shardbridge_core::message::{Reason, ReasonCode};
use shardbridge_core::ports::Fault;

use crate::amqp091::topology::SourceQueue;

pub struct BridgedQueue {
    pub queue: SourceQueue,
    /// As `topic:NAME`.
    pub source: String,
    /// Whether a bridge, live or retiring, takes its messages.
    pub(super) has_rule: bool,
    /// The tag of its last delivery.
    pub last_tag: u64,
}

impl BridgedQueue {
    /// Why its messages go to the dead-letter queue, if they do.
    #[inline]
    pub fn fault(&self) -> Option<Fault> {
        (!self.has_rule).then(|| {
            let detail = format!(
                "the last bridge of {} was deleted before it had copied this message",
                self.source
            );
            Fault {
                reason: Reason::new(ReasonCode::Unmatched, detail),
                payload: None,
            }
        })
    }
}
