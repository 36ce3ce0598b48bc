//! A webhook's `auth`.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue};
use shardbridge_core::syntax::{Key, Section, Shape};

use super::url;
use crate::http::oauth::{Grant, Issuer, Tokens};
use crate::http::signature::{self, Signer, allow_only};
use crate::net::tls;

#[rustfmt::skip]
pub(in crate::http) const KEYS: &[Key] = &[
    Key::new("type", Shape::Choice(&["basic", "oauth2", "standard_webhooks"]), "How a request proves who sent it."),
    Key::new("username", Shape::Text, "`basic`: the user's name."),
    Key::new("password", Shape::Text, "`basic`: the password."),
    Key::new("secret", Shape::Any, "`standard_webhooks`: the key, or a list of two that both sign during a rotation."),
    Key::new("token_url", Shape::Text, "`oauth2`: where client credentials are exchanged for a token."),
    Key::new("client_id", Shape::Text, "`oauth2`: the client's id."),
    Key::new("client_secret", Shape::Text, "`oauth2`: the client's secret."),
    Key::new("scope", Shape::Text, "`oauth2`: the scopes to ask for, with spaces between them. Default: none."),
    Key::new("tls", Shape::Section(tls::KEYS), "`oauth2`: the certificates for `token_url`. Default: the sender's `tls`."),
];

pub(super) enum Auth {
    /// The value of `Authorization`.
    Basic(String),
    OAuth2(Arc<Tokens>),
    StandardWebhooks(Signer),
}

impl Auth {
    /// `None` if there is none, or after an error.
    pub fn read(options: &Section<'_>) -> Option<Self> {
        options.get("auth")?;
        let auth = options.section("auth");
        let text = |key, example| auth.require(key, example)?.text();
        let kinds = ["basic", "oauth2", "standard_webhooks"].map(|kind| (kind, kind));
        Some(match auth.require("type", "basic")?.choice(&kinds)? {
            "basic" => {
                allow_only(&auth, &["username", "password"]);
                let (name, password) = (
                    signature::username(&auth),
                    text("password", "\"${PASSWORD}\""),
                );
                Self::Basic(signature::basic(name?, password?))
            }
            "oauth2" => {
                allow_only(
                    &auth,
                    &["token_url", "client_id", "client_secret", "scope", "tls"],
                );
                let (id, secret) = (
                    text("client_id", "router"),
                    text("client_secret", "\"${CLIENT_SECRET}\""),
                );
                let setting = auth.require("token_url", "https://example.com/oauth/token")?;
                let place = url::read(&setting)?;
                if place.login.is_some() {
                    setting.error(
                        "`token_url` has a login; put that in `client_id` and `client_secret`",
                    );
                }
                let tls = auth.get("tls").map_or(options, |_| &auth).section("tls");
                Self::OAuth2(Arc::new(Tokens::new(Issuer {
                    tls: place.is_tls().then(|| tls::client_config(&tls)).flatten(),
                    uri: place.uri,
                    grant: Grant::ClientCredentials {
                        id: id?.into(),
                        secret: secret?.into(),
                        scope: auth
                            .get("scope")
                            .and_then(|scope| scope.text())
                            .map(String::from),
                    },
                })))
            }
            _ => {
                allow_only(&auth, &["secret"]);
                Self::StandardWebhooks(Signer::read(&auth))
            }
        })
    }
}

/// Adds the three headers of Standard Webhooks, in place of any that the message brought.
pub(super) fn sign(
    signer: &Signer,
    id: u128,
    now_unix_s: u64,
    body: &[u8],
    headers: &mut HeaderMap,
) {
    let (id, timestamp) = (format!("msg_{id:032x}"), now_unix_s.to_string());
    let signature = Vec::from_iter(signer.sign(&id, &timestamp, body)).join(" ");
    for (name, text) in [
        ("webhook-id", id),
        ("webhook-timestamp", timestamp),
        ("webhook-signature", signature),
    ] {
        // With too many headers it goes unsigned, and is refused.
        let _ = headers.try_insert(
            name,
            HeaderValue::try_from(text).expect("these are printable"),
        );
    }
}
