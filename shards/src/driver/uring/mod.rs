//! The io_uring driver.
//!
//! One system call ends a turn: it makes the turn's small sends, starts its receives, sleeps, and returns with
//! their data. Operations are queued only just before that call, so none can name a descriptor that was closed.
//!
//! The kernel writes into a stream's inbox until its receive completes. So a stream, and with it the inbox,
//! stays in its slot until then, even when it is closed or the ring is dropped.

mod stream;

use std::io::{self, ErrorKind};
use std::net::TcpStream;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, opcode, squeue};
use slab::Slab;

use self::stream::{Input, Stream};
use super::Reactor;

const ENTRIES: u32 = 256;
/// How many waits of a second a drop gives the kernel to hand the buffers back.
const FAREWELL_WAITS_MAX: usize = 64;

/// The low bits of an operation's tag. The others are its stream's number.
const RECEIVE: u64 = 0;
const SEND: u64 = 1;
const POLL: u64 = 2;
const CANCEL: u64 = 3;
const BELL: u64 = 4;
const ALARM: u64 = 5;
const KIND_BITS: u32 = 3;

fn tag(stream: usize, kind: u64) -> u64 {
    (stream as u64) << KIND_BITS | kind
}

struct Bell(OwnedFd);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        // It fails only if a wake-up is already due.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

pub(super) struct Ring {
    ring: IoUring,
    streams: Slab<Stream>,
    bell: Arc<Bell>,
    is_bell_polled: bool,
    /// Closed streams whose operations have yet to be cancelled.
    closed: Vec<usize>,
    /// Sends whose completions have not been seen.
    sends: usize,
    /// Whether something has completed since the shard's last turn.
    has_news: bool,
    /// When the earliest timer fires. It outlasts many waits, which saves each the setting and cancelling of its own.
    alarm: Option<Instant>,
    alarm_span: Box<Timespec>,
}

impl Ring {
    pub fn new() -> io::Result<Self> {
        // Since Linux 6.1 receives can wait until the shard asks, which lets a pause gather a batch.
        let deferring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .build(ENTRIES);
        let ring = deferring.or_else(|_| IoUring::new(ENTRIES))?;
        if !ring.params().is_feature_resource_tagging() {
            return Err(io::Error::other("it needs Linux 5.13 or later"));
        }
        let bell = rustix::event::eventfd(
            0,
            rustix::event::EventfdFlags::CLOEXEC | rustix::event::EventfdFlags::NONBLOCK,
        )?;
        let mut ring = Self {
            ring,
            streams: Slab::new(),
            bell: Arc::new(Bell(bell)),
            is_bell_polled: false,
            closed: Vec::new(),
            sends: 0,
            has_news: false,
            alarm: None,
            alarm_span: Box::default(),
        };
        // A sandbox may allow the set-up and deny the use.
        ring.wait(Duration::ZERO)?;
        Ok(ring)
    }

    /// Queues an operation for each thing that the turn has left to do.
    fn queue_all(&mut self) -> io::Result<()> {
        let ring = &mut self.ring;
        if !std::mem::replace(&mut self.is_bell_polled, true) {
            // Every write to it completes the poll anew, so it is never read.
            let poll =
                opcode::PollAdd::new(Fd(self.bell.0.as_raw_fd()), libc::POLLIN as u32).multi(true);
            queue(ring, poll.build(), BELL)?;
        }
        for number in self.closed.drain(..) {
            for kind in [RECEIVE, POLL] {
                queue(
                    ring,
                    opcode::AsyncCancel::new(tag(number, kind)).build(),
                    CANCEL,
                )?;
            }
        }
        for (number, stream) in &mut self.streams {
            let Some(socket) = stream.socket.as_ref().map(|socket| Fd(socket.as_raw_fd())) else {
                continue;
            };
            // A send may find the socket full, and only this poll would then end the sleep.
            if (stream.is_jammed || !stream.outbox.is_empty())
                && !std::mem::replace(&mut stream.is_polled, true)
            {
                queue(
                    ring,
                    opcode::PollAdd::new(socket, libc::POLLOUT as u32)
                        .multi(true)
                        .build(),
                    tag(number, POLL),
                )?;
            }
            if !stream.is_jammed && !stream.outbox.is_empty() {
                let send =
                    opcode::Send::new(socket, stream.outbox.as_ptr(), stream.outbox.len() as u32);
                self.sends += 1;
                queue(
                    ring,
                    send.flags(libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL).build(),
                    tag(number, SEND),
                )?;
            }
            if matches!(stream.input, Input::Wanted) {
                stream.input = Input::Submitted;
                let receive =
                    opcode::Recv::new(socket, stream.inbox.as_mut_ptr(), stream.inbox.len() as u32);
                queue(ring, receive.build(), tag(number, RECEIVE))?;
            }
        }
        Ok(())
    }

    /// Submits what is queued, and waits for every send and up to `timeout` for `more` other completions.
    fn enter(&mut self, mut more: usize, mut timeout: Option<Duration>) -> io::Result<()> {
        // A busy shard learns without a system call that there is nothing to do.
        let queue = self.ring.submission();
        let is_needed =
            self.sends + more > 0 || !queue.is_empty() || queue.taskrun() || queue.cq_overflow();
        drop(queue);
        if !is_needed {
            self.reap();
            return Ok(());
        }
        // Otherwise `top` shows an idle shard as waiting for a disk.
        let mut flags = EnterFlags::empty();
        flags.set(
            EnterFlags::NO_IOWAIT,
            self.ring.params().is_feature_no_iowait(),
        );
        loop {
            let timespec = timeout.map(Timespec::from);
            let arguments = timespec
                .iter()
                .fold(SubmitArgs::new(), SubmitArgs::timespec);
            match self.ring.submitter().submit_with_args_and_flags(
                self.sends + more,
                &arguments,
                flags,
            ) {
                Err(error)
                    if !matches!(
                        error.raw_os_error(),
                        Some(libc::ETIME | libc::EINTR | libc::EBUSY | libc::EAGAIN)
                    ) =>
                {
                    return Err(error);
                }
                _ => self.reap(),
            }
            // A send never waits for room, so it is over as soon as it is submitted.
            if self.sends == 0 && self.ring.submission().is_empty() {
                return Ok(());
            }
            (more, timeout) = (0, Some(Duration::from_millis(1)));
        }
    }

    /// Makes sure that a timer fires within `span`.
    fn set_alarm(&mut self, span: Duration) -> io::Result<()> {
        let now = Instant::now();
        if self.alarm.is_some_and(|due| now < due && due <= now + span) {
            return Ok(());
        }
        (self.alarm, *self.alarm_span) = (Some(now + span), span.into());
        queue(
            &mut self.ring,
            opcode::Timeout::new(&*self.alarm_span).build(),
            ALARM,
        )
    }

    fn reap(&mut self) {
        for completion in self.ring.completion() {
            let (number, kind) = (
                (completion.user_data() >> KIND_BITS) as usize,
                completion.user_data() % (1 << KIND_BITS),
            );
            let result = usize::try_from(completion.result())
                .map_err(|_| io::Error::from_raw_os_error(-completion.result()));
            self.has_news |= kind != SEND || result.is_err();
            match kind {
                RECEIVE => self.streams[number].received(result),
                POLL => {
                    let stream = &mut self.streams[number];
                    (stream.is_jammed, stream.is_polled) =
                        (false, io_uring::cqueue::more(completion.flags()));
                }
                SEND => {
                    self.sends -= 1;
                    self.streams[number].sent(result);
                }
                BELL => self.is_bell_polled = io_uring::cqueue::more(completion.flags()),
                _ => {}
            }
            if matches!(kind, RECEIVE | POLL)
                && self.streams[number].socket.is_none()
                && !self.streams[number].is_in_use()
            {
                self.streams.remove(number);
                self.closed.retain(|closed| *closed != number);
            }
        }
    }
}

#[expect(
    unsafe_code,
    reason = "only the ring can make a turn's sends and receives in one system call"
)]
fn queue(ring: &mut IoUring, operation: squeue::Entry, tag: u64) -> io::Result<()> {
    if ring.submission().is_full() {
        ring.submit()?;
    }
    // SAFETY: a timeout points at `alarm_span`, which the kernel copies in the `enter` that follows at once.
    // Otherwise only a receive and a send point at memory, which is a stream's inbox or outbox, on the heap.
    // Nothing touches or frees an inbox while its input is `Submitted`. Nothing but `reap` touches an outbox
    // until `enter` has seen every send complete. After an error the ring is only dropped, which leaks the
    // buffers unless all their operations are over.
    unsafe { ring.submission().push(&operation.user_data(tag)) }
        .map_err(|_| ErrorKind::OutOfMemory.into())
}

impl Reactor for Ring {
    fn waker(&self) -> Waker {
        self.bell.clone().into()
    }

    fn adopt(&mut self, stream: TcpStream) -> io::Result<usize> {
        Ok(self.streams.insert(Stream::new(stream)))
    }

    fn read(&mut self, stream: usize, buffer: &mut [u8]) -> io::Result<usize> {
        self.streams[stream].read(buffer)
    }

    fn write(&mut self, stream: usize, bytes: &[u8]) -> io::Result<usize> {
        self.streams[stream].write(bytes)
    }

    fn write_deferred(&mut self, stream: usize, bytes: &[u8]) -> io::Result<usize> {
        self.streams[stream].write_deferred(bytes)
    }

    fn close(&mut self, number: usize) {
        let stream = &mut self.streams[number];
        stream.close();
        if stream.is_in_use() {
            self.closed.push(number);
        } else {
            self.streams.remove(number);
        }
    }

    fn pause(&mut self, span: Duration) -> io::Result<()> {
        self.queue_all()?;
        self.enter(ENTRIES as usize, Some(span))
    }

    fn wait(&mut self, timeout: Duration) -> io::Result<()> {
        self.queue_all()?;
        if self.has_news || timeout.is_zero() {
            self.enter(0, Some(Duration::ZERO))?;
        } else {
            self.set_alarm(timeout)?;
            self.enter(1, None)?;
        }
        self.has_news = false;
        Ok(())
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        if self.sends == 0 {
            let open: Vec<_> = self
                .streams
                .iter()
                .filter(|(_, stream)| stream.socket.is_some())
                .map(|(number, _)| number)
                .collect();
            open.into_iter().for_each(|number| self.close(number));
            for _ in 0..FAREWELL_WAITS_MAX {
                if self.streams.is_empty() || self.wait(Duration::from_secs(1)).is_err() {
                    break;
                }
            }
        }
        if !self.streams.is_empty() {
            std::mem::forget(std::mem::take(&mut self.streams));
        }
    }
}
