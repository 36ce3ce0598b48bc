//! TLS, against a rustls server in memory.

use std::io::{Read, Write};

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection};
use shardbridge_core::message::Envelope;
use shardbridge_core::ports::Outcome;

use super::rig::{CONFIG, Config, Rig, publish};

/// A link that dials `host`, and a server whose certificate is for `one`.
fn pair(host: &str) -> (Rig, ServerConnection) {
    let identity = rcgen::generate_simple_self_signed(["one".into()]).unwrap();
    let key = PrivateKeyDer::try_from(identity.signing_key.serialize_der()).unwrap();
    let server = ServerConfig::builder_with_provider(crate::net::certificate::provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key)
        .unwrap();
    let mut server = ServerConnection::new(server.into()).unwrap();
    server.set_buffer_limit(None);
    let config = Config {
        login: &format!("broker_url: ssl://{host}, client_id: c"),
        session: &format!("tls: {{ca_cert_pem: {:?}}}", identity.cert.pem()),
        sender: "qos: 0",
        ..CONFIG
    };
    (config.open(), server)
}

/// Moves records both ways until they stop, and returns what the server read.
fn exchange(rig: &mut Rig, server: &mut ServerConnection) -> Vec<u8> {
    let mut plaintext = Vec::new();
    loop {
        while server.wants_write() {
            server.write_tls(&mut rig.machine.to_link).unwrap();
        }
        rig.run();
        let bytes = rig.bytes();
        let mut records = &bytes[..];
        if records.is_empty() || !rig.machine.is_open {
            return plaintext;
        }
        while !records.is_empty() {
            server.read_tls(&mut records).unwrap();
            server.process_new_packets().unwrap();
            // It ends with WouldBlock, having appended what there was.
            let _ = server.reader().read_to_end(&mut plaintext);
        }
    }
}

#[test]
fn large_messages_pass_both_ways_through_a_socket_that_blocks() {
    let (mut rig, mut server) = pair("one");
    assert!(exchange(&mut rig, &mut server).ends_with(b"\0\x01c"));
    assert_eq!(rig.machine.dialed, ["one:8883"]);
    let payload: Vec<_> = (0..700_000u32).map(|index| (index % 251) as u8).collect();
    let packets = [
        &b"\x20\x03\0\0\0"[..],
        &publish("in/a", 0, 0, &payload, None),
    ]
    .concat();
    server.writer().write_all(&packets).unwrap();
    exchange(&mut rig, &mut server);
    assert!(rig.arrivals[0].envelope.payload() == payload);

    rig.offer(0, &Envelope::new(payload.clone()));
    rig.machine.write_credit = Some(690_000);
    let mut received = exchange(&mut rig, &mut server);
    assert_eq!(rig.take_outcomes(), []);
    rig.machine.write_credit = None;
    received.extend(exchange(&mut rig, &mut server));
    assert_eq!(rig.take_outcomes(), [(0, Outcome::Accepted)]);
    assert!(received == publish("out", 0, 0, &payload, None));
}

#[test]
fn a_server_with_another_name_learns_nothing() {
    let (mut rig, mut server) = pair("two");
    assert_eq!(exchange(&mut rig, &mut server), b"");
    assert!(
        rig.cause().contains("not valid for name"),
        "{}",
        rig.cause()
    );
}
