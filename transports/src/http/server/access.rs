//! API keys.

use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use shardbridge_core::ports::settings::{ApiKey, Settings};
use shardbridge_core::syntax::Section;
use subtle::ConstantTimeEq;

use super::{Body, refusal};

/// The header that carries a key, besides `Authorization: Bearer`.
const API_KEY: HeaderName = HeaderName::from_static("x-api-key");

/// Whether a request carries `key`. The time taken depends on lengths alone.
pub(crate) fn authorized(headers: &HeaderMap, key: &str) -> bool {
    let plain = headers.get(API_KEY).map(HeaderValue::as_bytes);
    let bearer = headers.get(AUTHORIZATION).and_then(|value| {
        let (scheme, token) = value.as_bytes().split_at_checked("bearer ".len())?;
        scheme
            .eq_ignore_ascii_case(b"bearer ")
            .then(|| token.trim_ascii())
    });
    let mut offered = plain.into_iter().chain(bearer);
    offered.any(|offered| offered.ct_eq(key.as_bytes()).into())
}

/// The answer to a request that is not [`authorized`].
pub(crate) fn unauthorized() -> Response<Body> {
    let mut response = refusal(
        StatusCode::UNAUTHORIZED,
        "the API key is missing or wrong; send it as `X-API-Key: KEY` or `Authorization: Bearer KEY`",
    );
    let challenge = HeaderValue::from_static("Bearer");
    response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
    response
}

/// The `api_key` of a served endpoint, with a warning if other hosts could do without one.
pub(crate) fn read_api_key(options: &Section<'_>, settings: &Settings) -> Option<ApiKey> {
    // A key without a value counts as absent elsewhere. Here that would open the door unnoticed.
    let setting = options.entries().find(|setting| setting.name == "api_key");
    let address = settings.http.listen_addr;
    if setting.is_none() && options.get("auth").is_none() && !address.ip().is_loopback() {
        options.warn(format!(
            "anyone who can reach {address} can use it; set `options.api_key`"
        ));
    }
    ApiKey::read(&setting?)
}
