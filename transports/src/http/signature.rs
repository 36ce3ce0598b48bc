//! The signatures of Standard Webhooks, which the receiver checks and the webhook sender makes.

use base64::Engine;
use base64::alphabet::STANDARD as ALPHABET;
use base64::engine::general_purpose::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use ring::hmac;
use shardbridge_core::syntax::{Section, Setting};

/// The old one and the new one.
const SECRETS_MAX: usize = 2;

/// The one or two values of `key`, each with its text. Errors show none of them.
pub(super) fn secrets<'a>(auth: &Section<'a>, key: &str) -> Vec<(Setting<'a>, &'a str)> {
    let Some(setting) = auth.require(key, "\"${file:/run/secrets/webhook}\"") else {
        return Vec::new();
    };
    let listed = match setting.node.scalar() {
        Some(_) => vec![setting.clone()],
        None => setting.list(),
    };
    // An empty one is left out, so that `${OLD_SECRET:-}` can end a rotation.
    let given: Vec<_> = (listed.into_iter())
        .filter_map(|each| each.text().map(|text| (each, text)))
        .filter(|(_, text)| !text.is_empty())
        .collect();
    if !(1..=SECRETS_MAX).contains(&given.len()) {
        setting.error(format!(
            "`{key}` takes one value that is not empty, or a list of two during a rotation"
        ));
    }
    given
}

/// The keys of one endpoint.
#[derive(Clone)]
pub(super) struct Signer(Vec<hmac::Key>);

impl Signer {
    pub fn read(auth: &Section<'_>) -> Self {
        const LENIENT: GeneralPurpose = GeneralPurpose::new(
            &ALPHABET,
            GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
        );
        let key = |(setting, text): (Setting<'_>, &str)| {
            let bytes = LENIENT.decode(text.trim().trim_start_matches("whsec_"));
            let bytes = bytes.ok().filter(|bytes| !bytes.is_empty());
            if bytes.is_none() {
                setting.error(
                    "a Standard Webhooks `secret` is base64, usually after `whsec_`; copy it whole",
                );
            }
            Some(hmac::Key::new(hmac::HMAC_SHA256, &bytes?))
        };
        Self(
            secrets(auth, "secret")
                .into_iter()
                .filter_map(key)
                .collect(),
        )
    }

    /// One entry of `webhook-signature` for each key.
    pub fn sign(&self, id: &str, timestamp: &str, body: &[u8]) -> impl Iterator<Item = String> {
        self.0.iter().map(move |key| {
            let mut context = hmac::Context::with_key(key);
            for part in [id.as_bytes(), b".", timestamp.as_bytes(), b".", body] {
                context.update(part);
            }
            format!("v1,{}", STANDARD.encode(context.sign()))
        })
    }
}

/// The value of `Authorization` for a login.
pub(super) fn basic(username: &str, password: &str) -> String {
    format!(
        "Basic {}",
        STANDARD.encode(format!("{username}:{password}"))
    )
}

/// Reports the keys of `auth` that its `type` has no use for.
pub(super) fn allow_only(auth: &Section<'_>, keys: &[&str]) {
    let kind = auth.get("type").and_then(|kind| kind.text());
    for setting in auth.entries() {
        if setting.name != "type" && !keys.contains(&setting.name) {
            setting.error(format!(
                "`{}` means nothing for `type: {}`; remove it",
                setting.name,
                kind.unwrap_or_default()
            ));
        }
    }
}

/// The `username` of Basic authentication.
pub(super) fn username<'a>(auth: &Section<'a>) -> Option<&'a str> {
    let setting = auth.require("username", "shardbridge")?;
    let name = setting.text()?;
    if name.contains(':') {
        setting.error("a `username` cannot hold a `:`, which parts it from the password");
    }
    Some(name)
}
