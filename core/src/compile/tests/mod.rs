//! Whole configs, on two transports that plan links but never open them.

mod gobridge;
mod http;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::{Loaded, load};
use crate::message::Limits;
use crate::plan::Plan;
use crate::ports::settings::{Settings, StoreLocation};
use crate::ports::{
    Connector, Endpoints, Link, LinkPlan, LinkSetup, ReceiverPlan, Sender, SenderPlan, Transport,
    TransportKeys,
};
use crate::routing::extension::Extensions;
use crate::routing::{Disposal, Policy};
use crate::syntax::{Key, Shape};
use crate::time::Backoff;

const BASE: &str = "\
sessions:
  - {id: plant, transport: broker, options: {url: u}}
receivers:
  - {id: events, session_id: plant, topics: [{topic: a}]}
senders:
  - {id: out, session_id: plant}
bindings:
  - {id: archive, sender_id: out, address: 'a/{b}'}
routes:
  - id: main
    receiver_id: events
    bindings: [archive]
    resolver: {type: rules, rules: [{binding_id: archive}]}
";

/// `broker` has sessions, topics and ordered acks, and `pipe` has none of them.
pub(crate) struct Planner(pub &'static str);

impl Transport for Planner {
    fn name(&self) -> &'static str {
        self.0
    }

    fn keys(&self) -> TransportKeys {
        const KEYS: &[Key] = &[Key::new("url", Shape::Text, "")];
        let keys = (self.0 == "broker").then_some(KEYS);
        TransportKeys {
            session: keys,
            topic: keys,
            ..TransportKeys::default()
        }
    }

    fn plan(&self, endpoints: &Endpoints<'_>) -> Vec<LinkPlan> {
        let name = endpoints.session.as_ref().map_or(self.0.into(), |session| {
            let options = &session.endpoint.options;
            if options.get("url").is_none() {
                options.error("`options.url` is missing");
            }
            format!("{} ({:?})", session.endpoint.id, session.mode)
        });
        let receivers = endpoints.receivers.iter().map(|receiver| ReceiverPlan {
            id: receiver.id.clone(),
            ..ReceiverPlan::default()
        });
        let senders = endpoints.senders.iter().map(|sender| SenderPlan {
            id: sender.id.clone(),
            sender: Arc::new(Self(self.0)),
        });
        vec![LinkPlan {
            name,
            receivers: receivers.collect(),
            senders: senders.collect(),
            per_shard: false,
            ordered_acks: endpoints.session.is_some(),
            connector: Arc::new(Self(self.0)),
        }]
    }
}

impl Sender for Planner {
    fn check_address(&self, address: &[u8]) -> Result<(), String> {
        if address.is_empty() {
            Err("it is empty".into())
        } else {
            Ok(())
        }
    }
}

impl Connector for Planner {
    fn open(&self, _: LinkSetup) -> Box<dyn Link> {
        unreachable!("loading opens nothing")
    }
}

fn load_text(yaml: &str) -> Loaded {
    let transports: [Arc<dyn Transport>; 2] =
        [Arc::new(Planner("broker")), Arc::new(Planner("pipe"))];
    let variable = |name: &str| (name == "PASSWORD").then(|| "secret".into());
    load(
        Path::new("etc/f.yaml"),
        yaml.as_bytes(),
        &Extensions::with_transports(transports),
        &variable,
    )
}

fn messages(loaded: &Loaded) -> Vec<String> {
    loaded.diagnostics.iter().map(ToString::to_string).collect()
}

/// The plan of a config that draws exactly the diagnostics with these phrases.
#[track_caller]
fn expect(yaml: &str, phrases: &[&str]) -> Option<Plan> {
    let loaded = load_text(yaml);
    let messages = messages(&loaded);
    let is_expected = messages.len() == phrases.len()
        && messages
            .iter()
            .zip(phrases)
            .all(|(message, phrase)| message.contains(phrase) && !message.contains("secret"));
    assert!(is_expected, "expected {phrases:?} in {messages:#?}");
    loaded.plan
}

#[test]
fn a_bare_config_gets_the_defaults() {
    let plan = expect(BASE, &[]).unwrap();
    let data_dir = "etc/shardbridge-data".into();
    assert_eq!(
        plan.settings,
        Settings {
            data_dir,
            ..Settings::default()
        }
    );
    assert_eq!(plan.links[0].name, "plant (Persistent)");
    let route = &plan.routes[0];
    assert_eq!(
        (
            &*route.id,
            &*route.receiver_id,
            &*route.bindings[0].sender_id
        ),
        ("main", "events", "out")
    );
    assert_eq!(route.policy, Policy::default());
}

#[test]
fn every_setting_reaches_the_plan() {
    let yaml = format!(
        "x-policy: &policy {{max_in_flight: '7', max_replay_attempts: 2, send_timeout: 1m30s, on_expired: drop}}
{BASE}    policy:
      <<: *policy
      max_in_flight: 8
      max_outbox_depth: 9
      max_outbox_bytes: 1MB
      on_permanent_failure: drop
      on_unmatched: drop
      on_filtered: dlq
      allow_unfenced: yes
      backoff: {{initial_interval: 1.5s, max: 2m, multiplier: 3, jitter: 0}}
bridge:
  id: 007
  instance_id: a
  data_dir: /var/lib/x
  shards: ${{SHARDS:-3}}
  memory_budget: 1 GiB
  shutdown_timeout: 0s
  log_level: DEBUG
  log_format: json
  record_latency: false
  limits: {{max_message_bytes: 1024, max_headers: 5, max_json_depth: 6}}
stores:
  dlq: {{type: sqlite, options: {{path: state/dlq.db, max_bytes: 1MiB, retention: 1h}}}}
  outbox: {{type: memory, options: {{acknowledge_volatile: true}}}}
  managed_subscriptions: {{options: {{path: s}}}}
  lease: {{type: redb}}
"
    );
    let remarks = [
        "warning: route \"main\": `on_permanent_failure: drop` loses",
        "notice: store \"dlq\": `sqlite` selects",
        "notice: store \"dlq\": `retention` is ignored",
        "warning: store \"outbox\": a `memory` store loses",
    ];
    let plan = expect(&yaml, &remarks).unwrap();
    let settings = Settings {
        id: "007".into(),
        instance_id: Some("a".into()),
        data_dir: "/var/lib/x".into(),
        shards: Some(3),
        memory_budget_bytes: 1 << 30,
        shutdown_timeout: Duration::ZERO,
        log_level: "debug",
        log_format: crate::ports::settings::LogFormat::Json,
        record_latency: false,
        limits: Limits {
            max_message_bytes: 1024,
            max_headers: 5,
            max_json_depth: 6,
            ..Limits::default()
        },
        outbox: StoreLocation::Memory,
        dlq: StoreLocation::Directory("etc/state/dlq.db".into()),
        dlq_bytes_max: 1 << 20,
        managed_subscriptions: StoreLocation::Directory("etc/s".into()),
        ..Settings::default()
    };
    assert_eq!(plan.settings, settings);
    let policy = Policy {
        max_in_flight: 8,
        max_replay_attempts: 2,
        backoff: Backoff {
            initial: Duration::from_millis(1500),
            max: Duration::from_secs(120),
            multiplier: 3.0,
            jitter: 0.0,
        },
        send_timeout: Duration::from_secs(90),
        max_outbox_depth: 9,
        max_outbox_bytes: 1_000_000,
        on_expired: Disposal::Drop,
        on_permanent_failure: Disposal::Drop,
        on_unmatched: Disposal::Drop,
        on_filtered: Disposal::DeadLetter,
        on_unreadable: Some(Disposal::DeadLetter),
        allow_unfenced: true,
    };
    assert_eq!(plan.routes[0].policy, policy);
}

#[test]
fn an_id_may_be_in_any_script() {
    for id in ["cafe\u{301}", "मुख्य", "工場-1", "_a.b:c"] {
        assert_eq!(
            expect(&BASE.replace("main", id), &[]).unwrap().routes[0].id,
            id
        );
    }
}

#[test]
fn a_default_wait_gives_way_to_a_configured_one() {
    for (backoff, wait_ms) in [("initial: 1m", 60_000), ("max: 5ms", 5)] {
        let plan = expect(
            &format!("{BASE}    policy: {{backoff: {{{backoff}}}}}"),
            &[],
        )
        .unwrap();
        let Backoff { initial, max, .. } = plan.routes[0].policy.backoff;
        assert_eq!([initial, max], [Duration::from_millis(wait_ms); 2]);
    }
}

#[test]
fn one_slip_draws_one_error() {
    for (right, wrong, phrase) in [
        (
            "receivers:",
            "recievers:",
            "f.yaml:3:1: unknown key `recievers`; did you mean `receivers`?",
        ),
        ("routes:", "route:", "did you mean `routes`?"),
        (
            "receiver_id",
            "reciever_id",
            ":11:5: route \"main\": unknown key",
        ),
        (
            "out, session_id",
            "out, sesion_id",
            "did you mean `session_id`?",
        ),
        ("options: {url", "optons: {url", "did you mean `options`?"),
        ("out, address", "out, adress", "did you mean `address`?"),
        ("rules: [", "rule: [", "did you mean `rules`?"),
        ("{url: u}", "{urll: u}", "did you mean `url`?"),
        ("{url: u}", "secret", "`options` is a single value"),
        (
            "{topic: a}",
            "{topic: a, options: {x: 1}}",
            "unknown key `x`",
        ),
        (
            "_id: events",
            "_id: event",
            ":11:18: route \"main\": there is no receiver \"event\"; did you mean \"events\"?",
        ),
        (
            "_id: events",
            "_id: ${PASSWORD}",
            "no receiver \"${PASSWORD}\"",
        ),
        ("_id: events", "_id: ${UNSET}", "UNSET is not set"),
        ("{id: events", "{id: '${UNSET}'", "UNSET is not set"),
        ("{id: events, ", "{", "receiver number 1: `id` is missing"),
        (
            "{id: out",
            "{id: \"o\\e[2J\"",
            "sender \"o\\u{1b}[2J\": `id` is",
        ),
        ("{id: archive", "{id: ../x", "letters, digits"),
        (
            "{id: archive",
            "{id: zzz",
            "no binding \"archive\"; add it under `bindings`, or name one of zzz",
        ),
        ("[archive]", "[archiv]", "did you mean \"archive\"?"),
        ("[archive]", "[archive, archive]", "listed twice"),
        ("[archive]", "[]", "`bindings` is empty"),
        ("[archive]", "archive", "must be a list"),
        ("out, address: 'a/{b}'", "nobody", "no sender \"nobody\""),
        ("'a/{b}'", "{b}", "put it in quotes"),
        (
            "transport: broker",
            "transport: brokr",
            "did you mean `broker`?",
        ),
        (
            "transport: broker",
            "transport: pipe",
            "pipe has no sessions",
        ),
        (
            "out, session_id: plant",
            "out",
            "neither `session_id` nor `transport`",
        ),
        (
            "out, session_id: plant",
            "out, transport: broker",
            "needs a session",
        ),
        (
            "out, session_id",
            "out, transport: pipe, session_id",
            "its session's is broker",
        ),
        (
            "session_id: plant, topics",
            "transport: pipe, topics",
            "pipe has no `topics`",
        ),
        (
            "senders:\n",
            "senders:\n  - {id: out, transport: pipe}\n",
            ":7:10: sender \"out\": the sender on line 6 has this id too",
        ),
        (
            "  - {id: out, session_id: plant}",
            "  - out",
            "must be a map",
        ),
        (
            "  - {id: out, session_id: plant}",
            "  id: out",
            "must be a list",
        ),
    ] {
        assert!(BASE.contains(right), "{right}");
        assert!(expect(&BASE.replacen(right, wrong, 1), &[phrase]).is_none());
    }
}

#[test]
fn one_wrong_setting_draws_one_error() {
    for (addition, phrase) in [
        (
            "    dispatch_mode: fan_out\n    delivery_mod: shared_outbox",
            "did you mean `delivery_mode`?",
        ),
        ("bridge: {shards: 257}", "from 1 to 256"),
        ("    max_in_flight: 1", "move it under `policy`"),
        (
            "    policy: {max_in_fligt: 1}",
            "did you mean `max_in_flight`?",
        ),
        ("    policy: {max_in_flight: 0}", "from 1 to"),
        ("    policy: {send_timeout: 30}", "a time with a unit"),
        ("    policy: {send_timeout: 0s}", "from 1ms to 365 days"),
        (
            "    policy: {backoff: {initial: 2s, max: 1s}}",
            "longer than",
        ),
        (
            "    policy: {backoff: {max: 2s, max_interval: 2s}}",
            "another name",
        ),
        ("    policy: {backoff: {jitter: nan}}", "from 0 to 1"),
        (
            "bridge: {shards: '${PASSWORD}'}",
            "`shards` is \"${PASSWORD}\"",
        ),
        ("bridge: {shards: '${UNSET}'}", "UNSET is not set"),
        ("bridge: {limits: {max_message_bytes: 2GiB}}", "a size from"),
        (
            "stores: {dlq: {type: memory}}",
            "acknowledge_volatile: true",
        ),
        (
            "stores: {dlq: {type: memory, acknowledge_volatile: true}}",
            "move it under `options`",
        ),
        (
            "stores: {dlq: {type: dynamodb, options: {table_name: t}}}",
            "remove this store",
        ),
        ("stores: {lease: {type: dynamodb}}", "type: postgres"),
        ("stores: {dlq: {type: etcd}}", "one of redb"),
        ("stores: {lease: {type: etcd}}", "no etcd client"),
        (
            "stores: {outbox: {options: {max_bytes: 1}}}",
            "unknown key `max_bytes`",
        ),
    ] {
        assert!(expect(&format!("{BASE}{addition}"), &[phrase]).is_none());
    }
    expect("", &[":1:1: `routes` is missing"]);
    expect("secret", &["must be a map"]);
}

#[test]
fn errors_of_every_stage_come_at_once_in_the_order_of_the_file() {
    let yaml = BASE
        .replace("{url: u}", "{}")
        .replace("a/{b}", "a/{b")
        .replace("_id: events", "_id: x");
    let yaml = format!("{yaml}    id: again\nbridge:\n  shards: 0\n  id: ${{UNSET}}\n");
    expect(
        &yaml,
        &[
            "yaml:2:", "yaml:8:", "yaml:11:", "yaml:14:", "yaml:16:", "yaml:17:",
        ],
    );
}

#[test]
fn unused_entries_are_checked_and_left_out() {
    let yaml = BASE
        .replace(
            "sessions:\n",
            "sessions:\n  - {id: idle, transport: broker, options: {url: v}}\n",
        )
        .replace(
            "receivers:\n",
            "receivers:\n  - {id: stdin, transport: pipe}\n",
        )
        .replace("receiver_id: events", "receiver_id: stdin")
        .replace(
            "senders:\n",
            "senders:\n  - {id: spare, session_id: plant}\n",
        )
        .replace(
            "bindings:\n",
            "bindings:\n  - {id: old, sender_id: spare, address: x}\n",
        );
    let unused = [
        "session \"idle\": no route",
        "receiver \"events\": no route",
        "sender \"spare\": no route",
        "binding \"old\": no route",
    ];
    let links = expect(&yaml, &unused).unwrap().links;
    let outline: Vec<_> = links
        .iter()
        .map(|link| (&*link.name, link.receivers.len(), link.senders.len()))
        .collect();
    assert_eq!(outline, [("pipe", 1, 0), ("plant (Ephemeral)", 0, 1)]);

    expect(
        &yaml.replace("{url: v}", "{}"),
        &["`options.url` is missing"],
    );
    expect(&yaml.replace("address: x", "address: ''"), &["it is empty"]);
}

#[test]
fn routes_are_coupled_only_by_a_held_target_that_they_do_not_share() {
    let yaml =
        BASE.replace(
            "receivers:\n",
            "receivers:\n  - {id: alarms, session_id: plant}\n",
        )
        .replace("senders:\n", "senders:\n  - {id: far, transport: pipe}\n")
        .replace(
            "bindings:\n",
            "bindings:\n  - {id: pager, sender_id: far, address: x}\n",
        ) + "  - {id: page, receiver_id: alarms, bindings: [pager], delivery_mode: direct_hold}";
    expect(
        &yaml,
        &[
            "warning: route \"main\": it stops whenever pipe is down, as route \"page\" then holds up plant",
        ],
    );
    expect(
        &yaml.replace("[pager], delivery_mode: direct_hold", "[pager]"),
        &[],
    );
    expect(
        &yaml
            .replace(
                "[archive]",
                "[archive, pager]\n    delivery_mode: direct_hold",
            )
            .replace(
                "rules: [",
                "rules: [{binding_id: pager, headers: {page: null}}, ",
            ),
        &[],
    );
    expect(
        &yaml.replace("alarms, session_id: plant", "alarms, transport: pipe"),
        &[],
    );
}

#[test]
fn a_flood_of_errors_is_cut_short() {
    let entry = |number| format!("  - {{id: b{number}, sender_id: s{number}}}\n");
    let entries: String = (0..3000).map(entry).collect();
    let messages = messages(&load_text(
        &BASE.replace("bindings:\n", &format!("bindings:\n{entries}")),
    ));
    assert_eq!(messages.len(), 1001);
    assert!(
        messages[0].contains("only 1000 problems"),
        "{}",
        messages[0]
    );
}
