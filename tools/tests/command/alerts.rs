//! The alerting rules in `docs/examples`.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::support::{Site, examples, output_of};

fn read(name: &str) -> String {
    fs::read_to_string(examples().join(name)).unwrap()
}

fn alerts() -> Vec<String> {
    let rules = read("alerts.yml");
    let names = rules
        .lines()
        .filter_map(|line| line.split_once("- alert: "));
    names.map(|(_, name)| name.to_owned()).collect()
}

#[test]
fn promtool_accepts_the_rules_and_the_manual_has_their_metrics_and_remedies() {
    let mut promtool = Command::new("promtool");
    promtool.args(["check", "rules"]);
    let report = output_of(promtool.arg(examples().join("alerts.yml")));
    let count = format!("{} rules found", alerts().len());
    assert!(report.contains(&count), "{report}");

    let (rules, metrics) = (read("alerts.yml"), read("../reference/metrics.md"));
    let words = rules.split(|each: char| !each.is_ascii_alphanumeric() && each != '_');
    for word in words.filter(|word| word.starts_with("shardbridge_")) {
        let row = format!("| `{}` |", word.trim_end_matches("_bucket"));
        assert!(metrics.contains(&row), "{word} is no metric");
    }
    let manual = read("../guide/operations.md");
    for alert in alerts() {
        assert!(manual.contains(&format!("| `{alert}` |")), "{alert}");
    }
}

#[test]
fn each_alert_fires_on_its_fault_alone() {
    // A series, its values at each minute when all is well and when not, and the alert for that.
    #[rustfmt::skip]
    let series = [
        ("up{job='shardbridge'}", "1x70", "0x70", "Down"),
        ("shardbridge_uptime_seconds", "0+60x60 0+60x9", "0+60x60 1 60 1 60 1 60", "Restarting"),
        ("shardbridge_link_state{state='broken'}", "0x70", "1x70", "LinkDown"),
        ("shardbridge_link_state{state='standby'}", "1x70", "", ""),
        ("shardbridge_route_stalled{route='a'}", "0x70", "1x70", "RouteStalled"),
        ("shardbridge_route_stalled{route='b'}", "0x30 1x39", "", ""),
        ("shardbridge_route_paused{route='b'}", "0x30 1x39", "1x70", "RoutePaused"),
        ("shardbridge_outbox_oldest_age_seconds", "60x70", "0+60x70", "OutboxOld"),
        ("shardbridge_outbox_bytes", "8e9+0x70", "9e9+0x70", "OutboxNearlyFull"),
        ("shardbridge_outbox_orphaned", "0x70", "1x70", "OutboxOrphaned"),
        ("shardbridge_messages_dead_lettered_total", "5x70", "0x65 1x4", "DeadLetters"),
        ("shardbridge_dlq_bytes", "70x70", "90x70", "DlqNearlyFull"),
        ("shardbridge_dlq_quota_bytes", "100x70", "", ""),
        ("shardbridge_lease_store_up", "1x70", "0x70", "LeaseStoreDown"),
        ("shardbridge_session_has_owner{instance='a'}", "1x70", "0x70", "SessionUnowned"),
        ("shardbridge_session_has_owner{instance='b'}", "0x70", "", ""),
        ("shardbridge_broker_dropped_messages_total", "5x70", "0x65 1x4", "BrokerDrops"),
        ("shardbridge_stranded_messages", "0x70", "9x70", "BacklogStranded"),
        ("shardbridge_shard_cpu_seconds_total", "0+30x70", "0+58x70", "ShardSaturated"),
        ("shardbridge_latency_seconds_bucket{stage='commit',le='0.1'}", "0+100x70", "0+50x70", "SlowCommits"),
        ("shardbridge_latency_seconds_bucket{stage='commit',le='1'}", "0+100x70", "", ""),
        ("shardbridge_latency_seconds_bucket{stage='commit',le='+Inf'}", "0+100x70", "", ""),
    ];
    let cases = alerts().into_iter().map(|alert| {
        let inputs = series.map(|(name, well, faulty, fires)| {
            let is_faulty = alert == format!("Shardbridge{fires}");
            json!({"series": name, "values": if is_faulty { faulty } else { well }})
        });
        json!({"interval": "1m", "input_series": inputs, "promql_expr_test": [{
            "expr": "count by (alertname) (ALERTS{alertstate='firing'})",
            "eval_time": "70m",
            "exp_samples": [{"labels": format!("{{alertname='{alert}'}}"), "value": 1}],
        }]})
    });
    let cases: Vec<_> = cases.collect();
    let suite = json!({"rule_files": [examples().join("alerts.yml")], "tests": cases});
    let site = Site::new("");
    let file = site.path("suite.json");
    fs::write(&file, suite.to_string()).unwrap();
    output_of(Command::new("promtool").args(["test", "rules"]).arg(file));
}
