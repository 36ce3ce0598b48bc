//! The webhook sender: one request for each message, or for each [`batch`].
//!
//! The [`queue`] says which messages may go next, [`request`] builds their request, [`exchange`]
//! sends it, and [`answer`] says what the response means.

mod answer;
mod append;
mod auth;
mod batch;
mod exchange;
mod headers;
mod lanes;
mod options;
mod queue;
mod quote;
mod redirect;
mod request;
#[cfg(test)]
mod tests;
mod url;

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use shardbridge_core::message::Limits;
use shardbridge_core::ports::{Connector, Endpoint, Link, LinkPlan, LinkSetup, Outcome, Room};
use tokio::time::sleep_until;

use super::sending;
use crate::edge::{self, Down, DownKind, Sends, Target};
pub(super) use auth::KEYS as AUTH_KEYS;
pub(super) use batch::KEYS as BATCH_KEYS;
use exchange::{Answer, Exchange};
use options::Options;
use queue::{Load, Queue};

const WINDOW: Room = Room {
    messages: 4096,
    bytes: 32 << 20,
};
/// After so many failures in a row, what waits here goes back to the engine, which then probes.
const FAILURES_MAX: usize = 32;

/// The link of a sender with `mode: webhook`.
pub(super) fn plan(endpoint: &Endpoint<'_>, limits: Limits) -> LinkPlan {
    let options = Arc::new(Options::read(&endpoint.options, limits));
    let name = sending::name(endpoint);
    sending::link_plan(endpoint, options.append, Webhook { name, options })
}

#[derive(Clone)]
struct Webhook {
    name: String,
    options: Arc<Options>,
}

impl Connector for Webhook {
    fn open(&self, setup: LinkSetup) -> Box<dyn Link> {
        edge::sender(&self.name, &setup, WINDOW, self.clone())
    }
}

impl Target for Webhook {
    const JUDGES_TIMEOUTS: bool = true;

    async fn run(&self, sends: &Sends) -> Result<(), Down> {
        let options = &*self.options;
        let exchange = &Exchange::open(options).await?;
        let (mut queue, mut parcels) = (Queue::new(options), Vec::new());
        let mut under_way = FuturesUnordered::new();
        let mut timed_out = pin!(sends.timed_out());
        // Once the server is down, open requests still finish: to cut them would make duplicates.
        let mut outage: Option<Down> = None;
        let mut failures = 0;
        sends.up();
        loop {
            while outage.is_none()
                && under_way.len() < options.max_concurrency
                && let Some(load) = queue.start(Instant::now())
            {
                under_way.push(async move {
                    let result = deliver(exchange, options, &load, sends).await;
                    (load, result)
                });
            }
            if let Some(down) = outage.take_if(|_| under_way.is_empty()) {
                return Err(down);
            }
            let due = queue.due();
            tokio::select! {
                is_open = sends.take(&mut parcels) => {
                    if !is_open {
                        return Ok(());
                    }
                    let now = Instant::now();
                    for parcel in parcels.drain(..) {
                        let ticket = parcel.ticket;
                        if let Err(reason) = queue.push(options, parcel, now) {
                            sends.report(ticket, Outcome::Rejected(reason));
                        }
                    }
                }
                () = async { sleep_until(due.unwrap_or_else(Instant::now).into()).await }, if due.is_some() => {}
                Some((load, result)) = under_way.next() => {
                    let down = match result {
                        Ok(answer) => settle(&mut queue, load, &answer, &mut failures, sends),
                        Err(down) => Some(down),
                    };
                    if let Some(down) = down
                        && outage.as_ref().is_none_or(|known| known.retry_after < down.retry_after)
                    {
                        outage = Some(down);
                    }
                }
                () = &mut timed_out => {
                    let stuck = queue.stuck(Instant::now());
                    if !stuck.is_empty() {
                        let cause = format!("{} did not answer within `send_timeout`", options.host);
                        stuck.into_iter().for_each(|ticket| sends.report(ticket, Outcome::Refused(cause.clone())));
                        return Err(outage.unwrap_or(Down { kind: DownKind::HandBack, ..cause.into() }));
                    }
                    timed_out.set(sends.timed_out());
                }
            }
        }
    }
}

async fn deliver(
    exchange: &Exchange<'_>,
    options: &Options,
    load: &Load,
    sends: &Sends,
) -> Result<Answer, Down> {
    let post = match load.post(options) {
        Ok(post) => post,
        Err(reason) => return Ok(Outcome::Rejected(reason).into()),
    };
    let answer = exchange.deliver(&post).await?;
    if answer.outcome == Outcome::Accepted {
        sends.count_adapted(post.adapted);
    }
    Ok(answer)
}

/// Reports an answer. Returns why all that waits goes back to the engine, if it does.
fn settle(
    queue: &mut Queue,
    load: Load,
    answer: &Answer,
    failures: &mut usize,
    sends: &Sends,
) -> Option<Down> {
    let Answer {
        outcome,
        retry_after,
    } = answer;
    let is_batch = matches!(load, Load::Batch(..));
    let parcels = queue.finish(load, outcome);
    parcels
        .iter()
        .for_each(|parcel| sends.report(parcel.ticket, outcome.clone()));
    let Some(cause) = complaint(outcome) else {
        *failures = 0;
        return None;
    };
    // That a retry fails again says little of the server.
    *failures += usize::from(parcels.iter().any(|parcel| !parcel.is_overtaken));
    // The next batch would pass this one.
    let is_full = is_batch && matches!(outcome, Outcome::Unavailable { .. });
    (retry_after.is_some() || is_full || *failures >= FAILURES_MAX)
        .then(|| hand_back(cause, outcome, *retry_after))
}

/// What the server said, if it may say so to every request.
fn complaint(outcome: &Outcome) -> Option<&str> {
    match outcome {
        Outcome::Unavailable { cause, .. }
        | Outcome::AddressUnavailable(cause)
        | Outcome::AddressRefused(cause)
        | Outcome::Refused(cause) => Some(cause),
        Outcome::Accepted | Outcome::Interrupted | Outcome::Rejected(_) => None,
    }
}

fn hand_back(cause: &str, outcome: &Outcome, retry_after: Option<Duration>) -> Down {
    Down {
        cause: cause.into(),
        // The engine honours a wait that the outcome carries.
        retry_after: retry_after.filter(|_| !matches!(outcome, Outcome::Unavailable { .. })),
        kind: DownKind::HandBack,
    }
}
