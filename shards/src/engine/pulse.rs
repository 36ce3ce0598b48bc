//! Finding out whether the shards still take their turns.

use std::sync::Arc;

use crossbeam_channel::{Receiver, TryRecvError};

use super::EngineHandle;
use super::assembly::Remote;
use crate::shard::mail::control::Command;

/// Pings the shards. It never waits for one, and keeps no store open.
pub struct Pulse {
    remotes: Arc<[Remote]>,
    /// By shard: the ping that is under way, and the beats that it has missed.
    pings: Vec<(Receiver<()>, u32)>,
}

impl EngineHandle {
    /// Sends each shard its first ping.
    pub fn pulse(&self) -> Pulse {
        Pulse {
            pings: self.remotes.iter().map(ping).collect(),
            remotes: self.remotes.clone(),
        }
    }
}

impl Pulse {
    /// By shard, the number of beats in a row at which it had not answered. One that has answered,
    /// or has ended, is pinged again.
    pub fn beat(&mut self) -> Vec<u32> {
        for (remote, last) in self.remotes.iter().zip(&mut self.pings) {
            match last.0.try_recv() {
                Err(TryRecvError::Empty) => last.1 = last.1.saturating_add(1),
                _ => *last = ping(remote),
            }
        }
        self.pings.iter().map(|(_, missed)| *missed).collect()
    }
}

fn ping(remote: &Remote) -> (Receiver<()>, u32) {
    let (unseen, seen) = crossbeam_channel::bounded(1);
    remote.tell(Command::Ping(unseen));
    (seen, 0)
}
