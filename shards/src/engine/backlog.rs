//! Which bindings have a backlog on disk. Finding out never waits for a shard.
//!
//! A `shared_outbox` route has messages in its outbox whenever it has traffic. Those count as a
//! backlog only while they outlast the time from one survey to the next.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;
use shardbridge_core::routing::DeliveryMode;
use shardbridge_core::time::Moment;

use super::{EngineHandle, lock};
use crate::observe::metrics::{Detail, ShardSnapshot};
use crate::topology::fence::Fence;

const SURVEY_INTERVAL: Duration = Duration::from_millis(500);

/// What waits in a replica's outboxes.
#[derive(Clone, Default)]
pub struct Backlog {
    /// The bindings that have a backlog, each with its messages.
    pub bindings: Vec<(String, u64)>,
    /// The fences of the routes that feed them.
    pub fences: Vec<Arc<Fence>>,
}

/// One binding at one survey.
#[derive(Clone, Copy)]
struct Reading {
    waiting: u64,
    delivered: u64,
}

type Readings = HashMap<String, Reading>;

/// Reads the [`Backlog`] of an engine. Ask it several times a second.
pub(crate) struct BacklogGauge {
    engine: EngineHandle,
    /// The survey under way, whose readings lack their deliveries.
    survey: Option<(Readings, Vec<Receiver<ShardSnapshot>>)>,
    survey_at: Moment,
    last: Readings,
    lagging: HashSet<String>,
}

impl BacklogGauge {
    pub fn new(engine: EngineHandle) -> Self {
        let inherited = engine.outbox_usage().into_iter();
        Self {
            lagging: inherited.map(|usage| usage.binding).collect(),
            engine,
            survey: None,
            survey_at: Moment::default(),
            last: Readings::new(),
        }
    }

    pub fn read(&mut self, now: Moment) -> Backlog {
        let usage = self.engine.outbox_usage().into_iter();
        let mut bindings: Vec<_> = usage.map(|usage| (usage.binding, usage.messages)).collect();
        // What is in a shared outbox is never stranded, and moves with its sessions.
        if bindings.is_empty() || self.engine.tenancy.is_some() {
            (self.survey, self.last, self.lagging) = Default::default();
            return Backlog::default();
        }
        let topology = lock(&self.engine.current).topology.clone();
        let routes = || topology.routes.iter().filter(|placed| placed.is_live);
        let storing: HashSet<_> = routes()
            .filter(|placed| placed.route.delivery_mode == DeliveryMode::SharedOutbox)
            .flat_map(|placed| placed.route.bindings.iter().map(|binding| &binding.id))
            .collect();
        // What is there at a stop stays there.
        if !self.engine.is_stopping() && bindings.iter().any(|(id, _)| storing.contains(id)) {
            self.follow(&bindings, now);
            bindings.retain(|(id, _)| !storing.contains(id) || self.lagging.contains(id));
        }

        let behind: HashSet<_> = bindings.iter().map(|(id, _)| id).collect();
        let fences = routes()
            .filter(|placed| (placed.route.bindings.iter()).any(|it| behind.contains(&it.id)))
            .filter_map(|placed| placed.fence.clone())
            .collect();
        Backlog { bindings, fences }
    }

    /// Begins a survey if one is due, and takes in one that every shard has answered.
    fn follow(&mut self, bindings: &[(String, u64)], now: Moment) {
        if self.survey.is_none() && now >= self.survey_at {
            let delivered = 0;
            let readings = (bindings.iter().cloned())
                .map(|(id, waiting)| (id, Reading { waiting, delivered }));
            self.survey = Some((readings.collect(), self.engine.ask_shards(Detail::Counts)));
            self.survey_at = now + SURVEY_INTERVAL;
        }
        let Some((mut readings, answers)) =
            (self.survey).take_if(|(_, answers)| answers.iter().all(Receiver::is_full))
        else {
            return;
        };
        let shards = answers.iter().flat_map(Receiver::try_recv);
        for target in shards.flat_map(|shard| shard.targets) {
            if let Some(reading) = readings.get_mut(&target.binding) {
                reading.delivered += target.delivered;
            }
        }
        let lags = |(id, reading): &(&String, &Reading)| match self.last.get(*id) {
            Some(last) => reading.delivered < last.delivered + last.waiting,
            None => self.lagging.contains(*id),
        };
        let lagging = readings.iter().filter(lags).map(|(id, _)| id.clone());
        self.lagging = lagging.collect();
        self.last = readings;
    }
}
