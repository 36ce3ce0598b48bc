//! rumqttc's clients as the independent publisher and subscriber.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use rumqttc as v3;
use rumqttc::v5;
use rumqttc::v5::mqttbytes::v5::{Filter, Packet};

use super::Message;
use crate::wait::{DEADLINE, poll};

const QUEUE_LENGTH: usize = 1024;
const PACKET_BYTES_MAX: u32 = 256 * 1024 * 1024 - 1;
const KEEP_ALIVE: Duration = Duration::from_secs(600);

/// A connected client with a clean session. It keeps all that it receives, and never reconnects, so that a
/// test cannot miss a broken connection.
pub struct Client {
    handle: Handle,
    state: Arc<Mutex<State>>,
}

enum Handle {
    V5(v5::Client),
    V311(v3::Client),
}

#[derive(Default)]
struct State {
    /// Requests that the broker has yet to answer. The first is CONNECT.
    unanswered: usize,
    received: Vec<Message>,
    failure: Option<String>,
}

enum Event {
    Answer,
    Message(Box<Message>),
    Other,
}

impl Client {
    /// Connects with MQTT 5.
    #[track_caller]
    pub fn connect(port: u16) -> Self {
        Self::of_v5(v5::MqttOptions::new(next_client_id(), "127.0.0.1", port))
    }

    /// Connects under another client's id with a clean start, and on MQTT 5 leaves an empty session behind.
    #[track_caller]
    pub fn evicting(port: u16, client_id: &str, is_v5: bool) -> Self {
        if !is_v5 {
            return Self::of_v311(v3::MqttOptions::new(client_id, "127.0.0.1", port));
        }
        let mut options = v5::MqttOptions::new(client_id, "127.0.0.1", port);
        options.set_session_expiry_interval(Some(600));
        Self::of_v5(options)
    }

    #[track_caller]
    fn of_v5(options: v5::MqttOptions) -> Self {
        let client = Self::start_v5(options);
        client.wait_for_answers();
        client
    }

    /// Connects with MQTT 5, and resumes a session that never expires. The error is why it could not.
    pub fn resuming(port: u16, client_id: &str) -> Result<Self, String> {
        let mut options = v5::MqttOptions::new(client_id, "127.0.0.1", port);
        options
            .set_clean_start(false)
            .set_session_expiry_interval(Some(u32::MAX));
        let client = Self::start_v5(options);
        client.answers().map(|()| client)
    }

    fn start_v5(mut options: v5::MqttOptions) -> Self {
        let mut network = v3::NetworkOptions::new();
        network.set_tcp_nodelay(true);
        options
            .set_network_options(network)
            .set_connection_timeout(DEADLINE.as_secs())
            .set_keep_alive(KEEP_ALIVE)
            .set_receive_maximum(Some(u16::MAX))
            .set_max_packet_size(Some(PACKET_BYTES_MAX));
        let (client, mut connection) = v5::Client::new(options, QUEUE_LENGTH);
        let mut failure: Option<String> = None;
        Self::start(Handle::V5(client), move || {
            // What was read before a failure may have been acknowledged, and so must not be lost.
            let event = match &failure {
                None => connection.recv().map_err(|_| "closed")?,
                Some(cause) => Ok(connection.eventloop.state.events.pop_front().ok_or(cause)?),
            };
            let Ok(v5::Event::Incoming(packet)) =
                event.map_err(|error| failure = Some(error.to_string()))
            else {
                return Ok(Event::Other);
            };
            Ok(match packet {
                Packet::Publish(publish) => Event::Message(Box::new(publish.into())),
                Packet::ConnAck(_) | Packet::SubAck(_) | Packet::PubAck(_) | Packet::PubComp(_) => {
                    Event::Answer
                }
                _ => Event::Other,
            })
        })
    }

    /// Connects with MQTT 3.1.1.
    #[track_caller]
    pub fn connect_v311(port: u16) -> Self {
        Self::of_v311(v3::MqttOptions::new(next_client_id(), "127.0.0.1", port))
    }

    #[track_caller]
    fn of_v311(mut options: v3::MqttOptions) -> Self {
        use v3::Packet::{ConnAck, PubAck, PubComp, Publish, SubAck};
        let size_bytes = PACKET_BYTES_MAX as usize;
        options
            .set_keep_alive(KEEP_ALIVE)
            // A stock Mosquitto hangs up on more QoS 2 publishes than this, and 3.1.1 has no way to say so.
            .set_inflight(20)
            .set_max_packet_size(size_bytes, size_bytes);
        let (client, mut connection) = v3::Client::new(options, QUEUE_LENGTH);
        let client = Self::start(Handle::V311(client), move || {
            let event = connection.recv().map_err(|_| "closed")?;
            Ok(match event.map_err(|error| error.to_string())? {
                v3::Event::Incoming(Publish(publish)) => Event::Message(Box::new(Message {
                    qos: publish.qos as u8,
                    retain: publish.retain,
                    ..Message::new(&publish.topic, publish.payload)
                })),
                v3::Event::Incoming(ConnAck(_) | SubAck(_) | PubAck(_) | PubComp(_)) => {
                    Event::Answer
                }
                _ => Event::Other,
            })
        });
        client.wait_for_answers();
        client
    }

    fn start(
        handle: Handle,
        mut next: impl FnMut() -> Result<Event, String> + Send + 'static,
    ) -> Self {
        let state = Arc::new(Mutex::new(State {
            unanswered: 1,
            ..State::default()
        }));
        let client = Self {
            handle,
            state: Arc::clone(&state),
        };
        thread::spawn(move || {
            loop {
                match next() {
                    Ok(Event::Answer) => state.lock().unwrap().unanswered -= 1,
                    Ok(Event::Message(message)) => state.lock().unwrap().received.push(*message),
                    Ok(Event::Other) => {}
                    Err(failure) => return state.lock().unwrap().failure = Some(failure),
                }
            }
        });
        client
    }

    /// Subscribes at QoS 2, and in MQTT 5 with Retain As Published, so that messages arrive as they were sent.
    #[track_caller]
    pub fn subscribed_to(self, filter: &str) -> Self {
        self.try_subscribe(filter).expect("a subscription");
        self
    }

    /// As [`subscribed_to`](Self::subscribed_to), where the connection may break.
    pub fn try_subscribe(&self, filter: &str) -> Result<(), String> {
        self.lock().unanswered += 1;
        let queued = match &self.handle {
            Handle::V5(client) => {
                let filter = Filter::new(filter, v5::mqttbytes::QoS::ExactlyOnce);
                client
                    .subscribe_many([Filter {
                        preserve_retain: true,
                        ..filter
                    }])
                    .is_ok()
            }
            Handle::V311(client) => client.subscribe(filter, v3::QoS::ExactlyOnce).is_ok(),
        };
        queued
            .then_some(())
            .ok_or(format!("cannot subscribe to {filter}"))?;
        self.answers()
    }

    /// Publishes one message, and waits until the broker has acknowledged it.
    #[track_caller]
    pub fn publish(&self, message: Message) {
        self.publish_all([message]);
    }

    /// Publishes messages in order, and waits until the broker has acknowledged them.
    #[track_caller]
    pub fn publish_all(&self, messages: impl IntoIterator<Item = Message>) {
        self.try_publish_all(messages).expect("publishing");
    }

    /// As [`publish_all`](Self::publish_all), where the connection may break.
    pub fn try_publish_all(
        &self,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<(), String> {
        for message in messages {
            self.lock().unanswered += usize::from(message.qos > 0);
            let Message {
                topic,
                payload,
                qos,
                retain,
                properties,
            } = message;
            let queued = match &self.handle {
                Handle::V5(client) => {
                    let qos = v5::mqttbytes::qos(qos).expect("QoS is 0, 1 or 2");
                    client
                        .publish_with_properties(topic, qos, retain, payload, properties)
                        .is_ok()
                }
                Handle::V311(client) => {
                    let qos = v3::qos(qos).expect("QoS is 0, 1 or 2");
                    client.publish(topic, qos, retain, payload).is_ok()
                }
            };
            if !queued {
                return Err(format!("cannot publish: {:?}", self.lock().failure));
            }
        }
        self.answers()
    }

    /// Takes what has arrived. With none left, the error is why the connection has ended.
    pub fn take_received(&self) -> Result<Vec<Message>, String> {
        let mut state = self.lock();
        match &state.failure {
            Some(failure) if state.received.is_empty() => Err(failure.clone()),
            _ => Ok(std::mem::take(&mut state.received)),
        }
    }

    /// All that has arrived so far.
    pub fn received(&self) -> Vec<Message> {
        self.lock().received.clone()
    }

    /// Waits until at least `count` messages have arrived, and returns all so far.
    #[track_caller]
    pub fn wait_for_messages(&self, count: usize) -> Vec<Message> {
        let failure = self.wait(|state| state.received.len() >= count);
        let received = self.received();
        assert!(
            received.len() >= count,
            "{} of {count} messages arrived {failure}",
            received.len()
        );
        received
    }

    /// Waits until each of the numbers has arrived at least once, and returns all messages so far.
    #[track_caller]
    pub fn wait_for_numbers(&self, numbers: Range<usize>) -> Vec<Message> {
        let mut missing: BTreeSet<usize> = numbers.collect();
        let mut checked = 0;
        let failure = self.wait(|state| {
            for message in &state.received[checked..] {
                missing.remove(&message.number());
            }
            checked = state.received.len();
            missing.is_empty()
        });
        let first: Vec<_> = missing.iter().take(10).collect();
        assert!(
            missing.is_empty(),
            "{} messages are missing {failure}: {first:?}",
            missing.len()
        );
        self.received()
    }

    #[track_caller]
    fn wait_for_answers(&self) {
        self.answers().expect("answers");
    }

    fn answers(&self) -> Result<(), String> {
        let failure = self.wait(|state| state.unanswered == 0);
        match self.lock().unanswered {
            0 => Ok(()),
            count => Err(format!("{count} requests are unanswered {failure}")),
        }
    }

    /// Waits for `done`, a broken connection or the deadline. Returns the words for a failure.
    fn wait(&self, mut done: impl FnMut(&State) -> bool) -> String {
        poll(|| {
            let state = self.lock();
            (done(&state) || state.failure.is_some()).then_some(())
        });
        match &self.lock().failure {
            Some(failure) => format!("when the client's connection broke ({failure})"),
            None => format!("after {DEADLINE:?}"),
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = match &self.handle {
            Handle::V5(client) => client.try_disconnect().is_ok(),
            Handle::V311(client) => client.try_disconnect().is_ok(),
        };
    }
}

fn next_client_id() -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    format!("test-client-{}", COUNT.fetch_add(1, Ordering::Relaxed))
}
