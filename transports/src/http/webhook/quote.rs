//! The start of an error's body, for a dead letter and for `status`. A server may echo the request, so secrets are blanked.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::options::Options;

/// Far more than is shown, so that a long secret is seen whole before the text is cut.
pub(super) const READ_BYTES: usize = 16 << 10;
const LETTERS_MAX: usize = 300;
/// Shorter values are more likely words, such as a version.
const SECRET_BYTES_MIN: usize = 6;

/// On one line. Empty if the body is, or is no text.
pub(super) fn of(body: &[u8], options: &Options, token: Option<&str>) -> String {
    let mut text = String::from_utf8_lossy(body).into_owned();
    for secret in secrets(options, token) {
        text = text.replace(&secret, "***");
    }
    let line = Vec::from_iter(text.split_whitespace()).join(" ");
    let start: String = line.chars().take(LETTERS_MAX).collect();
    match start.contains(char::is_control) {
        true => String::new(),
        false if start.len() < line.len() => start + "...",
        false => start,
    }
}

/// Whatever the config sends, longest first.
fn secrets(options: &Options, token: Option<&str>) -> Vec<String> {
    /// Services such as Slack have their key in the path.
    const SEGMENT_BYTES_MIN: usize = 16;
    let values: Vec<_> = (options.headers.iter())
        .filter(|(name, _)| {
            !name.as_str().starts_with("content-") && !name.as_str().starts_with("accept")
        })
        .filter_map(|(_, value)| value.to_str().ok())
        .collect();
    let passwords = values.iter().filter_map(|value| {
        let login = String::from_utf8(STANDARD.decode(value.strip_prefix("Basic ")?).ok()?).ok()?;
        Some(login.split_once(':')?.1.to_owned())
    });
    let query = options.uri.query().unwrap_or_default();
    let words = (values.iter().flat_map(|value| value.rsplit(' ').next()))
        .chain(query.split('&').flat_map(|pair| pair.splitn(2, '=').last()))
        .chain(
            options
                .uri
                .path()
                .split('/')
                .filter(|segment| segment.len() >= SEGMENT_BYTES_MIN),
        )
        .chain(token);
    let decoded =
        url::form_urlencoded::parse(query.as_bytes()).map(|(_, value)| value.into_owned());
    let mut secrets: Vec<_> = words
        .map(String::from)
        .chain(passwords)
        .chain(decoded)
        .collect();
    secrets.retain(|secret| secret.len() >= SECRET_BYTES_MIN);
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets
}
