//! Just enough of MQTT's wire format to watch it. It shares no code with the router.

use bytes::{Bytes, BytesMut};
use rumqttc::v5::mqttbytes::v5::Packet;

/// How much of a packet the proxy keeps.
const HEAD_BYTES: usize = 512;

/// A control packet's type, from CONNECT (1) to AUTH (15).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "these are the specification's names")]
pub enum Kind {
    Connect,
    ConnAck,
    Publish,
    PubAck,
    PubRec,
    PubRel,
    PubComp,
    Subscribe,
    SubAck,
    Unsubscribe,
    UnsubAck,
    PingReq,
    PingResp,
    Disconnect,
    Auth,
}

/// The bytes of one MQTT 5 or 3.1.1 packet.
#[derive(Clone, Debug)]
pub struct Frame {
    bytes: Bytes,
    body_offset: usize,
}

impl Frame {
    /// Takes the first packet out of `buffer`, once it is whole.
    pub fn take(buffer: &mut BytesMut) -> Option<Self> {
        let length_bytes = buffer
            .iter()
            .skip(1)
            .take(4)
            .position(|byte| byte & 0x80 == 0)?
            + 1;
        let digits = buffer[1..=length_bytes].iter().rev();
        let body_length = digits.fold(0, |length, byte| length << 7 | usize::from(byte & 0x7f));
        let body_offset = 1 + length_bytes;
        let length = body_offset + body_length;
        (buffer.len() >= length).then(|| Self {
            bytes: buffer.split_to(length).freeze(),
            body_offset,
        })
    }

    /// A copy of the packet's start, which does not keep the read buffer alive.
    pub(crate) fn head(&self) -> Self {
        let head = &self.bytes[..self.bytes.len().min(HEAD_BYTES)];
        Self {
            bytes: Bytes::copy_from_slice(head),
            body_offset: self.body_offset,
        }
    }

    /// The packet as it is on the wire.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Its type.
    pub fn kind(&self) -> Kind {
        use Kind::*;
        const KINDS: [Kind; 15] = [
            Connect,
            ConnAck,
            Publish,
            PubAck,
            PubRec,
            PubRel,
            PubComp,
            Subscribe,
            SubAck,
            Unsubscribe,
            UnsubAck,
            PingReq,
            PingResp,
            Disconnect,
            Auth,
        ];
        KINDS[usize::from(self.bytes[0] >> 4) - 1]
    }

    /// The packet id of a PUBLISH above QoS 0, a subscription or an acknowledgement.
    pub fn packet_id(&self) -> u16 {
        let is_publish = self.kind() == Kind::Publish;
        self.u16_at(if is_publish {
            2 + self.topic().len()
        } else {
            0
        })
    }

    /// The topic of a PUBLISH.
    pub fn topic(&self) -> &str {
        let topic = &self.body()[2..][..usize::from(self.u16_at(0))];
        str::from_utf8(topic).expect("a topic is UTF-8")
    }

    /// The QoS of a PUBLISH.
    pub fn qos(&self) -> u8 {
        self.bytes[0] >> 1 & 3
    }

    /// The protocol level of a CONNECT: 4 for 3.1.1, or 5.
    pub fn protocol_level(&self) -> u8 {
        self.body()[6]
    }

    /// The whole packet as rumqttc reads it, in MQTT 5.
    #[track_caller]
    pub fn decode(&self) -> Packet {
        Packet::read(&mut BytesMut::from(self.bytes()), None).expect("a whole MQTT 5 packet")
    }

    fn body(&self) -> &[u8] {
        &self.bytes[self.body_offset..]
    }

    fn u16_at(&self, offset: usize) -> u16 {
        u16::from_be_bytes([self.body()[offset], self.body()[offset + 1]])
    }
}
