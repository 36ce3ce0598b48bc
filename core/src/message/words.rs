//! Short byte strings, handled a word at a time.
//!
//! Names and topics are too short for a vectorised loop or a call of `memcpy` to pay.

const ONES: u64 = u64::from_ne_bytes([1; 8]);

/// Whether `bytes` is ASCII.
#[inline]
pub fn is_ascii(bytes: &[u8]) -> bool {
    none_flagged(bytes, |word| word)
}

/// Whether `bytes` is ASCII without control characters, and has none of `excluded`.
#[inline(always)]
pub fn is_printable_ascii_without<const N: usize>(bytes: &[u8], excluded: [u8; N]) -> bool {
    none_flagged(bytes, |word| {
        let unprintable = word.wrapping_sub(0x20 * ONES) | word.wrapping_add(ONES) | word;
        excluded.iter().fold(unprintable, |flags, byte| {
            flags | (word ^ (u64::from(*byte) * ONES)).wrapping_sub(ONES)
        })
    })
}

/// Whether `flag`, given eight bytes at a time, sets the top bit of none. The last word overlaps, and a short
/// one repeats its bytes.
#[inline(always)]
fn none_flagged(bytes: &[u8], flag: impl Fn(u64) -> u64) -> bool {
    let flags = if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        let mut flags = flag(u64::from_ne_bytes(*first)) | flag(u64::from_ne_bytes(*last));
        let mut rest = &bytes[8..];
        // The early exit keeps the loop from being vectorised.
        while rest.len() > 8
            && flags & (0x80 * ONES) == 0
            && let Some((word, after)) = rest.split_first_chunk()
        {
            (flags, rest) = (flag(u64::from_ne_bytes(*word)), after);
        }
        flags
    } else if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        flag(u64::from(u32::from_ne_bytes(*first)) << 32 | u64::from(u32::from_ne_bytes(*last)))
    } else if let [first, .., last] | [first @ last] = bytes {
        flag(
            u64::from(u32::from_ne_bytes([
                *first,
                bytes[bytes.len() / 2],
                *last,
                *last,
            ])) * (1 << 32 | 1),
        )
    } else {
        0
    };
    flags & (0x80 * ONES) == 0
}

/// As `to.copy_from_slice(from)`.
#[inline(always)]
pub fn copy(to: &mut [u8], from: &[u8]) {
    assert_eq!(to.len(), from.len());
    match from.len() {
        0 => {}
        1 => to[0] = from[0],
        2..4 => copy_ends::<2>(to, from),
        4..8 => copy_ends::<4>(to, from),
        8..16 => copy_ends::<8>(to, from),
        16..32 => copy_ends::<16>(to, from),
        _ => to.copy_from_slice(from),
    }
}

#[inline(always)]
fn copy_ends<const N: usize>(to: &mut [u8], from: &[u8]) {
    if let (Some(to), Some(from)) = (to.first_chunk_mut::<N>(), from.first_chunk()) {
        *to = *from;
    }
    if let (Some(to), Some(from)) = (to.last_chunk_mut::<N>(), from.last_chunk()) {
        *to = *from;
    }
}

/// As `left == right`.
#[inline(always)]
pub fn equal(left: &[u8], right: &[u8]) -> bool {
    left.len() == right.len()
        && match left.len() {
            4..8 => ends_equal::<4>(left, right),
            8..=16 => ends_equal::<8>(left, right),
            _ => left == right,
        }
}

#[inline(always)]
fn ends_equal<const N: usize>(left: &[u8], right: &[u8]) -> bool {
    left.first_chunk::<N>() == right.first_chunk() && left.last_chunk::<N>() == right.last_chunk()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_counts_at_every_position() {
        for length in 1..=36 {
            let plain = vec![b'a'; length];
            for position in 0..length {
                for byte in 0..=u8::MAX {
                    let (mut bytes, mut copied) = (plain.clone(), plain.clone());
                    bytes[position] = byte;
                    copy(&mut copied, &bytes);
                    assert_eq!(copied, bytes);
                    assert_eq!(equal(&bytes, &plain), byte == b'a', "{bytes:?}");
                    assert_eq!(is_ascii(&bytes), byte.is_ascii(), "{bytes:?}");
                    let expected = (0x20..0x7f).contains(&byte) && !b"+#".contains(&byte);
                    assert_eq!(
                        is_printable_ascii_without(&bytes, *b"+#"),
                        expected,
                        "{bytes:?}"
                    );
                }
            }
            assert!(!equal(&plain, &plain[1..]));
        }
    }
}
