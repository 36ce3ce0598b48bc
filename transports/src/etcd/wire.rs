//! Requests and replies in the gateway's JSON.
//!
//! It writes bytes in base64 and 64-bit numbers as strings, and leaves out what is zero or empty.

use std::str::FromStr;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use shardbridge_core::ports::cluster::{Change, Condition, Entry, LeaseId, Reply, Request};

use super::options::Login;

/// A request, ready to post.
pub struct Call {
    /// What follows `/v3/`.
    pub method: &'static str,
    pub body: Bytes,
}

impl Call {
    fn new(method: &'static str, body: &Value) -> Self {
        Self {
            method,
            body: body.to_string().into(),
        }
    }

    pub fn of(request: &Request) -> Self {
        match request {
            Request::Grant { ttl } => {
                let seconds = ttl
                    .as_secs()
                    .saturating_add((ttl.subsec_nanos() > 0).into());
                Self::new("lease/grant", &json!({"TTL": seconds.to_string()}))
            }
            Request::KeepAlive(lease) => {
                Self::new("lease/keepalive", &json!({"ID": lease.0.to_string()}))
            }
            Request::Inspect(lease) => {
                Self::new("lease/timetolive", &json!({"ID": lease.0.to_string()}))
            }
            Request::Revoke(lease) => {
                Self::new("lease/revoke", &json!({"ID": lease.0.to_string()}))
            }
            Request::Range { prefix } => Self::new("kv/range", &range(prefix)),
            Request::Transaction {
                conditions,
                changes,
            } => {
                let compare: Vec<_> = conditions.iter().map(comparison).collect();
                let success: Vec<_> = changes.iter().map(operation).collect();
                Self::new("kv/txn", &json!({"compare": compare, "success": success}))
            }
        }
    }

    /// A read that returns nothing, and that only a member in touch with a quorum can answer.
    pub fn probe(key: &str) -> Self {
        Self::new("kv/range", &json!({"key": encode(key), "count_only": true}))
    }

    pub fn log_in(login: &Login) -> Self {
        Self::new(
            "auth/authenticate",
            &json!({"name": login.username, "password": login.password}),
        )
    }
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

fn range(prefix: &str) -> Value {
    let mut end = prefix.as_bytes().to_vec();
    let Some(last) = end.last_mut() else {
        // From a zero byte to a zero byte means every key.
        return json!({"key": encode([0]), "range_end": encode([0])});
    };
    // UTF-8 has no byte 0xFF.
    *last += 1;
    json!({"key": encode(prefix), "range_end": encode(end)})
}

fn comparison(condition: &Condition) -> Value {
    let (key, target, field, revision) = match condition {
        Condition::CreatedAt(key, revision) => (key, "CREATE", "create_revision", revision),
        Condition::ModifiedAt(key, revision) => (key, "MOD", "mod_revision", revision),
    };
    json!({"key": encode(key), "result": "EQUAL", "target": target, field: revision.to_string()})
}

fn operation(change: &Change) -> Value {
    match change {
        Change::Put { key, value, lease } => {
            let lease = lease.map_or(0, |lease| lease.0).to_string();
            json!({"request_put": {"key": encode(key), "value": encode(value), "lease": lease}})
        }
        Change::Delete(key) => json!({"request_delete_range": {"key": encode(key)}}),
    }
}

/// The fields that we read, of all kinds of reply.
#[derive(Deserialize)]
pub struct Answer {
    pub header: Header,
    #[serde(default)]
    pub token: String,
    #[serde(rename = "ID", default, deserialize_with = "number")]
    lease: i64,
    #[serde(rename = "TTL", default, deserialize_with = "number")]
    ttl_s: i64,
    #[serde(rename = "grantedTTL", default, deserialize_with = "number")]
    granted_ttl_s: u32,
    #[serde(default)]
    kvs: Vec<Pair>,
    #[serde(default)]
    succeeded: bool,
}

#[derive(Deserialize)]
pub struct Header {
    #[serde(deserialize_with = "number")]
    pub cluster_id: u64,
    #[serde(default, deserialize_with = "number")]
    pub raft_term: u64,
    #[serde(default, deserialize_with = "number")]
    revision: u64,
}

#[derive(Deserialize)]
struct Pair {
    #[serde(deserialize_with = "decode")]
    key: Vec<u8>,
    #[serde(default, deserialize_with = "decode")]
    value: Vec<u8>,
    #[serde(deserialize_with = "number")]
    create_revision: u64,
    #[serde(deserialize_with = "number")]
    mod_revision: u64,
    #[serde(default, deserialize_with = "number")]
    lease: i64,
}

impl Answer {
    /// Reads a reply, or the one reply of a stream.
    pub fn parse(body: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Streamed {
            result: Answer,
        }
        let streamed = || serde_json::from_slice(body).map(|streamed: Streamed| streamed.result);
        serde_json::from_slice(body).or_else(|_| streamed()).ok()
    }

    /// `None` if it lacks what `request` asked for.
    pub fn into_reply(self, request: &Request) -> Option<Reply> {
        let (lease, revision) = (LeaseId(self.lease), self.header.revision);
        let ttl = match request {
            Request::Inspect(_) => Duration::from_secs(self.ttl_s.try_into().unwrap_or(0)),
            _ => Duration::from_secs(u32::try_from(self.ttl_s).ok()?.into()),
        };
        match request {
            Request::Inspect(_) if self.granted_ttl_s == 0 => Some(Reply::LeaseGone),
            Request::Inspect(_) => {
                // etcd rounds down what is left, so up to a second more may be.
                let age = Duration::from_secs((self.granted_ttl_s - 1).into()).saturating_sub(ttl);
                Some(Reply::Aged { age })
            }
            Request::Grant { .. } => {
                (lease.0 != 0 && !ttl.is_zero()).then_some(Reply::Granted { lease, ttl })
            }
            Request::KeepAlive(asked) if *asked != lease => None,
            Request::KeepAlive(_) if ttl.is_zero() => Some(Reply::LeaseGone),
            Request::KeepAlive(_) => Some(Reply::Renewed { ttl }),
            Request::Revoke(_) => Some(Reply::Revoked),
            _ if revision == 0 => None,
            Request::Range { .. } => {
                let entries = self.kvs.into_iter().filter_map(Pair::into_entry).collect();
                Some(Reply::Entries { revision, entries })
            }
            Request::Transaction { .. } if self.succeeded => Some(Reply::Committed { revision }),
            Request::Transaction { .. } => Some(Reply::Conflict),
        }
    }
}

impl Pair {
    /// A key that is not text is none of ours.
    fn into_entry(self) -> Option<Entry> {
        Some(Entry {
            key: String::from_utf8(self.key).ok()?,
            value: self.value,
            create_revision: self.create_revision,
            mod_revision: self.mod_revision,
            lease: (self.lease != 0).then_some(LeaseId(self.lease)),
        })
    }
}

fn number<'de, D: Deserializer<'de>, T: FromStr>(input: D) -> Result<T, D::Error> {
    String::deserialize(input)?
        .parse()
        .map_err(|_| Error::custom("not a number"))
}

fn decode<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD
        .decode(String::deserialize(input)?)
        .map_err(Error::custom)
}
