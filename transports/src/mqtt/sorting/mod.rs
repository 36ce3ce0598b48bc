//! Telling whom a received message is for, and whether they have had it already.
//!
//! A message is held to be a repeat only on the evidence of the one that it repeats.

mod copies;
mod dots;
pub mod echoes;
pub mod retained;

use std::sync::Arc;

use shardbridge_core::message::{Envelope, Property};
use xxhash_rust::xxh3::Xxh3;

use self::copies::Copies;
use self::echoes::Echoes;
use self::retained::Retained;
use super::codec::Dialect;
use super::filters::{Filters, REPLAY_IDENTIFIER, Receivers};
use super::mapping::Publish;

/// What the connection says of a message, besides its content.
pub struct Sighting<'a> {
    pub identifiers: &'a [u32],
    pub dialect: Dialect,
    pub is_retained: bool,
    pub unix_ms: u64,
    /// How many messages the engine was given before it.
    pub position: u64,
}

pub struct Sorter {
    filters: Arc<Filters>,
    copies: Copies,
    /// RabbitMQ hands dots back as slashes, and gives a replayed value no identifier.
    may_be_rabbitmq: bool,
    pub retained: Retained,
    pub echoes: Echoes,
}

impl Sorter {
    pub fn new(filters: Arc<Filters>, retained: Retained, echoes: Echoes) -> Self {
        Self {
            filters,
            copies: Copies::default(),
            may_be_rabbitmq: false,
            retained,
            echoes,
        }
    }

    pub fn set_filters(&mut self, filters: Arc<Filters>) {
        self.copies = Copies::default();
        self.retained.set_filters(&filters);
        self.echoes.set_filters(filters.clone());
        self.filters = filters;
    }

    pub fn connected(&mut self, may_be_rabbitmq: bool) {
        (self.copies, self.may_be_rabbitmq) = (Copies::default(), may_be_rabbitmq);
    }

    pub fn may_be_rabbitmq(&self) -> bool {
        self.may_be_rabbitmq
    }

    /// Whether some receiver asks for this topic.
    pub fn is_wanted(&self, topic: &[u8]) -> bool {
        !self.by_topic(topic, true).is_empty()
    }

    /// Notes a message that goes out over 3.1.1, and so cannot say that it is ours.
    pub fn published(&mut self, publish: &Publish<'_>, serial: u64, dialect: Dialect) {
        let Publish {
            topic, envelope, ..
        } = *publish;
        self.echoes
            .announce(topic, envelope, serial, dialect, publish.unix_ms);
        // Elsewhere it comes back live, and is noted then.
        if publish.retain
            && (dialect == Dialect::Bridge || self.retained.is_mirrored())
            && self.is_wanted(topic)
        {
            self.retained.published(topic, envelope.payload());
        }
    }

    /// The receivers of a message, or `None` if it repeats what they have had.
    #[inline]
    pub fn receivers(
        &mut self,
        envelope: &mut Envelope,
        sighting: &Sighting<'_>,
    ) -> Option<Receivers> {
        if let [identifier] = sighting.identifiers
            && let Some(filter) = self.filters.find(*identifier)
            && filter.is_simple
            && !sighting.is_retained
            && self.echoes.is_idle()
        {
            // A copy of unknown length is a call, which costs more than the rest of this path.
            return Some(match filter.receivers[..] {
                [only] => Receivers::from_buf_and_len([only; _], 1),
                _ => filter.receivers.clone(),
            });
        }
        self.weigh(envelope, sighting)
    }

    fn weigh(&mut self, envelope: &mut Envelope, sighting: &Sighting<'_>) -> Option<Receivers> {
        let Sighting { identifiers, .. } = *sighting;
        if let Some(topic) = dots::restore(&self.filters, envelope.source(), self.may_be_rabbitmq) {
            envelope.set_source(&topic);
        }
        let known = || {
            identifiers
                .iter()
                .filter_map(|identifier| self.filters.find(*identifier))
        };
        let is_identified = identifiers == [REPLAY_IDENTIFIER]
            || (!identifiers.is_empty() && known().count() == identifiers.len());
        // A shared subscription's copy is its own: that of the others may go to another client.
        let mut receivers: Receivers = (known().filter(|filter| filter.is_shared()))
            .flat_map(|filter| filter.receivers.iter().copied())
            .collect();
        let is_only_shared = is_identified
            && known().filter(|filter| filter.is_shared()).count() == identifiers.len();
        let is_asked_for =
            identifiers == [REPLAY_IDENTIFIER] || (self.may_be_rabbitmq && identifiers.is_empty());
        let is_repeat = is_only_shared
            || (is_identified
                && known().any(|filter| filter.has_rivals)
                && self
                    .copies
                    .is_spare(digest(envelope), identifiers, sighting.unix_ms))
            || self.retained.is_replay(envelope, sighting, is_asked_for)
            || self.echoes.is_withheld(envelope, sighting.unix_ms);
        if !is_repeat {
            receivers.extend(self.by_topic(envelope.source(), !is_identified));
        } else if receivers.is_empty() {
            return None;
        }
        if receivers.is_empty() {
            // The broker matches topics in a way of its own.
            receivers.extend(known().flat_map(|filter| filter.receivers.iter().copied()));
        }
        receivers.sort_unstable();
        receivers.dedup();
        Some(receivers)
    }

    /// With `is_open`, a shared or a retiring filter may have brought it as well.
    fn by_topic(&self, topic: &[u8], is_open: bool) -> Receivers {
        let mut receivers = Receivers::new();
        self.filters.any_matching(topic, |filter| {
            if is_open || !filter.is_shared() {
                receivers.extend_from_slice(&filter.receivers);
            }
            false
        });
        if is_open {
            self.filters.add_retiring(topic, &mut receivers);
        }
        receivers
    }
}

/// Is the same for the copies of a message.
fn digest(envelope: &Envelope) -> u64 {
    let mut hash = Xxh3::with_seed(envelope.is(Property::Retain).into());
    let mut text = Vec::new();
    for (name, value) in envelope.headers() {
        text.extend_from_slice(name);
        value.write_text(&mut text);
    }
    for part in [envelope.source(), &text, envelope.payload()] {
        hash.update(&part.len().to_le_bytes());
        hash.update(part);
    }
    hash.digest()
}
