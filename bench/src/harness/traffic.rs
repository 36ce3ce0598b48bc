//! The flags that say what the generator sends.

use clap::builder::RangedU64ValueParser;
use clap::value_parser;

use super::stub::{KEYS_MAX, Load, PAYLOAD_BYTES_MAX, PAYLOAD_BYTES_MIN};

/// Here the first key has 99.9% of the messages.
const SKEW_MAX: f64 = 10.0;

/// What `stub`, `sweep` and `load` share.
#[derive(clap::Args)]
pub struct TrafficOptions {
    /// The size of each JSON payload
    #[arg(long, value_name = "N", default_value_t = Load::REFERENCE.payload_bytes)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::from(PAYLOAD_BYTES_MIN as u64..=PAYLOAD_BYTES_MAX as u64))]
    payload_bytes: usize,
    /// The count of source topics, which are the shard keys
    #[arg(long, value_name = "N", default_value_t = Load::REFERENCE.keys)]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(KEYS_MAX)))]
    keys: u32,
    /// The Zipf exponent of the keys: at 1 the second key is half as busy as the first, at 0 they take turns
    #[arg(long, value_name = "S", default_value_t = 0.0, value_parser = parse_skew)]
    pub skew: f64,
}

impl TrafficOptions {
    /// The load with this many messages in flight.
    pub fn load(&self, window: u16) -> Load {
        Load {
            payload_bytes: self.payload_bytes,
            keys: self.keys,
            window,
        }
    }
}

fn parse_skew(text: &str) -> Result<f64, String> {
    (text.parse().ok())
        .filter(|skew| (0.0..=SKEW_MAX).contains(skew))
        .ok_or_else(|| format!("write a number from 0 to {SKEW_MAX}, like 1.1"))
}
