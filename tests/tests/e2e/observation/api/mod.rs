//! The admin server of a running router.

mod access;
mod bridges;
mod dlq;
mod openapi;
mod routes;

use shardbridge_tests::http::{Admin, Response};
use shardbridge_tests::{Config, Router, free_port};

use crate::http::receiver::to_stdout;

/// A config that needs no broker.
fn plain() -> Config {
    to_stdout(free_port())
}

fn start(config: &Config) -> (Router, Admin) {
    let router = Router::new(config).with_admin().started();
    let admin = router.admin();
    (router, admin)
}

#[track_caller]
fn assert_refused(response: &Response, status: u16, phrase: &str) {
    let text = response.text();
    assert_eq!(response.status, status, "{text}");
    let cause = response.json()["error"].as_str().unwrap().to_owned();
    assert!(cause.contains(phrase), "no {phrase:?} in {text}");
}
