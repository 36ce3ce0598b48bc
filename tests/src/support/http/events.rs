//! A client of server-sent events.

use std::collections::VecDeque;
use std::time::Instant;

use serde_json::Value;

use super::wire::read_chunk;
use super::{Client, Connection, Request, Response};
use crate::wait::DEADLINE;
use crate::wait_for;

/// An open stream. It reads only when asked, so one that is left alone is a stuck client.
pub struct Events {
    /// The status and the headers.
    pub head: Response,
    connection: Connection,
    unparsed: Vec<u8>,
    lines: VecDeque<String>,
}

/// The fields up to an empty line. A comment is a field without a name.
#[derive(Clone, Debug, Default)]
pub struct Event(pub Vec<(String, String)>);

impl Event {
    /// The first value of a field.
    pub fn field(&self, name: &str) -> Option<&str> {
        let found = self.0.iter().find(|(other, _)| other == name);
        found.map(|(_, value)| value.as_str())
    }
}

impl Events {
    fn new(head: Response, connection: Connection) -> Self {
        Self {
            head,
            connection,
            unparsed: Vec::new(),
            lines: VecDeque::new(),
        }
    }

    /// Waits for the next `event: message`, and returns its data.
    #[track_caller]
    pub fn message(&mut self) -> Value {
        let start = Instant::now();
        loop {
            assert!(
                start.elapsed() < DEADLINE,
                "waited {DEADLINE:?} for an SSE message"
            );
            let event = self.next().expect("the stream has another message");
            if event.field("event") == Some("message") {
                return serde_json::from_str(event.field("data").expect("data"))
                    .expect("JSON data");
            }
        }
    }

    /// The next line, for a stream of another format. None once it has ended.
    pub fn line(&mut self) -> Option<String> {
        while self.lines.is_empty() {
            read_chunk(&mut self.connection.0, &mut self.unparsed)
                .ok()?
                .then_some(())?;
            let end = memchr::memrchr(b'\n', &self.unparsed).map_or(0, |last| last + 1);
            let text =
                String::from_utf8(self.unparsed.drain(..end).collect()).expect("a stream is UTF-8");
            // To a browser, a carriage return ends a line too.
            self.lines
                .extend(text.split_terminator(['\n', '\r']).map(String::from));
        }
        self.lines.pop_front()
    }
}

/// Every event, heartbeats included, until the stream ends, breaks or falls silent for a minute.
impl Iterator for Events {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        let mut event = Event::default();
        loop {
            let line = self.line()?;
            if line.is_empty() {
                return Some(event);
            }
            let (name, value) = line.split_once(':').unwrap_or((&line, ""));
            event
                .0
                .push((name.into(), value.strip_prefix(' ').unwrap_or(value).into()));
        }
    }
}

impl Client {
    /// Opens an SSE stream, as soon as the server has one to give.
    #[track_caller]
    pub fn events(&self, request: &Request) -> Events {
        wait_for(&format!("a stream at {}", request.target), || {
            let mut connection = self.try_connect().ok()?;
            connection.write(&request.to_bytes()).ok()?;
            let head = Response::read_head(&mut connection.0).ok()?;
            (head.status == 200).then(|| Events::new(head, connection))
        })
    }
}
