//! The options that say where etcd is and how to get in.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;
use std::sync::Arc;

use http::Uri;
use rustls::ClientConfig;
use shardbridge_core::ports::cluster::key_prefix;
use shardbridge_core::syntax::{Content, Section, Setting};
use url::Url;

use crate::net::tls;

const CLIENT_PORT: u16 = 2379;
const ENDPOINTS_MAX: usize = 16;
const FORM: &str = "write it like `http://host:2379` or `https://host:2379`";

/// It holds a password, and so is not `Debug`.
#[derive(Clone)]
pub struct Options {
    /// At least one, each as `scheme://host:port`.
    pub endpoints: Vec<String>,
    pub tls: Option<Arc<ClientConfig>>,
    pub login: Option<Login>,
    /// What this router's keys start with.
    pub prefix: String,
    pub fingerprint: u64,
}

#[derive(Clone, Hash)]
pub struct Login {
    pub username: String,
    pub password: String,
}

#[derive(PartialEq)]
struct Endpoint {
    url: String,
    is_tls: bool,
    is_local: bool,
}

impl Options {
    /// Returns `None` after it has reported why.
    pub fn read(options: &Section<'_>, bridge_id: &str) -> Option<Self> {
        let login = read_login(options);
        let tls_section = options.section("tls");
        let wants_tls = tls::is_requested(&tls_section);
        let setting = options.require("endpoints", "[\"http://localhost:2379\"]")?;
        let endpoints = read_endpoints(&setting, wants_tls)?;

        let tls = match endpoints.iter().filter(|endpoint| endpoint.is_tls).count() {
            all if all == endpoints.len() => Some(tls::client_config(&tls_section)?),
            0 if !wants_tls => None,
            0 => {
                setting.error("`tls` is set, but `http://` does not use it; write `https://`, or remove `tls`");
                return None;
            }
            _ => {
                setting.error("`endpoints` mixes TLS and plain URLs; start all with `https://` or all with `http://`");
                return None;
            }
        };
        if login.is_some() && tls.is_none() && !endpoints.iter().all(|endpoint| endpoint.is_local) {
            setting.warn("`password` would cross the network in the clear; use `https://`");
        }

        let endpoints: Vec<_> = endpoints.into_iter().map(|endpoint| endpoint.url).collect();
        let prefix = key_prefix(bridge_id);
        let mut hasher = DefaultHasher::new();
        (&endpoints, &login, &prefix, tls_section.digest()).hash(&mut hasher);
        Some(Self {
            endpoints,
            tls,
            login,
            prefix,
            fingerprint: hasher.finish(),
        })
    }
}

/// Empty counts as absent, so that `${USER:-}` can turn the login off.
fn read_login(options: &Section<'_>) -> Option<Login> {
    let text = |key| options.get(key).map_or(Some(""), |setting| setting.text());
    let (username, password) = (text("username"), text("password"));
    match (username?, password?) {
        ("", "") => None,
        ("", _) | (_, "") => {
            options.error("a login needs both `username` and `password`; add the other");
            None
        }
        (username, password) => Some(Login {
            username: username.into(),
            password: password.into(),
        }),
    }
}

/// Errors give an endpoint's number and not its text, which may hold a password.
fn read_endpoints(setting: &Setting<'_>, wants_tls: bool) -> Option<Vec<Endpoint>> {
    let items = match setting.node.content {
        Content::Scalar(_) => vec![setting.clone()],
        _ => setting.list(),
    };
    let (mut endpoints, mut count, mut is_valid) = (Vec::new(), 0, true);
    for item in &items {
        // Commas, as in etcd's own flags, let one variable hold them all.
        for text in item
            .text()?
            .split(',')
            .map(str::trim)
            .filter(|text| !text.is_empty())
        {
            count += 1;
            if count > ENDPOINTS_MAX {
                item.error(format!(
                    "`endpoints` has more than {ENDPOINTS_MAX} URLs; list each member once"
                ));
                return None;
            }
            match parse(text, wants_tls) {
                Ok(endpoint) if endpoints.contains(&endpoint) => {}
                Ok(endpoint) => endpoints.push(endpoint),
                Err(problem) => {
                    item.error(format!("URL {count} of `endpoints` {problem}"));
                    is_valid = false;
                }
            }
        }
    }
    if count == 0 && !matches!(setting.node.content, Content::Map(_)) {
        setting.error(format!(
            "`endpoints` is empty; add a member's URL, and {FORM}"
        ));
    }
    (is_valid && count > 0).then_some(endpoints)
}

fn parse(text: &str, wants_tls: bool) -> Result<Endpoint, String> {
    if text.contains('@') {
        return Err("holds a login; move it to `username` and `password`".into());
    }
    let (is_tls, authority) = match text.split_once("://") {
        None => (wants_tls, text),
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
        Some(_) => return Err(format!("has an unknown scheme; {FORM}")),
    };
    // Under their own schemes, ports 80 and 443 would read as no port.
    let url = Url::parse(&format!("etcd://{authority}"))
        .map_err(|error| format!("is not a URL ({error}); {FORM}"))?;
    if !matches!(url.path(), "" | "/") || url.query().is_some() || url.fragment().is_some() {
        return Err(format!("has something after the port; {FORM}"));
    }
    let host = url.host_str().unwrap_or_default().to_ascii_lowercase();
    let port = url.port().unwrap_or(CLIENT_PORT);
    let url = format!("{}://{host}:{port}", if is_tls { "https" } else { "http" });
    if host.is_empty() || port == 0 || url.parse::<Uri>().is_err() {
        return Err(format!("has no usable host and port; {FORM}"));
    }
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    let is_local = host == "localhost" || address.is_ok_and(|address| address.is_loopback());
    Ok(Endpoint {
        url,
        is_tls,
        is_local,
    })
}
