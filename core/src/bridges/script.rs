//! From lines to commands: continuation lines, and the question before a deletion.

use std::mem;

use super::vocabulary::Opening;
use super::{Bridge, Command, CommandError};
use crate::message::excerpt;

/// The longest line of a script: room for the longest selector, with every character doubled.
pub const LINE_BYTES_MAX: usize = 256 << 10;

/// What the shell does next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Carries out the command that starts on this line. A deletion has been confirmed.
    Run(u64, Command),
    /// Reports that the command that starts on this line is wrong.
    Fail(u64, String),
    /// Asks whether to delete.
    Ask,
    /// Notes whether the answer was yes.
    Answered(bool),
}

/// What a [`Script`] takes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    /// A new command.
    Command,
    /// The source or the target of the open command.
    Ends,
    /// Options of a `create bridge` that is complete without them.
    Options {
        /// Whether it has come line by line so far, and has no selector yet.
        are_likely: bool,
    },
    /// Yes or no.
    Answer,
}

#[derive(Default)]
enum State {
    #[default]
    Idle,
    /// Bounded, as each further line must bring one of four keys that it lacks.
    Open(String, Awaited),
    Asking(Bridge),
    /// EMS may have asked about the last command, so an answer can follow.
    Skipped,
}

/// Reads commands, without I/O. [`push`](Self::push) each line, and then [`end`](Self::end).
///
/// A `create bridge` is held until the next command, as its selector may be on the next line.
#[derive(Default)]
pub struct Script {
    state: State,
    line: u64,
    /// The line on which the current command starts.
    start: u64,
    is_unattended: bool,
}

impl Script {
    /// For a file or a pipe, where a deletion that is followed by a command or by nothing needs no yes.
    pub fn unattended() -> Self {
        Self {
            is_unattended: true,
            ..Self::default()
        }
    }

    /// Takes a line, with or without its ending.
    pub fn push(&mut self, line: &[u8]) -> Vec<Step> {
        self.line += 1;
        let text = match decode(line) {
            Ok(text) if text.is_empty() || text.starts_with('#') => return Vec::new(),
            Ok(text) => text,
            Err(cause) => {
                // It may have been the selector of the open command, which therefore must not run.
                self.cancel();
                return vec![Step::Fail(self.line, cause.into())];
            }
        };
        match mem::take(&mut self.state) {
            State::Asking(bridge) => self.answer(bridge, text),
            State::Skipped if answer_in(text).is_some() => Vec::new(),
            State::Open(open, _) if is_continuation(text) => self.read(format!("{open}\n{text}")),
            state => {
                self.state = state;
                let mut steps = self.end();
                steps.extend(self.begin(text));
                steps
            }
        }
    }

    /// Closes the open command, as no more of it will come. Other commands may follow.
    pub fn end(&mut self) -> Vec<Step> {
        vec![match mem::take(&mut self.state) {
            State::Idle | State::Skipped => return Vec::new(),
            State::Asking(bridge) if self.is_unattended => return self.confirmed(bridge),
            State::Open(text, _) => self.conclude(Command::parse(&text)),
            State::Asking(_) => self.unconfirmed("no answer came"),
        }]
    }

    /// Forgets the open command.
    pub fn cancel(&mut self) {
        self.state = State::Idle;
    }

    /// What the next line is expected to be.
    pub fn awaited(&self) -> Awaited {
        match self.state {
            State::Idle | State::Skipped => Awaited::Command,
            State::Open(_, awaited) => awaited,
            State::Asking(_) => Awaited::Answer,
        }
    }

    fn begin(&mut self, text: &str) -> Vec<Step> {
        self.start = self.line;
        self.read(text.into())
    }

    fn read(&mut self, text: String) -> Vec<Step> {
        let awaited = match Command::parse(&text) {
            Err(CommandError::Incomplete(_)) => Awaited::Ends,
            Ok(Command::Create(bridge)) => Awaited::Options {
                are_likely: self.start < self.line && bridge.selector.is_none(),
            },
            Ok(Command::Delete(bridge)) => {
                self.state = State::Asking(bridge);
                return vec![Step::Ask];
            }
            Ok(skip @ Command::Skip(_)) => {
                self.state = State::Skipped;
                return vec![Step::Run(self.start, skip)];
            }
            parsed => return vec![self.conclude(parsed)],
        };
        self.state = State::Open(text, awaited);
        Vec::new()
    }

    fn conclude(&self, parsed: Result<Command, CommandError>) -> Step {
        match parsed {
            Ok(command) => Step::Run(self.start, command),
            Err(error) => Step::Fail(self.start, error.to_string()),
        }
    }

    fn answer(&mut self, bridge: Bridge, text: &str) -> Vec<Step> {
        let is_command = !Opening::of(text).verb.is_empty();
        let mut steps = match answer_in(text) {
            Some(true) => return self.confirmed(bridge),
            Some(false) => return vec![Step::Answered(false)],
            None if is_command && self.is_unattended => self.confirmed(bridge),
            // It may be a mistyped no.
            None => vec![self.unconfirmed(&format!("{} is no answer", excerpt(text.as_bytes())))],
        };
        if is_command {
            steps.extend(self.begin(text));
        }
        steps
    }

    fn confirmed(&self, bridge: Bridge) -> Vec<Step> {
        let delete = Step::Run(self.start, Command::Delete(bridge));
        vec![Step::Answered(true), delete]
    }

    fn unconfirmed(&self, cause: &str) -> Step {
        let message =
            format!("{cause}, so the bridge stays; put `y` on the line after `delete bridge`");
        Step::Fail(self.start, message)
    }
}

fn answer_in(line: &str) -> Option<bool> {
    let answer = line.split('#').next().unwrap_or_default().trim_end();
    match &*answer.to_ascii_lowercase() {
        "y" | "yes" => Some(true),
        "n" | "no" => Some(false),
        _ => None,
    }
}

fn decode(line: &[u8]) -> Result<&str, &'static str> {
    if line.len() > LINE_BYTES_MAX {
        return Err("the line exceeds the limit of 256 KiB");
    }
    let text = std::str::from_utf8(line).map_err(|_| "the line is not UTF-8; save it as that")?;
    // On any line, as scripts are joined with `cat`.
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.contains(['\r', '\n']) {
        return Err("it has a carriage return without a line feed; end lines with LF or CRLF");
    }
    Ok(text)
}

/// Generous, so that a mistyped selector fails its command instead of leaving a bridge without one.
fn is_continuation(line: &str) -> bool {
    let (first, rest) = line.split_at(line.find(char::is_whitespace).unwrap_or(line.len()));
    let first = first.to_ascii_lowercase();
    first.contains(['=', '"'])
        || rest.trim_start().starts_with('=')
        || (["source", "target", "selector", "consume"].iter()).any(|key| first.starts_with(key))
}
