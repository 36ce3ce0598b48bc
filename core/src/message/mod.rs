//! A message, its limits, its JSON, and the reasons for which it may not be delivered.

pub mod encoding;
pub mod envelope;
pub(crate) mod json;
mod reason;
pub mod words;

mod excerpt;
mod limits;

pub use self::envelope::{Envelope, Property, PropertyType, Value, release_spares};
pub(crate) use self::excerpt::excerpt;
pub use self::limits::Limits;
pub use self::reason::{Reason, ReasonCode};
