//! MQTT's strings. A broker closes the connection over a character that they do not allow.

use std::io::Write;

use shardbridge_core::message::words;

/// The longest string or binary field.
pub const FIELD_BYTES_MAX: usize = u16::MAX as usize;

/// Whether `bytes` may be sent as a string, length apart.
#[inline]
pub fn is_allowed(bytes: &[u8]) -> bool {
    is_printable_ascii(bytes)
        || std::str::from_utf8(bytes).is_ok_and(|text| !text.chars().any(is_forbidden))
}

/// Whether `bytes` is UTF-8.
#[inline]
pub fn is_utf8(bytes: &[u8]) -> bool {
    words::is_ascii(bytes) || std::str::from_utf8(bytes).is_ok()
}

/// Appends `bytes` with forbidden characters as `\uXXXX`, and what is not UTF-8 as `\xXX`.
pub fn escape(bytes: &[u8], out: &mut Vec<u8>) {
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if is_forbidden(character) {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    write!(out, "\\u{unit:04x}").expect("a Vec takes every write");
                }
            } else {
                out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            }
        }
        for byte in chunk.invalid() {
            write!(out, "\\x{byte:02x}").expect("a Vec takes every write");
        }
    }
}

/// A peer's text, short and safe to log.
pub fn shown(bytes: &[u8]) -> String {
    format!(
        "{:?}",
        String::from_utf8_lossy(&bytes[..bytes.len().min(200)])
    )
}

/// Control characters and Unicode's non-characters.
fn is_forbidden(character: char) -> bool {
    let code = u32::from(character);
    character.is_control() || (0xfdd0..=0xfdef).contains(&code) || code & 0xfffe == 0xfffe
}

/// Whether `bytes` is ASCII without control characters.
#[inline(always)]
pub fn is_printable_ascii(bytes: &[u8]) -> bool {
    words::is_printable_ascii_without(bytes, [])
}

/// Whether `bytes` is printable ASCII without `+` and `#`.
#[inline(always)]
pub fn is_plain_topic(bytes: &[u8]) -> bool {
    words::is_printable_ascii_without(bytes, *b"+#")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_word_checks_see_every_byte_at_every_position() {
        for length in 1..=20 {
            for position in 0..length {
                for byte in 0..=u8::MAX {
                    let mut bytes = vec![b'a'; length];
                    bytes[position] = byte;
                    let printable = (0x20..0x7f).contains(&byte);
                    assert_eq!(is_allowed(&bytes), printable, "{bytes:?}");
                    assert_eq!(is_utf8(&bytes), byte.is_ascii(), "{bytes:?}");
                    assert_eq!(is_plain_topic(&bytes), printable && !b"+#".contains(&byte));
                }
            }
        }
    }

    #[test]
    fn only_what_is_forbidden_is_escaped() {
        let mut out = Vec::new();
        escape("é\n\u{85}\u{fdd0}\u{1ffff}😀".as_bytes(), &mut out);
        escape(b"\xff", &mut out);
        assert_eq!(out, r"é\u000a\u0085\ufdd0\ud83f\udfff😀\xff".as_bytes());
        assert!(is_allowed(&out));
    }
}
