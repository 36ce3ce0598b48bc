//! Follows each message from its publication to its return.

use std::collections::{HashMap, VecDeque};
use std::hash::BuildHasher;

use hdrhistogram::Histogram;

use super::messages::{Messages, Origin};
use crate::harness::stub::wire::Publish;
use crate::harness::stub::{Fault, check_order, excerpt};

const LATENCY_NS_MAX: u64 = 3600 * 1_000_000_000;
/// Routes that make a topic for each message would grow the table of lanes without end.
const LANES_MAX: usize = 1 << 22;

/// The state of every message that was sent.
pub struct Tally {
    /// The count of messages that arrived intact.
    pub verified: u64,
    /// The count of arrivals after a message's first.
    pub duplicates: u64,
    /// The count of messages that first arrived after a later one, of whatever key.
    pub overtaken: u64,
    /// The count of arrivals that are not of this run.
    pub foreign: u64,
    /// The count of messages that the routes drop, and that a later one has shown to be past them.
    pub dropped: u64,
    /// The highest number of a probe that has come back.
    pub last_probe: Option<u64>,
    /// From the intended time of sending until the arrival.
    pub latency_ns: Histogram<u64>,
    /// The number of the first message in `open`, which is the oldest that is missing.
    oldest: u64,
    open: VecDeque<Open>,
    /// How many of those are to be dropped.
    doomed: u64,
    /// The highest number that has arrived.
    newest: u64,
    /// By key and hash of the topic of arrival, the latest message. `None` if order is not checked.
    lanes: Option<HashMap<(u32, u64), u64>>,
}

struct Open {
    key: u32,
    intended_ns: u64,
    sent_ns: u64,
    has_arrived: bool,
    is_expected: bool,
}

impl Tally {
    /// A tally of no messages.
    pub fn new(checks_order: bool) -> Self {
        Self {
            verified: 0,
            duplicates: 0,
            overtaken: 0,
            foreign: 0,
            dropped: 0,
            last_probe: None,
            doomed: 0,
            latency_ns: Histogram::new_with_max(LATENCY_NS_MAX, 3).expect("valid bounds"),
            oldest: 0,
            newest: 0,
            open: VecDeque::new(),
            lanes: checks_order.then(HashMap::new),
        }
    }

    /// The count of messages sent, and so the number of the next.
    pub fn sent(&self) -> u64 {
        self.oldest + self.open.len() as u64
    }

    /// The count of messages that have yet to come back.
    pub fn in_flight(&self) -> u64 {
        self.sent() - self.settled() - self.doomed
    }

    /// The count of messages that are past the routes.
    pub fn settled(&self) -> u64 {
        self.verified + self.dropped
    }

    /// Whether a window of this size has room. Those that will be dropped fill it too, until a later one is back.
    pub fn has_room(&self, window: u64) -> bool {
        self.in_flight() == 0 || self.in_flight() + self.doomed < window
    }

    /// The number of the oldest missing message, and when it was sent.
    pub fn oldest_missing(&self) -> Option<(u64, u64)> {
        let mut numbered = (self.oldest..).zip(&self.open);
        let (sequence, open) = numbered.find(|(_, open)| open.is_expected && !open.has_arrived)?;
        Some((sequence, open.sent_ns))
    }

    /// Opens the next message.
    pub fn record_sent(&mut self, key: u32, intended_ns: u64, sent_ns: u64, is_expected: bool) {
        self.doomed += u64::from(!is_expected);
        self.open.push_back(Open {
            key,
            intended_ns,
            sent_ns,
            has_arrived: false,
            is_expected,
        });
    }

    /// Verifies an arrival, and counts it.
    pub fn record_arrival(
        &mut self,
        messages: &mut Messages,
        received: &Publish<'_>,
        now_ns: u64,
    ) -> Result<(), Fault> {
        match messages.origin(received) {
            Origin::Foreign => self.foreign += 1,
            Origin::Probe(number) => {
                messages.learn(number, received);
                self.last_probe = self.last_probe.max(Some(number));
            }
            Origin::Message(sequence) if sequence >= self.sent() => {
                return Err(Fault::Unknown {
                    found: excerpt(received.payload),
                });
            }
            Origin::Message(sequence) => {
                messages.check_content(sequence, received)?;
                let position = sequence.checked_sub(self.oldest);
                let open = position.map(|position| &mut self.open[position as usize]);
                let Some(open) = open.filter(|open| !open.has_arrived) else {
                    self.duplicates += 1;
                    return Ok(());
                };
                messages.check_topic(sequence, open.key, received.topic)?;
                if let Some(lanes) = &mut self.lanes {
                    if lanes.len() == LANES_MAX {
                        lanes.clear();
                    }
                    let lane = (open.key, lanes.hasher().hash_one(received.topic));
                    check_order(lanes.entry(lane).or_default(), sequence)?;
                }
                open.has_arrived = true;
                self.doomed -= u64::from(!open.is_expected);
                self.overtaken += u64::from(sequence < self.newest);
                self.newest = self.newest.max(sequence);
                self.latency_ns
                    .saturating_record(now_ns.saturating_sub(open.intended_ns));
                self.verified += 1;
                while let Some(open) = (self.open).pop_front_if(|open| {
                    open.has_arrived || (!open.is_expected && self.oldest < self.newest)
                }) {
                    let is_dropped = u64::from(!open.has_arrived);
                    (self.dropped, self.doomed) =
                        (self.dropped + is_dropped, self.doomed - is_dropped);
                    self.oldest += 1;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::generator::{Expectation, Plan};
    use crate::harness::stub::wire::Frame;
    use crate::harness::workload::TWO_JSON_CONDITIONS;

    /// Three messages of one key, each meant for time 100 and sent at 400.
    fn sent(expectation: Expectation, checks_order: bool) -> (Tally, Messages, [Vec<u8>; 3]) {
        let mut messages = Messages::new(&Plan::reference(1, expectation));
        let mut tally = Tally::new(checks_order);
        let frames = [0, 1, 2].map(|sequence| {
            let mut frame = Vec::new();
            messages.encode(sequence, 7, 1, &mut frame);
            tally.record_sent(7, 100, 400, true);
            frame
        });
        (tally, messages, frames)
    }

    fn arrive(tally: &mut Tally, messages: &mut Messages, frame: &[u8]) -> Result<(), Fault> {
        let publish = Publish::parse(Frame::parse(frame).unwrap().body).unwrap();
        tally.record_arrival(messages, &publish, 1000)
    }

    #[test]
    fn counts_repeats_and_strangers_and_measures_from_the_intended_time() {
        let (mut tally, mut messages, frames) = sent(Expectation::Under("events"), true);
        let (.., of_another_run) = sent(Expectation::Under("events"), true);
        for frame in [
            &frames[0],
            &frames[0],
            &frames[2],
            &frames[2],
            &of_another_run[1],
        ] {
            arrive(&mut tally, &mut messages, frame).unwrap();
        }
        assert_eq!((tally.verified, tally.duplicates, tally.foreign), (2, 2, 1));
        assert_eq!(tally.oldest_missing(), Some((1, 400)));
        assert_eq!(tally.latency_ns.max(), 900);
    }

    #[test]
    fn finds_an_overtaken_message_unless_told_not_to() {
        for checks_order in [true, false] {
            let (mut tally, mut messages, frames) =
                sent(Expectation::Under("events"), checks_order);
            arrive(&mut tally, &mut messages, &frames[1]).unwrap();
            let fault = arrive(&mut tally, &mut messages, &frames[0]).err();
            let expected = Fault::Reordered {
                sequence: 0,
                overtaken_by: 1,
            };
            assert_eq!(fault, checks_order.then_some(expected));
            assert_eq!(tally.overtaken, u64::from(!checks_order));
        }
    }

    #[test]
    fn finds_an_altered_payload_or_header() {
        for (text, expected) in [(b"metadata", "payload"), (b"tenant\0\t", "properties")] {
            let (mut tally, mut messages, [mut frame, ..]) =
                sent(Expectation::Under("events"), true);
            let offset = frame
                .windows(text.len())
                .position(|part| part == text)
                .unwrap();
            frame[offset] ^= 1;
            let fault = arrive(&mut tally, &mut messages, &frame).unwrap_err();
            assert!(matches!(fault, Fault::Altered { part, .. } if part == expected));
        }
    }

    #[test]
    fn finds_a_message_on_the_wrong_topic() {
        let rules = TWO_JSON_CONDITIONS.routing.as_ref().unwrap();
        for expectation in [Expectation::Under("processed"), Expectation::Routed(rules)] {
            let (mut tally, mut messages, frames) = sent(expectation, true);
            let fault = arrive(&mut tally, &mut messages, &frames[0]).unwrap_err();
            assert!(matches!(fault, Fault::Misrouted { .. }));
        }
    }
}
