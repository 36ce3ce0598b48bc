//! The messages that we publish, from the offer to the broker's answer.
//!
//! Nothing is kept for resending. When a connection ends its tickets are interrupted, and the engine
//! offers them again as new messages.

use std::any::Any;
use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use shardbridge_core::message::{Property, Reason, ReasonCode};
use shardbridge_core::ports::{Offer, Outcome, Outgoing, Ticket};
use shardbridge_core::time::{Moment, Now};

use super::codec::control::{self, Terms};
use super::codec::reason::{self, Answer};
use super::codec::{Dialect, Qos, Version, kind};
use super::connection::{Blame, Loss};
use super::deletions;
use super::flights::{Flight, Flights};
use super::mapping::{Encoder, Publish};
use super::options::{Retain, SenderOptions, V311_QOS2_SEND_MAXIMUM};
use super::pace::Pace;
use super::sorting::Sorter;
use crate::common::poison::{Clue, PoisonHunt};
use crate::net::output::Output;

/// A broker takes a QoS 2 PUBLISH whose id awaits PUBREL for a duplicate, and discards it. So the
/// ids are few enough to release them all on a resumed session, and they rise with the messages, so
/// that this releases the messages in order.
const QOS2_IDS: RangeInclusive<u16> = 1..=4096;
const QOS1_IDS: RangeInclusive<u16> = 4097..=*deletions::PACKET_IDS.start() - 1;

/// How long the PUBCOMPs of a sweep may take.
const SWEEP_TIMEOUT: Duration = Duration::from_secs(10);
/// So many connections may end over QoS 2, at a broker that has never answered it.
const QOS2_DOUBTS_MAX: u32 = 2;

pub type Outcomes = Vec<(Ticket, Outcome)>;

/// What the broker had of ours when a connection ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Seen {
    Nothing,
    Messages,
    /// The message that it hangs up over.
    Culprit,
}

pub struct Outbound {
    name: String,
    encoder: Encoder,
    dialect: Dialect,
    terms: Terms,
    sends_qos2: bool,
    /// `None` once the broker has shown that it does QoS 2.
    qos2_doubts: Option<u32>,
    send_maximum: Option<u16>,
    pace: Pace,
    /// The position in the output that the broker has read, by its answers, and that of the last ping.
    read_position: u64,
    ping_position: u64,
    /// QoS 0 flights, each with the position at which its packet ends.
    unwritten: VecDeque<(Flight, u64)>,
    qos1: Flights,
    qos2: Flights,
    /// The flights in both lanes.
    unanswered: usize,
    /// The PUBCOMPs to come before anything may be sent.
    unswept: usize,
    sweep_deadline: Moment,
    /// The highest id that the broker may hold half-finished.
    last_unreleased: u16,
    hunt: PoisonHunt,
    is_connected: bool,
    /// Whether the broker has accepted a message on this connection.
    has_progressed: bool,
    fields_adapted: u64,
    warned_of_qos: bool,
    warned_of_retain: bool,
}

impl Outbound {
    pub fn new(name: &str, send_maximum: Option<u16>, sends_qos2: bool) -> Self {
        Self {
            name: name.into(),
            encoder: Encoder::new(Version::V5),
            dialect: Dialect::V5,
            terms: Terms::default(),
            sends_qos2,
            qos2_doubts: Some(0),
            send_maximum,
            pace: Pace::default(),
            read_position: 0,
            ping_position: 0,
            unwritten: VecDeque::new(),
            qos1: Flights::new(QOS1_IDS),
            qos2: Flights::new(QOS2_IDS),
            unanswered: 0,
            unswept: 0,
            sweep_deadline: Moment::NEVER,
            last_unreleased: *QOS2_IDS.end(),
            hunt: PoisonHunt::default(),
            is_connected: false,
            has_progressed: false,
            fields_adapted: 0,
            warned_of_qos: false,
            warned_of_retain: false,
        }
    }

    /// `is_resumed` says that the session is that of the last connection.
    pub fn connected(
        &mut self,
        terms: &Terms,
        dialect: Dialect,
        is_resumed: bool,
        output: &mut Output,
    ) {
        if !is_resumed {
            self.last_unreleased = *QOS2_IDS.end();
        }
        self.is_connected = true;
        (self.terms, self.has_progressed) = (*terms, false);
        (self.dialect, self.encoder) = (dialect, Encoder::new(dialect.version()));
        (self.read_position, self.ping_position) = (0, 0);
        if self.qos2_doubts >= Some(QOS2_DOUBTS_MAX) {
            self.give_up_qos2();
        }
        self.sweep(output);
    }

    /// The broker is known to discard what comes too fast.
    pub fn keep_pace(&mut self) {
        self.pace.keep();
    }

    fn give_up_qos2(&mut self) {
        (self.qos2_doubts, self.unswept) = (Some(QOS2_DOUBTS_MAX), 0);
        self.terms.qos_max = self.terms.qos_max.min(Qos::One);
    }

    /// Runs the timers.
    pub fn poll(&mut self, now: Moment) {
        if self.unswept == 0 || self.qos2_doubts.is_none() {
            self.sweep_deadline = Moment::NEVER;
        } else if now >= self.sweep_deadline {
            self.give_up_qos2();
            self.sweep_deadline = Moment::NEVER;
        } else {
            self.sweep_deadline = self.sweep_deadline.min(now + SWEEP_TIMEOUT);
        }
    }

    pub fn deadline(&self, now: Moment) -> Moment {
        self.sweep_deadline.min(self.pace.deadline(now))
    }

    /// A ping was put at this position of the output.
    pub fn pinged(&mut self, position: u64) {
        self.ping_position = position;
    }

    pub fn ping_answered(&mut self) {
        self.read_position = self.read_position.max(self.ping_position);
    }

    /// A message has gone unanswered for too long, so the connection is about to end.
    pub fn timed_out(&mut self, now: Moment) {
        let passed_over = (self.qos1.iter()).filter(|flight| flight.position < self.read_position);
        if self.has_progressed && passed_over.count() > 1 {
            let rate = self.pace.slow_down(now);
            tracing::warn!(
                "{}: the broker reads messages and leaves some unanswered, as under a rate limit; sending {rate} a second",
                self.name
            );
        }
        if !self.qos2.is_empty() {
            self.qos2_doubts = self.qos2_doubts.map(|_| QOS2_DOUBTS_MAX);
        }
    }

    /// Prepares for a QoS 2 sender. `output` is that of the connection, if one stands.
    pub fn allow_qos2(&mut self, output: Option<&mut Output>) {
        if let (false, Some(output)) = (std::mem::replace(&mut self.sends_qos2, true), output) {
            self.sweep(output);
        }
    }

    /// Settles the window, and releases the ids that an earlier connection may have left half-finished.
    fn sweep(&mut self, output: &mut Output) {
        let is_blind = self.dialect != Dialect::V5 && self.sends_qos2;
        let window = self
            .send_maximum
            .or(is_blind.then_some(V311_QOS2_SEND_MAXIMUM));
        self.terms.receive_maximum = self.terms.receive_maximum.min(window.unwrap_or(u16::MAX));
        if self.terms.session_present && self.sends_qos2 && self.terms.qos_max == Qos::Two {
            (1..=self.last_unreleased)
                .for_each(|packet_id| output.put_control(control::ack(kind::PUBREL, packet_id)));
            self.unswept = self.last_unreleased.into();
        }
    }

    /// Whether anything waits on the broker.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.unanswered > 0 || self.unswept > 0 || !self.unwritten.is_empty()
    }

    pub fn has_progressed(&self) -> bool {
        self.has_progressed
    }

    /// An attempt to connect has failed.
    pub fn unreachable(&mut self) {
        self.hunt.excuse();
    }

    pub fn has_unwritten_qos0(&self) -> bool {
        !self.unwritten.is_empty()
    }

    pub fn fields_adapted(&self) -> u64 {
        self.fields_adapted
    }

    #[inline]
    pub fn send(
        &mut self,
        ticket: Ticket,
        outgoing: Outgoing<'_>,
        now: Now,
        sorter: &mut Sorter,
        output: &mut Output,
    ) -> Offer {
        let is_quiet = !self.is_waiting();
        if !output.has_room() || self.unswept > 0 || !self.hunt.admits(outgoing.serial, is_quiet) {
            return Offer::Busy;
        }
        let sender: &SenderOptions = (outgoing.sender as &dyn Any)
            .downcast_ref()
            .expect("a link gets its own senders");
        let qos = sender.qos.min(self.terms.qos_max);
        let packet_id = match qos {
            Qos::Zero => Some(0),
            _ if self.unanswered >= usize::from(self.terms.receive_maximum) => None,
            Qos::One => self.qos1.next_id(true),
            Qos::Two => self.qos2.next_id(false),
        };
        let Some(packet_id) = packet_id.filter(|_| self.pace.admits(now.moment)) else {
            return Offer::Busy;
        };
        let wants_retain = match sender.retain {
            Retain::Never => false,
            Retain::Always => true,
            Retain::Preserve => outgoing.envelope.is(Property::Retain),
        };
        let retain = wants_retain && self.terms.retain_available;
        let topic = if outgoing.address.is_empty() {
            sender.default_topic.as_bytes()
        } else {
            outgoing.address
        };
        let origin = sorter.echoes.tag(topic, outgoing.envelope.payload());
        let publish = Publish {
            envelope: outgoing.envelope,
            topic,
            qos,
            retain,
            packet_id,
            unix_ms: now.unix_ms,
            fence: outgoing.fence,
            origin: origin.as_deref(),
        };
        let flight = Flight {
            ticket,
            serial: outgoing.serial,
            position: output.end(),
        };
        match output.put(|out| self.encoder.put(out, &publish, self.terms.packet_bytes_max)) {
            Ok(adapted) => self.fields_adapted += adapted,
            Err(reason) => return Offer::Failed(Outcome::Rejected(reason)),
        }
        if self.dialect != Dialect::V5 {
            sorter.published(&publish, outgoing.serial, self.dialect);
        }
        if qos != sender.qos || retain != wants_retain {
            self.note_downgrade(qos != sender.qos, retain != wants_retain);
        }
        match qos {
            Qos::Zero => self.unwritten.push_back((flight, output.end())),
            Qos::One => self.qos1.push(flight),
            Qos::Two => self.qos2.push(flight),
        }
        self.unanswered += usize::from(qos != Qos::Zero);
        Offer::Taken
    }

    /// Ends a turn, after which the socket has the output up to `position`. Returns whether messages
    /// that were held back may go now.
    pub fn written(&mut self, position: u64, outcomes: &mut Outcomes) -> bool {
        let was_holding_back = self.hunt.awaits_quiet();
        if !self.is_waiting() {
            self.hunt.stop_waiting();
        }
        while let Some((flight, _)) = self.unwritten.pop_front_if(|(_, end)| *end <= position) {
            self.hunt.answered(flight.serial);
            outcomes.push((flight.ticket, Outcome::Accepted));
        }
        was_holding_back && !self.is_waiting()
    }

    #[inline(always)]
    pub fn puback(&mut self, packet_id: u16, answer: Answer<'_>, outcomes: &mut Outcomes) {
        let mut flight = self.qos1.remove(packet_id);
        if flight.is_none() && QOS2_IDS.contains(&packet_id) {
            // RabbitMQ takes QoS 2 as QoS 1.
            flight = self.qos2.remove(packet_id).inspect(|_| self.give_up_qos2());
        }
        self.settle(flight, answer, outcomes);
    }

    pub fn pubrec(
        &mut self,
        packet_id: u16,
        answer: Answer<'_>,
        outcomes: &mut Outcomes,
        output: &mut Output,
    ) {
        self.qos2_doubts = None;
        if answer.is_failure() {
            let flight = self.qos2.remove(packet_id);
            self.settle(flight, answer, outcomes);
        } else if self
            .qos2
            .slot(packet_id)
            .is_some_and(|flight| flight.is_some())
        {
            // Mosquitto repeats old PUBRECs on a resumed session. The sweep answers those.
            output.put_control(control::ack(kind::PUBREL, packet_id));
        }
    }

    /// Some brokers pass a message on only at PUBREL, so it is accepted no sooner than this.
    pub fn pubcomp(&mut self, packet_id: u16, answer: Answer<'_>, outcomes: &mut Outcomes) {
        self.qos2_doubts = None;
        if self.unswept > 0 {
            self.unswept -= 1;
        } else {
            let flight = self.qos2.remove(packet_id);
            self.settle(flight, answer, outcomes);
        }
    }

    /// Ends every flight. The socket had the output up to `written`. Returns what the broker has seen.
    pub fn disconnected(&mut self, loss: &Loss, written: u64, outcomes: &mut Outcomes) -> Seen {
        // MQTT 5 has a way to refuse QoS 2, so a hang-up there has another cause.
        if self.dialect != Dialect::V5 && (self.unswept > 0 || !self.qos2.is_empty()) {
            self.qos2_doubts = self.qos2_doubts.map(|doubts| doubts + 1);
        }
        if std::mem::take(&mut self.is_connected) && self.sends_qos2 && self.unswept == 0 {
            self.last_unreleased = self.qos2.used() as u16;
        }
        let unwritten = self.unwritten.drain(..).map(|(flight, _)| flight);
        let mut flights: Vec<_> = unwritten
            .chain(self.qos1.drain())
            .chain(self.qos2.drain())
            .collect();
        flights.sort_unstable_by_key(|flight| flight.position);
        (self.unanswered, self.unswept) = (0, 0);
        let serials: Vec<_> = flights.iter().map(|flight| flight.serial).collect();
        let was_seen = flights
            .first()
            .is_some_and(|oldest| oldest.position < written);
        let may_be_message = was_seen && matches!(loss.blame, Blame::Message | Blame::Quota);
        let outcome = if may_be_message && self.hunt.convicts(&serials, Clue::Silence) {
            let cause = format!(
                "the connection keeps ending with only this message in flight ({}); the broker's log may say why",
                loss.cause
            );
            match loss.blame {
                Blame::Quota => Outcome::Unavailable {
                    cause,
                    retry_after: None,
                },
                _ => Outcome::Refused(cause),
            }
        } else {
            Outcome::Interrupted
        };
        outcomes.extend(
            flights
                .iter()
                .map(|flight| (flight.ticket, outcome.clone())),
        );
        match outcome {
            Outcome::Interrupted if was_seen => Seen::Messages,
            Outcome::Interrupted => Seen::Nothing,
            _ => Seen::Culprit,
        }
    }

    /// An answer to no flight is ignored: brokers repeat some after a session resumes.
    #[inline(always)]
    fn settle(&mut self, flight: Option<Flight>, answer: Answer<'_>, outcomes: &mut Outcomes) {
        if let Some(flight) = flight {
            self.unanswered -= 1;
            self.read_position = self.read_position.max(flight.position);
            self.hunt.answered(flight.serial);
            self.has_progressed |= !answer.is_failure();
            outcomes.push((
                flight.ticket,
                if answer.is_failure() {
                    failure(answer)
                } else {
                    Outcome::Accepted
                },
            ));
        }
    }

    #[cold]
    fn note_downgrade(&mut self, of_qos: bool, of_retain: bool) {
        self.fields_adapted += u64::from(of_retain);
        if of_qos && !std::mem::replace(&mut self.warned_of_qos, true) {
            let qos = self.terms.qos_max as u8;
            let risk = if qos == 0 { ", and can be lost" } else { "" };
            tracing::warn!(
                "{}: messages are sent at QoS {qos}, the most that the broker takes{risk}",
                self.name
            );
        }
        if of_retain && !std::mem::replace(&mut self.warned_of_retain, true) {
            tracing::warn!(
                "{}: the broker retains nothing, so messages are sent without the retain flag",
                self.name
            );
        }
    }
}

#[cold]
fn failure(answer: Answer<'_>) -> Outcome {
    let cause = format!("the broker refused the message: {answer}");
    match answer.code {
        reason::NOT_AUTHORIZED => Outcome::AddressRefused(cause),
        reason::SERVER_BUSY | reason::RATE_TOO_HIGH | reason::QUOTA_EXCEEDED => {
            Outcome::Unavailable {
                cause,
                retry_after: None,
            }
        }
        reason::PACKET_TOO_LARGE => Outcome::Rejected(Reason::new(ReasonCode::TooLarge, cause)),
        reason::TOPIC_NAME_INVALID | reason::PAYLOAD_FORMAT_INVALID => {
            Outcome::Rejected(Reason::new(ReasonCode::Rejected, cause))
        }
        _ => Outcome::Refused(cause),
    }
}
