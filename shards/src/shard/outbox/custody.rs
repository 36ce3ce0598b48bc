//! Which backlogs of a shared outbox are this shard's to deliver.
//!
//! A binding that an exclusive session feeds goes with that session's fence. Any other is claimed by each replica for
//! its own messages, and for those of replicas that have died.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use shardbridge_core::time::Moment;
use typed_index_collections::TiVec;

use crate::shard::mail::writer::{Task, Writer};
use crate::shard::pass::Pass;
use crate::store::outbox::Tenancy;
use crate::topology::fence::{Fence, Hold, UNFENCED};
use crate::topology::{BindingIndex, Topology};

/// How long a hand-over waits for the answers to open sends, and then for the database.
const PATIENCE: Duration = Duration::from_secs(1);

/// A fence, as this shard last saw it.
struct Watch {
    fence: Arc<Fence>,
    token: Option<u64>,
    /// Keeps the next owner waiting until this one has recorded what it has delivered.
    hold: Option<Hold>,
    /// Since when its sources have been closed for a hand-over.
    leaving_since: Option<Moment>,
}

#[derive(Clone, Copy, Default)]
struct Ward {
    /// That of its claim, and whether the database has granted it.
    token: Option<u64>,
    is_granted: bool,
    /// Whether the database holds something else than its drain believes.
    is_lost: bool,
    /// Whether a backlog of it has no holder.
    has_find: bool,
}

/// What is to be done about one binding.
#[derive(Clone, Copy, Default)]
pub(super) struct Course {
    /// Its drain must hand out nothing.
    pub is_suspended: bool,
    /// It must be given up: at once, or when its sends are answered if that is before this moment.
    pub ends_by: Option<Moment>,
    /// The fence under which it was claimed has ended, so another replica will send what this one has not.
    pub is_forsaken: bool,
    /// It must be claimed with this token, after it has been given up.
    pub claim: Option<u64>,
}

pub(super) struct Custody {
    tenancy: Arc<Tenancy>,
    watches: Vec<Watch>,
    wards: TiVec<BindingIndex, Ward>,
    /// Whether some binding's course may have changed.
    is_due: bool,
    finds_seen: u64,
    /// The bindings that the log has named as having a backlog and no route.
    orphans: HashSet<String>,
    /// Never while a patrol is under way, and on all shards but the first.
    patrol_at: Moment,
}

impl Custody {
    pub fn new(tenancy: Arc<Tenancy>, shard: usize) -> Self {
        let patrol_at = if shard == 0 {
            Moment::default()
        } else {
            Moment::NEVER
        };
        Self {
            tenancy,
            watches: Vec::new(),
            wards: TiVec::new(),
            is_due: true,
            finds_seen: 0,
            orphans: HashSet::new(),
            patrol_at,
        }
    }

    /// Follows the bindings and the fences of `topology`.
    pub fn adopt(&mut self, topology: &Topology) {
        self.wards.resize(topology.bindings.len(), Ward::default());
        let mut old = std::mem::take(&mut self.watches);
        let watches = topology.fences.iter().map(|fence| {
            let known = old
                .extract_if(.., |watch| Arc::ptr_eq(&watch.fence, fence))
                .next();
            known.unwrap_or_else(|| Watch {
                fence: fence.clone(),
                token: None,
                hold: None,
                leaving_since: None,
            })
        });
        (self.watches, self.is_due) = (watches.collect(), true);
    }

    /// Looks at the fences and at what the patrols have found. True if the courses must be gone through.
    pub fn look(&mut self, pass: Pass<'_>) -> bool {
        let now = pass.now.moment;
        for watch in &mut self.watches {
            let token = watch.fence.token(now);
            if token != watch.token {
                watch.hold = token.and_then(|_| watch.fence.hold(false, now));
                (watch.token, watch.leaving_since, self.is_due) = (token, None, true);
            }
            if token.is_some() {
                pass.wake_at(watch.fence.until());
                if watch.leaving_since.is_none()
                    && watch.fence.is_releasing()
                    && !watch.fence.has_sources()
                {
                    (watch.leaving_since, self.is_due) = (Some(now), true);
                }
            }
        }
        let finds = self.tenancy.finds();
        if std::mem::replace(&mut self.finds_seen, finds) != finds {
            let overview = self.tenancy.overview();
            let unheld = overview
                .holdings
                .iter()
                .filter(|holding| holding.instance_id.is_none());
            for holding in unheld {
                let slot = pass.topology.binding_slot(&holding.binding);
                if let Some(binding) = slot {
                    (self.wards[binding].has_find, self.is_due) = (true, true);
                }
                let is_orphan =
                    slot.is_none_or(|binding| pass.topology.bindings[binding].legs.is_empty());
                if is_orphan
                    && pass.orders.shard == 0
                    && self.orphans.insert(holding.binding.clone())
                {
                    tracing::warn!(
                        binding = ?holding.binding,
                        messages = holding.messages,
                        "the shared outbox keeps a backlog for a binding that no route here uses; restore the binding, or restart if it was a bridge's"
                    );
                }
            }
        }
        std::mem::take(&mut self.is_due)
    }

    /// Has the courses gone through again in the next turn.
    pub fn put_off(&mut self) {
        self.is_due = true;
    }

    pub fn course(&self, binding: BindingIndex, pass: Pass<'_>) -> Course {
        let (ward, topology) = (self.wards[binding], pass.topology);
        let watch = self.watch_of(binding, topology);
        let leaving_since = watch.and_then(|watch| watch.leaving_since);
        let entitlement = match watch {
            Some(watch) => watch.token.filter(|_| leaving_since.is_none()),
            None => (!topology.bindings[binding].legs.is_empty()).then_some(UNFENCED),
        };
        let is_outdated = ward.token.is_some() && ward.token != entitlement;
        let ends = is_outdated || ward.is_lost;
        let wants_claim = ends || ward.token.is_none() || ward.has_find;
        Course {
            is_suspended: ends || !ward.is_granted,
            ends_by: ends
                .then(|| leaving_since.map_or_else(Moment::default, |since| since + PATIENCE)),
            is_forsaken: is_outdated && watch.is_some() && ward.token != Some(UNFENCED),
            claim: entitlement
                .filter(|_| wants_claim && topology.is_home(binding, pass.orders.shard)),
        }
    }

    pub fn note_release(&mut self, binding: BindingIndex) {
        self.wards[binding] = Ward::default();
    }

    pub fn note_claim(&mut self, binding: BindingIndex, token: u64) {
        let ward = &mut self.wards[binding];
        (ward.token, ward.has_find) = (Some(token), false);
    }

    pub fn note_grant(&mut self, binding: BindingIndex) {
        (self.wards[binding].is_granted, self.is_due) = (true, true);
    }

    pub fn note_loss(&mut self, binding: BindingIndex) {
        (self.wards[binding].is_lost, self.is_due) = (true, true);
    }

    /// The database knows a later owner, whatever this replica's clock says.
    pub fn note_refusal(&mut self, binding: BindingIndex, topology: &Topology) {
        if let Some((watch, token)) = self
            .watch_of(binding, topology)
            .zip(self.wards[binding].token)
            && watch.fence.end(token)
        {
            tracing::warn!(sessions = ?watch.fence.sessions(), token, "the outbox knows a later owner, so this one stands down");
        }
        self.note_loss(binding);
    }

    pub fn is_claimed(&self, binding: BindingIndex) -> bool {
        self.wards[binding].token.is_some()
    }

    /// The bindings whose messages wait for the database to grant them.
    pub fn awaited(&self) -> impl Iterator<Item = BindingIndex> {
        let wards = self.wards.iter_enumerated();
        wards.filter_map(|(binding, ward)| {
            (ward.token.is_some() && !ward.is_granted).then_some(binding)
        })
    }

    /// Lets the next owners in, if all that was given up `is_recorded`, or that takes too long.
    pub fn drop_holds(&mut self, is_recorded: bool, pass: Pass<'_>) {
        for watch in self.watches.iter_mut().filter(|watch| watch.hold.is_some()) {
            match watch.leaving_since.map(|since| since + 2 * PATIENCE) {
                Some(end) if end <= pass.now.moment || (is_recorded && !self.is_due) => {
                    watch.hold = None
                }
                Some(end) => pass.wake_at(end),
                None => {}
            }
        }
    }

    /// Starts a patrol, if one is due.
    pub fn patrol(&mut self, writer: &mut dyn Writer, pass: Pass<'_>) {
        if self.patrol_at <= pass.now.moment && !pass.orders.is_closing() {
            writer.submit(Task::Patrol);
            self.patrol_at = Moment::NEVER;
        } else if !pass.orders.is_closing() {
            pass.wake_at(self.patrol_at);
        }
    }

    pub fn end_patrol(&mut self, now: Moment) {
        self.patrol_at = now + self.tenancy.patrol_interval();
    }

    /// Whether `binding` goes with a fence.
    pub fn is_fenced(&self, binding: BindingIndex, topology: &Topology) -> bool {
        self.watch_of(binding, topology).is_some()
    }

    fn watch_of(&self, binding: BindingIndex, topology: &Topology) -> Option<&Watch> {
        let leg = topology.leg(*topology.bindings[binding].legs.first()?);
        let fence = topology.routes[leg.route].fence.as_ref()?;
        self.watches
            .iter()
            .find(|watch| Arc::ptr_eq(&watch.fence, fence))
    }
}
