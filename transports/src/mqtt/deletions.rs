//! Finding the retained values that were deleted during an outage, as no broker queues a deletion of QoS 0.
//!
//! A topic that the replay has left out is asked for by itself, since a replay can be cut short by the broker's queue.
//! Only one that does not come then either counts as deleted.

use std::ops::RangeInclusive;

use super::codec::control::{Replay, Subscribe, put_unsubscribe};
use super::codec::reason::Answer;
use super::codec::{Qos, Version};
use super::drops;
use super::filters::{Filters, REPLAY_IDENTIFIER};
use super::sorting::retained::Retained;
use crate::net::output::Output;

/// Of the SUBSCRIBE and of the UNSUBSCRIBE.
pub const PACKET_IDS: RangeInclusive<u16> =
    *drops::PACKET_IDS.start() - 2..=*drops::PACKET_IDS.start() - 1;
/// How many seconds to wait for the replay, if the messages never pause.
const BUSY_TICKS_MAX: u32 = 10;

#[derive(Default)]
enum Step {
    #[default]
    Done,
    AwaitingReplay {
        ticks: u32,
    },
    Asking {
        topics: Vec<Box<str>>,
        is_unanswered: bool,
    },
    AwaitingValues {
        ticks: u32,
    },
}

/// The search on one connection.
#[derive(Default)]
pub struct DeletionSearch {
    step: Step,
    asked: Vec<Box<str>>,
}

impl DeletionSearch {
    pub fn started() -> Self {
        Self {
            step: Step::AwaitingReplay { ticks: 0 },
            asked: Vec::new(),
        }
    }

    pub fn needs_ticks(&self) -> bool {
        matches!(
            self.step,
            Step::AwaitingReplay { .. } | Step::AwaitingValues { .. }
        )
    }

    /// Ends a second at which all that was received has been looked at. Returns the topics found deleted.
    pub fn tick(&mut self, was_quiet: bool, retained: &Retained) -> Vec<Box<str>> {
        match &mut self.step {
            Step::AwaitingReplay { ticks } if !was_quiet && *ticks < BUSY_TICKS_MAX => *ticks += 1,
            Step::AwaitingReplay { .. } => {
                let topics = retained.unconfirmed();
                self.step = Step::Asking {
                    topics,
                    is_unanswered: false,
                };
            }
            Step::AwaitingValues { ticks } if !was_quiet && *ticks == 0 => *ticks += 1,
            Step::AwaitingValues { .. } => {
                let mut deleted = std::mem::take(self).asked;
                deleted.retain(|topic| retained.is_unconfirmed(topic));
                return deleted;
            }
            Step::Done | Step::Asking { .. } => {}
        }
        Vec::new()
    }

    /// Asks for the next topic, if that is due.
    pub fn poll(&mut self, filters: &Filters, version: Version, output: &mut Output) {
        let Step::Asking {
            topics,
            is_unanswered: is_unanswered @ false,
        } = &mut self.step
        else {
            return;
        };
        while let Some(topic) = topics.pop() {
            let is_wanted = filters.any_matching(topic.as_bytes(), |filter| !filter.is_shared());
            // The UNSUBSCRIBE must end none of the receivers' subscriptions.
            let is_free = |text: &String| {
                !filters.any_matching(topic.as_bytes(), |filter| filter.text == *text)
            };
            let Some(filter) = [topic.to_string(), format!("{topic}/#")]
                .into_iter()
                .find(is_free)
                .filter(|_| is_wanted)
            else {
                continue;
            };
            let subscribe = Subscribe {
                packet_id: *PACKET_IDS.start(),
                filter: &filter,
                qos: Qos::Zero,
                no_local: false,
                replay: Replay::Always,
                identifier: Some(REPLAY_IDENTIFIER),
            };
            output.put(|out| {
                subscribe.put(out, version);
                put_unsubscribe(out, *PACKET_IDS.end(), &filter, version);
            });
            self.asked.push(topic);
            *is_unanswered = true;
            return;
        }
        self.step = if self.asked.is_empty() {
            Step::Done
        } else {
            Step::AwaitingValues { ticks: 0 }
        };
    }

    /// Takes a SUBACK or UNSUBACK with one of the [`PACKET_IDS`].
    pub fn answered(&mut self, packet_id: u16, answer: Answer<'_>) {
        if let Step::Asking { is_unanswered, .. } = &mut self.step {
            if packet_id == *PACKET_IDS.end() {
                *is_unanswered = false;
            } else if answer.is_failure() {
                self.asked.pop();
            }
        }
    }
}
