//! `all_matching` with `headers:` rules, compared with RabbitMQ's own headers exchange.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Map, Value, json};
use shardbridge_tests::rabbitmq::{
    AMQPValue, FieldTable, Message, RabbitMq, Subscriber, table, text, unique_name,
};
use shardbridge_tests::{Router, wait_until};

use super::rig::Rig;

const PATIENCE: Duration = Duration::from_secs(50);
const SEED: u64 = 0x4ead_e125;

/// The arguments of a binding, or the headers of a message.
type Fields = Map<String, Value>;

/// What each queue received, as sorted payloads.
type Contents = Vec<Vec<String>>;

#[test]
fn the_orders_example_fills_the_same_three_queues() {
    let bindings = [
        json!({"x-match": "all"}),
        json!({"x-match": "all", "priority": "high"}),
        json!({"x-match": "all", "region": "us"}),
    ];
    let bindings: Vec<_> = (bindings.into_iter().enumerate())
        .map(|(queue, arguments)| (queue, serde_json::from_value(arguments).unwrap()))
        .collect();
    let general = r#"{"order_id": "12345", "item": "widget", "amount": 10.50}"#;
    let urgent = r#"{"order_id": "67890", "item": "gadget", "amount": 25.00, "priority": "high"}"#;
    let american = r#"{"order_id": "13579", "item": "doodad", "amount": 5.75}"#;
    let order = |body| Message::new("", body).header("type", "order");
    let messages = vec![
        order(general).header("status", "new"),
        order(urgent)
            .header("priority", "high")
            .header("region", "eu"),
        order(american)
            .header("region", "us")
            .header("status", "processing"),
    ];

    let (ours, theirs) = route_both_ways(
        RabbitMq::shared(),
        3,
        &bindings,
        messages,
        &mut Rng::with_seed(SEED),
    );

    let expected = [
        vec![general, american, urgent],
        vec![urgent],
        vec![american],
    ];
    assert_eq!(theirs, expected);
    assert_eq!(ours, expected);
}

#[test]
fn generated_bindings_and_messages_fill_the_same_queues() {
    // RabbitMQ 3.10 takes 1 and 1.0 for equal. We follow 4.2, which does not.
    compare_generated(RabbitMq::shared(), 2000, 1.5);
}

mod conda {
    use super::*;

    #[test]
    fn generated_bindings_and_messages_fill_the_same_queues() {
        compare_generated(RabbitMq::shared_conda(), 400, 1.0);
    }
}

/// Compares `size` bindings, ten to a queue, on as many messages. `float` is one of the headers' values.
fn compare_generated(broker: &RabbitMq, size: usize, float: f64) {
    let queue_count = size / 10;
    let mut generator = Generator {
        rng: Rng::with_seed(SEED),
        name_count: size / 5,
        float,
    };
    // A binding that takes everything would hide its neighbours, so those have queues of their own.
    let alone = [
        json!({"x-match": "all", "x-name0": "a"}),
        json!({"x-match": "any", "x-name0": null}),
        json!({"x-match": "any-with-x"}),
    ];
    let first_shared = alone.len();
    let mut bindings: Vec<(usize, Fields)> = (alone.into_iter().enumerate())
        .map(|(queue, arguments)| (queue, serde_json::from_value(arguments).unwrap()))
        .collect();
    bindings.resize_with(size, || {
        (
            generator.rng.usize(first_shared..queue_count),
            generator.arguments(),
        )
    });
    let messages = (0..size)
        .map(|number| {
            let model = &bindings[generator.rng.usize(..size)].1;
            generator.message_near(model, number)
        })
        .collect::<Vec<_>>();

    let (ours, theirs) = route_both_ways(
        broker,
        queue_count,
        &bindings,
        messages.clone(),
        &mut generator.rng,
    );

    for (queue, (ours, theirs)) in ours.iter().zip(&theirs).enumerate() {
        let [ours_once, theirs_once] = [ours, theirs].map(BTreeSet::from_iter);
        if let Some(number) = ours_once.symmetric_difference(&theirs_once).next() {
            let rules = Vec::from_iter(bindings.iter().filter(|binding| binding.0 == queue));
            let headers = messages[number.parse::<usize>().unwrap()].headers();
            let matched = theirs_once.contains(number);
            panic!("RabbitMQ's match of {headers:?} against {rules:?} is {matched}, unlike ours");
        }
        assert_eq!(ours, theirs, "copies in queue {queue}");
    }
    let lengths = Vec::from_iter(theirs.iter().map(Vec::len));
    assert_eq!(lengths[..first_shared], [size, 0, 0]);
    let is_telling = |length: &usize| (1..size / 4).contains(length);
    assert!(
        lengths[first_shared..].iter().all(is_telling),
        "{lengths:?}"
    );
}

/// Gives the same messages to the router and to a headers exchange, and returns what each made of them.
fn route_both_ways(
    broker: &RabbitMq,
    queue_count: usize,
    bindings: &[(usize, Fields)],
    messages: Vec<Message>,
    rng: &mut Rng,
) -> (Contents, Contents) {
    let rig = Rig::on(broker);
    let client = &rig.client;
    let [ours, theirs] = ["ours", "theirs"].map(|stem| {
        let queues = Vec::from_iter((0..queue_count).map(|_| unique_name(stem)));
        for queue in &queues {
            client.declare_exclusive_queue(queue);
        }
        queues
    });
    let exchange = unique_name("orders");
    client.declare_exchange(&exchange, "headers");
    client.bind(&rig.source, &exchange, "", FieldTable::default());
    for (queue, arguments) in bindings {
        let fields = arguments.iter().map(|(name, value)| match value.as_str() {
            Some(mode) if name == "x-match" => ("x-match", text(mode)),
            _ => (name.as_str(), on_wire(value, rng)),
        });
        client.bind(&theirs[*queue], &exchange, "", table(fields));
    }
    let rules = (bindings.iter())
        .map(|(queue, arguments)| json!({"binding_id": ours[*queue], "headers": arguments}));
    let targets =
        (ours.iter()).map(|queue| json!({"id": queue, "sender_id": "out", "address": queue}));
    let config = rig
        .config()
        .through_outbox()
        .set("bindings", Value::from_iter(targets))
        .set("routes.main.bindings", ours.clone())
        .set("routes.main.dispatch_mode", "fan_out")
        .set("routes.main.resolver.type", "all_matching")
        .set("routes.main.resolver.rules", Value::from_iter(rules));
    let mut router = Router::new(config).started();

    client.publish_all(messages.into_iter().map(|message| message.via(&exchange)));

    let counts = Vec::from_iter(theirs.iter().map(|queue| client.ready_count(queue)));
    let subscribers = Vec::from_iter(ours.iter().map(|queue| client.subscribe(queue)));
    // If copies are missing, the caller's comparison names them.
    let start = Instant::now();
    wait_until("as many copies as the exchange made", || {
        let arrived = subscribers.iter().map(Subscriber::count).sum::<usize>();
        arrived >= counts.iter().sum() || start.elapsed() > PATIENCE
    });
    wait_until("the source queue to empty", || {
        client.ready_count(&rig.source) == 0
    });
    rig.assert_settled(&mut router);
    let payloads = |messages: Vec<Message>| {
        let mut payloads = Vec::from_iter(messages.iter().map(|message| message.text().to_owned()));
        payloads.sort();
        payloads
    };
    let theirs = (theirs.iter().zip(counts))
        .map(|(queue, count)| payloads(client.subscribe(queue).wait_for_messages(count)))
        .collect();
    let ours = (subscribers.iter()).map(|subscriber| payloads(subscriber.received()));
    (ours.collect(), theirs)
}

struct Generator {
    rng: Rng,
    /// Enough header names that a message reaches only a few queues, so that one wrong match shows.
    name_count: usize,
    float: f64,
}

impl Generator {
    /// Binding arguments with at least one key that counts.
    fn arguments(&mut self) -> Fields {
        let mut fields = Fields::new();
        let modes = ["all", "any", "all-with-x", "any-with-x"];
        if let Some(mode) = modes.get(self.rng.usize(..=modes.len())) {
            fields.insert("x-match".to_owned(), json!(mode));
        }
        fields.insert(
            format!("name{}", self.rng.usize(..self.name_count)),
            self.value(),
        );
        for _ in 0..self.rng.usize(..3) {
            fields.insert(self.name(), self.value());
        }
        fields
    }

    /// A message whose headers are those of a binding, with some left out, changed or added.
    fn message_near(&mut self, model: &Fields, number: usize) -> Message {
        let mut message = Message::numbered("", number);
        for (name, wanted) in model.iter().filter(|(name, _)| *name != "x-match") {
            let value = match self.rng.u8(..6) {
                0 => continue,
                1 => self.value(),
                _ => wanted.clone(),
            };
            message = message.typed_header(name, on_wire(&value, &mut self.rng));
        }
        if self.rng.bool() {
            message = message.typed_header(&self.name(), on_wire(&self.value(), &mut self.rng));
        }
        message
    }

    fn name(&mut self) -> String {
        let stem = ["name", "name", "name", "Name", "x-name", "X-name"][self.rng.usize(..6)];
        format!("{stem}{}", self.rng.usize(..self.name_count))
    }

    /// Values that a loose comparison would confuse.
    fn value(&mut self) -> Value {
        let values = json!([
            null,
            true,
            false,
            0,
            1,
            -1,
            self.float,
            0.5,
            9007199254740992_i64,
            9007199254740993_i64,
            "",
            "1",
            "1.0",
            "true",
            "a",
            "A",
            "é",
        ]);
        self.rng.choice(values.as_array().unwrap()).unwrap().clone()
    }
}

/// `value` in any of the wire types that hold it exactly.
fn on_wire(value: &Value, rng: &mut Rng) -> AMQPValue {
    let forms: Vec<Option<AMQPValue>> = match value {
        Value::Bool(flag) => return (*flag).into(),
        Value::String(string) => vec![
            Some(text(string)),
            Some(AMQPValue::ByteArray(string.as_bytes().into())),
        ],
        Value::Number(number) => match (number.as_i64(), number.as_f64()) {
            (Some(integer), _) => vec![
                i8::try_from(integer).ok().map(Into::into),
                u8::try_from(integer).ok().map(Into::into),
                i16::try_from(integer).ok().map(Into::into),
                i32::try_from(integer).ok().map(Into::into),
                u32::try_from(integer).ok().map(Into::into),
                Some(integer.into()),
            ],
            (_, float) => vec![
                float.map(Into::into),
                float.map(|float| (float as f32).into()),
            ],
        },
        _ => return AMQPValue::Void,
    };
    let forms = Vec::from_iter(forms.into_iter().flatten());
    rng.choice(forms).unwrap()
}
