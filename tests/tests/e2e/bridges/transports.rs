//! Bridges whose topics and queues live on SQS or AMQP 1.0.

use serde_json::{Value, json};
use shardbridge_tests::rabbitmq::{RabbitMq, unique_name};
use shardbridge_tests::sqs::{self, Moto};
use shardbridge_tests::{Router, amqp10, wait_until};

fn start(config: Value, bridges: &str) -> Router {
    let router = Router::new(config);
    std::fs::write(router.directory().join("bridges.conf"), bridges).unwrap();
    router.started()
}

#[test]
fn an_sqs_queue_is_consumed_into_the_queues_whose_selectors_take_its_messages() {
    let stem = Moto::unique_name();
    let [source, all, eu] = ["IN", "ALL.fifo", "EU"]
        .map(|name| Moto::shared().create_queue(&format!("{stem}-{name}"), json!({})));
    let mut options = source.options();
    options.as_object_mut().unwrap().remove("queue_name");
    options["wait_time_seconds"] = 1.into();
    let mut router = start(
        json!({"bridges": {"queues": {"transport": "sqs", "options": options}}}),
        &format!(
            "[queue:{stem}.IN]
               queue={stem}.ALL.fifo consume=true selector=\"region IS NOT NULL\"
               queue={stem}.EU consume=true selector=\"region = 'eu'\""
        ),
    );
    source.publish_all([
        sqs::Message::new(0),
        sqs::Message::new(1).header("region", "us"),
        sqs::Message::new(2).header("region", "eu"),
    ]);
    source.wait_until_empty();
    let numbers = |queue: &sqs::Queue, count| {
        let mut numbers = Vec::from_iter(
            queue
                .wait_for_messages(count)
                .iter()
                .map(sqs::Message::number),
        );
        numbers.sort_unstable();
        numbers
    };
    assert_eq!((numbers(&all, 2), numbers(&eu, 1)), (vec![1, 2], vec![2]));
    router.stop();
    assert_eq!((all.depth(), eu.depth()), (0, 0));
    assert_eq!(router.dead_letters(), [] as [Value; 0]);
}

/// On RabbitMQ 4.2.
mod conda {
    use super::*;

    #[test]
    fn amqp10_bridges_a_topic_to_a_queue_and_a_queue_to_topics_in_order() {
        const COUNT: usize = 50;
        let broker = RabbitMq::shared_conda();
        let (manager, client) = (broker.client(), amqp10::Client::connect(broker.port()));
        let stem = unique_name("bridged");
        let [copies, own, input, output, heard] =
            ["copy.T.*", "own", "IN", "OUT/1", "heard"].map(|name| format!("{stem}.{name}"));
        for queue in [&copies, &own, &input, &output, &heard] {
            manager.declare_queue(queue, Default::default());
        }
        manager.declare_exchange(&stem, "topic");
        for (queue, key) in [(&copies, "T.*"), (&own, "T.A"), (&heard, "HEARD.X")] {
            manager.bind(queue, &stem, key, Default::default());
        }
        let session = json!({"address": amqp10::url_of(broker.port()), "username": "guest", "password": "guest"});
        let config = json!({
            "sessions": [{"id": "rabbit", "transport": "amqp10", "options": {"session": session}}],
            "bridges": {
                "topics": {
                    "session_id": "rabbit",
                    "address": format!("/exchanges/{stem}/{{name}}"),
                    "copy_address": format!("/queues/{stem}.copy.{{name}}"),
                },
                "queues": {"session_id": "rabbit", "address": format!("/queues/{stem}.{{name}}")},
                // An outbox that kept the copies for the topic that nobody hears would stop the source.
                "policy": {"max_outbox_depth": 10},
            },
        });
        let mut router = start(
            config,
            "[topic:T.*]\n queue=OUT/1\n[queue:IN]\n topic=UNHEARD consume=true\n topic=HEARD.X consume=true",
        );
        for address in [
            format!("/exchanges/{stem}/T.A"),
            amqp10::queue_address(&input),
        ] {
            client.send_all(&address, (0..COUNT).map(amqp10::numbered));
        }
        for queue in [&output, &heard, &own] {
            wait_until(&format!("the messages of {queue}"), || {
                manager.ready_count(queue) == COUNT
            });
            let subscriber = client.subscribe(&amqp10::queue_address(&queue.replace('/', "%2F")));
            let numbers = Vec::from_iter(
                subscriber
                    .wait_for_messages(COUNT)
                    .iter()
                    .map(amqp10::number_of),
            );
            assert_eq!(numbers, Vec::from_iter(0..COUNT), "{queue}");
        }
        router.stop();
        assert_eq!(
            [&copies, &input].map(|queue| manager.ready_count(queue)),
            [0, 0]
        );
        assert_eq!(router.dead_letters(), [] as [Value; 0]);
    }
}
