//! The promises, with the router's defaults and the brokers' own limits.

mod blame;
mod connections;
mod fan_out;
mod flow_control;
mod footprint;
mod order;
mod ordering;
mod outages;
mod queues;
mod recovery;
mod replicas;
mod shutdown;

use serde_json::Value;
use shardbridge_tests::{Router, wait_for};

/// Five times what a stock Mosquitto keeps for a client.
const OVERFLOW: usize = 5000;

#[track_caller]
fn status(router: &Router) -> Value {
    router.execute(&["status", "--json"]).json_lines().remove(0)
}

/// Waits until the entry of `status` for the binding `id` is as `is_expected` wants it.
#[track_caller]
fn wait_for_binding(router: &Router, id: &str, is_expected: impl Fn(&Value) -> bool) -> Value {
    wait_for(&format!("the status of {id}"), || {
        let status = status(router);
        let routes = status["routes"].as_array()?.iter();
        let mut bindings = routes
            .flat_map(|route| route["bindings"].as_array())
            .flatten();
        bindings
            .find(|binding| binding["id"] == id && is_expected(binding))
            .cloned()
    })
}
