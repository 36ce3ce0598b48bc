//! A webhook's options. Its URL and headers may hold secrets, so no message repeats them.

use std::sync::Arc;

use http::header::{AUTHORIZATION, HOST, HeaderMap, HeaderName, HeaderValue};
use http::{Method, Uri};
use rustls::ClientConfig;
use shardbridge_core::message::Limits;
use shardbridge_core::ports::settings::ApiKey;
use shardbridge_core::routing::TextTemplate;
use shardbridge_core::syntax::{Section, Setting};

use super::append::Append;
use super::auth::Auth;
use super::batch::Batching;
use super::headers::is_framing;
use super::url;
use crate::net::tls;

#[derive(Default)]
pub(super) struct Options {
    /// Without its login.
    pub uri: Uri,
    /// `host:port`, which is all that logs show of the URL.
    pub host: String,
    pub tls: Option<Arc<ClientConfig>>,
    pub method: Method,
    /// Of every request, the login included.
    pub headers: HeaderMap,
    /// The headers that are filled from each message.
    pub templates: Vec<(HeaderName, TextTemplate)>,
    pub auth: Option<Auth>,
    pub is_envelope: bool,
    pub append: Append,
    pub batching: Option<Batching>,
    pub max_concurrency: usize,
    pub limits: Limits,
}

impl Options {
    pub fn read(section: &Section<'_>, limits: Limits) -> Self {
        let format = section
            .get("format")
            .and_then(|format| format.choice(&[("raw", false), ("envelope", true)]));
        let appends = [
            ("false", Append::Never),
            ("true", Append::Segment),
            ("levels", Append::Levels),
        ];
        let concurrency = section.get("max_concurrency");
        let mut options = Self {
            method: section
                .get("method")
                .as_ref()
                .and_then(read_method)
                .unwrap_or(Method::POST),
            is_envelope: format.unwrap_or(false),
            append: section
                .get("append_address")
                .and_then(|append| append.choice(&appends))
                .unwrap_or_default(),
            batching: section
                .get("batch")
                .map(|_| Batching::read(&section.section("batch"))),
            max_concurrency: concurrency
                .as_ref()
                .and_then(|most| most.integer(1..=4096))
                .unwrap_or(128),
            limits,
            ..Self::default()
        };
        if let Some(concurrency) =
            concurrency.filter(|_| options.batching.is_some() && options.max_concurrency > 1)
        {
            concurrency
                .warn("batches go one at a time, to keep their order; remove `max_concurrency`");
        }
        if let Some(url) = section.require("url", "https://example.com/hook") {
            options.read_url(&url, &section.section("tls"));
        }
        if let Some(setting) = section.entries().find(|setting| setting.name == "api_key")
            && let Some(key) = ApiKey::read(&setting)
        {
            options.add_header(&setting, AUTHORIZATION, &format!("Bearer {}", key.expose()));
            options.add_header(&setting, HeaderName::from_static("x-api-key"), key.expose());
        }
        section
            .section("headers")
            .entries()
            .for_each(|setting| options.read_header(&setting));
        if let (Some(setting), Some(auth)) = (section.get("auth"), Auth::read(section)) {
            match &auth {
                Auth::Basic(login) => options.add_header(&setting, AUTHORIZATION, login),
                Auth::OAuth2(_) => _ = options.is_free(&setting, &AUTHORIZATION),
                Auth::StandardWebhooks(_) => {}
            }
            options.auth = Some(auth);
        }
        options
    }

    fn read_url(&mut self, setting: &Setting<'_>, tls_section: &Section<'_>) {
        let Some(place) = url::read(setting) else {
            return;
        };
        if place.is_tls() {
            self.tls = tls::client_config(tls_section);
        } else if tls::is_requested(tls_section) {
            setting.error("`tls` is set, but this URL is not encrypted; start it with `https://`");
        }
        if let Some(login) = &place.login {
            self.add_header(setting, AUTHORIZATION, login);
        }
        (self.uri, self.host) = (place.uri, place.host);
    }

    fn read_header(&mut self, setting: &Setting<'_>) {
        let (name, value) = match (
            HeaderName::from_bytes(setting.name.as_bytes()),
            setting.text(),
        ) {
            (Ok(name), _) if is_framing(name.as_str()) => {
                return setting.error(format!(
                    "the header `{name}` belongs to the connection; remove it"
                ));
            }
            (Ok(name), Some(value)) => (name, value.trim()),
            (Ok(_), None) => return,
            (Err(_), _) => {
                return setting.error("this is no header name; use letters, digits and `-`");
            }
        };
        if !is_template(setting, value) {
            return self.add_header(setting, name, value);
        }
        match TextTemplate::parse(value) {
            Ok(_) if name == HOST => {
                setting.error("a message must not choose the host; give `Host` a fixed value")
            }
            Ok(template) if self.is_free(setting, &name) => self.templates.push((name, template)),
            Ok(_) => {}
            Err(cause) => {
                setting.error(format!("the header `{name}` is no valid template: {cause}"))
            }
        }
    }

    fn add_header(&mut self, setting: &Setting<'_>, name: HeaderName, value: &str) {
        let problem = match HeaderValue::from_str(value) {
            Err(_) => "holds a control character, such as a line break; remove that",
            Ok(_) if !self.is_free(setting, &name) => return,
            Ok(value) => match self.headers.try_insert(name, value) {
                Ok(_) => return,
                Err(_) => "is one header too many; remove some",
            },
        };
        setting.error(format!("`{}` {problem}", setting.name));
    }

    /// Reports a header that is set already.
    fn is_free(&self, setting: &Setting<'_>, name: &HeaderName) -> bool {
        let is_set = self.headers.contains_key(name)
            || self.templates.iter().any(|(other, _)| other == name);
        if is_set {
            setting.error(format!(
                "`{}` sets the header `{name}` again; keep one of the URL's login, `api_key`, `auth` and `headers`",
                setting.name
            ));
        }
        !is_set
    }
}

/// The braces of JSON are no placeholders, and nor are those that a variable brings, which may be part of a secret.
fn is_template(setting: &Setting<'_>, value: &str) -> bool {
    let written = setting
        .node
        .scalar()
        .and_then(|scalar| scalar.written.as_deref())
        .unwrap_or(value);
    written.matches('{').count() > written.matches("${").count()
        && serde_json::from_str::<serde::de::IgnoredAny>(value).is_err()
}

fn read_method(setting: &Setting<'_>) -> Option<Method> {
    let text = setting.text()?;
    let mut methods = [Method::POST, Method::PUT, Method::PATCH, Method::DELETE].into_iter();
    let method = methods.find(|method| method.as_str().eq_ignore_ascii_case(text.trim()));
    if method.is_none() {
        setting.error(format!(
            "`method` is {}, but must be one that carries a body: POST, PUT, PATCH or DELETE",
            setting.shown()
        ));
    }
    method
}
