//! Fences: the right of this replica to consume some exclusive sessions, until a moment.
//!
//! The coordinator writes a fence, and the shards read it before each acknowledgement, commit and
//! send. A token that has been seen to lapse never comes back, so whatever was received under it
//! after a message that was given up is given up too, and order holds.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::task::Waker;

use shardbridge_core::time::Moment;

/// The token of what no fence guards.
pub(crate) const UNFENCED: u64 = 0;

/// Exclusive sessions that move together, and whether this replica has them.
///
/// Call [`grant`](Self::grant), then [`extend`](Self::extend) in good time. To hand over, call
/// [`release`](Self::release), go on extending until [`is_vacated`](Self::is_vacated), and
/// [`revoke`](Self::revoke).
pub struct Fence {
    sessions: Vec<String>,
    token: AtomicU64,
    until_ns: AtomicU64,
    is_decided: AtomicBool,
    is_releasing: AtomicBool,
    /// The links that are open under a token, and those of them that still owe acknowledgements.
    links: AtomicUsize,
    sources: AtomicUsize,
    shards: Arc<[Waker]>,
}

impl Fence {
    /// A fence that is undecided.
    pub(crate) fn new(sessions: Vec<String>, shards: Arc<[Waker]>) -> Self {
        Self {
            sessions,
            token: UNFENCED.into(),
            until_ns: 0.into(),
            is_decided: false.into(),
            is_releasing: false.into(),
            links: 0.into(),
            sources: 0.into(),
            shards,
        }
    }

    /// The ids of its sessions, sorted.
    pub fn sessions(&self) -> &[String] {
        &self.sessions
    }

    /// Makes this replica the owner until `until`. `token` must exceed all earlier ones, and 0.
    pub fn grant(&self, token: u64, until: Moment) {
        self.token.store(UNFENCED, SeqCst);
        self.until_ns.store(until.as_nanos(), SeqCst);
        self.is_releasing.store(false, SeqCst);
        self.token.store(token, SeqCst);
        self.decide();
    }

    /// Moves the end of the grant. False if it has lapsed by `now`, which is final.
    pub fn extend(&self, until: Moment, now: Moment) -> bool {
        let is_owned = self.token(now).is_some();
        if is_owned {
            self.until_ns.store(until.as_nanos(), SeqCst);
        }
        is_owned
    }

    /// Has the shards settle what they have received, and close the sessions.
    pub fn release(&self) {
        self.is_releasing.store(true, SeqCst);
        self.wake_shards();
    }

    /// Whether every connection of the sessions is closed. Meaningful after a release or a revoke.
    pub fn is_vacated(&self) -> bool {
        self.links.load(SeqCst) == 0
    }

    /// Ends the grant at once, if there is one: this replica stands by.
    pub fn revoke(&self) {
        self.token.store(UNFENCED, SeqCst);
        self.decide();
    }

    /// Ends the grant of `token`. False if that has ended before.
    pub(crate) fn end(&self, token: u64) -> bool {
        let was_granted = token != UNFENCED
            && (self.token.compare_exchange(token, UNFENCED, SeqCst, SeqCst)).is_ok();
        if was_granted {
            self.wake_shards();
        }
        was_granted
    }

    /// The token, if this replica is the owner at `now`.
    pub fn token(&self, now: Moment) -> Option<u64> {
        Some(self.token.load(SeqCst)).filter(|&token| token != UNFENCED && self.allows(token, now))
    }

    /// Whether what was received under `token` may still be acknowledged, committed or sent.
    #[inline]
    pub(crate) fn allows(&self, token: u64, now: Moment) -> bool {
        if now >= self.until() {
            self.end(token);
        }
        self.token.load(SeqCst) == token
    }

    #[inline]
    pub(crate) fn until(&self) -> Moment {
        Moment::from_nanos(self.until_ns.load(SeqCst))
    }

    /// Whether the coordinator has had its first say.
    pub fn is_decided(&self) -> bool {
        self.is_decided.load(SeqCst)
    }

    pub(crate) fn is_releasing(&self) -> bool {
        self.is_releasing.load(SeqCst)
    }

    /// Whether a link that receives under it may still have messages to send.
    pub(crate) fn has_sources(&self) -> bool {
        self.sources.load(SeqCst) > 0
    }

    /// The right to open a link as the owner.
    pub(crate) fn hold(self: &Arc<Self>, receives: bool, now: Moment) -> Option<Hold> {
        // Counted before the look, so that no link opens once the fence has seemed vacated.
        self.links.fetch_add(1, SeqCst);
        self.sources.fetch_add(receives.into(), SeqCst);
        let mut hold = Hold {
            fence: self.clone(),
            token: UNFENCED,
            is_source: receives,
        };
        hold.token = self.token(now).filter(|_| !self.is_releasing())?;
        Some(hold)
    }

    fn decide(&self) {
        self.is_decided.store(true, SeqCst);
        self.wake_shards();
    }

    fn wake_shards(&self) {
        self.shards.iter().for_each(Waker::wake_by_ref);
    }
}

/// An open link's share in a fence.
pub(crate) struct Hold {
    pub fence: Arc<Fence>,
    pub token: u64,
    is_source: bool,
}

impl Hold {
    #[inline]
    pub fn is_valid(&self, now: Moment) -> bool {
        self.fence.allows(self.token, now)
    }

    /// Says that the link will bring no more messages.
    pub fn end_source(&mut self) {
        if std::mem::take(&mut self.is_source) {
            self.fence.sources.fetch_sub(1, SeqCst);
            self.fence.wake_shards();
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.end_source();
        self.fence.links.fetch_sub(1, SeqCst);
    }
}
