//! The MQTT transport.

mod brokers;
mod faults;
mod messages;
mod security;
mod sessions;
mod subscriptions;
