//! From a parcel to its request. Of the URL, a message can only lengthen the path.

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, USER_AGENT};
use http::{Method, Request, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use shardbridge_core::message::{Envelope, Reason, ReasonCode};
use shardbridge_core::ports::Sender;

use super::append::Append;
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

/// The request, and how many fields were adapted for it.
pub(super) fn build(options: &Options, parcel: &Parcel) -> Result<(Request<Bytes>, u64), Reason> {
    let too_many = |_| {
        Reason::new(
            ReasonCode::TooLarge,
            "it has more headers than a request can hold",
        )
    };
    let mut headers = options.headers.clone();
    let (body, adapted) = if options.is_envelope {
        let mut line = Vec::new();
        let adapted = write_json(parcel, &mut line);
        headers::set_default(
            &mut headers,
            CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        )
        .map_err(too_many)?;
        (Bytes::from(line), adapted)
    } else {
        let adapted =
            headers::add(&mut headers, &parcel.envelope, &parcel.address).map_err(too_many)?;
        (Bytes::from_owner(Payload(parcel.envelope.clone())), adapted)
    };
    // The client would leave out a length of 0, and some servers insist on one.
    headers::set_default(&mut headers, CONTENT_LENGTH, body.len().into()).map_err(too_many)?;
    headers::set_default(
        &mut headers,
        USER_AGENT,
        HeaderValue::from_static("shardbridge"),
    )
    .map_err(too_many)?;
    let mut request = Request::new(body);
    *request.method_mut() = Method::POST;
    *request.uri_mut() = uri(&options.uri, options.append, &parcel.address)?;
    *request.headers_mut() = headers;
    Ok((request, adapted))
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
