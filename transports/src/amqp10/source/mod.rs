//! The life of a receiver's connection.

pub(super) mod arrival;
pub(super) mod credit;
pub(super) mod subscription;
mod turn;

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fe2o3_amqp::Receiver;
use fe2o3_amqp::link::delivery::{Delivery, DeliveryInfo};
use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::definitions::SenderSettleMode;
use fe2o3_amqp::types::messaging;
use futures_util::FutureExt;
use shardbridge_core::message::Limits;
use shardbridge_core::ports::{Connector, Link, LinkSetup};
use tokio::time::{sleep, sleep_until, timeout};

use super::connection::interceptor::TAPPED_LINK;
use super::connection::{Broker, Connection, GOODBYE_TIMEOUT, Intake, Payload, unique_name};
use super::failure::Failure;
use super::hooks::{self, Hooks, Profile};
use crate::edge::{self, Down, Feed, Source};
use credit::Credit;
use subscription::Subscription;
use turn::PartTurn;

/// A link that lasts this long, or settles a message, was worth attaching.
const STEADY: Duration = Duration::from_secs(1);
/// How often a link without credit looks for deliveries that were under way as it took that back.
const STRAGGLER_INTERVAL: Duration = Duration::from_millis(100);

/// All that the config says of a receiver. It opens the receiver's link.
pub struct Inlet<P> {
    /// Starts its log lines.
    pub name: String,
    pub broker: Arc<Broker>,
    pub profile: Arc<P>,
    pub address: String,
    pub link_credit: u32,
    /// The kind of node to ask for, such as `queue`.
    pub capability: Option<&'static str>,
    pub subscription: Option<Subscription>,
}

impl<P: Profile> Connector for Inlet<P> {
    fn open(&self, setup: LinkSetup) -> Box<dyn Link> {
        let consumer = Consumer {
            inlet: Inlet {
                name: self.name.clone(),
                broker: self.broker.for_link(&self.name, &setup),
                profile: self.profile.clone(),
                address: self.address.clone(),
                subscription: self.subscription.clone(),
                ..*self
            },
            limits: setup.limits,
            data_dir: setup.data_dir.clone(),
        };
        edge::receiver(&self.name, &setup, consumer)
    }
}

struct Consumer<P> {
    inlet: Inlet<P>,
    limits: Limits,
    data_dir: PathBuf,
}

impl<P: Profile> Source for Consumer<P> {
    async fn run(&self, feed: &Feed) -> Result<(), Down> {
        let inlet = &self.inlet;
        let down = |failure| {
            hooks::down(
                &*inlet.profile,
                &inlet.broker,
                Some(&inlet.address),
                &failure,
            )
        };
        let mut intake = Intake::new(self.limits.max_message_bytes, self.data_dir.clone());
        intake.lasting_link = (inlet.subscription.as_ref()).map(|it| it.link_name.clone());
        let opened = Connection::open(&inlet.broker, &inlet.name, Some(intake)).await;
        let connection = opened.map_err(down)?;
        match self.serve(&connection, feed).await {
            Ok(()) => connection.close().await,
            Err(failure) => return Err(down(connection.abandon(failure).await)),
        }
        Ok(())
    }
}

impl<P: Profile> Consumer<P> {
    async fn serve(&self, connection: &Connection, feed: &Feed) -> Result<(), Failure> {
        let hooks = connection
            .call(self.inlet.profile.greet(connection))
            .await?;
        tokio::select! {
            biased;
            result = self.keep_attached(connection, &hooks, feed) => result,
            failure = connection.ended() => Err(failure),
            failure = hooks.upkeep(connection) => Err(failure),
        }
    }

    async fn keep_attached(
        &self,
        connection: &Connection,
        hooks: &P::Hooks,
        feed: &Feed,
    ) -> Result<(), Failure> {
        let Inlet {
            name,
            broker,
            profile,
            address,
            ..
        } = &self.inlet;
        let mut failures = 0;
        loop {
            let failure = match self.receive(connection, hooks, feed, &mut failures).await {
                Ok(Ending::Closed) => return Ok(()),
                Err(Failure::Link(condition))
                    if !condition
                        .as_ref()
                        .is_some_and(|said| profile.means_no_turn(said)) =>
                {
                    Failure::Link(condition)
                }
                Ok(Ending::TurnOver) | Err(Failure::Link(_)) => {
                    // A peer that answers at once must not be asked in a tight loop.
                    let pause = if failures == 0 {
                        Duration::ZERO
                    } else {
                        STRAGGLER_INTERVAL
                    };
                    failures = 0;
                    feed.up();
                    tokio::select! {
                        biased;
                        () = feed.stopping() => return Ok(()),
                        () = async { sleep(pause).await; feed.fetching_changed(false).await } => continue,
                    }
                }
                Err(failure) => return Err(failure),
            };
            let down = hooks::down(&**profile, broker, Some(address), &failure);
            // Some peers detach idle links as a matter of course.
            match failures {
                0 => tracing::info!("{name}: {}; attaching again", down.cause),
                _ => feed.blocked(&down.cause),
            }
            tokio::select! {
                biased;
                () = feed.stopping() => return Err(failure),
                () = sleep(down.wait(failures.max(1), fastrand::f64())) => {}
            }
        }
    }

    /// The life of one link. `failures` counts the links in a row that were of no use.
    async fn receive(
        &self,
        connection: &Connection,
        hooks: &P::Hooks,
        feed: &Feed,
        failures: &mut u32,
    ) -> Result<Ending, Failure> {
        *failures = failures.saturating_add(1);
        let (mut session, receiver) = tokio::select! {
            biased;
            attached = connection.call(self.attach(connection, hooks)) => attached?,
            () = feed.stopping() => return Ok(Ending::Closed),
        };
        hooks.note_link(Some(&receiver));
        let start = Instant::now();
        let mut link = Attached {
            consumer: self,
            connection,
            hooks,
            feed,
            receiver,
            credit: Credit::new(self.inlet.link_credit),
            unsettled: BTreeMap::new(),
            backlog: VecDeque::new(),
            has_settled: false,
            has_revoked: false,
            turn: hooks.selection().takes_turns.then(PartTurn::begin),
        };
        feed.up();
        let result = link.flow().await;
        hooks.note_link(None);
        if link.has_settled || start.elapsed() >= STEADY {
            *failures = 0;
        }
        let goodbye = async {
            link.leave(result.is_ok()).await;
            session.end().await
        };
        let _ = timeout(GOODBYE_TIMEOUT, goodbye).await;
        result
    }

    async fn attach(
        &self,
        connection: &Connection,
        hooks: &P::Hooks,
    ) -> Result<(SessionHandle<()>, Receiver), Failure> {
        let Inlet {
            address,
            capability,
            subscription,
            ..
        } = &self.inlet;
        hooks.authorize(connection, address).await?;
        let mut session = connection.session().await?;
        let selection = hooks.selection();
        let mut source = messaging::Source {
            filter: selection.filter,
            address: Some(address.clone()),
            capabilities: hooks::capabilities(*capability, address),
            ..Default::default()
        };
        let name = match subscription {
            Some(subscription) => {
                subscription.request(&mut source);
                subscription.link_name.clone()
            }
            None => unique_name(TAPPED_LINK),
        };
        let mut builder = Receiver::builder()
            .name(&name)
            .source(source)
            .target(name)
            .sender_settle_mode(SenderSettleMode::Unsettled)
            .credit_mode(CreditMode::Manual)
            .auto_accept(false);
        builder.properties = selection.properties;
        let receiver = builder.attach(&mut session).await?;
        if subscription.is_some() {
            Subscription::check_granted(receiver.source().as_ref(), connection.peer())?;
        }
        Ok((session, receiver))
    }
}

/// How a link ends without a failure.
enum Ending {
    /// With the router's link.
    Closed,
    TurnOver,
}

/// One attachment of the link. Deliveries go by the serial numbers that the tap gave them.
struct Attached<'a, P: Profile> {
    consumer: &'a Consumer<P>,
    connection: &'a Connection,
    hooks: &'a P::Hooks,
    feed: &'a Feed,
    receiver: Receiver,
    credit: Credit,
    /// In order, which is the order in which a broker puts back what is released.
    unsettled: BTreeMap<u64, DeliveryInfo>,
    /// What has arrived, and the router has had no room for.
    backlog: VecDeque<(u64, Payload)>,
    has_settled: bool,
    /// Whether it has taken credit back, so that more may arrive than the library allows.
    has_revoked: bool,
    turn: Option<PartTurn>,
}

impl<P: Profile> Attached<'_, P> {
    /// Receives until the router's link closes, or its turn is over.
    async fn flow(&mut self) -> Result<Ending, Failure> {
        let (feed, mut safe) = (self.feed, Vec::new());
        let (mut stopping, mut is_stopping) = (pin!(feed.stopping()), false);
        let mut is_fetching = feed.is_fetching();
        let mut fetching_changed = pin!(feed.fetching_changed(is_fetching));
        let mut is_turn_over = false;
        loop {
            if is_turn_over && self.unsettled.is_empty() {
                return Ok(Ending::TurnOver);
            }
            if !is_stopping {
                self.hand_over()?;
                let left = self.receiver.credit();
                // With no credit left, nothing is under way that the peer could miscount.
                if is_fetching
                    && !is_turn_over
                    && self.backlog.is_empty()
                    && (left == 0 || !self.connection.peer().is_rabbitmq_3)
                    && let Some(credit) = self.credit.top_up(left, self.unsettled.len())
                {
                    self.receiver.set_credit(credit).await?;
                }
            }
            // Credit for deliveries that have been made already lets the peer send no other.
            if !self.may_receive()
                && let stragglers @ 1.. = self.connection.unclaimed_count()
            {
                self.receiver.set_credit(stragglers as u32).await?;
            }
            let may_receive = self.may_receive();
            let over_at = self.turn.as_ref().map(PartTurn::over_at);
            tokio::select! {
                biased;
                is_open = feed.acknowledged(&mut safe) => match is_open {
                    true => self.accept(&mut safe).await?,
                    false => return Ok(Ending::Closed),
                },
                () = &mut stopping, if !is_stopping => {
                    is_stopping = true;
                    self.revoke_credit().await?;
                }
                () = &mut fetching_changed => {
                    is_fetching = feed.is_fetching();
                    fetching_changed.set(feed.fetching_changed(is_fetching));
                    if !is_fetching {
                        self.revoke_credit().await?;
                    }
                }
                () = async { if let Some(at) = over_at { sleep_until(at).await } }, if over_at.is_some() && !is_turn_over => {
                    is_turn_over = true;
                    self.revoke_credit().await?;
                }
                () = async { sleep(STRAGGLER_INTERVAL).await }, if !may_receive => {}
                delivery = self.receiver.recv(), if may_receive => {
                    let mut next = Some(delivery);
                    while let Some(delivery) = next {
                        self.hold(delivery?).await?;
                        next = (self.may_receive()).then(|| self.receiver.recv().now_or_never()).flatten();
                    }
                }
                () = feed.room(), if !is_stopping && !self.backlog.is_empty() => {}
            }
        }
    }

    /// A peer that miscounts credit keeps what it has been granted.
    async fn revoke_credit(&mut self) -> Result<(), Failure> {
        if self.receiver.credit() > 0 && !self.connection.peer().is_rabbitmq_3 {
            self.has_revoked = true;
            self.receiver.set_credit(0).await?;
        }
        Ok(())
    }

    /// The library fails the link if it is asked for a delivery that has no credit.
    fn may_receive(&self) -> bool {
        !self.has_revoked || self.receiver.credit() > 0 || self.connection.is_detached()
    }

    async fn hold(&mut self, delivery: Delivery<u64>) -> Result<(), Failure> {
        let serial = *delivery.body();
        let Some(payload) = self.connection.claim(serial) else {
            return Ok(self.receiver.release(delivery).await?);
        };
        let (link_name, tag) = (self.receiver.name(), delivery.delivery_tag());
        self.hooks.held(serial, link_name, tag, &payload);
        self.credit.note_arrival(payload.size_bytes());
        self.turn.iter_mut().for_each(PartTurn::note_activity);
        self.connection.count_in_flight(1);
        self.unsettled.insert(serial, delivery.into());
        self.backlog.push_back((serial, payload));
        Ok(())
    }

    fn hand_over(&mut self) -> Result<(), Failure> {
        let (Consumer { inlet, limits, .. }, now_ms) = (self.consumer, edge::unix_ms());
        while let Some((serial, payload)) = self.backlog.pop_front_if(|_| self.feed.has_room()) {
            let decoded = arrival::decode(
                &payload,
                &inlet.address,
                now_ms,
                limits,
                inlet.profile.dialect(),
            )?;
            if decoded.adapted > 0 {
                self.feed.count_adapted(decoded.adapted);
            }
            if payload.is_redelivered(self.connection.peer().is_rabbitmq) {
                self.feed.count_redelivery();
            }
            self.feed.push(0, serial, decoded.envelope, decoded.fault);
        }
        Ok(())
    }

    /// Each run of consecutive deliveries takes one frame.
    async fn accept(&mut self, safe: &mut Vec<u64>) -> Result<(), Failure> {
        let mut deliveries = Vec::with_capacity(safe.len());
        for serial in safe.drain(..) {
            // The others came on an earlier attachment, and the peer delivers them again.
            if let Some(delivery) = self.unsettled.remove(&serial) {
                self.hooks.settled(serial);
                deliveries.push(delivery);
            }
        }
        self.has_settled |= !deliveries.is_empty();
        (self.connection).count_in_flight(-(deliveries.len() as isize));
        Ok(self.receiver.accept_all(deliveries).await?)
    }

    /// By its answer to the detachment, the peer has read every acceptance.
    async fn leave(mut self, is_attached: bool) {
        (self.connection).count_in_flight(-(self.unsettled.len() as isize));
        (self.unsettled.keys()).for_each(|serial| self.hooks.settled(*serial));
        if is_attached {
            if P::RELEASES_ON_STOP {
                let held: Vec<_> = self.unsettled.into_values().collect();
                let _ = self.receiver.set_credit(0).await;
                let _ = self.receiver.release_all(held).await;
            }
            match self.consumer.inlet.subscription {
                Some(_) => drop(self.receiver.detach().await),
                None => drop(self.receiver.close().await),
            }
        }
    }
}
