//! The client against real etcd, and against a scripted server for what etcd never sends.

mod config;
mod failover;
mod requests;
mod scripted;
mod security;

use serde_json::{Value, json};
use shardbridge_tests::http::Response;

use crate::common::cluster_contract::{
    AMPLE, ROUTE, assert_fails, commit, entries, grant, load_yaml, open, put, range, settings,
};

fn at(endpoints: &[String]) -> Value {
    json!({"type": "etcd", "options": {"endpoints": endpoints}})
}

fn answer(status: u16, body: impl Into<Vec<u8>>) -> Response {
    Response {
        body: body.into(),
        ..Response::new(status)
    }
}
