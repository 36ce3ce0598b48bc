//! Shardbridge, a content-based message router, to run inside your own program.
//!
//! Start with [`Router`]. Its [`Builder`] takes your own match functions, processors and transports.
//!
//! ```
//! use shardbridge::{Config, Entry, Envelope, Route, Router};
//!
//! let config = Config::new()
//!     .receiver(Entry::app("in"))
//!     .sender(Entry::app("out"))
//!     .binding("by-site", "out", "sites/{$.site}")
//!     .route(Route::new("readings", "in", ["by-site"]));
//! let (seen, addresses) = std::sync::mpsc::channel();
//! # let directory = tempfile::tempdir()?;
//! let mut router = Router::from_config(config)
//!     .data_dir(directory.path())
//!     .sink("out", move |address: &str, _: &Envelope| {
//!         seen.send(address.to_owned()).unwrap();
//!         Ok(())
//!     })
//!     .start()?;
//!
//! router.inlet("in")?.publish(Envelope::new(r#"{"site":"lyon"}"#)).wait()?;
//! assert_eq!(addresses.recv()?, "sites/lyon");
//! assert_eq!(router.stop().delivered, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg_attr(not(feature = "http"), path = "admin/absent.rs")]
mod admin;
mod base;
mod cli;
mod control;
mod daemon;
mod library;
mod observe;
mod runtime;

use std::process::ExitCode;

use clap::Parser;
pub use shardbridge_core::message::{Envelope, Property, Value};
pub use shardbridge_core::routing::extension::{
    Inspection, InvalidJsonPath, JsonPath, Processed, Processor,
};
pub use shardbridge_transports::embedded::{
    Endpoint, Inlet, OpenError, Pending, SendError, Sink, Stopped, Transport,
};

pub use crate::daemon::router::Totals;
pub use crate::library::{Builder, Config, Entry, Error, Route, Router};

/// Runs the `shardbridge` command with the arguments of this process.
///
/// The status is 0 for success, 1 for a failure and 2 for bad usage or a bad config.
pub fn main() -> ExitCode {
    let status = match cli::Arguments::parse().execute() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => base::failure::report(&error),
    };
    base::logging::flush();
    status
}
