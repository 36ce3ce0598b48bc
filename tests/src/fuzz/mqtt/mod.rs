//! The MQTT link invents no message, writes only MQTT, and does the same however TCP cuts the stream.
//!
//! An input is a byte that picks the [`Mode`], and then what the broker sends.

mod engine;
mod wire;

use bytes::BytesMut;
use shardbridge_core::message::Value;

use super::{FuzzTarget, assert_printable};
use engine::{Engine, Reaction};
use wire::{CONNACK, PINGRESP, PUBLISH, SUBACK, packet};

pub const TARGET: FuzzTarget = FuzzTarget {
    name: "mqtt",
    check,
    seeds,
    tokens: b"\xd0\x00 \x40\x02\x10\x02 \x50\x02\x00\x02 \x62\x02\x00\x01 \x70\x02\x00\x02 \xe0\x01\x8e \
        \xb0\x04\xff\x00\x00\x00 \x00\x04in/a \x26\x00\x01a\x00\x01b \x0b\x01 \x23\x00\x01 \x21\x00\x01 \
        \x27\x00\x00\x00\x10 \x13\x00\x01 \x24\x00 \x1f\x00\x01\x1b \xff\xff\xff\x7f \x81\x80\x40",
};

/// A last packet that claims a size in this range is filled up, to pass the limit on messages.
const PADDED_BYTES: std::ops::Range<usize> = (1 << 20) + 1..(1 << 20) + 128;

#[derive(Clone, Copy)]
struct Mode {
    is_v5: bool,
    sends_qos2: bool,
    /// Whether the engine has room only after the packets have come.
    is_congested: bool,
}

fn seeds() -> Vec<Vec<u8>> {
    let seed = |mode: u8| {
        let properties = |own: &[u8]| match mode & 1 {
            0 => Vec::new(),
            _ => [&[own.len() as u8], own].concat(),
        };
        let publish = |flags: u8, id: &[u8], own: &[u8]| {
            packet(
                PUBLISH | flags,
                &[b"\0\x04in/a", id, &properties(own), b"body"].concat(),
            )
        };
        let rich = b"\x01\x01\x02\0\0\0\x09\x03\0\x01t\x08\0\x01r\x09\0\x01\xff\x26\0\x01k\0\x01v";
        let answers: &[u8] = if mode & 2 == 0 {
            &[0x40]
        } else {
            &[0x50, 0x70]
        };
        // The link numbers QoS 1 from 0x1001, QoS 2 from 1, and SUBSCRIBEs from 0xff00.
        let high = if mode & 2 == 0 { 0x10 } else { 0 };
        let answer = |first: &u8| [1, 2, 3].map(|id| packet(*first, &[high, id])).concat();
        let oversize: &[u8] = if mode == 5 {
            b"\x32\x81\x80\x40\0\x04in/a\0\x09\0"
        } else {
            b""
        };
        [
            vec![mode],
            packet(
                CONNACK,
                &[&[0, 0][..], &properties(b"\x21\0\x09\x13\0\x05")].concat(),
            ),
            packet(SUBACK, &[&[0xff, 0][..], &properties(b""), &[1]].concat()),
            publish(0b001, b"", b""),
            publish(0b010, b"\0\x01", rich),
            publish(0b100, b"\0\x02", b""),
            packet(PINGRESP, b""),
            publish(0b010, b"\0\x03", b""),
            packet(0x62, b"\0\x02"),
            answers.iter().flat_map(answer).collect(),
            oversize.into(),
        ]
        .concat()
    };
    (0..8).map(seed).collect()
}

fn check(input: &[u8]) -> bool {
    let Some((first, stream)) = input.split_first() else {
        return false;
    };
    let mode = Mode {
        is_v5: first & 1 != 0,
        sends_qos2: first & 2 != 0,
        is_congested: first & 4 != 0,
    };
    let mut whole = Engine::new(mode, usize::MAX);
    let mut chunked = Engine::new(mode, usize::from(first >> 3) + 1);
    let mut sent = Vec::new();
    let mut has_delivered = false;
    for burst in &bursts(stream) {
        let reaction = whole.feed(burst);
        assert_eq!(chunked.feed(burst), reaction, "chunking matters");
        sent.extend(wire::packets(burst).filter_map(|packet| wire::message(packet, mode.is_v5)));
        has_delivered |= check_arrivals(&reaction, &mut sent);
        assert_is_mqtt(&reaction.written, mode);
    }
    whole.finish();
    chunked.finish();
    has_delivered
}

/// Cuts the stream where a broker would wait for the link. Answers that overtake their questions
/// would make the result depend on timing.
fn bursts(stream: &[u8]) -> Vec<Vec<u8>> {
    let packets: Vec<_> = wire::packets(stream).collect();
    let ends_burst = |packet: &&[u8]| [CONNACK, SUBACK, PINGRESP].contains(&packet[0]);
    let mut bursts: Vec<_> = packets
        .split_inclusive(ends_burst)
        .map(<[_]>::concat)
        .collect();
    if let (Some(packet), Some(burst)) = (packets.last(), bursts.last_mut())
        && let Some(size) = wire::size(packet).filter(|size| PADDED_BYTES.contains(size))
    {
        burst.extend_from_slice(&vec![0; size - packet.len()]);
    }
    bursts
}

/// Each sound arrival is one of `sent`, in order. Tells whether there was one.
fn check_arrivals(reaction: &Reaction, sent: &mut Vec<(&[u8], &[u8])>) -> bool {
    let mut has_delivered = false;
    for (envelope, _, fault) in &reaction.arrivals {
        assert!(str::from_utf8(envelope.source()).is_ok());
        for (name, value) in envelope.headers() {
            assert!(
                matches!(Value::text_or_bytes(name), Value::Text(_)) && value.as_str().is_some()
            );
        }
        if fault.is_none() {
            let message = (envelope.source(), envelope.payload());
            let position = sent.iter().position(|sent| *sent == message);
            sent.drain(..=position.expect("an arrival was sent"));
            has_delivered = true;
        }
    }
    has_delivered
}

fn assert_is_mqtt(written: &[u8], mode: Mode) {
    let mut bytes = BytesMut::from(written);
    while !bytes.is_empty() {
        if mode.is_v5 {
            rumqttc::v5::mqttbytes::v5::Packet::read(&mut bytes, None).unwrap();
        } else {
            // rumqttc does not know the bridge mode, which is the top bit of a CONNECT's level.
            if bytes[0] == 0x10 {
                bytes[8] &= 0x7f;
            }
            rumqttc::mqttbytes::v4::Packet::read(&mut bytes, usize::MAX).unwrap();
        }
    }
}
