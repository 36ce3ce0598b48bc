//! Spans of sampled messages, in W3C trace context.
//!
//! A sampled message leaves routing with a `traceparent` that names its routing span. That header is all the state
//! there is, so a trace goes on through the outbox, a restart and another replica.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_queue::ArrayQueue;
use shardbridge_core::message::{Envelope, ReasonCode};
use shardbridge_core::routing::{Binding, Route, Verdict};
use shardbridge_core::time::Moment;

const HEADER: &str = "traceparent";
const QUEUED_MAX: usize = 16 << 10;

/// A finished step of one message.
pub struct Span {
    /// Its trace.
    pub trace_id: u128,
    /// Itself.
    pub id: u64,
    /// 0 for the first of a trace.
    pub parent_id: u64,
    /// When the message was received.
    pub start: Moment,
    /// When the step ended.
    pub end: Moment,
    /// The message's route.
    pub route: Arc<Route>,
    /// Set for a delivery, and not for routing.
    pub binding: Option<Arc<Binding>>,
    /// How it ended.
    pub outcome: Outcome,
}

/// How a [`Span`] ended.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// It has its bindings.
    Routed,
    /// Its route dropped it.
    Filtered,
    /// Its target took it, straight from its source.
    Delivered,
    /// Its target took it from the outbox.
    DeliveredFromOutbox,
    /// It was given up on.
    Failed(ReasonCode),
}

/// The spans that wait for their exporter. When it falls behind, spans are dropped, and no message waits.
pub struct Spans {
    queue: ArrayQueue<Span>,
    dropped: AtomicU64,
}

impl Spans {
    pub(crate) fn new() -> Self {
        Self {
            queue: ArrayQueue::new(QUEUED_MAX),
            dropped: AtomicU64::new(0),
        }
    }

    /// The oldest.
    pub fn pop(&self) -> Option<Span> {
        self.queue.pop()
    }

    /// How many have found no room since the last call.
    pub fn take_dropped(&self) -> u64 {
        self.dropped.swap(0, Relaxed)
    }
}

/// What a `traceparent` says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Context {
    trace_id: u128,
    span_id: u64,
    is_sampled: bool,
}

impl Context {
    #[inline]
    fn of(envelope: &Envelope) -> Option<Self> {
        Self::parse(envelope.header(HEADER)?.as_str()?)
    }

    /// That of a message which is being traced.
    #[inline]
    pub fn sampled_in(envelope: &Envelope) -> Option<Self> {
        Self::of(envelope).filter(|context| context.is_sampled)
    }

    #[inline(never)]
    fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split('-');
        let mut number = |digits| {
            let field = fields
                .next()
                .filter(|field| field.len() == digits && !field.starts_with('+'))?;
            u128::from_str_radix(field, 16).ok()
        };
        let (version, trace_id, span_id, flags) =
            (number(2)?, number(32)?, number(16)?, number(2)?);
        // Only a later version may have further fields.
        let is_valid = version != 0xff && (version > 0 || fields.next().is_none());
        (is_valid && trace_id != 0 && span_id != 0).then_some(Self {
            trace_id,
            span_id: span_id as u64,
            is_sampled: flags & 1 == 1,
        })
    }
}

/// One shard's end of the [`Spans`].
pub(crate) struct Tracer {
    spans: Arc<Spans>,
    sample_ratio: f64,
    /// How many more messages without a trace pass before one is sampled.
    unsampled_left: u64,
    chance: fastrand::Rng,
}

impl Tracer {
    pub fn new(spans: Arc<Spans>, sample_ratio: f64, seed: u64) -> Self {
        let mut tracer = Self {
            spans,
            sample_ratio,
            unsampled_left: 0,
            chance: fastrand::Rng::with_seed(seed),
        };
        tracer.draw_gap();
        tracer
    }

    /// The parent of a message's routing span, if it is to have one. A publisher's own decision holds.
    #[inline]
    pub fn sample(&mut self, envelope: &Envelope) -> Option<Context> {
        if let Some(context) = Context::of(envelope) {
            return context.is_sampled.then_some(context);
        }
        if let Some(left) = self.unsampled_left.checked_sub(1) {
            self.unsampled_left = left;
            return None;
        }
        self.draw_gap();
        Some(Context {
            trace_id: self.chance.u128(1..),
            span_id: 0,
            is_sampled: true,
        })
    }

    /// Ends the routing span, and makes it the parent of whatever is to be delivered.
    #[cold]
    pub fn routed(
        &mut self,
        parent: Context,
        (envelope, verdict): (&mut Envelope, &mut Verdict),
        route: &Arc<Route>,
        times: [Moment; 2],
    ) {
        let outcome = match verdict {
            Verdict::Deliver | Verdict::Split(_) => Outcome::Routed,
            Verdict::Filtered(_) => Outcome::Filtered,
            Verdict::DeadLetter { reason, .. } => Outcome::Failed(reason.code),
        };
        let id = self.record(parent, (route, None), times, outcome);
        mark(
            envelope,
            verdict,
            &format!("00-{:032x}-{id:016x}-01", parent.trace_id),
        );
    }

    /// Ends a span, and gives its id.
    #[cold]
    pub fn record(
        &mut self,
        parent: Context,
        (route, binding): (&Arc<Route>, Option<&Arc<Binding>>),
        [start, end]: [Moment; 2],
        outcome: Outcome,
    ) -> u64 {
        let id = self.chance.u64(1..);
        let span = Span {
            trace_id: parent.trace_id,
            id,
            parent_id: parent.span_id,
            start,
            end: end.max(start),
            route: route.clone(),
            binding: binding.cloned(),
            outcome,
        };
        if self.spans.queue.push(span).is_err() {
            self.spans.dropped.fetch_add(1, Relaxed);
        }
        id
    }

    /// A geometric gap samples as a draw for each message would.
    #[cold]
    fn draw_gap(&mut self) {
        self.unsampled_left = match self.sample_ratio {
            0.0 => u64::MAX,
            ratio => ((1.0 - self.chance.f64()).ln() / (-ratio).ln_1p()) as u64,
        };
    }
}

/// A dead letter stays as it was received.
fn mark(envelope: &mut Envelope, verdict: &mut Verdict, traceparent: &str) {
    match verdict {
        Verdict::Deliver => envelope.set_header(HEADER, traceparent),
        Verdict::Split(pieces) => {
            for piece in pieces {
                mark(&mut piece.envelope, &mut piece.verdict, traceparent);
            }
        }
        Verdict::Filtered(_) | Verdict::DeadLetter { .. } => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALID: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

    #[test]
    fn only_a_valid_traceparent_is_continued() {
        let context = Context::parse(VALID).unwrap();
        assert_eq!(
            (context.span_id, context.is_sampled),
            (0xb7ad_6b71_6920_3331, true)
        );
        assert_eq!(
            Context::parse(&format!("01{}-more", &VALID[2..])),
            Some(context)
        );
        for text in [
            String::new(),
            format!("{VALID}-more"),
            format!("ff{}", &VALID[2..]),
            VALID.replace("b7ad6b7169203331", "0000000000000000"),
            VALID.replace("b7", "é"),
            VALID[..54].into(),
        ] {
            assert_eq!(Context::parse(&text), None, "{text}");
        }
    }

    #[test]
    fn the_ratio_decides_unless_the_publisher_has() {
        let sampled = |ratio, traceparent: Option<&str>| {
            let (mut tracer, mut envelope) = (
                Tracer::new(Arc::new(Spans::new()), ratio, 7),
                Envelope::new(""),
            );
            traceparent
                .into_iter()
                .for_each(|text| envelope.push_header(HEADER, text));
            (0..100_000)
                .filter(|_| tracer.sample(&envelope).is_some())
                .count()
        };
        assert_eq!((sampled(0.0, None), sampled(1.0, None)), (0, 100_000));
        assert!((900..1100).contains(&sampled(0.01, None)));
        assert_eq!(sampled(0.0, Some(VALID)), 100_000);
        assert_eq!(sampled(1.0, Some(&VALID.replace("-01", "-00"))), 0);
    }
}
