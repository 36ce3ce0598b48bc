//! How the broker, as a target, answers a message.

use std::collections::BTreeMap;

use shardbridge_core::time::Moment;

use crate::fault::Fault;

pub const IMPLEMENTATION_ERROR: u8 = 0x83;
pub const NOT_AUTHORIZED: u8 = 0x87;
pub const QUOTA_EXCEEDED: u8 = 0x97;
/// A full queue has room for one more message so often.
const ROOM_INTERVAL_NS: u64 = 40_000_000;

/// A way to turn a message down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rebuff {
    Code(u8),
    HangUp,
}

/// What is wrong with a target for a while.
#[derive(Clone, Copy, Debug)]
pub enum Trouble {
    /// It turns down every message.
    All(Rebuff),
    /// It takes one now and then.
    FullQueue,
    /// It turns down those whose number is a multiple of this, which are bad for as long as that lasts.
    Every(u64),
}

#[derive(Default)]
pub struct Temper {
    /// By port, with the moment when it ends.
    pub troubles: BTreeMap<u16, (Trouble, Moment)>,
    /// Messages whose number is a multiple of this are never taken anywhere.
    pub poison: Option<(u64, Rebuff)>,
    /// Whether they are taken after all.
    pub has_relented: bool,
    pub rebuffs: BTreeMap<Fault, u64>,
    last_room: u64,
}

impl Temper {
    pub fn is_poison(&self, id: u64) -> bool {
        self.poison
            .is_some_and(|(every, _)| (id / 10 + 1).is_multiple_of(every))
    }

    /// How the message is turned down, if it is, and whether that is its own fault.
    pub fn answer(&mut self, port: u16, id: u64, now: Moment) -> Option<(Rebuff, bool)> {
        let trouble = self.troubles.get(&port).filter(|(_, until)| now < *until);
        let room = now.as_nanos() / ROOM_INTERVAL_NS;
        let (fault, rebuff) = match (trouble.map(|(trouble, _)| *trouble), self.poison) {
            (_, Some((_, rebuff))) if self.is_poison(id) && !self.has_relented => {
                (Fault::Poison, rebuff)
            }
            (Some(Trouble::All(Rebuff::HangUp)), _) => (Fault::HangUp, Rebuff::HangUp),
            (Some(Trouble::All(rebuff)), _) => (Fault::TargetRefuses, rebuff),
            (Some(Trouble::FullQueue), _)
                if std::mem::replace(&mut self.last_room, room) == room =>
            {
                (Fault::FullQueue, Rebuff::Code(QUOTA_EXCEEDED))
            }
            (Some(Trouble::Every(every)), _) if (id / 10).is_multiple_of(every) => {
                (Fault::Refusal, Rebuff::Code(NOT_AUTHORIZED))
            }
            _ => return None,
        };
        *self.rebuffs.entry(fault).or_default() += 1;
        Some((rebuff, matches!(fault, Fault::Poison | Fault::Refusal)))
    }
}
