//! The dashboard, in headless Chromium.

mod letters;
mod overview;

use serde_json::json;
use shardbridge_tests::http::{Request, Webhook};
use shardbridge_tests::{Browser, Config, Router, wait_until};

use crate::stdio::stdio_to_stdio;

const MARKUP: &str = "<img src=/planted onerror=alert(1)><script>alert(2)</script>";

/// The route `main` from stdin to a webhook, for messages above 90 degrees.
fn to_webhook(target: &Webhook) -> Config {
    let options = json!({"mode": "webhook", "url": target.url("/")});
    let hot = json!([{"field": "$.celsius", "operator": "gt", "value": 90}]);
    let rules = json!([{"binding_id": "forward", "match": hot}]);
    stdio_to_stdio("out")
        .set("senders.out.transport", "http")
        .set("senders.out.options", options)
        .set(
            "routes.main.resolver",
            json!({"type": "rules", "rules": rules}),
        )
}

fn feed_hot_message(router: &mut Router) {
    let line = json!({"payload": {"celsius": 95}});
    router.process().write_stdin(&format!("{line}\n"));
}

fn origin(router: &Router) -> String {
    format!("http://127.0.0.1:{}/", router.admin_port())
}

fn signed_in(router: &Router) -> Browser {
    let browser = Browser::start();
    browser.open(&format!("{}#key={}", origin(router), router.admin().key));
    browser.wait_for_text("#instance", "ready");
    browser
}

#[track_caller]
fn assert_quiet_and_self_contained(browser: &Browser, router: &Router) {
    assert_eq!(browser.console(), [""; 0]);
    let (requests, origin) = (browser.requests(), origin(router));
    assert!(requests.contains(&format!("{origin}api/v1/admin/status")));
    let key = router.admin().key;
    for url in requests {
        assert!(url.starts_with(&origin), "{url}");
        assert!(!url.contains(&key) && !url.contains("planted"), "{url}");
    }
}

#[test]
fn a_link_signs_in_to_live_rates_pauses_and_stalls() {
    let target = Webhook::start();
    let mut router = Router::new(to_webhook(&target)).with_admin().started();
    let browser = signed_in(&router);
    assert_eq!(browser.evaluate("location.href"), origin(&router));

    browser.wait_for_text(".node", "main0/s");
    wait_until("a rate on all four nodes", || {
        feed_hot_message(&mut router);
        browser.texts(".node.good b") == ["main", "forward", "in", "out"]
    });
    // Latencies go back only a few seconds, so the traffic must go on.
    wait_until("the target's latency", || {
        feed_hot_message(&mut router);
        browser.texts("#latency td").contains(&"Target ack".into())
    });
    assert_eq!(browser.texts("#shards tbody tr").len(), 2);

    browser.click("[data-action=pause]");
    browser.wait_for_text("#problems", "Route main is paused");
    assert_eq!(
        router.admin().json("status")["routes"][0]["state"],
        "paused"
    );
    browser.click("[data-action=resume]");

    target.hold();
    feed_hot_message(&mut router);
    browser.wait_for_text("#problems", "Route main is stalled");
    browser.wait_for_text("#problems", "binding \"forward\": ");
    browser.wait_for_text(".node.bad", "forward");
    assert_quiet_and_self_contained(&browser, &router);

    router.kill();
    browser.wait_for_text("#offline", "the router does not answer");
    router.start();
    browser.wait_for_text("#instance", "ready");
}

#[test]
fn markup_in_a_dead_letter_stays_text_and_the_letter_is_explained_and_redriven() {
    let target = Webhook::start();
    target.answer(422);
    let mut router = Router::new(to_webhook(&target)).with_admin().started();
    let payload = json!({"celsius": 95, "note": MARKUP, "serial": u64::MAX});
    let line = json!({
        "source": MARKUP,
        "headers": {"note": format!("{MARKUP}\u{202e}")},
        "payload": payload,
    });
    router.process().write_stdin(&format!("{line}\n"));
    router.wait_for_dead_letters(1);
    let browser = signed_in(&router);

    browser.click("nav [href='#dlq']");
    browser.wait_for_text("#dlq-entries", MARKUP);
    browser.click("#dlq-entries .link");
    browser.wait_for_text("#letter pre", &format!("{MARKUP}\\u202e"));
    browser.wait_for_text("#letter pre", &u64::MAX.to_string());
    assert_eq!(
        browser.evaluate("document.querySelectorAll('main img, dialog img, body script').length"),
        0
    );

    browser.click("#letter-explain");
    browser.wait_for_text("#explanation", "Would be deliveredto forward");
    let cold = json!({"payload": {"celsius": "<b>cold</b>"}});
    browser.fill("#explain-message", &format!("{cold:#}"));
    browser.click("#explain-form button");
    browser.wait_for_text("#explanation", "Would be dead-lettered");
    browser.wait_for_text("#explanation .check", "<b>cold</b>");

    target.answer(200);
    browser.click("nav [href='#dlq']");
    browser.click("#dlq-entries .link");
    browser.click("#letter-redrive");
    browser.wait_for_text("#dlq-outcome", "1 delivered");
    browser.wait_for_text("#dlq-entries", "The dead-letter queue is empty");
    assert_eq!(target.wait_for_accepted(1)[0].json(), payload);
    assert_quiet_and_self_contained(&browser, &router);
}

#[test]
fn the_form_signs_in_to_hundreds_of_routes_and_their_dead_letters() {
    let target = Webhook::start();
    let mut config = to_webhook(&target);
    for number in 1..300 {
        let route = json!({
            "id": format!("line-{number}"),
            "receiver_id": "in",
            "bindings": ["forward"],
        });
        config = config.set(&format!("routes.line-{number}"), route);
    }
    target.answer(422);
    let mut router = Router::new(config).with_admin().started();
    feed_hot_message(&mut router);
    router.wait_for_dead_letters(300);
    let browser = Browser::start();
    browser.open(&origin(&router));

    browser.fill("#key", "not the key");
    browser.click("#sign-in button");
    browser.wait_for_text("#sign-in-error", "does not accept this key");
    assert!(browser.console().concat().contains("401"));
    browser.fill("#key", &router.admin().key);
    browser.click("#sign-in button");
    browser.wait_for_text("#topology", "Routes 1 to 8 of 300");
    browser.click("#topology [data-action=next]");
    browser.wait_for_text("#topology", "Routes 9 to 16 of 300");

    // A route in trouble is a click away, wherever the config has it.
    router.admin().post("routes/line-250/pause", "");
    browser.click("#problems [data-id=line-250]");
    browser.wait_for_text(".node.warn", "line-250");
    router.admin().post("routes/line-250/resume", "");
    browser.fill("#topology-filter", "line-299");
    assert_eq!(
        browser.texts(".node b"),
        ["line-299", "forward", "in", "out"]
    );

    browser.click("nav [href='#dlq']");
    browser.click("#dlq-entries [data-action=next]");
    browser.wait_for_text("#dlq-entries", "Page 2");
    target.answer(200);
    browser.fill("#dlq-filter [name=route]", "line-7");
    browser.click("#dlq-redrive");
    browser.wait_for_text(
        "#confirm-question",
        "Redrive 1 dead letter with route \"line-7\"?",
    );
    browser.click("#confirm-yes");
    browser.wait_for_text("#dlq-outcome", "Redrive: 1 delivered.");
    assert_eq!(router.dead_letters().len(), 299);

    browser.fill("#dlq-filter [name=route]", "line-8");
    browser.click("#dlq-filter button");
    wait_until("the one match", || {
        browser.texts("#dlq-entries td:nth-child(2)") == ["line-8"]
    });
    browser.click("#dlq-entries .link");
    browser.click("#letter-delete");
    browser.click("#confirm-yes");
    browser.wait_for_text("#outcome", "Deleted");
    let left = router.dead_letters();
    assert_eq!(left.len(), 298);
    assert!(left.iter().all(|entry| entry["route"] != "line-8"));

    browser.click("#sign-out");
    browser.wait_for_text("#sign-in", "Sign in");
    assert_eq!(browser.evaluate("sessionStorage.length"), 0);
}

#[test]
fn the_page_needs_no_key_and_its_policy_allows_only_its_own_files() {
    let router = Router::new(stdio_to_stdio("out")).with_admin().started();
    let client = router.admin().client;

    let page = client.send(&Request::get("/"));
    let policy = page.header("content-security-policy").unwrap();
    assert!(
        policy.starts_with("default-src 'none'; script-src 'self';"),
        "{policy}"
    );
    assert!(
        policy.contains("require-trusted-types-for 'script'"),
        "{policy}"
    );
    assert!(!policy.contains("unsafe"), "{policy}");
    for path in ["/assets/mod.rs", "/assets/..%2Fkey.rs"] {
        assert_eq!(client.send(&Request::get(path)).status, 404, "{path}");
    }
}
