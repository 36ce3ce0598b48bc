//! What the contract asks of the party at the other end of a transport.
//!
//! A peer speaks its protocol through a client of its own, and writes and reads messages as `docs/reference/mapping.md` says.

use serde_json::Value;
use shardbridge_tests::{Config, free_port};

use super::message::Message;

/// Where a [`Guarded`] peer's config takes the password from.
pub const PASSWORD_VARIABLE: &str = "CONTRACT_PASSWORD";

/// What the two peers of one router must agree on.
pub struct Site {
    /// The port of `http.listen_addr`.
    pub http_port: u16,
}

impl Site {
    pub fn new() -> Self {
        Self {
            http_port: free_port(),
        }
    }
}

/// One queue, topic or URL that no other test uses.
pub trait Peer: Sized {
    fn start(site: &Site) -> Self;

    /// What the protocol makes of a header's value, which has the form of a message line's.
    fn carried(value: &Value) -> Value {
        value.clone()
    }
}

/// A peer that the router receives from.
pub trait Source: Peer {
    /// Adds the receiver `in`, with the session `source` if it needs one. A window of the protocol is 32.
    fn receiver(&self, config: Config) -> Config;

    /// Makes messages available to the router until it acknowledges them. Does not wait for the router.
    fn offer(&self, messages: Vec<Message>);

    /// How many of them the router has not taken yet.
    fn untaken(&self) -> usize;

    /// How many of them are not acknowledged. Asked only while no router runs.
    fn unacknowledged(&self) -> usize;
}

/// A peer that the router sends to.
pub trait Target: Peer {
    /// Adds the sender `out`, with the session `target` if it needs one, and gives the binding a fixed address.
    fn sender(&self, config: Config) -> Config;

    /// All that has arrived so far.
    fn received(&self) -> Vec<Message>;

    /// Stops taking messages, without refusing any.
    fn stall(&self);

    /// Ends a stall.
    fn resume(&self);
}

/// A server that can go away and come back with what it has accepted.
pub trait Restarting: Peer {
    /// Breaks the router's connections, losing what is stalled, and admits no new ones.
    fn go_down(&mut self);

    fn come_back(&mut self);
}

/// A server that checks a password.
pub trait Guarded: Peer {
    /// What the router logs of a wrong one.
    const REFUSAL: &str;

    /// The variable that the router takes the password from.
    const VARIABLE: &str = PASSWORD_VARIABLE;

    fn guarded(site: &Site) -> Self;

    /// The right password. Asked only after a wrong one was tried.
    fn password(&self) -> &str;
}

/// A server on which the fixed address may not exist.
pub trait Missing: Peer {
    /// What the router logs of that.
    const ABSENCE: &str;

    fn missing(site: &Site) -> Self;

    fn create(&mut self);
}

/// A target that can never accept some message.
pub trait Limited: Target {
    /// A peer, and a change that makes a message impossible for it.
    fn limited(site: &Site) -> (Self, fn(Message) -> Message);
}

/// A target whose address can come from the message, and that refuses some addresses.
pub trait Addressed: Target {
    /// A peer whose binding renders its address from the header `place`, then a value of that header which leads to
    /// the peer, and one which the server refuses.
    fn addressed(site: &Site) -> (Self, String, String);
}
