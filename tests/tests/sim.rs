//! The simulator, as its users run it.

use std::process::Command;

/// The exit status, and the summary without the line that has the real time.
fn simulate(arguments: &str) -> (i32, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_shardbridge-sim"))
        .args(arguments.split(' '))
        .output()
        .unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    let summary = stdout.split("Took").next().unwrap().to_owned();
    (
        output.status.code().unwrap(),
        summary + &String::from_utf8_lossy(&output.stderr),
    )
}

#[test]
fn two_hundred_seeds_keep_the_promises_and_every_kind_of_fault_fires() {
    let (status, summary) = simulate("--seeds 200");
    assert!(
        status == 0 && summary.contains("200 of 200 seeds passed"),
        "{summary}"
    );
    let counts: Vec<_> = summary
        .lines()
        .skip(1)
        .take_while(|line| !line.is_empty())
        .collect();
    assert!(
        counts.len() == 25 && counts.iter().all(|line| !line.ends_with(" 0")),
        "{summary}"
    );
}

/// The summary has a digest of every byte that a router sent, and of when.
#[test]
fn seeds_replay_exactly() {
    let first = simulate("--seed 1000 --seeds 8");
    assert_eq!(simulate("--seed 1000 --seeds 8 --jobs 1"), first);
    assert_ne!(simulate("--seed 1001 --seeds 2"), first);
}

#[test]
fn each_planted_fault_is_found_as_what_it_is() {
    for (plant, findings) in [
        ("ack-before-commit", &["acknowledged early", "lost"][..]),
        ("no-fsync", &["lost", "cannot start"]),
        ("no-fence", &["stale ack"]),
        ("reorder", &["out of order"]),
        ("partial-spill", &["dropped", "held up", "out of order"]),
        ("eager-return", &["out of order"]),
        ("hasty-blame", &["wrongly blamed"]),
        ("late-takeover", &["out of order"]),
    ] {
        let (status, summary) = simulate(&format!("--seeds 200 --plant {plant}"));
        let failures: Vec<_> = summary
            .lines()
            .filter(|line| line.contains("FAILED"))
            .collect();
        assert!(
            status == 1
                && failures
                    .iter()
                    .any(|line| findings.iter().any(|finding| line.contains(finding))),
            "{summary}"
        );
    }
}

fn assert_passes(seeds: &[u64]) {
    for seed in seeds {
        let (status, summary) = simulate(&format!("--seed {seed} --seeds 1"));
        assert_eq!(status, 0, "{summary}");
    }
}

/// In these, a delivery whose lease has ended is still waiting when its lane spills.
#[test]
fn a_lapsed_delivery_does_not_overtake_those_that_were_abandoned() {
    assert_passes(&[1460, 1639, 1929]);
}

/// In this one, two bindings share a link, and their poison ends it until a redial takes longer than a round.
#[test]
fn probes_that_end_a_connection_do_not_keep_a_good_message_out() {
    assert_passes(&[19772]);
}

/// In this one, every 37th message closes the channel of a RabbitMQ that is 20 ms away.
#[test]
fn good_messages_keep_up_while_poison_closes_their_channel() {
    assert_passes(&[11829]);
}

/// In these, a strict route's lease ends while it tries the messages behind a refused one.
#[test]
fn a_witness_that_was_never_sent_is_not_dead_lettered() {
    assert_passes(&[1583, 9008]);
}

/// In these, one binding's lone poison would be the first message on every connection that it shares with another.
#[test]
fn one_bindings_probe_does_not_keep_out_anothers_messages() {
    assert_passes(&[26978, 41538]);
}

/// In these, a message comes again under a new lease while its first copy has yet to be given up.
#[test]
fn a_repeat_does_not_share_the_fate_of_a_lapsed_message() {
    assert_passes(&[35271, 43751]);
}
