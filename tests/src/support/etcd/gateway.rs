//! The few calls of etcd's JSON gateway that tests need. It shares no code with the router.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::Authority;
use crate::support::http::{Client, Request};

/// A zero byte in base64. As both ends of a range, it means every key.
const EVERY_KEY: &str = "AA==";

/// A key in etcd.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The key, as text.
    pub key: String,
    /// Its value, as text.
    pub value: String,
    /// The revision that last wrote it.
    pub revision: u64,
    /// Its lease, or 0.
    pub lease: i64,
}

pub(super) struct Gateway {
    client: Client,
    token: Option<String>,
}

impl Gateway {
    pub fn new(port: u16, authority: Option<&Authority>) -> Self {
        Self {
            client: match authority {
                Some(authority) => Client::with_tls(port, authority),
                None => Client::new(port),
            },
            token: None,
        }
    }

    /// Whether the member answers and has a quorum.
    pub fn is_healthy(&self) -> bool {
        let response = self.client.try_send(&Request::get("/health"));
        response.is_ok_and(|response| response.status == 200)
    }

    pub fn is_leader(&self) -> bool {
        self.call("maintenance/status", &json!({}))
            .is_ok_and(|status| status["leader"] == status["header"]["member_id"])
    }

    pub fn entries(&self) -> Option<Vec<Entry>> {
        let range = json!({"key": EVERY_KEY, "range_end": EVERY_KEY});
        let reply = self.call("kv/range", &range).ok()?;
        // The gateway leaves out what is empty or zero, and writes 64-bit numbers as strings.
        let text = |field: &Value| {
            let bytes = BASE64_STANDARD.decode(field.as_str().unwrap_or_default());
            String::from_utf8_lossy(&bytes.expect("base64")).into_owned()
        };
        let number = |field: &Value| field.as_str().unwrap_or("0").parse().expect("a number");
        let entries = reply["kvs"].as_array().into_iter().flatten();
        let entries = entries.map(|entry| Entry {
            key: text(&entry["key"]),
            value: text(&entry["value"]),
            revision: i64::unsigned_abs(number(&entry["mod_revision"])),
            lease: number(&entry["lease"]),
        });
        Some(entries.collect())
    }

    /// Turns authentication on. etcd insists on a `root` user, who gets the same password.
    #[track_caller]
    pub fn require_login(&self, username: &str, password: &str) {
        let call = |method: &str, body: Value| {
            if let Err(error) = self.call(method, &body) {
                panic!("etcd refused {method}: {error}");
            }
        };
        let add = |name: &str| {
            call("auth/user/add", json!({"name": name, "password": password}));
            call("auth/role/add", json!({"name": name}));
            call("auth/user/grant", json!({"user": name, "role": name}));
        };
        add("root");
        if username != "root" {
            add(username);
            let right = json!({"permType": "READWRITE", "key": EVERY_KEY, "range_end": EVERY_KEY});
            call("auth/role/grant", json!({"name": username, "perm": right}));
        }
        call("auth/enable", json!({}));
    }

    pub fn log_in(mut self, username: &str, password: &str) -> Option<Self> {
        let login = json!({"name": username, "password": password});
        let reply = self.call("auth/authenticate", &login).ok()?;
        self.token = Some(reply["token"].as_str()?.to_owned());
        Some(self)
    }

    fn call(&self, method: &str, body: &Value) -> Result<Value, String> {
        let mut request = Request::post_json(&format!("/v3/{method}"), body);
        if let Some(token) = &self.token {
            request = request.with_header("Authorization", token);
        }
        match self.client.try_send(&request) {
            Ok(response) if response.status == 200 => Ok(response.json()),
            Ok(response) => Err(response.text()),
            Err(error) => Err(error.to_string()),
        }
    }
}
