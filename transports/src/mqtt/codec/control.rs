//! Every packet but PUBLISH.

use super::properties::{self, Field, Properties};
use super::reason::Answer;
use super::{
    Header, Malformed, Qos, Reader, VARINT_MAX, Version, kind, put_field, put_packet, put_varint,
    varint_width,
};

pub const PINGREQ: [u8; 2] = [kind::PINGREQ, 0];
pub const DISCONNECT: [u8; 2] = [kind::DISCONNECT, 0];

/// A successful PUBACK, PUBREC, PUBREL or PUBCOMP, which is the same in both versions.
#[inline]
pub fn ack(kind: u8, packet_id: u16) -> [u8; 4] {
    let [high, low] = packet_id.to_be_bytes();
    [kind, 2, high, low]
}

/// When a SUBSCRIBE of MQTT 5 brings the retained messages. One of 3.1.1 always does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replay {
    Always = 0,
    IfNew = 1,
    Never = 2,
}

/// A SUBSCRIBE. It has one filter, because an identifier applies to the whole packet.
pub struct Subscribe<'a> {
    pub packet_id: u16,
    pub filter: &'a str,
    pub qos: Qos,
    pub no_local: bool,
    pub replay: Replay,
    pub identifier: Option<u32>,
}

impl Subscribe<'_> {
    pub fn put(&self, out: &mut Vec<u8>, version: Version) {
        const RETAIN_AS_PUBLISHED: u8 = 0x08;
        let mut body = self.packet_id.to_be_bytes().to_vec();
        let mut options = self.qos as u8;
        if version == Version::V5 {
            options |=
                u8::from(self.no_local) << 2 | RETAIN_AS_PUBLISHED | (self.replay as u8) << 4;
            match self.identifier {
                Some(identifier) => {
                    body.extend([
                        1 + varint_width(identifier as usize) as u8,
                        properties::SUBSCRIPTION_ID,
                    ]);
                    put_varint(&mut body, identifier as usize);
                }
                None => body.push(0),
            }
        }
        put_field(&mut body, self.filter.as_bytes());
        body.push(options);
        put_packet(out, kind::SUBSCRIBE, &body);
    }
}

/// Appends an UNSUBSCRIBE of one filter.
pub fn put_unsubscribe(out: &mut Vec<u8>, packet_id: u16, filter: &str, version: Version) {
    let mut body = packet_id.to_be_bytes().to_vec();
    if version == Version::V5 {
        body.push(0);
    }
    put_field(&mut body, filter.as_bytes());
    put_packet(out, kind::UNSUBSCRIBE, &body);
}

/// What a broker grants in its CONNACK.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub session_present: bool,
    pub session_expiry_s: Option<u32>,
    pub keep_alive_s: Option<u16>,
    pub receive_maximum: u16,
    pub packet_bytes_max: usize,
    pub qos_max: Qos,
    pub retain_available: bool,
    pub identifiers_available: bool,
    pub shares_available: bool,
    pub topic_alias_maximum: u16,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            session_present: false,
            session_expiry_s: None,
            keep_alive_s: None,
            receive_maximum: u16::MAX,
            packet_bytes_max: Header::BYTES_MAX + VARINT_MAX,
            qos_max: Qos::Two,
            retain_available: true,
            identifiers_available: false,
            shares_available: true,
            topic_alias_maximum: 0,
        }
    }
}

/// A packet from the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control<'a> {
    ConnAck(Result<Terms, Answer<'a>>),
    PubAck(u16, Answer<'a>),
    PubRec(u16, Answer<'a>),
    PubRel(u16),
    PubComp(u16, Answer<'a>),
    SubAck(u16, Answer<'a>),
    UnsubAck(u16, Answer<'a>),
    PingResp,
    Disconnect(Answer<'a>),
}

impl<'a> Control<'a> {
    #[inline]
    pub fn read(first: u8, body: &'a [u8], version: Version) -> Result<Self, Malformed> {
        let reader = &mut Reader(body);
        Ok(match first {
            kind::PUBACK => Self::PubAck(reader.u16()?, read_answer(reader)?),
            kind::PUBREC => Self::PubRec(reader.u16()?, read_answer(reader)?),
            kind::PUBREL => Self::PubRel(reader.u16()?),
            kind::PUBCOMP => Self::PubComp(reader.u16()?, read_answer(reader)?),
            kind::PINGRESP => Self::PingResp,
            kind::DISCONNECT => Self::Disconnect(read_answer(reader)?),
            kind::CONNACK => Self::ConnAck(read_connack(reader, version)?),
            kind::SUBACK => Self::SubAck(reader.u16()?, read_filter_answer(reader, version)?),
            // In 3.1.1 it has no code, and always means success.
            kind::UNSUBACK if version == Version::V311 => {
                Self::UnsubAck(reader.u16()?, read_answer(reader)?)
            }
            kind::UNSUBACK => Self::UnsubAck(reader.u16()?, read_filter_answer(reader, version)?),
            _ => return Err(Malformed("a packet is of a kind that was not asked for")),
        })
    }
}

/// A reason code and properties, which may both be left out.
#[inline]
fn read_answer<'a>(reader: &mut Reader<'a>) -> Result<Answer<'a>, Malformed> {
    let Ok(code) = reader.byte() else {
        return Ok(Answer {
            code: 0,
            comment: None,
        });
    };
    Ok(Answer {
        code,
        comment: Properties::take_if_any(reader)?.reason_string(),
    })
}

/// The properties of a SUBACK or UNSUBACK, and the code of its one filter.
fn read_filter_answer<'a>(
    reader: &mut Reader<'a>,
    version: Version,
) -> Result<Answer<'a>, Malformed> {
    let comment = match version {
        Version::V5 => Properties::take(reader)?.reason_string(),
        Version::V311 => None,
    };
    let code = reader.byte()?;
    Ok(Answer { code, comment })
}

fn read_connack<'a>(
    reader: &mut Reader<'a>,
    version: Version,
) -> Result<Result<Terms, Answer<'a>>, Malformed> {
    let [flags, code] = reader.array()?;
    let mut properties = Properties::take_if_any(reader)?;
    if code != 0 {
        // 3.1.1's return codes, with which an old broker also answers an MQTT 5 client.
        let code = [0x84, 0x85, 0x88, 0x86, 0x87]
            .get(usize::from(code) - 1)
            .copied()
            .unwrap_or(code);
        return Ok(Err(Answer {
            code,
            comment: properties.reason_string(),
        }));
    }
    let mut terms = Terms {
        session_present: flags & 1 != 0,
        identifiers_available: version == Version::V5,
        ..Terms::default()
    };
    while let Some((identifier, field)) = properties.read()? {
        let Field::Number(number) = field else {
            continue;
        };
        match identifier {
            properties::RECEIVE_MAXIMUM | properties::MAXIMUM_PACKET_SIZE if number == 0 => {
                return Err(Malformed("its CONNACK sets a limit to zero"));
            }
            properties::RECEIVE_MAXIMUM => terms.receive_maximum = number as u16,
            properties::MAXIMUM_PACKET_SIZE => {
                terms.packet_bytes_max = terms.packet_bytes_max.min(number as usize)
            }
            properties::TOPIC_ALIAS_MAXIMUM => terms.topic_alias_maximum = number as u16,
            properties::SESSION_EXPIRY => terms.session_expiry_s = Some(number),
            properties::SERVER_KEEP_ALIVE => terms.keep_alive_s = Some(number as u16),
            properties::MAXIMUM_QOS => {
                terms.qos_max = Qos::from_number(number as u8).unwrap_or(Qos::Two)
            }
            properties::RETAIN_AVAILABLE => terms.retain_available = number != 0,
            properties::SUBSCRIPTION_IDS_AVAILABLE => terms.identifiers_available &= number != 0,
            properties::SHARED_SUBSCRIPTIONS_AVAILABLE => terms.shares_available = number != 0,
            _ => {}
        }
    }
    Ok(Ok(terms))
}
