//! A session's options. The URL may hold a password, so no message repeats it.

use std::fmt;
use std::time::Duration;

use amq_protocol::types::ShortString;
use shardbridge_core::syntax::{Section, Setting};

use crate::net::dial::Rota;
use crate::net::url::{self, Protocol, Security, ServerUrl, TlsOptions, decode};

const AMQP: Protocol = Protocol {
    plain: (&["amqp"], 5672),
    secure: (&["amqps"], 5671),
    default_host: Some("localhost"),
    has_path: true,
    form: "write it like `amqp://user:password@host:5672/vhost`, with the user, the password and the virtual host percent-encoded",
};

/// Parameters of a URL that tune only a client's own library.
const IGNORED_PARAMETERS: [&str; 6] = [
    "blocked_connection_timeout",
    "channel_max",
    "connection_attempts",
    "frame_max",
    "locale",
    "retry_delay",
];

/// One node of a cluster.
#[derive(Clone)]
pub struct Node {
    pub host: String,
    pub port: u16,
    pub tls: Option<Security>,
}

/// Where a broker listens, and how to log in. Displays as the `host:port` of each node.
pub struct Broker {
    /// Empty only in a config with errors.
    pub nodes: Vec<Node>,
    pub rota: Rota,
    pub username: String,
    pub password: String,
    pub vhost: ShortString,
    pub heartbeat_s: u16,
    pub connect_timeout: Duration,
}

/// What a URL says besides its node.
#[derive(Default, PartialEq)]
struct Access {
    username: Option<String>,
    password: Option<String>,
    vhost: Option<ShortString>,
    heartbeat_s: Option<u16>,
    connect_timeout: Option<Duration>,
}

impl fmt::Display for Broker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |node: &Node| url::authority(&node.host, node.port);
        formatter.write_str(&Vec::from_iter(self.nodes.iter().map(show)).join(","))
    }
}

impl Broker {
    pub fn read(session: &Section<'_>) -> Self {
        let (nodes, url) = read_urls(session);
        let text = |key| session.get(key)?.text().map(String::from);
        let vhost = read_name(session, "vhost").filter(|vhost| !vhost.is_empty());
        Self {
            nodes,
            rota: Rota::default(),
            username: text("username").or(url.username).unwrap_or("guest".into()),
            password: text("password").or(url.password).unwrap_or("guest".into()),
            vhost: vhost.or(url.vhost).unwrap_or("/".into()),
            heartbeat_s: (session.get("heartbeat").and_then(read_heartbeat))
                .or(url.heartbeat_s)
                .unwrap_or(10),
            connect_timeout: (session.get("connect_timeout").and_then(read_timeout))
                .or(url.connect_timeout)
                .unwrap_or(Duration::from_secs(30)),
        }
    }
}

fn read_urls(session: &Section<'_>) -> (Vec<Node>, Access) {
    let (settings, tls) = (
        url::broker_urls(session, "amqp://localhost:5672"),
        TlsOptions::of(session),
    );
    let (mut nodes, mut access) = (Vec::new(), Access::default());
    for setting in settings {
        for text in setting.text().map(split_urls).unwrap_or_default() {
            let read = read_url(&text, &tls).and_then(|(node, own)| {
                if access == Access::default() {
                    access = own;
                } else if own != access && own != Access::default() {
                    return Err("has URLs that differ in their login or virtual host, but a session has one of each".into());
                }
                nodes.push(node);
                Ok(())
            });
            if let Err(cause) = read {
                setting.error(format!("`{}` {cause}", setting.name));
            }
        }
    }
    (nodes, access)
}

/// Several nodes may be written as URLs with `,` or `;` between them, or as `amqp://user@one,two/vhost`.
fn split_urls(text: &str) -> Vec<String> {
    let mut urls: Vec<String> = Vec::new();
    for piece in text.trim().split_inclusive([',', ';']) {
        let is_url = ["amqp://", "amqps://"]
            .iter()
            .any(|scheme| piece.trim_start().starts_with(scheme));
        match urls.last_mut() {
            Some(last) if !is_url => last.push_str(piece),
            last => {
                last.map(String::pop);
                urls.push(piece.trim_start().into());
            }
        }
    }
    let expand = |url: &String| {
        let scheme_end = url.find("://").map_or(0, |at| at + 3);
        let end = (url[scheme_end..].find(['/', '?'])).map_or(url.len(), |at| scheme_end + at);
        let start = url[..end]
            .rfind('@')
            .map_or(scheme_end, |at| at + 1)
            .max(scheme_end);
        let hosts = url[start..end].split(',');
        Vec::from_iter(hosts.map(|host| [&url[..start], host.trim(), &url[end..]].concat()))
    };
    urls.iter()
        .flat_map(expand)
        .chain(urls.is_empty().then(String::new))
        .collect()
}

fn read_url(text: &str, tls: &TlsOptions<'_>) -> Result<(Node, Access), String> {
    let (server, form) = (AMQP.parse(text)?, AMQP.form);
    let url = &server.url;
    let vhost = url.path().strip_prefix('/').unwrap_or(url.path());
    // An unescaped character in a password pushes the rest of it here.
    if vhost
        .strip_prefix('/')
        .unwrap_or(vhost)
        .contains(['/', '@'])
        || url.fragment().is_some()
    {
        return Err(format!("has a stray `/`, `@` or `#`; {form}"));
    }
    let mut access = Access {
        username: server.username(),
        password: server
            .username()
            .map(|_| server.password().unwrap_or_default()),
        ..Access::default()
    };
    if !vhost.is_empty() {
        let vhost = ShortString::try_new(decode(vhost));
        access.vhost = Some(vhost.map_err(|_| "has a virtual host of over 255 bytes; shorten it")?);
    }
    for (name, value) in url.query_pairs() {
        match (&*name, value.parse::<u32>().ok()) {
            ("heartbeat", Some(seconds @ ..=65_535)) => access.heartbeat_s = Some(seconds as u16),
            ("connection_timeout", Some(millis @ 1..)) => {
                access.connect_timeout = Some(Duration::from_millis(millis.into()));
            }
            (name, _) if IGNORED_PARAMETERS.contains(&name) => {}
            _ => return Err("has a query, of which only a number for `heartbeat` or `connection_timeout` is read; set options such as `tls` beside it".into()),
        }
    }
    let tls = tls.secure(&server, &AMQP)?;
    let ServerUrl { host, port, .. } = server;
    Ok((Node { host, port, tls }, access))
}

fn read_heartbeat(setting: Setting<'_>) -> Option<u16> {
    let period = setting.seconds()?;
    let seconds = u16::try_from(period.as_secs())
        .ok()
        .filter(|_| period.subsec_nanos() == 0);
    if seconds.is_none() {
        setting.error(format!(
            "`heartbeat` is {}, but must be whole seconds, at most 65535",
            setting.shown()
        ));
    }
    seconds
}

fn read_timeout(setting: Setting<'_>) -> Option<Duration> {
    let timeout = setting.duration()?;
    if timeout.is_zero() {
        setting.error("`connect_timeout` is 0, so no attempt could succeed; set it to `30s`, say");
    }
    Some(timeout)
}

pub fn read_name(section: &Section<'_>, key: &str) -> Option<ShortString> {
    let setting = section.get(key)?;
    short_string(&setting, setting.text()?, &format!("`{key}`"))
}

pub(super) fn short_string(setting: &Setting<'_>, text: &str, what: &str) -> Option<ShortString> {
    let short = ShortString::try_new(text).ok();
    if short.is_none() {
        setting.error(format!(
            "{what} has {} bytes, and AMQP 0-9-1 allows 255; shorten it",
            text.len()
        ));
    }
    short
}
