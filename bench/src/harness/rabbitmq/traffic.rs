//! Makes each message from its sequence number, and checks what reached the target queue.

use shardbridge_servers::rabbitmq::{BasicProperties, Message, table, text};

use super::Load;
use crate::harness::stub::{Arrivals, Fault, check_order, excerpt, payload};
use crate::harness::workload::Content;

const CONTENT: Content = Content {
    header_region: "eu-west-1",
    header_event_type: "reading",
    payload_priority: "normal",
    payload_region: "eu-west-1",
};
const TRANSIENT: u8 = 1;
const PERSISTENT: u8 = 2;

/// One contender's messages. They are numbered across trials, so that a late duplicate is known as one.
pub struct Traffic {
    load: Load,
    template: Vec<u8>,
    sent: u64,
    arrivals: Arrivals,
    latest_by_key: Vec<u64>,
    duplicates: u64,
}

impl Traffic {
    /// Begins with message 0.
    pub fn new(load: Load) -> Self {
        Self {
            load,
            template: payload::template(&CONTENT, 0, load.payload_bytes),
            sent: 0,
            arrivals: Arrivals::default(),
            latest_by_key: vec![0; load.keys as usize],
            duplicates: 0,
        }
    }

    /// The next message, which must now arrive.
    pub fn next_message(&mut self, exchange: &str) -> Message {
        let sequence = self.sent;
        self.sent += 1;
        let mut body = self.template.clone();
        payload::stamp(&mut body, sequence);
        Message {
            exchange: exchange.to_owned(),
            routing_key: format!("events.device-{}", self.key_of(sequence)),
            payload: body,
            properties: self.properties_of(sequence),
        }
    }

    /// Checks a message from the target queue. A contender may add headers and properties of its own.
    pub fn verify(&mut self, received: &Message) -> Result<(), Fault> {
        let sequence = payload::claimed_sequence(&received.payload)
            .filter(|&sequence| sequence < self.sent)
            .ok_or_else(|| Fault::Unknown {
                found: excerpt(&received.payload),
            })?;
        let altered = |part, found: &[u8]| Fault::Altered {
            sequence,
            part,
            found: excerpt(found),
        };
        if !payload::matches(&received.payload, &self.template, sequence) {
            return Err(altered("payload", &received.payload));
        }
        let (sent, found) = (self.properties_of(sequence), &received.properties);
        let kept = (sent.content_type(), sent.delivery_mode());
        let arrived = (found.content_type(), found.delivery_mode());
        if arrived != kept {
            return Err(altered("properties", format!("{arrived:?}").as_bytes()));
        }
        let mut headers = sent.headers().iter().flatten();
        if !headers.all(|(name, value)| received.header_value(name.as_str()) == Some(value)) {
            let found = format!("{:?}", found.headers());
            return Err(altered("headers", found.as_bytes()));
        }
        if !self.arrivals.insert(sequence) {
            self.duplicates += 1;
            return Ok(());
        }
        let key = self.key_of(sequence);
        check_order(&mut self.latest_by_key[key], sequence)
    }

    /// Fails, naming the oldest that is missing, unless every message has arrived.
    pub fn check_complete(&self) -> Result<(), Fault> {
        match self.arrivals.first_missing() {
            sequence if sequence < self.sent => Err(Fault::Undelivered { sequence }),
            _ => Ok(()),
        }
    }

    /// The count of messages that arrived intact.
    pub fn verified(&self) -> u64 {
        self.arrivals.count()
    }

    /// The count of arrivals after a message's first.
    pub fn duplicates(&self) -> u64 {
        self.duplicates
    }

    fn key_of(&self, sequence: u64) -> usize {
        (sequence % u64::from(self.load.keys)) as usize
    }

    fn properties_of(&self, sequence: u64) -> BasicProperties {
        let mode = if self.load.persistent {
            PERSISTENT
        } else {
            TRANSIENT
        };
        BasicProperties::default()
            .with_content_type("application/json".into())
            .with_delivery_mode(mode)
            .with_headers(table([
                ("region", text(CONTENT.header_region)),
                ("event_type", text(CONTENT.header_event_type)),
                ("sequence", (sequence as i64).into()),
            ]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends four messages on two keys, and verifies them after `change`. Returns the duplicates.
    fn deliver(change: impl FnOnce(&mut Vec<Message>)) -> Result<u64, Fault> {
        let mut traffic = Traffic::new(Load {
            keys: 2,
            ..Load::REFERENCE
        });
        let mut messages: Vec<_> = (0..4).map(|_| traffic.next_message("in")).collect();
        change(&mut messages);
        for message in &messages {
            traffic.verify(message)?;
        }
        traffic.check_complete().map(|()| traffic.duplicates())
    }

    #[test]
    fn allows_duplicates_added_headers_and_overtaking_between_keys() {
        assert_eq!(deliver(|all| all.push(all[0].clone())), Ok(1));
        assert_eq!(
            deliver(|all| all[0] = all[0].clone().header("x", "")),
            Ok(0)
        );
        assert_eq!(deliver(|all| all.swap(0, 1)), Ok(0));
    }

    #[test]
    fn finds_lost_reordered_and_foreign_messages() {
        let lost = deliver(|all| all[2] = all[0].clone());
        assert_eq!(lost, Err(Fault::Undelivered { sequence: 2 }));
        let reordered = deliver(|all| all.swap(1, 3));
        assert!(matches!(
            reordered,
            Err(Fault::Reordered { sequence: 1, .. })
        ));
        let foreign = deliver(|all| payload::stamp(&mut all[0].payload, 4));
        assert!(matches!(foreign, Err(Fault::Unknown { .. })));
    }

    #[test]
    fn names_the_part_that_was_altered() {
        let part =
            |change: fn(Message) -> Message| match deliver(|all| all[1] = change(all[1].clone())) {
                Err(Fault::Altered { part, .. }) => part,
                other => panic!("{other:?}"),
            };
        assert_eq!(part(|message| message.padded_to(257)), "payload");
        assert_eq!(part(|message| message.header("sequence", "1")), "headers");
        assert_eq!(
            part(|message| message.with(|all| all.with_delivery_mode(TRANSIENT))),
            "properties"
        );
    }
}
