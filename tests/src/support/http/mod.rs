//! HTTP/1.1 peers that share no code with the router's: a client, an SSE client and a webhook server.

mod admin;
mod client;
mod events;
mod webhook;
mod wire;

pub use admin::Admin;
pub use client::{Client, Connection};
pub use events::{Event, Events};
pub use webhook::Webhook;
pub use wire::{Request, Response};
