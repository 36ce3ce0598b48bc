//! `dlq edit` and `dlq import`, and what a redrive must respect.

use std::fs;

use serde_json::json;

use crate::support::{BAD_LINE, CONFIG, Finished, Site, wait_for};

fn with_editor(site: &Site, id: &str, editor: &str) -> Finished {
    site.spawn_with(&format!("dlq edit -c bridge.yaml {id}"), |command| {
        command.env("VISUAL", editor)
    })
    .finish()
}

#[test]
fn an_edited_letter_is_redriven_as_it_was_saved() {
    let site = Site::new(CONFIG);
    site.route(
        "",
        "{\"headers\":{\"regio\":\"eu\"},\"payload\":{\"n\": 18446744073709551617}}\n",
    );
    let id = site.dead_letter_ids("").remove(0);
    with_editor(&site, &id, "true")
        .expect(0)
        .said("Nothing was changed");
    with_editor(&site, &id, "false")
        .expect(1)
        .said("the editor ended");
    with_editor(&site, &id, "sed -i s/headers/headrs/")
        .expect(2)
        .said("your version is kept");
    assert_eq!(site.dead_letter_ids(""), [&*id]);

    let new = with_editor(&site, &id, "sed -i s/regio/region/")
        .expect(0)
        .stdout;
    assert_eq!(site.dead_letter_ids(""), [new.trim()]);
    let sent = site
        .execute("dlq redrive -c bridge.yaml --all")
        .expect(0)
        .stdout;
    assert!(
        sent.contains("to/eu") && sent.contains("{\"n\": 18446744073709551617}"),
        "{sent}"
    );
}

#[test]
fn raw_input_becomes_a_message_of_any_size_through_a_running_router() {
    let site = Site::new(CONFIG);
    site.route("", "no JSON\n");
    let (router, id) = (site.start(""), site.dead_letter_ids("").remove(0));
    let message = json!({"headers": {"region": "eu"}, "payload": "x".repeat(200_000)});
    fs::write(
        site.path("message"),
        format!("\u{feff}{message:#}").replace('\n', "\r\n"),
    )
    .unwrap();
    let edit = format!("dlq edit -c bridge.yaml {id} --message message");
    site.execute(&edit).expect(0);
    site.execute(&edit)
        .expect(1)
        .said("there is no dead letter");
    site.execute("dlq redrive -c bridge.yaml --all").expect(0);
    router.wait_for_output(&"x".repeat(200_000));
}

#[test]
fn a_listing_is_imported_whole_or_not_at_all() {
    let (from, to) = (Site::new(CONFIG), Site::new(CONFIG));
    from.route(
        "--shards 1",
        &format!(
            "{BAD_LINE}no JSON\n{}\n",
            json!({"payload": "x".repeat(200_000)})
        ),
    );
    let listing = from
        .execute("dlq list -c bridge.yaml --json")
        .expect(0)
        .stdout;
    let without_ids = |site: &Site| {
        let mut letters = site.dead_letters("");
        letters
            .iter_mut()
            .for_each(|letter| letter["id"] = json!(null));
        letters
    };
    let import = |text: &str| {
        fs::write(to.path("letters"), text).unwrap();
        to.execute("dlq import -c bridge.yaml letters")
    };
    import(&format!("{listing}{BAD_LINE}"))
        .expect(2)
        .said("because of line 4")
        .said("missing field `id`");
    assert!(to.dead_letters("").is_empty());

    import(&format!("\u{feff}{}\r\n", listing.replace('\n', "\r\n")))
        .expect(0)
        .said("Imported 3");
    assert!(without_ids(&to) == without_ids(&from));
    let _router = to.start("");
    import(&listing).expect(0);
    assert_eq!(to.dead_letter_ids("").len(), 6);
}

/// A site with one letter that failed in delivery to the binding `regional` of the route `orders`.
fn failed_in_delivery(config: &str, redo: &str) -> Site {
    let site = Site::new(config);
    let letter = format!(
        r#"{{"id": "", "time": "2026-01-01T00:00:00Z", "route": "orders", "binding": "regional", "reason": "rejected: no", "stage": "delivery",
        "source": "", "address": "", "attempts": 1, "payload_bytes": 0, {redo} "message": {{"headers": {{"region": "eu"}}, "payload": {{"pin": 7}}}}}}"#
    );
    let mut import = site.spawn("dlq import -c bridge.yaml");
    import.feed(&letter.replace('\n', ""));
    import.finish().expect(0);
    site
}

#[test]
fn an_imported_letter_is_masked_unless_it_says_that_it_has_been() {
    let config = CONFIG.replace("id: orders,", "id: orders, processors: [mask],")
        + "processors: [{id: mask, type: transform, mappings: [{target: $.pin, remove: true}]}]";
    for (redo, payload) in [
        ("", json!({})),
        (r#""redo": "nothing","#, json!({"pin": 7})),
    ] {
        let sent = failed_in_delivery(&config, redo).execute("dlq redrive -c bridge.yaml --all");
        assert_eq!(sent.expect(0).json_lines()[0]["payload"], payload);
    }
}

#[test]
fn another_route_chooses_its_own_binding_and_a_paused_one_takes_nothing() {
    let config = CONFIG
        .replace(
            "bindings: [{",
            "bindings: [{id: rescue, sender_id: out, address: rescued}, {",
        )
        .replace(
            "routes: [",
            "routes: [{id: spare, receiver_id: in, bindings: [rescue]}, ",
        );
    let site = failed_in_delivery(&config, "");
    let router = site.start("");
    site.execute("pause -c bridge.yaml --route orders")
        .expect(0);
    site.execute("dlq redrive -c bridge.yaml --all")
        .expect(1)
        .said("is paused; resume it first");
    site.execute("dlq redrive -c bridge.yaml --all --to-route spare")
        .expect(0);
    router.wait_for_output("rescued");
    assert_eq!(router.output().lines().count(), 1);

    // Its own route decides afresh too, if it is named.
    let site = failed_in_delivery(
        &config
            .replace("bindings: [regional]", "bindings: [rescue, regional]")
            .replace(
                "id: orders,",
                "id: orders, resolver: {type: rules, rules: [{binding_id: rescue}]},",
            ),
        "",
    );
    let sent = site
        .execute("dlq redrive -c bridge.yaml --all --to-route orders")
        .expect(0);
    assert_eq!(sent.json_lines().last().unwrap()["address"], "rescued");
}

#[test]
fn a_letter_that_is_on_its_way_is_neither_deleted_nor_edited() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let session = format!(
        "sessions: [{{id: s, transport: mqtt, options: {{session: {{broker_url: 'tcp://{}', client_id: c}}}}}}]",
        silent.local_addr().unwrap()
    );
    let site = failed_in_delivery(
        &(CONFIG.replace("{id: out, transport: stdio}", "{id: out, session_id: s}") + &session),
        "",
    );
    let (router, id) = (site.start(""), site.dead_letter_ids("").remove(0));
    site.execute("dlq redrive -c bridge.yaml --all --timeout 100ms")
        .expect(1)
        .said("still holds 1");
    let purge = || site.execute("dlq purge -c bridge.yaml --yes");
    purge().expect(1).said("a redrive has begun to send it");
    with_editor(&site, &id, "sed -i s/eu/us/")
        .expect(1)
        .said("a redrive has begun to send it");
    drop(router);
    wait_for("the deletion", || (purge().code == Some(0)).then_some(()));
    assert!(site.dead_letters("").is_empty());
}
