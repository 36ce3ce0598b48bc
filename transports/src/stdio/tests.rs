//! The link on real pipes, driven as a shard would.

use std::io::{self, BufRead, BufReader, Cursor, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Wake, Waker};
use std::thread;
use std::time::Duration;

use shardbridge_core::line;
use shardbridge_core::message::{Envelope, Limits, ReasonCode};
use shardbridge_core::ports::{
    Arrival, Io, Link, LinkSetup, LinkState, Offer, Outcome, Outgoing, Room, ScratchFile, SocketId,
    Ticket, Turn,
};
use shardbridge_core::time::{Moment, Now};

use super::link::StdioLink;

const SPILL_BYTES_MAX: u64 = 1 << 20;

struct NoIo;

impl Io for NoIo {
    fn now(&mut self) -> Now {
        Now::default()
    }
    fn connect(&mut self, _: &str, _: u16, _: shardbridge_core::ports::Dial) -> SocketId {
        unreachable!()
    }
    fn read(&mut self, _: SocketId, _: &mut [u8]) -> io::Result<usize> {
        unreachable!()
    }
    fn write(&mut self, _: SocketId, _: &[u8]) -> io::Result<usize> {
        unreachable!()
    }
    fn close(&mut self, _: SocketId) {}
    fn scratch_file(&mut self) -> io::Result<Arc<dyn ScratchFile>> {
        unreachable!()
    }
}

struct Bell(crossbeam_channel::Sender<()>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let _ = self.0.try_send(());
    }
}

struct Shard {
    link: StdioLink,
    wakes: crossbeam_channel::Receiver<()>,
    room_messages: usize,
    arrivals: Vec<Arrival>,
    outcomes: Vec<(Ticket, Outcome)>,
    _data_dir: tempfile::TempDir,
}

impl Shard {
    fn new(stdin: impl Read + Send + 'static, stdout: impl Write + Send + 'static) -> Self {
        let (bell, wakes) = crossbeam_channel::bounded(1);
        let data_dir = tempfile::tempdir().unwrap();
        let setup = LinkSetup {
            shard: 0,
            shard_count: 1,
            waker: Waker::from(Arc::new(Bell(bell))),
            limits: Limits {
                max_message_bytes: 1000,
                ..Limits::default()
            },
            data_dir: data_dir.path().into(),
            receive: true,
            stand_in: None,
            ledger: None,
            seed: 0,
        };
        Self {
            link: StdioLink::start(Some(Ok(stdin)), Ok(stdout), &setup, SPILL_BYTES_MAX),
            wakes,
            room_messages: usize::MAX,
            arrivals: Vec::new(),
            outcomes: Vec::new(),
            _data_dir: data_dir,
        }
    }

    fn read_all(stdin: impl Read + Send + 'static) -> Vec<Arrival> {
        let mut shard = Self::new(stdin, io::sink());
        shard.run_until(|shard| shard.link.state() == LinkState::Exhausted);
        shard.arrivals
    }

    fn turn(&mut self, visit: impl FnOnce(&mut StdioLink, &mut Turn<'_>)) {
        let mut turn = Turn {
            now: Now::default(),
            io: &mut NoIo,
            room: Room {
                messages: self.room_messages,
                bytes: usize::MAX,
            },
            arrivals: &mut self.arrivals,
            outcomes: &mut self.outcomes,
            deadline: Moment::NEVER,
        };
        visit(&mut self.link, &mut turn);
        self.room_messages = turn.room.messages;
    }

    /// Gives turns only when woken, so that a missing wake fails the test.
    fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        loop {
            self.turn(|link, turn| {
                link.poll(turn);
                link.flush(turn);
            });
            if is_done(self) {
                return;
            }
            self.wakes.recv_timeout(Duration::from_secs(60)).unwrap();
        }
    }

    fn send(&mut self, number: u32, payload: &str) -> Offer {
        let outgoing = Outgoing {
            fence: None,
            envelope: &Envelope::new(payload.to_owned()),
            address: b"out/a",
            sender: &super::Stdout,
            serial: number.into(),
            key: None,
            is_overtaken: false,
        };
        self.link.send(Ticket(number), outgoing, Now::default())
    }
}

fn numbered_payloads(arrivals: &[Arrival]) -> Vec<(u64, &str)> {
    let payload = |arrival| str::from_utf8(Envelope::payload(arrival)).unwrap();
    arrivals
        .iter()
        .map(|arrival| (arrival.receipt.0, payload(&arrival.envelope)))
        .collect()
}

/// Yields one byte a read, each after a refusal, as a slow and non-blocking pipe might.
struct Trickle<R>(R, bool);

impl<R: Read> Read for Trickle<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1 = !self.1;
        if self.1 {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        self.0.read(&mut buffer[..1])
    }
}

#[test]
fn byte_order_marks_crlf_blank_lines_and_no_last_newline_are_fine() {
    let text = "\u{feff}{\"payload\":1}\r\n\r\n \t\n\u{feff}{\"payload\":2}\n{\"payload\":3}";
    for arrivals in [
        Shard::read_all(text.as_bytes()),
        Shard::read_all(Trickle(text.as_bytes(), false)),
    ] {
        assert_eq!(numbered_payloads(&arrivals), [(1, "1"), (4, "2"), (5, "3")]);
        assert!(arrivals.iter().all(|arrival| arrival.fault.is_none()));
    }
}

#[test]
fn a_malformed_line_arrives_whole_with_its_number() {
    let arrivals = Shard::read_all(&b"\n{\"payload\": \xff\r\n{\"payload\":1}\n"[..]);
    let reason = &arrivals[0].fault.as_ref().unwrap().reason;
    assert_eq!(reason.code, ReasonCode::Malformed);
    assert!(reason.detail.starts_with("line 2 of stdin: "), "{reason}");
    assert_eq!(arrivals[0].envelope.payload(), b"{\"payload\": \xff");
    assert_eq!(numbered_payloads(&arrivals[1..]), [(3, "1")]);
}

#[test]
fn overlong_lines_go_to_a_scratch_file_and_the_next_line_flows() {
    let long = ["ab".repeat(100_000), "c".repeat(7000), "d".repeat(7000)];
    let text = format!("{}\n{}\n{{\"payload\":1}}\n{}", long[0], long[1], long[2]);
    let mut arrivals = Shard::read_all(Cursor::new(text));
    assert_eq!(numbered_payloads(&[arrivals.remove(2)]), [(3, "1")]);
    assert_eq!(arrivals.len(), long.len());
    for (arrival, line) in arrivals.into_iter().zip(long) {
        let fault = arrival.fault.unwrap();
        assert_eq!(fault.reason.code, ReasonCode::TooLarge);
        let range = fault.payload.unwrap();
        let mut kept = vec![0; range.length as usize];
        range.file.read_at(range.offset, &mut kept).unwrap();
        assert!(kept == line.as_bytes());
    }
}

#[test]
fn an_endless_line_breaks_the_link_after_the_lines_before_it() {
    let mut shard = Shard::new(b"{}\n".chain(io::repeat(b'x')), io::sink());
    shard.run_until(|shard| shard.link.state() != LinkState::Up);
    assert!(matches!(shard.link.state(), LinkState::Broken(cause) if cause.starts_with("line 2 ")));
    assert_eq!(shard.arrivals.len(), 1);
}

/// Empty messages without end, counted.
struct Endless(Arc<AtomicUsize>);

impl Read for Endless {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.fetch_add(1, Ordering::Relaxed);
        b"{}\n".as_slice().read(buffer)
    }
}

#[test]
fn reading_keeps_pace_with_the_room_and_loses_no_line_on_stopping() {
    let lines_read = Arc::<AtomicUsize>::default();
    let mut shard = Shard::new(Endless(Arc::clone(&lines_read)), io::sink());
    shard.room_messages = 100;
    shard.run_until(|shard| shard.room_messages == 0);
    assert_eq!(shard.arrivals.len(), 100);

    shard.link.stop_receiving();
    shard.room_messages = usize::MAX;
    shard.run_until(|shard| shard.arrivals.len() == lines_read.load(Ordering::Relaxed));
    // One batch may be with the link, one in the queue and one with the thread.
    assert!(shard.arrivals.len() <= 103);
}

#[test]
fn the_line_to_resume_at_is_the_first_that_is_not_settled() {
    let mut shard = Shard::new(&b"{}\n\n{}\n{}\n"[..], io::sink());
    shard.run_until(|shard| shard.link.state() == LinkState::Exhausted);
    let resumptions = [0, 2, 1].map(|index| {
        shard.link.acknowledge(shard.arrivals[index].receipt);
        shard.link.input.as_ref().unwrap().line_to_resume_at()
    });
    assert_eq!(resumptions, [Some(3), Some(3), None]);
}

#[test]
fn a_send_is_accepted_once_its_line_is_written() {
    let (pipe, stdout) = io::pipe().unwrap();
    let mut shard = Shard::new(io::empty(), stdout);
    assert!(matches!(shard.send(7, "two\nlines"), Offer::Taken));
    shard.link.close();
    assert_ne!(shard.link.state(), LinkState::Closed);
    shard.run_until(|shard| shard.link.state() == LinkState::Closed);
    assert_eq!(shard.outcomes, [(Ticket(7), Outcome::Accepted)]);
    drop(shard);

    let lines: Vec<_> = BufReader::new(pipe).lines().map(Result::unwrap).collect();
    assert_eq!(lines.len(), 1);
    assert!(lines[0].contains(r#""address":"out/a""#), "{}", lines[0]);
    assert_eq!(
        line::parse(lines[0].as_bytes()).unwrap().payload(),
        b"two\nlines"
    );
}

#[test]
fn a_stalled_reader_pushes_back_and_sees_each_line_once_despite_timeouts() {
    let (pipe, stdout) = io::pipe().unwrap();
    let mut shard = Shard::new(io::empty(), stdout);
    // Two of these fill a batch, which is more than a pipe holds.
    let payload = |number: u32| number.to_string() + &"x".repeat(200_000);
    for number in 0..4 {
        assert!(matches!(shard.send(number, &payload(number)), Offer::Taken));
        if number == 1 {
            shard.turn(StdioLink::flush);
        }
    }
    assert!(matches!(shard.send(4, "more"), Offer::Busy));
    shard.turn(StdioLink::send_timed_out);
    shard.turn(StdioLink::send_timed_out);
    let each = |outcome: Outcome| [0, 1, 2, 3].map(|number| (Ticket(number), outcome.clone()));
    assert_eq!(
        std::mem::take(&mut shard.outcomes),
        each(Outcome::Interrupted)
    );

    let reader = thread::spawn(move || {
        let first_byte =
            |text: io::Result<String>| line::parse(text.unwrap().as_bytes()).unwrap().payload()[0];
        BufReader::new(pipe)
            .lines()
            .map(first_byte)
            .collect::<Vec<_>>()
    });
    for number in 0..4 {
        while matches!(shard.send(number, &payload(number)), Offer::Busy) {
            shard.wakes.recv_timeout(Duration::from_secs(60)).unwrap();
            shard.turn(StdioLink::poll);
        }
    }
    shard.run_until(|shard| shard.outcomes.len() == 4);
    assert_eq!(shard.outcomes, each(Outcome::Accepted));
    drop(shard);
    assert_eq!(reader.join().unwrap(), b"0123");
}

#[test]
fn a_closed_stdout_breaks_the_link_and_accepts_nothing() {
    let (pipe, stdout) = io::pipe().unwrap();
    drop(pipe);
    let mut shard = Shard::new(io::empty(), stdout);
    shard.send(1, "lost");
    shard.run_until(|shard| matches!(shard.link.state(), LinkState::Broken(_)));
    assert_eq!(shard.outcomes, [(Ticket(1), Outcome::Interrupted)]);
    assert!(matches!(shard.send(1, "lost"), Offer::Busy));
    shard.link.close();
    assert_eq!(shard.link.state(), LinkState::Closed);
}
