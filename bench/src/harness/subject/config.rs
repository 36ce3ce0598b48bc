//! Writes the router's config for a workload. What is not named here keeps its default.

use super::RouterOptions;
use crate::harness::stub::{Ports, TOPIC_FILTER};
use crate::harness::workload::{DeliveryMode, Routing};

/// The router's data directory, beside its config.
pub const DATA_DIRECTORY: &str = "data";

/// A config that routes from the stub's source to its sink.
pub fn render(routing: &Routing, ports: Ports, window: u16, router: &RouterOptions) -> String {
    let connections = &router.connections;
    let Ports { source, sink } = ports;
    let mut bindings = String::new();
    let mut binding_ids = Vec::new();
    for (id, address) in routing.bindings {
        bindings += &format!("  - {{id: {id}, sender_id: out, address: \"{address}\"}}\n");
        binding_ids.push(*id);
    }
    let binding_ids = binding_ids.join(", ");
    let route_yaml = routing.route_yaml.replace('\n', "\n    ");
    let delivery_mode = routing.mode.name();
    // To `auto`, a window that is always full is a reason to spill. The stub keeps to its own.
    let receive_maximum = match routing.mode {
        DeliveryMode::Auto => String::new(),
        _ => format!("receive_maximum: {window}"),
    };
    // Without a key, a route runs wholly on the shard of its source.
    let shard_key = match router.shards {
        1 => "",
        _ => "shard_key: source",
    };
    format!(
        r#"bridge:
  id: bench
  data_dir: {DATA_DIRECTORY}
sessions:
  - id: source
    transport: mqtt
    options:
      session:
        broker_url: tcp://127.0.0.1:{source}
        client_id: bench-source
        {receive_maximum}
  - id: sink
    transport: mqtt
    connections: {connections}
    options:
      session:
        broker_url: tcp://127.0.0.1:{sink}
        client_id: bench-sink
receivers:
  - id: in
    session_id: source
    topics:
      - {{topic: "{TOPIC_FILTER}", qos: 1}}
senders:
  - id: out
    session_id: sink
    options:
      sender: {{qos: 1}}
bindings:
{bindings}routes:
  - id: bench
    receiver_id: in
    bindings: [{binding_ids}]
    delivery_mode: {delivery_mode}
    policy: {{max_in_flight: {window}, allow_unfenced: true}}
    {shard_key}
    {route_yaml}
"#
    )
}
