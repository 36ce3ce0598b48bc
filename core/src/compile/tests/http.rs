//! The `http` and `telemetry` sections.

use super::*;

#[test]
fn the_listeners_are_kept_off_each_others_ports() {
    let port = |http: &str, phrases: &[&str]| {
        let plan = expect(&format!("{BASE}http: {{{http}}}"), phrases)?;
        Some(plan.settings.http.listen_addr.port())
    };
    assert_eq!(port("admin_addr: ':8080'", &["127.0.0.1:8082"]), Some(8082));
    assert_eq!(port("admin_addr: '127.0.0.1:8080'", &[]), Some(8080));
    assert_eq!(
        port(
            "admin_addr: ':9', monitor_addr: 'localhost:9'",
            &["has the port"]
        ),
        None
    );
}

#[test]
fn the_http_section_is_read_and_hides_its_key() {
    let yaml = format!(
        "{BASE}http: {{listen_addr: ':80', admin_addr: 'localhost:81', admin_api_key: \"a-secret\\n\",
  admin_hosts: [a.example], tls_cert_file: c.pem, tls_key_file: /k.pem, max_connections: 3, max_header_size: 8KiB, read_timeout: 2s}}"
    );
    let settings = expect(&yaml, &[]).unwrap().settings;
    let expected = crate::ports::settings::HttpSettings {
        monitor_addr: None,
        listen_addr: ([0, 0, 0, 0], 80).into(),
        admin_addr: Some(([127, 0, 0, 1], 81).into()),
        monitor_api_key: None,
        admin_api_key: crate::ports::settings::ApiKey::new("a-secret"),
        admin_hosts: vec!["a.example".into()],
        tls: Some(crate::ports::settings::TlsFiles {
            cert_file: "etc/c.pem".into(),
            key_file: "/k.pem".into(),
        }),
        max_connections: 3,
        max_header_bytes: 8192,
        read_timeout: Duration::from_secs(2),
    };
    assert_eq!(settings.http, expected);
    assert!(!format!("{settings:?}").contains("secret"));
}

#[test]
fn mistakes_in_the_http_section_name_their_fix() {
    for (keys, phrase) in [
        ("listen_addr: 8080", "an IP address and a port"),
        ("admin_addr: 'localhost:65536'", "an IP address and a port"),
        ("admin_hosts: ['a.example:443']", "without a scheme"),
        ("admin_api_key: ''", "is empty"),
        ("admin_api_key: secret\u{e9}", "printable ASCII"),
        ("tls_key_file: k.pem", "needs both"),
        (
            "tls_cert_file: c, tls_key_file: '-----BEGIN secret'",
            "takes a path",
        ),
    ] {
        assert!(expect(&format!("{BASE}http: {{{keys}}}"), &[phrase]).is_none());
    }
}

#[test]
fn a_collector_is_named_with_or_without_its_path_and_its_headers_stay_hidden() {
    let read = |section: &str, phrases: &[&str]| {
        expect(&format!("{BASE}telemetry: {section}"), phrases).map(|plan| plan.settings.telemetry)
    };
    for url in ["http://c:4318", "http://c:4318/", "http://c:4318/v1/traces"] {
        let telemetry = read(
            &format!("{{otlp_endpoint: '{url}', headers: {{x-key: '${{PASSWORD}}'}}}}"),
            &[],
        )
        .unwrap()
        .unwrap();
        assert_eq!(
            (&*telemetry.traces_url, telemetry.sample_ratio),
            ("http://c:4318/v1/traces", 1.0)
        );
        assert!(telemetry.headers[0].1 == "secret" && !format!("{telemetry:?}").contains("secret"));
    }
    assert_eq!(read("{otlp_endpoint: '${UNSET:-}'}", &[]), Some(None));
    for url in [
        "c:4318",
        "http://c{:4318",
        "http://c:43x18",
        "http:///x",
        "http://a:secret@c",
    ] {
        read(
            &format!("{{otlp_endpoint: '{url}'}}"),
            &["must be an HTTP or HTTPS URL"],
        );
    }
    read("{otlp_endpoint: 'http://c:4317'}", &["gRPC"]);
    read("{sample_ratio: 0.5}", &["otlp_endpoint"]);
}
