//! A guard for the one byte of redb's header that no checksum covers.
//!
//! Its lowest bit says which of two commits is the last, so a flip there undoes a commit without a trace. The two
//! bytes of padding behind it, which redb never reads, each get a copy. All three lie in one sector.

const FLAGS: usize = 9;
const COPIES: [usize; 2] = [10, 11];
/// Tells a copy from the zeros of a file that has none.
const MARK: u8 = 0xa0;
const FLAG_BITS: u8 = 0x0f;

/// The start of a file as it is to be written.
pub(super) fn with_copies(start: &[u8]) -> Vec<u8> {
    let mut start = start.to_vec();
    if start.len() > COPIES[1] {
        COPIES
            .into_iter()
            .for_each(|copy| start[copy] = start[FLAGS] | MARK);
    }
    start
}

/// Puts the flags right in the start of a file as it was read. Returns whether they were damaged.
pub(super) fn mend(start: &mut [u8]) -> bool {
    match COPIES.map(|copy| start.get(copy).copied()) {
        [Some(one), Some(other)] if one == other && one & !FLAG_BITS == MARK => {
            std::mem::replace(&mut start[FLAGS], one & FLAG_BITS) != one & FLAG_BITS
        }
        _ => false,
    }
}
