//! The seams between the engine, the transports and the machine.
//!
//! A [`Transport`] reads its part of the config into [`LinkPlan`]s. The engine opens each as a
//! [`Link`] on one shard, and a driver lends it sockets through [`Io`].

pub mod bridging;
pub mod cluster;
pub mod database;
mod io;
pub mod ledger;
mod link;
pub(crate) mod pattern;
pub mod places;
mod sender;
pub mod settings;
mod transport;

pub use io::{Dial, Io, ScratchFile, ScratchRange, SocketId};
pub use link::{
    Arrival, FENCE_HEADER, Fault, LOOP_HEADER, Link, LinkState, Offer, Outcome, Outgoing, Receipt,
    Room, Ticket, Turn,
};
pub use link::{Connector, LinkSetup, SourceUse};
pub use sender::{AddressStyle, Sender};
pub use transport::{
    Endpoint, Endpoints, LinkPlan, ReceiverPlan, SenderPlan, Separator, Session, SessionMode,
    Transport, TransportKeys,
};
