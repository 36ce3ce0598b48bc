//! Messages to the embedding program. Each sink has a thread, so it may block.

use std::task::Waker;

use crossbeam_channel::{Receiver, Sender, TryRecvError};
use shardbridge_core::message::{Envelope, Reason, ReasonCode};
use shardbridge_core::ports::{Link, LinkState, Offer, Outcome, Outgoing, Receipt, Ticket, Turn};
use shardbridge_core::time::Now;

use super::OpenError;

const OPEN_SENDS_MAX: usize = 256;

/// Takes the messages of one sender, one at a time and in order.
pub trait Sink: Send {
    /// Returns `Ok` only once the message is safe, as its source is then acknowledged.
    fn send(&mut self, address: &str, message: &Envelope) -> Result<(), SendError>;
}

impl<F: FnMut(&str, &Envelope) -> Result<(), SendError> + Send> Sink for F {
    fn send(&mut self, address: &str, message: &Envelope) -> Result<(), SendError> {
        self(address, message)
    }
}

/// Why a [`Sink`] did not take a message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// The target takes nothing for now. Messages wait for as long as that lasts.
    #[error("unavailable: {0}")]
    Unavailable(String),
    /// This message was refused. It is retried, and uses up an attempt whenever a later one is taken.
    #[error("refused: {0}")]
    Refused(String),
    /// This message can never be taken, and is dead-lettered at once.
    #[error("rejected: {0}")]
    Rejected(String),
}

struct Parcel {
    ticket: Ticket,
    /// Sends queued behind an unavailable one share its round, and are turned back to keep order.
    round: u64,
    address: String,
    envelope: Envelope,
}

pub(super) struct SinkLink {
    parcels: Option<Sender<Parcel>>,
    outcomes: Receiver<(Ticket, Outcome)>,
    open_sends: usize,
    round: u64,
    is_round_spoilt: bool,
    failure: Option<String>,
}

impl SinkLink {
    pub fn open(waker: Waker, sink: Result<Box<dyn Sink>, OpenError>) -> Self {
        let (parcels, queue) = crossbeam_channel::bounded(OPEN_SENDS_MAX);
        let (report, outcomes) = crossbeam_channel::bounded(OPEN_SENDS_MAX);
        let started = sink.and_then(|mut sink| {
            Ok(std::thread::Builder::new()
                .name("sink".into())
                .spawn(move || {
                    let work =
                        std::panic::AssertUnwindSafe(|| serve(&mut *sink, &queue, &report, &waker));
                    // A panic is told by the closed channel.
                    let _ = std::panic::catch_unwind(work);
                    drop(report);
                    waker.wake();
                })?)
        });
        let failure = started.err().map(|error| error.to_string());
        Self {
            parcels: Some(parcels),
            outcomes,
            open_sends: 0,
            round: 0,
            is_round_spoilt: false,
            failure,
        }
    }
}

fn serve(
    sink: &mut dyn Sink,
    queue: &Receiver<Parcel>,
    report: &Sender<(Ticket, Outcome)>,
    waker: &Waker,
) {
    let mut spoilt_round = None;
    for Parcel {
        ticket,
        round,
        address,
        envelope,
    } in queue
    {
        let outcome = match (spoilt_round != Some(round)).then(|| sink.send(&address, &envelope)) {
            None => Outcome::Interrupted,
            Some(Ok(())) => Outcome::Accepted,
            Some(Err(SendError::Refused(cause))) => Outcome::Refused(cause),
            Some(Err(SendError::Rejected(cause))) => {
                Outcome::Rejected(Reason::new(ReasonCode::Rejected, cause))
            }
            Some(Err(SendError::Unavailable(cause))) => {
                spoilt_round = Some(round);
                Outcome::Unavailable {
                    cause,
                    retry_after: None,
                }
            }
        };
        if report.send((ticket, outcome)).is_err() {
            return;
        }
        waker.wake_by_ref();
    }
}

impl Link for SinkLink {
    fn poll(&mut self, turn: &mut Turn<'_>) {
        loop {
            match self.outcomes.try_recv() {
                Ok((ticket, outcome)) => {
                    self.open_sends -= 1;
                    self.is_round_spoilt |= matches!(outcome, Outcome::Unavailable { .. });
                    turn.outcomes.push((ticket, outcome));
                }
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => {
                    self.failure
                        .get_or_insert_with(|| "its sink panicked".into());
                    break;
                }
            }
        }
        if self.is_round_spoilt && self.open_sends == 0 {
            (self.round, self.is_round_spoilt) = (self.round + 1, false);
        }
    }

    fn send(&mut self, ticket: Ticket, outgoing: Outgoing<'_>, _: Now) -> Offer {
        let has_room = !self.is_round_spoilt && self.open_sends < OPEN_SENDS_MAX;
        let Some(parcels) = self.parcels.as_ref().filter(|_| has_room) else {
            return Offer::Busy;
        };
        let address = String::from_utf8_lossy(outgoing.address).into_owned();
        if parcels
            .try_send(Parcel {
                ticket,
                round: self.round,
                address,
                envelope: outgoing.envelope.clone(),
            })
            .is_err()
        {
            return Offer::Busy;
        }
        self.open_sends += 1;
        Offer::Taken
    }

    fn acknowledge(&mut self, _: Receipt) {}

    fn flush(&mut self, _: &mut Turn<'_>) {}

    /// A call that is under way cannot be taken back, so its message goes on waiting.
    fn send_timed_out(&mut self, _: &mut Turn<'_>) {}

    fn stop_receiving(&mut self) {}

    fn close(&mut self) {
        self.parcels = None;
    }

    fn state(&self) -> LinkState<'_> {
        match (&self.parcels, &self.failure) {
            (None, _) => LinkState::Closed,
            (Some(_), Some(cause)) => LinkState::Broken(cause),
            (Some(_), None) => LinkState::Up,
        }
    }
}
