//! The HTTP transport.

pub mod receiver;
mod senders;
mod server;
