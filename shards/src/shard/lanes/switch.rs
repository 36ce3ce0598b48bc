//! `auto`: when a binding's messages take the outbox, and when they go straight to the target again.

use std::time::Duration;

use shardbridge_core::time::Moment;

use crate::topology::Spill;

/// The longest that a message keeps a source waiting which cannot wait.
pub(in crate::shard) const PATIENCE_MAX: Duration = Duration::from_millis(500);
/// A binding is stuck once deliveries have waited this long with none accepted.
const STUCK: Duration = Duration::from_secs(2);
/// A target keeps up while neither it nor its backlog lags by more than this.
const LAG_MAX: Duration = Duration::from_millis(250);
/// How long it must keep up before the return. That doubles with each return that does not last.
const DWELL_MIN: Duration = Duration::from_secs(1);
const DWELL_MAX: Duration = Duration::from_secs(64);
/// How long a queue's refused messages are held if they have used up a delivery before.
const WORN_WAIT: Duration = Duration::from_millis(100);
/// How long they are held if nothing is left to compare them with: a few, which may well be poison, and many.
const LONE_WAIT: Duration = Duration::from_secs(1);
const LONE_MAX: usize = 4;
const CROWD_WAIT: Duration = Duration::from_secs(60);

/// How a binding fares in one turn.
pub(super) struct Signs {
    /// How long its oldest delivery that is not set aside has waited.
    pub wait: Duration,
    /// How long it has had deliveries with none accepted.
    pub silence: Duration,
    /// Its deliveries that are not set aside, those that are, and those of either that keep a source waiting.
    pub active: usize,
    pub aside: usize,
    pub holding: usize,
    /// Whether all of its routes are paused.
    pub is_resting: bool,
    /// Whether its outbox has handed out all that is committed.
    pub is_caught_up: bool,
    /// The least patience among its sources that cannot wait.
    pub patience: Option<Duration>,
    /// Whether a queue that feeds it has another binding that takes messages.
    pub blocks_others: bool,
    /// Whether a queue that feeds it has delivered the same messages before.
    pub is_worn: bool,
}

impl Signs {
    pub fn is_stuck(&self) -> bool {
        self.active > 0 && self.wait.min(self.silence) >= STUCK
    }
}

#[derive(Default)]
pub(super) struct Switch {
    /// New deliveries go to the outbox if they spill at least as readily as this.
    diverted: Option<Spill>,
    /// Whether a reload may have left deliveries of a removed route here.
    pub has_leftovers: bool,
    /// Never while the outbox has caught up.
    behind_since: Moment,
    /// Never while the target lags.
    keeps_up_since: Moment,
    returned_at: Option<Moment>,
    dwell: Duration,
}

/// Finds the waits that are over, and when the next will be.
struct Clock {
    now: Moment,
    due: Moment,
}

impl Clock {
    fn is_over(&mut self, waited: Duration, limit: Duration) -> bool {
        if waited < limit {
            self.due = self.due.min(self.now + (limit - waited));
        }
        waited >= limit
    }
}

impl Switch {
    #[inline]
    pub fn diverts(&self, spill: Spill) -> bool {
        Some(spill) <= self.diverted
    }

    pub fn is_diverted(&self) -> bool {
        self.diverted.is_some()
    }

    /// Sends what spills as readily as `spill` through the outbox from now on. The caller must store what is held.
    pub fn divert(&mut self, spill: Spill, now: Moment) {
        if self.diverted.replace(spill).is_none() {
            let has_flapped = self.returned_at.is_some_and(|then| now - then < DWELL_MAX);
            self.dwell = if has_flapped {
                (self.dwell * 2).min(DWELL_MAX)
            } else {
                DWELL_MIN
            };
        }
        (self.keeps_up_since, self.behind_since) = (Moment::NEVER, Moment::NEVER);
    }

    /// Returns which of the held deliveries must be stored now, and when to look again.
    pub fn review(&mut self, signs: &Signs, now: Moment) -> (Option<Spill>, Moment) {
        let mut clock = Clock {
            now,
            due: Moment::NEVER,
        };
        let stall = signs.wait.min(signs.silence);
        if signs.active > 0 {
            clock.is_over(stall, STUCK);
        }
        if !signs.blocks_others && !signs.is_resting && self.diverted == Some(Spill::WhenBlocking) {
            self.diverted = Some(Spill::WhenLate);
        }
        self.consider_return(signs, &mut clock);
        let spill = (signs.holding > 0)
            .then(|| self.consider_spill(signs, &mut clock))
            .flatten();
        (spill, clock.due)
    }

    fn consider_spill(&mut self, signs: &Signs, clock: &mut Clock) -> Option<Spill> {
        let (has_active, stall) = (signs.active > 0, signs.wait.min(signs.silence));
        // The others must have had the time to be found stuck as well.
        let is_blocking = signs.blocks_others
            && (signs.is_resting || (has_active && clock.is_over(stall, STUCK + PATIENCE_MAX)));
        let is_late = signs
            .patience
            .is_some_and(|patience| has_active && clock.is_over(signs.wait, patience));
        let wanted = [
            (is_blocking, Spill::WhenBlocking),
            (is_late, Spill::WhenLate),
        ];
        if let Some((_, spill)) = wanted
            .into_iter()
            .find(|&(is_due, spill)| is_due && !self.diverts(spill))
        {
            self.divert(spill, clock.now);
            return Some(spill);
        }
        let queue_wait = match signs.aside {
            0 => signs.is_worn.then_some(STUCK),
            _ if signs.is_worn => Some(WORN_WAIT),
            _ if has_active => None,
            1..=LONE_MAX => Some(LONE_WAIT),
            _ => Some(CROWD_WAIT),
        };
        if queue_wait.is_some_and(|limit| clock.is_over(signs.silence, limit)) {
            return Some(Spill::WhenBlocking);
        }
        let is_left_behind =
            self.has_leftovers && clock.is_over(signs.wait.max(signs.silence), PATIENCE_MAX);
        self.has_leftovers &= !is_left_behind;
        is_left_behind.then_some(Spill::WhenLeftBehind)
    }

    fn consider_return(&mut self, signs: &Signs, clock: &mut Clock) {
        if self.diverted.is_none() {
            return;
        }
        let now = clock.now;
        let has_lagged = now - self.behind_since >= LAG_MAX;
        self.behind_since = if signs.is_caught_up {
            Moment::NEVER
        } else {
            self.behind_since.min(now)
        };
        let lag_max = signs
            .patience
            .map_or(LAG_MAX, |patience| patience.min(LAG_MAX));
        if signs.is_resting || has_lagged || signs.wait >= lag_max {
            self.keeps_up_since = Moment::NEVER;
            // No event would bring another look at a lane that has just caught up.
            if has_lagged && signs.is_caught_up {
                clock.due = now;
            }
            return;
        }
        self.keeps_up_since = self.keeps_up_since.min(now);
        if clock.is_over(now - self.keeps_up_since, self.dwell) {
            (self.diverted, self.returned_at) = (None, Some(now));
        }
    }
}
