//! The life of a sender. A stream has a message only once it has answered without an error.

use std::collections::BTreeMap;
use std::time::Duration;

use async_nats::{Message, StatusCode};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use serde::Deserialize;
use shardbridge_core::message::{Reason, ReasonCode, Value};
use shardbridge_core::ports::{Connector, Link, LinkSetup, Outcome, Room, Ticket};
use shardbridge_core::routing::Address;
use tokio::time::{MissedTickBehavior, interval};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::connection::{Connection, News};
use super::mapping::Block;
use super::options::SenderOptions;
use crate::common::quoting::printable;
use crate::edge::{self, Down, Parcel, Sends, Target};

const WINDOW: Room = Room {
    messages: 4096,
    bytes: 16 << 20,
};
/// How long a message goes unanswered before the server is asked whether a stream stores its subject.
const SILENCE: Duration = Duration::from_secs(1);
const STREAM_FULL: u64 = 10077;
const TOO_LARGE: [u64; 2] = [10054, 10097];

#[derive(Clone)]
pub struct Publisher(pub std::sync::Arc<SenderOptions>);

impl Connector for Publisher {
    fn open(&self, setup: LinkSetup) -> Box<dyn Link> {
        edge::sender(&self.0.name, &setup, WINDOW, self.clone())
    }
}

impl Target for Publisher {
    async fn run(&self, sends: &Sends) -> Result<(), Down> {
        let connection = Connection::open(&self.0.server, &self.0.name).await?;
        let publishing = Publishing {
            options: &self.0,
            connection: &connection,
            sends,
            inbox: connection.client.new_inbox(),
            unanswered: BTreeMap::new(),
            last_number: 0,
        };
        publishing.run().await
    }
}

struct Publishing<'a> {
    options: &'a SenderOptions,
    connection: &'a Connection,
    sends: &'a Sends,
    inbox: String,
    /// By the last level of their reply subjects.
    unanswered: BTreeMap<u64, (Ticket, Address)>,
    last_number: u64,
}

impl Publishing<'_> {
    async fn run(mut self) -> Result<(), Down> {
        let (connection, sends, mut parcels) = (self.connection, self.sends, Vec::new());
        let answers = connection
            .client
            .subscribe(format!("{}.*", self.inbox))
            .await;
        let mut answers = answers.map_err(|error| connection.lost(error))?;
        let (mut clock, mut sent_before) = (interval(SILENCE), 0);
        clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
        sends.up();
        loop {
            tokio::select! {
                biased;
                Some(first) = answers.next() => {
                    let mut next = Some(first);
                    while let Some(answer) = next {
                        self.settle(&answer);
                        next = answers.next().now_or_never().flatten();
                    }
                }
                news = connection.news() => match news {
                    News::Denied(words) => self.deny(&words)?,
                    News::Ended(down) => return Err(down),
                },
                _ = clock.tick(), if !self.unanswered.is_empty() => {
                    self.explain_silence(std::mem::replace(&mut sent_before, self.last_number)).await;
                }
                is_open = sends.take(&mut parcels) => match is_open {
                    true => self.publish_all(&mut parcels).await?,
                    false => return Ok(()),
                },
            }
        }
    }

    async fn publish_all(&mut self, parcels: &mut Vec<Parcel>) -> Result<(), Down> {
        for parcel in parcels.drain(..) {
            self.publish(parcel).await?;
        }
        if !self.options.uses_jetstream {
            (self.connection.client.flush().await).map_err(|error| self.connection.lost(error))?;
            for (ticket, _) in std::mem::take(&mut self.unanswered).into_values() {
                self.sends.report(ticket, Outcome::Accepted);
            }
        }
        Ok(())
    }

    async fn publish(&mut self, parcel: Parcel) -> Result<(), Down> {
        let (client, mut block) = (&self.connection.client, Block::of(&parcel.envelope));
        if self.options.uses_jetstream {
            block.add(
                b"Nats-Msg-Id",
                Value::Text(self.message_id(&parcel).as_bytes()),
            );
        }
        // The server would hang up, and again at each retry.
        let (size_bytes, limit) = (
            block.size_bytes + parcel.envelope.payload().len(),
            client.max_payload(),
        );
        if size_bytes > limit {
            let detail = format!(
                "it has {size_bytes} bytes with its headers, and the server takes {limit}; raise its `max_payload`, and redrive"
            );
            self.sends.report(
                parcel.ticket,
                Outcome::Rejected(Reason::new(ReasonCode::TooLarge, detail)),
            );
            return Ok(());
        }
        if block.adapted > 0 {
            self.sends.count_adapted(block.adapted);
        }
        let subject = String::from_utf8_lossy(&parcel.address).into_owned();
        let payload = Bytes::copy_from_slice(parcel.envelope.payload());
        self.last_number += 1;
        self.unanswered
            .insert(self.last_number, (parcel.ticket, parcel.address));
        let sent = if self.options.uses_jetstream {
            let reply = format!("{}.{}", self.inbox, self.last_number);
            client
                .publish_with_reply_and_headers(subject, reply, block.headers, payload)
                .await
        } else {
            client
                .publish_with_headers(subject, block.headers, payload)
                .await
        };
        sent.map_err(|error| self.connection.lost(error))
    }

    /// The same at each retry. A stream drops a repeated id whatever its subject, so each copy of a fan-out has its own.
    fn message_id(&self, parcel: &Parcel) -> String {
        let place = xxh3_64_with_seed(&parcel.address, xxh3_64(self.options.name.as_bytes()));
        format!(
            "{:016x}{:016x}",
            parcel.serial,
            xxh3_64_with_seed(parcel.envelope.payload(), place)
        )
    }

    fn settle(&mut self, answer: &Message) {
        let number = answer
            .subject
            .rsplit('.')
            .next()
            .and_then(|it| it.parse().ok());
        if let Some((ticket, subject)) = number.and_then(|it| self.unanswered.remove(&it)) {
            self.sends.report(ticket, judge(answer, &subject));
        }
    }

    /// The server drops what it denies, and names only the subject.
    fn deny(&mut self, words: &str) -> Result<(), Down> {
        let cause = format!("{}; check the user's permissions", printable(words));
        match words
            .split_once("Publish to \"")
            .and_then(|(_, rest)| rest.split_once('"'))
        {
            Some((subject, _)) if subject.starts_with("$JS.API.") => {}
            Some((subject, _)) if self.options.uses_jetstream => {
                self.refuse_all(subject.as_bytes(), &cause)
            }
            // Nothing is sent for as long as the link is down.
            _ => return Err(self.connection.down(&cause)),
        }
        Ok(())
    }

    /// A plain subscriber of a subject keeps the server from saying that no stream listens.
    async fn explain_silence(&mut self, sent_before: u64) {
        let oldest = self.unanswered.range(..=sent_before).next();
        let Some(subject) = oldest.map(|(_, (_, subject))| subject.clone()) else {
            return;
        };
        let name = String::from_utf8_lossy(&subject);
        let streams = tokio::time::timeout(SILENCE, self.connection.streams_of(&name)).await;
        if streams.is_ok_and(|streams| streams.is_ok_and(|names| names.is_empty())) {
            self.refuse_all(&subject, &no_stream(&subject));
        }
    }

    fn refuse_all(&mut self, subject: &[u8], cause: &str) {
        for (_, (ticket, _)) in self
            .unanswered
            .extract_if(.., |_, (_, own)| **own == *subject)
        {
            self.sends
                .report(ticket, Outcome::AddressRefused(cause.into()));
        }
    }
}

#[derive(Deserialize)]
struct Answer {
    seq: Option<u64>,
    error: Option<Refusal>,
}

#[derive(Deserialize)]
struct Refusal {
    code: u16,
    err_code: Option<u64>,
    description: Option<String>,
}

fn judge(answer: &Message, subject: &[u8]) -> Outcome {
    let refusal = match serde_json::from_slice(&answer.payload) {
        Ok(Answer {
            error: Some(refusal),
            ..
        }) => refusal,
        Ok(Answer { seq: Some(_), .. }) => return Outcome::Accepted,
        _ if answer.status == Some(StatusCode::NO_RESPONDERS) => {
            return Outcome::AddressRefused(no_stream(subject));
        }
        _ => {
            return Outcome::AddressRefused(format!(
                "something other than a stream has answered: {}",
                no_stream(subject)
            ));
        }
    };
    let cause = format!(
        "the stream said: {}",
        printable(&refusal.description.unwrap_or_default())
    );
    match (refusal.err_code.unwrap_or(0), refusal.code) {
        (code, _) if TOO_LARGE.contains(&code) => {
            Outcome::Rejected(Reason::new(ReasonCode::TooLarge, cause))
        }
        (STREAM_FULL, _) | (_, 429 | 503) => Outcome::AddressUnavailable(cause),
        _ => Outcome::Refused(cause),
    }
}

fn no_stream(subject: &[u8]) -> String {
    format!(
        "no stream stores {:?}; create one, or set `jetstream: false`",
        String::from_utf8_lossy(subject)
    )
}
