//! Reading the socket, and giving each packet to the part of the link that it concerns.

use std::io::ErrorKind;

use shardbridge_core::ports::Turn;

use super::{MqttLink, Phase};
use crate::mqtt::codec::control::{self, Control};
use crate::mqtt::codec::reason::{
    IDENTIFIERS_UNSUPPORTED, QUOTA_EXCEEDED, SESSION_TAKEN_OVER, VERSION_UNSUPPORTED,
};
use crate::mqtt::codec::{Header, Malformed, Qos, kind};
use crate::mqtt::connection::{Blame, Loss};
use crate::mqtt::dialect::Rebuff;
use crate::mqtt::inbound::{Step, Way};
use crate::mqtt::{deletions, drops};

/// Bounds a turn, so that one busy connection does not starve the shard.
const READS_PER_TURN_MAX: usize = 32;
/// The largest packet other than a PUBLISH.
const CONTROL_BYTES_MAX: usize = 1 << 20;

impl MqttLink {
    /// Reads until the socket would block or a PUBLISH has to wait.
    pub(super) fn read(&mut self, turn: &mut Turn<'_>) -> Result<(), Loss> {
        self.pause = None;
        if self.stream.is_none() {
            return Ok(());
        }
        let mut reads = 0;
        loop {
            let wanted_bytes = match self.step(turn)? {
                Step::Advanced => continue,
                Step::Wants(wanted_bytes) => wanted_bytes,
                Step::Paused(pause) => {
                    self.pause = Some(pause);
                    return Ok(());
                }
            };
            let Some(stream) = self.stream.as_mut().filter(|_| reads < READS_PER_TURN_MAX) else {
                turn.wake_by(turn.now.moment);
                return Ok(());
            };
            reads += 1;
            match stream.read(turn.io, self.input.space(wanted_bytes)) {
                Ok(0) => return Err(self.closed_by_broker()),
                Ok(count) => {
                    self.input.fill(count);
                    self.keep_alive.excuse();
                    if count > control::PINGREQ.len() {
                        self.subscriptions.excuse(turn.now.moment);
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(Loss::hang_up(error.to_string())),
            }
        }
    }

    #[inline]
    fn step(&mut self, turn: &mut Turn<'_>) -> Result<Step, Loss> {
        if self.inbound.is_within_packet() {
            let way = &mut Way {
                turn,
                sorter: &mut self.sorter,
                output: &mut self.output,
            };
            return self.inbound.resume(&mut self.input, way);
        }
        let bytes = self.input.bytes();
        if let Phase::Connecting(_) = self.phase
            && bytes
                .first()
                .is_some_and(|first| ![kind::CONNACK, kind::DISCONNECT].contains(first))
        {
            return Err(Loss::new(
                Blame::Other,
                "the answer is not MQTT; check the port, and whether it needs `ssl://`",
            ));
        }
        let Some(header) = Header::read(bytes)? else {
            return Ok(Step::Wants(Header::BYTES_MAX));
        };
        if header.is_publish() {
            if self.drops.may_concern(header, bytes) {
                if bytes.len() < header.size_bytes {
                    return Ok(Step::Wants(header.size_bytes));
                }
                if self.drops.read(header, bytes, turn.now.moment)
                    && header.qos() == Ok(Qos::Zero)
                    && !self.sorter.is_wanted(drops::TOPIC.as_bytes())
                {
                    self.input.skip(header.size_bytes);
                    return Ok(Step::Advanced);
                }
            }
            let must_read = self.must_read();
            let way = &mut Way {
                turn,
                sorter: &mut self.sorter,
                output: &mut self.output,
            };
            return self.inbound.accept(header, &mut self.input, must_read, way);
        }
        if header.size_bytes > CONTROL_BYTES_MAX {
            return Err(Malformed("a control packet is larger than 1 MiB").into());
        }
        if bytes.len() < header.size_bytes {
            return Ok(Step::Wants(header.size_bytes));
        }
        self.take_control(header, turn)?;
        self.input.skip(header.size_bytes);
        Ok(Step::Advanced)
    }

    #[inline]
    fn take_control(&mut self, header: Header, turn: &mut Turn<'_>) -> Result<(), Loss> {
        let body = &self.input.bytes()[header.body_start..header.size_bytes];
        let is_closing = matches!(self.phase, Phase::Closing(_));
        match Control::read(header.first, body, self.dialect.version())? {
            Control::PubAck(packet_id, answer) => {
                self.outbound.puback(packet_id, answer, turn.outcomes)
            }
            Control::PubComp(packet_id, answer) => {
                self.outbound.pubcomp(packet_id, answer, turn.outcomes)
            }
            // Nothing may follow our DISCONNECT.
            Control::PubRec(..) | Control::PubRel(_) | Control::ConnAck(_) if is_closing => {}
            Control::PubRec(packet_id, answer) => {
                self.outbound
                    .pubrec(packet_id, answer, turn.outcomes, &mut self.output)
            }
            Control::PubRel(packet_id) => self
                .output
                .put_control(control::ack(kind::PUBCOMP, packet_id)),
            Control::SubAck(packet_id, _) | Control::UnsubAck(packet_id, _)
                if drops::PACKET_IDS.contains(&packet_id) =>
            {
                self.drops.answered()
            }
            Control::SubAck(packet_id, answer) | Control::UnsubAck(packet_id, answer)
                if deletions::PACKET_IDS.contains(&packet_id) =>
            {
                self.deletions.answered(packet_id, answer)
            }
            Control::SubAck(packet_id, answer) => {
                self.subscriptions.subscribed(packet_id, answer)?
            }
            Control::UnsubAck(packet_id, answer) => {
                self.subscriptions.unsubscribed(packet_id, answer)?
            }
            Control::PingResp => self.outbound.ping_answered(),
            Control::ConnAck(_) if self.phase == Phase::Connected => {
                return Err(Malformed("it sent a second CONNACK").into());
            }
            Control::ConnAck(Ok(terms)) => self.connected(&terms, turn)?,
            Control::ConnAck(Err(answer)) => {
                let rebuff = if answer.code == VERSION_UNSUPPORTED {
                    Rebuff::Version
                } else {
                    Rebuff::Refusal
                };
                let loss = Loss::new(Blame::Other, format!("the broker refused: {answer}"));
                return Err(Loss {
                    rebuff: Some(rebuff),
                    ..loss
                });
            }
            Control::Disconnect(answer) => {
                if answer.code == IDENTIFIERS_UNSUPPORTED {
                    self.subscriptions.give_up_identifiers();
                }
                let blame = match answer.code {
                    SESSION_TAKEN_OVER => Blame::Eviction,
                    QUOTA_EXCEEDED => Blame::Quota,
                    _ if answer.may_blame_message() => Blame::Message,
                    _ => Blame::Other,
                };
                return Err(Loss::new(
                    blame,
                    format!("the broker disconnected: {answer}"),
                ));
            }
        }
        Ok(())
    }

    fn closed_by_broker(&self) -> Loss {
        let cause = match self.phase {
            Phase::Connecting(_) => {
                "the broker closed the connection; check the URL's scheme and `protocol_version`"
            }
            _ => "the broker closed the connection",
        };
        Loss::hang_up(cause)
    }
}
