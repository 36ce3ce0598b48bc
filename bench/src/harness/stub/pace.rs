//! The open loop: when each message is due, and a timer that wakes the stub for it.

use std::io;
use std::num::NonZeroU32;
use std::os::fd::{AsRawFd, OwnedFd};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

const SECOND_NS: u64 = 1_000_000_000;

/// Evenly spaced send times, which no delay of the peer or the generator moves.
#[derive(Clone, Copy)]
pub struct Schedule {
    /// When message 0 is due.
    pub start_ns: u64,
    /// Messages per second.
    pub rate: NonZeroU32,
}

impl Schedule {
    /// When a message is due.
    pub fn due_ns(self, sequence: u64) -> u64 {
        let rate = u64::from(self.rate.get());
        self.start_ns + sequence / rate * SECOND_NS + sequence % rate * SECOND_NS / rate
    }
}

/// A schedule with its timer. The poll's own timeout counts in milliseconds, which would show as latency.
pub struct Pace {
    /// The send times.
    pub schedule: Schedule,
    timer: OwnedFd,
    armed_for: Option<u64>,
}

impl Pace {
    /// Adds the timer to a poll.
    pub fn register(rate: NonZeroU32, registry: &Registry, token: Token) -> io::Result<Self> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        registry.register(&mut SourceFd(&timer.as_raw_fd()), token, Interest::READABLE)?;
        Ok(Self {
            schedule: Schedule { start_ns: 0, rate },
            timer,
            armed_for: None,
        })
    }

    /// Whether a message is due. If not, the poll gets an event once it is.
    pub fn poll_due(&mut self, sequence: u64, now_ns: u64) -> io::Result<bool> {
        let wait_ns = self.schedule.due_ns(sequence).saturating_sub(now_ns);
        if wait_ns > 0 && self.armed_for != Some(sequence) {
            let time = |ns: u64| Timespec {
                tv_sec: (ns / SECOND_NS) as _,
                tv_nsec: (ns % SECOND_NS) as _,
            };
            let once = Itimerspec {
                it_interval: time(0),
                it_value: time(wait_ns),
            };
            timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
            self.armed_for = Some(sequence);
        }
        Ok(wait_ns == 0)
    }
}
