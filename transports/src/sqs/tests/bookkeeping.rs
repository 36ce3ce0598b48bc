//! Batches, leases and the cache of URLs.

use std::time::Duration;

use shardbridge_core::message::Envelope;
use shardbridge_core::ports::Ticket;
use tokio::time::Instant;

use super::{parcel, sender};
use crate::edge::Parcel;
use crate::sqs::mapping::encode;
use crate::sqs::receiver::leases::Leases;
use crate::sqs::sender::backlog::{Backlog, Entry};
use crate::sqs::sender::urls::{URLS_MAX, Urls};

/// Messages by their queue, key and size. Tickets count from 0.
fn backlog(messages: &[(&str, Option<u64>, usize)]) -> Backlog {
    let mut backlog = Backlog::default();
    for (&(queue, key, size_bytes), ticket) in messages.iter().zip(0..) {
        let parcel = Parcel {
            ticket: Ticket(ticket),
            key,
            ..parcel(Envelope::new("x".repeat(size_bytes)))
        };
        backlog.push(Entry::new(
            &parcel,
            queue,
            encode(&parcel, queue, &sender()).unwrap(),
        ));
    }
    backlog
}

fn batches(backlog: &mut Backlog) -> Vec<Vec<u32>> {
    let tickets = |batch: Vec<Entry>| batch.iter().map(|entry| entry.ticket.0).collect();
    std::iter::from_fn(|| backlog.next_batch())
        .map(tickets)
        .collect()
}

#[test]
fn batches_are_split_by_count_bytes_and_queue() {
    assert_eq!(
        batches(&mut backlog(&[("a", None, 1); 11])),
        [(0..10).collect(), vec![10]]
    );
    let half = ("a", None, 1 << 19);
    assert_eq!(
        batches(&mut backlog(&[half, half, ("a", None, 1)])),
        [vec![0, 1], vec![2]]
    );
    assert_eq!(
        batches(&mut backlog(&[
            ("a", None, 1),
            ("b", None, 1),
            ("a", None, 1)
        ])),
        [vec![0, 2], vec![1]]
    );
}

#[test]
fn a_fifo_group_is_in_one_request_at_a_time_and_a_standard_queue_in_many() {
    let after_first = |queue, key| {
        let mut messages = vec![(queue, key, 1); 11];
        messages.push((queue, Some(2), 1));
        let mut backlog = backlog(&messages);
        let first = backlog.next_batch().unwrap();
        let beside = batches(&mut backlog);
        backlog.finish(&first);
        [beside, batches(&mut backlog)]
    };
    assert_eq!(after_first("a.fifo", None), [[[11]], [[10]]]);
    assert_eq!(after_first("a", Some(1)), [vec![vec![10, 11]], vec![]]);
}

#[test]
fn the_cache_forgets_the_url_that_is_unused_the_longest() {
    let mut urls = Urls::default();
    for number in 0..2 * URLS_MAX {
        urls.insert(&number.to_string(), "url");
        assert!(urls.get("0").is_some());
    }
    let kept = (0..2 * URLS_MAX).filter(|number| urls.get(&number.to_string()).is_some());
    assert!(kept.eq([0].into_iter().chain(URLS_MAX + 1..2 * URLS_MAX)));
}

#[test]
fn visibility_is_extended_from_a_third_of_the_timeout_and_never_past_twelve_hours() {
    let (start, mut leases) = (Instant::now(), Leases::new(30));
    let tag = leases.admit(None, "handle".into(), start).unwrap();
    let mut extension_at = |seconds, succeeds| {
        let now = start + Duration::from_secs(seconds);
        leases.find_due(now);
        let claim = leases.next_extensions(now).pop()?;
        leases.extended(tag, now, succeeds);
        Some(claim.visibility_s)
    };
    assert_eq!(extension_at(9, true), None);
    assert_eq!(extension_at(10, true), Some(30));
    assert_eq!(extension_at(19, true), None);
    assert_eq!(extension_at(20, false), Some(30));
    assert_eq!(extension_at(21, true), Some(30));
    assert_eq!(extension_at(43_130, true), Some(10));
    assert_eq!(extension_at(43_150, true), None);
}

#[test]
fn a_held_message_that_comes_again_is_deleted_by_its_newest_handle() {
    let (now, mut leases) = (Instant::now(), Leases::new(30));
    let tag = leases.admit(Some("id".into()), "old".into(), now).unwrap();
    leases.delete(tag);
    let stale = leases.next_deletions().remove(0);
    assert_eq!(leases.admit(Some("id".into()), "new".into(), now), None);
    leases.deleted(&stale);
    let fresh = leases.next_deletions().remove(0);
    assert_eq!(fresh.handle, "new");
    leases.deleted(&fresh);
    assert!(leases.is_empty());
    assert!(
        leases
            .admit(Some("id".into()), "third".into(), now)
            .is_some()
    );
}
