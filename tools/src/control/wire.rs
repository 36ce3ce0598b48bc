//! What travels on the control socket: one request a connection, in JSON lines.
//!
//! ```text
//! router:  {"version":1}
//! command: {"version":1,"request":{"dlq_list":{...}}}      then its attachment, if it has one
//! router:  {"data":8192}      then that many bytes of the answer; any number of times
//! router:  "done"             or {"failed":"why"}
//! ```
//!
//! The answer is cut into pieces so that neither side holds a whole line, which may carry a payload
//! of any size, and so that a command can tell a complete answer from a broken one. A command
//! interrupts the work by closing its sending half, and may still read the rest of the answer.

use std::io::{self, BufRead, Read, Write};
use std::sync::{Mutex, PoisonError};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(super) const VERSION: u32 = 1;
pub(super) const LINE_BYTES_MAX: u64 = 64 << 10;

#[derive(Serialize, Deserialize)]
pub(super) struct Greeting {
    pub version: u32,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Call<R> {
    pub version: u32,
    pub request: R,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reply {
    /// This many bytes follow. With none, it says that work goes on.
    Data(u64),
    Done,
    Failed(String),
}

/// Bytes that follow a request's line, as they may be too many for it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Attachment {
    length: u64,
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

impl From<Vec<u8>> for Attachment {
    fn from(bytes: Vec<u8>) -> Self {
        Self {
            length: bytes.len() as u64,
            bytes,
        }
    }
}

impl Attachment {
    /// Twice the largest message that a config can allow.
    pub const BYTES_MAX: u64 = 2 << 30;

    pub(super) fn receive(&mut self, stream: impl Read) -> io::Result<()> {
        stream
            .take(self.length.min(Self::BYTES_MAX))
            .read_to_end(&mut self.bytes)?;
        match self.bytes.len() as u64 == self.length {
            true => Ok(()),
            false => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
}

pub(super) fn send(mut stream: impl Write, line: &impl Serialize) -> io::Result<()> {
    let mut bytes = serde_json::to_vec(line)?;
    bytes.push(b'\n');
    stream.write_all(&bytes)
}

pub(super) fn receive<T: DeserializeOwned>(stream: impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    stream.take(LINE_BYTES_MAX).read_until(b'\n', &mut line)?;
    match line.last() {
        Some(b'\n') => Ok(serde_json::from_slice(&line)?),
        _ if line.len() as u64 == LINE_BYTES_MAX => Err(io::Error::other(format!(
            "a line exceeds the limit of {LINE_BYTES_MAX} bytes"
        ))),
        _ => Err(io::Error::other("the connection was closed")),
    }
}

/// Sends each write as a piece of the answer. Threads may share it.
pub(super) struct Pieces<W>(pub Mutex<W>);

impl<W: Write> Write for &Pieces<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut stream = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        send(&mut *stream, &Reply::Data(bytes.len() as u64))?;
        stream.write_all(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn version_mismatch(router: u32, command: u32) -> String {
    format!(
        "the router speaks version {router} of the control protocol and this command version \
         {command}; use the router's own binary, or restart the router"
    )
}
