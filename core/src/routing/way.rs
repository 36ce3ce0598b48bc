//! The way of one message through a route: admission, processors, resolver, addresses, loops.

use super::binding::Dispatch;
use super::decision::{Verdict, Workspace};
use super::loops::Mode;
use super::processor::{Next, Work};
use super::resolver::Scratch;
use super::route::Route;
use super::{Address, Disposal, Trace, admission};
use crate::message::json::{Body, Terms};
use crate::message::{Envelope, Reason, ReasonCode, excerpt};

/// What the messages of one split may take together, in times `max_message_bytes`.
const SPLIT_GROWTH_MAX: usize = 4;
/// What each of them adds to `max_expression_work`.
const PIECE_WORK: usize = 4 << 10;
const EXPLAINED_PIECES_MAX: usize = 100;

/// How much of its route a message that failed in delivery goes through again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Redo {
    /// It is as it was received.
    All,
    /// It has its loop marker already.
    Processors,
}

/// What holds for one decision.
struct Errand<'a> {
    trace: Option<&'a mut Trace>,
    /// The one binding of a redrive.
    redo: Option<(u32, Redo)>,
    /// What splits have made so far.
    pieces: usize,
    piece_bytes: usize,
}

impl Errand<'_> {
    #[inline(always)]
    fn new(trace: Option<&mut Trace>, redo: Option<(u32, Redo)>) -> Errand<'_> {
        Errand {
            trace,
            redo,
            pieces: 0,
            piece_bytes: 0,
        }
    }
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
    /// Decides where a message goes. Reserved headers are stripped from it, and the processors' changes stay only if
    /// it is to be delivered. Then it keeps its [original](Envelope::original).
    pub fn decide(
        &self,
        envelope: &mut Envelope,
        unix_ms: u64,
        workspace: &mut Workspace,
    ) -> Verdict {
        self.judge(envelope, unix_ms, workspace, &mut Errand::new(None, None))
    }

    /// As [`decide`](Self::decide), and appends each step to `trace`.
    pub fn explain(
        &self,
        envelope: &mut Envelope,
        unix_ms: u64,
        workspace: &mut Workspace,
        trace: &mut Trace,
    ) -> Verdict {
        self.judge_apart(
            envelope,
            unix_ms,
            workspace,
            &mut Errand::new(Some(trace), None),
        )
    }

    /// As [`decide`](Self::decide), for a message that goes to the binding at this position or to none.
    pub fn decide_for(
        &self,
        binding: u32,
        redo: Redo,
        envelope: &mut Envelope,
        unix_ms: u64,
        workspace: &mut Workspace,
    ) -> Verdict {
        self.judge_apart(
            envelope,
            unix_ms,
            workspace,
            &mut Errand::new(None, Some((binding, redo))),
        )
    }

    /// Addresses a message that is already processed to the binding at this position.
    pub fn dispatch_to(
        &self,
        binding: u32,
        envelope: &Envelope,
        workspace: &mut Workspace,
    ) -> Result<Dispatch, Reason> {
        let mut address = Address::new();
        let mut body = Body::new(&mut workspace.body, &self.limits);
        self.bindings[binding as usize].render(
            envelope,
            &mut body,
            self.level_separator,
            &mut address,
        )?;
        Ok(Dispatch { binding, address })
    }

    #[inline(never)]
    fn judge_apart(
        &self,
        envelope: &mut Envelope,
        unix_ms: u64,
        workspace: &mut Workspace,
        errand: &mut Errand<'_>,
    ) -> Verdict {
        self.judge(envelope, unix_ms, workspace, errand)
    }

    #[inline(always)]
    fn judge(
        &self,
        envelope: &mut Envelope,
        unix_ms: u64,
        workspace: &mut Workspace,
        errand: &mut Errand<'_>,
    ) -> Verdict {
        workspace.dispatches.clear();
        workspace.claims.clear();
        (
            workspace.late_key,
            workspace.looped_copies,
            workspace.ignored_override,
        ) = (None, 0, None);
        workspace.body.terms = Terms {
            unix_ms,
            work_left: self.limits.max_expression_work,
            is_lenient: self.policy.on_unreadable.is_none(),
        };
        let result = self.run(envelope, unix_ms, workspace, errand);
        workspace.body.trim();
        result.unwrap_or_else(|failure| self.dispose(failure, workspace))
    }

    #[cold]
    fn dispose(&self, Failure { reason, binding }: Failure, workspace: &mut Workspace) -> Verdict {
        workspace.dispatches.clear();
        workspace.claims.clear();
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
        errand: &mut Errand<'_>,
    ) -> Result<Verdict, Failure> {
        if self.is_from_http {
            admission::admit_request(envelope);
        }
        let has_reserved = admission::admit(envelope, self.trusts_bridge_headers, &self.limits)?;
        let minds_loops = (has_reserved || self.guard.mode != Mode::Off)
            && !matches!(errand.redo, Some((_, Redo::Processors)));
        if minds_loops {
            self.guard.enter(envelope, &mut workspace.marker)?;
        }
        // A redrive finds that out at its sender, and so gets a reason that the next one can act on.
        if envelope.is_expired(unix_ms) && errand.redo.is_none() {
            let detail = "the message expired before it was routed";
            return Err(Reason::new(ReasonCode::Expired, detail).into());
        }
        if !self.processors.is_empty() {
            let result = self.process(envelope, minds_loops, workspace, errand);
            workspace.transforms.trim();
            return result;
        }
        let mut body = Body::new(&mut workspace.body, &self.limits);
        if self.shard_key.reads_payload() {
            workspace.late_key = self.key_in_payload(envelope, &mut body)?;
        }
        let (forced, trace) = (
            errand.redo.map(|(binding, _)| binding),
            errand.trace.as_deref_mut(),
        );
        self.resolve(
            envelope,
            forced,
            &mut body,
            &mut workspace.scratch,
            &mut workspace.dispatches,
            trace,
        )?;
        if minds_loops {
            self.leave(envelope, None, workspace, errand)?;
        }
        Ok(Verdict::Deliver)
    }

    /// A key that cannot be read is no key.
    fn key_in_payload(
        &self,
        envelope: &Envelope,
        body: &mut Body<'_>,
    ) -> Result<Option<u64>, Reason> {
        let key = self.shard_key.of_payload(envelope, body);
        let limit = body.take_flaw().filter(|flaw| flaw.is_limit());
        limit.map_or(Ok(key), |flaw| Err(self.limits.reason_for(flaw)))
    }

    fn leave(
        &self,
        envelope: &mut Envelope,
        received: Option<&Envelope>,
        workspace: &mut Workspace,
        errand: &mut Errand<'_>,
    ) -> Result<(), Reason> {
        let (marker, dispatches, trace) = (
            &mut workspace.marker,
            &mut workspace.dispatches,
            errand.trace.as_deref_mut(),
        );
        workspace.looped_copies += self.guard.leave(
            envelope,
            received,
            marker,
            dispatches,
            &self.bindings,
            trace,
        )?;
        Ok(())
    }

    /// The rest of the way, with processors. A redrive runs them again, so a dead letter must not have been through them.
    #[inline(never)]
    fn process(
        &self,
        envelope: &mut Envelope,
        minds_loops: bool,
        workspace: &mut Workspace,
        errand: &mut Errand<'_>,
    ) -> Result<Verdict, Failure> {
        let received = self.processors.changes_messages().then(|| envelope.clone());
        let result = self
            .process_and_resolve(envelope, workspace, errand)
            .and_then(|split| match split {
                Some(pieces) => self.judge_pieces(pieces, minds_loops, workspace, errand),
                None if minds_loops => Ok(self
                    .leave(envelope, received.as_ref(), workspace, errand)
                    .map(|()| Verdict::Deliver)?),
                None => Ok(Verdict::Deliver),
            });
        match (received, &result) {
            (Some(received), Ok(Verdict::Deliver)) => envelope.keep_original(received),
            (Some(received), _) => *envelope = received,
            (None, _) => {}
        }
        result
    }

    /// Makes one round for each payload that the message has on its way. A split ends that way with its messages.
    fn process_and_resolve(
        &self,
        envelope: &mut Envelope,
        workspace: &mut Workspace,
        errand: &mut Errand<'_>,
    ) -> Result<Option<Vec<Envelope>>, Failure> {
        let (mut start, mut trace) = (
            self.processors.start_for(envelope),
            errand.trace.as_deref_mut(),
        );
        loop {
            let mut body = Body::new(&mut workspace.body, &self.limits);
            if start == 0 && !self.key_follows_processors {
                workspace.late_key = self.key_in_payload(envelope, &mut body)?;
            }
            let mut work = Work {
                body: &mut body,
                scratch: &mut workspace.transforms,
                claims: &mut workspace.claims,
                limits: &self.limits,
                pieces_max: self.limits.max_split_messages - errand.pieces,
                piece_bytes_max: self.piece_bytes_max().saturating_sub(errand.piece_bytes),
            };
            match self
                .processors
                .run(start, envelope, &mut work, trace.as_deref_mut())?
            {
                Next::Resolver => {}
                Next::Split(pieces) => return Ok(Some(pieces)),
                Next::Processor(position) => {
                    start = position;
                    continue;
                }
            }
            let chosen = self.take_override(
                envelope,
                &mut workspace.ignored_override,
                trace.as_deref_mut(),
            );
            if self.key_follows_processors {
                workspace.late_key = self
                    .key_in_payload(envelope, &mut body)?
                    .or_else(|| self.shard_key.of_envelope(envelope));
            }
            let forced = errand.redo.map(|(binding, _)| binding).or(chosen);
            self.resolve(
                envelope,
                forced,
                &mut body,
                &mut workspace.scratch,
                &mut workspace.dispatches,
                trace,
            )?;
            return Ok(None);
        }
    }

    fn piece_bytes_max(&self) -> usize {
        self.limits.max_message_bytes * SPLIT_GROWTH_MAX
    }

    fn judge_pieces(
        &self,
        envelopes: Vec<Envelope>,
        minds_loops: bool,
        workspace: &mut Workspace,
        errand: &mut Errand<'_>,
    ) -> Result<Verdict, Failure> {
        let (claims, count) = (std::mem::take(&mut workspace.claims), envelopes.len());
        let (mut pieces, mut set_aside) = (Vec::with_capacity(count), None);
        errand.pieces += count;
        for (mut envelope, number) in envelopes.into_iter().zip(1..) {
            if number == EXPLAINED_PIECES_MAX + 1 {
                set_aside = errand.trace.take();
            }
            if let Some(trace) = &mut errand.trace {
                trace.push(
                    "piece",
                    format!("piece {number} of {count}"),
                    Vec::new(),
                    excerpt(envelope.payload()),
                );
            }
            workspace.body.terms.work_left += PIECE_WORK;
            let entered = minds_loops
                .then(|| self.guard.enter(&envelope, &mut workspace.marker))
                .transpose();
            let result = (entered.map_err(Failure::from))
                .and_then(|_| self.process(&mut envelope, minds_loops, workspace, errand));
            let verdict = result.unwrap_or_else(|failure| self.dispose(failure, workspace));
            errand.piece_bytes += envelope.size_bytes();
            if errand.piece_bytes > self.piece_bytes_max() {
                let excess = format!(
                    "the messages of its split take over {SPLIT_GROWTH_MAX} times the size of the largest message"
                );
                return Err(admission::over_limit(
                    &excess,
                    "max_message_bytes",
                    self.limits.max_message_bytes,
                )
                .into());
            }
            let key = self.key(&envelope);
            pieces.push(workspace.take_piece(envelope, verdict, key));
        }
        (workspace.claims, errand.trace) = (claims, errand.trace.take().or(set_aside));
        Ok(Verdict::Split(pieces))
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
        body: &mut Body<'_>,
        scratch: &mut Scratch,
        dispatches: &mut Vec<Dispatch>,
        mut trace: Option<&mut Trace>,
    ) -> Result<(), Failure> {
        if let Some(binding) = forced {
            let address = Address::new();
            dispatches.push(Dispatch { binding, address });
        } else {
            self.resolver.select(envelope, body, scratch, dispatches);
            let doubt = body
                .take_flaw()
                .and_then(|flaw| self.resolver.confirm(flaw, envelope, body).err());
            if let Some(trace) = &mut trace {
                body.aside(|body| {
                    self.resolver
                        .explain(envelope, body, &self.bindings, dispatches, trace)
                });
            }
            if let Some(flaw) = doubt {
                return Err(self.limits.reason_for(flaw).into());
            }
        }
        if dispatches.is_empty() {
            return Err(self.resolver.refusal(envelope).into());
        }
        for Dispatch { binding, address } in dispatches {
            let target = || &self.bindings[*binding as usize];
            let rendered = match self.fixed_addresses.get(*binding) {
                Some(fixed) => {
                    super::template::Writer::new(address).append(fixed);
                    Ok(())
                }
                None => target().render(envelope, body, self.level_separator, address),
            };
            let rendered = rendered.map_err(|reason| {
                body.take_flaw()
                    .map_or(reason, |flaw| self.limits.reason_for(flaw))
            });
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
