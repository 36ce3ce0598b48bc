//! Bridges, from their file to routes, on the transports' own hooks. Nothing connects.

mod addresses;
mod decisions;
mod problems;

use std::path::Path;

use shardbridge_core::bridges::Bridge;
use shardbridge_core::compile::{Inputs, Loaded, load_with};
use shardbridge_core::plan::Plan;
use shardbridge_core::routing::extension::Extensions;

const SESSIONS: &str = "\
x-mqtt: &mqtt {id: m, transport: mqtt, session_mode: exclusive, options: {session: {broker_url: 'tcp://127.0.0.1', client_id: c}}}
x-amqp: &amqp {id: a, transport: amqp10, options: {session: {address: 'amqp://127.0.0.1'}}}
";
/// Topics on MQTT and queues on SQS.
const MIXED: &str =
    "sessions: [*mqtt]\nbridges: {topics: {session_id: m}, queues: {transport: sqs}}";

fn load_retiring(yaml: &str, file: &str, retiring: &[Bridge]) -> Loaded {
    let read = &|path: &Path| match path.to_str() {
        Some("etc/bridges.conf") => Ok(file.into()),
        Some("etc/locked.conf") => Err(std::io::ErrorKind::PermissionDenied.into()),
        _ => Err(std::io::ErrorKind::NotFound.into()),
    };
    let extensions = Extensions {
        etcd: crate::ETCD,
        ..Extensions::with_transports(crate::built_in())
    };
    load_with(
        Path::new("etc/f.yaml"),
        [SESSIONS, yaml].concat().as_bytes(),
        &extensions,
        &|_| None,
        Inputs {
            read,
            retiring,
            included: None,
        },
    )
}

fn load(yaml: &str, file: &str) -> Loaded {
    load_retiring(yaml, file, &[])
}

#[track_caller]
fn plan(yaml: &str, file: &str) -> Plan {
    let loaded = load(yaml, file);
    assert_eq!(loaded.diagnostics, []);
    loaded.plan.unwrap()
}

/// A config with this side on the AMQP 1.0 session.
fn on_amqp10(side: &str, keys: &str) -> String {
    format!("sessions: [*amqp]\nbridges: {{{side}: {{session_id: a, {keys}}}}}")
}
