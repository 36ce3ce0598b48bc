//! What becomes of a received PUBLISH: it arrives, waits in the socket, is read ahead or is ignored.

use std::io;

use shardbridge_core::message::{Reason, ReasonCode};
use shardbridge_core::ports::{Arrival, Fault, Receipt, Turn};
use xxhash_rust::xxh3::xxh3_64;

use super::acks::{self, Acks};
use super::codec::{Dialect, Header, Malformed, Qos, kind, put_field, put_packet};
use super::connection::{Blame, Loss};
use super::filters::Receivers;
use super::mapping::{self, Identifiers};
use super::oversize::{Cut, Transfer};
use super::read_ahead::{Popped, ReadAhead, Record};
use super::sorting::{Sighting, Sorter};
use crate::net::buffer::ReceiveBuffer;
use crate::net::output::Output;
use crate::net::scratch::Shelf;

/// A packet up to this size is read into memory whatever the limit, which routing then applies.
const MEMORY_BYTES_MIN: usize = 1 << 20;
/// How far to read ahead only to keep up. No window bounds QoS 0, and a flood of it would fill the disk.
const QOS0_AHEAD_BYTES_MAX: u64 = 64 << 20;
/// Bounds a turn in which the records take up no room.
const POPS_PER_TURN_MAX: usize = 4096;

/// How far the bytes at hand got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Some were consumed.
    Advanced,
    /// The receive buffer must grow to this many bytes.
    Wants(usize),
    /// Reading stops.
    Paused(Pause),
}

/// What reading waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// Room in the engine.
    Room,
    /// Scratch space.
    Scratch,
}

/// The parts of the link that a message passes on its way in.
pub struct Way<'a, 'b> {
    pub turn: &'a mut Turn<'b>,
    pub sorter: &'a mut Sorter,
    pub output: &'a mut Output,
}

pub struct Inbound {
    name: String,
    dialect: Dialect,
    message_bytes_max: usize,
    is_receiving: bool,
    /// Whether the broker keeps what is not acknowledged when the connection ends.
    is_persistent: bool,
    /// Whether the broker discards what is not read in time.
    must_keep_up: bool,
    acks: Acks,
    read_ahead: ReadAhead,
    shelf: Shelf,
    transfer: Option<Transfer>,
    /// What is still to come of a packet that is ignored.
    skip_bytes: usize,
    is_out_of_scratch: bool,
    /// QoS 0 messages that were dropped since scratch space ran out.
    dropped: u64,
    /// How many PUBLISHes have been looked at.
    handled: u64,
}

impl Inbound {
    pub fn new(name: &str, message_bytes_max: usize, is_receiving: bool) -> Self {
        Self {
            name: name.into(),
            dialect: Dialect::V5,
            message_bytes_max,
            is_receiving,
            is_persistent: false,
            must_keep_up: false,
            acks: Acks::default(),
            read_ahead: ReadAhead::default(),
            shelf: Shelf::default(),
            transfer: None,
            skip_bytes: 0,
            is_out_of_scratch: false,
            dropped: 0,
            handled: 0,
        }
    }

    pub fn is_receiving(&self) -> bool {
        self.is_receiving
    }

    /// `is_resumed` says that the session is that of the last connection.
    pub fn connected(
        &mut self,
        dialect: Dialect,
        is_persistent: bool,
        is_resumed: bool,
        must_keep_up: bool,
    ) {
        self.dialect = dialect;
        (self.is_persistent, self.must_keep_up) = (is_persistent, must_keep_up);
        if is_resumed {
            self.read_ahead.supersede(self.acks.epoch().wrapping_sub(1));
        } else {
            self.acks.forget_originals();
        }
    }

    /// Our own messages may be what ends the connections. The broker must resend under the same packet ids.
    pub fn expect_redeliveries(&mut self) {
        self.acks.keep_originals();
    }

    pub fn handled(&self) -> u64 {
        self.handled
    }

    /// Whether all that was read has been looked at.
    pub fn is_caught_up(&self) -> bool {
        self.read_ahead.is_empty() && !self.is_within_packet()
    }

    /// How many messages are safe.
    pub fn safe(&self) -> u64 {
        self.acks.returned()
    }

    pub fn is_all_safe(&self) -> bool {
        self.acks.returned() == self.acks.issued()
    }

    /// Adds the message that deletes the retained value of `topic`, as if the broker had sent it.
    pub fn add_deletion(&mut self, topic: &str, unix_ms: u64) {
        let (mut body, mut frame) = (Vec::new(), Vec::new());
        put_field(&mut body, topic.as_bytes());
        body.extend((self.dialect == Dialect::V5).then_some(0));
        put_packet(&mut frame, kind::PUBLISH | 1, &body);
        self.read_ahead.push(Record {
            header: (Header::read(&frame).ok().flatten()).expect("the packet is whole"),
            frame: frame.into(),
            epoch: self.acks.epoch(),
            dialect: self.dialect,
            unix_ms,
            overflow: None,
        });
    }

    pub fn disconnected(&mut self) {
        self.acks.disconnected();
        self.transfer = None;
        self.skip_bytes = 0;
    }

    pub fn stop(&mut self) {
        self.is_receiving = false;
        if let Some(transfer) = self.transfer.take() {
            self.skip_bytes = transfer.missing_bytes();
        }
        if self.is_persistent {
            self.read_ahead.supersede(self.acks.epoch());
        }
    }

    #[inline]
    pub fn acknowledge(&mut self, receipt: Receipt, output: &mut Output) {
        self.acks.acknowledge(receipt, output);
    }

    /// Hands over what was read ahead while there is room.
    pub fn drain(&mut self, way: &mut Way<'_, '_>) -> Result<(), Loss> {
        for _ in 0..POPS_PER_TURN_MAX {
            if self.read_ahead.is_empty() || !way.turn.room.is_open() {
                return Ok(());
            }
            match self.read_ahead.pop() {
                Ok(Popped::Record(record)) => self.hand_over(record, way)?,
                Ok(Popped::Superseded) => {}
                Err(error) => {
                    // Only a new connection makes the broker send them again.
                    self.read_ahead = ReadAhead::default();
                    let cause = format!("cannot read messages back from a scratch file: {error}");
                    tracing::error!(
                        "{}: {cause}; those that the broker does not keep are lost",
                        self.name
                    );
                    return Err(Loss::new(Blame::Other, cause));
                }
            }
        }
        way.turn.wake_by(way.turn.now.moment);
        Ok(())
    }

    /// Whether the next bytes continue a packet, and belong to [`resume`](Self::resume).
    #[inline]
    pub fn is_within_packet(&self) -> bool {
        self.skip_bytes > 0 || self.transfer.is_some()
    }

    pub fn resume(
        &mut self,
        input: &mut ReceiveBuffer,
        way: &mut Way<'_, '_>,
    ) -> Result<Step, Loss> {
        if input.bytes().is_empty() {
            return Ok(Step::Wants(1));
        }
        let Some(transfer) = &mut self.transfer else {
            let count = self.skip_bytes.min(input.bytes().len());
            input.skip(count);
            self.skip_bytes -= count;
            return Ok(Step::Advanced);
        };
        match transfer.write(input.bytes()) {
            Ok(count) => input.skip(count),
            Err(error) => return Ok(self.out_of_scratch(&error)),
        }
        if let Some(transfer) = self
            .transfer
            .take_if(|transfer| transfer.missing_bytes() == 0)
        {
            let (frame, overflow) = transfer.finish();
            let header = Header::read(&frame)?.expect("a transfer makes a whole packet");
            let (epoch, unix_ms) = (self.acks.epoch(), way.turn.now.unix_ms);
            self.read_ahead.push(Record {
                frame,
                header,
                epoch,
                dialect: self.dialect,
                unix_ms,
                overflow: Some(overflow.into()),
            });
            self.has_scratch();
            self.drain(way)?;
        }
        Ok(Step::Advanced)
    }

    /// Deals with the PUBLISH at the start of `input`. `must_read` says that something which the
    /// link awaits may be behind it.
    #[inline]
    pub fn accept(
        &mut self,
        header: Header,
        input: &mut ReceiveBuffer,
        must_read: bool,
        way: &mut Way<'_, '_>,
    ) -> Result<Step, Loss> {
        if !self.is_receiving {
            self.skip_bytes = header.size_bytes;
            return Ok(Step::Advanced);
        }
        let is_direct = self.read_ahead.is_empty() && way.turn.room.is_open();
        if !is_direct && let Some(step) = self.prepare_to_read_ahead(header, must_read, way.turn) {
            return Ok(step);
        }
        if header.size_bytes > self.memory_bytes_max() {
            return self.begin_transfer(header, input, way.turn);
        }
        if input.bytes().len() < header.size_bytes {
            return Ok(Step::Wants(header.size_bytes));
        }
        let packet_id = mapping::read_packet_id(&input.bytes()[..header.size_bytes], header)?;
        if self.acks.is_retransmission(packet_id, header.is_resent()) {
            input.skip(header.size_bytes);
            return Ok(Step::Advanced);
        }
        let record = Record {
            frame: input.take(header.size_bytes),
            header,
            epoch: self.acks.epoch(),
            dialect: self.dialect,
            unix_ms: way.turn.now.unix_ms,
            overflow: None,
        };
        if is_direct {
            self.hand_over(record, way)?;
        } else {
            self.read_ahead.push(record);
        }
        Ok(Step::Advanced)
    }

    fn memory_bytes_max(&self) -> usize {
        self.message_bytes_max.max(MEMORY_BYTES_MIN)
    }

    /// What to do instead, if the packet is not to be read ahead.
    fn prepare_to_read_ahead(
        &mut self,
        header: Header,
        must_read: bool,
        turn: &mut Turn<'_>,
    ) -> Option<Step> {
        let is_qos0 = header.qos() == Ok(Qos::Zero);
        let keeps_up =
            self.must_keep_up && (!is_qos0 || self.read_ahead.size_bytes() < QOS0_AHEAD_BYTES_MAX);
        if !must_read && !keeps_up {
            return Some(Step::Paused(Pause::Room));
        }
        let Err(error) = self.read_ahead.make_room(turn.io) else {
            self.has_scratch();
            return None;
        };
        let pause = self.out_of_scratch(&error);
        if !is_qos0 || !must_read {
            return Some(pause);
        }
        // Nothing slows QoS 0 down, so waiting would keep the answers that make room out for ever.
        if self.dropped == 0 {
            tracing::error!(
                "{}: dropping QoS 0 messages, for which there is no space",
                self.name
            );
        }
        self.dropped += 1;
        self.skip_bytes = header.size_bytes;
        Some(Step::Advanced)
    }

    #[cold]
    fn begin_transfer(
        &mut self,
        header: Header,
        input: &mut ReceiveBuffer,
        turn: &mut Turn<'_>,
    ) -> Result<Step, Loss> {
        let cut = match Cut::find(
            input.bytes(),
            header,
            self.dialect.version(),
            self.memory_bytes_max(),
        )? {
            Ok(cut) => cut,
            Err(wanted_bytes) => return Ok(Step::Wants(wanted_bytes)),
        };
        let packet_id = mapping::read_packet_id(input.bytes(), header)?;
        let transfer = match Transfer::begin(&mut self.shelf, turn.io, input.bytes(), header, cut) {
            Ok(transfer) => transfer,
            Err(error) => return Ok(self.out_of_scratch(&error)),
        };
        if self.acks.is_retransmission(packet_id, header.is_resent()) {
            self.skip_bytes = transfer.missing_bytes();
        } else {
            self.transfer = Some(transfer);
        }
        input.skip(cut.offset);
        Ok(Step::Advanced)
    }

    #[inline(always)]
    fn hand_over(&mut self, record: Record, way: &mut Way<'_, '_>) -> Result<(), Malformed> {
        let Record {
            frame,
            header,
            epoch,
            dialect,
            unix_ms,
            overflow,
        } = record;
        self.handled += 1;
        let receipt = acks::receipt(
            epoch,
            header.qos()?,
            mapping::read_packet_id(&frame, header)?,
        );
        let is_comparable =
            self.acks.keeps_originals() && overflow.is_none() && header.qos()? != Qos::Zero;
        let digest = is_comparable.then(|| xxh3_64(&frame[1..]));
        if let Some(digest) = digest.filter(|_| header.is_resent())
            && self.acks.follow_original(receipt, digest, way.output)?
        {
            return Ok(());
        }
        let mut identifiers = Identifiers::new();
        let (mut envelope, malformed) =
            mapping::decode(frame, header, dialect.version(), unix_ms, &mut identifiers);
        let sighting = Sighting {
            identifiers: &identifiers,
            dialect,
            // Without its payload it would look like a deletion.
            is_retained: header.retain() && overflow.is_none(),
            unix_ms,
            position: self.acks.issued(),
        };
        let receivers = match way.sorter.receivers(&mut envelope, &sighting) {
            Some(receivers) => receivers,
            None if malformed.is_some() => Receivers::new(),
            None => return self.acks.spare(receipt, way.output),
        };
        let fault = match (overflow, malformed) {
            (Some(overflow), _) => Some(Box::new(overflow.into_fault(self.message_bytes_max))),
            (None, Some(malformed)) => {
                let detail = format!(
                    "the PUBLISH is malformed, as {malformed}; the payload is the whole packet"
                );
                Some(Box::new(Fault {
                    reason: Reason::new(ReasonCode::Malformed, detail),
                    payload: None,
                }))
            }
            (None, None) => None,
        };
        self.acks.issue(receipt, digest);
        way.turn.arrive(Arrival {
            envelope,
            receipt,
            receivers,
            fault,
        });
        Ok(())
    }

    fn out_of_scratch(&mut self, error: &io::Error) -> Step {
        if !std::mem::replace(&mut self.is_out_of_scratch, true) {
            tracing::warn!(
                "{}: receiving waits for scratch space in the data directory: {error}",
                self.name
            );
        }
        Step::Paused(Pause::Scratch)
    }

    fn has_scratch(&mut self) {
        self.is_out_of_scratch = false;
        if self.dropped > 0 {
            let dropped = std::mem::take(&mut self.dropped);
            tracing::error!(
                "{}: dropped {dropped} QoS 0 messages for lack of space",
                self.name
            );
        }
    }
}
