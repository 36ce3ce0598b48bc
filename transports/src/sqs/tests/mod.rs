//! What needs no server. moto accepts more than AWS, so AWS's limits are checked here.

mod bookkeeping;
mod config;
mod encoding;

use shardbridge_core::message::Envelope;
use shardbridge_core::ports::Ticket;

use super::options::SenderOptions;
use crate::edge::Parcel;

fn parcel(envelope: Envelope) -> Parcel {
    Parcel {
        ticket: Ticket(0),
        envelope,
        address: Default::default(),
        serial: 1,
        key: None,
        is_overtaken: false,
    }
}

fn sender() -> SenderOptions {
    SenderOptions {
        name: "out".into(),
        message_bytes_max: 1 << 20,
        ..SenderOptions::default()
    }
}
