//! Message lines from a stream, read by the rules of the `stdio` transport.

use std::io::{self, BufRead, Read};

use shardbridge_core::line;
use shardbridge_core::message::{Envelope, Limits, Reason, ReasonCode};

pub(super) struct Input<R> {
    stream: R,
    line_bytes_max: usize,
    line: Vec<u8>,
    number: u64,
}

impl<R: BufRead> Input<R> {
    pub fn new(stream: R, limits: &Limits) -> Self {
        Self {
            stream,
            line_bytes_max: line::bytes_max(limits),
            line: Vec::new(),
            number: 0,
        }
    }

    /// The number of the next line that is not blank, with its message or why it holds none.
    pub fn next(&mut self) -> io::Result<Option<(u64, Result<Envelope, Reason>)>> {
        loop {
            self.line.clear();
            self.number += 1;
            let (number, limit) = (self.number, self.line_bytes_max);
            let mut bounded = self.stream.by_ref().take(limit as u64 + 1);
            if bounded.read_until(b'\n', &mut self.line)? == 0 {
                return Ok(None);
            }
            let text = self.line.strip_suffix(b"\n").unwrap_or(&self.line);
            if text.len() > limit {
                self.stream.skip_until(b'\n')?;
                let detail = format!(
                    "line {number} of stdin is over the limit of {limit} bytes; raise `bridge.limits.max_message_bytes`"
                );
                return Ok(Some((
                    number,
                    Err(Reason::new(ReasonCode::TooLarge, detail)),
                )));
            }
            if let Some(text) = line::content(text) {
                let message = line::parse(text).map_err(|error| {
                    Reason::new(
                        ReasonCode::Malformed,
                        format!("line {number} of stdin: {error}"),
                    )
                });
                return Ok(Some((number, message)));
            }
        }
    }
}
