//! The acknowledgements that we owe the broker. They leave in the order of the PUBLISHes, and only
//! on the connection that brought them.
//!
//! A resumed session brings again what the engine still has. Where our own messages end connections, each such copy
//! would end more of them, so from then on a copy waits for its original and is not routed.

use std::collections::{BTreeMap, VecDeque};

use shardbridge_core::ports::Receipt;

use super::codec::{Malformed, Qos, control, kind};
use crate::net::output::Output;

#[derive(Default)]
pub struct Acks {
    /// The number of the present connection, or of the next.
    epoch: u32,
    /// How many messages the engine was given, and has made safe.
    issued: u64,
    returned: u64,
    /// The receipts of spare copies, each with the value of `returned` at which it is due.
    spares: VecDeque<(u64, Receipt)>,
    /// A bit for each packet id that awaits its ack.
    open: Vec<u64>,
    /// The value of `returned` at which this connection's last ack so far is due.
    last_due: u64,
    /// By packet id, the digest of each unacknowledged message and when it is safe, once they are kept.
    originals: Option<BTreeMap<u16, (u64, u64)>>,
}

/// Packs the epoch, the kind of ack (0 for none) and the packet id.
#[inline]
pub fn receipt(epoch: u32, qos: Qos, packet_id: u16) -> Receipt {
    let kind = [0, kind::PUBACK, kind::PUBREC][qos as usize];
    Receipt(u64::from(epoch) << 32 | u64::from(kind) << 16 | u64::from(packet_id))
}

impl Acks {
    #[inline]
    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    #[inline]
    pub fn issued(&self) -> u64 {
        self.issued
    }

    pub fn returned(&self) -> u64 {
        self.returned
    }

    /// Notes a PUBLISH of this connection. Returns whether it only repeats one that awaits its ack.
    #[inline]
    pub fn is_retransmission(&mut self, packet_id: u16, is_resent: bool) -> bool {
        let (word, bit) = place_of(packet_id);
        if self.open.len() <= word {
            self.open.resize(word + 1, 0);
        }
        let was_open = self.open[word] & bit != 0;
        self.open[word] |= bit;
        was_open && is_resent && packet_id != 0
    }

    /// No receipt so far makes an ack any more.
    pub fn disconnected(&mut self) {
        self.epoch = self.epoch.wrapping_add(1);
        (self.spares, self.open, self.last_due) = Default::default();
    }

    #[inline]
    pub fn keeps_originals(&self) -> bool {
        self.originals.is_some()
    }

    pub fn keep_originals(&mut self) {
        self.originals.get_or_insert_default();
    }

    /// For a session in which packet ids start anew.
    pub fn forget_originals(&mut self) {
        self.originals.iter_mut().for_each(BTreeMap::clear);
    }

    /// Has a resent message acknowledged once its original is safe. False if the engine was given none.
    pub fn follow_original(
        &mut self,
        receipt: Receipt,
        digest: u64,
        output: &mut Output,
    ) -> Result<bool, Malformed> {
        match self
            .originals
            .as_ref()
            .and_then(|originals| originals.get(&(receipt.0 as u16)))
        {
            Some(&(known, due)) if known == digest => {
                self.put_when(due, receipt, output).map(|()| true)
            }
            _ => Ok(false),
        }
    }

    /// The engine gets this receipt, and gives them back in order.
    #[inline]
    pub fn issue(&mut self, receipt: Receipt, digest: Option<u64>) {
        self.issued += 1;
        if self.is_current(receipt) {
            self.last_due = self.issued;
            if let Some((digest, originals)) = digest.zip(self.originals.as_mut()) {
                originals.insert(receipt.0 as u16, (digest, self.issued));
            }
        }
    }

    /// The engine never sees this receipt, whose ack follows those issued so far.
    pub fn spare(&mut self, receipt: Receipt, output: &mut Output) -> Result<(), Malformed> {
        self.put_when(self.issued, receipt, output)
    }

    #[inline]
    pub fn acknowledge(&mut self, receipt: Receipt, output: &mut Output) {
        if self.is_current(receipt) {
            self.put(receipt, output);
        }
        self.returned += 1;
        self.put_spares(output);
    }

    fn put_when(
        &mut self,
        due: u64,
        receipt: Receipt,
        output: &mut Output,
    ) -> Result<(), Malformed> {
        if self.spares.len() > usize::from(u16::MAX) {
            return Err(Malformed(
                "it has more messages in flight than there are packet ids",
            ));
        }
        if self.is_current(receipt) && needs_ack(receipt) {
            self.last_due = self.last_due.max(due);
            self.spares.push_back((self.last_due, receipt));
            self.put_spares(output);
        }
        Ok(())
    }

    #[inline]
    fn put_spares(&mut self, output: &mut Output) {
        while let Some((_, receipt)) = self.spares.pop_front_if(|(due, _)| *due <= self.returned) {
            self.put(receipt, output);
        }
    }

    #[inline]
    fn is_current(&self, receipt: Receipt) -> bool {
        (receipt.0 >> 32) as u32 == self.epoch
    }

    #[inline(always)]
    fn put(&mut self, receipt: Receipt, output: &mut Output) {
        let (word, bit) = place_of(receipt.0 as u16);
        if needs_ack(receipt) {
            self.open[word] &= !bit;
            if let Some(originals) = &mut self.originals {
                originals.remove(&(receipt.0 as u16));
            }
            output.put_control(control::ack((receipt.0 >> 16) as u8, receipt.0 as u16));
        }
    }
}

#[inline]
fn needs_ack(receipt: Receipt) -> bool {
    receipt.0 as u32 != 0
}

#[inline]
fn place_of(packet_id: u16) -> (usize, u64) {
    (usize::from(packet_id / 64), 1 << (packet_id % 64))
}
