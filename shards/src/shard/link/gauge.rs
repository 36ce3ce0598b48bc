//! What a source can bear: how long one that cannot wait may be kept waiting, and whether a queue is worth reading.

use std::time::Duration;

use shardbridge_core::ports::Room;
use shardbridge_core::routing::DeliveryMode;
use shardbridge_core::time::Moment;

use crate::shard::lanes::PATIENCE_MAX;
use crate::shard::pauses::Pauses;
use crate::topology::{PlacedLink, Takers, Topology};

/// About the time of a sync. A target that answers sooner gains nothing from the outbox.
const PATIENCE_MIN: Duration = Duration::from_millis(5);
/// Half of what a broker with its defaults queues for a client.
const BROKER_ROOM: usize = 500;
/// A source that has had so many messages unacknowledged is taken at its word about its window.
const WIDE: usize = 256;
/// One that stops at the same number so often, and that number is no less than the second, has that window.
const CEILING_TOUCHES: u32 = 64;
const CEILING_MIN: usize = 10;

/// Watches one connection of a source.
#[derive(Default)]
pub(super) struct Gauge {
    /// The most messages that it has had unacknowledged, and how many arrivals have ended there.
    peak: usize,
    touches: u32,
    /// When the current count of arrivals began, that count, and how long the last took to reach `BROKER_ROOM`.
    sample_start: Moment,
    sample: usize,
    fill_time: Option<Duration>,
    /// The link's count of redeliveries when its window was last empty.
    settled_redeliveries: u64,
}

impl Gauge {
    /// How long its messages may wait for a target. `held` is unacknowledged after `arrivals`, out of `window`.
    pub fn patience(&mut self, arrivals: usize, held: Room, window: Room, now: Moment) -> Duration {
        if arrivals > 0 && self.peak < WIDE {
            self.note(arrivals, held.messages, now);
        }
        let has_ceiling =
            self.touches >= CEILING_TOUCHES && (CEILING_MIN..WIDE).contains(&self.peak);
        let messages_max = if has_ceiling {
            self.peak
        } else {
            window.messages
        };
        // Storing takes as much memory again, and the source sends on meanwhile.
        if held.messages * 2 >= messages_max || held.bytes * 4 >= window.bytes {
            return PATIENCE_MIN;
        }
        // A broker may keep to a narrower window than it was offered, and queue the rest.
        let fill_time = self.fill_time.filter(|_| self.peak < WIDE);
        fill_time.map_or(PATIENCE_MAX, |time| time.clamp(PATIENCE_MIN, PATIENCE_MAX))
    }

    fn note(&mut self, arrivals: usize, held: usize, now: Moment) {
        if held > self.peak {
            (self.peak, self.touches) = (held, 0);
        }
        self.touches = self.touches.saturating_add((held == self.peak).into());
        self.sample += arrivals;
        if self.sample >= BROKER_ROOM {
            self.fill_time = Some(now - self.sample_start);
            (self.sample_start, self.sample) = (now, 0);
        }
    }

    /// Whether some of the `held` messages may have used up a delivery before.
    pub fn is_worn(&mut self, redeliveries: u64, held: usize) -> bool {
        if held == 0 {
            self.settled_redeliveries = redeliveries;
        }
        redeliveries != self.settled_redeliveries
    }
}

/// Which bindings of a source take messages, and whether any route would make a message safe now.
pub(super) fn demand(source: &PlacedLink, pauses: &Pauses, topology: &Topology) -> (Takers, bool) {
    // Without a route, what comes is for the dead-letter queue.
    let (mut takers, mut is_wanted) = (Takers::None, !source.receives());
    for route in source.routes().filter(|&route| !pauses.is_paused(route)) {
        let placed = &topology.routes[route];
        is_wanted |= placed.route.delivery_mode == DeliveryMode::SharedOutbox;
        for &leg in placed.legs.iter().filter(|&&leg| topology.is_taking(leg)) {
            takers = takers.and(topology.leg(leg).binding_index);
            if takers == Takers::Several {
                return (takers, true);
            }
        }
    }
    (takers, is_wanted || takers != Takers::None)
}
