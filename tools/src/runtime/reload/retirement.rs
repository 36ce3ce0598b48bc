//! The end of deleted bridges, which first route what their sources already hold for them.
//!
//! A change is answered only when no new message can reach such a bridge: either its link has cut
//! the source off, or the bridge has ended. A thread ends the others once they have drained.

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, select};
use shardbridge_core::bridges::{Bridge, Kind};
use shardbridge_core::plan::Plan;
use shardbridge_core::ports::bridging::{Retirement, shared_id};
use shardbridge_shards::Snapshot;

use super::Reloader;
use crate::base::config_file::Origin;
use crate::base::lock;

/// How long an answer waits for a source to be cut off, or to drain if it cannot be.
const PATIENCE: Duration = Duration::from_secs(10);
const ANSWER_POLL: Duration = Duration::from_millis(10);
const WATCH_POLL: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// The silence that counts as drained where a broker does not tell: while an answer waits, and
/// while nothing does.
const QUIET_HURRIED: Duration = Duration::from_millis(500);
const QUIET: Duration = Duration::from_secs(3);

fn retiring(plan: &Plan) -> &[Bridge] {
    plan.bridges.as_ref().map_or(&[], |plan| &plan.retiring)
}

/// The link that reads one side's sources, as last seen.
struct Watch {
    kind: Kind,
    retirement: Retirement,
    received: u64,
    quiet_since: Instant,
}

impl Watch {
    /// One for each side that has retiring bridges.
    fn all(plan: &Plan) -> Vec<Self> {
        let has_any = |kind: &Kind| (retiring(plan).iter()).any(|b| b.source.kind() == *kind);
        let watch = |kind| Self {
            kind,
            retirement: Retirement::Open,
            received: 0,
            quiet_since: Instant::now(),
        };
        Kind::ALL.into_iter().filter(has_any).map(watch).collect()
    }

    fn update(&mut self, plan: &Plan, snapshot: &Snapshot) {
        let id = shared_id(self.kind);
        let planned = (plan.links.iter()).find(|link| link.receivers.iter().any(|r| r.id == id));
        let Some(planned) = planned else {
            // Its receivers have closed, and settled what they had taken.
            return self.retirement = Retirement::Over;
        };
        let mut links = snapshot.shards.iter().flat_map(|shard| &shard.links);
        let Some(link) = links.find(|link| link.name == planned.name) else {
            return;
        };
        let own: Vec<_> = (plan.routes.iter())
            .filter(|route| (planned.receivers.iter()).any(|r| *r.id == *route.receiver_id))
            .collect();
        let routes = snapshot.shards.iter().flat_map(|shard| &shard.routes);
        let received = routes
            .filter(|route| own.iter().any(|own| *own.id == *route.id))
            .map(|route| route.counts.received)
            .sum();
        self.retirement = link.retirement;
        let has_received = std::mem::replace(&mut self.received, received) != received;
        if has_received || link.down.is_some() || link.unacknowledged > 0 {
            self.quiet_since = Instant::now();
        }
    }

    fn is_drained(&self) -> bool {
        match self.retirement {
            Retirement::Open | Retirement::Draining => false,
            Retirement::Mingled => self.quiet_since.elapsed() >= QUIET_HURRIED,
            Retirement::Sealed => self.quiet_since.elapsed() >= QUIET,
            Retirement::Over => true,
        }
    }

    /// Whether waiting may yet bring the side to where a change can be answered.
    fn is_worth_waiting(&self) -> bool {
        matches!(self.retirement, Retirement::Open | Retirement::Mingled) && !self.is_drained()
    }
}

impl Reloader {
    /// Sees to it that no new message reaches a bridge that has been deleted since `before`.
    pub(super) fn cut_off(&self, origin: &Origin, before: &Plan) -> anyhow::Result<()> {
        let (plan, start) = (self.plan(), Instant::now());
        let mut watches = Watch::all(&plan);
        if watches.is_empty() {
            return Ok(());
        }
        _ = self.retirement_bell.0.try_send(());
        loop {
            let snapshot = self.engine.snapshot();
            (watches.iter_mut()).for_each(|watch| watch.update(&plan, &snapshot));
            if !watches.iter().any(Watch::is_worth_waiting)
                || start.elapsed() >= PATIENCE
                || self.engine.is_stopping()
            {
                break;
            }
            thread::sleep(ANSWER_POLL);
        }
        let earlier: HashSet<_> = (retiring(before).iter().map(|bridge| &bridge.source)).collect();
        let mut ending = Vec::new();
        for bridge in retiring(&plan) {
            let Some(watch) = (watches.iter()).find(|watch| watch.kind == bridge.source.kind())
            else {
                continue;
            };
            let is_exposed = match watch.retirement {
                // One that was cut off earlier stays so while its link reconnects.
                Retirement::Open => !earlier.contains(&bridge.source),
                other => other == Retirement::Mingled,
            };
            if is_exposed && !watch.is_drained() {
                tracing::warn!(
                    "the bridge {} ends before its source is known to be drained, as that could not be cut off; what no bridge takes goes to the dead-letter queue",
                    bridge.id()
                );
            }
            ending.extend((is_exposed || watch.is_drained()).then_some(bridge));
        }
        self.end_retirement(origin, &ending)
    }

    /// Lets go of these retiring bridges. No file is read.
    fn end_retirement(&self, origin: &Origin, ending: &[&Bridge]) -> anyhow::Result<()> {
        let running = self.plan();
        let Some(bridges) = running.bridges.as_ref().filter(|_| !ending.is_empty()) else {
            return Ok(());
        };
        let sources: HashSet<_> = ending.iter().map(|bridge| &bridge.source).collect();
        let bytes = bridges.file.to_bytes();
        let (plan, _) = self.compile(origin, None, &|_| Ok(bytes.clone()), |bridge| {
            !sources.contains(&bridge.source)
        })?;
        self.apply(plan, Vec::new())?;
        for bridge in ending {
            tracing::info!("the deleted bridge {} has ended", bridge.id());
        }
        Ok(())
    }

    /// Ends the retiring bridges of `plan` whose side has drained, if it is still in effect.
    fn end_drained(&self, plan: &Arc<Plan>, watches: &[Watch]) -> anyhow::Result<()> {
        let is_drained = |bridge: &&Bridge| {
            (watches.iter()).any(|watch| watch.kind == bridge.source.kind() && watch.is_drained())
        };
        let ending: Vec<_> = retiring(plan).iter().filter(is_drained).collect();
        match &*lock(&self.origin) {
            Some(origin) if Arc::ptr_eq(plan, &self.plan()) => self.end_retirement(origin, &ending),
            _ => Ok(()),
        }
    }
}

/// The thread that ends retiring bridges. It sleeps while there are none, and stops when dropped.
pub(crate) struct Retirer {
    running: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Retirer {
    pub fn spawn(reloader: Arc<Reloader>) -> std::io::Result<Self> {
        let (alive, dropped) = crossbeam_channel::bounded::<()>(0);
        let work = move || {
            let (mut plan, mut watches, mut pause) = (Default::default(), Vec::new(), WATCH_POLL);
            loop {
                let timer = match watches.is_empty() {
                    true => crossbeam_channel::never(),
                    false => crossbeam_channel::after(pause),
                };
                select! {
                    recv(dropped) -> _ => return,
                    recv(reloader.retirement_bell.1) -> _ => {}
                    recv(timer) -> _ => {}
                }
                let current = reloader.plan();
                if !Weak::ptr_eq(&plan, &Arc::downgrade(&current)) {
                    (plan, watches) = (Arc::downgrade(&current), Watch::all(&current));
                }
                let snapshot = reloader.engine.snapshot();
                (watches.iter_mut()).for_each(|watch| watch.update(&current, &snapshot));
                pause = WATCH_POLL;
                if let Err(error) = reloader.end_drained(&current, &watches) {
                    tracing::warn!("a deleted bridge has drained, but cannot end yet: {error:#}");
                    pause = RETRY_AFTER;
                }
            }
        };
        let thread = thread::Builder::new().name("retirer".into()).spawn(work)?;
        Ok(Self {
            running: Some((alive, thread)),
        })
    }
}

impl Drop for Retirer {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.running.take() {
            drop(alive);
            _ = thread.join();
        }
    }
}
