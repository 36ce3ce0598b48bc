//! Drivers: the thin layer that moves a shard's bytes and lets it sleep.
//!
//! All drivers run the one loop in [`drive`], and differ only in their [`Reactor`].

mod epoll;
mod glommio;
mod machine;
mod pace;
#[cfg(test)]
mod tests;
mod uring;

use std::io;
use std::net::TcpStream;
use std::task::Waker;
use std::time::Duration;

use self::machine::Machine;
pub(crate) use self::machine::{Clock, Surroundings};
use self::pace::Pacer;
use crate::shard::Shard;

/// The kernel's timers stand still while the host is suspended, and the shard's clock does not.
const SLEEP_MAX: Duration = Duration::from_secs(1);

/// How shards wait for their sockets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Driver {
    /// io_uring where the host allows it, and epoll otherwise.
    #[default]
    Auto,
    /// io_uring.
    Uring,
    /// epoll.
    Epoll,
    /// io_uring, through the glommio runtime.
    Glommio,
}

/// What is ready to drive a shard on the thread that made it.
pub(crate) struct Executor(Box<dyn Reactor>);

impl Executor {
    pub fn uring() -> io::Result<Self> {
        Ok(Self(Box::new(uring::Ring::new()?)))
    }

    pub fn epoll() -> io::Result<Self> {
        Ok(Self(Box::new(epoll::Epoll::new()?)))
    }

    pub fn glommio() -> io::Result<Self> {
        Ok(Self(Box::new(glommio::Glommio::new()?)))
    }

    /// Drives `shard` until it has finished.
    pub fn run(mut self, shard: &mut Shard, surroundings: &Surroundings) -> io::Result<()> {
        drive(&mut *self.0, shard, surroundings)
    }
}

/// A thread's sockets, and its way to sleep. Only the last two methods block.
trait Reactor {
    /// Ends a [`wait`](Self::wait), or the next one, from any thread.
    fn waker(&self) -> Waker;

    /// Takes a socket that does not block, and returns its number.
    fn adopt(&mut self, stream: TcpStream) -> io::Result<usize>;

    fn read(&mut self, stream: usize, buffer: &mut [u8]) -> io::Result<usize>;

    /// The socket has what it takes.
    fn write(&mut self, stream: usize, bytes: &[u8]) -> io::Result<usize>;

    /// What it takes is on its way by the next pause, wait or close.
    fn write_deferred(&mut self, stream: usize, bytes: &[u8]) -> io::Result<usize> {
        self.write(stream, bytes)
    }

    fn close(&mut self, stream: usize);

    /// Lets `span` pass, whatever arrives.
    fn pause(&mut self, span: Duration) -> io::Result<()>;

    /// Returns once a call that would have blocked is worth repeating, or sooner.
    fn wait(&mut self, timeout: Duration) -> io::Result<()>;
}

fn drive(
    reactor: &mut dyn Reactor,
    shard: &mut Shard,
    surroundings: &Surroundings,
) -> io::Result<()> {
    let (waker, doorbell) = (reactor.waker(), &surroundings.doorbell);
    let mut machine = Machine::new(reactor, surroundings);
    let mut pacer = Pacer::default();
    loop {
        doorbell.answer();
        let mut progress = shard.turn(&mut machine);
        if machine.end_turn() {
            progress.deadline = progress.now;
        }
        if progress.is_finished {
            return Ok(());
        }
        let mut timeout = (progress.deadline - progress.now).min(SLEEP_MAX);
        if let Some(span) = pacer.pause_after(&progress) {
            machine.reactor.pause(span)?;
            timeout = timeout.saturating_sub(span);
        }
        let may_sleep = !timeout.is_zero() && doorbell.try_sleep(&waker);
        machine
            .reactor
            .wait(if may_sleep { timeout } else { Duration::ZERO })?;
    }
}
