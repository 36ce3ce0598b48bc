//! What every transport needs to reach a server: its addresses, and TLS.

pub mod certificate;
pub mod dial;
#[cfg(any(feature = "amqp091", feature = "amqp10"))]
pub mod stream;
pub mod tls;
mod trust;
