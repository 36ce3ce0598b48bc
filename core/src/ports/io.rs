//! What a driver lends to a link: sockets and scratch files.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::time::{Moment, Now};

/// A socket of one [`Io`]. Its number may be reused after [`Io::close`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SocketId(pub usize);

/// Blocks until it has a connection, which does not block.
pub type Dial = Box<dyn FnOnce() -> io::Result<std::net::TcpStream> + Send>;

/// The machine, as a shard sees it. No call blocks on the network.
///
/// A call that fails with [`io::ErrorKind::WouldBlock`] earns the shard a turn when it is worth
/// repeating. One that succeeds earns nothing: read until it would block, or ask for a turn.
pub trait Io {
    /// Reads the clocks.
    fn now(&mut self) -> Now;

    /// A reading by which to measure how long some work takes.
    fn stopwatch(&mut self) -> Moment {
        self.now().moment
    }

    /// The CPU time that the shard has used.
    fn cpu_time(&mut self) -> std::time::Duration {
        std::time::Duration::ZERO
    }

    /// Starts a TCP connection, which a real machine makes by `dial`. Reads and writes would block until it
    /// stands, and fail if it cannot.
    fn connect(&mut self, host: &str, port: u16, dial: Dial) -> SocketId;

    /// Reads into `buffer`; 0 means that the peer closed.
    fn read(&mut self, socket: SocketId, buffer: &mut [u8]) -> io::Result<usize>;

    /// Writes a prefix of `bytes`.
    fn write(&mut self, socket: SocketId, bytes: &[u8]) -> io::Result<usize>;

    /// Says whether small writes may wait for the end of the turn, which saves them a system call. Such bytes
    /// are lost if the connection fails first. Every turn starts with `false`.
    fn allow_deferred_writes(&mut self, _is_allowed: bool) {}

    /// Closes a socket, or abandons its connection attempt.
    fn close(&mut self, socket: SocketId);

    /// Creates a nameless file in the data directory, which vanishes when dropped.
    fn scratch_file(&mut self) -> io::Result<Arc<dyn ScratchFile>>;
}

/// A file for bytes that are not acknowledged yet, and so need no sync.
pub trait ScratchFile: Send + Sync {
    /// Writes all of `bytes` at `offset`.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Fills `buffer` from `offset`.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
}

impl ScratchFile for File {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }
}

/// Some bytes of a scratch file.
#[derive(Clone)]
pub struct ScratchRange {
    /// The file.
    pub file: Arc<dyn ScratchFile>,
    /// Where the bytes start.
    pub offset: u64,
    /// How many there are.
    pub length: u64,
}
