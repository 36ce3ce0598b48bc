//! The messages that we publish, from the offer to the broker's answer.
//!
//! Nothing is kept for resending. When a connection ends its tickets are interrupted, and the engine
//! offers them again as new messages.

use std::any::Any;
use std::collections::VecDeque;
use std::ops::RangeInclusive;

use shardbridge_core::envelope::Property;
use shardbridge_core::ports::{Offer, Outcome, Outgoing, Ticket};
use shardbridge_core::reason::{Reason, ReasonCode};

use super::codec::control::{self, Terms};
use super::codec::reason::{self, Answer};
use super::codec::{Qos, Version, kind};
use super::connection::{Blame, Loss};
use super::drops;
use super::mapping::{Encoder, Publish};
use super::options::{Retain, SenderOptions};
use super::output::Output;
use crate::poison::{Clue, PoisonHunt};

/// A broker takes a QoS 2 PUBLISH whose id awaits PUBREL for a duplicate, and discards it. So the
/// ids are few enough to release them all on a resumed session, and they rise with the messages, so
/// that this releases the messages in order.
const QOS2_IDS: RangeInclusive<u16> = 1..=4096;
const QOS1_IDS: RangeInclusive<u16> = 4097..=*drops::PACKET_IDS.start() - 1;

pub type Outcomes = Vec<(Ticket, Outcome)>;

#[derive(Clone, Copy)]
struct Flight {
    ticket: Ticket,
    serial: u64,
    /// Where its packet starts in the output.
    position: u64,
}

/// The flights of one QoS, whose packet ids follow one another round a range.
struct Lane {
    ids: RangeInclusive<u16>,
    /// How far into the range the id of `flights[0]` is.
    start: usize,
    /// `None` where a later message was answered before an earlier one.
    flights: VecDeque<Option<Flight>>,
}

impl Lane {
    fn new(ids: RangeInclusive<u16>) -> Self {
        Self {
            ids,
            start: 0,
            flights: VecDeque::new(),
        }
    }

    #[inline]
    fn wrap(&self, offset: usize) -> usize {
        offset.checked_sub(self.ids.len()).unwrap_or(offset)
    }

    #[inline]
    fn next_id(&self, may_wrap: bool) -> Option<u16> {
        let end = self.start + self.flights.len();
        let used = if may_wrap { self.flights.len() } else { end };
        (used < self.ids.len()).then(|| self.ids.start() + self.wrap(end) as u16)
    }

    #[inline]
    fn slot(&mut self, packet_id: u16) -> Option<&mut Option<Flight>> {
        if !self.ids.contains(&packet_id) {
            return None;
        }
        let index =
            self.wrap(usize::from(packet_id - self.ids.start()) + self.ids.len() - self.start);
        self.flights.get_mut(index)
    }

    #[inline(always)]
    fn remove(&mut self, packet_id: u16) -> Option<Flight> {
        let flight = self.slot(packet_id)?.take();
        while self
            .flights
            .pop_front_if(|flight| flight.is_none())
            .is_some()
        {
            self.start = self.wrap(self.start + 1);
        }
        flight
    }

    fn drain(&mut self) -> impl Iterator<Item = Flight> {
        self.start = 0;
        self.flights.drain(..).flatten()
    }
}

pub struct Outbound {
    name: String,
    encoder: Encoder,
    terms: Terms,
    sends_qos2: bool,
    send_maximum: u16,
    /// QoS 0 flights, each with the position at which its packet ends.
    unwritten: VecDeque<(Flight, u64)>,
    qos1: Lane,
    qos2: Lane,
    /// The flights in both lanes.
    unanswered: usize,
    /// The PUBCOMPs to come before anything may be sent.
    unswept: usize,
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
    pub fn new(name: &str, version: Version, send_maximum: u16, sends_qos2: bool) -> Self {
        Self {
            name: name.into(),
            encoder: Encoder::new(version),
            terms: Terms::default(),
            sends_qos2,
            send_maximum,
            unwritten: VecDeque::new(),
            qos1: Lane::new(QOS1_IDS),
            qos2: Lane::new(QOS2_IDS),
            unanswered: 0,
            unswept: 0,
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
    pub fn connected(&mut self, terms: &Terms, is_resumed: bool, output: &mut Output) {
        if !is_resumed {
            self.last_unreleased = *QOS2_IDS.end();
        }
        self.is_connected = true;
        (self.terms, self.has_progressed) = (*terms, false);
        self.terms.receive_maximum = terms.receive_maximum.min(self.send_maximum);
        self.sweep(output);
    }

    /// Prepares for a QoS 2 sender. `output` is that of the connection, if one stands.
    pub fn allow_qos2(&mut self, output: Option<&mut Output>) {
        if let (false, Some(output)) = (std::mem::replace(&mut self.sends_qos2, true), output) {
            self.sweep(output);
        }
    }

    /// Releases the ids that an earlier connection may have left half-finished.
    fn sweep(&mut self, output: &mut Output) {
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
        unix_ms: u64,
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
        let Some(packet_id) = packet_id else {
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
        let publish = Publish {
            envelope: outgoing.envelope,
            topic,
            qos,
            retain,
            packet_id,
            unix_ms,
            fence: outgoing.fence,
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
        if qos != sender.qos || retain != wants_retain {
            self.note_downgrade(qos != sender.qos, retain != wants_retain);
        }
        match qos {
            Qos::Zero => self.unwritten.push_back((flight, output.end())),
            Qos::One => self.qos1.flights.push_back(Some(flight)),
            Qos::Two => self.qos2.flights.push_back(Some(flight)),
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
        let flight = self.qos1.remove(packet_id);
        self.settle(flight, answer, outcomes);
    }

    pub fn pubrec(
        &mut self,
        packet_id: u16,
        answer: Answer<'_>,
        outcomes: &mut Outcomes,
        output: &mut Output,
    ) {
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
        if self.unswept > 0 {
            self.unswept -= 1;
        } else {
            let flight = self.qos2.remove(packet_id);
            self.settle(flight, answer, outcomes);
        }
    }

    /// Ends every flight. The socket had the output up to `written`. Returns whether the broker may
    /// have seen one of them.
    pub fn disconnected(&mut self, loss: &Loss, written: u64, outcomes: &mut Outcomes) -> bool {
        if std::mem::take(&mut self.is_connected) && self.sends_qos2 && self.unswept == 0 {
            self.last_unreleased = (self.qos2.start + self.qos2.flights.len()) as u16;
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
        was_seen
    }

    /// An answer to no flight is ignored: brokers repeat some after a session resumes.
    #[inline(always)]
    fn settle(&mut self, flight: Option<Flight>, answer: Answer<'_>, outcomes: &mut Outcomes) {
        if let Some(flight) = flight {
            self.unanswered -= 1;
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
