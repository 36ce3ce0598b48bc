//! What every transport needs to reach a server: its URL, its addresses, TLS and a socket's buffers; and scratch space for what it sends.

pub mod buffer;
pub mod certificate;
pub mod dial;
pub mod output;
pub(crate) mod scratch;
pub mod stream;
pub mod tls;
mod trust;
pub mod url;
pub mod websocket;
