//! The way of one message through a route: admission, processors, resolver, addresses, loops.

use std::sync::Arc;

use super::binding::Dispatch;
use super::fixed_addresses::FixedAddresses;
use super::loops::{Guard, Marker, Mode};
use super::processor::{self, Work};
use super::resolver::{Resolver, Scratch, SourceBridges};
use super::shard_key::ShardKey;
use super::{Address, Binding, Chain, DeliveryMode, Disposal, Ordering, Policy, Trace, admission};
use crate::message::json::{self, Document, Flaw};
use crate::message::{Envelope, Limits, Reason, ReasonCode, excerpt};

/// A compiled entry of `routes`.
pub struct Route {
    /// Its id.
    pub id: String,
    /// The id of its receiver.
    pub receiver_id: String,
    /// The bindings that it can select.
    pub bindings: Vec<Arc<Binding>>,
    /// When the source is acknowledged.
    pub delivery_mode: DeliveryMode,
    /// How many messages of a key may be in flight.
    pub ordering: Ordering,
    /// Whether the whole order of its source is kept. If not, a `shard_key` narrows that to each key.
    pub keeps_source_order: bool,
    /// How it retries and gives up.
    pub policy: Policy,
    pub(super) processors: Chain,
    pub(super) fixed_addresses: FixedAddresses,
    pub(super) resolver: Resolver,
    pub(super) shard_key: ShardKey,
    /// Whether a processor may write the shard key, which is then read behind the last one.
    pub(super) key_follows_processors: bool,
    pub(super) trusts_bridge_headers: bool,
    pub(crate) guard: Guard,
    pub(crate) level_separator: u8,
    pub(super) limits: Limits,
}

/// What becomes of a message, with the route's policy applied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It goes to the workspace's dispatches, of which there is at least one.
    Deliver,
    /// It is counted and forgotten.
    Filtered(Reason),
    /// It goes to the dead-letter queue, and to no binding.
    DeadLetter {
        /// Why.
        reason: Reason,
        /// The position of the binding whose address failed, if that is the cause.
        binding: Option<u32>,
    },
}

impl Verdict {
    /// Its name for users: `deliver`, `filtered` or `dead_letter`.
    pub fn outcome(&self) -> &'static str {
        match self {
            Self::Deliver => "deliver",
            Self::Filtered(_) => "filtered",
            Self::DeadLetter { .. } => "dead_letter",
        }
    }

    /// Why the message is not delivered, unless it is.
    pub fn reason(&self) -> Option<&Reason> {
        match self {
            Self::Deliver => None,
            Self::Filtered(reason) | Self::DeadLetter { reason, .. } => Some(reason),
        }
    }
}

/// The results of [`Route::decide`], and memory that it reuses. One serves any number of routes.
#[derive(Default)]
pub struct Workspace {
    /// Where the last message goes. Empty unless the verdict was [`Verdict::Deliver`].
    pub dispatches: Vec<Dispatch>,
    /// The hash of the last message's shard key, if [`Route::has_late_key`] and it has one.
    pub late_key: Option<u64>,
    /// The last message's route override, quoted for a log, if it named no binding of the route.
    pub ignored_override: Option<String>,
    /// How many copies of the last message, which is delivered elsewhere, were filtered as loops.
    pub looped_copies: usize,
    marker: Marker,
    transforms: processor::Scratch,
    json: json::Buffers,
    scratch: Scratch,
}

/// Why a message is not delivered, before the policy has its say.
struct Failure {
    reason: Reason,
    binding: Option<u32>,
}

impl From<Reason> for Failure {
    fn from(reason: Reason) -> Self {
        Self {
            reason,
            binding: None,
        }
    }
}

impl Route {
    /// Makes it select among bridges, whose bindings it has in this order. If `is_dedicated`, every
    /// message is from the one source.
    pub(crate) fn with_bridges(mut self, sources: Vec<SourceBridges>, is_dedicated: bool) -> Self {
        self.resolver
            .set_bridges(sources, is_dedicated, self.level_separator);
        self.guard.mode = Mode::Bridge;
        self.keeps_source_order = true;
        self
    }

    /// What its deliveries still need of it once it takes no more messages. It selects no binding.
    pub fn without_rules(&self) -> Self {
        Self {
            id: self.id.clone(),
            receiver_id: self.receiver_id.clone(),
            bindings: self.bindings.clone(),
            policy: self.policy.clone(),
            processors: Chain::default(),
            fixed_addresses: FixedAddresses::new(&[]),
            resolver: Resolver::none(),
            shard_key: ShardKey::None,
            guard: Guard::new(None, &[], 0),
            ..*self
        }
    }

    /// Whether bridges were compiled to it.
    pub fn has_bridges(&self) -> bool {
        self.resolver.has_bridges()
    }

    /// Whether the shard key is a `$.` path, or a field that a processor may write. Then
    /// [`decide`](Self::decide) finds it, so that no work is done twice.
    #[inline]
    pub fn has_late_key(&self) -> bool {
        self.key_follows_processors || self.shard_key.reads_payload()
    }

    /// Whether a message can still have `x-bridge.` headers, besides the loop marker, once routed.
    #[inline]
    pub fn may_keep_reserved_headers(&self) -> bool {
        self.trusts_bridge_headers || !self.processors.is_empty()
    }

    /// The hash of the shard key, which is the same in every process and version. `None` if the
    /// message has no key, or if the key [comes late](Self::has_late_key).
    #[inline]
    pub fn key(&self, envelope: &Envelope) -> Option<u64> {
        if self.key_follows_processors {
            return None;
        }
        self.shard_key.of_envelope(envelope)
    }

    /// Decides where a message goes. Reserved headers are stripped from it, and the processors'
    /// changes stay only if it is to be delivered.
    pub fn decide(
        &self,
        envelope: &mut Envelope,
        unix_ms: u64,
        workspace: &mut Workspace,
    ) -> Verdict {
        self.judge(envelope, unix_ms, workspace, None)
    }

    /// Addresses a message that is already processed to the binding at this position.
    pub fn dispatch_to(
        &self,
        binding: u32,
        envelope: &Envelope,
        workspace: &mut Workspace,
    ) -> Result<Dispatch, Reason> {
        let mut address = Address::new();
        let mut json = Document::new(&mut workspace.json, self.limits.max_json_depth);
        self.bindings[binding as usize].render(
            envelope,
            &mut json,
            self.level_separator,
            &mut address,
        )?;
        Ok(Dispatch { binding, address })
    }

    /// As [`decide`](Self::decide), and appends each step to `trace`.
    pub fn explain(
        &self,
        envelope: &mut Envelope,
        unix_ms: u64,
        workspace: &mut Workspace,
        trace: &mut Trace,
    ) -> Verdict {
        self.judge(envelope, unix_ms, workspace, Some(trace))
    }

    #[inline(always)]
    fn judge(
        &self,
        envelope: &mut Envelope,
        unix_ms: u64,
        workspace: &mut Workspace,
        trace: Option<&mut Trace>,
    ) -> Verdict {
        workspace.dispatches.clear();
        workspace.late_key = None;
        workspace.looped_copies = 0;
        workspace.ignored_override = None;
        let result = self.run(envelope, unix_ms, workspace, trace);
        workspace.json.trim();
        let Err(Failure { reason, binding }) = result else {
            return Verdict::Deliver;
        };
        workspace.dispatches.clear();
        match self.policy.disposal(reason.code) {
            Disposal::Drop => Verdict::Filtered(reason),
            Disposal::DeadLetter => Verdict::DeadLetter { reason, binding },
        }
    }

    #[inline(always)]
    fn run(
        &self,
        envelope: &mut Envelope,
        unix_ms: u64,
        workspace: &mut Workspace,
        mut trace: Option<&mut Trace>,
    ) -> Result<(), Failure> {
        let has_reserved = admission::admit(envelope, self.trusts_bridge_headers, &self.limits)?;
        let minds_loops = has_reserved || self.guard.mode != Mode::Off;
        if minds_loops {
            self.guard.enter(envelope, &mut workspace.marker)?;
        }
        if envelope.is_expired(unix_ms) {
            let detail = "the message expired before it was routed";
            return Err(Reason::new(ReasonCode::Expired, detail).into());
        }
        // A redrive runs the processors again, so the dead letter must not have been through them.
        let received = self.processors.changes_messages().then(|| envelope.clone());
        let mut result = self.process_and_resolve(envelope, workspace, trace.as_deref_mut());
        if minds_loops && result.is_ok() {
            let (marker, dispatches) = (&mut workspace.marker, &mut workspace.dispatches);
            result = (self.guard.leave(
                envelope,
                received.as_ref(),
                marker,
                dispatches,
                &self.bindings,
                trace,
            ))
            .map(|count| workspace.looped_copies = count)
            .map_err(Failure::from);
        }
        if let Some(received) = received {
            workspace.transforms.trim();
            if result.is_err() {
                *envelope = received;
            }
        }
        result
    }

    /// Makes one round for each payload that the message has on its way, which is usually one.
    #[inline(always)]
    fn process_and_resolve(
        &self,
        envelope: &mut Envelope,
        workspace: &mut Workspace,
        mut trace: Option<&mut Trace>,
    ) -> Result<(), Failure> {
        let mut start = 0;
        loop {
            let mut json = Document::new(&mut workspace.json, self.limits.max_json_depth);
            if start == 0 && !self.key_follows_processors {
                workspace.late_key = self.shard_key.of_payload(envelope, &mut json);
            }
            let mut forced = None;
            if !self.processors.is_empty() {
                let mut work = Work {
                    json: &mut json,
                    scratch: &mut workspace.transforms,
                    limits: &self.limits,
                };
                let result = self
                    .processors
                    .run(start, envelope, &mut work, trace.as_deref_mut());
                self.check_depth(&json)?;
                if let Some(next) = result? {
                    start = next;
                    continue;
                }
                forced = self.take_override(
                    envelope,
                    &mut workspace.ignored_override,
                    trace.as_deref_mut(),
                );
                if self.key_follows_processors {
                    workspace.late_key = (self.shard_key.of_envelope(envelope))
                        .or_else(|| self.shard_key.of_payload(envelope, &mut json));
                }
            }
            let (scratch, dispatches) = (&mut workspace.scratch, &mut workspace.dispatches);
            let result = self.resolve(envelope, forced, &mut json, scratch, dispatches, trace);
            self.check_depth(&json)?;
            return result;
        }
    }

    /// In too deep a payload the paths only seemed to be missing, so what followed from that is void.
    #[inline]
    fn check_depth(&self, json: &Document<'_>) -> Result<(), Reason> {
        if json.flaw() == Some(Flaw::TooDeep) {
            let (excess, limit) = ("the payload nests too deeply", self.limits.max_json_depth);
            return Err(admission::over_limit(excess, "max_json_depth", limit));
        }
        Ok(())
    }

    /// The position of the binding that the processors chose, if they chose one of the route's.
    fn take_override(
        &self,
        envelope: &mut Envelope,
        ignored: &mut Option<String>,
        trace: Option<&mut Trace>,
    ) -> Option<u32> {
        let chosen = self.processors.take_override(envelope)?;
        if let Some(trace) = trace {
            let (name, verdict) = match &chosen {
                Ok(position) => (
                    &self.bindings[*position as usize].id,
                    "selected, without asking the resolver",
                ),
                Err(name) => (name, "ignored, as it is not among the route's `bindings`"),
            };
            trace.push("override", name, Vec::new(), verdict);
        }
        chosen.map_err(|name| *ignored = Some(name)).ok()
    }

    #[inline(always)]
    fn resolve(
        &self,
        envelope: &Envelope,
        forced: Option<u32>,
        json: &mut Document<'_>,
        scratch: &mut Scratch,
        dispatches: &mut Vec<Dispatch>,
        mut trace: Option<&mut Trace>,
    ) -> Result<(), Failure> {
        if let Some(binding) = forced {
            let address = Address::new();
            dispatches.push(Dispatch { binding, address });
        } else {
            self.resolver.select(envelope, json, scratch, dispatches);
            if let Some(trace) = &mut trace {
                self.resolver
                    .explain(envelope, json, &self.bindings, dispatches, trace);
            }
        }
        if dispatches.is_empty() {
            return Err(self.resolver.refusal(envelope, json).into());
        }
        for Dispatch { binding, address } in dispatches {
            let target = || &self.bindings[*binding as usize];
            let rendered = match self.fixed_addresses.get(*binding) {
                Some(fixed) => {
                    super::template::Writer::new(address).append(fixed);
                    Ok(())
                }
                None => target().render(envelope, json, self.level_separator, address),
            };
            if let Some(trace) = &mut trace {
                let verdict = rendered
                    .as_ref()
                    .map_or_else(Reason::to_string, |()| excerpt(address));
                trace.push("address", &target().id, Vec::new(), verdict);
            }
            rendered.map_err(|reason| Failure {
                reason,
                binding: Some(*binding),
            })?;
        }
        Ok(())
    }
}
