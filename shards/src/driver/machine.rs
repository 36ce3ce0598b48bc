//! The real machine behind [`Io`]: clocks, TCP sockets and scratch files.

use std::io::{self, ErrorKind};
use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crossbeam_channel::{Receiver, TryRecvError};
use rustix::time::{ClockId, DynamicClockId, clock_gettime, clock_gettime_dynamic};
use shardbridge_core::ports::{Dial, Io, ScratchFile, SocketId};
use shardbridge_core::time::{Moment, Now};
use slab::Slab;

use super::Reactor;
use crate::shard::mail::doorbell::Doorbell;

/// What a turn reads of one socket. A turn that took a source's whole
/// window would leave its peers idle while it works, and would then wait for them.
const TURN_BYTES: usize = 96 << 10;

/// The monotonic clock of all shards. It runs on while the host is suspended, as a lease does. It
/// starts at the Unix time, so that a moment which an earlier process stored still gives a latency.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    boot: Moment,
}

impl Clock {
    pub fn start() -> Self {
        let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            boot: Moment::default() + unix.saturating_sub(since_boot()),
        }
    }

    pub fn moment(self) -> Moment {
        self.boot + since_boot()
    }
}

fn since_boot() -> Duration {
    let reading =
        clock_gettime_dynamic(DynamicClockId::Boottime).expect("Linux has CLOCK_BOOTTIME");
    Duration::new(reading.tv_sec as u64, reading.tv_nsec as u32)
}

/// What a shard's driver is given.
pub(crate) struct Surroundings {
    pub doorbell: Arc<Doorbell>,
    pub clock: Clock,
    pub scratch_dir: PathBuf,
}

struct Open {
    /// The reactor's number for it.
    stream: usize,
    /// The latest turn that read it, and how much.
    turn: u64,
    read_bytes: usize,
}

enum Socket {
    Connecting(Receiver<io::Result<TcpStream>>),
    Open(Open),
}

pub(super) struct Machine<'a> {
    pub reactor: &'a mut dyn Reactor,
    sockets: Slab<Socket>,
    surroundings: &'a Surroundings,
    turn: u64,
    has_left_input: bool,
    may_defer_writes: bool,
}

impl<'a> Machine<'a> {
    pub fn new(reactor: &'a mut dyn Reactor, surroundings: &'a Surroundings) -> Self {
        Self {
            reactor,
            sockets: Slab::new(),
            surroundings,
            turn: 0,
            has_left_input: false,
            may_defer_writes: false,
        }
    }

    /// True if the turn has left input unread, so that the next is due at once.
    pub fn end_turn(&mut self) -> bool {
        self.turn += 1;
        self.may_defer_writes = false;
        std::mem::take(&mut self.has_left_input)
    }
}

fn open<'s>(
    sockets: &'s mut Slab<Socket>,
    id: SocketId,
    reactor: &mut dyn Reactor,
) -> io::Result<&'s mut Open> {
    let socket = sockets.get_mut(id.0).ok_or(ErrorKind::NotConnected)?;
    if let Socket::Connecting(attempt) = socket {
        let stream = attempt.try_recv().map_err(|error| match error {
            TryRecvError::Empty => ErrorKind::WouldBlock,
            TryRecvError::Disconnected => ErrorKind::NotConnected,
        })??;
        *socket = Socket::Open(Open {
            stream: reactor.adopt(stream)?,
            turn: 0,
            read_bytes: 0,
        });
    }
    match socket {
        Socket::Open(open) => Ok(open),
        Socket::Connecting(_) => Err(ErrorKind::WouldBlock.into()),
    }
}

impl Io for Machine<'_> {
    fn now(&mut self) -> Now {
        Now {
            moment: self.surroundings.clock.moment(),
            unix_ms: SystemTime::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_millis() as u64,
        }
    }

    fn stopwatch(&mut self) -> Moment {
        self.surroundings.clock.moment()
    }

    fn cpu_time(&mut self) -> Duration {
        clock_gettime(ClockId::ThreadCPUTime)
            .try_into()
            .unwrap_or_default()
    }

    fn connect(&mut self, _: &str, _: u16, dial: Dial) -> SocketId {
        // The system's resolver blocks, so each attempt gets a thread.
        let (result, attempt) = crossbeam_channel::bounded(1);
        let (doorbell, thread_result) = (self.surroundings.doorbell.clone(), result.clone());
        let spawned = std::thread::Builder::new()
            .name("connect".into())
            .spawn(move || {
                // The link may have abandoned the attempt.
                let _ = thread_result.send(dial());
                doorbell.ring();
            });
        if let Err(error) = spawned {
            let _ = result.send(Err(error));
            self.surroundings.doorbell.ring();
        }
        SocketId(self.sockets.insert(Socket::Connecting(attempt)))
    }

    fn read(&mut self, socket: SocketId, buffer: &mut [u8]) -> io::Result<usize> {
        let open = open(&mut self.sockets, socket, self.reactor)?;
        if std::mem::replace(&mut open.turn, self.turn) != self.turn {
            open.read_bytes = 0;
        }
        if open.read_bytes >= TURN_BYTES {
            self.has_left_input = true;
            return Err(ErrorKind::WouldBlock.into());
        }
        self.reactor
            .read(open.stream, buffer)
            .inspect(|count| open.read_bytes += count)
    }

    fn write(&mut self, socket: SocketId, bytes: &[u8]) -> io::Result<usize> {
        let stream = open(&mut self.sockets, socket, self.reactor)?.stream;
        if self.may_defer_writes {
            self.reactor.write_deferred(stream, bytes)
        } else {
            self.reactor.write(stream, bytes)
        }
    }

    fn allow_deferred_writes(&mut self, is_allowed: bool) {
        self.may_defer_writes = is_allowed;
    }

    fn close(&mut self, socket: SocketId) {
        if let Some(Socket::Open(open)) = self.sockets.try_remove(socket.0) {
            self.reactor.close(open.stream);
        }
    }

    fn scratch_file(&mut self) -> io::Result<Arc<dyn ScratchFile>> {
        Ok(Arc::new(tempfile::tempfile_in(
            &self.surroundings.scratch_dir,
        )?))
    }
}
