//! Seeded faults. The cluster checks safety throughout, and must come to rest once they stop.

use std::time::Duration;

use super::cluster::{Cluster, TTL};
use crate::cluster::MemoryStore;

const SEEDS: u64 = 20;
const FAULTS: usize = 30;
const REPLICAS: usize = 4;
const SESSIONS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

/// Returns the processes that run at the end. A process that is new cannot know that a store has
/// lost data, so a run has either restarts or losses.
fn shake(cluster: &mut Cluster, configs: [&str; REPLICAS], loses_data: bool) -> Vec<usize> {
    let start =
        |cluster: &mut Cluster, slot: usize| cluster.start(&slot.to_string(), configs[slot]);
    let mut running: Vec<_> = (0..REPLICAS).map(|slot| start(cluster, slot)).collect();
    cluster.run(Duration::from_secs(1));
    cluster.expiry_lag = Duration::ZERO;
    let mut directories = [const { None }; REPLICAS];
    for _ in 0..FAULTS {
        let slot = cluster.chance.usize(..REPLICAS);
        let process = &mut cluster.processes[running[slot]];
        match cluster.chance.u8(..10) {
            0 | 1 => process.is_paused ^= true,
            2 | 3 => process.is_cut_off ^= true,
            4 => cluster.delay_ms_max = [0, 50, 400, 1500][cluster.chance.usize(..4)],
            5 => cluster.store.restart(cluster.now),
            8 => cluster.store.revoke_all(),
            _ if loses_data => cluster.store.restore(MemoryStore::default(), cluster.now),
            6 => {
                process.is_paused = true;
                (running[slot], directories[slot]) = (start(cluster, slot), None);
            }
            7 => {
                cluster.kill(running[slot]);
                let directory =
                    directories[slot].get_or_insert_with(|| format!("disk-{}", running[slot]));
                running[slot] = cluster.start_on(directory, &slot.to_string(), configs[slot]);
            }
            _ => {
                cluster.leave(running[slot]);
                cluster.run(Duration::from_secs(1));
                cluster.processes[running[slot]].is_paused = true;
                (running[slot], directories[slot]) = (start(cluster, slot), None);
            }
        }
        let span = Duration::from_millis(cluster.chance.u64(..4000));
        cluster.run(span);
    }

    cluster.delay_ms_max = 0;
    for &index in &running {
        let process = &mut cluster.processes[index];
        (process.is_paused, process.is_cut_off) = (false, false);
    }
    cluster.run(4 * TTL);
    let grants = cluster.grants;
    cluster.run(2 * TTL);
    assert_eq!(cluster.grants, grants, "sessions are still moving");
    assert!(SESSIONS.iter().all(|id| cluster.owner(id).is_some()));
    running
}

#[test]
fn after_any_faults_the_groups_are_spread_evenly() {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut cluster = Cluster::new(seed);
        let running = shake(&mut cluster, ["a b+c d e f"; REPLICAS], seed % 2 == 1);
        let mut loads: Vec<_> = running.iter().map(|&it| cluster.loads()[it]).collect();
        loads.sort_unstable();
        assert_eq!(loads, [1, 1, 1, 2]);
    }
}

#[test]
fn configs_that_group_sessions_differently_never_share_one() {
    let configs = ["a+b c+d e f", "a b c d e+f", "a+b+c d e f", "a b c d e f"];
    for seed in 0..SEEDS {
        println!("seed {seed}");
        shake(&mut Cluster::new(seed), configs, seed % 2 == 1);
    }
}
