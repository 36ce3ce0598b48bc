//! The messages for one address: pipelined, in order, over a link that is attached when needed.

mod existence;
mod recovery;

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use fe2o3_amqp::Sender;
use fe2o3_amqp::link::SendError;
use fe2o3_amqp::link::delivery::DeliveryFut;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::definitions::SenderSettleMode;
use fe2o3_amqp::types::messaging;
use futures_util::FutureExt;
use shardbridge_core::message::{Reason, ReasonCode};
use shardbridge_core::ports::Outcome;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::unconstrained;
use tokio::time::sleep;

use super::{Context, outcome};
use crate::amqp10::connection::{unique_name, verbatim};
use crate::amqp10::failure::Failure;
use crate::amqp10::hooks::{Hooks, Profile};
use crate::amqp10::mapping::{self, Wire};
use crate::common::poison::PoisonHunt;
use crate::edge::{Parcel, unix_ms};

/// The library can miss credit that another thread takes in just as it starts to wait.
const CREDIT_RECHECK: Duration = Duration::from_secs(1);

type Answer = Result<messaging::Outcome, SendError>;

pub struct Lane<'a, P: Profile> {
    context: &'a Context<'a, P>,
    address: String,
    inbox: UnboundedReceiver<Parcel>,
    /// What goes before the inbox. A parcel stays here until the link has taken it.
    waiting: VecDeque<Parcel>,
    unsettled: VecDeque<(Parcel, DeliveryFut<Answer>)>,
    /// The oldest unsettled parcel, once its answer has turned out to be the end of the link.
    interrupted: Option<Parcel>,
    hunt: PoisonHunt,
    /// Whether a link has failed with work to do, and nothing was settled since.
    is_failing: bool,
    /// How often a fixed address has been refused since a message was last settled.
    refusals: u32,
}

impl<'a, P: Profile> Lane<'a, P> {
    pub(super) fn new(
        context: &'a Context<'a, P>,
        address: String,
        inbox: UnboundedReceiver<Parcel>,
    ) -> Self {
        Self {
            context,
            address,
            inbox,
            waiting: VecDeque::new(),
            unsettled: VecDeque::new(),
            interrupted: None,
            hunt: PoisonHunt::default(),
            is_failing: false,
            refusals: 0,
        }
    }

    /// Runs until the inbox is closed and all is settled. An error ends the connection.
    pub async fn run(mut self) -> Result<(), Failure> {
        // A fixed address is tried before any message needs it.
        let mut is_probing = self.is_fixed();
        while is_probing || self.has_work().await {
            match self.use_link(std::mem::take(&mut is_probing)).await {
                Ok(()) => {}
                Err(failure @ Failure::Link(_)) if self.is_fixed() => {
                    self.hold_all(&failure).await;
                    is_probing = true;
                }
                Err(failure) => self.refuse_all(failure)?,
            }
        }
        self.context.hooks.forget(&self.address);
        Ok(())
    }

    /// The life of one link. A [`Failure::Link`] means that the address is of no use for now.
    async fn use_link(&mut self, is_probing: bool) -> Result<(), Failure> {
        let connection = self.context.connection;
        let (mut session, mut sender) = match connection.call(self.attach()).await {
            Ok(attached) => attached,
            Err(failure) => {
                self.context.hooks.forget(&self.address);
                return Err(connection.blame(failure));
            }
        };
        if is_probing {
            self.context.sends.up();
        }
        let result = match self.flow(&mut sender).await {
            // The link's own account is the one with the peer's error.
            Err(Failure::Link(None)) => {
                let detached = sender.on_detach().now_or_never();
                Err(detached.map_or(Failure::Link(None), Failure::from))
            }
            other => other,
        };
        let result = result.or_else(|failure| self.recover(connection.blame(failure)));
        if let Ok(()) | Err(Failure::Link(_)) = result {
            // Its link ends with it.
            connection.call(session.end().map(|_| Ok(()))).await?;
        }
        result
    }

    fn is_fixed(&self) -> bool {
        self.context.producer.outlet.address.is_some()
    }

    async fn has_work(&mut self) -> bool {
        if self.waiting.is_empty() {
            self.waiting.extend(self.inbox.recv().await);
        }
        !self.waiting.is_empty()
    }

    async fn attach(&self) -> Result<(SessionHandle<()>, Sender), Failure> {
        let Context {
            producer,
            connection,
            hooks,
            ..
        } = self.context;
        hooks.authorize(connection, &self.address).await?;
        existence::check(connection, &self.address).await?;
        let mut session = connection.session().await?;
        let target = messaging::Target {
            address: Some(self.address.clone()),
            capabilities: crate::amqp10::hooks::capabilities(
                producer.outlet.capability,
                &self.address,
            ),
            ..Default::default()
        };
        let name = unique_name("shardbridge-out-");
        let attaching = Sender::builder()
            .name(&name)
            .source(name)
            .target(target)
            .sender_settle_mode(SenderSettleMode::Unsettled)
            .attach(&mut session);
        match attaching.await {
            Ok(sender) => Ok((session, sender)),
            Err(error) => {
                let _ = session.end().await;
                Err(error.into())
            }
        }
    }

    async fn flow(&mut self, sender: &mut Sender) -> Result<(), Failure> {
        let mut is_open = true;
        while is_open || !self.waiting.is_empty() || !self.unsettled.is_empty() {
            if self.waiting.is_empty() {
                self.waiting.extend(self.inbox.try_recv());
            }
            if self.may_send() {
                self.send_first(sender).await?;
                continue;
            }
            tokio::select! {
                biased;
                answer = first_answer(&mut self.unsettled) => self.settle_first(answer)?,
                parcel = self.inbox.recv(), if is_open && self.waiting.is_empty() => {
                    is_open = parcel.is_some();
                    self.waiting.extend(parcel);
                }
                detached = sender.on_detach() => return Err(detached.into()),
            }
        }
        Ok(())
    }

    /// A suspect has the link to itself.
    fn may_send(&mut self) -> bool {
        let is_quiet = self.unsettled.is_empty();
        (self.waiting.front()).is_some_and(|next| self.hunt.admits(next.serial, is_quiet))
    }

    async fn send_first(&mut self, sender: &mut Sender) -> Result<(), Failure> {
        let profile = &self.context.producer.outlet.profile;
        let envelope = &mut self.waiting[0].envelope;
        let encoded = (profile.prepare(envelope))
            .and_then(|()| mapping::encode(envelope, unix_ms(), profile.dialect()));
        let sent = match encoded {
            Ok((message, adapted)) => {
                let sent = self.transfer(sender, message).await?;
                if adapted > 0 && sent.is_ok() {
                    self.context.sends.count_adapted(adapted);
                }
                match sent {
                    Ok(answer) => Ok(answer),
                    Err(error) => Err(unsendable(error)?),
                }
            }
            Err(reason) => Err(reason),
        };
        match (self.waiting.pop_front(), sent) {
            (Some(parcel), Ok(answer)) => {
                self.context.connection.count_in_flight(1);
                self.unsettled.push_back((parcel, answer));
            }
            (Some(parcel), Err(reason)) => self.report(&parcel, Outcome::Rejected(reason)),
            (None, _) => {}
        }
        Ok(())
    }

    /// Waits for credit, and meanwhile goes on settling.
    async fn transfer(
        &mut self,
        sender: &mut Sender,
        message: Wire,
    ) -> Result<Result<DeliveryFut<Answer>, SendError>, Failure> {
        let message = verbatim::wrap(&message)?;
        loop {
            // Unconstrained, it pauses only for credit, where it is safe to start afresh.
            let mut sending = pin!(unconstrained(sender.send_batchable_ref(&message)));
            let mut recheck = pin!(async { sleep(CREDIT_RECHECK).await });
            loop {
                tokio::select! {
                    biased;
                    answer = first_answer(&mut self.unsettled) => self.settle_first(answer)?,
                    sent = &mut sending => return Ok(sent),
                    () = &mut recheck => break,
                }
            }
        }
    }

    fn settle_first(&mut self, answer: Answer) -> Result<(), Failure> {
        let Some((parcel, _)) = self.unsettled.pop_front() else {
            return Ok(());
        };
        self.context.connection.count_in_flight(-1);
        match self.judge(answer) {
            Ok(outcome) => {
                self.hunt.answered(parcel.serial);
                self.report(&parcel, outcome);
            }
            Err(failure) => {
                self.interrupted = Some(parcel);
                return Err(failure);
            }
        }
        (self.is_failing, self.refusals) = (false, 0);
        Ok(())
    }

    fn judge(&self, answer: Answer) -> Result<Outcome, Failure> {
        let (peer, outlet) = (
            self.context.connection.peer(),
            &self.context.producer.outlet,
        );
        match answer {
            Ok(messaging::Outcome::Released(_)) if peer.is_rabbitmq && !outlet.is_mandatory => {
                Ok(Outcome::Accepted)
            }
            Ok(answer) => Ok(outcome::of_delivery(
                answer,
                &self.address,
                peer,
                &*outlet.profile,
            )),
            Err(SendError::NonTerminalDeliveryState | SendError::IllegalDeliveryState) => Ok(
                Outcome::Refused("the broker settled the message without an outcome".into()),
            ),
            Err(error) => Err(error.into()),
        }
    }

    fn report(&self, parcel: &Parcel, outcome: Outcome) {
        self.context.sends.report(parcel.ticket, outcome);
    }
}

async fn first_answer(unsettled: &mut VecDeque<(Parcel, DeliveryFut<Answer>)>) -> Answer {
    match unsettled.front_mut() {
        Some((_, answer)) => answer.await,
        None => std::future::pending().await,
    }
}

/// Why the link did not take a message, if the message is at fault.
fn unsendable(error: SendError) -> Result<Reason, Failure> {
    match error {
        SendError::MessageSizeExceeded(excess) => Ok(Reason::new(
            ReasonCode::TooLarge,
            format!(
                "the message has {} bytes, over the broker's limit of {}; raise that limit",
                excess.size, excess.max_size
            ),
        )),
        SendError::MessageEncodeError => Ok(Reason::new(
            ReasonCode::Rejected,
            "the message cannot be encoded as AMQP 1.0",
        )),
        other => Err(other.into()),
    }
}
