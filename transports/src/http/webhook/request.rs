//! From parcels to their request. Of the URL, a message can only lengthen the path.

use std::time::Instant;

use bytes::Bytes;
use http::Uri;
use http::header::{
    CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderValue, MaxSizeReached, USER_AGENT,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use shardbridge_core::message::{Envelope, Reason, ReasonCode, Value};
use shardbridge_core::ports::Sender;
use xxhash_rust::xxh3::Xxh3;

use super::append::Append;
use super::batch::{Batching, Item, is_json};
use super::headers;
use super::options::Options;
use crate::edge::Parcel;
use crate::http::sending::write_json;

/// All but RFC 3986's unreserved characters.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// A request, but for its token or signature.
pub(super) struct Post {
    pub uri: Uri,
    /// Whether a message's address is in `uri`.
    pub has_address: bool,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// How many fields were adapted for it.
    pub adapted: u64,
    /// That of its first message.
    serial: u64,
}

impl Post {
    /// The request for one message.
    pub fn single(options: &Options, parcel: &Parcel) -> Result<Self, Reason> {
        let mut post = Self::head(options, parcel)?;
        if options.is_envelope {
            let mut line = Vec::new();
            post.adapted += write_json(parcel, &mut line);
            return post.with_body(line.into(), |_| "application/json");
        }
        post.adapted +=
            headers::add(&mut post.headers, &parcel.envelope, &parcel.address).map_err(too_many)?;
        post.with_body(
            Bytes::from_owner(Payload(parcel.envelope.clone())),
            |payload| match str::from_utf8(payload) {
                _ if is_json(payload) => "application/json",
                Ok(text) if !text.contains('\0') => "text/plain; charset=utf-8",
                _ => "application/octet-stream",
            },
        )
    }

    /// The request for a batch, which is not empty.
    pub fn batch(options: &Options, batching: Batching, items: &[Item]) -> Result<Self, Reason> {
        let mut post = Self::head(options, &items[0].parcel)?;
        if !options.is_envelope {
            let fields =
                |envelope: &Envelope| envelope.headers().count() + envelope.properties().count();
            post.adapted += items
                .iter()
                .map(|item| fields(&item.parcel.envelope) as u64)
                .sum::<u64>();
        }
        let (body, media_type) = batching.join(items);
        post.with_body(body.into(), |_| media_type)
    }

    /// The same for each attempt, and for no other request.
    pub fn id(&self) -> u128 {
        let mut hash = Xxh3::with_seed(self.serial);
        hash.update(self.uri.path().as_bytes());
        hash.update(
            self.headers
                .get(headers::ADDRESS)
                .map_or(b"", HeaderValue::as_bytes),
        );
        hash.update(&self.body);
        hash.digest128()
    }

    /// The URL, and the headers that the config names.
    fn head(options: &Options, parcel: &Parcel) -> Result<Self, Reason> {
        let (mut headers, mut adapted) = (options.headers.clone(), 0);
        for (name, template) in &options.templates {
            let failed = |cause| {
                Reason::new(
                    ReasonCode::TemplateError,
                    format!("header `{name}`: {cause}"),
                )
            };
            let text = template
                .render(&parcel.envelope, &options.limits)
                .map_err(failed)?;
            let (value, is_exact) = headers::encode(Value::Text(&text))
                .ok_or_else(|| failed("no header can hold it".into()))?;
            adapted += u64::from(!is_exact);
            headers.try_insert(name.clone(), value).map_err(too_many)?;
        }
        Ok(Self {
            uri: uri(&options.uri, options.append, &parcel.address)?,
            has_address: options.append.extends(&parcel.address),
            headers,
            body: Bytes::new(),
            adapted,
            serial: parcel.serial,
        })
    }

    fn with_body(
        mut self,
        body: Bytes,
        media_type: impl FnOnce(&[u8]) -> &'static str,
    ) -> Result<Self, Reason> {
        let headers = &mut self.headers;
        if !headers.contains_key(CONTENT_TYPE) {
            headers
                .try_insert(CONTENT_TYPE, HeaderValue::from_static(media_type(&body)))
                .map_err(too_many)?;
        }
        // The client would leave out a length of 0, and some servers insist on one.
        headers::set_default(headers, CONTENT_LENGTH, body.len().into()).map_err(too_many)?;
        headers::set_default(headers, USER_AGENT, HeaderValue::from_static("shardbridge"))
            .map_err(too_many)?;
        Ok(Self { body, ..self })
    }
}

/// Prepares a message for its batch.
pub(super) fn item(
    options: &Options,
    batching: Batching,
    parcel: Parcel,
    now: Instant,
) -> Result<Item, Reason> {
    let head = Post::head(options, &parcel)?;
    let mut group = Xxh3::new();
    group.update(head.uri.path().as_bytes());
    for (name, _) in &options.templates {
        group.update(b"\n");
        group.update(head.headers[name].as_bytes());
    }
    let (element, is_json) = match options.is_envelope {
        true => {
            let mut line = Vec::new();
            write_json(&parcel, &mut line);
            (line, true)
        }
        false => batching.element(parcel.envelope.payload())?,
    };
    Ok(Item {
        parcel,
        element,
        is_json,
        group: group.digest(),
        since: now,
    })
}

fn too_many(_: MaxSizeReached) -> Reason {
    Reason::new(
        ReasonCode::TooLarge,
        "it has more headers than a request can hold",
    )
}

pub(super) fn uri(base: &Uri, append: Append, address: &[u8]) -> Result<Uri, Reason> {
    if !append.extends(address) {
        return Ok(base.clone());
    }
    // An address from the outbox was checked under the config of its day.
    append.check_address(address).map_err(|cause| {
        Reason::new(
            ReasonCode::Rejected,
            format!("its address cannot be used: {cause}"),
        )
    })?;
    let mut target = base.path().trim_end_matches('/').to_owned();
    for segment in address.split(|&byte| byte == b'/' && append == Append::Levels) {
        target.push('/');
        target.extend(percent_encode(segment, RESERVED));
    }
    target.extend(base.query().into_iter().flat_map(|query| ["?", query]));
    let extended = http::uri::Builder::from(base.clone())
        .path_and_query(target)
        .build();
    extended.map_err(|_| {
        Reason::new(
            ReasonCode::TooLarge,
            "its address makes the URL longer than 64 KiB",
        )
    })
}

/// Lends a payload to the client without a copy.
struct Payload(Envelope);

impl AsRef<[u8]> for Payload {
    fn as_ref(&self) -> &[u8] {
        self.0.payload()
    }
}
