//! Each request, on one real member.

use shardbridge_core::ports::cluster::{Change, Request};
use shardbridge_tests::etcd::Etcd;

use super::{AMPLE, assert_fails, open};
use crate::common::cluster_contract as contract;

#[test]
fn a_transaction_makes_all_changes_or_none() {
    let etcd = Etcd::start();
    let store = &mut *open(&etcd.lease_store("5s"));
    contract::a_transaction_makes_all_changes_or_none(store);

    let changes = (0..129)
        .map(|key| Change::Delete(key.to_string()))
        .collect();
    let large = Request::Transaction {
        conditions: Vec::new(),
        changes,
    };
    assert_fails!(store.call(&large, AMPLE), Refused, "--max-txn-ops");
}

#[test]
fn keys_end_with_their_lease() {
    let etcd = Etcd::start();
    contract::keys_end_with_their_lease(&mut *open(&etcd.lease_store("5s")));
}
