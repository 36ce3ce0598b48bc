//! lapin as a blocking client that declares, publishes and consumes.

use std::sync::LazyLock;

use lapin::options::{
    BasicConsumeOptions, BasicPublishOptions, ExchangeDeclareOptions, QueueDeclareOptions,
};
use lapin::types::FieldTable;
use lapin::{Channel, Confirmation, Connection, ExchangeKind, Queue};
use tokio::runtime::{Builder, Runtime};

use super::{Message, Subscriber, unique_name};
use crate::wait::DEADLINE;
use crate::wait_for;

const REPLY_SUCCESS: u16 = 200;

/// Runs the async clients of this process.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    let runtime = builder.worker_threads(1).enable_all().build();
    runtime.expect("start the clients' runtime")
});

/// A connection with one channel in confirm mode. It never reconnects, so that a test cannot miss a broken connection.
pub struct Client {
    connection: Connection,
    channel: Channel,
}

#[track_caller]
fn complete<T>(what: &str, request: impl Future<Output = lapin::Result<T>>) -> T {
    match RUNTIME.block_on(async { tokio::time::timeout(DEADLINE, request).await }) {
        Ok(Ok(answer)) => answer,
        Ok(Err(error)) => panic!("cannot {what}: {error}"),
        Err(_) => panic!("waited {DEADLINE:?} to {what}"),
    }
}

impl Client {
    /// Connects to an `amqp://` URL.
    #[track_caller]
    pub fn connect(url: &str) -> Self {
        complete("connect to RabbitMQ", async {
            let connection = Connection::connect(url, Default::default()).await?;
            let channel = connection.create_channel().await?;
            channel.confirm_select(Default::default()).await?;
            Ok(Self {
                connection,
                channel,
            })
        })
    }

    /// Declares a durable queue with a [`unique_name`], and returns that.
    #[track_caller]
    pub fn new_queue(&self, stem: &str) -> String {
        let name = unique_name(stem);
        self.declare_queue(&name, FieldTable::default());
        name
    }

    /// Declares a durable queue.
    #[track_caller]
    pub fn declare_queue(&self, name: &str, arguments: FieldTable) {
        self.declare(name, QueueDeclareOptions::durable(), arguments);
    }

    /// Declares a queue that ends with this client, which is quicker than a durable one.
    #[track_caller]
    pub fn declare_exclusive_queue(&self, name: &str) {
        self.declare(name, QueueDeclareOptions::exclusive(), Default::default());
    }

    /// Deletes a queue with its messages, which cancels its consumers.
    #[track_caller]
    pub fn delete_queue(&self, name: &str) {
        let request = self.channel.queue_delete(name.into(), Default::default());
        complete("delete a queue", request);
    }

    /// Declares a durable exchange of a `kind` such as `direct`, `fanout`, `topic` or `headers`.
    #[track_caller]
    pub fn declare_exchange(&self, name: &str, kind: &str) {
        let options = ExchangeDeclareOptions {
            durable: true,
            ..Default::default()
        };
        let kind = ExchangeKind::Custom(kind.to_owned());
        let request = self
            .channel
            .exchange_declare(name.into(), kind, options, Default::default());
        complete("declare an exchange", request);
    }

    /// Deletes an exchange with its bindings.
    #[track_caller]
    pub fn delete_exchange(&self, name: &str) {
        let request = self
            .channel
            .exchange_delete(name.into(), Default::default());
        complete("delete an exchange", request);
    }

    /// Binds a queue to an exchange.
    #[track_caller]
    pub fn bind(&self, queue: &str, exchange: &str, routing_key: &str, arguments: FieldTable) {
        let request = self.channel.queue_bind(
            queue.into(),
            exchange.into(),
            routing_key.into(),
            Default::default(),
            arguments,
        );
        complete("bind a queue", request);
    }

    /// Publishes one message, and waits until it is in a queue.
    #[track_caller]
    pub fn publish(&self, message: Message) {
        self.publish_all([message]);
    }

    /// Publishes messages in order, and waits until each is in a queue. A return or a nack fails the test.
    #[track_caller]
    pub fn publish_all(&self, messages: impl IntoIterator<Item = Message>) {
        let options = BasicPublishOptions {
            mandatory: true,
            ..Default::default()
        };
        let mut confirms = Vec::new();
        for message in messages {
            let request = self.channel.basic_publish(
                message.exchange.into(),
                message.routing_key.into(),
                options,
                &message.payload,
                message.properties,
            );
            confirms.push(complete("publish", request));
        }
        for confirm in confirms {
            assert_eq!(complete("get a confirm", confirm), Confirmation::Ack(None));
        }
    }

    /// Starts to consume a queue.
    #[track_caller]
    pub fn subscribe(&self, queue: &str) -> Subscriber {
        let options = BasicConsumeOptions {
            no_ack: true,
            ..Default::default()
        };
        let request =
            self.channel
                .basic_consume(queue.into(), "".into(), options, Default::default());
        Subscriber::start(queue, complete("consume a queue", request))
    }

    /// Waits for a queue's first message and rejects it for good, so that the broker dead-letters it.
    #[track_caller]
    pub fn reject_next(&self, queue: &str) {
        let message = wait_for("a message to reject", || {
            let request = self.channel.basic_get(queue.into(), Default::default());
            complete("get a message", request)
        });
        complete("reject", message.acker.reject(Default::default()));
    }

    /// How many messages of a queue are ready, which leaves out those delivered and not yet acknowledged.
    #[track_caller]
    pub fn ready_count(&self, queue: &str) -> usize {
        self.inspect(queue).message_count() as usize
    }

    /// How many consumers a queue has.
    #[track_caller]
    pub fn consumer_count(&self, queue: &str) -> usize {
        self.inspect(queue).consumer_count() as usize
    }

    /// Whether a queue exists.
    #[track_caller]
    pub fn has_queue(&self, queue: &str) -> bool {
        // The answer "no" closes the channel that asked.
        complete("look for a queue", async {
            let channel = self.connection.create_channel().await?;
            let passive = QueueDeclareOptions::default().passive();
            let request = channel.queue_declare(queue.into(), passive, Default::default());
            Ok(request.await.is_ok())
        })
    }

    #[track_caller]
    fn inspect(&self, queue: &str) -> Queue {
        let passive = QueueDeclareOptions::default().passive();
        self.declare(queue, passive, FieldTable::default())
    }

    #[track_caller]
    fn declare(&self, name: &str, options: QueueDeclareOptions, arguments: FieldTable) -> Queue {
        let request = self.channel.queue_declare(name.into(), options, arguments);
        complete("declare a queue", request)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // The broker may be gone or blocked, so the outcome does not matter and the wait is short.
        let close = self.connection.close(REPLY_SUCCESS, "done".into());
        let _ = RUNTIME.block_on(async { tokio::time::timeout(DEADLINE / 60, close).await });
    }
}
