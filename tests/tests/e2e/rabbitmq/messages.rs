//! What becomes of a message's headers and properties on the way from or to RabbitMQ.

use lapin::types::DecimalValue;
use serde_json::{Value, json};
use shardbridge_tests::mqtt::Mosquitto;
use shardbridge_tests::rabbitmq::{AMQPValue, Message, RabbitMq, table, text, unique_name};
use shardbridge_tests::sqs::Moto;
use shardbridge_tests::{Io, Router, on_each_driver};

use super::rig::Rig;

on_each_driver!(every_wire_type_and_property_is_kept);

fn every_wire_type_and_property_is_kept(io: Io) {
    assert_lossless(&Rig::shared(), io);
}

mod conda {
    use super::*;

    #[test]
    fn every_wire_type_and_property_is_kept() {
        assert_lossless(&Rig::on(RabbitMq::shared_conda()), Io::Auto);
    }
}

/// Compares with a copy that the broker delivers itself, with and without the outbox in between.
fn assert_lossless(rig: &Rig, io: Io) {
    let decimal = DecimalValue {
        scale: 2,
        value: 1050,
    };
    let list = AMQPValue::FieldArray(vec![1_i16.into(), text("two"), AMQPValue::Void].into());
    let nested = table([("list", list.clone()), ("at", AMQPValue::Timestamp(7))]);
    let full = Message::new(&rig.source, [0, 159, 255])
        .header("text", "é")
        .header("gobridge.subject", "order.created")
        .typed_header("not-utf8", AMQPValue::LongString(vec![255, 0].into()))
        .typed_header("bytes", AMQPValue::ByteArray(b"abc".to_vec().into()))
        .typed_header("bool", true)
        .typed_header("i8", -8_i8)
        .typed_header("u8", 200_u8)
        .typed_header("i16", -16_i16)
        .typed_header("u16", 60_000_u16)
        .typed_header("i32", -32_i32)
        .typed_header("u32", u32::MAX)
        .typed_header("i64", i64::MIN)
        .typed_header("f32", 0.1_f32)
        .typed_header("f64", 0.1_f64)
        .typed_header("decimal", decimal)
        .typed_header("time", AMQPValue::Timestamp(1_700_000_000))
        .typed_header("void", AMQPValue::Void)
        .typed_header("list", list)
        .typed_header("table", nested)
        .with(|properties| {
            properties
                .with_message_id("m1".into())
                .with_correlation_id("c1".into())
                .with_content_type("application/octet-stream".into())
                .with_content_encoding("identity".into())
                .with_reply_to("replies".into())
                .with_type("order".into())
                .with_app_id("shop".into())
                .with_priority(7)
                .with_timestamp(1_700_000_001)
        });
    let transient =
        Message::new(&rig.source, "").with(|properties| properties.with_delivery_mode(1));
    let large = rig.message(0).padded_to(300_000);
    let messages = [full, transient, large];

    let direct = rig.client.new_queue("direct");
    rig.client
        .publish_all(messages.iter().map(|message| Message {
            routing_key: direct.clone(),
            ..message.clone()
        }));
    let expected = rig.client.subscribe(&direct).wait_for_messages(3);
    let subscriber = rig.client.subscribe(&rig.target);
    for (round, config) in [rig.config(), rig.config().through_outbox()]
        .into_iter()
        .enumerate()
    {
        let mut router = Router::new(config).io(io).started();
        rig.client.publish_all(messages.clone());
        let received = subscriber.wait_for_messages(3 * (round + 1));
        for (received, expected) in received[3 * round..].iter().zip(&expected) {
            assert_eq!(received.properties, expected.properties);
            assert!(received.payload == expected.payload, "the payload differs");
        }
        rig.assert_settled(&mut router);
    }
}

#[test]
fn a_message_that_rabbitmq_dead_lettered_reaches_mqtt_and_sqs_with_its_x_death() {
    let rig = Rig::shared();
    let work = unique_name("work");
    let arguments = [
        ("x-dead-letter-exchange", text("")),
        ("x-dead-letter-routing-key", text(&rig.source)),
    ];
    rig.client.declare_queue(&work, table(arguments));
    let mosquitto = Mosquitto::start();
    let subscriber = mosquitto.client().subscribed_to("dead/#");
    let queue = Moto::shared().queue();
    let config = rig
        .config_to_mqtt(&mosquitto.url(), "dead/{x-first-death-reason}")
        .through_outbox()
        .set("senders.sqs.transport", "sqs")
        .set("senders.sqs.options", queue.options())
        .set("bindings.sqs.sender_id", "sqs")
        .set("routes.main.bindings", json!(["forward", "sqs"]))
        .set("routes.main.dispatch_mode", "fan_out");
    let router = Router::new(config).started();

    rig.client
        .publish(Message::new(&work, "poison").header("region", "eu"));
    rig.client.reject_next(&work);

    let assert_death = |header: Option<&str>| {
        let deaths: Value = serde_json::from_str(header.expect("x-death")).expect("JSON");
        let time = deaths[0]["time"].as_u64().expect("the time is a number");
        assert!(time > 1_700_000_000, "{deaths}");
        let death = json!({
            "count": 1, "exchange": "", "queue": work, "reason": "rejected", "routing-keys": [work], "time": time,
        });
        assert_eq!(deaths, json!([death]));
    };
    let on_mqtt = &subscriber.wait_for_messages(1)[0];
    assert_eq!(
        (&*on_mqtt.topic, on_mqtt.text()),
        ("dead/rejected", "poison")
    );
    assert_eq!(on_mqtt.header_value("region"), Some("eu"));
    assert_death(on_mqtt.header_value("x-death"));
    let on_sqs = &queue.wait_for_messages(1)[0];
    assert_eq!(on_sqs.body, "poison");
    assert_eq!(on_sqs.header_value("region"), Some("eu"));
    assert_death(on_sqs.header_value("x-death"));
    router.wait_for_dead_letters(0);
}

#[test]
fn a_forwarded_cc_header_makes_no_second_copy() {
    let rig = Rig::shared();
    let copies = rig.client.new_queue("copies");
    let mut router = Router::new(rig.config()).started();

    let keys = AMQPValue::FieldArray(vec![text(&copies), text(&rig.source)].into());
    rig.client.publish(rig.message(0).typed_header("CC", keys));
    rig.publish(1..2);

    rig.assert_receives(&rig.target, 0..2);
    rig.assert_settled(&mut router);
    assert_eq!(rig.client.ready_count(&copies), 1, "the publisher's copy");
}

#[test]
fn cc_and_bcc_from_another_transport_choose_no_queue_and_close_no_channel() {
    let rig = Rig::shared();
    let copies = rig.client.new_queue("copies");
    let config = rig
        .config()
        .remove("sessions.source")
        .set("receivers", json!([{"id": "in", "transport": "stdio"}]));
    let mut router = Router::new(config).started();

    // RabbitMQ routes by a list, and closes the channel over anything else.
    let headers = [
        json!({"CC": [copies]}),
        json!({"BCC": [copies]}),
        json!({"CC": copies}),
        json!({"BCC": 5}),
    ];
    for (number, headers) in headers.iter().enumerate() {
        let line = json!({"headers": headers, "payload": number});
        router.process().write_stdin(&format!("{line}\n"));
    }

    assert_eq!(router.process().finish().code, Some(0));
    assert_eq!(rig.client.ready_count(&rig.target), headers.len());
    assert_eq!(rig.client.ready_count(&copies), 0);
}
