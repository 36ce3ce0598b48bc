//! The start and the end of each connection.

use shardbridge_core::ports::Turn;
use shardbridge_core::time::Moment;

use super::{MqttLink, Phase};
use crate::mqtt::codec::control::{self, Terms};
use crate::mqtt::codec::{Dialect, Qos};
use crate::mqtt::connection::{Blame, KeepAlive, Loss};
use crate::mqtt::deletions::DeletionSearch;
use crate::mqtt::greeting;
use crate::mqtt::options::BrokerKind;
use crate::mqtt::outbound::Seen;
use crate::mqtt::subscriptions::Footing;
use crate::net::output::Output;
use crate::net::stream::Stream;

/// Mosquitto discards the packets that its socket does not take, beyond 1,000 by default. With a
/// window of about that size, they wait in its queue of messages instead.
const NARROW_WINDOW_MAX: usize = 1024;

impl MqttLink {
    pub(super) fn dial(&mut self, turn: &mut Turn<'_>) -> Result<(), Loss> {
        self.phase = Phase::Connecting(turn.now.moment + self.options.connect_timeout);
        self.dialect = self.dialer.negotiator().dialect();
        let broker = self.broker();
        let stream = Stream::connect(
            turn.io,
            (&broker.host, broker.port),
            broker.tls.as_ref(),
            self.dialer.address(),
        );
        let mut stream =
            stream.map_err(|error| Loss::new(Blame::Other, format!("TLS failed: {error}")))?;
        broker
            .websocket
            .iter()
            .for_each(|upgrade| stream.upgrade(upgrade));
        self.stream = Some(stream);
        self.output
            .put(|out| greeting::put_connect(out, &self.options, self.dialect));
        // Only a read that would block earns a turn when the answer comes.
        self.read(turn)
    }

    /// Takes a CONNACK that lets us in.
    pub(super) fn connected(&mut self, terms: &Terms, turn: &mut Turn<'_>) -> Result<(), Loss> {
        let now = turn.now.moment;
        if !self.dialer.negotiator().accepted() {
            self.output.put_control(control::DISCONNECT);
            if let Some(stream) = &mut self.stream {
                // It only spares the will.
                let _ = stream.write(turn.io, &mut self.output);
            }
            self.phase = Phase::Waiting(now);
            return Err(Loss::new(Blame::Other, "a better dialect gets another try"));
        }
        let is_resumed = self.dialer.connected(now) && terms.session_present;
        let has_fallen_back = self.dialer.negotiator().has_fallen_back();
        self.log_connection(terms, has_fallen_back);
        (self.phase, self.has_connected) = (Phase::Connected, true);
        self.keep_alive =
            KeepAlive::new(terms.keep_alive_s.unwrap_or(self.options.keep_alive_s), now);

        let (kind, mut terms) = (self.broker().kind(terms), *terms);
        if kind == BrokerKind::AwsIot {
            terms.qos_max = terms.qos_max.min(Qos::One);
            self.outbound.keep_pace();
        }
        // RabbitMQ 3 is the commonest broker that has neither MQTT 5 nor a bridge mode.
        let may_be_rabbitmq = kind == BrokerKind::RabbitMq
            || (has_fallen_back && self.dialect == Dialect::V311 && self.broker().kind.is_none());
        terms.shares_available &= !may_be_rabbitmq;
        self.start_receiving(&terms, kind, is_resumed, now);
        self.sorter.connected(may_be_rabbitmq);
        self.outbound
            .connected(&terms, self.dialect, is_resumed, &mut self.output);
        Ok(())
    }

    fn start_receiving(&mut self, terms: &Terms, kind: BrokerKind, is_resumed: bool, now: Moment) {
        let (version, broker) = (self.dialect.version(), self.dialer.broker());
        let retained = &mut self.sorter.retained;
        retained.connected(terms.session_present);
        let refreshes = retained.is_mirrored() && (terms.session_present || !retained.is_empty());
        self.subscriptions.connected(&Footing {
            terms,
            version,
            broker,
            is_resumed,
            refreshes,
            share_obstacle: (!terms.shares_available).then_some(match (kind, self.dialect) {
                (BrokerKind::Other, Dialect::V311) => {
                    "a broker without MQTT 5 may take `$share` for an ordinary level; remove `$share/GROUP/`, or set \
                     `broker_kind: other` if it has shared subscriptions"
                }
                _ => "the broker has no shared subscriptions; remove `$share/GROUP/`",
            }),
        });
        let is_mosquitto = kind == BrokerKind::Mosquitto;
        // A broker that has lost the session may have lost its values too, which nobody has deleted.
        let may_have_missed = refreshes && terms.session_present && !retained.is_empty();
        if may_have_missed && (is_mosquitto || self.dialect == Dialect::Bridge) {
            self.deletions = DeletionSearch::started();
        }
        let asked_s = self.options.session_expiry_s;
        let is_persistent = asked_s > 0 && terms.session_expiry_s != Some(0);
        let must_keep_up = is_mosquitto && self.options.source_window(version) > NARROW_WINDOW_MAX;
        self.inbound
            .connected(self.dialect, is_persistent, is_resumed, must_keep_up);
        self.drops.connected(
            broker,
            version,
            is_mosquitto && self.inbound.is_receiving(),
            now,
        );
    }

    fn log_connection(&mut self, terms: &Terms, has_fallen_back: bool) {
        self.logged.iter_mut().for_each(String::clear);
        let (name, broker, asked_s) = (&self.name, self.broker(), self.options.session_expiry_s);
        let resumed = if terms.session_present {
            ", and resumed its session"
        } else {
            ""
        };
        tracing::info!("{name}: connected to {broker}{resumed}");
        let is_lost = self.inbound.is_receiving() && asked_s > 0 && !terms.session_present;
        if self.has_connected {
            if is_lost {
                self.warn_of_lost_session();
            }
            return;
        }
        if has_fallen_back {
            tracing::warn!(
                "{name}: {broker} refuses MQTT 5, so 3.1.1 is used, which carries no headers or properties"
            );
        }
        if self.dialect == Dialect::V311 && self.sorter.retained.is_mirrored() {
            tracing::warn!(
                "{name}: on this connection {broker} does not say which live messages it retains, so a changed \
                 retained value follows only at the next connect, and a deletion never"
            );
        }
        if let Some(expiry_s) = terms
            .session_expiry_s
            .filter(|expiry_s| *expiry_s < asked_s && self.inbound.is_receiving())
        {
            tracing::warn!(
                "{name}: {broker} keeps the session for only {expiry_s} s without a connection"
            );
        }
        self.may_have_lost_session = is_lost;
    }

    pub(super) fn warn_of_lost_session(&self) {
        let (name, broker) = (&self.name, self.broker());
        tracing::warn!("{name}: {broker} no longer has the session, so what it had queued is lost");
    }

    pub(super) fn lose(&mut self, loss: &Loss, turn: &mut Turn<'_>) {
        let now = turn.now.moment;
        let written = self.stream.as_ref().map_or(0, Stream::written);
        if let Some(stream) = self.stream.take() {
            stream.close(turn.io);
        }
        self.input.clear();
        self.output = Output::default();
        (self.pause, self.write_failure) = (None, None);
        let seen = self.outbound.disconnected(loss, written, turn.outcomes);
        self.phase = match self.phase {
            Phase::Waiting(until) => Phase::Waiting(until),
            Phase::Connecting(_)
                if self
                    .dialer
                    .negotiator()
                    .failed(loss.rebuff.filter(|_| written > 0)) =>
            {
                Phase::Waiting(now)
            }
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
                self.sorter.retained.disconnected(self.inbound.safe());
                self.inbound.disconnected();
                // RabbitMQ numbers its redeliveries anew.
                if seen != Seen::Nothing && !self.sorter.may_be_rabbitmq() {
                    self.inbound.expect_redeliveries();
                }
                (self.deletions, self.lull.0) = (DeletionSearch::default(), Moment::NEVER);
                if self.outbound.has_progressed() {
                    self.dialer.progressed();
                }
                if seen == Seen::Culprit {
                    self.dialer.explained();
                }
                let wait = self.dialer.lost(loss, seen != Seen::Nothing, now);
                self.cause = format!("lost the connection to {}: {}", self.broker(), loss.cause);
                if self.dialer.suspects_eviction() {
                    self.cause += ", again and again; another client may be using this `client_id`";
                }
                tracing::warn!("{}: {}; reconnecting", self.name, self.cause);
                Phase::Waiting(now + wait)
            }
            Phase::Closing(_) | Phase::Closed => Phase::Closed,
        };
    }
}
