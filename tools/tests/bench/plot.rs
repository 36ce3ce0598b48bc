//! `plot`.

use std::fs;
use std::process::Command;

use shardbridge_servers::Scratch;

use crate::brokered::{assert_fails, bench};

/// The log of a router that has routed `count` messages on two shards.
fn router_log(scratch: &Scratch, count: usize) -> String {
    let config = "receivers: [{id: in, transport: stdio}]
senders: [{id: out, transport: stdio}]
bindings: [{id: all, sender_id: out}]
routes: [{id: orders, receiver_id: in, bindings: [all]}]";
    let mut router = Command::new(env!("CARGO_BIN_EXE_shardbridge"));
    router
        .args(["run", "--shards", "2", "--hdr-log", "router.hlog", "-c"])
        .arg(scratch.write("bridge.yaml", config));
    let input = fs::File::open(scratch.write("input", "{}\n".repeat(count))).unwrap();
    assert!(
        router
            .current_dir(scratch.path())
            .stdin(input)
            .output()
            .unwrap()
            .status
            .success()
    );
    fs::read_to_string(scratch.path().join("router.hlog")).unwrap()
}

fn plot(scratch: &Scratch, arguments: &str) -> Command {
    let mut command = bench(&format!("plot --html page.html {arguments}"));
    command.current_dir(scratch.path());
    command
}

#[test]
fn two_runs_stand_side_by_side_and_each_message_counts_once() {
    let scratch = Scratch::create();
    scratch.write("<b>one", router_log(&scratch, 700));
    let saved = format!(
        "\u{feff}{}Tag=orders/tar",
        router_log(&scratch, 300).replace('\n', "\r\n")
    );
    scratch.write("two", saved);
    let output = plot(&scratch, "<b>one two --tag target_ack")
        .output()
        .unwrap();
    let table = String::from_utf8(output.stdout).unwrap();
    let rows = table
        .lines()
        .skip(1)
        .take(2)
        .map(|row| Vec::from_iter(row.split_whitespace().take(3)));
    assert_eq!(
        Vec::from_iter(rows),
        [
            ["<b>one:", "orders/target_ack", "700"],
            ["two:", "orders/target_ack", "300"]
        ]
    );
    assert!(table.contains("is incomplete"), "{table}");
    let page = fs::read_to_string(scratch.path().join("page.html")).unwrap();
    assert!(
        page.contains("99th percentile over time")
            && page.contains("Latency by percentile")
            && !page.contains("<b>")
    );
    assert_eq!(page.matches("<polyline").count(), 2 * 4);
}

#[test]
fn what_is_no_log_is_named() {
    let scratch = Scratch::create();
    scratch.write("log", router_log(&scratch, 1));
    scratch.write("percentiles", "       Value     Percentile TotalCount\n");
    scratch.write("empty", "");
    for (arguments, cause) in [
        ("percentiles", "--format hlog"),
        ("empty", "no intervals"),
        ("absent", "cannot plot \"absent\""),
        ("log --tag typo", "change --tag"),
    ] {
        assert_fails(&mut plot(&scratch, arguments), 1, cause);
    }
}
