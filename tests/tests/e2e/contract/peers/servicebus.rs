//! A Service Bus queue: on the scripted server, or in the namespace that `SHARDBRIDGE_TEST_SERVICEBUS` names.

use std::cell::RefCell;
use std::process::Command;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use shardbridge_tests::Direction::ToServer;
use shardbridge_tests::servicebus::{
    self, Entity, KEY, KEY_NAME, MessageState, Options, QueueClient,
};
use shardbridge_tests::{Config, Flow, Process, Proxy};

use super::Amqp10;
use super::amqp10::{read, write};
use crate::contract::message::Message;
use crate::contract::peer::{
    Addressed, Guarded, Limited, Missing, PASSWORD_VARIABLE, Peer, Restarting, Site, Source, Target,
};

const NAMESPACE_VARIABLE: &str = "SHARDBRIDGE_TEST_SERVICEBUS";
/// What that namespace must have. The tests take turns with them, and empty them.
const QUEUES: [&str; 2] = ["shardbridge-contract-1", "shardbridge-contract-2"];
const SCRIPTED_QUEUE: &str = "contract";

/// For the cases that need no fault, and no look inside the service.
pub enum ServiceBus {
    Scripted(ScriptedServiceBus),
    Given(Box<RefCell<QueueClient>>, Turn),
}

/// The use of one of the [`QUEUES`].
pub struct Turn(&'static str);

static TAKEN: Mutex<Vec<&str>> = Mutex::new(Vec::new());
static RETURNED: Condvar = Condvar::new();

impl Turn {
    /// Only one test needs both queues, so nothing waits for ever.
    fn wait() -> Self {
        let mut taken = TAKEN.lock().unwrap();
        loop {
            if let Some(queue) = QUEUES.into_iter().find(|queue| !taken.contains(queue)) {
                taken.push(queue);
                return Self(queue);
            }
            taken = RETURNED.wait(taken).unwrap();
        }
    }

    /// The router expands the variable itself, so the key is in no file.
    fn endpoint(&self, id: &str, side: &str) -> Value {
        let connection_string = format!("${{{NAMESPACE_VARIABLE}}}");
        endpoint(id, side, &connection_string, Some(self.0))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        TAKEN.lock().unwrap().retain(|queue| *queue != self.0);
        RETURNED.notify_all();
    }
}

impl Peer for ServiceBus {
    fn start(site: &Site) -> Self {
        let Ok(connection_string) = std::env::var(NAMESPACE_VARIABLE) else {
            return Self::Scripted(ScriptedServiceBus::start(site));
        };
        let turn = Turn::wait();
        let mut client = QueueClient::connect(&connection_string, turn.0);
        client.purge();
        Self::Given(Box::new(client.into()), turn)
    }

    fn carried(value: &Value) -> Value {
        Amqp10::carried(value)
    }
}

impl Source for ServiceBus {
    fn receiver(&self, config: Config) -> Config {
        match self {
            Self::Scripted(peer) => peer.receiver(config),
            Self::Given(_, turn) => config.set("receivers.in", turn.endpoint("in", "receiver")),
        }
    }

    fn offer(&self, messages: Vec<Message>) {
        match self {
            Self::Scripted(peer) => peer.offer(messages),
            Self::Given(client, _) => {
                (messages.into_iter()).for_each(|each| client.borrow_mut().send(write(each)));
            }
        }
    }

    fn untaken(&self) -> usize {
        unreachable!("a peek does not show locks, so this case needs `ScriptedServiceBus`")
    }

    fn unacknowledged(&self) -> usize {
        match self {
            Self::Scripted(peer) => peer.unacknowledged(),
            Self::Given(client, _) => client.borrow_mut().peek().len(),
        }
    }
}

impl Target for ServiceBus {
    fn sender(&self, config: Config) -> Config {
        match self {
            Self::Scripted(peer) => peer.sender(config),
            Self::Given(_, turn) => config.set("senders.out", turn.endpoint("out", "sender")),
        }
    }

    fn received(&self) -> Vec<Message> {
        match self {
            Self::Scripted(peer) => peer.received(),
            Self::Given(client, _) => client.borrow_mut().peek().into_iter().map(read).collect(),
        }
    }

    fn stall(&self) {
        unreachable!("no proxy can stand before Azure, so this case needs `ScriptedServiceBus`")
    }

    fn resume(&self) {
        unreachable!("nothing is stalled")
    }
}

/// A namespace of the test's own, behind a proxy.
pub struct ScriptedServiceBus {
    proxy: Proxy,
    bus: servicebus::ServiceBus,
    queue: Option<Entity>,
    key: String,
    is_addressed: bool,
}

impl ScriptedServiceBus {
    fn queue(&self) -> &Entity {
        self.queue.as_ref().expect("the queue was created")
    }

    fn endpoint(&self, id: &str, side: &str) -> Value {
        let connection_string =
            servicebus::ServiceBus::connection_string_for(self.proxy.port(), KEY_NAME, &self.key);
        let queue = (!self.is_addressed).then_some(SCRIPTED_QUEUE);
        endpoint(id, side, &connection_string, queue)
    }
}

impl Peer for ScriptedServiceBus {
    fn start(site: &Site) -> Self {
        let mut peer = Self::missing(site);
        peer.create();
        peer
    }

    fn carried(value: &Value) -> Value {
        Amqp10::carried(value)
    }
}

impl Source for ScriptedServiceBus {
    fn receiver(&self, config: Config) -> Config {
        config
            .set("receivers.in", self.endpoint("in", "receiver"))
            .set("receivers.in.options.receiver.prefetch_count", 32)
    }

    fn offer(&self, messages: Vec<Message>) {
        (messages.into_iter()).for_each(|each| self.queue().put(&write(each)));
    }

    fn untaken(&self) -> usize {
        self.queue().count(MessageState::Available)
    }

    fn unacknowledged(&self) -> usize {
        self.queue().messages().len() - self.queue().count(MessageState::Completed)
    }
}

impl Target for ScriptedServiceBus {
    fn sender(&self, config: Config) -> Config {
        let config = config.set("senders.out", self.endpoint("out", "sender"));
        if self.is_addressed {
            config.address("{place}")
        } else {
            config
        }
    }

    fn received(&self) -> Vec<Message> {
        let messages = self.queue().messages().into_iter();
        messages.map(|stored| read(stored.message)).collect()
    }

    fn stall(&self) {
        self.proxy.set_flow(ToServer, Flow::Stall);
    }

    fn resume(&self) {
        self.proxy.heal();
    }
}

impl Restarting for ScriptedServiceBus {
    fn go_down(&mut self) {
        self.proxy.go_down();
    }

    fn come_back(&mut self) {
        self.proxy.heal();
    }
}

impl Guarded for ScriptedServiceBus {
    const REFUSAL: &str = "InvalidSignature";

    fn guarded(site: &Site) -> Self {
        Self {
            key: format!("${{{PASSWORD_VARIABLE}}}"),
            ..Self::start(site)
        }
    }

    fn password(&self) -> &str {
        KEY
    }
}

impl Missing for ScriptedServiceBus {
    const ABSENCE: &str = "could not be found";

    fn missing(_: &Site) -> Self {
        let bus = servicebus::ServiceBus::start();
        Self {
            proxy: Proxy::tcp(bus.port()),
            bus,
            queue: None,
            key: KEY.into(),
            is_addressed: false,
        }
    }

    fn create(&mut self) {
        self.queue = Some(self.bus.queue_with(SCRIPTED_QUEUE, short_locks()));
    }
}

impl Limited for ScriptedServiceBus {
    fn limited(site: &Site) -> (Self, fn(Message) -> Message) {
        (Self::start(site), |message| {
            message.padded_to(Options::default().max_message_bytes as usize)
        })
    }
}

impl Addressed for ScriptedServiceBus {
    fn addressed(site: &Site) -> (Self, String, String) {
        let peer = Self {
            is_addressed: true,
            ..Self::start(site)
        };
        (peer, SCRIPTED_QUEUE.into(), "absent".into())
    }
}

/// What a killed router held comes again only when its lock ends. A shorter one would not survive a stall of 3 s.
fn short_locks() -> Options {
    Options {
        lock: Duration::from_secs(6),
        ..Options::default()
    }
}

fn endpoint(id: &str, side: &str, connection_string: &str, queue: Option<&str>) -> Value {
    let mut options = json!({"connection": {"connection_string": connection_string}});
    if let Some(queue) = queue {
        options[side] = json!({"queue_name": queue});
    }
    json!({"id": id, "transport": "servicebus", "options": options})
}

/// Runs some cases in a process of their own, as a user would against Azure.
#[test]
fn the_variable_selects_another_namespace() {
    let bus = servicebus::ServiceBus::start();
    let queues = QUEUES.map(|name| bus.queue(name));
    queues[0].put_data("left by an earlier run");
    let mut command = Command::new(std::env::current_exe().expect("the test's own path"));
    command
        .env(NAMESPACE_VARIABLE, bus.connection_string())
        .args([
            "--nocapture",
            "contract::servicebus::from_servicebus::keeps_the_message",
            "contract::servicebus::pairs::servicebus::to_servicebus",
        ]);

    let finished = Process::spawn("the cases", &mut command).finish();

    assert_eq!(finished.code, Some(0), "{finished:?}");
    let sent: usize = queues.iter().map(|queue| queue.messages().len()).sum();
    assert_eq!(sent, 1 + Message::samples().len() + 2);
}
