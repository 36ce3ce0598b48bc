//! Where a sender's link and its clients meet.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;
use std::time::Instant;

use bytes::Bytes;
use shardbridge_core::ports::{Outcome, Ticket};
use tokio::sync::Notify;

use super::backlog::{Backlog, CHUNK_BYTES, Cursor};
use super::history::History;
use super::options::Options;
use crate::edge::{Parcel, Sends, lock};
use crate::http::sending::write_json;
use crate::http::server::Wire;

pub(super) struct Hub {
    pub options: Options,
    sends: Sends,
    state: Mutex<State>,
    /// There are new events, or the hub is finishing or has lost its last client while it does.
    news: Notify,
}

struct State {
    backlog: Backlog,
    history: History,
    clients: HashMap<u64, Client>,
    clients_so_far: u64,
    is_finishing: bool,
    /// Messages that were discarded since the last client left.
    discarded: usize,
}

struct Client {
    cursor: Cursor,
    wire: Wire,
    writing_since: Option<Instant>,
}

impl Hub {
    pub fn new(options: Options, sends: Sends) -> Self {
        Self {
            state: Mutex::new(State {
                backlog: Backlog::default(),
                history: History::new(options.replay_bytes_max),
                clients: HashMap::new(),
                clients_so_far: 0,
                is_finishing: false,
                discarded: 0,
            }),
            options,
            sends,
            news: Notify::new(),
        }
    }

    /// Tells the link where it stands, once clients can connect.
    pub fn open(&self) {
        self.review(&mut lock(&self.state));
    }

    pub fn publish(&self, parcels: impl Iterator<Item = Parcel>) {
        let mut parcels = parcels.peekable();
        while parcels.peek().is_some() {
            let (mut events, mut tickets) = (Vec::new(), Vec::new());
            let mut state = lock(&self.state);
            while let Some(parcel) = parcels.next_if(|_| events.len() < CHUNK_BYTES) {
                events.extend_from_slice(b"event: message\n");
                state.history.write_id(tickets.len(), &mut events);
                events.extend_from_slice(b"data: ");
                self.sends.count_adapted(write_json(&parcel, &mut events));
                events.extend_from_slice(b"\n\n");
                tickets.push(parcel.ticket);
            }
            let events = Bytes::from(events.into_boxed_slice());
            state.history.push(events.clone(), tickets.len());
            state.backlog.push(events, tickets);
            self.discard_unwanted(&mut state);
        }
        self.news.notify_waiters();
    }

    /// Admits a client and returns its number and what it has missed, or says why not.
    pub fn join(
        &self,
        wire: Wire,
        last_id: Option<&[u8]>,
    ) -> Result<(u64, VecDeque<Bytes>), &'static str> {
        let state = &mut *lock(&self.state);
        if state.is_finishing {
            return Err("the router is stopping or reloading; try again");
        }
        if state.clients.len() >= self.options.max_clients {
            return Err("too many clients are connected; try again, or raise `max_clients`");
        }
        state.clients_so_far += 1;
        let cursor = state.backlog.join(state.clients_so_far);
        state.clients.insert(
            cursor.client,
            Client {
                cursor,
                wire,
                writing_since: None,
            },
        );
        if let count @ 1.. = std::mem::take(&mut state.discarded) {
            tracing::info!(
                "{}: a client has connected, after {count} messages were discarded",
                self.options.name
            );
        }
        self.review(state);
        Ok((
            cursor.client,
            last_id
                .map(|id| state.history.after(id))
                .unwrap_or_default(),
        ))
    }

    pub fn leave(&self, client: u64) {
        self.remove(&mut lock(&self.state), client);
    }

    /// Waits for a client's next events, and the position after them. `None` ends its stream.
    pub async fn next(&self, client: u64) -> Option<(Bytes, u64)> {
        loop {
            let news = self.news.notified();
            {
                let state = lock(&self.state);
                let read = state
                    .backlog
                    .read(state.clients.get(&client)?.cursor.position);
                if read.is_some() || state.is_finishing {
                    return read;
                }
            }
            news.await;
        }
    }

    /// Starts a client's `write_timeout`.
    pub fn writing(&self, client: u64) {
        if let Some(client) = lock(&self.state).clients.get_mut(&client) {
            client.writing_since = Some(Instant::now());
        }
    }

    /// Ends a client's `write_timeout`. `reached` is set if the write completed what `next` gave.
    pub fn written(&self, client: u64, reached: Option<u64>) {
        let state = &mut *lock(&self.state);
        let Some(client) = state.clients.get_mut(&client) else {
            return;
        };
        client.writing_since = None;
        if let Some(position) = reached {
            self.accept(
                &mut state.history,
                state.backlog.advance(&mut client.cursor, position),
            );
        }
        while let Some(straggler) = state.backlog.straggler(self.options.lag_bytes_max) {
            self.evict(state, straggler, "fell more than `max_client_lag` behind");
        }
    }

    pub fn drop_stuck_clients(&self) {
        let state = &mut *lock(&self.state);
        let is_stuck = |client: &&Client| {
            client
                .writing_since
                .is_some_and(|since| since.elapsed() > self.options.write_timeout)
        };
        let stuck: Vec<_> = state
            .clients
            .values()
            .filter(is_stuck)
            .map(|client| client.cursor.client)
            .collect();
        for client in stuck {
            self.evict(state, client, "took nothing within `write_timeout`");
        }
    }

    /// Lets each stream end once it has everything, and waits for that.
    pub async fn finish(&self) {
        lock(&self.state).is_finishing = true;
        self.news.notify_waiters();
        loop {
            let news = self.news.notified();
            if lock(&self.state).clients.is_empty() {
                return;
            }
            news.await;
        }
    }

    /// Cuts every stream.
    pub fn hang_up(&self) {
        let mut state = lock(&self.state);
        state.is_finishing = true;
        state
            .clients
            .values()
            .for_each(|client| client.wire.hang_up());
    }

    fn evict(&self, state: &mut State, client: u64, cause: &str) {
        tracing::warn!("{}: disconnected a client that {cause}", self.options.name);
        if let Some(client) = self.remove(state, client) {
            client.wire.hang_up();
        }
    }

    fn remove(&self, state: &mut State, client: u64) -> Option<Client> {
        let client = state.clients.remove(&client)?;
        state.backlog.leave(client.cursor);
        if state.clients.is_empty() {
            self.review(state);
            self.news.notify_waiters();
        }
        Some(client)
    }

    /// Called under the lock, so that the link hears of changes in their order.
    fn review(&self, state: &mut State) {
        if state.is_finishing {
            return;
        }
        if state.clients.is_empty() && !self.options.accepts_loss {
            return self
                .sends
                .unattended(&format!("no client is connected to {}", self.options.path));
        }
        self.sends.up();
        self.discard_unwanted(state);
    }

    fn discard_unwanted(&self, state: &mut State) {
        if !self.options.accepts_loss || !state.clients.is_empty() {
            return;
        }
        let tickets = state.backlog.discard();
        if state.discarded == 0 && !tickets.is_empty() {
            tracing::warn!(
                "{}: no client is connected, so messages are discarded",
                self.options.name
            );
        }
        state.discarded += tickets.len();
        self.accept(&mut state.history, tickets);
    }

    fn accept(&self, history: &mut History, tickets: Vec<Ticket>) {
        history.delivered(tickets.len());
        for ticket in tickets {
            self.sends.report(ticket, Outcome::Accepted);
        }
    }
}
