//! Keeping the subscriptions in place.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use shardbridge_core::ports::bridging::Retirement;
use shardbridge_core::ports::ledger::Account;
use shardbridge_core::time::Moment;

use super::codec::control::{Replay, Subscribe, Terms, put_unsubscribe};
use super::codec::reason::{Answer, IDENTIFIERS_UNSUPPORTED};
use super::codec::{Malformed, Qos, Version};
use super::connection::{Blame, Loss};
use super::filters::{Filter, Filters, REPLAY_IDENTIFIER};
use super::leftovers::Leftovers;
use super::options::SessionOptions;
use crate::net::output::Output;

/// SUBSCRIBEs and UNSUBSCRIBEs use the packet ids from here up.
pub const PACKET_ID_FIRST: u16 = 0xff00;
const UNANSWERED_MAX: usize = (u16::MAX - PACKET_ID_FIRST) as usize + 1;
const RETRY_AFTER: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

/// A packet that awaits its answer.
enum Request {
    /// For the filter at this position.
    Subscribe(usize),
    Unsubscribe(String),
    /// Its answer says nothing: another follows it, or the filters have changed since.
    Outdated,
}

/// What the subscriptions have to know of a new connection.
pub struct Footing<'a> {
    pub terms: &'a Terms,
    pub version: Version,
    /// The position of the broker.
    pub broker: usize,
    /// Whether the session is that of the last connection.
    pub is_resumed: bool,
    /// Whether to ask for the retained values again.
    pub refreshes: bool,
    /// Why a `$share` filter would bring nothing, if it is granted.
    pub share_obstacle: Option<&'static str>,
}

/// How far a filter has got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Grant {
    Missing,
    /// An earlier connection had it, which proves nothing: another client may have reset the session.
    Earlier,
    InPlace,
}

/// The subscriptions of one link. A round asks for all that are missing, and then removes the
/// leftovers, so that a topic which the old and the new filters match is never without one.
pub struct Subscriptions {
    name: String,
    filters: Arc<Filters>,
    pub leftovers: Leftovers,
    version: Version,
    no_local: bool,
    has_identifiers: bool,
    /// Whether a broker has refused identifiers that it had offered.
    distrusts_identifiers: bool,
    qos_max: Qos,
    has_been_answered: bool,
    refreshes: bool,
    share_obstacle: Option<&'static str>,
    /// Per filter.
    grants: Vec<Grant>,
    /// Per filter, the last code that was logged.
    logged: Vec<Option<u8>>,
    /// The filter that the round has come to.
    next: usize,
    /// What is under way, by packet id.
    requests: Vec<Option<Request>>,
    unanswered: usize,
    /// When the answers are overdue or, with none to come, when the next round starts.
    deadline: Moment,
    /// Why some subscription is not in place.
    trouble: Option<String>,
    round_was_refused: bool,
    round_is_over: bool,
}

impl Subscriptions {
    pub fn new(
        name: &str,
        filters: Arc<Filters>,
        account: Option<Box<dyn Account>>,
        options: &SessionOptions,
    ) -> Self {
        let mut subscriptions = Self {
            name: name.into(),
            filters: Arc::default(),
            leftovers: Leftovers::new(name, account, options.brokers.len()),
            version: Version::V5,
            no_local: options.no_local,
            has_identifiers: options.version != Some(Version::V311),
            distrusts_identifiers: false,
            qos_max: Qos::Two,
            has_been_answered: false,
            refreshes: false,
            share_obstacle: None,
            grants: Vec::new(),
            logged: Vec::new(),
            next: 0,
            requests: Vec::new(),
            unanswered: 0,
            deadline: Moment::NEVER,
            trouble: None,
            round_was_refused: false,
            round_is_over: false,
        };
        subscriptions.set_filters(filters);
        subscriptions
    }

    pub fn filters(&self) -> &Filters {
        &self.filters
    }

    /// Replaces the filters, with or without a connection. Those that are unchanged are not asked
    /// for again, and those that are gone or no longer needed become leftovers.
    pub fn set_filters(&mut self, filters: Arc<Filters>) {
        let has_identifiers = self.has_identifiers;
        let terms = |filter: &Filter| (filter.qos, has_identifiers.then_some(filter.identifier));
        let before: BTreeMap<_, _> = (self.filters.all.iter().zip(&self.grants))
            .map(|(filter, grant)| ((&filter.text, terms(filter)), *grant))
            .collect();
        self.grants = (filters.all.iter())
            .map(|filter| match before.get(&(&filter.text, terms(filter))) {
                Some(grant) if filter.is_needed(has_identifiers) => *grant,
                _ => Grant::Missing,
            })
            .collect();
        self.logged = vec![None; filters.all.len()];
        self.leftovers.want(filters.needed(self.has_identifiers));
        self.filters = filters;
        (self.requests.iter_mut().flatten()).for_each(|request| *request = Request::Outdated);
        self.start_over();
    }

    /// Starts over on a new connection.
    pub fn connected(&mut self, footing: &Footing<'_>) {
        for grant in &mut self.grants {
            let was_granted = footing.is_resumed && *grant != Grant::Missing;
            *grant = if was_granted {
                Grant::Earlier
            } else {
                Grant::Missing
            };
        }
        // AWS IoT Core leaves a SUBSCRIBE of QoS 2 unanswered.
        let is_unanswered_qos2 = |request: &Request| matches!(request, Request::Subscribe(position) if self.filters.all[*position].qos == Qos::Two);
        if footing.terms.qos_max < Qos::Two
            || (!self.has_been_answered && self.requests.iter().flatten().any(is_unanswered_qos2))
        {
            self.qos_max = Qos::One;
        }
        (self.version, self.refreshes) = (footing.version, footing.refreshes);
        self.share_obstacle = footing.share_obstacle;
        self.use_identifiers(footing.terms.identifiers_available && !self.distrusts_identifiers);
        self.leftovers.connected(footing.broker);
        self.requests.clear();
        self.unanswered = 0;
        self.start_over();
    }

    /// The broker has refused identifiers.
    pub fn give_up_identifiers(&mut self) {
        self.distrusts_identifiers = true;
        self.use_identifiers(false);
    }

    fn use_identifiers(&mut self, has_identifiers: bool) {
        if std::mem::replace(&mut self.has_identifiers, has_identifiers) != has_identifiers {
            self.leftovers.want(self.filters.needed(has_identifiers));
        }
    }

    pub fn trouble(&self) -> Option<&str> {
        self.leftovers.obstacle().or(self.trouble.as_deref())
    }

    pub fn retirement(&self) -> Retirement {
        let retiring = &self.filters.retiring;
        if retiring.is_empty() {
            Retirement::Over
        } else if self.filters.is_mingled {
            Retirement::Mingled
        } else if (retiring.iter()).all(|(text, _)| self.leftovers.is_removed(text)) {
            Retirement::Sealed
        } else {
            Retirement::Open
        }
    }

    pub fn awaits_answer(&self) -> bool {
        self.unanswered > 0
    }

    pub fn deadline(&self) -> Moment {
        self.deadline
    }

    /// The answers may be behind a backlog, which is moving or which we are not reading.
    pub fn excuse(&mut self, now: Moment) {
        if self.awaits_answer() {
            self.deadline = now + ANSWER_TIMEOUT;
        }
    }

    /// Queues the SUBSCRIBEs and UNSUBSCRIBEs that are due.
    pub fn poll(&mut self, output: &mut Output, now: Moment) -> Result<(), Loss> {
        self.round_is_over &= !self.leftovers.poll();
        if now >= self.deadline {
            if self.awaits_answer() {
                return Err(Loss::new(
                    Blame::Other,
                    "the broker did not answer a SUBSCRIBE or UNSUBSCRIBE",
                ));
            }
            self.start_round();
        }
        if self.round_is_over || self.leftovers.obstacle().is_some() {
            return Ok(());
        }
        self.subscribe(output, now);
        if !self.awaits_answer() {
            self.unsubscribe(output, now);
        }
        if !self.awaits_answer() {
            (self.round_is_over, self.refreshes) = (true, self.refreshes && self.round_was_refused);
            if self.round_was_refused || self.leftovers.remain() {
                self.deadline = now + RETRY_AFTER;
            }
            if !self.round_was_refused {
                self.trouble = None;
            }
        }
        Ok(())
    }

    fn subscribe(&mut self, output: &mut Output, now: Moment) {
        while self.requests.len() + 1 < UNANSWERED_MAX
            && let Some(position) = self.next_missing()
        {
            self.next = position + 1;
            let filters = self.filters.clone();
            let filter = &filters.all[position];
            if let Some(obstacle) = self.share_obstacle.filter(|_| filter.is_shared()) {
                self.refused(
                    position,
                    None,
                    format!("{:?} would bring nothing, as {obstacle}", filter.text),
                );
                continue;
            }
            let mut subscribe = Subscribe {
                packet_id: self.next_packet_id(),
                filter: &filter.text,
                qos: filter.qos.min(self.qos_max),
                no_local: self.no_local && !filter.is_shared(),
                replay: match self.grants[position] {
                    Grant::Missing => Replay::IfNew,
                    _ => Replay::Never,
                },
                identifier: self.has_identifiers.then_some(filter.identifier),
            };
            if self.refreshes && !filter.is_shared() {
                subscribe.replay = Replay::Always;
                if self.has_identifiers {
                    // Its identifier tells the replay from live messages. The second SUBSCRIBE replaces it at once.
                    let identifier = Some(REPLAY_IDENTIFIER);
                    output.put(|out| {
                        Subscribe {
                            identifier,
                            ..subscribe
                        }
                        .put(out, self.version)
                    });
                    self.await_answer(Request::Outdated, now);
                    (subscribe.packet_id, subscribe.replay) =
                        (self.next_packet_id(), Replay::Never);
                }
            }
            output.put(|out| subscribe.put(out, self.version));
            self.await_answer(Request::Subscribe(position), now);
        }
    }

    fn refused(&mut self, position: usize, code: Option<u8>, cause: String) {
        let code = code.unwrap_or(u8::MAX);
        if self.logged[position].replace(code) != Some(code) {
            tracing::warn!("{}: {cause}; it will be asked again", self.name);
        }
        (self.trouble, self.round_was_refused) = (Some(cause), true);
    }

    /// A leftover stays for as long as it may bring the messages of a filter that was refused.
    fn unsubscribe(&mut self, output: &mut Output, now: Moment) {
        let refused: Vec<_> = (self.filters.all.iter().zip(&self.grants))
            .filter(|(filter, grant)| {
                **grant != Grant::InPlace && filter.is_needed(self.has_identifiers)
            })
            .collect();
        let stands_in = |text: &str| refused.iter().any(|(filter, _)| filter.overlaps(text));
        for text in self.leftovers.take_due(UNANSWERED_MAX, stands_in) {
            output.put(|out| put_unsubscribe(out, self.next_packet_id(), &text, self.version));
            self.await_answer(Request::Unsubscribe(text), now);
        }
    }

    fn next_packet_id(&self) -> u16 {
        PACKET_ID_FIRST + self.requests.len() as u16
    }

    fn await_answer(&mut self, request: Request, now: Moment) {
        self.requests.push(Some(request));
        self.unanswered += 1;
        self.deadline = now + ANSWER_TIMEOUT;
    }

    fn take_request(&mut self, packet_id: u16) -> Option<Request> {
        let slot = usize::from(packet_id.checked_sub(PACKET_ID_FIRST)?);
        let request = self.requests.get_mut(slot)?.take()?;
        self.unanswered -= 1;
        if self.unanswered == 0 {
            self.requests.clear();
            self.deadline = Moment::NEVER;
        }
        Some(request)
    }

    /// Takes an UNSUBACK.
    pub fn unsubscribed(&mut self, packet_id: u16, answer: Answer<'_>) -> Result<(), Malformed> {
        match self.take_request(packet_id) {
            Some(Request::Unsubscribe(text)) => self.leftovers.answered(&text, answer),
            Some(Request::Outdated) => {}
            _ => return Err(Malformed("an UNSUBACK answers no UNSUBSCRIBE")),
        }
        Ok(())
    }

    /// Takes a SUBACK.
    pub fn subscribed(&mut self, packet_id: u16, answer: Answer<'_>) -> Result<(), Malformed> {
        let position = match self.take_request(packet_id) {
            Some(Request::Subscribe(position)) => position,
            Some(Request::Outdated) => return Ok(()),
            _ => return Err(Malformed("a SUBACK answers no SUBSCRIBE")),
        };
        let Filter { text, qos, .. } = &self.filters.all[position];
        self.has_been_answered |= *qos == Qos::Two;
        if answer.code == IDENTIFIERS_UNSUPPORTED && !self.distrusts_identifiers {
            self.give_up_identifiers();
            (self.requests.iter_mut().flatten()).for_each(|request| *request = Request::Outdated);
            self.start_over();
            return Ok(());
        } else if answer.is_failure() {
            let cause = format!("the broker refused the subscription to {text:?}: {answer}");
            self.refused(position, Some(answer.code), cause);
            return Ok(());
        }
        self.grants[position] = Grant::InPlace;
        let is_news = self.logged[position].replace(answer.code) != Some(answer.code);
        if is_news && answer.code < *qos as u8 {
            let risk = if answer.code == 0 {
                ", so its messages can be lost"
            } else {
                ""
            };
            tracing::warn!(
                "{}: the broker granted {text:?} QoS {} in place of {}{risk}",
                self.name,
                answer.code,
                *qos as u8
            );
        }
        Ok(())
    }

    fn start_over(&mut self) {
        self.start_round();
        self.trouble = self
            .next_missing()
            .map(|_| "waiting for the broker to confirm the subscriptions".into());
    }

    fn start_round(&mut self) {
        self.next = 0;
        (self.round_was_refused, self.round_is_over) = (false, false);
        self.leftovers.start_round();
        if !self.awaits_answer() {
            self.deadline = Moment::NEVER;
        }
    }

    fn next_missing(&mut self) -> Option<usize> {
        let all = &self.filters.all;
        let is_missing = |position: &usize| {
            self.grants[*position] != Grant::InPlace
                && all[*position].is_needed(self.has_identifiers)
        };
        let found = (self.next..all.len()).find(is_missing);
        self.next = found.unwrap_or(all.len());
        found
    }
}
