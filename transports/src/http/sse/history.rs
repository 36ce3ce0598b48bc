//! The newest events, for clients that reconnect with `Last-Event-ID`.
//!
//! An id is `RUN-NUMBER`. The run tells the ids of this sender from those before a restart, and from other replicas'.

use std::collections::VecDeque;
use std::io::Write;

use bytes::Bytes;

/// Consecutive events, each of which ends with an empty line.
struct Batch {
    first: u64,
    count: u64,
    events: Bytes,
}

impl Batch {
    /// Counts its own size too, so that the bound holds for tiny events.
    fn size_bytes(&self) -> u64 {
        (self.events.len() + size_of::<Self>()) as u64
    }
}

pub(super) struct History {
    run: String,
    /// What has been published, of which only the delivered part counts towards the bound.
    batches: VecDeque<Batch>,
    /// The number of the next event.
    next: u64,
    /// The number of the first event that no client has.
    undelivered: u64,
    /// How many of `batches` are delivered, and their size.
    kept: (usize, u64),
    bytes_max: u64,
}

impl History {
    pub fn new(bytes_max: u64) -> Self {
        Self {
            run: format!("{:x}", fastrand::u64(..)),
            batches: VecDeque::new(),
            next: 1,
            undelivered: 1,
            kept: (0, 0),
            bytes_max,
        }
    }

    /// Writes the `id` line of the event at `position` in the next batch.
    pub fn write_id(&self, position: usize, out: &mut Vec<u8>) {
        writeln!(out, "id: {}-{}", self.run, self.next + position as u64)
            .expect("a vector takes everything");
    }

    pub fn push(&mut self, events: Bytes, count: usize) {
        self.batches.push_back(Batch {
            first: self.next,
            count: count as u64,
            events,
        });
        self.next += count as u64;
    }

    /// Notes that so many more events are delivered, which is always whole batches.
    pub fn delivered(&mut self, count: usize) {
        self.undelivered += count as u64;
        while let Some(batch) = self
            .batches
            .get(self.kept.0)
            .filter(|it| it.first < self.undelivered)
        {
            self.kept = (self.kept.0 + 1, self.kept.1 + batch.size_bytes());
        }
        while let Some(batch) = self.batches.pop_front_if(|_| self.kept.1 > self.bytes_max) {
            self.kept = (self.kept.0 - 1, self.kept.1 - batch.size_bytes());
        }
    }

    /// The delivered events after `last_id`, behind a `gap` event if some are no longer here.
    pub fn after(&self, last_id: &[u8]) -> VecDeque<Bytes> {
        let number = str::from_utf8(last_id)
            .ok()
            .and_then(|id| id.strip_prefix(&self.run)?.strip_prefix('-')?.parse().ok());
        let wanted = number
            .filter(|last| *last < self.next)
            .map(|last: u64| last + 1);
        let oldest = self.batches.front().map_or(self.next, |batch| batch.first);
        let gap = match wanted.map(|wanted| oldest.saturating_sub(wanted)) {
            Some(0) => None,
            missed => Some(
                format!(
                    "event: gap\ndata: {}\n\n",
                    serde_json::json!({"missed": missed})
                )
                .into(),
            ),
        };
        let wanted = wanted.unwrap_or(oldest);
        let missed = self
            .batches
            .range(..self.kept.0)
            .filter(|batch| batch.first + batch.count > wanted);
        let unseen = missed.map(|batch| {
            let ends = memchr::memmem::find_iter(&batch.events, b"\n\n").map(|end| end + 2);
            let start = ends
                .take(wanted.saturating_sub(batch.first) as usize)
                .last();
            batch.events.slice(start.unwrap_or(0)..)
        });
        gap.into_iter().chain(unseen).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_gets_what_it_missed_or_hears_how_much_is_gone() {
        let mut history = History::new(2 * (6 + size_of::<Batch>() as u64));
        for events in ["1\n\n2\n\n", "3\n\n4\n\n", "5\n\n6\n\n", "7\n\n8\n\n"] {
            history.push(events.into(), 2);
        }
        history.delivered(6);
        let after = |id: String| {
            let events = Vec::from(history.after(id.as_bytes())).concat();
            String::from_utf8(events).unwrap().replace('\n', "")
        };
        let id = |number: u64| format!("{}-{number}", history.run);
        assert_eq!(
            [2, 3, 6, 7].map(|last| after(id(last))),
            ["3456", "456", "", ""]
        );
        assert_eq!(after(id(1)), r#"event: gapdata: {"missed":1}3456"#);
        for foreign in ["0-3".into(), id(u64::MAX)] {
            assert_eq!(after(foreign), r#"event: gapdata: {"missed":null}3456"#);
        }
    }
}
