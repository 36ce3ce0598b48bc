//! EMS-style bridges: what one is, the file that lists them, and the commands that edit it.
//!
//! The loader compiles them to ordinary receivers, senders, bindings and routes.

mod attributes;
mod command;
mod file;
mod model;
mod script;
#[cfg(test)]
mod tests;
mod vocabulary;

pub use attributes::{Word, words};
pub use command::{Command, CommandError};
pub use file::{BridgesFile, LineError};
pub use model::{Bridge, Destination, Kind};
pub use script::{Awaited, LINE_BYTES_MAX, Script, Step};
