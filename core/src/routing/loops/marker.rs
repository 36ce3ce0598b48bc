//! The `x-bridge.via` header: `1:r:PLACE,PLACE`.
//!
//! That is the format's version, `b` if a bridge made the copy and `r` if a route did, and the
//! places that the message was read from, oldest first. Each is 48 bits of a hash, in lower-case hexadecimal.
//! An entry that starts with `F` is no place, but a hash of the payload that the places have seen.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::message::{Envelope, Limits, Value};
use crate::ports::LOOP_HEADER;
use crate::ports::places::Site;

const BY_BRIDGE: &[u8] = b"1:b:";
const BY_ROUTE: &[u8] = b"1:r:";
const PLACE_DIGITS: usize = 12;
const SUM_TAG: u8 = b'F';

/// A scope of a broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Scope(u64);

impl Scope {
    /// The one that holds a broker's scopes. A local name is of the deployment that `realm` stands for.
    pub fn of_broker(site: &Site, realm: u64) -> Self {
        Self(if site.is_local { realm } else { 0 }).inner(site.name.as_bytes())
    }

    pub fn inner(self, name: &[u8]) -> Self {
        Self(xxh3_64_with_seed(name, self.0))
    }

    pub fn place(self, address: &[u8]) -> Place {
        Place::of(self.inner(address).0)
    }
}

/// A place, as the marker writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place([u8; PLACE_DIGITS]);

impl Place {
    /// Counts a hop, and is nowhere.
    const FORGOTTEN: Self = Self([b'0'; PLACE_DIGITS]);

    fn of(hash: u64) -> Self {
        let digit = |position| b"0123456789abcdef"[(hash >> (60 - 4 * position)) as usize & 15];
        Self(std::array::from_fn(digit))
    }

    fn sum(envelope: &Envelope) -> Self {
        let mut sum = Self::of(xxh3_64(envelope.payload()));
        sum.0[0] = SUM_TAG;
        sum
    }
}

/// A message's marker. Its memory is reused from one message to the next.
#[derive(Default)]
pub(crate) struct Marker {
    pub(super) is_bridged: bool,
    pub(super) places: Vec<Place>,
    text: Vec<u8>,
}

impl Marker {
    /// Takes the last marker of `envelope` that can be read. Without one it is empty.
    pub(super) fn read(&mut self, envelope: &Envelope) {
        let markers = envelope.headers().filter(|(name, _)| is_name(name));
        let (is_bridged, list) =
            (markers.filter_map(|(_, value)| split(value)).last()).unwrap_or_default();
        self.is_bridged = is_bridged;
        self.places.clear();
        let digits = entries(list).filter_map(<[u8]>::first_chunk);
        self.places.extend(digits.copied().map(Place));
        let sum = self
            .places
            .extract_if(.., |entry| entry.0[0] == SUM_TAG)
            .last();
        // Such as a reply that has copied the headers of its request.
        if sum.is_some_and(|sum| sum != Place::sum(envelope)) {
            self.is_bridged = false;
            self.forget_places();
        }
    }

    /// For a message that has changed, and so has been nowhere. Its hops still count.
    pub(super) fn forget_places(&mut self) {
        self.places.fill(Place::FORGOTTEN);
    }

    /// Puts it in place of the markers that `envelope` has.
    pub(super) fn write(&mut self, envelope: &mut Envelope) {
        self.text.clear();
        self.text
            .extend(if self.is_bridged { BY_BRIDGE } else { BY_ROUTE });
        for Place(digits) in [&Place::sum(envelope)].into_iter().chain(&self.places) {
            self.text.extend_from_slice(digits);
            self.text.push(b',');
        }
        self.text.pop();
        envelope.retain_headers(|name| !is_name(name));
        envelope.push_header(LOOP_HEADER, Value::Text(&self.text));
    }
}

fn is_name(name: &[u8]) -> bool {
    name.eq_ignore_ascii_case(LOOP_HEADER.as_bytes())
}

/// Each place with its comma. No limit allows more, so the rest of a longer list is never looked at.
fn entries(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.chunks(PLACE_DIGITS + 1).take(Limits::HOPS_MAX + 1)
}

/// The flag and the list of places, if `value` is a marker of this format.
fn split(value: Value<'_>) -> Option<(bool, &[u8])> {
    let (Value::Text(text) | Value::Bytes(text)) = value else {
        return None;
    };
    let (head, list) = text.split_at_checked(BY_ROUTE.len())?;
    let is_place = |entry: &[u8]| {
        matches!(entry.split_at_checked(PLACE_DIGITS), Some((digits, [] | [b',']))
            if digits.iter().all(u8::is_ascii_hexdigit))
    };
    ([BY_BRIDGE, BY_ROUTE].contains(&head) && !list.is_empty() && entries(list).all(is_place))
        .then_some((head == BY_BRIDGE, list))
}
