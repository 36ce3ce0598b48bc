//! Repairs beside a running cluster: a redrive without a router, and an etcd that starts afresh.

use super::rig::{Cluster, LONG_LEASE, SHORT_LEASE, client_ids, rising_direct_tokens};

#[test]
fn an_offline_redrive_evicts_no_owner_whatever_the_mode_of_its_sender() {
    for mode in ["exclusive", "ephemeral"] {
        let mut cluster = Cluster::start();
        let [a, b] = ["a", "b"].map(|name| {
            let replica = cluster.replica(name, LONG_LEASE);
            replica.with(|config| config.set("sessions.target.session_mode", mode))
        });
        let mut a = a
            .with(|config| config.address("out/{missing}"))
            .started_as_owner();
        cluster.publish(0..1);
        a.router.wait_for_dead_letters(1);
        a.router.stop();
        let b = b.started();
        cluster.pass_through(&b, 1..2);

        let a = a.with(|config| config.address("out/mended"));
        a.router.succeed(&["dlq", "redrive", "--all"]);

        cluster.subscriber.wait_for_numbers(0..1);
        let last = client_ids(&a.target).pop();
        assert_eq!(last.as_deref(), Some("router-target-drain-a"), "{mode}");
        assert_eq!(b.connection_counts(), [1, 1]);
        cluster.assert_no_eviction();
    }
}

#[test]
fn tokens_go_on_rising_after_etcd_has_lost_its_data() {
    let mut cluster = Cluster::start();
    let mut a = cluster.replica("a", SHORT_LEASE).started_as_owner();
    cluster.pass_through(&a, 0..20);

    cluster.etcd.kill(0);
    cluster.etcd.erase(0);
    cluster.etcd.restart();
    a.router.process().wait_for_log("has lost data");
    a.wait_for_tenure(2);
    cluster.pass_through(&a, 20..40);

    assert_eq!(
        rising_direct_tokens(&cluster.assert_one_copy_each(40)).len(),
        2
    );
}
