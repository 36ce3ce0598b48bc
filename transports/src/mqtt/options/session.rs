//! The options of a session.

use std::time::Duration;

use shardbridge_core::ports::{Endpoints, Session, SessionMode, SourceUse};
use shardbridge_core::syntax::{Section, Setting};
use shardbridge_core::time::Backoff;

use super::broker::{Broker, Brokers};
use super::{client_id, read_qos, read_topic};
use crate::mqtt::codec::{Dialect, Qos, Version};
use crate::mqtt::text::{self, FIELD_BYTES_MAX};

const SESSION_EXPIRY_DEFAULT_S: u32 = 7 * 24 * 60 * 60;
/// 3.1.1 leaves the window to the broker. This is Mosquitto's default.
const V311_SOURCE_WINDOW: usize = 20;

/// It holds a password, and so is not `Debug`.
#[derive(Clone)]
pub struct SessionOptions {
    pub brokers: Vec<Broker>,
    pub client_id: String,
    /// `None` leaves it to the broker.
    pub version: Option<Version>,
    pub keep_alive_s: u16,
    /// 0 for an ephemeral session, which starts clean.
    pub session_expiry_s: u32,
    /// The expiry that it would have if it received, where it is ephemeral only for lack of that.
    pub lasting_expiry_s: Option<u32>,
    pub receive_maximum: u16,
    pub send_maximum: Option<u16>,
    pub no_local: bool,
    pub username: Option<String>,
    pub password: Option<String>,
    pub will: Option<Will>,
    pub connect_timeout: Duration,
    pub backoff: Backoff,
}

#[derive(Clone)]
pub struct Will {
    pub topic: String,
    pub payload: String,
    pub qos: Qos,
    pub retain: bool,
}

impl SessionOptions {
    /// Reports problems and carries on.
    pub fn read(session: &Session<'_>, endpoints: &Endpoints<'_>) -> Self {
        let section = session.endpoint.options.section("session");
        let is_persistent = session.mode != SessionMode::Ephemeral;
        let may_last = !is_persistent
            && session.endpoint.entry.get("session_mode").is_none()
            && section.get("client_id").is_some();
        let brokers = Brokers::read(&section);
        let own = |key| {
            section
                .get(key)
                .and_then(|setting| setting.text())
                .map(String::from)
        };
        // As in GoBridge, 0 selects the default of a window or a wait.
        let window = |key| {
            section
                .get(key)?
                .integer(0..=u16::MAX)
                .filter(|count| *count > 0)
        };
        let wait = |key| section.get(key)?.seconds().filter(|wait| !wait.is_zero());
        let initial = wait("reconnect_delay").unwrap_or(Duration::from_millis(100));
        let max = wait("reconnect_max_delay")
            .unwrap_or(Duration::from_secs(10))
            .max(initial);
        let options = Self {
            brokers: brokers.all,
            client_id: client_id::read(&section, session.mode),
            version: read_version(&section),
            keep_alive_s: section
                .get("keep_alive")
                .and_then(|setting| whole_seconds(&setting, u16::MAX))
                .unwrap_or(30),
            session_expiry_s: read_expiry(&section, is_persistent),
            lasting_expiry_s: may_last.then(|| read_lasting_expiry(&section)),
            receive_maximum: window("receive_maximum").unwrap_or(u16::MAX),
            send_maximum: window("send_maximum"),
            no_local: section
                .get("no_local")
                .and_then(|setting| setting.flag())
                .unwrap_or(false),
            username: own("username")
                .filter(|name| !name.is_empty())
                .or(brokers.username),
            password: own("password")
                .filter(|word| !word.is_empty())
                .or(brokers.password),
            will: section
                .get("will")
                .and_then(|setting| read_will(&setting.section())),
            connect_timeout: wait("connect_timeout").unwrap_or(Duration::from_secs(10)),
            backoff: Backoff {
                initial,
                max,
                ..Backoff::default()
            },
        };
        options.check_login(&section);
        options.check_fit(session, &section, endpoints);
        options
    }

    /// The dialects to try, the best first.
    pub fn dialects(&self, usage: SourceUse) -> Vec<Dialect> {
        let has_311_login = self.password.is_none() || self.username.is_some();
        let may_use_311 = self.version != Some(Version::V5) && has_311_login;
        let gains_by_bridge =
            self.no_local || (usage.mirrors_retained && !usage.needs_own_messages);
        let ladder = [
            (Dialect::V5, self.version != Some(Version::V311)),
            (Dialect::Bridge, may_use_311 && gains_by_bridge),
            (Dialect::V311, may_use_311),
        ];
        (ladder.into_iter())
            .filter_map(|(dialect, is_open)| is_open.then_some(dialect))
            .collect()
    }

    /// The most messages that the broker is known to send unacknowledged.
    pub fn source_window(&self, version: Version) -> usize {
        match version {
            Version::V5 => self.receive_maximum.into(),
            Version::V311 => V311_SOURCE_WINDOW,
        }
    }

    fn check_login(&self, section: &Section<'_>) {
        if self
            .username
            .as_ref()
            .is_some_and(|name| name.len() > FIELD_BYTES_MAX || !text::is_allowed(name.as_bytes()))
        {
            section.error("`username` must be at most 65,535 bytes without control characters; check for a trailing newline");
        }
        if self
            .password
            .as_ref()
            .is_some_and(|password| password.len() > FIELD_BYTES_MAX)
        {
            section.error("`password` is longer than the 65,535 bytes that MQTT allows");
        }
        if self.version == Some(Version::V311) && self.password.is_some() && self.username.is_none()
        {
            section.error("MQTT 3.1.1 sends no `password` without a `username`; add one");
        }
    }

    /// Reports options that do not go together, and those that can lose messages.
    fn check_fit(&self, session: &Session<'_>, section: &Section<'_>, endpoints: &Endpoints<'_>) {
        let (receives, sends) = (
            !endpoints.receivers.is_empty(),
            !endpoints.senders.is_empty(),
        );
        let is_persistent = self.session_expiry_s > 0;
        if receives && !is_persistent {
            let message = "an ephemeral session loses the messages that come while it is not connected, and those in \
                           flight when it disconnects; set `session_mode: persistent` to keep them";
            match session.endpoint.entry.get("session_mode") {
                Some(mode) => mode.warn(message),
                None => section.warn(message),
            }
        }
        if let Some(clean_start) = section.get("clean_start")
            && clean_start.flag() == Some(true)
            && is_persistent
        {
            clean_start.error("`clean_start` would discard the session's queued messages; remove it, or set `session_mode: ephemeral`");
        }
        if let Some(no_local) = section
            .get("no_local")
            .filter(|_| self.no_local && session.per_shard && receives && sends)
        {
            no_local.error("`no_local` covers one connection, but `per_shard` sends on others; set `connections: single`");
        }
        if let Some(version) = section
            .get("protocol_version")
            .filter(|_| self.version == Some(Version::V311) && sends)
        {
            version.warn(
                "MQTT 3.1.1 carries no headers, subject or other properties, so they are lost, and a broker may \
                 acknowledge a message that it refuses; use `v5` if the broker has it",
            );
        }
        if let Some(urls) = section
            .get("broker_urls")
            .filter(|_| receives && is_persistent && self.brokers.len() > 1)
        {
            urls.notice("unless these brokers share their sessions, what one has queued waits until it is connected to again");
        }
    }
}

fn read_version(section: &Section<'_>) -> Option<Version> {
    let setting = section.get("protocol_version")?;
    match setting.text()? {
        "5" | "5.0" => Some(Version::V5),
        "3.1.1" => Some(Version::V311),
        _ => setting.choice(&[
            ("auto", None),
            ("v5", Some(Version::V5)),
            ("v3.1.1", Some(Version::V311)),
        ])?,
    }
}

fn read_expiry(section: &Section<'_>, is_persistent: bool) -> u32 {
    let default = if is_persistent {
        SESSION_EXPIRY_DEFAULT_S
    } else {
        0
    };
    let Some(setting) = section.get("session_expiry_interval") else {
        return default;
    };
    match (whole_seconds(&setting, u32::MAX), is_persistent) {
        (Some(0), true) => setting
            .notice("a persistent session cannot expire at once, so the default of 7 days applies"),
        (Some(seconds), true) => return seconds,
        (Some(1..), false) => setting
            .notice("`session_expiry_interval` is ignored without `session_mode: persistent`"),
        _ => {}
    }
    default
}

fn read_lasting_expiry(section: &Section<'_>) -> u32 {
    (section.get("session_expiry_interval"))
        .and_then(|setting| whole_seconds(&setting, u32::MAX))
        .filter(|seconds| *seconds > 0)
        .unwrap_or(SESSION_EXPIRY_DEFAULT_S)
}

fn read_will(will: &Section<'_>) -> Option<Will> {
    let topic = will
        .require("topic", "status/router")
        .and_then(|setting| read_topic(&setting));
    let payload = will
        .get("payload")
        .and_then(|setting| setting.text())
        .unwrap_or_default();
    if payload.len() > FIELD_BYTES_MAX {
        will.error("the will's `payload` is longer than the 65,535 bytes that MQTT allows");
    }
    let qos = read_qos(will);
    let retain = will
        .get("retain")
        .and_then(|setting| setting.flag())
        .unwrap_or(false);
    Some(Will {
        topic: topic?.into(),
        payload: payload.into(),
        qos,
        retain,
    })
}

/// Rounds up, so that a short time does not turn into the 0 that means none.
fn whole_seconds<T: TryFrom<u128> + std::fmt::Display>(setting: &Setting<'_>, max: T) -> Option<T> {
    let seconds = T::try_from(setting.seconds()?.as_nanos().div_ceil(1_000_000_000)).ok();
    if seconds.is_none() {
        setting.error(format!(
            "`{}` is {}, but MQTT allows at most {max} seconds",
            setting.name,
            setting.shown()
        ));
    }
    seconds
}
