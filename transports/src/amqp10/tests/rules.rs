//! Credit, and what outcomes mean.

use fe2o3_amqp::types::definitions::{AmqpError, Error, ErrorCondition, LinkError};
use fe2o3_amqp::types::messaging::{self, Accepted, Modified, Rejected, Released};
use shardbridge_core::ports::Outcome;

use crate::amqp10::connection::{Broker, Peer};
use crate::amqp10::hooks::Standard;
use crate::amqp10::source::credit::Credit;
use crate::amqp10::target::outcome::of_delivery;

fn credit_after(size_bytes: u64) -> Credit {
    let mut credit = Credit::new(1000);
    (0..200).for_each(|_| credit.note_arrival(size_bytes));
    credit
}

#[test]
fn credit_and_unsettled_messages_stay_within_the_window() {
    let credit = credit_after(100);
    assert_eq!(credit.top_up(0, 0), Some(1000));
    assert_eq!(credit.top_up(700, 200), None);
    assert_eq!(credit.top_up(500, 200), Some(800));
    assert_eq!(credit.top_up(0, 999), Some(1));
    assert_eq!(credit.top_up(0, 1000), None);
}

#[test]
fn large_messages_get_less_credit_but_never_none() {
    assert_eq!(credit_after(1 << 20).top_up(0, 0), Some(16));
    assert_eq!(credit_after(1 << 20).top_up(500, 0), None);
    assert_eq!(credit_after(1 << 30).top_up(0, 0), Some(1));
}

#[test]
fn every_outcome_is_a_success_a_retry_or_a_dead_letter() {
    use messaging::Outcome as Answer;
    let rejected = |condition: ErrorCondition| {
        let error = Some(Error::new(condition, None, None));
        Answer::Rejected(Rejected { error })
    };
    let modified = |undeliverable_here| {
        Answer::Modified(Modified {
            delivery_failed: Some(true),
            undeliverable_here,
            message_annotations: None,
        })
    };
    let unexplained = || Answer::Rejected(Rejected { error: None });
    let profile = Standard::new(&Broker::new("broker", 1));
    for (answer, is_rabbitmq, expected) in [
        (Answer::Accepted(Accepted {}), false, "accepted"),
        (Answer::Released(Released {}), false, "address"),
        (unexplained(), true, "full"),
        (unexplained(), false, "attempt"),
        (modified(None), false, "attempt"),
        (modified(Some(true)), false, "attempt"),
        (rejected(AmqpError::DecodeError.into()), true, "rejected"),
        (
            rejected(AmqpError::ResourceLimitExceeded.into()),
            false,
            "full",
        ),
        (rejected(AmqpError::InternalError.into()), true, "attempt"),
        (
            rejected(LinkError::MessageSizeExceeded.into()),
            false,
            "too_large",
        ),
        (rejected(LinkError::DetachForced.into()), false, "wait"),
    ] {
        let peer = Peer {
            is_rabbitmq,
            ..Peer::default()
        };
        let meaning = match of_delivery(answer.clone(), "q", peer, &profile) {
            Outcome::Accepted => "accepted",
            Outcome::AddressRefused(_) => "address",
            Outcome::AddressUnavailable(_) => "full",
            Outcome::Refused(_) => "attempt",
            Outcome::Rejected(reason) => reason.code.name(),
            Outcome::Unavailable { .. } | Outcome::Interrupted => "wait",
        };
        assert_eq!(meaning, expected, "{answer:?}");
    }
}

#[test]
fn a_prefix_of_the_address_decides_the_capability() {
    let asked = |address| {
        crate::amqp10::hooks::capabilities(Some("queue"), address)
            .unwrap()
            .0
            .remove(0)
            .0
    };
    assert_eq!(
        ["orders", "topic://news", "queue://a"].map(asked),
        ["queue", "topic", "queue"]
    );
}

#[test]
fn a_container_id_lasts_and_is_one_connections_own() {
    let id = |configured: &str, is_shared, name| {
        let broker = Broker {
            container_id: configured.into(),
            is_shared,
            ..Broker::new("host", 5672)
        };
        let setup = shardbridge_core::ports::LinkSetup {
            shard: 0,
            shard_count: 1,
            waker: std::task::Waker::noop().clone(),
            limits: Default::default(),
            data_dir: "data".into(),
            receive: true,
            stand_in: None,
            ledger: None,
            seed: fastrand::u64(..),
        };
        broker.for_link(name, &setup).container_id.clone()
    };
    assert_eq!(id("mine", false, "in"), "mine");
    for configured in ["", "mine"] {
        assert_eq!(id(configured, true, "in"), id(configured, true, "in"));
        assert_ne!(id(configured, true, "in"), id(configured, true, "out"));
    }
}
