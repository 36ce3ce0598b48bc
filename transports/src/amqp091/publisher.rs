//! The life of a sender's connection.
//!
//! Publishes are pipelined. When the broker closes the channel over one of them, it does not say
//! which. So all that were open become suspects, and go again one at a time until one fails alone.
//! The edge does the same where the whole connection ends.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use lapin::protocol::basic::AMQPMethod::{Ack, Nack};
use lapin::protocol::{AMQPClass, confirm};
use shardbridge_core::ports::{LinkSetup, Outcome};

use super::client::{Connection, Content, Event, Failure, Intake, Refusal, code};
use super::confirms::{Answer, Confirms, Fingerprint};
use super::mapping::Encoder;
use super::options::SenderOptions;
use super::topology::tolerate;
use super::wire::{PUBLISH, RETURN, Reader};
use super::{Blueprint, unix_ms};
use crate::common::poison::{Clue, PoisonHunt};
use crate::edge::{Down, DownKind, Pacer, Parcel, Sends, Target};

/// With this much output unwritten, no more is encoded.
const OUTPUT_BYTES_MAX: usize = 256 << 10;

pub struct Publisher {
    link: Blueprint<Arc<SenderOptions>>,
    data_dir: PathBuf,
}

impl Publisher {
    pub(super) fn new(link: Blueprint<Arc<SenderOptions>>, setup: &LinkSetup) -> Self {
        Self {
            link,
            data_dir: setup.data_dir.clone(),
        }
    }

    async fn publish(&self, sends: &Sends) -> Result<(), Failure> {
        let Blueprint {
            name,
            broker,
            options,
        } = &self.link;
        let intake = Intake {
            message_bytes_max: 0,
            overflow_bytes_max: 0,
            scratch_directory: &self.data_dir,
        };
        let mut connection = Connection::open(broker, name, intake).await?;
        options.exchange.declare(&mut connection).await?;
        for queue in &options.queues {
            tolerate(queue.declare(&mut connection).await, &mut connection).await?;
        }
        select_confirms(&mut connection).await?;
        sends.up();
        let mut channel = Channel {
            encoder: Encoder::new(options, &broker.username, connection.frame_bytes_max()),
            connection,
            publisher: self,
            sends,
            waiting: VecDeque::new(),
            confirms: Confirms::new(),
            hunt: PoisonHunt::default(),
            is_blocked: false,
        };
        while let Err(failure) = channel.flow().await {
            channel.recover(failure).await?;
        }
        channel.connection.close().await
    }
}

impl Target for Publisher {
    async fn run(&self, sends: &Sends) -> Result<(), Down> {
        let result = self.publish(sends).await;
        result.map_err(|failure| Down {
            kind: kind_of(&failure),
            ..failure.describe(&self.link.broker).into()
        })
    }
}

struct Channel<'a> {
    publisher: &'a Publisher,
    sends: &'a Sends,
    connection: Connection,
    encoder: Encoder<'a>,
    waiting: VecDeque<Parcel>,
    confirms: Confirms<Parcel>,
    hunt: PoisonHunt,
    is_blocked: bool,
}

impl Channel<'_> {
    /// Publishes until the link closes.
    async fn flow(&mut self) -> Result<(), Failure> {
        let (mut pacer, mut taken) = (Pacer::new(Instant::now()), Vec::new());
        loop {
            let in_flight = self.confirms.count();
            self.read_answers()?;
            let settled = in_flight - self.confirms.count();
            self.write_waiting();
            if pacer.is_due(Instant::now(), settled, self.confirms.count())
                && self.connection.is_trickling()
            {
                Pacer::pause().await;
            }
            tokio::select! {
                biased;
                is_open = self.sends.take(&mut taken) => match is_open {
                    true => self.waiting.extend(taken.drain(..)),
                    false => return Ok(()),
                },
                result = self.connection.transfer(true) => result?,
            }
        }
    }

    fn write_waiting(&mut self) {
        let now_ms = unix_ms();
        while self.connection.output().len() < OUTPUT_BYTES_MAX
            && let is_quiet = self.confirms.count() == 0
            && let Some(parcel) =
                (self.waiting).pop_front_if(|next| self.hunt.admits(next.serial, is_quiet))
        {
            let out = self.connection.output();
            let start = out.len();
            match self
                .encoder
                .put(out, &parcel.envelope, &parcel.address, now_ms)
            {
                Ok(written) => {
                    // It may come back, perhaps with some headers more.
                    let size_bytes = out.len() - start + self.connection.frame_bytes_max();
                    self.connection.expect_message(size_bytes);
                    if written.adapted > 0 {
                        self.sends.count_adapted(written.adapted);
                    }
                    self.confirms.push(written.fingerprint, parcel);
                }
                Err(reason) => self.sends.report(parcel.ticket, Outcome::Rejected(reason)),
            }
        }
    }

    fn read_answers(&mut self) -> Result<(), Failure> {
        while let Some(event) = self.connection.next_event()? {
            match event {
                Event::Method(AMQPClass::Basic(Ack(ack))) => {
                    self.settle(ack.delivery_tag, ack.multiple, true)
                }
                Event::Method(AMQPClass::Basic(Nack(nack))) => {
                    self.settle(nack.delivery_tag, nack.multiple, false)
                }
                Event::Method(_) => {}
                Event::Content(content) => {
                    if !read_return(&content)
                        .is_some_and(|returned| self.confirms.note_return(returned))
                    {
                        return Err(Failure::Lost(
                            "it returned a message that was not published".into(),
                        ));
                    }
                }
            }
        }
        match (self.connection.blocked(), self.is_blocked) {
            (Some(reason), false) => self.sends.blocked(&format!(
                "broker {} has blocked publishers: {reason:?}; clear its resource alarm",
                self.publisher.link.broker
            )),
            (None, true) => self.sends.up(),
            _ => {}
        }
        self.is_blocked = self.connection.blocked().is_some();
        Ok(())
    }

    fn settle(&mut self, sequence: u64, multiple: bool, is_ack: bool) {
        let link = &self.publisher.link;
        self.confirms
            .settle(sequence, multiple, is_ack, |parcel, answer| {
                self.hunt.answered(parcel.serial);
                self.sends.report(
                    parcel.ticket,
                    outcome(&link.options, &parcel.address, answer),
                );
            });
    }

    /// Goes on in a new channel, if a message closed the old one.
    async fn recover(&mut self, failure: Failure) -> Result<(), Failure> {
        let Failure::Channel(refusal) = &failure else {
            return Err(failure);
        };
        let Some(verdict) = verdict_on_message(refusal) else {
            return Err(failure);
        };
        let open = std::mem::replace(&mut self.confirms, Confirms::new());
        let mut serials = Vec::new();
        for parcel in open.into_open().rev() {
            serials.push(parcel.serial);
            self.waiting.push_front(parcel);
        }
        if let Some(limit) =
            size_limit(refusal).filter(|limit| *limit < self.encoder.body_bytes_max)
        {
            // The encoder now knows the culprit, and all like it.
            self.encoder.body_bytes_max = limit;
            self.hunt.stop_waiting();
        } else if self.hunt.convicts(&serials, Clue::Complaint)
            && let Some(culprit) = self.waiting.pop_front()
        {
            self.sends.report(culprit.ticket, verdict);
        }
        self.connection.open_channel().await?;
        select_confirms(&mut self.connection).await
    }
}

async fn select_confirms(connection: &mut Connection) -> Result<(), Failure> {
    let select = confirm::AMQPMethod::Select(confirm::Select { nowait: false });
    connection.call(AMQPClass::Confirm(select)).await.map(drop)
}

fn read_return(content: &Content) -> Option<Fingerprint> {
    let part = |range: &std::ops::Range<usize>| &content.buffer[range.clone()];
    let mut method = Reader(part(&content.method).strip_prefix(&RETURN)?);
    let (_code, _text, _exchange) = (
        method.array::<2>()?,
        method.short_string()?,
        method.short_string()?,
    );
    Some(Fingerprint::new(
        method.short_string()?,
        part(&content.properties),
        part(&content.body),
    ))
}

fn outcome(options: &SenderOptions, routing_key: &[u8], answer: Answer) -> Outcome {
    let exchange = options.exchange.name.as_str();
    let key = || String::from_utf8_lossy(routing_key);
    match answer {
        Answer::Taken => Outcome::Accepted,
        Answer::Nacked => Outcome::AddressUnavailable(format!(
            "the broker nacked the message for exchange {exchange:?} and routing key {:?}; a queue is full or unavailable",
            key()
        )),
        // The headers are then the address, and they come from the message.
        Answer::Returned if options.exchange.routes_by_headers() => Outcome::Refused(format!(
            "the broker returned the message (NO_ROUTE): no binding of exchange {exchange:?} matches its headers"
        )),
        Answer::Returned if exchange.is_empty() => Outcome::AddressRefused(format!(
            "the broker returned the message (NO_ROUTE): there is no queue {:?}; create it",
            key()
        )),
        Answer::Returned => Outcome::AddressRefused(format!(
            "the broker returned the message (NO_ROUTE): exchange {exchange:?} has no queue for the routing key {:?}; bind one",
            key()
        )),
    }
}

/// The outcome for the message over which the broker closed the channel, if one message can cause that.
pub(super) fn verdict_on_message(refusal: &Refusal) -> Option<Outcome> {
    let cause = format!("the broker refused it: {} {}", refusal.code, refusal.text);
    match refusal.code {
        _ if refusal.method != PUBLISH => None,
        code::PRECONDITION_FAILED | code::CONTENT_TOO_LARGE => Some(Outcome::Refused(cause)),
        code::ACCESS_REFUSED if refusal.text.contains("access to topic") => {
            Some(Outcome::AddressRefused(cause))
        }
        _ => None,
    }
}

/// Whether a message may have ended the connection.
pub(super) fn kind_of(failure: &Failure) -> DownKind {
    match failure {
        Failure::Connection(Refusal {
            code: code::FRAME_ERROR | code::SYNTAX_ERROR | code::INTERNAL_ERROR,
            ..
        }) => DownKind::HangUp(Clue::Complaint),
        Failure::Lost(_) => DownKind::HangUp(Clue::Silence),
        Failure::Connection(_) | Failure::Channel(_) => DownKind::Outage,
    }
}

/// RabbitMQ tells its `max_message_size` only when a message exceeds it.
pub(super) fn size_limit(refusal: &Refusal) -> Option<usize> {
    let (_, rest) = refusal.text.split_once(" - message size ")?;
    rest.split_once("max size ")?.1.parse().ok()
}
