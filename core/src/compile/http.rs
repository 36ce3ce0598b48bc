//! The `http` section.

use std::net::{Ipv4Addr, SocketAddr};

use super::{WAITS, duration_within, update};
use crate::ports::settings::{ApiKey, HttpSettings, TlsFiles};
use crate::syntax::{Key, Section, Setting, Shape};

/// Where GoBridge has its receivers.
const SECOND_PORT: u16 = 8082;

#[rustfmt::skip]
pub(super) const KEYS: &[Key] = &[
    Key::new("listen_addr", Shape::Text, "Where HTTP receivers and SSE senders listen; `127.0.0.1:8080` by default."),
    Key::new("admin_addr", Shape::Text, "Where the admin server listens. Without it or `--admin` there is none."),
    Key::new("monitor_addr", Shape::Text, "Where `/api/v1/monitor/` is served without the rest of the admin server; nowhere by default."),
    Key::new("cors_origins", Shape::Ignored, "no page of another origin may call the API; the dashboard is on the admin server itself"),
    Key::new("admin_api_key", Shape::Text, "The key of the admin API; by default one is generated into the data directory."),
    Key::new("monitor_api_key", Shape::Text, "A key of the admin API that can read and never change."),
    Key::new("admin_hosts", Shape::List(&Shape::Text), "The host names by which the admin API may be reached, besides `localhost` and IP addresses."),
    Key::new("tls_cert_file", Shape::Text, "The PEM file of the server's certificate chain. With it, only HTTPS is served."),
    Key::new("tls_key_file", Shape::Text, "The PEM file of the server's private key."),
    Key::new("max_connections", Shape::Integer, "The most connections kept open; 1024 by default."),
    Key::new("max_header_size", Shape::Size, "The size of a request's line and headers; 64KiB by default."),
    Key::new("read_timeout", Shape::Duration, "How long a request's headers, and then its body, may take to arrive; 30s by default."),
];

pub(super) fn read(root: &Section<'_>) -> HttpSettings {
    let http = root.section("http").named("http");
    http.check_keys(KEYS);
    let mut settings = HttpSettings {
        admin_addr: http.get("admin_addr").as_ref().and_then(address),
        monitor_addr: http.get("monitor_addr").as_ref().and_then(address),
        admin_api_key: http.get("admin_api_key").and_then(|key| ApiKey::read(&key)),
        monitor_api_key: http
            .get("monitor_api_key")
            .and_then(|key| ApiKey::read(&key)),
        admin_hosts: http
            .list("admin_hosts")
            .iter()
            .filter_map(host_name)
            .collect(),
        tls: tls_files(&http),
        ..HttpSettings::default()
    };
    if settings.monitor_api_key.is_some() && settings.monitor_api_key == settings.admin_api_key {
        http.error("`monitor_api_key` is the same as `admin_api_key`, so it could change things; give it another value");
    }
    update(&mut settings.listen_addr, &http, "listen_addr", address);
    part_ports(&mut settings, &http);
    update(
        &mut settings.max_connections,
        &http,
        "max_connections",
        |count| count.integer(1..=1_000_000),
    );
    update(
        &mut settings.max_header_bytes,
        &http,
        "max_header_size",
        |size| usize::try_from(size.size(8 << 10..=16 << 20)?).ok(),
    );
    update(
        &mut settings.read_timeout,
        &http,
        "read_timeout",
        |timeout| duration_within(timeout, WAITS),
    );
    settings
}

fn part_ports(settings: &mut HttpSettings, http: &Section<'_>) {
    if let Some(monitor) = http.get("monitor_addr")
        && (settings.monitor_addr).is_some_and(|address| settings.clash_with(address).is_some())
    {
        monitor.error("`monitor_addr` has the port of `admin_addr`; give it another, as in `monitor_addr: ':8081'`");
    }
    if http.get("listen_addr").is_none()
        && let Some(holder) = settings
            .clash_with(settings.listen_addr)
            .and_then(|key| http.get(key))
    {
        settings.listen_addr.set_port(SECOND_PORT);
        holder.notice(format!(
            "`{}` takes port 8080, so any HTTP receiver or SSE sender listens on {}; `listen_addr: ':{SECOND_PORT}'` opens that to other hosts",
            holder.name, settings.listen_addr
        ));
    }
}

/// Names are not looked up, as loading a config connects to nothing.
fn address(setting: &Setting<'_>) -> Option<SocketAddr> {
    let text = setting.text()?.trim();
    let on = |host: Ipv4Addr, port: &str| Some(SocketAddr::from((host, port.parse::<u16>().ok()?)));
    let address = match text.split_once(':') {
        Some(("", port)) => on(Ipv4Addr::UNSPECIFIED, port),
        Some((host, port)) if host.eq_ignore_ascii_case("localhost") => {
            on(Ipv4Addr::LOCALHOST, port)
        }
        _ => text.parse().ok(),
    };
    if address.is_none() {
        setting.error(format!(
            "`{}` is {}, but must be an IP address and a port, such as `127.0.0.1:8080`, or `:8080` for every interface",
            setting.name,
            setting.shown()
        ));
    }
    address
}

fn host_name(setting: &Setting<'_>) -> Option<String> {
    let name = setting.text()?;
    let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    if name.is_empty() || !name.bytes().all(fits) {
        setting.error(format!(
            "`admin_hosts` has {}, but takes names without a scheme, port or wildcard, such as `router.example.com`",
            setting.shown()
        ));
        return None;
    }
    Some(name.into())
}

fn tls_files(http: &Section<'_>) -> Option<TlsFiles> {
    match (http.get("tls_cert_file"), http.get("tls_key_file")) {
        (None, None) => None,
        (Some(chain), Some(key)) => {
            let (cert_file, key_file) = (pem_path(&chain), pem_path(&key));
            Some(TlsFiles {
                cert_file: cert_file?,
                key_file: key_file?,
            })
        }
        _ => {
            http.error("TLS needs both `tls_cert_file` and `tls_key_file`; add the other");
            None
        }
    }
}

/// Paths are shown in errors, so a pasted key must not pass for one.
fn pem_path(setting: &Setting<'_>) -> Option<std::path::PathBuf> {
    if setting.text()?.contains("-----BEGIN") {
        setting.error(format!(
            "`{}` takes a path; put the PEM text in a file",
            setting.name
        ));
        return None;
    }
    setting.path()
}
