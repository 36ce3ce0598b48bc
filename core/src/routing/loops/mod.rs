//! Loop safety at run time: a copy is not sent to a place where its message has been.
//!
//! [`Guard::enter`] comes before the processors and [`Guard::leave`] after the addresses are
//! rendered. A route that marks nothing calls neither for a message without a marker.

mod marker;

use std::sync::Arc;

use super::{Binding, Dispatch, Trace};
use crate::message::{Envelope, Reason, ReasonCode};
use crate::ports::places::{Pattern, Reads, Site, Writes};
pub(super) use marker::Marker;
use marker::{Place, Scope};

/// How many levels the prefixes of a mirror may have.
const NESTED_LEVELS_MAX: usize = 32;

/// What a route does with the loop marker, besides obeying it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// It adds no place.
    Off,
    /// It adds the place that it read the message from.
    Guard,
    /// It also flags its copies, and takes no flagged ones.
    Bridge,
}

pub(crate) struct Guard {
    pub mode: Mode,
    /// Whether its route is known to feed itself.
    pub is_in_cycle: bool,
    pub reads: Option<Arc<Reads>>,
    broker: Scope,
    /// That of every message, if they share one.
    scope: Option<Scope>,
    /// By binding, and packed as a route may have thousands. `None` where there is no broker.
    targets: Box<[Option<Destination>]>,
    hops_max: usize,
}

#[derive(Clone, Copy)]
enum Destination {
    Fixed(Place),
    Addressed { scope: Scope, ignores_case: bool },
}

impl Destination {
    fn new(writes: &Writes, realm: u64) -> Self {
        let addressed = Self::Addressed {
            scope: Scope::of_broker(&writes.site, realm).inner(writes.scope.as_bytes()),
            ignores_case: writes.ignores_case,
        };
        let fixed = writes.address.as_ref();
        fixed.map_or(addressed, |address| {
            Self::Fixed(addressed.place(address.as_bytes()))
        })
    }

    fn place(self, address: &[u8]) -> Place {
        match self {
            Self::Fixed(place) => place,
            Self::Addressed {
                scope,
                ignores_case: false,
            } => scope.place(address),
            Self::Addressed { scope, .. } => scope.place(&address.to_ascii_lowercase()),
        }
    }
}

impl Guard {
    pub(super) fn new(
        reads: Option<Arc<Reads>>,
        bindings: &[Arc<Binding>],
        hops_max: usize,
    ) -> Self {
        let mut guard = Self {
            mode: Mode::Off,
            is_in_cycle: false,
            broker: Scope::default(),
            scope: None,
            targets: Box::default(),
            reads,
            hops_max,
        };
        guard.name_places(0, bindings);
        guard
    }

    /// Works out its places. `realm` stands for the deployment, within which a local name means one broker.
    pub fn name_places(&mut self, realm: u64, bindings: &[Arc<Binding>]) {
        let (reads, nowhere) = (self.reads.as_deref(), Site::default());
        self.broker = Scope::of_broker(reads.map_or(&nowhere, |reads| &reads.site), realm);
        let scope = reads.and_then(|reads| reads.scope.as_ref());
        self.scope = scope.map(|scope| self.broker.inner(scope.as_bytes()));
        let writes = bindings.iter().map(|binding| binding.sender().writes());
        self.targets = writes
            .map(|writes| Some(Destination::new(writes?, realm)))
            .collect();
    }

    /// Fills `marker` with the message's own, and the place that it was read from.
    pub(super) fn enter(&self, envelope: &Envelope, marker: &mut Marker) -> Result<(), Reason> {
        marker.read(envelope);
        if self.mode == Mode::Bridge && marker.is_bridged {
            let detail = "a bridge made this copy, and bridges are not transitive";
            return Err(Reason::new(ReasonCode::Filtered, detail));
        }
        if self.mode != Mode::Off {
            let address = self.reads.as_ref().and_then(|reads| reads.address.as_ref());
            let address = address.map_or(envelope.source(), String::as_bytes);
            let place = self.scope_of(envelope).place(address);
            // A router that knows this broker by another name has sent it back, and would go on doing so.
            let is_local = self.reads.as_ref().is_some_and(|reads| reads.site.is_local);
            if is_local
                && marker
                    .places
                    .iter()
                    .rev()
                    .skip(1)
                    .any(|earlier| *earlier == place)
            {
                let detail = "it has come back to a place from which it was forwarded";
                return Err(Reason::new(ReasonCode::Filtered, detail));
            }
            marker.places.push(place);
        }
        Ok(())
    }

    /// Removes the dispatches that would go back, and returns their number. If some are left, the
    /// message gets its new marker. `received` is the message as it came, if processors may have changed it.
    pub(super) fn leave(
        &self,
        envelope: &mut Envelope,
        received: Option<&Envelope>,
        marker: &mut Marker,
        dispatches: &mut Vec<Dispatch>,
        bindings: &[Arc<Binding>],
        mut trace: Option<&mut Trace>,
    ) -> Result<usize, Reason> {
        let selected = dispatches.len();
        if received.is_some_and(|received| received.payload() != envelope.payload()) {
            marker.forget_places();
        }
        // With new headers it may go back to the broker that it was just read from, as the next step of a workflow.
        let is_restamped =
            received.is_some_and(|received| !received.headers().eq(envelope.headers()));
        let is_step = |binding: &Binding| {
            let sites = self.reads.as_deref().zip(binding.sender().writes());
            is_restamped && sites.is_some_and(|(reads, writes)| reads.site.name == writes.site.name)
        };
        dispatches.retain(|Dispatch { binding, address }| {
            let goes_back = self.targets[*binding as usize].is_some_and(|target| {
                marker.places.contains(&target.place(address))
                    || (self.is_in_cycle
                        && self.is_nested_copy(target, address, envelope.source(), marker))
            }) && !is_step(&bindings[*binding as usize]);
            if let Some(trace) = trace.as_deref_mut().filter(|_| goes_back) {
                let verdict = "filtered, as the message has been there";
                trace.push("loop", &bindings[*binding as usize].id, Vec::new(), verdict);
            }
            !goes_back
        });
        if dispatches.is_empty() {
            let detail = "it would go back to a place where it has been";
            return Err(Reason::new(ReasonCode::Filtered, detail));
        }
        if self.mode != Mode::Off && marker.places.len() > self.hops_max {
            return Err(self.hop_limit());
        }
        if self.mode != Mode::Off || marker.is_bridged {
            marker.is_bridged = self.mode == Mode::Bridge;
            marker.write(envelope);
        }
        Ok(selected - dispatches.len())
    }

    /// Whether `address` puts another prefix before a place of the same broker, as a mirror of `#` does.
    fn is_nested_copy(
        &self,
        target: Destination,
        address: &[u8],
        source: &[u8],
        marker: &Marker,
    ) -> bool {
        let (Destination::Addressed { scope, .. }, Some(prefix)) =
            (target, address.strip_suffix(source))
        else {
            return false;
        };
        let earlier = &marker.places[..marker.places.len().saturating_sub(1)];
        let separators = memchr::memchr2_iter(b'/', b'.', address).take(NESTED_LEVELS_MAX);
        // Within one broker, a new prefix is more likely a next step than a mirror.
        (Some(scope) != self.scope || source.starts_with(prefix))
            && !earlier.is_empty()
            && separators
                .map(|at| target.place(&address[at + 1..]))
                .any(|place| earlier.contains(&place))
    }

    fn scope_of(&self, envelope: &Envelope) -> Scope {
        let own = || {
            envelope
                .source_scope()
                .map(|scope| self.broker.inner(scope))
        };
        // No sender writes straight to a broker, so a place there only counts the hop.
        (self
            .scope
            .or_else(own)
            .or_else(|| self.infer_scope(envelope)))
        .unwrap_or(self.broker)
    }

    /// A message line or a dead letter has no scope, so it gets that of the first way in that fits.
    fn infer_scope(&self, envelope: &Envelope) -> Option<Scope> {
        let mut inflows = self.reads.as_ref()?.inflows.iter();
        let source = Pattern::exact(envelope.source());
        let inflow = inflows.find(|inflow| inflow.pattern.overlaps(&source))?;
        Some(self.broker.inner(inflow.scope.as_bytes()))
    }

    #[cold]
    fn hop_limit(&self) -> Reason {
        let detail = format!(
            "the message has reached the limit of {} hops, so it is probably in a loop; break the \
             loop, or raise `bridge.limits.max_hops`",
            self.hops_max
        );
        Reason::new(ReasonCode::HopLimit, detail)
    }
}
