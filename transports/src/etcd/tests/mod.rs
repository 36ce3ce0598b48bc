//! The client against real etcd, and against a scripted server for what etcd never sends.

mod config;
mod failover;
mod requests;
mod scripted;
mod security;

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use shardbridge_core::compile::{self, Loaded};
use shardbridge_core::ports::cluster::{Change, ClusterStore, Entry, LeaseId, Reply, Request};
use shardbridge_core::ports::settings::{ClusterSettings, LeaseStore};
use shardbridge_core::routing::extension::Extensions;
use shardbridge_tests::http::Response;

/// The limit of a call that is meant to succeed.
const AMPLE: Duration = Duration::from_secs(20);

const ROUTE: &str = "\
receivers: [{id: in, transport: stdio}]
senders: [{id: out, transport: stdio}]
bindings: [{id: b, sender_id: out}]
routes: [{id: r, receiver_id: in, bindings: [b]}]
";

fn load_yaml(yaml: &str) -> Loaded {
    let extensions = Extensions {
        etcd: crate::ETCD,
        ..Extensions::with_transports(crate::built_in())
    };
    compile::load(
        Path::new("bridge.yaml"),
        yaml.as_bytes(),
        &extensions,
        &|_| None,
    )
}

fn settings(lease_store: &str) -> ClusterSettings {
    let Loaded { plan, diagnostics } =
        load_yaml(&format!("{ROUTE}stores: {{lease: {lease_store}}}"));
    match plan.map(|plan| plan.settings.lease) {
        Some(LeaseStore::Etcd(settings)) => settings,
        _ => panic!("{diagnostics:#?}"),
    }
}

fn open(lease_store: &Value) -> Box<dyn ClusterStore> {
    settings(&lease_store.to_string()).connector.open().unwrap()
}

fn at(endpoints: &[String]) -> Value {
    json!({"type": "etcd", "options": {"endpoints": endpoints}})
}

fn answer(status: u16, body: impl Into<Vec<u8>>) -> Response {
    Response {
        body: body.into(),
        ..Response::new(status)
    }
}

fn range(prefix: &str) -> Request {
    Request::Range {
        prefix: prefix.into(),
    }
}

fn put(key: &str, lease: Option<LeaseId>) -> Request {
    let changes = vec![Change::Put {
        key: key.into(),
        value: b"\0\xff".into(),
        lease,
    }];
    Request::Transaction {
        conditions: Vec::new(),
        changes,
    }
}

#[track_caller]
fn grant(store: &mut dyn ClusterStore, seconds: u64) -> LeaseId {
    match store.call(
        &Request::Grant {
            ttl: Duration::from_secs(seconds),
        },
        AMPLE,
    ) {
        Ok(Reply::Granted { lease, .. }) => lease,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn commit(store: &mut dyn ClusterStore, request: &Request) -> u64 {
    match store.call(request, AMPLE) {
        Ok(Reply::Committed { revision }) => revision,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn entries(store: &mut dyn ClusterStore, prefix: &str) -> Vec<Entry> {
    match store.call(&range(prefix), AMPLE) {
        Ok(Reply::Entries { entries, .. }) => entries,
        other => panic!("{other:?}"),
    }
}

/// Asserts that a call failed in this way, with these words and without the word `secret`.
macro_rules! assert_fails {
    ($outcome:expr, $kind:ident, $words:expr) => {
        match $outcome {
            Err(shardbridge_core::ports::cluster::Failure::$kind(cause)) => {
                assert!(
                    cause.contains($words) && !cause.contains("secret"),
                    "{cause}"
                )
            }
            other => panic!("{other:?}"),
        }
    };
}
use assert_fails;
