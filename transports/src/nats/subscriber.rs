//! A subscription of core NATS, which keeps nothing and cannot be asked to wait.

use std::pin::pin;
use std::sync::atomic::Ordering;

use futures_util::StreamExt;
use shardbridge_core::message::Property;
use shardbridge_core::ports::{Connector, Link, LinkSetup, Room};

use super::connection::Connection;
use super::mapping;
use super::options::ReceiverOptions;
use crate::edge::{self, Down, Feed, Source};

/// What may wait for the shard. The rest is dropped, and counted.
const QUEUED_MAX: Room = Room {
    messages: 65_536,
    bytes: 32 << 20,
};

#[derive(Clone)]
pub struct Subscriber {
    pub options: ReceiverOptions,
    pub queue_group: Option<String>,
}

impl Connector for Subscriber {
    fn open(&self, setup: LinkSetup) -> Box<dyn Link> {
        edge::receiver(&self.options.name, &setup, self.clone())
    }

    fn source_can_wait(&self) -> bool {
        false
    }
}

impl Source for Subscriber {
    async fn run(&self, feed: &Feed) -> Result<(), Down> {
        let ReceiverOptions {
            name,
            server,
            subject,
        } = &self.options;
        let connection = Connection::open(server, name).await?;
        let (client, subject) = (&connection.client, subject.clone().unwrap_or_default());
        let subscription = match self.queue_group.clone() {
            Some(group) => client.queue_subscribe(subject, group).await,
            None => client.subscribe(subject).await,
        };
        let mut subscription = subscription.map_err(|error| connection.lost(error))?;
        // By any answer, even that nobody listens, the server has read the subscription.
        let _ = client.request(client.new_inbox(), "".into()).await;
        feed.up();
        let (mut stopping, mut is_stopping, mut has_warned) = (pin!(feed.stopping()), false, false);
        let (mut ended, mut tags) = (pin!(connection.ended()), Vec::new());
        loop {
            tokio::select! {
                biased;
                // Its reply subject is someone's inbox, so nothing is acknowledged.
                is_open = feed.acknowledged(&mut tags) => match is_open {
                    true => tags.clear(),
                    false => return Ok(()),
                },
                () = &mut stopping, if !is_stopping => {
                    is_stopping = true;
                    let _ = subscription.drain().await;
                }
                Some(mut message) = subscription.next() => {
                    let is_full = feed.is_beyond(QUEUED_MAX);
                    let dropped = connection.overflow.swap(0, Ordering::Relaxed) + usize::from(is_full);
                    if dropped > 0 {
                        feed.count_dropped(dropped as u64);
                        if !std::mem::replace(&mut has_warned, true) {
                            tracing::warn!("{name}: messages are lost, as the route is behind and core NATS cannot wait; use JetStream");
                        }
                    }
                    if !is_full {
                        let reply_to = message.reply.take();
                        let mut envelope = mapping::decode(message);
                        reply_to.iter().for_each(|subject| envelope.set_property(Property::ReplyTo, subject.as_str()));
                        feed.push(0, 0, envelope, None);
                    }
                }
                down = &mut ended => return Err(down),
            }
        }
    }
}
