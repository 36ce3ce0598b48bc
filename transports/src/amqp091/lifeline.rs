//! Whether a link is up, and when it connects again.

use shardbridge_core::ports::LinkState;
use shardbridge_core::time::Moment;

use crate::common::redial::{Down, Notices, Redial};

pub struct Lifeline {
    /// Why it is down, if it is.
    cause: Option<String>,
    notices: Notices,
    redial: Redial,
    /// When the present connection began, or the next is to.
    attempt: Moment,
    has_progressed: bool,
}

impl Lifeline {
    pub fn new(name: &str, seed: u64) -> Self {
        Self {
            cause: Some("connecting".into()),
            notices: Notices::new(name),
            redial: Redial::new(seed),
            attempt: Moment::default(),
            has_progressed: false,
        }
    }

    pub fn state(&self) -> LinkState<'_> {
        self.cause.as_deref().map_or(LinkState::Up, LinkState::Down)
    }

    pub fn next_attempt(&self) -> Moment {
        self.attempt
    }

    pub fn begin(&mut self, now: Moment) {
        self.attempt = now;
    }

    /// Takes a connection's word that it is up, or on why it is not.
    pub fn report(&mut self, standing: Result<(), String>) {
        match &standing {
            Ok(()) if self.cause.is_some() => self.notices.connected(),
            Ok(()) => {}
            Err(cause) => {
                self.has_progressed = false;
                self.notices.waiting(cause);
            }
        }
        self.cause = standing.err();
    }

    /// A message has got through.
    #[inline]
    pub fn progressed(&mut self) {
        if !std::mem::replace(&mut self.has_progressed, true) {
            self.notices.flowing();
        }
    }

    /// The connection has ended, and another is to follow.
    pub fn lose(&mut self, down: Down, now: Moment) {
        self.attempt = now
            + self
                .redial
                .wait_after(&down, now - self.attempt, self.has_progressed);
        self.report(Err(down.cause));
    }

    /// The last connection has ended.
    pub fn end(&mut self) {
        (self.cause, self.attempt) = (Some("stopped".into()), Moment::NEVER);
    }
}
