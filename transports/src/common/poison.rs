//! Finding out which message a peer hangs up over. Whether that message is to blame is for the engine to say.
//!
//! The messages that were in flight through two losses in a row are sent one at a time. One that is
//! alone in flight through a third is the culprit, and goes alone from then on.

use std::collections::BTreeSet;
use std::time::Duration;

/// What a loss adds to the suspicion, and what it takes to send the suspects alone.
const LOSS_WEIGHT: u8 = 3;
const SUSPICION_MIN: u8 = 2 * LOSS_WEIGHT;
/// Less than a loss, so that a message which crashes the peer is still found in the end.
const EXCUSE_WEIGHT: u8 = 2;
/// A link is not told when a culprit has been dead-lettered.
const CULPRITS_MAX: usize = 256;

const PROMPT_WAIT: Duration = Duration::from_millis(10);
/// Enough to find two culprits in a row, and for their first retries.
const PROMPT_REDIALS_MAX: u64 = 8;

/// What the peer said as it hung up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clue {
    /// Nothing that tells a bad message from a fault of its own or of the network.
    Silence,
    /// An error that a message can cause.
    Complaint,
}

/// The suspects of one connection, channel or link, by their serials.
#[derive(Default)]
pub struct PoisonHunt {
    /// What was in flight at the last loss, and has not been answered since.
    suspects: BTreeSet<u64>,
    suspicion: u8,
    may_excuse: bool,
    /// Whether the last loss had a culprit.
    is_solved: bool,
    culprits: BTreeSet<u64>,
    /// Whether the last message to be admitted must stay alone.
    is_lone_in_flight: bool,
    /// Whether one that must go alone is waiting for those in flight to end.
    awaits_quiet: bool,
}

impl PoisonHunt {
    /// Whether this message may be sent now. `is_quiet` says that no other is in flight.
    #[inline]
    pub fn admits(&mut self, serial: u64, is_quiet: bool) -> bool {
        if self.is_idle() {
            return true;
        }
        let goes_alone = self.goes_alone(serial);
        if !is_quiet {
            self.awaits_quiet |= goes_alone;
            return !self.awaits_quiet && !self.is_lone_in_flight;
        }
        if self.awaits_quiet && !goes_alone {
            return false;
        }
        (self.awaits_quiet, self.is_lone_in_flight) = (false, goes_alone);
        true
    }

    /// Whether others are held back for a message that must go alone.
    pub fn awaits_quiet(&self) -> bool {
        self.awaits_quiet
    }

    /// That message was not offered again although nothing is in flight, so the others may go.
    pub fn stop_waiting(&mut self) {
        self.awaits_quiet = false;
    }

    /// The peer answered this message.
    #[inline]
    pub fn answered(&mut self, serial: u64) {
        if self.is_idle() {
            return;
        }
        self.culprits.remove(&serial);
        // One more goes alone after a culprit, lest each of a run of them cost a whole window.
        if self.suspects.remove(&serial) && self.is_solved {
            self.suspects.clear();
            self.awaits_quiet = false;
        }
        if self.is_idle() {
            (self.awaits_quiet, self.is_lone_in_flight) = (false, false);
        }
    }

    /// The peer hung up with these in flight. Returns whether there is just one, and it is the culprit.
    pub fn convicts(&mut self, serials: &[u64], clue: Clue) -> bool {
        self.awaits_quiet = false;
        match *serials {
            [] => return false,
            [only] if self.goes_alone(only) => {
                if self.culprits.len() == CULPRITS_MAX {
                    self.culprits.pop_first();
                }
                self.culprits.insert(only);
                self.suspects.remove(&only);
                (self.is_solved, self.may_excuse) = (true, false);
                return true;
            }
            _ => {}
        }
        let is_repeat = serials.iter().any(|serial| self.suspects.contains(serial));
        self.suspicion = match clue {
            Clue::Complaint => SUSPICION_MIN.max(self.suspicion_after_loss(is_repeat)),
            Clue::Silence => self.suspicion_after_loss(is_repeat),
        };
        self.suspects = serials.iter().copied().collect();
        (self.is_solved, self.may_excuse) = (false, true);
        false
    }

    /// The peer could not be reached after the last loss, which was then most likely a restart.
    pub fn excuse(&mut self) {
        if std::mem::take(&mut self.may_excuse) {
            self.suspicion = self.suspicion.saturating_sub(EXCUSE_WEIGHT);
        }
    }

    fn suspicion_after_loss(&self, is_repeat: bool) -> u8 {
        LOSS_WEIGHT.saturating_add(if is_repeat { self.suspicion } else { 0 })
    }

    fn goes_alone(&self, serial: u64) -> bool {
        self.culprits.contains(&serial)
            || (self.suspicion >= SUSPICION_MIN && self.suspects.contains(&serial))
    }

    #[inline]
    fn is_idle(&self) -> bool {
        self.suspects.is_empty() && self.culprits.is_empty()
    }
}

/// Spares a hunt the backoff, which good messages would sit out too. A peer that hangs up on
/// everything soon uses these up.
#[derive(Default)]
pub struct PromptRedials {
    spent: u64,
}

impl PromptRedials {
    /// The wait after a connection of this `life`, unless the backoff applies. Each second earns one.
    pub fn take(&mut self, life: Duration) -> Option<Duration> {
        self.spent = self.spent.saturating_sub(life.as_secs());
        (self.spent < PROMPT_REDIALS_MAX).then(|| {
            self.spent += 1;
            PROMPT_WAIT
        })
    }

    /// The peer has taken a message.
    pub fn refill(&mut self) {
        self.spent = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_culprit_is_found_at_the_third_loss_and_then_goes_alone_at_once() {
        let mut hunt = PoisonHunt::default();
        assert!(!hunt.convicts(&[1, 2, 3, 4], Clue::Silence));
        assert!(hunt.admits(1, true) && hunt.admits(2, false));
        assert!(!hunt.convicts(&[1, 2, 3, 4], Clue::Silence));
        assert!(hunt.admits(1, true) && !hunt.admits(2, false));
        assert!(hunt.convicts(&[1], Clue::Silence));
        assert!(hunt.admits(2, true) && !hunt.admits(3, false));
        hunt.answered(2);
        assert!(hunt.admits(3, true) && hunt.admits(4, false));

        assert!(!hunt.admits(1, false) && !hunt.admits(5, false) && !hunt.admits(5, true));
        assert!(hunt.admits(1, true) && !hunt.admits(5, false));
        assert!(hunt.convicts(&[1], Clue::Silence));
    }

    #[test]
    fn restarts_convict_nothing_unless_the_same_message_keeps_causing_them() {
        let mut hunt = PoisonHunt::default();
        let conviction = (1..20).find(|_| {
            let is_convicted = hunt.convicts(&[7], Clue::Silence);
            hunt.excuse();
            hunt.excuse();
            is_convicted
        });
        assert_eq!(conviction, Some(7));
    }
}
