//! Certificates as `openssl` makes them, through the TLS that every transport shares.

use std::path::PathBuf;
use std::process::Command;

use serde_json::json;
use shardbridge_tests::mqtt::{Message, Mosquitto};
use shardbridge_tests::{Config, Identity, Process, Router, Scratch};

const NAMED: &str = "subjectAltName=DNS:localhost";
const NO_AUTHORITY: &str = "basicConstraints=CA:FALSE";

struct Office(Scratch);

impl Office {
    fn open() -> Self {
        let office = Self(Scratch::create());
        office.self_signed("ca", "authority");
        office
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn openssl(&self, arguments: &str) {
        let mut command = Command::new("openssl");
        command
            .args(arguments.split(' '))
            .current_dir(self.0.path());
        let finished = Process::spawn("openssl", &mut command).finish();
        assert_eq!(finished.code, Some(0), "{finished:?}");
    }

    fn request(&self, name: &str, common_name: &str, rest: &str) -> Identity {
        let key = format!("-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key");
        self.openssl(&format!("req {key} -subj /CN={common_name} {rest}"));
        Identity {
            cert_file: self.file(&format!("{name}.pem")),
            key_file: self.file(&format!("{name}.key")),
        }
    }

    fn self_signed(&self, name: &str, common_name: &str) -> Identity {
        self.request(name, common_name, &format!("-x509 -out {name}.pem"))
    }

    /// Without `extensions` it is X.509 version 1, up to OpenSSL 3.1.
    fn issue(
        &self,
        name: &str,
        common_name: &str,
        issuer: &str,
        days: i32,
        extensions: &str,
    ) -> Identity {
        let identity = self.request(name, common_name, "-out request");
        self.0.write("extensions", extensions);
        let more = if extensions.is_empty() {
            ""
        } else {
            " -extfile extensions"
        };
        self.openssl(&format!("x509 -req -in request -CA {issuer}.pem -CAkey {issuer}.key -days {days} -out {name}.pem{more}"));
        identity
    }
}

fn router_of(broker: &Mosquitto, tls: serde_json::Value) -> Router {
    let secure = format!("ssl://localhost:{}", broker.guarded_port());
    let mut router =
        Router::new(Config::mqtt_to_mqtt(&broker.url(), &secure).session("target", "tls", tls));
    router.start();
    router
}

#[track_caller]
fn assert_delivers(broker: &Mosquitto) {
    let client = broker.client().subscribed_to("out/#");
    client.publish(Message::new("in/a", "x"));
    assert_eq!(client.wait_for_messages(1)[0].text(), "x");
}

#[test]
fn what_openssl_accepts_with_the_same_authority_is_accepted() {
    let office = Office::open();
    for (server, trusted) in [
        (office.issue("v1", "localhost", "ca", 1, ""), "ca.pem"),
        (
            office.issue("common", "localhost", "ca", 1, NO_AUTHORITY),
            "ca.pem",
        ),
        (office.self_signed("own", "localhost"), "own.pem"),
    ] {
        let broker = Mosquitto::setup().tls(&server, None).start();
        let _router = router_of(&broker, json!({"ca_cert_file": office.file(trusted)}));
        assert_delivers(&broker);
    }
}

#[test]
fn a_wrong_name_another_authority_and_an_expired_certificate_are_refused_with_their_cause() {
    let office = Office::open();
    office.self_signed("namesake", "authority");
    office.issue("leaf", "leaf", "ca", 1, NO_AUTHORITY);
    let under_leaf = office.issue("under", "localhost", "leaf", 1, "");
    let chain = ["under.pem", "leaf.pem"].map(|name| std::fs::read(office.file(name)).unwrap());
    office.0.write("under.pem", chain.concat());
    for (server, cause) in [
        (
            office.issue("a", "elsewhere", "ca", 1, ""),
            "not valid for name",
        ),
        (
            office.issue("b", "localhost", "ca", 1, "subjectAltName=DNS:elsewhere"),
            "not valid for name",
        ),
        (
            office.issue("c", "localhost", "namesake", 1, ""),
            "no trusted authority",
        ),
        (office.self_signed("d", "localhost"), "no trusted authority"),
        (under_leaf, "no trusted authority"),
        (office.issue("e", "localhost", "ca", -1, ""), "expired"),
        (
            office.issue("f", "localhost", "ca", 1, "extendedKeyUsage=clientAuth"),
            "not meant for a server",
        ),
    ] {
        let broker = Mosquitto::setup().tls(&server, None).start();
        let mut router = router_of(&broker, json!({"ca_cert_file": office.file("ca.pem")}));
        router.process().wait_for_log(cause);
    }
}

#[test]
fn renewed_files_are_used_at_the_next_connect() {
    let office = Office::open();
    let issue = || {
        (
            office.issue("server", "localhost", "ca", 1, NAMED),
            office.issue("client", "router", "ca", 1, ""),
        )
    };
    let ((server, client), authority) = (issue(), office.file("ca.pem"));
    let mut broker = Mosquitto::setup().tls(&server, Some(&authority)).start();
    let tls = json!({"ca_cert_file": authority, "cert_file": client.cert_file, "key_file": client.key_file});
    let mut router = router_of(&broker, tls);
    assert_delivers(&broker);

    office.self_signed("ca", "successor");
    issue();
    broker.restart();

    shardbridge_tests::wait_until("both sessions to be back", || {
        router.process().log().matches(": connected to").count() >= 4
    });
    shardbridge_tests::wait_until("a message", || {
        let client = broker.client().subscribed_to("out/#");
        client.publish_all((0..5).map(|_| Message::new("in/a", "x")));
        !client.received().is_empty()
    });
}

#[test]
fn the_name_to_verify_can_differ_from_the_host() {
    let office = Office::open();
    let server = office.issue("server", "x", "ca", 1, "subjectAltName=DNS:broker.example");
    let broker = Mosquitto::setup().tls(&server, None).start();
    let _router = router_of(
        &broker,
        json!({"ca_cert_file": office.file("ca.pem"), "server_name": "broker.example"}),
    );
    assert_delivers(&broker);
}
