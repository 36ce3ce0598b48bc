//! Finding the best dialect of MQTT that a broker speaks.

use super::codec::Dialect;

/// How often the best dialect is tried again before a guess is confirmed. A balancer with dead brokers behind it hangs
/// up on every second or third connection.
const INSISTENCE: u8 = 4;

/// How a broker turned a CONNECT down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rebuff {
    /// It named the protocol version.
    Version,
    /// It refused for another cause.
    Refusal,
    /// It hung up, as some do over the version, and as a proxy does whose broker is away.
    HangUp,
}

/// The search at one broker, down a ladder of dialects.
#[derive(Clone)]
pub struct Negotiator {
    ladder: Vec<Dialect>,
    rung: usize,
    /// Whether this round has left a rung without being told to.
    has_guessed: bool,
    /// The rung at which the last such round was let in.
    reached_by_guess: Option<usize>,
    /// The further tries that the best dialect still gets in this round.
    insistence: u8,
    is_settled: bool,
}

impl Negotiator {
    /// `ladder` has at least one dialect, and the best first.
    pub fn new(ladder: Vec<Dialect>) -> Self {
        Self {
            ladder,
            rung: 0,
            has_guessed: false,
            reached_by_guess: None,
            insistence: 0,
            is_settled: false,
        }
    }

    pub fn ladder(&self) -> &[Dialect] {
        &self.ladder
    }

    pub fn dialect(&self) -> Dialect {
        self.ladder[self.rung]
    }

    /// Whether MQTT 5 was wanted, and refused.
    pub fn has_fallen_back(&self) -> bool {
        self.rung > 0 && self.ladder[0] == Dialect::V5
    }

    /// Notes a failed attempt. Returns whether the next is to follow at once.
    pub fn failed(&mut self, rebuff: Option<Rebuff>) -> bool {
        let steps_down = match rebuff {
            Some(Rebuff::Version) => true,
            _ if self.is_settled => return false,
            Some(Rebuff::HangUp) if self.insistence > 0 => {
                self.insistence -= 1;
                return true;
            }
            Some(Rebuff::HangUp) => true,
            Some(Rebuff::Refusal) => self.dialect() == Dialect::Bridge,
            None => false,
        };
        (self.is_settled, self.insistence) = (false, 0);
        if steps_down && self.rung + 1 < self.ladder.len() {
            self.rung += 1;
            self.has_guessed |= rebuff != Some(Rebuff::Version);
            return true;
        }
        (self.rung, self.has_guessed, self.reached_by_guess) = (0, false, None);
        false
    }

    /// Notes a CONNACK. Returns whether to stay: an outage may have ended halfway down the ladder, so a rung that
    /// was guessed has to be reached twice.
    pub fn accepted(&mut self) -> bool {
        let is_guess = std::mem::take(&mut self.has_guessed);
        self.is_settled = !is_guess || self.reached_by_guess.replace(self.rung) == Some(self.rung);
        if !self.is_settled {
            (self.rung, self.insistence) = (0, INSISTENCE);
        }
        self.is_settled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn negotiator() -> Negotiator {
        Negotiator::new(vec![Dialect::V5, Dialect::Bridge, Dialect::V311])
    }

    #[test]
    fn a_broker_that_names_the_version_is_believed_at_once() {
        let mut search = negotiator();
        assert!(search.failed(Some(Rebuff::Version)) && search.failed(Some(Rebuff::Version)));
        assert!(search.accepted() && search.has_fallen_back());
        assert_eq!(search.dialect(), Dialect::V311);
    }

    #[test]
    fn an_outage_that_ends_halfway_down_costs_no_version() {
        let mut search = negotiator();
        assert!(search.failed(Some(Rebuff::HangUp)));
        assert!(!search.accepted() && search.accepted());
        assert!(!search.failed(Some(Rebuff::HangUp)));
        assert_eq!(search.dialect(), Dialect::V5);
    }

    #[test]
    fn a_balancer_with_dead_brokers_behind_it_costs_no_version() {
        for brokers in 2..=5 {
            let mut search = negotiator();
            let mut lets_in = |connection: usize| {
                if !connection.is_multiple_of(brokers) {
                    search.failed(Some(Rebuff::HangUp));
                    return false;
                }
                search.accepted()
            };
            assert!((1..100).any(&mut lets_in));
            assert_eq!(search.dialect(), Dialect::V5, "{brokers} brokers");
        }
    }

    #[test]
    fn a_broker_that_always_hangs_up_over_the_version_is_reached_in_the_second_round() {
        let mut search = negotiator();
        let stays = [(); 2].map(|()| {
            while search.dialect() != Dialect::V311 {
                assert!(search.failed(Some(Rebuff::HangUp)));
            }
            search.accepted()
        });
        assert_eq!(stays, [false, true]);
    }
}
