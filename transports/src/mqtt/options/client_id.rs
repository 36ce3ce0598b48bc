//! The id by which a broker knows a session.

use std::sync::LazyLock;

use shardbridge_core::ports::SessionMode;
use shardbridge_core::syntax::Section;

use crate::common::site::HOST_NAME;
use crate::mqtt::text::{self, FIELD_BYTES_MAX};

/// Leaves room for the suffix of a shard.
const BYTES_MAX: usize = FIELD_BYTES_MAX - 32;

/// It outlasts a reload.
static NONCE: LazyLock<String> = LazyLock::new(|| format!("{:012x}", fastrand::u64(..1 << 48)));

pub fn read(section: &Section<'_>, mode: SessionMode) -> String {
    let Some(setting) = section.get("client_id") else {
        if mode != SessionMode::Ephemeral {
            section.error("`client_id` is missing, by which the broker finds a persistent session; add it, as in `client_id: router-01`");
        }
        // Every broker must take 23 letters and digits.
        return format!("shardbridge{:012x}", fastrand::u64(..1 << 48));
    };
    let Some(stem) = setting.text() else {
        return String::new();
    };
    let id = read_suffix(section, mode).map_or(stem.into(), |suffix| format!("{stem}-{suffix}"));
    if stem.is_empty() || id.len() > BYTES_MAX || !text::is_allowed(id.as_bytes()) {
        setting.error(format!(
            "`client_id` must be 1 to {BYTES_MAX} bytes without control characters"
        ));
    }
    id
}

fn read_suffix(section: &Section<'_>, mode: SessionMode) -> Option<&'static str> {
    let setting = section.get("client_id_suffix")?;
    let is_nonce = setting.choice(&[("hostname", false), ("nonce", true)])?;
    let is_stable = (section.get("assert_stable_client_identity")).and_then(|flag| flag.flag());
    setting.error(match (mode, is_nonce) {
        (SessionMode::Ephemeral, true) => return Some(&NONCE),
        (SessionMode::Exclusive, _) => {
            "an exclusive session passes between replicas under one id; remove `client_id_suffix`"
        }
        (_, true) => {
            "a new id at each start would leave the session's messages at the broker; use `client_id_suffix: hostname`, or set `session_mode: ephemeral`"
        }
        _ if HOST_NAME.is_empty() => "this host's name cannot be read; write it into `client_id`",
        _ if mode == SessionMode::Ephemeral || is_stable == Some(true) => return Some(&HOST_NAME),
        _ => {
            "a host that changes its name, as most containers do, would leave the session's messages at the broker; if this one keeps it, add `assert_stable_client_identity: true`"
        }
    });
    None
}
