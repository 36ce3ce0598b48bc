//! One client of a broker, through all of its connections. `reading` deals with what comes in.

mod reading;

use std::time::Duration;

use shardbridge_core::ports::bridging::Retirement;
use shardbridge_core::ports::ledger::Account;
use shardbridge_core::ports::{
    Connector, Io, Link, LinkSetup, LinkState, Offer, Outgoing, Receipt, Ticket, Turn,
};
use shardbridge_core::time::{Moment, Now};

use super::Blueprint;
use super::buffer::ReceiveBuffer;
use super::codec::control::{self, Terms};
use super::connection::{Blame, Dialer, KeepAlive, Loss};
use super::drops::{self, DropWatch};
use super::inbound::{Inbound, Pause, Way};
use super::options::{Broker, SessionOptions};
use super::outbound::Outbound;
use super::output::Output;
use super::stream::Stream;
use super::subscriptions::Subscriptions;

/// Closing a socket with unread input resets it, which can cost the broker our last acks. So we wait
/// this long for the broker to close first.
const LINGER: Duration = Duration::from_secs(2);
const SCRATCH_RETRY: Duration = Duration::from_secs(1);
/// Mosquitto discards the packets that its socket does not take, beyond 1,000 by default. With a
/// window of about that size, they wait in its queue of messages instead.
const NARROW_WINDOW_MAX: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Without a socket, until this moment.
    Waiting(Moment),
    /// Before the CONNACK, which is due by this moment.
    Connecting(Moment),
    Connected,
    /// After our DISCONNECT. Once that is written, there is a moment at which to hang up.
    Closing(Moment),
    Closed,
}

pub struct MqttLink {
    name: String,
    options: SessionOptions,
    phase: Phase,
    dialer: Dialer,
    keep_alive: KeepAlive,
    stream: Option<Stream>,
    input: ReceiveBuffer,
    output: Output,
    subscriptions: Subscriptions,
    inbound: Inbound,
    outbound: Outbound,
    drops: DropWatch,
    /// Why the socket was not read to its end.
    pause: Option<Pause>,
    /// A failed write. What the broker said before it is still read.
    write_failure: Option<Loss>,
    /// Why the link is not connected.
    cause: String,
    /// Per broker, the failure that was logged since the last connection.
    logged: Vec<String>,
    has_connected: bool,
}

impl MqttLink {
    pub fn new(blueprint: Blueprint, account: Option<Box<dyn Account>>, setup: &LinkSetup) -> Self {
        let send_maximum = blueprint.send_maximum();
        let Blueprint {
            name,
            options,
            filters,
            sends_qos2,
            ..
        } = blueprint;
        let is_receiving = setup.receive && (account.is_some() || !filters.all.is_empty());
        Self {
            phase: Phase::Waiting(Moment::default()),
            dialer: Dialer::new(options.brokers.len(), options.backoff, setup.seed),
            keep_alive: KeepAlive::new(0, Moment::default()),
            stream: None,
            input: ReceiveBuffer::default(),
            output: Output::default(),
            subscriptions: Subscriptions::new(&name, filters, account, &options),
            inbound: Inbound::new(
                &name,
                options.version,
                setup.limits.max_message_bytes,
                is_receiving,
            ),
            outbound: Outbound::new(&name, options.version, send_maximum, sends_qos2),
            drops: DropWatch::new(&name, options.version, options.brokers.len()),
            pause: None,
            write_failure: None,
            cause: "connecting".into(),
            logged: vec![String::new(); options.brokers.len()],
            has_connected: false,
            name,
            options,
        }
    }

    fn broker(&self) -> &Broker {
        &self.options.brokers[self.dialer.broker()]
    }

    fn advance(&mut self, turn: &mut Turn<'_>) -> Result<(), Loss> {
        let now = turn.now.moment;
        if !matches!(self.phase, Phase::Closing(_) | Phase::Closed) {
            self.inbound.drain(&mut Way {
                turn,
                subscriptions: &self.subscriptions,
                output: &mut self.output,
            })?;
        }
        self.read(turn)?;
        if let Some(loss) = self.write_failure.take() {
            return Err(loss);
        }
        match self.phase {
            Phase::Waiting(until) if now >= until => self.dial(turn),
            Phase::Connecting(due) if now >= due => Err(Loss::new(
                Blame::Other,
                format!("no answer within {:?}", self.options.connect_timeout),
            )),
            Phase::Closing(due) if now >= due => Err(Loss::new(Blame::Other, "closed")),
            Phase::Connected => self.tend(now),
            _ => Ok(()),
        }
    }

    fn dial(&mut self, turn: &mut Turn<'_>) -> Result<(), Loss> {
        self.phase = Phase::Connecting(turn.now.moment + self.options.connect_timeout);
        let stream = Stream::connect(turn.io, self.broker());
        self.stream =
            Some(stream.map_err(|error| Loss::new(Blame::Other, format!("TLS failed: {error}")))?);
        self.output
            .put(|out| control::put_connect(out, &self.options));
        // Only a read that would block earns a turn when the answer comes.
        self.read(turn)
    }

    fn connected(&mut self, terms: &Terms, now: Moment) {
        let is_resumed = self.dialer.connected(now) && terms.session_present;
        let asked_s = self.options.session_expiry_s;
        let expiry_s = terms.session_expiry_s.unwrap_or(asked_s);
        let (name, broker) = (&self.name, self.broker());
        let resumed = if terms.session_present {
            ", and resumed its session"
        } else {
            ""
        };
        tracing::info!("{name}: connected to {broker}{resumed}");
        if self.inbound.is_receiving() {
            if self.has_connected && asked_s > 0 && !terms.session_present {
                tracing::warn!(
                    "{name}: {broker} no longer has the session, so what it had queued is lost"
                );
            }
            if !self.has_connected && expiry_s < asked_s {
                tracing::warn!(
                    "{name}: {broker} keeps the session for only {expiry_s} s without a connection"
                );
            }
        }
        self.phase = Phase::Connected;
        self.has_connected = true;
        self.logged.iter_mut().for_each(String::clear);
        self.keep_alive =
            KeepAlive::new(terms.keep_alive_s.unwrap_or(self.options.keep_alive_s), now);
        self.subscriptions
            .connected(terms, self.dialer.broker(), is_resumed);
        let is_mosquitto = self.options.is_mosquitto(terms);
        let must_keep_up = is_mosquitto && self.options.source_window() > NARROW_WINDOW_MAX;
        self.inbound
            .connected(asked_s > 0 && expiry_s > 0, is_resumed, must_keep_up);
        let is_watched = is_mosquitto && self.inbound.is_receiving();
        self.drops.connected(self.dialer.broker(), is_watched, now);
        self.outbound.connected(terms, is_resumed, &mut self.output);
    }

    /// Runs the timers of a connection that stands.
    fn tend(&mut self, now: Moment) -> Result<(), Loss> {
        if self.output.is_flooded() {
            return Err(Loss::new(
                Blame::Other,
                "the broker does not read the answers that it asks for",
            ));
        }
        if self.pause.is_some() {
            self.keep_alive.excuse();
            self.subscriptions.excuse(now);
        }
        if self.keep_alive.poll(now)? {
            self.output.put_control(control::PINGREQ);
        }
        if self.inbound.is_receiving() {
            self.subscriptions.poll(&mut self.output, now)?;
            let is_subscribed = || self.subscriptions.brings(drops::TOPIC);
            self.drops.poll(is_subscribed, &mut self.output, now);
        }
        Ok(())
    }

    fn lose(&mut self, loss: &Loss, turn: &mut Turn<'_>) {
        let now = turn.now.moment;
        let written = self.stream.as_ref().map_or(0, Stream::written);
        if let Some(stream) = self.stream.take() {
            stream.close(turn.io);
        }
        self.input.clear();
        self.output = Output::default();
        (self.pause, self.write_failure) = (None, None);
        let was_sending = self.outbound.disconnected(loss, written, turn.outcomes);
        self.phase = match self.phase {
            Phase::Waiting(until) => Phase::Waiting(until),
            Phase::Connecting(_) => {
                self.cause = format!("cannot connect to {}: {}", self.broker(), loss.cause);
                let logged = &mut self.logged[self.dialer.broker()];
                if *logged != self.cause {
                    logged.clone_from(&self.cause);
                    tracing::warn!("{}: {}; still trying", self.name, self.cause);
                }
                self.outbound.unreachable();
                Phase::Waiting(now + self.dialer.failed(written > 0))
            }
            Phase::Connected => {
                self.cause = format!("lost the connection to {}: {}", self.broker(), loss.cause);
                tracing::warn!("{}: {}; reconnecting", self.name, self.cause);
                self.inbound.disconnected();
                if self.outbound.has_progressed() {
                    self.dialer.progressed();
                }
                Phase::Waiting(now + self.dialer.lost(loss.blame, was_sending, now))
            }
            Phase::Closing(_) | Phase::Closed => Phase::Closed,
        };
    }

    /// Whether something that we need may be queued behind the broker's PUBLISHes.
    #[inline]
    fn must_read(&self) -> bool {
        self.outbound.is_waiting()
            || self.subscriptions.awaits_answer()
            || self.write_failure.is_some()
    }

    fn schedule(&self, turn: &mut Turn<'_>) {
        let now = turn.now.moment;
        match self.phase {
            Phase::Waiting(due) | Phase::Connecting(due) | Phase::Closing(due) => turn.wake_by(due),
            Phase::Connected => {
                turn.wake_by(self.keep_alive.deadline());
                if self.inbound.is_receiving() {
                    turn.wake_by(self.subscriptions.deadline());
                    turn.wake_by(self.drops.deadline());
                }
            }
            Phase::Closed => {}
        }
        match self.pause {
            _ if self.write_failure.is_some() => turn.wake_by(now),
            Some(_) if !self.inbound.is_receiving() => turn.wake_by(now),
            Some(Pause::Room) if self.must_read() => turn.wake_by(now),
            Some(Pause::Scratch) => turn.wake_by(now + SCRATCH_RETRY),
            _ => {}
        }
    }
}

impl Link for MqttLink {
    fn poll(&mut self, turn: &mut Turn<'_>) {
        if let Err(loss) = self.advance(turn) {
            self.lose(&loss, turn);
        }
        self.schedule(turn);
    }

    fn send(&mut self, ticket: Ticket, outgoing: Outgoing<'_>, now: Now) -> Offer {
        if self.phase != Phase::Connected {
            return Offer::Busy;
        }
        self.outbound
            .send(ticket, outgoing, now.unix_ms, &mut self.output)
    }

    fn acknowledge(&mut self, receipt: Receipt) {
        if self.phase == Phase::Connected {
            self.inbound.acknowledge(receipt, &mut self.output);
        }
    }

    fn flush(&mut self, turn: &mut Turn<'_>) {
        if let Some(stream) = &mut self.stream {
            let (before, was_full) = (stream.written(), !self.output.has_room());
            if self.outbound.has_unwritten_qos0() {
                // Such a message counts as delivered once it is written.
                turn.io.allow_deferred_writes(false);
            }
            if let Err(error) = stream.write(turn.io, &mut self.output) {
                self.write_failure
                    .get_or_insert_with(|| Loss::new(Blame::Message, error.to_string()));
            }
            let written = stream.written();
            let may_send = self.outbound.written(written, turn.outcomes);
            if written < self.output.end() && written > before {
                // A ping may be stuck behind a large message that is moving.
                self.keep_alive.excuse();
            }
            if may_send || (was_full && self.output.has_room()) {
                turn.wake_by(turn.now.moment);
            }
            if written == self.output.end() && self.phase == Phase::Closing(Moment::NEVER) {
                self.phase = Phase::Closing(turn.now.moment + LINGER);
            }
        }
        self.schedule(turn);
    }

    fn send_timed_out(&mut self, turn: &mut Turn<'_>) {
        if self.phase == Phase::Connected {
            self.lose(
                &Loss::new(
                    Blame::Message,
                    "a message was not answered within `send_timeout`",
                ),
                turn,
            );
            self.schedule(turn);
        }
    }

    fn source_window(&self) -> usize {
        self.options.source_window()
    }

    fn broker_drops(&self) -> Option<u64> {
        self.drops.rise()
    }

    fn stop_receiving(&mut self) {
        self.inbound.stop();
    }

    fn close(&mut self) {
        self.inbound.stop();
        self.phase = match self.phase {
            Phase::Waiting(_) => Phase::Closed,
            Phase::Connecting(_) => Phase::Closing(Moment::default()),
            Phase::Connected => {
                self.output.put_control(control::DISCONNECT);
                Phase::Closing(Moment::NEVER)
            }
            phase @ (Phase::Closing(_) | Phase::Closed) => phase,
        };
    }

    fn adjust(&mut self, next: &dyn Connector) {
        let next = Blueprint::of(next).expect("a link is adjusted only to what it can become");
        // Recording them again would show the link as down for nothing.
        if !self.subscriptions.has_filters(&next.filters) {
            self.subscriptions.set_filters(next.filters.clone());
        }
        if next.sends_qos2 {
            let output = (self.phase == Phase::Connected).then_some(&mut self.output);
            self.outbound.allow_qos2(output);
        }
    }

    fn abort(&mut self, io: &mut dyn Io) {
        if let Some(stream) = self.stream.take() {
            stream.close(io);
        }
    }

    fn state(&self) -> LinkState<'_> {
        match self.phase {
            Phase::Waiting(_) | Phase::Connecting(_) => LinkState::Down(&self.cause),
            Phase::Connected => match self.subscriptions.trouble() {
                Some(trouble) if self.inbound.is_receiving() => LinkState::Down(trouble),
                _ => LinkState::Up,
            },
            Phase::Closing(_) => LinkState::Down("closing"),
            Phase::Closed => LinkState::Closed,
        }
    }

    fn retirement(&self) -> Retirement {
        self.subscriptions.retirement()
    }

    fn fields_adapted(&self) -> u64 {
        self.outbound.fields_adapted()
    }
}
