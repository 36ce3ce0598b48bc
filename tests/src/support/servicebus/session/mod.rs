//! One session: its windows, its links' credit, and deliveries in both directions.

mod outgoing;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Instant;

use fe2o3_amqp::types::definitions::{Error, Handle, Role};
use fe2o3_amqp::types::messaging::{Accepted, DeliveryState, Rejected};
use fe2o3_amqp::types::performatives::{
    Attach, Begin, Detach, Disposition, Flow, Performative, Transfer,
};

use fe2o3_amqp::types::primitives::Value;

use super::entity::LockToken;
use super::link::{self, Link, Node, SESSION_FILTER, TIMEOUT};
use super::message::{self, Sent};
use super::namespace::{Namespace, Operation};
use super::requests;
use super::tokens::{Grant, now_ms};
use super::wire::{self, Violation};
use crate::support::amqp10::Message;

const WINDOW_FRAMES: u32 = 5000;
const HANDLE_MAX: u32 = 255;
/// What .NET counts from the year 1 to 1970.
const EPOCH_TICKS: i64 = 621_355_968_000_000_000;
const CREDIT: u32 = 1000;
const BATCH_FORMAT: u32 = 0x8001_3700;

/// What a session needs of its connection.
pub struct Context<'a> {
    pub namespace: &'a mut Namespace,
    pub grants: &'a mut Vec<Grant>,
    pub frame_bytes_max: usize,
}

/// A link has the same handle in both directions.
#[derive(Default)]
pub struct Session {
    /// Frames for the client, with their payloads.
    pub output: Vec<(Performative, Vec<u8>)>,
    links: BTreeMap<u32, Link>,
    /// Attachments that wait for a free session, each until its deadline.
    unanswered: Vec<(Attach, Instant)>,
    /// Links that the service has detached, and the client has not yet.
    detaching: BTreeSet<u32>,
    next_incoming_id: u32,
    frames_since_flow: u32,
    next_outgoing_id: u32,
    client_window: u32,
    /// Transfers that wait for the client's window.
    waiting: VecDeque<(Transfer, Vec<u8>)>,
    next_delivery_id: u32,
    /// By delivery id: the handle, the entity and the lock.
    unsettled: BTreeMap<u32, (u32, String, LockToken)>,
}

impl Session {
    pub fn begin(channel: u16, begin: Begin) -> Self {
        let mut session = Self {
            next_incoming_id: begin.next_outgoing_id,
            client_window: begin.incoming_window,
            ..Self::default()
        };
        session.send(Performative::Begin(Begin {
            remote_channel: Some(channel),
            next_outgoing_id: 0,
            incoming_window: WINDOW_FRAMES,
            outgoing_window: WINDOW_FRAMES,
            handle_max: Handle(HANDLE_MAX),
            offered_capabilities: None,
            desired_capabilities: None,
            properties: None,
        }));
        session
    }

    pub fn handle(
        &mut self,
        performative: Performative,
        payload: &[u8],
        context: &mut Context,
    ) -> Result<(), Violation> {
        self.detach_ended_links(context);
        match performative {
            Performative::Attach(attach) => self.on_attach(attach, context),
            Performative::Flow(flow) => self.on_flow(&flow),
            Performative::Transfer(transfer) => self.on_transfer(transfer, payload, context),
            Performative::Disposition(disposition) => {
                self.on_disposition(&disposition, context.namespace);
                Ok(())
            }
            Performative::Detach(detach) => self.on_detach(detach, context.namespace),
            other => Err(format!("{other:?} within a session")),
        }
    }

    /// Does what time, credit and new messages call for.
    pub fn advance(&mut self, context: &mut Context) {
        self.detach_ended_links(context);
        for (attach, deadline) in std::mem::take(&mut self.unanswered) {
            self.answer(attach, deadline, context);
        }
        self.flush();
        for handle in Vec::from_iter(self.links.keys().copied()) {
            while self.waiting.is_empty() && self.deliver(handle, context) {
                self.flush();
            }
        }
    }

    fn on_attach(&mut self, attach: Attach, context: &mut Context) -> Result<(), Violation> {
        let (handle, client_sends) = (attach.handle.0, attach.role == Role::Sender);
        let is_namesake =
            |link: &Link| link.name == attach.name && link.client_sends == client_sends;
        if handle > HANDLE_MAX || self.link(handle).is_ok() || self.links.values().any(is_namesake)
        {
            return Err(format!("a handle or name that is not free in {attach:?}"));
        }
        let deadline = Instant::now() + link::patience(&attach);
        self.answer(attach, deadline, context);
        Ok(())
    }

    fn answer(&mut self, mut attach: Attach, deadline: Instant, context: &mut Context) {
        let (handle, client_sends) = (attach.handle.0, attach.role == Role::Sender);
        let link = Link::attach(&attach, context.namespace, context.grants);
        let is_early = |error: &Error| {
            error.condition == wire::error(TIMEOUT, "").condition && Instant::now() < deadline
        };
        if !client_sends && link.as_ref().is_err_and(is_early) {
            return self.unanswered.push((attach, deadline));
        }
        let mut properties = None;
        if let (
            Ok(Link {
                session_id: Some(id),
                ..
            }),
            Some(source),
        ) = (&link, &mut attach.source)
        {
            source.filter = Some(
                [(SESSION_FILTER.into(), id.as_str().into())]
                    .into_iter()
                    .collect(),
            );
            let until = Value::Long((now_ms() + 60_000) * 10_000 + EPOCH_TICKS);
            properties = Some(
                [("com.microsoft:locked-until-utc".into(), until)]
                    .into_iter()
                    .collect(),
            );
        }
        let is_accepted = link.is_ok();
        self.send(Performative::Attach(Attach {
            role: if client_sends {
                Role::Receiver
            } else {
                Role::Sender
            },
            source: attach.source.filter(|_| is_accepted),
            target: attach.target.filter(|_| is_accepted),
            unsettled: None,
            initial_delivery_count: (!client_sends).then_some(0),
            max_message_size: (link.as_ref().ok())
                .filter(|_| client_sends)
                .map(|link| link.max_message_bytes),
            offered_capabilities: None,
            desired_capabilities: None,
            properties,
            ..attach
        }));
        match link {
            Ok(link) => {
                self.links.insert(handle, link);
                self.top_up(handle);
            }
            Err(error) => self.detach(handle, error),
        }
    }

    fn on_detach(&mut self, detach: Detach, namespace: &mut Namespace) -> Result<(), Violation> {
        let handle = detach.handle.0;
        if let Some(link) = self.link(handle)? {
            link.close(namespace);
        }
        if !self.detaching.remove(&handle) {
            self.forget(handle);
            self.send(Performative::Detach(Detach {
                error: None,
                ..detach
            }));
        }
        Ok(())
    }

    fn on_flow(&mut self, flow: &Flow) -> Result<(), Violation> {
        let unseen = (self.next_outgoing_id).wrapping_sub(flow.next_incoming_id.unwrap_or(0));
        self.client_window = flow.incoming_window.saturating_sub(unseen);
        let handle = flow.handle.as_ref().map(|handle| handle.0);
        if let Some(handle) = handle {
            let Some(link) = self.link(handle)? else {
                return Ok(());
            };
            if let (false, Some(credit)) = (link.client_sends, flow.link_credit) {
                let unseen = (link.delivery_count).wrapping_sub(flow.delivery_count.unwrap_or(0));
                link.credit = credit.saturating_sub(unseen);
                link.drains = flow.drain;
            }
        }
        if flow.echo {
            self.send_flow(handle);
        }
        Ok(())
    }

    fn on_transfer(
        &mut self,
        transfer: Transfer,
        payload: &[u8],
        context: &mut Context,
    ) -> Result<(), Violation> {
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
        self.frames_since_flow += 1;
        if self.frames_since_flow >= WINDOW_FRAMES / 2 {
            self.send_flow(None);
        }
        let (handle, has_more, is_aborted) = (transfer.handle.0, transfer.more, transfer.aborted);
        let Some(link) = self.link(handle)? else {
            return Ok(());
        };
        link.last_used = Instant::now();
        let (first, mut bytes) = match link.arriving.take() {
            Some(arriving) => arriving,
            None if !link.client_sends || link.credit == 0 => {
                return Err(format!("a transfer without credit on {}", link.name));
            }
            None => {
                link.credit -= 1;
                link.delivery_count = link.delivery_count.wrapping_add(1);
                (transfer, Vec::new())
            }
        };
        bytes.extend(payload);
        if has_more && !is_aborted {
            link.arriving = Some((first, bytes));
            return Ok(());
        }
        if !is_aborted {
            let (Some(id), Some(_)) = (first.delivery_id, &first.delivery_tag) else {
                return Err(format!("no delivery id or tag in {first:?}"));
            };
            let (node, limit) = (link.node.clone(), link.max_message_bytes);
            let result = if bytes.len() as u64 > limit {
                let text = format!("The message exceeds the limit ({limit} bytes) of the link.");
                Err(wire::error("amqp:link:message-size-exceeded", text))
            } else {
                self.on_message(&node, first.message_format, &bytes, context)?
            };
            if first.settled != Some(true) {
                let accepted = DeliveryState::Accepted(Accepted {});
                self.send_outcome(Role::Receiver, id, result.map(|()| accepted));
            }
        }
        self.top_up(handle);
        Ok(())
    }

    fn on_message(
        &mut self,
        node: &Node,
        format: Option<u32>,
        bytes: &[u8],
        context: &mut Context,
    ) -> Result<Result<(), Error>, Violation> {
        let (sent, namespace) = (Sent::parse(bytes)?, &mut *context.namespace);
        Ok(match node {
            Node::Entity(path) => {
                let messages = match format {
                    Some(0) => vec![sent],
                    Some(BATCH_FORMAT) => sent.unbatch()?,
                    other => return Err(format!("the message format {other:?}")),
                };
                (namespace.attempt(Operation::Send))
                    .and_then(|()| namespace.enqueue(path, &messages))
            }
            Node::Cbs => {
                let response = requests::cbs(namespace, context.grants, &sent.message);
                self.respond(node, &sent.message, &response)
            }
            Node::Management(path) => {
                let response = requests::management(namespace, path, &sent.message);
                self.respond(node, &sent.message, &response)
            }
        })
    }

    /// Only `$cbs` answers a request that does not say where to.
    fn respond(&mut self, node: &Node, request: &Message, response: &Message) -> Result<(), Error> {
        let reply_to = request.properties.clone().and_then(|all| all.reply_to);
        let is_named = |link: &Link| match &reply_to {
            Some(_) => link.target == reply_to,
            None => *node == Node::Cbs,
        };
        let link = (self.links.values_mut())
            .find(|link| !link.client_sends && link.node == *node && is_named(link))
            .ok_or_else(|| wire::error("amqp:not-found", "No link has the reply-to address."))?;
        link.responses.push_back(message::encode(response));
        Ok(())
    }

    /// `None` for a link that is being attached or detached, whose frames are still on their way.
    fn link(&mut self, handle: u32) -> Result<Option<&mut Link>, Violation> {
        let is_unanswered = (self.unanswered.iter()).any(|(attach, _)| attach.handle.0 == handle);
        match self.links.get_mut(&handle) {
            None if !self.detaching.contains(&handle) && !is_unanswered => {
                Err(format!("no link has handle {handle}"))
            }
            link => Ok(link),
        }
    }

    fn detach_ended_links(&mut self, context: &mut Context) {
        for handle in Vec::from_iter(self.links.keys().copied()) {
            if let Err(error) = self.links[&handle].check(context.namespace, context.grants) {
                self.detach(handle, error);
            }
        }
    }

    fn detach(&mut self, handle: u32, error: Error) {
        self.forget(handle);
        self.detaching.insert(handle);
        self.send(Performative::Detach(Detach {
            handle: Handle(handle),
            closed: true,
            error: Some(error),
        }));
    }

    /// A link's deliveries cannot be settled after it has gone.
    fn forget(&mut self, handle: u32) {
        self.links.remove(&handle);
        self.unanswered
            .retain(|(attach, _)| attach.handle.0 != handle);
        self.unsettled.retain(|_, (owner, ..)| *owner != handle);
        (self.waiting).retain(|(transfer, _)| transfer.handle.0 != handle);
    }

    fn top_up(&mut self, handle: u32) {
        let link = self.links.get_mut(&handle).expect("an attached link");
        if link.client_sends && link.credit <= CREDIT / 2 {
            link.credit = CREDIT;
            self.send_flow(Some(handle));
        }
    }

    fn send_flow(&mut self, handle: Option<u32>) {
        self.frames_since_flow = 0;
        let link = handle.map(|handle| &self.links[&handle]);
        self.send(Performative::Flow(Flow {
            next_incoming_id: Some(self.next_incoming_id),
            incoming_window: WINDOW_FRAMES,
            next_outgoing_id: self.next_outgoing_id,
            outgoing_window: WINDOW_FRAMES,
            handle: handle.map(Handle),
            delivery_count: link.map(|link| link.delivery_count),
            link_credit: link.map(|link| link.credit),
            available: None,
            drain: link.is_some_and(|link| link.drains),
            echo: false,
            properties: None,
        }));
    }

    fn send_outcome(&mut self, role: Role, id: u32, result: Result<DeliveryState, Error>) {
        let rejected = |error| DeliveryState::Rejected(Rejected { error: Some(error) });
        self.send(Performative::Disposition(Disposition {
            role,
            first: id,
            last: None,
            settled: true,
            state: Some(result.unwrap_or_else(rejected)),
            batchable: false,
        }));
    }

    fn send(&mut self, performative: Performative) {
        self.output.push((performative, Vec::new()));
    }
}
