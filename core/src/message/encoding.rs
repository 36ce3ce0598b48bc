//! The encodings that a payload can be taken out of, and how a message declares them.

use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use ruzstd::decoding::StreamingDecoder;
use serde_json::Value as Json;
use serde_json::map::Entry;

use super::envelope::{Envelope, Property, Value};

/// Each takes some memory, however short it is.
const FORM_FIELDS_MAX: usize = 10_000;
/// What the strongest ordinary level of zstd asks for, whatever the size of the content.
const ZSTD_WINDOW_BYTES_MIN: usize = 8 << 20;

/// A form in which a payload can travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Encoding {
    /// RFC 1952.
    Gzip,
    /// RFC 1950, which HTTP calls `deflate`.
    Deflate,
    /// RFC 8878.
    Zstd,
    /// RFC 4648, in either alphabet, with or without padding and line breaks.
    Base64,
    /// `application/x-www-form-urlencoded`, which decodes to a JSON object.
    Form,
}

/// Why a payload was not decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecodeError {
    /// The result would be over the limit.
    TooLarge,
    /// It is not in that encoding, or is damaged.
    Broken,
}

impl Encoding {
    /// Each, with its name.
    pub const ALL: [(&str, Self); 5] = [
        ("gzip", Self::Gzip),
        ("deflate", Self::Deflate),
        ("zstd", Self::Zstd),
        ("base64", Self::Base64),
        ("form", Self::Form),
    ];

    /// Its name in a config.
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }

    /// The one that a `Content-Encoding` names.
    pub fn of_content_encoding(name: &str) -> Option<Self> {
        let name = name.trim().to_ascii_lowercase();
        let found = Self::ALL
            .iter()
            .find(|(known, _)| *known == name.trim_start_matches("x-"));
        found
            .map(|(_, encoding)| *encoding)
            .filter(|encoding| *encoding != Self::Form)
    }

    /// Appends the decoded `input` to the empty `out`, and stops as soon as that passes `bytes_max`.
    pub fn decode(
        self,
        input: &[u8],
        bytes_max: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), DecodeError> {
        match self {
            Self::Gzip => read_within(MultiGzDecoder::new(input), bytes_max, out),
            Self::Deflate => read_within(ZlibDecoder::new(input), bytes_max, out),
            Self::Zstd => decode_zstd(input, bytes_max, out),
            Self::Base64 => decode_base64(input, out),
            Self::Form => decode_form(input, out),
        }?;
        (out.len() <= bytes_max)
            .then_some(())
            .ok_or(DecodeError::TooLarge)
    }
}

fn read_within(reader: impl Read, bytes_max: usize, out: &mut Vec<u8>) -> Result<(), DecodeError> {
    let room = (bytes_max + 1).saturating_sub(out.len());
    (reader.take(room as u64).read_to_end(out)).or(Err(DecodeError::Broken))?;
    (out.len() <= bytes_max)
        .then_some(())
        .ok_or(DecodeError::TooLarge)
}

fn decode_zstd(mut input: &[u8], bytes_max: usize, out: &mut Vec<u8>) -> Result<(), DecodeError> {
    let window_bytes = bytes_max.max(ZSTD_WINDOW_BYTES_MIN) as u64;
    loop {
        let mut frame = StreamingDecoder::new_with_max_window_size(&mut input, window_bytes)
            .or(Err(DecodeError::Broken))?;
        read_within(&mut frame, bytes_max, out)?;
        let frame = frame.into_frame_decoder();
        if (frame.get_checksum_from_data())
            .is_some_and(|sum| Some(sum) != frame.get_calculated_checksum())
        {
            return Err(DecodeError::Broken);
        }
        if input.is_empty() {
            return Ok(());
        }
    }
}

fn decode_base64(input: &[u8], out: &mut Vec<u8>) -> Result<(), DecodeError> {
    let symbols = Vec::from_iter(
        input
            .iter()
            .copied()
            .filter(|byte| !byte.is_ascii_whitespace()),
    );
    let alphabet = match memchr::memchr2(b'-', b'_', &symbols) {
        Some(_) => URL_SAFE_PAD_INDIFFERENT,
        None => STANDARD_PAD_INDIFFERENT,
    };
    alphabet
        .decode_vec(symbols, out)
        .or(Err(DecodeError::Broken))
}

/// Values are text, and those of a repeated name are a list.
fn decode_form(input: &[u8], out: &mut Vec<u8>) -> Result<(), DecodeError> {
    str::from_utf8(input).or(Err(DecodeError::Broken))?;
    let mut fields = serde_json::Map::new();
    for (count, (name, value)) in form_urlencoded::parse(input.trim_ascii()).enumerate() {
        if count == FORM_FIELDS_MAX {
            return Err(DecodeError::TooLarge);
        }
        match fields.entry(name) {
            Entry::Vacant(place) => drop(place.insert(value.into())),
            Entry::Occupied(place) => match place.into_mut() {
                Json::Array(values) => values.push(value.into()),
                first => *first = Json::Array(vec![first.take(), value.into()]),
            },
        }
    }
    serde_json::to_writer(out, &fields).or(Err(DecodeError::Broken))
}

/// A protocol without the property has only a header to say it in.
const DECLARATIONS: [(Property, [&[u8]; 2]); 2] = [
    (
        Property::ContentEncoding,
        [b"content-encoding", b"content_encoding"],
    ),
    (Property::ContentType, [b"content-type", b"content_type"]),
];

impl Envelope {
    fn declaration(&self, (property, names): (Property, [&[u8]; 2])) -> Option<&str> {
        let header = || {
            self.headers()
                .filter(|(name, _)| is_among(name, names))
                .last()
        };
        self.property(property)
            .or_else(|| Some(header()?.1))?
            .as_str()
    }

    fn has_media_type(&self, test: impl Fn(&str) -> bool) -> bool {
        let declared = self
            .declaration(DECLARATIONS[1])
            .and_then(|text| text.split(';').next());
        declared.is_some_and(|name| test(&name.trim().to_ascii_lowercase()))
    }

    /// The compression, or base64, that it says its payload is in.
    pub(crate) fn declared_encoding(&self) -> Option<Encoding> {
        let by_type = || {
            [Encoding::Gzip, Encoding::Zstd]
                .into_iter()
                .find(|encoding| {
                    self.has_media_type(|name| {
                        name.strip_prefix("application/")
                            .and_then(Encoding::of_content_encoding)
                            == Some(*encoding)
                    })
                })
        };
        self.declaration(DECLARATIONS[0])
            .and_then(Encoding::of_content_encoding)
            .or_else(by_type)
    }

    pub(crate) fn declares_form(&self) -> bool {
        self.has_media_type(|name| name == "application/x-www-form-urlencoded")
    }

    pub(crate) fn declares_json(&self) -> bool {
        self.has_media_type(|name| name.ends_with("/json") || name.ends_with("+json"))
    }

    /// Stops saying that the payload is in `encoding`, which it has been taken out of.
    pub(crate) fn undeclare(&mut self, encoding: Encoding) {
        let is_form = encoding == Encoding::Form;
        if !is_form && self.declared_encoding() != Some(encoding) {
            return;
        }
        let is_in_type = is_form
            || self
                .declaration(DECLARATIONS[0])
                .and_then(Encoding::of_content_encoding)
                .is_none();
        let (property, names) = DECLARATIONS[usize::from(is_in_type)];
        self.remove_property(property);
        self.retain_headers(|name| !is_among(name, names));
        if is_form {
            self.set_property(property, Value::from("application/json"));
        }
    }
}

fn is_among(name: &[u8], names: [&[u8]; 2]) -> bool {
    names.iter().any(|known| known.eq_ignore_ascii_case(name))
}
