//! Naming a broker for the loop marker, so that every router names it alike.

use std::fs;
use std::net::IpAddr;
use std::sync::LazyLock;

use shardbridge_core::ports::places::Site;
use shardbridge_core::ports::{Session, SessionMode};

/// The last labels of names that mean something only within one network.
const LOCAL_DOMAINS: [&str; 9] = [
    "arpa",
    "corp",
    "home",
    "internal",
    "lan",
    "local",
    "localdomain",
    "svc",
    "test",
];

/// Empty if it cannot be read.
pub static HOST_NAME: LazyLock<String> = LazyLock::new(|| line_of("/proc/sys/kernel/hostname"));

/// Every host has a `localhost` of its own, and a message may pass several.
pub static THIS_HOST: LazyLock<String> =
    LazyLock::new(|| format!("localhost({} {})", *HOST_NAME, line_of("/etc/machine-id")));

fn line_of(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}

/// `host:port`, however the host is spelt.
pub fn authority(host: &str, port: u16) -> String {
    let host = host
        .trim_matches(['[', ']'])
        .trim_end_matches('.')
        .to_ascii_lowercase();
    match (&*host, host.parse::<IpAddr>()) {
        ("localhost" | "127.0.0.1" | "::1", _) => format!("{}:{port}", *THIS_HOST),
        (_, Ok(address)) if address.is_loopback() => format!("{}{host}:{port}", *THIS_HOST),
        _ => format!("{host}:{port}"),
    }
}

/// The broker of a session: the one that its `broker_id` names, else the one at `location`.
pub fn of_session(protocol: &str, session: &Session<'_>, location: &str) -> Site {
    let id = session.endpoint.entry.get("broker_id");
    let id = id.and_then(|id| id.text()).filter(|id| !id.is_empty());
    // The replicas of any other session read side by side.
    let host = (session.mode != SessionMode::Exclusive).then_some(&*THIS_HOST);
    Site {
        is_local: id.is_none() && is_local(location),
        reader: format!("{host:?}"),
        name: id.map_or_else(
            || format!("{protocol}://{location}"),
            |id| format!("{protocol}:{id}"),
        ),
        session: Some(session.endpoint.id.clone()),
        marker_gap: None,
    }
}

/// Whether an [`authority`] can be another broker's in another network. One on loopback names its machine.
fn is_local(authority: &str) -> bool {
    let host = authority
        .rsplit_once(':')
        .map_or(authority, |(host, _)| host);
    match host.parse() {
        Ok(IpAddr::V4(address)) => address.is_private() || address.is_link_local(),
        Ok(IpAddr::V6(address)) => address.is_unique_local() || address.is_unicast_link_local(),
        Err(_) if host.starts_with(&*THIS_HOST) => false,
        Err(_) => (host.rsplit_once('.')).is_none_or(|(_, last)| LOCAL_DOMAINS.contains(&last)),
    }
}
