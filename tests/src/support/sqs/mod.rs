//! SQS for the router: moto, a client that shares no code with the transport, and a relay for faults.

mod message;
mod moto;
mod queue;
mod relay;
mod wire;

pub use message::{Attribute, Message};
pub use moto::Moto;
pub(crate) use moto::keep_from_aws;
pub use queue::Queue;
pub use relay::{Call, Relay};
pub use wire::Answer;
