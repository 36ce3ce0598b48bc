//! The SQS transport.

pub mod messages;
mod receiver;
mod sender;
