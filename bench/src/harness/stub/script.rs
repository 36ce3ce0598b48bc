//! Messages that a user has written, which the source sends in turn and without end.

use anyhow::{Result, ensure};
use bytes::BytesMut;
use rumqttc::v5::mqttbytes::{QoS, v5};

use super::wire::{self, Frame, Publish};

/// Their routes may do anything with them, so the sink only counts what arrives.
#[derive(Clone)]
pub struct Script {
    /// Each one's topic, properties and payload.
    messages: Vec<[Vec<u8>; 3]>,
    /// The property that names the peer's subscription.
    subscription: Vec<u8>,
    /// The count of messages at the sink.
    pub arrivals: u64,
}

impl Script {
    /// From at least one message.
    pub fn new(messages: impl IntoIterator<Item = v5::Publish>) -> Result<Self> {
        let encode = |message| {
            let mut frame = BytesMut::new();
            v5::Publish {
                qos: QoS::AtLeastOnce,
                pkid: 1,
                ..message
            }
            .write(&mut frame)?;
            let parsed = Frame::parse(&frame)
                .and_then(|frame| Publish::parse(frame.body))
                .expect("a valid PUBLISH");
            Ok([parsed.topic, parsed.properties, parsed.payload].map(<[u8]>::to_vec))
        };
        let messages = messages
            .into_iter()
            .map(encode)
            .collect::<Result<Vec<_>>>()?;
        ensure!(
            !messages.is_empty(),
            "it has no message; write one message line a line"
        );
        Ok(Self {
            messages,
            subscription: Vec::new(),
            arrivals: 0,
        })
    }

    /// The count of messages, and the mean size of their payloads.
    pub fn size(&self) -> (usize, usize) {
        let total_bytes: usize = self
            .messages
            .iter()
            .map(|[.., payload]| payload.len())
            .sum();
        (self.messages.len(), total_bytes / self.messages.len())
    }

    pub(super) fn set_subscription_id(&mut self, id: Option<usize>) {
        const SUBSCRIPTION_ID: u8 = 0x0b;
        self.subscription.clear();
        if let Some(id) = id {
            self.subscription.push(SUBSCRIPTION_ID);
            wire::put_variable_integer(&mut self.subscription, id);
        }
    }

    #[inline]
    pub(super) fn encode(&self, sequence: u64, output: &mut Vec<u8>) {
        let [topic, properties, payload] =
            &self.messages[(sequence % self.messages.len() as u64) as usize];
        wire::put_publish(
            output,
            [topic, &[]],
            wire::packet_id_of(sequence),
            [properties, &self.subscription],
            payload,
        );
    }
}
