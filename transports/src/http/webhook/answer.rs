//! What a status says of a message. Response bodies are never quoted, as they may echo a secret.

use std::time::Duration;

use http::StatusCode;
use shardbridge_core::message::{Reason, ReasonCode};
use shardbridge_core::ports::Outcome;

/// What the server said. Only what no state of the server could explain is [`Outcome::Rejected`].
pub(super) fn judge(
    host: &str,
    status: StatusCode,
    retry_after: Option<Duration>,
    has_address_in_url: bool,
) -> Outcome {
    let said = |advice: &str| format!("{host} answered {status}{advice}");
    let wrong_url = |cause| match has_address_in_url {
        true => Outcome::AddressRefused(cause),
        false => Outcome::Refused(cause),
    };
    let rejected = |code, cause| Outcome::Rejected(Reason::new(code, cause));
    match status.as_u16() {
        200..=299 => Outcome::Accepted,
        300..=399 => wrong_url(said(
            "; redirects are not followed, so set `url` to the final address",
        )),
        401 | 407 | 511 => Outcome::Refused(said("; check `api_key` and `headers`")),
        403 => wrong_url(said("; check `url`, `api_key` and `headers`")),
        404 | 405 | 410 => wrong_url(said("; check `url`")),
        413 | 414 | 431 => rejected(ReasonCode::TooLarge, said("; raise its limit, and redrive")),
        422 => rejected(ReasonCode::Rejected, said("")),
        429 | 503 if has_address_in_url => Outcome::AddressUnavailable(said("")),
        code @ (429 | 500..) if matches!(code, 429 | 503) || retry_after.is_some() => {
            Outcome::Unavailable {
                cause: said(""),
                retry_after,
            }
        }
        _ => Outcome::Refused(said("")),
    }
}
