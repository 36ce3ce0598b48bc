//! Several messages in one request. One request is under way at a time, which keeps their order.
//!
//! A server refuses a batch as a whole. To find the message that is to blame, the next batch has half the size.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use shardbridge_core::message::{Reason, ReasonCode};
use shardbridge_core::ports::Ticket;
use shardbridge_core::syntax::{Key, Section, Shape};

use crate::edge::Parcel;

/// What common servers and proxies take with their defaults. A larger message goes alone.
const BYTES_MAX: usize = 1_000_000;
const WAIT_MAX: Duration = Duration::from_secs(10);

#[rustfmt::skip]
pub(in crate::http) const KEYS: &[Key] = &[
    Key::new("max_messages", Shape::Integer, "The most messages in one request. Default: 500."),
    Key::new("max_wait", Shape::Duration, "How long a message waits for others to fill its batch. Default: 10ms."),
    Key::new("format", Shape::Choice(&["json_array", "lines"]), "Whether the body is a JSON array, or has one message a line. Default: json_array."),
];

/// The `batch` section.
#[derive(Clone, Copy)]
pub(super) struct Batching {
    pub messages_max: usize,
    pub wait: Duration,
    pub is_lines: bool,
}

impl Batching {
    pub fn read(section: &Section<'_>) -> Self {
        let wait = section.get("max_wait").and_then(|setting| {
            let wait = setting.duration()?;
            if wait > WAIT_MAX {
                setting.error(
                    "`max_wait` can be 10s at most, since the wait counts towards `send_timeout`",
                );
            }
            Some(wait)
        });
        Self {
            messages_max: section
                .get("max_messages")
                .and_then(|most| most.integer(1..=4096))
                .unwrap_or(500),
            wait: wait.unwrap_or(Duration::from_millis(10)),
            is_lines: section
                .get("format")
                .and_then(|it| it.choice(&[("json_array", false), ("lines", true)]))
                == Some(true),
        }
    }

    /// A message's part of the body, and whether that is JSON.
    pub fn element(self, content: &[u8]) -> Result<(Vec<u8>, bool), Reason> {
        let is_break = |byte: &u8| matches!(byte, b'\r' | b'\n');
        if is_json(content) {
            // In JSON a line break stands only where a space may.
            let line = content
                .trim_ascii()
                .iter()
                .map(|byte| if is_break(byte) { b' ' } else { *byte });
            return Ok((line.collect(), true));
        }
        let line = content
            .strip_suffix(b"\n")
            .map_or(content, |line| line.strip_suffix(b"\r").unwrap_or(line));
        let flaw = match self.is_lines {
            true if !line.is_empty()
                && !line.iter().any(is_break)
                && str::from_utf8(line).is_ok() =>
            {
                return Ok((line.into(), false));
            }
            true => "neither JSON nor one line of text",
            false => "not JSON",
        };
        Err(Reason::new(
            ReasonCode::Rejected,
            format!(
                "the payload is {flaw}, so it does not fit the sender's `batch`; set its `format: envelope`, and redrive"
            ),
        ))
    }

    /// The body, and its media type.
    pub fn join(self, items: &[Item]) -> (Vec<u8>, &'static str) {
        let elements: Vec<_> = items.iter().map(|item| &item.element[..]).collect();
        match self.is_lines {
            false => (
                [b"[", &elements.join(&b',')[..], b"]"].concat(),
                "application/json",
            ),
            true if items.iter().all(|item| item.is_json) => (
                [&elements.join(&b'\n')[..], b"\n"].concat(),
                "application/x-ndjson",
            ),
            true => (
                [&elements.join(&b'\n')[..], b"\n"].concat(),
                "text/plain; charset=utf-8",
            ),
        }
    }
}

pub(super) fn is_json(content: &[u8]) -> bool {
    str::from_utf8(content)
        .is_ok_and(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok())
}

/// A message that waits for its batch.
pub(super) struct Item {
    pub parcel: Parcel,
    pub element: Vec<u8>,
    pub is_json: bool,
    /// Messages share a request only if its URL and headers are right for each. This is their hash.
    pub group: u64,
    pub since: Instant,
}

/// The messages that wait, in their order.
pub(super) struct Batches {
    batching: Batching,
    waiting: VecDeque<Item>,
    /// The size of the next batch.
    size_max: usize,
    /// Its start, and its messages.
    under_way: Option<(Instant, Vec<Ticket>)>,
}

impl Batches {
    pub fn new(batching: Batching) -> Self {
        Self {
            batching,
            waiting: VecDeque::new(),
            size_max: batching.messages_max,
            under_way: None,
        }
    }

    pub fn push(&mut self, item: Item) {
        self.waiting.push_back(item);
    }

    /// When the next batch may start.
    pub fn due(&self) -> Option<Instant> {
        let oldest = self.waiting.front().filter(|_| self.under_way.is_none())?;
        let is_full = self.waiting.len() >= self.size_max;
        Some(if is_full {
            oldest.since
        } else {
            oldest.since + self.batching.wait
        })
    }

    /// The oldest message, and those of its group that pass no other message of their key.
    pub fn start(&mut self, now: Instant) -> Option<Vec<Item>> {
        self.due().filter(|due| *due <= now)?;
        let group = self.waiting.front()?.group;
        let (mut batch, mut passed, mut keys_passed) = (Vec::new(), Vec::new(), HashSet::new());
        let mut size_bytes = 0;
        while batch.len() < self.size_max
            && let Some(item) = self.waiting.pop_front_if(|item| {
                batch.is_empty() || size_bytes + item.element.len() < BYTES_MAX
            })
        {
            if item.group == group
                && !item
                    .parcel
                    .key
                    .is_some_and(|key| keys_passed.contains(&key))
            {
                size_bytes += item.element.len() + 1;
                batch.push(item);
            } else {
                keys_passed.extend(item.parcel.key);
                passed.push(item);
            }
        }
        self.put_back(passed);
        self.under_way = Some((now, batch.iter().map(|item| item.parcel.ticket).collect()));
        Some(batch)
    }

    /// Ends the request that was under way, whose messages have their outcome.
    pub fn finish(&mut self, was_accepted: bool) {
        self.under_way = None;
        if was_accepted {
            self.size_max = (2 * self.size_max).min(self.batching.messages_max);
        }
    }

    /// Ends a request that was refused. Its messages go again, in smaller batches.
    pub fn halve(&mut self, batch: Vec<Item>) {
        (self.under_way, self.size_max) = (None, batch.len().div_ceil(2));
        self.put_back(batch);
    }

    /// The messages under way, if their request accounts for half of the longest wait.
    pub fn stuck(&self, now: Instant) -> Vec<Ticket> {
        let longest_wait = self
            .waiting
            .front()
            .map_or(Duration::ZERO, |item| now - item.since);
        let slow = self
            .under_way
            .iter()
            .filter(|(started, _)| now - *started >= longest_wait / 2);
        slow.flat_map(|(_, tickets)| tickets.clone()).collect()
    }

    fn put_back(&mut self, items: Vec<Item>) {
        items
            .into_iter()
            .rev()
            .for_each(|item| self.waiting.push_front(item));
    }
}
