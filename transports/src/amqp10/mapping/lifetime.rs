//! When a received message expires. Its broker has just delivered it, so that is never in the past.

use super::Dialect;

/// What a message says of its life.
#[derive(Default)]
pub struct Lifetime {
    pub ttl_ms: Option<u32>,
    pub absolute_ms: Option<i128>,
    /// Its times are then those of the life that it has left behind.
    is_dead_letter: bool,
}

impl Lifetime {
    pub fn note_address(&mut self, address: &str) {
        let last = address.rsplit('/').next().unwrap_or_default();
        self.is_dead_letter |= ["$DeadLetterQueue", "ActiveMQ.DLQ", "#DEAD_MSG_QUEUE"]
            .iter()
            .any(|name| last.eq_ignore_ascii_case(name));
    }

    #[inline]
    pub fn note_header(&mut self, name: &[u8]) {
        self.is_dead_letter |= matches!(
            name,
            b"DeadLetterReason"
                | b"x-opt-deadletter-source"
                | b"x-opt-deaths"
                | b"x-first-death-reason"
        );
    }

    pub fn end_ms(&self, unix_ms: u64, dialect: &Dialect) -> Option<i128> {
        let now_ms = i128::from(unix_ms);
        let by_ttl = self.ttl_ms.map(|ttl_ms| now_ms + i128::from(ttl_ms));
        let absolute = self.absolute_ms.filter(|end_ms| *end_ms > now_ms);
        match (by_ttl, absolute) {
            _ if self.is_dead_letter => None,
            // Such a peer stamps the time by its own clock. Any other passes on the publisher's.
            (Some(by_ttl), Some(absolute)) if dialect.is_ttl_only => Some(by_ttl.min(absolute)),
            _ => by_ttl.or(absolute),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_slow_clock_nor_a_dead_letter_queue_ends_a_life() {
        let end = |address, ttl_ms, absolute_ms| {
            let mut lifetime = Lifetime {
                ttl_ms,
                absolute_ms,
                ..Lifetime::default()
            };
            lifetime.note_address(address);
            [Dialect::STANDARD, Dialect::SERVICE_BUS].map(|dialect| lifetime.end_ms(1000, &dialect))
        };
        assert_eq!(end("q", Some(60), Some(400)), [Some(1060); 2]);
        assert_eq!(end("q", None, Some(400)), [None; 2]);
        assert_eq!(end("q", None, Some(1400)), [Some(1400); 2]);
        assert_eq!(end("q", Some(60), Some(1010)), [Some(1060), Some(1010)]);
        assert_eq!(end("q/$deadletterqueue", Some(1), Some(1400)), [None; 2]);
    }
}
