//! Times routing decisions in this process, with no I/O, and verifies each one.
//!
//! A [`Case`] joins a route in one [`language`] to a supply of [`messages`]. The time is the
//! thread's CPU time, so other work on the host adds only what it does to the caches.

pub mod growth;
pub mod language;
mod messages;
pub mod simdjson;
#[cfg(test)]
mod tests;
mod unplugged;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rustix::time::{ClockId, clock_gettime};
use shardbridge_core::routing::{Route, Verdict, Workspace};

use self::language::Language;
use self::messages::{Message, Messages};
use self::simdjson::Simdjson;
use crate::harness::workload::Reshaping;

/// A trial spends one such part of its time on winning back the caches from the trial before it.
const WARMUP_PARTS: u32 = 5;
/// No message has an expiry, so any time serves.
const UNIX_MS: u64 = 0;

/// One cell of the report, which can be tried any number of times.
pub struct Case {
    decider: Decider,
    messages: Messages,
    verified: u64,
}

enum Decider {
    Route(Arc<Route>, Box<Workspace>),
    SerdeJson,
    /// Reshapes by a route or, without one, by serde_json.
    Reshaper(&'static Reshaping, Option<(Arc<Route>, Box<Workspace>)>),
}

impl Case {
    /// Asks `route`, which `language` has compiled.
    pub fn of_route(language: &Language, route: &Arc<Route>, payload_bytes: usize) -> Self {
        let rule_count = route.bindings.len() as u32;
        Self {
            decider: Decider::Route(Arc::clone(route), Box::default()),
            messages: Messages::new(rule_count, payload_bytes, language.reads_payload),
            verified: 0,
        }
    }

    /// Parses each payload into a `serde_json::Value`, and compares one field, as one rule does.
    pub fn of_serde_json(payload_bytes: usize) -> Self {
        Self {
            decider: Decider::SerdeJson,
            messages: Messages::new(1, payload_bytes, true),
            verified: 0,
        }
    }

    /// Changes each payload by a route or, unless `is_by_route`, by way of a `serde_json::Value`.
    pub fn of_reshaping(
        reshaping: &'static Reshaping,
        is_by_route: bool,
        payload_bytes: usize,
    ) -> Result<Self> {
        let route = is_by_route
            .then(|| language::transforming(reshaping.mappings))
            .transpose()?;
        Ok(Self {
            decider: Decider::Reshaper(reshaping, route.map(|route| (route, Box::default()))),
            ..Self::of_serde_json(payload_bytes)
        })
    }

    /// As [`trial`](Self::trial), with the same messages decided by `peer`.
    pub fn trial_of(&mut self, peer: &Simdjson, duration: Duration) -> Result<f64> {
        let mut batch = Vec::new();
        self.messages.refill(&mut batch);
        let (count, spent_ns) = peer.run(&batch, duration)?;
        self.verified += count;
        Ok(spent_ns as f64 / count as f64)
    }

    /// The decisions of all trials, with their warm-up.
    pub fn verified(&self) -> u64 {
        self.verified
    }

    /// Runs for about `duration`, and gives the nanoseconds per message. That includes checking
    /// the decision, but neither making the message nor dropping it.
    pub fn trial(&mut self, duration: Duration) -> Result<f64> {
        let warmup = duration / WARMUP_PARTS;
        self.run(warmup)?;
        self.run(duration - warmup)
    }

    fn run(&mut self, duration: Duration) -> Result<f64> {
        let end = Instant::now() + duration;
        let mut batch = Vec::new();
        let (mut spent_ns, mut count) = (0, 0);
        // A coarse clock may not have moved yet.
        while spent_ns == 0 || Instant::now() < end {
            self.messages.refill(&mut batch);
            let start_ns = thread_time_ns();
            self.decider.decide(&mut batch)?;
            spent_ns += thread_time_ns() - start_ns;
            self.decider.verify(&batch)?;
            count += batch.len() as u64;
        }
        self.verified += count;
        Ok(spent_ns as f64 / count as f64)
    }
}

impl Decider {
    fn decide(&mut self, batch: &mut [Message]) -> Result<()> {
        match self {
            Self::Route(route, workspace) => batch
                .iter_mut()
                .try_for_each(|message| decide_by_route(route, workspace, message)),
            Self::SerdeJson => batch.iter().try_for_each(decide_by_serde_json),
            Self::Reshaper(_, Some((route, workspace))) => (batch.iter_mut())
                .try_for_each(|message| decide_by_route(route, workspace, message)),
            Self::Reshaper(reshaping, None) => {
                batch.iter().for_each(|message| {
                    drop(std::hint::black_box(
                        reshaping.by_serde_json(message.envelope.payload()),
                    ))
                });
                Ok(())
            }
        }
    }

    /// What is too dear to check within the time: that a route has reshaped as serde_json does.
    fn verify(&self, batch: &[Message]) -> Result<()> {
        let Self::Reshaper(reshaping, Some(_)) = self else {
            return Ok(());
        };
        let parse = |json: &[u8]| serde_json::from_slice::<serde_json::Value>(json);
        for Message { envelope, .. } in batch {
            let expected =
                reshaping.by_serde_json(envelope.original().unwrap_or(envelope).payload());
            ensure!(
                parse(envelope.payload())? == parse(&expected)?,
                "a message was reshaped wrongly: {envelope:?}"
            );
        }
        Ok(())
    }
}

#[inline]
fn decide_by_route(route: &Route, workspace: &mut Workspace, message: &mut Message) -> Result<()> {
    let verdict = route.decide(&mut message.envelope, UNIX_MS, workspace);
    match (&verdict, &workspace.dispatches[..]) {
        (Verdict::Deliver, [only])
            if only.binding == message.rule && only.address[..] == message.region.0 =>
        {
            Ok(())
        }
        (_, dispatches) => bail!(
            "a message for {} was misrouted: {verdict:?}, {dispatches:?}",
            message.region
        ),
    }
}

fn decide_by_serde_json(message: &Message) -> Result<()> {
    let document: serde_json::Value = serde_json::from_slice(message.envelope.payload())?;
    let region = &document["metadata"]["region"];
    ensure!(
        region.as_str().map(str::as_bytes) == Some(&message.region.0),
        "a message for {} names the region {region}",
        message.region
    );
    Ok(())
}

fn thread_time_ns() -> i64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}
