//! Runs the command as a user does, with the relay as the process under test.

use std::process::{Command, Output};

fn bench(arguments: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_shardbridge-bench"));
    command.args(arguments.split(' ')).output().unwrap()
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
fn the_relay_verifies_at_the_ends_of_every_range() {
    for load in [
        "--window 1 --keys 1 --payload-bytes 128",
        "--window 65535 --keys 1000000",
        "--window 16 --payload-bytes 1048576",
    ] {
        let output = bench(&format!(
            "stub --workload relay --repeats 1 --warmup 0s --duration 2s --json {load}"
        ));
        assert!(output.status.success(), "{load}: {}", stderr(&output));
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        let relay = &report["workloads"][0];
        assert_eq!(relay["duplicates"], 0);
        for figure in [
            "/verified",
            "/cpu_ns_per_message",
            "/generator_cpu_share",
            "/resident_bytes_peak",
            "/latency_ns/p50",
        ] {
            assert!(
                relay.pointer(figure).unwrap().as_f64().unwrap() > 0.0,
                "{load}: {figure}"
            );
        }
    }
}

fn relay_report(flags: &str) -> serde_json::Value {
    let output = bench(&format!(
        "stub --workload relay --repeats 1 --warmup 0s --duration 2s --json {flags}"
    ));
    assert!(output.status.success(), "{}", stderr(&output));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn a_fixed_rate_is_never_exceeded_and_the_files_are_written() {
    let directory = tempfile::tempdir().unwrap();
    let [log, page] = ["log", "page"].map(|name| directory.path().join(name));
    let started = std::time::Instant::now();
    let report = relay_report(&format!(
        "--rate 100 --skew 1.2 --hdr-log {} --html {}",
        log.display(),
        page.display()
    ));
    let due = 1.0 + 100.0 * started.elapsed().as_secs_f64();
    let verified = report["workloads"][0]["verified"].as_f64().unwrap();
    assert!((1.0..=due).contains(&verified), "{verified} of {due}");
    let [log, page] = [log, page].map(|path| std::fs::read_to_string(path).unwrap());
    assert_eq!(log.matches("\nTag=relay,0.000,").count(), 1, "{log}");
    for part in [
        "open loop at 100 messages/s",
        "Zipf skew 1.2",
        "<td>relay</td>",
        "Latency by percentile",
    ] {
        assert!(page.contains(part), "{part}");
    }
}

#[test]
fn a_rate_out_of_reach_is_reported_and_shows_as_latency() {
    let report = relay_report("--rate 4000000000 --window 4");
    assert_eq!(report["rate_was_kept"], false);
    assert!(
        report["notes"][0]
            .as_str()
            .unwrap()
            .contains("was not kept in 1 of 1")
    );
    // All were due at once, so the last has waited for most of the trial.
    assert!(
        report["workloads"][0]["latency_ns"]["max"]
            .as_u64()
            .unwrap()
            > 500_000_000
    );
}

#[test]
fn a_file_that_cannot_be_written_fails_before_the_measurement() {
    // In the router's place the bench would fail the first trial, with another message.
    let router = env!("CARGO_BIN_EXE_shardbridge-bench");
    for (command, flag) in [("stub", "--html"), ("sweep", "--hdr-log")] {
        let output = bench(&format!(
            "{command} --router {router} {flag} /nonexistent/report"
        ));
        assert_eq!(output.status.code(), Some(1));
        assert!(stderr(&output).contains(&format!("name another file with {flag}")));
    }
}

#[test]
fn a_bad_list_of_a_sweep_is_bad_usage() {
    for flag in [
        "--shards 1,0",
        "--shards 1,257",
        "--shards=",
        "--windows 64,,8",
        "--windows 65536",
        "--workload relay",
    ] {
        assert_eq!(
            bench(&format!("sweep {flag}")).status.code(),
            Some(2),
            "{flag}"
        );
    }
}

#[test]
fn a_missing_router_is_named_with_the_fix() {
    let output = bench("stub --router /nonexistent/shardbridge");
    assert_eq!(output.status.code(), Some(1));
    assert!(stderr(&output).contains("no router at /nonexistent/shardbridge; install"));
}

#[test]
fn a_router_that_exits_fails_the_run_and_its_log_is_shown() {
    // The bench has no `run` subcommand, so in the router's place it complains and exits.
    let output = Command::new(env!("CARGO_BIN_EXE_shardbridge-bench"))
        .args([
            "dev",
            "idle",
            "--router",
            env!("CARGO_BIN_EXE_shardbridge-bench"),
        ])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    let message = stderr(&output);
    assert!(
        message.contains("exit status: 2") && message.contains("'run'"),
        "{message}"
    );
}

#[test]
fn a_backlog_size_out_of_range_is_bad_usage() {
    for sizes in ["0", "lots", "1MiB,1TiB"] {
        let output = bench(&format!("dev backlog --sizes {sizes}"));
        assert_eq!(output.status.code(), Some(2), "{sizes}");
        assert!(stderr(&output).contains("like 200MiB"), "{sizes}");
    }
}

#[test]
fn values_out_of_range_are_bad_usage() {
    for flag in [
        "--window 0",
        "--keys 0",
        "--payload-bytes 127",
        "--duration 0s",
        "--repeats 0",
        "--pin 2-1",
        "--rate 0",
        "--skew=-1",
        "--skew NaN",
        "--skew 11",
    ] {
        assert_eq!(
            bench(&format!("stub {flag}")).status.code(),
            Some(2),
            "{flag}"
        );
    }
}

/// Judged by counts alone, with room for a buffer that grows late: the bound is a tenth of what one
/// allocation per message would give. With one in flight, an allocation per turn fails it too.
#[test]
fn one_shard_allocates_nothing_per_message() {
    for (io, window, messages) in [
        ("uring", 1024, 10_000),
        ("uring", 1, 500),
        ("epoll", 1, 500),
    ] {
        let output = bench(&format!(
            "dev allocations --io {io} --window {window} --messages {messages} --repeats 1 --json"
        ));
        assert!(output.status.success(), "{}", stderr(&output));
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(report["cases"][0]["name"], "1 shard");
        let trial = &report["cases"][0]["trials"][0];
        let count = |name: &str| trial[name].as_u64().unwrap();
        assert!(count("allocations_before") > 100, "nothing counts: {trial}");
        assert!(count("messages") >= messages, "{trial}");
        assert!(count("allocations") < messages / 10, "{window}: {trial}");
    }
}

#[test]
fn a_flag_that_the_command_varies_itself_is_refused() {
    for (command, flag) in [
        ("dev drivers --io epoll", "--io"),
        ("dev scaling --shards 2", "--shards"),
        ("dev allocations --shards 2", "--shards"),
    ] {
        let output = bench(command);
        assert!(!output.status.success(), "{command}");
        assert!(stderr(&output).contains(&format!("leave out {flag}")));
    }
}
