//! What Shardbridge knows about messages, with no I/O, no clock and no threads.
//!
//! [`compile`] turns a file into a [`plan`], whose routes decide where each [`message`] goes.
//! The engine and the transports meet only through the traits in [`ports`].

pub mod bridges;
pub mod compile;
#[doc(hidden)]
pub mod fuzzing;
pub mod line;
pub mod message;
pub mod plan;
pub mod ports;
pub mod routing;
pub mod syntax;
pub mod time;
