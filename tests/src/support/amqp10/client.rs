//! fe2o3-amqp as a blocking client that sends and receives.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::definitions::SenderSettleMode;
use fe2o3_amqp::types::messaging::{Message as Generic, SerializableBody};
use fe2o3_amqp::{Connection, Receiver, Sender, Session};
use tokio::net::TcpStream;

use super::Message;
use crate::rabbitmq::{RUNTIME, unique_name};
use crate::wait::{DEADLINE, poll};

/// A connection with one session, logged in as `guest`. It never reconnects.
pub struct Client {
    /// By address. They stay attached, as RabbitMQ 3.10 and the library cannot agree on closing one.
    senders: RefCell<HashMap<String, Sender>>,
    session: RefCell<SessionHandle<()>>,
    _connection: ConnectionHandle<()>,
}

#[track_caller]
pub(crate) fn complete<T, E: Debug>(what: &str, request: impl Future<Output = Result<T, E>>) -> T {
    match RUNTIME.block_on(async { tokio::time::timeout(DEADLINE, request).await }) {
        Ok(Ok(answer)) => answer,
        Ok(Err(error)) => panic!("cannot {what}: {error:?}"),
        Err(_) => panic!("waited {DEADLINE:?} to {what}"),
    }
}

impl Client {
    /// Connects to a loopback port.
    #[track_caller]
    pub fn connect(port: u16) -> Self {
        let stream = complete("connect", TcpStream::connect(("127.0.0.1", port)));
        stream.set_nodelay(true).expect("set TCP_NODELAY");
        let login = SaslProfile::Plain {
            username: "guest".into(),
            password: "guest".into(),
        };
        let builder = Connection::builder().container_id(unique_name("client"));
        let mut connection = complete(
            "log in",
            builder.sasl_profile(login).open_with_stream(stream),
        );
        Self {
            senders: RefCell::default(),
            session: complete("begin a session", Session::begin(&mut connection)).into(),
            _connection: connection,
        }
    }

    /// Sends messages in order, and waits until each is accepted.
    #[track_caller]
    pub fn send_all<B: SerializableBody>(
        &self,
        address: &str,
        messages: impl IntoIterator<Item = Generic<B>>,
    ) {
        let mut senders = self.senders.borrow_mut();
        if !senders.contains_key(address) {
            let builder = (Sender::builder()
                .name(unique_name("sender"))
                .target(address))
            .sender_settle_mode(SenderSettleMode::Unsettled);
            let sender = complete("attach", builder.attach(&mut self.session.borrow_mut()));
            senders.insert(address.into(), sender);
        }
        let sender = senders.get_mut(address).expect("it is attached");
        let send = |message| complete("send", sender.send_batchable::<B>(message));
        for outcome in Vec::from_iter(messages.into_iter().map(send)) {
            let outcome = complete("get an outcome", outcome);
            assert!(outcome.is_accepted(), "{outcome:?}");
        }
    }

    /// Starts to take every message of an address.
    #[track_caller]
    pub fn subscribe(&self, address: &str) -> Subscriber {
        let builder = Receiver::builder()
            .name(unique_name("receiver"))
            .source(address);
        let mut receiver = complete("attach", builder.attach(&mut self.session.borrow_mut()));
        let received = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::clone(&received);
        RUNTIME.spawn(async move {
            while let Ok(delivery) = receiver.recv().await
                && receiver.accept(&delivery).await.is_ok()
            {
                shared.lock().unwrap().push(delivery.into_message());
            }
        });
        Subscriber { received }
    }
}

/// Keeps what it receives, for as long as the [`Client`] that made it lives.
pub struct Subscriber {
    received: Arc<Mutex<Vec<Message>>>,
}

impl Subscriber {
    /// All that has arrived so far.
    pub fn received(&self) -> Vec<Message> {
        self.received.lock().unwrap().clone()
    }

    /// Waits until at least `count` messages have arrived, and returns all so far.
    #[track_caller]
    pub fn wait_for_messages(&self, count: usize) -> Vec<Message> {
        poll(|| (self.received.lock().unwrap().len() >= count).then_some(()));
        let received = self.received();
        assert!(
            received.len() >= count,
            "{} of {count} messages arrived",
            received.len()
        );
        received
    }
}
