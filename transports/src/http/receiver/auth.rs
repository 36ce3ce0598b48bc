//! A receiver's `auth`: logins and signatures. The time that a comparison takes depends on lengths alone.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, StatusCode};
use ring::hmac;
use shardbridge_core::syntax::{Key, Section, Shape};
use subtle::ConstantTimeEq;

use super::Refusal;
use crate::http::signature::{self, Signer, allow_only, secrets};

/// How far a signed timestamp may be from this host's clock, as in the makers' libraries.
const TOLERANCE_S: u64 = 5 * 60;

#[rustfmt::skip]
pub(super) const KEYS: &[Key] = &[
    Key::new("type", Shape::Choice(&["basic", "github", "standard_webhooks", "hmac"]), "How a request proves who sent it."),
    Key::new("username", Shape::Text, "`basic`: the user's name."),
    Key::new("password", Shape::Any, "`basic`: the password, or a list of two during a rotation."),
    Key::new("secret", Shape::Any, "The key of the signature, or a list of two during a rotation."),
    Key::new("header", Shape::Text, "`hmac`: the header that holds the HMAC-SHA256 of the body."),
    Key::new("prefix", Shape::Text, "`hmac`: what stands before the signature, such as `sha256=`. Default: nothing."),
    Key::new("encoding", Shape::Choice(&["hex", "base64"]), "`hmac`: how the signature is written. Default: hex."),
];

#[derive(Clone)]
pub(super) enum Auth {
    /// The values of `Authorization` that pass.
    Basic(Vec<String>),
    Hmac(BodySignature),
    StandardWebhooks(Signer),
}

#[derive(Clone)]
pub(super) struct BodySignature {
    keys: Vec<hmac::Key>,
    header: HeaderName,
    prefix: String,
    is_base64: bool,
}

impl Auth {
    /// `None` if there is none, or after an error.
    pub fn read(options: &Section<'_>) -> Option<Self> {
        // Elsewhere a key without a value counts as absent. Here that would open the door unnoticed.
        let setting = options.entries().find(|setting| setting.name == "auth")?;
        if setting.node.is_null() {
            setting.error("`auth` is empty; give it a `type`, or remove it");
            return None;
        }
        let auth = options.section("auth");
        let kinds = ["basic", "github", "standard_webhooks", "hmac"].map(|kind| (kind, kind));
        let keys = || {
            let key = |(_, text): (_, &str)| hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes());
            secrets(&auth, "secret").into_iter().map(key).collect()
        };
        Some(match auth.require("type", "github")?.choice(&kinds)? {
            "basic" => {
                allow_only(&auth, &["username", "password"]);
                let name = signature::username(&auth)?;
                let logins = secrets(&auth, "password").into_iter();
                Self::Basic(
                    logins
                        .map(|(_, password)| signature::basic(name, password))
                        .collect(),
                )
            }
            "github" => {
                allow_only(&auth, &["secret"]);
                Self::Hmac(BodySignature {
                    keys: keys(),
                    header: HeaderName::from_static("x-hub-signature-256"),
                    prefix: "sha256=".into(),
                    is_base64: false,
                })
            }
            "hmac" => {
                allow_only(&auth, &["secret", "header", "prefix", "encoding"]);
                let header = auth.require("header", "X-Signature")?;
                let name = HeaderName::try_from(header.text()?.trim());
                let encoding = auth.get("encoding");
                Self::Hmac(BodySignature {
                    keys: keys(),
                    header: name
                        .map_err(|_| {
                            header.error("this is no header name; use letters, digits and `-`")
                        })
                        .ok()?,
                    prefix: auth
                        .get("prefix")
                        .and_then(|it| it.text())
                        .unwrap_or_default()
                        .into(),
                    is_base64: encoding
                        .and_then(|it| it.choice(&[("hex", false), ("base64", true)]))
                        == Some(true),
                })
            }
            _ => {
                allow_only(&auth, &["secret"]);
                Self::StandardWebhooks(Signer::read(&auth))
            }
        })
    }

    /// The header of a signature, where the user chose its name.
    pub fn header(&self) -> Option<&HeaderName> {
        match self {
            Self::Hmac(signature) => Some(&signature.header),
            _ => None,
        }
    }

    /// Whether the request has the login, if one is needed. This takes no body.
    pub fn has_login(&self, headers: &HeaderMap) -> bool {
        let Self::Basic(logins) = self else {
            return true;
        };
        let scheme_bytes = "Basic ".len();
        let offered = headers.get(AUTHORIZATION).and_then(|value| {
            let (scheme, login) = value.as_bytes().split_at_checked(scheme_bytes)?;
            scheme
                .eq_ignore_ascii_case(b"basic ")
                .then(|| login.trim_ascii())
        });
        offered.is_some_and(|offered| {
            logins
                .iter()
                .any(|login| is_same(offered, &login[scheme_bytes..]))
        })
    }

    /// Checks the signature, if one is needed. Returns the id of the message, if that was signed too.
    pub fn verify<'h>(
        &self,
        headers: &'h HeaderMap,
        body: &[u8],
        now_unix_s: u64,
    ) -> Result<Option<&'h str>, Refusal> {
        match self {
            Self::Basic(_) => Ok(None),
            Self::Hmac(signature) => signature.verify(headers, body).map(|()| None),
            Self::StandardWebhooks(signer) => {
                verify_standard(signer, headers, body, now_unix_s).map(Some)
            }
        }
    }
}

impl BodySignature {
    fn verify(&self, headers: &HeaderMap, body: &[u8]) -> Result<(), Refusal> {
        let written =
            text(headers, self.header.as_str()).ok_or_else(|| lacks(self.header.as_str()))?;
        let offered = written
            .strip_prefix(&self.prefix)
            .and_then(|digits| match self.is_base64 {
                true => STANDARD.decode(digits).ok(),
                false => hex::decode(digits).ok(),
            });
        offered
            .filter(|offered| {
                self.keys
                    .iter()
                    .any(|key| hmac::verify(key, body, offered).is_ok())
            })
            .map(drop)
            .ok_or_else(mismatch)
    }
}

fn verify_standard<'h>(
    signer: &Signer,
    headers: &'h HeaderMap,
    body: &[u8],
    now_unix_s: u64,
) -> Result<&'h str, Refusal> {
    // Svix, whose scheme became the standard, still sends its own names.
    let field = |name, svix| {
        text(headers, name)
            .or_else(|| text(headers, svix))
            .ok_or_else(|| lacks(name))
    };
    let id = field("webhook-id", "svix-id")?;
    let timestamp = field("webhook-timestamp", "svix-timestamp")?;
    let offered = field("webhook-signature", "svix-signature")?;
    let mut expected = signer.sign(id, timestamp, body);
    if !expected.any(|expected| {
        offered
            .split(' ')
            .any(|entry| is_same(entry.as_bytes(), &expected))
    }) {
        return Err(mismatch());
    }
    match timestamp.parse::<u64>() {
        Ok(unix_s) if unix_s.abs_diff(now_unix_s) <= TOLERANCE_S => Ok(id),
        _ => Err(denied(
            "`webhook-timestamp` is more than 5 minutes from the router's time; sign each attempt anew, and check both clocks",
        )),
    }
}

fn is_same(offered: &[u8], expected: &str) -> bool {
    offered.ct_eq(expected.as_bytes()).into()
}

fn text<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    headers.get(name)?.to_str().ok()
}

fn lacks(header: &str) -> Refusal {
    denied(format!(
        "the request has no `{header}`; give the sender the receiver's `auth.secret`, so that it signs"
    ))
}

fn mismatch() -> Refusal {
    denied(
        "the signature does not match; check that both sides have the same secret, and that nothing changes the body on its way",
    )
}

fn denied(cause: impl Into<String>) -> Refusal {
    Refusal::new(StatusCode::UNAUTHORIZED, cause)
}
