//! When to connect again, and what to log meanwhile.

use std::time::Duration;

use shardbridge_core::time::Backoff;

use super::poison::{Clue, PromptRedials};

/// The waits between attempts to connect.
pub(crate) const RECONNECT: Backoff = Backoff {
    initial: Duration::from_millis(100),
    max: Duration::from_secs(10),
    multiplier: 2.0,
    jitter: 0.2,
};
const RETRY_AFTER_MAX: Duration = Duration::from_secs(3600);
/// A connection that lasted this long, or got a message through, resets the backoff.
const STEADY: Duration = Duration::from_secs(60);

/// Why a connection ended or never stood. It is logged, so it must hold no secret.
#[derive(Debug)]
pub(crate) struct Down {
    /// What failed, and what to do about it.
    pub cause: String,
    /// How long the peer asked us to stay away.
    pub retry_after: Option<Duration>,
    /// What it was about.
    pub kind: DownKind,
}

/// What the end of a connection means for its open sends, and for the wait before the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DownKind {
    /// No message brought it about. The wait grows for as long as none gets through.
    Outage,
    /// One of the open sends may have. They are [hunted](crate::common::poison) for, with hardly a wait.
    HangUp(Clue),
    /// The target has reported its refusals, and the engine sets the pace. The wait stays short.
    HandBack,
}

impl<T: Into<String>> From<T> for Down {
    fn from(cause: T) -> Self {
        Self {
            cause: cause.into(),
            retry_after: None,
            kind: DownKind::Outage,
        }
    }
}

impl Down {
    /// How long to wait after this many failures in a row. `chance`, from 0 to 1, gives the jitter.
    pub(crate) fn wait(&self, failures: u32, chance: f64) -> Duration {
        let asked = self.retry_after.unwrap_or_default().min(RETRY_AFTER_MAX);
        RECONNECT.delay(failures, chance).max(asked)
    }
}

/// The failures of one link's connections.
pub(crate) struct Redial {
    failures: u32,
    chance: fastrand::Rng,
    prompt_redials: PromptRedials,
}

impl Redial {
    pub fn new(seed: u64) -> Self {
        Self {
            failures: 0,
            chance: fastrand::Rng::with_seed(seed),
            prompt_redials: PromptRedials::default(),
        }
    }

    /// The wait after a connection that lasted for `life`. `has_progressed` says that a message got through on it.
    pub fn wait_after(&mut self, down: &Down, life: Duration, has_progressed: bool) -> Duration {
        if has_progressed || life >= STEADY {
            self.failures = 0;
            self.prompt_redials.refill();
        }
        let short_wait = match down.kind {
            DownKind::HandBack => Some(down.wait(1, self.chance.f64())),
            DownKind::HangUp(_) if down.retry_after.is_none() => self.prompt_redials.take(life),
            DownKind::HangUp(_) | DownKind::Outage => None,
        };
        short_wait.unwrap_or_else(|| {
            self.failures += 1;
            down.wait(self.failures, self.chance.f64())
        })
    }
}

/// A link's lines in the log, without repeats.
pub(crate) struct Notices {
    name: String,
    last_cause: Option<String>,
}

impl Notices {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            last_cause: None,
        }
    }

    /// A target that takes connections and then fails is ready only once something gets through.
    pub fn connected(&self) {
        if self.last_cause.is_none() {
            tracing::info!("{}: ready", self.name);
        }
    }

    pub fn waiting(&mut self, cause: &str) {
        if self
            .last_cause
            .replace(cause.into())
            .is_none_or(|logged| logged != cause)
        {
            tracing::warn!("{}: {cause}; messages wait, and it keeps trying", self.name);
        }
    }

    pub fn flowing(&mut self) {
        if self.last_cause.take().is_some() {
            tracing::info!("{}: messages flow again", self.name);
        }
    }
}
