//! `top` on a terminal. The router, the keys and the signals each have a thread, so that a router
//! that hangs keeps nobody from quitting.

use std::io::{self, Read, Write};
use std::thread;

use anyhow::Context;
use crossbeam_channel::Sender;
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH};
use signal_hook::iterator::Signals;

use super::frame::{Frame, Tone};
use super::watch::Watch;
use crate::base::failure::Output;

/// The alternate screen, with no cursor and no wrapping, so that wide letters cannot add a row.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l";
const HOME: &str = "\x1b[H";
const CLEAR_ROW: &str = "\x1b[2K";
const PLAIN: &str = "\x1b[0m";
/// Rows and columns of a terminal that does not tell.
const USUAL_SIZE: (usize, usize) = (24, 80);
const PAGE_ROWS: isize = 20;

enum Event {
    Frame(Frame),
    Scroll(isize),
    Resize,
    Suspend,
    Quit,
}

/// Shows frames until the user quits.
pub(super) fn show(mut watch: Watch) -> anyhow::Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH])
        .context("cannot handle signals")?;
    let mut terminal = Terminal::take()?;
    let (mut frame, mut first_row) = (watch.first_frame(), 0_usize);
    let (frames, events) = crossbeam_channel::bounded(1);
    let (keys, signalled) = (frames.clone(), frames.clone());
    thread::Builder::new()
        .spawn(move || while frames.send(Event::Frame(watch.next_frame())).is_ok() {})?;
    thread::Builder::new().spawn(move || {
        signals.forever().try_for_each(|signal| {
            signalled.send(match signal {
                SIGWINCH => Event::Resize,
                SIGTSTP => Event::Suspend,
                _ => Event::Quit,
            })
        })
    })?;
    if terminal.keyboard.is_some() {
        thread::Builder::new().spawn(move || read_keys(&keys))?;
    }
    loop {
        put(&paint(&frame, &mut first_row, size()))?;
        match events.recv()? {
            Event::Frame(next) => frame = next,
            Event::Scroll(rows) => first_row = first_row.saturating_add_signed(rows),
            Event::Resize => {}
            Event::Suspend => {
                drop(terminal);
                signal_hook::low_level::emulate_default_handler(SIGTSTP)?;
                terminal = Terminal::take()?;
            }
            Event::Quit => return Ok(()),
        }
    }
}

/// The terminal, until dropping it gives it back as it was.
struct Terminal {
    /// The settings of stdin, if that is a terminal.
    keyboard: Option<Termios>,
}

impl Terminal {
    fn take() -> anyhow::Result<Self> {
        let terminal = Self {
            keyboard: termios::tcgetattr(io::stdin()).ok(),
        };
        if let Some(mut settings) = terminal.keyboard.clone() {
            settings.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
            settings.special_codes[SpecialCodeIndex::VMIN] = 1;
            settings.special_codes[SpecialCodeIndex::VTIME] = 0;
            termios::tcsetattr(io::stdin(), OptionalActions::Now, &settings)
                .context("cannot set up the terminal; `--count N` prints plain frames")?;
        }
        put(ENTER)?;
        Ok(terminal)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // Neither can work once the terminal has closed.
        let _ = put(LEAVE);
        if let Some(settings) = &self.keyboard {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, settings);
        }
    }
}

fn put(text: &str) -> Result<(), Output> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())?;
    Ok(out.flush()?)
}

fn size() -> (usize, usize) {
    match termios::tcgetwinsize(io::stdout()) {
        Ok(size) if size.ws_row > 0 && size.ws_col > 0 => (size.ws_row.into(), size.ws_col.into()),
        _ => USUAL_SIZE,
    }
}

fn read_keys(events: &Sender<Event>) {
    let mut recent = [0; 3];
    for byte in io::stdin().lock().bytes().map_while(Result::ok) {
        recent = [recent[1], recent[2], byte];
        let event = match recent {
            [0x1b, b'[' | b'O', b'A'] | [.., b'k'] => Event::Scroll(-1),
            [0x1b, b'[' | b'O', b'B'] | [.., b'j'] => Event::Scroll(1),
            [b'[', b'5', b'~'] => Event::Scroll(-PAGE_ROWS),
            [b'[', b'6', b'~'] | [.., b' '] => Event::Scroll(PAGE_ROWS),
            [.., b'q'] => break,
            _ => continue,
        };
        let _ = events.send(event);
    }
    let _ = events.send(Event::Quit);
}

/// Overwrites every row, which does not flicker as clearing the screen would.
fn paint(frame: &Frame, first_row: &mut usize, (height, width): (usize, usize)) -> String {
    let mut rows = Vec::new();
    for line in frame {
        let characters = Vec::from_iter(line.text.chars());
        let mut parts = characters.chunks(width).map(String::from_iter);
        rows.push((parts.next().unwrap_or_default(), line.tone));
        if line.tone == Tone::Fault {
            rows.extend(parts.map(|part| (part, line.tone)));
        }
    }
    let room = height - 1;
    *first_row = (*first_row).min(rows.len().saturating_sub(room));
    let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let mut painted = HOME.to_owned();
    for row in *first_row..*first_row + room {
        let (text, tone) = rows
            .get(row)
            .map_or(("", Tone::Plain), |(text, tone)| (text, *tone));
        let style = match tone {
            Tone::Heading => "\x1b[1m",
            Tone::Warning if has_colour => "\x1b[33m",
            Tone::Fault if has_colour => "\x1b[31m",
            _ => "",
        };
        painted += &format!("{CLEAR_ROW}{style}{text}{PLAIN}\r\n");
    }
    let mut help = "q quits".to_owned();
    if rows.len() > room {
        let (first, last) = (*first_row + 1, *first_row + room);
        help += &format!("  arrows scroll: rows {first} to {last} of {}", rows.len());
    }
    help.truncate(width);
    format!("{painted}{CLEAR_ROW}\x1b[2m{help}{PLAIN}")
}
