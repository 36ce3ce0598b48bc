//! What a route does to a message before it looks at the content.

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

impl Limits {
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
