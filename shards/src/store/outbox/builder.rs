//! Packs messages into segments, on the shard's thread.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use shardbridge_core::message::Envelope;

use super::segment::{self, Delivery, Section, Segment};
use super::{FileId, Stamp};
use crate::store::record;

/// redb rounds a page up to a power of two. This leaves room for the page's own header, and for
/// the ends of the directory.
const SEGMENT_BYTES_MAX: usize = (64 << 10) - 128;
const BUFFER_BYTES: usize = 64 << 10;

/// The most that the numbers beside an address or a name take in a segment of ordinary size.
const NUMBERS_BYTES_MAX: usize = 20;

/// Stands for the stamp and the directory, so that empty messages fill a quota too.
const DELIVERY_OVERHEAD_BYTES: u64 = 32;

/// What one delivery of `envelope` counts against a quota.
#[inline]
pub fn delivery_bytes(envelope: &Envelope) -> u64 {
    envelope.size_bytes() as u64 + DELIVERY_OVERHEAD_BYTES
}

/// Where a message is to go.
#[derive(Clone, Copy, Debug)]
pub struct Destination<'a> {
    /// A small index that always stands for the same route and binding.
    pub target: u32,
    /// The route's name.
    pub route: &'a str,
    /// The binding's name.
    pub binding: &'a str,
    /// The rendered address.
    pub address: &'a [u8],
}

/// Indexes into the builder's `routes` and `bindings`.
#[derive(Clone, Copy)]
struct Names {
    route: usize,
    binding: usize,
}

struct Route {
    name: Box<str>,
    /// Its index in the open segment.
    place: Option<usize>,
}

struct Binding {
    name: Arc<str>,
    target: u32,
    /// Its deliveries in the open segment.
    count: usize,
    list: Vec<u8>,
}

/// Takes messages by [`push`](Self::push), and gives their segments by [`take`](Self::take).
pub struct SegmentBuilder {
    file: FileId,
    next_id: u64,
    targets: Vec<Option<Names>>,
    routes: Vec<Route>,
    bindings: Vec<Binding>,
    route_indexes: HashMap<Box<str>, usize>,
    binding_indexes: HashMap<Box<str>, usize>,
    /// The open segment up to its directory, or nothing.
    buffer: Vec<u8>,
    directory_bytes: usize,
    open_routes: Vec<usize>,
    open_bindings: Vec<usize>,
    /// A message up to its payload, which must be measured before it is placed.
    preamble: Vec<u8>,
    sealed: Vec<Segment>,
}

impl SegmentBuilder {
    /// A builder whose segments are numbered from `first_id`. Allocates nothing yet.
    pub fn new(file: FileId, first_id: u64) -> Self {
        Self {
            file,
            next_id: first_id,
            targets: Vec::new(),
            routes: Vec::new(),
            bindings: Vec::new(),
            route_indexes: HashMap::default(),
            binding_indexes: HashMap::default(),
            buffer: Vec::new(),
            directory_bytes: 0,
            open_routes: Vec::new(),
            open_bindings: Vec::new(),
            preamble: Vec::new(),
            sealed: Vec::new(),
        }
    }

    /// Adds a message with all its deliveries to one segment. Without any, it adds nothing.
    pub fn push<'a>(
        &mut self,
        stamp: Stamp,
        envelope: &Envelope,
        destinations: impl Iterator<Item = Destination<'a>> + Clone,
    ) {
        let listing = destinations.clone().map(|to| self.listing_bytes_max(to));
        let listing_bytes: usize = listing.sum();
        if listing_bytes == 0 {
            return;
        }
        stamp.put(&mut self.preamble);
        record::encode(envelope, &[], &mut self.preamble);
        let payload = envelope.payload();
        let length = self.preamble.len() + payload.len();
        if self.buffer.len() + self.directory_bytes + length + listing_bytes > SEGMENT_BYTES_MAX {
            self.seal();
        }
        if self.buffer.is_empty() {
            let large_bytes = length + listing_bytes + 1024;
            self.buffer.reserve_exact(BUFFER_BYTES.max(large_bytes));
            segment::put_head(&mut self.buffer, self.file, self.next_id);
        }
        let offset = self.buffer.len();
        self.buffer.extend_from_slice(&self.preamble);
        // It holds the whole original of a changed message.
        self.preamble.clear();
        self.preamble.shrink_to(BUFFER_BYTES);
        self.buffer.extend_from_slice(payload);
        for destination in destinations {
            let (route, binding) = self.enter(destination);
            let binding = &mut self.bindings[binding];
            let listed_bytes = binding.list.len();
            let delivery = Delivery {
                route: route as u64,
                offset: offset as u64,
                length: length as u64,
                quota_bytes: delivery_bytes(envelope),
                address: destination.address,
            };
            delivery.put(&mut binding.list);
            binding.count += 1;
            self.directory_bytes += binding.list.len() - listed_bytes;
        }
    }

    /// The segments of all that was pushed since the last call. Their ids ascend.
    pub fn take(&mut self) -> Vec<Segment> {
        self.seal();
        mem::take(&mut self.sealed)
    }

    /// The segments that [`take`](Self::take) would give.
    pub fn peek(&mut self) -> &[Segment] {
        self.seal();
        &self.sealed
    }

    #[inline]
    fn listing_bytes_max(&self, to: Destination<'_>) -> usize {
        let target = self.targets.get(to.target as usize).copied().flatten();
        let is_named = target.is_some_and(|target| {
            self.routes[target.route].place.is_some() && self.bindings[target.binding].count > 0
        });
        let names_bytes = to.route.len() + to.binding.len() + 2 * NUMBERS_BYTES_MAX;
        to.address.len() + NUMBERS_BYTES_MAX + if is_named { 0 } else { names_bytes }
    }

    /// Names a destination in the open segment. Gives its route's place there, and its binding.
    #[inline]
    fn enter(&mut self, to: Destination<'_>) -> (usize, usize) {
        let target = self.targets.get(to.target as usize).copied().flatten();
        let target = target.unwrap_or_else(|| self.learn(to));
        if self.bindings[target.binding].count == 0 {
            self.open_bindings.push(target.binding);
            self.directory_bytes += to.binding.len() + NUMBERS_BYTES_MAX;
        }
        let place = self.routes[target.route].place.get_or_insert_with(|| {
            self.open_routes.push(target.route);
            self.directory_bytes += to.route.len() + NUMBERS_BYTES_MAX;
            self.open_routes.len() - 1
        });
        (*place, target.binding)
    }

    #[cold]
    fn learn(&mut self, to: Destination<'_>) -> Names {
        let route = self.route_indexes.entry(to.route.into());
        let route = *route.or_insert_with(|| {
            self.routes.push(Route {
                name: to.route.into(),
                place: None,
            });
            self.routes.len() - 1
        });
        let binding = self.binding_indexes.entry(to.binding.into());
        let binding = *binding.or_insert_with(|| {
            self.bindings.push(Binding {
                name: to.binding.into(),
                target: to.target,
                count: 0,
                list: Vec::new(),
            });
            self.bindings.len() - 1
        });
        let index = to.target as usize;
        self.targets.resize(self.targets.len().max(index + 1), None);
        *self.targets[index].insert(Names { route, binding })
    }

    fn seal(&mut self) {
        if self.buffer.is_empty() {
            return;
        }
        let directory_offset = self.buffer.len();
        let routes = self.open_routes.drain(..).map(|index| {
            self.routes[index].place = None;
            self.routes[index].name.clone()
        });
        let routes: Arc<[_]> = routes.collect();
        segment::put_routes(&mut self.buffer, &routes);
        let list_ends = self.open_bindings.iter().map(|index| {
            let binding = &self.bindings[*index];
            segment::put_section(
                &mut self.buffer,
                &binding.name,
                binding.count,
                &binding.list,
            );
            self.buffer.len()
        });
        let list_ends: Vec<_> = list_ends.collect();
        segment::finish(&mut self.buffer, directory_offset);

        let frame = self.take_frame();
        let sections = self.open_bindings.drain(..).zip(list_ends);
        let sections = sections.map(|(index, end)| {
            let binding = &mut self.bindings[index];
            let list = frame.slice(end - binding.list.len()..end);
            binding.list.clear();
            Section {
                binding: binding.name.clone(),
                target: binding.target,
                count: mem::take(&mut binding.count),
                list,
            }
        });
        self.sealed.push(Segment {
            file: self.file,
            id: self.next_id,
            sections: sections.collect(),
            frame,
            routes,
        });
        self.next_id += 1;
        self.directory_bytes = 0;
    }

    /// A small segment is copied, so that it holds no more memory than it is counted for.
    fn take_frame(&mut self) -> Bytes {
        if self.buffer.len() >= BUFFER_BYTES / 8 * 7 {
            return mem::take(&mut self.buffer).into();
        }
        let frame = Bytes::copy_from_slice(&self.buffer);
        self.buffer.clear();
        frame
    }
}
