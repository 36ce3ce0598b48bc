//! What has been reported of a link: to the other shards, and to whoever waits for the engine.

use shardbridge_core::ports::LinkState;
use shardbridge_core::time::Moment;

use crate::shard::mail::control::{Event, Milestones};

#[derive(Default)]
pub(in crate::shard) struct Health {
    is_ready: bool,
    has_ended: bool,
    is_broken: bool,
    is_usable: bool,
    unusable_since: Option<Moment>,
    /// Whether it has been up since it was opened, and whether it has gone down after that.
    has_been_up: bool,
    has_failed: bool,
}

impl Health {
    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    pub fn unusable_since(&self) -> Option<Moment> {
        self.unusable_since
    }

    /// Notes whether the link can send. True if that has changed.
    pub(super) fn note_use(&mut self, is_open: bool, is_usable: bool, now: Moment) -> bool {
        let has_changed = is_usable != std::mem::replace(&mut self.is_usable, is_usable);
        if has_changed {
            self.has_failed = !is_usable && self.has_been_up;
        }
        self.unusable_since = (!is_usable).then(|| self.unusable_since.unwrap_or(now));
        self.has_been_up = is_open && (self.has_been_up || is_usable);
        has_changed
    }

    pub(super) fn report_break(
        &mut self,
        name: &str,
        state: LinkState<'_>,
        milestones: &Milestones,
    ) {
        if let LinkState::Broken(cause) = state
            && !std::mem::replace(&mut self.is_broken, true)
        {
            milestones.announce(Event::Failed(format!("{name}: {cause}")));
        }
    }

    /// Reports each milestone of a source once.
    pub(super) fn report_source(
        &mut self,
        is_ready: bool,
        has_ended: bool,
        milestones: &Milestones,
    ) {
        if is_ready && !std::mem::replace(&mut self.is_ready, true) {
            milestones.source_ready();
        }
        if has_ended && !std::mem::replace(&mut self.has_ended, true) {
            milestones.source_ended();
        }
    }

    /// Notes that a reload has made the link a source, or has ended that.
    pub(super) fn change_role(&mut self, was_source: bool, milestones: &Milestones) {
        if !was_source {
            milestones.source_added();
        } else if !self.has_ended {
            milestones.source_removed();
        }
        if was_source && !self.is_ready {
            milestones.source_ready();
        }
        // Readiness is about the sources that the router started with.
        (self.is_ready, self.has_ended, self.is_broken) = (true, false, false);
    }
}
