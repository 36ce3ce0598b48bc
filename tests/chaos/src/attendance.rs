//! Which MQTT streams have a router that reads them.
//!
//! A stock Mosquitto drops what exceeds its queue while no router is connected, and no router can
//! help that. So a stream's publisher may get only a little ahead of the last time that one was.

use anyhow::Result;
use serde_json::Value;
use shardbridge_core::routing::DeliveryMode;
use shardbridge_tests::mqtt::STOCK_QUEUE_MESSAGES;

use super::faults::Victim;
use super::replica::Replica;
use super::topology::{LANES, Lane, Server, Stores, sender_name, source_name};
use super::world::World;

/// How far ahead it may get. The rest of the queue is for what the router had not yet acknowledged.
pub const LEAD_MESSAGES: u64 = STOCK_QUEUE_MESSAGES as u64 * 2 / 5;

/// Who was there at the last look, by stream.
#[derive(Default)]
pub struct Attendance([bool; LANES.len()]);

impl Attendance {
    /// Renews the lead of each stream that is attended now, and was at the last look.
    ///
    /// A router that has only just connected may not have taken what was queued.
    pub fn take(&mut self, world: &World) -> Result<()> {
        let mut present = [false; LANES.len()];
        for (index, replica) in world.replicas.iter().enumerate() {
            if world.is_struck(Victim::Replica(index)) {
                continue;
            }
            let status = replica.status()?.unwrap_or_default();
            let is_cut_off = world.is_struck(Victim::Server(Server::Store))
                || world.is_struck(Victim::Link(index, Server::Store))
                || !status["cluster"]["outbox"]["error"].is_null();
            // Without its database, it has nowhere to put what a target does not take.
            if world.stores == Stores::Postgres && is_cut_off {
                continue;
            }
            for (stream, lane) in LANES.iter().enumerate() {
                present[stream] |= attends(replica, &status, stream, lane);
            }
        }
        for stream in (0..LANES.len()).filter(|&stream| present[stream] && self.0[stream]) {
            world.clients.renew_lead(stream);
        }
        self.0 = present;
        Ok(())
    }
}

/// Whether `status` shows the session `id` as connected.
pub fn is_up(status: &Value, id: &str) -> bool {
    links(status, id).any(|link| link["state"] == "up")
}

fn links<'a>(status: &'a Value, id: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    let quoted = format!("{id:?}");
    let all = status["links"].as_array().into_iter().flatten();
    all.filter(move |link| (link["name"].as_str()).is_some_and(|name| name.contains(&quoted)))
}

fn attends(replica: &Replica, status: &Value, stream: usize, lane: &Lane) -> bool {
    let reaches = |server: Server, id: String| {
        replica.proxies[server as usize].is_sound() && is_up(status, &id)
    };
    // A message that has arrived still fills the source's queue until its target has confirmed it.
    let held: u64 = links(status, &source_name(stream))
        .filter_map(|link| link["unacknowledged"].as_u64())
        .sum();
    // `direct_hold` leaves messages with the broker while a target is away or slow. The others must not.
    let can_acknowledge = lane.mode != DeliveryMode::DirectHold
        || (held <= LEAD_MESSAGES
            && (lane.targets.into_iter())
                .all(|target| reaches(target, sender_name(stream, target))));
    can_acknowledge && reaches(lane.source, source_name(stream))
}
