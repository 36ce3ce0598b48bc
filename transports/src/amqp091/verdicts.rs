//! What the broker's answers and refusals mean for a message.

use shardbridge_core::ports::Outcome;

use super::client::{Failure, Refusal, code};
use super::confirms::Answer;
use super::options::SenderOptions;
use super::wire::PUBLISH;
use crate::common::poison::Clue;
use crate::common::redial::DownKind;

pub(super) fn outcome(options: &SenderOptions, routing_key: &[u8], answer: Answer) -> Outcome {
    let exchange = options.exchange.name.as_str();
    let key = || String::from_utf8_lossy(routing_key);
    match answer {
        Answer::Taken => Outcome::Accepted,
        Answer::Nacked => Outcome::AddressUnavailable(format!(
            "the broker nacked the message for exchange {exchange:?} and routing key {:?}; a queue is full or unavailable",
            key()
        )),
        // The headers are then the address, and they come from the message.
        Answer::Returned if options.exchange.routes_by_headers() => Outcome::Refused(format!(
            "the broker returned the message (NO_ROUTE): no binding of exchange {exchange:?} matches its headers"
        )),
        Answer::Returned if exchange.is_empty() => Outcome::AddressRefused(format!(
            "the broker returned the message (NO_ROUTE): there is no queue {:?}; create it",
            key()
        )),
        Answer::Returned => Outcome::AddressRefused(format!(
            "the broker returned the message (NO_ROUTE): exchange {exchange:?} has no queue for the routing key {:?}; bind one",
            key()
        )),
    }
}

/// The outcome for the message over which the broker closed the channel, if one message can cause that.
pub(super) fn verdict_on_message(refusal: &Refusal) -> Option<Outcome> {
    let cause = format!("the broker refused it: {} {}", refusal.code, refusal.text);
    match refusal.code {
        _ if refusal.method != PUBLISH => None,
        code::PRECONDITION_FAILED | code::CONTENT_TOO_LARGE => Some(Outcome::Refused(cause)),
        code::ACCESS_REFUSED if refusal.text.contains("access to topic") => {
            Some(Outcome::AddressRefused(cause))
        }
        _ => None,
    }
}

/// Whether a message may have ended the connection.
pub(super) fn kind_of(failure: &Failure) -> DownKind {
    match failure {
        Failure::Connection(Refusal {
            code: code::FRAME_ERROR | code::SYNTAX_ERROR | code::INTERNAL_ERROR,
            ..
        }) => DownKind::HangUp(Clue::Complaint),
        Failure::Lost(_) => DownKind::HangUp(Clue::Silence),
        Failure::Connection(_) | Failure::Channel(_) => DownKind::Outage,
    }
}

/// RabbitMQ tells its `max_message_size` only when a message exceeds it.
pub(super) fn size_limit(refusal: &Refusal) -> Option<usize> {
    let (_, rest) = refusal.text.split_once(" - message size ")?;
    rest.split_once("max size ")?.1.parse().ok()
}
