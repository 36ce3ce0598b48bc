//! Twins: records of deliveries that were in an outlet already when they were stored.
//!
//! The delivery goes on where it is, as it may be on the wire. Its record is not handed out, and is done when the
//! delivery is. Either may come first.

use std::collections::HashSet;

use foldhash::HashMap;
use slab::Slab;

use crate::shard::work::{Origin, TwinIndex};
use crate::topology::BindingIndex;

#[derive(Clone, Copy)]
enum Twin {
    /// The delivery is under way, and the drain has not come to the record.
    Apart,
    /// The delivery has ended.
    Ended,
    /// The drain has come to the record, which this stands for.
    Joined(Origin),
    /// The record was given up before its commit.
    Unstored,
}

#[derive(Default)]
pub(super) struct Twins {
    twins: Slab<Twin>,
    /// The records that a drain has yet to come to, by binding and serial.
    awaited: HashMap<(BindingIndex, u64), TwinIndex>,
}

impl Twins {
    #[inline]
    pub fn awaits_any(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub fn awaits(&self, binding: BindingIndex, serial: u64) -> bool {
        self.awaited.contains_key(&(binding, serial))
    }

    /// Returns the slot by which the delivery reports its end.
    pub fn open(&mut self, binding: BindingIndex, serial: u64) -> TwinIndex {
        let slot = self.twins.insert(Twin::Apart).into();
        self.awaited.insert((binding, serial), slot);
        slot
    }

    /// Takes a record that it [`awaits`](Self::awaits). Returns `record` if that is done already.
    pub fn join(&mut self, binding: BindingIndex, serial: u64, record: Origin) -> Option<Origin> {
        self.resolve(binding, serial, Twin::Joined(record))?
            .then_some(record)
    }

    /// True if the record that will never be stored was a twin.
    pub fn give_up(&mut self, binding: BindingIndex, serial: u64) -> bool {
        self.resolve(binding, serial, Twin::Unstored).is_some()
    }

    /// Gives up the records of `binding` that are stored, as all are but the `uncommitted`. Returns their number.
    pub fn give_up_stored(
        &mut self,
        binding: BindingIndex,
        uncommitted: &HashSet<(BindingIndex, u64)>,
    ) -> u64 {
        let stored = self
            .awaited
            .keys()
            .filter(|twin| twin.0 == binding && !uncommitted.contains(twin));
        let mut serials: Vec<_> = stored.map(|&(_, serial)| serial).collect();
        // The order in which slots are freed must not depend on a hash, or a simulation would not replay.
        serials.sort_unstable();
        serials
            .into_iter()
            .map(|serial| u64::from(self.give_up(binding, serial)))
            .sum()
    }

    /// Ends a delivery. Returns its record, if that is done now.
    pub fn end(&mut self, slot: TwinIndex) -> Option<Origin> {
        let twin = &mut self.twins[slot.into()];
        if matches!(twin, Twin::Apart) {
            *twin = Twin::Ended;
            return None;
        }
        match self.twins.remove(slot.into()) {
            Twin::Joined(record) => Some(record),
            _ => None,
        }
    }

    /// Whether the delivery has ended, if there is such a twin.
    fn resolve(&mut self, binding: BindingIndex, serial: u64, fate: Twin) -> Option<bool> {
        let slot = self.awaited.remove(&(binding, serial))?.into();
        let has_ended = matches!(std::mem::replace(&mut self.twins[slot], fate), Twin::Ended);
        if has_ended {
            self.twins.remove(slot);
        }
        Some(has_ended)
    }
}
