//! The AMQP 0-9-1 transport.

mod connections;
mod headers;
mod kinds;
mod limits;
mod messages;
mod refusals;
pub mod rig;
