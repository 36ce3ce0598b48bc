//! What a redirect asks for.

use http::{HeaderValue, StatusCode, Uri};
use url::{Host, Url};

/// A 302 to a page with one of these in its name means that the request was not taken.
const SIGN_IN_WORDS: [&str; 8] = [
    "auth",
    "authorize",
    "cas",
    "oauth",
    "oauth2",
    "openid",
    "saml",
    "sso",
];
const SIGN_IN_PARTS: [&str; 5] = ["login", "logon", "signin", "sign_in", "sign-in"];

#[derive(Debug, PartialEq)]
pub(super) enum Redirect {
    /// The server has acted on the request, and points to the result.
    Done,
    /// The same request goes to another URL.
    Repeat { uri: Uri, is_same_origin: bool },
    /// With the cause and the fix.
    Refuse(&'static str),
}

/// `None` if the answer to a request for `from` is no redirect.
pub(super) fn read(
    status: StatusCode,
    from: &Uri,
    location: Option<&HeaderValue>,
) -> Option<Redirect> {
    let (301..=303 | 307 | 308) = status.as_u16() else {
        return None;
    };
    let urls = Url::parse(&from.to_string()).ok().and_then(|from| {
        let to = from.join(str::from_utf8(location?.as_bytes()).ok()?).ok()?;
        Some((from, to))
    });
    let Some((from, mut to)) = urls else {
        return Some(Redirect::Refuse(
            "it names no valid `Location`; check `url`",
        ));
    };
    // Servers answer 302 both after acting and for a missing slash or `https`. Only the latter keeps the path.
    let has_moved = from.path().trim_end_matches('/') == to.path().trim_end_matches('/')
        && (from.origin() != to.origin() || from.path() != to.path());
    let is_temporary = !matches!(status.as_u16(), 301 | 308);
    if is_temporary && !has_moved && is_sign_in(&to) {
        return Some(Redirect::Refuse(
            "it leads to a sign-in page; check `auth` and `api_key`",
        ));
    }
    if status == StatusCode::SEE_OTHER || (status == StatusCode::FOUND && !has_moved) {
        return Some(Redirect::Done);
    }
    let is_same_origin = from.origin() == to.origin();
    let is_link_local = match to.host() {
        Some(Host::Ipv4(address)) => address.is_link_local(),
        Some(Host::Ipv6(address)) => {
            address.is_unicast_link_local()
                || address.to_ipv4().is_some_and(|it| it.is_link_local())
        }
        _ => false,
    };
    to.set_fragment(None);
    let _ = (to.set_username(""), to.set_password(None));
    Some(match to.as_str().parse() {
        _ if to.scheme() != "https" && to.scheme() != from.scheme() => {
            Redirect::Refuse("it leads away from HTTPS or HTTP; set `url` to the final address")
        }
        _ if is_link_local && !is_same_origin => {
            Redirect::Refuse("it leads to a link-local address; set `url` to the final address")
        }
        Ok(uri) => Redirect::Repeat {
            uri,
            is_same_origin,
        },
        Err(_) => Redirect::Refuse("it names no valid `Location`; check `url`"),
    })
}

fn is_sign_in(url: &Url) -> bool {
    let name = format!("{}{}", url.host_str().unwrap_or_default(), url.path()).to_ascii_lowercase();
    SIGN_IN_PARTS.iter().any(|part| name.contains(part))
        || name
            .split(|letter: char| !letter.is_ascii_alphanumeric())
            .any(|word| SIGN_IN_WORDS.contains(&word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_code_means_what_servers_use_it_for() {
        let from = Uri::from_static("https://a.example/hook");
        for (status, location, expected) in [
            (307, "/hook/", "same https://a.example/hook/"),
            (301, "v2#top", "same https://a.example/v2"),
            (308, "https://u:p@b.example/", "other https://b.example/"),
            (
                307,
                "https://a.example:8443/hook",
                "other https://a.example:8443/hook",
            ),
            (302, "/hook/", "same https://a.example/hook/"),
            (302, "https://results.example/echo?id=1", "done"),
            (302, "/hook?saved=1", "done"),
            (303, "/orders/7", "done"),
            (302, "/accounts/login/?next=/hook", "refused"),
            (303, "https://sso.example/start", "refused"),
            (307, "http://a.example/hook", "refused"),
            (307, "file:///etc/passwd", "refused"),
            (307, "https://169.254.0.1/", "refused"),
        ] {
            let (status, header) = (
                StatusCode::from_u16(status).unwrap(),
                HeaderValue::from_static(location),
            );
            let found = match read(status, &from, Some(&header)).unwrap() {
                Redirect::Done => "done".into(),
                Redirect::Refuse(_) => "refused".into(),
                Redirect::Repeat {
                    uri,
                    is_same_origin: true,
                } => format!("same {uri}"),
                Redirect::Repeat { uri, .. } => format!("other {uri}"),
            };
            assert_eq!(found, expected, "{status} {location}");
        }
    }
}
