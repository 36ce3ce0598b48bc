//! The client against a real PostgreSQL.

use std::time::Duration;

use serde_json::{Value, json};
use shardbridge_core::ports::cluster::{Condition, Reply, Request};
use shardbridge_tests::postgres::Postgres;
use shardbridge_tests::{Authority, wait_until};

use crate::common::cluster_contract::{
    self as contract, AMPLE, ROUTE, assert_fails, commit, entries, grant, load_yaml, open, put,
    range,
};

fn store_of(server: &Postgres) -> Value {
    Postgres::lease_store(&[server], "5s")
}

#[test]
fn it_keeps_the_contract_of_a_shared_store() {
    let server = Postgres::start();
    let store = &mut *open(&store_of(&server));
    contract::a_transaction_makes_all_changes_or_none(store);
    contract::keys_end_with_their_lease(store);

    let key = "'; DROP TABLE shardbridge_keys; --%_";
    commit(store, &put(key, None));
    assert_eq!(
        (&*entries(store, "'")[0].key, entries(store, "%").len()),
        (key, 0)
    );
}

#[test]
fn of_clients_that_start_together_one_creates_a_key() {
    let server = Postgres::start();
    let Request::Transaction { changes, .. } = put("owner", None) else {
        unreachable!()
    };
    let conditions = vec![Condition::CreatedAt("owner".into(), 0)];
    let claim = Request::Transaction {
        conditions,
        changes,
    };
    let lease_store = store_of(&server);
    let replies = std::thread::scope(|scope| {
        let clients = [(); 6].map(|()| scope.spawn(|| open(&lease_store).call(&claim, AMPLE)));
        clients.map(|client| client.join().unwrap())
    });
    let winners = replies
        .iter()
        .filter(|reply| matches!(reply, Ok(Reply::Committed { .. })));
    assert!(
        winners.count() == 1 && replies.contains(&Ok(Reply::Conflict)),
        "{replies:?}"
    );
}

#[test]
fn format_1_opens_and_a_later_one_is_refused() {
    let server = Postgres::start();
    server.sql(include_str!("sql/keys-fixture-1.sql"));
    let store = &mut *open(&store_of(&server));
    let kept = &entries(store, "kept")[0];
    assert_eq!(
        (&*kept.value, kept.create_revision, kept.mod_revision),
        (&b"\0\xff"[..], 4, 7)
    );
    assert_eq!(commit(store, &put("new", None)), 10);

    server.sql("UPDATE shardbridge_cluster SET format_version = 2");
    assert_fails!(
        open(&store_of(&server)).call(&range(""), AMPLE),
        Refused,
        "format version 2"
    );
}

#[test]
fn a_commit_waits_for_the_standby_which_then_takes_over() {
    let mut primary = Postgres::start();
    let mut standby = primary.add_standby();
    let store = &mut *open(&Postgres::lease_store(&[&primary, &standby], "5s"));
    let lease = grant(store, 600);
    let first = commit(store, &put("owner", Some(lease)));

    standby.crash();
    assert_fails!(
        store.call(&put("doubtful", None), Duration::from_secs(2)),
        OutcomeUnknown,
        "no answer"
    );
    primary.crash();
    assert_fails!(
        store.call(&put("never", None), AMPLE),
        Unavailable,
        "PostgreSQL"
    );
    standby.restart();
    standby.sql("SELECT pg_promote()");

    wait_until("the standby to serve", || {
        store.call(&range(""), AMPLE).is_ok()
    });
    assert!(commit(store, &put("next", Some(lease))) > first);
    assert_eq!(
        Vec::from_iter(entries(store, "").into_iter().map(|it| it.key)),
        ["next", "owner"]
    );
}

#[test]
fn the_login_and_the_certificate_are_checked() {
    let (mut server, authority) = (Postgres::start(), Authority::create("ours"));
    let call = |server: &Postgres, key: &str, value: Value| {
        let mut store = store_of(server);
        store["options"][key] = value;
        open(&store).call(&range(""), AMPLE)
    };
    let trusting = |authority: &Authority| json!({"ca_cert_file": authority.cert_file});
    assert_fails!(
        call(&server, "password", "wrong-secret".into()),
        Refused,
        "password"
    );
    assert_fails!(
        call(&server, "tls", trusting(&authority)),
        Unavailable,
        "does not support TLS"
    );

    server.secure(&authority.issue("127.0.0.1"));
    assert!(call(&server, "tls", trusting(&authority)).is_ok());
    assert_fails!(
        call(&server, "tls", trusting(&Authority::create("other"))),
        Unavailable,
        "authority"
    );
}

#[test]
fn a_mistake_is_named_without_the_password() {
    for (options, words) in [
        ("", "`url` is missing"),
        ("url: 'mysql://u:secret@h/d'", "cannot be read"),
        (
            "url: 'postgres://u:secret@h/d?sslrootcert=ca.pem'",
            "under `tls`",
        ),
        (
            "url: 'postgres://h/d?sslmode=disable', tls: {enable: true}",
            "remove one",
        ),
        (
            "url: 'postgres://localhost/d?sslmode=verify-full', endpoints: a",
            "has no `endpoints`",
        ),
    ] {
        let yaml = format!("{ROUTE}stores: {{lease: {{type: postgres, options: {{{options}}}}}}}");
        let found = load_yaml(&yaml).diagnostics;
        assert!(
            matches!(&found[..], [only] if only.message.contains(words) && !only.message.contains("secret")),
            "{found:?}"
        );
    }
}
