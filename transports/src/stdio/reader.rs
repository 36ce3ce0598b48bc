//! The thread that turns a stream into arrivals.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

use bytes::Bytes;
use crossbeam_channel::Sender;
use shardbridge_core::line;
use shardbridge_core::message::{Envelope, Reason, ReasonCode};
use shardbridge_core::ports::{Arrival, Fault, LinkSetup, Receipt, ScratchRange};
use smallvec::smallvec;

use super::blocking;
use crate::net::scratch::Scratch;

const READ_BYTES: usize = 64 << 10;
const BATCH_LINES_MAX: usize = 256;

/// What the thread hands to the shard, in the order of the stream.
pub(super) enum Event {
    /// Each has its line number as its receipt.
    Lines(Vec<Arrival>),
    /// The stream has ended.
    End,
    /// The stream cannot be read on, for this reason.
    Failed(String),
}

/// Why the thread ends before its stream does.
enum Halt {
    Stopped,
    Failed(String),
}

pub(super) struct Reader {
    events: Sender<Event>,
    waker: Waker,
    stopping: Arc<AtomicBool>,
    line_bytes_max: usize,
    spill_bytes_max: u64,
    /// Of the line that is being read, from 1.
    line_number: u64,
    /// Its bytes so far, unless it is in `spill`.
    partial: Vec<u8>,
    spill: Scratch,
    batch: Vec<Arrival>,
}

impl Reader {
    pub fn new(
        events: Sender<Event>,
        stopping: Arc<AtomicBool>,
        setup: &LinkSetup,
        spill_bytes_max: u64,
    ) -> Self {
        Self {
            events,
            waker: setup.waker.clone(),
            stopping,
            line_bytes_max: line::bytes_max(&setup.limits),
            spill_bytes_max,
            line_number: 1,
            partial: Vec::new(),
            spill: Scratch::new(setup.data_dir.clone()),
            batch: Vec::new(),
        }
    }

    pub fn run(mut self, stream: impl Read) {
        let last = match self.read_to_end(stream) {
            Ok(()) => Event::End,
            Err(Halt::Failed(cause)) => Event::Failed(cause),
            Err(Halt::Stopped) => return,
        };
        // If the link is gone, nobody is left to tell.
        let _ = self.hand_over().and_then(|()| self.send(last));
    }

    fn read_to_end(&mut self, mut stream: impl Read) -> Result<(), Halt> {
        let mut buffer = vec![0; READ_BYTES];
        while !self.stopping.load(Ordering::Relaxed) {
            let length = blocking(|| stream.read(&mut buffer)).map_err(|error| {
                Halt::Failed(format!(
                    "cannot read stdin: {error}; connect it to a file or a pipe"
                ))
            })?;
            if length == 0 {
                return self.end_line(&[]);
            }
            let mut rest = &buffer[..length];
            while let Some(end) = memchr::memchr(b'\n', rest) {
                self.end_line(&rest[..end])?;
                rest = &rest[end + 1..];
            }
            self.extend_line(rest)?;
            self.hand_over()?;
        }
        Err(Halt::Stopped)
    }

    fn fits_in_memory(&self, more: &[u8]) -> bool {
        self.spill.open_bytes() == 0 && self.partial.len() + more.len() <= self.line_bytes_max
    }

    fn extend_line(&mut self, bytes: &[u8]) -> Result<(), Halt> {
        if self.fits_in_memory(bytes) {
            self.partial.extend_from_slice(bytes);
            return Ok(());
        }
        let number = self.line_number;
        let no_scratch = |error: io::Error| {
            Halt::Failed(format!(
                "line {number} of stdin is too long for memory, and the data directory cannot hold it: {error}; make room there"
            ))
        };
        self.spill
            .append(&std::mem::take(&mut self.partial))
            .map_err(no_scratch)?;
        self.spill.append(bytes).map_err(no_scratch)?;
        if self.spill.open_bytes() > self.spill_bytes_max {
            return Err(Halt::Failed(format!(
                "line {number} of stdin is longer than the dead-letter queue's `max_bytes` of {}; write one message a line",
                self.spill_bytes_max
            )));
        }
        Ok(())
    }

    fn end_line(&mut self, last_bytes: &[u8]) -> Result<(), Halt> {
        let arrival = if self.partial.is_empty() && self.fits_in_memory(last_bytes) {
            self.parse(last_bytes)
        } else {
            self.extend_line(last_bytes)?;
            let line = std::mem::take(&mut self.partial);
            match self.spill.finish() {
                Some(range) => Some(self.overlong(range)),
                None => self.parse(&line),
            }
        };
        self.batch.extend(arrival);
        self.line_number += 1;
        if self.batch.len() == BATCH_LINES_MAX {
            self.hand_over()?;
        }
        Ok(())
    }

    /// The arrival for a line, unless that is blank.
    fn parse(&self, line: &[u8]) -> Option<Arrival> {
        let line = line::content(line)?;
        Some(match line::parse(line) {
            Ok(envelope) => self.arrival(envelope, None),
            Err(error) => {
                let detail = format!("line {} of stdin: {error}", self.line_number);
                let fault = Fault {
                    reason: Reason::new(ReasonCode::Malformed, detail),
                    payload: None,
                };
                self.arrival(Envelope::new(Bytes::copy_from_slice(line)), Some(fault))
            }
        })
    }

    fn overlong(&self, line: ScratchRange) -> Arrival {
        let detail = format!(
            "line {} of stdin has {} bytes, over the limit of {}, and is {}; raise `bridge.limits.max_message_bytes`",
            self.line_number,
            line.length,
            self.line_bytes_max,
            Reason::UNDECODED
        );
        let fault = Fault {
            reason: Reason::new(ReasonCode::TooLarge, detail),
            payload: Some(line),
        };
        self.arrival(Envelope::default(), Some(fault))
    }

    fn arrival(&self, envelope: Envelope, fault: Option<Fault>) -> Arrival {
        Arrival {
            envelope,
            receipt: Receipt(self.line_number),
            receivers: smallvec![0],
            fault: fault.map(Box::new),
        }
    }

    fn hand_over(&mut self) -> Result<(), Halt> {
        if self.batch.is_empty() {
            return Ok(());
        }
        let batch = std::mem::take(&mut self.batch);
        self.send(Event::Lines(batch))
    }

    fn send(&self, event: Event) -> Result<(), Halt> {
        self.events.send(event).map_err(|_| Halt::Stopped)?;
        self.waker.wake_by_ref();
        Ok(())
    }
}
