//! What the page says of a router in trouble, and where it puts its buttons.

use serde_json::{Value, json};
use shardbridge_tests::http::Webhook;
use shardbridge_tests::{Browser, Config, Router, Signal, free_port, wait_until};

use super::{feed_hot_message, origin, signed_in, to_webhook};

/// Adds a route from stdin to a webhook of its own.
fn with_route(config: Config, id: &str, url: &str) -> Config {
    config
        .set(
            &format!("senders.{id}"),
            json!({"id": id, "transport": "http", "options": {"url": url}}),
        )
        .set(
            &format!("bindings.{id}"),
            json!({"id": id, "sender_id": id}),
        )
        .set(
            &format!("routes.{id}"),
            json!({"id": id, "receiver_id": "in", "bindings": [id]}),
        )
}

fn opened(router: &Router) -> Browser {
    let browser = Browser::start();
    browser.open(&format!("{}#key={}", origin(router), router.admin().key));
    browser
}

/// Asserts that `selector` has matches, and that `test` holds for each, which it calls `e`.
#[track_caller]
fn assert_each(browser: &Browser, selector: &str, test: &str) {
    let results = browser.evaluate(&format!(
        "[...document.querySelectorAll({})].map(e => {test})",
        json!(selector)
    ));
    let results = results.as_array().unwrap();
    assert!(
        !results.is_empty() && results.iter().all(|result| result == true),
        "{selector}: {results:?}"
    );
}

#[test]
fn the_sizes_are_true_after_a_restart() {
    let mut target = Webhook::start();
    target.stop();
    let mut router = Router::new(to_webhook(&target).through_outbox())
        .with_admin()
        .started();
    let lines = "{\"payload\":{\"celsius\":95}}\n".repeat(20_000) + &"{}\n".repeat(180);
    router.process().write_stdin(&lines);
    router.wait_for_dead_letters(180);
    wait_until("the outbox", || {
        router.admin().json("status")["in_outbox"] == 20_000
    });
    router.stop();
    router.start();

    let browser = opened(&router);
    browser.wait_for_text(".tile", "Waiting20,000");
    browser.wait_for_text(".tile", "180 in the queue");
    browser.wait_for_text("#problems", "20,000 waiting");
}

#[test]
fn one_cause_is_one_problem_and_a_route_that_is_held_up_says_by_which() {
    let target = Webhook::start();
    let dead = |config, number| {
        with_route(
            config,
            &format!("line-{number}"),
            &format!("http://127.0.0.1:{}/", free_port()),
        )
    };
    let config = (0..12)
        .fold(to_webhook(&target), dead)
        .set("routes.line-3.delivery_mode", "direct_hold");
    let mut router = Router::new(config).with_admin().started();
    feed_hot_message(&mut router);

    let browser = opened(&router);
    browser.wait_for_text("#problems", "12 routes are stalled");
    browser.wait_for_text("#problems", "12 links are down");
    browser.wait_for_text("#problems button", "line-11");
    browser.wait_for_text("#problems", "Route main is held up by line-3");
    browser.wait_for_text(".tile", "more at the source");
    assert_eq!(browser.texts("#problems li").len(), 3);
}

#[test]
fn no_button_moves_and_no_name_is_cut_on_any_screen() {
    let target = Webhook::start();
    let name = |number| {
        format!(
            "factory-north-building-seven-assembly-line-{number}-temperature-readings-to-archive"
        )
    };
    let config = (0..20).fold(to_webhook(&target), |config, number| {
        with_route(config, &name(number), &target.url("/"))
    });
    let mut router = Router::new(config).with_admin().started();
    let browser = signed_in(&router);
    let buttons = || -> Value {
        browser.evaluate("[...document.querySelectorAll('.node button')].map(e => [e.dataset.id, e.getBoundingClientRect().y + scrollY])")
    };
    browser.click("#topology [data-action=next]");
    browser.wait_for_text("#topology", "Routes 9 to 16");
    let before = buttons();
    browser.click("[data-action=pause]");
    browser.wait_for_text("#problems", &format!("Route {} is paused", name(7)));
    assert_eq!(buttons(), before);
    browser.click("[data-action=resume]");
    assert_each(
        &browser,
        ".node > div",
        "e.offsetHeight <= e.parentNode.offsetHeight && e.firstChild.scrollWidth <= e.offsetWidth",
    );

    browser.narrow_to(390);
    wait_until("a list, and latencies", || {
        feed_hot_message(&mut router);
        !browser.texts(".route-list").is_empty() && !browser.texts("#latency td").is_empty()
    });
    let is_on_screen =
        "e.getBoundingClientRect().left >= 0 && e.getBoundingClientRect().right <= 390";
    assert_each(
        &browser,
        ".node, .node button, #latency th, #latency td, #reload, #overview-view select",
        is_on_screen,
    );
    router.process().write_stdin("{}\n");
    router.wait_for_dead_letters(1);
    browser.click("nav [href='#dlq']");
    browser.click("#dlq-entries .link");
    assert_each(
        &browser,
        "#dlq-redrive, #dlq-entries table, #letter-redrive, #letter-route",
        is_on_screen,
    );
}

#[test]
fn the_page_shows_nothing_stale() {
    let target = Webhook::start();
    let config = || {
        with_route(to_webhook(&target), "other", &target.url("/"))
            .set("bridge.record_latency", false)
    };
    let mut router = Router::new(config()).with_admin().started();
    let browser = signed_in(&router);
    browser.wait_for_text("#latency", "record_latency: false");

    browser.click("#shards-route [value=other]");
    wait_until("a route on one shard", || {
        feed_hot_message(&mut router);
        browser
            .texts("#shards td:nth-child(2)")
            .contains(&"100%".into())
    });
    browser.wait_for_text("#shards th", "Share of route");
    assert_eq!(browser.texts("#balance").concat(), "");

    browser.click("nav [href='#explain']");
    browser.fill("#explain-message", "{\"payload\": {\"celsius\": 95}}");
    browser.click("#explain-form button");
    browser.wait_for_text("#explanation", "to forward");
    browser.click("#explain-route [value=other]");
    browser.wait_for_text("#explanation", "to other");
    router.write_config(config().set("bindings.other.address", "elsewhere"));
    router.succeed(&["reload"]);
    browser.wait_for_text("#explanation", "elsewhere");
    browser.fill("#explain-message", "{");
    browser.wait_for_text("#explanation", "The message has changed");

    router.process().pause();
    // This is said while the request is still open, well before it times out.
    browser.wait_for_text("#offline", "has not answered for");
    router.process().signal(Signal::CONT);
    browser.wait_for_text("#instance", "ready");
}
