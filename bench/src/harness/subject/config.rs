//! Writes the router's config for a workload. What is not named here keeps its default.

use super::RouterOptions;
use crate::harness::stub::{Ports, TOPIC_FILTER};
use crate::harness::workload::{DeliveryMode, Routing};

/// The router's data directory, beside its config.
pub const DATA_DIRECTORY: &str = "data";

/// A config with a route from each stub's source to its sink.
pub fn render(routing: &Routing, ports: &[Ports], window: u16, router: &RouterOptions) -> String {
    let (connections, delivery_mode) = (&router.connections, routing.mode.name());
    let idle_rule = |number| {
        format!(
            "\n    - {{binding_id: urgent, match: [{{field: $.metadata.region, operator: regex, value: '^[a-z]+-{number}$'}}]}}"
        )
    };
    let rules = String::from_iter(
        ["  rules:".into()]
            .into_iter()
            .chain((0..routing.idle_rules).map(idle_rule)),
    );
    let route_yaml = routing
        .route_yaml
        .replace("  rules:", &rules)
        .replace('\n', "\n    ");
    // To `auto`, a window that is always full is a reason to spill. The stub keeps to its own.
    let receive_maximum = match routing.mode {
        DeliveryMode::Auto => String::new(),
        _ => format!(", receive_maximum: {window}"),
    };
    // Without a key, a binding uses one connection.
    let shard_key = if connections == "per_shard" {
        "shard_key: source"
    } else {
        ""
    };
    let mappings = routing.reshaping.map(|reshaping| reshaping.mappings);
    let processors = mappings.map_or(String::new(), |mappings| {
        format!("{{id: reshape, type: transform, mappings: {mappings}}}")
    });
    let [
        mut sessions,
        mut receivers,
        mut senders,
        mut bindings,
        mut routes,
    ] = [const { String::new() }; 5];
    for (index, Ports { source, sink }) in ports.iter().enumerate() {
        let own = if index == 0 {
            String::new()
        } else {
            format!("-{index}")
        };
        sessions += &format!(
            "  - {{id: source{own}, transport: mqtt, options: {{session: {{broker_url: 'tcp://127.0.0.1:{source}', client_id: bench-source{receive_maximum}}}}}}}
  - {{id: sink{own}, transport: mqtt, connections: {connections}, options: {{session: {{broker_url: 'tcp://127.0.0.1:{sink}', client_id: bench-sink}}}}}}
"
        );
        receivers += &format!(
            "  - {{id: in{own}, session_id: source{own}, topics: [{{topic: '{TOPIC_FILTER}', qos: 1}}]}}\n"
        );
        senders += &format!(
            "  - {{id: out{own}, session_id: sink{own}, options: {{sender: {{qos: 1}}}}}}\n"
        );
        let (mut ids, mut route_yaml) = (Vec::new(), route_yaml.clone());
        for (id, address) in routing.bindings {
            bindings +=
                &format!("  - {{id: {id}{own}, sender_id: out{own}, address: '{address}'}}\n");
            route_yaml = route_yaml.replace(&format!(": {id}"), &format!(": {id}{own}"));
            ids.push(format!("{id}{own}"));
        }
        routes += &format!(
            "  - id: bench{own}
    receiver_id: in{own}
    bindings: [{}]
    delivery_mode: {delivery_mode}
    policy: {{max_in_flight: {window}, allow_unfenced: true}}
    {shard_key}
    {route_yaml}
",
            ids.join(", ")
        );
    }
    format!(
        "bridge: {{id: bench, data_dir: {DATA_DIRECTORY}}}\nsessions:\n{sessions}receivers:\n{receivers}senders:\n{senders}\
         bindings:\n{bindings}processors: [{processors}]\nroutes:\n{routes}"
    )
}
