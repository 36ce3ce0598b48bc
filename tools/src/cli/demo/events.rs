//! The factory's events: the same ones in every run.

use std::time::Duration;

use shardbridge_core::message::Envelope;

const FACTORIES: [&str; 3] = ["lyon", "osaka", "austin"];
const MACHINES: [&str; 6] = [
    "press-1", "press-2", "kiln-1", "kiln-2", "lathe-1", "lathe-2",
];
const PARTS: [&str; 3] = ["bearing", "belt", "valve"];

/// How many events come, and how fast.
#[derive(Clone, Copy)]
pub(super) struct Flow {
    pub events: u64,
    /// Each stretch of this many events has two that cannot be routed.
    pub stretch: u64,
    /// Only so many stretches have those, which bounds the dead letters.
    pub faulty_stretches: u64,
    /// The most events at a time, which keeps the generator from holding its shard for long.
    pub batch: usize,
    /// The time between batches.
    pub pause: Duration,
}

impl Flow {
    /// As fast as they are routed.
    pub fn flood(events: u64) -> Self {
        Self {
            events,
            stretch: 100_000,
            faulty_stretches: u64::MAX,
            batch: 256,
            pause: Duration::ZERO,
        }
    }
}

/// The event with this number.
pub(super) fn event(number: u64, flow: &Flow) -> Envelope {
    let mut random = fastrand::Rng::with_seed(number);
    let factory = FACTORIES[random.usize(..FACTORIES.len())];
    let machine = MACHINES[random.usize(..MACHINES.len())];
    let place = (number / flow.stretch < flow.faulty_stretches).then_some(number % flow.stretch);
    let (lacks_header, is_cut_short) = (place == Some(40), place == Some(80));

    let mut payload = match random.u8(..100) {
        0..3 if !lacks_header => {
            let part = PARTS[random.usize(..PARTS.len())];
            format!(r#"{{"kind":"fault","fault":{{"part":"{part}"}}}}"#)
        }
        ..40 => format!(r#"{{"kind":"vibration","hertz":{}}}"#, random.u8(20..200)),
        _ => format!(
            r#"{{"kind":"temperature","celsius":{}}}"#,
            random.u8(40..96)
        ),
    };
    if is_cut_short {
        payload.truncate(payload.len() / 2);
    }
    let mut envelope = Envelope::new(payload);
    envelope.set_source(&["plant", factory, machine].join("/"));
    if !lacks_header {
        envelope.push_header("factory_id", factory);
    }
    envelope
}
