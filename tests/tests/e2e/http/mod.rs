//! The HTTP transport.

mod libraries;
pub mod receiver;
mod requests;
mod senders;
mod server;
