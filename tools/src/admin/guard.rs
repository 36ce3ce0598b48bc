//! Who may use the API.

use std::net::IpAddr;

use shardbridge_core::ports::settings::{ApiKey, HttpSettings};
use shardbridge_transports::http::blocking::Head;

use super::reply::Refusal;

const FOREIGN_HOST: &str = "the Host header names another host; use an IP address or `localhost`, or add the name to `http.admin_hosts`";
const FOREIGN_ORIGIN: &str = "the request comes from another origin; use the router's own dashboard, or add the proxy's name to `http.admin_hosts`";
const NO_KEY: &str =
    "the API key is missing or wrong; send it as `X-API-Key: KEY` or `Authorization: Bearer KEY`";

const READS_ONLY: &str = "this is `monitor_api_key`, which can only read; use `admin_api_key`";

pub(super) struct Guard {
    /// The key at the start, which stays if it was generated.
    pub key: ApiKey,
    /// `http.admin_hosts`.
    pub names: Vec<String>,
}

impl Guard {
    /// Refuses a request that a foreign page may have made a browser send, or that lacks the key.
    pub fn check(&self, head: &Head, current: &HttpSettings) -> Result<(), Refusal> {
        let host = match head.headers("host").collect::<Vec<_>>()[..] {
            [host] if self.is_own(host) => host,
            _ => return Err(Refusal(403, FOREIGN_HOST.into())),
        };
        // A proxy may have put the router's address in place of the host that the browser named.
        let is_same = |origin: &str| {
            let authority = origin
                .strip_prefix("http://")
                .or(origin.strip_prefix("https://"));
            authority.is_some_and(|it| it.eq_ignore_ascii_case(host) || self.is_listed(it))
        };
        if !head.headers("origin").all(is_same) {
            return Err(Refusal(403, FOREIGN_ORIGIN.into()));
        }
        if head.is_authorized(current.admin_api_key.as_ref().unwrap_or(&self.key).expose()) {
            return Ok(());
        }
        if !(current.monitor_api_key.as_ref()).is_some_and(|key| head.is_authorized(key.expose())) {
            return Err(Refusal(401, NO_KEY.into()));
        }
        // `explain` is a POST for the sake of its body alone.
        let is_explain = head.method == "POST"
            && head.path.len() == 6
            && head.path[3] == "routes"
            && head.path[5] == "explain";
        match head.method == "GET" || is_explain {
            true => Ok(()),
            false => Err(Refusal(403, READS_ONLY.into())),
        }
    }

    /// A foreign page can point a name of its own at this server, but not an address.
    fn is_own(&self, host: &str) -> bool {
        let name = match host.rsplit_once(':') {
            Some((name, port)) if port.parse::<u16>().is_ok() => name,
            _ => host,
        };
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || name.eq_ignore_ascii_case("localhost")
            || self.is_listed(name)
    }

    fn is_listed(&self, name: &str) -> bool {
        self.names.iter().any(|own| own.eq_ignore_ascii_case(name))
    }
}
