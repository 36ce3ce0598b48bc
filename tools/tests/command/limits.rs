//! Each stated limit, at its value and far above it, under a cap on memory and CPU time.

use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::support::{Finished, Site};

const MIB: usize = 1 << 20;
/// Less than the largest inputs, so those cannot have been held whole.
const DATA_MIB: u64 = 160;
const RUN: &str = "run -c bridge.yaml --shards 1";
const CHECK: &str = "check -c bridge.yaml";
const NEXT_LINE: &str = "{\"id\":\"next\"}\n";

/// A route that delivers every message, after it has tried the tests of `rules`.
fn config(bridge: &str, rules: &[String]) -> String {
    let mut yaml = format!(
        "
bridge: {{{bridge}}}
receivers: [{{id: in, transport: stdio}}]
senders: [{{id: out, transport: stdio}}]
bindings: [{{id: b, sender_id: out, address: to}}]
routes:
- id: r
  receiver_id: in
  bindings: [b]
"
    );
    if !rules.is_empty() {
        yaml += "  resolver:\n    type: rules\n    default_binding: b\n    rules:\n";
        yaml.extend(
            rules
                .iter()
                .map(|test| format!("    - {{binding_id: b, {test}}}\n")),
        );
    }
    yaml
}

fn of_bytes(size_bytes: usize) -> String {
    format!(r#"{{"payload":"{}"}}"#, "x".repeat(size_bytes - 2))
}

fn of_headers(count: usize) -> String {
    let headers: Vec<_> = (0..count)
        .map(|number| format!(r#""h{number}":1"#))
        .collect();
    format!(r#"{{"headers":{{{}}}}}"#, headers.join(","))
}

fn of_depth(depth: usize) -> String {
    format!(
        r#"{{"payload":{}{}}}"#,
        "[".repeat(depth),
        "]".repeat(depth)
    )
}

/// The route's own hop is the last.
fn of_hops(hops: usize) -> String {
    let places: Vec<_> = (1..hops).map(|place| format!("{place:012x}")).collect();
    json!({"headers": {"x-bridge.via": format!("1:r:{}", places.join(","))}}).to_string()
}

/// Routes `line` and then an ordinary one, which must arrive. Gives what arrived before it.
fn route(site: &Site, line: &str) -> String {
    let run = site.execute_capped(RUN, &format!("{line}\n{NEXT_LINE}"), DATA_MIB);
    let output = run.expect(0).stdout;
    let (next, before): (Vec<_>, Vec<_>) = output
        .lines()
        .partition(|line| line.len() < 150 && line.contains("next"));
    assert_eq!(next.len(), 1);
    before.concat()
}

#[track_caller]
fn only_dead_letter(site: &Site, key: &str) -> Value {
    let [letter] = site.dead_letters("").try_into().unwrap();
    let reason = letter["reason"].as_str().unwrap();
    assert!(
        reason.contains(&format!("`bridge.limits.{key}`")),
        "{reason}"
    );
    letter
}

fn payload_of(message: &Value) -> Vec<u8> {
    match message["payload_base64"].as_str() {
        Some(encoded) => BASE64_STANDARD.decode(encoded).unwrap(),
        None => message["payload_text"].as_str().unwrap().into(),
    }
}

#[test]
fn a_message_passes_at_a_limit_is_kept_above_it_and_passes_once_it_is_raised() {
    type Line = fn(usize) -> String;
    let limits: [(&str, Line, usize, usize); 4] = [
        ("max_message_bytes", of_bytes, 16 * MIB, 17 * MIB),
        ("max_headers", of_headers, 1024, 65_536),
        ("max_json_depth", of_depth, 512, 65_536),
        ("max_hops", of_hops, 16, 256),
    ];
    for (key, line, default, raised) in limits {
        let reads_path = ["match: [{field: $.a, operator: exists}]".to_owned()];
        let rules = &reads_path[..usize::from(key == "max_json_depth")];
        let guard = format!("loop_guard: {}", key == "max_hops");
        // A deep payload changes its key and a marker gains a place, so the ends are left out.
        let has = |output: &str, line: &str| {
            let kept = line[11..line.len() - 3].trim_start_matches(r#"{"x-bridge.via":"1:r:"#);
            output.contains(kept)
        };

        let site = Site::new(&config(&guard, rules));
        let (at_limit, above) = (line(default), line(raised));
        assert!(has(&route(&site, &at_limit), &at_limit), "{key}");
        assert!(route(&site, &above).is_empty(), "{key}");
        let kept = only_dead_letter(&site, key)["message"].take();
        if let Some(payload) = above.strip_prefix(r#"{"payload":"#) {
            assert!(
                payload_of(&kept) == payload.as_bytes()[..payload.len() - 1],
                "{key}"
            );
        } else {
            let sent: Value = serde_json::from_str(&above).unwrap();
            assert!(kept["headers"] == sent["headers"], "{key}");
        }

        site.configure(&config(
            &format!("{guard}, limits: {{{key}: {raised}}}"),
            rules,
        ));
        assert!(has(&route(&site, &above), &above), "{key}");
    }
}

#[test]
fn a_message_far_above_a_limit_is_dead_lettered_and_the_next_goes_on() {
    let reads_path = ["match: [{field: $.a, operator: exists}]".to_owned()];
    for (key, line) in [
        ("max_json_depth", of_depth(MIB)),
        ("max_hops", of_hops(100_000)),
    ] {
        let site = Site::new(&config("loop_guard: true", &reads_path));
        assert!(route(&site, &line).is_empty(), "{key}");
        only_dead_letter(&site, key);
    }
}

#[test]
fn a_line_larger_than_the_memory_is_dead_lettered_whole() {
    let site = Site::new(&config("limits: {max_message_bytes: 1MiB}", &[]));
    let line = of_bytes(61 * MIB);
    let run = site.execute_capped(RUN, &format!("{line}\n{NEXT_LINE}"), 60);
    assert_eq!(run.expect(0).json_lines()[0]["id"], "next");
    let kept = only_dead_letter(&site, "max_message_bytes")["message"].take();
    assert!(payload_of(&kept) == line.as_bytes());
}

/// The members of an object were listed before any was read, at eight times the size of their text.
#[test]
fn a_line_of_a_million_members_takes_little_memory() {
    let members = r#""":1,"#.repeat(MIB) + r#""":1"#;
    let site = Site::new(&config("", &[]));
    for (line, said) in [
        (format!("{{{members}}}"), "unknown key"),
        (
            format!(r#"{{"properties":{{{members}}}}}"#),
            "unknown property",
        ),
        (
            format!(r#"{{"headers":{{{members}}}}}"#),
            "bridge.limits.max_headers",
        ),
    ] {
        let answer = site.execute_capped("explain --json -c bridge.yaml", &line, 80);
        assert!(answer.stdout.contains(said), "{said}: {}", answer.stderr);
    }
}

fn check(config: &str, data_mib: u64) -> Finished {
    Site::new(config).execute_capped(CHECK, "", data_mib)
}

fn with_selector(selector: String) -> String {
    config("", &[format!("selector: \"{selector}\"")])
}

fn padded(text: &str, size_bytes: usize) -> String {
    format!("{text}#{}\n", "x".repeat(size_bytes - text.len() - 2))
}

#[test]
fn a_config_loads_at_a_limit_and_is_refused_far_above_it() {
    type Config = fn(usize) -> String;
    let limits: [(&str, Config, usize, usize); 7] = [
        (
            "larger than 16 MiB",
            |size| padded(&config("", &[]), size),
            16 * MIB,
            200 * MIB,
        ),
        (
            "limit of 128 levels",
            |depth| format!("{}x-deep:\n{}1\n", config("", &[]), "- ".repeat(depth - 1)),
            128,
            MIB,
        ),
        // The parser queued every token of a list, and ran out of memory before the tree was full.
        (
            "commas, and the limit is 2000000",
            |items| format!("{}x-long: [[{}]]\n", config("", &[]), "1,".repeat(items)),
            10_000,
            8_000_000,
        ),
        (
            "limit of 64 KiB",
            |size| with_selector(format!("a{}> 1", "+1".repeat(size / 2 - 2))),
            64 << 10,
            MIB,
        ),
        (
            "limit of 128; flatten",
            |depth| with_selector(format!("{}a = 1{}", "(".repeat(depth), ")".repeat(depth))),
            128,
            30_000,
        ),
        (
            "compiles to more than the limit of 10 MiB",
            |count| {
                config(
                    "",
                    &[format!(
                        "match: [{{field: a, operator: regex, value: '(a{{100}}){{{count}}}'}}]"
                    )],
                )
            },
            100,
            1_000_000,
        ),
        (
            "limit of 65535 bytes",
            |size| {
                config("", &[]).replace("address: to", &format!("address: {}", "a".repeat(size)))
            },
            65_535,
            MIB,
        ),
    ];
    for (refusal, config, within, far_above) in limits {
        check(&config(within), DATA_MIB).expect(0);
        check(&config(far_above), DATA_MIB).expect(2).said(refusal);
    }
}

#[test]
fn aliases_that_double_at_each_level_are_refused() {
    let doubling = |levels: usize| {
        let level = |level| format!("x-{}: &a{0} [*a{level}, *a{level}]\n", level + 1);
        config("", &[]) + "x-0: &a0 1\n" + &(0..levels).map(level).collect::<String>()
    };
    check(&doubling(14), DATA_MIB).expect(0);
    check(&doubling(60), 400)
        .expect(2)
        .said("limit of 256 MiB in memory");
}

/// Nothing bounded what a small file compiled to: a thousand short patterns took gigabytes.
#[test]
fn what_a_config_compiles_to_is_bounded_and_the_bound_can_be_raised() {
    let long_path = format!("${}", ".a".repeat(5000));
    let long_sum = format!("a{}>1", "+1".repeat(5000));
    for test in [
        "match: [{field: a, operator: regex, value: 'a{5000}'}]".to_owned(),
        format!("match: [{{field: {long_path}, operator: exists}}]"),
        format!("selector: {long_sum}"),
    ] {
        let repeated = |limit: &str, count: usize| {
            let mut rules = vec!["<<: *rule".to_owned(); count];
            rules[0] = format!("<<: &rule {{{test}}}");
            config(&format!("limits: {{max_compiled_bytes: {limit}}}"), &rules)
        };
        for count in [12, 3000] {
            let refused = check(&repeated("1MiB", count), DATA_MIB).expect(2);
            refused.said("raise `bridge.limits.max_compiled_bytes`");
        }
        check(&repeated("16MiB", 12), DATA_MIB).expect(0);
    }
    let address = format!("address: '{}'", "{a}".repeat(3 * MIB));
    let by_default = check(&config("", &[]).replace("address: to", &address), DATA_MIB);
    by_default.expect(2).said("limit of 256.0 MiB");
}

#[test]
fn a_bridges_file_and_a_line_of_the_shell_have_their_limits() {
    let site = Site::of_example(&crate::support::examples().join("ems-bridges.yaml"));
    let bridges = fs::read_to_string(site.path("bridges.conf")).unwrap();
    let shell = |size_bytes| {
        let script = padded("show bridges\n", size_bytes);
        site.execute_capped("admin -c bridge.yaml", &script, DATA_MIB)
    };
    assert!(shell(256 << 10).expect(0).stdout.contains("ORDERS"));
    shell(200 * MIB).expect(1).said("limit of 256 KiB");

    let file = |size_bytes| {
        fs::write(site.path("bridges.conf"), padded(&bridges, size_bytes)).unwrap();
        site.execute_capped(CHECK, "", DATA_MIB)
    };
    file(16 * MIB).expect(0);
    file(200 * MIB).expect(2).said("16 MiB");
}

#[test]
fn what_swells_in_a_processor_is_refused_or_held_within_the_memory() {
    let compressed = |size_bytes: usize| {
        let mut gzip = std::process::Command::new("sh");
        let output = gzip
            .arg("-c")
            .arg(format!(
                "head -c {size_bytes} /dev/zero | tr '\\0' ' ' | gzip"
            ))
            .output();
        json!({"properties": {"content_encoding": "gzip"}, "payload_base64": BASE64_STANDARD.encode(output.unwrap().stdout)}).to_string()
    };
    let numbers = |count| json!({"payload": vec![0; count]}).to_string();
    for (processor, line, limit) in [
        (
            "type: decode, format: gzip",
            compressed(300 * MIB),
            "max_message_bytes",
        ),
        (
            "type: filter, action: drop, when: payload.a > 1",
            compressed(300 * MIB),
            "max_message_bytes",
        ),
        (
            "type: split, path: $",
            numbers(3_000_000),
            "max_split_messages",
        ),
        (
            "type: transform, mappings: [{target: $.a, expr: 'payload.map(a, payload)'}]",
            numbers(100_000),
            "max_expression_work",
        ),
    ] {
        let site = Site::new(&format!(
            "{}  processors: [p]\nprocessors: [{{id: p, {processor}}}]",
            config("", &[])
        ));
        assert_eq!(
            site.execute_capped(RUN, &line, DATA_MIB).expect(0).stdout,
            ""
        );
        let letters = site.execute("dlq list -c bridge.yaml").expect(0).stdout;
        assert!(letters.contains("too_large"), "{processor}: {letters:.400}");
        let explained = site
            .execute_capped("explain -c bridge.yaml", &line, DATA_MIB)
            .expect(0)
            .stdout;
        assert!(explained.contains(limit), "{processor}: {explained:.400}");
    }

    // Each is within the limit, and together they are not.
    let processors = "{id: p, type: decode, format: gzip}";
    let yaml = format!(
        "{}  processors: [p]\nprocessors: [{processors}]",
        config("memory_budget: 16MiB", &[])
    );
    let site = Site::new(
        &yaml
            .replace(
                "{id: out, transport: stdio}",
                "{id: out, transport: http, options: {mode: webhook, url: 'http://127.0.0.1:1/'}}",
            )
            .replace(
                "  bindings: [b]",
                "  bindings: [b]\n  policy: {on_expired: drop}",
            ),
    );
    let expiring = compressed(4 * MIB).replace(r#""gzip""#, r#""gzip","expires_at":EXPIRY"#);
    let expiry = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() + 3000;
    site.execute_capped(
        RUN,
        &format!("{expiring}\n")
            .replace("EXPIRY", &expiry.to_string())
            .repeat(100),
        DATA_MIB,
    )
    .expect(0);
}
