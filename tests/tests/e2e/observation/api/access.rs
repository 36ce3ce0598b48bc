//! What guards the admin server.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use shardbridge_tests::http::{Admin, Client, Request};
use shardbridge_tests::{Authority, Config, Router, free_port, wait_for, wait_until};

use super::{assert_refused, plain, start};

const KEY_FILE: &str = "shardbridge-data/admin_api_key";
const STATUS: &str = "/api/v1/admin/status";
const LIVE: &str = "/api/v1/monitor/live";

#[test]
fn it_is_off_unless_configured() {
    let mut router = Router::new(crate::stdio::stdio_to_stdio("out")).started();
    assert!(!router.process().log().contains("listening on"));
    assert!(!router.directory().join(KEY_FILE).exists());
}

#[test]
fn a_generated_key_is_private_and_needed_and_outlasts_a_restart() {
    let (mut router, admin) = start(&plain().set("bridge.log_level", "trace"));
    let file = router.directory().join(KEY_FILE);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(admin.key.len(), 32);

    let with = |name, value: &str| {
        admin
            .client
            .send(&Request::get(STATUS).with_header(name, value))
    };
    for wrong in ["", &admin.key[1..]] {
        let response = with("X-API-Key", wrong);
        assert_refused(&response, 401, "API key");
        assert_eq!(response.header("www-authenticate"), Some("Bearer"));
    }
    assert_eq!(
        with("Authorization", &format!("Bearer {}", admin.key)).status,
        200
    );
    for path in ["/api/v1/%61dmin/status", "/api/v1/admin/unknown"] {
        assert_refused(&admin.client.send(&Request::get(path)), 401, "API key");
    }

    router.stop();
    assert!(!router.process().log().contains(&admin.key));
    router.start();
    assert_eq!(admin.get("status").status, 200);
}

#[test]
fn a_configured_address_and_key_are_served_with_tls_only() {
    let (port, authority) = (free_port(), Authority::create("authority"));
    let identity = authority.issue("127.0.0.1");
    let config = plain()
        .set("http.admin_addr", format!("127.0.0.1:{port}"))
        .set("http.admin_api_key", "s3cret")
        .set("http.tls_cert_file", identity.cert_file.to_str())
        .set("http.tls_key_file", identity.key_file.to_str());
    let router = Router::new(config).started();

    let admin = Admin {
        client: Client::with_tls(port, &authority),
        key: "s3cret".into(),
    };
    assert_eq!(admin.json("status")["readiness"], "ready");
    assert!(Client::new(port).try_send(&Request::get(LIVE)).is_err());
    assert!(!router.directory().join(KEY_FILE).exists());
}

#[test]
fn a_taken_port_or_a_missing_certificate_fails_the_start() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let no_files =
        json!({"admin_addr": "127.0.0.1:0", "tls_cert_file": "no.pem", "tls_key_file": "no.key"});
    for (http, phrase) in [
        (json!({"admin_addr": address}), "choose another `--admin`"),
        (no_files, "cannot read `http.tls_cert_file`"),
    ] {
        let router = Router::new(crate::stdio::stdio_to_stdio("out").set("http", http));
        let run = router.execute(&["run"]);
        assert!(
            run.code == Some(1) && run.stderr.contains(phrase),
            "{run:?}"
        );
    }
}

#[test]
fn foreign_hosts_and_origins_are_refused_despite_the_key() {
    let (_router, admin) = start(&plain().set("http.admin_hosts", json!(["Router.example"])));
    let send = |host, origin: Option<&str>| {
        let mut request = admin.request("GET", "status", "").with_header("Host", host);
        request
            .headers
            .extend(origin.map(|origin| ("Origin".into(), origin.into())));
        admin.client.send(&request)
    };
    for (host, origin) in [
        ("localhost:9090", Some("http://localhost:9090")),
        ("[::1]:9090", None),
        ("[::1]", None),
        ("router.example:8443", Some("https://router.example:8443")),
        ("127.0.0.1:9090", Some("https://router.example")),
    ] {
        let response = send(host, origin);
        assert_eq!(response.status, 200, "{host} {origin:?}");
        assert_eq!(response.header("access-control-allow-origin"), None);
    }
    for host in [
        "other.example",
        "localhost.other.example",
        "127.0.0.1.other.example:80",
        "a.router.example",
        "",
    ] {
        assert_refused(&send(host, None), 403, "Host");
    }
    for origin in [
        "http://other.example",
        "null",
        "http://localhost:1",
        "https://router.example:1",
        "",
    ] {
        assert_refused(&send("localhost:9090", Some(origin)), 403, "origin");
    }
    // Probes and scrapers come by any name.
    let probe = Request::get(LIVE).with_header("Host", "other.example");
    assert_eq!(admin.client.send(&probe).status, 200);
}

#[test]
fn bodies_are_bounded_in_size_and_time() {
    let (_router, admin) = start(&plain().set("http.read_timeout", "2s"));
    let announcing = |method, path, bytes: usize| {
        let request = admin.request(method, path, "");
        admin
            .client
            .send(&request.with_header("Content-Length", &bytes.to_string()))
    };
    assert_refused(
        &announcing("POST", "bridges", (1 << 20) + 1),
        413,
        "1048576 bytes",
    );
    assert_refused(
        &announcing("POST", "routes/main/explain", 33 << 20),
        413,
        "33554432 bytes",
    );
    assert_refused(
        &announcing("GET", "/api/v1/monitor/ready", 1),
        413,
        "0 bytes",
    );
    assert_refused(&announcing("POST", "bridges", 1), 408, "read_timeout");

    let chunks = format!("100001\r\n{}\r\n0\r\n\r\n", " ".repeat(0x10_0001));
    let unannounced = admin
        .request("POST", "bridges", chunks)
        .with_header("Transfer-Encoding", "chunked");
    assert_refused(&admin.client.send(&unannounced), 413, "1048576 bytes");
}

#[test]
fn connections_are_bounded() {
    let (_router, admin) = start(&plain().set("http.max_connections", 1));
    let mut held = admin.client.connect();
    assert_eq!(held.send(&Request::get(LIVE)).unwrap().status, 200);
    assert_refused(&admin.get("status"), 503, "max_connections");
    drop(held);
    wait_until("a free connection", || admin.get("status").status == 200);
}

#[test]
fn no_answer_holds_a_secret() {
    let closed = free_port();
    let url = format!("mqtt://127.0.0.1:{closed}");
    let webhook = json!({"mode": "webhook", "url": format!("http://127.0.0.1:{closed}/hook?token=s3cret"), "api_key": "s3cret"});
    let config = Config::mqtt_to_mqtt(&url, &url)
        .remove("sessions.target")
        .session("source", "username", "router")
        .session("source", "password", "s3cret")
        .set(
            "senders",
            json!([{"id": "out", "transport": "http", "options": webhook}]),
        );
    let mut router = Router::new(&config).with_admin();
    router.spawn();
    let admin = router.admin();
    let status = wait_for("a cause", || {
        Some(admin.get("status")).filter(|status| status.text().contains("refused"))
    });

    router.write_config(
        config
            .session("source", "password", json!(["s3cret"]))
            .set("http.admin_api_key", "s3cret\u{e9}"),
    );
    let reload = admin.post("reload", "");
    assert_refused(&reload, 409, "password");
    for response in [
        status,
        reload,
        admin.get("topology"),
        admin.get("/api/v1/monitor/ready"),
        admin.post("routes/main/explain", json!({"source": "in/a"})),
    ] {
        let text = response.text();
        assert!(
            !text.contains("s3cret") && !text.contains(&admin.key),
            "{text}"
        );
    }
}
