//! Several replicas on one store, through what can happen to them.

mod chaos;
mod cluster;
mod format;

use std::time::Duration;

use shardbridge_core::ports::cluster::{LeaseId, Reply, Request};
use shardbridge_core::time::Moment;

use self::cluster::{Cluster, TTL, fence};
use super::lease::Lease;
use super::{Coordinator, Identity, MemoryStore, Step};
use crate::Backlog;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

/// Replicas with the same groups, once they are at rest.
fn settled(count: usize, groups: &str) -> Cluster {
    let mut cluster = Cluster::new(0);
    for index in 0..count {
        cluster.start(&format!("r{index}"), groups);
    }
    cluster.run(3 * SECOND);
    cluster
}

#[test]
fn a_newcomer_gets_its_share_by_the_fewest_moves_and_then_nothing_moves() {
    let mut cluster = settled(1, "a b c d e f g");
    cluster.start("s", "a b c d e f g");
    cluster.start("t", "a b c d e f g");
    cluster.expect_within(3 * SECOND, |it| it.loads() == [3, 2, 2]);
    cluster.run(MINUTE);
    assert_eq!((cluster.loads(), cluster.grants), (vec![3, 2, 2], 7 + 4));
}

#[test]
fn a_dead_owner_is_replaced_within_a_second_of_its_lease() {
    for phase in 0..15 {
        let mut cluster = settled(3, "a+b");
        cluster.run(phase * SECOND / 10);
        let owner = cluster.owner("a").unwrap();
        cluster.processes[owner].is_paused = true;
        cluster.expect_within(TTL + SECOND, |it| {
            it.owner("a").is_some_and(|next| next != owner)
        });
        assert_eq!(cluster.owner("a"), cluster.owner("b"));

        cluster.processes[owner].is_paused = false;
        cluster.run(2 * TTL);
        assert_eq!(cluster.grants, 4, "the old owner takes nothing back");
    }
}

#[test]
fn leaving_hands_over_within_a_second_but_not_before_the_links_are_closed() {
    let mut cluster = settled(2, "a b c d");
    cluster.leave(0);
    cluster.run(SECOND / 20);
    assert_eq!(cluster.loads(), [2, 2]);
    cluster.expect_within(SECOND / 2, |it| it.loads() == [0, 4]);
    assert_eq!(cluster.processes[0].ending, Some(Step::Done));
}

#[test]
fn a_dead_standby_neither_delays_a_hand_over_nor_is_handed_anything() {
    let mut cluster = settled(3, "a b");
    assert_eq!(cluster.loads(), [1, 1, 0]);
    cluster.processes[2].is_paused = true;
    cluster.leave(0);
    cluster.expect_within(SECOND, |it| it.loads() == [0, 2, 0]);
    cluster.run(MINUTE);
    assert_eq!(cluster.grants, 3);
}

#[test]
fn a_fence_ends_by_when_the_renewal_was_sent() {
    let sent = Moment::default() + MINUTE;
    let lease = Lease::confirmed(LeaseId(1), TTL, sent, sent + 3 * SECOND);
    assert_eq!(lease.safe_until - sent, Duration::from_millis(4500));
}

#[test]
fn a_claim_whose_answer_outlasts_the_lease_grants_nothing() {
    let (fences, now) = ([fence("a")], Moment::default() + MINUTE);
    let mut store = MemoryStore::default();
    let mut coordinator = Coordinator::new("test", Identity::named("r"), TTL, now);
    while let Step::Call(request, _) = coordinator.poll(&fences, now) {
        let is_claim = matches!(request, Request::Transaction { .. })
            && format!("{request:?}").contains("owners/a");
        let reply = store.apply(&request, now);
        if is_claim {
            assert!(matches!(reply, Reply::Committed { .. }));
            coordinator.handle(Ok(reply), now + TTL);
            return assert!(!fences[0].is_decided());
        }
        coordinator.handle(Ok(reply), now);
    }
    panic!("nothing was claimed");
}

#[test]
fn a_lapse_brings_a_new_token_even_if_the_lease_survived() {
    let mut cluster = settled(1, "a");
    cluster.processes[0].is_cut_off = true;
    cluster.expect_within(TTL, |it| it.owner("a").is_none());
    cluster.store.restart(cluster.now);
    cluster.processes[0].is_cut_off = false;
    cluster.expect_within(2 * SECOND, |it| it.owner("a").is_some());
    assert_eq!(cluster.grants, 2);
}

#[test]
fn a_short_outage_moves_nothing() {
    let mut cluster = settled(2, "a b");
    for is_cut_off in [true, false] {
        (cluster.processes.iter_mut()).for_each(|process| process.is_cut_off = is_cut_off);
        cluster.run(2 * SECOND);
        assert_eq!((cluster.loads(), cluster.grants), (vec![1, 1], 2));
    }
}

#[test]
fn without_a_store_a_replica_stands_by_and_says_why() {
    let mut cluster = Cluster::new(0);
    cluster.start("r", "a");
    cluster.processes[0].is_cut_off = true;
    cluster.expect_within(3 * SECOND, |it| it.processes[0].fences[0].is_decided());
    let report = |cluster: &Cluster| {
        let process = &cluster.processes[0];
        process.coordinator.ownership(&process.fences, cluster.now)
    };
    assert_eq!(report(&cluster).store_error.as_deref(), Some("no answer"));
    assert_eq!(report(&cluster).sessions[0].owner, None);

    cluster.processes[0].is_cut_off = false;
    cluster.run(SECOND);
    let report = report(&cluster);
    assert_eq!(report.store_error, None);
    assert!(report.replicas[0].is_us && report.sessions[0].owner.as_ref().unwrap().is_us);
}

#[test]
fn a_store_that_lost_its_data_is_not_trusted_while_an_old_fence_may_stand() {
    for is_backup_empty in [true, false] {
        let mut cluster = settled(1, "");
        let backup = (!is_backup_empty).then(|| cluster.store.clone());
        let owner = cluster.start("owner", "a");
        cluster.run(SECOND);
        cluster.processes[0].fences.push(fence("a"));
        cluster.run(SECOND);

        cluster.processes[owner].is_cut_off = true;
        (cluster.store).restore(backup.unwrap_or_default(), cluster.now);
        cluster.expect_within(TTL + 2 * SECOND, |it| it.loads() == [1, 0]);
    }
}

#[test]
fn a_live_twin_is_refused_before_it_is_ready() {
    let mut cluster = settled(1, "a");
    let twin = cluster.start("r0", "a");
    cluster.expect_within(SECOND, |it| it.processes[twin].ending.is_some());
    let twin = &cluster.processes[twin];
    assert!(matches!(&twin.ending, Some(Step::Refused(why)) if why.contains("instance id \"r0\"")));
    assert!(!twin.fences[0].is_decided());
    assert_eq!((cluster.loads(), cluster.grants), (vec![1, 0], 1));
}

#[test]
fn a_restart_on_another_directory_waits_out_its_old_lease_however_often_elections_renew_that() {
    let mut cluster = settled(1, "a");
    cluster.processes[0].is_paused = true;
    let again = cluster.start("r0", "a");
    for _ in 0..4 {
        cluster.run(3 * SECOND);
        cluster.store.restart(cluster.now);
        assert!(cluster.processes[again].fences[0].is_decided());
    }
    cluster.expect_within(TTL + SECOND, |it| it.owner("a") == Some(again));
}

#[test]
fn a_restart_on_the_same_directory_takes_its_sessions_back_at_once() {
    let mut cluster = settled(2, "a b");
    let session = if cluster.owner("a") == Some(0) {
        "a"
    } else {
        "b"
    };
    cluster.kill(0);
    let again = cluster.start_on("disk-0", "r0", "a b");
    cluster.expect_within(SECOND / 4, |it| it.owner(session) == Some(again));
    cluster.run(MINUTE);
    assert_eq!((cluster.loads(), cluster.grants), (vec![0, 1, 1], 3));
}

/// etcd 3.4 does so when a leader that was stuck comes back. Each tick checks that there is one owner.
#[test]
fn leases_that_the_store_ends_early_make_no_second_owner() {
    let mut cluster = settled(2, "a");
    let owner = cluster.owner("a").unwrap();
    cluster.processes[owner].is_cut_off = true;
    cluster.store.revoke_all();
    cluster.run(2 * SECOND);
    assert_eq!(cluster.owner("a"), Some(owner));
    cluster.expect_within(TTL + SECOND, |it| it.owner("a") == Some(1 - owner));
}

#[test]
fn a_backlog_is_stranded_while_its_replica_is_dead() {
    let mut cluster = settled(2, "a");
    let stranded = |cluster: &Cluster| {
        let process = &cluster.processes[1];
        let ownership = process.coordinator.ownership(&process.fences, cluster.now);
        Vec::from_iter((ownership.stranded.into_iter()).map(|it| (it.instance_id, it.messages)))
    };
    cluster.processes[0].coordinator.set_backlog(Backlog {
        bindings: vec![("x".into(), 5), ("y".into(), 7)],
        fences: Vec::new(),
    });
    cluster.run(SECOND);
    assert_eq!(stranded(&cluster), []);

    cluster.kill(0);
    cluster.expect_within(TTL + 2 * SECOND, |it| stranded(it) == [("r0".into(), 12)]);
    cluster.start_on("disk-0", "r0", "a");
    cluster.expect_within(2 * SECOND, |it| stranded(it).is_empty());
}

#[test]
fn a_changed_config_takes_new_groups_and_frees_old_ones() {
    let mut cluster = settled(1, "a b c");
    cluster.start("other", "c");
    cluster.processes[0].fences.truncate(1);
    cluster.processes[0].fences.push(fence("b+d"));
    cluster.expect_within(SECOND, |it| it.loads() == [2, 1]);
    assert_eq!(cluster.grants, 3 + 3, "`a` keeps its token");
}

#[test]
fn an_idle_owner_makes_four_calls_a_second_and_a_standby_under_twenty() {
    let mut cluster = settled(2, "a");
    (cluster.processes.iter_mut()).for_each(|process| process.calls = 0);
    cluster.run(10 * SECOND);
    let owner = cluster.owner("a").unwrap();
    assert!(cluster.processes[owner].calls <= 41 && cluster.processes[1 - owner].calls < 200);
}
