//! Keeping the subscriptions in place, and telling from them whom a message is for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use shardbridge_core::ports::bridging::Retirement;
use shardbridge_core::ports::ledger::Account;
use shardbridge_core::time::Moment;

use super::codec::control::{Subscribe, Terms, put_unsubscribe};
use super::codec::reason::Answer;
use super::codec::{Malformed, Version};
use super::connection::{Blame, Loss};
use super::filters::{Filter, Filters, Receivers};
use super::leftovers::Leftovers;
use super::options::SessionOptions;
use super::output::Output;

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
    /// The filters have changed since it was sent, so its answer says nothing of them.
    Outdated,
}

/// The subscriptions of one link. A round asks for all that are missing, and then removes the
/// leftovers, so that a topic which the old and the new filters match is never without one.
pub struct Subscriptions {
    name: String,
    filters: Arc<Filters>,
    leftovers: Leftovers,
    version: Version,
    no_local: bool,
    has_identifiers: bool,
    /// Per filter, whether the broker's session is known to have it.
    granted: Vec<bool>,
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
            version: options.version,
            no_local: options.no_local,
            has_identifiers: options.version == Version::V5,
            granted: Vec::new(),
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

    pub fn has_filters(&self, filters: &Filters) -> bool {
        *self.filters == *filters
    }

    /// Replaces the filters, with or without a connection. Those that are unchanged are not asked
    /// for again, and those that are gone or no longer needed become leftovers.
    pub fn set_filters(&mut self, filters: Arc<Filters>) {
        let has_identifiers = self.has_identifiers;
        let terms = |filter: &Filter| (filter.qos, has_identifiers.then_some(filter.identifier));
        let in_place: BTreeMap<_, _> = (self.filters.all.iter().zip(&self.granted))
            .filter(|(_, is_granted)| **is_granted)
            .map(|(filter, _)| (&filter.text, terms(filter)))
            .collect();
        self.granted = (filters.all.iter())
            .map(|filter| {
                filter.is_needed(has_identifiers)
                    && in_place.get(&filter.text) == Some(&terms(filter))
            })
            .collect();
        self.logged = vec![None; filters.all.len()];
        self.leftovers.want(filters.needed(self.has_identifiers));
        self.filters = filters;
        (self.requests.iter_mut().flatten()).for_each(|request| *request = Request::Outdated);
        self.start_over();
    }

    /// Starts over on a new connection. `is_resumed` says that the session is as we left it.
    pub fn connected(&mut self, terms: &Terms, broker: usize, is_resumed: bool) {
        if !is_resumed {
            self.granted.fill(false);
        }
        if self.has_identifiers != terms.identifiers_available {
            self.has_identifiers = terms.identifiers_available;
            for (granted, filter) in self.granted.iter_mut().zip(&self.filters.all) {
                *granted &= filter.is_needed(self.has_identifiers);
            }
            self.leftovers
                .want(self.filters.needed(self.has_identifiers));
        }
        self.leftovers.connected(broker);
        self.requests.clear();
        self.unanswered = 0;
        self.start_over();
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
            self.round_is_over = true;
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
        while self.requests.len() < UNANSWERED_MAX
            && let Some(position) = self.next_missing()
        {
            let filter = &self.filters.all[position];
            let subscribe = Subscribe {
                packet_id: self.next_packet_id(),
                filter: &filter.text,
                qos: filter.qos,
                no_local: self.no_local && !filter.is_shared(),
                identifier: self.has_identifiers.then_some(filter.identifier),
            };
            output.put(|out| subscribe.put(out, self.version));
            self.await_answer(Request::Subscribe(position), now);
            self.next = position + 1;
        }
    }

    /// A leftover stays for as long as it may bring the messages of a filter that was refused.
    fn unsubscribe(&mut self, output: &mut Output, now: Moment) {
        let refused: Vec<_> = (self.filters.all.iter().zip(&self.granted))
            .filter(|(filter, is_granted)| !**is_granted && filter.is_needed(self.has_identifiers))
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
        let is_news = self.logged[position].replace(answer.code) != Some(answer.code);
        self.granted[position] = !answer.is_failure();
        if answer.is_failure() {
            let cause = format!("the broker refused the subscription to {text:?}: {answer}");
            if is_news {
                tracing::warn!("{}: {cause}; it will be asked again", self.name);
            }
            self.trouble = Some(cause);
            self.round_was_refused = true;
        } else if is_news && answer.code < *qos as u8 {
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

    /// The receivers of a message, or `None` if it is a spare copy of one that they all get anyway.
    #[inline]
    pub fn receivers(&self, topic: &[u8], identifiers: &[u32]) -> Option<Receivers> {
        if let [identifier] = identifiers
            && let Some(filter) = self.filters.find(*identifier)
            && !filter.has_rivals
        {
            // A copy of unknown length is a call, which costs more than the rest of this path.
            return Some(match filter.receivers[..] {
                [only] => Receivers::from_buf_and_len([only; _], 1),
                _ => filter.receivers.clone(),
            });
        }
        let mut receivers = Receivers::new();
        let mut is_identified = !identifiers.is_empty();
        for identifier in identifiers {
            let Some(filter) = self.filters.find(*identifier) else {
                is_identified = false;
                continue;
            };
            for receiver in &filter.receivers {
                if !receivers.contains(receiver)
                    && !self.rival_serves(filter, *receiver, topic, identifiers)
                {
                    receivers.push(*receiver);
                }
            }
        }
        if is_identified {
            return (!receivers.is_empty()).then_some(receivers);
        }
        self.filters.any_matching(topic, |filter| {
            receivers.extend_from_slice(&filter.receivers);
            false
        });
        self.filters.add_retiring(topic, &mut receivers);
        receivers.sort_unstable();
        receivers.dedup();
        Some(receivers)
    }

    /// Whether some receiver asks for this topic.
    pub fn brings(&self, topic: &str) -> bool {
        (self.receivers(topic.as_bytes(), &[])).is_some_and(|receivers| !receivers.is_empty())
    }

    /// Whether an earlier filter brings `receiver` a separate copy. Filters are subscribed to in
    /// their order, so that one was in place whenever `filter` was.
    fn rival_serves(
        &self,
        filter: &Filter,
        receiver: u16,
        topic: &[u8],
        identifiers: &[u32],
    ) -> bool {
        filter.has_rivals
            && self.filters.any_matching(topic, |rival| {
                rival.position < filter.position
                    && !rival.is_shared()
                    && self.granted[rival.position]
                    && !identifiers.contains(&rival.identifier)
                    && rival.receivers.contains(&receiver)
            })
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
            !self.granted[*position] && all[*position].is_needed(self.has_identifiers)
        };
        let found = (self.next..all.len()).find(is_missing);
        self.next = found.unwrap_or(all.len());
        found
    }
}
