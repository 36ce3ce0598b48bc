//! The publisher and the subscriber of one trial, on one thread.

use std::collections::VecDeque;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use super::link::Link;
use super::messages::Messages;
use super::tally::Tally;
use super::{Address, Plan};
use crate::harness::stub::wire::{self, Frame, Publish};
use crate::harness::stub::{Socket, Zipf};

const PUBLISHER: Token = Token(0);
const SUBSCRIBER: Token = Token(1);
const TIMER: Token = Token(2);
/// The most that is encoded for one write.
const BATCH_BYTES: usize = 256 * 1024;
/// Short enough for any Keep Alive that a broker may impose. A subscriber at QoS 0 sends nothing else.
const PING_INTERVAL_NS: u64 = 5_000_000_000;
const PINGREQ: [u8; 2] = [0xc0, 0];
const PACKET_TYPE: u8 = 0xf0;
const QOS: u8 = 0x06;
const NANOSECONDS: u128 = 1_000_000_000;

/// Call [`turn`](Self::turn) in a loop.
pub struct Session<'a> {
    /// The record of all messages.
    pub tally: Tally,
    /// The sum of the times from a message's write until the broker's ack.
    pub ack_wait_ns: u64,
    /// What is sent.
    pub messages: Messages,
    plan: &'a Plan,
    in_flight_max: u64,
    /// The count of probes that are sent, and that are to be.
    probes: (u64, u64),
    zipf: Option<Zipf>,
    poll: Poll,
    events: Events,
    /// epoll's own timeout counts milliseconds, which would show in every latency at a fixed rate.
    timer: OwnedFd,
    publisher: Link,
    subscriber: Link,
    /// The count of PUBLISH packets, with probes.
    packets: u64,
    /// When each unacknowledged one was written.
    unacknowledged_ns: VecDeque<u64>,
    /// When publishing began, while it lasts.
    started_ns: Option<u64>,
    pinged_ns: u64,
    epoch: Instant,
}

impl<'a> Session<'a> {
    /// Connects to `address` to publish, and subscribes at `return_address`.
    pub fn open(address: &Address, return_address: &Address, plan: &'a Plan) -> Result<Self> {
        let poll = Poll::new()?;
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let registry = poll.registry();
        registry.register(&mut SourceFd(&timer.as_raw_fd()), TIMER, Interest::READABLE)?;
        let run = fastrand::u32(..);
        let link = |address, role, filters, token| {
            Link::open(
                address,
                format!("bench-{run:08x}-{role}"),
                filters,
                registry,
                token,
            )
        };
        Ok(Self {
            subscriber: link(return_address, "sub", &plan.filters, SUBSCRIBER)?,
            publisher: link(address, "pub", &[], PUBLISHER)?,
            tally: Tally::new(plan.checks_order),
            ack_wait_ns: 0,
            plan,
            in_flight_max: plan.window.into(),
            messages: Messages::new(plan),
            probes: (0, 0),
            zipf: (plan.skew > 0.0).then(|| Zipf::new(plan.keys, plan.skew)),
            poll,
            events: Events::with_capacity(4),
            timer,
            packets: 0,
            unacknowledged_ns: VecDeque::new(),
            started_ns: None,
            pinged_ns: 0,
            epoch: Instant::now(),
        })
    }

    /// How many unacknowledged messages the broker takes.
    pub fn receive_maximum(&self) -> u16 {
        self.publisher.receive_maximum
    }

    /// Publishes from now on however many messages have yet to come back, as a real publisher does.
    pub fn ignore_window(&mut self) {
        self.in_flight_max = u64::MAX;
    }

    /// Starts the flow of messages, once, or stops it.
    pub fn set_publishing(&mut self, publishing: bool) {
        self.started_ns = publishing.then(|| self.now_ns());
    }

    /// Queues messages that show whether the path is open, and that may get lost, unless earlier ones are still
    /// queued. Gives the number of the first that it may have queued.
    pub fn send_probes(&mut self, count: u64) -> u64 {
        let (sent, wanted) = self.probes;
        if sent == wanted {
            self.probes.1 += count;
        }
        wanted
    }

    /// The oldest message that has been missing for longer than `patience`.
    pub fn overdue(&self, patience: Duration) -> Option<u64> {
        let (sequence, sent_ns) = self.tally.oldest_missing()?;
        (Duration::from_nanos(self.now_ns() - sent_ns) > patience).then_some(sequence)
    }

    /// Waits up to `timeout` for work, then serves each connection once.
    pub fn turn(&mut self, timeout: Duration) -> Result<()> {
        self.wait(timeout)?;
        let epoch = self.epoch;
        let now_ns = move || epoch.elapsed().as_nanos() as u64;
        let mut read_ns = None;
        self.subscriber.receive(|frame, output| {
            let Some(received) = parse_publish(frame)? else {
                return Ok(());
            };
            if received.packet_id != 0 {
                output.extend(wire::puback(received.packet_id));
            }
            let read_ns = *read_ns.get_or_insert_with(now_ns);
            Ok(self
                .tally
                .record_arrival(&mut self.messages, &received, read_ns)?)
        })?;
        self.subscriber.flush()?;
        let read_ns = now_ns();
        self.publisher.receive(|frame, _| {
            if frame.first_byte != wire::PUBACK { return Ok(()); }
            if let [_, _, reason @ 0x80..=0xff, ..] = frame.body {
                bail!("the broker refused a message with reason {reason:#04x}; check its access rules and quotas");
            }
            let written_ns = self.unacknowledged_ns.pop_front();
            self.ack_wait_ns += read_ns - written_ns.context("the broker sent an ack too many")?;
            Ok(())
        })?;
        if read_ns - self.pinged_ns >= PING_INTERVAL_NS {
            self.pinged_ns = read_ns;
            self.publisher.output.extend(PINGREQ);
            self.subscriber.output.extend(PINGREQ);
        }
        self.publish();
        self.publisher.flush()
    }

    fn publish(&mut self) {
        let now_ns = self.now_ns();
        while self.can_probe() {
            let packet_id = self.open_packet(now_ns);
            self.messages
                .encode_probe(self.probes.0, packet_id, &mut self.publisher.output);
            self.probes.0 += 1;
        }
        while let Some(intended_ns) = self.next_due_ns(now_ns).filter(|&due| due <= now_ns) {
            let sequence = self.tally.sent();
            let key = match &self.zipf {
                Some(zipf) => zipf.key_of(sequence) as u32,
                None => (sequence % u64::from(self.plan.keys)) as u32,
            };
            let packet_id = self.open_packet(now_ns);
            let is_expected =
                self.messages
                    .encode(sequence, key, packet_id, &mut self.publisher.output);
            self.tally
                .record_sent(key, intended_ns, now_ns, is_expected);
        }
    }

    /// When the next message should be sent, if there is room for it.
    fn next_due_ns(&self, now_ns: u64) -> Option<u64> {
        let has_room = self.tally.has_room(self.in_flight_max)
            && self.broker_has_room()
            && self.publisher.output.len() < BATCH_BYTES;
        let started_ns = self.started_ns.filter(|_| has_room)?;
        Some(self.plan.rate.map_or(now_ns, |rate| {
            started_ns + (u128::from(self.tally.sent()) * NANOSECONDS / u128::from(rate)) as u64
        }))
    }

    fn can_probe(&self) -> bool {
        self.probes.0 < self.probes.1
            && self.broker_has_room()
            && self.publisher.output.len() < BATCH_BYTES
    }

    fn broker_has_room(&self) -> bool {
        self.unacknowledged_ns.len() < usize::from(self.receive_maximum())
    }

    fn open_packet(&mut self, now_ns: u64) -> u16 {
        self.unacknowledged_ns.push_back(now_ns);
        self.packets += 1;
        wire::packet_id_of(self.packets)
    }

    fn wait(&mut self, timeout: Duration) -> Result<()> {
        let now_ns = self.now_ns();
        let pause_ns = self
            .next_due_ns(now_ns)
            .map(|due| due.saturating_sub(now_ns));
        let is_busy = pause_ns == Some(0)
            || self.can_probe()
            || self.publisher.has_work()
            || self.subscriber.has_work();
        if let Some(pause_ns) = pause_ns.filter(|_| !is_busy) {
            let once = Itimerspec {
                it_interval: Timespec::default(),
                it_value: Duration::from_nanos(pause_ns).try_into()?,
            };
            timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
        }
        let timeout = if is_busy { Duration::ZERO } else { timeout };
        Socket::wait(&mut self.poll, &mut self.events, Some(timeout))?;
        for event in &self.events {
            match event.token() {
                PUBLISHER => self.publisher.socket.handle_event(event),
                SUBSCRIBER => self.subscriber.socket.handle_event(event),
                _ => {}
            }
        }
        Ok(())
    }

    fn now_ns(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }
}

/// `None` for another packet. A route may lower the QoS to 0, and the packet id is then 0.
fn parse_publish<'a>(frame: &Frame<'a>) -> Result<Option<Publish<'a>>> {
    if frame.first_byte & PACKET_TYPE != wire::PUBLISH_QOS_1 & PACKET_TYPE {
        return Ok(None);
    }
    let publish = match frame.first_byte & QOS {
        0 => Publish::parse_at_qos_0(frame.body),
        _ => Publish::parse(frame.body),
    };
    publish
        .context("the broker sent a malformed PUBLISH")
        .map(Some)
}
