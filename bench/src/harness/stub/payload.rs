//! The generated JSON documents. Each holds its sequence number twice, first and last, so that
//! one message's head on another's tail is noticed.

use crate::harness::workload::Content;

/// The smallest payload that holds the fixed fields.
pub const PAYLOAD_BYTES_MIN: usize = 128;
/// The largest payload that the stub makes.
pub const PAYLOAD_BYTES_MAX: usize = 1024 * 1024;

const STAMP_BYTES: usize = 16;
const OPENING: &str = r#"{"seq":""#;
const CLOSING: &str = r#""}"#;
const MIDDLE_START: usize = OPENING.len() + STAMP_BYTES;

/// A document of exactly `size_bytes`, with blank stamps.
///
/// The bulk is small fields of mixed types, since one long string would flatter a parser. They lie
/// between the two fields that rules read.
pub fn template(content: &Content, variant: usize, size_bytes: usize) -> Vec<u8> {
    let blank = "0".repeat(STAMP_BYTES);
    let (priority, region) = (content.payload_priority, content.payload_region);
    let mut head = format!(r#"{OPENING}{blank}","priority":"{priority}","#);
    let note = r#""note":""#;
    let tail = format!(r#"","metadata":{{"region":"{region}"}},"end":"{blank}{CLOSING}"#);
    let room_bytes = size_bytes - note.len() - tail.len();
    for index in 0.. {
        let value = (variant * 7919 + index * 104_729) % 10_000;
        let field = match index % 3 {
            0 => format!(r#""temp{index}":{}.{},"#, value / 100, value % 100),
            1 => format!(r#""unit{index}":"line-{value}","#),
            _ => format!(r#""count{index}":{value},"#),
        };
        if head.len() + field.len() > room_bytes {
            break;
        }
        head += &field;
    }
    let padding = "x".repeat(room_bytes - head.len());
    format!("{head}{note}{padding}{tail}").into_bytes()
}

/// Writes the sequence number into a copy of a template.
#[inline]
pub fn stamp(payload: &mut [u8], sequence: u64) {
    let digits = hexadecimal(sequence);
    let middle_end = middle_end(payload);
    payload[OPENING.len()..MIDDLE_START].copy_from_slice(&digits);
    payload[middle_end..][..STAMP_BYTES].copy_from_slice(&digits);
}

/// The sequence number that a payload claims. Only [`matches`] tells whether it is well formed.
#[inline]
pub fn claimed_sequence(payload: &[u8]) -> Option<u64> {
    let digits: &[u8; STAMP_BYTES] = payload.get(OPENING.len()..)?.first_chunk()?;
    let digits = u128::from_be_bytes(*digits);
    Some(pack_digits((digits >> 64) as u64) << 32 | pack_digits(digits as u64))
}

/// Whether every byte of `payload` is that of `template`, stamped with `sequence`.
#[inline]
pub fn matches(payload: &[u8], template: &[u8], sequence: u64) -> bool {
    let digits = hexadecimal(sequence);
    let middle_end = middle_end(template);
    payload.len() == template.len()
        && payload.starts_with(OPENING.as_bytes())
        && payload[OPENING.len()..MIDDLE_START] == digits
        && payload[MIDDLE_START..middle_end] == template[MIDDLE_START..middle_end]
        && payload[middle_end..][..STAMP_BYTES] == digits
        && payload.ends_with(CLOSING.as_bytes())
}

#[inline]
fn middle_end(payload: &[u8]) -> usize {
    payload.len() - CLOSING.len() - STAMP_BYTES
}

// Digits are converted eight at a time in a register: the generator does this three times per
// message, and must stay as cheap as a relay that only copies.

const EACH_BYTE: u64 = 0x0101_0101_0101_0101;

#[inline]
fn hexadecimal(number: u64) -> [u8; STAMP_BYTES] {
    let (high, low) = (
        spread_digits((number >> 32) as u32),
        spread_digits(number as u32),
    );
    (u128::from(high) << 64 | u128::from(low)).to_be_bytes()
}

#[inline]
fn spread_digits(number: u32) -> u64 {
    let mut nibbles = u64::from(number);
    nibbles = (nibbles | nibbles << 16) & 0x0000_ffff_0000_ffff;
    nibbles = (nibbles | nibbles << 8) & 0x00ff_00ff_00ff_00ff;
    nibbles = (nibbles | nibbles << 4) & (0x0f * EACH_BYTE);
    let letters = ((nibbles + 6 * EACH_BYTE) >> 4) & EACH_BYTE;
    nibbles + u64::from(b'0') * EACH_BYTE + letters * u64::from(b'a' - b'0' - 10)
}

#[inline]
fn pack_digits(digits: u64) -> u64 {
    let letters = (digits >> 6) & EACH_BYTE;
    let mut nibbles = (digits & (0x0f * EACH_BYTE)) + letters * 9;
    nibbles = (nibbles | nibbles >> 4) & 0x00ff_00ff_00ff_00ff;
    nibbles = (nibbles | nibbles >> 8) & 0x0000_ffff_0000_ffff;
    (nibbles | nibbles >> 16) & 0xffff_ffff
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_json_of_the_exact_size_and_holds_its_sequence_number() {
        let content = Content {
            header_region: "",
            header_event_type: "",
            payload_priority: "normal",
            payload_region: "ap-south-1",
        };
        for size_bytes in (PAYLOAD_BYTES_MIN..300).chain([16 * 1024]) {
            let sequence = (size_bytes as u64).wrapping_mul(0x0123_4567_89ab_cdef);
            let mut payload = template(&content, size_bytes, size_bytes);
            stamp(&mut payload, sequence);
            assert_eq!(payload.len(), size_bytes);
            assert_eq!(claimed_sequence(&payload), Some(sequence));
            let document: serde_json::Value = serde_json::from_slice(&payload).unwrap();
            assert_eq!(document["seq"], format!("{sequence:016x}"));
            assert_eq!(document["end"], document["seq"]);
            assert_eq!(document["metadata"]["region"], "ap-south-1");
        }
    }
}
