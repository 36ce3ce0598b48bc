//! The judge of the promises, for simulated and real runs alike.
//!
//! A run takes its messages from [`Oracle::next_message`] and its routes from [`Stream::config`], and
//! reports what it sees. After its faults it heals everything, waits for [`Oracle::is_drained`], sends
//! [`Oracle::fresh_message`] on each stream, waits again, and asks for the [`Oracle::verdict`].
//! The oracle keeps two bytes for each message.

mod message;
mod stream;
#[cfg(test)]
mod tests;
mod violation;

use std::collections::{BTreeMap, BTreeSet};

pub use message::Message;
pub use stream::Stream;
pub use stream::{Binding, Kind};
pub use violation::Violation;

/// What became of the messages of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Messages given to the sources.
    pub published: u64,
    /// First deliveries.
    pub delivered: u64,
    /// Further deliveries of a message to the same binding.
    pub duplicates: u64,
    /// Entries of the dead-letter queues, without repeats.
    pub dead_lettered: u64,
}

/// What has become of one message at one binding.
#[derive(Clone, Copy, Default)]
struct Marks(u8);

impl Marks {
    const OWED: u8 = 1;
    const DELIVERED: u8 = 2;
    const DEAD_LETTERED: u8 = 4;
    const REFUSED: u8 = 8;
    /// It was refused for a fault of its own, or before and after another was accepted.
    const BLAMED: u8 = 16;

    fn has(self, mark: u8) -> bool {
        self.0 & mark != 0
    }

    fn is_open(self) -> bool {
        self.has(Self::OWED) && !self.has(Self::DELIVERED | Self::DEAD_LETTERED)
    }
}

/// Follows every message of a run from its source to its end.
pub struct Oracle {
    streams: Vec<Stream>,
    /// By stream, then by the message's number and its binding.
    marks: Vec<Vec<[Marks; 2]>>,
    /// By stream.
    open: Vec<u64>,
    /// The latest first delivery for each stream, key and binding.
    latest: BTreeMap<(usize, u32, Binding), u64>,
    /// The deliveries that had been refused when a router ended, or their session moved.
    unburied: BTreeSet<(u64, Binding)>,
    /// The deliveries to each stream's binding, and their count when a message was first refused there.
    accepted: BTreeMap<(usize, Binding), u64>,
    first_refusals: BTreeMap<(u64, Binding), u64>,
    /// What is a violation unless the message turns out to be a dead letter.
    suspicions: BTreeMap<(u64, Binding), Violation>,
    /// By stream.
    tokens: Vec<u64>,
    was_ever_strict: Vec<bool>,
    edition: u32,
    tally: Tally,
}

impl Oracle {
    /// The most streams of a run.
    pub const STREAMS_MAX: usize = 20;

    /// An oracle for `streams`, which are known by their positions.
    pub fn new(streams: Vec<Stream>) -> Self {
        assert!(streams.len() <= Self::STREAMS_MAX);
        Self {
            marks: vec![Vec::new(); streams.len()],
            tokens: vec![0; streams.len()],
            was_ever_strict: streams.iter().map(|stream| stream.is_strict).collect(),
            open: vec![0; streams.len()],
            streams,
            latest: BTreeMap::new(),
            unburied: BTreeSet::new(),
            accepted: BTreeMap::new(),
            first_refusals: BTreeMap::new(),
            suspicions: BTreeMap::new(),
            edition: 0,
            tally: Tally::default(),
        }
    }

    /// The streams of the run.
    pub fn streams(&self) -> &[Stream] {
        &self.streams
    }

    /// The edition for a changed config. Addresses of all editions so far are right.
    pub fn next_edition(&mut self) -> u32 {
        self.edition += 1;
        self.edition
    }

    /// A config has made `stream` strict for a time, which its [`Stream`] does not promise.
    pub fn note_strict(&mut self, stream: usize) {
        self.was_ever_strict[stream] = true;
    }

    /// The next message of `stream`. Its source must get it, in this order, at least once.
    pub fn next_message(&mut self, stream: usize) -> Message {
        let id = self.marks[stream].len() * Self::STREAMS_MAX + stream;
        let message = Message::of(id as u64, &self.streams[stream]);
        let mut marks = [Marks::default(); 2];
        for &binding in self.streams[stream].bindings_of(message.kind) {
            marks[binding as usize] = Marks(Marks::OWED);
            self.open[stream] += 1;
        }
        self.marks[stream].push(marks);
        self.tally.published += 1;
        message
    }

    /// As [`next_message`](Self::next_message), skipping to one that must reach a target.
    pub fn fresh_message(&mut self, stream: usize) -> Message {
        loop {
            let id = self.marks[stream].len() * Self::STREAMS_MAX + stream;
            if Message::of(id as u64, &self.streams[stream]).kind == Kind::Reading {
                return self.next_message(stream);
            }
            self.marks[stream].push(Default::default());
        }
    }

    /// The message that has `payload`, byte for byte.
    pub fn identify(&self, payload: &[u8]) -> Result<Message, Violation> {
        let invented = || Violation::Invented(excerpt(payload));
        let id = Message::id_in(payload).ok_or_else(invented)?;
        let (stream, number) = Self::place(id);
        if self
            .marks
            .get(stream)
            .is_none_or(|marks| number >= marks.len())
        {
            return Err(invented());
        }
        let message = Message::of(id, &self.streams[stream]);
        if message.payload() != payload {
            return Err(Violation::Altered(
                id,
                format!("its payload is {}", excerpt(payload)),
            ));
        }
        Ok(message)
    }

    /// A target has accepted this. `headers` may leave out those that start with `x-bridge.`.
    pub fn delivered(
        &mut self,
        address: &str,
        headers: &[(String, String)],
        payload: &[u8],
    ) -> Result<(), Violation> {
        let (message, binding) = self.check_send(address, headers, payload)?;
        *self.accepted.entry((message.stream, binding)).or_default() += 1;
        let before = self.mark(message.id, binding, Marks::DELIVERED);
        if before.has(Marks::DELIVERED) {
            self.tally.duplicates += 1;
            return Ok(());
        }
        self.tally.delivered += 1;

        let stream = &self.streams[message.stream];
        let latest = self
            .latest
            .entry((
                message.stream,
                stream.shard_key.map_or(0, |_| message.key),
                binding,
            ))
            .or_default();
        *latest = message.id.max(*latest);
        let overtaker = *latest;
        let may_be_overtaken = !stream.is_ordered
            || (before.has(Marks::REFUSED)
                && (!stream.is_strict || self.unburied.contains(&(message.id, binding))));
        if overtaker > message.id && !may_be_overtaken {
            // The source may repeat a dead letter whose acknowledgement it missed.
            self.suspect(
                message.id,
                binding,
                Violation::OutOfOrder {
                    id: message.id,
                    overtaker,
                },
            );
        }
        Ok(())
    }

    /// A target has turned this down, which lets later messages overtake it. Unless it `is_bad`, the fault is the
    /// target's.
    pub fn refused(
        &mut self,
        address: &str,
        headers: &[(String, String)],
        payload: &[u8],
        is_bad: bool,
    ) -> Result<(), Violation> {
        let (message, binding) = self.check_send(address, headers, payload)?;
        self.note_refusal(&message, binding, is_bad);
        Ok(())
    }

    /// A connection has ended with this as its last message. A router cannot tell that from a target which hangs
    /// up over it.
    pub fn cut_off(&mut self, id: u64) {
        let (stream, number) = Self::place(id);
        // Its id may have been cut short.
        if self
            .marks
            .get(stream)
            .is_some_and(|marks| number < marks.len())
        {
            let message = Message::of(id, &self.streams[stream]);
            for &binding in self.streams[stream].bindings_of(message.kind) {
                self.note_refusal(&message, binding, false);
            }
        }
    }

    /// A router has ended. A strict message that is refused is given up only once a later one has been accepted,
    /// so an end between that and its dead letter brings it back.
    pub fn router_ended(&mut self) {
        self.unburied.extend(self.first_refusals.keys());
    }

    /// Lets the strict messages of `stream` that have been refused so far come late.
    fn excuse_refused(&mut self, stream: usize) {
        let refused = self.first_refusals.keys();
        (self.unburied).extend(refused.filter(|(id, _)| Self::place(*id).0 == stream));
    }

    fn note_refusal(&mut self, message: &Message, binding: Binding, is_bad: bool) {
        // The router has not heard that this was accepted, so it cannot know that it has passed a refused one.
        if self.marks_of(message.id, binding).has(Marks::DELIVERED) {
            self.excuse_refused(message.stream);
        }
        let accepted = self
            .accepted
            .get(&(message.stream, binding))
            .copied()
            .unwrap_or(0);
        let is_singled_out = *self
            .first_refusals
            .entry((message.id, binding))
            .or_insert(accepted)
            < accepted;
        let blame = if is_bad || is_singled_out {
            Marks::BLAMED
        } else {
            0
        };
        self.mark(message.id, binding, Marks::REFUSED | blame);
    }

    /// A dead-letter queue holds this, with the id of a binding and the name of a reason.
    pub fn dead_lettered(
        &mut self,
        binding_id: Option<&str>,
        reason: &str,
        payload: &[u8],
    ) -> Result<(), Violation> {
        let message = self.identify(Message::unwrap(payload).unwrap_or(payload))?;
        if self.streams[message.stream].is_batched && Message::unwrap(payload).is_none() {
            return Err(Violation::Altered(
                message.id,
                "its dead letter is not as it was received".into(),
            ));
        }
        let wrong =
            || Violation::Misrouted(message.id, format!("the dead-letter queue, as {reason}"));
        let binding = self.streams[message.stream]
            .bindings_of(message.kind)
            .iter()
            .find(|binding| binding_id == Some(&binding.id(message.stream)));
        let &binding = binding.ok_or_else(wrong)?;
        let marks = self.marks_of(message.id, binding);
        match (message.kind, reason) {
            (Kind::Broken, "template_error") => {}
            (Kind::Broken, _) => return Err(wrong()),
            (_, "refused") if marks.has(Marks::BLAMED) => {}
            // A strict message cannot be tried again once the next has been accepted, nor be tried before the last.
            (_, "refused") if marks.has(Marks::REFUSED) && self.was_ever_strict[message.stream] => {
            }
            (_, "refused") if marks.has(Marks::REFUSED) => {
                return Err(Violation::WronglyBlamed(message.id));
            }
            _ => return Err(wrong()),
        }
        let before = self.mark(message.id, binding, Marks::DEAD_LETTERED);
        self.tally.dead_lettered += u64::from(!before.has(Marks::DEAD_LETTERED));
        self.suspicions.remove(&(message.id, binding));
        Ok(())
    }

    /// The source has an acknowledgement. Only for runs that see each delivery before that can come.
    pub fn acknowledged(&mut self, message: &Message) {
        message
            .batch
            .iter()
            .for_each(|element| self.acknowledged(element));
        let stream = &self.streams[message.stream];
        for &binding in stream.bindings_of(message.kind) {
            if !self.streams[message.stream].has_outbox
                && self.marks_of(message.id, binding).is_open()
            {
                self.suspect(
                    message.id,
                    binding,
                    Violation::AcknowledgedEarly(message.id),
                );
            }
        }
    }

    /// A replica has been granted the source session of `stream` under `token`.
    pub fn granted(&mut self, stream: usize, token: u64) -> Result<(), Violation> {
        // An owner that has lost its lease can write a dead letter no more than one that has crashed.
        self.excuse_refused(stream);
        let newest = std::mem::replace(&mut self.tokens[stream], token);
        if token <= newest {
            return Err(Violation::TokenFell { token, newest });
        }
        Ok(())
    }

    /// A replica begins to write an acknowledgement, on a connection that it opened under `token`.
    pub fn acknowledges_under(&self, stream: usize, token: u64) -> Result<(), Violation> {
        match self.tokens[stream] {
            newest if token < newest => Err(Violation::StaleAck { token, newest }),
            _ => Ok(()),
        }
    }

    /// How many deliveries are neither made nor dead-lettered.
    pub fn outstanding(&self) -> u64 {
        self.open.iter().sum()
    }

    /// The same, by stream.
    pub fn outstanding_by_stream(&self) -> &[u64] {
        &self.open
    }

    /// Whether every message has reached its end.
    pub fn is_drained(&self) -> bool {
        self.outstanding() == 0
    }

    /// The counts so far.
    pub fn tally(&self) -> Tally {
        self.tally
    }

    /// The judgement, once every dead letter has been reported.
    pub fn verdict(&self) -> Result<Tally, Violation> {
        let open = self.marks.iter().enumerate().flat_map(|(stream, marks)| {
            let open = marks
                .iter()
                .enumerate()
                .filter(|(_, marks)| marks.iter().any(|marks| marks.is_open()));
            open.map(move |(number, _)| (number * Self::STREAMS_MAX + stream) as u64)
        });
        if let Some(first) = open.min() {
            return Err(Violation::Lost {
                first,
                count: self.outstanding(),
            });
        }
        self.suspicions
            .values()
            .next()
            .cloned()
            .map_or(Ok(self.tally), Err)
    }

    fn check_send(
        &self,
        address: &str,
        headers: &[(String, String)],
        payload: &[u8],
    ) -> Result<(Message, Binding), Violation> {
        let message = self.identify(payload)?;
        let (stem, edition) = address.rsplit_once("/e").unwrap_or_default();
        let has_edition = edition
            .parse()
            .is_ok_and(|edition: u32| edition <= self.edition);
        let binding = self.streams[message.stream]
            .bindings_of(message.kind)
            .iter()
            .find(|binding| {
                has_edition && message.address_stem(**binding).as_deref() == Some(stem)
            });
        let &binding =
            binding.ok_or_else(|| Violation::Misrouted(message.id, format!("{address:?}")))?;

        // Not every transport keeps the order of headers.
        let mut own: Vec<_> = headers
            .iter()
            .filter(|(name, _)| !name.starts_with("x-bridge."))
            .collect();
        own.sort();
        if !own.into_iter().eq(&message.headers()) {
            return Err(Violation::Altered(
                message.id,
                format!("its headers are {headers:?}"),
            ));
        }
        Ok((message, binding))
    }

    fn suspect(&mut self, id: u64, binding: Binding, violation: Violation) {
        if !self.marks_of(id, binding).has(Marks::DEAD_LETTERED) {
            self.suspicions.entry((id, binding)).or_insert(violation);
        }
    }

    /// Returns the marks as they were.
    fn mark(&mut self, id: u64, binding: Binding, mark: u8) -> Marks {
        let (stream, number) = Self::place(id);
        let marks = &mut self.marks[stream][number][binding as usize];
        let before = *marks;
        marks.0 |= mark;
        self.open[stream] -= u64::from(before.is_open() && !marks.is_open());
        before
    }

    fn marks_of(&self, id: u64, binding: Binding) -> Marks {
        let (stream, number) = Self::place(id);
        self.marks[stream][number][binding as usize]
    }

    /// The stream of an id, and its number there.
    fn place(id: u64) -> (usize, usize) {
        (
            id as usize % Self::STREAMS_MAX,
            id as usize / Self::STREAMS_MAX,
        )
    }
}

fn excerpt(payload: &[u8]) -> String {
    format!(
        "{:?}",
        String::from_utf8_lossy(&payload[..payload.len().min(80)])
    )
}
