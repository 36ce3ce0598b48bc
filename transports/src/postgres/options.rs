//! The options that say where the database is and how to get in.

use std::net::IpAddr;
use std::time::Duration;

use shardbridge_core::syntax::Section;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, LoadBalanceHosts, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::net::tls;

const EXAMPLE: &str = "postgres://USER@HOST:5432/DATABASE";
const HOST_PATIENCE: Duration = Duration::from_secs(1);

/// It holds a password, and so is not `Debug`.
#[derive(Clone)]
pub struct Options {
    pub config: Config,
    pub tls: Option<MakeRustlsConnect>,
    pub fingerprint: u64,
}

impl Options {
    /// Returns `None` after it has reported why.
    pub fn read(options: &Section<'_>) -> Option<Self> {
        let url = options.require("url", EXAMPLE)?;
        // `require` verifies here, so libpq's stricter modes add nothing.
        let text = (url.text()?.trim())
            .replace("sslmode=verify-full", "sslmode=require")
            .replace("sslmode=verify-ca", "sslmode=require");
        // The parser's own words could quote the password.
        let Some(mut config) = text
            .parse::<Config>()
            .ok()
            .filter(|it| !it.get_hosts().is_empty())
        else {
            url.error(format!(
                "`url` cannot be read; write it like `{EXAMPLE}`, with certificates under `tls`, and a password that has special characters under `password`"
            ));
            return None;
        };
        let own = |key| options.get(key)?.text().filter(|text| !text.is_empty());
        let (username, password) = (own("username"), own("password"));
        username.map(|name| config.user(name));
        password.map(|word| config.password(word));

        let section = options.section("tls");
        let uses_tls = match (config.get_ssl_mode(), tls::is_requested(&section)) {
            (SslMode::Disable, true) => {
                url.error(
                    "`tls` is set, but `sslmode=disable` does not use it; remove one of them",
                );
                return None;
            }
            (SslMode::Disable, false) => false,
            // Falling back would let anyone on the way choose clear text.
            (SslMode::Prefer, false) => !config.get_hosts().iter().all(is_local),
            _ => true,
        };
        let tls = match uses_tls {
            true => Some(MakeRustlsConnect::new(
                (*tls::client_config(&section)?).clone(),
            )),
            false => None,
        };
        config
            .ssl_mode(if uses_tls {
                SslMode::Require
            } else {
                SslMode::Disable
            })
            .target_session_attrs(TargetSessionAttrs::ReadWrite)
            // A host that accepts and then hangs must not be the first of every attempt.
            .load_balance_hosts(LoadBalanceHosts::Random);
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(HOST_PATIENCE);
        }
        if config.get_application_name().is_none() {
            config.application_name("shardbridge");
        }

        Some(Self {
            config,
            tls,
            fingerprint: options.digest(),
        })
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost"
                || name
                    .parse()
                    .is_ok_and(|address: IpAddr| address.is_loopback())
        }
        Host::Unix(_) => true,
    }
}
