//! What a status says of a message.

use std::time::Duration;

use http::StatusCode;
use shardbridge_core::message::{Reason, ReasonCode};
use shardbridge_core::ports::Outcome;

/// What the server said, with the `words` of its body. Only what no state of the server could explain is [`Outcome::Rejected`].
pub(super) fn judge(
    host: &str,
    status: StatusCode,
    words: &str,
    retry_after: Option<Duration>,
    has_address_in_url: bool,
) -> Outcome {
    let said = |advice: &str| match words {
        "" => format!("{host} answered {status}{advice}"),
        _ => format!("{host} answered {status} ({words}){advice}"),
    };
    let wrong_url = |cause| wrong_url(cause, has_address_in_url);
    let rejected = |code, cause| Outcome::Rejected(Reason::new(code, cause));
    match status.as_u16() {
        200..=299 => Outcome::Accepted,
        429 | 503 if has_address_in_url => Outcome::AddressUnavailable(said("")),
        // Rate limits also come as 403 or 413, and are known by this header.
        code if matches!(code, 429 | 503) || retry_after.is_some() => Outcome::Unavailable {
            cause: said(""),
            retry_after,
        },
        401 | 407 | 511 => Outcome::Refused(said("; check `auth`, `api_key` and `headers`")),
        403 => wrong_url(said("; check `url`, `auth`, `api_key` and `headers`")),
        300..=399 | 404 | 410 => wrong_url(said("; check `url`")),
        405 => wrong_url(said("; check `url` and `method`")),
        413 | 414 | 431 => rejected(ReasonCode::TooLarge, said("; raise its limit, and redrive")),
        422 => rejected(ReasonCode::Rejected, said("")),
        _ => Outcome::Refused(said("")),
    }
}

/// A refusal of the URL, which is one address's matter if the address is in it.
pub(super) fn wrong_url(cause: String, has_address_in_url: bool) -> Outcome {
    match has_address_in_url {
        true => Outcome::AddressRefused(cause),
        false => Outcome::Refused(cause),
    }
}
