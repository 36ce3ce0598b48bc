//! What every transport needs to reach a server: its URL, its addresses and TLS; and scratch space for what it sends.

pub mod certificate;
pub mod dial;
pub(crate) mod scratch;
#[cfg(any(feature = "amqp091", feature = "amqp10"))]
pub mod stream;
pub mod tls;
mod trust;
pub mod url;
