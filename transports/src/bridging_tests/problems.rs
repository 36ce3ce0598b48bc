//! What `check` says of bridges.

use super::{MIXED, load, on_amqp10, plan};

const SOUND: &str = "[topic:T]\nqueue=Q";

/// Expects one diagnostic, which starts with `place` and holds `words`.
#[track_caller]
fn assert_says(yaml: &str, file: &str, place: &str, words: &str) {
    let loaded = load(yaml, file);
    let said: Vec<_> = loaded.diagnostics.iter().map(ToString::to_string).collect();
    assert!(
        matches!(&said[..], [only] if only.starts_with(place) && only.contains(words)),
        "expected {place} {words}, found {said:#?}"
    );
    assert_eq!(loaded.plan.is_some(), said[0].contains(": warning: "));
}

#[test]
fn a_bad_bridge_is_reported_once_with_its_file_and_line() {
    for (file, words) in [
        ("[topic:T]\nqueue=A\nqeue=B", "is no target"),
        (
            "[topic:T]\nqueue=A\nqueue=B selector=\"a >\"",
            "of the selector",
        ),
        ("[topic:T]\nqueue=A\ntopic=a/b", "part the elements by dots"),
        ("\n[topic:a+]\nqueue=A", "the source topic:a+"),
        ("[topic:T]\nqueue=A\nqueue=a$b", "up to 80 letters"),
        ("\n[queue:A]\ntopic=T", "add `consume=true`"),
        (
            "[queue:A]\ntopic=T consume=true\ntopic=U",
            "add `consume=true`",
        ),
        (
            "\n[queue:A.*]\ntopic=T consume=true",
            "cannot receive from a pattern",
        ),
        (
            "[topic:T]\nqueue=A.B\nqueue=A-B",
            "queue:A-B and queue:A.B both have the address \"A-B\"",
        ),
        (
            "\n[queue:A.B]\nqueue=A-B consume=true",
            "both have the address",
        ),
        (
            "\n[topic:T]\nqueue=A\n[queue:A]\ntopic=U consume=true",
            "warning: line 5 consumes queue:A",
        ),
    ] {
        assert_says(MIXED, file, "etc/bridges.conf:3:1: ", words);
    }
    let only_topics = MIXED.replace(", queues: {transport: sqs}", "");
    assert_says(
        &only_topics,
        SOUND,
        "etc/bridges.conf:2:1: ",
        "add `bridges.queues`",
    );
}

#[test]
fn amqp10_refuses_a_source_of_which_no_copy_can_be_had() {
    let (queues, topics) = (on_amqp10("queues", ""), on_amqp10("topics", ""));
    let exchange = on_amqp10("topics", "address: '/exchanges/amq.topic/{name}'");
    for (yaml, file, words) in [
        (
            &queues,
            "[queue:A]\nqueue=B",
            "add `consume=true` if that is meant, or have the broker copy",
        ),
        (
            &queues,
            "[queue:A.*]\nqueue=B consume=true",
            "has no wildcards",
        ),
        (
            &topics,
            "[topic:A.>]\ntopic=B",
            "`bridges.topics.copy_address`",
        ),
        (
            &exchange,
            "[topic:A]\ntopic=B consume=true",
            "receive only from queues",
        ),
    ] {
        assert_says(yaml, file, "etc/bridges.conf:2:1: the source ", words);
    }
}

#[test]
fn a_bad_section_is_reported_once_in_the_config() {
    let sqs = |options: &str| MIXED.replace("sqs}", &format!("sqs, options: {{{options}}}}}"));
    let two_sources = "[queue:A]\nqueue=C consume=true\n[queue:B]\nqueue=C consume=true";
    for (yaml, file, words) in [
        (
            "\nbridges: {file: bridges.conf}".into(),
            "",
            "neither `topics` nor `queues`",
        ),
        (
            MIXED.replace("session_id: m", "session_id: x"),
            SOUND,
            "there is no session",
        ),
        (
            MIXED.replace("session_id: m", "sesion_id: m"),
            SOUND,
            "`session_id`",
        ),
        (
            MIXED.replace("session_id: m", "transport: sqs"),
            SOUND,
            "SQS has no topics",
        ),
        (
            MIXED.replace("transport: sqs", "session_id: m"),
            SOUND,
            "MQTT has no queues",
        ),
        (
            MIXED.replace("sqs", "stdio"),
            SOUND,
            "stdio cannot hold the queues",
        ),
        (
            MIXED.replace("{topics", "{file: locked.conf, topics"),
            "",
            "cannot read etc/locked.conf",
        ),
        (
            MIXED.replace("{topics", "{file: new.conf, topics"),
            "",
            "warning: bridges: etc/new.conf does not exist",
        ),
        (sqs("queue_name: all"), SOUND, "remove `queue_name`"),
        (sqs("regoin: x"), two_sources, "did you mean `region`"),
        (
            sqs("region: a b"),
            two_sources,
            "bridges.queues: `region` is",
        ),
        (
            on_amqp10("queues", "address: /queues/x"),
            two_sources,
            "must hold `{name}`",
        ),
        (
            on_amqp10("queues", "copy_address: '{name}{id}'"),
            two_sources,
            "no other placeholder",
        ),
        (
            on_amqp10("queues", "copy_address: '{name}'"),
            two_sources,
            "holds no copies",
        ),
        (
            on_amqp10("queues", "options: {sender: {address: x}}"),
            two_sources,
            "choose `options.sender.address`",
        ),
    ] {
        assert_says(&yaml, file, "etc/f.yaml:4:", words);
    }
}

const ROUTE: &str = "
receivers: [{id: in, session_id: m, topics: [{topic: x}]}]
senders: [{id: out, transport: sqs}]
bindings: [{id: b, sender_id: out, address: q}]
routes: [{id: r, delivery_mode: direct_hold, receiver_id: in, bindings: [b]}]";

#[test]
fn a_route_that_holds_up_the_bridges_session_draws_a_warning() {
    let yaml = [MIXED, ROUTE].concat();
    let words = "bridges: they stop whenever sender \"out\" is down, as route \"r\" then holds up session \"m\", \
                 which both read from; give the bridges a session of their own";
    assert_says(&yaml, SOUND, "etc/f.yaml:4:", words);
    let parted = yaml.replace("direct_hold", "auto");
    assert_eq!(plan(&parted, SOUND).routes.len(), 2);
    assert_says(
        &parted.replace("id: r,", "id: 'bridges:topics',"),
        SOUND,
        "etc/f.yaml:8:",
        "choose another",
    );
}

#[test]
fn an_unfenced_topic_source_is_a_warning_and_in_a_cluster_an_error() {
    let unfenced = MIXED.replace(
        "*mqtt",
        "{id: m, transport: mqtt, options: {session: {broker_url: 'tcp://127.0.0.1', client_id: c}}}",
    );
    let words = "bridges: every replica would bridge its own copy of each message; give session \"m\" \
                 `session_mode: exclusive`, or set `bridges.policy: {allow_unfenced: true}`";
    assert_says(&unfenced, SOUND, "etc/f.yaml:4:10: warning: ", words);
    plan(
        &unfenced.replace("{topics", "{policy: {allow_unfenced: true}, topics"),
        SOUND,
    );
    plan(&unfenced, "[queue:A]\ntopic=T consume=true");
    if crate::ETCD.is_some() {
        let etcd =
            "\nstores: {lease: {type: etcd, options: {endpoints: ['http://127.0.0.1:2379']}}}";
        assert_says(&(unfenced + etcd), SOUND, "etc/f.yaml:4:10: bridges", words);
        let two_sources = "[queue:A]\ntopic=T consume=true\n[queue:B]\ntopic=T consume=true";
        assert_says(
            &[MIXED, etcd].concat(),
            two_sources,
            "etc/f.yaml:4:",
            "`bridges.queues` receives on every replica",
        );
    }
}

#[test]
fn the_configs_tests_name_bridges_and_are_quiet_while_the_file_has_errors() {
    let case = "\ntests: [{name: t, route: 'bridges:topics', message: {source: T}, expect: {deliveries: ['topic:T->queue:Q']}}]";
    let yaml = [MIXED, case].concat();
    assert_eq!(plan(&yaml, SOUND).cases.len(), 1);
    assert_says(
        &yaml,
        "[topic:T]\nqueue",
        "etc/bridges.conf:2:1",
        "is no target",
    );
}
