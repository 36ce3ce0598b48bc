//! The protocol's elements, borrowed from and written straight to buffers.

pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
pub const BODY: u8 = 3;
pub const HEARTBEAT: u8 = 8;
pub const FRAME_END: u8 = 0xce;

/// A frame's type, channel and length.
pub const FRAME_HEAD_BYTES: usize = 7;
pub const FRAME_OVERHEAD_BYTES: usize = FRAME_HEAD_BYTES + 1;
pub const SHORT_STRING_BYTES_MAX: usize = 255;

/// The one channel that a connection uses.
pub const CHANNEL: u16 = 1;

/// The class and method ids that start a method frame.
pub type MethodId = [u8; 4];
pub const CONNECTION_CLOSE: MethodId = [0, 10, 0, 50];
pub const CHANNEL_CLOSE: MethodId = [0, 20, 0, 40];
pub const CONSUME: MethodId = [0, 60, 0, 20];
pub const PUBLISH: MethodId = [0, 60, 0, 40];
pub const RETURN: MethodId = [0, 60, 0, 50];
pub const DELIVER: MethodId = [0, 60, 0, 60];
pub const ACK: MethodId = [0, 60, 0, 80];

/// What a content header starts with: the class `basic`, and a weight of 0.
pub const CONTENT_CLASS: [u8; 4] = [0, 60, 0, 0];

/// The unread rest of a frame. Each read is `None` if the frame is too short for it.
#[derive(Clone, Copy, Default)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*first)
    }

    #[inline]
    pub fn octet(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline]
    pub fn short_string(&mut self) -> Option<&'a [u8]> {
        let length = usize::from(self.octet()?);
        self.0.split_off(..length)
    }

    #[inline]
    pub fn long_string(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_be_bytes(self.array()?) as usize;
        self.0.split_off(..length)
    }
}

/// Appends at most 255 bytes, which the caller has checked, behind their length.
#[inline]
pub fn put_short_string(out: &mut Vec<u8>, bytes: &[u8]) {
    debug_assert!(bytes.len() <= SHORT_STRING_BYTES_MAX);
    out.push(bytes.len() as u8);
    out.extend_from_slice(bytes);
}

/// Appends what `fill` writes, behind its length in four bytes.
#[inline]
pub fn put_sized<T>(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    out.extend([0; 4]);
    let start = out.len();
    let result = fill(out);
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    result
}

/// Appends a frame whose payload `fill` writes.
#[inline]
pub fn put_frame<T>(
    out: &mut Vec<u8>,
    kind: u8,
    channel: u16,
    fill: impl FnOnce(&mut Vec<u8>) -> T,
) -> T {
    out.push(kind);
    out.extend(channel.to_be_bytes());
    let result = put_sized(out, fill);
    out.push(FRAME_END);
    result
}
