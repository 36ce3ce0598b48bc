//! For tests: what every store that replicas share must do, and the means to ask it.

use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use shardbridge_core::compile::{self, Loaded};
use shardbridge_core::ports::cluster::{
    Change, ClusterStore, Condition, Entry, LeaseId, Reply, Request,
};
use shardbridge_core::ports::settings::{ClusterSettings, LeaseStore};
use shardbridge_core::routing::extension::Extensions;
use shardbridge_tests::wait_until;

/// The limit of a call that is meant to succeed.
pub(crate) const AMPLE: Duration = Duration::from_secs(20);

pub(crate) const ROUTE: &str = "\
receivers: [{id: in, transport: stdio}]
senders: [{id: out, transport: stdio}]
bindings: [{id: b, sender_id: out}]
routes: [{id: r, receiver_id: in, bindings: [b]}]
";

pub(crate) fn load_yaml(yaml: &str) -> Loaded {
    let extensions = Extensions {
        etcd: crate::ETCD,
        postgres: crate::POSTGRES,
        ..Extensions::with_transports(crate::built_in())
    };
    compile::load(
        Path::new("bridge.yaml"),
        yaml.as_bytes(),
        &extensions,
        &|_| None,
    )
}

pub(crate) fn settings(lease_store: &str) -> ClusterSettings {
    let Loaded { plan, diagnostics } =
        load_yaml(&format!("{ROUTE}stores: {{lease: {lease_store}}}"));
    match plan.map(|plan| plan.settings.lease) {
        Some(LeaseStore::Shared(settings)) => settings,
        _ => panic!("{diagnostics:#?}"),
    }
}

pub(crate) fn open(lease_store: &Value) -> Box<dyn ClusterStore> {
    settings(&lease_store.to_string()).connector.open().unwrap()
}

pub(crate) fn range(prefix: &str) -> Request {
    Request::Range {
        prefix: prefix.into(),
    }
}

pub(crate) fn put(key: &str, lease: Option<LeaseId>) -> Request {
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
pub(crate) fn grant(store: &mut dyn ClusterStore, seconds: u64) -> LeaseId {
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
pub(crate) fn commit(store: &mut dyn ClusterStore, request: &Request) -> u64 {
    match store.call(request, AMPLE) {
        Ok(Reply::Committed { revision }) => revision,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
pub(crate) fn entries(store: &mut dyn ClusterStore, prefix: &str) -> Vec<Entry> {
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
pub(crate) use assert_fails;

pub(crate) fn a_transaction_makes_all_changes_or_none(store: &mut dyn ClusterStore) {
    for neighbour in ["é", "é0"] {
        commit(store, &put(neighbour, None));
    }
    let created = commit(store, &put("é/a", None));
    let modified = commit(store, &put("é/a", None));
    let entry = |key: &str, value: &[u8], create_revision, mod_revision| Entry {
        key: key.into(),
        value: value.into(),
        create_revision,
        mod_revision,
        lease: None,
    };
    let move_if = |condition| Request::Transaction {
        conditions: vec![Condition::CreatedAt("é/b".into(), 0), condition],
        changes: vec![
            Change::Delete("é/a".into()),
            Change::Put {
                key: "é/b".into(),
                value: Vec::new(),
                lease: None,
            },
        ],
    };
    for wrong in [
        Condition::CreatedAt("é/a".into(), 0),
        Condition::CreatedAt("é/a".into(), modified),
        Condition::ModifiedAt("é/a".into(), created),
    ] {
        assert_eq!(store.call(&move_if(wrong), AMPLE), Ok(Reply::Conflict));
    }
    assert_eq!(
        entries(store, "é/"),
        [entry("é/a", b"\0\xff", created, modified)]
    );

    let moved = commit(
        store,
        &move_if(Condition::ModifiedAt("é/a".into(), modified)),
    );
    assert_eq!(entries(store, "é/"), [entry("é/b", b"", moved, moved)]);
    assert_eq!(entries(store, "").len(), 3);
}

pub(crate) fn keys_end_with_their_lease(store: &mut dyn ClusterStore) {
    let ttl = Duration::from_secs(60);
    let granted = store.call(
        &Request::Grant {
            ttl: ttl - Duration::from_millis(900),
        },
        AMPLE,
    );
    let Ok(Reply::Granted { lease, ttl: given }) = granted else {
        panic!("{granted:?}")
    };
    assert!((ttl - Duration::from_millis(900)..=ttl).contains(&given));
    commit(store, &put("owner", Some(lease)));
    assert_eq!(entries(store, "owner")[0].lease, Some(lease));
    assert_eq!(
        store.call(&Request::KeepAlive(lease), AMPLE),
        Ok(Reply::Renewed { ttl: given })
    );

    for _ in 0..2 {
        assert_eq!(
            store.call(&Request::Revoke(lease), AMPLE),
            Ok(Reply::Revoked)
        );
    }
    assert_eq!(
        store.call(&Request::KeepAlive(lease), AMPLE),
        Ok(Reply::LeaseGone)
    );
    assert_eq!(
        store.call(&put("owner", Some(lease)), AMPLE),
        Ok(Reply::LeaseGone)
    );
    assert_eq!(entries(store, "owner"), []);

    let brief = grant(store, 1);
    wait_until("the lease to expire", || {
        store.call(&put("owner", Some(brief)), AMPLE) == Ok(Reply::LeaseGone)
    });
    assert_eq!(entries(store, "owner"), []);
}
