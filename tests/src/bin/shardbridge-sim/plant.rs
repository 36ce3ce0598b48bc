//! Faults that no router could survive, planted on the simulator's side of the ports, and bugs in the engine.

use shardbridge_shards::Flaw;

/// A way to show that the oracle can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Plant {
    /// The source is acknowledged as soon as the router has read a message
    AckBeforeCommit,
    /// The disk ignores syncs
    NoFsync,
    /// A fence never runs out
    NoFence,
    /// The socket swaps messages that are written together
    Reorder,
    /// A spill leaves out the messages that are being sent
    PartialSpill,
    /// The direct path does not wait for the outbox's backlog
    EagerReturn,
    /// Every refusal uses up an attempt
    HastyBlame,
    /// A new owner leaves the old one's backlog until that has expired, and delivers it late
    LateTakeover,
}

impl Plant {
    /// The bug in the engine, if it is one.
    pub fn flaw(self) -> Option<Flaw> {
        match self {
            Self::PartialSpill => Some(Flaw::PartialSpill),
            Self::EagerReturn => Some(Flaw::EagerReturn),
            Self::HastyBlame => Some(Flaw::HastyBlame),
            Self::LateTakeover => Some(Flaw::LateTakeover),
            Self::AckBeforeCommit | Self::NoFsync | Self::NoFence | Self::Reorder => None,
        }
    }
}
