//! Bodies and wire types, between AMQP 1.0 ends and to other protocols.

use fe2o3_amqp::types::messaging::{
    AmqpSequence, Body, Data, Header, MessageAnnotations, MessageId, Properties,
};
use fe2o3_amqp::types::primitives::{SimpleValue as Simple, Timestamp, Value};
use serde_json::json;
use shardbridge_tests::amqp10::{Message, data, numbered, queue_address, value, with_header};
use shardbridge_tests::mqtt::Mosquitto;
use shardbridge_tests::{Config, Io, Router, on_each_driver, rabbitmq};

use crate::amqp10::rig::Rig;
use crate::rig::assert_reason;

on_each_driver!(bodies_and_types_are_kept_through_the_outbox);

/// Messages of each body kind, with the payloads that other protocols get.
fn bodies() -> [(Message, &'static [u8]); 6] {
    let parts = [b"one", b"two"].map(|part| Data(part.to_vec().into()));
    let lists = vec![
        AmqpSequence(vec![Value::Ubyte(1)]),
        AmqpSequence(vec!["two".into()]),
    ];
    let order = Value::Map([("qty".into(), Value::Short(3))].into_iter().collect());
    [
        (value("hello"), b"hello"),
        (value(Value::Binary(vec![0, 255].into())), b"\0\xff"),
        (value(order), br#"{"qty":3}"#),
        (data(*b"\xff\0"), b"\xff\0"),
        (Message::from(Body::Data(parts.to_vec().into())), b"onetwo"),
        (Message::from(Body::Sequence(lists.into())), br#"[1,"two"]"#),
    ]
}

fn with_every_field() -> Message {
    let headers = [
        Simple::Null,
        Simple::Bool(false),
        Simple::Ubyte(1),
        Simple::Ushort(2),
        Simple::Uint(3),
        Simple::Ulong(u64::MAX),
        Simple::Byte(-1),
        Simple::Short(-2),
        Simple::Int(-3),
        Simple::Long(-4),
        0.1_f32.into(),
        0.1_f64.into(),
        Simple::Decimal64([1; 8].into()),
        Simple::Char('é'),
        Simple::Timestamp(Timestamp::from_milliseconds(5)),
        Simple::Uuid([6; 16].into()),
        Simple::Binary(b"bytes".to_vec().into()),
        Simple::String("text".into()),
        Simple::Symbol("symbol".into()),
    ];
    // Several frames long.
    let mut message = data(vec![7; 300_000]);
    for (number, header) in headers.into_iter().enumerate() {
        message = with_header(message, &format!("h{number}"), header);
    }
    message.header = Some(Header::builder().durable(true).priority(9).build());
    message.message_annotations = Some(
        MessageAnnotations::builder()
            .insert("x-opt-jms-msg-type", 3_i8)
            .build(),
    );
    message.properties = Some(Properties {
        message_id: Some(MessageId::Uuid([1; 16].into())),
        user_id: Some(b"guest".to_vec().into()),
        to: Some("there".into()),
        subject: Some("order.created".into()),
        reply_to: Some("replies".into()),
        correlation_id: Some(MessageId::Ulong(42)),
        content_type: Some("application/octet-stream".into()),
        content_encoding: Some("identity".into()),
        absolute_expiry_time: Some(Timestamp::from_milliseconds(32_000_000_000_000)),
        creation_time: Some(Timestamp::from_milliseconds(1_700_000_000_123)),
        group_id: Some("group".into()),
        group_sequence: Some(3),
        reply_to_group_id: Some("reply-group".into()),
    });
    message
}

fn bodies_and_types_are_kept_through_the_outbox(io: Io) {
    let rig = Rig::conda();
    let mut sent = vec![with_every_field()];
    sent.extend(bodies().map(|(message, _)| message));
    let mut router = Router::new(rig.config().through_outbox()).io(io).started();

    rig.send(sent.clone());

    let received = rig.receive(&rig.target, sent.len());
    for (received, sent) in received.iter().zip(&sent) {
        assert_eq!(received.properties, sent.properties);
        assert_eq!(received.application_properties, sent.application_properties);
        assert_eq!(received.body, sent.body);
    }
    let (header, annotations) = (
        received[0].header.as_ref(),
        received[0].message_annotations.as_ref(),
    );
    assert_eq!(
        header.map(|header| (header.durable, header.priority.0)),
        Some((true, 9))
    );
    let kind = (&"x-opt-jms-msg-type".into(), &Value::Byte(3));
    assert!(annotations.unwrap().iter().any(|entry| entry == kind));
    rig.assert_settled(&mut router);
}

fn to_mqtt(rig: &Rig, broker: &Mosquitto) -> Config {
    let session = json!({"broker_url": broker.url(), "client_id": "router"});
    (rig.config().set("sessions.target.transport", "mqtt"))
        .set("sessions.target.options.session", session)
        .address("out")
}

#[test]
fn bodies_reach_mqtt_as_plain_payloads() {
    let (rig, broker) = (Rig::conda(), Mosquitto::start());
    let subscriber = broker.client().subscribed_to("out");
    let _router = Router::new(to_mqtt(&rig, &broker)).started();

    rig.send(bodies().map(|(message, _)| message));

    let received = subscriber.wait_for_messages(bodies().len());
    let payloads = Vec::from_iter(received.iter().map(|message| &message.payload[..]));
    assert_eq!(payloads, bodies().map(|(_, payload)| payload));
}

#[test]
fn a_deeply_nested_message_does_not_stop_the_router() {
    let (rig, broker) = (Rig::conda(), Mosquitto::start());
    let subscriber = broker.client().subscribed_to("out");
    let mut router = Router::new(to_mqtt(&rig, &broker)).started();

    // The test's own client recurses.
    let sending = std::thread::Builder::new()
        .stack_size(256 << 20)
        .spawn(move || {
            let nested = || (0..2000).fold(Value::Null, |inner, _| Value::List(vec![inner]));
            let mut annotated = data("annotated");
            annotated.message_annotations = Some(
                MessageAnnotations::builder()
                    .insert("x-deep", nested())
                    .build(),
            );
            rig.send([value(nested()), annotated, data("after")]);
            rig
        });
    let rig = sending.unwrap().join().unwrap();

    let received = subscriber.wait_for_messages(3);
    assert!(received[0].payload.starts_with(b"\x00\x53\x77\xd0"));
    assert_eq!(
        [received[1].text(), received[2].text()],
        ["annotated", "after"]
    );
    rig.assert_settled(&mut router);
}

#[test]
fn an_oversize_message_is_dead_lettered_whole() {
    let rig = Rig::conda();
    let config = rig.config().set("bridge.limits.max_message_bytes", 1000);
    let mut router = Router::new(config).started();

    rig.send([numbered(0), data("x".repeat(300_000)), numbered(1)]);

    rig.assert_receives(&rig.target, 0..2);
    assert_reason(
        &router.wait_for_dead_letters(1)[0],
        "too_large",
        "max_message_bytes",
    );
    rig.assert_settled(&mut router);
}

#[test]
fn selectors_see_the_jms_fields_and_the_x_headers_of_amqp_091() {
    let rig = Rig::conda();
    let other = rig.manager.new_queue("other");
    let selector = "\"x-tenant\" = 'acme' OR (JMSMessageID = '01010101-0101-0101-0101-010101010101' \
        AND JMSCorrelationID = '42' AND JMSType = 'order.created' AND JMSTimestamp = 1700000000123 \
        AND JMSPriority = 9 AND JMSDeliveryMode = 'PERSISTENT')";
    let rules = json!([{"binding_id": "forward", "selector": selector}]);
    let config = (rig.config().set("bindings.other.sender_id", "out"))
        .set("bindings.other.address", queue_address(&other))
        .set("routes.main.bindings", json!(["forward", "other"]))
        .set(
            "routes.main.resolver",
            json!({"type": "rules", "rules": rules, "default_binding": "other"}),
        );
    let _router = Router::new(config).started();

    rig.send([
        Message {
            body: numbered(0).body,
            ..with_every_field()
        },
        numbered(1),
    ]);
    for (number, tenant) in [(2, "acme"), (3, "else")] {
        (rig.manager)
            .publish(rabbitmq::Message::numbered(&rig.source, number).header("x-tenant", tenant));
    }

    rig.assert_receives(&rig.target, [0, 2]);
    rig.assert_receives(&other, [1, 3]);
}

#[test]
fn an_annotation_that_rabbitmq_would_refuse_goes_as_a_property() {
    let (rig, bus) = (
        Rig::conda(),
        shardbridge_tests::servicebus::ServiceBus::start(),
    );
    let options = json!({"connection": {"connection_string": bus.connection_string()}, "receiver": {"queue_name": "in"}});
    let config = (rig.config()).set(
        "receivers.in",
        json!({"id": "in", "transport": "servicebus", "options": options}),
    );
    let mut message = numbered(0);
    message.message_annotations = Some(
        MessageAnnotations::builder()
            .insert("plain", 1)
            .insert("x-kept", 2)
            .build(),
    );
    bus.queue("in").put(&message);

    let _router = Router::new(config).started();

    let received = rig.receive(&rig.target, 1).remove(0);
    assert_eq!(
        received.application_properties.unwrap().get("plain"),
        Some(&Simple::Long(1))
    );
}

#[test]
fn a_hand_over_keeps_the_order() {
    let rig = Rig::conda();
    let config = rig.config().policy("max_in_flight", 8);
    let mut router = Router::new(config);
    rig.send_numbered(0..1500);
    for share in [100, 400, 1500] {
        router.start();
        shardbridge_tests::wait_until("progress", || rig.manager.ready_count(&rig.target) >= share);
        router.stop();
    }
    rig.assert_receives(&rig.target, 0..1500);
}
