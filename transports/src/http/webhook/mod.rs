//! The webhook sender: one POST for each message.
//!
//! [`lanes`] says which message may go next, [`request`] builds its request, and [`answer`] says
//! what the response means.

mod answer;
mod append;
mod headers;
mod lanes;
mod options;
mod request;
#[cfg(test)]
mod tests;

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use shardbridge_core::ports::{Connector, Endpoint, Link, LinkPlan, LinkSetup, Outcome, Room};

use super::client::{Client, Failure, retry_after};
use super::sending;
use crate::edge::{self, Down, DownKind, Parcel, Sends, Target};
use lanes::Lanes;
use options::Options;

const WINDOW: Room = Room {
    messages: 4096,
    bytes: 32 << 20,
};
/// After so many failures in a row, what waits here goes back to the engine, which then probes.
const FAILURES_MAX: usize = 32;
/// A response's body is read only to keep its connection, which is worth no more than this.
const DISCARD_BYTES_MAX: usize = 256 << 10;
const DISCARD_TIMEOUT: Duration = Duration::from_millis(250);

/// The link of a sender with `mode: webhook`.
pub(super) fn plan(endpoint: &Endpoint<'_>) -> LinkPlan {
    let options = Arc::new(Options::read(&endpoint.options));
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
        let client = &Client::new(self.options.tls.clone());
        let (mut lanes, mut parcels) = (Lanes::default(), Vec::new());
        let mut under_way = FuturesUnordered::new();
        let mut timed_out = pin!(sends.timed_out());
        // Once the server is down, open requests still finish: to cut them would make duplicates.
        let mut outage: Option<Down> = None;
        let mut failures = 0;
        (client.reach(&self.options.uri).await).map_err(|failure| self.unreachable(&failure))?;
        sends.up();
        loop {
            while outage.is_none()
                && under_way.len() < self.options.max_concurrency
                && let Some(parcel) = lanes.start(Instant::now())
            {
                under_way.push(async move {
                    let result = self.deliver(client, &parcel, sends).await;
                    (parcel, result)
                });
            }
            if let Some(down) = outage.take_if(|_| under_way.is_empty()) {
                return Err(down);
            }
            tokio::select! {
                is_open = sends.take(&mut parcels) => {
                    if !is_open {
                        return Ok(());
                    }
                    let now = Instant::now();
                    parcels.drain(..).for_each(|parcel| lanes.push(parcel, now));
                }
                Some((parcel, result)) = under_way.next() => {
                    let down = match result {
                        Ok((outcome, retry_after)) => {
                            let cause = complaint(&outcome);
                            failures = match cause {
                                None => 0,
                                // That a retry fails again says little of the server.
                                Some(_) => failures + usize::from(!parcel.is_overtaken),
                            };
                            let down = cause
                                .filter(|_| retry_after.is_some() || failures >= FAILURES_MAX)
                                .map(|cause| hand_back(cause, &outcome, retry_after));
                            lanes.finish(&parcel);
                            sends.report(parcel.ticket, outcome);
                            down
                        }
                        Err(down) => Some(down),
                    };
                    if let Some(down) = down
                        && outage.as_ref().is_none_or(|known| known.retry_after < down.retry_after)
                    {
                        outage = Some(down);
                    }
                }
                () = &mut timed_out => {
                    let stuck = lanes.stuck(Instant::now());
                    if !stuck.is_empty() {
                        let cause = format!("{} did not answer within `send_timeout`", self.options.host);
                        stuck.into_iter().for_each(|ticket| sends.report(ticket, Outcome::Refused(cause.clone())));
                        return Err(outage.unwrap_or(Down { kind: DownKind::HandBack, ..cause.into() }));
                    }
                    timed_out.set(sends.timed_out());
                }
            }
        }
    }
}

impl Webhook {
    /// The outcome, and how long the server asks all requests to wait.
    async fn deliver(
        &self,
        client: &Client,
        parcel: &Parcel,
        sends: &Sends,
    ) -> Result<(Outcome, Option<Duration>), Down> {
        let host = &self.options.host;
        let build = || request::build(&self.options, parcel);
        let (request, adapted) = match build() {
            Ok(built) => built,
            Err(reason) => return Ok((Outcome::Rejected(reason), None)),
        };
        let mut result = client.send(request).await;
        // A server may close an idle connection just as it is used again.
        if let Err(Failure::Unanswered(_)) = result
            && let Ok((request, _)) = build()
        {
            result = client.send(request).await;
        }
        let response = match result {
            Ok(response) => response,
            Err(Failure::Unanswered(cause)) => {
                let cause = format!(
                    "{host} hangs up on the request, which may be too large for it: {cause}"
                );
                return Ok((Outcome::Refused(cause), None));
            }
            Err(failure) => return Err(self.unreachable(&failure)),
        };
        let (head, body) = response.into_parts();
        discard(body).await;
        if head.status.is_success() {
            sends.count_adapted(adapted);
        }
        let wait = retry_after(&head.headers, SystemTime::now());
        let has_address_in_url = self.options.append.extends(&parcel.address);
        let outcome = answer::judge(host, head.status, wait, has_address_in_url);
        let is_throttled = matches!(
            outcome,
            Outcome::Unavailable { .. } | Outcome::AddressUnavailable(_)
        );
        Ok((outcome, wait.filter(|_| is_throttled)))
    }

    fn unreachable(&self, failure: &Failure) -> Down {
        let host = &self.options.host;
        format!("{host}: {failure}; check `url`, `tls` and the server").into()
    }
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

async fn discard(body: Incoming) {
    let mut body = Limited::new(body, DISCARD_BYTES_MAX);
    let to_end = async { while let Some(Ok(_)) = body.frame().await {} };
    let _ = tokio::time::timeout(DISCARD_TIMEOUT, to_end).await;
}
