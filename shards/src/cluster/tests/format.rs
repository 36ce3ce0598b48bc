//! The keys of version 1, which replicas of different releases must agree on.

use std::time::Duration;

use shardbridge_core::ports::cluster::{Reply, Request};

use super::cluster::{Cluster, fence};
use crate::Backlog;
use crate::cluster::records::{Keys, Records};

#[test]
fn version_1_is_written_and_read() {
    let mut cluster = Cluster::new(0);
    cluster.start("host 1", "in+out");
    cluster.processes[0].fences.push(fence("50%20 a/b\n"));
    cluster.processes[0].coordinator.set_backlog(Backlog {
        bindings: vec![("to a".into(), 5), ("b".into(), 7)],
        fences: Vec::new(),
    });
    cluster.run(Duration::from_secs(1));
    cluster.start("host 1", "");
    cluster.run(Duration::from_millis(40));

    let prefix = String::new();
    let everything = cluster.store.apply(&Request::Range { prefix }, cluster.now);
    let Reply::Entries { entries, .. } = everything else {
        panic!("{everything:?}");
    };
    let lines = entries.iter().map(|entry| {
        let value = String::from_utf8_lossy(&entry.value);
        format!("{:?} = {value:?}\n", entry.key)
    });
    assert_eq!(lines.collect::<String>(), include_str!("keys-format-1.txt"));

    let records = Records::decode(&Keys::new("test"), &entries);
    let groups = &records.members["host 1"].value.groups;
    assert_eq!(groups, &[vec!["in", "out"], vec!["50%20 a/b\n"]]);
    let token = cluster.processes[0].fences[0].token(cluster.now);
    assert_eq!(Some(records.owners["out"].value.token), token);
    let guard = &records.guards.values().next().unwrap().value;
    assert_eq!(guard.sessions, ["50%20 a/b\n", "in", "out"]);
    let note = &records.backlogs.values().next().unwrap().value;
    assert_eq!(note.bindings, [("b".into(), 7), ("to a".into(), 5)]);
}
