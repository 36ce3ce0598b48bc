//! Reading the type system. Nothing here recurses or allocates by a declared count.

use std::io::Write;

use shardbridge_core::message::Value;

/// Format codes. A variable-width type has its 8-bit form here; [`code::WIDE`] makes the other.
pub mod code {
    pub const DESCRIBED: u8 = 0x00;
    pub const NULL: u8 = 0x40;
    pub const TRUE: u8 = 0x41;
    pub const FALSE: u8 = 0x42;
    pub const UINT_0: u8 = 0x43;
    pub const ULONG_0: u8 = 0x44;
    pub const EMPTY_LIST: u8 = 0x45;
    pub const UBYTE: u8 = 0x50;
    pub const BYTE: u8 = 0x51;
    pub const SMALL_UINT: u8 = 0x52;
    pub const SMALL_ULONG: u8 = 0x53;
    pub const SMALL_INT: u8 = 0x54;
    pub const SMALL_LONG: u8 = 0x55;
    pub const BOOLEAN: u8 = 0x56;
    pub const USHORT: u8 = 0x60;
    pub const SHORT: u8 = 0x61;
    pub const UINT: u8 = 0x70;
    pub const INT: u8 = 0x71;
    pub const FLOAT: u8 = 0x72;
    pub const CHAR: u8 = 0x73;
    pub const DECIMAL_32: u8 = 0x74;
    pub const ULONG: u8 = 0x80;
    pub const LONG: u8 = 0x81;
    pub const DOUBLE: u8 = 0x82;
    pub const TIMESTAMP: u8 = 0x83;
    pub const DECIMAL_64: u8 = 0x84;
    pub const DECIMAL_128: u8 = 0x94;
    pub const UUID: u8 = 0x98;
    pub const BINARY: u8 = 0xa0;
    pub const STRING: u8 = 0xa1;
    pub const SYMBOL: u8 = 0xa3;
    pub const LIST: u8 = 0xc0;
    pub const MAP: u8 = 0xc1;
    pub const ARRAY: u8 = 0xe0;
    /// The bit that turns a size of one byte into one of four.
    pub const WIDE: u8 = 0x10;
}

use code::*;

/// One encoded value. Of a described value it is the underlying one.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    /// All of it, from the constructor on. An array's element has no constructor.
    pub raw: &'a [u8],
    code: u8,
    /// What follows the code and the size.
    pub data: &'a [u8],
}

impl<'a> Item<'a> {
    /// Takes a value off the front of `input`.
    #[inline]
    pub fn read(input: &mut &'a [u8]) -> Option<Self> {
        let start = *input;
        let item = Self::read_as(read_constructor(input)?, input)?;
        let raw = &start[..start.len() - input.len()];
        Some(Self { raw, ..item })
    }

    #[inline]
    fn read_as(code: u8, input: &mut &'a [u8]) -> Option<Self> {
        let start = *input;
        let size_bytes = match code >> 4 {
            0x4 => 0,
            width @ 0x5..=0x9 => 1 << (width - 5),
            0xa..=0xf => read_size(code, input)?,
            _ => return None,
        };
        let data = input.split_off(..size_bytes)?;
        let raw = &start[..start.len() - input.len()];
        Some(Self { raw, code, data })
    }

    /// The format code, the same for both widths of a string, a list and the like.
    #[inline]
    pub fn kind(&self) -> u8 {
        match self.code {
            EMPTY_LIST => LIST,
            BINARY.. => self.code & !WIDE,
            code => code,
        }
    }

    pub fn is_described(&self) -> bool {
        self.raw.first() == Some(&DESCRIBED)
    }

    pub fn is_compound(&self) -> bool {
        matches!(self.kind(), LIST | MAP | ARRAY)
    }

    /// Whether it has the type that its value is written as anyway.
    #[inline]
    pub fn is_canonical(&self, value: Value<'_>) -> bool {
        !self.is_described()
            && match (self.kind(), value) {
                (DOUBLE, Value::Float(number)) => number.is_finite(),
                (STRING, Value::Text(_)) => true,
                (NULL | TRUE | FALSE | BOOLEAN | SMALL_LONG | LONG | BINARY, _) => true,
                _ => false,
            }
    }

    /// The members of a list or an array, or a map's keys and values in turn.
    #[inline]
    pub fn members(&self) -> Option<Members<'a>> {
        let mut members = Members::default();
        if self.code != EMPTY_LIST {
            members.rest = self.is_compound().then_some(self.data)?;
            members.count = read_size(self.code, &mut members.rest)?;
        }
        match self.kind() {
            MAP if members.count % 2 == 1 => return None,
            ARRAY if members.count > 0 => members.code = Some(read_constructor(&mut members.rest)?),
            _ => {}
        }
        Some(members)
    }

    /// The value, if it is an integer or a timestamp.
    #[inline]
    pub fn integer(&self) -> Option<i128> {
        let bytes = self.data.iter();
        let append = |number: i128, byte: &u8| number << 8 | i128::from(*byte);
        match self.code {
            UINT_0 | ULONG_0 | UBYTE | SMALL_UINT | SMALL_ULONG | USHORT | UINT | ULONG => {
                Some(bytes.fold(0, append))
            }
            BYTE | SMALL_INT | SMALL_LONG | SHORT | INT | LONG | TIMESTAMP => {
                Some(bytes.fold(-i128::from(self.data.first()? >> 7), append))
            }
            _ => None,
        }
    }

    /// The value, unless it is compound or invalid. Text that must be made goes in `scratch`.
    #[inline]
    pub fn scalar<'b>(&self, scratch: &'b mut Vec<u8>) -> Option<Value<'b>>
    where
        'a: 'b,
    {
        scratch.clear();
        Some(match self.kind() {
            STRING | SYMBOL => Value::text_or_bytes(self.data),
            BINARY | DECIMAL_32 | DECIMAL_64 | DECIMAL_128 => Value::Bytes(self.data),
            NULL => Value::Null,
            TRUE => Value::Bool(true),
            FALSE => Value::Bool(false),
            BOOLEAN => Value::Bool(self.data != [0]),
            FLOAT => Value::Float(f32::from_be_bytes(self.data.try_into().ok()?).into()),
            DOUBLE => Value::Float(f64::from_be_bytes(self.data.try_into().ok()?)),
            CHAR => {
                let letter = char::from_u32(u32::from_be_bytes(self.data.try_into().ok()?))?;
                write!(scratch, "{letter}").ok()?;
                Value::Text(scratch)
            }
            UUID => {
                for (position, byte) in self.data.iter().enumerate() {
                    scratch.extend(matches!(position, 4 | 6 | 8 | 10).then_some(b'-'));
                    write!(scratch, "{byte:02x}").ok()?;
                }
                Value::Text(scratch)
            }
            _ => Value::Int(self.integer()?),
        })
    }
}

/// What a compound value holds.
#[derive(Clone, Copy, Default)]
pub struct Members<'a> {
    /// How many are declared to be left.
    pub count: usize,
    /// The format code that an array's elements share.
    code: Option<u8>,
    rest: &'a [u8],
}

impl<'a> Members<'a> {
    /// The next member. `None` at the end, or, with `count` above 0, where it cannot be read.
    #[inline]
    pub fn take(&mut self) -> Option<Item<'a>> {
        let left = self.count.checked_sub(1)?;
        let item = match self.code {
            Some(code) => Item::read_as(code, &mut self.rest),
            None => Item::read(&mut self.rest),
        }?;
        self.count = left;
        Some(item)
    }

    /// A map's next name and value.
    #[inline]
    pub fn take_entry(&mut self) -> Option<(Item<'a>, Item<'a>)> {
        Some((self.take()?, self.take()?))
    }
}

/// The format code, after any descriptors.
#[inline]
fn read_constructor(input: &mut &[u8]) -> Option<u8> {
    loop {
        match *input.split_off_first()? {
            DESCRIBED => Item::read_as(*input.split_off_first()?, input)?,
            code => return Some(code),
        };
    }
}

#[inline]
fn read_size(code: u8, input: &mut &[u8]) -> Option<usize> {
    if code & WIDE == 0 {
        return Some((*input.split_off_first()?).into());
    }
    let size = u32::from_be_bytes(input.split_off(..4)?.try_into().ok()?);
    size.try_into().ok()
}
