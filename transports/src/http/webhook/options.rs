//! A webhook's options. Its URL and headers may hold secrets, so no message repeats them.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Uri;
use http::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use shardbridge_core::ports::settings::ApiKey;
use shardbridge_core::syntax::{Section, Setting};
use url::Url;

use super::append::Append;
use super::headers::is_framing;
use crate::net::tls;

#[derive(Default)]
pub(super) struct Options {
    /// Without its login.
    pub uri: Uri,
    /// `host:port`, which is all that logs show of the URL.
    pub host: String,
    pub tls: Option<Arc<ClientConfig>>,
    /// Of every request, the login included.
    pub headers: HeaderMap,
    pub is_envelope: bool,
    pub append: Append,
    pub max_concurrency: usize,
}

impl Options {
    pub fn read(section: &Section<'_>) -> Self {
        let format = section
            .get("format")
            .and_then(|format| format.choice(&[("raw", false), ("envelope", true)]));
        let appends = [
            ("false", Append::Never),
            ("true", Append::Segment),
            ("levels", Append::Levels),
        ];
        let mut options = Self {
            is_envelope: format.unwrap_or(false),
            append: section
                .get("append_address")
                .and_then(|append| append.choice(&appends))
                .unwrap_or_default(),
            max_concurrency: section
                .get("max_concurrency")
                .and_then(|most| most.integer(1..=4096))
                .unwrap_or(32),
            ..Self::default()
        };
        if let Some(url) = section.require("url", "https://example.com/hook") {
            options.read_url(&url, &section.section("tls"));
        }
        if let Some(setting) = section.entries().find(|setting| setting.name == "api_key")
            && let Some(key) = ApiKey::read(&setting)
        {
            options.add_header(&setting, AUTHORIZATION, &format!("Bearer {}", key.expose()));
            options.add_header(&setting, HeaderName::from_static("x-api-key"), key.expose());
        }
        for setting in section.section("headers").entries() {
            match (
                HeaderName::from_bytes(setting.name.as_bytes()),
                setting.text(),
            ) {
                (Ok(name), _) if is_framing(name.as_str()) => setting.error(format!(
                    "the header `{name}` belongs to the connection; remove it"
                )),
                (Ok(name), Some(value)) => options.add_header(&setting, name, value.trim()),
                (Ok(_), None) => {}
                (Err(_), _) => setting.error("this is no header name; use letters, digits and `-`"),
            }
        }
        options
    }

    fn read_url(&mut self, setting: &Setting<'_>, tls_section: &Section<'_>) {
        let mut url = match setting.text().map(parse) {
            Some(Ok(url)) => url,
            Some(Err(cause)) => return setting.error(format!("`url` {cause}")),
            None => return,
        };
        if url.scheme() == "https" {
            self.tls = tls::client_config(tls_section);
        } else if tls::is_requested(tls_section) {
            setting.error("`tls` is set, but this URL is not encrypted; start it with `https://`");
        }
        if !url.username().is_empty() || url.password().is_some() {
            let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            let login = STANDARD.encode(percent_decode_str(&login).collect::<Vec<_>>());
            self.add_header(setting, AUTHORIZATION, &format!("Basic {login}"));
            // These fail only for a URL without a host.
            let _ = (url.set_username(""), url.set_password(None));
        }
        self.host = format!(
            "{}:{}",
            url.host_str().unwrap_or_default(),
            url.port_or_known_default().unwrap_or_default()
        );
        match url.as_str().parse() {
            Ok(uri) => self.uri = uri,
            Err(error) => setting.error(format!(
                "`url` cannot be requested ({error}); percent-encode its special characters"
            )),
        }
    }

    fn add_header(&mut self, setting: &Setting<'_>, name: HeaderName, value: &str) {
        let problem = match HeaderValue::from_str(value) {
            Err(_) => "holds a control character, such as a line break; remove that".into(),
            Ok(_) if self.headers.contains_key(&name) => format!(
                "sets the header `{name}` again; keep one of the URL's login, `api_key` and `headers`"
            ),
            Ok(value) => match self.headers.try_insert(name, value) {
                Ok(_) => return,
                Err(_) => "is one header too many; remove some".into(),
            },
        };
        setting.error(format!("`{}` {problem}", setting.name));
    }
}

fn parse(text: &str) -> Result<Url, String> {
    if text.contains(['{', '}']) {
        return Err(
            "takes no placeholders; put them in the binding's `address`, and set `append_address`"
                .into(),
        );
    }
    let url = Url::parse(text).map_err(|error| {
        format!("is not valid ({error}); write it like `https://example.com/hook`")
    })?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err("must start with `http://` or `https://`".into());
    }
    if url.fragment().is_some() {
        return Err("has a `#`, after which nothing would be sent; write it as `%23`".into());
    }
    Ok(url)
}
