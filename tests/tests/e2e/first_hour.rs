//! What a new user does first: the tutorial, and the configs of `init`.

use std::process::Command;

use serde_json::json;
use shardbridge_tests::http::{Client, Request, Webhook};
use shardbridge_tests::kafka::Kafka;
use shardbridge_tests::mqtt::Mosquitto;
use shardbridge_tests::nats::Nats;
use shardbridge_tests::rabbitmq::RabbitMq;
use shardbridge_tests::servicebus::{KEY, KEY_NAME, ServiceBus};
use shardbridge_tests::sqs::Moto;
use shardbridge_tests::{Process, Router, Scratch, free_port, profile_directory, shardbridge};

const TUTORIAL: &str = include_str!("../../../docs/guide/tutorial.md");

/// The contents of its code blocks of one language.
fn blocks(language: &str) -> impl Iterator<Item = &str> {
    (TUTORIAL.split("```").skip(1).step_by(2))
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn the_tutorial_does_what_it_says() {
    let (scratch, mut script) = (Scratch::create(), String::from_iter(blocks("sh")));
    for port in ["18830", "18831", "19090"] {
        script = script.replace(port, &format!("<{port}>"));
    }
    for port in ["<18830>", "<18831>", "<19090>"] {
        script = script.replace(port, &free_port().to_string());
    }
    // `timeout` ends the script's whole process group.
    let mut shell = Command::new("timeout");
    shell.args([
        "80",
        "bash",
        "-ec",
        &format!("trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}"),
    ]);
    shell.env(
        "PATH",
        format!(
            "{}:{}",
            profile_directory().display(),
            std::env::var("PATH").unwrap()
        ),
    );
    let finished = Process::spawn("tutorial", shell.current_dir(scratch.path())).finish();

    assert_eq!(finished.code, Some(0));
    let printed = finished.stdout + &finished.stderr;
    for shown in blocks("text").flat_map(str::lines) {
        assert!(printed.contains(shown), "no {shown:?} in:\n{printed}");
    }
    let page = std::fs::read_to_string(scratch.path().join("tutorial/latency.html")).unwrap();
    assert_eq!(page.matches("<polyline").count(), 2 * 4);
}

#[test]
fn a_message_passes_a_chain_of_initial_configs_through_every_broker() {
    let (mqtt, kafka, nats, rabbit, bus) = (
        Mosquitto::start(),
        Kafka::mocked(),
        Nats::start(),
        RabbitMq::shared(),
        ServiceBus::start(),
    );
    let (topic, sqs, webhook, port) = (
        kafka.topic("chain"),
        Moto::shared().queue(),
        Webhook::start(),
        free_port(),
    );
    nats.client().add_stream("chain", json!({}));
    let (queue, _entity) = (rabbit.client().new_queue("chain"), bus.queue("chain"));
    let key = String::from_iter(KEY.bytes().map(|byte| format!("%{byte:02x}")));
    let urls = [
        format!("http://127.0.0.1:{port}/in"),
        format!("mqtt://127.0.0.1:{}/chain", mqtt.port()),
        format!(
            "kafka://{}/{}",
            kafka.brokers().split(',').next().unwrap(),
            topic.name
        ),
        format!("{}/chain.a", nats.url()),
        format!("amqp://127.0.0.1:{}/{queue}", rabbit.port()),
        format!(
            "sqs://{}/{}?endpoint={}",
            sqs.options()["region"].as_str().unwrap(),
            sqs.name(),
            Moto::shared().endpoint()
        ),
        format!(
            "servicebus://{KEY_NAME}:{key}@127.0.0.1:{}/chain",
            bus.port()
        ),
        webhook.url("/out"),
    ];
    let start = |pair: &[String]| {
        let output = shardbridge()
            .args(["init", "--from", &pair[0], "--to", &pair[1]])
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        Router::new(String::from_utf8(output.stdout).unwrap()).started()
    };
    let _routers = Vec::from_iter(urls.windows(2).map(start));

    assert_eq!(
        Client::new(port)
            .send(&Request::post("/in", "{\"n\": 1}"))
            .status,
        200
    );
    assert_eq!(webhook.wait_for_accepted(1)[0].text(), "{\"n\": 1}");
}
