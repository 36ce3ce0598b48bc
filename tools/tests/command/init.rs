//! `init` and `health`, which a new user meets first.

use rustix::process::Signal;

use crate::support::{CONFIG, GOOD_LINE, Site};

const BOTH_WAYS: [&str; 12] = [
    "mqtt://HOST:1883/events/north",
    "mqtts://ada:p%40ss'$%7Bword%7D@HOST/events",
    "kafka://HOST/events",
    "nats://token@HOST/events.north",
    "amqp://ada:secret@HOST/orders?vhost=plant",
    "amqp://HOST/order.new?exchange=orders",
    "amqp10://HOST/queues/orders",
    "sqs://eu-west-1/HOST",
    "servicebus://HOST/orders",
    "servicebus://send:a2V5@HOST/orders",
    "stdio:",
    "http://127.0.0.1:8080/HOST",
];

#[test]
fn every_pair_of_urls_gives_a_config_that_passes_check() {
    let site = Site::new("");
    let targets = BOTH_WAYS.iter().chain(&[
        "sse://127.0.0.1:8080/live",
        "https://ada:sec@ret@HOST/hook?a=1",
    ]);
    for (to, from) in targets.flat_map(|to| BOTH_WAYS.map(|from| (to, from))) {
        let (from, to) = (from.replace("HOST", "one"), to.replace("HOST", "other"));
        site.configure(
            &site
                .execute(&format!("init --from {from} --to {to}"))
                .expect(0)
                .stdout,
        );
        let checked = site.execute("check -c bridge.yaml").expect(0);
        assert!(
            !checked.stderr.contains("warning"),
            "{from} to {to}: {}",
            checked.stderr
        );
    }
}

#[test]
fn a_wildcard_keeps_the_source_and_a_password_stays_as_typed() {
    let site = Site::new("");
    let config = site
        .execute("init --from mqtt://a:x$%7By%7D@one/events/# --to nats://other/copy.>")
        .expect(0)
        .stdout;
    assert!(config.contains(r#"password: "x$${y}""#), "{config}");
    site.configure(&config);
    let mut explain = site.spawn("explain -c bridge.yaml --json");
    explain.feed("{\"source\": \"events/a\"}\n");
    assert_eq!(
        explain.finish().expect(0).json_lines()[0]["deliveries"][0]["address"],
        "copy.events.a"
    );
}

#[test]
fn a_url_that_makes_no_bridge_is_refused_with_its_cause() {
    let site = Site::new("");
    for (from, to, cause) in [
        ("localhost:1883", "stdio:", "starts with its scheme"),
        ("mqtt://ada:secret@one", "stdio:", "needs a topic"),
        ("mqtt://ada:12/secret@one/a", "stdio:", "%2F"),
        ("ftp://one/a", "stdio:", "nothing is received from ftp://"),
        ("stdio:", "mqtt://one/#", "needs a whole topic"),
        ("kafka://one/a?acks=0", "stdio:", "takes no parameter"),
        ("stdio:", "kafka://one/a/b", "make no valid config"),
    ] {
        let refused = site
            .execute(&format!("init --from {from} --to {to}"))
            .expect(2)
            .said(cause);
        assert!(refused.stdout.is_empty() && !refused.stderr.contains("secret"));
    }
}

#[test]
fn health_succeeds_only_while_a_router_is_ready_and_answers() {
    let site = Site::new(CONFIG);
    site.execute("health -c bridge.yaml")
        .expect(1)
        .said("no router answers");
    let mut router = site.start("");
    router.feed(GOOD_LINE);
    assert_eq!(site.execute("health").expect(0).stdout, "ready\n");
    router.signal(Signal::STOP);
    site.execute("health -c bridge.yaml").expect(1);
    drop(router);

    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("mqtt://{}/a", port.local_addr().unwrap());
    site.configure(
        &site
            .execute(&format!("init --from {url} --to stdio:"))
            .expect(0)
            .stdout,
    );
    let _router = site.spawn("run -c bridge.yaml");
    let is_starting = || {
        site.execute("health -c bridge.yaml")
            .expect(1)
            .stderr
            .contains("is starting")
    };
    crate::support::wait_for("the answer", || is_starting().then_some(()));
}
