//! One client of a broker, through all of its connections. `connecting` starts and ends them, and
//! `reading` deals with what comes in.

mod connecting;
mod reading;

use std::time::Duration;

use shardbridge_core::ports::bridging::Retirement;
use shardbridge_core::ports::ledger::Account;
use shardbridge_core::ports::{
    Connector, Io, Link, LinkSetup, LinkState, Offer, Outgoing, Receipt, Ticket, Turn,
};
use shardbridge_core::time::{Moment, Now};

use super::Blueprint;
use super::codec::{Dialect, control};
use super::connection::{Blame, Dialer, KeepAlive, Loss};
use super::deletions::DeletionSearch;
use super::drops::{self, DropWatch};
use super::inbound::{Inbound, Pause, Way};
use super::options::{Broker, SessionOptions};
use super::outbound::Outbound;
use super::sorting::Sorter;
use super::sorting::echoes::Echoes;
use super::sorting::retained::Retained;
use super::subscriptions::Subscriptions;
use crate::net::buffer::ReceiveBuffer;
use crate::net::output::Output;
use crate::net::stream::Stream;

/// Closing a socket with unread input resets it, which can cost the broker our last acks. So we wait
/// this long for the broker to close first.
const LINGER: Duration = Duration::from_secs(2);
const SCRATCH_RETRY: Duration = Duration::from_secs(1);
/// A broker that sends nothing for this long has nothing queued.
const LULL: Duration = Duration::from_secs(1);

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
    /// That of the present connection or attempt, or of the last.
    dialect: Dialect,
    keep_alive: KeepAlive,
    stream: Option<Stream>,
    input: ReceiveBuffer,
    output: Output,
    subscriptions: Subscriptions,
    inbound: Inbound,
    sorter: Sorter,
    outbound: Outbound,
    drops: DropWatch,
    deletions: DeletionSearch,
    /// When a lull would be over, and how many messages had been handled at its start.
    lull: (Moment, u64),
    /// Why the socket was not read to its end.
    pause: Option<Pause>,
    /// A failed write. What the broker said before it is still read.
    write_failure: Option<Loss>,
    /// Why the link is not connected.
    cause: String,
    /// Per broker, the failure that was logged since the last connection.
    logged: Vec<String>,
    has_connected: bool,
    /// Whether the first connection found no session, and the ledger has yet to say if there should have been one.
    may_have_lost_session: bool,
}

impl MqttLink {
    pub fn new(blueprint: Blueprint, account: Option<Box<dyn Account>>, setup: &LinkSetup) -> Self {
        let Blueprint {
            name,
            session_id,
            options,
            filters,
            sends_qos2,
            usage,
            board,
            ..
        } = blueprint;
        let is_receiving = setup.receive && (account.is_some() || !filters.all.is_empty());
        let dialects = options.dialects(usage);
        let lasting_name = (is_receiving && options.session_expiry_s > 0)
            .then(|| format!("{session_id} {}", options.client_id));
        let retained = Retained::new(
            &filters,
            usage.mirrors_retained,
            &setup.data_dir,
            lasting_name,
        );
        let echoes = Echoes::new(
            board,
            filters.clone(),
            options.no_local.then_some(&options.client_id),
        );
        Self {
            phase: Phase::Waiting(Moment::default()),
            dialect: dialects[0],
            dialer: Dialer::new(options.brokers.len(), dialects, options.backoff, setup.seed),
            keep_alive: KeepAlive::new(0, Moment::default()),
            stream: None,
            input: ReceiveBuffer::default(),
            output: Output::default(),
            sorter: Sorter::new(filters.clone(), retained, echoes),
            subscriptions: Subscriptions::new(&name, filters, account, &options),
            inbound: Inbound::new(&name, setup.limits.max_message_bytes, is_receiving),
            outbound: Outbound::new(&name, options.send_maximum, sends_qos2),
            drops: DropWatch::new(&name, options.brokers.len()),
            deletions: DeletionSearch::default(),
            lull: (Moment::NEVER, 0),
            pause: None,
            write_failure: None,
            cause: "connecting".into(),
            logged: vec![String::new(); options.brokers.len()],
            has_connected: false,
            may_have_lost_session: false,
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
                sorter: &mut self.sorter,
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
            Phase::Connected => self.tend(turn),
            _ => Ok(()),
        }
    }

    /// Runs the timers of a connection that stands.
    fn tend(&mut self, turn: &mut Turn<'_>) -> Result<(), Loss> {
        let now = turn.now.moment;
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
            self.outbound.pinged(self.output.end());
            self.output.put_control(control::PINGREQ);
        }
        self.outbound.poll(now);
        if self.inbound.is_receiving() {
            self.subscriptions.poll(&mut self.output, now)?;
            let is_subscribed = || self.sorter.is_wanted(drops::TOPIC.as_bytes());
            self.drops.poll(is_subscribed, &mut self.output, now);
            self.watch_for_lull(turn);
            self.deletions.poll(
                self.subscriptions.filters(),
                self.dialect.version(),
                &mut self.output,
            );
            if self.may_have_lost_session
                && let Some(was_in_use) = self.subscriptions.leftovers.was_in_use()
            {
                self.may_have_lost_session = false;
                if was_in_use {
                    self.warn_of_lost_session();
                }
            }
        }
        Ok(())
    }

    /// Serves those who wait for the broker's queue to run dry.
    fn watch_for_lull(&mut self, turn: &mut Turn<'_>) {
        let (now, handled) = (turn.now.moment, self.inbound.handled());
        if !self.deletions.needs_ticks() && !self.subscriptions.leftovers.awaits_empty_queue() {
            self.lull.0 = Moment::NEVER;
            return;
        } else if self.lull.0 != Moment::NEVER && now < self.lull.0 {
            return;
        }
        let (due, before) = std::mem::replace(&mut self.lull, (now + LULL, handled));
        if now < due
            || self.pause.is_some()
            || !self.inbound.is_caught_up()
            || self.subscriptions.awaits_answer()
        {
            return;
        }
        if before == handled && self.inbound.is_all_safe() {
            self.subscriptions.leftovers.queue_is_empty();
        }
        for topic in self
            .deletions
            .tick(before == handled, &self.sorter.retained)
        {
            self.inbound.add_deletion(&topic, turn.now.unix_ms);
            turn.wake_by(now);
        }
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
                turn.wake_by(self.outbound.deadline(now));
                if self.inbound.is_receiving() {
                    turn.wake_by(self.subscriptions.deadline());
                    turn.wake_by(self.drops.deadline());
                    turn.wake_by(self.lull.0);
                    if self.deletions.needs_ticks() && self.lull.0 == Moment::NEVER {
                        turn.wake_by(now);
                    }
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
            .send(ticket, outgoing, now, &mut self.sorter, &mut self.output)
    }

    fn acknowledge(&mut self, receipt: Receipt) {
        if !matches!(self.phase, Phase::Closing(_) | Phase::Closed) {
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
                    .get_or_insert_with(|| Loss::hang_up(error.to_string()));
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
            self.outbound.timed_out(turn.now.moment);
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
        self.options.source_window(self.dialect.version())
    }

    fn broker_drops(&self) -> Option<u64> {
        self.drops.rise()
    }

    fn stop_receiving(&mut self) {
        self.inbound.stop();
    }

    fn close(&mut self) {
        self.inbound.stop();
        self.sorter.retained.disconnected(self.inbound.safe());
        if let Err(error) = self.sorter.retained.save() {
            tracing::warn!(
                "{}: cannot note the retained values, so the next start forwards them again: {error}",
                self.name
            );
        }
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
        if *self.subscriptions.filters() != *next.filters {
            self.sorter.set_filters(next.filters.clone());
            self.subscriptions.set_filters(next.filters.clone());
        }
        self.sorter
            .retained
            .set_mirrored(next.usage.mirrors_retained);
        if self.dialer.set_dialects(self.options.dialects(next.usage))
            && self.dialect != Dialect::V5
            && self.stream.is_some()
        {
            self.write_failure = Some(Loss::new(Blame::Other, "the new routes need other terms"));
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
