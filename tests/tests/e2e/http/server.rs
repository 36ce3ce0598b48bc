//! What guards the HTTP receiver: keys, TLS, and the limits on sizes, times and connections.

use std::net::TcpListener;

use serde_json::json;
use shardbridge_tests::http::{Client, Request};
use shardbridge_tests::{
    Authority, Process, Router, Signal, free_port, shardbridge, wait_for, wait_until,
};

use super::receiver::{
    PATH, assert_accepted, assert_refused, begin, delivered, numbered, to_stdout,
};

/// A request that announces `size_bytes`, and lacks the last of them.
fn unfinished(size_bytes: usize) -> Request {
    Request::post(PATH, vec![b'x'; size_bytes - 1])
        .with_header("Content-Length", &size_bytes.to_string())
}

#[test]
fn the_key_is_needed_in_either_header_and_is_never_logged() {
    let port = free_port();
    let config = to_stdout(port)
        .set("receivers.in.options.api_key", "s3cret")
        .set("bridge.log_level", "trace");
    let (mut router, client) = (Router::new(config).started(), Client::new(port));
    let with = |name, value| client.send(&numbered(1).with_header(name, value));

    for (name, value) in [
        ("X-Other", "s3cret"),
        ("X-API-Key", ""),
        ("X-API-Key", "s3cre"),
        ("X-API-Key", "s3cret2"),
        ("Authorization", "s3cret"),
        ("Authorization", "Bearer S3CRET"),
    ] {
        let response = with(name, value);
        assert_refused(&response, 401, "API key");
        assert_eq!(response.header("www-authenticate"), Some("Bearer"));
    }
    assert_accepted(&with("X-API-Key", "s3cret"));
    assert_accepted(&with("Authorization", "bearer s3cret"));

    assert_eq!(delivered(&mut router).len(), 2);
    assert!(!router.process().log().contains("s3cre"));
}

#[test]
fn with_a_certificate_only_tls_is_served() {
    let (port, authority) = (free_port(), Authority::create("authority"));
    let identity = authority.issue("127.0.0.1");
    let config = to_stdout(port)
        .set("http.tls_cert_file", identity.cert_file.to_str())
        .set("http.tls_key_file", identity.key_file.to_str());
    let mut router = Router::new(&config).started();

    assert!(Client::new(port).try_send(&numbered(1)).is_err());
    assert_accepted(&Client::with_tls(port, &authority).send(&numbered(2)));
    assert_eq!(delivered(&mut router).len(), 1);

    let other = authority.issue("other");
    let mismatched = Router::new(config.set("http.tls_key_file", other.key_file.to_str()));
    assert_check(&mismatched, 2, "does not go with");
}

#[track_caller]
fn assert_check(router: &Router, code: i32, phrase: &str) {
    let checked = router.execute(&["check"]);
    assert_eq!(checked.code, Some(code), "{checked:?}");
    assert!(
        checked.stderr.contains(phrase),
        "no {phrase:?} in {checked:?}"
    );
}

#[test]
fn check_names_mistakes_in_the_options() {
    let twin = json!({"id": "twin", "transport": "http", "options": {"path": PATH}});
    let missing = json!({"tls_cert_file": "none.pem", "tls_key_file": "none.key"});
    for (key, value, code, phrase) in [
        (
            "receivers.in.options.path",
            json!("orders"),
            2,
            "must start with `/`",
        ),
        ("receivers.in.options.api_key", json!(""), 2, "is empty"),
        ("receivers.in.options.api_key", json!(null), 2, "is empty"),
        (
            "receivers.in.options.ack_timeout",
            json!("0s"),
            2,
            "above zero",
        ),
        (
            "receivers.twin",
            twin.clone(),
            2,
            "give each its own `path`",
        ),
        ("senders.twin", twin, 2, "give each its own `path`"),
        ("http", missing, 2, "cannot read `http.tls_cert_file`"),
        (
            "http.listen_addr",
            json!(":8080"),
            0,
            "anyone who can reach",
        ),
    ] {
        assert_check(&Router::new(to_stdout(1).set(key, value)), code, phrase);
    }
}

#[test]
fn oversize_bodies_and_headers_are_refused() {
    let port = free_port();
    let config = to_stdout(port)
        .set(
            "receivers.in.options",
            json!({"format": "raw", "max_body_size": 10}),
        )
        .set("http.max_header_size", "8KiB");
    let (mut router, client) = (Router::new(config).started(), Client::new(port));
    let chunked = Request::post(PATH, "6\r\naaaaaa\r\n5\r\nbbbbb\r\n0\r\n\r\n")
        .with_header("Transfer-Encoding", "chunked");

    // A client that reads only once it has written everything still gets its answer.
    for request in [
        Request::post(PATH, [b'x'; 11]),
        Request::post(PATH, vec![b'x'; 8 << 20]),
        chunked,
    ] {
        assert_refused(
            &begin(&client, &request).response().unwrap(),
            413,
            "max_body_size",
        );
    }
    let padded = Request::post(PATH, "").with_header("X-Padding", &"x".repeat(9000));
    assert_eq!(client.send(&padded).status, 431);

    let many = (0..500).fold(Request::post(PATH, [b'x'; 10]), |request, number| {
        request.with_header(&format!("h{number}"), "v")
    });
    assert_accepted(&client.send(&many));
    assert_eq!(delivered(&mut router).len(), 1);
}

#[test]
fn slow_clients_are_cut_off() {
    let port = free_port();
    let _router = Router::new(to_stdout(port).set("http.read_timeout", "4s")).started();
    let client = Client::new(port);
    let (silent, mut slow_head) = (client.connect(), client.connect());
    slow_head.write(b"POST / HTTP/1.1\r\n").unwrap();

    assert_refused(&client.send(&unfinished(2)), 408, "read_timeout");
    for mut connection in [silent, slow_head] {
        let error = connection.response().unwrap_err();
        assert_ne!(
            error.kind(),
            std::io::ErrorKind::WouldBlock,
            "it is still open"
        );
    }
}

#[test]
fn bodies_that_are_arriving_share_one_allowance() {
    let port = free_port();
    let config = to_stdout(port)
        .set(
            "receivers.in.options",
            json!({"format": "raw", "max_body_size": "1MiB"}),
        )
        .set("bridge.memory_budget", "8MiB");
    let (_router, client) = (Router::new(config).started(), Client::new(port));
    let (answer, answers) = std::sync::mpsc::channel();

    // A quarter of the budget holds two of these, and none of them ever ends.
    for _ in 0..8 {
        let (mut connection, answer) = (begin(&client, &unfinished(1 << 20)), answer.clone());
        std::thread::spawn(move || answer.send(connection.response()).is_ok());
    }

    for response in answers.iter().take(6) {
        assert_refused(&response.unwrap(), 503, "memory for bodies");
    }
}

#[test]
fn a_client_that_leaves_gives_its_memory_back() {
    let port = free_port();
    let config = to_stdout(port)
        .set(
            "receivers.in.options",
            json!({"format": "raw", "max_body_size": "64KiB"}),
        )
        .set("bridge.memory_budget", "64KiB");
    let (_router, client) = (Router::new(config).started(), Client::new(port));
    let whole = Request::post(PATH, vec![b'x'; 64 << 10]);
    let hog = wait_for("a body to take the allowance", || {
        let hog = begin(&client, &unfinished(64 << 10));
        (client.send(&whole).status == 503).then_some(hog)
    });
    drop(hog);
    wait_until("the allowance returns", || {
        client.send(&whole).status == 200
    });
}

#[test]
fn a_connection_beyond_the_limit_is_told_so() {
    let port = free_port();
    let _router = Router::new(to_stdout(port).set("http.max_connections", 1)).started();
    let client = Client::new(port);
    let mut first = client.connect();
    assert_accepted(&first.send(&numbered(1)).unwrap());

    assert_refused(&client.send(&numbered(2)), 503, "max_connections");

    drop(first);
    wait_until("its place is free", || {
        client.send(&numbered(3)).status == 200
    });
}

#[test]
fn a_port_in_use_is_named_and_taken_once_it_is_free() {
    let port = free_port();
    let holder = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let mut router = Router::new(to_stdout(port));
    router.spawn();

    let cause = format!("cannot listen on 127.0.0.1:{port}: the port is already in use");
    router.process().wait_for_log(&cause);
    assert!(!router.process().log().contains("shardbridge is ready"));

    drop(holder);
    router.wait_until_ready();
    assert_accepted(&Client::new(port).send(&numbered(1)));
}

#[test]
fn the_commands_that_the_demo_prints_work_whether_or_not_its_port_is_taken() {
    for is_taken in [false, true] {
        let asked = free_port();
        let _holder = is_taken.then(|| TcpListener::bind(("127.0.0.1", asked)).unwrap());
        let flags = ["demo", "--messages", "100", "--port", &asked.to_string()];
        let mut demo = Process::spawn("demo", shardbridge().args(flags));
        let output = wait_for("the invitation", || {
            Some(demo.stdout()).filter(|output| output.contains("Ctrl-C"))
        });
        let commands: Vec<_> = output
            .lines()
            .filter(|line| line.trim_start().starts_with("curl "))
            .collect();
        let [(port, watch), (_, post)] = [0, 1].map(|position| {
            let after_host = commands[position]
                .split_once("http://127.0.0.1:")
                .unwrap()
                .1;
            let (port, rest) = after_host.split_at(after_host.find('/').unwrap());
            (
                port.parse::<u16>().unwrap(),
                rest.split(' ').next().unwrap(),
            )
        });
        assert_eq!(port != asked, is_taken);

        let client = Client::new(port);
        let mut events = client.events(&Request::get(watch));
        let hot = commands[1].split('\'').nth(1).unwrap();
        for (body, address) in [(hot, "alerts"), (r#"{"payload":"anything"}"#, "telemetry")] {
            assert_accepted(&client.send(&Request::post(post, body)));
            assert_eq!(events.message()["address"], address);
        }

        demo.signal(Signal::INT);
        assert_eq!(demo.finish().code, Some(0));
    }
}

#[test]
fn a_refusal_ahead_of_its_body_keeps_the_connection_or_says_that_it_closes() {
    let port = free_port();
    let (_router, client) = (Router::new(to_stdout(port)).started(), Client::new(port));
    let astray = Request::post("/elsewhere", "xx").to_bytes();
    let (head, rest) = astray.split_at(astray.len() - 1);

    let mut kept = client.connect();
    kept.write(head).unwrap();
    let mut left = client.connect();
    left.write(head).unwrap();
    kept.write(rest).unwrap();

    assert_eq!(left.response().unwrap().header("connection"), Some("close"));
    assert_eq!(kept.response().unwrap().header("connection"), None);
    assert_accepted(&kept.send(&numbered(1)).unwrap());
}
