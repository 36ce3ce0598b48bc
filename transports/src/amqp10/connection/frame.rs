//! Just enough of the encoding to look into frames and change a field, without allocating.

use smallvec::SmallVec;

/// The size, the data offset, the type and the channel.
pub const HEAD_BYTES: usize = 8;
pub const AMQP: u8 = 0;
pub const SASL: u8 = 1;
pub const NULL: &[u8] = &[0x40];

pub const OPEN: u8 = 0x10;
pub const BEGIN: u8 = 0x11;
pub const ATTACH: u8 = 0x12;
pub const FLOW: u8 = 0x13;
pub const TRANSFER: u8 = 0x14;
pub const DISPOSITION: u8 = 0x15;
pub const DETACH: u8 = 0x16;
pub const END: u8 = 0x17;
pub const CLOSE: u8 = 0x18;
pub const SASL_MECHANISMS: u8 = 0x40;
pub const SASL_INIT: u8 = 0x41;
pub const SASL_OUTCOME: u8 = 0x44;
pub const HEADER: u8 = 0x70;
pub const MESSAGE_ANNOTATIONS: u8 = 0x72;
pub const DATA: u8 = 0x75;
pub const SEQUENCE: u8 = 0x76;
pub const VALUE: u8 = 0x77;

/// The positions of fields in their performatives.
pub mod at {
    pub const OPEN_MAX_FRAME_SIZE: usize = 2;
    pub const OPEN_CHANNEL_MAX: usize = 3;
    pub const OPEN_IDLE_TIME_OUT: usize = 4;
    pub const OPEN_PROPERTIES: usize = 9;
    pub const ATTACH_NAME: usize = 0;
    pub const ATTACH_HANDLE: usize = 1;
    pub const FLOW_HANDLE: usize = 4;
    pub const FLOW_DELIVERY_COUNT: usize = 5;
    pub const TRANSFER_HANDLE: usize = 0;
    pub const TRANSFER_MORE: usize = 5;
    pub const TRANSFER_ABORTED: usize = 9;
    pub const DISPOSITION_FIRST: usize = 1;
    pub const DISPOSITION_LAST: usize = 2;
    pub const DETACH_HANDLE: usize = 0;
    pub const DETACH_CLOSED: usize = 1;
    pub const HEADER_FIRST_ACQUIRER: usize = 3;
    pub const HEADER_DELIVERY_COUNT: usize = 4;
}

/// The library reads values by recursion, with no limit of its own.
const NESTING_MAX: usize = 32;

/// A descriptor may be spelt out, though peers seldom do that.
const NAMES: [(&str, u8); 16] = [
    ("amqp:open:list", OPEN),
    ("amqp:attach:list", ATTACH),
    ("amqp:flow:list", FLOW),
    ("amqp:transfer:list", TRANSFER),
    ("amqp:disposition:list", DISPOSITION),
    ("amqp:detach:list", DETACH),
    ("amqp:end:list", END),
    ("amqp:close:list", CLOSE),
    ("amqp:sasl-mechanisms:list", SASL_MECHANISMS),
    ("amqp:sasl-init:list", SASL_INIT),
    ("amqp:sasl-outcome:list", SASL_OUTCOME),
    ("amqp:header:list", HEADER),
    ("amqp:message-annotations:map", MESSAGE_ANNOTATIONS),
    ("amqp:data:binary", DATA),
    ("amqp:amqp-sequence:list", SEQUENCE),
    ("amqp:amqp-value:*", VALUE),
];

/// A described list or map. Its fields are still encoded.
#[derive(Clone)]
pub struct Composite<'a> {
    pub code: u8,
    pub fields: SmallVec<[&'a [u8]; 14]>,
}

impl<'a> Composite<'a> {
    /// Takes one from the start of `input`.
    pub fn take(input: &mut &'a [u8]) -> Option<Self> {
        let code = take_descriptor(input)?;
        let (count, mut items) = match take_value(input)? {
            [0x45] => (0, &[][..]),
            [0xc0 | 0xc1, _, count, items @ ..] => (u32::from(*count), items),
            [0xd0 | 0xd1, _, _, _, _, a, b, c, d, items @ ..] => {
                (u32::from_be_bytes([*a, *b, *c, *d]), items)
            }
            _ => return None,
        };
        let fields = (0..count).map(|_| take_value(&mut items));
        let fields = fields.collect::<Option<_>>()?;
        Some(Self { code, fields })
    }

    pub fn field(&self, index: usize) -> &'a [u8] {
        self.fields.get(index).copied().unwrap_or(NULL)
    }

    /// Appends a frame of this and `payload`.
    pub fn put_frame(&self, out: &mut Vec<u8>, kind: u8, channel: u16, payload: &[u8]) {
        let list_bytes = 4 + self.fields.iter().map(|field| field.len()).sum::<usize>();
        let start = [0, 0x53, self.code, 0xd0];
        put_head(out, kind, channel, 8 + list_bytes + payload.len());
        out.extend(start);
        out.extend((list_bytes as u32).to_be_bytes());
        out.extend((self.fields.len() as u32).to_be_bytes());
        self.fields.iter().for_each(|field| out.extend(*field));
        out.extend(payload);
    }
}

pub fn put_head(out: &mut Vec<u8>, kind: u8, channel: u16, body_bytes: usize) {
    out.extend(((HEAD_BYTES + body_bytes) as u32).to_be_bytes());
    out.extend([2, kind]);
    out.extend(channel.to_be_bytes());
}

/// Takes the start of a described value. The code is 0 for a descriptor of no interest here.
pub fn take_descriptor(input: &mut &[u8]) -> Option<u8> {
    *input = input.strip_prefix(&[0])?;
    Some(match take_value(input)? {
        [0x53, code] | [0x80, 0, 0, 0, 0, 0, 0, 0, code] => *code,
        other => NAMES
            .iter()
            .find(|(name, _)| Some(name.as_bytes()) == bytes(other))
            .map_or(0, |(_, code)| *code),
    })
}

/// Takes one encoded value, if it is whole and safe for the library to decode.
pub fn take_value<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let whole = *input;
    skip(input, 0)?;
    Some(&whole[..whole.len() - input.len()])
}

fn skip(input: &mut &[u8], depth: usize) -> Option<()> {
    let (format, depth) = take_constructor(input, depth)?;
    skip_content(input, format, depth)
}

fn take_constructor(input: &mut &[u8], depth: usize) -> Option<(u8, usize)> {
    if depth >= NESTING_MAX {
        return None;
    }
    match *input.split_off_first()? {
        0 => skip(input, depth + 1).and_then(|()| take_constructor(input, depth + 1)),
        format => Some((format, depth)),
    }
}

fn skip_content(input: &mut &[u8], format: u8, depth: usize) -> Option<()> {
    let take_size = |input: &mut &[u8]| {
        let digits = input.split_off(..if format & 0x10 == 0 { 1 } else { 4 })?;
        Some(big_endian(digits) as usize)
    };
    let size_bytes = match format >> 4 {
        4 => 0,
        width @ 5..=9 => 1 << (width - 5),
        0xa.. => take_size(input)?,
        _ => return None,
    };
    let content = &mut input.split_off(..size_bytes)?;
    if format < 0xc0 {
        return Some(());
    }
    let count = take_size(content)?;
    if format < 0xe0 {
        (0..count).try_for_each(|_| skip(content, depth + 1))?;
    } else if count > 0 || !content.is_empty() {
        // Elements of no width would let a few bytes ask for any amount of memory.
        let (element, depth) =
            take_constructor(content, depth + 1).filter(|_| count <= size_bytes)?;
        (0..count).try_for_each(|_| skip_content(content, element, depth))?;
    }
    content.is_empty().then_some(())
}

pub fn big_endian(digits: &[u8]) -> u64 {
    (digits.iter()).fold(0, |sum, digit| sum << 8 | u64::from(*digit))
}

/// The value of a `ubyte`, `ushort` or `uint`.
pub fn uint(value: &[u8]) -> Option<u32> {
    match value {
        [0x43 | 0x50 | 0x52 | 0x60 | 0x70, digits @ ..] => Some(big_endian(digits) as u32),
        _ => None,
    }
}

pub fn is_true(value: &[u8]) -> bool {
    matches!(value, [0x41] | [0x56, 1])
}

/// The content of a binary, a string or a symbol.
pub fn bytes(value: &[u8]) -> Option<&[u8]> {
    match value {
        [0xa0 | 0xa1 | 0xa3, _, content @ ..] => Some(content),
        [0xb0 | 0xb1 | 0xb3, _, _, _, _, content @ ..] => Some(content),
        _ => None,
    }
}

/// A binary, a string or a symbol, by the format code of its short form.
pub fn encode_bytes(short_format: u8, content: &[u8]) -> Vec<u8> {
    match u8::try_from(content.len()) {
        Ok(length) => [&[short_format, length], content].concat(),
        Err(_) => {
            let length = (content.len() as u32).to_be_bytes();
            [&[short_format | 0x10][..], &length, content].concat()
        }
    }
}
