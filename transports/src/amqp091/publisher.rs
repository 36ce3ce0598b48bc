//! A sender's link.
//!
//! Publishes are pipelined. When the broker closes the channel or the connection over one of them, it does not say
//! which. So all that were open become suspects, and go again one at a time until one fails alone.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;

use amq_protocol::protocol::basic::AMQPMethod::{Ack, Nack};
use amq_protocol::protocol::{AMQPClass, confirm};
use shardbridge_core::ports::{
    Io, Link, LinkSetup, LinkState, Offer, Outcome, Outgoing, Receipt, Ticket, Turn,
};
use shardbridge_core::routing::Address;
use shardbridge_core::time::Now;

use super::Blueprint;
use super::client::{Connection, Content, Event, Failure, Intake, Script, Switchboard, step};
use super::confirms::{Confirms, Fingerprint};
use super::lifeline::Lifeline;
use super::mapping::Encoder;
use super::options::SenderOptions;
use super::topology::tolerate;
use super::verdicts::{kind_of, outcome, size_limit, verdict_on_message};
use super::wire::{RETURN, Reader};
use crate::common::poison::{Clue, PoisonHunt};
use crate::common::redial::{Down, DownKind};

/// What one connection may have unconfirmed.
const UNCONFIRMED_MAX: usize = 4096;
/// With this much output unwritten, no more is encoded.
const OUTPUT_BYTES_MAX: usize = 256 << 10;
const SELECT_CONFIRMS: AMQPClass =
    AMQPClass::Confirm(confirm::AMQPMethod::Select(confirm::Select {
        nowait: false,
    }));

enum Phase {
    Waiting,
    /// The connection, or only its channel.
    Opening(Script<'static, Result<Connection, Failure>>),
    Open(Box<Connection>),
    Closing(Script<'static, Result<(), Failure>>),
    Closed,
}

struct Flight {
    ticket: Ticket,
    serial: u64,
    routing_key: Address,
}

pub struct Publisher {
    link: Blueprint<Arc<SenderOptions>>,
    data_dir: PathBuf,
    board: Rc<Switchboard>,
    phase: Phase,
    lifeline: Lifeline,
    encoder: Encoder,
    confirms: Confirms<Flight>,
    hunt: PoisonHunt,
    is_blocked: bool,
    /// Whether a message was turned away because the output is full.
    awaits_room: bool,
    fields_adapted: u64,
}

impl Publisher {
    pub(super) fn new(link: Blueprint<Arc<SenderOptions>>, setup: &LinkSetup) -> Self {
        Self {
            data_dir: setup.data_dir.clone(),
            board: Rc::default(),
            phase: Phase::Waiting,
            lifeline: Lifeline::new(&link.name, setup.seed),
            encoder: Encoder::new(link.options.clone(), &link.broker.username, 0),
            confirms: Confirms::new(),
            hunt: PoisonHunt::default(),
            is_blocked: false,
            awaits_room: false,
            fields_adapted: 0,
            link,
        }
    }

    fn advance(&mut self, turn: &mut Turn<'_>) -> Result<(), Failure> {
        loop {
            match &mut self.phase {
                Phase::Waiting if self.board.has_reached(self.lifeline.next_attempt()) => {
                    self.lifeline.begin(turn.now.moment);
                    let script =
                        connect(self.board.clone(), self.link.clone(), self.data_dir.clone());
                    (self.phase, self.encoder.body_bytes_max) =
                        (Phase::Opening(Box::pin(script)), usize::MAX);
                }
                Phase::Opening(script) => {
                    let Poll::Ready(connection) = step(script)? else {
                        return Ok(());
                    };
                    self.encoder.frame_bytes_max = connection.frame_bytes_max();
                    (self.phase, self.is_blocked) = (Phase::Open(Box::new(connection)), false);
                    self.lifeline.report(Ok(()));
                    turn.wake_by(turn.now.moment);
                }
                Phase::Open(_) => match self.read_answers(turn) {
                    Ok(()) => return Ok(()),
                    Err(failure) => self.reopen_channel(failure, turn)?,
                },
                Phase::Closing(script) => {
                    if step(script).is_ready() {
                        self.phase = Phase::Closed;
                    }
                    return Ok(());
                }
                Phase::Waiting | Phase::Closed => return Ok(()),
            }
        }
    }

    fn read_answers(&mut self, turn: &mut Turn<'_>) -> Result<(), Failure> {
        let Phase::Open(connection) = &mut self.phase else {
            return Ok(());
        };
        while let Some(event) = connection.next_event()? {
            let (sequence, multiple, is_ack) = match event {
                Event::Method(AMQPClass::Basic(Ack(ack))) => (ack.delivery_tag, ack.multiple, true),
                Event::Method(AMQPClass::Basic(Nack(nack))) => {
                    (nack.delivery_tag, nack.multiple, false)
                }
                Event::Method(_) => continue,
                Event::Content(content) => {
                    if read_return(&content)
                        .is_some_and(|returned| self.confirms.note_return(returned))
                    {
                        continue;
                    }
                    return Err(Failure::Lost(
                        "it returned a message that was not published".into(),
                    ));
                }
            };
            self.confirms
                .settle(sequence, multiple, is_ack, |flight, answer| {
                    let outcome = outcome(&self.link.options, &flight.routing_key, answer);
                    if matches!(outcome, Outcome::Accepted) {
                        self.lifeline.progressed();
                    }
                    self.hunt.answered(flight.serial);
                    turn.outcomes.push((flight.ticket, outcome));
                });
        }
        let blocked = connection.blocked();
        if std::mem::replace(&mut self.is_blocked, blocked.is_some()) != blocked.is_some() {
            self.lifeline.report(blocked.map_or(Ok(()), |reason| {
                Err(format!(
                    "broker {} has blocked publishers: {reason:?}; clear its resource alarm",
                    self.link.broker
                ))
            }));
            turn.wake_by(turn.now.moment);
        }
        connection.listen(true)
    }

    /// Goes on in a new channel, if a message closed the old one.
    fn reopen_channel(&mut self, failure: Failure, turn: &mut Turn<'_>) -> Result<(), Failure> {
        let Failure::Channel(refusal) = &failure else {
            return Err(failure);
        };
        let Some(verdict) = verdict_on_message(refusal) else {
            return Err(failure);
        };
        match size_limit(refusal).filter(|limit| *limit < self.encoder.body_bytes_max) {
            // The encoder now knows the culprit, and all like it.
            Some(limit) => {
                self.encoder.body_bytes_max = limit;
                self.end_flights(None, turn);
            }
            None => self.end_flights(Some((Clue::Complaint, verdict)), turn),
        }
        if let Phase::Open(mut connection) = std::mem::replace(&mut self.phase, Phase::Waiting) {
            self.phase = Phase::Opening(Box::pin(async move {
                connection.open_channel().await?;
                // Good messages wait behind each bad one, and this broker has granted confirms before.
                connection.queue(&SELECT_CONFIRMS)?;
                Ok(*connection)
            }));
        }
        Ok(())
    }

    fn lose(&mut self, mut down: Down, turn: &mut Turn<'_>) {
        match down.kind {
            DownKind::HangUp(clue) if self.confirms.count() > 0 => {
                let cause = format!(
                    "the connection keeps ending with only this message in flight ({})",
                    down.cause
                );
                self.end_flights(Some((clue, Outcome::Refused(cause))), turn);
            }
            _ => {
                down.kind = DownKind::Outage;
                self.hunt.excuse();
                self.end_flights(None, turn);
            }
        }
        self.phase = Phase::Waiting;
        self.lifeline.lose(down, turn.now.moment);
        turn.wake_by(self.lifeline.next_attempt());
    }

    /// Hands back all that is unconfirmed. `suspicion` has the outcome for a message that is found to be the cause.
    fn end_flights(&mut self, suspicion: Option<(Clue, Outcome)>, turn: &mut Turn<'_>) {
        let flights =
            Vec::from_iter(std::mem::replace(&mut self.confirms, Confirms::new()).into_open());
        let serials = Vec::from_iter(flights.iter().map(|flight| flight.serial));
        let outcome = match suspicion {
            Some((clue, verdict)) if self.hunt.convicts(&serials, clue) => verdict,
            _ => Outcome::Interrupted,
        };
        (turn.outcomes).extend(
            flights
                .iter()
                .map(|flight| (flight.ticket, outcome.clone())),
        );
    }
}

impl Link for Publisher {
    fn poll(&mut self, turn: &mut Turn<'_>) {
        self.board.clone().run(turn, |turn| {
            if let Err(failure) = self.advance(turn) {
                let cause = failure.describe(&self.link.broker);
                self.lose(
                    Down {
                        kind: kind_of(&failure),
                        ..cause.into()
                    },
                    turn,
                );
            }
        });
    }

    fn send(&mut self, ticket: Ticket, outgoing: Outgoing<'_>, now: Now) -> Offer {
        let (Phase::Open(connection), false) = (&mut self.phase, self.is_blocked) else {
            return Offer::Busy;
        };
        let (unconfirmed, unwritten_bytes) = (self.confirms.count(), connection.unwritten_bytes());
        self.awaits_room = unwritten_bytes >= OUTPUT_BYTES_MAX;
        if self.awaits_room
            || unconfirmed >= UNCONFIRMED_MAX
            || !self.hunt.admits(outgoing.serial, unconfirmed == 0)
        {
            return Offer::Busy;
        }
        match connection.put(|out| {
            self.encoder
                .put(out, outgoing.envelope, outgoing.address, now.unix_ms)
        }) {
            Ok(written) => {
                // It may come back, perhaps with some headers more.
                let size_bytes = connection.unwritten_bytes() - unwritten_bytes;
                connection.expect_message(size_bytes + connection.frame_bytes_max());
                self.fields_adapted += written.adapted;
                let flight = Flight {
                    ticket,
                    serial: outgoing.serial,
                    routing_key: Address::from_slice(outgoing.address),
                };
                self.confirms.push(written.fingerprint, flight);
                Offer::Taken
            }
            Err(reason) => Offer::Failed(Outcome::Rejected(reason)),
        }
    }

    fn acknowledge(&mut self, _: Receipt) {}

    fn flush(&mut self, turn: &mut Turn<'_>) {
        let answers_before = turn.outcomes.len();
        self.poll(turn);
        let is_quiet = self.hunt.awaits_quiet() && self.confirms.count() == 0;
        if is_quiet {
            self.hunt.stop_waiting();
        }
        let has_room =
            matches!(&self.phase, Phase::Open(open) if open.unwritten_bytes() < OUTPUT_BYTES_MAX);
        if is_quiet
            || (has_room && std::mem::take(&mut self.awaits_room))
            || turn.outcomes.len() > answers_before
        {
            turn.wake_by(turn.now.moment);
        }
    }

    fn send_timed_out(&mut self, turn: &mut Turn<'_>) {
        // A broker that has said why it waits gains nothing from a new connection but duplicates.
        if matches!(self.phase, Phase::Open(_)) && !self.is_blocked {
            let down = Down::from("the target did not answer within `send_timeout`");
            self.lose(
                Down {
                    kind: DownKind::HangUp(Clue::Silence),
                    ..down
                },
                turn,
            );
        }
    }

    fn stop_receiving(&mut self) {}

    fn close(&mut self) {
        self.phase = match std::mem::replace(&mut self.phase, Phase::Closed) {
            Phase::Open(connection) if !self.is_blocked => {
                Phase::Closing(Box::pin(connection.close()))
            }
            closing @ Phase::Closing(_) => closing,
            _ => Phase::Closed,
        };
    }

    fn abort(&mut self, io: &mut dyn Io) {
        self.board.abort(io);
    }

    fn state(&self) -> LinkState<'_> {
        match self.phase {
            Phase::Closed if !self.board.has_sockets() => LinkState::Closed,
            _ => self.lifeline.state(),
        }
    }

    fn fields_adapted(&self) -> u64 {
        self.fields_adapted
    }
}

async fn connect(
    board: Rc<Switchboard>,
    link: Blueprint<Arc<SenderOptions>>,
    data_dir: PathBuf,
) -> Result<Connection, Failure> {
    let intake = Intake {
        message_bytes_max: 0,
        overflow_bytes_max: 0,
        scratch_directory: &data_dir,
    };
    let mut connection = Connection::open(&board, &link.broker, &link.name, intake).await?;
    link.options.exchange.declare(&mut connection).await?;
    for queue in &link.options.queues {
        tolerate(queue.declare(&mut connection).await, &mut connection).await?;
    }
    connection.call(SELECT_CONFIRMS).await?;
    Ok(connection)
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
