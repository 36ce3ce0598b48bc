//! The dead-letter queue over HTTP.

use serde_json::{Value, json};
use shardbridge_tests::free_port;
use shardbridge_tests::http::{Admin, Client, Request};

use super::{assert_refused, start};
use crate::http::receiver::{PATH, assert_accepted, delivered, numbered, to_stdout};

fn ids(admin: &Admin, query: &str) -> Vec<String> {
    let page = admin.json(&format!("dlq?{query}"));
    let entries = page["entries"].as_array().unwrap().iter();
    entries
        .map(|entry| entry["id"].as_str().unwrap().into())
        .collect()
}

/// The final tally.
fn redrive(admin: &Admin, request: Value) -> Value {
    let lines = admin.post("dlq/redrive", request).text();
    let mut last: Value = serde_json::from_str(lines.lines().last().unwrap()).unwrap();
    assert!(last["progress"].is_object(), "{lines}");
    last["progress"].take()
}

#[test]
fn dead_letters_are_paged_shown_deleted_and_redriven() {
    let port = free_port();
    let config = to_stdout(port);
    let (mut router, admin) = start(&config.clone().address("{missing}"));
    (0..4).for_each(|number| assert_accepted(&Client::new(port).send(&numbered(number))));

    let all = ids(&admin, "route=main");
    assert_eq!(all.len(), 4);
    assert_eq!(ids(&admin, &format!("limit=2&after={}", all[0])), all[1..3]);
    assert!(ids(&admin, "route=other").is_empty());
    let first = format!("dlq/{}", all[0]);
    assert!(admin.json(&first)["message"]["payload"].is_u64());

    assert_eq!(admin.delete(&first).json()["deleted"], all[0]);
    for (response, status, phrase) in [
        (admin.get(&first), 404, "no dead letter"),
        (admin.delete(&first), 404, "no dead letter"),
        (admin.get("dlq/x"), 400, "id"),
        (admin.get("dlq?limit=-1"), 400, "whole number"),
        (admin.get("dlq?rout=main"), 400, "no parameter"),
        (admin.post("dlq/redrive", "{"), 400, "EOF"),
        (admin.post("dlq/redrive", "{}"), 400, "no condition"),
        (
            admin.post("dlq/redrive", json!({"all": true, "to_route": "other"})),
            404,
            "no route",
        ),
    ] {
        assert_refused(&response, status, phrase);
    }

    let twice = json!({"selection": {"ids": [all[1], all[1]]}});
    let tally = redrive(&admin, twice);
    assert_eq!(
        (&tally["failed_again"], &tally["skipped"]),
        (&json!(1), &json!(0))
    );
    router.write_config(config);
    assert_eq!(admin.post("reload", "").status, 200);
    assert_eq!(redrive(&admin, json!({"all": true}))["delivered"], 3);
    assert_eq!(delivered(&mut router).len(), 3);
    assert!(ids(&admin, "").is_empty());
}

#[test]
fn a_large_dead_letter_is_shown_whole() {
    let port = free_port();
    let (_router, admin) = start(&to_stdout(port).address("{missing}"));
    let large = Request::post_json(PATH, &json!({"payload_text": "xxx".repeat(300_000)}));
    assert_accepted(&Client::new(port).send(&large));

    let entry = admin.json(&format!("dlq/{}", ids(&admin, "")[0]));
    assert!(
        entry["message"]["payload_base64"] == "eHh4".repeat(300_000),
        "{:.300}",
        entry.to_string()
    );
}
