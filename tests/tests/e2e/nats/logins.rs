//! TLS, passwords, permissions and credentials files. The contract has tokens.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use nkeys::KeyPair;
use serde_json::{Value, json};
use shardbridge_tests::nats::{Client, Nats};
use shardbridge_tests::{Authority, Config, Router, Scratch};

use super::{receiver, to_nats};
use crate::kafka::send;
use crate::rig::assert_reason;

/// Sends a line through core NATS, and expects it back.
#[track_caller]
fn assert_round_trip(url: &str, login: impl Fn(Config) -> Config) {
    let config = to_nats(url, "there").sender("jetstream", false);
    let mut back = receiver("there", json!({"jetstream": false}));
    (back["id"], back["session_id"]) = ("back".into(), "target".into());
    let config = config
        .set("receivers.back", back)
        .set("senders.shown.transport", "stdio")
        .set("bindings.shown.sender_id", "shown")
        .set(
            "routes.back",
            json!({"id": "back", "receiver_id": "back", "bindings": ["shown"]}),
        );
    let mut router = Router::new(login(config)).started();

    router.process().write_stdin("{\"payload\": \"around\"}\n");

    shardbridge_tests::wait_until("it is back", || {
        router.process().stdout().contains("around")
    });
}

#[test]
fn mutual_tls_and_a_password_in_the_url() {
    let authority = Authority::create("test");
    let (own, ours) = (authority.issue("127.0.0.1"), authority.issue("router"));
    let server = Nats::with_config(&format!(
        "authorization {{user: ann, password: 'p@ss'}}\ntls {{cert_file: {:?}, key_file: {:?}, ca_file: {:?}, verify: true}}",
        own.cert_file, own.key_file, authority.cert_file
    ));
    let tls = json!({"ca_cert_file": authority.cert_file, "cert_file": ours.cert_file, "key_file": ours.key_file});

    let url = format!("tls://ann:p%40ss@127.0.0.1:{}", server.port());
    assert_round_trip(&url, |config| config.session("target", "tls", tls.clone()));
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, claims: Value) -> String {
    let encode = |part: Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string());
    let body = json!({"iss": issuer.public_key(), "sub": subject.public_key(), "iat": 1_700_000_000, "nats": claims});
    let signed = format!(
        "{}.{}",
        encode(json!({"typ": "JWT", "alg": "ed25519-nkey"})),
        encode(body)
    );
    format!(
        "{signed}.{}",
        BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap())
    )
}

#[test]
fn a_credentials_file_as_windows_saves_it_too() {
    let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
    let [account, system] = [(); 2].map(|()| KeyPair::new_account());
    let limits = json!({"subs": -1, "data": -1, "payload": -1, "conn": -1, "wildcards": true});
    let preload = [&account, &system].map(|it| {
        format!(
            "{}: {:?}",
            it.public_key(),
            jwt(
                &operator,
                it,
                json!({"type": "account", "version": 2, "limits": limits})
            )
        )
    });
    let server = Nats::with_config(&format!(
        "operator: {:?}\nsystem_account: {}\nresolver: MEMORY\nresolver_preload: {{{}}}",
        jwt(
            &operator,
            &operator,
            json!({"type": "operator", "version": 2})
        ),
        system.public_key(),
        preload.join(", ")
    ));
    let token = jwt(
        &account,
        &user,
        json!({"type": "user", "version": 2, "subs": -1, "data": -1, "payload": -1}),
    );
    let block = |name, text| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n\n");
    let (scratch, text) = (
        Scratch::create(),
        block("NATS USER JWT", token) + &block("USER NKEY SEED", user.seed().unwrap()),
    );

    for text in [format!("\u{feff}{}", text.replace('\n', "\r\n")), text] {
        let file = scratch.write("user.creds", text);
        assert_round_trip(&server.url(), |config| {
            config.session("target", "credentials", json!(file))
        });
    }
}

#[test]
fn a_denied_subject_fails_only_its_own_messages() {
    let server = Nats::with_config(
        "authorization {users: [{user: ann, password: p, permissions: {publish: {deny: 'out.no'}}}]}",
    );
    let client = Client::connect(server.port(), r#""user":"ann","pass":"p","#).unwrap();
    client.add_stream("out", json!({}));
    let config = to_nats(&server.url(), "out.{place}")
        .session("target", "username", "ann")
        .session("target", "password", "p");
    let line = |number| json!({"headers": {"place": if number == 3 { "no" } else { "yes" }}});

    let router = send(config.policy("max_replay_attempts", 2), (0..50).map(line));

    assert_eq!(client.length("out"), 49);
    assert_reason(
        &router.wait_for_dead_letters(1)[0],
        "refused",
        "permissions",
    );
}
