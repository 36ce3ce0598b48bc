//! The life of a producer.
//!
//! The library retries for as long as it takes, and in order. So a record is never given up and sent anew,
//! unless the whole producer is.

mod reports;
mod topics;

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, PurgeConfig};
use shardbridge_core::message::{Reason, ReasonCode};
use shardbridge_core::ports::{Connector, Link, LinkSetup, Outcome, Room};
use slab::Slab;

use super::client::{self, PROBE_INTERVAL};
use super::mapping;
use super::options::{PRODUCER, SenderOptions};
use super::thread::{self, Owner};
use crate::edge::{self, Down, Parcel, Sends, Target, lock};
use reports::{Reports, judge, judge_error};
use topics::{Partitions, Topics};

const WINDOW: Room = Room {
    messages: 16_384,
    bytes: 16 << 20,
};
/// A poll lasts for its whole time, so this is how long a report or a new message may wait.
const SLICE: Duration = Duration::from_millis(1);
/// The same once the cluster has been silent for [`IDLE_WAIT`].
const SLOW_SLICE: Duration = Duration::from_millis(20);
const IDLE_WAIT: Duration = Duration::from_millis(250);

/// A sender.
#[derive(Clone)]
pub struct Publisher(pub Arc<SenderOptions>);

impl Connector for Publisher {
    fn open(&self, setup: LinkSetup) -> Box<dyn Link> {
        edge::sender(&self.0.name, &setup, WINDOW, self.clone())
    }
}

impl Target for Publisher {
    const JUDGES_TIMEOUTS: bool = true;

    async fn run(&self, sends: &Sends) -> Result<(), Down> {
        let (options, sends) = (self.0.clone(), sends.clone());
        thread::run(move |owner| {
            let producer = options
                .cluster
                .client_config(PRODUCER)
                .create_with_context(Reports::default());
            let mut producing = Producing {
                options: &options,
                sends: &sends,
                producer: producer.map_err(client::not_created)?,
                topics: Topics::default(),
                waiting: VecDeque::new(),
                suspects: VecDeque::new(),
                open: Slab::new(),
                is_testing: false,
                probe_at: Some(Instant::now()),
            };
            let result = producing.run(owner);
            // What it still has must not be written behind the next producer's back.
            producing
                .producer
                .purge(PurgeConfig::default().queue().inflight());
            result
        })
        .await
    }
}

struct Producing<'a> {
    options: &'a SenderOptions,
    sends: &'a Sends,
    producer: BaseProducer<Reports>,
    topics: Topics,
    waiting: VecDeque<Parcel>,
    /// The records of batches that were refused for what one of them holds. They go first, and one at a time.
    suspects: VecDeque<Parcel>,
    /// What the library has.
    open: Slab<Parcel>,
    /// Whether that is one suspect, so that a refusal is its own.
    is_testing: bool,
    /// When to ask the cluster how it is. None while all is well.
    probe_at: Option<Instant>,
}

impl Producing<'_> {
    fn run(&mut self, owner: &Owner) -> Result<(), Down> {
        let (sends, mut taken, mut active_at) = (self.sends, Vec::new(), Instant::now());
        let mut timed_out = pin!(sends.timed_out());
        while owner.is_alive() {
            self.check_health()?;
            let has_work = !self.waiting.is_empty() || !self.suspects.is_empty();
            let is_open = match self.open.is_empty() && (!has_work || self.probe_at.is_some()) {
                true => thread::wait(IDLE_WAIT, sends.take(&mut taken)),
                false => sends.take(&mut taken).now_or_never(),
            };
            if is_open == Some(false) {
                break;
            }
            if !taken.is_empty() {
                active_at = Instant::now();
            }
            self.waiting.extend(taken.drain(..));
            self.send_waiting()?;
            let is_stuck = !self.open.is_empty() && active_at.elapsed() > IDLE_WAIT;
            self.producer
                .poll(if is_stuck { SLOW_SLICE } else { SLICE });
            if self.settle()? {
                active_at = Instant::now();
            }
            if timed_out.as_mut().now_or_never().is_some() {
                timed_out.set(sends.timed_out());
                self.probe_at.get_or_insert_with(Instant::now);
                tracing::warn!(
                    "{}: a record has outlasted `send_timeout`, and is still being retried; check that its \
                     partition has a leader and enough in-sync replicas",
                    self.options.name
                );
            }
        }
        Ok(())
    }

    fn check_health(&mut self) -> Result<(), Down> {
        let (client, witness) = (self.producer.client(), &self.producer.context().witness);
        if witness.take_news() {
            self.probe_at.get_or_insert_with(Instant::now);
        }
        if self
            .probe_at
            .take_if(|due| *due <= Instant::now())
            .is_none()
        {
            return Ok(());
        }
        if client.fatal_error().is_some() {
            return Err(self.failure());
        }
        if client::is_reachable(client) {
            witness.reached();
            self.sends.up();
        } else {
            // The library's complaint is among the events that wait.
            self.producer.poll(SLOW_SLICE);
            self.sends
                .blocked(&witness.unreachable(&self.options.cluster)?);
            self.probe_at = Some(Instant::now() + PROBE_INTERVAL);
        }
        Ok(())
    }

    fn send_waiting(&mut self) -> Result<(), Down> {
        let now = Instant::now();
        self.is_testing &= !self.open.is_empty();
        while self.probe_at.is_none()
            && !self.is_testing
            && (self.open.is_empty() || self.suspects.is_empty())
        {
            let is_suspect = !self.suspects.is_empty();
            let queue = if is_suspect {
                &mut self.suspects
            } else {
                &mut self.waiting
            };
            let Some(parcel) = queue.pop_front() else {
                break;
            };
            let Some(partitions) = self
                .topics
                .get(self.producer.client(), &parcel.address, now)
            else {
                queue.push_front(parcel);
                self.probe_at = Some(now);
                break;
            };
            match self.produce(&parcel, partitions) {
                Ok(()) => {
                    self.open.insert(parcel);
                    self.is_testing = is_suspect;
                }
                Err(Some(outcome)) => self.sends.report(parcel.ticket, outcome),
                Err(None) => return Err(self.failure()),
            }
        }
        Ok(())
    }

    fn produce(&self, parcel: &Parcel, partitions: Partitions) -> Result<(), Option<Outcome>> {
        let Parcel {
            envelope, address, ..
        } = parcel;
        let count = partitions.map_err(|code| judge(address, code))?;
        let parts = mapping::encode(envelope);
        let unfit = |cause| {
            Outcome::Rejected(Reason::new(
                ReasonCode::TemplateError,
                format!("the sender's `key`: {cause}"),
            ))
        };
        let rendered =
            (self.options.key.as_ref()).map(|key| key.render(envelope, &self.options.limits));
        let rendered = rendered.transpose().map_err(unfit)?;
        let key = rendered.as_deref().or(parts.key.as_deref());
        // Without a key the library would scatter the records, and their order with them.
        let lane = (parcel.key.filter(|_| key.is_none()))
            .map(|hash| parts.source_partition.unwrap_or(hash));
        if parts.adapted > 0 {
            self.sends.count_adapted(parts.adapted);
        }
        let record = BaseRecord {
            topic: str::from_utf8(address).unwrap_or_default(),
            partition: lane.map(|lane| (lane % u64::from(count)) as i32),
            payload: parts.value,
            key,
            timestamp: parts.timestamp,
            headers: parts.headers,
            delivery_opaque: self.open.vacant_key(),
        };
        (self.producer.send(record)).map_err(|(error, _)| judge_error(address, &error))
    }

    /// Passes on the reports that have come. False if there were none.
    fn settle(&mut self) -> Result<bool, Down> {
        let arrived = std::mem::take(&mut *lock(&self.producer.context().arrived));
        let (mut outcomes, mut has_failed) = (Vec::with_capacity(arrived.len()), false);
        for (number, error) in &arrived {
            let parcel = self.open.remove(*number);
            match (error.as_ref()).map_or(Some(Outcome::Accepted), |error| {
                judge_error(&parcel.address, error)
            }) {
                Some(Outcome::Rejected(_)) if !self.is_testing => self.suspects.push_back(parcel),
                Some(outcome) => outcomes.push((parcel.ticket, outcome)),
                None => has_failed = true,
            }
        }
        self.sends.report_all(outcomes);
        match has_failed {
            true => Err(self.failure()),
            false => Ok(!arrived.is_empty()),
        }
    }

    fn failure(&self) -> Down {
        let reason = self
            .producer
            .client()
            .fatal_error()
            .map(|(_, reason)| reason);
        format!("the producer cannot go on: {}", reason.unwrap_or_default()).into()
    }
}
