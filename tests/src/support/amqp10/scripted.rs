//! A target on fe2o3-amqp's acceptor, for the outcomes that RabbitMQ never gives.

use std::sync::{Arc, Mutex};

use fe2o3_amqp::Receiver;
use fe2o3_amqp::acceptor::{
    ConnectionAcceptor, LinkAcceptor, LinkEndpoint, SaslAnonymousMechanism, SessionAcceptor,
};
use fe2o3_amqp::types::definitions::{AmqpError, Error};
use fe2o3_amqp::types::messaging::Modified;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::{Message, number_of};
use crate::rabbitmq::RUNTIME;

/// What a [`ScriptedTarget`] does with a delivery.
#[derive(Clone, Debug)]
pub enum Verdict {
    /// The outcome `accepted`.
    Accept,
    /// The outcome `released`.
    Release,
    /// The outcome `modified`, with `delivery-failed` set.
    Modify {
        /// Its `undeliverable-here`.
        is_undeliverable: bool,
    },
    /// The outcome `rejected`, with this condition.
    Reject(Option<AmqpError>),
    /// No outcome: the link is closed, and its session stays.
    Detach,
}

/// Takes [`numbered`](super::numbered) messages at any address, after SASL ANONYMOUS.
pub struct ScriptedTarget {
    port: u16,
    shared: Arc<Shared>,
    listening: JoinHandle<()>,
}

struct Shared {
    script: fn(usize, usize) -> Verdict,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    connections: usize,
    attached: usize,
    detached: usize,
    offered: Vec<usize>,
    accepted: Vec<usize>,
}

impl ScriptedTarget {
    /// `script` gets a message's number, and how often that was offered before.
    pub fn start(script: fn(usize, usize) -> Verdict) -> Self {
        let listener = (RUNTIME.block_on(TcpListener::bind("127.0.0.1:0"))).expect("bind a port");
        let port = listener.local_addr().expect("a bound address").port();
        let record = Mutex::default();
        let shared = Arc::new(Shared { script, record });
        let serving = Arc::clone(&shared);
        let listening = RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(Arc::clone(&serving).serve(stream));
            }
        });
        Self {
            port,
            shared,
            listening,
        }
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// How many connections it has had.
    pub fn connection_count(&self) -> usize {
        self.shared.record.lock().unwrap().connections
    }

    /// How many links it has had, and how many of them are still attached.
    pub fn link_counts(&self) -> (usize, usize) {
        let record = self.shared.record.lock().unwrap();
        (record.attached, record.attached - record.detached)
    }

    /// How often a message was offered.
    pub fn offers_of(&self, number: usize) -> usize {
        self.shared.record.lock().unwrap().offers_of(number)
    }

    /// The numbers of the messages that it accepted, in order.
    pub fn accepted(&self) -> Vec<usize> {
        self.shared.record.lock().unwrap().accepted.clone()
    }
}

impl Drop for ScriptedTarget {
    fn drop(&mut self) {
        self.listening.abort();
    }
}

impl Record {
    fn offers_of(&self, number: usize) -> usize {
        self.offered.iter().filter(|each| **each == number).count()
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, stream: TcpStream) -> Option<()> {
        self.record.lock().unwrap().connections += 1;
        stream.set_nodelay(true).ok()?;
        let acceptor = ConnectionAcceptor::builder()
            .container_id("scripted")
            .sasl_acceptor(SaslAnonymousMechanism::new())
            .build();
        let mut connection = acceptor.accept(stream).await.ok()?;
        while let Ok(mut session) = SessionAcceptor::new().accept(&mut connection).await {
            let shared = Arc::clone(&self);
            tokio::spawn(async move {
                let links = LinkAcceptor::new();
                while let Ok(LinkEndpoint::Receiver(link)) = links.accept(&mut session).await {
                    shared.record.lock().unwrap().attached += 1;
                    tokio::spawn(Arc::clone(&shared).answer(link));
                }
            });
        }
        None
    }

    async fn answer(self: Arc<Self>, mut link: Receiver) {
        while let Ok(delivery) = link.recv().await {
            let answered = match self.judge(delivery.message()) {
                Verdict::Accept => link.accept(&delivery).await,
                Verdict::Release => link.release(&delivery).await,
                Verdict::Modify { is_undeliverable } => {
                    let outcome = Modified {
                        delivery_failed: Some(true),
                        undeliverable_here: Some(is_undeliverable),
                        message_annotations: None,
                    };
                    link.modify(&delivery, outcome).await
                }
                Verdict::Reject(condition) => {
                    let error = condition.map(|each| Error::new(each, "scripted".to_owned(), None));
                    link.reject(&delivery, error).await
                }
                Verdict::Detach => break,
            };
            if answered.is_err() {
                break;
            }
        }
        self.record.lock().unwrap().detached += 1;
        // The router may have closed it first.
        let _ = link.close().await;
    }

    fn judge(&self, message: &Message) -> Verdict {
        let (number, mut record) = (number_of(message), self.record.lock().unwrap());
        let verdict = (self.script)(number, record.offers_of(number));
        record.offered.push(number);
        if matches!(verdict, Verdict::Accept) {
            record.accepted.push(number);
        }
        verdict
    }
}
