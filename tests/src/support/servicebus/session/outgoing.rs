//! Deliveries to the client, and its outcomes for them.

use std::time::Instant;

use fe2o3_amqp::types::definitions::{Handle, Role};
use fe2o3_amqp::types::messaging::{DeliveryState, Rejected};
use fe2o3_amqp::types::performatives::{Disposition, Performative, Transfer};

use super::{Context, Session};
use crate::support::servicebus::link::Node;
use crate::support::servicebus::namespace::{LOCK_LOST, Namespace, Operation};
use crate::support::servicebus::wire;

/// Room in a frame for its header and a transfer.
const TRANSFER_BYTES_MAX: usize = 128;

impl Session {
    pub(super) fn on_disposition(&mut self, disposition: &Disposition, namespace: &mut Namespace) {
        let outcome = (disposition.state.as_ref()).filter(|state| state.is_terminal());
        let (Some(outcome), Role::Receiver) = (outcome, &disposition.role) else {
            return;
        };
        let ids = disposition.first..=disposition.last.unwrap_or(disposition.first);
        for id in Vec::from_iter(self.unsettled.keys().copied().filter(|id| ids.contains(id))) {
            let (_, path, token) = self.unsettled.remove(&id).expect("it was just listed");
            let result = namespace.attempt(Operation::Settle).and_then(|()| {
                if namespace.store(&path)?.settle(&token, outcome) {
                    // The outcome is echoed. An error in the echo would say that it was not applied.
                    return Ok(match outcome {
                        DeliveryState::Rejected(_) => {
                            DeliveryState::Rejected(Rejected { error: None })
                        }
                        other => other.clone(),
                    });
                }
                namespace.counts.locks_lost += 1;
                Err(wire::error(LOCK_LOST, "The lock supplied is invalid."))
            });
            if !disposition.settled {
                self.send_outcome(Role::Sender, id, result);
            }
        }
    }

    /// Starts one delivery on a link. False if there is no credit or nothing to send.
    pub(super) fn deliver(&mut self, handle: u32, context: &mut Context) -> bool {
        let link = self.links.get_mut(&handle).expect("an attached link");
        if link.client_sends || link.credit == 0 {
            return false;
        }
        let (id, mut is_settled) = (self.next_delivery_id, true);
        let next = if let Node::Entity(path) = &link.node {
            is_settled = link.is_presettled;
            let store = context.namespace.store(path).ok();
            (store.and_then(|store| store.deliver(!is_settled, link.session_id.as_deref()))).map(
                |stored| {
                    if !is_settled {
                        let lock = (handle, path.clone(), stored.lock_token());
                        self.unsettled.insert(id, lock);
                    }
                    (stored.delivery_tag(), stored.encode())
                },
            )
        } else {
            (link.responses.pop_front()).map(|bytes| (id.to_be_bytes().into(), bytes))
        };
        let Some((tag, bytes)) = next else {
            if link.drains {
                link.delivery_count = link.delivery_count.wrapping_add(link.credit);
                link.credit = 0;
                self.send_flow(Some(handle));
            }
            return false;
        };
        link.credit -= 1;
        link.delivery_count = link.delivery_count.wrapping_add(1);
        link.last_used = Instant::now();
        self.next_delivery_id += 1;
        let chunks = bytes.chunks(context.frame_bytes_max - TRANSFER_BYTES_MAX);
        let last = chunks.len() - 1;
        for (index, chunk) in chunks.enumerate() {
            let transfer = Transfer {
                handle: Handle(handle),
                delivery_id: (index == 0).then_some(id),
                delivery_tag: (index == 0).then(|| tag.clone().into()),
                message_format: (index == 0).then_some(0),
                settled: Some(is_settled),
                more: index < last,
                rcv_settle_mode: None,
                state: None,
                resume: false,
                aborted: false,
                batchable: false,
            };
            self.waiting.push_back((transfer, chunk.into()));
        }
        true
    }

    pub(super) fn flush(&mut self) {
        while self.client_window > 0
            && let Some((transfer, payload)) = self.waiting.pop_front()
        {
            self.client_window -= 1;
            self.next_outgoing_id += 1;
            (self.output).push((Performative::Transfer(transfer), payload));
        }
    }
}
