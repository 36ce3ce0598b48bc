//! Options, and the links that they plan.

use rumqttc::v5::mqttbytes::v5::Packet;
use shardbridge_core::ports::LinkSetup;
use shardbridge_core::syntax::Severity::{Error, Notice, Warning};

use super::rig::{CONFIG, Config, Rig, setup};

#[test]
fn each_mistake_draws_one_message_that_names_the_fix_and_no_secret() {
    let login = |login| Config { login, ..CONFIG };
    let session = |session| Config { session, ..CONFIG };
    let sender = |sender| Config { sender, ..CONFIG };
    let topics = |receivers| Config {
        receivers,
        ..CONFIG
    };
    let secure = |session| Config {
        login: "broker_url: ssl://one, client_id: c",
        session,
        ..CONFIG
    };
    assert_eq!(CONFIG.load().diagnostics, []);
    for (config, severity, words) in [
        (
            login("client_id: c"),
            Error,
            "`broker_url: tcp://localhost:1883`",
        ),
        (
            login("broker_url: tcp://one"),
            Error,
            "`client_id` is missing",
        ),
        (
            login("client_id: c, broker_url: 'ws://u:secret@'"),
            Error,
            "ws://host:8080/mqtt",
        ),
        (
            login("client_id: c, broker_url: 'tcp://u:secret@one:99999'"),
            Error,
            "invalid port",
        ),
        (
            login("client_id: c, broker_urls: [one, two]"),
            Notice,
            "share their sessions",
        ),
        (session("keep_alive: 1d"), Error, "at most 65535 seconds"),
        (
            session("clean_start: true"),
            Error,
            "`session_mode: ephemeral`",
        ),
        (session("will: {topic: a/#}"), Error, "wildcards"),
        (session("tls: {ca_cert_file: ca.pem}"), Error, "`ssl://`"),
        (
            session("client_id_suffix: hostname"),
            Error,
            "`assert_stable_client_identity: true`",
        ),
        (
            session("client_id_suffix: nonce"),
            Error,
            "`session_mode: ephemeral`",
        ),
        (
            session("protocol_version: v3.1.1"),
            Warning,
            "carries no headers",
        ),
        (session("unmatched_grace: 30s"), Notice, "ignored"),
        (
            secure("tls: {ca_cert_file: absent.pem}"),
            Error,
            "cannot read",
        ),
        (
            secure("tls: {ca_cert_pem: secret}"),
            Error,
            "PEM certificates",
        ),
        (
            secure("tls: {ca_cert_file: '-----BEGIN secret'}"),
            Error,
            "`ca_cert_pem`",
        ),
        (sender("qos: 3"), Error, "from 0 to 2"),
        (sender("qos: 0"), Warning, "can be lost"),
        (sender("default_topic: a/+"), Error, "wildcards"),
        (topics(&[""]), Error, "needs `topics`"),
        (topics(&["{topic: in/#/a}"]), Error, "last level"),
        (topics(&["{topic: in, qos: 0}"]), Warning, "can be lost"),
        (
            Config {
                entry: "session_mode: ephemeral",
                ..CONFIG
            },
            Warning,
            "`session_mode: persistent`",
        ),
        (
            Config {
                entry: "connections: per_shard",
                ..session("no_local: true")
            },
            Error,
            "`connections: single`",
        ),
    ] {
        let diagnostics = config.load().diagnostics;
        let [diagnostic] = &diagnostics[..] else {
            panic!("{words}: {diagnostics:#?}")
        };
        assert_eq!(diagnostic.severity, severity, "{diagnostic}");
        assert!(
            diagnostic.message.contains(words) && !diagnostic.message.contains("secret"),
            "{diagnostic}"
        );
    }
}

#[test]
fn connect_carries_the_options() {
    let mut rig = Config {
        login: "broker_url: 'mqtt://user:p%40ss@[::1]', client_id: router",
        session: "keep_alive: 500ms, receive_maximum: 10, will: {topic: gone, payload: bye, qos: 2, retain: true}",
        ..CONFIG
    }
    .open();
    rig.run();
    let [Packet::Connect(connect, Some(will), Some(login))] = &rig.packets()[..] else {
        panic!()
    };
    assert_eq!(rig.machine.dialed, ["::1:1883"]);
    assert_eq!(
        (&*connect.client_id, connect.keep_alive, connect.clean_start),
        ("router", 1, false)
    );
    let properties = connect.properties.as_ref().unwrap();
    assert_eq!(properties.session_expiry_interval, Some(604_800));
    assert_eq!(
        (properties.receive_maximum, properties.max_packet_size),
        (Some(10), None)
    );
    assert_eq!(
        (
            &will.topic[..],
            &will.message[..],
            will.qos as u8,
            will.retain
        ),
        (&b"gone"[..], &b"bye"[..], 2, true)
    );
    assert_eq!((&*login.username, &*login.password), ("user", "p@ss"));
}

#[test]
fn a_per_shard_session_receives_on_one_connection_and_sends_on_others() {
    let links = Config {
        entry: "connections: per_shard",
        session: "will: {topic: gone}",
        ..CONFIG
    }
    .links();
    let shapes = links
        .iter()
        .map(|link| (link.per_shard, link.receivers.len(), link.senders.len()));
    assert!(shapes.eq([(false, 1, 0), (true, 0, 1)]));
    for (link, expected) in links
        .into_iter()
        .zip([("router", false, true), ("router-s3", true, false)])
    {
        let mut rig = Rig::new(
            link,
            LinkSetup {
                shard: 3,
                shard_count: 1,
                ..setup()
            },
        );
        rig.run();
        let [Packet::Connect(connect, will, _)] = &rig.packets()[..] else {
            panic!()
        };
        assert_eq!(
            (&*connect.client_id, connect.clean_start, will.is_some()),
            expected
        );
    }
}
