//! The time from a swap until its links are up. The next change need not wait for it.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use shardbridge_core::plan::Plan;
use shardbridge_shards::{EngineHandle, LinkChange};
#[cfg(feature = "http")]
use shardbridge_transports::http::SocketHold;

use super::Reloaded;

/// How long an answer waits for the links that have changed to connect.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(5);

/// Call [`begin`](Self::begin) before the swap, and [`wait`](Self::wait) after it.
pub(super) struct Settling {
    plan: Arc<Plan>,
    remarks: Vec<String>,
    pub changes: Vec<(String, LinkChange)>,
    /// Why new exclusive sessions got no token.
    pub ungranted: Option<String>,
    #[cfg(feature = "http")]
    _socket: Option<SocketHold>,
}

impl Settling {
    pub fn begin(plan: Arc<Plan>, remarks: Vec<String>) -> Self {
        Self {
            #[cfg(feature = "http")]
            _socket: SocketHold::on(plan.settings.http.listen_addr),
            plan,
            remarks,
            changes: Vec::new(),
            ungranted: None,
        }
    }

    pub fn wait(self, engine: &EngineHandle, is_impatient: &dyn Fn() -> bool) -> Reloaded {
        let start = Instant::now();
        let mut down = self.down(engine);
        while !down.is_empty()
            && start.elapsed() < PATIENCE
            && !(engine.is_stopping() || is_impatient())
        {
            std::thread::sleep(POLL);
            down = self.down(engine);
        }
        down.extend(self.ungranted.iter().map(|cause| {
            format!("new exclusive sessions: {cause}; reload again once that is put right")
        }));
        let named = |wanted| {
            (self.changes.iter())
                .filter(|(_, change)| *change == wanted)
                .map(|(name, _)| name.clone())
                .collect()
        };
        Reloaded {
            added: named(LinkChange::Added),
            adjusted: named(LinkChange::Adjusted),
            reconnected: named(LinkChange::Replaced),
            removed: named(LinkChange::Removed),
            down: down.into_iter().collect(),
            remarks: self.remarks,
        }
    }

    /// The changed links that should be up and are not, each with the cause.
    fn down(&self, engine: &EngineHandle) -> BTreeSet<String> {
        let changed: HashSet<_> = self.changes.iter().map(|(name, _)| name).collect();
        if changed.is_empty() {
            return BTreeSet::new();
        }
        let due = self.due_to_open(engine);
        let snapshot = engine.snapshot();
        (snapshot.shards.iter().flat_map(|shard| &shard.links))
            .filter(|link| changed.contains(&link.name) && !link.awaits_client)
            .filter(|link| !link.is_standing_by || due.contains(&link.name))
            .filter_map(|link| Some(format!("{}: {}", link.name, link.down.as_ref()?)))
            .collect()
    }

    /// The links of the exclusive sessions that this replica has, or may be about to get.
    fn due_to_open(&self, engine: &EngineHandle) -> HashSet<&String> {
        let fences = engine.fences();
        let sessions: HashSet<_> = (fences.iter())
            .filter(|fence| match fence.is_decided() {
                true => fence.token(engine.now()).is_some(),
                false => self.ungranted.is_none(),
            })
            .flat_map(|fence| fence.sessions())
            .collect();
        (self.plan.links.iter())
            .filter(|link| {
                (link.exclusive_session.as_ref()).is_some_and(|id| sessions.contains(id))
            })
            .map(|link| &link.name)
            .collect()
    }
}
