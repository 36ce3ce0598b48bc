//! What a route does to a message before it looks at the content.

use crate::message::json::Flaw;
use crate::message::{Envelope, Limits, Reason, ReasonCode};

const RESERVED_PREFIX: &[u8] = b"x-bridge.";

/// Whether a header's name is one of the router's own.
#[inline]
pub(crate) fn is_reserved(name: &[u8]) -> bool {
    // The second byte has no case, and tells nearly all other names apart.
    let prefix = name.get(..RESERVED_PREFIX.len());
    prefix.is_some_and(|prefix| {
        prefix[1] == RESERVED_PREFIX[1] && prefix.eq_ignore_ascii_case(RESERVED_PREFIX)
    })
}

/// Whether a header that comes from outside is removed. `trusted` is `trust_bridge_headers`.
#[inline]
pub(super) fn is_stripped(name: &[u8], trusted: bool) -> bool {
    match name.split_at_checked(RESERVED_PREFIX.len()) {
        Some((prefix, rest)) if prefix.eq_ignore_ascii_case(RESERVED_PREFIX) => {
            rest.eq_ignore_ascii_case(b"route-override")
                || !(trusted || rest.eq_ignore_ascii_case(b"via"))
        }
        _ => false,
    }
}

/// Strips reserved headers, and refuses a message that exceeds a limit. True if it came with
/// a reserved header, which may be the loop marker.
#[inline(always)]
pub(super) fn admit(
    envelope: &mut Envelope,
    trusted: bool,
    limits: &Limits,
) -> Result<bool, Reason> {
    let has_reserved = envelope.header_names().any(is_reserved);
    if has_reserved {
        envelope.retain_headers(|name| !is_stripped(name, trusted));
    }
    limits.check(envelope).map(|()| has_reserved)
}

/// Makes an HTTP request's headers what rules expect. As in GoBridge, the header `source` stands in for a source.
#[inline(never)]
pub(super) fn admit_request(envelope: &mut Envelope) {
    envelope.ignore_header_case();
    let source = envelope
        .header("source")
        .filter(|_| envelope.source().is_empty());
    if let Some(source) = source.and_then(|source| Some(source.as_str()?.to_owned())) {
        envelope.set_source(&source);
    }
}

impl Limits {
    /// Why a message is not routed that has `flaw`.
    #[cold]
    pub(crate) fn reason_for(&self, flaw: Flaw) -> Reason {
        let cause = match flaw {
            Flaw::TooDeep => {
                return over_limit(
                    "the payload nests too deeply",
                    "max_json_depth",
                    self.max_json_depth,
                );
            }
            Flaw::TooLarge => {
                return over_limit(
                    "the payload decodes to too many bytes or fields",
                    "max_message_bytes",
                    self.max_message_bytes,
                );
            }
            Flaw::TooMuchWork => {
                return over_limit(
                    "its expressions take too much work",
                    "max_expression_work",
                    self.max_expression_work,
                );
            }
            Flaw::NotJson => {
                "the payload, or the value that is needed from it, is broken JSON".into()
            }
            Flaw::Binary => {
                "the payload is binary, and not JSON; if it is compressed, add a `decode` processor"
                    .into()
            }
            Flaw::Undecodable(encoding) => format!(
                "the payload is not the {} that the message declares",
                encoding.name()
            ),
        };
        Reason::new(
            ReasonCode::Unreadable,
            cause + "; with `policy.on_unreadable: continue` its paths count as missing",
        )
    }

    /// Refuses a message that is too large or has too many headers.
    #[inline(always)]
    pub fn check(&self, envelope: &Envelope) -> Result<(), Reason> {
        let size_bytes = envelope.size_bytes();
        if size_bytes > self.max_message_bytes {
            let excess = format!("the message has {size_bytes} bytes");
            return Err(over_limit(
                &excess,
                "max_message_bytes",
                self.max_message_bytes,
            ));
        }
        if envelope.has_more_headers_than(self.max_headers) {
            let excess = format!(
                "the message has {} headers",
                envelope.header_names().count()
            );
            return Err(over_limit(&excess, "max_headers", self.max_headers));
        }
        Ok(())
    }
}

#[cold]
pub(crate) fn over_limit(excess: &str, key: &str, limit: usize) -> Reason {
    let detail = format!("{excess}, and the limit is {limit}; raise `bridge.limits.{key}`");
    Reason::new(ReasonCode::TooLarge, detail)
}
