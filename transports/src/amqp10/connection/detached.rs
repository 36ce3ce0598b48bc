//! Keeps a link silent once we have detached it.
//!
//! The library answers the peer's `detach` at once, and then still sends the transfers and flows
//! that the link had queued, or queues before it hears of its end. A peer must take those for the
//! error `unattached-handle`, which ends the session, and with some brokers the connection.
//!
//! Nothing is lost with them. The peer could not have accepted such a transfer, so its message
//! stays unsettled and goes again on the next link. That link has a new session, so the gap in
//! this session's count of transfers does no harm.
//!
//! The library also closes every link that is dropped, which would delete a durable subscription.

use std::collections::BTreeMap;

use super::frame::{self, Composite, HEAD_BYTES, at};

pub struct Detached {
    /// By channel, the handles that we have detached and not attached again.
    handles: BTreeMap<u16, Vec<u32>>,
    never_closes: bool,
}

impl Detached {
    /// With `never_closes`, each closing `detach` becomes a plain one.
    pub fn new(never_closes: bool) -> Self {
        Self {
            handles: BTreeMap::new(),
            never_closes,
        }
    }

    /// Moves those of the whole `frames` that may be sent to the front, and returns their size.
    pub fn sift(&mut self, frames: &mut [u8]) -> usize {
        let (mut start, mut kept_bytes) = (0, 0);
        while let Some(&[a, b, c, d, _, _, high, low]) = frames[start..].first_chunk()
            && let end = start + (u32::from_be_bytes([a, b, c, d]) as usize).max(HEAD_BYTES)
            && let Some(body) = frames.get(start + HEAD_BYTES..end)
        {
            if self.admits(u16::from_be_bytes([high, low]), body) {
                if self.never_closes {
                    keep_open(&mut frames[start + HEAD_BYTES..end]);
                }
                if kept_bytes < start {
                    frames.copy_within(start..end, kept_bytes);
                }
                kept_bytes += end - start;
            }
            start = end;
        }
        kept_bytes
    }

    fn admits(&mut self, channel: u16, body: &[u8]) -> bool {
        let handle_at = |index| frame::uint(Composite::take(&mut &*body)?.field(index));
        // The frames of a session with no detached link are not taken apart.
        let is_attached = |index| {
            (self.handles.get(&channel))
                .is_none_or(|gone| handle_at(index).is_none_or(|handle| !gone.contains(&handle)))
        };
        match frame::take_descriptor(&mut &*body) {
            Some(frame::TRANSFER) => return is_attached(at::TRANSFER_HANDLE),
            Some(frame::FLOW) => return is_attached(at::FLOW_HANDLE),
            Some(frame::DETACH) if !is_attached(at::DETACH_HANDLE) => return false,
            Some(frame::DETACH) => {
                (self.handles.entry(channel).or_default()).extend(handle_at(at::DETACH_HANDLE));
            }
            Some(frame::ATTACH) => {
                if let Some(gone) = self.handles.get_mut(&channel) {
                    gone.retain(|handle| Some(*handle) != handle_at(at::ATTACH_HANDLE));
                }
            }
            Some(frame::BEGIN) => drop(self.handles.remove(&channel)),
            _ => {}
        }
        true
    }
}

/// Clears `closed`, if `body` is a `detach`.
fn keep_open(body: &mut [u8]) {
    let closed = Composite::take(&mut &*body)
        .filter(|performative| performative.code == frame::DETACH)
        .map(|detach| detach.field(at::DETACH_CLOSED))
        .filter(|closed| frame::is_true(closed))
        .and_then(|closed| body.element_offset(closed.last()?));
    if let Some(position) = closed {
        // `true` is the byte 0x41, or 0x56 and then 1.
        body[position] = if body[position] == 0x41 { 0x42 } else { 0 };
    }
}
