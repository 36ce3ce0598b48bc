//! A session's options: where the servers are, and who we are there. Nothing here is `Debug`.

use std::path::PathBuf;
use std::sync::Arc;

use async_nats::ConnectOptions;
use rustls::ClientConfig;
use shardbridge_core::syntax::{Key, Section, Setting, Shape};

use crate::common::site;
use crate::net::tls;
use crate::net::url::{self, Protocol, ServerUrl, TlsOptions};

#[rustfmt::skip]
pub(super) const KEYS: &[Key] = &[
    Key::new("url", Shape::Text, "`nats://host:4222`, or `tls://` for TLS. Several servers of a cluster have commas between them."),
    Key::new("tls", Shape::Section(tls::KEYS), "The certificates, where the system's do not serve."),
    Key::new("credentials", Shape::Text, "The path of a `.creds` file."),
    Key::new("token", Shape::Text, "The server's token."),
    Key::new("username", Shape::Text, "The user's name."),
    Key::new("password", Shape::Text, "The user's password."),
];

const NATS: Protocol = Protocol {
    plain: (&["nats"], 4222),
    secure: (&["tls"], 4222),
    default_host: None,
    has_path: false,
    form: "write it like `nats://host:4222` or `tls://host:4222`",
};

#[derive(Default)]
enum Login {
    #[default]
    Anonymous,
    Token(String),
    Password(String, String),
    File(PathBuf),
}

#[derive(Default)]
pub struct Server {
    /// Without their logins.
    pub urls: Vec<String>,
    /// For the loop marker.
    pub location: String,
    tls: Option<Arc<ClientConfig>>,
    login: Login,
}

impl Server {
    pub fn read(session: &Section<'_>) -> Self {
        let mut server = Self::default();
        let Some(setting) = session.require("url", "nats://localhost:4222") else {
            return server;
        };
        let (tls, mut logins, mut places) =
            (TlsOptions::of(session), read_logins(session), Vec::new());
        for text in setting.text().into_iter().flat_map(|text| text.split(',')) {
            let scheme = if text.contains("://") { "" } else { "nats://" };
            let parsed = NATS.parse(&format!("{scheme}{}", text.trim()));
            match parsed.and_then(|url| Ok((tls.secure(&url, &NATS)?, url))) {
                Ok((security, url)) => {
                    if server.urls.is_empty() {
                        logins.extend(login_in(&url));
                    }
                    server.tls = server.tls.or(security.map(|(config, _)| config));
                    server.urls.push(format!(
                        "{}://{}",
                        url.url.scheme(),
                        url::authority(&url.host, url.port)
                    ));
                    places.push(site::authority(&url.host, url.port));
                }
                Err(cause) => setting.error(format!("`url` {cause}")),
            }
        }
        if logins.len() > 1 {
            session.error("there is more than one login; keep one of `credentials`, `token`, `username` and the login in `url`");
        }
        server.login = logins.pop().unwrap_or_default();
        server.location = places.into_iter().min().unwrap_or_default();
        server
    }

    /// A credentials file is read anew, as it may have been renewed.
    pub fn connect_options(&self) -> Result<ConnectOptions, String> {
        let options = match &self.login {
            Login::Anonymous => ConnectOptions::new(),
            Login::Token(token) => ConnectOptions::with_token(token.clone()),
            Login::Password(name, password) => {
                ConnectOptions::with_user_and_password(name.clone(), password.clone())
            }
            Login::File(path) => read_credentials(path)?,
        };
        Ok(match &self.tls {
            Some(config) => options
                .require_tls(true)
                .tls_client_config(ClientConfig::clone(config)),
            None => options,
        })
    }
}

fn read_logins(session: &Section<'_>) -> Vec<Login> {
    let text = |key| Some(session.get(key)?.text()?.to_owned()).filter(|text| !text.is_empty());
    let password = match (text("username"), text("password")) {
        (Some(name), Some(password)) => Some(Login::Password(name, password)),
        (None, None) => None,
        _ => {
            session.error("`username` and `password` go together; add the other, or use `token`");
            None
        }
    };
    let file = session
        .get("credentials")
        .as_ref()
        .and_then(read_file_login);
    [password, text("token").map(Login::Token), file]
        .into_iter()
        .flatten()
        .collect()
}

fn read_file_login(setting: &Setting<'_>) -> Option<Login> {
    if setting.text()?.contains("-----BEGIN") {
        setting.error("`credentials` takes the path of the file, not its text");
        return None;
    }
    let path = setting.path()?;
    read_credentials(&path)
        .map_err(|cause| setting.error(cause))
        .ok()?;
    Some(Login::File(path))
}

fn read_credentials(path: &std::path::Path) -> Result<ConnectOptions, String> {
    let shown = path.display();
    let text = std::fs::read_to_string(path)
        .map_err(|error| format!("cannot read {shown}: {error}; check `credentials`"))?;
    ConnectOptions::with_credentials(&text).map_err(|_| {
        format!("{shown} has no user JWT and seed; use the file that `nsc generate creds` writes")
    })
}

/// A name without a password is a token, as for other clients.
fn login_in(url: &ServerUrl) -> Option<Login> {
    Some(match (url.username()?, url.password()) {
        (name, Some(password)) => Login::Password(name, password),
        (token, None) => Login::Token(token),
    })
}
