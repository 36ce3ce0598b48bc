//! What the peer's answers mean for a message.

use fe2o3_amqp::types::messaging;
use shardbridge_core::message::Reason;
use shardbridge_core::ports::Outcome;

use crate::amqp10::connection::Peer;
use crate::amqp10::failure::{Class, Condition};
use crate::amqp10::hooks::Profile;

/// For a delivery that the peer has settled.
pub fn of_delivery(
    answer: messaging::Outcome,
    address: &str,
    peer: Peer,
    profile: &impl Profile,
) -> Outcome {
    use messaging::Outcome::{Accepted, Modified, Rejected, Released};
    let said = |what: &str| format!("the broker {what} the message for {address:?}");
    #[allow(unreachable_patterns, reason = "a feature of the library adds one")]
    match answer {
        Accepted(_) => Outcome::Accepted,
        Rejected(messaging::Rejected { error: Some(error) }) => {
            let condition = Condition::from(error);
            let advice =
                (profile.advice(&condition)).map_or(String::new(), |fix| format!("; {fix}"));
            let cause = format!("{}: {condition}{advice}", said("rejected"));
            of_class(profile.classify(&condition), cause)
        }
        // This is its nack, which says nothing against the message.
        Rejected(_) if peer.is_rabbitmq => {
            Outcome::AddressUnavailable(said("rejected") + "; a queue is full or unavailable")
        }
        Rejected(_) => Outcome::Refused(said("rejected") + ", and gave no reason"),
        Released(_) => Outcome::AddressRefused(
            said("released") + "; check that a queue exists there, or is bound",
        ),
        Modified(modified) if modified.undeliverable_here == Some(true) => {
            Outcome::Refused(said("returned") + " as undeliverable")
        }
        Modified(_) => Outcome::Refused(said("returned") + " as modified"),
        _ => Outcome::Refused(said("gave an unknown outcome to")),
    }
}

/// For a message that is known to have met an error of this class.
pub fn of_class(class: Class, cause: String) -> Outcome {
    match class {
        Class::Message(code) => Outcome::Rejected(Reason::new(code, cause)),
        Class::Address => Outcome::AddressRefused(cause),
        Class::Full => Outcome::AddressUnavailable(cause),
        Class::Passing(retry_after) => Outcome::Unavailable { cause, retry_after },
        Class::Unclear => Outcome::Refused(cause),
    }
}
